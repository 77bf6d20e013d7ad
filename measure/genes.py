"""Which genes tell something of a target that the embedding does not: the generalised covariance measure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..probes.arrays import Array, blocks
from ..probes.significance import false_discovery_rates
from ..reading.cells import Counts, Rna
from .layout import Layout
from .levels import group_means
from .markers import GENE_FOLDS, nested_gains
from .residuals import GeneResiduals
from .targets import Counted, FoundGenes, Misses, Scored, Subset

RATE = 0.05  # of false discoveries
MEASURED = 30  # the first genes, for which we say what they give back
MOST_TESTED = 1500
VALUES_AT_ONCE = 1 << 21


def with_genes(
    scored: list[list[Scored]],
    misses: Mapping[int, Misses],
    subsets: list[Subset],
    residuals: GeneResiduals,
    layout: Layout,
) -> list[list[Scored]]:
    """Adds each target's genes in each pair set."""
    asked = [
        (place, number, missed, Counted.of(missed.values, missed.sample, subset))
        for place, missed in misses.items()
        for number, subset in enumerate(subsets)
        if not subset.without
    ]
    errors = [_left_by_z(missed, counted)[residuals.cells] for _, _, missed, counted in asked]
    scored = [list(of_target) for of_target in scored]
    for (place, number, missed, counted), (genes, gains) in zip(asked, find_genes(residuals, errors), strict=True):
        if gains.size:
            genes = _with_gains(genes, gains, residuals.cells, missed, counted, layout)
        scored[place][number] = replace(scored[place][number], genes=genes)
    return scored


def find_genes(residuals: GeneResiduals, errors: Sequence[Array]) -> Iterator[tuple[FoundGenes, Array]]:
    """For each of `errors`, which is what z leaves of a target in the test cells, and 0 in those that do not count.

    With the discoveries come their gains (test cells, genes): what the first, the first two and so on add to z's
    prediction. For each cell, those genes were chosen and fitted on other cells.
    """
    if not errors:
        return
    table = np.stack(errors, 1).astype(np.float32)
    genes = residuals.likeliest(table, MOST_TESTED)
    untested = np.zeros(len(residuals.expressed) - len(genes))  # which count as tests without any evidence
    for by_fold, of_target in zip(_sums_by_fold(residuals, genes, table).swapaxes(0, 1), table.T, strict=True):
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
            values, counts = np.ascontiguousarray(residuals.of(needed).T), range(1, chosen.shape[1] + 1)
            gains = nested_gains(values, columns.reshape(chosen.shape), of_target, counts)
        yield FoundGenes(genes[order], evidence[order], rates[order]), gains


def _left_by_z(missed: Misses, counted: Counted) -> Array:
    """By cell of the sample; 0 in those that do not count."""
    errors, variation = np.zeros(len(missed.values)), counted.variation
    if variation.varies:
        errors[variation.cells] = variation.within(missed.of_cells)
    return errors


def _with_gains(
    genes: FoundGenes, gains: Array, cells: Array, missed: Misses, counted: Counted, layout: Layout
) -> FoundGenes:
    sample = missed.sample
    added = np.zeros((len(missed.values), 1 + gains.shape[1]))
    added[cells, 1:] = gains
    found = {
        str(count): counted.of_errors(missed.of_cells - gain[sample.test], missed.of_pairs - sample.gaps(gain))
        for count, gain in enumerate(added.T)
    }
    on_cells, on_pairs = counted.skills(found, layout)
    return replace(genes, on_cells=on_cells, on_pairs=on_pairs)


def _sums_by_fold(residuals: GeneResiduals, genes: Array, errors: Array) -> Array:
    """Of each target's error times each gene's residual, and of its square: (folds, targets, genes, 2)."""
    squared = np.square(errors)
    sums = np.zeros((GENE_FOLDS, errors.shape[1], len(genes), 2), np.float32)
    for places in blocks(np.arange(len(genes)), max(VALUES_AT_ONCE // len(errors), 64)):
        values = residuals.of(genes[places])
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


def gene_facts(rna: Rna, tokens: Counts | None, groups: Array, rows: Array) -> GeneFacts:
    expressed, received = np.zeros((2, rna.counts.width))
    for some in blocks(rows) if tokens else ():
        is_expressed = rna.counts.rows(some) > 0
        expressed += is_expressed.sum(0)
        received += (is_expressed * (tokens.rows(some) > 0)).sum(0) if tokens else 0
    return GeneFacts(group_means(rna.logs, rows, groups[rows]).argmax(0), received / np.maximum(expressed, 1))


def in_one_field(names: list[str]) -> str:
    """Parted by spaces, unless a name has one of its own: then each ends with a semicolon."""
    return " ".join(f"{name};" for name in names) if any(" " in name for name in names) else " ".join(names)


def from_one_field(field: str) -> list[str]:
    return field.removesuffix(";").split("; ") if ";" in field else field.split()
