"""What a regression reads from an embedding of how each label varies within itself.

The regression is fitted within the label. One that was fitted to all cells spends itself on telling the labels apart,
and its errors can be many times the variation within one.
"""

import numpy as np

from ...probes.arrays import Array, codes_of, thinned
from ...probes.feature_maps import narrowed, standardised
from ...probes.readers import fit_reader
from ...probes.sample import Sample, centred
from ...study.schema import ALL
from ..figures import BUCKETS, Figure, Figures
from ..question import Question
from ..shown import FEWEST_CELLS, r_squared
from ..spaces import AskedCells
from .top_level import measured_alike

MOST_CELLS = 1000  # of a label


def read_within_labels(embedding: Array, question: Question, asked: AskedCells) -> Figures:
    """Gives the leave-one-out R² of a ridge regression within each label, pooled over the targets."""
    tested = question.tested[np.isin(question.tested, asked.rows)]
    adjusted = asked.targets
    figures = Figures()
    if not len(adjusted.places):
        return figures
    for code, label in enumerate(question.label_names):
        rows = thinned(tested[question.labels[tested] == code], MOST_CELLS)
        if len(rows) < FEWEST_CELLS:
            continue
        targets = question.values(rows)[:, adjusted.places] * adjusted.scales
        sample = Sample.of_all(codes_of(question.layout.batches[rows]))
        features = narrowed(standardised(embedding[rows]))
        residuals, deviations, by_training = _fit_ridge(features, targets, sample)

        # There is none if no target varies here, as where the labels themselves are the target.
        if fit := r_squared(np.square(residuals), np.square(deviations), adjusted.weight_errors):
            influences = fit.by_cell + by_training / fit.total
            by_bucket = np.bincount(question.layout.buckets[rows], influences, BUCKETS) + fit.of_weights
            figures.append(Figure.from_influences("embedding", fit.value, by_bucket, label))
    return figures.assign(target=ALL)


def _fit_ridge(features: Array, targets: Array, sample: Sample) -> tuple[Array, Array, Array]:
    """Gives the residuals and the deviations from each donor's mean, as (cells, targets) with NaN where there are none.

    The third array is what each cell takes off the sum of the squared residuals by training the regression.
    """
    residuals, deviations = np.full((2, *targets.shape), np.nan)
    by_training = np.zeros(len(targets))
    for columns in measured_alike(targets):
        measured = sample.among(np.isfinite(targets[:, columns[0]]))
        cells, donors = measured.test, measured.batches[measured.test]
        if not len(cells):
            continue
        values = np.nan_to_num(targets[:, columns]).astype(np.float64)
        reader = fit_reader(features, values, measured)
        block = np.ix_(cells, columns)
        residuals[block] = centred((values - reader.cells)[cells], donors)
        deviations[block] = centred(values[cells], donors)
        gradients = 2 * np.nan_to_num(residuals[:, columns])
        by_training += reader.influence(gradients, list(range(len(columns)))).sum(1)
    return residuals, deviations, by_training
