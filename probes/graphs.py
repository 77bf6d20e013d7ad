"""Nearest neighbours in a graph that lists only a few for each cell, such as BBKNN's or Seurat's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from .arrays import Array, blocks, subsample

NONE = -1  # in place of a neighbour's row
FEWEST_LISTED = 5
MOST_LISTED = 60  # of a cell's neighbours; no figure looks further
CELLS_AT_ONCE = 256
CELLS_SAMPLED = 2000
MOST_STEPS = 8
LEAST_PROBABILITY = (
    1e-5  # a walk is not followed where it is less likely, which bounds the work in a large graph
)
SPARE = 2  # a walk goes on until it has met this many times the neighbours that are wanted


@dataclass(frozen=True)
class NeighbourGraph:
    """Each cell's neighbours as rows of the data, the nearest first, and then NONE."""

    listed: Array

    @classmethod
    def from_edges(cls, edges: Any) -> Self:
        """Takes a sparse square matrix of distances, or of similarities such as scanpy's connectivities."""
        edges = csr_array(edges)
        cells = np.repeat(np.arange(edges.shape[0]), np.diff(edges.indptr))  # pyright: ignore[reportOptionalSubscript]
        is_edge = edges.indices != cells
        cells, others, weights = (
            cells[is_edge],
            edges.indices[is_edge],
            edges.data[is_edge].astype(np.float64),
        )
        size = len(edges.indptr) - 1

        by_distance = cls(_list_in_order(size, cells, others, weights))
        by_similarity = cls(_list_in_order(size, cells, others, -weights))
        # Nothing in a file says which they are. But a cell shares more neighbours with its nearest than its furthest.
        return max(by_distance, by_similarity, key=_count_shared_with_nearest)

    @property
    def degrees(self) -> Array:
        return (self.listed != NONE).sum(1)

    @property
    def usual_count(self) -> int:
        """How many neighbours were sought for each cell. Making a graph symmetric gives most cells more."""
        return int(np.quantile(self.degrees, 0.1))

    def as_graph(self, rows: Array, count: int) -> "NeighbourGraph":
        """Cuts it to each cell's nearest `count`, unless it was made with no more."""
        return self if self.usual_count <= count else NeighbourGraph(self.listed[:, :count])

    def find_nearest(self, rows: Array, candidates: Array, count: int, apart: Array) -> Array:
        """Gives each of `rows` its nearest `candidates` with another value in `apart`, and NONE if it reaches no more.

        The listed neighbours come first. The rest are ordered by how often a random walk from the cell visits them. So
        a graph is asked for as many neighbours as an embedding is, and within the same labels and donors.
        """
        found = np.full((len(rows), count), NONE, np.int32)
        for some in blocks(np.arange(len(rows)), CELLS_AT_ONCE):
            is_eligible = apart[rows[some], None] != apart[candidates]
            closeness = self._count_visits(rows[some], candidates, is_eligible, SPARE * count)
            closeness += (
                MOST_STEPS * self._ranks[rows[some]][:, candidates].toarray()
            )  # more than any visits
            closeness *= is_eligible

            order = np.argsort(-closeness, axis=1, kind="stable")[:, :count]
            is_reached = np.take_along_axis(closeness, order, axis=1) > 0
            found[some, : order.shape[1]] = np.where(is_reached, candidates[order], NONE)
        return found

    def _count_visits(
        self, rows: Array, candidates: Array, is_eligible: Array, wanted: int
    ) -> Array:
        """Gives the expected visits to each candidate of a walk from each row, until it has met so many of them."""
        visits = np.zeros(is_eligible.shape)
        walking, walk = np.arange(len(rows)), self._transitions[rows]
        for _ in range(MOST_STEPS):
            visits[walking] += walk[:, candidates].toarray()
            goes_on = np.count_nonzero(visits[walking] * is_eligible[walking], axis=1) < wanted
            if not goes_on.any():
                break
            walking, walk = walking[goes_on], walk[goes_on] @ self._transitions
            walk.data[walk.data < LEAST_PROBABILITY] = 0
            walk.eliminate_zeros()
        return visits

    @cached_property
    def _ranks(self) -> Any:
        """(cells, cells): MOST_LISTED for a cell's nearest neighbour, and one less for each that follows."""
        cells, places = np.nonzero(self.listed != NONE)
        entries = (MOST_LISTED - places).astype(np.float32), (cells, self.listed[cells, places])
        return csr_array(entries, shape=(len(self.listed), len(self.listed)))

    @cached_property
    def _transitions(self) -> Any:
        """A walk takes any edge of a cell with equal chance, in either direction."""
        edges = csr_array((self._ranks + self._ranks.T) > 0, dtype=np.float32)
        degrees = np.diff(edges.indptr)
        edges.data /= np.repeat(degrees, degrees)
        return edges


def _list_in_order(size: int, cells: Array, others: Array, distances: Array) -> Array:
    """`cells` rise."""
    others = others[np.lexsort((distances, cells))]
    places = np.arange(len(cells)) - np.searchsorted(cells, cells)
    is_kept = places < MOST_LISTED
    listed = np.full((size, places[is_kept].max(initial=0) + 1), NONE, np.int32)
    listed[cells[is_kept], places[is_kept]] = others[is_kept]
    return listed


def _count_shared_with_nearest(graph: NeighbourGraph) -> int:
    ours = graph.listed[subsample(np.flatnonzero(graph.degrees), CELLS_SAMPLED)]
    theirs = graph.listed[ours[:, 0]]
    return int(((ours[:, :, None] == theirs[:, None, :]) & (ours != NONE)[:, :, None]).sum())
