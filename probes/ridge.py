"""Ridge regression for a whole grid of penalties from one eigendecomposition.

It sums the Gram matrix a block of cells at a time. scikit-learn's Ridge needs all training cells in memory at once:
369 MB against 46 for 60,000 cells of 512 columns, and that grows with the cells. It is this one's oracle in the tests.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Array, Features, Fold, blocks
from .grid import Grid, Tuned, powers_of_ten
from .targets import clipped_error

ALPHAS = Grid(powers_of_ten(-5, 10), 1e-2, 1e6)


def fit_ridge(
    features: Features, targets: Array, fold: Fold, extend: bool, grid: Grid = ALPHAS
) -> Tuned:
    """Fit each column of (cells, proteins) `targets` on the training cells in which it was measured."""
    count = targets.shape[1]
    weights, offsets = np.zeros((features.width, count)), np.full(count, np.nan)
    chosen, at_edge = np.full(count, np.nan), np.zeros(count, bool)
    alike: dict[bytes, list[int]] = {}
    for column in range(count):
        alike.setdefault(np.isfinite(targets[fold.train, column]).tobytes(), []).append(column)
    for columns in alike.values():
        rows = fold.train[np.isfinite(targets[fold.train, columns[0]])]
        if len(rows) < 2:
            continue
        solve = _solver(features, targets[:, columns], rows)
        solutions = [solve(alpha) for alpha in grid.ladder]
        slopes, intercepts = (np.hstack(part) for part in zip(*solutions, strict=True))
        tried = predict(features, fold.validation, slopes, intercepts)
        for place, column in enumerate(columns):
            at = {alpha: step * len(columns) + place for step, alpha in enumerate(grid.ladder)}
            measured = targets[fold.validation, column]
            losses = {
                alpha: clipped_error(tried[:, index], measured) for alpha, index in at.items()
            }
            alpha, at_edge[column] = grid.choose(losses.__getitem__, extend)
            chosen[column], weights[:, column], offsets[column] = (
                alpha,
                slopes[:, at[alpha]],
                intercepts[at[alpha]],
            )
    validation, test = (
        predict(features, rows, weights, offsets) for rows in (fold.validation, fold.test)
    )
    return Tuned(validation, test, chosen, at_edge)


def predict(features: Features, rows: Array, weights: Array, offsets: Array) -> Array:
    return np.concatenate([features[block] @ weights + offsets for block in blocks(rows)])


def _solver(
    features: Features, targets: Array, rows: Array
) -> Callable[[float], tuple[Array, Array]]:
    """A function from a penalty to the weights (width, proteins) and offsets (proteins,)."""
    level = targets[rows].mean(0, dtype=np.float64)
    if features.width > len(rows):
        wide = features[rows].astype(np.float64)
        centre = wide.mean(0)
        wide -= centre
        spectrum, vectors = np.linalg.eigh(wide @ wide.T)
        basis, projected = wide.T @ vectors, vectors.T @ (targets[rows] - level)
    else:
        gram, cross, centre = np.zeros((features.width,) * 2), 0.0, np.zeros(features.width)
        for block in blocks(rows):
            values = features[block].astype(np.float64)
            gram += values.T @ values
            cross += values.T @ (targets[block] - level)
            centre += values.sum(0) / len(rows)
        spectrum, basis = np.linalg.eigh(gram - len(rows) * np.outer(centre, centre))
        projected = basis.T @ cross

    def solve(alpha: float) -> tuple[Array, Array]:
        weights = basis @ (projected / (np.maximum(spectrum, 0)[:, None] + alpha))
        return weights, level - centre @ weights

    return solve
