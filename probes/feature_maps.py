"""The features of a level's readers: linear ones and Gaussian kernels. They see no protein."""

import numpy as np
from scipy.linalg import eigh, lu

from .arrays import Array, Features, subsample, unit_rows

KERNEL_STEPS = 300
PIVOTS_AT_ONCE = 20
ROUNDING = 1e-4
RNA_COMPONENTS = 30
FEW_COMPONENTS = 8
WIDE, NARROW = 1.0, 0.3  # kernels
# An exact decomposition grows with the cube of the columns. A table with more than the RNA's 2,000 genes is read in
# its leading directions, beyond which a ridge regression shrinks nearly all away.
MOST_COLUMNS, LEADING_DIRECTIONS = 2048, 768
SPARE_DIRECTIONS = 100


def feature_maps(
    values: Array, has_all_kernels: bool = True, subspace: Array | None = None
) -> list[Array]:
    """An embedding's own. Each is (cells, features). A very wide one may come with its leading `subspace`."""
    kernels = [(values, WIDE)]
    if has_all_kernels:
        kernels += [(values, NARROW), (standardise(values), WIDE)]
    linear = standardise(values)
    return _maps(linear if subspace is None else linear @ subspace, kernels)


def rna_maps(genes: Array, components: Array, has_all_kernels: bool = True) -> list[Array]:
    """Distances over all `genes` are mostly noise, so the kernels read the leading `components`."""
    kernels = [(components, NARROW)]
    if has_all_kernels:
        kernels += [
            (components, WIDE),
            (standardise(components), WIDE),
            (components[:, :FEW_COMPONENTS], WIDE),
        ]
    return _maps(genes, kernels)


def curve_maps(predicted: Array, measured: Array) -> list[Array]:
    """For any curve through one prediction a cell. But for a plain line, they read only its rank, not its scale."""
    ranks = np.searchsorted(np.sort(predicted), predicted)
    rising = predicted if is_rising(predicted, measured) else -predicted
    line, rescaled = (
        standardise(values[:, None]) for values in (predicted, match_quantiles(rising, measured))
    )
    return list(
        map(
            _stored,
            [line, rescaled, kernel_features(rescaled, 0.3), kernel_features(ranks[:, None], 0.1)],
        )
    )


def is_rising(predicted: Array, measured: Array) -> bool:
    return bool(match_quantiles(predicted, measured) @ (measured - measured.mean()) >= 0)


def match_quantiles(predicted: Array, measured: Array) -> Array:
    """Each prediction as the measured value of the same rank."""
    return np.sort(measured)[np.searchsorted(np.sort(predicted), predicted)]


def _maps(linear: Array, kernels: list[tuple[Array, float]]) -> list[Array]:
    return [
        _stored(reduce_columns(linear)),
        *(_stored(kernel_features(table, width)) for table, width in kernels),
    ]


def _stored(table: Array) -> Array:
    return (table - table.mean(0)).astype(np.float32)


def find_principal_axes(values: Array, count: int) -> Array:
    """(columns, axes) of unit length, along which the rows vary most; the largest first."""
    if values.shape[1] > MOST_COLUMNS:
        subspace = find_leading_subspace(values - values.mean(0), count + SPARE_DIRECTIONS)
        return subspace @ find_principal_axes(values @ subspace, count)
    table = np.asarray(values - values.mean(0), np.float32)
    is_wide = table.shape[1] > len(table)
    products = table @ table.T if is_wide else table.T @ table
    vectors = eigh(products, subset_by_index=(max(len(products) - count, 0), len(products) - 1))[1][
        :, ::-1
    ]
    return unit_rows(vectors.T @ table).T if is_wide else vectors


def find_leading_subspace(table: Array, count: int = LEADING_DIRECTIONS) -> Array:
    """Gives orthonormal (columns, directions) near those in which a centred table varies most.

    This is a randomised range finder with one power step, which starts from some of the rows. It is exact for a table
    whose rank is no more than `count`.
    """
    table = np.asarray(table, np.float32)
    some_rows = table[subsample(np.arange(len(table)), count)]
    start = _condition(some_rows.T)
    spanning = _condition(table.T @ (table @ start))

    # Cholesky QR, which well-conditioned columns allow. Householder's takes longer than all the products.
    precise = spanning.astype(np.float64)
    factor = np.linalg.cholesky(precise.T @ precise)
    return spanning @ np.linalg.inv(factor).T.astype(np.float32)


def _condition(columns: Array) -> Array:
    """Gives well-conditioned columns that span these: the L of their LU decomposition."""
    return lu(columns, permute_l=True, check_finite=False)[0]


def standardise(values: Array) -> Array:
    every = np.arange(len(values))
    return Features.standardised(values, every)[every]


def reduce_columns(values: Array) -> Array:
    """No more columns than rows, with the same inner products between the rows, or nearly so for a very wide table."""
    if values.shape[1] > MOST_COLUMNS and len(values) > LEADING_DIRECTIONS:
        return values @ find_leading_subspace(values)
    if values.shape[1] <= len(values):
        return values
    table = values.astype(np.float64)
    products = table @ table.T
    return np.linalg.cholesky(products + (1e-13 * products.trace() + 1e-30) * np.eye(len(table)))


def kernel_features(values: Array, width: float, steps: int = KERNEL_STEPS) -> Array:
    """Features whose inner products near exp(-d² / (`width` * the mean d²)), by pivoted Cholesky in blocks.

    Each block's cells are drawn by how badly they are described so far. Always taking the worst would spend the steps
    on outliers. The draws are the same every time.
    """
    values = np.asarray(values - values.mean(0, dtype=np.float64).astype(values.dtype), np.float32)
    squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    scale = max(width * 2 * squares.mean(), np.finfo(np.float32).tiny)
    factors, left, done = np.zeros((min(steps, len(values)), len(values))), np.ones(len(values)), 0
    draws = np.random.default_rng(0).exponential(size=len(values))
    while done < len(factors) and len(open_cells := np.flatnonzero(left > ROUNDING)):
        by_chance = np.argsort(draws[open_cells] / left[open_cells], kind="stable")
        pivots = open_cells[by_chance[: min(PIVOTS_AT_ONCE, len(factors) - done)]]
        distances = np.maximum(squares + squares[pivots, None] - 2 * (values[pivots] @ values.T), 0)
        rows = np.exp(-distances / scale) - factors[:done, pivots].T @ factors[:done]
        spectrum, vectors = np.linalg.eigh(rows[:, pivots])
        is_new = spectrum > ROUNDING / 2  # pivots may repeat each other
        new = (vectors[:, is_new] / np.sqrt(spectrum[is_new])).T @ rows
        factors[done : done + len(new)], done = new, done + len(new)
        left -= np.einsum("ij,ij->j", new, new)
        left[pivots] = 0
    return factors[:done].T
