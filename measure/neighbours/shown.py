"""Biology shown: the R² of a cell's targets when the mean of its voters, who are of other batches, is taken for them.

It needs no fit. So the raw RNA cannot win it, as its distances are noise; nor can a column too faint to move a cell.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...probes.arrays import Array, blocks, factorise
from ...probes.graphs import NONE
from ..figures import Figure, spread_over_buckets
from ..question.question import Question
from .search import Neighbours

CELLS_AT_ONCE = 128
FEWEST_CELLS = 20
BACKFITTING_STEPS = 30


@dataclass(frozen=True)
class AdjustedTargets:
    """The targets of some `rows` of the data, each in its own unit, less the offset of the cell's donor and batch.

    The tables are (rows, targets), with NaN where a cell lacks a target.
    """

    rows: Array  # rising
    positions: Array  # of these targets among the question's
    scales: Array  # by which each was multiplied
    weight_errors: Array  # the standard error of each one's weight, if it was found in these cells
    values: Array  # their mean is 0
    squared_deviations: Array  # from the mean of all cells
    squared_deviations_in_label: Array

    def locate(self, rows: Array) -> Array:
        """Gives the places in the tables of some rows of the data."""
        return self._places_by_row[rows]

    @cached_property
    def _places_by_row(self) -> Array:
        places = np.zeros(self.rows.max(initial=0) + 1, np.int32)
        places[self.rows] = np.arange(len(self.rows))
        return places


def adjust_targets(question: Question, places: Array, rows: Array) -> AdjustedTargets:
    rows = np.sort(rows)
    values = question.values(rows)[:, places]
    scales = np.array(
        [max(question.kind.unit(column), 1e-30) ** -0.5 for column in values.T], np.float32
    )
    labels, strata = factorise(question.labels[rows]), factorise(question.layout.batches[rows])
    values = _remove_offsets(values * scales, strata, labels)

    squared_deviations = _square_deviations(values, np.zeros(len(rows), int))
    in_label = squared_deviations  # as targets, labels do not vary within a label
    if not question.kind.are_labels:
        in_label = _square_deviations(values, labels)
    weight_errors = np.zeros(len(places))
    if question.targets.weight_errors is not None:
        weight_errors = question.targets.weight_errors[question.columns[places]]
    return AdjustedTargets(
        rows, places, scales, weight_errors, values, squared_deviations, in_label
    )


def _remove_offsets(values: Array, strata: Array, labels: Array) -> Array:
    """Fits target = label's mean + stratum's offset by backfitting, and takes the offsets off.

    Centring each stratum would also take off what it owes to its own cell types. Where a stratum shares no label with
    the others the two cannot be told apart, and the label keeps the difference, as it is fitted first.
    """
    is_known = np.isfinite(values)
    offsets = np.zeros_like(values)
    for _ in range(BACKFITTING_STEPS if strata.any() else 0):
        label_means, _ = _average_within(values - offsets, labels)
        earlier, (offsets, _) = offsets, _average_within(values - label_means, strata)
        if np.allclose(offsets[is_known], earlier[is_known], atol=1e-3):
            break
    adjusted = values - offsets
    mean, _ = _average_within(adjusted, 0 * labels)
    return (adjusted - mean).astype(np.float32)


def _average_within(values: Array, groups: Array) -> tuple[Array, Array]:
    """Gives each cell the mean of the known values in its group, and their number."""
    cells = np.arange(len(groups))
    members = csr_array(
        (np.ones(len(cells), np.float32), (groups, cells)), (groups.max(initial=0) + 1, len(cells))
    )
    is_known = np.isfinite(values)
    counts = members @ is_known.astype(np.float32)
    means = members @ np.where(is_known, values, 0) / np.maximum(counts, 1)
    return means[groups], counts[groups]


def _square_deviations(values: Array, groups: Array) -> Array:
    """Bessel's correction makes their mean the variance within groups. A cell that is alone in its group gets NaN."""
    means, counts = _average_within(values, groups)
    counts = np.where(counts > 1, counts, np.nan)
    return (np.square(values - means) * counts / (counts - 1)).astype(np.float32)


@dataclass(frozen=True)
class Votes:
    """Each cell's squared error when its voters' mean is taken for it, and each voter's effect on their sum."""

    voters: Neighbours
    columns: Array  # among the adjusted targets
    squared_errors: Array  # (cells, targets)
    effects: Array  # (cells, voters)


