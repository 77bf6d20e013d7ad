"""Measures several models on the same cells and question, for `rank` and `compare`.

Each model comes as a study of its own, which names the data and what is asked of it. Those studies
must agree in all but the model, or the figures could not be compared. There may be several data
sets, and a model may have been trained with several seeds. A run is one seed of one model.

The work has three stages: load, embed and measure. Each is done for all runs in all data sets
before the next begins, so that a fault in the last model is found before any long work.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from ..encoders.kinds import learns_proteins
from ..engine.runner import Runner
from ..probes.graphs import FEWEST_LISTED
from ..reading.read import read_study_cells
from ..study.errors import ModelError, NoColumnError, StudyError
from ..study.model_studies import ModelStudies
from ..study.schema import Study, list_differences
from .figures import Figures
from .levels import Embeddings
from .neighbours.search import REACH, Geometry
from .pipeline import (
    LoadedStudy,
    embed_or_read_graph,
    load_cells_and_model,
    plan_leak_checks,
    plan_measuring,
    tabulate_facts,
)
from .question.question import match_target_names
from .unjudged import UnjudgedColumn

T = TypeVar("T")

# The keys in which the studies may differ. The first study's thresholds are used for all. The
# others are names, which two files may spell differently, so the values behind them are compared.
KEYS_THAT_MAY_DIFFER = ("thresholds", "label", "batch", "condition", "proteins")


class NotComparableError(StudyError):
    """Two models' studies differ in more than the model."""

    def __init__(self, difference: str) -> None:
        super().__init__(
            f"The studies are not comparable: they differ in their {difference}. "
            "Only [model] and [head] may differ."
        )


@dataclass(frozen=True)
class MeasuredDataset:
    """The figures of all the models in one data set."""

    loaded: LoadedStudy  # the first model's study, whose cells and question stand for all
    depths: list[str]  # the names of the first model's layers
    figures: Figures  # of every model and seed
    unjudged: list[UnjudgedColumn]  # columns that the user named, and that got no figure
    has_head: dict[str, bool]  # by model: whether it predicts the proteins itself
    geometries: dict[str, Geometry]  # by model: the final embedding or graph of its first seed


def measure_all(
    studies: ModelStudies, runner: Runner, refusal: str, is_ranking: bool = False
) -> dict[str, MeasuredDataset]:
    """Measures every model in every data set, and gives the figures by data set.

    `studies` is keyed by data set and then by model, with a study for each seed. If there is
    nothing to judge the models on, the error's message begins with `refusal`. Unlike a comparison,
    a ranking may include negative controls, and does not need its proteins to be named.
    """
    studies = {dataset: _split_seeds(models) for dataset, models in studies.items()}
    has_several_datasets = len(studies) > 1

    loaded = {}
    for dataset, models in studies.items():
        loaded[dataset] = _load_dataset(dataset, models, runner, has_several_datasets)

    for dataset, runs in loaded.items():
        first = _get_first(runs)
        with _naming_the_dataset(dataset):
            if not is_ranking:
                first.study.require_question()
            first.question.require_answer(first.cells, refusal)

    embedded = {}
    for dataset, runs in loaded.items():
        embedded[dataset] = _embed_dataset(dataset, runs, refusal, allows_controls=is_ranking)

    measured = {}
    for dataset, models in studies.items():
        measured[dataset] = _measure_dataset(dataset, models, loaded[dataset], embedded[dataset])

        # Any target that varies gets the figure "shown": how well a cell's neighbours predict it.
        final_figures = measured[dataset].figures.where(is_final=True)
        if not final_figures.find("shown"):
            raise StudyError(f"{refusal}: nothing that was measured varies within a donor.")
    return measured


def _split_seeds(models: Mapping[str, list[Study]]) -> dict[str, list[Study]]:
    """Gives each model one study for each seed, as a single study may list several seeds."""
    seeds_by_model = {}
    for model, studies in models.items():
        seeds_by_model[model] = []
        for study in studies:
            seeds_by_model[model] += study.split_seeds()
    return seeds_by_model


