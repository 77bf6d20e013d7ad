"""95% intervals from resampled statistics, by the `published` and the `calibrated` recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr, stdtrit

from .arrays import Array
from .resamples import BOTH, DRAWS, FIRST, PAIRS, SECOND, divide
from .significance import wilson

Interval = tuple[float, float]
UNKNOWN = (np.nan, np.nan)
NORMAL_CRITICAL = 1.959964


@dataclass(frozen=True)
class Statistic:
    """One row of draws (see `resamples`), the effective cells behind it, and its value for each seed."""

    draws: Array
    cells: float
    by_seed: Array = field(default_factory=lambda: np.zeros(1))
    is_share: bool = False
    possible: Interval = (-np.inf, np.inf)

    def __sub__(self, other: "Statistic") -> "Statistic":
        possible = self.possible[0] - other.possible[1], self.possible[1] - other.possible[0]
        cells = min(self.cells, other.cells)
        return Statistic(
            self.draws - other.draws, cells, self.by_seed - other.by_seed, possible=possible
        )

    def __truediv__(self, other: "Statistic") -> "Statistic":
        cells = min(self.cells, other.cells)
        return Statistic(
            divide(self.draws, other.draws), cells, divide(self.by_seed, other.by_seed)
        )

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @cached_property
    def is_defined(self) -> bool:
        """Whether the value exists, and does in enough resamples to place the ends of an interval."""
        undefined = ~np.isfinite(self.draws)
        rare = max(undefined[FIRST].sum(), undefined[SECOND].sum()) <= 0.025 * DRAWS
        return bool(
            rare and not undefined[0] and np.isfinite(self.by_seed).all() and self.cells > 1
        )

    @cached_property
    def variance_and_freedom(self) -> tuple[float, float]:
        """Two-way clustered variance plus the training seeds', with Welch's degrees of freedom."""
        first, second, pairs = (
            np.nanvar(self.draws[part], ddof=1) for part in (FIRST, SECOND, PAIRS)
        )
        of_cells = float(max(first + second - pairs, first, second)) * self.cells / (self.cells - 1)
        seeds = len(self.by_seed)
        of_seeds = float(np.var(self.by_seed, ddof=1)) / seeds if seeds > 1 else 0.0
        spread = of_cells**2 / (self.cells - 1) + of_seeds**2 / max(seeds - 1, 1)
        return of_cells + of_seeds, (
            of_cells + of_seeds
        ) ** 2 / spread if spread else self.cells - 1


def published_interval(statistic: Statistic) -> Interval:
    """Percentiles over resamples of the first group's cells alone."""
    if not statistic.is_defined:
        return UNKNOWN
    low, high = np.nanpercentile(statistic.draws[FIRST], [2.5, 97.5])
    return float(low), float(high)


def critical_value(family: Sequence[Statistic]) -> float:
    """How many standard errors, on the normal scale, cover a whole family 95 times in 100."""
    draws = np.array([member.draws[BOTH] for member in family if member.is_defined]).reshape(
        -1, DRAWS
    )
    deviations = np.nan_to_num(draws - np.nanmean(draws, 1, keepdims=True)) if len(draws) else draws
    spreads = deviations.std(1)
    varying = spreads > 1e-12
    if varying.sum() < 2:
        return NORMAL_CRITICAL
    largest = np.abs(deviations[varying] / spreads[varying, None]).max(0)
    return max(float(np.quantile(largest, 0.95)), NORMAL_CRITICAL)


def calibrated_interval(statistic: Statistic, critical: float = NORMAL_CRITICAL) -> Interval:
    """Pointwise by default; simultaneous with its family's `critical_value`."""
    if not statistic.is_defined:
        return UNKNOWN
    value, (variance, freedom) = statistic.value, statistic.variance_and_freedom
    errors = float(-stdtrit(freedom, ndtr(-critical)))
    if not statistic.is_share:
        least, most = statistic.possible
        return max(value - errors * variance**0.5, least), min(value + errors * variance**0.5, most)
    # Wilson's interval, which stays in [0, 1] and keeps a width when every pair agrees.
    binomial = value * (1 - value)
    pull = errors**2 * (variance / binomial if variance * binomial > 1e-15 else 1 / statistic.cells)
    return wilson(value, pull)
