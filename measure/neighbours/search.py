"""Finding each cell's nearest neighbours, in an embedding or in a neighbour graph.

A regression tells what information an embedding holds. But people cluster and annotate cells by
their distances, so many figures are measured on neighbours instead.

A cell is known by its row in the data. Its voters are its nearest neighbours from other batches,
and they are the ones that predict its label and its other targets. Where a cell has fewer
neighbours than a table has room for, the rest of its entries are NONE.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ...probes.arrays import Array, Features, factorise, subsample
from ...probes.graphs import NeighbourGraph
from ...probes.neighbours import NO_NEIGHBOUR, find_nearest
from ..figures import BUCKETS
from ..question.layout import MOST_CANDIDATES, group_by_batch

NEIGHBOURS = 15
# Among few cells there are fewer neighbours, or a cell's neighbours would be most of those cells.
CANDIDATES_PER_NEIGHBOUR = 10
# Voters are sought among this many neighbours. Without a limit, an island for each batch would do
# as well as an integration. With 15 or 30, adding noise to an embedding would help it.
REACH = 50


class Geometry(Protocol):
    """Whatever can say which cells are near each other: an embedding, or a neighbour graph."""

    def find_nearest(self, rows: Array, candidates: Array, count: int, apart: Array) -> Array:
        """Finds the rows of the `count` nearest `candidates`, for each of `rows`.

        `apart` has a code for each row of the data, and cells with the same code are never
        neighbours. With a different code for every row, a cell is only kept from being its own.

        The result is (rows, count), the nearest first. It ends in NONE where a cell has no more.
        """
        ...

    def as_graph(self, rows: Array, count: int) -> NeighbourGraph:
        """Gives a graph that joins each of `rows` to its nearest `count`."""
        ...


@dataclass(frozen=True)
class Points:
    """The `Geometry` of an embedding."""

    values: Array  # (rows of the data, dimensions)
    metric: str = "euclidean"  # or "cosine"

    def find_nearest(self, rows: Array, candidates: Array, count: int, apart: Array) -> Array:
        is_cosine = self.metric == "cosine"
        features = Features.from_raw(self.values)
        positions = find_nearest(features, rows, candidates, count, is_cosine, apart)
        return candidates[positions]

    def as_graph(self, rows: Array, count: int) -> NeighbourGraph:
        count = min(count, len(rows) - 1)
        nearest = np.full((len(self.values), count), NO_NEIGHBOUR, np.int32)
        nearest[rows] = self.find_nearest(rows, rows, count, apart=np.arange(len(nearest)))
        return NeighbourGraph(nearest)


@dataclass(frozen=True)
class Neighbours:
    """Some cells' nearest neighbours. All three arrays hold rows of the data.

    The methods take `categories`, such as labels or batches, as an integer code for each row of
    the data. A code of -1 means that the cell has none.
    """

    rows: Array  # (cells,)
    nearest: Array  # (cells, neighbours), the nearest first
    # (cells, 1): the next nearest, which would replace any neighbour that was left out. It tells
    # how much each neighbour matters, and so goes into the standard errors.
    runner_up: Array

    @property
    def has_neighbours(self) -> Array:
        """Whether each cell has a neighbour at all. In a graph, a cell may reach none."""
        return self.nearest[:, 0] != NO_NEIGHBOUR

    @property
    def counts(self) -> Array:
        """How many neighbours each cell has, but at least 1, so that it can be divided by."""
        return np.maximum((self.nearest != NO_NEIGHBOUR).sum(axis=1), 1)

    def look_up(self, categories: Array) -> Array:
        """Gives each neighbour's category as (cells, neighbours), and -1 for a missing one."""
        return np.where(self.nearest != NO_NEIGHBOUR, categories[self.nearest], -1)

    def mark_different(self, categories: Array) -> Array:
        """Marks the neighbours that have a category, and another one than their cell."""
        neighbour_categories = self.look_up(categories)
        own_categories = categories[self.rows, None]
        return (neighbour_categories >= 0) & (neighbour_categories != own_categories)

    def compute_mixing(self, categories: Array) -> Array:
        """Computes each cell's mixing: the fraction of its neighbours of another category."""
        return self.mark_different(categories).sum(axis=1) / self.counts

    def compute_mixing_effects(self, categories: Array) -> Array:
        """Computes by how much each neighbour moves its cell's mixing, as (cells, neighbours).

        That is the difference between having this neighbour and having the runner-up instead.
        """
        is_other = self.mark_different(categories)
        is_runner_up_other = replace(self, nearest=self.runner_up).mark_different(categories)
        return (is_other.astype(float) - is_runner_up_other) / self.counts[:, None]

    def sum_influences(
        self, own_influences: Array, effects: Array, bins: Array, size: int = BUCKETS
    ) -> Array:
        """Sums the influences that the cells of each bin have on a figure.

        A cell counts twice: by its own term in the figure (`own_influences`, one for each cell),
        and as a neighbour of others (`effects`, as (cells, neighbours)). `bins` gives each row of
        the data its bin, which is usually its bucket.
        """
        is_present = self.nearest != NO_NEIGHBOUR
        neighbour_bins = bins[self.nearest[is_present]]
        as_neighbours = np.bincount(neighbour_bins, weights=effects[is_present], minlength=size)
        as_cells = np.bincount(bins[self.rows], weights=own_influences, minlength=size)
        return as_cells + as_neighbours

    def select(self, is_kept: Array | slice) -> "Neighbours":
        """Keeps some of the cells, with all their neighbours."""
        return Neighbours(self.rows[is_kept], self.nearest[is_kept], self.runner_up[is_kept])

    def keep_nearest(self, count: int, is_eligible: Array | bool = True) -> "Neighbours":
        """Keeps each cell's nearest `count` neighbours among those that are eligible."""
        eligible = np.where(is_eligible, self.nearest, NO_NEIGHBOUR)

        # A stable sort moves the gaps to the end, and keeps the rest in order of distance.
        order = np.argsort(eligible == NO_NEIGHBOUR, axis=1, kind="stable")
        packed = np.take_along_axis(eligible, order, axis=1)
        return Neighbours(self.rows, packed[:, :count], runner_up=packed[:, count : count + 1])


