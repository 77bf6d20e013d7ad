"""The functions that the answers' jobs run. They take a study's data apart into the arrays that `budget` reads."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ..budget import doublets, halves, levels
from ..budget.expression import Remainders
from ..budget.levels import Basis, Logs, dense
from ..budget.lookalikes import CELLS_OF_A_RARE_GROUP, Layout, close_pairs
from ..budget.measure import GAP, RNA, Fitted, Measured, Observed, Subset, at_depth, measure
from ..budget.mislabels import look_like_other_group
from ..budget.skills import Skills, mean_of
from ..data.cells import Cells, Counts, Predictions, Rna, Targets
from ..engine.scratch import on_disk
from ..probes.arrays import Array, blocks, thinned
from ..probes.decoding import Decoder
from ..probes.feature_maps import feature_maps
from ..probes.sample import Holdout, Sample
from ..probes.significance import critical
from ..results.budget import TOKENS

Top = Rna | Array  # what a model is held against: the RNA or, without that, the model's first depth


@dataclass(frozen=True)
class TopLevel:
    basis: Basis
    tables: list[Array]


def layout(cells: Cells, order: Array, holdouts: list[Holdout]) -> Layout:
    return Layout.of(cells.ids, cells.donors, order, holdouts)


def logs_of(top: Top) -> Logs:
    return top.logs if isinstance(top, Rna) else lambda rows: csr_array(top[rows])


def components(top: Top, rows: Array) -> Array:
    basis = Basis.of(logs_of(top), rows)
    return dense(logs_of(top), rows, basis.genes) @ basis.axes


def top_level(top: Top, rows: Array) -> TopLevel:
    level = _read_as_rna(logs_of(top), rows)
    return level if isinstance(top, Rna) else replace(level, tables=feature_maps(top[rows]) + level.tables)


def _read_as_rna(logs: Logs, rows: Array) -> TopLevel:
    basis = Basis.of(logs, rows)
    return TopLevel(basis, levels.rna_level(dense(logs, rows, basis.genes), basis))


def observed(targets: Targets, predictions: Predictions | None, rows: Array, columns: Array) -> Observed:
    values, noise = targets.values[rows][:, columns], targets.noise(rows)
    noise = None if noise is None else noise[:, columns]
    return (
        Observed(values, predictions.of(rows, columns), noise, predictions.is_scaled)
        if predictions
        else Observed(values, None, noise)
    )


def measure_model(
    sample: Sample,
    top: Top,
    prepared: TopLevel | None,
    depths: dict[str, Array],
    decoders: dict[str, Decoder],
    tokens: Counts | None,
    targets: Targets,
    predictions: Predictions | None,
    columns: Array,
    subsets: list[Subset],
    left_out: list[Array],
    names_genes: bool = True,
    fitted: Fitted | None = None,
) -> list[list[Measured]]:
    """Each target in `columns`; and then again, briefly, with each of the masks in `left_out` taken out of the fits."""
    prepared, remainders = prepared or top_level(top, sample.rows), None
    tables = {RNA if isinstance(top, Rna) else at_depth(next(iter(depths))): prepared.tables}
    if tokens:
        tables[at_depth(TOKENS)] = _read_as_rna(tokens.rows, sample.rows).tables
    for depth, decoder in decoders.items():
        known = dense(logs_of(top), decoder.teachers, prepared.basis.genes)
        found = levels.embedding_level(depths[depth], decoder.of(sample.rows), known, prepared.basis)
        # The tables of a model's many depths would not fit in memory together.
        tables[at_depth(depth)] = [on_disk([table], table.shape[1]) for table in found] if len(depths) > 1 else found
    if names_genes and isinstance(top, Rna) and len(sample.test):
        given = {RNA: top.logs} | ({at_depth(TOKENS): tokens.rows} if tokens else {})
        by_level = {at_depth(depth): decoder for depth, decoder in decoders.items()}
        remainders = Remainders(sample, list(depths.values())[-1], given, by_level)
    seen = observed(targets, predictions, sample.rows, columns)
    brief = [replace(subset, is_brief=True) for subset in subsets if not subset.is_brief]
    without = [replace(seen, values=np.where(is_out[:, None], np.nan, seen.values)) for is_out in left_out]
    return [
        measure(sample, tables, seen, subsets, remainders, fitted),
        *(measure(sample, tables, fewer, brief) for fewer in without),
    ]


def repeats(rna: Rna, targets: Targets, columns: Array, sample: Sample) -> Array:
    sample = halves.cells_to_check(sample)
    both = halves.of_counts(rna.counts.rows(sample.rows)) if rna.is_whole else halves.of_genes(rna.logs(sample.rows))
    return halves.repeat_skills(both, targets.values[sample.rows][:, columns], sample) > halves.LEAST_SKILL


def look_like_doublets(rna: Rna, targets: Targets, cells: Cells, groups: Array, sample: Sample) -> Array:
    """For each cell of the sample. Its size is its count of RNA or, failing that, of antibodies."""
    rows = sample.rows
    if not (rna.is_empty or rna.fault):
        sizes = np.concatenate([np.empty(0), *(rna.counts.rows(some).sum(1) for some in blocks(rows))])
    elif targets.counts is not None:
        sizes = np.nansum(targets.counts[rows], 1)
    else:
        return np.zeros(len(rows), bool)
    markers = targets.values[rows] if targets.counts is None else np.log1p(targets.counts[rows])
    if targets.kind.are_labels:
        markers = doublets.signatures(rna.logs, rows, groups[rows])
    kinds = np.unique(np.c_[cells.labels[rows], cells.donors[rows]], axis=0, return_inverse=True)[1].ravel()
    return doublets.look_like_doublets(sizes, markers, kinds, groups[rows])


def look_mislabelled(components: Array | None, targets: Targets, groups: Array, sample: Sample) -> Array:
    """For each cell of the sample, by its RNA's `components` and its antibodies."""
    tables = [] if components is None else [components[sample.rows]]
    panel = targets.values[sample.rows]
    is_known = np.isfinite(panel).all(0)
    if is_known.any() and not targets.kind.may_come_from_rna:
        tables.append(panel[:, is_known])
    return look_like_other_group(tables, groups[sample.rows], sample) if tables else np.zeros(len(panel), bool)


