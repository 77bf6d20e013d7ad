"""The linear read-out: ridge regression for a whole grid of penalties from one eigendecomposition.

Its penalty is chosen on validation cells. For the ridge regression that leaves out single cells and
pairs, see `readers.py`.

The Gram matrix is summed a block of cells at a time. scikit-learn's Ridge, against which the tests
check this one, needs all training cells in memory at once. It takes 369 MB against 46 MB for 60,000
cells of 512 columns, and that grows with the cells.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Array, Features, Fold, split_into_blocks
from .grid import Grid, TunedPredictions, list_powers_of_ten
from .targets import compute_clipped_error

ALPHAS = Grid(list_powers_of_ten(-5, 10), low=1e-2, high=1e6)  # the penalties
FEWEST_TRAINING_CELLS = 2


def fit_ridge(
    features: Features, targets: Array, fold: Fold, extend: bool, grid: Grid = ALPHAS
) -> TunedPredictions:
    """Fits ridge regression to each protein, on the training cells in which it was measured.

    `targets` is (cells, proteins), and `extend` is as in `Grid.choose`. Each protein gets its own
    penalty. One that is measured in fewer than two training cells is predicted as NaN.
    """
    protein_count = targets.shape[1]
    weights = np.zeros((features.width, protein_count))
    intercepts = np.full(protein_count, np.nan)
    penalties = np.full(protein_count, np.nan)
    at_edge = np.zeros(protein_count, bool)

    for proteins in _group_by_missingness(targets, fold.train):
        rows = fold.train[np.isfinite(targets[fold.train, proteins[0]])]
        if len(rows) < FEWEST_TRAINING_CELLS:
            continue

        # The path has a column for each penalty and protein, and the protein changes fastest.
        solve = _make_solver(features, targets[:, proteins], rows)
        solutions = [solve(penalty) for penalty in grid.values]
        path_weights = np.hstack([slopes for slopes, _ in solutions])
        path_intercepts = np.hstack([intercept for _, intercept in solutions])
        path_predictions = predict(features, fold.validation, path_weights, path_intercepts)

        for position, protein in enumerate(proteins):
            column_by_penalty = {
                penalty: index * len(proteins) + position
                for index, penalty in enumerate(grid.values)
            }
            measured = targets[fold.validation, protein]
            losses = {
                penalty: compute_clipped_error(path_predictions[:, column], measured)
                for penalty, column in column_by_penalty.items()
            }
            best, at_edge[protein] = grid.choose(losses.__getitem__, extend)

            penalties[protein] = best
            weights[:, protein] = path_weights[:, column_by_penalty[best]]
            intercepts[protein] = path_intercepts[column_by_penalty[best]]

    return TunedPredictions(
        validation=predict(features, fold.validation, weights, intercepts),
        test=predict(features, fold.test, weights, intercepts),
        chosen=penalties,
        at_edge=at_edge,
    )


def predict(features: Features, rows: Array, weights: Array, intercepts: Array) -> Array:
    """Gives a linear model's predictions for `rows`, reading a block of them at a time."""
    return np.concatenate(
        [features[block] @ weights + intercepts for block in split_into_blocks(rows)]
    )


def _group_by_missingness(targets: Array, train: Array) -> list[list[int]]:
    """Groups the proteins that are measured in the same training cells, so they can share a fit."""
    proteins_by_pattern: dict[bytes, list[int]] = {}
    for protein in range(targets.shape[1]):
        pattern = np.isfinite(targets[train, protein]).tobytes()
        proteins_by_pattern.setdefault(pattern, []).append(protein)
    return list(proteins_by_pattern.values())


def _make_solver(
    features: Features, targets: Array, rows: Array
) -> Callable[[float], tuple[Array, Array]]:
    """Gives a function from a penalty, alpha, to the weights (width, proteins) and the intercepts.

    With X and Y centred, the weights are (XᵀX + alpha I)⁻¹ XᵀY. The smaller of two matrices is
    decomposed, after which any penalty costs only a product:

        primal form, with XᵀX = V Λ Vᵀ    V (Λ + alpha I)⁻¹ VᵀXᵀY
        dual form, with XXᵀ = U Λ Uᵀ      XᵀU (Λ + alpha I)⁻¹ UᵀY

    In both, `basis` is what stands before the inverse, and `projected` is what stands after it.
    """
    target_means = targets[rows].mean(axis=0, dtype=np.float64)

    if features.width > len(rows):
        design = features[rows].astype(np.float64)
        feature_means = design.mean(axis=0)
        design -= feature_means

        eigenvalues, eigenvectors = np.linalg.eigh(design @ design.T)
        basis = design.T @ eigenvectors
        projected = eigenvectors.T @ (targets[rows] - target_means)
    else:
        gram = np.zeros((features.width, features.width))
        cross_products = 0.0
        feature_means = np.zeros(features.width)
        for block in split_into_blocks(rows):
            design = features[block].astype(np.float64)
            gram += design.T @ design
            cross_products += design.T @ (targets[block] - target_means)
            feature_means += design.sum(axis=0) / len(rows)

        # The features are centred after the fact. The cross products need no such correction,
        # because the targets in them are centred.
        gram -= len(rows) * np.outer(feature_means, feature_means)
        eigenvalues, basis = np.linalg.eigh(gram)
        projected = basis.T @ cross_products

    eigenvalues = np.maximum(eigenvalues, 0)  # rounding can make them negative

    def solve(penalty: float) -> tuple[Array, Array]:
        weights = basis @ (projected / (eigenvalues[:, None] + penalty))
        intercepts = target_means - feature_means @ weights
        return weights, intercepts

    return solve
