"""A cell's neighbours, and how they mix types and batches. Readers see information, but people cluster on distances."""

from dataclasses import dataclass, replace

import numpy as np

from ..probes.arrays import Array, Features, codes_of, thinned
from ..probes.neighbours import nearest
from ..probes.sample import batch_sizes, centred
from ..probes.significance import critical, wilson
from .figures import BUCKETS, Figure, round_buckets
from .layout import MOST_CANDIDATES, by_batch
from .question import Question

NEIGHBOURS = 15
CELLS_A_NEIGHBOUR = 10  # a small donor's cells get fewer, or they would be most of it

FEWEST_EXPECTED = 5.0  # cells' worth of neighbours that chance would take from another batch, and islands would not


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
        theirs = np.where(self.nearest >= 0, kinds[self.nearest], -1)
        return (theirs >= 0) & (theirs != kinds[self.rows, None])

    def mixing(self, kinds: Array) -> Array:
        """For each cell, the share of its neighbours that are of another kind."""
        return self.are_other(kinds).sum(1) / self.counts

    @property
    def counts(self) -> Array:
        return (self.nearest >= 0).sum(1)

    def next_nearest(self) -> "Neighbours":
        return replace(self, nearest=self.following)

    def influence(self, own: Array, pulls: Array, bins: Array, size: int = BUCKETS) -> Array:
        """What each of the cells' `bins` adds to a figure: a cell's `own` term, and its `pulls` as a neighbour."""
        is_there = self.nearest >= 0
        as_neighbours = np.bincount(bins[self.nearest[is_there]], pulls[is_there], size)
        return np.bincount(bins[self.rows], own, size) + as_neighbours

    def pulls_on_mixing(self, kinds: Array) -> Array:
        """By how much each neighbour moves its cell's mixing, against the one that would take its place."""
        return (self.are_other(kinds).astype(float) - self.next_nearest().are_other(kinds)) / self.counts[:, None]

    def of(self, is_kept: Array | slice) -> "Neighbours":
        return Neighbours(self.rows[is_kept], self.nearest[is_kept], self.following[is_kept])


def find_neighbours(
    embedding: Array, batches: Array, rows: Array, candidates: Array, apart: Array | None = None
) -> Neighbours:
    """Of each of `rows`, among the `candidates` of its batch that have another value in `apart`.

    `batches` and `apart` are by row of the data.
    """
    apart = np.arange(len(batches)) if apart is None else apart
    cells, tables = [np.empty(0, int)], [np.empty((0, 1 + NEIGHBOURS), int)]
    for chosen, near in by_batch(batches, rows, candidates):
        near = thinned(near, MOST_CANDIDATES)
        others = len(near) - np.unique(apart[near], return_counts=True)[1].max(initial=0)
        if len(chosen) and others > 1:
            count = int(np.clip((others + 1) // CELLS_A_NEIGHBOUR, 1, NEIGHBOURS))
            found = near[nearest(Features.raw(embedding), chosen, near, count + 1, by_cosine=False, apart=apart)]
            cells.append(chosen)
            tables.append(np.pad(np.roll(found, 1, 1), ((0, 0), (0, NEIGHBOURS - count)), constant_values=-1))
    table = np.vstack(tables, dtype=np.int32)
    return Neighbours(np.concatenate(cells), table[:, 1:], table[:, :1])


def confusion(neighbours: Neighbours, question: Question) -> Figure | None:
    """The share of a cell's neighbours that are of the other group or, without groups, have another label.

    Neighbours are of the two groups alone, and both groups count alike. So chance gives a half, and a model gains
    nothing by scattering the cells among other types.
    """
    batches = question.layout.batches
    if not question.group_names:
        kinds = question.labels
        neighbours = neighbours.of(kinds[neighbours.rows] >= 0)
        return mean_share(neighbours, kinds, np.zeros(len(neighbours.rows), int), question.layout.buckets)
    first, second = (batches[neighbours.rows[question.groups[neighbours.rows] == group]] for group in (0, 1))
    neighbours = neighbours.of(np.isin(batches[neighbours.rows], np.intersect1d(first, second)))
    return mean_share(neighbours, question.groups, question.groups[neighbours.rows], question.layout.buckets)


def mean_share(neighbours: Neighbours, kinds: Array, strata: Array, buckets: Array) -> Figure | None:
    """The mean over the `strata` of the cells' mean share of neighbours of another kind."""
    if len(neighbours.rows) < 2:
        return None
    shares = neighbours.mixing(kinds)
    weights = 1 / batch_sizes(strata) / len(np.unique(strata))
    value = float(weights @ shares)
    pulls = neighbours.pulls_on_mixing(kinds) * weights[:, None]
    by_cell = neighbours.influence(weights * centred(shares, strata), pulls, np.arange(len(kinds)), len(kinds))
    # Wilson's interval, as a share near 0 rests on a few cells, and its error grows with it.
    variance, binomial = float(by_cell @ by_cell), value * (1 - value)
    pull = critical(len(shares) - 1) ** 2 * (variance / binomial if variance * binomial > 0 else weights @ weights)
    low, high = wilson(value, float(pull))
    by_bucket = np.bincount(buckets, by_cell, BUCKETS)
    return Figure(name="mixing", value=value, low=low, high=high, buckets=round_buckets(by_bucket))


def batch_mixing(embedding: Array, question: Question, rows: Array) -> list[Figure]:
    """Measures how often a cell's neighbours are of another batch, from 0 for islands to 1 for chance.

    They are sought among the `rows` of the same label and condition. So batches may differ in their cell types, and a
    model gains nothing by pulling unlike cells together. The figure of all cells comes before each label's.
    """
    batches = question.batches_to_mix
    rows = rows[(question.labels[rows] >= 0) | (not question.label_names)]
    if len(np.unique(batches[rows])) < 2:
        return []
    strata, sizes, of_own_batch = np.zeros((3, len(batches)), int)
    strata[rows] = codes_of(question.labels[rows], question.conditions[rows])
    sizes[rows] = batch_sizes(strata[rows])
    of_own_batch[rows] = batch_sizes(codes_of(strata[rows], batches[rows]))
    neighbours = find_neighbours(embedding, strata, rows, rows)

    cells = neighbours.rows
    chance = (sizes - of_own_batch)[cells] / (sizes[cells] - 1)
    # A batch with few cells of a label has neighbours in others, even if it is an island.
    least = np.maximum(1 - (of_own_batch[cells] - 1) / neighbours.counts, 0)
    observed, expected = neighbours.mixing(batches) - least, chance - least
    pulls = neighbours.pulls_on_mixing(batches)

    figures = []
    members = {name: question.labels[cells] == code for code, name in enumerate(question.label_names)}
    for label, at in ({"": np.ones(len(cells), bool)} | members).items():
        if (total := expected[at].sum()) >= FEWEST_EXPECTED:
            value = observed[at].sum() / total
            own = (observed[at] - value * expected[at]) / total
            by_bucket = neighbours.of(at).influence(own, pulls[at] / total, question.layout.buckets)
            figures.append(Figure.from_influences("batch_mixing", value, by_bucket, label))
    return figures
