"""Finds gene programmes: the leading principal components of the RNA within donors.

An embedding is judged by how well it predicts some targets, which are usually antibodies. Where
none were measured, the cells' scores on these programmes are the targets. No model has a say in
them, and labels only decide which cells of a large study are used to find them.

A programme must be more than counting noise. So the counts are split into two halves with
independent noise (see `count_split.py`), and a component is kept only if the cells' scores on it
correlate between the halves.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.cluster.vq import kmeans2

from ...engine.threads import map_in_threads
from ...probes.arrays import Array, normalise_rows, split_into_blocks, subsample_evenly
from ...probes.components import CELLS_AT_ONCE, compute_column_sums, find_variable_genes
from ...probes.feature_maps import find_principal_axes
from ...probes.sample import centre_within, find_orthonormal_basis
from ...reading.cells import Rna, Targets
from ...reading.target_kinds import Programmes
from ...study.errors import StudyError
from .clusters import MOST_CLUSTERS
from .count_split import CRITICAL_Z, compute_sequencing_depths, make_depth_remover, split_counts

VARIABLE_GENES = 2000
MOST_PROGRAMMES = 30
MOST_CELLS_FITTED = 4000
LEAST_SPLIT_HALF_CORRELATION = 0.5
GENES_IN_A_NAME = 3
LARGEST_RESIDUAL = 5  # Pearson residuals are clipped, so that no programme rests on a few cells
NEGATIVE_BINOMIAL_THETA = 100  # a count with the mean m has the variance m + m² / theta
CELLS_PER_CLUSTER = 30  # at least, on average, in the clusters within which depth is regressed out


@dataclass(frozen=True)
class Normalisation:
    """Turns counts into Pearson residuals, or else log expression, of the most variable genes."""

    rna: Rna
    genes: Array  # their columns in the counts
    count_fractions: Array | None  # each one's share of all counts; None if logs are used

    @classmethod
    def from_counts(cls, rna: Rna, counts: Any, gene_count: int, is_linear_in_logs: bool) -> Self:
        """Chooses the genes, and takes Pearson residuals unless logs are needed or UMIs lacking.

        Logs are the last resort, because programmes that are made of them flatter an embedding
        that is a PCA of the same logs, which has seen the same noise.
        """
        logs = rna.take_logs(counts)
        all_cells = np.arange(logs.shape[0])
        genes, _ = find_variable_genes(lambda rows: logs[rows], all_cells, gene_count)
        if is_linear_in_logs or not rna.has_umis:
            return cls(rna, genes, count_fractions=None)

        gene_totals, _ = compute_column_sums(counts)
        count_fractions = gene_totals[genes] / max(counts.data.sum(), 1)
        return cls(rna, genes, count_fractions.astype(np.float32))

    def transform(self, counts: Any) -> Array:
        """Gives a dense (cells, chosen genes) table from sparse counts of all genes."""
        if self.count_fractions is None:
            return self.rna.take_logs(counts)[:, self.genes].toarray()

        # The small constants keep the variance above 0 for an empty cell or gene.
        cell_totals = counts.sum(axis=1) + np.float32(1e-6)
        expected = np.outer(cell_totals, self.count_fractions + np.float32(1e-12))

        # The tables are large, so each step works in place.
        residuals = counts[:, self.genes].toarray()
        residuals -= expected
        variances = np.multiply(expected, 1 + expected / NEGATIVE_BINOMIAL_THETA, out=expected)
        residuals /= np.sqrt(variances, out=variances)
        return residuals.clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL, out=residuals)


@dataclass(frozen=True)
class FittedProgrammes:
    """The programmes that repeat between the halves of the counts, and how to score cells."""

    normalisation: Normalisation
    axes: Array  # the loadings, (chosen genes, programmes)
    split_half_correlations: Array  # of each programme's scores, between the two halves
    top_genes: list[list[str]]  # for each programme, the names of the genes that follow it best

    def compute_scores(self, counts: Any) -> Array:
        """Gives (cells, programmes) scores from sparse counts of all genes."""
        return self.normalisation.transform(counts) @ self.axes

    @property
    def reliabilities(self) -> Array:
        """The share of each score's variance that is no counting noise, by Spearman-Brown."""
        return 2 * self.split_half_correlations / (1 + self.split_half_correlations)

    @property
    def names(self) -> list[str]:
        """Each programme's genes, as in "GNLY/NKG7/PRF1", and its number if that name is taken."""
        names = []
        plain_names = ["/".join(genes) for genes in self.top_genes]
        for position, name in enumerate(plain_names):
            if name in plain_names[:position]:
                names.append(f"{name} ({position + 1})")
            else:
                names.append(name)
        return names


