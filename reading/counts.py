"""Which of a modality's matrices holds its counts."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from ..study.errors import StudyError, listed
from .matrices import Matrix

ABOVE_ANY_LOG = 21  # log2 of a million is 20
CELLS_COMPARED = 200
COUNTS_LAYER = re.compile(r"layers/(raw_?)?(counts?|umis?|raw)")
NO_COUNTS_LAYER = re.compile(r"bin(ned|s|ary|ari[sz]ed)?(?![a-z])|rank|token|unspliced|ambiguous|nascent|intron", re.I)
MODEL_OUTPUT = re.compile(
    r"layers/.*(scvi|scanvi|totalvi|denois|imput|magic|alra|saver|dca|foregr|pred|recon|expect|smooth)", re.I
)


def not_whole(block: Any) -> np.ndarray:
    """For each row of a CSR block, whether a value is no count. NaN is a missing count."""
    values = block.data
    return _any_in_row(block, (values != np.abs(np.rint(values))) & ~np.isnan(values) | np.isinf(values))


def not_proportional(block: Any) -> np.ndarray:
    """For each row, whether it is not counts times some factor. Ranks survive a factor, but not a log."""
    invalid = _any_in_row(block, ~(block.data > 0) | np.isinf(block.data))
    wrong = not_whole(block) & ~invalid
    # The smallest value of a row stands for a count of 1, or rarely of a few.
    for smallest_count in range(1, 11):
        if not wrong.any():
            break
        rows = block[np.flatnonzero(wrong)]
        unit = np.minimum.reduceat(rows.data, rows.indptr[:-1]) / smallest_count
        counts = rows.data / np.repeat(unit, np.diff(rows.indptr))
        wrong[wrong] = _any_in_row(rows, np.abs(counts - counts.round()) > 1e-3 + 1e-6 * counts)
    return wrong | invalid


def not_corrected(block: Any) -> np.ndarray:
    """For each row, whether it is not counts less an estimate of ambient molecules, as SoupX and scAR leave them."""
    is_fractional = not_whole(block)
    if _any_in_row(block, block.data > ABOVE_ANY_LOG)[is_fractional].sum() < 0.1 * is_fractional.sum():
        return is_fractional
    return _any_in_row(block, (block.data < 0) | np.isinf(block.data))


def _any_in_row(block: Any, flags: np.ndarray) -> np.ndarray:
    found = np.zeros(block.shape[0], bool)
    found[np.searchsorted(block.indptr, np.flatnonzero(flags), "right") - 1] = True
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
    for base in (np.e, 2):
        counts = theirs.copy()
        counts.data = np.expm1(theirs.data.astype(np.float64) * np.log(base))
        if not not_proportional(counts).any():
            shares = [table / np.maximum(table.sum(1), 1e-30)[:, None] for table in (ours, counts)]
            return bool(abs(shares[0] - shares[1]).sum(1).mean() > 0.02)
    return False


def is_scaled(matrix: Matrix) -> bool:
    return any((block.data < 0).any() for block in islice(matrix.blocks(), 1))


def _is_smooth(matrix: Matrix) -> bool:
    block = next(matrix.blocks(), None)
    return block is not None and bool((block.data > 0).sum() == np.prod(block.shape) and not_whole(block).any())


def _first_without_fault(
    matrices: dict[str, Matrix], wrong: Callable[[Any], np.ndarray], fix: str
) -> tuple[str | None, str]:
    named = [name for name in matrices if COUNTS_LAYER.fullmatch(name.lower())]
    likely = [name for name in (*named, "X", "raw") if name in matrices]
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
