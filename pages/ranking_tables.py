"""A ranking's tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..judge.ranking import Place
from ..measure.figures import Score, bounds
from .label_tables import LABEL_COLUMNS, RESPONSE_COLUMNS, label_rows, response_rows

if TYPE_CHECKING:
    from .ranking import Ranking

WITH_BOUNDS = ("mixing", "shown", "batch_mixing", "condition_kept")


COLUMNS = ("model", "rank", "skill", "low", "high", "gap", "gap_low", "gap_high")
COLUMNS += tuple(f"{figure}{end}" for figure in WITH_BOUNDS for end in ("", "_low", "_high"))
COLUMNS += ("shown_gap", "shown_gap_low", "shown_gap_high")
TITLES = {
    "shown": "Biology shown",
    "condition_kept": "Response kept",
    "batch_mixing": "Batch mixing",
    "embedding": "Readable",
}


def ranking_tables(ranking: "Ranking") -> dict[str, tuple[list[Any], Sequence[str]]]:
    """Each one's rows and columns."""
    by_dataset, by_label, conditions = [], [], []
    for name, ranked in ranking.sets.items():
        for place in ranked.places:
            by_dataset.append((name, *_row(place)))
            by_label += [(*row, name) for row in label_rows(place.model, ranked.setup.label_sizes, place.by_label)]
            conditions += [(*row, name) for row in response_rows(place.model, place.responses)]
    end = None if len(ranking.sets) > 1 else -1  # one set needs no name
    by_set = places_by_set(ranking)
    for_a_paper = [
        (title, place.model, *(_said(places[place.model].figures.get(figure)) for places in by_set.values()))
        for figure, title in TITLES.items()
        for place in ranking.places
        if figure in place.figures
    ]
    return {
        "ranking": (list(map(_row, ranking.places)), COLUMNS),
        "by_dataset": (by_dataset, ("dataset", *COLUMNS)),
        "by_label": ([row[:end] for row in by_label], (*LABEL_COLUMNS, "dataset")[:end]),
        "conditions": ([row[:end] for row in conditions], (*RESPONSE_COLUMNS, "dataset")[:end]),
        "for_a_paper": (for_a_paper, ("figure, in %", "model", *by_set)),
    }


def places_by_set(ranking: "Ranking") -> dict[str, dict[str, Place]]:
    """By data set and model; with several sets, their mean comes last."""
    places = {name: ranked.places for name, ranked in ranking.sets.items()}
    places |= {"mean of the sets": ranking.places} if len(places) > 1 else {}
    return {name: {place.model: place for place in of_set} for name, of_set in places.items()}


def _said(score: Score | None) -> str:
    value, low, high = (100 * bound for bound in bounds(score))
    return f"{value:.1f} ({low:.1f} to {high:.1f})" if score else ""


def _row(place: Place) -> tuple[object, ...]:
    others = [bound for figure in WITH_BOUNDS for bound in bounds(place.figures.get(figure))]
    skill, gaps = place.figures["embedding"], place.gaps
    return place.model, place.rank, *bounds(skill), *bounds(gaps["embedding"]), *others, *bounds(gaps["shown"])
