"""What a regression reads from an embedding of how each label varies within itself.

The regression is fitted within the label. One that was fitted to all cells spends itself on telling the labels apart,
and its errors can be many times the variation within one.
"""

import numpy as np

from ...probes.arrays import Array, factorise, subsample
from ...probes.feature_maps import reduce_columns, standardise
from ...probes.readers import fit_ridge_model
from ...probes.sample import Sample, centre_within
from ...study.schema import ALL
from ..figures import BUCKETS, READABLE, Figure, Figures
from ..neighbours.shown import FEWEST_CELLS, r_squared
from ..question.question import Question
from ..spaces import QueryCells
from .top_level import group_by_missingness

MOST_CELLS = 1000  # of a label


def read_within_labels(embedding: Array, question: Question, asked: QueryCells) -> Figures:
    """Gives the leave-one-out R² of a ridge regression within each label, pooled over the targets."""
    tested = question.tested[np.isin(question.tested, asked.rows)]
    adjusted = asked.targets
    figures = Figures()
    if not len(adjusted.positions):
        return figures
    for code, label in enumerate(question.label_names):
        rows = subsample(tested[question.labels[tested] == code], MOST_CELLS)
        if len(rows) < FEWEST_CELLS:
            continue
        targets = question.values(rows)[:, adjusted.positions] * adjusted.scales
        sample = Sample.from_all_cells(factorise(question.layout.batches[rows]))
        features = reduce_columns(standardise(embedding[rows]))
        residuals, deviations, by_training = _fit_ridge(features, targets, sample)

        # There is none if no target varies here, as where the labels themselves are the target.
        if fit := r_squared(np.square(residuals), np.square(deviations), adjusted.weight_errors):
            influences = fit.by_cell + by_training / fit.total
            by_bucket = (
                np.bincount(question.layout.buckets[rows], influences, BUCKETS)
                + fit.weight_influences
            )
            figures.append(Figure.from_influences(READABLE, fit.value, by_bucket, label))
    return figures.assign(target=ALL)


def _fit_ridge(features: Array, targets: Array, sample: Sample) -> tuple[Array, Array, Array]:
    """Gives the residuals and the deviations from each donor's mean, as (cells, targets) with NaN where there are none.

    The third array is what each cell takes off the sum of the squared residuals by training the regression.
    """
    residuals, deviations = np.full((2, *targets.shape), np.nan)
    by_training = np.zeros(len(targets))
    for columns in group_by_missingness(targets):
        measured = sample.among(np.isfinite(targets[:, columns[0]]))
        cells, donors = measured.test, measured.batches[measured.test]
        if not len(cells):
            continue
        values = np.nan_to_num(targets[:, columns]).astype(np.float64)
        reader = fit_ridge_model(features, values, measured)
        block = np.ix_(cells, columns)
        residuals[block] = centre_within((values - reader.cells)[cells], donors)
        deviations[block] = centre_within(values[cells], donors)
        gradients = 2 * np.nan_to_num(residuals[:, columns])
        by_training += reader.influence(gradients, list(range(len(columns)))).sum(1)
    return residuals, deviations, by_training
