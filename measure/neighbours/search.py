"""A cell's nearest neighbours. Regressions see information, but people cluster and annotate on distances."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ...engine.threads import in_threads
from ...probes.arrays import Array, Features, blocks, factorise, subsample
from ...probes.graphs import NONE, NeighbourGraph
from ...probes.neighbours import find_nearest
from ..figures import BUCKETS
from ..question.layout import MOST_CANDIDATES, group_by_batch

NEIGHBOURS = 15
CELLS_A_NEIGHBOUR = (
    10  # among few cells there are fewer neighbours, or they would be most of those cells
)
# Voters are sought among this many neighbours. Without a limit, an island for each batch would do as well as an
# integration. With 15 or 30, adding noise to an embedding would help it.
REACH = 50
CELLS_TO_A_THREAD = 2560


class Geometry(Protocol):
    """Whatever can say which cells are near each other: an embedding, or a neighbour graph."""

    def find_nearest(self, rows: Array, candidates: Array, count: int, apart: Array) -> Array:
        """Gives each of `rows` the rows of its nearest `candidates` that have another value in `apart`.

        The result is (rows, count), the nearest first. It ends in NONE where a cell has no more.
        """
        ...

    def as_graph(self, rows: Array, count: int) -> NeighbourGraph:
        """Gives a graph that joins each of `rows` to its nearest `count`."""
        ...


@dataclass(frozen=True)
class Points:
    """An embedding with its metric."""

    values: Array
    metric: str = "euclidean"

    def find_nearest(self, rows: Array, candidates: Array, count: int, apart: Array) -> Array:
        def search(some_rows: Array) -> Array:
            return find_nearest(
                Features.raw(self.values),
                some_rows,
                candidates,
                count,
                self.metric == "cosine",
                apart,
            )

        parts = list(blocks(rows, CELLS_TO_A_THREAD)) or [rows]
        return candidates[np.vstack(in_threads(search, parts))]

    def as_graph(self, rows: Array, count: int) -> NeighbourGraph:
        count = min(count, len(rows) - 1)
        listed = np.full((len(self.values), count), NONE, np.int32)
        listed[rows] = self.find_nearest(rows, rows, count, apart=np.arange(len(listed)))
        return NeighbourGraph(listed)


@dataclass(frozen=True)
class Neighbours:
    """For each cell in `rows`, the rows of its `nearest` cells, and NONE where it has fewer than the others.

    `following` is the next nearest, which would take the place of any of them that were left out.
    """

    rows: Array
    nearest: Array
    following: Array

    @property
    def has_any(self) -> Array:
        """In a graph, a cell may reach none."""
        return self.nearest[:, 0] != NONE

    @property
    def counts(self) -> Array:
        """How many neighbours each cell has, but at least 1, to divide by."""
        return np.maximum((self.nearest != NONE).sum(1), 1)

    def look_up(self, kinds: Array) -> Array:
        """Gives the neighbours' `kinds`, which are codes by row of the data. A kind of -1 is none."""
        return np.where(self.nearest != NONE, kinds[self.nearest], -1)

    def are_other(self, kinds: Array) -> Array:
        """Marks the neighbours that are of another kind than their cell."""
        theirs = self.look_up(kinds)
        return (theirs >= 0) & (theirs != kinds[self.rows, None])

    def mixing(self, kinds: Array) -> Array:
        """Gives each cell the share of its neighbours that are of another kind."""
        return self.are_other(kinds).sum(1) / self.counts

    def next_nearest(self) -> "Neighbours":
        return replace(self, nearest=self.following)

    def effects_on_mixing(self, kinds: Array) -> Array:
        """Gives by how much each neighbour moves its cell's mixing, against the one that would take its place."""
        return (
            self.are_other(kinds).astype(float) - self.next_nearest().are_other(kinds)
        ) / self.counts[:, None]

    def influence(self, own: Array, effects: Array, bins: Array, size: int = BUCKETS) -> Array:
        """Sums what the cells of each bin add to a figure: their `own` terms, and their `effects` as neighbours."""
        is_there = self.nearest != NONE
        as_neighbours = np.bincount(bins[self.nearest[is_there]], effects[is_there], size)
        return np.bincount(bins[self.rows], own, size) + as_neighbours

    def select(self, is_kept: Array | slice) -> "Neighbours":
        """Keeps some of the cells, with all their neighbours."""
        return Neighbours(self.rows[is_kept], self.nearest[is_kept], self.following[is_kept])

    def take_first(self, count: int, is_eligible: Array | bool = True) -> "Neighbours":
        """Keeps each cell's nearest `count` neighbours among those that are eligible."""
        eligible = np.where(is_eligible, self.nearest, NONE)
        order = np.argsort(eligible == NONE, axis=1, kind="stable")
        in_front = np.take_along_axis(eligible, order, axis=1)
        return Neighbours(self.rows, in_front[:, :count], in_front[:, count : count + 1])


