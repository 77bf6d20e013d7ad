"""The steps from a study to its figures, which `diagnose`, `rank`, `compare` and the claims share.

1. `load_cells_and_model` reads the data, opens the model, and settles what is asked.
2. `embed` runs the model and checks what it gives.
3. `plan_measuring` measures the embeddings against baselines from the RNA.
4. `tabulate_facts` adds what else bears on a verdict, such as that a model has seen the labels.

A model has an embedding at each of its depths, or layers, and the last is called z. It may have a
head, which predicts proteins from z. A figure is one measured number with its standard error, and
is one row of a table (`figures.py`).

Slow steps go through a `Runner`, which caches their results. A function named `plan_...` gives a
`Call`, which is a step that has not been run yet. Several of those can then be run in parallel,
and a call's `result` runs it if nothing else has.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..encoders.kinds import ResolvedModel, learns_proteins, load_model
from ..encoders.model import Model
from ..engine.runner import Call, Runner
from ..probes.arrays import Array
from ..reading.cells import Cells, Predictions
from ..reading.read import read_study_cells
from ..study.errors import blame_model_for_errors
from ..study.schema import Study
from .asking import build_question, resolve_target
from .figures import Figure, Figures
from .guards.leaks import find_leaked_column
from .guards.model import ModelChecks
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
    """A study whose model is ready to run. It has passed every check that needs no long work."""

    study: Study
    cells: Cells
    model: Model
    question: Question  # which cells are tested, and on which targets
    head: Predictions | None  # the predictions that the study names, if it names any
    checks: ModelChecks
    runner: Runner


def load_cells_and_model(
    study: Study,
    runner: Runner,
    cells: Cells | None = None,
    found_model: ResolvedModel | None = None,
    holds_out_half: bool = False,
    is_scan: bool = False,
) -> LoadedStudy:
    """Reads and checks a study's cells, opens its model, and builds its question.

    Studies of the same data may pass in `cells` that are already read. pytest's workers pass in the
    model's files as their controller found them. `holds_out_half` tests only half of the cells, to
    match another model that trains on the proteins of the rest. A scan sets `is_scan`.
    """
    cells = cells or read_study_cells(study, runner)
    study = resolve_target(study, cells)
    with blame_model_for_errors():
        model = load_model(study, cells, runner, found_model)

    question = build_question(
        study,
        cells,
        runner,
        is_usable=model.readable_cells,
        holds_out_half=holds_out_half or learns_proteins(study),
        is_scan=is_scan,
    )

    checks = ModelChecks(cells, question, study.head, runner)
    with blame_model_for_errors():
        head = checks.read_study_head(model)
    return LoadedStudy(study, cells, model, question, head, checks, runner)


def embed(loaded: LoadedStudy, may_be_control: bool = False) -> Embeddings:
    """Runs the model, and checks its embeddings and any head.

    An embedding that says nothing of its cells is an error, unless it may be a negative control.
    """
    with blame_model_for_errors():
        outputs = loaded.model.compute(loaded.question.folds[0])
        return loaded.checks.check_outputs(outputs, loaded.model, loaded.head, may_be_control)


def embed_or_read_graph(loaded: LoadedStudy, may_be_control: bool) -> Embeddings:
    """Does as `embed` does, but also accepts a model that is only a neighbour graph.

    A graph can be ranked and compared, but not diagnosed, as no regression can be fitted to it.
    """
    with blame_model_for_errors():
        graph = loaded.model.find_graph()
        if graph:
            loaded.checks.check_graph(graph, loaded.head)
            return Embeddings({}, graph=graph)
    return embed(loaded, may_be_control)


def list_depths(loaded: LoadedStudy) -> list[str]:
    """Names the model's depths, and checks every embedding that can be had without long work."""
    # A slow model knows its depths before it runs. A quick one is simply run, and so checked.
    depths = loaded.model.planned_depths or list(embed(loaded).depths)

    pairing_name = loaded.study.pairs.embedding
    if pairing_name and pairing_name not in depths:
        loaded.checks.read_other_embedding(pairing_name, loaded.model)  # only for its checks
    return depths


def plan_measuring(loaded: LoadedStudy, embedded: Embeddings) -> Call[ModelFigures]:
    """Plans the step that measures a model's figures, so that several models can share the cores.

    The baselines that it needs are measured at once, or taken from the cache.
    """
    cells = loaded.cells
    question = loaded.question
    runner = loaded.runner

    if embedded.graph:
        baseline = _plan_neighbour_baseline(cells, question, runner).result
        return runner.plan(
            "Reading a graph", measure_graph, cells, question, baseline, embedded.graph
        )

    baseline, top_level = measure_baselines(cells, question, runner, embedded)
    return runner.plan(
        "Measuring the model", measure, cells, question, baseline, top_level, embedded
    )


