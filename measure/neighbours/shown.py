"""Biology shown: the R² of a kNN regression of the targets, across batches.

A cell's targets are its proteins, its label, or gene programmes. They are predicted by the mean of
its voters, which are its nearest neighbours from other batches. Nothing is fitted. So the raw RNA
cannot win, as its distances are mostly noise; nor can a column that is too faint to move a cell.

There are three steps. `adjust_targets` removes the offsets of donors and batches, once for all
models. `vote_on_targets` makes the predictions, and `score_votes` gives their R². Its standard
error comes from each cell's influence, both as a predicted cell and as a voter. The influences are
summed in buckets, which are fixed groups of cells through which two models can be paired.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...probes.arrays import Array, factorise, split_into_blocks
from ...probes.neighbours import NO_NEIGHBOUR
from ..figures import Figure, spread_over_buckets
from ..question.question import Question
from .search import Neighbours

FEWEST_CELLS = 20  # for an R²
CELLS_PER_BLOCK = 128  # this bounds the size of a temporary (cells, voters, targets) array
BACKFITTING_STEPS = 30  # at most
BACKFITTING_TOLERANCE = 1e-3
SMALLEST_SQUARED_UNIT = 1e-30  # so that the scale of a constant target is finite
SMALLEST_VARIANCE = 1e-9  # below this, the targets are taken to be constant


@dataclass(frozen=True)
class AdjustedTargets:
    """Some cells' targets, scaled, and less the offset of each cell's donor and batch.

    The last three fields are (rows, targets) tables, with NaN where a cell lacks a target.
    """

    rows: Array  # of the data, in rising order
    positions: Array  # of these targets among the question's
    scales: Array  # by which each target was multiplied, so that they can be pooled
    # The relative standard error of each target's weight in the pooled R². It is 0 unless the
    # target is a gene programme, which was found in these cells and might not be in others.
    weight_errors: Array
    values: Array  # the mean of each column is 0
    squared_deviations: Array  # from the mean of all cells
    squared_deviations_in_label: Array  # from the mean of the cell's own label

    def locate(self, rows: Array) -> Array:
        """Gives the positions that some rows of the data have in the tables."""
        return self._position_by_row[rows]

    @cached_property
    def _position_by_row(self) -> Array:
        positions = np.zeros(self.rows.max(initial=0) + 1, np.int32)
        positions[self.rows] = np.arange(len(self.rows))
        return positions


def adjust_targets(question: Question, positions: Array, rows: Array) -> AdjustedTargets:
    """Scales the question's targets at `positions`, and removes donors' and batches' offsets."""
    rows = np.sort(rows)
    values = question.get_target_values(rows)[:, positions]
    squared_units = [
        max(question.kind.compute_unit(column), SMALLEST_SQUARED_UNIT) for column in values.T
    ]
    scales = np.array([squared_unit**-0.5 for squared_unit in squared_units], np.float32)

    labels = factorise(question.labels[rows])
    strata = factorise(question.layout.batches[rows])
    values = _remove_offsets(values * scales, strata, labels)

    squared_deviations = _compute_squared_deviations(values, groups=np.zeros(len(rows), int))
    if question.kind.are_labels:
        # Where the labels are the targets, nothing varies within a label.
        squared_deviations_in_label = squared_deviations
    else:
        squared_deviations_in_label = _compute_squared_deviations(values, groups=labels)

    if question.targets.weight_errors is None:
        weight_errors = np.zeros(len(positions))
    else:
        weight_errors = question.targets.weight_errors[question.target_columns[positions]]

    return AdjustedTargets(
        rows=rows,
        positions=positions,
        scales=scales,
        weight_errors=weight_errors,
        values=values,
        squared_deviations=squared_deviations,
        squared_deviations_in_label=squared_deviations_in_label,
    )


def _remove_offsets(values: Array, strata: Array, labels: Array) -> Array:
    """Subtracts each stratum's offset from the (cells, targets) values, and centres them."""
    adjusted = values - _fit_offsets(values, strata, labels)
    overall_means, _ = _average_within(adjusted, groups=np.zeros_like(labels))
    return (adjusted - overall_means).astype(np.float32)


