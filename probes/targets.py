"""From antibody counts to the [0, 1] scale on which everything is scored. NaN means not measured."""

import numpy as np

from .arrays import Array, blocks


def clr(counts: Array) -> Array:
    """Centred log ratio of (cells, antibodies) counts, over each cell's measured antibodies."""
    values = np.empty(counts.shape, np.result_type(counts, np.float32))
    for rows in blocks(np.arange(len(counts))):
        part = counts[rows].astype(np.float64)
        measured = np.maximum(np.isfinite(part).sum(1, keepdims=True), 1)
        values[rows] = np.log1p(
            part / np.exp(np.nansum(np.log1p(part), 1, keepdims=True) / measured)
        )
    return values


def upper_bounds(train: Array) -> Array:
    """Each column's 95th percentile; NaN where that gives no scale."""
    columns = [column[np.isfinite(column)] for column in train.T]
    bounds = np.array([np.percentile(column, 95) if len(column) else np.nan for column in columns])
    return np.where(bounds > 0, bounds, np.nan)


def scale_to_bounds(values: Array, bounds: Array) -> Array:
    return np.clip(values / bounds, 0, 1)


def clipped_error(predicted: Array, measured: Array) -> float:
    """Mean squared error of the clipped prediction, over what was measured."""
    errors = np.square(np.clip(predicted, 0, 1) - measured)[np.isfinite(measured)]
    return float(errors.mean()) if errors.size else np.inf
