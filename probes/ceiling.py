"""What a perfect read-out would score, given the counting noise in the measured gaps."""

from collections.abc import Callable

import numpy as np

from .arrays import Array
from .targets import clr

SPLITS = 20
SPLITS_A_CELL = 4


def split_molecules(counts: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each molecule goes to one of two halves, which are then independent measurements of the cell. NaN stays."""
    half = rng.binomial(np.nan_to_num(counts).astype(np.int64), 0.5) + counts % 1 / 2
    return half, counts - half


def noise_ceiling(
    counts: Array, to_gaps: Callable[[Array], Array], seed: int
) -> tuple[Array, Array]:
    """Gap ratio and skill (proteins,) of the true gaps against the measured ones.

    `to_gaps` takes (cells, antibodies) counts to gaps (pairs, proteins). Half of each count, doubled, is the
    same cell with twice the counting noise; the step from once to twice the noise is then taken back to none.
    """
    rng, measured = np.random.default_rng(seed), to_gaps(counts)
    noisier = np.stack(
        [to_gaps(2 * half) for _ in range(SPLITS) for half in split_molecules(counts, rng)]
    )
    ratios, skills = np.full((2, measured.shape[1]), np.nan)
    for column, known in enumerate(np.isfinite(measured).T):
        once, twice = measured[known, column], noisier[:, known, column]
        if known.any() and (median := np.median(np.abs(once))) > 0:
            ratios[column] = np.sqrt(max(2 - (np.median(np.abs(twice)) / median) ** 2, 0))
            skills[column] = max(1 - np.mean((twice - once) ** 2) / np.mean(once**2), 0)
    # Where noise is most of the gap, the step back to none is too long to trust a median with.
    return np.where(skills >= 0.5, ratios, np.nan), skills


def counting_variance(counts: Array) -> Array:
    """What counting adds to the variance of each CLR value (cells, antibodies), from random halves of each count."""
    rng, squares = np.random.default_rng(0), np.zeros(counts.shape)
    for _ in range(SPLITS_A_CELL):
        one, other = split_molecules(counts, rng)
        # Each half, doubled, has twice the cell's noise, and so their difference has four times.
        squares += np.square(clr(2 * one) - clr(2 * other)) / 4
    return squares / SPLITS_A_CELL
