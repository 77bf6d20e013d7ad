"""Bootstrap weights for pairs that share cells, and statistics under those weights.

A statistic comes out as one row of "draws": its value on the data, then DRAWS resamples of each scheme.
Read-outs share the weights, so the difference of two rows is the paired difference.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .arrays import Array, blocks, derive_seed

DRAWS = 1000
FIRST, SECOND, PAIRS, BOTH = (
    slice(1 + scheme * DRAWS, 1 + (scheme + 1) * DRAWS) for scheme in range(4)
)
RUN = 32


def resample_weights(pairs: Array, seed: int, extra: Array | None = None) -> Array:
    """Whole-number weights (pairs, 1 + 4 DRAWS), or those of `extra` pairs in the same resamples."""
    if not len(pairs if extra is None else extra):
        return np.empty((0, 1 + 4 * DRAWS), np.uint8)
    extra = pairs[:0] if extra is None else extra
    return _weights(pairs.astype(np.int64).tobytes(), extra.astype(np.int64).tobytes(), seed)


@lru_cache(maxsize=4)
def _weights(pair_bytes: bytes, extra_bytes: bytes, seed: int) -> Array:
    pairs, extra = (
        np.frombuffer(raw, np.int64).reshape(-1, 2) for raw in (pair_bytes, extra_bytes)
    )
    wanted = extra if len(extra) else pairs
    sides = []
    for side in (0, 1):
        # Cells are numbered as they appear, so that their row numbers do not matter.
        inside = dict.fromkeys(pairs[:, side].tolist())
        place = {cell: n for n, cell in enumerate(inside | dict.fromkeys(extra[:, side].tolist()))}
        strata = (len(inside), len(place) - len(inside))
        counts = np.vstack(
            [_counts(size, derive_seed(seed, side, n)) for n, size in enumerate(strata)]
        )
        sides.append(counts[[place[cell] for cell in wanted[:, side].tolist()]])
    alone = _counts(len(wanted), derive_seed(seed, "pairs", bool(len(extra))))
    return np.hstack([np.ones((len(wanted), 1), np.uint8), *sides, alone, sides[0] * sides[1]])


def _counts(size: int, seed: int) -> Array:
    """How often each of `size` items comes up in each resample, (size, DRAWS)."""
    rng, counts = np.random.default_rng(seed), np.zeros((DRAWS, size), np.uint8)
    for row in counts if size else ():
        row[:] = np.bincount(rng.integers(size, size=size), minlength=size)
    return counts.T


def weighted_mean(values: Array, weights: Array) -> Array:
    """The mean of the finite `values` under each column of `weights`.

    Here and below, `values` is (pairs,) or (pairs, proteins), and the result (resamples,) or (proteins, resamples).
    """
    return weighted_ratio(values, np.ones(values.shape), weights)


def weighted_ratio(values: Array, units: Array, weights: Array) -> Array:
    """The sum of the finite `values` over that of their `units`. One pass over the weights serves every protein."""
    terms = np.where(np.isfinite(values.T), [values.T, units.T], 0)
    sums = np.zeros((*terms.shape[:-1], weights.shape[1]))
    # Weights are widened to float64 a run at a time, and a run that stays in the CPU's cache is quickest.
    step = (1 << 16 if values.size < 8 * len(values) else 1 << 20) // weights.shape[1]
    for start in range(0, len(values), step):
        sums += terms[..., start : start + step] @ weights[start : start + step].astype(np.float64)
    return divide(sums[0], sums[1])


def shared_median(values: Array, weights: Array) -> Array:
    """`weighted_median`, remembered: the measured gaps are the same for every read-out."""
    if weights.shape[1] == 1:
        return weighted_median(values, weights)
    return _remembered_median(
        np.ascontiguousarray(values, np.float64).tobytes(), values.shape, _ByIdentity(weights)
    )


@dataclass(frozen=True)
class _ByIdentity:
    array: Array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.array is self.array


@lru_cache(maxsize=4)
def _remembered_median(raw: bytes, shape: tuple[int, ...], weights: _ByIdentity) -> Array:
    return weighted_median(np.frombuffer(raw).reshape(shape), weights.array)


def weighted_median(values: Array, weights: Array) -> Array:
    """np.median of the finite `values`, each repeated by its weight."""
    if values.ndim == 2:
        return np.array([weighted_median(column, weights) for column in values.T])
    if weights.shape[1] == 1:
        repeated = np.repeat(values, weights[:, 0] * np.isfinite(values))
        return np.array([np.median(repeated) if len(repeated) else np.nan])
    order = np.argsort(values)[: np.isfinite(values).sum()]
    if not len(order):
        return np.full(weights.shape[1], np.nan)
    # Sums over runs of sorted pairs locate the median; only its run is then walked.
    runs = [weights[rows].sum(0, dtype=np.uint16) for rows in blocks(order, RUN)]
    before = np.vstack([np.zeros_like(runs[0]), *runs]).cumsum(0, dtype=np.int32)
    total = before[-1]

    def value_at(rank: Array, columns: Array) -> Array:
        run = (before[1:-1, columns] < rank).sum(0)
        places = np.minimum(run * RUN + np.arange(RUN)[:, None], len(order) - 1)
        passed = weights[order[places], columns].cumsum(0, dtype=np.int32) + before[run, columns]
        return values[
            order[places[np.minimum((passed < rank).sum(0), RUN - 1), np.arange(len(columns))]]
        ]

    medians, even = (
        value_at((total + 1) // 2, np.arange(len(total))),
        np.flatnonzero(total % 2 == 0),
    )
    medians[even] = (medians[even] + value_at(total[even] // 2 + 1, even)) / 2
    return np.where(total > 0, medians, np.nan)


def divide(top: Array, bottom: Array) -> Array:
    """NaN where `bottom` is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)
