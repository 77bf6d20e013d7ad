"""Exact nearest neighbours by cosine or by distance."""

from collections.abc import Callable

import numpy as np

from .arrays import Array, Features, blocks, unit_rows

REFERENCES_AT_ONCE = 1 << 15
QUERIES_AT_ONCE = 256
GROUPS_A_NEIGHBOUR = 8
CELLS_FOR_THE_CENTRE = 256


def find_nearest(
    features: Features,
    queries: Array,
    references: Array,
    k: int,
    by_cosine: bool = True,
    apart: Array | None = None,
) -> Array:
    """Places in `references` (queries, k), nearest first. Ties go to the earlier place.

    Two rows with the same value in `apart` are never neighbours.
    """

    def rows_of(rows: Array) -> Array:
        return unit_rows(features[rows].astype(np.float64)) if by_cosine else features[rows]

    # Pooled states all lie far from 0, so they differ only in digits that float32 drops. About their centre and in
    # units of their spread, those digits are kept.
    some = rows_of(references[:CELLS_FOR_THE_CENTRE])
    centre, spread = (
        some.mean(0, dtype=np.float64).astype(some.dtype),
        float(some.std(0).max()) or 1,
    )

    def centred(rows: Array) -> Array:
        values = rows_of(rows)
        values -= centre
        values /= spread
        return values.astype(np.float32, copy=False)

    # Filled in place: small results kept between large temporaries would stop the heap from shrinking.
    shape = len(queries), min(k, len(references))
    scores, places = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
    for chunk in blocks(np.arange(len(references)), REFERENCES_AT_ONCE):
        table = centred(references[chunk])
        offsets = np.einsum("ij,ij->i", table, table) / 2
        if by_cosine:  # a row of zeros has no direction, and is as far from all as a right angle is
            offsets[~features[references[chunk]].any(1)] += np.float32(0.5 / spread**2)
        is_kept_apart = (
            None if apart is None else _pair_equals(apart[queries], apart[references[chunk]])
        )
        for part in blocks(np.arange(len(queries)), QUERIES_AT_ONCE):
            found = centred(queries[part]) @ table.T
            found -= offsets
            if is_kept_apart:
                found[is_kept_apart(part)] = -np.inf
            where = _largest(found, min(k, len(chunk)))
            best = np.hstack([scores[part], np.take_along_axis(found, where, 1)])
            where = np.hstack([places[part], chunk[where]])
            order = np.argsort(-best, axis=1, kind="stable")[:, : shape[1]]
            scores[part], places[part] = (
                np.take_along_axis(best, order, 1),
                np.take_along_axis(where, order, 1),
            )
    return places


def _pair_equals(ours: Array, theirs: Array) -> Callable[[Array], tuple[Array, Array]]:
    """Gives a function from some places in `ours` to the (row, column) of each equal value in `theirs`."""
    order = np.argsort(theirs, kind="stable")
    starts, ends = (np.searchsorted(theirs[order], ours, side) for side in ("left", "right"))

    def pair(places: Array) -> tuple[Array, Array]:
        counts = ends[places] - starts[places]
        rows = np.repeat(np.arange(len(places)), counts)
        within_run = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return rows, order[starts[places][rows] + within_run]

    return pair


def _largest(scores: Array, k: int) -> Array:
    """Gives the places of each row's k largest scores, the largest first. Ties go to the earlier place."""
    # The k largest of some groups' maxima are k scores, so the least of them bounds the answer from below.
    # Few scores pass that bound, and only those are sorted.
    rows, columns = scores.shape
    groups = min(GROUPS_A_NEIGHBOUR * k, columns)
    maxima = scores[:, : columns - columns % groups].reshape(rows, -1, groups).max(1)
    bounds = np.partition(maxima, -k, axis=1)[:, -k, None]
    row, column = np.divmod(np.flatnonzero(scores >= bounds), columns)

    place = np.arange(len(row)) - np.searchsorted(row, row)  # among those of its row
    shape = rows, place.max() + 1
    passing_scores, passing_columns = np.full(shape, -np.inf, scores.dtype), np.zeros(shape, int)
    passing_scores[row, place], passing_columns[row, place] = scores[row, column], column
    return np.take_along_axis(
        passing_columns, np.argsort(-passing_scores, axis=1, kind="stable")[:, :k], axis=1
    )


def find_nearest_others(
    features: Features, cells: Array, candidates: Array, k: int, by_cosine: bool = True
) -> Array:
    """For each of `cells`, the rows of its k nearest `candidates` but itself. There must be more than k."""
    found = candidates[find_nearest(features, cells, candidates, k + 1, by_cosine)]
    # Among equal rows a cell need not be its own nearest, so it is left out by its row.
    return np.take_along_axis(
        found, np.argsort(found == cells[:, None], axis=1, kind="stable")[:, :k], 1
    )


def neighbour_edges(features: Features, cells: Array, k: int) -> Array:
    """The edges (edges, 2) that join each of `cells` to its k nearest others, each edge once."""
    place = np.zeros(cells.max() + 1, int)
    place[cells] = np.arange(len(cells))
    cell, others = (
        place[cells, None],
        place[find_nearest_others(features, cells, cells, min(k, len(cells) - 1))],
    )
    codes = np.unique(np.minimum(cell, others) * len(cells) + np.maximum(cell, others))
    return cells[np.stack(np.divmod(codes, len(cells)), 1)]
