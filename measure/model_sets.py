"""Several models on the same cells and question, so that their figures may be compared."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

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

MAY_DIFFER = (
    "thresholds",
    "label",
    "batch",
    "condition",
    "proteins",
)  # all but the first are compared by their values


class NotComparableError(StudyError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"The studies are not comparable: they differ in their {what}. Only [model] and [head] may differ."
        )


@dataclass(frozen=True)
class MeasuredSet:
    """One data set of a ranking or comparison. The first model's study stands for all."""

    loaded: LoadedStudy
    depths: list[str]
    figures: Figures  # of every model and seed
    unjudged: list[UnjudgedColumn]
    has_head: dict[str, bool]  # by model
    geometries: dict[str, Geometry]  # by model, of its first seed


def measure_all(
    entrants: ModelStudies, runner: Runner, refusal: str, is_ranking: bool = False
) -> dict[str, MeasuredSet]:
    """Measures every model in every data set. `refusal` begins the message if there is no answer.

    Every guard on every model comes before any long work. A ranking may have negative controls, and needs no proteins
    to be named.
    """
    entrants = {dataset: _split_seeds(models) for dataset, models in entrants.items()}
    loaded = {
        dataset: _open_set(dataset, models, runner, len(entrants) > 1)
        for dataset, models in entrants.items()
    }
    for dataset, by_entrant in loaded.items():
        first = next(iter(by_entrant.values()))
        with _in_data_set(dataset):
            if not is_ranking:
                first.study.require_question()
            first.question.require_answer(first.cells, refusal)
    embedded = {
        dataset: _embed_set(dataset, loaded[dataset], refusal, is_ranking) for dataset in entrants
    }

    sets = {}
    for dataset, models in entrants.items():
        sets[dataset] = _measure_set(dataset, models, loaded[dataset], embedded[dataset])
        at_z = sets[dataset].figures.where(is_final=True)
        if not at_z.find("shown"):
            raise StudyError(f"{refusal}: no target varies within a donor.")
    return sets


def _split_seeds(models: Mapping[str, list[Study]]) -> dict[str, list[Study]]:
    return {
        model: [seed for study in studies for seed in study.split_seeds()]
        for model, studies in models.items()
    }


def _measure_set(
    dataset: str,
    models: Mapping[str, list[Study]],
    loaded: Mapping[str, LoadedStudy],
    embedded: Mapping[str, Embeddings],
) -> MeasuredSet:
    first = next(iter(loaded))
    fewest = min((one.graph.usual_count for one in embedded.values() if one.graph), default=REACH)
    if fewest < REACH:
        loaded = {
            name: _with_listed_neighbours(one, max(fewest, FEWEST_LISTED))
            for name, one in loaded.items()
        }
    measuring = {entrant: plan_measuring(loaded[entrant], embedded[entrant]) for entrant in loaded}
    leak_checks = [
        check
        for entrant in loaded
        for check in plan_leak_checks(loaded[entrant], embedded[entrant])
    ]
    loaded[first].runner.prepare([*measuring.values(), *leak_checks])
    measured = {entrant: call.result for entrant, call in measuring.items()}
    facts = {entrant: tabulate_facts(loaded[entrant], embedded[entrant]) for entrant in loaded}

    figures, has_head, geometries = Figures(), {}, {}
    for model, seeds in models.items():
        for seed, entrant in enumerate(_seed_names(model, seeds)):
            rows = Figures([*measured[entrant].figures, *facts[entrant]])
            figures += rows.assign(dataset=dataset, model=model, seed=seed)
            has_head[model] = embedded[entrant].head is not None
            geometries.setdefault(
                model, embedded[entrant].as_geometry(loaded[entrant].question.metric)
            )

    depths = list(embedded[first].depths) or [embedded[first].z]
    return MeasuredSet(
        loaded[first], depths, figures, measured[first].unjudged, has_head, geometries
    )


def _with_listed_neighbours(loaded: LoadedStudy, count: int) -> LoadedStudy:
    return replace(loaded, question=replace(loaded.question, listed_neighbours=count))


def _seed_names(model: str, seeds: list[Study]) -> list[str]:
    return (
        [model]
        if len(seeds) == 1
        else [f"{model}, seed {number + 1}" for number in range(len(seeds))]
    )


