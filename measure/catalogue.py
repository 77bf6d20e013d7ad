"""The figures by which models are compared. To add one, write a function of a `Space` and give it a line in FIGURES.

It then appears in the tables, in `compare`, in the gate, in a `Monitor` and in `evidence.figure`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..study.schema import ALL
from .conditions.in_embedding import measure_responses_kept
from .figures import READABLE, Figure, Figures, Priority
from .neighbours.mixing import batch_mixing, confusion
from .neighbours.shown import score_votes, vote_on_targets
from .neighbours.transfer import transfer_labels
from .question.question import Question
from .spaces import Space


def measure_confusion(space: Space) -> list[Figure]:
    """Measures how many of a cell's neighbours are of another type. Clusters cannot stand in for the labels here."""
    if not space.question.has_labels:
        return []
    figure = confusion(space.neighbours, space.question)
    return [figure] if figure else []


def measure_shown(space: Space) -> list[Figure]:
    """Measures how much of a cell's targets its voters tell: of all, of each named one, and within each label."""
    question, targets = space.question, space.asked.targets
    buckets = question.layout.buckets

    figures = {(ALL, ""): score_votes(space.votes, targets, buckets)}
    if question.are_named:
        for place in targets.positions.tolist():
            votes = vote_on_targets(space.voters, targets, place)
            figures[question.names[place], ""] = score_votes(votes, targets, buckets)
    if space.is_asked_in_full:
        for code, label in enumerate(question.label_names):
            figures[ALL, label] = score_votes(
                space.votes, targets, buckets, question.labels == code
            )
    return [
        replace(figure, target=target, label=label)
        for (target, label), figure in figures.items()
        if figure
    ]


def measure_shown_among_own_label(space: Space) -> list[Figure]:
    """Measures `shown` with voters of the cell's own label, where a model gains nothing by knowing labels."""
    question, asked = space.question, space.asked
    if (
        question.kind.are_labels
        or not question.has_labels
        or AMONG_OWN_LABEL in question.uncompared
    ):
        return []
    votes = vote_on_targets(space.like_neighbours, asked.targets)
    figure = score_votes(
        votes, asked.targets, question.layout.buckets, is_in_label=question.labels >= 0
    )
    return [replace(figure, name=AMONG_OWN_LABEL, target=ALL)] if figure else []


def measure_label_transfer(space: Space) -> list[Figure]:
    """Clusters were made from the RNA's components, which would win. So they cannot stand in for the labels."""
    if not space.question.has_labels:
        return []
    return transfer_labels(space.voters, space.question)


def measure_batch_mixing(space: Space) -> list[Figure]:
    batches = space.question.batches_to_mix[space.asked.rows]
    return (
        batch_mixing(space.like_neighbours, space.question)
        if np.any(batches != batches[:1])
        else []
    )


def measure_responses(space: Space) -> list[Figure]:
    return measure_responses_kept(
        space.geometry, space.question, space.asked.responses, space.cells.rna
    )


class FigureKind(NamedTuple):
    """One line of FIGURES."""

    title: str
    sentence: str  # with a place for a percentage
    measure: Callable[[Space], list[Figure]] | None  # None for those that the regressions give
    margin: str = "mixing_margin"  # the threshold beyond which a change counts
    priority: Priority = Priority.NONE
    is_higher_better: bool = True
    judges: str = ""  # the column of the study that it answers for; one that no figure answers for is reported
    is_at_every_depth: bool = False
    is_in_label_table: bool = True  # by_label.csv
    # A figure whose definition changes gets a new version, so that the gate compares no unlike ones.
    version: int = 1
    version_in_label: int = 1


AMONG_OWN_LABEL = "shown_among_own_label"  # only a model that has seen the labels is judged by it, and no table has it
FIGURES = {
    READABLE: FigureKind(
        "embedding", "it holds {} of the variation", None, "skill_margin", version_in_label=2
    ),
    "head": FigureKind(
        "head", "it keeps {} of the variation", None, "skill_margin", is_in_label_table=False
    ),
    "mixing": FigureKind(
        "confusion",
        "{} of the neighbours are of another type",
        measure_confusion,
        priority=Priority.LABELS,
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
        Priority.BIOLOGY,
        judges="protein",
        is_at_every_depth=True,
        version=2,
        version_in_label=3,
    ),
    AMONG_OWN_LABEL: FigureKind(
        "biology shown within labels",
        "neighbours of a cell's own label show {} of the variation",
        measure_shown_among_own_label,
        "skill_margin",
        Priority.BIOLOGY,
        is_in_label_table=False,
    ),
    "batch_mixing": FigureKind(
        "batch mixing",
        "batches mix {} as well as by chance",
        measure_batch_mixing,
        "batch_margin",
        Priority.BATCHES,
        judges="batch",
        is_in_label_table=False,
    ),
    "condition_kept": FigureKind(
        "response kept",
        "it keeps {} of the response",
        measure_responses,
        "little_loss",
        Priority.RESPONSE,
        judges="condition",
        is_in_label_table=False,
    ),
    "label_transfer": FigureKind(
        "label transfer",
        "{} of the cells get their own label from their neighbours",
        measure_label_transfer,
        priority=Priority.LABELS,
        judges="label",
    ),
}


def measure_space(space: Space) -> Figures:
    """Measures every figure that applies to this space."""
    figures = Figures()
    for kind in FIGURES.values():
        if kind.measure and (space.is_asked_in_full or kind.is_at_every_depth):
            figures += kind.measure(space)
    return figures.assign(pair_set=space.asked.pair_set)


def list_neighbour_figures() -> list[str]:
    """Names the figures of a space that tables show."""
    return [name for name, kind in FIGURES.items() if kind.measure and name != AMONG_OWN_LABEL]


def find_priority(figure: Figure, question: Question) -> Priority:
    """Two groups are asked what can be read of their proteins, so that takes the place of the biology shown."""
    if figure.name == READABLE and "shown" in question.uncompared:
        return Priority.BIOLOGY
    if figure.is_asked_by_name:
        return Priority.NAMED
    return FIGURES[figure.name].priority


def current_version(name: str, label: str) -> int:
    kind = FIGURES[name]
    return kind.version_in_label if label else kind.version