def choose_neighbour_count(candidate_count: int) -> int:
    """Chooses the k of the kNN search: 15, or a tenth of the candidates if those are few."""
    return int(np.clip(candidate_count // CANDIDATES_PER_NEIGHBOUR, 1, NEIGHBOURS))


def find_neighbours(
    geometry: Geometry, strata: Array, rows: Array, candidates: Array, apart: Array | None = None
) -> Neighbours:
    """Finds the neighbours of each of `rows`, among the `candidates` of its own stratum.

    `strata` and `apart` are codes by row of the data. Cells with the same code in `apart`, such
    as those of one donor, are never neighbours. The candidates must include all of `rows`.

    The result is ordered by stratum. It leaves out any stratum in which a cell would have fewer
    than two candidates to choose from.
    """
    if apart is None:
        apart = np.arange(len(strata))

    # Each table has a last column for the runner-up. The empty ones give the result its shape if
    # every stratum is left out.
    searched_rows = [np.empty(0, int)]
    tables = [np.empty((0, NEIGHBOURS + 1), int)]
    for stratum_rows, stratum_candidates in group_by_batch(strata, rows, candidates):
        stratum_candidates = subsample(stratum_candidates, MOST_CANDIDATES)
        _, cells_by_code = np.unique(apart[stratum_candidates], return_counts=True)
        fewest_eligible = len(stratum_candidates) - cells_by_code.max(initial=0)
        if not len(stratum_rows) or fewest_eligible < 2:
            continue

        count = choose_neighbour_count(fewest_eligible + 1)
        nearest = geometry.find_nearest(stratum_rows, stratum_candidates, count + 1, apart)
        table = np.full((len(stratum_rows), NEIGHBOURS + 1), NO_NEIGHBOUR)
        table[:, :count] = nearest[:, :count]
        table[:, -1] = nearest[:, count]
        searched_rows.append(stratum_rows)
        tables.append(table)

    table = np.vstack(tables, dtype=np.int32)
    return Neighbours(np.concatenate(searched_rows), table[:, :-1], runner_up=table[:, -1:])


@dataclass(frozen=True)
class VoterPool:
    """The cells that may vote on another cell's targets and label, and from which batches.

    A cell's voters are of other batches. So an embedding gains nothing by what it knows of a
    cell's own batch, and one that keeps its batches apart finds no voters.
    """

    rows: Array
    batches: Array  # codes by row of the data
    may_own_batch_vote: Array  # by row of the data: whether this cell is an exception

    @classmethod
    def from_columns(
        cls, rows: Array, batches: Array, labels: Array, conditions: Array
    ) -> "VoterPool":
        """Makes the pool of the cells in `rows`. The columns are codes by row of the data.

        If the other batches have hardly any cells of a cell's label and condition, no embedding
        could find it the right voters there. Any neighbour may then vote on it.
        """
        strata = factorise(labels, conditions)
        in_all_batches = _count_matches(strata, rows)
        in_own_batch = _count_matches(factorise(strata, batches), rows)
        in_other_batches = in_all_batches - in_own_batch
        return cls(rows, batches, may_own_batch_vote=in_other_batches < NEIGHBOURS)

    def search(self, geometry: Geometry, rows: Array) -> tuple[Neighbours, Neighbours]:
        """Finds the neighbours of `rows` in any batch, and their voters, in a single search.

        The first are those that the user's own kNN graph would have.
        """
        # A small pool has fewer neighbours, and its reach shrinks in proportion. The reach is
        # always enough for a runner-up, unless the pool itself is not.
        count = choose_neighbour_count(len(self.rows))
        wanted_reach = max(count * REACH // NEIGHBOURS, count + 1)
        reach = min(wanted_reach, len(self.rows) - 1)

        nearest = np.full((len(rows), max(reach, count + 1)), NO_NEIGHBOUR, np.int32)
        if reach > 0:
            every_row = np.arange(len(self.batches))
            nearest[:, :reach] = geometry.find_nearest(rows, self.rows, reach, apart=every_row)
        within_reach = Neighbours(rows, nearest, runner_up=nearest[:, :0])

        may_vote = within_reach.mark_different(self.batches) | self.may_own_batch_vote[rows, None]
        neighbours = within_reach.keep_nearest(count)
        voters = within_reach.keep_nearest(count, is_eligible=may_vote)
        return neighbours, voters


def _count_matches(codes: Array, rows: Array) -> Array:
    """Counts, for each row of the data, how many of `rows` have the same code."""
    counts_by_code = np.bincount(codes[rows], minlength=codes.max() + 1)
    return counts_by_code[codes]
