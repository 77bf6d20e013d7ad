"""Tests by count splitting whether labels mark a real difference in the RNA.

Clustering divides cells even where they differ only by counting noise. A good model drops that
noise, so it must not be blamed for losing such labels.

Count splitting deals each molecule at random to one of two halves, which then have the same
biology and independent noise. We fit a signature for each label, which is a weighted sum of genes,
and score every cell on it in both halves. If the label is real, the two scores correlate. If it
was cut out of noise, each score still correlates with the label, but far less with the other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ...probes.arrays import Array, normalise_rows, subsample
from ...probes.components import compute_column_sums
from ...probes.feature_maps import standardise
from ...probes.sample import Sample, centre_within, find_orthonormal_basis
from ...reading.cells import Rna

MOST_CELLS = 4000
SIGNATURE_FOLDS = 5
FEWEST_EXPRESSING_CELLS = 10  # cells, for a gene to be tested at all
CRITICAL_Z_OF_A_GENE = 2.0  # the z-score that a gene must pass to be in a signature
CRITICAL_Z = 3.5  # the z-score above which a correlation is taken to be real

# If each half's score has the correlation r with a real label, the two scores have a correlation
# of r² with each other. For a cluster of noise it is about a third of that. We ask for this share.
LEAST_SHARE_OF_EXPECTED_CORRELATION = 0.7


@dataclass(frozen=True)
class Reproducibility:
    """The result of count splitting. Each array has one value for each label."""

    # Between the label and its signature's score, as the geometric mean over the two halves.
    label_correlations: Array
    # Between the score in one half of the counts and the score in the other.
    split_half_correlations: Array
    cell_count: int

    @property
    def z_scores(self) -> Array:
        """Each label's correlation with its signature, in standard errors."""
        return self.label_correlations * np.sqrt(self.cell_count)

    @property
    def is_predictable(self) -> Array:
        """Whether the RNA predicts each label, be it by biology or by noise."""
        return self.z_scores > CRITICAL_Z

    @property
    def is_reproducible(self) -> Array:
        """Whether each label is predictable, and its signature repeats between the two halves."""
        correlations = self.split_half_correlations
        is_significant = correlations * np.sqrt(self.cell_count) > CRITICAL_Z

        expected_if_real = self.label_correlations**2
        is_large_enough = correlations > LEAST_SHARE_OF_EXPECTED_CORRELATION * expected_if_real
        return self.is_predictable & is_significant & is_large_enough


def measure_reproducibility(
    rna: Rna, indicators: Array, sample: Sample, most_cells: int = MOST_CELLS
) -> Reproducibility:
    """Measures how well the RNA predicts each label, and whether that repeats in a count split.

    `indicators` is (cells of the sample, labels), with 1 where a cell has the label and 0 where it
    does not. Cells with NaN are left out. The correlations are taken within batches, and after
    sequencing depth is regressed out.
    """
    has_label = np.isfinite(indicators).all(axis=1)
    positions = subsample(np.flatnonzero(has_label), most_cells)
    rows = sample.rows[positions]
    batches = sample.batches[positions]
    if len(rows) < 2 * SIGNATURE_FOLDS:
        label_count = indicators.shape[1]
        return Reproducibility(np.zeros(label_count), np.zeros(label_count), len(rows))

    counts = rna.counts.read_rows(rows)
    remove_depth = make_depth_remover(compute_sequencing_depths(counts, rna.has_umis), batches)
    indicators = remove_depth(indicators[positions].astype(float))
    first_scores, second_scores = _score_both_halves(rna, counts, indicators, batches)

    # These are (labels, cells), centred and of unit length, so an inner product is a correlation.
    unit_indicators = normalise_rows(remove_depth(indicators).T)
    unit_first = normalise_rows(remove_depth(first_scores).T)
    unit_second = normalise_rows(remove_depth(second_scores).T)

    first_correlations = np.maximum((unit_indicators * unit_first).sum(axis=1), 0)
    second_correlations = np.maximum((unit_indicators * unit_second).sum(axis=1), 0)
    return Reproducibility(
        label_correlations=np.sqrt(first_correlations * second_correlations),
        split_half_correlations=(unit_first * unit_second).sum(axis=1),
        cell_count=len(rows),
    )


