"""95% confidence intervals from the bootstrap resamples of `resamples.py`, by two recipes.

The `published` recipe is the source study's: a percentile interval that resamples only the first
group's cells. The `calibrated` recipe is a t-interval that allows for the cells of both groups and
for the training seeds, and can be made simultaneous over a family of statistics.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr, stdtrit

from .arrays import Array
from .resamples import BOTH_GROUPS, DRAWS, FIRST_GROUP, SECOND_GROUP, WHOLE_PAIRS, divide_or_nan
from .significance import CONFIDENCE, TAIL_PROBABILITY, compute_wilson_bounds

Interval = tuple[float, float]

UNKNOWN_INTERVAL = (np.nan, np.nan)
NORMAL_CRITICAL = 1.959964  # the 97.5th percentile of the standard normal distribution

# At or below these, a statistic counts as the same in every resample.
SMALLEST_STANDARD_ERROR = 1e-12
SMALLEST_VARIANCE_PRODUCT = 1e-15  # of a proportion's bootstrap variance and its binomial one


@dataclass(frozen=True)
class Statistic:
    """A statistic of pairs of cells, with all that its interval needs.

    Subtracting or dividing two of them does so in each resample, so the result is paired.
    """

    draws: Array  # its value on the data and then in each resample, as `resamples.py` orders them
    cells: float  # the effective number of cells behind it
    by_seed: Array = field(default_factory=lambda: np.zeros(1))  # its value for each training seed
    is_proportion: bool = False  # whether it is a proportion
    possible_range: Interval = (-np.inf, np.inf)  # the values that it can take

    def __sub__(self, other: "Statistic") -> "Statistic":
        lowest = self.possible_range[0] - other.possible_range[1]
        highest = self.possible_range[1] - other.possible_range[0]
        return Statistic(
            draws=self.draws - other.draws,
            cells=min(self.cells, other.cells),
            by_seed=self.by_seed - other.by_seed,
            possible_range=(lowest, highest),
        )

    def __truediv__(self, other: "Statistic") -> "Statistic":
        return Statistic(
            draws=divide_or_nan(self.draws, other.draws),
            cells=min(self.cells, other.cells),
            by_seed=divide_or_nan(self.by_seed, other.by_seed),
        )

    @property
    def value(self) -> float:
        return float(self.draws[0])

    @cached_property
    def is_defined(self) -> bool:
        """Says whether the value exists, and does in enough resamples to give an interval."""
        is_undefined = ~np.isfinite(self.draws)
        undefined_count = max(is_undefined[FIRST_GROUP].sum(), is_undefined[SECOND_GROUP].sum())
        return bool(
            undefined_count <= TAIL_PROBABILITY * DRAWS
            and not is_undefined[0]
            and np.isfinite(self.by_seed).all()
            and self.cells > 1
        )

    @cached_property
    def variance_and_degrees_of_freedom(self) -> tuple[float, float]:
        """Gives the variance from cells and training seeds together, and its degrees of freedom.

        Pairs are clustered in two ways, by their first cell and by their second. The two-way
        cluster-robust variance (Cameron, Gelbach and Miller) is V(first) + V(second) - V(pairs),
        and is kept at least as large as either one-way variance. The degrees of freedom of its sum
        with the seeds' variance are Welch-Satterthwaite's.
        """
        by_first = np.nanvar(self.draws[FIRST_GROUP], ddof=1)
        by_second = np.nanvar(self.draws[SECOND_GROUP], ddof=1)
        by_pairs = np.nanvar(self.draws[WHOLE_PAIRS], ddof=1)
        two_way = float(max(by_first + by_second - by_pairs, by_first, by_second))
        cell_variance = two_way * self.cells / (self.cells - 1)

        seed_count = len(self.by_seed)
        seed_variance = 0.0
        if seed_count > 1:
            seed_variance = float(np.var(self.by_seed, ddof=1)) / seed_count

        variance = cell_variance + seed_variance
        cell_term = cell_variance**2 / (self.cells - 1)
        seed_term = seed_variance**2 / max(seed_count - 1, 1)
        if cell_term + seed_term == 0:
            return variance, self.cells - 1
        return variance, variance**2 / (cell_term + seed_term)


def compute_published_interval(statistic: Statistic) -> Interval:
    """Gives the percentile interval over resamples of the first group's cells alone."""
    if not statistic.is_defined:
        return UNKNOWN_INTERVAL
    low, high = np.nanpercentile(statistic.draws[FIRST_GROUP], [2.5, 97.5])
    return float(low), float(high)


def compute_calibrated_interval(
    statistic: Statistic, critical: float = NORMAL_CRITICAL
) -> Interval:
    """Gives Student's t-interval, or Wilson's interval for a proportion.

    It is pointwise by default, and simultaneous if `critical` is its family's critical value. That
    value is on the normal scale, and becomes the t quantile with the same tail probability.
    """
    if not statistic.is_defined:
        return UNKNOWN_INTERVAL

    value = statistic.value
    variance, degrees_of_freedom = statistic.variance_and_degrees_of_freedom
    t_quantile = float(-stdtrit(degrees_of_freedom, ndtr(-critical)))

    if not statistic.is_proportion:
        half_width = t_quantile * variance**0.5
        lowest, highest = statistic.possible_range
        return max(value - half_width, lowest), min(value + half_width, highest)

    # Wilson's interval stays within [0, 1], and keeps a width when every pair agrees.
    binomial_variance = value * (1 - value)
    if variance * binomial_variance > SMALLEST_VARIANCE_PRODUCT:
        inverse_trials = variance / binomial_variance
    else:
        inverse_trials = 1 / statistic.cells
    return compute_wilson_bounds(value, t_quantile**2 * inverse_trials)


def compute_critical_value(family: Sequence[Statistic]) -> float:
    """Gives the standard errors, on the normal scale, that cover a whole family 95 times in 100.

    This is the max-t method: the 95th percentile of the largest standardised deviation in the
    family, over the resamples of both groups' cells. It is never below the pointwise value.
    """
    draws = np.array([member.draws[BOTH_GROUPS] for member in family if member.is_defined])
    if len(draws) == 0:
        return NORMAL_CRITICAL

    deviations = np.nan_to_num(draws - np.nanmean(draws, axis=1, keepdims=True))
    standard_errors = deviations.std(axis=1)
    is_varying = standard_errors > SMALLEST_STANDARD_ERROR
    if is_varying.sum() < 2:
        return NORMAL_CRITICAL

    standardised = deviations[is_varying] / standard_errors[is_varying, None]
    largest = np.abs(standardised).max(axis=0)
    return max(float(np.quantile(largest, CONFIDENCE)), NORMAL_CRITICAL)
