"""Metrics on arrays. `predicted` and `measured` are gaps, (pairs,) or (pairs, proteins); NaN where not measured.

Those that take `weights` (pairs, resamples) give one value for each resample.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Array, blocks
from .resamples import divide, shared_median, weighted_mean, weighted_median, weighted_ratio

Metric = Callable[[Array, Array, Array], Array]


def unit_weights(count: int) -> Array:
    """The weights of the data as they are."""
    return np.ones((count, 1), np.uint8)


def gap_ratio(predicted: Array, measured: Array, weights: Array) -> Array:
    """Median predicted gap over median measured gap, both unsigned."""
    unknown = (predicted + measured) * 0
    of_measured = shared_median(np.abs(measured) + unknown, weights)
    return divide(weighted_median(np.abs(predicted) + unknown, weights), of_measured)


def skill(predicted: Array, measured: Array, weights: Array) -> Array:
    """The share of the squared measured gaps that the prediction explains; 0 for predicting no gap."""
    return skill_from_squares(np.square(predicted - measured), measured**2, weights)


def skill_from_squares(squared_errors: Array, squares: Array, weights: Array) -> Array:
    return 1 - weighted_ratio(squared_errors, squares, weights)


# What is scored of each read-out on the pairs, with intervals. A new metric is a function and a line here.
METRICS: dict[str, Metric] = {
    "gap_ratio": gap_ratio,
    "skill": skill,
}


def order_rate(score_gaps: Array, weights: Array) -> Array:
    """The share of pairs whose first cell scores higher; a tie counts half."""
    return weighted_mean((np.sign(score_gaps) + 1) / 2, weights)


def finite_median(values: Array) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if known.size else np.nan


def pearson(predicted: Array, measured: Array) -> float:
    """Over the cells (cells,) where both are known."""
    known = np.isfinite(predicted + measured)
    if not known.any() or np.ptp(predicted[known]) == 0 or np.ptp(measured[known]) == 0:
        return np.nan
    return float(np.corrcoef(predicted[known], measured[known])[0, 1])


def explained_variance(predicted: Array, measured: Array) -> float:
    known = np.isfinite(predicted + measured)
    if not known.any() or np.ptp(measured[known]) == 0:
        return np.nan
    return float(1 - np.var((measured - predicted)[known]) / np.var(measured[known]))


def cosines(unit: Array, pairs: Array) -> Array:
    """Of each pair, for rows (cells, width) of unit length."""
    return np.einsum("ij,ij->i", unit[pairs[:, 0]], unit[pairs[:, 1]])


def shared_share(neighbours: Array, pairs: Array) -> float:
    """The mean share of their `neighbours` (cells, k) that the two cells of a pair have in common."""
    shared = 0
    for part in blocks(pairs):
        merged = np.sort(neighbours[part].reshape(len(part), -1), 1)
        shared += (merged[:, 1:] == merged[:, :-1]).sum()
    return shared / (len(pairs) * neighbours.shape[1]) if len(pairs) else np.nan