def _fit_offsets(values: Array, strata: Array, labels: Array) -> Array:
    """Fits value = label's mean + stratum's offset by backfitting, and gives each cell's offset.

    Simply centring each stratum would also remove what it owes to its own mix of cell types.
    Where a stratum shares no label with the others, the two effects cannot be told apart. The
    label then keeps the difference, because it is fitted first.
    """
    offsets = np.zeros_like(values)
    has_several_strata = strata.any()
    if not has_several_strata:
        return offsets

    is_known = np.isfinite(values)
    for _ in range(BACKFITTING_STEPS):
        label_means, _ = _average_within(values - offsets, labels)
        previous_offsets = offsets
        offsets, _ = _average_within(values - label_means, strata)
        if np.allclose(offsets[is_known], previous_offsets[is_known], atol=BACKFITTING_TOLERANCE):
            break
    return offsets


def _average_within(values: Array, groups: Array) -> tuple[Array, Array]:
    """Gives each cell the mean of the known values in its group, and how many those are.

    The values and both results are (cells, targets).
    """
    cell_count = len(groups)
    group_count = groups.max(initial=0) + 1
    ones = np.ones(cell_count, np.float32)
    membership = csr_array((ones, (groups, np.arange(cell_count))), (group_count, cell_count))

    is_known = np.isfinite(values)
    counts = membership @ is_known.astype(np.float32)
    sums = membership @ np.where(is_known, values, 0)
    means = sums / np.maximum(counts, 1)
    return means[groups], counts[groups]


def _compute_squared_deviations(values: Array, groups: Array) -> Array:
    """Computes each cell's squared deviations from the mean of its group.

    Bessel's correction makes their mean the variance within groups. A cell that is alone in its
    group gets NaN.
    """
    means, counts = _average_within(values, groups)
    counts = np.where(counts > 1, counts, np.nan)
    return (np.square(values - means) * counts / (counts - 1)).astype(np.float32)


@dataclass(frozen=True)
class Votes:
    """How well the mean of each cell's voters predicts its targets."""

    voters: Neighbours
    columns: Array  # of the adjusted targets that were predicted
    squared_errors: Array  # (cells, targets)
    effects: Array  # (cells, voters): each voter's effect on the sum of its cell's squared errors


def vote_on_targets(
    voters: Neighbours, targets: AdjustedTargets, position: int | None = None
) -> Votes:
    """Predicts each cell's targets by the mean of its voters.

    It predicts all the targets, or only the one at this `position` among the question's. A cell
    without voters is given the overall mean, which is 0.
    """
    if position is None:
        columns = np.arange(len(targets.positions))
    else:
        columns = np.flatnonzero(targets.positions == position)

    # An extra last row of NaN stands for any voter that a cell lacks.
    padding = np.full(len(columns), np.nan)
    values = np.vstack([targets.values[:, columns], padding], dtype=np.float32)
    is_known = np.isfinite(values).astype(np.float32)
    zero_filled = np.nan_to_num(values)

    cell_indices = targets.locate(voters.rows)
    voter_indices = _locate_or_pad(voters.nearest, targets)
    runner_up_indices = _locate_or_pad(voters.runner_up, targets)[:, 0]

    adjacency = _make_adjacency(voter_indices, column_count=len(values))
    voter_counts = np.maximum(adjacency @ is_known, 1)
    predictions = adjacency @ zero_filled / voter_counts
    residuals = values[cell_indices] - predictions

    # If a voter were left out, the runner-up would be its substitute or, failing that, the mean
    # of the voters. To first order, the voter's effect on the squared error is then
    # 2 * residual / voter count * (substitute - voter), summed over the targets that it has.
    substitutes = np.where(is_known[runner_up_indices], zero_filled[runner_up_indices], predictions)
    slopes = np.nan_to_num(2 * residuals / voter_counts)
    substitute_terms = slopes * substitutes
    effects = np.zeros(voter_indices.shape, np.float32)
    for block in split_into_blocks(np.arange(len(residuals)), CELLS_PER_BLOCK):
        with_substitute = is_known[voter_indices[block]] @ substitute_terms[block, :, None]
        with_voter = zero_filled[voter_indices[block]] @ slopes[block, :, None]
        effects[block] = (with_substitute - with_voter)[..., 0]

    return Votes(voters, columns, squared_errors=np.square(residuals), effects=effects)