def make_programme_targets(rna: Rna, rows: Array, strata: Array, labels: Array) -> Targets:
    """Finds the programmes of the cells in `rows`, and gives their scores as a study's targets.

    `strata` and `labels` are integer codes by row of the data. A stratum is a donor, or a donor's
    cells of one batch, and what differs between strata is no programme. The targets have a row for
    each cell of the data, with NaN outside `rows`.
    """
    fitted_rows = subsample_evenly(rows, labels[rows], MOST_CELLS_FITTED)
    programmes = find_programmes(rna, fitted_rows, strata[fitted_rows])
    if not programmes.top_genes:
        raise StudyError(
            "No gene programme repeats between two halves of these cells' RNA, so it cannot be "
            'the target. Give more cells, or antibodies, or set target = "label".'
        )

    scores, depths = _score_cells(rna, rows, programmes)
    scores = _remove_depth_within_clusters(scores, depths, strata[rows])

    # Figures pool their targets by variance, so a few cell types would be all that is scored.
    # After this, a programme's variance is in proportion to its former standard deviation.
    standard_deviations = scores.std(axis=0)
    scores /= np.sqrt(standard_deviations * standard_deviations.max())

    values = np.full((len(strata), scores.shape[1]), np.nan, np.float32)
    values[rows] = scores
    noise_variances = (1 - programmes.reliabilities) * scores.var(axis=0)

    # A programme that hardly repeats might not be found at all in other cells. The intervals of
    # pooled figures allow for that by taking its weight to be uncertain.
    weight_errors = 1 - programmes.split_half_correlations
    return Targets.from_values(
        programmes.names, values, Programmes(), noise_variances, weight_errors=weight_errors
    )


def find_programmes(
    rna: Rna,
    rows: Array,
    batches: Array,
    most_programmes: int = MOST_PROGRAMMES,
    gene_count: int = VARIABLE_GENES,
    is_linear_in_logs: bool = False,
) -> FittedProgrammes:
    """Fits principal components to the cells in `rows`, and keeps those that repeat.

    `batches` has a code for each of the `rows`. Batch and sequencing depth are regressed out first.
    With `is_linear_in_logs`, the programmes are made of log expression and not of residuals.
    """
    counts = rna.counts.read_rows(rows)
    normalisation = Normalisation.from_counts(rna, counts, gene_count, is_linear_in_logs)
    remove_depth = make_depth_remover(compute_sequencing_depths(counts, rna.has_umis), batches)

    def normalise(some_counts: Any) -> Array:
        return remove_depth(normalisation.transform(some_counts))

    first_half, second_half = map_in_threads(normalise, split_counts(counts, rna.has_umis))

    # Axes that were fitted to both halves would follow noise that the two happen to share.
    # Without UMIs there is no choice, as each half then has only every other gene.
    fitted_table = first_half if rna.has_umis else normalise(counts)
    axes = _fit_axes(fitted_table, most_programmes)

    first_scores = normalise_rows((first_half @ axes).T)
    second_scores = normalise_rows((second_half @ axes).T)
    correlations = (first_scores * second_scores).sum(axis=1)

    least_significant = CRITICAL_Z / np.sqrt(len(rows))
    is_kept = correlations > max(LEAST_SPLIT_HALF_CORRELATION, least_significant)
    kept_axes = axes[:, is_kept]
    top_genes = _name_top_genes(kept_axes, fitted_table, normalisation)
    return FittedProgrammes(normalisation, kept_axes, correlations[is_kept], top_genes)


def _fit_axes(table: Array, most_axes: int) -> Array:
    """Gives the (genes, axes) loadings of a centred table's leading principal components."""
    axes = find_principal_axes(table, most_axes)

    # An axis's sign is arbitrary. We choose it so that its strongest genes go up with it.
    axes *= np.sign(np.power(axes, 3).sum(axis=0))
    return axes


def _name_top_genes(axes: Array, table: Array, normalisation: Normalisation) -> list[list[str]]:
    """Names, for each axis of the table, the genes that correlate best with its scores.

    The loadings alone would favour genes that are high in every cell. A loading over its gene's
    norm is in proportion to the correlation.
    """
    gene_norms = np.maximum(np.linalg.norm(table, axis=0), 1e-6)
    scaled_loadings = axes / gene_norms[:, None]
    top_positions = np.argsort(-scaled_loadings, axis=0)[:GENES_IN_A_NAME]

    names_by_axis = []
    for genes in normalisation.genes[top_positions].T:
        names_by_axis.append([normalisation.rna.genes.names[gene] for gene in genes])
    return names_by_axis


def _score_cells(rna: Rna, rows: Array, programmes: FittedProgrammes) -> tuple[Array, Array]:
    """Gives the cells' (cells, programmes) scores, and their sequencing depths."""

    def score_block(block_rows: Array) -> tuple[Array, Array]:
        counts = rna.counts.read_rows(block_rows)
        return programmes.compute_scores(counts), compute_sequencing_depths(counts, rna.has_umis)

    scored_blocks = map_in_threads(score_block, list(split_into_blocks(rows, CELLS_AT_ONCE)))
    scores, depths = zip(*scored_blocks, strict=True)
    return np.vstack(scores), np.concatenate(depths)


def _remove_depth_within_clusters(scores: Array, depths: Array, strata: Array) -> Array:
    """Centres the scores in each stratum, and regresses out depth within clusters of like cells.

    Cell types differ in their sequencing depth. One slope over all cells would take part of that
    difference for an effect of depth, and so put depth into the scores. An embedding would then
    gain by holding depth, and a model that takes it out, as scVI does, would lose.
    """
    scores = centre_within(scores, strata)
    cluster_count = int(np.clip(len(scores) // CELLS_PER_CLUSTER, 1, MOST_CLUSTERS))

    # Rough clusters will do, and scikit-learn's k-means takes longer to import than all this.
    with warnings.catch_warnings(action="ignore"):  # of a cluster that ends up empty
        _, clusters = kmeans2(scores, cluster_count, minit="++", rng=0)

    for cluster in np.unique(clusters):
        is_member = clusters == cluster
        depth_basis = find_orthonormal_basis(depths[is_member, None], strata[is_member])
        scores[is_member] -= depth_basis @ (depth_basis.T @ scores[is_member])
    return scores
