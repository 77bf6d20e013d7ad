"""The figures by which models are compared. To add one, write a function of a `Space` and give it a line in FIGURES.

It then appears in the tables, in `compare`, in the gate, in a `Monitor` and in `evidence.figure`.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..probes.arrays import thinned_evenly
from ..study.schema import ALL
from .conditions import responses_kept
from .figures import Figure, Figures
from .layout import ASKED_IN_AN_ATLAS
from .neighbours import batch_mixing, confusion
from .shown import predict_from_neighbours, shown
from .spaces import Space


def measure_confusion(space: Space) -> list[Figure]:
    """Measures how many of a cell's neighbours are of another type. Clusters cannot stand in for the labels here."""
    if not space.cells.columns["label"]:
        return []
    figure = confusion(space.neighbours, space.question)
    return [figure] if figure else []


def measure_shown(space: Space) -> list[Figure]:
    """Measures how much of a cell's targets its neighbours tell: of all, of each named one, and within each label."""
    question, variations = space.question, space.asked.variations
    buckets = question.layout.buckets

    figures = [shown(space.predictions, variations, buckets, ALL)]
    if question.are_named:
        for place in variations.places.tolist():
            predictions = space.predictions  # those of all the targets, which will do where there is only one
            if len(variations.places) > 1:
                predictions = predict_from_neighbours(space.neighbours, question, variations, place)
            figures.append(shown(predictions, variations, buckets, question.names[place]))
    if space.is_asked_in_full:
        for code, label in enumerate(question.label_names):
            figures.append(shown(space.predictions, variations, buckets, ALL, label, question.labels == code))
    return [figure for figure in figures if figure]


def measure_batch_mixing(space: Space) -> list[Figure]:
    rows = space.asked.rows
    rows = thinned_evenly(rows, space.question.labels[rows], ASKED_IN_AN_ATLAS)
    return batch_mixing(space.embedding, space.question, rows)


def measure_responses(space: Space) -> list[Figure]:
    return responses_kept(space.embedding, space.question, space.asked.responses, space.cells.rna)


class FigureKind(NamedTuple):
    """One line of FIGURES."""

    title: str
    sentence: str  # with a place for a percentage
    measure: Callable[[Space], list[Figure]] | None  # None for those that the regressions give
    margin: str = "mixing_margin"  # the threshold beyond which a change counts
    is_higher_better: bool = True
    judges: str = ""  # the column of the study that it answers for; one that no figure answers for is reported
    is_at_every_depth: bool = False
    is_in_label_table: bool = True  # by_label.csv
    # A figure whose definition changes gets a new version, so that the gate compares no unlike ones.
    version: int = 1
    version_in_label: int = 1


FIGURES = {
    "embedding": FigureKind("embedding", "it holds {} of the variation", None, "skill_margin", version_in_label=2),
    "head": FigureKind("head", "it keeps {} of the variation", None, "skill_margin", is_in_label_table=False),
    "mixing": FigureKind(
        "confusion",
        "{} of the neighbours are of another type",
        measure_confusion,
        is_higher_better=False,
        judges="label",
        is_at_every_depth=True,
        is_in_label_table=False,
        version=2,
    ),
    "shown": FigureKind(
        "biology shown",
        "a cell's neighbours show {} of the variation",
        measure_shown,
        "skill_margin",
        judges="protein",
        is_at_every_depth=True,
        version_in_label=2,
    ),
    "batch_mixing": FigureKind(
        "batch mixing",
        "batches mix {} as well as by chance",
        measure_batch_mixing,
        judges="batch",
        is_in_label_table=False,
    ),
    "condition_kept": FigureKind(
        "response kept",
        "it keeps {} of the response",
        measure_responses,
        "little_loss",
        judges="condition",
        is_in_label_table=False,
    ),
}


def measure_space(space: Space) -> Figures:
    """Measures every figure that applies to this space."""
    figures = Figures()
    for kind in FIGURES.values():
        if kind.measure and (space.is_asked_in_full or kind.is_at_every_depth):
            figures += kind.measure(space)
    return figures.assign(pair_set=space.asked.pair_set)


def neighbour_figures() -> list[str]:
    """Names the figures that are measured in a space."""
    return [name for name, kind in FIGURES.items() if kind.measure]


def current_version(name: str, label: str) -> int:
    kind = FIGURES[name]
    return kind.version_in_label if label else kind.version
