"""From standard errors to intervals and discoveries."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

from .arrays import Array

NARROWEST = 0.01  # half-width; readers that are chosen a little differently move a share by as much


def critical_t(freedom: float, family: int = 1) -> float:
    """Standard errors that cover all of a family 95 times in 100, by Student's t and Šidák's bound."""
    return float(stdtrit(max(freedom, 1), (1 + 0.95 ** (1 / family)) / 2))


def half_width(error: float, freedom: float, family: int = 1) -> float:
    return max(critical_t(freedom, family) * error, NARROWEST)


def discovery_thresholds(excesses: Array, errors: Array, freedoms: Array, others: int = 0) -> Array:
    """For each of many tests, the standard errors that its excess must pass, by Benjamini and Hochberg's rule.

    Intervals of that width are two-sided at 5% of the discoveries, so each side has half of the rate.
    So many `others` count as tests that found nothing.
    """
    p_values = np.r_[stdtr(freedoms, -excesses / np.maximum(errors, 1e-12)), np.ones(others)]
    return -stdtrit(
        freedoms, 0.025 * max(count_discoveries(p_values, 0.025), 1) / max(len(p_values), 1)
    )


def adjust_p_values(p_values: Array) -> Array:
    """Gives the least false discovery rate at which each test is a discovery, by Benjamini and Hochberg's rule."""
    from scipy.stats import (
        false_discovery_control,  # which takes half a second, and which a warm run does not need
    )

    return false_discovery_control(np.nan_to_num(p_values, nan=1))


def count_discoveries(p_values: Array, rate: float) -> int:
    return int(np.sum(adjust_p_values(p_values) <= rate))


def false_discovery_rates(evidence: Array, freedom: float) -> Array:
    """Adjusts two-sided t-tests, which are given by their size in standard errors."""
    return adjust_p_values(2 * stdtr(max(freedom, 1), -evidence.astype(np.float64)))


def wilson(share: float, shrinkage: float) -> tuple[float, float]:
    """Gives Wilson's interval. `shrinkage` is the squared critical value over the effective number of trials."""
    centre = share + shrinkage / 2
    half = (shrinkage * share * (1 - share) + shrinkage**2 / 4) ** 0.5
    return max((centre - half) / (1 + shrinkage), 0.0), min((centre + half) / (1 + shrinkage), 1.0)


def wilson_interval(share: float, variance: float, weights: Array) -> tuple[float, float]:
    """Gives Wilson's interval for a weighted mean of values between 0 and 1.

    A share near either end rests on a few cells, so its own variance is no guide to how far it could move inwards.
    """
    binomial_variance = share * (1 - share)
    if variance > 0 and binomial_variance > 0:
        effective_trials = binomial_variance / variance
    else:
        effective_trials = 1 / float(weights @ weights)
    return wilson(share, critical_t(len(weights) - 1) ** 2 / effective_trials)


def welch_satterthwaite(errors: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Joins independent standard errors, each with its degrees of freedom, into one with its own."""
    variance = sum(error**2 for error, _ in errors)
    spread = sum(error**4 / freedom for error, freedom in errors if error)
    freedom = variance**2 / spread if spread else 1
    return math.sqrt(variance), freedom
