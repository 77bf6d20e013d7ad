"""The one way from a study to its figures. Every call, and every claim that reads the budget, comes through here."""

from dataclasses import dataclass, replace

import numpy as np

from ..encoders.kinds import FoundModel, learns_proteins, load_model
from ..encoders.model import Model
from ..engine.runner import Call, Runner
from ..probes.arrays import Array
from ..reading.cells import Cells, Predictions
from ..reading.read import read_study_cells
from ..study.errors import blaming_the_model
from ..study.schema import Study
from .asking import build_question, resolve_target
from .figures import Figure, Figures
from .guards.model import ModelChecks, find_leaked_column
from .levels import Embeddings, choose_top_level, get_components
from .measuring import (
    ModelFigures,
    NeighbourBaseline,
    measure,
    measure_graph,
    measure_neighbour_baseline,
)
from .pairs import Lookalikes, find_lookalikes
from .question.question import Question
from .regression.top_level import TopLevel, fit_top_level


@dataclass(frozen=True)
class LoadedStudy:
    """A study that has passed every guard that needs no long work."""

    study: Study
    cells: Cells
    model: Model
    question: Question
    head: Predictions | None  # those that the study gives
    checks: ModelChecks
    runner: Runner


def load_cells_and_model(
    study: Study,
    runner: Runner,
    cells: Cells | None = None,
    found: FoundModel | None = None,
    splits_counts: bool = False,
    is_scan: bool = False,
) -> LoadedStudy:
    """Studies of the same data may share their `cells`."""
    cells = cells or read_study_cells(study, runner)
    study = resolve_target(study, cells)
    with blaming_the_model():
        model = load_model(study, cells, runner, found)
    question = build_question(
        study, cells, runner, model.readable_cells, splits_counts or learns_proteins(study), is_scan
    )
    checks = ModelChecks(cells, question, study.head, runner)
    with blaming_the_model():
        head = checks.read_given_head(model)
    return LoadedStudy(study, cells, model, question, head, checks, runner)


def embed(loaded: LoadedStudy, may_be_control: bool = False) -> Embeddings:
    """Runs the model, and checks what it gives. Only a negative control may say nothing of its cells."""
    with blaming_the_model():
        outputs = loaded.model.compute(loaded.question.folds[0])
        return loaded.checks.check_outputs(outputs, loaded.model, loaded.head, may_be_control)


def embed_or_read_graph(loaded: LoadedStudy, may_be_control: bool) -> Embeddings:
    """A model that is only compared with others may be a neighbour graph."""
    with blaming_the_model():
        if graph := loaded.model.find_graph():
            loaded.checks.check_graph(graph, loaded.head)
            return Embeddings({}, graph=graph)
    return embed(loaded, may_be_control)


def list_depths(loaded: LoadedStudy) -> list[str]:
    """With every embedding checked that can be had without long work."""
    depths = loaded.model.planned_depths or list(embed(loaded).depths)
    if (paired_on := loaded.study.pairs.embedding) and paired_on not in depths:
        loaded.checks.read_other_embedding(paired_on, loaded.model)
    return depths


def plan_neighbour_baseline(
    cells: Cells, question: Question, runner: Runner
) -> Call[NeighbourBaseline]:
    """Names the step that measures what no model changes about the neighbours."""
    components = (
        get_components(cells.rna, question.layout, runner)
        if cells.has_rna
        else np.empty((len(cells), 0))
    )
    return runner.plan(
        "Finding neighbours in the RNA", measure_neighbour_baseline, cells, question, components
    )


def measure_baselines(
    cells: Cells, question: Question, runner: Runner, embedded: Embeddings | None = None
) -> tuple[NeighbourBaseline, TopLevel]:
    """Gives, side by side, the neighbours and the regressions that a model is held against.

    They are those of the RNA. Without that, the regressions are of the model's own first depth.
    """
    top = choose_top_level(cells, embedded)
    components = get_components(top, question.layout, runner)
    reference = plan_neighbour_baseline(cells, question, runner)
    top_level = runner.plan("Reading the RNA's level", fit_top_level, question, top, components)
    runner.prepare([reference, top_level])
    return reference.result, top_level.result


