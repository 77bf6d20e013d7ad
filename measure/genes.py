"""Finds the genes that tell something of a target which the final embedding z does not.

A *target* is a number for each cell, such as an antibody. Each gene is tested for being independent
of the target given z, by the generalised covariance measure of Shah and Peters:

1. The target's residual r is what our regressions on z fail to predict of it.
2. The gene's residual g is its log expression, less what z tells of that.
3. If z held all that the gene says of the target, the products r·g would have a mean of 0. The
   gene's *evidence* is the t-statistic of that mean, without its sign:

       |Σ r·g| / √(Σ (r·g)² - (Σ r·g)² / n)    over n cells

Genes are named at a false discovery rate of 5%, by Benjamini and Hochberg's rule. We then measure
what the first of them *give back*: how much the target's R² rises if they are added to z. That is
cross-validated, so no cell is scored with genes or slopes that it helped to choose.

All this is done for each *pair set*, a selection of cells that the study names. Residuals are
centred within each *batch*, which here is usually the cells of one donor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import vstack

from ..probes.arrays import Array, split_into_blocks
from ..probes.decoding import Decoder
from ..probes.feature_maps import compute_kernel_features
from ..probes.sample import Sample, centre_within
from ..probes.significance import compute_false_discovery_rates
from ..reading.cells import Cells, Counts, Rna
from .figures import Figures
from .levels import Embeddings, LogLoader, compute_group_means
from .question.count_split import FEWEST_EXPRESSING_CELLS
from .question.layout import Layout
from .regression.fitting import Regression
from .regression.targets import Residuals, TargetScorer
from .regression.top_level import GENE_FOLDS, compute_nested_gains

FALSE_DISCOVERY_RATE = 0.05
MOST_TESTED_GENES = 1500
MOST_GENES_WITH_GAINS = 30  # the first genes, for which we measure what they give back
NAMED_GENES = 3  # the first genes, which a summary names

# The genes' residuals are a dense table, so they are computed for a block of genes at a time.
VALUES_AT_ONCE = 1 << 21
FEWEST_GENES_AT_ONCE = 64

# The Gaussian kernel's features, which stand for smooth functions of z.
KERNEL_WIDTH = 1  # in units of the mean squared distance between two cells
MOST_KERNEL_FEATURES = 100
CELLS_PER_KERNEL_FEATURE = 10

# A residual with a smaller share of its gene's variance is only the decoder's rounding.
LEAST_RESIDUAL_SHARE = 0.01


@dataclass(frozen=True)
class LostGenes:
    """Holds the genes that z has lost of one target in one pair set, the strongest first."""

    pair_set: str
    target: str
    names: list[str]
    columns: Array  # of the RNA
    evidence: Array  # in standard errors
    q_values: Array  # the least false discovery rate at which each gene would be named
    given_back: Figures  # by the first gene, the first two, and so on


class Discoveries(NamedTuple):
    """Holds the genes that pass the test for one target. Its fields are as in `LostGenes`."""

    columns: Array
    evidence: Array
    q_values: Array


class _Search(NamedTuple):
    """Holds one target in one pair set, for which genes are sought."""

    pair_set: str
    target: str
    residuals: Residuals
    scorer: TargetScorer


@dataclass(frozen=True, kw_only=True)
class GeneResiduals:
    """Computes, for any genes, their expression in the test cells less what z tells of it.

    Expression is held as a CSC matrix for each block of cells, from which a few genes are quickly
    taken.
    """

    test_cells: Array  # their positions in the sample
    batches: Array  # for each test cell
    expressed: Array  # the genes that enough cells express for a test
    test_logs: list[Any]
    training_logs: list[Any]  # of the cells to which the decoder is fitted
    decoder: Decoder  # the linear regression from z back to the RNA, for the test cells
    smooth_basis: Array  # (test cells, functions): orthonormal smooth functions of z

    @classmethod
    def from_embedding(
        cls, embedding: Array, sample: Sample, load_logs: LogLoader, decoder: Decoder
    ) -> "GeneResiduals":
        """Loads the expression, and finds the smooth functions of the embedding."""
        rows = sample.rows[sample.test]
        batches = sample.batches[sample.test]
        test_logs = _load_csc_blocks(load_logs, rows)
        expressing_cells = np.sum([np.diff(block.indptr) for block in test_logs], axis=0)

        feature_count = min(len(rows) // CELLS_PER_KERNEL_FEATURE + 1, MOST_KERNEL_FEATURES)
        features = compute_kernel_features(embedding[rows], KERNEL_WIDTH, feature_count)
        smooth_basis = np.linalg.qr(centre_within(features, batches)).Q.astype(np.float32)
        return cls(
            test_cells=sample.test,
            batches=batches,
            expressed=np.flatnonzero(expressing_cells >= FEWEST_EXPRESSING_CELLS),
            test_logs=test_logs,
            training_logs=_load_csc_blocks(load_logs, decoder.training_rows),
            decoder=decoder.select_cells(rows),
            smooth_basis=smooth_basis,
        )

    def screen_genes(self, target_residuals: Array, count: int) -> Array:
        """Chooses the `count` expressed genes that are likeliest to pass the test for any target.

        `target_residuals` is (test cells, targets). The screen is like the test, but takes nothing
        off a gene's expression x except its mean, so that the table can stay sparse. A gene's score
        is (Σ r·x)² / Σ r²(x - mean)².
        """
        if len(self.expressed) <= count:
            return self.expressed
        logs: Any = vstack([block[:, self.expressed] for block in self.test_logs], "csc")
        means = logs.mean(axis=0)
        squared_residuals = np.square(target_residuals).T

        # Σ r²(x - mean)², multiplied out.
        variances = (
            squared_residuals @ logs.power(2)
            - 2 * means * (squared_residuals @ logs)
            + np.outer(squared_residuals.sum(axis=1), means**2)
        )
        scores = np.square(target_residuals.T @ logs) / np.maximum(variances, 1e-20)
        best = np.argsort(-scores.max(axis=0), kind="stable")[:count]
        return np.sort(self.expressed[best])

    def read_columns(self, genes: Array) -> Array:
        """Gives the residuals as (test cells, genes). They are all 0 for a gene that z holds."""
        residuals = centre_within(_take_genes(self.test_logs, genes), self.batches, np.float32)
        totals = _dot_columns(residuals, residuals)

        # Each gene is regressed on its own decoded copy.
        decoded = self.decoder.decode(_take_genes(self.training_logs, genes))
        decoded = centre_within(decoded, self.batches, np.float32)
        slopes = _dot_columns(residuals, decoded) / np.maximum(
            _dot_columns(decoded, decoded), 1e-30
        )
        decoded *= slopes
        residuals -= decoded

        # The decoder is linear, so what is a smooth function of z is taken off too.
        residuals -= self.smooth_basis @ (self.smooth_basis.T @ residuals)

        is_held_by_z = _dot_columns(residuals, residuals) <= LEAST_RESIDUAL_SHARE * totals
        residuals[:, is_held_by_z] = 0
        return residuals


def find_lost_genes(regression: Regression, cells: Cells, embedded: Embeddings) -> list[LostGenes]:
    """Finds each target's lost genes in each pair set.

    There are none if z has so many columns that these cells cannot show it to lack anything.
    """
    sample = regression.sample
    if not cells.has_rna or not len(sample.test) or regression.decoder.cells_needed:
        return []

    z = embedded.depths[embedded.z]
    gene_residuals = GeneResiduals.from_embedding(
        z, sample, cells.rna.read_logs, regression.decoder
    )
    test_cells = gene_residuals.test_cells
    searches = _list_searches(regression)
    target_residuals = [_compute_counted_residuals(search)[test_cells] for search in searches]
    results = find_genes(gene_residuals, target_residuals)

    lost_genes = []
    for search, (discoveries, gains) in zip(searches, results, strict=True):
        names = [cells.rna.genes.names[column] for column in discoveries.columns]
        names_with_gains = names[: gains.shape[1]]
        given_back = _tabulate_gains(
            search, names_with_gains, gains, test_cells, regression.question.layout
        )
        lost = LostGenes(
            pair_set=search.pair_set,
            target=search.target,
            names=names,
            columns=discoveries.columns,
            evidence=discoveries.evidence,
            q_values=discoveries.q_values,
            given_back=given_back,
        )
        lost_genes.append(lost)
    return lost_genes


def find_genes(
    gene_residuals: GeneResiduals, target_residuals: Sequence[Array]
) -> Iterator[tuple[Discoveries, Array]]:
    """Tests the genes against each target's residuals, and yields the discoveries and their gains.

    The residuals are for each test cell, and are 0 in the cells that do not count. The gains are
    (test cells, genes): what the first gene, the first two and so on add to z's prediction. For
    each cell, those genes were chosen and fitted on the other folds.
    """
    if not target_residuals:
        return
    residual_table = np.stack(target_residuals, axis=1).astype(np.float32)
    tested_genes = gene_residuals.screen_genes(residual_table, MOST_TESTED_GENES)
    sums = _sum_products_by_fold(gene_residuals, tested_genes, residual_table)

    # The same cells did the screening, so the other genes count as tests without any evidence.
    no_evidence = np.zeros(len(gene_residuals.expressed) - len(tested_genes))

    for target, residuals in enumerate(residual_table.T):
        fold_sums = sums[:, target]
        total_sums = fold_sums.sum(axis=0)
        cell_count = int(np.count_nonzero(residuals))

        evidence = _compute_evidence(total_sums, cell_count)
        q_values = compute_false_discovery_rates(
            np.concatenate([evidence, no_evidence]), cell_count - 1
        )
        ranking = np.argsort(-evidence, kind="stable")
        passed = ranking[q_values[ranking] <= FALSE_DISCOVERY_RATE]
        discoveries = Discoveries(tested_genes[passed], evidence[passed], q_values[passed])

        # For the gains, each fold ranks the genes again without its own cells.
        training_count = cell_count * (1 - 1 / GENE_FOLDS)
        training_evidence = _compute_evidence(total_sums - fold_sums, training_count)
        gene_count = min(len(passed), MOST_GENES_WITH_GAINS)
        fold_rankings = np.argsort(-training_evidence, axis=1, kind="stable")[:, :gene_count]
        yield discoveries, _compute_gains(gene_residuals, tested_genes[fold_rankings], residuals)


def _list_searches(regression: Regression) -> list[_Search]:
    """Lists every target in every whole pair set, from which no label or donor is left out."""
    whole_sets = [subset for subset in regression.subsets if not subset.without]

    searches = []
    for position, residuals in regression.residuals.items():
        target = regression.question.target_names[position]
        for subset in whole_sets:
            scorer = TargetScorer.from_values(residuals.values, residuals.sample, subset)
            searches.append(_Search(subset.pair_set, target, residuals, scorer))
    return searches


def _compute_counted_residuals(search: _Search) -> Array:
    """Gives the target's residual in each cell of the sample, and 0 in those that do not count."""
    variation = search.scorer.variation
    residuals = np.zeros(len(search.residuals.values))
    if variation.varies:
        residuals[variation.positions] = variation.centre_residuals(search.residuals.by_cell)
    return residuals


