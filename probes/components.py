"""Principal components of RNA, the baseline that needs no model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import eigh

from .arrays import Array, blocks

GENES = 2000
COMPONENTS = 50


def log_normalised(counts: Any) -> Any:
    """log(1 + counts per 10,000), for a CSR matrix."""
    values = counts.astype(np.float32)
    totals = np.maximum(values.sum(1, dtype=np.float64), 1e-30)
    values.data = np.log1p(values.data * np.repeat(1e4 / totals, np.diff(values.indptr))).astype(np.float32)
    return values


def most_variable(read: Callable[[Array], Any], cells: Array, count: int = GENES) -> tuple[Array, Array]:
    """The columns of the genes that vary most among `cells`, and every gene's mean there."""
    sums: Any = 0.0
    for rows in blocks(cells):
        values = read(rows).astype(np.float64)
        sums = sums + np.stack([values.sum(0), values.power(2).sum(0)])
    mean, squares = sums / len(cells)
    return np.sort(np.argsort(mean**2 - squares, kind="stable")[:count]), mean


def principal_components(
    read: Callable[[Array], Any], cells: int, train: Array, most: int = COMPONENTS, wanted: Array | None = None
) -> Array:
    """Scores (cells, components) on the most variable genes; 0 outside the `wanted` rows, if those are given.

    `read` gives the CSR values of some rows.
    """
    genes, mean = most_variable(read, train)

    def centred(rows: Array) -> Array:
        return read(rows)[:, genes].toarray() - mean[genes].astype(np.float32)

    covariance = np.zeros((len(genes), len(genes)))
    for values in map(centred, blocks(train)):
        covariance += values.T @ values
    count = min(most, len(genes), len(train) - 1)
    axes = eigh(covariance, subset_by_index=(len(genes) - count, len(genes) - 1))[1][:, ::-1]
    axes = (axes * np.sign(axes[np.abs(axes).argmax(0), np.arange(count)])).astype(np.float32)
    scores = np.zeros((cells, count), np.float32)
    for rows in blocks(np.arange(cells) if wanted is None else np.sort(wanted)):
        scores[rows] = centred(rows) @ axes
    return scores
