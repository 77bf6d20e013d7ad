"""Look-alike pairs, random pairs, and how close they are."""

from collections.abc import Sequence

import numpy as np

from ....probes.arrays import Array, Features, Fold, blocks, derive_seed, subsample, unit_rows
from ....probes.metrics import cosines, finite_median, shared_share
from ....probes.neighbours import neighbour_edges
from ....probes.pairs import RANDOM_SEEDS, random_pairs, select_cross_group
from ....probes.sample import NO_PAIRS
from .values import Fits, PairList

MOST_RANDOM_PAIRS = 5000


def neighbour_graph(features: Array, held_out: list[Array], neighbours: int) -> Array:
    """The edges (edges, 2) within each list of test cells, of any label."""
    by_list = [
        neighbour_edges(Features.raw(features), cells, neighbours)
        for cells in held_out
        if len(cells) > 1
    ]
    return np.vstack([np.empty((0, 2), int), *by_list])


def select(graphs: Sequence[Array], groups: Array, is_counted: Array, most: int | None) -> PairList:
    """The edges of each fold's neighbour graph that join the two groups."""
    by_fold = [select_cross_group(edges, groups) for edges in graphs]
    pairs, folds = (
        np.concatenate(by_fold),
        np.repeat(np.arange(len(by_fold)), list(map(len, by_fold))),
    )
    kept = subsample(np.arange(len(pairs)), most or len(pairs))
    kept = kept[is_counted[pairs[kept]].all(1)]
    return PairList(pairs[kept], folds[kept])


def matched_at_random(
    held_out: list[list[Array]], groups: Array, is_counted: Array, seed: int
) -> PairList:
    """Within each list of test cells, every cell of the two groups gets a partner from the other."""
    rng, pairs, folds = np.random.default_rng(seed), [NO_PAIRS], []
    for fold, lists in enumerate(held_out):
        for cells in lists:
            sides = [
                rng.permutation(cells[is_counted[cells] & (groups[cells] == group)])
                for group in (0, 1)
            ]
            count = max(map(len, sides)) if all(map(len, sides)) else 0
            pairs.append(np.stack([np.resize(side, count) for side in sides], 1))
            folds += [fold] * count
    kept = subsample(np.arange(len(folds)), MOST_RANDOM_PAIRS)
    return PairList(np.vstack(pairs)[kept], np.array(folds, int)[kept])


def mixing_rate(graphs: Sequence[Array], groups: Array, has_label: Array) -> float:
    """The share of cross-group edges among those between labelled cells."""
    crossing = sum(len(select_cross_group(edges, groups)) for edges in graphs)
    return crossing / (sum(int(has_label[edges].all(1).sum()) for edges in graphs) or np.nan)


def draw_random(
    held_out: list[Array], groups: Array, lookalikes: PairList, is_counted: Array, seed: int
) -> list[Array]:
    lists = [
        random_pairs(held_out, groups, lookalikes.rows, derive_seed(seed, n))
        for n in range(RANDOM_SEEDS)
    ]
    return [pairs[is_counted[pairs].all(1)] for pairs in lists]


def _within(rows: Array, cells: int, pairs: Array) -> Array:
    """The pairs among `rows`, as places in `rows`."""
    place = np.full(cells, -1)
    place[rows] = np.arange(len(rows))
    return place[pairs][(place[pairs] >= 0).all(1)]


def geometry(
    values: Array, folds: Sequence[Fold], groups: Array, lookalikes: PairList, random: list[Array]
) -> dict[str, float]:
    """By metric: median cosines, raw and centred on each fold's training mean."""
    centres, found = [Features.standardised(values, fold.train).mean for fold in folds], {}
    for kind in ("raw", "centred"):
        by_list: list[list[Array]] = [[] for _ in range(1 + RANDOM_SEEDS)]
        for fold, centre in zip(folds, centres, strict=True):
            rows = fold.test[groups[fold.test] >= 0]
            table = unit_rows(values[rows] - (centre if kind == "centred" else 0))
            for so_far, pairs in zip(by_list, [lookalikes.rows, *random], strict=True):
                so_far += [
                    cosines(table, part) for part in blocks(_within(rows, len(values), pairs), 256)
                ]
        near, *by_seed = (finite_median(np.concatenate([[], *parts])) for parts in by_list)
        apart = finite_median(np.array(by_seed))
        found[f"cosine_{kind}"], found[f"cosine_{kind}_random"] = near, apart
        found[f"distance_ratio_{kind}"] = (1 - near) / (1 - apart) if apart < 1 else np.nan
    return found


def shared_neighbours(fits: Fits, cells: int, pairs: Array) -> Array:
    """For each protein, at its chosen k: the share of their training neighbours that a pair's cells have in common."""
    total, count = np.zeros(fits[0][0].test.shape[1]), 0
    for (fit,) in fits:
        assert fit.neighbours is not None and fit.chosen is not None
        if len(places := _within(fit.rows, cells, pairs)):
            shares = {k: shared_share(fit.neighbours[:, : int(k)], places) for k in set(fit.chosen)}
            total += len(places) * np.array([shares[k] for k in fit.chosen])
            count += len(places)
    return total / (count or np.nan)
