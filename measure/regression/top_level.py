"""Fits the top level, against which every model is held: the prediction of targets from the RNA.

A *target* is a number for each cell, such as an antibody, and a *level* is a stage of a model from
which it is predicted. The top level is the model's input. It does not depend on the model, so it is
fitted once for all of them. Only where the data has no RNA does a model's first layer stand in.

A level predicts a target in two steps, and `fit_level` repeats both for the lower levels:

1. Its *readers* are ridge regressions, one for each of the level's tables of features. Their
   *blend* is the weighted sum of their out-of-sample predictions that fits the target best.
2. A ridge over thousands of genes drowns a single one, such as CD8A for the protein CD8a. So the
   blend's residuals are regressed on a few *marker genes*. What those add is their *gain*.

The markers are chosen in the RNA, and every level is given its own copy of the same genes (for an
embedding, as they are decoded from it). So no level or model is favoured.

A *batch* is here a set of cells that are compared with each other, usually those of one donor.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ...engine.threads import map_in_threads
from ...probes.arrays import Array, split_into_blocks
from ...probes.blends import fit_blend
from ...probes.feature_maps import build_embedding_features
from ...probes.readers import Predictor, RidgeModel, fit_ridge_model
from ...probes.sample import (
    NO_PAIRS,
    Sample,
    centre_within,
    count_batch_sizes,
    find_orthonormal_basis,
)
from ...reading.cells import Rna
from ..levels import (
    Level,
    LogLoader,
    RnaBasis,
    TopSource,
    build_components_level,
    build_expression_level,
    make_log_loader,
)
from ..question.count_split import FEWEST_EXPRESSING_CELLS
from ..question.question import Question

MOST_TARGETS_IN_A_BLOCK = 100  # which bounds the memory that the readers hold at once

GENE_FOLDS = 5  # a cell is scored with genes and slopes that were found in the other folds
MARKER_COUNTS = (3, 10, 30)  # a gain is fitted with the best 3 markers, the best 10 and the best 30
# A gene is no marker if the batches and components leave a smaller share of its sum of squares.
LEAST_RESIDUAL_SHARE = 1e-4
LEAST_PENALTY = 1e-12  # keeps the normal equations solvable where a gene is 0 in every cell


@dataclass(frozen=True)
class LevelFit:
    """Holds one level's fit to a block of targets."""

    readers: list[RidgeModel]
    marker_gains: Array  # (targets, marker counts, cells of the sample)

    def list_predictors(self, values: Array, sample: Sample) -> list[list[Predictor]]:
        """Lists, for each column of `values`, what a blend may draw on: readers, then gains."""
        by_reader = [reader.make_predictors(values, sample) for reader in self.readers]

        by_target = []
        for column, gains in enumerate(self.marker_gains):
            from_readers = [predictors[column] for predictors in by_reader]
            from_markers = [Predictor(gain, sample.compute_gaps(gain)) for gain in gains]
            by_target.append(from_readers + from_markers)
        return by_target


@dataclass(frozen=True)
class TargetBlock:
    """Holds targets that were measured in the same cells, and so can share their regressions."""

    positions: Array  # of these targets among the question's
    values: Array  # (cells of the sample, targets), with 0 where they were not measured
    is_measured: Array  # for each cell of the sample
    markers: Array  # (targets, folds, markers): columns of the RNA, the best first
    top_fit: LevelFit


@dataclass(frozen=True)
class TopLevel:
    """Holds all that the regressions of different models on one question have in common."""

    basis: RnaBasis | None  # None if the targets are gene programmes, which need only `components`
    blocks: list[TargetBlock]
    noise_variances: Array | None  # (cells of the sample, targets): what counting adds, if known
    components: Array  # the RNA's principal components for every cell, whatever the question


def fit_top_level(question: Question, top: TopSource, components: Array) -> TopLevel:
    """Predicts all of the question's targets from `top`, and chooses their marker genes."""
    sample = question.sample
    load_logs = make_log_loader(top)

    if question.kind.are_programmes:
        basis = None
        level = build_components_level(components[sample.rows])
    else:
        basis = RnaBasis.from_expression(load_logs, question)
        level = build_expression_level(load_logs, sample.rows, basis)
        if not isinstance(top, Rna):
            # A first layer that stands in for the RNA is also read as any embedding is. Its
            # columns are no genes, so it has no markers.
            own_tables = build_embedding_features(top[sample.rows], basis.has_all_kernels)
            level = Level(own_tables + level.feature_tables, level.components, read_genes=None)

    values = question.get_target_values(sample.rows)
    target_blocks = []
    for positions in group_by_missingness(values):
        block = _fit_block(positions, values[:, positions], level, load_logs, sample)
        if block:
            target_blocks.append(block)

    noise_variances = question.targets.estimate_noise(sample.rows)
    if noise_variances is not None:
        noise_variances = noise_variances[:, question.target_columns]
    return TopLevel(basis, target_blocks, noise_variances, components)


