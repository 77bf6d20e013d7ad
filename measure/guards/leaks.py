"""Tests whether a model has seen the answers: the cells' antibodies, labels or conditions.

A model is judged by how well its embedding of the RNA predicts those, so one that was given them
would win by repeating them. It gives itself away by being too exact. No honest model predicts an
antibody more closely than the counting noise in its measurement. And one that outdoes our
regressions on the RNA still errs on the labels of some cells, where one that had them does not.
"""

from dataclasses import dataclass

import numpy as np

from ...probes.arrays import Array, factorise, normalise_rows, subsample_evenly
from ...probes.feature_maps import compute_kernel_features, standardise
from ...probes.sample import centre_within, find_orthonormal_basis
from ...reading.cells import Targets
from ..neighbours.search import Geometry, Points, find_neighbours
from ..question.question import Question
from .measured_sample import (
    FEWEST_CELLS_CHECKED,
    MOST_CELLS_CHECKED,
    MeasuredSample,
    fill_with_column_means,
    predict_leave_one_out,
)

# Antibodies. An honest mean squared error is never under the variance of the counting noise.
LEAST_SHARE_OF_NOISE = 0.5
EXACT_FIT = 1e-3  # a prediction that leaves about this share of the variance is all but exact
CELLS_PER_DIRECTION = 8  # with fewer, some direction of an embedding would fit well by chance

# Labels and conditions. A regression on a leaking embedding leaves under both of these shares.
LEAKED_SHARE_OF_VARIANCE = 0.05
LEAKED_SHARE_OF_RNA_ERROR = 0.25  # of what a regression on the RNA leaves
# Confusion is the share of a cell's neighbours that have another label. If the RNA has some, a
# leaking embedding has under this share of it.
LEAKED_SHARE_OF_RNA_CONFUSION = 0.1
LEAST_RNA_CONFUSION = 0.03


def find_antibodies_in_embedding(embedding: Array, sample: MeasuredSample) -> list[str]:
    """Names the antibodies that a ridge regression on the embedding gives too exactly.

    The embedding has a row for each cell of the sample. It may hold the antibodies as we scale
    them, as raw counts or as log counts, so all three are tried.
    """
    panel = sample.panel
    columns = np.flatnonzero(np.isfinite(panel.values).all(axis=0))
    tables_by_scale = [panel.values]
    if panel.counts is not None:
        tables_by_scale += [panel.counts, np.log1p(panel.counts)]

    one_batch = np.zeros(len(embedding), int)
    measured = centre_within(np.hstack([table[:, columns] for table in tables_by_scale]), one_batch)
    predictions, positions = predict_leave_one_out(standardise(embedding), measured, one_batch)
    if not len(positions) or not len(columns):
        return []
    squared_errors = np.square(predictions - measured)  # (cells, scales * antibodies)

    # The counting noise is known only on our own scale, which comes first.
    names = find_antibodies_below_noise(squared_errors[:, : len(columns)], columns, sample)

    variances = measured.var(axis=0)
    unexplained_shares = squared_errors.mean(axis=0) / np.where(variances > 0, variances, np.nan)
    is_exact = unexplained_shares.reshape(len(tables_by_scale), -1) < EXACT_FIT / 10
    names += [panel.names[column] for column in columns[is_exact.any(axis=0)]]
    return list(dict.fromkeys(names))


def find_antibodies_below_noise(
    squared_errors: Array, columns: Array, sample: MeasuredSample
) -> list[str]:
    """Names the antibodies whose predictions err by less than their own counting noise.

    `squared_errors` is (cells of the sample, antibodies), and `columns` says which antibodies of
    the panel those are.
    """
    names = []
    for errors, column in zip(squared_errors.T, columns, strict=True):
        is_known = np.isfinite(errors + sample.panel.values[:, column])
        if is_known.sum() < FEWEST_CELLS_CHECKED:
            continue
        if errors[is_known].mean() < _find_least_honest_error(sample, column, is_known):
            names.append(sample.panel.names[column])
    return names


def _find_least_honest_error(sample: MeasuredSample, column: int, is_known: Array) -> float:
    """Gives the mean squared error under which a model must have seen this antibody.

    Where its counting noise is not known, only an all but exact prediction is too good.
    """
    counts = sample.panel.counts
    if sample.noise_variances is not None and counts is not None:
        # The noise is estimated by splitting the counts, which says little if most of them are 0.
        is_mostly_detected = np.median(counts[is_known, column]) >= 1
        if is_mostly_detected:
            return LEAST_SHARE_OF_NOISE * sample.noise_variances[is_known, column].mean()
    return EXACT_FIT * sample.panel.values[is_known, column].var()


