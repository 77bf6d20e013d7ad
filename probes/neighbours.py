"""Exact nearest neighbours by cosine."""

import numpy as np

from .arrays import Array, Features, blocks, unit_rows

REFERENCES_AT_ONCE = 1 << 15
QUERIES_AT_ONCE = 256


def nearest(features: Features, queries: Array, references: Array, k: int) -> Array:
    """Places in `references` (queries, k), nearest first. Ties go to the earlier place."""
    # Pooled states all point one way, so their cosines differ only in digits that float32 drops. About a
    # centre c, q.r is (q - c).(r - c) + c.(r - c) and a constant for each query, which keeps those digits.
    centre = unit_rows(features[references[:1024]].astype(np.float64)).mean(0)

    def centred(rows: Array) -> Array:
        return unit_rows(features[rows].astype(np.float64)) - centre

    # Filled in place: small results kept between large temporaries would stop the heap from shrinking.
    shape = len(queries), min(k, len(references))
    scores, places = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
    for chunk in blocks(np.arange(len(references)), REFERENCES_AT_ONCE):
        table = centred(references[chunk])
        table, offsets = table.astype(np.float32), (table @ centre).astype(np.float32)
        for part in blocks(np.arange(len(queries)), QUERIES_AT_ONCE):
            found = centred(queries[part]).astype(np.float32) @ table.T + offsets
            where = _largest(found, min(k, len(chunk)))
            best = np.hstack([scores[part], np.take_along_axis(found, where, 1)])
            where = np.hstack([places[part], chunk[where]])
            order = np.argsort(-best, axis=1, kind="stable")[:, : shape[1]]
            scores[part], places[part] = np.take_along_axis(best, order, 1), np.take_along_axis(where, order, 1)
    return places


def _largest(scores: Array, k: int) -> Array:
    """The places of each row's k largest scores, rising."""
    is_kept = scores >= np.partition(scores, -k, axis=1)[:, -k, None]
    for row in np.flatnonzero(is_kept.sum(1) > k):  # it has a tie for the last place
        is_kept[row, np.argsort(-scores[row], kind="stable")[k:]] = False
    return np.flatnonzero(is_kept).reshape(-1, k) % scores.shape[1]


def nearest_others(features: Features, cells: Array, candidates: Array, k: int) -> Array:
    """For each of `cells`, the rows of its k nearest `candidates` but itself. There must be more than k."""
    found = candidates[nearest(features, cells, candidates, k + 1)]
    # Among equal rows a cell need not be its own nearest, so it is left out by its row.
    return np.take_along_axis(found, np.argsort(found == cells[:, None], axis=1, kind="stable")[:, :k], 1)


def neighbour_edges(features: Features, cells: Array, k: int) -> Array:
    """The edges (edges, 2) that join each of `cells` to its k nearest others, each edge once."""
    place = np.zeros(cells.max() + 1, int)
    place[cells] = np.arange(len(cells))
    cell, others = place[cells, None], place[nearest_others(features, cells, cells, min(k, len(cells) - 1))]
    codes = np.unique(np.minimum(cell, others) * len(cells) + np.maximum(cell, others))
    return cells[np.stack(np.divmod(codes, len(cells)), 1)]