def measure_baselines(
    cells: Cells, question: Question, runner: Runner, embedded: Embeddings | None = None
) -> tuple[NeighbourBaseline, TopLevel]:
    """Measures, in parallel, the two baselines with which a model is compared.

    One is the figures of the cells' neighbours in the RNA's principal components. The other is the
    top level: how well regressions predict the targets from the RNA. If the data has no RNA, the
    top level is the model's own first depth, which `embedded` must then give.
    """
    top_source = choose_top_level(cells, embedded)
    components = get_components(top_source, question.layout, runner)

    neighbours_call = _plan_neighbour_baseline(cells, question, runner)
    top_level_call = runner.plan(
        "Regressing on the RNA", fit_top_level, question, top_source, components
    )
    runner.prepare([neighbours_call, top_level_call])
    return neighbours_call.result, top_level_call.result


def _plan_neighbour_baseline(
    cells: Cells, question: Question, runner: Runner
) -> Call[NeighbourBaseline]:
    """Plans the step that chooses whose neighbours are sought, and scores those in the RNA."""
    if cells.has_rna:
        components = get_components(cells.rna, question.layout, runner)
    else:
        components = np.empty((len(cells), 0))
    return runner.plan(
        "Finding neighbours in the RNA", measure_neighbour_baseline, cells, question, components
    )


def measure_other_seeds(loaded: LoadedStudy) -> Figures:
    """Measures z for each of the model's seeds but the first, which is seed 0.

    Any predictions that the study names belong to the first seed, so these are measured without.
    """
    seed_studies = []
    for study in loaded.study.split_seeds()[1:]:
        with blame_model_for_errors():
            model = load_model(study, loaded.cells, loaded.runner)
        seed_studies.append(replace(loaded, model=model, head=None))

    seed_embeddings = [embed(seed_study) for seed_study in seed_studies]
    calls = list(map(plan_measuring, seed_studies, seed_embeddings))
    results = loaded.runner.map(calls)

    figures = Figures()
    seeds = zip(seed_studies, seed_embeddings, results, strict=True)
    for seed, (seed_study, embedded, measured) in enumerate(seeds, start=1):
        rows = Figures([*measured.figures, *tabulate_facts(seed_study, embedded)])
        figures += rows.assign(seed=seed)
    return figures.where(is_final=True)


def get_lookalikes(loaded: LoadedStudy, embedded: Embeddings) -> Lookalikes:
    """Finds the look-alikes: pairs of cells from the study's two groups that are neighbours."""
    embedding = find_pairing_embedding(loaded, embedded)
    return loaded.runner.run(
        "Finding look-alike pairs", find_lookalikes, loaded.cells, loaded.question, embedding
    )


def find_pairing_embedding(loaded: LoadedStudy, embedded: Embeddings) -> Array:
    """Gives the embedding in which look-alikes are sought: z, unless the study names another."""
    name = loaded.study.pairs.embedding or embedded.z
    if name in embedded.depths:
        return embedded.depths[name]
    return loaded.checks.read_other_embedding(name, loaded.model)


def tabulate_facts(loaded: LoadedStudy, embedded: Embeddings) -> Figures:
    """Gives a row for each fact about a model that is no measurement, but bears on a verdict."""
    question = loaded.question
    model = loaded.model
    facts = Figures([Figure(name="cells", count=len(question.layout.order))])

    # We feed a model RNA alone, but a stored embedding may have been made from more. And a model
    # that was trained elsewhere, and comes in files, may have learnt the labels.
    if model.is_stored or (question.kind.are_labels and model.paths):
        facts.append(Figure(name="may_know_answers"))
    if embedded.graph:
        facts.append(Figure(name="is_a_graph"))
    if embedded.negative_control:
        facts.append(Figure(name="negative_control", note=embedded.negative_control))

    for leak_check in plan_leak_checks(loaded, embedded):
        facts += _tabulate_leak(leak_check.result)
    return facts.assign(is_final=True)


def plan_leak_checks(loaded: LoadedStudy, embedded: Embeddings) -> list[Call[str]]:
    """Plans the check of whether a model was given the labels or conditions, if it needs one.

    Only a model that was made elsewhere can have been, and the check compares it with the RNA.
    """
    is_from_elsewhere = loaded.model.is_stored or bool(loaded.model.paths)
    if is_from_elsewhere and loaded.cells.has_rna and not embedded.negative_control:
        return [_plan_leak_check(loaded, embedded)]
    return []


def find_leak(loaded: LoadedStudy, embedded: Embeddings) -> Figures:
    """Gives the row "has_seen" if an embedding predicts the labels or conditions too exactly."""
    if not loaded.cells.has_rna:
        return Figures()
    return _tabulate_leak(_plan_leak_check(loaded, embedded).result)


def _plan_leak_check(loaded: LoadedStudy, embedded: Embeddings) -> Call[str]:
    question = loaded.question
    runner = loaded.runner
    components = get_components(loaded.cells.rna, question.layout, runner)
    geometry = embedded.as_geometry(question.metric)
    return runner.plan("Checking embeddings", find_leaked_column, geometry, components, question)


def _tabulate_leak(leaked_column: str) -> Figures:
    """Gives a row that names the leaked "labels" or "conditions", or no row for ""."""
    if not leaked_column:
        return Figures()
    return Figures([Figure(name="has_seen", note=leaked_column)])
