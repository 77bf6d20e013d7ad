"""A level as its readers see it. An embedding is read as it is, and as the RNA that can be decoded from it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..engine.runner import Call, Runner
from ..probes.arrays import Array, Features, blocks, subsample
from ..probes.components import find_variable_genes, principal_components
from ..probes.decoding import Decoder
from ..probes.feature_maps import (
    RNA_COMPONENTS,
    feature_maps,
    find_principal_axes,
    rna_maps,
    standardise,
)
from ..probes.graphs import NeighbourGraph
from ..reading.cells import Cells, Counts, Predictions, Rna
from .neighbours.search import Geometry, Points
from .question.layout import Layout
from .question.question import Question

CELLS_FOR_COMPONENTS = 10_000
LogReader = Callable[[Array], Any]  # from rows of the data to their log expression, as CSR
TopSource = (
    Rna | Array
)  # what a model is held against: the RNA or, without that, the model's first depth


@dataclass(frozen=True)
class Basis:
    """How a sample's RNA is read: its most variable `genes`, their `spreads`, and the `axes` of its components."""

    genes: Array
    spreads: Array
    axes: Array
    has_all_kernels: (
        bool  # over a whole atlas, the others would add under a point and take most of the time
    )

    @classmethod
    def from_rna(cls, logs: LogReader, question: Question) -> "Basis":
        rows = question.sample.rows
        genes, _ = find_variable_genes(logs, rows)
        values = read_dense(logs, rows, genes)
        spreads = Features.standardised(values, np.arange(len(rows))).scale
        axes = find_principal_axes(values, RNA_COMPONENTS).astype(np.float32)
        return cls(genes, spreads, axes, has_all_kernels=bool(question.group_names))


def read_dense(logs: LogReader, rows: Array, genes: Array) -> Array:
    return np.vstack([logs(some)[:, genes].toarray() for some in blocks(rows)])


def group_means(logs: LogReader, rows: Array, groups: Array) -> Array:
    """(2, genes). `groups` is for each of `rows`."""
    weights = np.array(
        [(groups == group) / max((groups == group).sum(), 1) for group in (0, 1)], np.float32
    )
    return np.sum([weights[:, at] @ logs(rows[at]) for at in blocks(np.arange(len(rows)))], 0)


def make_log_reader(top: TopSource) -> LogReader:
    return top.logs if isinstance(top, Rna) else lambda rows: csr_array(top[rows])


@dataclass(frozen=True)
class Level:
    """For a sample's cells: a table for each reader, the level's components, and its copy of any genes."""

    tables: list[Array]
    components: Array
    genes: Callable[[Array], Array] | None  # none where it holds no more than its components


def expression_level(logs: LogReader, rows: Array, basis: Basis) -> Level:
    values = read_dense(logs, rows, basis.genes)
    values -= values.mean(0)
    components = values @ basis.axes
    tables = rna_maps(values / basis.spreads, components, basis.has_all_kernels)
    return Level(tables, components, partial(read_dense, logs, rows))


def embedding_level(embedding: Array, decoder: Decoder, logs: LogReader, basis: Basis) -> Level:
    known = read_dense(logs, decoder.training_rows, basis.genes)
    genes = known / basis.spreads
    width = decoder.basis.shape[1]
    if width < len(basis.genes):  # what is decoded has no more dimensions than the embedding
        genes = genes @ np.linalg.qr(genes.T @ decoder.basis)[0]
    components = decoder.decode(known @ basis.axes)
    tables = feature_maps(
        np.asarray(embedding[decoder.rows], np.float32), basis.has_all_kernels, decoder.subspace
    )
    tables += rna_maps(decoder.decode(genes), components, basis.has_all_kernels)

    def decoded(columns: Array) -> Array:
        return decoder.decode(read_dense(logs, decoder.training_rows, columns))

    return Level(tables, components, decoded if width > RNA_COMPONENTS else None)


def components_level(components: Array) -> Level:
    """The RNA as it is read for programmes, which are its own leading ways of varying."""
    return Level(
        rna_maps(components, components[:, :RNA_COMPONENTS], has_all_kernels=False),
        components,
        None,
    )


def programme_level(
    embedding: Array, decoder: Decoder, components: Array, programmes: Array
) -> Level:
    """The last two are the training cells'. Both are decoded, so a lossless embedding is read as the RNA is."""
    decoded = components_level(decoder.decode(components))
    values = np.asarray(embedding[decoder.rows], np.float32)
    tables = feature_maps(values, has_all_kernels=False, subspace=decoder.subspace)
    tables.append(standardise(decoder.decode(np.nan_to_num(programmes))))
    return replace(decoded, tables=tables + decoded.tables)


def get_components(top: TopSource, layout: Layout, runner: Runner) -> Array:
    """The leading components of the cells of every label."""
    return plan_components(top, layout, runner).result


def plan_components(top: TopSource, layout: Layout, runner: Runner) -> Call[Array]:
    return runner.plan(
        "Finding RNA components",
        compute_components,
        top,
        subsample(layout.order, CELLS_FOR_COMPONENTS),
        layout.order,
    )


def compute_components(top: TopSource, train: Array, wanted: Array | None = None) -> Array:
    cells = len(top.counts) if isinstance(top, Rna) else len(top)
    return principal_components(make_log_reader(top), cells, train, wanted=wanted)


@dataclass(frozen=True)
class Embeddings:
    """Arrays have a row for each cell of the data. `depths` go from shallow to deep, and the last plays z."""

    depths: dict[str, Array]
    head: Predictions | None = None
    tokens: Counts | None = None
    constant_depths: list[str] = field(default_factory=list)  # first ones, which are left out
    negative_control: str = ""  # why it would have been refused, were it not perhaps one
    graph: NeighbourGraph | None = None  # in place of any depths

    @property
    def z(self) -> str:
        return "z" if self.graph else list(self.depths)[-1]

    def as_geometry(self, metric: str) -> Geometry:
        """Gives what says which cells are near each other at z."""
        return self.graph or Points(self.depths[self.z], metric)


def choose_top_level(cells: Cells, embedded: Embeddings | None) -> TopSource:
    return cells.rna if cells.has_rna or not embedded else next(iter(embedded.depths.values()))
