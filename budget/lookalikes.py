"""The cells and look-alike pairs on which a budget is measured. Nothing here sees a protein or the study's seed."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..probes.arrays import Array, Features, Fold, blocks, thinned, unit_rows
from ..probes.neighbours import nearest_others
from ..probes.pairs import effective_cells
from ..probes.sample import Holdout, Sample
from ..results.scores import LOTS

NEAREST_SHARE = 0.015  # at a fixed number of neighbours, shares drift as cells are added
FEWEST_NEIGHBOURS = 10
WIDEST_SHARE = 0.05  # of a small donor; ten neighbours would cover much of it, and be no look-alikes
MOST_CELLS = 20_000
CELLS_OF_A_RARE_GROUP = 2_500
MOST_CANDIDATES = 10_000
MOST_PAIRS = 30_000
MOST_HOLDOUTS = 10


def holdouts_of(folds: Sequence[Fold], is_explicit: bool) -> list[Holdout]:
    """By rows of the data. Folds dealt at random say nothing that leaving out each pair does not."""
    every = np.concatenate([folds[0].train, folds[0].validation, folds[0].test])
    if not is_explicit:
        return [Holdout(every, every)]
    holdouts = []
    for start in range(min(len(folds), MOST_HOLDOUTS)):  # many sites are held out several at a time
        test = np.concatenate([fold.test for fold in list(folds)[start::MOST_HOLDOUTS]])
        holdouts.append(Holdout(np.setdiff1d(every, test), test))
    return holdouts


@dataclass(frozen=True)
class Layout:
    """A study's cells: their rows in the `order` of their ids, and by row, each one's batch and lot."""

    order: Array
    holdouts: list[Holdout]
    batches: Array
    lots: Array

    @classmethod
    def of(cls, ids: Array, donors: Array, order: Array, holdouts: list[Holdout]) -> "Layout":
        """A batch is the cells of one donor that one fit predicts."""
        holdout_of = np.zeros(len(ids), int)
        for number, holdout in enumerate(holdouts, 1):
            holdout_of[holdout.test] = number
        batches = np.unique(donors, return_inverse=True)[1] * (len(holdouts) + 1) + holdout_of
        lots = np.array([zlib.crc32(cell.encode()) % LOTS for cell in ids.tolist()], np.int16)
        used = order[np.isin(order, np.r_[holdouts[0].train, holdouts[0].test])]
        return cls(used, holdouts, batches, lots)

    @property
    def tested(self) -> Array:
        return self.order[np.isin(self.order, np.concatenate([holdout.test for holdout in self.holdouts]))]

    def cells_that_meet(self, groups: Array, rows: Array) -> int:
        """Of the poorer group among `rows`: its cells that are in a batch with some of the other."""
        first, second = (self.batches[rows[groups[rows] == group]] for group in (0, 1))
        return int(min(np.isin(first, second).sum(), np.isin(second, first).sum()))

    def by_batch(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """For each batch: those of `rows` that it has, and all its test cells."""
        tested = self.tested
        tested = tested[np.argsort(self.batches[tested], kind="stable")]
        is_asked = np.zeros(len(self.batches), bool)
        is_asked[rows] = True
        for candidates in np.split(tested, np.flatnonzero(np.diff(self.batches[tested])) + 1):
            yield candidates[is_asked[candidates]], candidates


def choose_sample(layout: Layout, groups: Array) -> Sample:
    """The cells that are in a group, as yet without pairs."""
    tested, order = layout.tested, layout.order
    chosen = np.r_[affordable(tested, groups), affordable(order[~np.isin(order, tested)], groups)]
    rows = order[np.isin(order, chosen)]
    holdouts = [
        Holdout(*(np.flatnonzero(np.isin(rows, of)) for of in (one.train, one.test))) for one in layout.holdouts
    ]
    batches = np.unique(layout.batches[rows], return_inverse=True)[1]
    return Sample(rows, batches, holdouts, np.empty((0, 2), int), layout.lots[rows]).among(np.ones(len(rows), bool))[0]


def with_lookalikes(
    sample: Sample, embedding: Array, layout: Layout, groups: Array, neighbours: int | None, fewest_cells: float
) -> Sample:
    batches = [
        (chosen[groups[chosen] == 0], chosen[groups[chosen] == 1], candidates)
        for chosen, candidates in layout.by_batch(sample.rows[sample.test])
    ]
    found = lookalike_pairs(embedding, batches, neighbours)
    if effective_cells(found) < fewest_cells and neighbours is None:
        found = lookalike_pairs(embedding, batches, neighbours, widening=2)  # looser pairs are better than none
    place = np.zeros(len(groups), int)
    place[sample.rows] = np.arange(len(sample.rows))
    return replace(sample, pairs=np.unique(place[found], axis=0))


def affordable(rows: Array, groups: Array) -> Array:
    """The groups' cells among `rows`. Many are thinned at one rate, so that the groups keep their proportions."""
    rows = rows[groups[rows] >= 0]
    sizes = np.bincount(groups[rows])
    rarer = sizes[sizes > 0].min(initial=max(len(rows), 1))
    return thinned(rows, max(MOST_CELLS, len(rows) * CELLS_OF_A_RARE_GROUP // rarer))


def lookalike_pairs(
    embedding: Array, batches: list[tuple[Array, Array, Array]], neighbours: int | None, widening: int = 1
) -> Array:
    """(pairs, 2) rows in which one cell is among the other's nearest by cosine, thinned to MOST_PAIRS.

    Each batch is the first group's cells, the second's, and all the candidates, of any label.
    """
    rng, kept, lots = np.random.default_rng(0), np.empty((0, 2), int), np.empty(0)
    for first, second, candidates in batches:
        for found in close_pairs(embedding, first, second, candidates, neighbours, widening):
            kept, lots = np.vstack([kept, found]), np.r_[lots, rng.random(len(found))]
            if len(kept) > MOST_PAIRS:
                drawn = np.sort(np.argpartition(lots, MOST_PAIRS)[:MOST_PAIRS])
                kept, lots = kept[drawn], lots[drawn]
    return kept


def close_pairs(
    embedding: Array, first: Array, second: Array, candidates: Array, neighbours: int | None, widening: int = 1
) -> Iterator[Array]:
    if neighbours is None:
        # A share of a random part of the cells reaches as far as that share of them all.
        candidates = thinned(candidates, MOST_CANDIDATES)
        usual = max(round(NEAREST_SHARE * len(candidates)), FEWEST_NEIGHBOURS)
        neighbours = min(widening * usual, int(WIDEST_SHARE * len(candidates)))
    if not (len(first) and len(second) and neighbours and len(candidates) > 1):
        return
    reach = _reach(embedding, np.r_[first, second], candidates, min(neighbours, len(candidates) - 1))
    of_first, of_second = np.split(reach - 1e-13, [len(first)])  # two products may round one cosine differently
    for columns in blocks(np.arange(len(second)), 8192):
        table = _unit(embedding, second[columns])
        for rows in blocks(np.arange(len(first)), 512):
            cosines = _unit(embedding, first[rows]) @ table.T
            near, far = np.nonzero(cosines >= np.minimum(of_first[rows, None], of_second[columns]))
            yield np.c_[first[rows[near]], second[columns[far]]]


def _reach(embedding: Array, cells: Array, candidates: Array, neighbours: int) -> Array:
    """Each cell's cosine with the farthest of its neighbours."""
    farthest = nearest_others(Features.raw(embedding), cells, candidates, neighbours)[:, -1]
    parts = blocks(np.arange(len(cells)))
    return np.concatenate([(_unit(embedding, cells[at]) * _unit(embedding, farthest[at])).sum(1) for at in parts])


def _unit(embedding: Array, rows: Array) -> Array:
    # Pooled states all point one way, so their cosines differ only in digits that float32 drops.
    return unit_rows(embedding[rows].astype(np.float64))
