"""What is asked: which cells, and which targets. Every guard on them runs here, whatever the call."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ..engine.steps import cached
from ..probes.arrays import Array, Fold, codes_of, thinned_evenly
from ..probes.sample import Sample
from ..reading.cells import Cells, Targets
from ..reading.labels import require_one_spelling, require_values
from ..reading.names import match_antibody, matches
from ..reading.target_kinds import Labels, TargetKind
from ..study.errors import StudyError, listed
from ..study.schema import LABEL, PROGRAMMES, Study
from .cell_guards import are_their_own, copies_among, require_cells_to_compare, require_labels_to_compare
from .clusters import clusters_of
from .halves import Repeats, repeats
from .layout import CELLS_OF_AN_ATLAS, Layout, choose_sample, holdouts_of
from .levels import components_of
from .programmes import programme_targets

AS_COPIES = "as copies of others"
NO_REPEAT = (
    "the difference between the groups does not repeat between two halves of the counts, so the labels may cut "
    "through counting noise"
)
NOT_TOLD = "the RNA is not shown to tell the groups apart, so there is nothing for a model to lose"
NOT_THEIR_LABELS = (
    "the labels say nothing of their cells' RNA or antibodies. Unless they mark no real difference, they are in "
    "another order than the cells, as after obs.sort_index(inplace=True): join them to the cells by id"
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
    batches_to_mix: Array  # codes by row of the data, as are the next; -1 for none
    conditions: Array
    pair_sets: dict[str, Selection]
    targets: Targets
    columns: Array  # of the targets that are asked about
    names: list[str]  # of those, as the study calls them
    are_named: bool  # by the study. If not, only the score of all together is compared
    folds: list[Fold]
    is_halved: bool  # a model learns from the proteins of half the cells, so only the rest are tested
    layout: Layout
    is_thinned: bool
    sample: Sample  # the groups' cells, thinned if they are many
    neighbours: int | None  # that make a look-alike, if the study says
    fewest_cells: float
    margin: float  # above which a share is a loss
    little_loss: float
    left_out: dict[str, int]  # how many cells, by the reason in words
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


def with_target(study: Study, cells: Cells) -> Study:
    """Unless the study names it, the data decides what the target is."""
    kind = cells.targets.kind
    if study.data.condition and not cells.has_rna:
        raise StudyError("A response to data.condition is measured in the cells' RNA, and the data has none.")
    if kind.is_measured:
        return study
    if not cells.has_rna:
        raise StudyError(f"With the {kind.plural} as the target, a study needs the cells' RNA, and the data has none.")
    if kind.are_programmes and study.head.predictions:
        raise StudyError('No head predicts gene programmes. Leave out head.predictions, or target = "rna".')
    return study.of_labels() if kind.are_labels else study.model_copy(update={"target": PROGRAMMES})


def ask(study: Study, cells: Cells, is_usable: Array, is_halved: bool = False, is_scan: bool = False) -> Question:
    """`is_usable` marks the cells that the model can read. A scan finds each label's own programmes, later."""
    groups = _groups(study, cells.labels)
    is_copy = copies_among(cells, cells.splits.order[is_usable[cells.splits.order]])
    folds = cells.splits.folds(is_usable & ~is_copy)
    is_halved = is_halved and len(folds) > 1
    if is_halved:
        folds = [_every_other(folds)]
    _require_groups_in_folds(groups, list(study.groups), folds)
    holdouts = holdouts_of(folds, is_explicit=is_halved or not study.split.folds)
    layout = Layout.of(cells.ids, cells.donors, cells.splits.order, holdouts)
    left_out = _left_out(cells, is_usable, is_copy, layout)
    require_cells_to_compare(cells, layout)

    label_names, labels = _coded(cells.labels)
    batches_to_mix, conditions = (_coded(column)[1] for column in (cells.batches, cells.conditions))
    is_thinned = not study.groups and len(layout.order) > CELLS_OF_AN_ATLAS
    if is_thinned:
        layout = layout.among(thinned_evenly(layout.order, labels[layout.order], CELLS_OF_AN_ATLAS))
    if not study.data.label and cells.has_rna:
        settings = codes_of(*(column[layout.order] for column in (layout.donors, batches_to_mix, conditions)))
        labels = cached("Clustering", clusters_of, components_of(cells.rna, layout), layout.order, settings)
        label_names = [f"cluster {number + 1}" for number in range(labels.max() + 1)]
    targets = cells.targets
    if targets.kind.are_programmes and not is_scan:
        rows = layout.order[groups[layout.order] >= 0]
        targets = cached("Finding gene programmes", programme_targets, cells.rna, rows, layout.donors, labels)

    question = Question(
        group_names=list(study.groups),
        groups=groups,
        label_names=label_names,
        labels=labels,
        batches_to_mix=batches_to_mix,
        conditions=conditions,
        pair_sets={name: Selection(tuple(sorted(kept.exclude))) for name, kept in study.pair_sets.items()},
        targets=targets,
        columns=_columns(study.proteins, cells) if study.proteins else np.arange(len(targets.names)),
        names=study.proteins or targets.names,
        are_named=bool(study.proteins),
        folds=folds,
        is_halved=is_halved,
        layout=layout,
        is_thinned=is_thinned,
        sample=choose_sample(layout, groups, None if study.groups else labels),
        neighbours=study.pairs.given_neighbours,
        fewest_cells=study.thresholds.min_cells,
        margin=study.thresholds.skill_margin,
        little_loss=study.thresholds.little_loss,
        left_out=left_out,
    )
    return _with_labels_checked(question, cells)


