"""Finds look-alike pairs, draws random pairs, and measures how close their cells are.

A look-alike pair is two cells of different groups that are neighbours in an embedding. Pairs are
made only within a pool: a fold's test cells, or those of them that come from one donor.

Throughout, `groups` has 0 for a cell of the first group, 1 for the second and -1 for neither, and
`is_counted` marks the cells of the pair set, the selection of cells that is being asked about.
"""

from collections.abc import Sequence

import numpy as np

from ....probes.arrays import (
    Array,
    Features,
    Fold,
    derive_seed,
    normalise_rows,
    split_into_blocks,
    subsample,
)
from ....probes.metrics import compute_cosines, compute_finite_median, compute_neighbour_overlap
from ....probes.neighbours import find_neighbour_edges
from ....probes.pairs import RANDOM_LIST_COUNT, draw_random_pairs, select_cross_group
from ....probes.sample import NO_PAIRS
from .values import Fits, PairList

MOST_RANDOM_PAIRS = 5000  # of `match_at_random`
COSINES_A_BLOCK = 256  # pairs whose cells' embeddings are copied at a time


def find_edges_within_pools(features: Array, pools: list[Array], n_neighbours: int) -> Array:
    """Gives the edges (edges, 2) of each pool's nearest-neighbour graph, whatever the labels."""
    edges = [np.empty((0, 2), int)]
    for pool in pools:
        if len(pool) > 1:
            edges.append(find_neighbour_edges(Features.from_raw(features), pool, n_neighbours))
    return np.vstack(edges)


def select_lookalikes(
    graphs: Sequence[Array], groups: Array, is_counted: Array, most_pairs: int | None
) -> PairList:
    """Selects the edges that join the two groups, from the neighbour graph of each fold."""
    pairs_by_fold = [select_cross_group(edges, groups) for edges in graphs]
    pair_counts = [len(pairs) for pairs in pairs_by_fold]
    pairs = np.concatenate(pairs_by_fold)
    folds = np.repeat(np.arange(len(pairs_by_fold)), pair_counts)

    # Subsampling comes first, so every pair set is a subset of the same pairs.
    kept = subsample(np.arange(len(pairs)), most_pairs or len(pairs))
    kept = kept[is_counted[pairs[kept]].all(axis=1)]
    return PairList(pairs[kept], folds[kept])


def match_at_random(
    pools_by_fold: list[list[Array]], groups: Array, is_counted: Array, seed: int
) -> PairList:
    """Gives each cell of the two groups a random partner from the other group, within its pool.

    No embedding chose these pairs, so two embeddings can be compared fairly on them.
    """
    rng = np.random.default_rng(seed)
    pairs = [NO_PAIRS]
    folds = []
    for fold_index, pools in enumerate(pools_by_fold):
        for pool in pools:
            first = rng.permutation(pool[is_counted[pool] & (groups[pool] == 0)])
            second = rng.permutation(pool[is_counted[pool] & (groups[pool] == 1)])
            has_both_groups = len(first) > 0 and len(second) > 0
            n_pairs = max(len(first), len(second)) if has_both_groups else 0

            # The smaller group's cells are repeated until all of the larger one's have a partner.
            pairs.append(np.stack([np.resize(first, n_pairs), np.resize(second, n_pairs)], axis=1))
            folds += [fold_index] * n_pairs

    kept = subsample(np.arange(len(folds)), MOST_RANDOM_PAIRS)
    return PairList(np.vstack(pairs)[kept], np.array(folds, int)[kept])


def draw_random_lists(
    pools: list[Array], groups: Array, lookalikes: PairList, is_counted: Array, seed: int
) -> list[Array]:
    """Draws several independent lists of cross-group pairs (pairs, 2) that are not look-alikes."""
    pair_lists = []
    for list_index in range(RANDOM_LIST_COUNT):
        pairs = draw_random_pairs(pools, groups, lookalikes.rows, derive_seed(seed, list_index))
        pair_lists.append(pairs[is_counted[pairs].all(axis=1)])
    return pair_lists


