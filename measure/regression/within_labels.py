"""Measures how much of the variation within each cell type a regression reads from an embedding.

The *targets* are the numbers that the embedding should keep, such as antibodies or gene programmes.
A ridge regression is fitted to each label's own cells. One that was fitted to all cells would spend
itself on telling the labels apart, and its errors can be many times the variation within one.

Each R² comes with every cell's *influence*, its first-order effect on the figure. Influences are
summed in *buckets*, into which cells are dealt by their ids. Those give the standard error, and let
two models be paired on the same cells.
"""

from typing import NamedTuple

import numpy as np

from ...probes.arrays import Array, factorise, subsample
from ...probes.feature_maps import reduce_columns, standardise
from ...probes.readers import fit_ridge_model
from ...probes.sample import Sample, centre_within
from ...study.schema import ALL
from ..figures import BUCKETS, READABLE, Figure, Figures
from ..neighbours.shown import FEWEST_CELLS, compute_r_squared
from ..question.question import Question
from ..spaces import QueryCells
from .top_level import group_by_missingness

MOST_CELLS_OF_A_LABEL = 1000


class _RidgeFit(NamedTuple):
    """Holds a fit within one label. The tables are (cells, targets), with NaN where unscored."""

    residuals: Array  # leave-one-out, and centred within each donor
    deviations: Array  # of the targets, from each donor's mean
    # What each cell takes off the sum of the squared residuals by training the regression.
    training_influences: Array


def measure_within_labels(embedding: Array, question: Question, query_cells: QueryCells) -> Figures:
    """Gives each label's leave-one-out R² of a ridge regression, pooled over the targets."""
    figures = Figures()
    targets = query_cells.targets
    if not len(targets.positions):
        return figures

    test_rows = question.sample_test_rows[np.isin(question.sample_test_rows, query_cells.rows)]
    for code, label in enumerate(question.label_names):
        label_rows = test_rows[question.labels[test_rows] == code]
        rows = subsample(label_rows, MOST_CELLS_OF_A_LABEL)
        if len(rows) < FEWEST_CELLS:
            continue

        values = question.get_target_values(rows)[:, targets.positions] * targets.scales
        sample = Sample.from_all_cells(factorise(question.layout.batches[rows]))
        features = reduce_columns(standardise(embedding[rows]))
        fit = _fit_ridge(features, values, sample)

        # There is no R² if no target varies here, as where the labels themselves are the target.
        score = compute_r_squared(
            np.square(fit.residuals), np.square(fit.deviations), targets.weight_errors
        )
        if not score:
            continue

        by_cell = score.cell_influences + fit.training_influences / score.total
        by_bucket = np.bincount(question.layout.buckets[rows], weights=by_cell, minlength=BUCKETS)
        influences = by_bucket + score.weight_influences
        figures.append(Figure.from_influences(READABLE, score.value, influences, label))
    return figures.assign(target=ALL)


def _fit_ridge(features: Array, values: Array, sample: Sample) -> _RidgeFit:
    """Regresses each column of `values` on the features, in the cells in which it was measured."""
    residuals = np.full(values.shape, np.nan)
    deviations = np.full(values.shape, np.nan)
    training_influences = np.zeros(len(values))

    for columns in group_by_missingness(values):
        measured_sample = sample.restrict_to(np.isfinite(values[:, columns[0]]))
        test = measured_sample.test
        if not len(test):
            continue
        block_values = np.nan_to_num(values[:, columns]).astype(np.float64)
        reader = fit_ridge_model(features, block_values, measured_sample)

        block = np.ix_(test, columns)
        donors = measured_sample.batches[test]
        residuals[block] = centre_within((block_values - reader.predictions)[test], donors)
        deviations[block] = centre_within(block_values[test], donors)

        # A squared residual falls by twice the residual for each unit that its prediction rises.
        gradients = 2 * np.nan_to_num(residuals[:, columns])
        all_targets = list(range(len(columns)))
        training_influences += reader.compute_influences(gradients, all_targets).sum(axis=1)
    return _RidgeFit(residuals, deviations, training_influences)
