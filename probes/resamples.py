"""Bootstrap weights for pairs that share cells, and statistics under those weights.

A cell can be in many pairs, so pairs are not independent, and the cells must be resampled. A
resample is stored as a whole-number weight for each pair, which says how often the pair occurs in
it. There are four schemes: resampling the first group's cells, the second group's, whole pairs, or
both groups' cells at once (the pigeonhole bootstrap).

A statistic comes out as one row of "draws": its value on the data, and then on DRAWS resamples of
each scheme. All read-outs share the weights, so the difference of two rows is a paired difference.
The statistics here take `values` of (pairs,) or (pairs, proteins) and `weights` of (pairs,
resamples), and give (resamples,) or (proteins, resamples).
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .arrays import Array, derive_seed, split_into_blocks

DRAWS = 1000  # resamples of each scheme
SCHEMES = 4

# Where each scheme stands in a row of draws.
FIRST_GROUP = slice(1, 1 + DRAWS)
SECOND_GROUP = slice(1 + DRAWS, 1 + 2 * DRAWS)
WHOLE_PAIRS = slice(1 + 2 * DRAWS, 1 + 3 * DRAWS)
BOTH_GROUPS = slice(1 + 3 * DRAWS, 1 + 4 * DRAWS)

# Weights are stored as bytes, and widened to float64 a block at a time. With few proteins, a block
# that stays in the CPU's cache is quickest.
MANY_PROTEINS = 8
WEIGHTS_IN_A_SMALL_BLOCK = 1 << 16
WEIGHTS_IN_A_LARGE_BLOCK = 1 << 20

RUN_LENGTH = 32  # sorted pairs whose weights are summed together in the search for a median


def draw_resample_weights(pairs: Array, seed: int, extra: Array | None = None) -> Array:
    """Draws the bootstrap weights of the pairs, as (pairs, 1 + 4 DRAWS) whole numbers.

    With `extra` pairs, it gives their weights instead, in the same resamples of the cells.
    """
    weighted_pairs = pairs if extra is None else extra
    if len(weighted_pairs) == 0:
        return np.empty((0, 1 + SCHEMES * DRAWS), np.uint8)

    pair_bytes = pairs.astype(np.int64).tobytes()
    extra_bytes = b"" if extra is None else extra.astype(np.int64).tobytes()
    return _draw_weights(pair_bytes, extra_bytes, seed)


@lru_cache(maxsize=4)
def _draw_weights(pair_bytes: bytes, extra_bytes: bytes, seed: int) -> Array:
    """Draws the weights of all schemes. The pairs come as bytes, which a cache can hash."""
    pairs = np.frombuffer(pair_bytes, np.int64).reshape(-1, 2)
    extra = np.frombuffer(extra_bytes, np.int64).reshape(-1, 2)
    has_extra = len(extra) > 0
    pair_count = len(extra) if has_extra else len(pairs)

    as_observed = np.ones((pair_count, 1), np.uint8)
    by_first = _resample_cells(pairs, extra, seed, side=0)
    by_second = _resample_cells(pairs, extra, seed, side=1)
    by_pair = _draw_multiplicities(pair_count, derive_seed(seed, "pairs", has_extra))
    return np.hstack([as_observed, by_first, by_second, by_pair, by_first * by_second])


def _resample_cells(pairs: Array, extra: Array, seed: int, side: int) -> Array:
    """Resamples the cells on one side of the pairs, and gives each pair the weights of its cell.

    The result is (pairs, DRAWS), or that of the `extra` pairs if there are any. Cells that are only
    in extra pairs are a stratum of their own, so the others get the same weights with or without.
    """
    paired_cells = pairs[:, side].tolist()
    extra_cells = extra[:, side].tolist()

    # Cells are numbered as they appear, so that their row numbers do not matter.
    distinct_cells = dict.fromkeys(paired_cells + extra_cells)
    number_by_cell = {cell: number for number, cell in enumerate(distinct_cells)}

    paired_count = len(set(paired_cells))
    stratum_sizes = (paired_count, len(distinct_cells) - paired_count)
    multiplicities = np.vstack(
        [
            _draw_multiplicities(size, derive_seed(seed, side, stratum))
            for stratum, size in enumerate(stratum_sizes)
        ]
    )

    weighted_cells = extra_cells if extra_cells else paired_cells
    return multiplicities[[number_by_cell[cell] for cell in weighted_cells]]


def _draw_multiplicities(size: int, seed: int) -> Array:
    """Draws how often each of `size` items occurs in each resample, as (size, DRAWS)."""
    rng = np.random.default_rng(seed)
    multiplicities = np.zeros((DRAWS, size), np.uint8)
    if size > 0:
        for resample in multiplicities:
            resample[:] = np.bincount(rng.integers(size, size=size), minlength=size)
    return multiplicities.T


def compute_weighted_mean(values: Array, weights: Array) -> Array:
    """Gives the mean of the finite values under each column of `weights`."""
    return compute_weighted_ratio(values, np.ones(values.shape), weights)


def compute_weighted_ratio(numerators: Array, denominators: Array, weights: Array) -> Array:
    """Gives Σ weight · numerator / Σ weight · denominator, over the finite numerators.

    One pass over the weights serves both sums and every protein.
    """
    pair_count = len(numerators)
    resample_count = weights.shape[1]
    terms = np.where(np.isfinite(numerators.T), [numerators.T, denominators.T], 0)

    if numerators.size < MANY_PROTEINS * pair_count:
        pairs_at_once = WEIGHTS_IN_A_SMALL_BLOCK // resample_count
    else:
        pairs_at_once = WEIGHTS_IN_A_LARGE_BLOCK // resample_count

    sums = np.zeros((*terms.shape[:-1], resample_count))
    for start in range(0, pair_count, pairs_at_once):
        block = slice(start, start + pairs_at_once)
        sums += terms[..., block] @ weights[block].astype(np.float64)
    return divide_or_nan(sums[0], sums[1])


def compute_weighted_median(values: Array, weights: Array) -> Array:
    """Gives what np.median would give for the finite values, each repeated by its weight."""
    if values.ndim == 2:
        return np.array([compute_weighted_median(column, weights) for column in values.T])

    if weights.shape[1] == 1:
        repeated = np.repeat(values, weights[:, 0] * np.isfinite(values))
        median = np.median(repeated) if len(repeated) else np.nan
        return np.array([median])
    return _find_median_in_each_resample(values, weights)


def _find_median_in_each_resample(values: Array, weights: Array) -> Array:
    """Finds the weighted median of (pairs,) values in all resamples, from one sort.

    A cumulative sum over all pairs in all resamples would be slow. So the sorted pairs are summed
    in runs, those sums locate the run that holds the median, and only that run is searched.
    """
    finite_count = np.isfinite(values).sum()
    if finite_count == 0:
        return np.full(weights.shape[1], np.nan)
    order = np.argsort(values)[:finite_count]  # NaN is sorted last

    run_weights = [
        weights[run].sum(axis=0, dtype=np.uint16) for run in split_into_blocks(order, RUN_LENGTH)
    ]
    no_weight = np.zeros_like(run_weights[0])
    weight_before_run = np.vstack([no_weight, *run_weights]).cumsum(axis=0, dtype=np.int32)
    totals = weight_before_run[-1]

    def find_order_statistics(ranks: Array, resamples: Array) -> Array:
        """Finds, in each of the resamples, the value that has its rank (counted from 1)."""
        runs = (weight_before_run[1:-1, resamples] < ranks).sum(axis=0)

        # Both are (RUN_LENGTH, resamples). A short last run repeats its last pair.
        positions = np.minimum(runs * RUN_LENGTH + np.arange(RUN_LENGTH)[:, None], len(order) - 1)
        cumulative = weights[order[positions], resamples].cumsum(axis=0, dtype=np.int32)
        cumulative += weight_before_run[runs, resamples]

        offsets = np.minimum((cumulative < ranks).sum(axis=0), RUN_LENGTH - 1)
        return values[order[positions[offsets, np.arange(len(resamples))]]]

    medians = find_order_statistics((totals + 1) // 2, np.arange(len(totals)))

    # An even number of values has two in the middle, and the median is their mean.
    even = np.flatnonzero(totals % 2 == 0)
    upper_middles = find_order_statistics(totals[even] // 2 + 1, even)
    medians[even] = (medians[even] + upper_middles) / 2
    return np.where(totals > 0, medians, np.nan)


def compute_cached_median(values: Array, weights: Array) -> Array:
    """Gives the weighted median, and remembers the last few.

    This is for the measured gaps, which are the same for every read-out.
    """
    if weights.shape[1] == 1:
        return compute_weighted_median(values, weights)
    value_bytes = np.ascontiguousarray(values, np.float64).tobytes()
    return _compute_median_from_bytes(value_bytes, values.shape, _ByIdentity(weights))


@dataclass(frozen=True)
class _ByIdentity:
    """Makes a large array a key of a cache, without reading its content."""

    array: Array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.array is self.array


@lru_cache(maxsize=4)
def _compute_median_from_bytes(
    value_bytes: bytes, shape: tuple[int, ...], weights: _ByIdentity
) -> Array:
    return compute_weighted_median(np.frombuffer(value_bytes).reshape(shape), weights.array)


def divide_or_nan(numerators: Array, denominators: Array) -> Array:
    """Divides, and gives NaN where the denominator is not positive."""
    return numerators / np.where(denominators > 0, denominators, np.nan)
