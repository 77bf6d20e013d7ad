"""Shown: how much of a cell's targets is told by the mean of its nearest neighbours in its own donor.

It needs no fit. So the raw RNA cannot win it, as its distances are noise; nor can a column too faint to move a cell.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array, blocks, codes_of
from .figures import Figure, in_buckets
from .neighbours import Neighbours
from .question import Question

CELLS_AT_ONCE = 512
FEWEST_CELLS = 20


@dataclass(frozen=True)
class Variations:
    """How some `rows` of the data vary in the targets at these `places`, each in its own unit.

    The squares are (rows, targets): from the mean of the cell's donor, and from that of its label in its donor.
    They are NaN where a cell lacks a target, or has no other to be held against.
    """

    rows: Array  # rising
    places: Array
    scales: Array
    doubts: Array  # about each one's weight
    squares: Array
    squares_in_label: Array

    def of(self, rows: Array, is_in_label: bool = False) -> Array:
        return (self.squares_in_label if is_in_label else self.squares)[np.searchsorted(self.rows, rows)]


def variations_of(question: Question, places: Array, rows: Array, candidates: Array) -> Variations:
    """The means are those of all the `candidates`."""
    rows = np.sort(rows)
    values = question.values(rows)[:, places]
    scales = np.array([max(question.kind.unit(column), 1e-30) ** -0.5 for column in values.T], np.float32)

    def squares_within(*columns: Array) -> Array:
        strata = np.zeros(len(question.labels), int)
        strata[candidates] = codes_of(*(column[candidates] for column in columns))
        sums, sizes = np.zeros((2, strata.max() + 1, len(places)))
        for some in blocks(candidates):
            table = question.values(some)[:, places]
            members = csr_array((np.ones(len(some)), (strata[some], np.arange(len(some)))), (len(sums), len(some)))
            sums += members @ np.nan_to_num(table)
            sizes += members @ np.isfinite(table)
        sizes = np.where(sizes > 1, sizes, np.nan)[strata[rows]]
        return (np.square((values - sums[strata[rows]] / sizes) * scales) * sizes / (sizes - 1)).astype(np.float32)

    batches = question.layout.batches
    squares = squares_within(batches)
    # As targets, labels do not vary within a label.
    in_label = squares if question.kind.are_labels else squares_within(batches, question.labels)
    of_all = question.targets.doubts
    doubts = np.zeros(len(places)) if of_all is None else of_all[question.columns[places]]
    return Variations(rows, places, scales, doubts, squares, in_label)


@dataclass(frozen=True)
class NeighbourPredictions:
    """Each cell's squared error when its neighbours' mean is taken for it, and each neighbour's pull on that."""

    neighbours: Neighbours
    columns: Array  # among the variations' targets
    errors: Array  # (cells, targets)
    pulls: Array  # (cells, neighbours)


def predict_from_neighbours(
    neighbours: Neighbours, question: Question, variations: Variations, place: int | None = None
) -> NeighbourPredictions:
    """For all the targets, or the one at this `place` among the question's."""
    columns = np.flatnonzero((variations.places == place) | (place is None))
    stored, scales = question.columns[variations.places[columns]], variations.scales[columns]

    # Only the cells that take part are read. The row -1, which stands for no neighbour, is NaN.
    rows, at_rows = np.unique(np.c_[neighbours.rows, neighbours.following, neighbours.nearest], return_inverse=True)
    values = (question.targets.values[rows[:, None], stored] * scales).astype(np.float32)
    values[rows < 0] = np.nan
    is_known, filled = np.isfinite(values).astype(np.float32), np.nan_to_num(values)

    errors = np.zeros((len(neighbours.rows), len(columns)), np.float32)
    pulls = np.zeros(neighbours.nearest.shape, np.float32)
    for at in blocks(np.arange(len(errors)), CELLS_AT_ONCE):
        cells, following, nearest = at_rows[at, 0], at_rows[at, 1], at_rows[at, 2:]
        theirs, are_known = filled[nearest], is_known[nearest]
        counts = are_known.sum(1)
        counts[counts == 0] = np.nan
        errors[at] = values[cells] - theirs.sum(1) / counts
        # Each neighbour's pull is what would change if the following one took its place.
        slopes = np.nan_to_num(2 * errors[at] / counts) * is_known[following]
        pulls[at] = (are_known @ (slopes * filled[following])[..., None] - theirs @ slopes[..., None])[..., 0]
    return NeighbourPredictions(neighbours, columns, np.square(errors), pulls)


def shown(
    predictions: NeighbourPredictions,
    variations: Variations,
    buckets: Array,
    target: str,
    label: str = "",
    is_in_label: Array | None = None,
) -> Figure | None:
    """Of all the cells; or of those that are in one label, as a share of how that label varies within itself."""
    at = slice(None) if is_in_label is None else is_in_label[predictions.neighbours.rows]
    neighbours = predictions.neighbours.of(at)
    squares = variations.of(neighbours.rows, is_in_label is not None)[:, predictions.columns]
    if not (found := explained(predictions.errors[at], squares, variations.doubts[predictions.columns])):
        return None
    is_counted = found.by_cell != 0
    pulls = predictions.pulls[at] * is_counted[:, None] / -found.total
    by_bucket = neighbours.influence(found.by_cell, pulls, buckets) + found.of_weights
    value = found.value
    if is_in_label is not None and value < 0:
        # Neighbours of other labels can err by many times a label's own variation, so R² has no floor there, and a
        # slight change in the model moves it by tens of points. Below 0 the share is therefore one of the error.
        error_ratio = 1 - value
        value, by_bucket = value / error_ratio, by_bucket / error_ratio**2
    return replace(Figure.from_influences("shown", value, by_bucket, label), target=target)


class Explained(NamedTuple):
    """The share of the `total` squares that is no error, with each cell's influence."""

    value: float
    total: float
    by_cell: Array
    of_weights: Array  # by bucket: the influence of the doubts about the targets' weights


def explained(errors: Array, squares: Array, doubts: Array) -> Explained | None:
    """`errors` are squared. They and the `squares` are (cells, targets)."""
    is_known = np.isfinite(errors + squares)
    errors, squares = (np.where(is_known, table, 0) for table in (errors, squares))
    total = float(squares.sum(dtype=np.float64))
    if total < 1e-9 * len(squares) or is_known.any(1).sum() < FEWEST_CELLS:
        return None
    value = 1 - float(errors.sum(dtype=np.float64)) / total
    by_target, by_cell = (
        ((1 - value) * squares.sum(axis, dtype=np.float64) - errors.sum(axis, dtype=np.float64)) / total
        for axis in (0, 1)
    )
    return Explained(value, total, by_cell, in_buckets(doubts * by_target))
