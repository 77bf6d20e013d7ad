"""Principal components of RNA, the baseline that needs no model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import eigh

from .arrays import Array, blocks

GENES = 2000
COMPONENTS = 50


def log_normalise(counts: Any) -> Any:
    """log(1 + counts per 10,000), for a CSR matrix."""
    totals = np.maximum(counts @ np.ones(counts.shape[1], np.float32), 1e-30)
    values = np.repeat((1e4 / totals).astype(np.float32), np.diff(counts.indptr))
    values *= counts.data
    values += 1  # log1p takes five times as long as log
    return type(counts)(
        (np.log(values, out=values), counts.indices.copy(), counts.indptr.copy()), counts.shape
    )


def column_sums(values: Any) -> Array:
    """Of a CSR matrix's values, and of their squares."""
    table = type(values)(
        (values.data.astype(np.float64), values.indices, values.indptr), values.shape
    )
    ones = np.ones(table.shape[0])
    sums = ones @ table
    np.square(table.data, out=table.data)
    return np.stack([sums, ones @ table])


def find_variable_genes(
    read: Callable[[Array], Any], cells: Array, count: int = GENES
) -> tuple[Array, Array]:
    """The columns of the genes that vary most among `cells`, and every gene's mean there."""
    sums: Any = 0.0
    for rows in blocks(cells):
        sums = sums + column_sums(read(rows))
    mean, squares = sums / len(cells)
    return np.sort(np.argsort(mean**2 - squares, kind="stable")[:count]), mean


def principal_components(
    read: Callable[[Array], Any],
    cells: int,
    train: Array,
    most: int = COMPONENTS,
    wanted: Array | None = None,
) -> Array:
    """Scores (cells, components) on the most variable genes; 0 outside the `wanted` rows, if those are given.

    `read` gives the CSR values of some rows.
    """
    genes, mean = find_variable_genes(read, train)

    def centred(rows: Array) -> Array:
        return read(rows)[:, genes].toarray() - mean[genes].astype(np.float32)

    covariance = np.zeros((len(genes), len(genes)), np.float32)
    for values in map(centred, blocks(train)):
        covariance += values.T @ values
    count = min(most, len(genes), len(train) - 1)
    axes = eigh(covariance, subset_by_index=(len(genes) - count, len(genes) - 1))[1][:, ::-1]
    axes = (axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(count)])).astype(np.float32)
    scores = np.zeros((cells, count), np.float32)
    for rows in blocks(np.arange(cells) if wanted is None else np.sort(wanted)):
        scores[rows] = centred(rows) @ axes
    return scores
