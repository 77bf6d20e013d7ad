"""Principal components of the RNA, which are the baseline that needs no model.

The steps are the usual ones: normalise and take logs, choose the most variable genes, and decompose
their covariance. The cells are read a block at a time, so the whole matrix is never in memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import eigsh

from ..engine.threads import map_in_threads
from .arrays import Array, split_into_blocks
from .products import compute_gram_matrix

VARIABLE_GENE_COUNT = 2000  # the most variable ones are kept
COMPONENTS = 50
CELLS_AT_ONCE = 512  # so few that their dense table stays in the processor's cache
TARGET_SUM = 1e4  # a cell's counts after normalising
LANCZOS_FROM = 800  # columns; a smaller matrix is decomposed more quickly by LAPACK
SMALLEST_TOTAL = 1e-30  # keeps an empty cell from dividing by zero


def log_normalise(counts: Any) -> Any:
    """Gives log(1 + counts per 10,000) of a CSR matrix, as a new matrix."""
    totals = np.maximum(counts @ np.ones(counts.shape[1], np.float32), SMALLEST_TOTAL)
    scale_factors = (TARGET_SUM / totals).astype(np.float32)

    # One array, with an entry for each stored count, is worked on in place.
    values = np.repeat(scale_factors, np.diff(counts.indptr))
    values *= counts.data
    values += 1  # log1p takes five times as long as log
    np.log(values, out=values)
    return type(counts)((values, counts.indices.copy(), counts.indptr.copy()), counts.shape)


def compute_column_sums(values: Any) -> Array:
    """Sums each column of a CSR matrix, and its squares, in float64. The result is (2, columns)."""
    matrix_class = type(values)
    table = matrix_class(
        (values.data.astype(np.float64), values.indices, values.indptr), values.shape
    )
    ones = np.ones(table.shape[0])
    sums = ones @ table

    np.square(table.data, out=table.data)
    sums_of_squares = ones @ table
    return np.stack([sums, sums_of_squares])


def find_variable_genes(
    read: Callable[[Array], Any], rows: Array, count: int = VARIABLE_GENE_COUNT
) -> tuple[Array, Array]:
    """Finds the columns of the `count` genes with the largest variance, and every gene's mean.

    Both are taken over `rows`. `read` gives the values of some rows as a CSR matrix.
    """
    blocks = list(split_into_blocks(rows))
    sums_by_block = map_in_threads(lambda block: compute_column_sums(read(block)), blocks)

    means, mean_squares = np.sum(sums_by_block, axis=0) / len(rows)
    variances = mean_squares - means**2
    most_variable = np.argsort(-variances, kind="stable")[:count]
    return np.sort(most_variable), means


def compute_principal_components(
    read: Callable[[Array], Any],
    cell_count: int,
    train: Array,
    most_components: int = COMPONENTS,
    wanted_rows: Array | None = None,
) -> Array:
    """Fits a PCA of the most variable genes to the `train` rows, and gives all cells' scores.

    `read` gives the values of some rows as a CSR matrix. The scores are (cells, components). If
    `wanted` lists some rows, only those are computed, and the others are 0.
    """
    genes, means = find_variable_genes(read, train)

    def read_centred(rows: Array) -> Array:
        return read(rows)[:, genes].toarray() - means[genes].astype(np.float32)

    gram = np.zeros((len(genes), len(genes)), np.float32)
    for rows in split_into_blocks(train):
        centred = read_centred(rows)
        gram += compute_gram_matrix(centred)

    count = min(most_components, len(genes), len(train) - 1)
    axes = find_leading_eigenvectors(gram, count)

    # An eigenvector's sign is arbitrary, so each is turned to make its largest loading positive.
    largest_loadings = axes[np.abs(axes).argmax(axis=0), np.arange(count)]
    axes = (axes * np.sign(largest_loadings)).astype(np.float32)

    scored_rows = np.arange(cell_count) if wanted_rows is None else np.sort(wanted_rows)
    scores = np.zeros((cell_count, count), np.float32)

    def score_block(rows: Array) -> None:
        scores[rows] = read_centred(rows) @ axes

    map_in_threads(score_block, list(split_into_blocks(scored_rows, CELLS_AT_ONCE)))
    return scores


def find_leading_eigenvectors(matrix: Array, count: int) -> Array:
    """Finds up to `count` eigenvectors of a symmetric matrix, the largest eigenvalue's first.

    Both solvers are exact to rounding. The Lanczos method needs only products with the matrix, so
    it grows with the square of the size and not the cube, and other threads can run beside it.
    """
    size = len(matrix)
    if size >= LANCZOS_FROM and matrix.any():  # it cannot start on a matrix of zeros
        _, eigenvectors = eigsh(matrix, count, rng=0)  # pyright: ignore[reportCallIssue]
    else:
        _, eigenvectors = eigh(matrix, subset_by_index=(max(size - count, 0), size - 1))
    return eigenvectors[:, ::-1]