def vote_on_targets(
    voters: Neighbours, targets: AdjustedTargets, place: int | None = None
) -> Votes:
    """Predicts all the targets, or the one at this `place` among the question's. No voters predict the overall mean."""
    columns = np.flatnonzero((targets.positions == place) | (place is None))
    # A last row of NaN stands for the voter that a cell lacks.
    values = np.vstack(
        [targets.values[:, columns], np.full(len(columns), np.nan)], dtype=np.float32
    )
    is_known, filled = np.isfinite(values).astype(np.float32), np.nan_to_num(values)
    at_cells = targets.locate(voters.rows)
    at_voters = np.where(voters.nearest == NONE, len(values) - 1, targets.locate(voters.nearest))
    at_following = np.where(voters.following == NONE, -1, targets.locate(voters.following))[:, 0]

    # A row of this matrix sums over one cell's voters.
    row_starts = np.arange(len(at_cells) + 1) * at_voters.shape[1]
    ballots = np.ones(at_voters.size, np.float32)
    adjacency = csr_array((ballots, at_voters.ravel(), row_starts), (len(at_cells), len(values)))
    counts = np.maximum(adjacency @ is_known, 1)
    predictions = adjacency @ filled / counts
    errors = values[at_cells] - predictions

    # A voter's effect is the first-order change in the squared error, were the following one to take its place.
    # Where none follows, the others' mean does.
    substitutes = np.where(is_known[at_following], filled[at_following], predictions)
    slopes = np.nan_to_num(2 * errors / counts)
    substitute_terms = slopes * substitutes
    effects = np.zeros(at_voters.shape, np.float32)
    for some in blocks(np.arange(len(errors)), CELLS_AT_ONCE):
        with_substitute = is_known[at_voters[some]] @ substitute_terms[some, :, None]
        with_voter = filled[at_voters[some]] @ slopes[some, :, None]
        effects[some] = (with_substitute - with_voter)[..., 0]
    return Votes(voters, columns, np.square(errors), effects)


def score_votes(
    votes: Votes, targets: AdjustedTargets, buckets: Array, is_in_label: Array | None = None
) -> Figure | None:
    """Gives `shown` of all the cells; or of those that a mask marks, as a share of how they vary within their label."""
    is_scored, deviations = slice(None), targets.squared_deviations
    if is_in_label is not None:
        is_scored, deviations = is_in_label[votes.voters.rows], targets.squared_deviations_in_label
    voters = votes.voters.select(is_scored)
    deviations = deviations[targets.locate(voters.rows)][:, votes.columns]
    fit = r_squared(
        votes.squared_errors[is_scored], deviations, targets.weight_errors[votes.columns]
    )
    if not fit:
        return None

    is_counted = fit.by_cell != 0
    effects = votes.effects[is_scored] * is_counted[:, None] / -fit.total
    value, by_bucket = (
        fit.value,
        voters.influence(fit.by_cell, effects, buckets) + fit.weight_influences,
    )
    if is_in_label is not None and value < 0:
        # Voters of other labels can err by many times a label's own variation, so R² has no floor there, and a
        # slight change in the model moves it by tens of points. Below 0 the share is therefore one of the error.
        error_ratio = 1 - value
        value, by_bucket = value / error_ratio, by_bucket / error_ratio**2
    return Figure.from_influences("shown", value, by_bucket)


class RSquared(NamedTuple):
    value: float
    total: float  # the sum of the squared deviations
    by_cell: Array  # each cell's influence
    weight_influences: Array  # by bucket: the influence of the errors in the targets' weights


def r_squared(
    squared_errors: Array, squared_deviations: Array, weight_errors: Array
) -> RSquared | None:
    """Gives R² pooled over targets, or None if nothing varies. Both tables are (cells, targets).

    The influences give the standard error by the delta method, and let two models be paired on the same cells.
    """
    is_known = np.isfinite(squared_errors + squared_deviations)
    squared_errors = np.where(is_known, squared_errors, 0).astype(np.float64)
    squared_deviations = np.where(is_known, squared_deviations, 0).astype(np.float64)
    total = float(squared_deviations.sum())
    if total < 1e-9 * len(is_known) or is_known.any(1).sum() < FEWEST_CELLS:
        return None
    value = 1 - float(squared_errors.sum()) / total

    # The first-order effect of each entry on the ratio of the two sums.
    influences = ((1 - value) * squared_deviations - squared_errors) / total
    return RSquared(
        value, total, influences.sum(1), spread_over_buckets(weight_errors * influences.sum(0))
    )