def count_neighbours(candidates: int) -> int:
    return int(np.clip(candidates // CELLS_A_NEIGHBOUR, 1, NEIGHBOURS))


def find_neighbours(
    geometry: Geometry, strata: Array, rows: Array, candidates: Array, apart: Array | None = None
) -> Neighbours:
    """Finds the neighbours of each of `rows`, among the `candidates` of its stratum with another value in `apart`.

    `strata` and `apart` are codes by row of the data. A stratum with under two such cells is left out.
    """
    if apart is None:
        apart = np.arange(len(strata))
    found_rows, tables = [np.empty(0, int)], [np.empty((0, NEIGHBOURS + 1), int)]
    for chosen, near in group_by_batch(strata, rows, candidates):
        near = subsample(near, MOST_CANDIDATES)
        _, sizes_kept_apart = np.unique(apart[near], return_counts=True)
        others = len(near) - sizes_kept_apart.max(initial=0)
        if not len(chosen) or others < 2:
            continue
        count = count_neighbours(others + 1)
        found = geometry.find_nearest(chosen, near, count + 1, apart)
        table = np.full((len(chosen), NEIGHBOURS + 1), NONE)
        table[:, :count], table[:, -1] = found[:, :count], found[:, count]
        found_rows.append(chosen)
        tables.append(table)

    table = np.vstack(tables, dtype=np.int32)
    return Neighbours(np.concatenate(found_rows), table[:, :-1], table[:, -1:])


@dataclass(frozen=True)
class VoterPool:
    """The cells that may vote on another's targets and label, and from which batches.

    A cell's voters are of other batches. So an embedding gains nothing by what it knows of a cell's own batch, and
    one that keeps its batches apart finds no voters.
    """

    rows: Array
    batches: Array  # codes by row of the data
    has_own_batch_voting: Array  # by row of the data

    @classmethod
    def from_columns(
        cls, rows: Array, batches: Array, labels: Array, conditions: Array
    ) -> "VoterPool":
        """Any neighbour may vote on a cell whose label and condition the other batches hardly have."""
        kinds = factorise(labels, conditions)
        kinds_by_batch = factorise(kinds, batches)
        in_all_batches = np.bincount(kinds[rows], minlength=kinds.max() + 1)[kinds]
        in_own_batch = np.bincount(kinds_by_batch[rows], minlength=kinds_by_batch.max() + 1)[
            kinds_by_batch
        ]
        return cls(rows, batches, in_all_batches - in_own_batch < NEIGHBOURS)

    def search(self, geometry: Geometry, rows: Array) -> tuple[Neighbours, Neighbours]:
        """Finds the nearest neighbours of `rows` in any batch, as a user's own graph would, and their voters."""
        count = count_neighbours(len(self.rows))
        reach = min(max(count * REACH // NEIGHBOURS, count + 1), len(self.rows) - 1)
        found = np.full((len(rows), max(reach, count + 1)), NONE, np.int32)
        if reach > 0:
            found[:, :reach] = geometry.find_nearest(
                rows, self.rows, reach, apart=np.arange(len(self.batches))
            )
        within_reach = Neighbours(rows, found, found[:, :0])

        may_vote = within_reach.are_other(self.batches) | self.has_own_batch_voting[rows, None]
        return within_reach.take_first(count), within_reach.take_first(count, may_vote)
