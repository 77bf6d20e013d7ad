"""Nearest neighbours in a graph that lists only a few for each cell, such as BBKNN's or Seurat's.

Such a graph has no coordinates to search. So beyond the neighbours that it lists, cells count as
nearer the more often a random walk visits them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from ..engine.threads import map_in_threads
from .arrays import Array, rank_within_runs, split_into_blocks, subsample
from .neighbours import NO_NEIGHBOUR, select_top_entries

FEWEST_LISTED = 5  # a graph with fewer neighbours for each cell is refused
MOST_LISTED = 60  # neighbours that are kept for each cell; no figure looks further

CELLS_AT_ONCE = 256
CELLS_SAMPLED = 2000  # to tell distances from similarities

MOST_STEPS = 8  # of a random walk
OVERSHOOT = 2  # a walk goes on until it has met this many times the neighbours that are wanted

# A walk is not followed where it is less likely than this, which bounds the work in a large graph.
LEAST_PROBABILITY = 1e-5


@dataclass(frozen=True)
class NeighbourGraph:
    """Each cell's neighbours, as row numbers in the data."""

    listed: Array  # (cells, neighbours), the nearest first, and padded with NONE

    @classmethod
    def from_edges(cls, edges: Any) -> Self:
        """Reads a sparse square matrix of distances, or of similarities such as connectivities.

        Nothing in a file says which of the two it holds. But a cell shares more neighbours with its
        nearest neighbour than with its furthest, so the order in which more are shared is taken.
        """
        edges = csr_array(edges)
        cell_count = len(edges.indptr) - 1
        cells = np.repeat(np.arange(cell_count), np.diff(edges.indptr))

        joins_two_cells = edges.indices != cells
        cells = cells[joins_two_cells]
        neighbours = edges.indices[joins_two_cells]
        weights = edges.data[joins_two_cells].astype(np.float64)

        by_distance = cls(_list_neighbours(cell_count, cells, neighbours, weights))
        by_similarity = cls(_list_neighbours(cell_count, cells, neighbours, -weights))
        return max(by_distance, by_similarity, key=_count_shared_with_nearest)

    @property
    def degrees(self) -> Array:
        """Gives the number of neighbours that each cell lists."""
        return (self.listed != NO_NEIGHBOUR).sum(axis=1)

    @property
    def usual_count(self) -> int:
        """Estimates how many neighbours were sought for each cell when the graph was made.

        Making a graph symmetric gives most cells more than that, so this is a low quantile.
        """
        return int(np.quantile(self.degrees, 0.1))

    def as_graph(self, rows: Array, count: int) -> "NeighbourGraph":
        """Cuts the graph to each cell's nearest `count`, unless it was made with no more.

        `rows` is not used here. The method of this name for an embedding needs it.
        """
        if self.usual_count <= count:
            return self
        return NeighbourGraph(self.listed[:, :count])

    def find_nearest(self, rows: Array, candidates: Array, count: int, apart: Array) -> Array:
        """Finds, for each of `rows`, its `count` nearest candidates with another value in `apart`.

        The listed neighbours come first, and the rest are ordered by how often a random walk from
        the cell visits them. So a graph can be asked for as many neighbours as an embedding is, and
        within the same labels and donors. The result is (rows, count), and is padded with NONE
        where a walk reaches no more candidates.
        """
        nearest = np.full((len(rows), count), NO_NEIGHBOUR, np.int32)

        def search_block(block: Array) -> None:
            starts = rows[block]
            keep_eligible = partial(_keep_eligible, starts, candidates, apart)
            visits = self._count_visits(starts, keep_eligible, OVERSHOOT * count)

            # No cell gets more visits than a walk has steps, so a listed one outranks all others.
            closeness = visits + MOST_STEPS * keep_eligible(self._priorities[starts])
            entries = closeness.sorted_indices().tocoo()
            shape = (len(starts), count)
            positions = select_top_entries(entries.row, entries.col, entries.data, shape)
            nearest[block] = np.append(candidates, NO_NEIGHBOUR)[positions]  # -1 picks the last

        map_in_threads(search_block, list(split_into_blocks(np.arange(len(rows)), CELLS_AT_ONCE)))
        return nearest

    def _count_visits(
        self, starts: Array, keep_eligible: Callable[[Any], Any], wanted_count: int
    ) -> Any:
        """Gives the expected visits of a random walk from each start, as (starts, candidates).

        Only the eligible candidates are counted, in a sparse table. A walk ends once it has met
        `wanted_count` of them.
        """
        probabilities = self._transitions[starts]  # of being at each cell, for each walk
        visits = keep_eligible(probabilities)

        for _ in range(MOST_STEPS - 1):
            has_ended = np.diff(visits.indptr) >= wanted_count
            if has_ended.all():
                break
            probabilities.data[np.repeat(has_ended, np.diff(probabilities.indptr))] = 0
            probabilities.eliminate_zeros()

            probabilities = probabilities @ self._transitions
            probabilities.data[probabilities.data < LEAST_PROBABILITY] = 0
            probabilities.eliminate_zeros()
            visits = visits + keep_eligible(probabilities)
        return visits

    @cached_property
    def _priorities(self) -> Any:
        """Gives a sparse (cells, cells) matrix that is higher for nearer listed neighbours.

        A cell's nearest neighbour has MOST_LISTED, and each that follows has one less.
        """
        cells, ranks = np.nonzero(self.listed != NO_NEIGHBOUR)
        neighbours = self.listed[cells, ranks]
        priorities = (MOST_LISTED - ranks).astype(np.float32)

        cell_count = len(self.listed)
        return csr_array((priorities, (cells, neighbours)), shape=(cell_count, cell_count))

    @cached_property
    def _transitions(self) -> Any:
        """Gives the transition matrix of a walk that takes any edge alike, in either direction."""
        transitions = csr_array((self._priorities + self._priorities.T) > 0, dtype=np.float32)
        degrees = np.diff(transitions.indptr)
        transitions.data /= np.repeat(degrees, degrees)
        return transitions


