"""Exact nearest neighbours by brute force, by cosine similarity or by Euclidean distance.

For a query q, the nearest reference r is the one with the highest score q·r - |r|²/2, since that is
(|q|² - |q - r|²) / 2. So a block of queries takes one matrix product. Cosine similarity gives the
same order as the distance between rows of unit length.
"""

from collections.abc import Callable

import numpy as np

from ..engine.threads import map_in_threads
from .arrays import Array, Features, normalise_rows, rank_within_runs, split_into_blocks
from .products import RowProducts

NO_NEIGHBOUR = -1  # stands for a neighbour's row where there is no neighbour

REFERENCES_AT_ONCE = 1 << 15
QUERIES_AT_ONCE = 256
GROUPS_PER_NEIGHBOUR = 8  # see `_find_top_columns`
CELLS_FOR_THE_CENTRE = 256


def find_nearest(
    features: Features,
    queries: Array,
    references: Array,
    k: int,
    by_cosine: bool = True,
    apart: Array | None = None,
) -> Array:
    """Finds each query's k nearest references, as (queries, k) positions in `references`.

    `queries` and `references` are row numbers. The nearest comes first, and a tie goes to the
    earlier position. `apart` has a value for every row, and two rows with the same value are never
    neighbours.
    """
    read_centred, spread = _make_centred_reader(features, references, by_cosine)
    query_blocks = list(split_into_blocks(np.arange(len(queries)), QUERIES_AT_ONCE))

    # These are filled in place. Small results kept between large temporaries would stop the heap
    # from shrinking.
    shape = (len(queries), min(k, len(references)))
    best_scores = np.full(shape, -np.inf, np.float32)
    best_positions = np.zeros(shape, np.int32)

    def search_chunk(chunk: Array) -> None:
        chunk_rows = references[chunk]
        table = read_centred(chunk_rows)
        half_squared_norms = np.einsum("ij,ij->i", table, table) / 2
        if by_cosine:
            # A row of zeros has no direction, and counts as at a right angle to every other. That
            # is a squared distance of 2, where the origin has only 1.
            is_zero = ~features[chunk_rows].any(axis=1)
            half_squared_norms[is_zero] += np.float32(0.5 / spread**2)

        find_excluded = _make_match_finder(apart, queries, chunk_rows)

        shared_products = None
        if np.array_equal(queries, chunk_rows) and RowProducts.is_worthwhile(table):
            shared_products = RowProducts.from_table(table, QUERIES_AT_ONCE)

        def search_block(block: Array) -> None:
            if shared_products:
                scores = shared_products.read_block(start=block[0])
            else:
                scores = read_centred(queries[block]) @ table.T
            scores -= half_squared_norms
            scores[find_excluded(block)] = -np.inf

            best_scores[block], best_positions[block] = _merge_best(
                best_scores[block], best_positions[block], scores, chunk
            )

        map_in_threads(search_block, query_blocks)

    for chunk in split_into_blocks(np.arange(len(references)), REFERENCES_AT_ONCE):
        search_chunk(chunk)
    return best_positions


def find_nearest_others(
    features: Features, cells: Array, candidates: Array, k: int, by_cosine: bool = True
) -> Array:
    """Finds the rows of each cell's k nearest candidates other than itself, as (cells, k).

    There must be more than k candidates.
    """
    nearest = candidates[find_nearest(features, cells, candidates, k + 1, by_cosine)]

    # Among equal rows, a cell need not be its own nearest neighbour. So it is told by its row
    # number, and sorted to the end.
    is_itself = nearest == cells[:, None]
    others_first = np.argsort(is_itself, axis=1, kind="stable")
    return np.take_along_axis(nearest, others_first[:, :k], axis=1)


def find_neighbour_edges(features: Features, cells: Array, k: int) -> Array:
    """Finds the edges of the undirected k-nearest-neighbour graph of `cells`, by cosine.

    The result is (edges, 2) row numbers, with each edge once.
    """
    cell_count = len(cells)
    position_by_row = np.zeros(cells.max() + 1, int)
    position_by_row[cells] = np.arange(cell_count)

    starts = position_by_row[cells, None]
    ends = position_by_row[find_nearest_others(features, cells, cells, min(k, cell_count - 1))]

    # An edge gets the same code from either of its ends.
    codes = np.unique(np.minimum(starts, ends) * cell_count + np.maximum(starts, ends))
    return cells[np.stack(np.divmod(codes, cell_count), axis=1)]


