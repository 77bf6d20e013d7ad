"""Genes that differ between conditions, with the donor as the unit."""

from typing import Any

import numpy as np
from scipy.special import fdtrc

from .arrays import Array
from .sample import centre_within
from .significance import count_discoveries

PRIOR_DONORS = 4  # how far a gene's variance between donors is pulled towards that of genes like it
FEWEST_EXPRESSING = 0.1  # of the cells


def differing_genes(logs: Any, donors: Array, conditions: Array, rate: float) -> int:
    """How many, by a moderated F-test of the donors' means at this false discovery `rate`.

    `logs` is CSR. `donors` and `conditions` are each cell's codes from 0, and a donor has one condition.
    """
    is_expressed = np.bincount(logs.indices, minlength=logs.shape[1]) > FEWEST_EXPRESSING * len(
        donors
    )
    values = logs[:, np.flatnonzero(is_expressed)].toarray()
    of_cells = np.square(centre_within(values, donors)).mean(0) + 1e-9
    firsts = np.unique(donors, return_index=True)[1]
    means, of_donors = (values - centre_within(values, donors))[firsts], conditions[firsts]

    kinds = of_donors.max() + 1
    freedom, within = len(means) - kinds, np.square(centre_within(means, of_donors)).sum(0)
    between = np.square(means - means.mean(0)).sum(0) - within
    usual = of_cells * np.mean(within / of_cells) / freedom
    variances = (within + PRIOR_DONORS * usual) / (freedom + PRIOR_DONORS)
    p_values = fdtrc(
        kinds - 1, freedom + PRIOR_DONORS, np.maximum(between, 0) / (kinds - 1) / variances
    )
    return count_discoveries(p_values, rate)
