"""The top level, which every model is held against: the RNA's readers of each target, and its marker genes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ...engine.threads import in_threads
from ...probes.arrays import Array, blocks
from ...probes.blends import fit_blend
from ...probes.feature_maps import feature_maps
from ...probes.readers import Predictor, RidgeModel, fit_ridge_model
from ...probes.sample import NO_PAIRS, Sample, batch_sizes, centre_within, orthonormal_basis
from ...reading.cells import Rna
from ..levels import (
    Basis,
    Level,
    LogReader,
    TopSource,
    components_level,
    expression_level,
    make_log_reader,
)
from ..question.count_split import FEWEST_EXPRESSING
from ..question.question import Question

TARGETS_TOGETHER = 100  # which bounds what the readers hold at once

GENE_FOLDS = 5  # each cell is scored with genes and slopes from the other folds
MARKERS_READ = (3, 10, 30)  # the first so many


@dataclass(frozen=True)
class LevelFit:
    """A level's readers of some targets, and what its marker genes add: (targets, how many, cells)."""

    readers: list[RidgeModel]
    gains: Array

    def predictors(self, values: Array, sample: Sample) -> list[list[Predictor]]:
        """By target."""
        of_readers = zip(
            *(reader.predictors(values, sample) for reader in self.readers), strict=True
        )
        of_markers = (
            [Predictor(gain, sample.gaps(gain)) for gain in gains] for gains in self.gains
        )
        return [[*ours, *theirs] for ours, theirs in zip(of_readers, of_markers, strict=True)]


@dataclass(frozen=True)
class TargetBlock:
    """Targets that are measured in the same cells, and so share their fits. `places` are among the question's."""

    places: Array
    values: Array  # (cells, targets)
    is_known: Array
    markers: Array  # (targets, folds, markers): columns of the RNA
    top: LevelFit


@dataclass(frozen=True)
class TopLevel:
    basis: Basis | None  # programmes need none
    blocks: list[TargetBlock]
    noise: Array | None  # (cells, targets): the variance that counting adds
    components: Array  # of every cell, whatever the question


def fit_top_level(question: Question, top: TopSource, components: Array) -> TopLevel:
    sample, logs = question.sample, make_log_reader(top)
    basis = None if question.kind.are_programmes else Basis.from_rna(logs, question)
    level = (
        expression_level(logs, sample.rows, basis)
        if basis
        else components_level(components[sample.rows])
    )
    if basis and not isinstance(top, Rna):
        level = Level(
            feature_maps(top[sample.rows], basis.has_all_kernels) + level.tables,
            level.components,
            None,
        )
    values = question.values(sample.rows)
    blocks = [
        _block(places, values[:, places], level, logs, sample)
        for places in group_by_missingness(values)
    ]
    noise = question.targets.noise(sample.rows)
    return TopLevel(
        basis,
        list(filter(None, blocks)),
        None if noise is None else noise[:, question.columns],
        components,
    )


def fit_level(level: Level, block: TargetBlock, sample: Sample) -> LevelFit:
    sample = sample.among(block.is_known)
    return _with_markers(
        _fit_readers(level, block.values, sample), level, block.markers, block.values, sample
    )


def _block(
    places: Array, values: Array, level: Level, logs: LogReader, sample: Sample
) -> TargetBlock | None:
    is_known = np.isfinite(values[:, 0])
    sample = sample.among(is_known)
    if not len(sample.test):
        return None
    values = np.nan_to_num(values).astype(np.float64)
    markers = np.zeros((len(places), GENE_FOLDS, 0), int)
    fit = _fit_readers(level, values, sample)
    if level.genes:
        test, errors = sample.test, blend_residuals(fit, values, sample)
        markers = choose_markers(
            logs(sample.rows[test]), sample.batches[test], level.components[test], errors
        )
    return TargetBlock(
        places, values, is_known, markers, _with_markers(fit, level, markers, values, sample)
    )


def _fit_readers(level: Level, values: Array, sample: Sample) -> LevelFit:
    readers = in_threads(partial(fit_ridge_model, targets=values, sample=sample), level.tables)
    return LevelFit(readers, np.zeros((values.shape[1], 0, len(values)), np.float32))


def _with_markers(
    fit: LevelFit, level: Level, markers: Array, values: Array, sample: Sample
) -> LevelFit:
    if not (level.genes and markers.size):
        return fit
    test = sample.test
    genes, columns = np.unique(markers, return_inverse=True)
    found = marker_gains(
        genes=level.genes(genes)[test],
        columns=columns.reshape(markers.shape),
        batches=sample.batches[test],
        components=level.components[test],
        errors=blend_residuals(fit, values, sample),
    )
    gains = np.zeros((*found.shape[:2], len(values)), np.float32)
    gains[..., test] = found
    return LevelFit(fit.readers, gains)


