"""The records that the cached steps hand to each other.

A `Task` is what a read-out is to predict in one cross-validation fold, and a `Fit` is what it
predicted. A `PairList` holds the pairs of cells on which fits are scored, and `Draws` holds the
bootstrap distribution of a score.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....probes.arrays import Array, Features, Fold, require_equal_lengths
from ....probes.intervals import Statistic


@dataclass(frozen=True)
class Task:
    """The regression problem of one fold."""

    fold: Fold  # positions in `targets` of the training, validation and test cells
    targets: Array  # (cells, proteins), divided by `bounds` and clipped to [0, 1]
    bounds: Array  # (proteins,), the 95th percentiles of the training cells
    # The test cells' rows in the data. They differ from `fold.test` if the task has only some of
    # the cells, as that of the token probes does.
    rows: Array

    def __post_init__(self) -> None:
        require_equal_lengths(self.fold.test, self.rows)
        require_equal_lengths(self.targets.T, self.bounds)

    def standardise(self, features: Array) -> Features:
        """Centres and scales features by the training cells' means and standard deviations."""
        return Features.standardise(features, self.fold.train)


@dataclass(frozen=True)
class FitOptions:
    """What a probe is told besides its features and its task."""

    extends_grid: bool = False  # search past the edge of the grid of settings while the loss falls
    reads_tokens: bool = False  # there are few cells and many features
    seed: int = 0


@dataclass(frozen=True)
class Fit:
    """A read-out's predictions in one fold. They are not yet clipped to [0, 1]."""

    rows: Array  # the test cells' rows in the data
    test: Array  # (test cells, proteins)
    validation: Array | None = None  # (validation cells, proteins)
    chosen: Array | None = None  # (proteins,), the tuned setting, such as ridge's penalty
    at_edge: Array | None = None  # (proteins,), whether that setting is at the edge of its grid
    neighbours: Array | None = None  # for kNN, each test cell's nearest training cells

    def __post_init__(self) -> None:
        require_equal_lengths(self.rows, self.test, self.neighbours)
        require_equal_lengths(self.test.T, self.chosen, self.at_edge)


Fits = Sequence[Sequence[Fit]]  # by fold, then by training seed


def stack_predictions(fits: Fits, n_cells: int, clip: bool = True) -> Array:
    """Joins the test predictions of all folds into one array of (seeds, cells, proteins).

    A cell that no fold tests gets NaN. With `clip`, predictions are held to the targets' [0, 1].
    """
    n_seeds = len(fits[0])
    n_proteins = fits[0][0].test.shape[1]
    predictions = np.full((n_seeds, n_cells, n_proteins), np.nan)
    for fold_fits in fits:
        for seed_index, fit in enumerate(fold_fits):
            predictions[seed_index, fit.rows] = fit.test

    if clip:
        return np.clip(predictions, 0, 1)
    return predictions


@dataclass(frozen=True)
class PairList:
    """Pairs of test cells, with one cell from each of the study's two groups."""

    rows: Array  # (pairs, 2) rows of the data, with the first group's cell first
    folds: Array  # (pairs,), the fold that tests both cells

    def __post_init__(self) -> None:
        require_equal_lengths(self.rows, self.folds)


@dataclass(frozen=True)
class Draws:
    """The bootstrap distribution of one metric, for every protein."""

    resampled: Array  # (proteins, draws); the first draw is the value on the data as they are
    effective_cells: Array  # (proteins,), Kish's effective number of cells behind the pairs
    by_seed: Array | None = None  # (proteins, seeds), the value of each training seed's own fit

    def __post_init__(self) -> None:
        require_equal_lengths(self.resampled, self.effective_cells, self.by_seed)

    def to_statistic(self, protein_index: int) -> Statistic:
        """Gives one protein's draws in the form from which intervals are made."""
        if self.by_seed is None:
            by_seed = np.zeros(1)
        else:
            by_seed = self.by_seed[protein_index]

        # A copy, so that a family of statistics does not keep every protein's draws in memory.
        draws = self.resampled[protein_index].copy()
        return Statistic(draws, float(self.effective_cells[protein_index]), by_seed)
