"""Reads neighbour graphs that were computed elsewhere: from obsp, or given as a square matrix.

Some integration methods, such as BBKNN, give a graph and no embedding. A user names either in the
same way, so these functions give None for anything that turns out not to be a graph.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ..probes.arrays import Array
from ..probes.graphs import FEWEST_LISTED, NeighbourGraph
from ..study.errors import StudyError
from .joins import locate_ids
from .matrices import Modality, get_encoding, get_shape, is_dense, read_node
from .modalities import find_rna_name
from .stores import Source, Store, open_store


def find_graph(source: Source, key: str, rna_key: str | None, ids: Array) -> NeighbourGraph | None:
    """Reads the graph that a key names, with a row for each of `ids`. Gives None if it names none.

    A key of obsm comes before one of obsp. "bbknn" also finds "bbknn_connectivities", as scanpy
    stores it, and "rna:bbknn" looks in that one modality.
    """
    with open_store(source) as store:
        key, modalities = _choose_modalities(store, key, rna_key)

        for modality in modalities:
            if key in modality.obsm:
                node = modality.obsm[key]
                if not _is_graph(node, len(modality.obs)):
                    return None
                return _read_aligned(node, modality, key, ids)

        for modality in modalities:
            for name in (key, f"{key}_connectivities", f"{key}_distances"):
                if name in modality.obsp:
                    return _read_aligned(modality.obsp[name], modality, name, ids)
    return None


def read_in_memory_graph(matrix: Any, cell_count: int, subject: str) -> NeighbourGraph | None:
    """Takes a matrix in memory as the graph of so many cells. Gives None if it is no graph."""
    if not _is_graph(matrix, cell_count):
        return None
    edges = _convert_to_edges(matrix, subject)
    return _make_graph(edges, subject)


def _choose_modalities(store: Store, key: str, rna_key: str | None) -> tuple[str, list[Modality]]:
    """Gives the key without any modality's prefix, and the modalities to search, the RNA first."""
    prefix, colon, bare_key = key.partition(":")
    if colon and prefix in store:
        return bare_key, [store[prefix]]

    names = dict.fromkeys([find_rna_name(store, rna_key), *store])
    return key, [store[name] for name in names]


def _is_graph(table: Any, cell_count: int) -> bool:
    """Says whether a table is a matrix of distances or connectivities between the cells.

    Being square is not enough, as an embedding can have as many columns as cells. But an embedding
    is not sparse, and it has no constant diagonal, as distances from each cell to itself have.
    """
    if get_shape(table) != (cell_count, cell_count):
        return False
    if issparse(table) or get_encoding(table) in ("csr_matrix", "csc_matrix"):
        return True
    if not is_dense(table):
        return False

    diagonal = np.diagonal(read_node(table))
    return bool(np.allclose(diagonal, diagonal[0], atol=1e-5))


def _read_aligned(node: Any, modality: Modality, key: str, ids: Array) -> NeighbourGraph:
    """Reads a modality's graph in the order of `ids`. A cell that it lacks has no neighbours."""
    subject = f"The graph {key!r}"
    edges = _convert_to_edges(read_node(node), subject)
    rows = locate_ids(ids, modality.obs.index, subject)

    if not np.array_equal(rows, np.arange(edges.shape[0])):
        # A row of this matrix has a 1 at the cell's stored row, so it reorders both axes.
        cells = np.flatnonzero(rows >= 0)
        entries = np.ones(len(cells)), (cells, rows[cells])
        selection = csr_array(entries, shape=(len(ids), edges.shape[0]))
        edges = selection @ edges @ selection.T
    return _make_graph(edges, subject)


def _convert_to_edges(matrix: Any, subject: str) -> Any:
    edges = csr_array(matrix)
    if not np.isfinite(edges.data).all():
        raise StudyError(
            f"{subject} has weights that are not finite. Store its distances or its connectivities."
        )
    return edges


def _make_graph(edges: Any, subject: str) -> NeighbourGraph:
    graph = NeighbourGraph.from_edges(edges)
    if np.median(graph.degrees) < FEWEST_LISTED:
        raise StudyError(
            f"{subject} gives most cells under {FEWEST_LISTED} neighbours, which is too few to "
            "compare it fairly. Compute it with more, and again after taking a subset of the cells."
        )
    return graph
