"""How steps read each other's results."""

from typing import Any

import numpy as np

from ...probes.arrays import Array, Fold

Result = Any  # a job, or a part of one: its values are read by name
Fits = list[list[Result]]  # by fold, then by training seed
Values = dict[str, Any]


def fold_of(task: Result) -> Fold:
    return Fold(task["train"], task["validation"], task["test"])


def count_rows(rna: Result, rows: Array) -> Any:
    """The CSR counts of some cells, without reading the rest."""
    from scipy.sparse import csr_array

    pointers = rna["indptr"]
    starts, lengths = pointers[rows], pointers[rows + 1] - pointers[rows]
    ends = np.cumsum(lengths)
    places = np.arange(lengths.sum()) + np.repeat(starts - ends + lengths, lengths)
    stored = rna["data"][places], rna["indices"][places], np.r_[0, ends].astype(np.int32)
    return csr_array(stored, shape=(len(rows), len(rna["symbols"])))


def pooled(fits: Fits, cells: int, clip: bool = True) -> Array:
    """Every fold's test predictions, (seeds, cells, columns); NaN for a cell that none predicts."""
    values = np.full((len(fits[0]), cells, fits[0][0]["test"].shape[1]), np.nan)
    for fold in fits:
        for seed, fit in enumerate(fold):
            values[seed, fit["rows"]] = fit["test"]
    return np.clip(values, 0, 1) if clip else values