def _keep_eligible(starts: Array, candidates: Array, apart: Array, table: Any) -> Any:
    """Narrows a sparse (starts, cells) table to (starts, candidates), in float64.

    An entry is dropped if its two cells have the same value in `apart`.
    """
    table = table[:, candidates]
    start_values = np.repeat(apart[starts], np.diff(table.indptr))
    is_eligible = start_values != apart[candidates[table.indices]]

    table.data = np.multiply(table.data, is_eligible, dtype=np.float64)
    table.eliminate_zeros()
    return table


def _list_neighbours(cell_count: int, cells: Array, neighbours: Array, distances: Array) -> Array:
    """Turns edges, which must be sorted by `cells`, into the table of a NeighbourGraph."""
    neighbours = neighbours[np.lexsort((distances, cells))]
    ranks = rank_within_runs(cells)
    is_kept = ranks < MOST_LISTED

    width = ranks[is_kept].max(initial=0) + 1
    listed = np.full((cell_count, width), NO_NEIGHBOUR, np.int32)
    listed[cells[is_kept], ranks[is_kept]] = neighbours[is_kept]
    return listed


def _count_shared_with_nearest(graph: NeighbourGraph) -> int:
    """Counts the neighbours that a sample of cells have in common with their nearest neighbour."""
    cells = subsample(np.flatnonzero(graph.degrees), CELLS_SAMPLED)
    neighbours = graph.listed[cells]
    neighbours_of_nearest = graph.listed[neighbours[:, 0]]

    is_shared = neighbours[:, :, None] == neighbours_of_nearest[:, None, :]
    is_shared &= (neighbours != NO_NEIGHBOUR)[:, :, None]
    return int(is_shared.sum())
