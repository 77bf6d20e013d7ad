"""Estimates counting noise by count splitting, and the best score that this noise allows.

If each molecule goes at random to one of two parts, the parts of a Poisson count are independent
measurements of the same cell. Either part, doubled, has the cell's expected counts and twice the
variance of its counting noise. A gap is the difference in a protein between two cells of a pair.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Array
from .targets import compute_clr

SPLITS_FOR_THE_CEILING = 20
SPLITS_FOR_THE_VARIANCE = 4

# Below this skill, noise is most of a gap, and a median cannot be trusted to extrapolate so far.
LEAST_SKILL_FOR_A_GAP_RATIO = 0.5


def estimate_noise_ceiling(
    counts: Array, to_gaps: Callable[[Array], Array], seed: int
) -> tuple[Array, Array]:
    """Estimates the gap ratio and the skill that the true gaps would score on the measured ones.

    `to_gaps` turns (cells, antibodies) counts into (pairs, proteins) gaps, and both results are
    (proteins,). The metrics are those of `metrics.py`.

    The measured gaps d₁ have the counting noise once, and the gaps d₂ of doubled count splits have
    it twice. Extrapolating linearly to no noise, as in simulation-extrapolation (SIMEX), gives

        gap ratio = √(2 - (median |d₂| / median |d₁|)²)
        skill     = 1 - mean (d₂ - d₁)² / mean d₁²
    """
    rng = np.random.default_rng(seed)
    measured_gaps = to_gaps(counts)
    noisier_gaps = _simulate_noisier_gaps(counts, to_gaps, rng)

    proteins = measured_gaps.shape[1]
    gap_ratios = np.full(proteins, np.nan)
    skills = np.full(proteins, np.nan)
    for protein, is_measured in enumerate(np.isfinite(measured_gaps).T):
        if not is_measured.any():
            continue
        measured = measured_gaps[is_measured, protein]
        noisier = noisier_gaps[:, is_measured, protein]

        median_gap = np.median(np.abs(measured))
        if median_gap > 0:
            inflation = np.median(np.abs(noisier)) / median_gap
            gap_ratios[protein] = np.sqrt(max(2 - inflation**2, 0))
            noise_variance = np.mean((noisier - measured) ** 2)
            skills[protein] = max(1 - noise_variance / np.mean(measured**2), 0)

    return np.where(skills >= LEAST_SKILL_FOR_A_GAP_RATIO, gap_ratios, np.nan), skills


def estimate_counting_variance(counts: Array) -> Array:
    """Estimates the variance that counting adds to each CLR value, as (cells, antibodies)."""
    rng = np.random.default_rng(0)
    summed_variances = np.zeros(counts.shape)
    for _ in range(SPLITS_FOR_THE_VARIANCE):
        first, second = _split_counts(counts, rng)
        # Each part, doubled, has twice the cell's noise, so their difference has four times.
        summed_variances += np.square(compute_clr(2 * first) - compute_clr(2 * second)) / 4
    return summed_variances / SPLITS_FOR_THE_VARIANCE


def _simulate_noisier_gaps(
    counts: Array, to_gaps: Callable[[Array], Array], rng: np.random.Generator
) -> Array:
    """Gives (replicates, pairs, proteins) gaps with twice the counting noise."""
    replicates = []
    for _ in range(SPLITS_FOR_THE_CEILING):
        replicates.extend(to_gaps(2 * part) for part in _split_counts(counts, rng))
    return np.stack(replicates)


def _split_counts(counts: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Splits each count in two by a binomial draw. A fraction is shared equally, and NaN stays."""
    first = rng.binomial(np.nan_to_num(counts).astype(np.int64), p=0.5) + counts % 1 / 2
    return first, counts - first
