"""Tests whether the rows of an embedding, or of predictions, belong to their cells.

If the rows were saved in another order than the cells, the table looks normal and scores as if
the model had lost everything. But even a poor model predicts something of its cells' RNA or
antibodies. So a table fails here if no regression on it predicts any of those better than chance.

The test is made within donors, since shuffled rows may still agree with the cells in their donor.
"""

from collections.abc import Iterator

import numpy as np

from ...probes.arrays import Array, subsample
from ...probes.feature_maps import compute_kernel_features, standardise
from ...probes.sample import centre_within
from ...study.errors import quote_all
from .measured_sample import FEWEST_CELLS_CHECKED, MeasuredSample, predict_leave_one_out

# A correlation is significant above this z-score. With under 400 cells it is enough to be above
# 0.2, which is a lower z-score, so that a poor but honest model is spared.
CRITICAL_Z = 4.0
STRONG_CORRELATION = 0.6
COLUMNS_IN_A_QUICK_CHECK = 200


def describe_uninformative_donors(
    table: Array, measurements: Array, batches: Array, sample: MeasuredSample
) -> str:
    """Says within which donors the table predicts none of the measurements, or gives "" if none.

    The words complete "Within ...". The arrays have a row for each cell of the sample, and cells
    are compared within the `batches`, which are donors or parts of them.

    Single donors are named only if the table predicts another donor's cells well. Otherwise it may
    just be a weak model.
    """
    if _is_uninformative(table, measurements, batches):
        return "a donor or batch"
    if len(sample.donor_names) <= 1:
        return ""

    usual_variances = centre_within(measurements, batches).var(axis=0)
    uninformative_donors = []
    best_correlation = 0.0
    for donor, name in enumerate(sample.donor_names.tolist()):
        is_member = sample.donors == donor
        donor_measurements = measurements[is_member]
        donor_batches = batches[is_member]
        if not _can_be_tested(donor_measurements, donor_batches, usual_variances):
            continue

        donor_table = table[is_member]
        correlation, _ = _find_best_correlation(
            standardise(donor_table), donor_measurements, donor_batches
        )
        best_correlation = max(best_correlation, correlation)
        if _is_uninformative(donor_table, donor_measurements, donor_batches):
            uninformative_donors.append(name)

    if uninformative_donors and best_correlation > STRONG_CORRELATION:
        return f"the donor or batch {quote_all(uninformative_donors)}"
    return ""


def _can_be_tested(measurements: Array, batches: Array, usual_variances: Array) -> bool:
    """Says whether one donor has enough cells, with about a third of the usual variance or more.

    In a donor whose cells are all alike, even a sound embedding would have nothing to predict.
    """
    if len(measurements) < FEWEST_CELLS_CHECKED:
        return False
    variances = centre_within(measurements, batches).var(axis=0)
    return bool(np.median(variances - usual_variances / 3) > 0)


def _is_uninformative(table: Array, measurements: Array, batches: Array) -> bool:
    """Says whether the table predicts no measurement significantly. Too few cells give False."""
    for features in _generate_features(table):
        correlation, cell_count = _find_best_correlation(features, measurements, batches)
        if not cell_count:
            return False

        z_score = correlation * np.sqrt(cell_count)
        if z_score > min(CRITICAL_Z, np.sqrt(cell_count) / 5):
            return False
    return True


def _generate_features(table: Array) -> Iterator[Array]:
    """Yields ever more costly features: some columns, all columns, and a Gaussian kernel's.

    Nearly every real table passes with the first, and then the others are never computed.
    """
    column_count = table.shape[1]
    if column_count > 2 * COLUMNS_IN_A_QUICK_CHECK:
        columns = subsample(np.arange(column_count), COLUMNS_IN_A_QUICK_CHECK)
        yield standardise(table[:, columns])

    features = standardise(table)
    yield features
    yield compute_kernel_features(features, 1)


def _find_best_correlation(
    features: Array, measurements: Array, batches: Array
) -> tuple[float, int]:
    """Finds the highest correlation between any measurement and its leave-one-out prediction.

    Gives that, and the number of cells that it rests on. It is usually Spearman's correlation,
    which a few odd cells cannot make.
    """
    predictions, positions = predict_leave_one_out(features, measurements, batches)
    if not len(positions):
        return 0, 0

    # Among cells that have the same features, leaving out a high one lowers its own prediction.
    # Ranks would see only that, so features with few distinct rows get Pearson's correlation.
    is_discrete = len(np.unique(features.sum(axis=1))) < len(features) / 10
    transform = standardise if is_discrete else _standardise_ranks

    observed = transform(centre_within(measurements[positions], batches[positions]))
    predicted = transform(centre_within(predictions, batches[positions]))
    correlations = (observed * predicted).mean(axis=0)
    return float(correlations.max()), len(positions)


def _standardise_ranks(table: Array) -> Array:
    """Gives each column's ranks, with a mean of 0 and a variance of 1. A constant one gets 0."""
    ranks = table.argsort(axis=0).argsort(axis=0).astype(np.float32)
    is_varying = np.ptp(table, axis=0) > 0
    return standardise(ranks) * is_varying
