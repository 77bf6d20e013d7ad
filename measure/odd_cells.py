"""Marks the cells that look like doublets, and those that look mislabelled.

A study of two groups asks whether an embedding keeps them apart. But any good model puts a doublet
between the groups, and a mislabelled cell among the other group, and must not be blamed for that.
So both are recognised from the measurements alone, and no model has a say. Neither mark is proof.

The *sample* is the two groups' cells that the study measures, and both marks are for each of them.
"""

from dataclasses import replace

import numpy as np

from ..probes.arrays import Array, split_into_blocks
from ..probes.blends import fit_blend
from ..probes.feature_maps import compute_kernel_features, standardise
from ..probes.readers import fit_ridge_model
from ..probes.sample import NO_PAIRS, Holdout, Sample
from ..reading.cells import Cells
from .levels import LogLoader, compute_group_means, read_dense
from .neighbours.search import Neighbours, Points, find_neighbours
from .question.question import Question

QUARTILES = (0.25, 0.5, 0.75)
# The interquartile range of the standard normal. A range over this is a robust standard deviation.
NORMAL_IQR = 1.35

# A doublet has many counts, and a clear marker of each group.
DOUBLET_SIZE = 1.5  # times the median counts of the cell's label in its donor
CLEAR_MARKER = 2.0  # robust standard deviations between the groups' medians
SIGNATURE_GENES = 20  # whose mean stands in for a marker, where there are no antibodies

# A cell looks like the other group if its predicted group is beyond both of these.
OUTLIER_DISTANCE = 3.0  # robust standard deviations from its own group's median
SHARE_OF_THE_WAY = 0.75  # from its own group's median to the other's
KERNEL_WIDTH = 1  # for that prediction, in units of the mean squared distance between two cells

# A cell looks like neither group by the share of its neighbours that are strangers, which means
# that they have a label outside both groups.
MANY_STRANGERS = 0.9  # the cell itself has at least this share
FEW_STRANGERS = 0.3  # and the median cell of its label at most this


def mark_doublets(cells: Cells, question: Question) -> Array:
    """Marks the cells that are large for their label and donor, and have both groups' markers."""
    rows = question.sample.rows
    library_sizes = _measure_library_sizes(cells, question)
    if library_sizes is None:
        return np.zeros(len(rows), bool)

    label_and_donor = np.column_stack([cells.labels[rows], cells.donors[rows]])
    _, strata = np.unique(label_and_donor, axis=0, return_inverse=True)
    is_large = library_sizes > DOUBLET_SIZE * _compute_medians_within(library_sizes, strata.ravel())

    markers = _read_possible_markers(cells, question)
    return is_large & _has_both_markers(markers, question.groups[rows])


def mark_mislabelled(cells: Cells, question: Question, components: Array | None) -> Array:
    """Marks the cells whose RNA and antibodies put them in the other group, or among other labels.

    `components` are the RNA's principal components by row of the data, if it has RNA.
    """
    rows = question.sample.rows
    tables = []
    if components is not None:
        tables.append(components[rows])
    panel = question.targets.values[rows]
    is_complete = np.isfinite(panel).all(axis=0)
    if is_complete.any() and not question.kind.may_come_from_rna:
        tables.append(panel[:, is_complete])

    is_mislabelled = np.zeros(len(cells), bool)
    if tables:
        groups = question.groups[rows]
        is_mislabelled[rows] = _mark_like_other_group(tables, groups, question.sample)
    if components is not None:
        layout = question.layout
        in_rna = find_neighbours(
            Points(components), layout.batches, question.sample_test_rows, layout.test_rows
        )
        is_mislabelled[_find_rows_among_strangers(in_rna, question.groups, cells.labels)] = True
    return is_mislabelled[rows]


def _measure_library_sizes(cells: Cells, question: Question) -> Array | None:
    """Gives each cell's total counts: of its RNA if that is counts, or else of its antibodies."""
    rna = cells.rna
    rows = question.sample.rows
    if not (rna.is_empty or rna.why_not_counts):
        by_block = [rna.counts.read_rows(block).sum(axis=1) for block in split_into_blocks(rows)]
        return np.concatenate([np.empty(0), *by_block])
    if question.targets.counts is not None:
        return np.nansum(question.targets.counts[rows], axis=1)
    return None


def _read_possible_markers(cells: Cells, question: Question) -> Array:
    """Gives the table (cells, columns) in which a marker of each group is sought."""
    rows = question.sample.rows
    targets = question.targets
    if question.kind.are_labels:
        return _score_signatures(cells.rna.read_logs, rows, question.groups[rows])
    if targets.counts is None:
        return targets.values[rows]
    return np.log1p(targets.counts[rows])


