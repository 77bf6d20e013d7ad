"""Which of a modality's matrices holds its counts."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..study.errors import StudyError, listed
from .matrices import Matrix

ABOVE_ANY_LOG = 21  # log2 of a million is 20
CELLS_COMPARED = 200
LOG_BASES = (np.e, 2, 10)
ROUNDING = 3e-6  # of a value that was stored as a log in float32
HIGHEST_MEAN = 1e4  # of the counts of a cell; any values are multiples of a small enough one
COUNTS_LAYER = re.compile(r"layers/(raw_?)?(counts?|umis?|raw)")
NO_COUNTS_LAYER = re.compile(r"bin(ned|s|ary|ari[sz]ed)?(?![a-z])|rank|token|unspliced|ambiguous|nascent|intron", re.I)
MODEL_OUTPUT = re.compile(
    r"layers/.*(scvi|scanvi|totalvi|denois|imput|magic|alra|saver|dca|foregr|pred|recon|expect|smooth"
    r"|(?<!un)integrated|combat|mnn|scanorama|batch.?correct)",
    re.IGNORECASE,
)


def not_whole(block: Any) -> np.ndarray:
    """For each row of a CSR block, whether a value is no count. NaN is a missing count."""
    values = block.data
    rounded = np.rint(values)
    return _any_in_row(block, (values != np.abs(rounded, out=rounded)) & ~np.isnan(values) | np.isinf(values))


def not_proportional(block: Any) -> np.ndarray:
    """For each row, whether it is not counts times some factor. Ranks survive a factor, but not a log."""
    is_wrong = not_whole(block) | _any_in_row(block, np.isnan(block.data))
    return is_wrong & np.isnan(find_units(block)) if is_wrong.any() else is_wrong


@np.errstate(over="ignore", invalid="ignore")  # values that were no logs become huge, and then have no unit
def find_units(block: Any) -> np.ndarray:
    """For each row, the value that stands for one count; NaN if none does."""
    is_open = (np.diff(block.indptr) > 0) & ~_any_in_row(block, ~((block.data > 0) & (block.data < np.inf)))
    factors = np.full(block.shape[0], np.nan, np.float32)
    # The smallest value of a row stands for a count of 1, or rarely of a few.
    for smallest_count in range(1, 11):
        if not is_open.any():
            break
        rows = block if is_open.all() else block[np.flatnonzero(is_open)]
        tried = np.minimum.reduceat(rows.data, rows.indptr[:-1]) / smallest_count
        counts = rows.data / np.repeat(tried, np.diff(rows.indptr))
        is_too_fine = np.add.reduceat(counts, rows.indptr[:-1]) > HIGHEST_MEAN * np.diff(rows.indptr)
        misses = np.rint(counts)
        misses -= counts
        counts *= ROUNDING
        is_wrong = is_too_fine | _any_in_row(rows, np.abs(misses, out=misses) - counts > 1e-3)
        factors[is_open] = np.where(is_wrong, np.nan, tried)
        is_open[is_open] = is_wrong
    return factors


def without_log(block: Any, base: float) -> Any:
    return csr_array((undo_log(block.data, base), block.indices, block.indptr), block.shape)


def undo_log(values: np.ndarray, base: float) -> np.ndarray:
    """Undoes log(1 + x). A base of 0 stands for values that are no logs."""
    with np.errstate(over="ignore"):  # which only values that are no logs do
        return np.expm1(values * values.dtype.type(np.log(base))) if base else values


def not_corrected(block: Any) -> np.ndarray:
    """For each row, whether it is not counts less an estimate of ambient molecules, as SoupX and scAR leave them."""
    is_fractional = not_whole(block)
    if _any_in_row(block, block.data > ABOVE_ANY_LOG)[is_fractional].sum() < 0.1 * is_fractional.sum():
        return is_fractional
    return _any_in_row(block, (block.data < 0) | np.isinf(block.data))


def _any_in_row(block: Any, flags: np.ndarray) -> np.ndarray:
    found, has_values = np.zeros(block.shape[0], bool), np.diff(block.indptr) > 0
    if flags.any():
        found[has_values] = np.logical_or.reduceat(flags, block.indptr[:-1][has_values])
    return found


def find_counts(matrices: dict[str, Matrix], wrong: Callable[[Any], np.ndarray], fix: str) -> tuple[str | None, str]:
    """The name of the matrix in which every cell has counts, or None and what is wrong with each.

    `fix` tells how to choose among several; it has a place for a name.
    """
    place, fault = _first_without_fault(matrices, wrong, fix)
    place = place or _first_without_fault(matrices, not_corrected, fix)[0]
    return place, "" if place else fault


def measured(matrices: dict[str, Matrix], are_genes: bool) -> dict[str, Matrix]:
    """Less what a model has made, which would be held against that model. Measured genes have zeros."""
    kept = {name: matrix for name, matrix in matrices.items() if not MODEL_OUTPUT.match(name)}
    return {name: matrix for name, matrix in kept.items() if not (are_genes and _is_smooth(matrix))}


def without_false_counts(matrices: dict[str, Matrix]) -> dict[str, Matrix]:
    """Less the layers of whole numbers that are something else, such as scGPT's bins or unspliced reads."""
    others = [name for name in matrices if name.startswith("layers/") and not COUNTS_LAYER.fullmatch(name.lower())]
    false = [
        name for name in others if NO_COUNTS_LAYER.search(name) or _contradicts_logs(matrices[name], matrices.get("X"))
    ]
    return {name: matrix for name, matrix in matrices.items() if name not in false} or matrices


