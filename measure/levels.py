"""Builds the features from which targets, such as antibodies, are predicted at each level.

A *level* is a stage of a model: the RNA, a layer of the encoder (a *depth*), or the final embedding
z. The *top level*, against which the others are held, is the RNA or, where the data has none, the
model's first depth. A level is given several tables of features, some linear and some from
Gaussian kernels. `regression/` fits a ridge regression, a *reader*, to each table.

An embedding is read twice: as it is, and as the RNA that a linear regression, its *decoder*,
recovers from it. The decoded RNA gets the same tables as the real RNA. So an embedding that is an
invertible linear map of the RNA loses nothing, whatever its coordinates.

`Embeddings`, the outputs of one model, is here too, as are the RNA's principal components.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..engine.runner import Call, Runner
from ..engine.threads import map_in_threads
from ..probes.arrays import Array, Features, split_into_blocks, subsample
from ..probes.components import CELLS_AT_ONCE, compute_principal_components, find_variable_genes
from ..probes.decoding import Decoder
from ..probes.feature_maps import (
    RNA_COMPONENTS,
    build_embedding_features,
    build_rna_features,
    find_principal_axes,
    standardise,
)
from ..probes.graphs import NeighbourGraph
from ..probes.products import multiply
from ..reading.cells import Cells, Counts, Predictions, Rna
from .neighbours.search import Geometry, Points
from .question.layout import Layout
from .question.question import Question

CELLS_FOR_COMPONENTS = 10_000  # the most to which the principal axes are fitted

# What the top level is made of: the RNA, or the (cells, columns) of the model's first depth.
TopSource = Rna | Array
# A function from rows of the data to their log expression, as a CSR matrix (cells, genes).
LogLoader = Callable[[Array], Any]


@dataclass(frozen=True)
class Embeddings:
    """Holds all that one model gives. Every array has a row for each cell of the data."""

    depths: dict[str, Array]  # by name, from shallow to deep; the last one is z
    head: Predictions | None = None  # the model's own predictions of the targets
    tokens: Counts | None = None  # (cells, genes): above 0 where a gene reaches the model
    # First layers that are the same for every cell, and are therefore not among `depths`.
    constant_depths: list[str] = field(default_factory=list)
    # For an embedding that is let in only because it may be a negative control: why it would
    # otherwise have been refused.
    negative_control: str = ""
    graph: NeighbourGraph | None = None  # for a model that has a neighbour graph and no depths

    @property
    def z(self) -> str:
        """Gives the name of the final embedding."""
        if self.graph:
            return "z"
        return list(self.depths)[-1]

    def as_geometry(self, metric: str) -> Geometry:
        """Gives what says which cells are near each other: the graph, or z with this metric."""
        return self.graph or Points(self.depths[self.z], metric)


def choose_top_level(cells: Cells, embedded: Embeddings | None) -> TopSource:
    """Chooses what a model is held against: the RNA or, without that, its own first depth."""
    if cells.has_rna or not embedded:
        return cells.rna
    first_depth = next(iter(embedded.depths))
    return embedded.depths[first_depth]


def make_log_loader(top: TopSource) -> LogLoader:
    """Gives the function that loads some cells' log expression, or their values at a depth."""
    if isinstance(top, Rna):
        return top.read_logs
    return lambda rows: csr_array(top[rows])


def read_dense(load_logs: LogLoader, rows: Array, genes: Array) -> Array:
    """Gives the log expression (rows, genes). It loads a block of cells at a time."""

    def read_block(block: Array) -> Array:
        return load_logs(block)[:, genes].toarray()

    return np.vstack(map_in_threads(read_block, list(split_into_blocks(rows, CELLS_AT_ONCE))))


def compute_group_means(load_logs: LogLoader, rows: Array, groups: Array) -> Array:
    """Gives the mean log expression (2, genes) in groups 0 and 1. `groups` is for each row."""
    weights = np.zeros((2, len(rows)), np.float32)
    for group in (0, 1):
        is_in_group = groups == group
        weights[group] = is_in_group / max(is_in_group.sum(), 1)

    by_block = []
    for positions in split_into_blocks(np.arange(len(rows))):
        by_block.append(weights[:, positions] @ load_logs(rows[positions]))
    return np.sum(by_block, axis=0)


def get_components(top: TopSource, layout: Layout, runner: Runner) -> Array:
    """Gives the top level's principal components, from the cache if they are there."""
    return plan_components(top, layout, runner).result


def plan_components(top: TopSource, layout: Layout, runner: Runner) -> Call[Array]:
    """Names the step that finds the components of all the study's cells, whatever their label."""
    training_rows = subsample(layout.order, CELLS_FOR_COMPONENTS)
    return runner.plan(
        "Finding RNA components", compute_components, top, training_rows, layout.order
    )


