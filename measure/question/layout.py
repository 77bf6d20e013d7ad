"""Which cells are fitted and which are tested, and within which donor each is compared. No seed moves any of it."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...probes.arrays import Array, Fold, factorise, subsample, subsample_evenly
from ...probes.sample import NO_PAIRS, Holdout, Sample
from ..figures import BUCKETS

MOST_CELLS = 20_000
CELLS_OF_A_RARE_GROUP = 2_500
MOST_CANDIDATES = 10_000  # among which a cell's neighbours are sought
MOST_HOLDOUTS = 10
# More cells of an atlas than these would hardly narrow an interval. Its commonest labels are thinned first.
ASKED_IN_AN_ATLAS = 10_000  # whose neighbours are found
READ_IN_AN_ATLAS = 3_000  # that readers fit

CELLS_OF_AN_ATLAS = 40_000
DONORS_OF_AN_ATLAS = 60
DONORS_OF_A_KIND = 10
ENOUGH_IN_A_DONOR = 50  # cells of one kind


def make_holdouts(folds: Sequence[Fold], is_explicit: bool) -> list[Holdout]:
    """By rows of the data. Folds dealt at random say nothing that leaving out each pair does not."""
    every = np.concatenate([folds[0].train, folds[0].validation, folds[0].test])
    if not is_explicit:
        return [Holdout(every, every)]
    holdouts = []
    for start in range(min(len(folds), MOST_HOLDOUTS)):  # many sites are held out several at a time
        test = np.concatenate([fold.test for fold in list(folds)[start::MOST_HOLDOUTS]])
        holdouts.append(Holdout(np.setdiff1d(every, test), test))
    return holdouts


@dataclass(frozen=True)
class Layout:
    """A study's cells: their rows in the `order` of their ids, and by row, each one's batch, donor and bucket.

    Cells are compared within their `strata`: a donor or, in an atlas, a donor's cells of one technical batch.
    """

    order: Array
    holdouts: list[Holdout]
    batches: Array
    donors: Array
    strata: Array
    buckets: Array

    @classmethod
    def from_cells(
        cls,
        ids: Array,
        donors: Array,
        order: Array,
        holdouts: list[Holdout],
        strata: Array | None = None,
    ) -> "Layout":
        """A batch is the cells of one stratum that one fit predicts."""
        holdout_of = np.zeros(len(ids), int)
        for number, holdout in enumerate(holdouts, 1):
            holdout_of[holdout.test] = number
        donors = np.unique(donors, return_inverse=True)[1]
        strata = donors if strata is None else strata
        batches = strata * (len(holdouts) + 1) + holdout_of
        buckets = np.array([zlib.crc32(cell.encode()) % BUCKETS for cell in ids.tolist()], np.int16)
        used = order[np.isin(order, np.r_[holdouts[0].train, holdouts[0].test])]
        return cls(used, holdouts, batches, donors, strata, buckets)

    def among(self, rows: Array) -> "Layout":
        return replace(self, order=self.order[np.isin(self.order, rows)])

    @cached_property
    def tested(self) -> Array:
        return self.order[
            np.isin(self.order, np.concatenate([holdout.test for holdout in self.holdouts]))
        ]

    @property
    def has_donors(self) -> bool:
        return len(np.unique(self.donors[self.tested])) > 1

    def cells_that_meet(self, groups: Array, rows: Array) -> int:
        """Of the poorer group among `rows`: its cells that are in a batch with some of the other."""
        first, second = (self.batches[rows[groups[rows] == group]] for group in (0, 1))
        return int(min(np.isin(first, second).sum(), np.isin(second, first).sum()))


def choose_sample(layout: Layout, groups: Array, labels: Array | None = None) -> Sample:
    """The cells that are in a group, as yet without pairs. An atlas gives its `labels`, and is thinned by them."""
    tested, order = layout.tested, layout.order
    parts = [tested, order[~np.isin(order, tested)]]
    if labels is None:
        chosen = [subsample_groups(part, groups) for part in parts]
    else:
        chosen = [subsample_evenly(part, labels[part], READ_IN_AN_ATLAS) for part in parts]
    rows = order[np.isin(order, np.concatenate(chosen))]
    holdouts = [
        Holdout(*(np.flatnonzero(np.isin(rows, of)) for of in (one.train, one.test)))
        for one in layout.holdouts
    ]
    batches = np.unique(layout.batches[rows], return_inverse=True)[1]
    sample = Sample(rows, batches, holdouts, NO_PAIRS)
    return sample.among(np.ones(len(rows), bool))


def subsample_groups(rows: Array, groups: Array) -> Array:
    """The groups' cells among `rows`. Many are thinned at one rate, so that the groups keep their proportions."""
    rows = rows[groups[rows] >= 0]
    sizes = np.bincount(groups[rows])
    rarer = sizes[sizes > 0].min(initial=max(len(rows), 1))
    return subsample(rows, max(MOST_CELLS, len(rows) * CELLS_OF_A_RARE_GROUP // rarer))


def group_by_batch(batches: Array, rows: Array, candidates: Array) -> Iterator[tuple[Array, Array]]:
    """For each batch: those of `rows` that it has, and its `candidates`, among which are all of `rows`."""
    candidates = candidates[np.argsort(batches[candidates], kind="stable")]
    is_asked = np.zeros(len(batches), bool)
    is_asked[rows] = True
    for near in np.split(candidates, np.flatnonzero(np.diff(batches[candidates])) + 1):
        yield near[is_asked[near]], near


def subsample_atlas(layout: Layout, labels: Array, conditions: Array, batches: Array) -> Layout:
    """Chooses which cells of a large atlas are measured. The columns are codes by row of the data.

    Neighbours are of a cell's own donor. A few cells from each of a thousand donors would have none of their own type,
    and a coarse embedding would win. So whole donors are left out first, and only then cells of the commonest labels.
    """
    rows = layout.order
    donors = factorise(layout.donors[rows])
    is_chosen = _drawn_donors(donors)
    for kinds in (labels[rows], conditions[rows], np.isin(rows, layout.tested)):
        is_chosen = _with_rare_kinds(is_chosen, donors, kinds, DONORS_OF_A_KIND)
    # Batches may be as many as the donors, and then none can be asked for.
    if of_a_batch := min(DONORS_OF_AN_ATLAS // len(np.unique(batches[rows])), DONORS_OF_A_KIND):
        is_chosen = _with_rare_kinds(is_chosen, donors, batches[rows], of_a_batch)
    rows = rows[is_chosen[donors]]
    return layout.among(subsample_evenly(rows, labels[rows], CELLS_OF_AN_ATLAS))


def _drawn_donors(donors: Array) -> Array:
    """A mask of them. Small ones are drawn until they have enough cells."""
    sizes = np.bincount(donors)
    turns = np.random.default_rng(0).permutation(len(sizes))
    needed = np.searchsorted(np.cumsum(sizes[np.argsort(turns)]), CELLS_OF_AN_ATLAS) + 1
    return turns < max(DONORS_OF_AN_ATLAS, needed)


def _with_rare_kinds(is_chosen: Array, donors: Array, kinds: Array, count: int) -> Array:
    """A kind of cell brings the `count` donors that are richest in it, if those have more than all the chosen ones."""
    is_chosen = is_chosen.copy()
    for kind in np.unique(kinds):
        cells = np.minimum(
            np.bincount(donors[kinds == kind], minlength=len(is_chosen)), ENOUGH_IN_A_DONOR
        )
        # Of donors that are equally rich, the chosen ones come first.
        richest = np.lexsort((~is_chosen, -cells))[:count]
        if cells[richest].sum() > cells[is_chosen].sum():
            is_chosen[richest[cells[richest] > 0]] = True
    return is_chosen