def _contradicts_logs(layer: Matrix, logs: Matrix | None) -> bool:
    """Whether X is plainly the log of some counts, and the layer holds other whole numbers."""
    ours, theirs = (next(matrix.blocks(), None) if matrix else None for matrix in (layer, logs))
    if ours is None or theirs is None or not_whole(ours).any() or theirs.max() > ABOVE_ANY_LOG:
        return False
    ours, theirs = ours[:CELLS_COMPARED], theirs[:CELLS_COMPARED]
    if not not_whole(theirs).any():
        return False
    for base in LOG_BASES:
        counts = without_log(theirs, base)
        if not not_proportional(counts).any():
            shares = [table / np.maximum(table.sum(1), 1e-30)[:, None] for table in (ours, counts)]
            return bool(abs(shares[0] - shares[1]).sum(1).mean() > 0.02)
    return False


def _is_smooth(matrix: Matrix) -> bool:
    block = next(matrix.blocks(), None)
    return block is not None and bool((block.data > 0).sum() == np.prod(block.shape) and not_whole(block).any())


def likely_places(matrices: dict[str, Matrix]) -> list[str]:
    """Where counts usually are, the likeliest first."""
    named = [name for name in matrices if COUNTS_LAYER.fullmatch(name.lower())]
    return [name for name in (*named, "X", "raw") if name in matrices]


def _first_without_fault(
    matrices: dict[str, Matrix], wrong: Callable[[Any], np.ndarray], fix: str
) -> tuple[str | None, str]:
    likely = likely_places(matrices)
    faults = []
    for names in (*([name] for name in likely), [name for name in matrices if name not in likely]):
        found = {name: _fault(matrices[name], wrong) for name in names}
        valid = [name for name, fault in found.items() if not fault]
        if len(valid) > 1:
            raise StudyError(f"Counts could be in {listed(valid)}. {fix.format(valid[0])}")
        if valid:
            return valid[0], ""
        faults += [f"{name} {fault}" for name, fault in found.items()]
    return None, "; ".join(faults) or "there is no matrix"


def _fault(matrix: Matrix, wrong: Callable[[Any], np.ndarray]) -> str:
    start = 0
    for block in matrix.blocks():
        if (rows := np.flatnonzero(wrong(block))).size:
            share = f"{len(rows):,} of the first {start + block.shape[0]:,} cells"
            return f"is logged, scaled or otherwise not counts in {share}, from row {start + rows[0]}"
        start += block.shape[0]
    return ""
