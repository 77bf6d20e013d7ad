"""Each level's feature tables. An embedding is read as it is, and as the RNA that can be decoded from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..probes.arrays import Array, Features, blocks
from ..probes.components import most_variable
from ..probes.decoding import Decoder
from ..probes.feature_maps import RNA_COMPONENTS, feature_maps, leading_axes, rna_maps

Logs = Callable[[Array], Any]  # from rows of the data to their log expression, as CSR


@dataclass(frozen=True)
class Basis:
    """How a sample's RNA is read: its most variable `genes`, their `spreads`, and the `axes` of its components."""

    genes: Array
    spreads: Array
    axes: Array

    @classmethod
    def of(cls, logs: Logs, rows: Array) -> "Basis":
        genes, _ = most_variable(logs, rows)
        values = dense(logs, rows, genes)
        spreads = Features.standardised(values, np.arange(len(rows))).scale
        return cls(genes, spreads, leading_axes(values, RNA_COMPONENTS).astype(np.float32))


def dense(logs: Logs, rows: Array, genes: Array) -> Array:
    return np.vstack([logs(some)[:, genes].toarray() for some in blocks(rows)])


def group_means(logs: Logs, rows: Array, groups: Array) -> Array:
    """(2, genes). `groups` is for each of `rows`."""
    weights = np.array([(groups == group) / max((groups == group).sum(), 1) for group in (0, 1)], np.float32)
    return np.sum([weights[:, at] @ logs(rows[at]) for at in blocks(np.arange(len(rows)))], 0)


def rna_level(values: Array, basis: Basis) -> list[Array]:
    """`values` are the sample's, of the basis's genes."""
    values = values - values.mean(0)
    return rna_maps(values / basis.spreads, values @ basis.axes)


def embedding_level(embedding: Array, decoder: Decoder, known: Array, basis: Basis) -> list[Array]:
    """`known` are the values of the decoder's teachers, of the basis's genes."""
    genes = known / basis.spreads
    if decoder.basis.shape[1] < len(basis.genes):  # what is decoded has no more dimensions than the embedding
        genes = genes @ np.linalg.qr(genes.T @ decoder.basis)[0]
    own = feature_maps(np.asarray(embedding[decoder.rows], np.float32))
    return own + rna_maps(decoder.decode(genes), decoder.decode(known @ basis.axes))
