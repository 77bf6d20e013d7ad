"""Metrics that score predictions against measurements, most of them on pairs of cells.

A pair's gap is its first cell's value less its second's. Gaps are (pairs,) or (pairs, proteins),
and NaN where a protein was not measured. A metric that takes the bootstrap `weights` of
`resamples.py`, which are (pairs, resamples), gives one value for each resample.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Array, split_into_blocks
from .resamples import (
    compute_cached_median,
    compute_weighted_mean,
    compute_weighted_median,
    compute_weighted_ratio,
    divide_or_nan,
)

# A function of the predicted gaps, the measured gaps and the weights.
Metric = Callable[[Array, Array, Array], Array]


def compute_gap_ratio(predicted: Array, measured: Array, weights: Array) -> Array:
    """Gives median |predicted gap| / median |measured gap|, over the pairs that have both."""
    # Adding this makes both medians pass over the same pairs. It is 0 for the others.
    nan_where_missing = (predicted + measured) * 0
    measured_median = compute_cached_median(np.abs(measured) + nan_where_missing, weights)
    predicted_median = compute_weighted_median(np.abs(predicted) + nan_where_missing, weights)
    return divide_or_nan(predicted_median, measured_median)


def compute_skill(predicted: Array, measured: Array, weights: Array) -> Array:
    """Gives 1 - Σ(predicted - measured)² / Σ measured², an R² that is 0 for predicting no gap."""
    return compute_skill_from_errors(np.square(predicted - measured), measured**2, weights)


# Each read-out is scored on the pairs by all of these, with intervals. To add a metric, write its
# function and list it here.
METRICS: dict[str, Metric] = {
    "gap_ratio": compute_gap_ratio,
    "skill": compute_skill,
}


def compute_skill_from_errors(
    squared_errors: Array, squared_deviations: Array, weights: Array
) -> Array:
    """Gives 1 - Σ squared errors / Σ squared deviations, over the terms whose error is finite."""
    return 1 - compute_weighted_ratio(squared_errors, squared_deviations, weights)


def compute_order_rate(score_gaps: Array, weights: Array) -> Array:
    """Gives the proportion of pairs whose first cell scores higher. A tie counts half."""
    return compute_weighted_mean((np.sign(score_gaps) + 1) / 2, weights)


def make_unit_weights(count: int) -> Array:
    """Gives the (count, 1) weights of the data as they are, with no resampling."""
    return np.ones((count, 1), np.uint8)


def compute_finite_median(values: Array) -> float:
    """Gives the median of the finite values, or NaN if there are none."""
    finite = values[np.isfinite(values)]
    return float(np.median(finite)) if finite.size else np.nan


def compute_pearson(predicted: Array, measured: Array) -> float:
    """Gives Pearson's correlation of two (cells,) arrays, over the cells that have both values.

    It is NaN if either is constant there.
    """
    has_both = np.isfinite(predicted + measured)
    predicted = predicted[has_both]
    measured = measured[has_both]
    if not has_both.any() or np.ptp(predicted) == 0 or np.ptp(measured) == 0:
        return np.nan
    return float(np.corrcoef(predicted, measured)[0, 1])


def compute_explained_variance(predicted: Array, measured: Array) -> float:
    """Gives 1 - Var(residuals) / Var(measured), over the cells that have both values.

    Unlike R², it forgives a constant offset. It is NaN if the measured values are constant.
    """
    has_both = np.isfinite(predicted + measured)
    if not has_both.any() or np.ptp(measured[has_both]) == 0:
        return np.nan
    residuals = (measured - predicted)[has_both]
    return float(1 - np.var(residuals) / np.var(measured[has_both]))


def compute_cosines(unit_vectors: Array, pairs: Array) -> Array:
    """Gives each pair's cosine similarity, from (cells, width) rows of unit length."""
    return np.einsum("ij,ij->i", unit_vectors[pairs[:, 0]], unit_vectors[pairs[:, 1]])


def compute_neighbour_overlap(neighbours: Array, pairs: Array) -> float:
    """Gives the mean proportion of their neighbours that the two cells of a pair have in common.

    `neighbours` is (cells, k).
    """
    if len(pairs) == 0:
        return np.nan

    shared_count = 0
    for block in split_into_blocks(pairs):
        # Once both cells' lists are sorted together, a shared neighbour stands next to itself.
        merged = np.sort(neighbours[block].reshape(len(block), -1), axis=1)
        shared_count += (merged[:, 1:] == merged[:, :-1]).sum()
    return shared_count / (len(pairs) * neighbours.shape[1])
