"""From antibody counts to the scale from 0 to 1 on which the read-outs are scored.

Counts become centred log ratios (CLR), are divided by a high percentile of the training cells, and
are clipped. NaN means that an antibody was not measured in a cell.
"""

import numpy as np

from .arrays import Array, split_into_blocks

UPPER_PERCENTILE = 95  # of a protein in the training cells, which is scaled to 1


def compute_clr(counts: Array) -> Array:
    """Gives the centred log ratios of (cells, antibodies) counts.

    A count c becomes log(1 + c / g), where g = exp(mean of log(1 + c)) over the antibodies that
    were measured in its cell.
    """
    values = np.empty(counts.shape, np.result_type(counts, np.float32))
    for rows in split_into_blocks(np.arange(len(counts))):
        block = counts[rows].astype(np.float64)
        measured_counts = np.maximum(np.isfinite(block).sum(axis=1, keepdims=True), 1)
        mean_logs = np.nansum(np.log1p(block), axis=1, keepdims=True) / measured_counts
        values[rows] = np.log1p(block / np.exp(mean_logs))
    return values


def compute_upper_bounds(training_values: Array) -> Array:
    """Gives each column's 95th percentile, or NaN where that is no positive number to scale by."""
    bounds = np.array([_compute_upper_percentile(column) for column in training_values.T])
    return np.where(bounds > 0, bounds, np.nan)


def _compute_upper_percentile(values: Array) -> float | np.floating:
    measured = values[np.isfinite(values)]
    if len(measured) == 0:
        return np.nan
    return np.percentile(measured, UPPER_PERCENTILE)


def scale_to_bounds(values: Array, bounds: Array) -> Array:
    """Divides each column by its upper bound, and clips the result to [0, 1]."""
    return np.clip(values / bounds, 0, 1)


def compute_clipped_error(predicted: Array, measured: Array) -> float:
    """Gives the mean squared error of the predictions, once they are clipped to [0, 1].

    It is taken over what was measured, and is infinite if nothing was.
    """
    squared_errors = np.square(np.clip(predicted, 0, 1) - measured)[np.isfinite(measured)]
    return float(squared_errors.mean()) if squared_errors.size else np.inf