def fit_level(level: Level, block: TargetBlock, sample: Sample) -> LevelFit:
    """Fits a lower level to a block of targets, with the markers that the top level chose."""
    sample = sample.restrict_to(block.is_measured)
    fit = _fit_readers(level, block.values, sample)
    return _add_marker_gains(fit, level, block.markers, block.values, sample)


def compute_blend_residuals(fit: LevelFit, values: Array, sample: Sample) -> Array:
    """Blends a level's predictors of each target, and gives the residuals (test cells, targets)."""
    sample = replace(sample, pairs=NO_PAIRS)  # whose gaps would be predicted in vain

    residuals = []
    for predictors, target in zip(fit.list_predictors(values, sample), values.T, strict=True):
        residuals.append(fit_blend(predictors, target, sample).errors_in_batch)
    return np.stack(residuals, axis=1)


def group_by_missingness(values: Array) -> Iterator[Array]:
    """Yields blocks of the columns of (cells, targets) that are measured in the same cells."""
    columns_by_pattern = defaultdict(list)
    for column, is_measured in enumerate(np.isfinite(values).T):
        columns_by_pattern[is_measured.tobytes()].append(column)

    for pattern in sorted(columns_by_pattern):
        yield from split_into_blocks(np.array(columns_by_pattern[pattern]), MOST_TARGETS_IN_A_BLOCK)


def _fit_block(
    positions: Array, values: Array, level: Level, load_logs: LogLoader, sample: Sample
) -> TargetBlock | None:
    """Fits the top level to one block of targets, or gives None if no test cell has them."""
    is_measured = np.isfinite(values[:, 0])
    sample = sample.restrict_to(is_measured)
    test = sample.test
    if not len(test):
        return None

    values = np.nan_to_num(values).astype(np.float64)
    fit = _fit_readers(level, values, sample)

    markers = np.zeros((len(positions), GENE_FOLDS, 0), int)
    if level.read_genes:
        residuals = compute_blend_residuals(fit, values, sample)
        markers = _choose_markers(
            load_logs(sample.rows[test]), sample.batches[test], level.components[test], residuals
        )

    fit = _add_marker_gains(fit, level, markers, values, sample)
    return TargetBlock(positions, values, is_measured, markers, fit)


def _fit_readers(level: Level, values: Array, sample: Sample) -> LevelFit:
    """Fits a ridge regression to each of the level's tables, as yet without marker genes."""
    fit_reader = partial(fit_ridge_model, targets=values, sample=sample)
    readers = map_in_threads(fit_reader, level.feature_tables)

    cell_count, target_count = values.shape
    no_gains = np.zeros((target_count, 0, cell_count), np.float32)
    return LevelFit(readers, no_gains)


def _choose_markers(logs: Any, batches: Array, components: Array, residuals: Array) -> Array:
    """Chooses the genes that best predict each target's residuals, as (targets, folds, markers).

    `logs` is the sparse log expression (cells, genes), and `residuals` is (cells, targets). Genes
    are ranked by their partial correlation with the residuals, given the batches and the principal
    components. Each fold's ranking uses the residuals of the other folds only.

    With Q an orthonormal basis of the batches and components, a gene g has the residual g - QQᵀg.
    That would be a dense table, so it is never formed, and all is computed from g and Qᵀg.
    """
    cells = np.arange(len(batches))
    batch_axes = csr_array((count_batch_sizes(batches) ** -0.5, (batches, cells)))
    component_axes = find_orthonormal_basis(components, batches).astype(np.float32)
    gene_coordinates = np.vstack([(batch_axes @ logs).toarray(), component_axes.T @ logs])

    # By Pythagoras, |g - QQᵀg|² = |g|² - |Qᵀg|².
    squared_norms = logs.power(2).sum(axis=0, dtype=np.float64)
    squared_residual_norms = squared_norms - np.square(gene_coordinates).sum(axis=0)
    has_residual = squared_residual_norms > LEAST_RESIDUAL_SHARE * squared_norms
    is_expressed = (logs != 0).sum(axis=0) >= FEWEST_EXPRESSING_CELLS
    is_candidate = has_residual & is_expressed

    # For the targets' residuals r in one fold, rᵀ(g - QQᵀg) = rᵀg - (Qᵀr)ᵀ(Qᵀg).
    products = []
    for fold in range(GENE_FOLDS):
        in_fold = slice(fold, None, GENE_FOLDS)
        fold_residuals = np.where(cells[:, None] % GENE_FOLDS == fold, residuals, 0)
        coordinates = np.vstack([batch_axes @ fold_residuals, component_axes.T @ fold_residuals])
        raw_products = fold_residuals[in_fold].T.astype(np.float32) @ logs[in_fold]
        products.append(raw_products - coordinates.T @ gene_coordinates)
    by_fold = np.stack(products, axis=1)[..., is_candidate]

    residual_norms = np.sqrt(squared_residual_norms[is_candidate])
    scores = np.abs(by_fold.sum(axis=1, keepdims=True) - by_fold) / residual_norms
    best = np.argsort(-scores, axis=2, kind="stable")[..., : MARKER_COUNTS[-1]]
    return np.flatnonzero(is_candidate)[best]


