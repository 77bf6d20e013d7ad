"""What is asked: which cells, and which targets."""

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

NO_REPEAT = (
    "the difference between the groups does not repeat between two halves of the counts, so the labels may cut "
    "through counting noise"
)
NOT_TOLD = "the RNA is not shown to tell the groups apart, so there is nothing for a model to lose"
NO_SHARED_DONOR = (
    "cells are compared within a donor or batch, and too few of those hold both groups. If that column only repeats "
    'the label, as with sorted samples, name another as data.donor, or "" for none'
)


@dataclass(frozen=True)
class Selection:
    """The cells that count."""

    without_labels: tuple[str, ...] = ()
    without_donor: str | None = None
    only_donor: str | None = None
    is_at_random: bool = False  # its pairs are drawn without regard to any embedding

    def mask(self, cells: Cells) -> Array:
        kept = ~np.isin(cells.labels, self.without_labels)
        if self.without_donor is not None:
            kept &= cells.donors != self.without_donor
        return kept if self.only_donor is None else kept & (cells.donors == self.only_donor)


@dataclass(frozen=True, kw_only=True)
class Question:
    """Two groups are one case. Without `group_names`, every cell is in group 0."""

    group_names: list[str]
    groups: Array  # by row of the data: 0, 1, or -1 for a cell that is in neither
    label_names: list[str]  # or those of clusters, where the study has no labels
    labels: Array  # by row of the data: a place among those, or -1
    batches_to_mix: Array  # codes by row of the data
    condition_names: list[str]
    conditions: Array  # by row of the data: a place among those, or -1
    control: str  # in a screen, the condition against which each other one is held
    has_labels: bool  # the study names them
    metric: str  # by which neighbours are near
    pair_sets: dict[str, Selection]
    targets: Targets
    columns: Array  # of the targets that are asked about
    names: list[str]  # of those, as the study calls them
    are_named: bool  # by the study. If not, only the score of all together is compared
    reported: list[str]  # the targets that get an answer of their own; ALL is all of them together
    uncompared: list[str]  # the figures in which one model is not held against another
    folds: list[Fold]
    splits_counts: (
        bool  # a model learns from the proteins of half the cells, so only the rest are tested
    )
    layout: Layout
    is_subsampled: bool
    sample: Sample  # the groups' cells, thinned if they are many
    neighbours: int | None  # that make a look-alike, if the study says
    donors_with_each_group: list[str]
    fewest_cells: float
    margin: float  # above which a share is a loss
    little_loss: float
    left_out: dict[str, int]  # how many cells, by the reason in words
    listed_neighbours: int = (
        0  # if one model is a graph with so few, every model is read through such a graph
    )
    problem: str | None = None  # with the labels, which keeps every target from an answer

    @property
    def kind(self) -> TargetKind:
        return self.targets.kind

    @property
    def tested(self) -> Array:
        """The rows of the sample's test cells."""
        return self.sample.rows[self.sample.test]

    @property
    def label_of_row(self) -> Array:
        """As text; "" for none."""
        return np.array([*self.label_names, ""])[self.labels]

    @property
    def perturbations(self) -> list[str]:
        return (
            [name for name in self.condition_names if name != self.control] if self.control else []
        )

    @property
    def screened_labels(self) -> list[str]:
        """Clusters would only cut a perturbation's few cells into fewer. So "" stands for all cells, without labels."""
        return self.label_names if self.has_labels else [""]

    def values(self, rows: Array) -> Array:
        """(cells, the targets that are asked about); NaN where one was not measured."""
        return self.targets.values[rows][:, self.columns]

    def compares(self, figure: FigureKey) -> bool:
        """Says whether one model is held against another in this figure."""
        targets = self.reported or [ALL]  # two groups may be ranked without naming their proteins
        return figure.target in ("", *targets) and figure.name not in self.uncompared

    def obstacle(self, place: int, is_counted: Array) -> str | None:
        """Why there is no answer for the target at this `place`, among the cells that count."""
        name, counted = self.names[place], self.tested[is_counted[self.tested]]
        rows = counted[np.isfinite(self.targets.values[counted, self.columns[place]])]
        if len(counted) and not len(rows):
            return f"{name} is not measured in these cells"
        if not self.group_names:
            return (
                f"{name} is measured in only {len(rows)} test cells"
                if len(rows) < 2 * self.fewest_cells
                else self.problem
            )
        fewer = min((self.groups[rows] == group).sum() for group in (0, 1))
        if fewer < self.fewest_cells:
            having = "" if self.kind.are_labels else f" with {name}"
            return f"one group has {fewer} test cells{having}, where a verdict needs {self.fewest_cells:g}"
        if self.layout.cells_that_meet(self.groups, rows) < self.fewest_cells:
            return NO_SHARED_DONOR
        return self.problem

    def answered(self, is_counted: Array) -> list[int]:
        """The places of the targets that have an answer."""
        return [place for place in range(len(self.names)) if not self.obstacle(place, is_counted)]

    def require_answer(self, cells: Cells, refusal: str) -> None:
        """For a call that has nothing to give without one."""
        is_counted = next(iter(self.pair_sets.values())).mask(cells)
        if not self.answered(is_counted):
            raise StudyError(f"{refusal}: {self.obstacle(0, is_counted)}.")


def narrow_to_labels(question: Question, cells: Cells, first: str, second: str) -> Question:
    """A question of every cell, narrowed to two labels. Without measured targets, the label itself is asked about."""
    are_theirs = [question.labels == question.label_names.index(name) for name in (first, second)]
    groups = np.select(are_theirs, [0, 1], -1).astype(np.int8)
    sample = choose_sample(question.layout, groups)
    narrowed = replace(question, group_names=[first, second], groups=groups, sample=sample)
    if question.kind.is_measured:
        return narrowed
    targets = Targets.from_values([LABEL], are_theirs[0][:, None].astype(np.float32), Labels())
    narrowed = replace(narrowed, targets=targets, columns=np.array([0]), names=[LABEL])
    return drop_irreproducible_labels(
        narrowed, measure_reproducibility(cells.rna, narrowed.values(sample.rows), sample)
    )


def narrow_to_targets(question: Question, is_kept: Array) -> Question:
    return replace(
        question, columns=question.columns[is_kept], names=list(compress(question.names, is_kept))
    )


def drop_irreproducible_labels(question: Question, found: Reproducibility) -> Question:
    """Labels that cut through counting noise are no target."""
    if found.does_repeat.any():
        return narrow_to_targets(question, found.does_repeat)
    return replace(question, problem=NO_REPEAT if found.is_told.any() else NOT_TOLD)


def match_target_names(names: Iterable[str], cells: Cells, question: Question) -> dict[str, str]:
    """For each of another study's `names` that means one of the question's targets: what the question calls it."""
    ours = dict(zip(question.columns.tolist(), question.names, strict=True))
    genes = set(cells.gene_names.tolist())
    found = {name: find_matches(name, question.targets.names, genes) for name in names}
    return {
        name: ours[columns[0]]
        for name, columns in found.items()
        if len(columns) == 1 and columns[0] in ours
    }
