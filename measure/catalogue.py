"""The catalogue of the figures (statistics) by which models are compared.

To add a figure, write a function from a `Space` to its rows, and give it an entry in FIGURES. It
then appears in the tables, in `compare`, in the CI gate, in a `Monitor` and in `evidence.figure`.

A `Space` is an embedding or graph whose neighbours have been found. A cell's voters are its
nearest neighbours from other batches, and its targets are what is predicted of it: its proteins,
its label, or gene programmes. Where a study names no labels, clusters of the RNA stand in.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..study.schema import ALL
from .conditions.in_embedding import measure_responses_kept
from .figures import READABLE, Figure, Figures, Priority
from .neighbours.mixing import compute_batch_mixing, compute_confusion
from .neighbours.shown import score_votes, vote_on_targets
from .neighbours.transfer import transfer_labels
from .question.question import Question
from .spaces import Space

# This figure judges only a model that has seen the labels, and no table shows it.
AMONG_OWN_LABEL = "shown_among_own_label"


def measure_space(space: Space) -> Figures:
    """Measures every figure of the catalogue that applies to this space."""
    figures = Figures()
    for kind in FIGURES.values():
        if kind.measure and (space.needs_all_figures or kind.is_at_every_depth):
            figures += [replace(row, low=max(row.low, kind.floor)) for row in kind.measure(space)]
    return figures.assign(pair_set=space.query.pair_set)


def list_neighbour_figures() -> list[str]:
    """Lists the names of the figures that are measured on neighbours and shown in tables."""
    return [name for name, kind in FIGURES.items() if kind.measure and name != AMONG_OWN_LABEL]


def find_priority(figure: Figure, question: Question) -> Priority:
    """Finds how early a figure comes, in this study, when it decides between two models."""
    # A study of two groups asks what a regression can predict of their proteins. That figure
    # then counts as the biology, in place of what the neighbours show.
    if figure.name == READABLE and "shown" in question.uncompared_figures:
        return Priority.BIOLOGY
    if figure.is_asked_by_name:
        return Priority.NAMED
    return FIGURES[figure.name].priority


def get_current_version(name: str, label: str) -> int:
    """Gives the version of a figure's definition, over all cells or within a `label`."""
    kind = FIGURES[name]
    return kind.version_in_label if label else kind.version


def measure_confusion(space: Space) -> list[Figure]:
    """Measures what fraction of a cell's neighbours are of another type.

    Clusters cannot stand in for the labels here.
    """
    if not space.question.has_labels:
        return []
    figure = compute_confusion(space.neighbours, space.question)
    return [figure] if figure else []


def measure_shown(space: Space) -> list[Figure]:
    """Measures the R² with which a cell's voters predict its targets.

    There is a row for all targets together, one for each target that the study names, and one
    for all targets within each label.
    """
    question = space.question
    targets = space.query.targets
    buckets = question.layout.buckets

    by_target_and_label = {(ALL, ""): score_votes(space.votes, targets, buckets)}
    if question.has_named_targets:
        for position in targets.positions.tolist():
            votes = vote_on_targets(space.voters, targets, position)
            by_target_and_label[question.target_names[position], ""] = score_votes(
                votes, targets, buckets
            )
    if space.needs_all_figures:
        for code, label in enumerate(question.label_names):
            is_in_label = question.labels == code
            figure = score_votes(space.votes, targets, buckets, is_in_label)
            by_target_and_label[ALL, label] = figure

    figures = []
    for (target, label), figure in by_target_and_label.items():
        if figure:
            figures.append(replace(figure, target=target, label=label))
    return figures


def measure_shown_among_own_label(space: Space) -> list[Figure]:
    """Measures the R² with which neighbours of a cell's own label predict its targets.

    A model gains nothing in this figure by knowing the labels.
    """
    question = space.question
    if question.kind.are_labels or not question.has_labels:
        return []
    if AMONG_OWN_LABEL in question.uncompared_figures:
        return []

    targets = space.query.targets
    votes = vote_on_targets(space.same_label_neighbours, targets)
    figure = score_votes(votes, targets, question.layout.buckets, is_in_label=question.labels >= 0)
    if not figure:
        return []
    return [replace(figure, name=AMONG_OWN_LABEL, target=ALL)]


