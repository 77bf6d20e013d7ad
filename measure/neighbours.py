"""How far an embedding mixes the groups. Readers see information, but people cluster on distances."""

from dataclasses import dataclass, replace

import numpy as np

from ..probes.arrays import Array, Features, thinned
from ..probes.neighbours import nearest_others
from ..probes.significance import critical, wilson
from ..reading.cells import Cells
from .figures import BUCKETS, Score
from .layout import MOST_CANDIDATES, Layout
from .question import Question

RNA = "RNA"  # in place of a depth
NEIGHBOURS = 15
CELLS_A_NEIGHBOUR = 10  # a small donor's cells get fewer, or they would be most of it


@dataclass(frozen=True)
class Neighbours:
    """For the cells in `rows`, the rows of their `nearest` test cells of the same batch; -1 where there are fewer.

    `following` is the next nearest, which would take the place of any of them.
    """

    rows: Array
    nearest: Array
    following: Array

    def are_other(self, kinds: Array) -> Array:
        """Which neighbours are of another kind than their cell. A kind of -1 is none."""
        theirs = np.append(kinds, -1)[self.nearest]
        return (theirs >= 0) & (theirs != kinds[self.rows, None])

    def mixing(self, kinds: Array) -> Array:
        """For each cell, the share of its neighbours that are of another kind."""
        return self.are_other(kinds).sum(1) / (self.nearest >= 0).sum(1)

    def of(self, is_kept: Array) -> "Neighbours":
        return Neighbours(self.rows[is_kept], self.nearest[is_kept], self.following[is_kept])


def find_neighbours(embedding: Array, layout: Layout, rows: Array) -> Neighbours:
    cells, nearest = [np.empty(0, int)], [np.empty((0, 1 + NEIGHBOURS), int)]
    for chosen, candidates in layout.by_batch(rows):
        if len(chosen) and len(candidates) > 2:
            count = min(max(len(candidates) // CELLS_A_NEIGHBOUR, 1), NEIGHBOURS)
            found = nearest_others(Features.raw(embedding), chosen, thinned(candidates, MOST_CANDIDATES), count + 1)
            cells.append(chosen)
            nearest.append(np.pad(np.roll(found, 1, 1), ((0, 0), (0, NEIGHBOURS - count)), constant_values=-1))
    table = np.vstack(nearest, dtype=np.int32)
    return Neighbours(np.concatenate(cells), table[:, 1:], table[:, :1])


def rarer_of(groups: Array, rows: Array) -> int:
    return int(np.argmin([(groups[rows] == group).sum() for group in (0, 1)]))


def mixing(neighbours: Neighbours, cells: Cells, question: Question, is_counted: Array) -> Score | None:
    """Over the cells of the rarer group. Without groups, every other label is the other group."""
    layout = question.layout
    if not question.group_names:
        codes = np.unique(cells.labels, return_inverse=True)[1]
        kinds = np.where(is_counted & (cells.labels != ""), codes, -1)
        return mean_mixing(neighbours.of(kinds[neighbours.rows] >= 0), kinds, layout.buckets)
    groups = np.where(is_counted, question.groups, -1)
    if not layout.cells_that_meet(groups, neighbours.rows):  # they cannot be neighbours
        return None
    is_rarer = groups[neighbours.rows] == rarer_of(groups, neighbours.rows)
    return mean_mixing(neighbours.of(is_rarer), groups, layout.buckets)


def mean_mixing(neighbours: Neighbours, kinds: Array, buckets: Array) -> Score | None:
    """A cell adds to the error by its own share, and by being among the neighbours of others."""
    cells = len(neighbours.rows)
    if cells < 2:
        return None
    shares, is_there = neighbours.mixing(kinds), neighbours.nearest >= 0
    value = float(shares.mean())
    replaced = replace(neighbours, nearest=neighbours.following).are_other(kinds)
    pulls = (neighbours.are_other(kinds).astype(float) - replaced) / is_there.sum(1, keepdims=True)
    by_cell = np.bincount(neighbours.rows, shares - value, len(kinds))
    by_cell = (by_cell + np.bincount(neighbours.nearest[is_there], pulls[is_there], len(kinds))) / cells
    # Wilson's interval, as a share near 0 rests on a few cells, and its error grows with it.
    variance, binomial = float(by_cell @ by_cell), value * (1 - value)
    pull = critical(cells - 1) ** 2 * (variance / binomial if variance * binomial > 0 else 1 / cells)
    return Score.of("mixing", value, *wilson(value, pull), np.bincount(buckets, by_cell, BUCKETS))
