"""The features of a level's four readers: linear, and three Gaussian kernels. They see no protein."""

import numpy as np
from scipy.linalg import eigh

from .arrays import Array, Features

KERNEL_STEPS = 300
RNA_COMPONENTS = 30


def feature_maps(values: Array, for_kernels: Array | None = None) -> list[Array]:
    """Each is (cells, features). The kernels read `for_kernels` where it is given."""
    raw = values if for_kernels is None else for_kernels
    kernels = kernel_features(raw, 1), kernel_features(raw, 0.3), kernel_features(standardised(raw), 1)
    return [(table - table.mean(0)).astype(np.float32) for table in (_narrowed(standardised(values)), *kernels)]


def rna_maps(logs: Array) -> list[Array]:
    """Distances over all genes are mostly noise, so the kernels read the leading components."""
    return feature_maps(logs, leading_components(logs, RNA_COMPONENTS))


def leading_components(values: Array, count: int) -> Array:
    table = _narrowed(values - values.mean(0))
    width = table.shape[1]
    return table @ eigh(table.T @ table, subset_by_index=(max(width - count, 0), width - 1))[1]


def standardised(values: Array) -> Array:
    every = np.arange(len(values))
    return Features.standardised(values, every)[every]


def _narrowed(values: Array) -> Array:
    """No more columns than rows, with the same inner products between the rows."""
    if values.shape[1] <= len(values):
        return values
    spectrum, vectors = np.linalg.eigh(values.astype(np.float64) @ values.T)
    return vectors * np.sqrt(np.maximum(spectrum, 0))


def kernel_features(values: Array, width: float) -> Array:
    """Features whose inner products near exp(-d² / (`width` * the mean d²)), by pivoted Cholesky.

    It starts from the most central cell, and draws each next one by how badly it is described so far. Always taking
    the worst would spend the steps on outliers. The draws are the same every time.
    """
    values = (values - values.mean(0, dtype=np.float64)).astype(np.float32)
    squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    scale = max(width * 2 * squares.mean(), np.finfo(np.float32).tiny)
    factors, left = np.zeros((min(KERNEL_STEPS, len(values)), len(values))), np.ones(len(values))
    pivot, draws = int(squares.argmin()), np.random.default_rng(0).random(len(factors))
    for step, factor in enumerate(factors):
        distances = np.maximum(squares + squares[pivot] - 2 * (values @ values[pivot]), 0)
        factor[:] = (np.exp(-distances / scale) - factors[:step, pivot] @ factors[:step]) / np.sqrt(left[pivot])
        left -= factor**2
        chances = np.cumsum(np.where(left > 1e-4, left, 0))  # less is rounding
        if not chances[-1]:
            return factors[: step + 1].T
        pivot = int(np.searchsorted(chances, draws[step] * chances[-1], "right"))
    return factors.T
