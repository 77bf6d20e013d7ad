"""Predicts the RNA back from an embedding, by ridge regression with five-fold cross-fitting.

The decoder sees no protein and no label. The decoded RNA then goes through the same regressions as
the real RNA, which gives an embedding credit for all that it holds, in whatever coordinates.
Leaving out single cells would not do: a cell's own RNA could be read off the shift that its absence
makes in the fit.

All folds share one singular value decomposition of the training cells' standardised embedding,
Z = U √Λ Vᵀ. In the coordinates U, whose columns are orthonormal, ridge regression has the
diagonal normal matrix D = I + penalty · Λ⁻¹. Leaving out a fold, whose rows of U are F, subtracts
FᵀF from it. So a cell of that fold with coordinates u is predicted as

    uᵀ (D - FᵀF)⁻¹ Σ UₖᵀYₖ

where Y is the RNA and the sum is over the other folds k. All but that sum is free of Y. It is
computed once, and then serves any number of genes.
"""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ..engine.threads import map_in_threads
from .arrays import Array, Features, subsample
from .feature_maps import MOST_COLUMNS, find_leading_subspace
from .products import compute_gram_matrix, multiply

FOLDS = 5

# The usual number of training cells is a multiple of the embedding's width, within these bounds.
CELLS_PER_COLUMN = 8
FEWEST_CELLS = 2000
MANY_CELLS = 8000

# Penalties are shares of the largest eigenvalue. A lossless map of the RNA wants next to none.
PENALTIES = 10.0 ** np.arange(0, -13, -1)

# Under this share of the largest, an eigenvalue is what float32 leaves in an unused direction.
SMALLEST_RELATIVE_EIGENVALUE = 1e-12
SMALLEST_EIGENVALUE = 1e-10

# It is added to D, and keeps a fold's fit finite in a direction that only that fold's cells have.
JITTER = 1e-4

# With more independent columns than this for each training cell, the fit without a fold cannot
# find an exact map, even where there is one.
MOST_COLUMNS_PER_CELL = 0.9 * (FOLDS - 1) / FOLDS

SMALLEST_DIVISOR = 1e-9  # of a leave-one-out error, for a cell whose leverage is all but 1


@dataclass(frozen=True)
class Decoder:
    """A cross-fitted ridge regression from an embedding, which can be applied to any targets.

    It learns from the cells in `training_rows` and predicts those in `rows`. Both are row numbers
    in the data. The letters are those of the module's docstring.
    """

    training_rows: Array
    training_folds: Array  # each training cell's fold
    basis: Array  # U, as (training cells, directions)
    rows: Array
    folds: Array  # each predicted cell's fold
    solved_rows: Array  # uᵀ (D - FᵀF)⁻¹ for each predicted cell, as (rows, directions)
    columns: int  # the embedding's width
    subspace: Array | None  # the leading directions in which it was read, if it was not read whole

    @property
    def is_truncated(self) -> bool:
        """Says whether the embedding may have more directions than were read."""
        return self.subspace is not None and self.basis.shape[1] == self.subspace.shape[1]

    @property
    def cells_needed(self) -> int | None:
        """Gives the training cells needed to show that the embedding lacks anything.

        The number is rounded up to hundreds. It is None if the cells at hand are enough.
        """
        rank = self.basis.shape[1]
        if not self.is_truncated and rank <= MOST_COLUMNS_PER_CELL * len(self.training_rows):
            return None
        return 100 * math.ceil(self.columns / MOST_COLUMNS_PER_CELL / 100)

    def select_cells(self, rows: Array) -> "Decoder":
        """Gives a decoder that predicts only `rows`, which must be among this one's."""
        order = np.argsort(self.rows)
        positions = order[np.searchsorted(self.rows, rows, sorter=order)]
        return replace(
            self, rows=rows, folds=self.folds[positions], solved_rows=self.solved_rows[positions]
        )

    def decode(self, targets: Array) -> Array:
        """Predicts targets, such as genes, from their values in the training cells.

        `targets` is (training cells, targets). The predictions are (rows, targets), as deviations
        from the training cells' mean.
        """
        targets = np.asarray(targets - targets.mean(axis=0), np.float32)

        products = []  # UₖᵀYₖ for each fold k
        for fold in range(FOLDS):
            is_in_fold = self.training_folds == fold
            products.append(multiply(self.basis[is_in_fold].T, targets[is_in_fold]))

        predictions = np.empty((len(self.rows), targets.shape[1]), np.float32)
        for fold in range(FOLDS):
            is_in_fold = self.folds == fold
            other_sum = reduce(np.add, products[:fold] + products[fold + 1 :])
            predictions[is_in_fold] = multiply(self.solved_rows[is_in_fold], other_sum)
        return predictions


def choose_training_rows(cells: Array, width: int) -> Array:
    """Draws the cells that train the decoder of an embedding with `width` columns.

    Cells of any label will do, so that a small study can borrow from the rest of its file.
    """
    usual_count = min(max(CELLS_PER_COLUMN * width, FEWEST_CELLS), MANY_CELLS)
    count_for_exact_fit = math.ceil(width / MOST_COLUMNS_PER_CELL)
    return subsample(cells, max(usual_count, count_for_exact_fit))


