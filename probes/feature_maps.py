"""The features on which readers are fitted: linear ones, and approximations of Gaussian kernels.

A reader is a ridge regression (see `readers.py`), and each table of features here makes one. Ridge
regression on a kernel's features is kernel ridge regression, so the linear code also fits curves.
The tables are (cells, features), centred and in float32. Those of an embedding and of the RNA see
no protein.
"""

import numpy as np
from scipy.linalg import lu

from .arrays import Array, Features, normalise_rows, subsample
from .components import find_leading_eigenvectors
from .products import compute_gram_matrix, multiply

# Kernels' bandwidths, as shares of the mean squared distance between two cells.
WIDE = 1.0
NARROW = 0.3
VERY_NARROW = 0.1

MOST_KERNEL_FEATURES = 300  # the most features of a kernel, which is the rank of its approximation
PIVOTS_AT_ONCE = 20
KERNEL_TOLERANCE = 1e-4  # a cell is described well enough if so little of its diagonal is left

# The leading principal components of the RNA that its kernels read.
RNA_COMPONENTS = 30
FEW_COMPONENTS = 8

# An exact decomposition grows with the cube of the columns. So a table with more columns than the
# RNA's 2,000 genes is read in its leading directions, beyond which a ridge regression would shrink
# nearly everything away.
MOST_COLUMNS = 2048
LEADING_DIRECTIONS = 768
OVERSAMPLING = 100  # spare directions, which make the leading ones of a randomised PCA accurate

# These keep a Gram matrix positive definite. The first is a share of its trace.
RELATIVE_JITTER = 1e-13
ABSOLUTE_JITTER = 1e-30


def build_embedding_features(
    values: Array, has_all_kernels: bool = True, subspace: Array | None = None
) -> list[Array]:
    """Builds the tables of features of an embedding: the linear one, and then its kernels.

    A very wide embedding may come with its leading `subspace`, in which the linear table is read.
    """
    kernels = [(values, WIDE)]
    if has_all_kernels:
        kernels += [(values, NARROW), (standardise(values), WIDE)]

    standardised = standardise(values)
    linear = standardised if subspace is None else multiply(standardised, subspace)
    return _build_tables(linear, kernels)


def build_rna_features(
    genes: Array, components: Array, has_all_kernels: bool = True
) -> list[Array]:
    """Builds the tables of features of the RNA: the linear one, and then its kernels.

    Distances over all `genes` are mostly noise, so the kernels read the leading `components`.
    """
    kernels = [(components, NARROW)]
    if has_all_kernels:
        kernels += [
            (components, WIDE),
            (standardise(components), WIDE),
            (components[:, :FEW_COMPONENTS], WIDE),
        ]
    return _build_tables(genes, kernels)


def build_curve_features(predicted: Array, measured: Array) -> list[Array]:
    """Builds tables of features that can fit any curve through one prediction for each cell.

    The first is a plain line. The others read only the predictions' ranks, and not their scale.
    """
    ranks = _rank(predicted)
    rising = predicted if is_rising(predicted, measured) else -predicted

    line = standardise(predicted[:, None])
    quantile_matched = standardise(match_quantiles(rising, measured)[:, None])
    tables = [
        line,
        quantile_matched,
        compute_kernel_features(quantile_matched, NARROW),
        compute_kernel_features(ranks[:, None], VERY_NARROW),
    ]
    return [_centre_as_float32(table) for table in tables]


def is_rising(predicted: Array, measured: Array) -> bool:
    """Says whether the measured values rise, and do not fall, with the predictions' ranks."""
    covariance = match_quantiles(predicted, measured) @ (measured - measured.mean())
    return bool(covariance >= 0)


def match_quantiles(predicted: Array, measured: Array) -> Array:
    """Replaces each prediction by the measured value of the same rank."""
    return np.sort(measured)[_rank(predicted)]


def standardise(values: Array) -> Array:
    """Gives each column a mean of 0 and, unless it is constant, a standard deviation of 1."""
    all_rows = np.arange(len(values))
    return Features.standardise(values, all_rows)[all_rows]


def reduce_columns(values: Array) -> Array:
    """Gives a table with no more columns than rows, and the same inner products between its rows.

    A ridge regression depends on nothing else. For a very wide table, which is read in its leading
    directions, the products are only nearly the same.
    """
    row_count, column_count = values.shape
    if column_count > MOST_COLUMNS and row_count > LEADING_DIRECTIONS:
        return multiply(values, find_leading_subspace(values))
    if column_count <= row_count:
        return values

    gram = compute_gram_matrix(values.astype(np.float64).T)
    jitter = RELATIVE_JITTER * gram.trace() + ABSOLUTE_JITTER
    return np.linalg.cholesky(gram + jitter * np.eye(row_count))


