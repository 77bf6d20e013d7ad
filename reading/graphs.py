"""Neighbour graphs that were computed elsewhere: in obsp, or given as a square matrix."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ..probes.arrays import Array
from ..probes.graphs import FEWEST_LISTED, NeighbourGraph
from ..study.errors import StudyError
from .joins import locate_ids
from .matrices import Modality, encoding, is_dense, is_group, read
from .modalities import rna_name
from .stores import Source, open_store


def find_graph(source: Source, key: str, rna_key: str | None, ids: Array) -> NeighbourGraph | None:
    """Gives None where the key names no graph. "bbknn" also finds "bbknn_connectivities", as scanpy stores it."""
    with open_store(source) as store:
        prefix, colon, bare = key.partition(":")
        if colon and prefix in store:
            key, modalities = bare, [store[prefix]]
        else:
            modalities = [store[name] for name in dict.fromkeys([rna_name(store, rna_key), *store])]

        for modality in modalities:
            if key in modality.obsm:
                node = modality.obsm[key]
                return (
                    _align(node, modality, key, ids)
                    if _is_square(node, len(modality.obs))
                    else None
                )
        for modality in modalities:
            for name in (key, f"{key}_connectivities", f"{key}_distances"):
                if name in modality.obsp:
                    return _align(modality.obsp[name], modality, name, ids)
    return None


def read_given_graph(given: Any, cells: int, what: str) -> NeighbourGraph | None:
    return _check(_as_edges(given, what), what) if _is_square(given, cells) else None


def _is_square(table: Any, cells: int) -> bool:
    """An embedding can have as many columns as cells. But it is not sparse, nor is each cell as far from itself."""
    shape = table.attrs.get("shape", ()) if is_group(table) else getattr(table, "shape", ())
    if tuple(shape) != (cells, cells):
        return False
    if issparse(table) or encoding(table) in ("csr_matrix", "csc_matrix"):
        return True
    diagonal = np.diagonal(read(table)) if is_dense(table) else np.arange(2)
    return bool(np.allclose(diagonal, diagonal[0], atol=1e-5))


def _align(node: Any, modality: Modality, key: str, ids: Array) -> NeighbourGraph:
    """A cell that the modality lacks has no neighbours."""
    what = f"The graph {key!r}"
    edges = _as_edges(read(node), what)
    rows = locate_ids(ids, modality.obs.index, what)
    if not np.array_equal(rows, np.arange(edges.shape[0])):
        cells = np.flatnonzero(rows >= 0)
        selection = csr_array(
            (np.ones(len(cells)), (cells, rows[cells])), shape=(len(ids), edges.shape[0])
        )
        edges = selection @ edges @ selection.T
    return _check(edges, what)


def _as_edges(matrix: Any, what: str) -> Any:
    edges = csr_array(matrix)
    if not np.isfinite(edges.data).all():
        raise StudyError(
            f"{what} has weights that are not finite. Store its distances or its connectivities."
        )
    return edges


def _check(edges: Any, what: str) -> NeighbourGraph:
    graph = NeighbourGraph.from_edges(edges)
    if np.median(graph.degrees) < FEWEST_LISTED:
        raise StudyError(
            f"{what} gives most cells under {FEWEST_LISTED} neighbours, which is too few to compare it fairly. "
            "Compute it with more, and again after taking a subset of the cells."
        )
    return graph