def compute_mixing_rate(graphs: Sequence[Array], groups: Array, has_label: Array) -> float:
    """Gives the fraction of the edges between labelled cells that join the two groups."""
    n_crossing = sum(len(select_cross_group(edges, groups)) for edges in graphs)
    n_labelled = sum(int(has_label[edges].all(axis=1).sum()) for edges in graphs)
    if not n_labelled:
        return np.nan
    return n_crossing / n_labelled


def measure_closeness(
    embedding: Array,
    folds: Sequence[Fold],
    groups: Array,
    lookalikes: PairList,
    random_lists: list[Array],
) -> dict[str, float]:
    """Gives the median cosine of look-alike pairs and of random pairs, by the name of the metric.

    Both are given for the embedding as it is, and centred on each fold's training mean. The
    distance ratio is the look-alikes' cosine distance over that of the random pairs.
    """
    training_means = [Features.standardise(embedding, fold.train).mean for fold in folds]
    origins_by_kind = {"raw": [0] * len(folds), "centred": training_means}
    pair_lists = [lookalikes.rows, *random_lists]

    metrics = {}
    for kind, origins in origins_by_kind.items():
        medians = _compute_median_cosines(embedding, folds, origins, groups, pair_lists)
        lookalike_cosine = medians[0]
        random_cosine = compute_finite_median(np.array(medians[1:]))

        distance_ratio = np.nan
        if random_cosine < 1:
            distance_ratio = (1 - lookalike_cosine) / (1 - random_cosine)

        metrics[f"cosine_{kind}"] = lookalike_cosine
        metrics[f"cosine_{kind}_random"] = random_cosine
        metrics[f"distance_ratio_{kind}"] = distance_ratio
    return metrics


def _compute_median_cosines(
    embedding: Array,
    folds: Sequence[Fold],
    origins: Sequence[Array | int],
    groups: Array,
    pair_lists: list[Array],
) -> list[float]:
    """Gives each list's median cosine, with every pair seen from the origin of its own fold."""
    # The empty first block lets a list without pairs be concatenated too.
    cosines_by_list: list[list[Array]] = [[np.empty(0)] for _ in pair_lists]
    for fold, origin in zip(folds, origins, strict=True):
        rows = fold.test[groups[fold.test] >= 0]
        directions = normalise_rows(embedding[rows] - origin)
        for list_cosines, pairs in zip(cosines_by_list, pair_lists, strict=True):
            positions = _locate_pairs(pairs, rows, len(embedding))
            for block in split_into_blocks(positions, COSINES_A_BLOCK):
                list_cosines.append(compute_cosines(directions, block))
    return [compute_finite_median(np.concatenate(list_cosines)) for list_cosines in cosines_by_list]


def measure_shared_neighbours(fits: Fits, n_cells: int, pairs: Array) -> Array:
    """Gives the mean fraction of their nearest training cells that a pair's two cells share.

    `fits` are those of a kNN read-out. There is a value for each protein, at the k chosen for it.
    """
    n_proteins = fits[0][0].test.shape[1]
    totals = np.zeros(n_proteins)
    n_pairs = 0
    for (fit,) in fits:
        assert fit.neighbours is not None and fit.chosen is not None
        positions = _locate_pairs(pairs, fit.rows, n_cells)
        if not len(positions):
            continue
        by_k = {
            k: compute_neighbour_overlap(fit.neighbours[:, : int(k)], positions)
            for k in set(fit.chosen)
        }
        totals += len(positions) * np.array([by_k[k] for k in fit.chosen])
        n_pairs += len(positions)

    if not n_pairs:
        return np.full(n_proteins, np.nan)
    return totals / n_pairs


def _locate_pairs(pairs: Array, rows: Array, n_cells: int) -> Array:
    """Gives the pairs that have both their cells among `rows`, as positions in `rows`."""
    positions = np.full(n_cells, -1)
    positions[rows] = np.arange(len(rows))
    pair_positions = positions[pairs]
    return pair_positions[(pair_positions >= 0).all(axis=1)]