def measure_label_transfer(space: Space) -> list[Figure]:
    """Measures how often a cell's voters give it its own label.

    Clusters cannot stand in for the labels: they were made from the RNA's principal components,
    which would therefore win.
    """
    if not space.question.has_labels:
        return []
    return transfer_labels(space.voters, space.question)


def measure_batch_mixing(space: Space) -> list[Figure]:
    """Measures how well the batches mix, if the cells are of more than one."""
    batches = space.question.batches_to_mix[space.query.rows]
    has_several_batches = np.any(batches != batches[:1])
    if not has_several_batches:
        return []
    return compute_batch_mixing(space.same_label_neighbours, space.question)


def measure_responses(space: Space) -> list[Figure]:
    """Measures how much is kept of the differences between conditions that the RNA shows."""
    responses_in_rna = space.query.responses
    return measure_responses_kept(space.geometry, space.question, responses_in_rna, space.cells.rna)


class FigureKind(NamedTuple):
    """One entry of FIGURES: how a figure is named, measured and compared."""

    title: str
    sentence: str  # that states the figure, with {} for its value as a percentage
    measure: Callable[[Space], list[Figure]] | None  # None for a figure that the regressions give
    # The field of the study's `Thresholds` that says how large a change must be to count.
    margin_name: str = "mixing_margin"
    priority: Priority = Priority.NONE
    is_higher_better: bool = True
    floor: float = -math.inf  # the least value that it can have
    # The kind of column in the study that this figure judges. If a study names a column that no
    # figure judges, the user is told so.
    judged_column: str = ""
    is_at_every_depth: bool = False  # it is measured in earlier layers too
    is_in_label_table: bool = True  # by_label.csv has it
    # A figure whose definition changes gets a new version, so that the CI gate never compares a
    # stored value with one that is defined otherwise.
    version: int = 1
    version_in_label: int = 1  # the same, for the figure within one label


FIGURES = {
    READABLE: FigureKind(
        title="embedding",
        sentence="it holds {} of the variation",
        measure=None,
        margin_name="skill_margin",
        version_in_label=2,
    ),
    "head": FigureKind(
        title="head",
        sentence="it keeps {} of the variation",
        measure=None,
        margin_name="skill_margin",
        is_in_label_table=False,
    ),
    "mixing": FigureKind(
        title="confusion",
        floor=0,
        sentence="{} of the neighbours are of another type",
        measure=measure_confusion,
        priority=Priority.LABELS,
        is_higher_better=False,
        judged_column="label",
        is_at_every_depth=True,
        is_in_label_table=False,
        version=2,
    ),
    "shown": FigureKind(
        title="biology shown",
        sentence="a cell's neighbours show {} of the variation",
        measure=measure_shown,
        margin_name="skill_margin",
        priority=Priority.BIOLOGY,
        judged_column="protein",
        is_at_every_depth=True,
        version=2,
        version_in_label=3,
    ),
    AMONG_OWN_LABEL: FigureKind(
        title="biology shown within labels",
        sentence="neighbours of a cell's own label show {} of the variation",
        measure=measure_shown_among_own_label,
        margin_name="skill_margin",
        priority=Priority.BIOLOGY,
        is_in_label_table=False,
    ),
    "batch_mixing": FigureKind(
        title="batch mixing",
        floor=0,
        sentence="batches mix {} as well as by chance",
        measure=measure_batch_mixing,
        margin_name="batch_margin",
        priority=Priority.BATCHES,
        judged_column="batch",
        is_in_label_table=False,
    ),
    "condition_kept": FigureKind(
        title="response kept",
        sentence="it keeps {} of the response",
        measure=measure_responses,
        margin_name="little_loss",
        priority=Priority.RESPONSE,
        judged_column="condition",
        is_in_label_table=False,
    ),
    "label_transfer": FigureKind(
        title="label transfer",
        floor=0,
        sentence="{} of the cells get their own label from their neighbours",
        measure=measure_label_transfer,
        priority=Priority.LABELS,
        judged_column="label",
    ),
}
