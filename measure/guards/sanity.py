"""Checks on an embedding, and on the predictions of a head, which raise an error if one is faulty.

A head is the part of a model that predicts proteins from its embedding. A fault in either would
otherwise be reported as a finding about the model: missing or shuffled rows as a loss, and a model
that has seen the antibodies as a triumph.

Embeddings and predictions have a row for each cell of the data. `rows` are those that the study
uses, and `ids` are the ids of all cells, by which a message gives examples.
"""

import numpy as np

from ...probes.arrays import Array, mark_median_rows, read_in_blocks, subsample
from ...probes.feature_maps import match_quantiles
from ...probes.sample import centre_within
from ...reading.cells import Predictions
from ...study.errors import ModelError, StudyError, quote_all
from .leaks import find_antibodies_below_noise, find_antibodies_in_embedding, is_function_of_panel
from .measured_sample import MOST_CELLS_CHECKED, MeasuredSample, fill_with_column_means
from .row_order import describe_uninformative_donors

CELLS_CHECKED_FOR_COLLAPSE = 500  # at most
CELLS_CHECKED_FOR_CONSTANCY = 2000  # at most

# A row that so many cells share may be a placeholder for cells that were never embedded.
FEWEST_PLACEHOLDER_CELLS = 10
MOST_PLACEHOLDER_ROWS = 2  # if more different rows are shared, the embedding is just coarse
LEAST_SHARE_OF_UNIQUE_ROWS = 0.9  # and so it is if fewer of its different rows occur only once
MOST_ZERO_ROWS_BY_CHANCE = 0.01  # if more are expected, the embedding is just sparse

CELLS_IN_A_RUN = 40  # consecutive cells of the file, within which their order is tested
ANTIBODIES_TESTED_FOR_ORDER = 10

# Predictions look like real cells if they have this share of the measurements' standard deviation
# in some antibody, and this share of their mean squared correlation between antibodies.
LEAST_SHARE_OF_SPREAD = 0.25
LEAST_SHARE_OF_CORRELATION = 0.25


class UninformativeError(ModelError):
    """An embedding or head says nothing of its cells: it is noise, or its rows are out of order."""


class CollapsedError(UninformativeError):
    """An embedding gives most cells the same row."""


def check_depths(depths: dict[str, Array], rows: Array, ids: Array) -> None:
    """Checks the embedding at each depth, or layer, of a model that we ran ourselves."""
    for name, values in depths.items():
        check_embedding(name, values, rows, ids)


def check_embedding(name: str, values: Array, rows: Array, ids: Array) -> None:
    """Requires that an embedding is finite, and has not collapsed to one point.

    Either fault would be reported as information that the model loses.
    """
    is_finite = [np.isfinite(block).all(axis=1) for block in read_in_blocks(values, rows)]
    broken_rows = rows[~np.concatenate(is_finite)]
    if len(broken_rows):
        raise StudyError(
            f"The embedding {name!r} is missing, NaN or infinite for {len(broken_rows):,} cells, "
            f"such as {quote_all(ids[broken_rows[:3]])}. "
            "Embed every cell under its own id, or take those out of the data."
        )

    step = len(rows) // CELLS_CHECKED_FOR_COLLAPSE + 1
    is_median_row = mark_median_rows(values[rows[::step]])
    if np.mean(is_median_row) > 0.5:
        raise CollapsedError(
            f"The embedding {name!r} has collapsed: most cells have one row. "
            "Check how it was saved."
        )


def is_constant(values: Array) -> bool:
    """Says whether an embedding gives all cells the same row, judging by a subsample."""
    step = len(values) // CELLS_CHECKED_FOR_CONSTANCY + 1
    subsampled = values[::step]
    finite = subsampled[np.isfinite(subsampled).all(axis=1)]
    return len(finite) > 0 and bool(mark_median_rows(finite).all())


