"""The cells and look-alike pairs on which a budget is measured. Nothing here sees a protein or the study's seed."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..probes.arrays import Array, Features, Fold, blocks, thinned, unit_rows
from ..probes.neighbours import nearest_others
from ..probes.pairs import effective_cells
from ..probes.sample import Holdout, Sample

NEAREST_SHARE = 0.015  # at a fixed number of neighbours, shares drift as cells are added
FEWEST_NEIGHBOURS = 10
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


def choose_sample(
    embeddings: Sequence[Array],
    donors: Array,
    order: Array,
    groups: Array,
    holdouts: list[Holdout],
    neighbours: int | None,
    fewest_cells: float,
) -> Sample:
    """Pairs are the look-alikes in any of the `embeddings`. `order` lists the cells by id."""

    def by_id(rows: Array) -> Array:
        return order[np.isin(order, rows)]

    tested = by_id(np.concatenate([holdout.test for holdout in holdouts]))
    only_trained = by_id(np.setdiff1d(holdouts[0].train, tested))
    rows = by_id(np.r_[affordable(tested, groups), affordable(only_trained, groups)])
    place, batch_of = np.full(len(donors), -1), batches_of(donors, holdouts)
    place[rows] = np.arange(len(rows))

    batches = []
    for batch in np.unique(batch_of[tested]):
        candidates = tested[batch_of[tested] == batch]
        chosen = candidates[place[candidates] >= 0]
        batches.append((chosen[groups[chosen] == 0], chosen[groups[chosen] == 1], candidates))

    def pairs(widening: int) -> Array:
        return np.vstack([lookalike_pairs(embedding, batches, neighbours, widening) for embedding in embeddings])

    found = pairs(1)
    if effective_cells(found) < fewest_cells and neighbours is None:
        found = pairs(2)  # looser pairs are better than no answer
    found = thinned(np.unique(place[found], axis=0), MOST_PAIRS)
    holdouts = [Holdout(*(np.flatnonzero(np.isin(rows, of)) for of in (one.train, one.test))) for one in holdouts]
    sample = Sample(rows, np.unique(batch_of[rows], return_inverse=True)[1], holdouts, found)
    return sample.among(np.ones(len(rows), bool))[0]


def batches_of(donors: Array, holdouts: list[Holdout]) -> Array:
    """A number for each cell, which is the same for those of one donor that one fit predicts."""
    holdout_of = np.zeros(len(donors), int)
    for number, holdout in enumerate(holdouts, 1):
        holdout_of[holdout.test] = number
    return np.unique(donors, return_inverse=True)[1] * (len(holdouts) + 1) + holdout_of


def affordable(rows: Array, groups: Array) -> Array:
    """The two groups' cells among `rows`. Many are thinned at one rate, so that the groups keep their proportions."""
    rows = rows[groups[rows] >= 0]
    rarer = max(np.bincount(groups[rows], minlength=2).min(), 1)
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
    if not (len(first) and len(second)):
        return
    if neighbours is None:
        # A share of a random part of the cells reaches as far as that share of them all.
        candidates = thinned(candidates, MOST_CANDIDATES)
        neighbours = widening * max(round(NEAREST_SHARE * len(candidates)), FEWEST_NEIGHBOURS)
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
