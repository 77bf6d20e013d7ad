"""Whether labels mark a real difference in the RNA. Clusters can cut through noise, which no model should keep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ...probes.arrays import Array, subsample, unit_rows
from ...probes.components import column_sums
from ...probes.feature_maps import standardise
from ...probes.sample import Sample, centre_within, orthonormal_basis
from ...reading.cells import Rna

FEWEST_EXPRESSING = 10  # cells, for a gene to be tested
MOST_CELLS = 4000
SIGNATURE_FOLDS = 5
GENES_EVIDENCE = 2.0  # standard errors that a gene must pass to be in a signature
SURE = 3.5  # standard errors of a correlation
# A real label makes the halves agree as much as both go with it, and a cluster of noise about a third as much.
LEAST_REPEAT = 0.7


@dataclass(frozen=True)
class Reproducibility:
    """For each label: how well the RNA tells it, and how well its signatures in two halves of the counts agree."""

    tells: Array  # a correlation in each half, as their geometric mean
    agree: Array
    cells: int

    @property
    def evidence(self) -> Array:
        """That the RNA tells it, in standard errors."""
        return self.tells * np.sqrt(self.cells)

    @property
    def is_told(self) -> Array:
        return self.evidence > SURE

    @property
    def does_repeat(self) -> Array:
        is_shown = self.agree * np.sqrt(self.cells) > SURE
        return self.is_told & is_shown & (self.agree > LEAST_REPEAT * self.tells**2)


def split_counts(counts: Any, has_umis: bool) -> list[Any]:
    """Two tables with the same biology and independent noise: each molecule goes to one at random.

    Other values cannot be split, so each half gets every other gene. Reads are among those: both halves would have
    reads of the same molecule, and the noise of its amplification would repeat as biology does.
    """
    if not has_umis:
        return [csr_array(counts * (np.arange(counts.shape[1]) % 2 == half)) for half in (0, 1)]
    whole = counts.rint()  # a correction for ambient RNA leaves fractions
    first = whole.copy()
    first.data = (
        np.random.default_rng(0).binomial(whole.data.astype(np.int64), 0.5).astype(np.float32)
    )
    return [first, whole - first]


def sequencing_depths(counts: Any, has_umis: bool) -> Array:
    return np.log1p(counts.sum(1) if has_umis else (counts > 0).sum(1))


def make_depth_remover(depths: Array, batches: Array) -> Callable[[Array], Array]:
    """A function that takes each batch's mean off a table, and any curve in the depth of sequencing.

    Both halves share that depth, and it is no biology.
    """
    curves = orthonormal_basis(standardise(depths[:, None]) ** np.arange(1, 4), batches)

    def beyond_depth(values: Array) -> Array:
        within = centre_within(values, batches, values.dtype)
        ours = curves.astype(values.dtype)
        within -= ours @ (ours.T @ within)
        return within

    return beyond_depth


def measure_reproducibility(
    rna: Rna, labels: Array, sample: Sample, most_cells: int = MOST_CELLS
) -> Reproducibility:
    """`labels` is 1 or 0, with a row for each cell of the sample. A cell's signature is fitted on other cells."""
    cells = subsample(np.flatnonzero(np.isfinite(labels).all(1)), most_cells)
    rows, batches = sample.rows[cells], sample.batches[cells]
    if len(rows) < 2 * SIGNATURE_FOLDS:
        return Reproducibility(np.zeros(labels.shape[1]), np.zeros(labels.shape[1]), len(rows))
    counts = rna.counts.rows(rows)
    beyond_depth = make_depth_remover(sequencing_depths(counts, rna.has_umis), batches)
    labels, logs = beyond_depth(labels[cells].astype(float)), rna.logged(counts)
    halves = [rna.logged(half) for half in split_counts(counts, rna.has_umis)]
    signatures = [np.zeros_like(labels), np.zeros_like(labels)]
    for fold in range(SIGNATURE_FOLDS):
        is_left_out = np.arange(len(rows)) % SIGNATURE_FOLDS == fold
        weights = _weights(
            logs[~is_left_out], centre_within(labels[~is_left_out], batches[~is_left_out])
        )
        for signature, half in zip(signatures, halves, strict=True):
            read = half[is_left_out] @ weights
            signature[is_left_out] = read - read.mean(
                0
            )  # each fold's signature has a level of its own
    labels, first, second = (unit_rows(beyond_depth(table).T) for table in (labels, *signatures))
    tells = np.sqrt(np.prod([np.maximum((labels * half).sum(1), 0) for half in (first, second)], 0))
    return Reproducibility(tells, (first * second).sum(1), len(rows))


def _weights(logs: Any, labels: Array) -> Array:
    """(genes, labels), as in shrunken centroids: a gene counts by its evidence beyond what chance often gives."""
    means, squares = column_sums(logs) / logs.shape[0]
    spreads = np.sqrt(np.maximum(squares - means**2, 1e-12))[:, None]
    evidence = (
        (logs.T @ labels.astype(np.float32))
        / spreads
        / np.maximum(np.linalg.norm(labels, axis=0), 1e-12)
    )
    beyond = np.square(np.maximum(np.abs(evidence) - GENES_EVIDENCE, 0))
    is_expressed = (
        np.bincount(logs.indices[logs.data != 0], minlength=logs.shape[1])[:, None]
        >= FEWEST_EXPRESSING
    )
    return (np.sign(evidence) * beyond * is_expressed / spreads).astype(np.float32)