def compute_kernel_features(
    values: Array, bandwidth: float, most_features: int = MOST_KERNEL_FEATURES
) -> Array:
    """Gives (cells, features) whose inner products approximate a Gaussian kernel.

    For cells at a distance d, the kernel is K = exp(-d² / (`bandwidth` · the mean d²)).

    The method is a randomly pivoted Cholesky decomposition in blocks, which builds K ≈ FᵀF. Each
    step picks some cells P as pivots, takes their rows R of the residual K - FᵀF, and appends
    R[:, P]^(-1/2) R to F. A cell is drawn in proportion to its diagonal entry of the residual,
    which says how badly it is described so far. Always taking the worst would spend the features on
    outliers. The draws are the same every time.
    """
    cell_count = len(values)
    mean = values.mean(axis=0, dtype=np.float64).astype(values.dtype)
    values = np.asarray(values - mean, np.float32)
    squared_norms = np.einsum("ij,ij->i", values, values, dtype=np.float64)

    # The mean squared distance between centred points is twice their mean squared norm.
    scale = max(bandwidth * 2 * squared_norms.mean(), np.finfo(np.float32).tiny)

    factor = np.zeros((min(most_features, cell_count), cell_count))
    rank = 0  # the rows of the factor that are filled
    residual_diagonal = np.ones(cell_count)
    exponentials = np.random.default_rng(0).exponential(size=cell_count)

    while rank < len(factor):
        candidates = np.flatnonzero(residual_diagonal > KERNEL_TOLERANCE)
        if len(candidates) == 0:
            break

        # Sorting exponential draws over weights is weighted sampling without replacement.
        order = np.argsort(exponentials[candidates] / residual_diagonal[candidates], kind="stable")
        pivot_count = min(PIVOTS_AT_ONCE, len(factor) - rank)
        pivots = candidates[order[:pivot_count]]

        squared_distances = np.maximum(
            squared_norms + squared_norms[pivots, None] - 2 * (values[pivots] @ values.T), 0
        )
        residuals = np.exp(-squared_distances / scale) - factor[:rank, pivots].T @ factor[:rank]

        eigenvalues, eigenvectors = np.linalg.eigh(residuals[:, pivots])
        is_independent = eigenvalues > KERNEL_TOLERANCE / 2  # pivots may repeat each other
        whitening = eigenvectors[:, is_independent] / np.sqrt(eigenvalues[is_independent])
        new_rows = whitening.T @ residuals

        factor[rank : rank + len(new_rows)] = new_rows
        rank += len(new_rows)
        residual_diagonal -= np.einsum("ij,ij->j", new_rows, new_rows)
        residual_diagonal[pivots] = 0
    return factor[:rank].T


def find_principal_axes(values: Array, count: int) -> Array:
    """Finds the (columns, axes) of unit length along which the rows vary most, the largest first.

    A very wide table is first reduced to its leading subspace, which makes this a randomised PCA.
    """
    if values.shape[1] > MOST_COLUMNS:
        subspace = find_leading_subspace(values - values.mean(axis=0), count + OVERSAMPLING)
        return subspace @ find_principal_axes(values @ subspace, count)

    table = _centre_as_float32(values)
    if table.shape[1] <= len(table):
        return find_leading_eigenvectors(compute_gram_matrix(table), count)

    # With fewer rows than columns, the rows' Gram matrix is the smaller one to decompose.
    left_vectors = find_leading_eigenvectors(compute_gram_matrix(table.T), count)
    return normalise_rows(left_vectors.T @ table).T


def find_leading_subspace(table: Array, count: int = LEADING_DIRECTIONS) -> Array:
    """Finds orthonormal (columns, directions) near those in which a centred table varies most.

    This is a randomised range finder with one power iteration, which starts from some of the rows.
    It is exact for a table whose rank is no more than `count`.
    """
    table = np.asarray(table, np.float32)
    sampled_rows = table[subsample(np.arange(len(table)), count)]
    start = _improve_conditioning(sampled_rows.T)
    spanning = _improve_conditioning(multiply(table.T, multiply(table, start)))

    # Well-conditioned columns allow a Cholesky QR: with SᵀS = LLᵀ, the columns of S L⁻ᵀ are
    # orthonormal. Householder's QR would take longer than all the products above.
    precise = spanning.astype(np.float64)
    lower = np.linalg.cholesky(compute_gram_matrix(precise))
    return multiply(spanning, np.linalg.inv(lower).T.astype(np.float32))


def _improve_conditioning(columns: Array) -> Array:
    """Gives well-conditioned columns that span these: the L of their LU decomposition."""
    return lu(columns, permute_l=True, check_finite=False)[0]


def _build_tables(linear: Array, kernels: list[tuple[Array, float]]) -> list[Array]:
    """Gives the linear table, and then a kernel's for each (values, bandwidth) in `kernels`."""
    tables = [_centre_as_float32(reduce_columns(linear))]
    for values, bandwidth in kernels:
        tables.append(_centre_as_float32(compute_kernel_features(values, bandwidth)))
    return tables


def _centre_as_float32(table: Array) -> Array:
    return (table - table.mean(axis=0)).astype(np.float32, copy=False)


def _rank(values: Array) -> Array:
    """Ranks the values from 0. Ties share the lowest of their ranks."""
    return np.searchsorted(np.sort(values), values)