def _score_signatures(load_logs: LogLoader, rows: Array, groups: Array) -> Array:
    """Gives (cells, 2): the mean expression of the genes that are most raised in each group."""
    first_means, second_means = compute_group_means(load_logs, rows, groups)
    order = np.argsort(first_means - second_means, kind="stable")
    second_signature = read_dense(load_logs, rows, order[:SIGNATURE_GENES]).mean(axis=1)
    first_signature = read_dense(load_logs, rows, order[-SIGNATURE_GENES:]).mean(axis=1)
    return np.stack([second_signature, first_signature], axis=1)


def _has_both_markers(panel: Array, groups: Array) -> Array:
    """Marks the cells that are high in the best marker of each group.

    The markers are columns of `panel`, and high means above the midpoint of the groups' medians. No
    cell is marked unless both groups have a clear marker.
    """
    no_cells = np.zeros(len(panel), bool)
    panel = panel[:, np.isfinite(panel).all(axis=0)]
    if not (panel.shape[1] and (groups == 0).any() and (groups == 1).any()):
        return no_cells

    first_low, first_median, first_high = np.quantile(panel[groups == 0], QUARTILES, axis=0)
    second_low, second_median, second_high = np.quantile(panel[groups == 1], QUARTILES, axis=0)
    summed_ranges = first_high - first_low + second_high - second_low
    standard_deviations = np.maximum(summed_ranges / (2 * NORMAL_IQR), 1e-9)
    separations = (first_median - second_median) / standard_deviations
    if separations.max() < CLEAR_MARKER or separations.min() > -CLEAR_MARKER:
        return no_cells

    markers = [separations.argmax(), separations.argmin()]
    midpoints = (first_median + second_median) / 2
    return np.asarray((panel[:, markers] > midpoints[markers]).all(axis=1))


def _mark_like_other_group(tables: list[Array], groups: Array, sample: Sample) -> Array:
    """Marks the test cells whose group, as predicted from the `tables`, is clearly the other."""
    test = sample.test
    is_marked = np.zeros(len(groups), bool)
    if len(np.unique(groups[test])) < 2:
        return is_marked

    predictions = _predict_groups(tables, groups, sample)
    for group in (0, 1):
        is_member = groups[test] == group
        low, median, high = np.quantile(predictions[is_member], QUARTILES)
        to_other_group = np.median(predictions[~is_member]) - median

        outlier_distance = OUTLIER_DISTANCE * (high - low) / NORMAL_IQR
        threshold = max(outlier_distance, SHARE_OF_THE_WAY * abs(to_other_group))
        towards_other_group = (predictions[is_member] - median) * np.sign(to_other_group)
        is_marked[test[is_member]] = towards_other_group > threshold
    return is_marked


def _predict_groups(tables: list[Array], groups: Array, sample: Sample) -> Array:
    """Predicts each test cell's group, as a number near 0 or 1, by fits that left that cell out.

    The prediction is a weighted sum of ridge regressions: a linear one on all the tables together,
    and one with a Gaussian kernel on each.
    """
    leave_one_out = replace(sample, holdouts=[Holdout(sample.test, sample.test)], pairs=NO_PAIRS)
    values = groups.astype(float)
    target_column = values[:, None]

    feature_tables = [standardise(np.hstack(tables))]
    feature_tables += [compute_kernel_features(table, KERNEL_WIDTH) for table in tables]

    predictors = []
    for features in feature_tables:
        ridge = fit_ridge_model(features, target_column, leave_one_out)
        predictors += ridge.make_predictors(target_column, leave_one_out)
    return fit_blend(predictors, values, leave_one_out).predictions


def _find_rows_among_strangers(in_rna: Neighbours, groups: Array, labels: Array) -> Array:
    """Finds the cells that lie among other labels in the RNA, though most of their label do not.

    `groups` and `labels` are by row of the data, and so is the result.
    """
    is_neighbour = in_rna.nearest >= 0  # a cell in a small batch has fewer than the others
    is_stranger = (groups[in_rna.nearest] < 0) & (labels[in_rna.nearest] != "") & is_neighbour
    stranger_shares = is_stranger.sum(axis=1) / is_neighbour.sum(axis=1)

    _, label_codes = np.unique(labels[in_rna.rows], return_inverse=True)
    usual_shares = _compute_medians_within(stranger_shares, label_codes)
    return in_rna.rows[(stranger_shares >= MANY_STRANGERS) & (usual_shares <= FEW_STRANGERS)]


def _compute_medians_within(values: Array, codes: Array) -> Array:
    """Gives each cell the median of the cells that have its code. Codes count up from 0."""
    code_count = codes.max(initial=-1) + 1
    medians = np.array([np.median(values[codes == code]) for code in range(code_count)])
    return medians[codes]