def check_stored_embedding(
    name: str, values: Array, rows: Array, ids: Array, sample: MeasuredSample, is_by_position: bool
) -> None:
    """Checks an embedding that was made elsewhere, as one in `obsm` or in a file was.

    Such a one may also lack some cells, have its rows in another order, or hold the antibodies
    that it is to predict. `is_by_position` says that it came without cell ids, so that only their
    order ties its rows to the cells.
    """
    check_embedding(name, values, rows, ids)
    _require_no_placeholders(name, values, rows, ids)

    sampled_embedding = np.asarray(values[sample.rows], np.float32)
    _require_rows_in_order(name, sampled_embedding, sample, is_by_position)

    # An honest model may give a target exactly if that was computed from the RNA.
    if not sample.panel.kind.may_come_from_rna:
        _require_no_antibodies(name, sampled_embedding, sample)


def _require_no_placeholders(name: str, values: Array, rows: Array, ids: Array) -> None:
    """Refuses an embedding in which some cells were never filled in.

    Where all other cells have rows of their own, a row of zeros, or one that many cells share,
    stands for a missing one.
    """
    # Equal rows are found by a randomly weighted sum, which is 0 for a row of zeros.
    weights = np.random.default_rng(0).uniform(1, 2, values.shape[1])
    checksums = np.concatenate(
        [(block * weights).sum(axis=1) for block in read_in_blocks(values, rows)]
    )
    _, row_codes, occurrences = np.unique(checksums, return_inverse=True, return_counts=True)

    is_shared = occurrences[row_codes] >= max(FEWEST_PLACEHOLDER_CELLS, len(rows) / 1000)
    is_placeholder = (checksums == 0) | is_shared
    if not is_placeholder.any():
        return

    # The number of rows of zeros that would occur if the columns were 0 independently.
    nonzero_rows = subsample(rows[checksums != 0], MOST_CELLS_CHECKED)
    zero_shares = (values[nonzero_rows] == 0).mean(axis=0)
    is_sparse = zero_shares.prod() * len(rows) > MOST_ZERO_ROWS_BY_CHANCE

    are_placeholders_alike = len(np.unique(checksums[is_placeholder])) <= MOST_PLACEHOLDER_ROWS
    are_others_unique = (occurrences == 1).mean() > LEAST_SHARE_OF_UNIQUE_ROWS
    if are_placeholders_alike and are_others_unique and not is_sparse:
        raise StudyError(
            f"The embedding {name!r} is missing for {is_placeholder.sum():,} cells, such as "
            f"{quote_all(ids[rows[is_placeholder][:3]])}: their rows are all 0 or all the same. "
            "Embed every cell under its own id, or take those out of the data."
        )


def _require_rows_in_order(
    name: str, embedding: Array, sample: MeasuredSample, is_by_position: bool
) -> None:
    """Requires that the sample's embedding predicts something of its RNA or antibodies."""
    if is_by_position:
        # Rows that are sorted in one way and cells that are sorted in another can agree over the
        # whole file. They do not within a short run of it, so cells are compared within those.
        ranks_in_file = np.argsort(np.argsort(sample.rows))
        runs = ranks_in_file // CELLS_IN_A_RUN
        _, batches = np.unique(np.c_[sample.donors, runs], axis=0, return_inverse=True)
        batches = batches.ravel()
        advice = "Give each row's cell id: in model.ids for a file, or as the index of a DataFrame."
    else:
        batches = sample.donors
        advice = "Store each cell's row under its own id."

    donors = describe_uninformative_donors(embedding, sample.components, batches, sample)
    if donors:
        raise UninformativeError(
            f"Within {donors}, the embedding {name!r} says nothing of its cells' RNA or "
            "antibodies. Unless it is all but noise, its rows are in another order than the "
            f"cells. {advice}"
        )


def _require_no_antibodies(name: str, embedding: Array, sample: MeasuredSample) -> None:
    """Refuses an embedding of the sample that was made from the measured antibodies."""
    leaked_names = find_antibodies_in_embedding(embedding, sample)
    if leaked_names:
        raise StudyError(
            f"The embedding {name!r} gives the measured {quote_all(leaked_names, 4)} more exactly "
            "than counting allows, so it was made from the antibodies. "
            "Embed the cells from their RNA alone."
        )
    if is_function_of_panel(embedding, sample.panel):
        raise StudyError(
            f"The embedding {name!r} is, at least in part, a function of the measured panel, so "
            "it was made from the antibodies. Embed the cells from their RNA alone."
        )


