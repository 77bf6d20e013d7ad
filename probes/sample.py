"""The cells on which readers are fitted and scored, with their batches and pairs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from .arrays import Array
from .pairs import gaps

NO_PAIRS = np.empty((0, 2), int)
SMALLEST_BATCH = 3  # with a pair left out, one cell still gives the batch's mean


@dataclass(frozen=True)
class Holdout:
    """Readers fit on `train` and predict `test`. Where those are the same cells, each pair is left out in turn."""

    train: Array
    test: Array

    @property
    def leaves_pairs_out(self) -> bool:
        return np.array_equal(self.train, self.test)


@dataclass(frozen=True)
class Sample:
    """Cells are numbered by their place in `rows`, which are rows of the data. A pair lies within one batch."""

    rows: Array
    batches: Array
    holdouts: list[Holdout]
    pairs: Array

    @cached_property
    def test(self) -> Array:
        return np.sort(
            np.concatenate([np.empty(0, int), *(holdout.test for holdout in self.holdouts)])
        )

    @classmethod
    def from_all_cells(cls, batches: Array) -> "Sample":
        """In which each cell is predicted from all the others."""
        every = np.arange(len(batches))
        return cls(every, batches, [Holdout(every, every)], NO_PAIRS).among(
            np.ones(len(every), bool)
        )

    def among(self, is_kept: Array) -> "Sample":
        """With only some cells, which keep their numbers."""

        def kept(cells: Array) -> Array:
            cells = cells[is_kept[cells]]
            return cells[np.bincount(self.batches[cells])[self.batches[cells]] >= SMALLEST_BATCH]

        holdouts = [Holdout(kept(holdout.train), kept(holdout.test)) for holdout in self.holdouts]
        holdouts = [holdout for holdout in holdouts if len(holdout.train) and len(holdout.test)]
        is_left = np.asarray(np.isin(self.pairs, replace(self, holdouts=holdouts).test).all(1))
        return replace(self, holdouts=holdouts, pairs=self.pairs[is_left])

    def gaps(self, values: Array) -> Array:
        return gaps(values, self.pairs)

    def to_cells(self, by_pair: Array, second_sign: int = 1) -> Array:
        """For each cell, the sum over its pairs."""
        first, second = (np.bincount(side, by_pair, len(self.rows)) for side in self.pairs.T)
        return first + second_sign * second


def centre_within(values: Array, batches: Array, precision: DTypeLike = np.float64) -> Array:
    """Less the mean of each row's batch, so that no difference between donors is fitted or scored."""
    values = np.asarray(values, precision)
    if values.ndim == 1:
        return (
            values - (np.bincount(batches, values) / np.maximum(np.bincount(batches), 1))[batches]
        )
    entries, shape = (
        (1 / batch_sizes(batches), (batches, np.arange(len(batches)))),
        (batches.max(initial=0) + 1, len(batches)),
    )
    return values - (csr_array(entries, shape, precision) @ values)[batches]


def batch_sizes(batches: Array) -> Array:
    return np.bincount(batches)[batches]


def orthonormal_basis(table: Array, batches: Array) -> Array:
    """Columns of unit length that span what the table's do within batches."""
    axes, sizes, _ = np.linalg.svd(centre_within(table, batches), full_matrices=False)
    return axes[:, sizes > max(1e-6 * sizes[0], 1e-12)]