def _coded(column: Array) -> tuple[list[str], Array]:
    """Its values, and each cell's place among them; -1 for none."""
    names, codes = np.unique(column, return_inverse=True)
    has_none = names[0] == ""
    return names[int(has_none) :].tolist(), (codes - has_none).astype(np.int32)


def _with_labels_checked(question: Question, cells: Cells) -> Question:
    layout = question.layout
    if not question.group_names:
        require_labels_to_compare(cells, layout, question.kind, question.fewest_cells)
    if not cached("Checking the labels", are_their_own, cells, layout.order):
        return replace(question, problem=NOT_THEIR_LABELS)
    if not question.kind.are_labels:
        return question
    values = question.values(question.sample.rows)
    return with_repeats(question, cached("Splitting the counts", repeats, cells.rna, values, question.sample))


def about_labels(question: Question, cells: Cells, first: str, second: str) -> Question:
    """A question of every cell, narrowed to two labels. Without measured targets, the label itself is asked about."""
    are_theirs = [question.labels == question.label_names.index(name) for name in (first, second)]
    groups = np.select(are_theirs, [0, 1], -1).astype(np.int8)
    sample = choose_sample(question.layout, groups)
    narrowed = replace(question, group_names=[first, second], groups=groups, sample=sample)
    if question.kind.is_measured:
        return narrowed
    targets = Targets.of([LABEL], are_theirs[0][:, None].astype(np.float32), Labels())
    narrowed = replace(narrowed, targets=targets, columns=np.array([0]), names=[LABEL])
    return with_repeats(narrowed, repeats(cells.rna, narrowed.values(sample.rows), sample))


def about_targets(question: Question, is_kept: Array) -> Question:
    return replace(question, columns=question.columns[is_kept], names=list(compress(question.names, is_kept)))


def with_repeats(question: Question, found: Repeats) -> Question:
    """Labels that cut through counting noise are no target."""
    if found.does_repeat.any():
        return about_targets(question, found.does_repeat)
    return replace(question, problem=NO_REPEAT if found.is_told.any() else NOT_TOLD)


def _groups(study: Study, labels: Array) -> Array:
    grouped = [label for group in study.groups.values() for label in group]
    excluded = [label for pair_set in study.pair_sets.values() for label in pair_set.exclude]
    for name, group in study.groups.items():
        require_values(group, labels, f"Group {name!r}")
    require_values(excluded, labels, "[pair_sets]")
    require_one_spelling(labels, "[groups]" if grouped else "data.label", grouped or None)
    require_one_spelling(labels, "[pair_sets]", excluded)
    if not study.groups:
        return np.zeros(len(labels), np.int8)
    return np.select([np.isin(labels, group) for group in study.groups.values()], [0, 1], -1).astype(np.int8)


def _columns(names: list[str], cells: Cells) -> Array:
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


def respelt(names: Iterable[str], cells: Cells, question: Question) -> dict[str, str]:
    """For each of another study's `names` that means one of the question's targets: what the question calls it."""
    ours = dict(zip(question.columns.tolist(), question.names, strict=True))
    genes = set(cells.gene_names.tolist())
    found = {name: matches(name, question.targets.names, genes) for name in names}
    return {name: ours[columns[0]] for name, columns in found.items() if len(columns) == 1 and columns[0] in ours}


def _left_out(cells: Cells, is_usable: Array, is_copy: Array, layout: Layout) -> dict[str, int]:
    measured, copies = cells.splits.order, int(is_copy.sum())
    with_genes = int(is_usable[measured].sum())
    kind = cells.targets.kind
    lacking = "without a label" if kind.are_labels else "" if kind.are_programmes else "without antibodies"
    reasons = {
        " or ".join(filter(None, [lacking, "excluded" if cells.excluded else ""])): len(cells) - len(measured),
        "without genes": len(measured) - with_genes,
        AS_COPIES: copies,
        "without a value to split by": with_genes - copies - len(layout.order),
    }
    return {reason: count for reason, count in reasons.items() if count}