def _name_runs(model: str, seeds: list[Study]) -> list[str]:
    """Names the runs of a model as messages do: "scVI, seed 2", or just "scVI" if it has one."""
    if len(seeds) == 1:
        return [model]
    return [f"{model}, seed {number + 1}" for number in range(len(seeds))]


def _get_first(by_run: Mapping[str, T]) -> T:
    return next(iter(by_run.values()))


def _load_dataset(
    dataset: str, models: Mapping[str, list[Study]], runner: Runner, is_one_of_several: bool
) -> dict[str, LoadedStudy]:
    """Loads the study of every run in one data set, by the run's name."""
    studies = {}
    for model, seeds in models.items():
        studies.update(zip(_name_runs(model, seeds), seeds, strict=True))

    with _naming_the_dataset(dataset):
        try:
            return _load_comparable_studies(studies, runner)
        except NoColumnError as error:
            if not (is_one_of_several and error.key.startswith("data.")):
                raise
            argument = error.key.removeprefix("data.")
            raise StudyError(
                f"{error} If the data sets call it differently, give it by data set, as in "
                f'{argument}={{"{dataset}": ...}}. '
                "A data set that this leaves out is judged without it."
            ) from None


def _load_comparable_studies(
    studies: Mapping[str, Study], runner: Runner
) -> dict[str, LoadedStudy]:
    """Loads the studies, and requires that they ask the same question of the same cells.

    All take the first one's random seed, its thresholds and its names for the proteins.
    """
    first, *others = studies.values()
    for other in others:
        _require_same_question(first, other)

    shared_keys = {"seed": first.seed, "proteins": first.proteins, "thresholds": first.thresholds}
    # A model that trains on proteins can be tested on only half of the cells. Then so are all.
    holds_out_half = any(learns_proteins(study) for study in studies.values())
    first_cells = read_study_cells(first, runner)

    runs = {}
    for name, own_study in studies.items():
        study = own_study.model_copy(update=shared_keys)
        cells = first_cells if _reads_same_data(study, first) else None
        with _naming_the_model(name):
            run = load_cells_and_model(study, runner, cells, holds_out_half=holds_out_half)
        runs[name] = run

        matched_proteins = match_target_names(own_study.proteins, run.cells, run.question)
        if sorted(matched_proteins.values()) != sorted(first.proteins):
            raise NotComparableError("proteins")
        _require_same_cells(run, _get_first(runs))
    return runs


def _require_same_question(first: Study, other: Study) -> None:
    differing_keys = list_differences(first.describe_question(), other.describe_question())
    forbidden_keys = [key for key in differing_keys if key not in KEYS_THAT_MAY_DIFFER]
    if forbidden_keys:
        raise NotComparableError(", ".join(forbidden_keys))


def _reads_same_data(study: Study, first: Study) -> bool:
    """Says whether reading the study's data would give the same cells as reading the first's."""
    return (
        study.folder == first.folder
        and study.data == first.data
        and study.describe_targets() == first.describe_targets()
    )


def _require_same_cells(run: LoadedStudy, first: LoadedStudy) -> None:
    """Requires that two runs use the same cells, with the same annotations, split and targets.

    They may come from two files, whose rows are in different orders.
    """
    rows = run.question.layout.order
    first_rows = first.question.layout.order
    if not np.array_equal(run.cells.ids[rows], first.cells.ids[first_rows]):
        raise NotComparableError("cells")
    if run.cells is first.cells:
        return

    for column in ("labels", "donors", "batches", "conditions"):
        values = getattr(run.cells, column)[rows]
        first_values = getattr(first.cells, column)[first_rows]
        if not np.array_equal(values, first_values):
            raise NotComparableError(column)

    roles = run.cells.splits.roles[:, rows]
    first_roles = first.cells.splits.roles[:, first_rows]
    if not np.array_equal(roles, first_roles):
        raise NotComparableError("splits")

    targets = run.question.get_target_values(rows)
    first_targets = first.question.get_target_values(first_rows)
    if targets.shape != first_targets.shape:
        raise NotComparableError("measurements")
    if not np.allclose(targets, first_targets, rtol=1e-4, atol=1e-5, equal_nan=True):
        raise NotComparableError("measurements")