def _merge_best(
    best_scores: Array, best_positions: Array, scores: Array, positions: Array
) -> tuple[Array, Array]:
    """Gives the best scores and their positions, once the `scores` of more references are known.

    `positions` has an entry for each column of `scores`.
    """
    k = best_scores.shape[1]
    top_columns = _find_top_columns(scores, min(k, len(positions)))
    merged_scores = np.hstack([best_scores, np.take_along_axis(scores, top_columns, axis=1)])
    merged_positions = np.hstack([best_positions, positions[top_columns]])

    order = np.argsort(-merged_scores, axis=1, kind="stable")[:, :k]
    return (
        np.take_along_axis(merged_scores, order, axis=1),
        np.take_along_axis(merged_positions, order, axis=1),
    )


def _make_centred_reader(
    features: Features, references: Array, by_cosine: bool
) -> tuple[Callable[[Array], Array], float]:
    """Gives a function that reads rows in float32 for the search, and the spread it divides by.

    A transformer's states, once averaged over tokens, all lie far from 0, and so differ only in
    digits that float32 drops. About their centre and in units of their spread, those digits are
    kept, and the order of distances is the same.
    """

    def read(rows: Array) -> Array:
        if by_cosine:
            return normalise_rows(features[rows].astype(np.float64))
        return features[rows]

    first_rows = read(references[:CELLS_FOR_THE_CENTRE])
    centre = first_rows.mean(axis=0, dtype=np.float64).astype(first_rows.dtype)
    spread = float(first_rows.std(axis=0).max()) or 1

    def read_centred(rows: Array) -> Array:
        values = read(rows)
        values -= centre
        values /= spread
        return values.astype(np.float32, copy=False)

    return read_centred, spread


def _make_match_finder(
    keys: Array | None, queries: Array, references: Array
) -> Callable[[Array], tuple[Array, Array]]:
    """Gives a function that finds the references with the same key as each of some queries.

    That function takes positions in `queries`. It gives what np.nonzero would give for the
    (those queries, references) table of equal keys, without building the table. `keys` has a value
    for every row, and without it nothing matches.
    """
    if keys is None:
        return lambda positions: (positions[:0], positions[:0])

    query_keys = keys[queries]
    reference_keys = keys[references]
    order = np.argsort(reference_keys, kind="stable")
    sorted_keys = reference_keys[order]
    starts = np.searchsorted(sorted_keys, query_keys, side="left")
    ends = np.searchsorted(sorted_keys, query_keys, side="right")

    def find_matches(positions: Array) -> tuple[Array, Array]:
        match_counts = ends[positions] - starts[positions]
        rows = np.repeat(np.arange(len(positions)), match_counts)
        columns = order[starts[positions][rows] + rank_within_runs(rows)]
        return rows, columns

    return find_matches


def _find_top_columns(scores: Array, k: int) -> Array:
    """Finds the columns of each row's k largest scores, the largest first and ties in order.

    The columns are dealt into groups. The k largest of the groups' maxima are k different scores,
    so the least of them is a lower bound for the row's kth largest. Few scores reach that bound,
    and only those are sorted.
    """
    row_count, column_count = scores.shape
    group_count = min(GROUPS_PER_NEIGHBOUR * k, column_count)
    grouped_columns = column_count - column_count % group_count
    maxima = scores[:, :grouped_columns].reshape(row_count, -1, group_count).max(axis=1)
    bounds = np.partition(maxima, -k, axis=1)[:, -k, None]
    rows, columns = np.divmod(np.flatnonzero(scores >= bounds), column_count)
    return select_top_entries(rows, columns, scores[rows, columns], shape=(row_count, k))


def select_top_entries(rows: Array, columns: Array, scores: Array, shape: tuple[int, int]) -> Array:
    """Gives the columns of each row's highest entries in a sparse table, the highest first.

    The entries must be sorted by row, and ties keep their order. The result has this `shape`, and
    ends in NO_NEIGHBOUR where a row has no more entries.
    """
    row_count, k = shape

    # Each row's entries are packed to the left of a narrow table.
    slots = rank_within_runs(rows)
    packed_shape = (row_count, max(slots.max(initial=0) + 1, k))
    packed_scores = np.full(packed_shape, -np.inf, scores.dtype)
    packed_scores[rows, slots] = scores
    packed_columns = np.full(packed_shape, NO_NEIGHBOUR)
    packed_columns[rows, slots] = columns

    order = np.argsort(-packed_scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(packed_columns, order, axis=1)