def is_function_of_panel(embedding: Array, panel: Targets) -> bool:
    """Says whether the antibodies predict some direction of the embedding all but exactly.

    This finds an embedding that holds, say, a few principal components of the antibodies, from
    which no single one can be worked back. An honest embedding shares its cell types with the
    antibodies, but they leave a hundredth or more of the variance in any direction.
    """
    if panel.counts is None:
        features = fill_with_column_means(panel.values)
    else:
        features = fill_with_column_means(np.c_[panel.values, np.log1p(panel.counts)])

    # Among the many directions of a wide embedding, one would be well predicted by chance. So only
    # its own columns are tried. Either way each direction has a sum of squares of 1.
    one_batch = np.zeros(len(embedding), int)
    directions = centre_within(standardise(embedding), one_batch)
    is_narrow = CELLS_PER_DIRECTION * embedding.shape[1] <= len(embedding)
    if is_narrow:
        directions = find_orthonormal_basis(directions, one_batch)
    else:
        is_varying = directions.any(axis=0)
        directions = normalise_rows(directions[:, is_varying].T).T

    predictions, positions = predict_leave_one_out(standardise(features), directions, one_batch)
    if not len(positions) or not directions.size:
        return False

    errors = predictions - directions
    if is_narrow:
        # The smallest eigenvalue is the least error in any combination of the directions.
        unexplained_shares = np.linalg.eigvalsh(errors.T @ errors)
    else:
        unexplained_shares = np.square(errors).sum(axis=0)
    return bool(unexplained_shares.min() < 2 * EXACT_FIT)


def find_leaked_column(geometry: Geometry, components: Array, question: Question) -> str:
    """Gives "labels" or "conditions" if the model seems to have been given those, and else "".

    The `geometry` is the model's embedding or neighbour graph. It is compared with the RNA's
    principal `components`, which have a row for each cell of the data.
    """
    labels = _Annotation.from_codes(question.labels, question) if question.has_labels else None
    if labels and labels.is_predicted_too_exactly(geometry, components):
        return "labels"
    if labels and labels.has_too_pure_neighbours(geometry, components):
        return "labels"

    # Batch effects alone can keep conditions wholly apart, so pure neighbours prove nothing here.
    conditions = _Annotation.from_codes(question.conditions, question)
    if conditions and conditions.is_predicted_too_exactly(geometry, components):
        return "conditions"
    return ""


@dataclass(frozen=True)
class _Annotation:
    """The cells' labels or conditions, with the cells in which they are tested for a leak."""

    codes: Array  # an integer for each row of the data, or -1 for none
    rows: Array

    @classmethod
    def from_codes(cls, codes: Array, question: Question) -> "_Annotation | None":
        """Subsamples the test cells that have a value. Gives None if too few do, or all agree."""
        rows = question.layout.test_rows
        rows = rows[codes[rows] >= 0]
        rows = subsample_evenly(rows, codes[rows], MOST_CELLS_CHECKED)
        if len(rows) < FEWEST_CELLS_CHECKED or np.ptp(codes[rows]) == 0:
            return None
        return cls(codes, rows)

    def is_predicted_too_exactly(self, geometry: Geometry, components: Array) -> bool:
        """Says whether a linear fit to the embedding far outdoes a kernel fit to the RNA."""
        if not isinstance(geometry, Points):  # a graph has no columns to regress on
            return False

        model_error = self._measure_unexplained_share(standardise(geometry.values[self.rows]))
        if model_error < LEAKED_SHARE_OF_VARIANCE:
            rna_error = self._measure_unexplained_share(
                compute_kernel_features(components[self.rows], 1)
            )
            return model_error < LEAKED_SHARE_OF_RNA_ERROR * rna_error
        return False

    def has_too_pure_neighbours(self, geometry: Geometry, components: Array) -> bool:
        """Says whether values that the RNA confuses are hardly ever neighbours in the model."""
        rna_confusion = self._measure_confusion(Points(components))
        if rna_confusion > LEAST_RNA_CONFUSION:
            model_confusion = self._measure_confusion(geometry)
            return model_confusion < LEAKED_SHARE_OF_RNA_CONFUSION * rna_confusion
        return False

    def _measure_unexplained_share(self, features: Array) -> float:
        """Gives 1 - R² for the leave-one-out prediction of the one-hot values from the features."""
        codes = factorise(self.codes[self.rows])
        one_batch = np.zeros(len(self.rows), int)
        indicators = centre_within(np.eye(codes.max() + 1)[codes], one_batch)

        predictions, _ = predict_leave_one_out(features, indicators, one_batch)
        return float(np.square(predictions - indicators).sum() / np.square(indicators).sum())

    def _measure_confusion(self, geometry: Geometry) -> float:
        """Gives the mean share of a cell's nearest neighbours that have another value."""
        one_stratum = np.zeros_like(self.codes)
        neighbours = find_neighbours(geometry, one_stratum, self.rows, self.rows)
        return float(neighbours.compute_mixing(self.codes).mean())