def blend_residuals(fit: LevelFit, values: Array, sample: Sample) -> Array:
    """(test cells, targets), of the level's readers together."""
    sample = replace(sample, pairs=NO_PAIRS)
    by_target = zip(fit.predictors(values, sample), values.T, strict=True)
    return np.stack(
        [fit_blend(predictors, target, sample).errors_in_batch for predictors, target in by_target],
        1,
    )


def group_by_missingness(values: Array) -> Iterator[Array]:
    """Groups the columns of (cells, targets) that are measured in the same cells."""
    patterns = np.unique(np.packbits(np.isfinite(values), axis=0), axis=1, return_inverse=True)[
        1
    ].ravel()
    for pattern in np.unique(patterns):
        yield from blocks(np.flatnonzero(patterns == pattern), TARGETS_TOGETHER)


def choose_markers(logs: Any, batches: Array, components: Array, errors: Array) -> Array:
    """Chooses the columns of `logs` (targets, folds, markers) that go most with the `errors` (cells, targets).

    Markers are single genes that tell a target what a level's components do not: a ridge over thousands of genes drowns
    them. They are chosen in the RNA, and every level reads its own copy. So no level or model is favoured.
    """
    cells = len(batches)
    of_batches = csr_array((batch_sizes(batches) ** -0.5, (batches, np.arange(cells))))
    axes = orthonormal_basis(components, batches).astype(np.float32)
    explained = np.vstack([(of_batches @ logs).toarray(), axes.T @ logs])
    squares = logs.power(2).sum(0, dtype=np.float64)
    left = squares - np.square(explained).sum(0)
    is_open = (left > 1e-4 * squares) & ((logs != 0).sum(0) >= FEWEST_EXPRESSING)
    products = []
    for fold in range(GENE_FOLDS):
        ours = np.where(np.arange(cells)[:, None] % GENE_FOLDS == fold, errors, 0)
        taken_off = np.vstack([of_batches @ ours, axes.T @ ours]).T @ explained
        products.append(
            ours[fold::GENE_FOLDS].T.astype(np.float32) @ logs[fold::GENE_FOLDS] - taken_off
        )
    by_fold = np.stack(products, 1)[..., is_open]
    evidence = np.abs(by_fold.sum(1, keepdims=True) - by_fold) / np.sqrt(left[is_open])
    return np.flatnonzero(is_open)[np.argsort(-evidence, 2, kind="stable")[..., : MARKERS_READ[-1]]]


def marker_gains(
    genes: Array, columns: Array, batches: Array, components: Array, errors: Array
) -> Array:
    """What the first markers add to each target's prediction: (targets, how many, cells)."""
    axes, genes = orthonormal_basis(components, batches), centre_within(genes, batches)
    genes -= axes @ (axes.T @ genes)
    genes = np.ascontiguousarray(genes.T)
    counts = sorted({min(count, columns.shape[2]) for count in MARKERS_READ})
    return np.array(
        [nested_gains(genes, *target, counts).T for target in zip(columns, errors.T, strict=True)]
    )


def nested_gains(
    genes: Array, chosen_by_fold: Array, errors: Array, counts: Sequence[int]
) -> Array:
    """Least squares on the first so many of the chosen `genes` (genes, cells): (cells, counts).

    Each fold has its own genes, and one Cholesky factor gives its fits for all the `counts`.
    """
    needed, chosen_by_fold = np.unique(chosen_by_fold, return_inverse=True)
    table = np.vstack([genes[needed], errors], dtype=np.float64)
    folds = [table[:, fold::GENE_FOLDS].copy() for fold in range(GENE_FOLDS)]
    counted = [fold if fold[-1].all() else fold[:, fold[-1] != 0] for fold in folds]
    products = np.array([fold @ fold.T for fold in counted])
    # As if each gene had one more usual cell, which steadies a gene that repeats another.
    steadying = np.diag(np.einsum("ij,ij->i", table, table) / len(errors) + 1e-12)
    is_among_first = np.arange(chosen_by_fold.shape[1])[:, None] < counts
    gains = np.zeros((len(errors), len(counts)), np.float32)
    for fold, (chosen, training) in enumerate(
        zip(chosen_by_fold, products.sum(0) - products + steadying, strict=True)
    ):
        inverse = np.linalg.inv(np.linalg.cholesky(training[chosen][:, chosen]))
        slopes = inverse.T @ (is_among_first * (inverse @ training[chosen, -1])[:, None])
        gains[fold::GENE_FOLDS] = folds[fold][chosen].T @ slopes
    return gains
