"""The `Question`: all that is asked of a model, settled before any model is run.

It says which cells are tested, how they are grouped, and which targets are predicted from their
embedding. A target is a number for each cell: an antibody, a gene programme's score, or a label as
1 or 0. `measure/asking.py` builds the question from a study, and every measuring step reads it.

A study of two groups, such as NK cells and T cells, asks what tells them apart, and looks closely
at look-alikes: cells of different groups that are neighbours in the embedding. An atlas is a study
without groups, and asks about all of its cells.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ...probes.arrays import Array, Fold
from ...probes.sample import Sample
from ...reading.cells import Cells, Targets
from ...reading.features import find_matches
from ...reading.target_kinds import Labels, TargetKind
from ...study.errors import StudyError
from ...study.schema import ALL, LABEL
from ..figures import FigureKey
from .count_split import Reproducibility, measure_reproducibility
from .layout import Layout, choose_sample

# Reasons why a target gets no answer.
LABELS_NOT_REPRODUCIBLE = (
    "the difference between the groups does not repeat between two halves of the counts, so it "
    "may be only counting noise"
)
LABELS_NOT_PREDICTABLE = (
    "the RNA is not shown to tell the groups apart, so there is nothing for a model to lose"
)
NO_SHARED_DONOR = (
    "cells are compared within a donor or batch, and too few of those hold both groups. If that "
    'column only repeats the label, as with sorted samples, name another as data.donor, or "" for '
    "none"
)


@dataclass(frozen=True)
class Selection:
    """A subset of the cells, such as all but one label or one donor. By default it is all."""

    without_labels: tuple[str, ...] = ()
    without_donor: str | None = None
    only_donor: str | None = None
    is_at_random: bool = False  # its pairs of cells are drawn at random, and are no look-alikes

    def mark_cells(self, cells: Cells) -> Array:
        """Marks the selected cells, by row of the data."""
        is_selected = ~np.isin(cells.labels, self.without_labels)
        if self.without_donor is not None:
            is_selected &= cells.donors != self.without_donor
        if self.only_donor is not None:
            is_selected &= cells.donors == self.only_donor
        return is_selected


@dataclass(frozen=True, kw_only=True)
class Question:
    """The cells, the targets and the thresholds with which every model of a study is measured."""

    # The cells' annotations. Each array has an integer for each row of the data.
    group_names: list[str]  # two names, or none for an atlas
    groups: Array  # 0, 1, or -1 for a cell in neither; in an atlas, 0 for every cell
    label_names: list[str]  # those of k-means clusters, if the study names no labels
    labels: Array  # a position among the label names, or -1 for none
    has_labels: bool  # the labels are the study's own, and no clusters
    batches_to_mix: Array  # the technical batches, which an integration should mix
    condition_names: list[str]
    conditions: Array  # a position among the condition names, or -1 for none
    control: str  # in a perturbation screen, the condition that each other is compared with

    # What is predicted.
    targets: Targets  # the whole panel
    target_columns: Array  # the panel's columns that are asked about
    target_names: list[str]  # the study's names for those columns
    has_named_targets: (
        bool  # the study chose them. If not, models are compared only on all together
    )
    reported_targets: list[
        str
    ]  # the targets that get an answer of their own; ALL is all of them pooled
    uncompared_figures: list[str]  # the names of the figures in which models are not compared

    # Which cells are used.
    pair_sets: dict[str, Selection]  # named subsets of the cells, each of which is measured
    folds: list[Fold]
    holds_out_half: bool  # a model trains on half of the cells' proteins, so the rest are tested
    layout: Layout  # all the cells in use
    is_subsampled: bool  # the layout has only a part of a large atlas
    sample: Sample  # those of the layout's cells on which regressions are fitted and scored
    donors_with_each_group: list[str]  # among the sample's test cells
    left_out: dict[str, int]  # how many cells are not in use, by the reason in words

    # How neighbours are found.
    metric: str  # "euclidean" or "cosine"
    lookalike_neighbours: (
        int | None
    )  # how many of a cell's nearest can be look-alikes, if the study says
    # If one of several models is a neighbour graph that lists few neighbours, this is how many.
    # To be fair, every model is then read through a graph of that size.
    listed_neighbours: int = 0

    # When there is an answer, and what it is.
    fewest_cells: float  # that each group needs for a verdict
    margin: float  # the share of a target's variance that must be lost to count as a loss
    little_loss: float  # the share under which a loss is called little
    label_problem: str | None = (
        None  # a fault of the labels, which keeps every target from an answer
    )

    @property
    def kind(self) -> TargetKind:
        """What the targets are: antibodies, labels, gene programmes or other numbers."""
        return self.targets.kind

    @property
    def sample_test_rows(self) -> Array:
        """The rows of the sample's test cells, on which the regressions are scored."""
        return self.sample.rows[self.sample.test]

    @property
    def row_labels(self) -> Array:
        """The label of each row of the data as text, with "" for none."""
        # The code -1 picks the last entry.
        return np.array([*self.label_names, ""])[self.labels]

    @property
    def perturbations(self) -> list[str]:
        """The conditions of a screen other than its control. Other studies have none."""
        if not self.control:
            return []
        return [name for name in self.condition_names if name != self.control]

    @property
    def screened_labels(self) -> list[str]:
        """The labels within which a screen's perturbations are judged, or "" for all cells at once.

        Clusters do not stand in here, as they would only cut a perturbation's few cells into fewer.
        """
        return self.label_names if self.has_labels else [""]

    def get_target_values(self, rows: Array) -> Array:
        """Gives the (rows, targets asked about) values, with NaN where one was not measured."""
        return self.targets.values[rows][:, self.target_columns]

    def is_compared(self, figure: FigureKey) -> bool:
        """Says whether one model is compared with another in this figure."""
        # Two groups may be ranked without naming any protein, and then all are pooled.
        compared_targets = self.reported_targets or [ALL]
        # A figure such as batch mixing has no target.
        is_target_compared = figure.target == "" or figure.target in compared_targets
        return is_target_compared and figure.name not in self.uncompared_figures

    def find_obstacle(self, position: int, is_selected: Array) -> str | None:
        """Says in words why a target gets no answer in some cells, or gives None if it gets one.

        `position` is the target's among those that are asked about. `is_selected` marks the cells
        by row of the data.
        """
        name = self.target_names[position]
        test_rows = self.sample_test_rows[is_selected[self.sample_test_rows]]
        is_measured = np.isfinite(self.targets.values[test_rows, self.target_columns[position]])
        measured_rows = test_rows[is_measured]
        if len(test_rows) and not len(measured_rows):
            return f"{name} is not measured in these cells"

        if self.group_names:
            return self._describe_lack_in_groups(name, measured_rows) or self.label_problem
        if len(measured_rows) < 2 * self.fewest_cells:
            return f"{name} is measured in only {len(measured_rows)} test cells"
        return self.label_problem

    def list_answerable_targets(self, is_selected: Array) -> list[int]:
        """Lists the positions of the targets that get an answer in the cells that a mask marks."""
        positions = range(len(self.target_names))
        return [position for position in positions if not self.find_obstacle(position, is_selected)]

    def require_answer(self, cells: Cells, refusal: str) -> None:
        """Raises an error that begins with `refusal`, unless some target gets an answer.

        Only the first pair set is looked at. This is for calls, such as a ranking, that have
        nothing to give without an answer.
        """
        first_pair_set = next(iter(self.pair_sets.values()))
        is_selected = first_pair_set.mark_cells(cells)
        if not self.list_answerable_targets(is_selected):
            raise StudyError(f"{refusal}: {self.find_obstacle(0, is_selected)}.")

    def _describe_lack_in_groups(self, name: str, rows: Array) -> str | None:
        """Says why the test cells in which a target is measured are too few, if they are."""
        groups = self.groups[rows]
        smaller_size = min((groups == 0).sum(), (groups == 1).sum())
        if smaller_size < self.fewest_cells:
            with_target = "" if self.kind.are_labels else f" with {name}"
            return (
                f"one group has {smaller_size} test cells{with_target}, "
                f"where a verdict needs {self.fewest_cells:g}"
            )
        if self.layout.count_comparable_cells(self.groups, rows) < self.fewest_cells:
            return NO_SHARED_DONOR
        return None