def _sum_products_by_fold(
    gene_residuals: GeneResiduals, genes: Array, target_residuals: Array
) -> Array:
    """Gives Σ r·g and Σ (r·g)² over the cells of each fold, as (folds, targets, genes, 2)."""
    cell_count, target_count = target_residuals.shape
    squared_residuals = np.square(target_residuals)

    sums = np.zeros((GENE_FOLDS, target_count, len(genes), 2), np.float32)
    product_sums = sums[..., 0]
    squared_product_sums = sums[..., 1]

    genes_at_once = max(VALUES_AT_ONCE // cell_count, FEWEST_GENES_AT_ONCE)
    for positions in split_into_blocks(np.arange(len(genes)), genes_at_once):
        block = gene_residuals.read_columns(genes[positions])
        for fold in range(GENE_FOLDS):
            in_fold = slice(fold, None, GENE_FOLDS)
            product_sums[fold][:, positions] = target_residuals[in_fold].T @ block[in_fold]
            squared_products = squared_residuals[in_fold].T @ np.square(block[in_fold])
            squared_product_sums[fold][:, positions] = squared_products
    return sums


def _compute_evidence(sums: Array, cell_count: float) -> Array:
    """Gives the size of the mean product in standard errors, from Σ r·g and Σ (r·g)²."""
    product_sums = sums[..., 0]
    squared_product_sums = sums[..., 1]
    squared_deviations = squared_product_sums - product_sums**2 / max(cell_count, 1)
    return np.abs(product_sums) / np.sqrt(np.maximum(squared_deviations, 1e-20))


def _compute_gains(gene_residuals: GeneResiduals, genes_by_fold: Array, residuals: Array) -> Array:
    """Predicts a target's `residuals` from the first one, two and so on of each fold's genes.

    `genes_by_fold` is (folds, genes), and the result is (test cells, genes).
    """
    gene_count = genes_by_fold.shape[1]
    if not gene_count:
        return np.zeros((len(residuals), 0))

    needed_genes, positions = np.unique(genes_by_fold, return_inverse=True)
    by_gene = np.ascontiguousarray(gene_residuals.read_columns(needed_genes).T)
    chosen_by_fold = positions.reshape(genes_by_fold.shape)
    return compute_nested_gains(by_gene, chosen_by_fold, residuals, range(1, gene_count + 1))


def _tabulate_gains(
    search: _Search, names: list[str], gains: Array, test_cells: Array, layout: Layout
) -> Figures:
    """Gives a row for each gene: what it adds to z's R², together with the genes before it.

    Where there are look-alike pairs, further rows say the same of the differences within those.
    """
    if not names:
        return Figures()
    residuals = search.residuals
    sample = residuals.sample

    # Column k is what the first k genes add, so column 0 stands for z alone.
    gains_by_count = np.zeros((len(residuals.values), 1 + len(names)))
    gains_by_count[test_cells, 1:] = gains

    skills_by_count = {}
    for count, gain in enumerate(gains_by_count.T):
        cell_residuals = residuals.by_cell - gain[sample.test]
        pair_residuals = residuals.by_pair - sample.compute_gaps(gain)
        skills_by_count[str(count)] = search.scorer.score_residuals(cell_residuals, pair_residuals)

    figures = Figures()
    for among, skills in search.scorer.join_skills(skills_by_count, layout).items():
        for count, name in enumerate(names, start=1):
            row = skills.tabulate_difference("given_back", str(count), "0")
            figures.append(replace(row, among=among, note=name))
    return figures.assign(pair_set=search.pair_set, target=search.target)


def _load_csc_blocks(load_logs: LogLoader, rows: Array) -> list[Any]:
    return [load_logs(block).tocsc() for block in split_into_blocks(rows)]


def _take_genes(csc_blocks: list[Any], genes: Array) -> Array:
    return np.vstack([block[:, genes].toarray(order="C") for block in csc_blocks])


def _dot_columns(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->j", first, second)


@dataclass(frozen=True)
class GeneFacts:
    """Holds what a table of lost genes says of each, beside its test. Both are for every gene."""

    higher_in: Array  # the group, 0 or 1, in which its mean is higher
    share_among_tokens: Array  # of the cells that express it, those in which it reaches the model


def collect_gene_facts(rna: Rna, tokens: Counts | None, groups: Array, rows: Array) -> GeneFacts:
    """Describes every gene in these `rows` of the data.

    `tokens` says which genes reach the model in each cell. Without it, every share is 0.
    """
    expressing_cells = np.zeros(rna.counts.width)
    receiving_cells = np.zeros(rna.counts.width)
    if tokens:
        for block in split_into_blocks(rows):
            is_expressed = rna.counts.read_rows(block) > 0
            is_token = tokens.read_rows(block) > 0
            expressing_cells += is_expressed.sum(axis=0)
            receiving_cells += (is_expressed * is_token).sum(axis=0)

    group_means = compute_group_means(rna.read_logs, rows, groups[rows])
    return GeneFacts(
        higher_in=group_means.argmax(axis=0),
        share_among_tokens=receiving_cells / np.maximum(expressing_cells, 1),
    )
