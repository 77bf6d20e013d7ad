"""From standard errors to 95% confidence intervals and false discovery rates."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from .arrays import Array

CONFIDENCE = 0.95
TAIL_PROBABILITY = 0.025  # on each side of an interval

# No interval has a smaller half-width. Regressions that are chosen a little differently would move
# a share of the variance by as much.
SMALLEST_HALF_WIDTH = 0.01

ROUNDING_ERROR = 1e-9
SMALLEST_STANDARD_ERROR = 1e-12  # keeps a t-statistic finite


def compute_critical_t(degrees_of_freedom: float, family_size: int = 1) -> float:
    """Gives the standard errors within which a whole family is covered 95 times in 100.

    This is a two-sided quantile of Student's t. By Šidák's correction, each of m intervals has the
    confidence 0.95^(1/m).
    """
    confidence = CONFIDENCE ** (1 / family_size)
    return float(stdtrit(max(degrees_of_freedom, 1), (1 + confidence) / 2))


def compute_half_width(
    standard_error: float, degrees_of_freedom: float, family_size: int = 1
) -> float:
    """Gives the half-width of a 95% t-interval, which is never below a fixed least width."""
    return max(
        compute_critical_t(degrees_of_freedom, family_size) * standard_error, SMALLEST_HALF_WIDTH
    )


def combine_standard_errors(components: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Gives the standard error of a sum of independent terms, and its degrees of freedom.

    Each component is a standard error s with its degrees of freedom d. By the Welch-Satterthwaite
    equation, the sum has (Σs²)² / Σ(s⁴ / d) degrees of freedom.
    """
    variance = sum(error**2 for error, _ in components)
    denominator = sum(error**4 / degrees for error, degrees in components if error)
    degrees_of_freedom = variance**2 / denominator if denominator else 1
    return math.sqrt(variance), degrees_of_freedom


def compute_wilson_interval(
    proportion: float, variance: float, weights: Array
) -> tuple[float, float]:
    """Gives Wilson's interval for a weighted mean of values between 0 and 1.

    A proportion near either end rests on a few cells, so its own variance is no guide to how far it
    could move inwards. The effective number of trials is that of a binomial with this `variance`.
    Where there is none, it is Kish's effective size of the `weights`, which sum to 1.
    """
    binomial_variance = proportion * (1 - proportion)
    # Weights that sum to 1 only within rounding can leave a perfect score just short of 1.
    if variance > 0 and binomial_variance > ROUNDING_ERROR:
        effective_trials = binomial_variance / variance
    else:
        effective_trials = 1 / float(weights @ weights)

    critical = compute_critical_t(len(weights) - 1)
    return compute_wilson_bounds(proportion, critical**2 / effective_trials)


def compute_wilson_bounds(proportion: float, shrinkage: float) -> tuple[float, float]:
    """Gives the ends of Wilson's score interval for a proportion p.

    `shrinkage` (c) is the squared critical value over the effective number of trials. The ends are

        (p + c/2 ± √(c p (1 - p) + c²/4)) / (1 + c)
    """
    centre = proportion + shrinkage / 2
    margin = (shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) ** 0.5
    low = (centre - margin) / (1 + shrinkage)
    high = (centre + margin) / (1 + shrinkage)
    return max(low, 0.0), min(high, 1.0)


def adjust_p_values(p_values: Array) -> Array:
    """Gives the Benjamini-Hochberg adjusted p-values. A NaN counts as a p-value of 1.

    Each is the least false discovery rate at which its test is a discovery.
    """
    # scipy.stats takes half a second to import, and a run from the cache does not need it.
    from scipy.stats import false_discovery_control

    return false_discovery_control(np.nan_to_num(p_values, nan=1))


def count_discoveries(p_values: Array, rate: float) -> int:
    """Counts the tests that Benjamini-Hochberg rejects at the false discovery `rate`."""
    return int(np.sum(adjust_p_values(p_values) <= rate))


def compute_false_discovery_rates(t_statistics: Array, degrees_of_freedom: float) -> Array:
    """Gives the adjusted p-values of two-sided t-tests, from the absolute t-statistics."""
    p_values = 2 * stdtr(max(degrees_of_freedom, 1), -t_statistics.astype(np.float64))
    return adjust_p_values(p_values)


def compute_discovery_thresholds(
    excesses: Array, standard_errors: Array, degrees_of_freedom: Array, untested_count: int = 0
) -> Array:
    """Gives, for each of many t-tests, the standard errors by which its excess must be above 0.

    If Benjamini-Hochberg makes R discoveries in m tests, it rejects at the level rate · R / m.
    Intervals of these widths are two-sided at a false discovery rate of 5%, so each side has half
    of that rate. `untested_count` more tests are counted in m, as having found nothing.
    """
    t_statistics = excesses / np.maximum(standard_errors, SMALLEST_STANDARD_ERROR)
    p_values = np.r_[stdtr(degrees_of_freedom, -t_statistics), np.ones(untested_count)]

    discoveries = count_discoveries(p_values, TAIL_PROBABILITY)
    level = TAIL_PROBABILITY * max(discoveries, 1) / max(len(p_values), 1)
    return -stdtrit(degrees_of_freedom, level)
