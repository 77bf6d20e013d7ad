"""The cells on which the regressions of `readers.py` are fitted and scored.

A sample has its cells' batches and pairs. A batch is a set of cells that gets its own intercept,
such as a donor's, so that no difference between batches is fitted or scored.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csc_array

from .arrays import Array
from .pairs import compute_gaps

NO_PAIRS = np.empty((0, 2), int)
SMALLEST_BATCH = 3  # with a pair left out, one cell still gives the batch's mean

# A direction with a smaller singular value is rounding error. The first is a share of the largest.
SMALLEST_RELATIVE_SINGULAR_VALUE = 1e-6
SMALLEST_SINGULAR_VALUE = 1e-12


@dataclass(frozen=True)
class Holdout:
    """The cells on which a regression is fitted, and those that it predicts.

    Where they are the same cells, each cell and each pair is left out in turn.
    """

    train: Array
    test: Array

    @property
    def leaves_pairs_out(self) -> bool:
        return np.array_equal(self.train, self.test)


@dataclass(frozen=True)
class Sample:
    """Some cells of the data. Its holdouts and pairs name a cell by its position in `rows`."""

    rows: Array  # each cell's row number in the data
    batches: Array  # each cell's batch, as a code from 0
    holdouts: list[Holdout]
    pairs: Array  # (pairs, 2); both cells of a pair are in one batch

    @classmethod
    def from_all_cells(cls, batches: Array) -> "Sample":
        """Makes a sample without pairs, in which each cell is predicted from all the others.

        Cells of a batch that is too small are neither fitted nor predicted.
        """
        cells = np.arange(len(batches))
        sample = cls(cells, batches, [Holdout(train=cells, test=cells)], NO_PAIRS)
        return sample.restrict_to(np.ones(len(cells), bool))

    @cached_property
    def test(self) -> Array:
        """Gives the test cells of all holdouts, in rising order."""
        no_cells = np.empty(0, int)  # there may be no holdout
        by_holdout = [holdout.test for holdout in self.holdouts]
        return np.sort(np.concatenate([no_cells, *by_holdout]))

    def restrict_to(self, is_kept: Array) -> "Sample":
        """Restricts the holdouts and the pairs to some cells, which keep their positions.

        A batch with too few of those cells is dropped, and so is a holdout that is left without
        training or test cells.
        """

        def restrict(cells: Array) -> Array:
            cells = cells[is_kept[cells]]
            return cells[count_batch_sizes(self.batches[cells]) >= SMALLEST_BATCH]

        holdouts = []
        for holdout in self.holdouts:
            train = restrict(holdout.train)
            test = restrict(holdout.test)
            if len(train) and len(test):
                holdouts.append(Holdout(train, test))

        restricted = replace(self, holdouts=holdouts)
        has_both_cells = np.asarray(np.isin(self.pairs, restricted.test).all(axis=1))
        return replace(restricted, pairs=self.pairs[has_both_cells])

    def compute_gaps(self, values: Array) -> Array:
        """Gives each pair's gap, which is its first cell's value less its second's."""
        return compute_gaps(values, self.pairs)

    def sum_by_cell(self, by_pair: Array, second_sign: int = 1) -> Array:
        """Sums a value of each pair over the pairs that each cell is in.

        A pair's second cell gets the value times `second_sign`. With -1, this turns a gradient by
        the gaps into a gradient by the cells' values.
        """
        first, second = self.pairs.T
        as_first = np.bincount(first, weights=by_pair, minlength=len(self.rows))
        as_second = np.bincount(second, weights=by_pair, minlength=len(self.rows))
        return as_first + second_sign * as_second


def centre_within(values: Array, batches: Array, dtype: DTypeLike = np.float64) -> Array:
    """Subtracts from each row the mean of its batch. `values` is (cells,) or (cells, columns)."""
    values = np.asarray(values, dtype)
    if values.ndim == 1:
        means = np.bincount(batches, weights=values) / np.maximum(np.bincount(batches), 1)
        return values - means[batches]

    # A sparse (batches, cells) matrix takes the means of all batches and columns in one product.
    weights = 1 / count_batch_sizes(batches)
    column_starts = np.arange(len(batches) + 1)  # each cell's column has one entry
    shape = (batches.max(initial=0) + 1, len(batches))
    averaging = csc_array((weights, batches, column_starts), shape=shape, dtype=dtype)
    means = (averaging @ values)[batches]
    return np.subtract(values, means, out=means)  # the table may be large


def count_batch_sizes(batches: Array) -> Array:
    """Gives, for each cell, the number of cells in its batch."""
    return np.bincount(batches)[batches]


def find_orthonormal_basis(table: Array, batches: Array) -> Array:
    """Finds an orthonormal basis of the table's columns, once they are centred within batches."""
    vectors, singular_values, _ = np.linalg.svd(centre_within(table, batches), full_matrices=False)
    threshold = max(SMALLEST_RELATIVE_SINGULAR_VALUE * singular_values[0], SMALLEST_SINGULAR_VALUE)
    return vectors[:, singular_values > threshold]