def compute_components(top: TopSource, train: Array, wanted: Array | None = None) -> Array:
    """Fits PCA to the `train` rows, and gives the scores (cells of the data, components).

    If some rows are `wanted`, all the others get 0.
    """
    cell_count = len(top.counts) if isinstance(top, Rna) else len(top)
    return compute_principal_components(make_log_loader(top), cell_count, train, wanted_rows=wanted)


@dataclass(frozen=True)
class RnaBasis:
    """Says how RNA becomes features, so that real and decoded RNA are read in the same way."""

    genes: Array  # the columns of the most variable ones
    standard_deviations: Array  # of those genes
    axes: Array  # (genes, components): the principal axes
    # Only a study of two groups gets every kernel. Over a whole atlas, the further ones would add
    # under 0.01 to an R² and take most of the time.
    has_all_kernels: bool

    @classmethod
    def from_expression(cls, load_logs: LogLoader, question: Question) -> "RnaBasis":
        """Finds the genes and the axes in the cells of the question's sample."""
        rows = question.sample.rows
        genes, _ = find_variable_genes(load_logs, rows)
        expression = read_dense(load_logs, rows, genes)

        standard_deviations = Features.standardise(expression, np.arange(len(rows))).scale
        axes = find_principal_axes(expression, RNA_COMPONENTS).astype(np.float32)
        return cls(genes, standard_deviations, axes, has_all_kernels=bool(question.group_names))


@dataclass(frozen=True)
class Level:
    """Holds one level's features. Every table has a row for each cell of the sample."""

    feature_tables: list[Array]  # one for each reader
    components: Array  # the RNA's principal components, as far as this level holds them
    # Gives this level's own copy of some genes, as (cells, genes), for the marker genes of a
    # target. It is None where the level holds no more than its components.
    read_genes: Callable[[Array], Array] | None


def build_expression_level(load_logs: LogLoader, rows: Array, basis: RnaBasis) -> Level:
    """Builds the level of the RNA: its standardised genes, and kernels on its components."""
    expression = read_dense(load_logs, rows, basis.genes)
    expression -= expression.mean(axis=0)
    components = expression @ basis.axes

    tables = build_rna_features(
        expression / basis.standard_deviations, components, basis.has_all_kernels
    )
    return Level(tables, components, read_genes=partial(read_dense, load_logs, rows))


def build_embedding_level(
    embedding: Array, decoder: Decoder, load_logs: LogLoader, basis: RnaBasis
) -> Level:
    """Builds the level of an embedding: its own features, and those of the RNA decoded from it."""
    training_expression = read_dense(load_logs, decoder.training_rows, basis.genes)
    components = decoder.decode(training_expression @ basis.axes)

    scaled_genes = training_expression / basis.standard_deviations
    embedding_rank = decoder.basis.shape[1]
    if embedding_rank < len(basis.genes):
        # What is decoded has no more dimensions than the embedding. So the genes are first
        # projected on the directions that go with it, which makes their table narrower.
        directions = np.linalg.qr(multiply(scaled_genes.T, decoder.basis)).Q
        scaled_genes = multiply(scaled_genes, directions)

    tables = build_embedding_features(
        np.asarray(embedding[decoder.rows], np.float32), basis.has_all_kernels, decoder.subspace
    )
    tables += build_rna_features(decoder.decode(scaled_genes), components, basis.has_all_kernels)

    def decode_genes(genes: Array) -> Array:
        return decoder.decode(read_dense(load_logs, decoder.training_rows, genes))

    holds_more_than_components = embedding_rank > RNA_COMPONENTS
    return Level(tables, components, decode_genes if holds_more_than_components else None)


def build_components_level(components: Array) -> Level:
    """Builds the level of the RNA where the targets are gene programmes.

    Programmes are the RNA's own leading ways of varying, so they are read from its components.
    """
    tables = build_rna_features(components, components[:, :RNA_COMPONENTS], has_all_kernels=False)
    return Level(tables, components, read_genes=None)


def build_programme_level(
    embedding: Array, decoder: Decoder, training_components: Array, training_programmes: Array
) -> Level:
    """Builds the level of an embedding where the targets are gene programmes.

    The last two arguments have a row for each of the decoder's training cells. Both are decoded, so
    that a lossless embedding is read as well as the RNA is.
    """
    decoded_level = build_components_level(decoder.decode(training_components))

    values = np.asarray(embedding[decoder.rows], np.float32)
    tables = build_embedding_features(values, has_all_kernels=False, subspace=decoder.subspace)
    decoded_programmes = decoder.decode(np.nan_to_num(training_programmes))
    tables.append(standardise(decoded_programmes))
    return replace(decoded_level, feature_tables=tables + decoded_level.feature_tables)
