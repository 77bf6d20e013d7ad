"""What a cell's neighbours are. Readers see information, but people cluster on distances."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..engine.threads import in_threads
from ..probes.arrays import Array, Features, thinned
from ..probes.neighbours import nearest_others
from ..probes.sample import batch_sizes, centred
from ..probes.significance import critical, wilson
from ..reading.cells import Cells
from .figures import BUCKETS, Score
from .layout import MOST_CANDIDATES, by_batch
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
        return self.are_other(kinds).sum(1) / self.counts

    @property
    def counts(self) -> Array:
        return (self.nearest >= 0).sum(1)

    def next_nearest(self) -> "Neighbours":
        return replace(self, nearest=self.following)

    def influence(self, own: Array, pulls: Array, size: int) -> Array:
        """By row of the data, what each cell adds to a figure: its `own` term, and its `pulls` as a neighbour."""
        is_there = self.nearest >= 0
        return np.bincount(self.rows, own, size) + np.bincount(self.nearest[is_there], pulls[is_there], size)

    def of(self, is_kept: Array) -> "Neighbours":
        return Neighbours(self.rows[is_kept], self.nearest[is_kept], self.following[is_kept])


def find_neighbours(embedding: Array, batches: Array, rows: Array, candidates: Array) -> Neighbours:
    """Of each of `rows`, among the `candidates` of its batch. `batches` are by row of the data."""
    cells, nearest = [np.empty(0, int)], [np.empty((0, 1 + NEIGHBOURS), int)]
    for chosen, near in by_batch(batches, rows, candidates):
        if len(chosen) and len(near) > 2:
            count = min(max(len(near) // CELLS_A_NEIGHBOUR, 1), NEIGHBOURS)
            found = nearest_others(
                Features.raw(embedding), chosen, thinned(near, MOST_CANDIDATES), count + 1, by_cosine=False
            )
            cells.append(chosen)
            nearest.append(np.pad(np.roll(found, 1, 1), ((0, 0), (0, NEIGHBOURS - count)), constant_values=-1))
    table = np.vstack(nearest, dtype=np.int32)
    return Neighbours(np.concatenate(cells), table[:, 1:], table[:, :1])


def neighbour_figures(cells: Cells, question: Question, spaces: dict[str, Array]) -> tuple[list[Score], Neighbours]:
    """In each of the `spaces`, of which the last is z; and the neighbours in z, of the first pair set."""
    layout, figures, in_z = question.layout, [], []
    for pair_set, selection in question.pair_sets.items():
        is_counted = selection.mask(cells) & (question.groups >= 0)
        rows, candidates = (some[is_counted[some]] for some in (question.tested, layout.tested))
        found = in_threads(
            partial(find_neighbours, batches=layout.batches, rows=rows, candidates=candidates), list(spaces.values())
        )
        for depth, neighbours in zip(spaces, found, strict=True):
            if score := confusion(neighbours, cells, question):
                figures.append(replace(score, pair_set=pair_set, depth=depth))
        in_z.append(found[-1])
    return figures, in_z[0]


def confusion(neighbours: Neighbours, cells: Cells, question: Question) -> Score | None:
    """The share of a cell's neighbours that are of the other group or, without groups, have another label.

    Neighbours are of the two groups alone, and both groups count alike. So chance gives a half, and a model gains
    nothing by scattering the cells among other types.
    """
    batches = question.layout.batches
    if not question.group_names:
        kinds = np.where(cells.labels != "", np.unique(cells.labels, return_inverse=True)[1], -1)
        neighbours = neighbours.of(kinds[neighbours.rows] >= 0)
        return mean_share(neighbours, kinds, np.zeros(len(neighbours.rows), int), question.layout.buckets)
    first, second = (batches[neighbours.rows[question.groups[neighbours.rows] == group]] for group in (0, 1))
    neighbours = neighbours.of(np.isin(batches[neighbours.rows], np.intersect1d(first, second)))
    return mean_share(neighbours, question.groups, question.groups[neighbours.rows], question.layout.buckets)


def mean_share(neighbours: Neighbours, kinds: Array, strata: Array, buckets: Array) -> Score | None:
    """The mean over the `strata` of the cells' mean share of neighbours of another kind."""
    if len(neighbours.rows) < 2:
        return None
    shares = neighbours.mixing(kinds)
    weights = 1 / batch_sizes(strata) / len(np.unique(strata))
    value = float(weights @ shares)
    pulls = neighbours.are_other(kinds).astype(float) - neighbours.next_nearest().are_other(kinds)
    by_cell = neighbours.influence(
        weights * centred(shares, strata), pulls * (weights / neighbours.counts)[:, None], len(kinds)
    )
    # Wilson's interval, as a share near 0 rests on a few cells, and its error grows with it.
    variance, binomial = float(by_cell @ by_cell), value * (1 - value)
    pull = critical(len(shares) - 1) ** 2 * (variance / binomial if variance * binomial > 0 else weights @ weights)
    return Score.of("mixing", value, *wilson(value, float(pull)), np.bincount(buckets, by_cell, BUCKETS))
