"""Chooses the cells that are fitted and tested, and those with which each one is compared.

Cells are named by their rows in the data. They are always taken in the order of their ids and
subsampled with a fixed seed, so neither the file's order nor the study's seed changes a choice.

A study is of one of two kinds. A study of two groups, such as NK cells and T cells, asks what
tells them apart. An atlas is a study without groups, and asks about all of its cells. Both are
subsampled here if they are large.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...probes.arrays import Array, Fold, factorise, subsample, subsample_evenly
from ...probes.sample import NO_PAIRS, Holdout, Sample
from ..figures import BUCKETS

MOST_CANDIDATES = 10_000  # cells among which a cell's neighbours are sought
MOST_HOLDOUTS = 10  # each one takes a fit of its own

# Two groups are subsampled to this many cells, unless the rarer would then keep too few.
MOST_CELLS_OF_TWO_GROUPS = 20_000
CELLS_OF_A_RARE_GROUP = 2_500

# More cells of an atlas than these would hardly narrow an interval.
CELLS_OF_AN_ATLAS = 40_000  # that are kept at all
MOST_QUERY_CELLS = 10_000  # of those, the cells whose neighbours are found
MOST_REGRESSION_CELLS = 3_000  # of those, the cells to which the regressions are fitted

DONORS_OF_AN_ATLAS = 60  # that are drawn at random from a large one
DONORS_OF_A_KIND = 10  # that are added to those for a rare label, condition or batch
ENOUGH_CELLS_IN_A_DONOR = 50  # more cells of a rare kind than these make a donor no more useful


@dataclass(frozen=True)
class Layout:
    """The cells that a study uses, and how they are grouped for the statistics.

    The last four fields are integer codes, with one for each row of the data.
    """

    order: Array  # the rows of the cells in use, in the order of their ids
    holdouts: list[Holdout]  # the training rows and test rows of each fit
    # The cells of one stratum that one fit predicts. This is not the user's batch column.
    batches: Array
    donors: Array
    # Cells are compared within a stratum: a donor or, in an atlas, a donor's cells of one
    # technical batch.
    strata: Array
    # A hash of the cell's id. Influences on a figure are summed by bucket, so that two models can
    # be paired on the same cells without storing anything of single cells.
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
        """Lays out those cells of `order` that the holdouts use. The strata default to donors."""
        _, donor_codes = np.unique(donors, return_inverse=True)
        if strata is None:
            strata = donor_codes

        holdout_numbers = np.zeros(len(ids), int)  # 0 for a cell that is never tested
        for number, holdout in enumerate(holdouts, start=1):
            holdout_numbers[holdout.test] = number
        batches = strata * (len(holdouts) + 1) + holdout_numbers

        buckets = [zlib.crc32(cell_id.encode()) % BUCKETS for cell_id in ids.tolist()]

        is_used = np.isin(order, np.concatenate([holdouts[0].train, holdouts[0].test]))
        return cls(
            order=order[is_used],
            holdouts=holdouts,
            batches=batches,
            donors=donor_codes,
            strata=strata,
            buckets=np.array(buckets, np.int16),
        )

    @cached_property
    def test_rows(self) -> Array:
        """The rows of the cells that some fit is tested on, in the order of their ids."""
        test_rows = np.concatenate([holdout.test for holdout in self.holdouts])
        return self.order[np.isin(self.order, test_rows)]

    @property
    def has_donors(self) -> bool:
        """Whether the test cells come from more than one donor."""
        return len(np.unique(self.donors[self.test_rows])) > 1

    def select_rows(self, rows: Array) -> "Layout":
        """Gives a copy that uses only those of its cells that are in `rows`."""
        return replace(self, order=self.order[np.isin(self.order, rows)])

    def count_comparable_cells(self, groups: Array, rows: Array) -> int:
        """Counts each group's cells that share a batch with the other group, and gives the fewer.

        Only the cells in `rows` count. `groups` has 0 or 1 for each row of the data that is in one.
        """
        first_batches = self.batches[rows[groups[rows] == 0]]
        second_batches = self.batches[rows[groups[rows] == 1]]
        first_count = np.isin(first_batches, second_batches).sum()
        second_count = np.isin(second_batches, first_batches).sum()
        return int(min(first_count, second_count))


def make_holdouts(folds: Sequence[Fold], is_explicit: bool) -> list[Holdout]:
    """Gives the training rows and test rows of each fit of the regressions.

    A split is explicit if it matters which cells it tests, as when a site is held out. Folds that
    were dealt at random say nothing that leave-one-out cross-validation does not. They become one
    holdout that trains and tests on all cells, which tells a regression to leave out each in turn.
    """
    all_rows = np.concatenate([folds[0].train, folds[0].validation, folds[0].test])
    if not is_explicit:
        return [Holdout(train=all_rows, test=all_rows)]

    holdouts = []
    for start in range(min(len(folds), MOST_HOLDOUTS)):
        # Where there are many folds, as with one for each site, several are held out at a time.
        joined_folds = list(folds)[start::MOST_HOLDOUTS]
        test_rows = np.concatenate([fold.test for fold in joined_folds])
        holdouts.append(Holdout(train=np.setdiff1d(all_rows, test_rows), test=test_rows))
    return holdouts


def choose_sample(layout: Layout, groups: Array, labels: Array | None = None) -> Sample:
    """Chooses the cells on which the regressions are fitted and scored.

    `groups` and `labels` are codes by row of the data. An atlas gives its `labels`, and the
    commonest of those are subsampled first. Without them, the cells of the groups are taken.
    Test cells and the rest are subsampled apart. The sample has no pairs of cells yet.
    """
    never_tested = layout.order[~np.isin(layout.order, layout.test_rows)]
    chosen_parts = []
    for part in (layout.test_rows, never_tested):
        if labels is None:
            chosen_parts.append(subsample_groups(part, groups))
        else:
            chosen_parts.append(subsample_evenly(part, labels[part], MOST_REGRESSION_CELLS))
    rows = layout.order[np.isin(layout.order, np.concatenate(chosen_parts))]

    # A sample's holdouts hold positions in its own rows, where a layout's hold rows of the data.
    holdouts = []
    for holdout in layout.holdouts:
        training_positions = np.flatnonzero(np.isin(rows, holdout.train))
        test_positions = np.flatnonzero(np.isin(rows, holdout.test))
        holdouts.append(Holdout(train=training_positions, test=test_positions))

    _, batches = np.unique(layout.batches[rows], return_inverse=True)
    sample = Sample(rows, batches, holdouts, NO_PAIRS)
    # Selecting every cell still takes those of very small batches out of the holdouts.
    return sample.restrict_to(np.ones(len(rows), bool))


def subsample_groups(rows: Array, groups: Array) -> Array:
    """Gives those of `rows` that are in a group, subsampled if they are many.

    Both groups are subsampled at one rate, so that they keep their proportions.
    """
    rows = rows[groups[rows] >= 0]
    group_sizes = np.bincount(groups[rows])
    rarer_size = group_sizes[group_sizes > 0].min(initial=max(len(rows), 1))
    enough_for_the_rarer = len(rows) * CELLS_OF_A_RARE_GROUP // rarer_size
    return subsample(rows, max(MOST_CELLS_OF_TWO_GROUPS, enough_for_the_rarer))


def group_by_batch(batches: Array, rows: Array, candidates: Array) -> Iterator[tuple[Array, Array]]:
    """Yields, for each batch, its cells among `rows` and its cells among `candidates`.

    This prepares a search for neighbours within batches. `batches` has a code for each row of the
    data. A cell of `rows` is yielded only if it is also a candidate.
    """
    is_query = np.zeros(len(batches), bool)
    is_query[rows] = True

    candidates = candidates[np.argsort(batches[candidates], kind="stable")]
    batch_starts = np.flatnonzero(np.diff(batches[candidates])) + 1
    for batch_candidates in np.split(candidates, batch_starts):
        yield batch_candidates[is_query[batch_candidates]], batch_candidates


def subsample_atlas(layout: Layout, labels: Array, conditions: Array, batches: Array) -> Layout:
    """Chooses which cells of a large atlas are measured, sparing rare labels and conditions.

    The last three arguments are codes by row of the data, and `batches` are the technical ones.

    Cells are compared within their own donor. If a few cells were kept from each of a thousand
    donors, they would have no others of their own type there, and a coarse embedding would win.
    So whole donors are left out first, and only then cells of the commonest labels.
    """
    rows = layout.order
    donors = factorise(layout.donors[rows])
    is_chosen = _draw_donors(donors)

    is_tested = np.isin(rows, layout.test_rows)
    for kinds in (labels[rows], conditions[rows], is_tested):
        is_chosen = _add_donors_for_rare_kinds(is_chosen, donors, kinds, DONORS_OF_A_KIND)

    # There may be as many batches as donors, and then a batch cannot claim any donors.
    batch_count = len(np.unique(batches[rows]))
    donors_per_batch = min(DONORS_OF_AN_ATLAS // batch_count, DONORS_OF_A_KIND)
    if donors_per_batch:
        is_chosen = _add_donors_for_rare_kinds(is_chosen, donors, batches[rows], donors_per_batch)

    rows = rows[is_chosen[donors]]
    return layout.select_rows(subsample_evenly(rows, labels[rows], CELLS_OF_AN_ATLAS))


def _draw_donors(donors: Array) -> Array:
    """Draws donors at random, and gives a mask with one value for each donor.

    If the donors are small, more than the usual number are drawn, until they have enough cells.
    """
    donor_sizes = np.bincount(donors)
    draw_ranks = np.random.default_rng(0).permutation(len(donor_sizes))

    cumulative_cells = np.cumsum(donor_sizes[np.argsort(draw_ranks)])
    donors_needed = np.searchsorted(cumulative_cells, CELLS_OF_AN_ATLAS) + 1
    return draw_ranks < max(DONORS_OF_AN_ATLAS, donors_needed)


def _add_donors_for_rare_kinds(
    is_chosen: Array, donors: Array, kinds: Array, donors_per_kind: int
) -> Array:
    """Adds the donors that are richest in any kind of cell that the chosen donors mostly lack.

    A kind is a label, a condition or the like. Its richest donors are added if they have more of
    it than all the chosen donors together. `is_chosen` has a value for each donor, and `donors`
    and `kinds` have one for each cell.
    """
    is_chosen = is_chosen.copy()
    for kind in np.unique(kinds):
        cell_counts = np.bincount(donors[kinds == kind], minlength=len(is_chosen))
        cell_counts = np.minimum(cell_counts, ENOUGH_CELLS_IN_A_DONOR)

        # Of donors that are equally rich, the chosen ones come first.
        richest = np.lexsort((~is_chosen, -cell_counts))[:donors_per_kind]
        if cell_counts[richest].sum() > cell_counts[is_chosen].sum():
            is_chosen[richest[cell_counts[richest] > 0]] = True
    return is_chosen