def check_head(description: str, head: Predictions, sample: MeasuredSample) -> None:
    """Refuses predictions that are too exact to be honest, or whose rows are out of order.

    The sample must hold only test cells, whose antibodies the head may not have seen. The
    `description` names the predictions in a message, as in "the model's predictions".
    """
    predicted = head.panel[sample.rows]
    is_checked = (head.columns >= 0) & np.isfinite(predicted).all(axis=0)
    outputs = np.flatnonzero(is_checked)
    predicted = predicted[:, outputs]
    panel_columns = head.columns[outputs]
    measured = sample.panel.values[:, panel_columns]

    if len(outputs) and not head.is_scaled:
        # Whatever its scale, a head that has seen the answers ranks the cells too exactly.
        predicted = _match_quantiles_by_column(predicted, measured)

    if not sample.panel.kind.may_come_from_rna:
        squared_errors = np.square(predicted - measured)
        leaked_names = find_antibodies_below_noise(squared_errors, panel_columns, sample)
        if leaked_names:
            raise StudyError(
                f"{description[0].upper()}{description[1:]} match the measured "
                f"{quote_all(leaked_names, 4)} more closely than counting noise allows, so the "
                "head has seen these cells' antibodies. Give predictions for cells that it was "
                "not trained on, and name those under [split], or predict each cell from a fit "
                "that left it out."
            )

    # A head that says the same of all cells, or only noise, is poor but honest, and gets its poor
    # score. Shuffled rows differ from those in that they look like real cells.
    if not _looks_like_real_cells(predicted, measured, sample.donors):
        return

    first_antibodies = fill_with_column_means(measured)[:, :ANTIBODIES_TESTED_FOR_ORDER]
    measurements = np.c_[sample.components, first_antibodies]
    donors = describe_uninformative_donors(predicted, measurements, sample.donors, sample)
    if donors:
        raise UninformativeError(
            f"Within {donors}, {description} say nothing of their cells' RNA or antibodies. "
            "Their rows are probably in another order than the cells. "
            "Store each cell's row under its own id."
        )


def _match_quantiles_by_column(predicted: Array, measured: Array) -> Array:
    """Replaces each prediction by the measured value that has the same rank in its column."""
    matched_columns = map(match_quantiles, predicted.T, fill_with_column_means(measured).T)
    return np.transpose(list(matched_columns))


def _looks_like_real_cells(predicted: Array, measured: Array, donors: Array) -> bool:
    """Says whether the predictions vary and correlate within donors much as measurements do."""
    measured = centre_within(fill_with_column_means(measured), donors)
    predicted = centre_within(fill_with_column_means(predicted), donors)

    predicted_correlation = _compute_mean_squared_correlation(predicted, donors)
    measured_correlation = _compute_mean_squared_correlation(measured, donors)
    is_correlated = predicted_correlation >= LEAST_SHARE_OF_CORRELATION * measured_correlation

    is_varying = predicted.std(axis=0) > LEAST_SHARE_OF_SPREAD * measured.std(axis=0)
    return bool(is_varying.any()) and is_correlated


def _compute_mean_squared_correlation(table: Array, batches: Array) -> float:
    """Gives the mean squared correlation between two columns, less what chance would give.

    In a wide panel, chance accounts for much of it. The table is centred within the `batches`.
    """
    unit_columns = table / np.maximum(np.linalg.norm(table, axis=0), 1e-30)
    column_pairs = np.triu_indices(table.shape[1], k=1)
    squared_correlations = np.square(unit_columns.T @ unit_columns)[column_pairs]
    if not len(squared_correlations):
        return 0.0

    degrees_of_freedom = max(len(table) - len(np.unique(batches)), 1)
    return float(squared_correlations.mean() - 1 / degrees_of_freedom)
