"""What steps hand to each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....probes.arrays import Array, Features, Fold, require_rows
from ....probes.intervals import Statistic


@dataclass(frozen=True)
class Task:
    """What a fit sees of one fold: `targets` (cells, proteins), scaled by the `bounds` of its training cells.

    `rows` are its test cells' rows in the data. They differ from `fold.test` where it has only some of the cells.
    """

    fold: Fold
    targets: Array
    bounds: Array
    rows: Array

    def __post_init__(self) -> None:
        require_rows(self.fold.test, self.rows)
        require_rows(self.targets.T, self.bounds)

    def standardised(self, features: Array) -> Features:
        return Features.standardised(features, self.fold.train)


@dataclass(frozen=True)
class FitOptions:
    extends_grid: bool = False
    is_of_tokens: bool = False  # few cells, and many features
    seed: int = 0


@dataclass(frozen=True)
class Fit:
    """A read-out's unclipped predictions (cells, proteins) on one fold. `rows` are the test cells' rows in the data.

    One that is tuned has each protein's `chosen` setting; kNN has each test cell's nearest training cells.
    """

    rows: Array
    test: Array
    validation: Array | None = None
    chosen: Array | None = None
    at_edge: Array | None = None
    neighbours: Array | None = None

    def __post_init__(self) -> None:
        require_rows(self.rows, self.test, self.neighbours)
        require_rows(self.test.T, self.chosen, self.at_edge)


Fits = Sequence[Sequence[Fit]]  # by fold, then by training seed


def stack_predictions(fits: Fits, cells: int, clip: bool = True) -> Array:
    """Every fold's test predictions, (seeds, cells, proteins); NaN for a cell that none predicts."""
    values = np.full((len(fits[0]), cells, fits[0][0].test.shape[1]), np.nan)
    for fold in fits:
        for seed, fit in enumerate(fold):
            values[seed, fit.rows] = fit.test
    return np.clip(values, 0, 1) if clip else values


@dataclass(frozen=True)
class PairList:
    """`rows` is (pairs, 2), the first group's cell first."""

    rows: Array
    folds: Array

    def __post_init__(self) -> None:
        require_rows(self.rows, self.folds)


@dataclass(frozen=True)
class Draws:
    """A figure in every resample (proteins, draws), the effective `cells` behind it, and its value `by_seed`."""

    resampled: Array
    cells: Array
    by_seed: Array | None = None

    def __post_init__(self) -> None:
        require_rows(self.resampled, self.cells, self.by_seed)

    def statistic(self, column: int) -> Statistic:
        by_seed = np.zeros(1) if self.by_seed is None else self.by_seed[column]
        # A copy, so that a family of statistics does not keep every protein's draws in memory.
        return Statistic(self.resampled[column].copy(), float(self.cells[column]), by_seed)