@dataclass(frozen=True)
class GeneFacts:
    """For each gene: the group in which it is higher, and how many cells express it and have it among their tokens."""

    higher_in: Array
    expressed: Array
    received: Array


def gene_facts(rna: Rna, tokens: Counts | None, groups: Array, rows: Array) -> GeneFacts:
    expressed, received = np.zeros((2, rna.counts.width))
    for some in blocks(rows):
        is_expressed = rna.counts.rows(some) > 0
        expressed += is_expressed.sum(0)
        received += (is_expressed * (tokens.rows(some) > 0)).sum(0) if tokens else 0
    return GeneFacts(levels.group_means(rna.logs, rows, groups[rows]).argmax(0), expressed, received)


@dataclass(frozen=True)
class MixedLabels:
    """Two labels, and the effective cells behind their look-alike pairs."""

    first: str
    second: str
    cells: float


def mixed_labels(
    embedding: Array, cells: Cells, layout: Layout, neighbours: int | None, fewest: float
) -> list[MixedLabels]:
    """The pairs of labels that the embedding mixes enough for a verdict, the most mixed first."""
    names, labels = np.unique(cells.labels, return_inverse=True)
    tested = layout.tested
    of_labels = [
        thinned(tested[labels[tested] == code], CELLS_OF_A_RARE_GROUP) for code, name in enumerate(names) if name
    ]
    anchors = np.sort(np.concatenate([np.empty(0, int), *of_labels]))
    degrees = np.zeros((len(anchors), len(names)))  # each cell's look-alikes, by their label
    for chosen, candidates in layout.by_batch(anchors):
        for pairs in close_pairs(embedding, chosen, chosen, candidates, neighbours):
            np.add.at(degrees, (np.searchsorted(anchors, pairs[:, 0]), labels[pairs[:, 1]]), 1)
    sums, squares = np.zeros((2, len(names), len(names)))
    np.add.at(sums, labels[anchors], degrees)
    np.add.at(squares, labels[anchors], degrees**2)
    of_side = sums**2 / np.maximum(squares, 1)
    effective = np.minimum(of_side, of_side.T)
    found = [
        MixedLabels(str(names[a]), str(names[b]), effective[a, b])
        for a, b in np.argwhere(np.triu(effective >= fewest, 1)).tolist()
    ]
    return sorted(found, key=lambda mixed: -mixed.cells)


def groups_of(cells: Cells, first: str, second: str) -> Array:
    return np.select([cells.labels == first, cells.labels == second], [0, 1], -1).astype(np.int8)


@dataclass(frozen=True)
class Differences:
    """What the measurements alone say of some pairs. `columns` are the targets that are shown to differ.

    For each of those, `sizes` is the mean squared gap, and `clarity` the mean gap over its spread.
    """

    columns: Array
    sizes: Array
    clarity: Array
    doublet_share: float


def differences(sample: Sample, targets: Targets, columns: Array, is_doublet: Array, fewest: float) -> Differences:
    found, values = [], targets.values[sample.rows]
    for column in columns:
        gaps = sample.gaps(values[:, column])
        is_known = np.isfinite(gaps)
        if not is_known.any():
            continue
        skills = Skills.of({GAP: mean_of(gaps, sample, is_known)}, sample.pairs[is_known])
        gap, error = skills.difference(GAP)
        if skills.cells >= fewest and abs(gap) > critical(skills.cells - 1, len(columns)) * error:
            size = np.mean(gaps[is_known] ** 2) / targets.kind.unit(values[:, column])
            found.append((column, size, abs(gap) / max(gaps[is_known].std(), 1e-9)))
    kept, sizes, clarity = np.array(found).reshape(-1, 3).T
    doublet_share = float(is_doublet[sample.pairs].any(1).mean()) if len(sample.pairs) else 0.0
    return Differences(kept.astype(int), sizes, clarity, doublet_share)
