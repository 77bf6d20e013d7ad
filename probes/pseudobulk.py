"""Differential expression between conditions on pseudobulks, so that the donor is the unit."""

from typing import Any

import numpy as np
from scipy.special import fdtrc

from .arrays import Array
from .sample import centre_within
from .significance import count_discoveries

# The weight of the prior, which says how far a gene's variance between donors is shrunk towards
# that of genes like it.
PRIOR_DEGREES_OF_FREEDOM = 4

LEAST_DETECTION_RATE = 0.1  # a gene is tested only if more than this share of the cells have it
SMALLEST_VARIANCE = 1e-9  # keeps a constant gene from dividing by zero


def count_differing_genes(logs: Any, donors: Array, conditions: Array, rate: float) -> int:
    """Counts the genes that differ between conditions, at the false discovery `rate`.

    `logs` is a (cells, genes) CSR matrix. `donors` and `conditions` are each cell's codes from 0,
    and a donor has only one condition.

    Each gene gets a one-way analysis of variance of the donors' means, with a moderated F-test as
    in limma. With d residual degrees of freedom and a prior of d₀, the residual variance s² becomes
    (d s² + d₀ s₀²) / (d + d₀). The prior s₀² is the gene's variance between the cells of a donor,
    times the mean ratio over all genes of s² to that variance.
    """
    detections = np.bincount(logs.indices, minlength=logs.shape[1])
    is_tested = detections > LEAST_DETECTION_RATE * len(donors)
    values = logs[:, np.flatnonzero(is_tested)].toarray()
    cell_variances = np.square(centre_within(values, donors)).mean(axis=0) + SMALLEST_VARIANCE

    # A cell's value less its deviation from its donor's mean is that mean.
    _, first_cells = np.unique(donors, return_index=True)
    donor_means = (values - centre_within(values, donors))[first_cells]
    donor_conditions = conditions[first_cells]

    condition_count = donor_conditions.max() + 1
    between_degrees = condition_count - 1
    residual_degrees = len(donor_means) - condition_count

    # These three are sums of squares.
    total = np.square(donor_means - donor_means.mean(axis=0)).sum(axis=0)
    residual = np.square(centre_within(donor_means, donor_conditions)).sum(axis=0)
    between = np.maximum(total - residual, 0)

    prior_variances = cell_variances * np.mean(residual / cell_variances) / residual_degrees
    moderated_degrees = residual_degrees + PRIOR_DEGREES_OF_FREEDOM
    variances = (residual + PRIOR_DEGREES_OF_FREEDOM * prior_variances) / moderated_degrees

    f_statistics = between / between_degrees / variances
    p_values = fdtrc(between_degrees, moderated_degrees, f_statistics)
    return count_discoveries(p_values, rate)