def split_counts(counts: Any, has_umis: bool) -> list[Any]:
    """Splits sparse (cells, genes) counts into two tables of that shape with independent noise.

    With UMIs, each molecule goes to one of the two at random, which is binomial thinning.

    Other values cannot be split in that way, so each table gets every other gene. That goes for
    reads without UMIs too: both tables would have reads of the same molecule, and the noise of its
    amplification would repeat between them just as biology does.
    """
    if not has_umis:
        is_even_gene = np.arange(counts.shape[1]) % 2 == 0
        return [csr_array(counts * is_even_gene), csr_array(counts * ~is_even_gene)]

    whole_counts = counts.rint()  # a correction for ambient RNA leaves fractions
    generator = np.random.default_rng(0)
    first_half = whole_counts.copy()
    first_half.data = generator.binomial(whole_counts.data.astype(np.int64), 0.5).astype(np.float32)
    return [first_half, whole_counts - first_half]


def compute_sequencing_depths(counts: Any, has_umis: bool) -> Array:
    """Gives the log of each cell's total count or, without UMIs, of its number of genes."""
    if has_umis:
        return np.log1p(counts.sum(axis=1))
    return np.log1p((counts > 0).sum(axis=1))


def make_depth_remover(depths: Array, batches: Array) -> Callable[[Array], Array]:
    """Makes a function that regresses batch and sequencing depth out of a (cells, columns) table.

    The function gives the residuals from each batch's mean and a cubic polynomial in the depth.
    Both halves of a count split share a cell's depth, so it would repeat though it is no biology.
    """
    powers = standardise(depths[:, None]) ** np.arange(1, 4)
    depth_basis = find_orthonormal_basis(powers, batches)

    def remove_depth(values: Array) -> Array:
        residuals = centre_within(values, batches, values.dtype)
        basis = depth_basis.astype(values.dtype)
        residuals -= basis @ (basis.T @ residuals)
        return residuals

    return remove_depth


def _score_both_halves(rna: Rna, counts: Any, indicators: Array, batches: Array) -> list[Array]:
    """Scores the cells on each label's signature, giving (cells, labels) for each half.

    The scores are cross-fitted: a cell's signature is fitted on the whole counts of other folds.
    """
    logs = rna.take_logs(counts)
    logs_by_half = [rna.take_logs(half) for half in split_counts(counts, rna.has_umis)]
    scores_by_half = [np.zeros_like(indicators), np.zeros_like(indicators)]
    folds = np.arange(len(indicators)) % SIGNATURE_FOLDS

    for fold in range(SIGNATURE_FOLDS):
        is_test = folds == fold
        training_indicators = centre_within(indicators[~is_test], batches[~is_test])
        weights = _fit_signatures(logs[~is_test], training_indicators)

        for scores, half_logs in zip(scores_by_half, logs_by_half, strict=True):
            fold_scores = half_logs[is_test] @ weights
            # Each fold has its own signature, and so its own mean score.
            scores[is_test] = fold_scores - fold_scores.mean(axis=0)
    return scores_by_half


def _fit_signatures(logs: Any, indicators: Array) -> Array:
    """Gives (genes, labels) weights by soft thresholding, as in nearest shrunken centroids.

    A gene counts by the square of how far its z-score passes what chance often gives. `logs` is
    sparse, and the `indicators` are centred.
    """
    cell_count, gene_count = logs.shape
    means, mean_squares = compute_column_sums(logs) / cell_count
    standard_deviations = np.sqrt(np.maximum(mean_squares - means**2, 1e-12))[:, None]

    # A gene's z-score is its correlation with the label, times the root of the number of cells.
    cross_products = logs.T @ indicators.astype(np.float32)
    indicator_norms = np.maximum(np.linalg.norm(indicators, axis=0), 1e-12)
    z_scores = cross_products / standard_deviations / indicator_norms
    squared_excesses = np.square(np.maximum(np.abs(z_scores) - CRITICAL_Z_OF_A_GENE, 0))

    expressing_cells = np.bincount(logs.indices[logs.data != 0], minlength=gene_count)
    is_expressed = expressing_cells[:, None] >= FEWEST_EXPRESSING_CELLS

    weights = np.sign(z_scores) * squared_excesses * is_expressed / standard_deviations
    return weights.astype(np.float32)
