"""The top level, which every model is held against: the RNA's readers of each target, and its marker genes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..engine.threads import in_threads
from ..probes.arrays import Array, blocks
from ..probes.blends import fit_blend
from ..probes.feature_maps import feature_maps
from ..probes.readers import Predictor, Reader, fit_reader
from ..probes.sample import NO_PAIRS, Sample
from ..reading.cells import Rna
from .levels import Basis, Level, Logs, Top, components_level, expression_level, logs_of
from .markers import GENE_FOLDS, choose_markers, marker_gains
from .question import Question

TARGETS_TOGETHER = 100  # which bounds what the readers hold at once


@dataclass(frozen=True)
class LevelFit:
    """A level's readers of some targets, and what its marker genes add: (targets, how many, cells)."""

    readers: list[Reader]
    gains: Array

    def predictors(self, values: Array, sample: Sample) -> list[list[Predictor]]:
        """By target."""
        of_readers = zip(*(reader.predictors(values, sample) for reader in self.readers), strict=True)
        of_markers = ([Predictor(gain, sample.gaps(gain)) for gain in gains] for gains in self.gains)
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


def fit_top_level(question: Question, top: Top, components: Array) -> TopLevel:
    sample, logs = question.sample, logs_of(top)
    basis = None if question.kind.are_programmes else Basis.of(logs, question)
    level = expression_level(logs, sample.rows, basis) if basis else components_level(components[sample.rows])
    if basis and not isinstance(top, Rna):
        level = Level(feature_maps(top[sample.rows], basis.has_all_kernels) + level.tables, level.components, None)
    values = question.values(sample.rows)
    blocks = [_block(places, values[:, places], level, logs, sample) for places in measured_alike(values)]
    noise = question.targets.noise(sample.rows)
    return TopLevel(
        basis, list(filter(None, blocks)), None if noise is None else noise[:, question.columns], components
    )


def fit_level(level: Level, block: TargetBlock, sample: Sample) -> LevelFit:
    sample = sample.among(block.is_known)
    return _with_markers(_fit_readers(level, block.values, sample), level, block.markers, block.values, sample)


def _block(places: Array, values: Array, level: Level, logs: Logs, sample: Sample) -> TargetBlock | None:
    is_known = np.isfinite(values[:, 0])
    sample = sample.among(is_known)
    if not len(sample.test):
        return None
    values = np.nan_to_num(values).astype(np.float64)
    markers = np.zeros((len(places), GENE_FOLDS, 0), int)
    fit = _fit_readers(level, values, sample)
    if level.genes:
        test, errors = sample.test, blend_residuals(fit, values, sample)
        markers = choose_markers(logs(sample.rows[test]), sample.batches[test], level.components[test], errors)
    return TargetBlock(places, values, is_known, markers, _with_markers(fit, level, markers, values, sample))


def _fit_readers(level: Level, values: Array, sample: Sample) -> LevelFit:
    readers = in_threads(partial(fit_reader, targets=values, sample=sample), level.tables)
    return LevelFit(readers, np.zeros((values.shape[1], 0, len(values)), np.float32))


def _with_markers(fit: LevelFit, level: Level, markers: Array, values: Array, sample: Sample) -> LevelFit:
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
    return np.stack([fit_blend(predictors, target, sample).errors_in_batch for predictors, target in by_target], 1)


def measured_alike(values: Array) -> Iterator[Array]:
    """Groups the columns of (cells, targets) that are measured in the same cells."""
    patterns = np.unique(np.packbits(np.isfinite(values), axis=0), axis=1, return_inverse=True)[1].ravel()
    for pattern in np.unique(patterns):
        yield from blocks(np.flatnonzero(patterns == pattern), TARGETS_TOGETHER)
