"""The one way from a study to its figures. Every call, and every claim that reads the budget, comes through here."""

from dataclasses import dataclass, replace

import numpy as np

from ..encoders.loading import FoundModel, learns_proteins, load_model
from ..encoders.model import Model
from ..engine.runner import Call, Runner
from ..probes.arrays import Array
from ..reading.cells import Cells, Predictions
from ..reading.read import read
from ..study.errors import of_the_model
from ..study.schema import Study
from .asking import ask, with_target
from .figures import Figure, Figures
from .levels import Embedded, components_of, top_of
from .measuring import Measured, Reference, measure, measure_graph, measure_reference
from .model_guards import ModelChecks, seen_column
from .pairs import Lookalikes, find_lookalikes
from .question import Question
from .regression.top_level import TopLevel, fit_top_level


@dataclass(frozen=True)
class Opened:
    """A study that has passed every guard that needs no long work."""

    study: Study
    cells: Cells
    model: Model
    question: Question
    head: Predictions | None  # those that the study gives
    checks: ModelChecks
    runner: Runner


def open_study(
    study: Study,
    runner: Runner,
    cells: Cells | None = None,
    found: FoundModel | None = None,
    is_halved: bool = False,
    is_scan: bool = False,
) -> Opened:
    """Studies of the same data may share their `cells`."""
    cells = cells or read(study, runner)
    study = with_target(study, cells)
    with of_the_model():
        model = load_model(study, cells, runner, found)
    question = ask(study, cells, runner, model.readable_cells, is_halved or learns_proteins(study), is_scan)
    checks = ModelChecks(cells, question, study.head, runner)
    with of_the_model():
        head = checks.read_given_head(model)
    return Opened(study, cells, model, question, head, checks, runner)


def embed(opened: Opened, may_be_control: bool = False) -> Embedded:
    """Runs the model, and checks what it gives. Only a negative control may say nothing of its cells."""
    with of_the_model():
        outputs = opened.model.compute(opened.question.folds[0])
        return opened.checks.check_outputs(outputs, opened.model, opened.head, may_be_control)


def embed_or_read_graph(opened: Opened, may_be_control: bool) -> Embedded:
    """A model that is only compared with others may be a neighbour graph."""
    with of_the_model():
        if graph := opened.model.find_graph():
            opened.checks.check_graph(graph, opened.head)
            return Embedded({}, graph=graph)
    return embed(opened, may_be_control)


def depths_of(opened: Opened) -> list[str]:
    """With every embedding checked that can be had without long work."""
    depths = opened.model.planned_depths or list(embed(opened).depths)
    if (paired_on := opened.study.pairs.embedding) and paired_on not in depths:
        opened.checks.read_other_embedding(paired_on, opened.model)
    return depths


def plan_reference(cells: Cells, question: Question, runner: Runner) -> Call[Reference]:
    """Names the step that measures what no model changes about the neighbours."""
    components = components_of(cells.rna, question.layout, runner) if cells.has_rna else np.empty((len(cells), 0))
    return runner.plan("Finding neighbours in the RNA", measure_reference, cells, question, components)


def measure_baselines(
    cells: Cells, question: Question, runner: Runner, embedded: Embedded | None = None
) -> tuple[Reference, TopLevel]:
    """Gives, side by side, the neighbours and the regressions that a model is held against.

    They are those of the RNA. Without that, the regressions are of the model's own first depth.
    """
    top = top_of(cells, embedded)
    components = components_of(top, question.layout, runner)
    reference = plan_reference(cells, question, runner)
    top_level = runner.plan("Reading the RNA's level", fit_top_level, question, top, components)
    runner.prepare([reference, top_level])
    return reference.result, top_level.result


def plan_measuring(opened: Opened, embedded: Embedded) -> Call[Measured]:
    """Names the measuring step without running it, so that several models can share the cores."""
    cells, question, runner = opened.cells, opened.question, opened.runner
    if embedded.graph:
        reference = plan_reference(cells, question, runner).result
        return runner.plan("Reading a graph", measure_graph, cells, question, reference, embedded.graph)
    reference, top = measure_baselines(cells, question, runner, embedded)
    return runner.plan("Reading each level", measure, cells, question, reference, top, embedded)


def find_pairing_embedding(opened: Opened, embedded: Embedded) -> Array:
    """Finds the one in which look-alikes are neighbours."""
    name = opened.study.pairs.embedding or embedded.z
    if name in embedded.depths:
        return embedded.depths[name]
    return opened.checks.read_other_embedding(name, opened.model)


def lookalikes_of(opened: Opened, embedded: Embedded) -> Lookalikes:
    pairing = find_pairing_embedding(opened, embedded)
    return opened.runner.run("Finding look-alike pairs", find_lookalikes, opened.cells, opened.question, pairing)


def tabulate_facts(opened: Opened, embedded: Embedded) -> Figures:
    """Gives a row for each thing that is known of a model beside its figures, and that bears on a verdict."""
    question, model = opened.question, opened.model
    facts = Figures([Figure(name="cells", count=len(question.layout.order))])

    # We feed a model RNA alone, but one that was made elsewhere may have been given more.
    if model.is_stored or (question.kind.are_labels and model.paths):
        facts.append(Figure(name="may_know_answers"))
    if embedded.graph:
        facts.append(Figure(name="is_a_graph"))
    if embedded.negative_control:
        facts.append(Figure(name="negative_control", note=embedded.negative_control))
    for check in plan_leak_checks(opened, embedded):
        facts += tabulate_seen(check.result)
    return facts.assign(is_final=True)


def plan_leak_checks(opened: Opened, embedded: Embedded) -> list[Call[str]]:
    """Only a model that was made elsewhere can have been given the labels or conditions."""
    is_from_elsewhere = opened.model.is_stored or bool(opened.model.paths)
    if is_from_elsewhere and opened.cells.has_rna and not embedded.negative_control:
        return [_plan_leak_check(opened, embedded)]
    return []


def find_seen(opened: Opened, embedded: Embedded) -> Figures:
    """Gives the row "has_seen", if an embedding gives the labels or conditions too exactly."""
    return tabulate_seen(_plan_leak_check(opened, embedded).result) if opened.cells.has_rna else Figures()


def tabulate_seen(column: str) -> Figures:
    return Figures([Figure(name="has_seen", note=column)] if column else [])


def _plan_leak_check(opened: Opened, embedded: Embedded) -> Call[str]:
    question, runner = opened.question, opened.runner
    components = components_of(opened.cells.rna, question.layout, runner)
    return runner.plan("Checking embeddings", seen_column, embedded.as_geometry(question.metric), components, question)


def measure_other_seeds(opened: Opened) -> Figures:
    """Gives the rows at z of each seed but the first. The study's head is the first's, so they are read without it."""
    others = []
    for study in opened.study.split_seeds()[1:]:
        with of_the_model():
            others.append(replace(opened, model=load_model(study, opened.cells, opened.runner), head=None))
    embedded = list(map(embed, others))
    measured = opened.runner.map(list(map(plan_measuring, others, embedded)))

    figures = Figures()
    for seed, (other, its_depths, its_rows) in enumerate(zip(others, embedded, measured, strict=True), 1):
        figures += Figures([*its_rows.figures, *tabulate_facts(other, its_depths)]).assign(seed=seed)
    return figures.where(is_final=True)