def plan_measuring(loaded: LoadedStudy, embedded: Embeddings) -> Call[ModelFigures]:
    """Names the measuring step without running it, so that several models can share the cores."""
    cells, question, runner = loaded.cells, loaded.question, loaded.runner
    if embedded.graph:
        reference = plan_neighbour_baseline(cells, question, runner).result
        return runner.plan(
            "Reading a graph", measure_graph, cells, question, reference, embedded.graph
        )
    reference, top = measure_baselines(cells, question, runner, embedded)
    return runner.plan("Reading each level", measure, cells, question, reference, top, embedded)


def find_pairing_embedding(loaded: LoadedStudy, embedded: Embeddings) -> Array:
    """Finds the one in which look-alikes are neighbours."""
    name = loaded.study.pairs.embedding or embedded.z
    if name in embedded.depths:
        return embedded.depths[name]
    return loaded.checks.read_other_embedding(name, loaded.model)


def get_lookalikes(loaded: LoadedStudy, embedded: Embeddings) -> Lookalikes:
    pairing = find_pairing_embedding(loaded, embedded)
    return loaded.runner.run(
        "Finding look-alike pairs", find_lookalikes, loaded.cells, loaded.question, pairing
    )


def tabulate_facts(loaded: LoadedStudy, embedded: Embeddings) -> Figures:
    """Gives a row for each thing that is known of a model beside its figures, and that bears on a verdict."""
    question, model = loaded.question, loaded.model
    facts = Figures([Figure(name="cells", count=len(question.layout.order))])

    # We feed a model RNA alone, but one that was made elsewhere may have been given more.
    if model.is_stored or (question.kind.are_labels and model.paths):
        facts.append(Figure(name="may_know_answers"))
    if embedded.graph:
        facts.append(Figure(name="is_a_graph"))
    if embedded.negative_control:
        facts.append(Figure(name="negative_control", note=embedded.negative_control))
    for check in plan_leak_checks(loaded, embedded):
        facts += tabulate_leak(check.result)
    return facts.assign(is_final=True)


def plan_leak_checks(loaded: LoadedStudy, embedded: Embeddings) -> list[Call[str]]:
    """Only a model that was made elsewhere can have been given the labels or conditions."""
    is_from_elsewhere = loaded.model.is_stored or bool(loaded.model.paths)
    if is_from_elsewhere and loaded.cells.has_rna and not embedded.negative_control:
        return [_plan_leak_check(loaded, embedded)]
    return []


def find_leak(loaded: LoadedStudy, embedded: Embeddings) -> Figures:
    """Gives the row "has_seen", if an embedding gives the labels or conditions too exactly."""
    return (
        tabulate_leak(_plan_leak_check(loaded, embedded).result)
        if loaded.cells.has_rna
        else Figures()
    )


def tabulate_leak(column: str) -> Figures:
    return Figures([Figure(name="has_seen", note=column)] if column else [])


def _plan_leak_check(loaded: LoadedStudy, embedded: Embeddings) -> Call[str]:
    question, runner = loaded.question, loaded.runner
    components = get_components(loaded.cells.rna, question.layout, runner)
    return runner.plan(
        "Checking embeddings",
        find_leaked_column,
        embedded.as_geometry(question.metric),
        components,
        question,
    )


def measure_other_seeds(loaded: LoadedStudy) -> Figures:
    """Gives the rows at z of each seed but the first. The study's head is the first's, so they are read without it."""
    others = []
    for study in loaded.study.split_seeds()[1:]:
        with blaming_the_model():
            others.append(
                replace(loaded, model=load_model(study, loaded.cells, loaded.runner), head=None)
            )
    embedded = list(map(embed, others))
    measured = loaded.runner.map(list(map(plan_measuring, others, embedded)))

    figures = Figures()
    for seed, (other, its_depths, its_rows) in enumerate(
        zip(others, embedded, measured, strict=True), 1
    ):
        figures += Figures([*its_rows.figures, *tabulate_facts(other, its_depths)]).assign(
            seed=seed
        )
    return figures.where(is_final=True)