def fit_decoder(
    embedding: Array, cells: Array, training_rows: Array, components: Array, rows: Array
) -> Decoder:
    """Fits a decoder that learns from `training_rows` and predicts `rows`.

    `cells` are the rows of all cells of the study, in a fixed order that deals them into folds.
    `components` are the training cells' principal components of the RNA. The penalty is the one
    that predicts those best.
    """
    fold_by_row = np.zeros(len(embedding), int)
    fold_by_row[cells] = np.arange(len(cells)) % FOLDS
    training_folds = fold_by_row[training_rows]
    folds = fold_by_row[rows]

    features = Features.standardise(embedding, training_rows)
    subspace = None
    if features.width > max(MOST_COLUMNS, MOST_COLUMNS_PER_CELL * len(training_rows)):
        # So few cells could not show that the embedding lacks anything, and an exact fit would take
        # most of a run's time.
        subspace = find_leading_subspace(features[subsample(training_rows, FEWEST_CELLS)])

    basis, axes, eigenvalues = _decompose(_read_design(features, subspace, training_rows))

    # A training cell's coordinates are its row of U. Any other cell is projected on the axes.
    position_in_training = np.full(len(embedding), -1)
    position_in_training[training_rows] = np.arange(len(training_rows))
    coordinates = basis[position_in_training[rows]]
    is_new = position_in_training[rows] < 0
    coordinates[is_new] = multiply(_read_design(features, subspace, rows[is_new]), axes)

    relative_eigenvalues = eigenvalues / eigenvalues.max(initial=0)
    penalty = _choose_penalty(basis, relative_eigenvalues, components - components.mean(axis=0))
    diagonal = 1 + JITTER + penalty / relative_eigenvalues

    solved_rows = np.empty(coordinates.shape, np.float32)

    def solve_fold(fold: int) -> None:
        is_in_fold = folds == fold
        solved_rows[is_in_fold] = _solve_without_fold(
            coordinates[is_in_fold], diagonal, left_out=basis[training_folds == fold]
        )

    map_in_threads(solve_fold, range(FOLDS))
    return Decoder(
        training_rows=training_rows,
        training_folds=training_folds,
        basis=basis.astype(np.float32),
        rows=rows,
        folds=folds,
        solved_rows=solved_rows,
        columns=features.width,
        subspace=subspace,
    )


def _read_design(features: Features, subspace: Array | None, rows: Array) -> Array:
    """Reads some rows of the standardised embedding in float64, within the subspace if any."""
    if subspace is not None:
        return np.asarray(multiply(features[rows], subspace), np.float64)
    # Standardising in float32, as `features[rows]` does, would round away the faintest directions.
    design = np.asarray(features.values[rows], np.float64)
    design -= features.mean
    design /= features.scale
    return design


def _decompose(design: Array) -> tuple[Array, Array, Array]:
    """Gives the design's left singular vectors U, its axes V / √Λ, and the eigenvalues Λ.

    They come from the eigendecomposition of ZZᵀ or of ZᵀZ, whichever is smaller.
    """
    is_wide = design.shape[1] > len(design)
    gram = compute_gram_matrix(design.T if is_wide else design)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)

    threshold = max(SMALLEST_RELATIVE_EIGENVALUE * eigenvalues[-1], SMALLEST_EIGENVALUE)
    is_kept = eigenvalues > threshold
    eigenvalues = eigenvalues[is_kept]
    eigenvectors = eigenvectors[:, is_kept]

    if is_wide:
        return eigenvectors, multiply(design.T, eigenvectors / eigenvalues), eigenvalues
    axes = eigenvectors / np.sqrt(eigenvalues)
    return multiply(design, axes), axes, eigenvalues


def _choose_penalty(basis: Array, relative_eigenvalues: Array, targets: Array) -> float:
    """Chooses the penalty with the least leave-one-out error (PRESS) over all centred targets.

    Cell i's error is its residual over 1 - hᵢ, with the leverage hᵢ = 1/n + Σⱼ Uᵢⱼ² / Dⱼⱼ. A
    penalty is allowed only if its effective degrees of freedom, Σⱼ 1 / Dⱼⱼ, are no more than the
    cells outside a fold can fit.
    """
    cell_count = len(basis)
    shrinkages = 1 / (1 + JITTER + PENALTIES / relative_eigenvalues[:, None])
    projected = basis.T @ targets
    divisors = np.maximum(1 - 1 / cell_count - np.square(basis) @ shrinkages, SMALLEST_DIVISOR)

    # The coefficients of all penalties stand side by side, so that one product serves them all.
    coefficients = np.hstack([shrinkage[:, None] * projected for shrinkage in shrinkages.T])
    fitted = multiply(basis, coefficients).reshape(cell_count, len(PENALTIES), -1)
    errors = (targets[:, None] - fitted) / divisors[..., None]
    squared_errors = np.square(errors).sum(axis=(0, 2))

    degrees_of_freedom = shrinkages.sum(axis=0)
    is_allowed = degrees_of_freedom <= MOST_COLUMNS_PER_CELL * cell_count
    best = np.argmin(np.where(is_allowed, squared_errors, np.inf))
    return float(PENALTIES[best])


def _solve_without_fold(coordinates: Array, diagonal: Array, left_out: Array) -> Array:
    """Multiplies `coordinates` by (D - FᵀF)⁻¹, where D has the `diagonal` and F is `left_out`.

    If F has fewer rows than columns, Woodbury's identity gives a smaller system to solve:

        (D - FᵀF)⁻¹ = D⁻¹ + D⁻¹Fᵀ (I - F D⁻¹Fᵀ)⁻¹ F D⁻¹
    """
    if len(diagonal) <= len(left_out):
        normal_matrix = np.diag(diagonal) - compute_gram_matrix(left_out)
        return np.linalg.solve(normal_matrix, coordinates.T).T

    inner_matrix = np.eye(len(left_out)) - compute_gram_matrix((left_out / np.sqrt(diagonal)).T)
    scaled = left_out / diagonal
    correction = np.linalg.solve(inner_matrix, scaled @ coordinates.T)
    return coordinates / diagonal + correction.T @ scaled
