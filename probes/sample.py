"""The cells on which readers are fitted and scored, with their batches and pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array
from .pairs import gaps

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
        return np.sort(np.concatenate([np.empty(0, int), *(holdout.test for holdout in self.holdouts)]))

    def among(self, is_kept: Array) -> tuple["Sample", Array]:
        """With only some cells, which keep their numbers; and which of the pairs are left."""

        def kept(cells: Array) -> Array:
            cells = cells[is_kept[cells]]
            return cells[np.bincount(self.batches[cells])[self.batches[cells]] >= SMALLEST_BATCH]

        holdouts = [Holdout(kept(holdout.train), kept(holdout.test)) for holdout in self.holdouts]
        holdouts = [holdout for holdout in holdouts if len(holdout.train) and len(holdout.test)]
        is_left = np.asarray(np.isin(self.pairs, Sample(self.rows, self.batches, holdouts, self.pairs).test).all(1))
        return Sample(self.rows, self.batches, holdouts, self.pairs[is_left]), is_left

    def gaps(self, values: Array) -> Array:
        return gaps(values, self.pairs)

    def to_cells(self, by_pair: Array, second_sign: int = 1) -> Array:
        """For each cell, the sum over its pairs."""
        first, second = (np.bincount(side, by_pair, len(self.rows)) for side in self.pairs.T)
        return first + second_sign * second


def centred(values: Array, batches: Array) -> Array:
    """Less the mean of each row's batch, so that no difference between donors is fitted or scored."""
    values = np.array(values, np.float64)
    for batch in np.flatnonzero(np.bincount(batches)):
        rows = batches == batch
        values[rows] -= values[rows].mean(0)
    return values


def batch_sizes(batches: Array) -> Array:
    return np.bincount(batches)[batches]