def _open_set(
    name: str, models: Mapping[str, list[Study]], runner: Runner, is_one_of_several: bool
) -> dict[str, LoadedStudy]:
    studies = {
        entrant: study
        for model, seeds in models.items()
        for entrant, study in zip(_seed_names(model, seeds), seeds, strict=True)
    }
    with _in_data_set(name):
        try:
            return open_all(studies, runner)
        except NoColumnError as error:
            if not (is_one_of_several and error.key.startswith("data.")):
                raise
            argument = error.key.removeprefix("data.")
            raise StudyError(
                f"{error} If the data sets call it differently, give it by data set, as in "
                f'{argument}={{"{name}": ...}}. A data set that this leaves out is judged without it.'
            ) from None


def _embed_set(
    name: str, loaded: Mapping[str, LoadedStudy], refusal: str, is_ranking: bool
) -> dict[str, Embeddings]:
    def embed(entrant: str) -> Embeddings:
        with _naming(entrant):
            return embed_or_read_graph(loaded[entrant], may_be_control=is_ranking)

    # Stored embeddings come first, as their guards are quick. Models that have to run take the cores in turn.
    stored = [entrant for entrant in loaded if loaded[entrant].model.is_stored]
    runner = next(iter(loaded.values())).runner
    with _in_data_set(name):
        embedded = dict(zip(stored, runner.overlap(embed, stored), strict=True))
        embedded |= {entrant: embed(entrant) for entrant in loaded if entrant not in stored}
        if all(one.negative_control for one in embedded.values()):
            raise StudyError(f"{refusal}. {next(iter(embedded.values())).negative_control}")
    return embedded


@contextmanager
def _in_data_set(name: str) -> Iterator[None]:
    try:
        yield
    except StudyError as error:
        error.args = (f"In the data set {name!r}: {error}",) if name else error.args
        raise


def open_all(studies: Mapping[str, Study], runner: Runner) -> dict[str, LoadedStudy]:
    """The first's seed and thresholds stand for all."""
    first, *others = studies.values()
    for other in others:
        if differing := [
            name
            for name in list_differences(first.question(), other.question())
            if name not in MAY_DIFFER
        ]:
            raise NotComparableError(", ".join(differing))
    shared = {"seed": first.seed, "proteins": first.proteins, "thresholds": first.thresholds}
    is_halved = any(map(learns_proteins, studies.values()))
    first_cells = read_study_cells(first, runner)
    loaded = {}
    for name, study in studies.items():
        proteins, study = study.proteins, study.model_copy(update=shared)
        has_same_data = (study.folder, study.data, study.asked_targets()) == (
            first.folder,
            first.data,
            first.asked_targets(),
        )
        with _naming(name):
            loaded[name] = load_cells_and_model(
                study, runner, first_cells if has_same_data else None, splits_counts=is_halved
            )
        if sorted(
            match_target_names(proteins, loaded[name].cells, loaded[name].question).values()
        ) != sorted(first.proteins):
            raise NotComparableError("proteins")
        _require_same_cells(loaded[name], next(iter(loaded.values())))
    return loaded


@contextmanager
def _naming(model: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        error.args = (f"With the model {model!r}: {error}",)
        raise


def _require_same_cells(one: LoadedStudy, other: LoadedStudy) -> None:
    ours, theirs = one.question.layout.order, other.question.layout.order
    if not np.array_equal(one.cells.ids[ours], other.cells.ids[theirs]):
        raise NotComparableError("cells")
    if one.cells is other.cells:
        return
    for column in ("labels", "donors", "batches", "conditions"):
        if not np.array_equal(
            getattr(one.cells, column)[ours], getattr(other.cells, column)[theirs]
        ):
            raise NotComparableError(column)
    if not np.array_equal(one.cells.splits.roles[:, ours], other.cells.splits.roles[:, theirs]):
        raise NotComparableError("splits")
    measured = one.question.values(ours), other.question.values(theirs)
    if measured[0].shape != measured[1].shape or not np.allclose(
        *measured, rtol=1e-4, atol=1e-5, equal_nan=True
    ):
        raise NotComparableError("measurements")