def _add_marker_gains(
    fit: LevelFit, level: Level, markers: Array, values: Array, sample: Sample
) -> LevelFit:
    """Adds the gains from the level's own copy of the marker genes, if it has one."""
    if not (level.read_genes and markers.size):
        return fit

    test = sample.test
    genes, marker_positions = np.unique(markers, return_inverse=True)
    test_gains = _compute_marker_gains(
        expression=level.read_genes(genes)[test],
        markers=marker_positions.reshape(markers.shape),
        batches=sample.batches[test],
        components=level.components[test],
        residuals=compute_blend_residuals(fit, values, sample),
    )

    gains = np.zeros((*test_gains.shape[:2], len(values)), np.float32)
    gains[..., test] = test_gains
    return LevelFit(fit.readers, gains)


def _compute_marker_gains(
    expression: Array, markers: Array, batches: Array, components: Array, residuals: Array
) -> Array:
    """Gives what the best markers add to each prediction, as (targets, marker counts, cells).

    `markers` is (targets, folds, markers), and holds columns of `expression` (cells, genes).
    """
    # The readers already have the batches and the components, so those are regressed out.
    component_axes = find_orthonormal_basis(components, batches)
    expression = centre_within(expression, batches)
    expression -= component_axes @ (component_axes.T @ expression)
    expression = np.ascontiguousarray(expression.T)

    available = markers.shape[2]
    gene_counts = sorted({min(count, available) for count in MARKER_COUNTS})

    gains = []
    for target_markers, target_residuals in zip(markers, residuals.T, strict=True):
        gains.append(
            compute_nested_gains(expression, target_markers, target_residuals, gene_counts).T
        )
    return np.array(gains)


def compute_nested_gains(
    expression: Array, chosen_by_fold: Array, residuals: Array, gene_counts: Sequence[int]
) -> Array:
    """Predicts `residuals` by least squares on the first k chosen genes, for each k at once.

    `expression` is (genes, cells). `chosen_by_fold` is (folds, genes), and lists the rows of it
    that each fold uses, the best first. Cell i is in fold i mod GENE_FOLDS, and is predicted by a
    fit to the other folds. A cell whose residual is exactly 0 does not count, and is not fitted.
    The result is (cells, gene counts).

    The Cholesky factor for the first k genes is the leading block of that for all of them, so one
    factor gives a fold's fits for all the `gene_counts`.
    """
    needed_genes, chosen_by_fold = np.unique(chosen_by_fold, return_inverse=True)
    # With the residuals as the last row, one Gram matrix holds both XᵀX and Xᵀy.
    table = np.vstack([expression[needed_genes], residuals], dtype=np.float64)
    fold_tables = [table[:, fold::GENE_FOLDS].copy() for fold in range(GENE_FOLDS)]
    fold_grams = np.array([_multiply_counted_cells(fold_table) for fold_table in fold_tables])

    # A slight ridge, as if each gene had one more usual cell, steadies one that repeats another.
    mean_squared_values = np.einsum("ij,ij->i", table, table) / len(residuals)
    penalty = np.diag(mean_squared_values + LEAST_PENALTY)
    training_grams = fold_grams.sum(axis=0) - fold_grams + penalty

    gene_ranks = np.arange(chosen_by_fold.shape[1])
    is_included = gene_ranks[:, None] < gene_counts  # (genes, gene counts)
    gains = np.zeros((len(residuals), len(gene_counts)), np.float32)
    for fold, (chosen, gram) in enumerate(zip(chosen_by_fold, training_grams, strict=True)):
        # With XᵀX = LLᵀ, the slopes are L⁻ᵀL⁻¹Xᵀy. To drop the later genes is to zero their
        # entries of L⁻¹Xᵀy.
        inverse_factor = np.linalg.inv(np.linalg.cholesky(gram[chosen][:, chosen]))
        projections = inverse_factor @ gram[chosen, -1]
        slopes = inverse_factor.T @ (is_included * projections[:, None])
        gains[fold::GENE_FOLDS] = fold_tables[fold][chosen].T @ slopes
    return gains


def _multiply_counted_cells(table: Array) -> Array:
    """Gives the products of the rows, over the cells whose residual in the last row is not 0."""
    residuals = table[-1]
    if not residuals.all():
        table = table[:, residuals != 0]
    return table @ table.T
