"""The read-out that averages over each cell's nearest training cells."""

import numpy as np

from .arrays import Array, Features, Fold
from .grid import Grid, Tuned
from .neighbours import find_nearest
from .targets import clipped_error


def fit_knn(features: Features, targets: Array, fold: Fold, extend: bool) -> tuple[Tuned, Array]:
    """The fit, and each test cell's nearest training cells up to the largest chosen k."""
    ladder = tuple(k for k in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000) if k <= len(fold.train))
    grid, known = Grid(ladder, min(5, ladder[-1]), 200), targets[fold.train]
    around = find_nearest(features, fold.validation, fold.train, min(200, len(fold.train)))

    def average(neighbours: Array, column: int, k: float) -> Array:
        values = known[:, column][neighbours[:, : int(k)]]
        measured = np.isfinite(values).sum(1)
        everywhere = np.nansum(known[:, column]) / max(np.isfinite(known[:, column]).sum(), 1)
        return np.where(measured > 0, np.nansum(values, 1) / np.maximum(measured, 1), everywhere)

    def choose(column: int) -> tuple[float, bool]:
        def loss(k: float) -> float:
            nonlocal around
            if k > around.shape[1]:
                around = find_nearest(features, fold.validation, fold.train, ladder[-1])
            return clipped_error(average(around, column, k), targets[fold.validation, column])

        return grid.choose(loss, extend)

    chosen, at_edge = map(np.array, zip(*map(choose, range(targets.shape[1])), strict=True))
    of_test = find_nearest(features, fold.test, fold.train, int(chosen.max()))
    validation, test = (
        np.stack([average(neighbours, column, k) for column, k in enumerate(chosen)], 1)
        for neighbours in (around, of_test)
    )
    return Tuned(validation, test, chosen, at_edge), of_test
