"""Estimates cheaply, for every two labels, how much of their difference an embedding loses.

A scan can afford its full regressions for only some pairs of labels, and this chooses them. It asks
how many more of their cells a linear classifier would confuse in the final embedding z than in the
RNA. The estimate only orders the pairs, and is never reported.
"""

import numpy as np
from scipy.linalg import solve
from scipy.special import ndtr

from ...probes.arrays import Array, subsample_evenly
from ...probes.components import find_variable_genes
from ...probes.feature_maps import standardise
from ...probes.sample import centre_within
from ...reading.cells import Cells
from ..levels import Embeddings, read_dense
from ..question.question import Question

MOST_CELLS = 10_000
COVARIANCE_PENALTY = 0.1  # added to the variance of each standardised column


def estimate_losses(cells: Cells, question: Question, embedded: Embeddings) -> Array:
    """Gives a score (labels, labels) that is high where the model probably loses a difference.

    It is the error rate in z less that in the RNA. Where targets such as antibodies were measured,
    that is multiplied by the squared distance between the two labels' mean targets. If the model
    has a head that predicts them, the squared error of the predicted difference is added.
    """
    test_rows = question.layout.test_rows
    labelled_rows = test_rows[question.labels[test_rows] >= 0]
    rows = subsample_evenly(labelled_rows, question.labels[labelled_rows], MOST_CELLS)
    labels = question.labels[rows]
    donors = question.layout.strata[rows]
    label_codes = np.arange(len(question.label_names))
    membership = (labels == label_codes[:, None]).astype(np.float32)

    genes, _ = find_variable_genes(cells.rna.read_logs, rows)
    rna_error_rates = _estimate_error_rates(
        read_dense(cells.rna.read_logs, rows, genes), labels, donors, membership
    )
    z = embedded.depths[embedded.z]
    z_error_rates = _estimate_error_rates(np.asarray(z[rows]), labels, donors, membership)
    losses = z_error_rates - rna_error_rates

    if question.kind.is_measured:
        values = question.get_target_values(rows)
        losses *= _compute_squared_distances(values, membership)
        if embedded.head:
            head_residuals = values - embedded.head.select(rows, question.target_columns)
            losses += _compute_squared_distances(head_residuals, membership)
    return losses


def _estimate_error_rates(table: Array, labels: Array, donors: Array, membership: Array) -> Array:
    """Gives the share of cells that Fisher's linear discriminant confuses, as (labels, labels).

    For two Gaussian clouds that is Φ(-D / 2), where D is the Mahalanobis distance between their
    means. One covariance serves for all the labels.
    """
    cell_count, column_count = table.shape
    table = centre_within(standardise(table), donors, np.float32)
    means = _average_by_label(table, membership)
    table -= means[labels]
    covariance = table.T @ table / cell_count + COVARIANCE_PENALTY * np.eye(column_count)

    products = means @ solve(covariance, means.T, assume_a="pos")
    squared_distances = products.diagonal() + products.diagonal()[:, None] - 2 * products

    # The sampling error of the two means adds about this much to D², even if the labels are alike.
    label_sizes = np.maximum(membership.sum(axis=1), 1)
    bias = column_count * (1 / label_sizes + 1 / label_sizes[:, None])
    distances = np.sqrt(np.maximum(squared_distances - bias, 0))
    return ndtr(-distances / 2)


def _compute_squared_distances(table: Array, membership: Array) -> Array:
    """Gives the squared Euclidean distances between the labels' means, as (labels, labels)."""
    means = _average_by_label(table, membership)
    return np.square(means[:, None] - means).sum(axis=2)


def _average_by_label(table: Array, membership: Array) -> Array:
    """Gives each label's mean of the known values. `membership` is (labels, cells), of 0 and 1."""
    sums = membership @ np.nan_to_num(table)
    counts = membership @ np.isfinite(table)
    return sums / np.maximum(counts, 1)
