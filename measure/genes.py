"""Which genes tell something of a target that the embedding does not: the generalised covariance measure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import vstack

from ..probes.arrays import Array, blocks
from ..probes.decoding import Decoder
from ..probes.feature_maps import kernel_features
from ..probes.sample import Sample, centre_within
from ..probes.significance import false_discovery_rates
from ..reading.cells import Cells, Counts, Rna
from .figures import Figures
from .levels import Embeddings, LogReader, group_means
from .question.count_split import FEWEST_EXPRESSING
from .question.layout import Layout
from .regression.fitting import Regression
from .regression.targets import CountedTarget, Residuals
from .regression.top_level import GENE_FOLDS, nested_gains

NAMED_GENES = 3
RATE = 0.05  # of false discoveries
MEASURED = 30  # the first genes, for which we say what they give back
MOST_TESTED = 1500
VALUES_AT_ONCE = 1 << 21

MOST_SMOOTH_FEATURES = 100
CELLS_A_FEATURE = 10
ALL_BUT_HELD = 0.01  # of a gene's variance; a smaller residual is the decoder's rounding


@dataclass(frozen=True, kw_only=True)
class GeneResiduals:
    """Each gene in a sample's test cells, less what z tells of it."""

    cells: Array
    batches: Array
    expressed: Array  # the genes that can be tested
    measured: list[Any]
    known: list[Any]  # of the decoder's training cells
    decoder: Decoder
    smooth: Array  # orthonormal curves in z

    def screen_genes(self, errors: Array, count: int) -> Array:
        """The expressed genes that go most with any of the `errors` (test cells, targets), before z is taken off."""
        if len(self.expressed) <= count:
            return self.expressed
        logs: Any = vstack([block[:, self.expressed] for block in self.measured], "csc")
        means, squared = logs.mean(0), np.square(errors).T
        spreads = (
            squared @ logs.power(2)
            - 2 * means * (squared @ logs)
            + np.outer(squared.sum(1), means**2)
        )
        evidence = np.square(errors.T @ logs) / np.maximum(spreads, 1e-20)
        return np.sort(self.expressed[np.argsort(-evidence.max(0), kind="stable")[:count]])

    def read_columns(self, genes: Array) -> Array:
        """(test cells, genes). Zero for a gene that z holds."""
        values = centre_within(_dense(self.measured, genes), self.batches, np.float32)
        held = centre_within(
            self.decoder.decode(_dense(self.known, genes)), self.batches, np.float32
        )
        whole = _products(values, values)
        held *= _products(values, held) / np.maximum(_products(held, held), 1e-30)
        values -= held
        # The decoder is linear, so what is a curve in z is taken off too.
        values -= self.smooth @ (self.smooth.T @ values)
        values[:, _products(values, values) <= ALL_BUT_HELD * whole] = 0
        return values