def _embed_dataset(
    dataset: str, runs: Mapping[str, LoadedStudy], refusal: str, allows_controls: bool
) -> dict[str, Embeddings]:
    """Gives the checked embeddings of every run in one data set, by the run's name.

    With `allows_controls`, an embedding that says nothing of its cells is kept as a negative
    control, unless they all are such.
    """

    def embed_run(name: str) -> Embeddings:
        with _naming_the_model(name):
            return embed_or_read_graph(runs[name], may_be_control=allows_controls)

    stored_names = [name for name, run in runs.items() if run.model.is_stored]
    runner = _get_first(runs).runner
    with _naming_the_dataset(dataset):
        # Stored embeddings come first and in parallel, as they need only quick checks. Models that
        # have to be run then take all the cores in turn.
        stored_embeddings = runner.overlap(embed_run, stored_names)
        embedded = dict(zip(stored_names, stored_embeddings, strict=True))
        for name in runs:
            if name not in embedded:
                embedded[name] = embed_run(name)

        if all(embeddings.negative_control for embeddings in embedded.values()):
            reason = _get_first(embedded).negative_control
            raise StudyError(f"{refusal}. {reason}")
    return embedded


def _measure_dataset(
    dataset: str,
    models: Mapping[str, list[Study]],
    runs: Mapping[str, LoadedStudy],
    embedded: Mapping[str, Embeddings],
) -> MeasuredDataset:
    """Measures every run in one data set, and joins their rows into one table."""
    runs = _match_smallest_graph(runs, embedded)

    # All the slow steps are planned first, so that they can share the cores.
    measuring_calls = {name: plan_measuring(run, embedded[name]) for name, run in runs.items()}
    leak_checks = []
    for name, run in runs.items():
        leak_checks += plan_leak_checks(run, embedded[name])
    _get_first(runs).runner.prepare([*measuring_calls.values(), *leak_checks])

    measured = {name: call.result for name, call in measuring_calls.items()}
    facts = {name: tabulate_facts(run, embedded[name]) for name, run in runs.items()}

    figures = Figures()
    has_head = {}
    geometries = {}
    for model, seeds in models.items():
        for seed, name in enumerate(_name_runs(model, seeds)):
            rows = Figures([*measured[name].figures, *facts[name]])
            figures += rows.assign(dataset=dataset, model=model, seed=seed)
            has_head[model] = embedded[name].head is not None
            if seed == 0:
                geometries[model] = embedded[name].as_geometry(runs[name].question.metric)

    first_name = next(iter(runs))
    first_embeddings = embedded[first_name]
    return MeasuredDataset(
        loaded=runs[first_name],
        depths=list(first_embeddings.depths) or [first_embeddings.z],  # a graph has no depths
        figures=figures,
        unjudged=measured[first_name].unjudged,
        has_head=has_head,
        geometries=geometries,
    )


def _match_smallest_graph(
    runs: Mapping[str, LoadedStudy], embedded: Mapping[str, Embeddings]
) -> Mapping[str, LoadedStudy]:
    """Has every run read through a small neighbour graph, if one of the models is such a graph.

    Some figures look at a cell's nearest REACH neighbours. A graph that lists fewer would be at a
    disadvantage against an embedding, in which any number can be found.
    """
    graphs = [embeddings.graph for embeddings in embedded.values() if embeddings.graph]
    fewest_listed = min((graph.usual_count for graph in graphs), default=REACH)
    if fewest_listed >= REACH:
        return runs

    matched_runs = {}
    for name, run in runs.items():
        question = replace(run.question, listed_neighbours=max(fewest_listed, FEWEST_LISTED))
        matched_runs[name] = replace(run, question=question)
    return matched_runs


@contextmanager
def _naming_the_dataset(name: str) -> Iterator[None]:
    """Puts the data set's name, if it has one, before the message of any error for the user."""
    try:
        yield
    except StudyError as error:
        if name:
            error.args = (f"In the data set {name!r}: {error}",)
        raise


@contextmanager
def _naming_the_model(name: str) -> Iterator[None]:
    """Puts the model's name before the message of any error that is the model's fault."""
    try:
        yield
    except ModelError as error:
        error.args = (f"With the model {name!r}: {error}",)
        raise
