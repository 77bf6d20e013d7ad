"""What is asked: which cells, and which targets. Every guard on them runs here, whatever the call."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ..engine.steps import cached
from ..probes.arrays import Array, Fold
from ..probes.sample import Sample
from ..reading.cells import Cells, Targets
from ..reading.labels import require_one_spelling, require_values
from ..reading.names import match_antibody
from ..reading.target_kinds import TargetKind
from ..study.errors import StudyError, listed
from ..study.schema import LABEL, Study
from .halves import repeats
from .layout import Layout, choose_sample, holdouts_of

NO_REPEAT = (
    "the difference between the groups does not repeat between two halves of the counts, so the labels may cut "
    "through counting noise"
)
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
    pair_sets: dict[str, Selection]
    targets: Targets
    columns: Array  # of the targets that are asked about
    names: list[str]  # of those, as the study calls them
    folds: list[Fold]
    is_halved: bool  # a model learns from the proteins of half the cells, so only the rest are tested
    layout: Layout
    sample: Sample  # the groups' cells, thinned if they are many
    neighbours: int | None  # that make a look-alike, if the study says
    fewest_cells: float
    is_noise: bool = False  # labels that do not repeat are the target

    @property
    def kind(self) -> TargetKind:
        return self.targets.kind

    @property
    def tested(self) -> Array:
        """The rows of the sample's test cells."""
        return self.sample.rows[self.sample.test]

    def values(self, rows: Array) -> Array:
        """(cells, the targets that are asked about); NaN where one was not measured."""
        return self.targets.values[rows][:, self.columns]

    def obstacle(self, place: int, is_counted: Array) -> str | None:
        """Why there is no answer for the target at this `place`, among the cells that count."""
        name, counted = self.names[place], self.tested[is_counted[self.tested]]
        rows = counted[np.isfinite(self.targets.values[counted, self.columns[place]])]
        if len(counted) and not len(rows):
            return f"{name} is not measured in these cells"
        if not self.group_names:
            return f"{name} is measured in only {len(rows)} test cells" if len(rows) < 2 * self.fewest_cells else None
        fewer = min((self.groups[rows] == group).sum() for group in (0, 1))
        if fewer < self.fewest_cells:
            having = "" if self.kind.are_labels else f" with {name}"
            return f"one group has {fewer} test cells{having}, where a verdict needs {self.fewest_cells:g}"
        if self.layout.cells_that_meet(self.groups, rows) < self.fewest_cells:
            return NO_SHARED_DONOR
        return NO_REPEAT if self.is_noise else None

    def require_answer(self, cells: Cells, refusal: str) -> None:
        """For a call that has nothing to give without one."""
        is_counted = next(iter(self.pair_sets.values())).mask(cells)
        if all(self.obstacle(place, is_counted) for place in range(len(self.columns))):
            raise StudyError(f"{refusal}: {self.obstacle(0, is_counted) if self.names else NO_REPEAT}.")


def with_target(study: Study, cells: Cells) -> Study:
    """Unless the study names it, the data decides whether the labels are the target."""
    if not cells.targets.kind.are_labels:
        return study
    if not cells.has_rna:
        raise StudyError("With the labels as the target, a study needs the cells' RNA, and the data has none.")
    return study.of_labels()