def _locate_or_pad(rows: Array, targets: AdjustedTargets) -> Array:
    """Gives the positions of `rows` in the targets' tables, and one past their end for NONE."""
    return np.where(rows == NO_NEIGHBOUR, len(targets.values), targets.locate(rows))


def _make_adjacency(voter_indices: Array, column_count: int) -> csr_array:
    """Makes the sparse matrix whose product with a table sums that over each cell's voters."""
    cell_count, voters_per_cell = voter_indices.shape
    ones = np.ones(voter_indices.size, np.float32)
    row_starts = np.arange(cell_count + 1) * voters_per_cell
    return csr_array((ones, voter_indices.ravel(), row_starts), (cell_count, column_count))


def score_votes(
    votes: Votes, targets: AdjustedTargets, buckets: Array, is_in_label: Array | None = None
) -> Figure | None:
    """Gives the R² of the votes as the figure "shown", or None if there is no R².

    By default it is of all the cells. `is_in_label` may mark some rows of the data instead. Their
    errors are then set against how they vary within their own labels. `buckets` gives each row of
    the data its bucket.
    """
    if is_in_label is None:
        is_scored = slice(None)
        squared_deviations = targets.squared_deviations
    else:
        is_scored = is_in_label[votes.voters.rows]
        squared_deviations = targets.squared_deviations_in_label

    voters = votes.voters.select(is_scored)
    squared_deviations = squared_deviations[targets.locate(voters.rows)][:, votes.columns]
    weight_errors = targets.weight_errors[votes.columns]
    fit = compute_r_squared(votes.squared_errors[is_scored], squared_deviations, weight_errors)
    if not fit:
        return None

    # A voter that adds to the squared error takes from R², if its cell counts towards R² at all.
    is_counted = fit.cell_influences != 0
    voter_effects = votes.effects[is_scored] * is_counted[:, None] / -fit.total
    influences = (
        voters.sum_influences(fit.cell_influences, voter_effects, buckets) + fit.weight_influences
    )

    value = fit.value
    if is_in_label is not None and value < 0:
        # Voters of other labels can err by many times a label's own variation. R² has no floor
        # there, and a slight change in the model moves it by tens of points. So below 0 the figure
        # is variation / error - 1, which ends at -1. The influences follow by the delta method.
        error_ratio = 1 - value
        value = value / error_ratio
        influences = influences / error_ratio**2
    return Figure.from_influences("shown", value, influences)


class RSquared(NamedTuple):
    """An R² that is pooled over targets, with the influences that give its standard error."""

    value: float
    total: float  # the sum of the squared deviations
    cell_influences: Array  # each cell's influence
    weight_influences: Array  # by bucket: the influence of the errors in the targets' weights


def compute_r_squared(
    squared_errors: Array, squared_deviations: Array, weight_errors: Array
) -> RSquared | None:
    """Computes R² pooled over targets, or gives None if nothing varies or the cells are too few.

    Both tables are (cells, targets), and an entry counts only if both have it. The influences give
    the standard error by the delta method, and let two models be paired on the same cells.
    """
    is_known = np.isfinite(squared_errors + squared_deviations)
    squared_errors = np.where(is_known, squared_errors, 0).astype(np.float64)
    squared_deviations = np.where(is_known, squared_deviations, 0).astype(np.float64)

    total = float(squared_deviations.sum())
    is_constant = total < SMALLEST_VARIANCE * len(is_known)
    if is_constant or is_known.any(axis=1).sum() < FEWEST_CELLS:
        return None
    value = 1 - float(squared_errors.sum()) / total

    # The first-order effect of each entry on the ratio of the two sums.
    influences = ((1 - value) * squared_deviations - squared_errors) / total
    cell_influences = influences.sum(axis=1)
    target_influences = influences.sum(axis=0)
    weight_influences = spread_over_buckets(weight_errors * target_influences)
    return RSquared(value, total, cell_influences, weight_influences)