def narrow_to_labels(question: Question, cells: Cells, first: str, second: str) -> Question:
    """Turns a question about all cells into one whose two groups are these two labels.

    If nothing was measured beside the RNA, the target becomes which of the labels a cell has.
    """
    is_first = question.labels == question.label_names.index(first)
    is_second = question.labels == question.label_names.index(second)
    groups = np.select([is_first, is_second], [0, 1], default=-1).astype(np.int8)

    sample = choose_sample(question.layout, groups)
    narrowed = replace(question, group_names=[first, second], groups=groups, sample=sample)
    if question.kind.is_measured:
        return narrowed

    targets = Targets.from_values([LABEL], is_first[:, None].astype(np.float32), Labels())
    narrowed = replace(
        narrowed, targets=targets, target_columns=np.array([0]), target_names=[LABEL]
    )
    reproducibility = measure_reproducibility(
        cells.rna, narrowed.get_target_values(sample.rows), sample
    )
    return drop_irreproducible_labels(narrowed, reproducibility)


def narrow_to_targets(question: Question, is_kept: Array) -> Question:
    """Keeps those of the targets asked about that a mask marks."""
    kept_names = list(compress(question.target_names, is_kept))
    return replace(
        question, target_columns=question.target_columns[is_kept], target_names=kept_names
    )


def drop_irreproducible_labels(question: Question, reproducibility: Reproducibility) -> Question:
    """Drops from the targets any label that does not repeat between two halves of the counts.

    Such a label may only cut through counting noise, which no model should keep. If no label would
    be left, all stay, and the question records why none gets an answer.
    """
    if reproducibility.is_reproducible.any():
        return narrow_to_targets(question, reproducibility.is_reproducible)
    if reproducibility.is_predictable.any():
        return replace(question, label_problem=LABELS_NOT_REPRODUCIBLE)
    return replace(question, label_problem=LABELS_NOT_PREDICTABLE)


def match_target_names(names: Iterable[str], cells: Cells, question: Question) -> dict[str, str]:
    """Maps another study's `names` for its targets to this question's names for the same ones.

    Two studies may spell one antibody differently. A name is left out if it matches no column of
    the panel, or several, or one that this question does not ask about.
    """
    names_by_column = dict(
        zip(question.target_columns.tolist(), question.target_names, strict=True)
    )
    gene_names = set(cells.gene_names.tolist())

    matched_names = {}
    for name in names:
        columns = find_matches(name, question.targets.names, gene_names)
        if len(columns) == 1 and columns[0] in names_by_column:
            matched_names[name] = names_by_column[columns[0]]
    return matched_names