def ask(study: Study, cells: Cells, is_usable: Array, is_halved: bool = False) -> Question:
    """`is_usable` marks the cells that the model can read."""
    groups = _groups(study, cells.labels)
    columns = _columns(study.proteins, cells)
    folds = cells.splits.folds(is_usable)
    is_halved = is_halved and len(folds) > 1
    if is_halved:
        folds = [_every_other(folds)]
    _require_groups_in_folds(groups, list(study.groups), folds)
    holdouts = holdouts_of(folds, is_explicit=is_halved or not study.split.folds)
    layout = Layout.of(cells.ids, cells.donors, cells.splits.order, holdouts)
    question = Question(
        group_names=list(study.groups),
        groups=groups,
        pair_sets={name: Selection(tuple(sorted(kept.exclude))) for name, kept in study.pair_sets.items()},
        targets=cells.targets,
        columns=columns,
        names=study.proteins or cells.targets.names,
        folds=folds,
        is_halved=is_halved,
        layout=layout,
        sample=choose_sample(layout, groups),
        neighbours=study.pairs.given_neighbours,
        fewest_cells=study.thresholds.min_cells,
    )
    if not question.kind.are_labels:
        return question
    values = question.values(question.sample.rows)
    return with_repeats(question, cached("Splitting the counts", repeats, cells.rna, values, question.sample))


def about_labels(question: Question, cells: Cells, first: str, second: str) -> Question:
    """A question of every cell, narrowed to two labels."""
    groups = np.select([cells.labels == first, cells.labels == second], [0, 1], -1).astype(np.int8)
    sample = choose_sample(question.layout, groups)
    narrowed = replace(question, group_names=[first, second], groups=groups, sample=sample)
    if not question.kind.are_labels:
        return narrowed
    narrowed = replace(narrowed, columns=np.array([question.targets.names.index(first)]), names=[LABEL])
    return with_repeats(narrowed, repeats(cells.rna, narrowed.values(sample.rows), sample))


def about_targets(question: Question, is_kept: Array) -> Question:
    return replace(question, columns=question.columns[is_kept], names=list(compress(question.names, is_kept)))


def with_repeats(question: Question, does_repeat: Array) -> Question:
    """Labels that cut through counting noise are no target."""
    if question.group_names:
        return replace(question, is_noise=not does_repeat.all())
    return about_targets(question, does_repeat)


def _groups(study: Study, labels: Array) -> Array:
    grouped = [label for group in study.groups.values() for label in group]
    excluded = [label for pair_set in study.pair_sets.values() for label in pair_set.exclude]
    for name, group in study.groups.items():
        require_values(group, labels, f"Group {name!r}")
    require_values(excluded, labels, "[pair_sets]")
    require_one_spelling(labels, "[groups]", grouped)
    require_one_spelling(labels, "[pair_sets]", excluded)
    if not study.groups:
        return np.zeros(len(labels), np.int8)
    return np.select([np.isin(labels, group) for group in study.groups.values()], [0, 1], -1).astype(np.int8)


def _columns(names: list[str], cells: Cells) -> Array:
    """Without names, the whole panel."""
    if not names:
        return np.arange(len(cells.targets.names))
    genes = set(cells.gene_names.tolist())
    columns = [match_antibody(name, cells.targets.names, genes, "the antibodies") for name in names]
    if len(set(columns)) < len(columns):
        raise StudyError(f"Two of the proteins {listed(names)} are the same antibody. Remove one.")
    return np.array(columns, int)


def _every_other(folds: list[Fold]) -> Fold:
    """One split, which tests on the test cells of every other fold."""
    test, first = np.concatenate([fold.test for fold in folds[::2]]), folds[0]
    return Fold(first.train[~np.isin(first.train, test)], first.validation[~np.isin(first.validation, test)], test)


def _require_groups_in_folds(groups: Array, names: list[str], folds: list[Fold]) -> None:
    parts = {"training": [fold.train for fold in folds], "validation": [fold.validation for fold in folds]}
    for group, name in enumerate(names):
        for part, least in (("training", 2), ("validation", 1)):
            if (fewest := min((groups[rows] == group).sum() for rows in parts[part])) < least:
                raise StudyError(
                    f"Group {name!r} has {fewest} {part} cells in a fold. Give it more cells, or choose another split."
                )
        if not any((groups[fold.test] == group).any() for fold in folds):
            raise StudyError(f"Group {name!r} has no test cells. Choose another split.")
    if min(len(fold.test) for fold in folds) < 2:
        raise StudyError("A fold has fewer than two test cells. Choose another split.")
