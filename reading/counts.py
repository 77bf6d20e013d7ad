"""Tells which of a file's matrices holds counts.

An AnnData often has several versions of its data: in X, in layers and in .raw. Some are counts,
some are normalised, and some were made by a model. This module rules out those that are no
measurement, and has the tests, row by row, of whether values are counts or could be turned back
into them.

A *block* is a CSR array of consecutive cells. A cell's *unit* is the value that stands for a single
count in it: 1 for raw counts, and the cell's size factor after normalising.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..study.errors import StudyError, quote_all
from .matrices import Matrix

# Takes a block, and marks the rows that are not counts in some sense.
RowTest = Callable[[Any], np.ndarray]

LOG_BASES = (np.e, 2, 10)
HIGHEST_LOG = 21  # no logged expression is above this, as log2 of a million is 20

# The names of layers that hold counts, that hold other whole numbers, and that a model has made.
COUNTS_LAYER = re.compile(r"layers/(raw_?)?(counts?|umis?|raw)")
FALSE_COUNTS_LAYER = re.compile(
    r"bin(ned|s|ary|ari[sz]ed)?(?![a-z])|rank|token|unspliced|ambiguous|nascent|intron",
    re.IGNORECASE,
)
MODEL_OUTPUT_LAYER = re.compile(
    r"layers/.*(scvi|scanvi|totalvi|denois|imput|magic|alra|saver|dca|foregr|pred|recon|expect"
    r"|smooth|(?<!un)integrated|combat|mnn|scanorama|batch.?correct)",
    re.IGNORECASE,
)

# For comparing a layer with the counts behind X.
CELLS_COMPARED = 200
LARGEST_PROFILE_DISTANCE = 0.02  # the L1 distance between a cell's shares of counts, on average

# Fractional counts are told from logs if at least this share of their cells exceeds HIGHEST_LOG.
SHARE_ABOVE_LOGS = 0.1

# For finding a cell's unit.
MOST_COUNTS_IN_SMALLEST_VALUE = 10
RELATIVE_TOLERANCE = 3e-6  # the rounding error of a value that was stored as a log in float32
ABSOLUTE_TOLERANCE = 1e-3  # in counts
HIGHEST_MEAN_COUNT = 1e4  # without a limit, any values would be multiples of a small enough unit


def find_counts(
    matrices: dict[str, Matrix], mark_wrong_rows: RowTest, fix: str
) -> tuple[str | None, str]:
    """Finds the matrix in which every cell has counts, or else says what is wrong with each.

    Gives its name and "", or None and the reasons. `mark_wrong_rows` marks the rows that are not
    counts. If no matrix passes that test, one of counts that were corrected for ambient molecules
    will do. `fix` tells the user how to choose among several matrices, with {} for the name of one.
    """
    name, reasons = _find_passing_matrix(matrices, mark_wrong_rows, fix)
    if not name:
        name, _ = _find_passing_matrix(matrices, mark_not_corrected, fix)

    if name:
        return name, ""
    return None, reasons


def list_likely_matrices(matrices: dict[str, Matrix]) -> list[str]:
    """Lists the names of the matrices in which counts are usually kept, the likeliest first."""
    counts_layers = [name for name in matrices if COUNTS_LAYER.fullmatch(name.lower())]
    return [name for name in (*counts_layers, "X", "raw") if name in matrices]


def _find_passing_matrix(
    matrices: dict[str, Matrix], mark_wrong_rows: RowTest, fix: str
) -> tuple[str | None, str]:
    """Tries the likely matrices in turn, and then all others together, as those have no order."""
    likely_names = list_likely_matrices(matrices)
    other_names = [name for name in matrices if name not in likely_names]
    rounds = [[name] for name in likely_names] + [other_names]

    reasons = []
    for names in rounds:
        passing_names = []
        for name in names:
            reason = _describe_wrong_rows(matrices[name], mark_wrong_rows)
            if reason:
                reasons.append(f"{name} {reason}")
            else:
                passing_names.append(name)

        if len(passing_names) > 1:
            advice = fix.format(passing_names[0])
            raise StudyError(f"Counts could be in {quote_all(passing_names)}. {advice}")
        if passing_names:
            return passing_names[0], ""
    return None, "; ".join(reasons) or "there is no matrix"


def _describe_wrong_rows(matrix: Matrix, mark_wrong_rows: RowTest) -> str:
    """Describes the wrong rows of the first block that has any, or gives "" if none has."""
    start = 0
    for block in matrix.read_blocks():
        end = start + block.shape[0]
        wrong_rows = np.flatnonzero(mark_wrong_rows(block))
        if wrong_rows.size:
            share = f"{len(wrong_rows):,} of the first {end:,} cells"
            first_row = start + wrong_rows[0]
            return f"is logged, scaled or otherwise not counts in {share}, from row {first_row}"
        start = end
    return ""


# Matrices that are no measurement.


def drop_model_outputs(matrices: dict[str, Matrix], are_genes: bool) -> dict[str, Matrix]:
    """Drops the matrices that a model has made, against which a model must not be judged.

    They are told by their names. For genes they are also told by having no zeros, which measured
    genes always have.
    """
    measured = {}
    for name, matrix in matrices.items():
        is_model_output = MODEL_OUTPUT_LAYER.match(name) or (are_genes and _is_smoothed(matrix))
        if not is_model_output:
            measured[name] = matrix
    return measured


def _is_smoothed(matrix: Matrix) -> bool:
    """Says whether the values of the first cells are all above zero, and not all whole."""
    block = _read_first_block(matrix)
    if block is None:
        return False

    are_all_positive = (block.data > 0).sum() == np.prod(block.shape)
    return bool(are_all_positive and mark_not_whole(block).any())


def drop_false_counts(matrices: dict[str, Matrix]) -> dict[str, Matrix]:
    """Drops the layers of whole numbers that are something else than the counts.

    scGPT's bins and unspliced reads are such layers. If that would leave no matrix, all are kept.
    """
    kept = {}
    for name, matrix in matrices.items():
        is_in_doubt = name.startswith("layers/") and not COUNTS_LAYER.fullmatch(name.lower())
        is_false = is_in_doubt and (
            FALSE_COUNTS_LAYER.search(name) or _contradicts_logs(matrix, matrices.get("X"))
        )
        if not is_false:
            kept[name] = matrix
    return kept or matrices


def _contradicts_logs(layer: Matrix, x: Matrix | None) -> bool:
    """Says whether X is plainly the log of some counts, and the layer holds other whole numbers."""
    layer_block = _read_first_block(layer)
    x_block = _read_first_block(x) if x else None
    if layer_block is None or x_block is None:
        return False
    if mark_not_whole(layer_block).any() or x_block.max() > HIGHEST_LOG:
        return False

    layer_block = layer_block[:CELLS_COMPARED]
    x_block = x_block[:CELLS_COMPARED]
    if not mark_not_whole(x_block).any():
        return False

    for base in LOG_BASES:
        normalised_counts = undo_log_in_block(x_block, base)
        if not mark_not_proportional(normalised_counts).any():
            differences = _divide_by_totals(layer_block) - _divide_by_totals(normalised_counts)
            mean_distance = abs(differences).sum(1).mean()
            return bool(mean_distance > LARGEST_PROFILE_DISTANCE)
    return False


def _read_first_block(matrix: Matrix) -> Any:
    """Gives None for a matrix without cells."""
    return next(matrix.read_blocks(), None)


def _divide_by_totals(block: Any) -> Any:
    totals = np.maximum(block.sum(1), 1e-30)
    return block / totals[:, None]


# Tests of the rows of a block.


def mark_not_whole(block: Any) -> np.ndarray:
    """Marks the rows that have a fractional, negative or infinite value. NaN is a missing count."""
    values = block.data
    nearest_counts = np.rint(values)
    np.abs(nearest_counts, out=nearest_counts)

    is_wrong = (values != nearest_counts) & ~np.isnan(values)
    is_wrong |= np.isinf(values)
    return _mark_rows_with_any(block, is_wrong)


def mark_not_proportional(block: Any) -> np.ndarray:
    """Marks the rows that are not counts times some factor.

    Counts times a factor are as good as counts to an encoder that ranks a cell's genes, as the
    ranks survive a factor. They do not survive a log if each gene is first divided by its own
    median.
    """
    is_not_counts = mark_not_whole(block) | _mark_rows_with_any(block, np.isnan(block.data))
    if not is_not_counts.any():
        return is_not_counts
    return is_not_counts & np.isnan(find_units(block))


def mark_not_corrected(block: Any) -> np.ndarray:
    """Marks the rows that are not counts, even allowing for a correction for ambient molecules.

    SoupX and scAR subtract an estimate of those molecules, which leaves fractions. Such fractions
    are told from logs by their size, which is judged for the block as a whole.
    """
    is_fractional = mark_not_whole(block)
    is_above_logs = _mark_rows_with_any(block, block.data > HIGHEST_LOG)
    may_be_logs = is_above_logs[is_fractional].sum() < SHARE_ABOVE_LOGS * is_fractional.sum()
    if may_be_logs:
        return is_fractional
    return _mark_rows_with_any(block, (block.data < 0) | np.isinf(block.data))


# Values that were no logs become huge when a log is undone. They overflow here, and get no unit.
@np.errstate(over="ignore", invalid="ignore")
def find_units(block: Any) -> np.ndarray:
    """Finds for each row the value of which all its values are whole multiples, or NaN if none is.

    The smallest value of a row stands for a count of 1, or rarely of a few. So it is divided by 1,
    2 and so on, until that gives a unit that fits.
    """
    has_values = np.diff(block.indptr) > 0
    has_impossible_value = _mark_rows_with_any(block, ~((block.data > 0) & (block.data < np.inf)))
    is_pending = has_values & ~has_impossible_value

    units = np.full(block.shape[0], np.nan, np.float32)
    for smallest_count in range(1, MOST_COUNTS_IN_SMALLEST_VALUE + 1):
        if not is_pending.any():
            break

        pending = block if is_pending.all() else block[np.flatnonzero(is_pending)]
        smallest_values = np.minimum.reduceat(pending.data, pending.indptr[:-1])
        trial_units = smallest_values / smallest_count
        is_wrong = _mark_wrong_units(pending, trial_units)

        units[is_pending] = np.where(is_wrong, np.nan, trial_units)
        is_pending[is_pending] = is_wrong
    return units


def _mark_wrong_units(block: Any, units: np.ndarray) -> np.ndarray:
    """Marks the rows whose values are not whole multiples of their unit. No row may be empty."""
    entries_per_row = np.diff(block.indptr)
    counts = block.data / np.repeat(units, entries_per_row)
    totals = np.add.reduceat(counts, block.indptr[:-1])
    is_unit_too_small = totals > HIGHEST_MEAN_COUNT * entries_per_row

    # These steps work in place, as each array has an item for every entry of the block.
    residuals = np.rint(counts)
    residuals -= counts
    np.abs(residuals, out=residuals)
    rounding_errors = np.multiply(counts, RELATIVE_TOLERANCE, out=counts)

    is_fractional = residuals - rounding_errors > ABSOLUTE_TOLERANCE
    return is_unit_too_small | _mark_rows_with_any(block, is_fractional)


def undo_log_in_block(block: Any, base: float) -> Any:
    """Undoes log(1 + x) in a CSR block. A base of 0 stands for values that are no logs."""
    return csr_array((undo_log(block.data, base), block.indices, block.indptr), block.shape)


def undo_log(values: np.ndarray, base: float) -> np.ndarray:
    """Undoes log(1 + x), keeping the dtype. A base of 0 stands for values that are no logs."""
    if not base:
        return values

    log_of_base = values.dtype.type(np.log(base))
    with np.errstate(over="ignore"):  # only values that were no logs overflow
        return np.expm1(values * log_of_base)


def _mark_rows_with_any(block: Any, is_flagged: np.ndarray) -> np.ndarray:
    """Marks the rows of a block that have a flagged entry, given a flag for each entry."""
    has_flag = np.zeros(block.shape[0], bool)
    if is_flagged.any():
        has_values = np.diff(block.indptr) > 0  # reduceat cannot reduce an empty row
        has_flag[has_values] = np.logical_or.reduceat(is_flagged, block.indptr[:-1][has_values])
    return has_flag
