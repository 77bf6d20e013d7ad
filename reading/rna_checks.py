"""Signs that RNA is not what it would be taken for: of several scales, corrected for batches, or reads without UMIs."""

from typing import Any

import numpy as np

from ..probes.arrays import Array, thinned
from ..study.errors import StudyError
from .rna_scales import SMALLEST_BATCH, STRAYS, Form

CELLS_CHECKED = 1000
GENES_CHECKED = 500
RARE = 0.3  # of the cells, in which a gene is detected
MOST_MOLECULES = 15  # of a rare gene in a cell; with UMIs it is mostly 1, and up to 10 in a deep targeted panel
SHARE_OF_READS = 0.1  # of the cells
STORE_THE_COUNTS = 'Store the uncorrected counts or their logs in layers["counts"].'


def require_one_scale(place: str, forms: Array) -> None:
    """Stops if some cells give counts, and the values of the others could not be set beside theirs."""
    is_negative, gives_counts = forms == Form.NEGATIVE, (forms > Form.EMPTY) & (forms < Form.UNKNOWN)
    if is_negative.any() and gives_counts.mean() > STRAYS:
        raise StudyError(
            f"The RNA in {place} has negative values in {is_negative.sum():,} cells, and counts or their logs in "
            f"{gives_counts.sum():,}. So it was corrected for batches or scaled in part, and cannot show what an "
            f'embedding loses. {STORE_THE_COUNTS} To use it all the same, set data.counts = "{place}".'
        )
    is_linear = gives_counts & ~np.isin(forms, [Form.LOGGED, Form.ROUGHLY_LOGGED])
    if is_linear.mean() > STRAYS:
        raise StudyError(
            f"The RNA in {place} is on two scales: {is_linear.sum():,} cells have counts, and "
            f"{(forms >= Form.UNKNOWN).sum():,} have logs or other values from which no counts can be worked back. "
            f"{STORE_THE_COUNTS}"
        )


def require_uncorrected(place: str, sample: Any, batches: Array) -> None:
    """Stops if the value that stands for "not detected" differs between batches, as ComBat and its like leave it.

    That value is a gene's lowest, and many cells share it. Scaling moves it alike in all batches.
    """
    values = sample[:, thinned(np.arange(sample.shape[1]), GENES_CHECKED)].toarray()
    floors = []
    for batch in np.flatnonzero(np.bincount(batches) >= SMALLEST_BATCH):
        of_batch = values[batches == batch]
        lowest = of_batch.min(0)
        floors.append(np.where((of_batch == lowest).mean(0) > 0.1, lowest, np.nan))
    if len(floors) < 2:
        return
    differs = np.fmax.reduce(floors) > np.fmin.reduce(floors)
    if differs.mean() > 0.5:
        raise StudyError(
            f"The RNA in {place} was corrected or scaled for each batch: a gene that is not detected has another value "
            f"in each. So it cannot show what an embedding loses. {STORE_THE_COUNTS} To use it all the same, set "
            f'data.counts = "{place}".'
        )


def are_reads(counts: Any) -> bool:
    """Whether many of these cells count reads and not molecules, as Smart-seq2 does.

    A cell that has a rarely detected gene mostly has one molecule of it, and amplification makes many reads of each.
    """
    detected = np.bincount(counts.indices, minlength=counts.shape[1])
    rarest_tenth = np.quantile(detected, 0.1)  # for a file that keeps only common genes
    of_rare_genes = counts[:, detected <= max(RARE * counts.shape[0], rarest_tenth)]
    rare = np.diff(of_rare_genes.indptr)
    high = (of_rare_genes > MOST_MOLECULES).sum(1)
    return bool(np.mean((rare >= 5) & (2 * high > rare)) > SHARE_OF_READS)