def prepare_gene_residuals(
    sample: Sample, embedding: Array, logs: LogReader, decoder: Decoder
) -> GeneResiduals:
    rows, batches = sample.rows[sample.test], sample.batches[sample.test]
    measured = _by_gene(logs, rows)
    cells_a_gene = np.sum([np.diff(block.indptr) for block in measured], 0)
    features = min(len(rows) // CELLS_A_FEATURE + 1, MOST_SMOOTH_FEATURES)
    curves = centre_within(kernel_features(embedding[rows], 1, features), batches)
    return GeneResiduals(
        cells=sample.test,
        batches=batches,
        expressed=np.flatnonzero(cells_a_gene >= FEWEST_EXPRESSING),
        measured=measured,
        known=_by_gene(logs, decoder.training_rows),
        decoder=decoder.select_cells(rows),
        smooth=np.linalg.qr(curves)[0].astype(np.float32),
    )


def _by_gene(logs: LogReader, rows: Array) -> list[Any]:
    """Some cells' sparse values, from which a few genes are quickly taken."""
    return [logs(some).tocsc() for some in blocks(rows)]


def _dense(by_gene: list[Any], genes: Array) -> Array:
    return np.vstack([block[:, genes].toarray(order="C") for block in by_gene])


def _products(one: Array, other: Array) -> Array:
    return np.einsum("ij,ij->j", one, other)


class Discoveries(NamedTuple):
    """The `columns` of the RNA that tell something of a target, the strongest first."""

    columns: Array
    evidence: Array  # in standard errors
    rates: Array  # of false discoveries


@dataclass(frozen=True)
class FoundGenes:
    """The discoveries for one target in one pair set, and what the first one, two and so on give back."""

    pair_set: str
    target: str
    names: list[str]
    columns: Array
    evidence: Array
    rates: Array
    given_back: Figures


def find_lost_genes(regression: Regression, cells: Cells, embedded: Embeddings) -> list[FoundGenes]:
    """Finds each target's genes in each pair set. An embedding that is too wide for its cells gets none."""
    sample, question = regression.sample, regression.question
    if not (cells.has_rna and len(sample.test)) or regression.decoder.cells_needed:
        return []
    genes = prepare_gene_residuals(
        sample, embedded.depths[embedded.z], cells.rna.logs, regression.decoder
    )

    asked = []
    for place, residuals in regression.residuals.items():
        for subset in regression.subsets:
            if not subset.without:
                counted = CountedTarget.from_sample(residuals.values, residuals.sample, subset)
                asked.append((subset.pair_set, question.names[place], residuals, counted))
    errors = [_left_by_z(residuals, counted)[genes.cells] for *_, residuals, counted in asked]

    found, gene_names = [], cells.rna.genes.names
    for (pair_set, target, residuals, counted), (discoveries, gains) in zip(
        asked, find_genes(genes, errors), strict=True
    ):
        names = [gene_names[column] for column in discoveries.columns]
        given_back = _tabulate_gains(
            names[: gains.shape[1]], gains, genes.cells, residuals, counted, question.layout
        )
        given_back = given_back.assign(pair_set=pair_set, target=target)
        found.append(FoundGenes(pair_set, target, names, *discoveries, given_back))
    return found


def find_genes(
    residuals: GeneResiduals, errors: Sequence[Array]
) -> Iterator[tuple[Discoveries, Array]]:
    """For each of `errors`, which is what z leaves of a target in the test cells, and 0 in those that do not count.

    With the discoveries come their gains (test cells, genes): what the first, the first two and so on add to z's
    prediction. For each cell, those genes were chosen and fitted on other cells.
    """
    if not errors:
        return
    table = np.stack(errors, 1).astype(np.float32)
    genes = residuals.screen_genes(table, MOST_TESTED)
    untested = np.zeros(
        len(residuals.expressed) - len(genes)
    )  # which count as tests without any evidence
    for by_fold, of_target in zip(
        _sums_by_fold(residuals, genes, table).swapaxes(0, 1), table.T, strict=True
    ):
        cells = int(np.count_nonzero(of_target))
        evidence = _evidence(by_fold.sum(0), cells)
        rates = false_discovery_rates(np.r_[evidence, untested], cells - 1)
        order = np.argsort(-evidence, kind="stable")
        order = order[rates[order] <= RATE]
        without_fold = _evidence(by_fold.sum(0) - by_fold, cells * (1 - 1 / GENE_FOLDS))
        chosen = np.argsort(-without_fold, 1, kind="stable")[:, : min(len(order), MEASURED)]
        needed, columns = np.unique(genes[chosen], return_inverse=True)
        gains = np.zeros((len(of_target), 0))
        if len(needed):
            values, counts = (
                np.ascontiguousarray(residuals.read_columns(needed).T),
                range(1, chosen.shape[1] + 1),
            )
            gains = nested_gains(values, columns.reshape(chosen.shape), of_target, counts)
        yield Discoveries(genes[order], evidence[order], rates[order]), gains


def _left_by_z(residuals: Residuals, counted: CountedTarget) -> Array:
    """By cell of the sample; 0 in those that do not count."""
    errors, variation = np.zeros(len(residuals.values)), counted.variation
    if variation.varies:
        errors[variation.cells] = variation.within(residuals.of_cells)
    return errors


def _tabulate_gains(
    names: list[str],
    gains: Array,
    cells: Array,
    residuals: Residuals,
    counted: CountedTarget,
    layout: Layout,
) -> Figures:
    """Gives a row for each gene: what it adds to z's skill, together with the genes before it."""
    if not names:
        return Figures()
    sample = residuals.sample
    added = np.zeros((len(residuals.values), 1 + len(names)))
    added[cells, 1:] = gains
    by_count = {}
    for count, gain in enumerate(added.T):
        errors = residuals.of_cells - gain[sample.test], residuals.of_pairs - sample.gaps(gain)
        by_count[str(count)] = counted.score_errors(*errors)

    figures = Figures()
    for among, skills in counted.skills(by_count, layout).items():
        for count, name in enumerate(names, 1):
            gain = skills.contrast("given_back", str(count), "0")
            figures.append(replace(gain, among=among, note=name))
    return figures


def _sums_by_fold(residuals: GeneResiduals, genes: Array, errors: Array) -> Array:
    """Of each target's error times each gene's residual, and of its square: (folds, targets, genes, 2)."""
    squared = np.square(errors)
    sums = np.zeros((GENE_FOLDS, errors.shape[1], len(genes), 2), np.float32)
    for places in blocks(np.arange(len(genes)), max(VALUES_AT_ONCE // len(errors), 64)):
        values = residuals.read_columns(genes[places])
        for fold in range(GENE_FOLDS):
            ours = slice(fold, None, GENE_FOLDS)
            sums[fold, ..., 0][:, places] = errors[ours].T @ values[ours]
            sums[fold, ..., 1][:, places] = squared[ours].T @ np.square(values[ours])
    return sums


def _evidence(sums: Array, cells: float) -> Array:
    """The size of the mean product, in standard errors."""
    products, squares = sums[..., 0], sums[..., 1]
    return np.abs(products) / np.sqrt(np.maximum(squares - products**2 / max(cells, 1), 1e-20))


@dataclass(frozen=True)
class GeneFacts:
    """For each gene: the group in which it is higher, and how often it reaches the model where it is expressed."""

    higher_in: Array
    share_among_tokens: Array


def collect_gene_facts(rna: Rna, tokens: Counts | None, groups: Array, rows: Array) -> GeneFacts:
    expressed, received = np.zeros((2, rna.counts.width))
    for some in blocks(rows) if tokens else ():
        is_expressed = rna.counts.rows(some) > 0
        expressed += is_expressed.sum(0)
        received += (is_expressed * (tokens.rows(some) > 0)).sum(0) if tokens else 0
    return GeneFacts(
        group_means(rna.logs, rows, groups[rows]).argmax(0), received / np.maximum(expressed, 1)
    )
