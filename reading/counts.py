"""Which matrix holds the counts, the scale of each cell's RNA, and the way back from that scale to counts.

A file may join studies that were saved differently, so each cell is checked. Counts are whole numbers. After
normalising, a cell's values are therefore multiples of one *unit*, the value of a single count, and so are its logs
once they are undone. Most cells show that exactly. Where rounding or a correction for ambient RNA has blurred the
multiples, the cells of a batch decide together.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array, subsample
from ..study.errors import StudyError, quote_all
from .matrices import Matrix

ABOVE_ANY_LOG = 21  # log2 of a million is 20
CELLS_COMPARED = 200
LOG_BASES = (np.e, 2, 10)
ROUNDING = 3e-6  # of a value that was stored as a log in float32
HIGHEST_MEAN = 1e4  # of the counts of a cell; any values are multiples of a small enough one
COUNTS_LAYER = re.compile(r"layers/(raw_?)?(counts?|umis?|raw)")
NO_COUNTS_LAYER = re.compile(
    r"bin(ned|s|ary|ari[sz]ed)?(?![a-z])|rank|token|unspliced|ambiguous|nascent|intron", re.I
)
MODEL_OUTPUT = re.compile(
    r"layers/.*(scvi|scanvi|totalvi|denois|imput|magic|alra|saver|dca|foregr|pred|recon|expect|smooth"
    r"|(?<!un)integrated|combat|mnn|scanorama|batch.?correct)",
    re.IGNORECASE,
)

NO_LOG = 0
BASES = (NO_LOG, *LOG_BASES)
CELLS_AT_A_GLANCE = 32
UNIT_QUANTILES = (
    0,
    0.02,
    0.05,
    0.1,
    0.2,
    0.35,
)  # of a cell's values; one of them is likely to be a single count
HIGHEST_MULTIPLE = 12  # rounding blurs the higher ones
NEAR_FIT, GOOD_FIT, CLEAR_FIT = 0.25, 0.5, 0.8  # exact multiples have 1, and any numbers 0
SMALLEST_BATCH = 30  # smaller ones decide as one
STRAYS = 0.02  # of a batch's cells, which are taken to be on the scale of the rest


def find_counts(
    matrices: dict[str, Matrix], wrong: Callable[[Any], np.ndarray], fix: str
) -> tuple[str | None, str]:
    """The name of the matrix in which every cell has counts, or None and what is wrong with each.

    `fix` tells how to choose among several; it has a place for a name.
    """
    place, fault = _first_without_fault(matrices, wrong, fix)
    place = place or _first_without_fault(matrices, not_corrected, fix)[0]
    return place, "" if place else fault


def drop_model_outputs(matrices: dict[str, Matrix], are_genes: bool) -> dict[str, Matrix]:
    """Less what a model has made, which would be held against that model. Measured genes have zeros."""
    kept = {name: matrix for name, matrix in matrices.items() if not MODEL_OUTPUT.match(name)}
    return {name: matrix for name, matrix in kept.items() if not (are_genes and _is_smooth(matrix))}


def drop_false_counts(matrices: dict[str, Matrix]) -> dict[str, Matrix]:
    """Less the layers of whole numbers that are something else, such as scGPT's bins or unspliced reads."""
    others = [
        name
        for name in matrices
        if name.startswith("layers/") and not COUNTS_LAYER.fullmatch(name.lower())
    ]
    false = [
        name
        for name in others
        if NO_COUNTS_LAYER.search(name) or _contradicts_logs(matrices[name], matrices.get("X"))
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
    return block is not None and bool(
        (block.data > 0).sum() == np.prod(block.shape) and not_whole(block).any()
    )


def list_likely_places(matrices: dict[str, Matrix]) -> list[str]:
    """Where counts usually are, the likeliest first."""
    named = [name for name in matrices if COUNTS_LAYER.fullmatch(name.lower())]
    return [name for name in (*named, "X", "raw") if name in matrices]


def _first_without_fault(
    matrices: dict[str, Matrix], wrong: Callable[[Any], np.ndarray], fix: str
) -> tuple[str | None, str]:
    likely = list_likely_places(matrices)
    faults = []
    for names in (*([name] for name in likely), [name for name in matrices if name not in likely]):
        found = {name: _fault(matrices[name], wrong) for name in names}
        valid = [name for name, fault in found.items() if not fault]
        if len(valid) > 1:
            raise StudyError(f"Counts could be in {quote_all(valid)}. {fix.format(valid[0])}")
        if valid:
            return valid[0], ""
        faults += [f"{name} {fault}" for name, fault in found.items()]
    return None, "; ".join(faults) or "there is no matrix"


def _fault(matrix: Matrix, wrong: Callable[[Any], np.ndarray]) -> str:
    start = 0
    for block in matrix.blocks():
        if (rows := np.flatnonzero(wrong(block))).size:
            share = f"{len(rows):,} of the first {start + block.shape[0]:,} cells"
            return (
                f"is logged, scaled or otherwise not counts in {share}, from row {start + rows[0]}"
            )
        start += block.shape[0]
    return ""


class Form(IntEnum):
    """What a cell's values are. Of several matrices, the one with the lower form is the better source."""

    EMPTY = 0
    COUNTS = 1
    NORMALISED = 2
    NEAR_COUNTS = 3  # as a correction for ambient RNA leaves them
    LOGGED = 4
    ROUGHLY_LOGGED = 5  # the logs were rounded, or are those of corrected counts
    FRACTIONS = 6  # in proportion to expression, but no multiples of a molecule, as TPM
    UNKNOWN = 7
    NEGATIVE = 8  # scaled, or corrected for batches


@dataclass(frozen=True)
class Scales:
    """For each cell: its form, the base of its logs, and the value that stands for one count once those are undone."""

    forms: Array
    bases: Array
    units: Array

    @classmethod
    def unknown(cls, cells: int) -> Self:
        return cls(
            np.full(cells, Form.UNKNOWN, np.int8), np.zeros(cells), np.ones(cells, np.float32)
        )

    def assign(self, rows: Any, form: Any, base: Any = NO_LOG, units: Any = 1) -> None:
        self.forms[rows], self.bases[rows], self.units[rows] = form, base, units

    def to_counts(self, block: Any, rows: slice) -> Any:
        """Works a CSR block of these `rows` back to counts. Counts and values that are near them stay as they are."""
        lengths, forms = np.diff(block.indptr), self.forms[rows]
        is_converted = np.isin(forms, [Form.NORMALISED, Form.LOGGED, Form.ROUGHLY_LOGGED])
        if not is_converted.any():
            return block
        values = block.data.copy()
        for base in np.unique(self.bases[rows][is_converted]):
            has_base = is_converted & (self.bases[rows] == base)
            entries = slice(None) if has_base.all() else np.repeat(has_base, lengths)
            units = np.repeat(self.units[rows][has_base], lengths[has_base])
            values[entries] = np.rint(undo_log(values[entries], base) / units)
        counts = csr_array((values, block.indices, block.indptr), block.shape)
        counts.eliminate_zeros()
        return counts


class _Blurred(NamedTuple):
    """A cell whose values are no exact multiples. For each of the BASES: its likeliest unit, and how well that fits."""

    units: list[float]
    fits: list[float]
    fit_as_counts: float  # with a unit of 1
    share_of_ones: float
    highest: float


def find_scales(blocks: Iterator[Any], batches: Array) -> Scales:
    """Finds the scales of a matrix from its CSR `blocks`. `batches` has a code for each cell."""
    scales, blurred, start = Scales.unknown(len(batches)), {}, 0
    for block in blocks:
        rows = np.arange(start, start + block.shape[0])
        _assign_exact(scales, rows, block)
        for row in np.flatnonzero(scales.forms[rows] == Form.UNKNOWN):
            blurred[start + row] = _describe(block.data[block.indptr[row] : block.indptr[row + 1]])
        start += block.shape[0]

    batches = np.where(np.bincount(batches)[batches] < SMALLEST_BATCH, -1, batches)
    is_blurred = scales.forms == Form.UNKNOWN
    for batch in np.unique(batches[is_blurred]):
        rows = np.flatnonzero(is_blurred & (batches == batch))
        exact_bases = scales.bases[~is_blurred & (batches == batch)]
        _assign_blurred(scales, rows, [blurred[row] for row in rows], exact_bases)
    return scales


def _assign_exact(scales: Scales, rows: Array, block: Any) -> None:
    is_whole = ~not_whole(block)
    scales.assign(rows[is_whole], Form.COUNTS)
    is_empty = np.diff(block.indptr) == 0
    scales.assign(rows[is_empty], Form.EMPTY)
    if is_whole.all():
        return

    is_negative = np.zeros(len(rows), bool)
    is_negative[~is_empty] = np.minimum.reduceat(block.data, block.indptr[:-1][~is_empty]) < 0
    scales.assign(rows[is_negative], Form.NEGATIVE)

    # A whole row may be normalised too, as a cell of 2,500 counts is whole per 10,000.
    whole = np.flatnonzero(is_whole & ~is_empty)
    units = find_units(block[whole])
    scales.assign(rows[whole[units > 1]], Form.NORMALISED, NO_LOG, units[units > 1])

    untold = np.flatnonzero(~is_whole & ~is_negative)
    for base in (
        BASES * 2
    ):  # again, for a scale that so few cells have that the first glance missed it
        glance = without_log(block[subsample(untold, CELLS_AT_A_GLANCE)], base)
        if np.isnan(find_units(glance)).all():
            continue
        units = find_units(without_log(block[untold], base))
        is_exact = np.isfinite(units)
        scales.assign(
            rows[untold[is_exact]], Form.LOGGED if base else Form.NORMALISED, base, units[is_exact]
        )
        untold = untold[~is_exact]


def _describe(values: Array) -> _Blurred:
    values = np.sort(values).astype(np.float64)
    candidates = (np.array(UNIT_QUANTILES) * len(values)).astype(int)
    units, fits = [], []
    for base in BASES:
        linear = undo_log(values.clip(max=ABOVE_ANY_LOG) if base else values, base)
        unit, fit = _fit_multiples(linear, np.unique(linear[candidates]))
        units.append(unit)
        fits.append(0 if base and values[-1] > ABOVE_ANY_LOG else fit)
    share_of_ones = np.mean((values > 0.5) & (values <= 1))
    return _Blurred(
        units, fits, _fit_multiples(values, np.ones(1))[1], float(share_of_ones), values[-1]
    )


def _fit_multiples(values: Array, units: Array) -> tuple[float, float]:
    """Chooses the unit of which most values are nearly multiples, by the mean cosine of their phase (Rayleigh's test).

    The fit leaves out the first multiple, where the values that gave the unit lie anyway. It is 0 unless some lie at
    the second, since a wrong base can put the few commonest values on any whole numbers by chance.
    """
    multiples = values / units[:, None]
    is_low = (multiples > 0.5) & (multiples < HIGHEST_MULTIPLE + 0.5)
    cosines = np.cos(2 * np.pi * np.where(is_low, multiples, 0.25))

    # Half of the true unit fits the even multiples as well as the true one does, so the odd ones must fit too.
    is_odd = np.rint(multiples) % 2 == 1
    best = np.minimum((cosines * is_odd).sum(1), (cosines * ~is_odd).sum(1)).argmax()
    is_higher = is_low[best] & (multiples[best] > 1.25)
    has_twos = (np.abs(multiples[best] - 2) < 0.15).any()
    fit = float(cosines[best, is_higher].mean()) if has_twos else 0.0

    # Where none fits, a middling unit is safest. A trace of a count would turn each molecule into many.
    return float(units[best] if fit > NEAR_FIT else np.median(units)), fit


def _assign_blurred(scales: Scales, rows: Array, cells: list[_Blurred], exact_bases: Array) -> None:
    """Decides for the blurred cells of one batch. `exact_bases` are those of its other cells.

    Logs and counts may share a batch, where no column tells the studies apart.
    """
    units, fits, fits_as_counts, shares_of_ones, highest = map(np.array, zip(*cells, strict=True))
    may_be_logs = highest <= ABOVE_ANY_LOG
    linear_fits = np.maximum(fits[:, 0], fits_as_counts)
    seems_logged = may_be_logs & (fits[:, 1:].max(1) > linear_fits)
    best = 1 + int(fits[seems_logged, 1:].sum(0).argmax())

    has_linear = np.mean(~may_be_logs) >= 0.1 or _is_clear(linear_fits, ~seems_logged)
    if has_linear:
        is_logged = (
            seems_logged & (fits[:, best] > CLEAR_FIT) & _is_clear(fits[:, best], seems_logged)
        )
    elif np.median(fits[:, best]) > GOOD_FIT:
        is_logged = may_be_logs
    elif len(rows) < STRAYS * len(exact_bases):
        best = BASES.index(np.sort(exact_bases)[len(exact_bases) // 2])
        is_logged = may_be_logs & (best > 0)
    else:
        return
    scales.assign(rows[is_logged], Form.ROUGHLY_LOGGED, BASES[best], units[is_logged, best])

    linear = ~is_logged
    if not linear.any():
        return
    if max(np.median(fits_as_counts[linear]), np.median(shares_of_ones[linear])) > NEAR_FIT:
        scales.assign(rows[linear], Form.NEAR_COUNTS)
    elif np.median(fits[linear, 0]) > GOOD_FIT:
        scales.assign(rows[linear], Form.NORMALISED, NO_LOG, units[linear, 0])
    else:
        scales.assign(
            rows[linear],
            Form.FRACTIONS if linear.sum() >= STRAYS * len(exact_bases) else Form.NEAR_COUNTS,
        )


def _is_clear(fits: Array, is_chosen: Array) -> bool:
    """Whether cells that were chosen for their fit are too many, and fit too well, for that to be chance."""
    return bool(is_chosen.mean() > 2 * STRAYS and np.median(fits[is_chosen]) > CLEAR_FIT)


def not_whole(block: Any) -> np.ndarray:
    """For each row of a CSR block, whether a value is no count. NaN is a missing count."""
    values = block.data
    rounded = np.rint(values)
    return _any_in_row(
        block, (values != np.abs(rounded, out=rounded)) & ~np.isnan(values) | np.isinf(values)
    )


def not_proportional(block: Any) -> np.ndarray:
    """For each row, whether it is not counts times some factor. Ranks survive a factor, but not a log."""
    is_wrong = not_whole(block) | _any_in_row(block, np.isnan(block.data))
    return is_wrong & np.isnan(find_units(block)) if is_wrong.any() else is_wrong


def not_corrected(block: Any) -> np.ndarray:
    """For each row, whether it is not counts less an estimate of ambient molecules, as SoupX and scAR leave them."""
    is_fractional = not_whole(block)
    if (
        _any_in_row(block, block.data > ABOVE_ANY_LOG)[is_fractional].sum()
        < 0.1 * is_fractional.sum()
    ):
        return is_fractional
    return _any_in_row(block, (block.data < 0) | np.isinf(block.data))


@np.errstate(
    over="ignore", invalid="ignore"
)  # values that were no logs become huge, and then have no unit
def find_units(block: Any) -> np.ndarray:
    """For each row, the value that stands for one count; NaN if none does."""
    is_open = (np.diff(block.indptr) > 0) & ~_any_in_row(
        block, ~((block.data > 0) & (block.data < np.inf))
    )
    factors = np.full(block.shape[0], np.nan, np.float32)
    # The smallest value of a row stands for a count of 1, or rarely of a few.
    for smallest_count in range(1, 11):
        if not is_open.any():
            break
        rows = block if is_open.all() else block[np.flatnonzero(is_open)]
        tried = np.minimum.reduceat(rows.data, rows.indptr[:-1]) / smallest_count
        counts = rows.data / np.repeat(tried, np.diff(rows.indptr))
        is_too_fine = np.add.reduceat(counts, rows.indptr[:-1]) > HIGHEST_MEAN * np.diff(
            rows.indptr
        )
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


def _any_in_row(block: Any, flags: np.ndarray) -> np.ndarray:
    found, has_values = np.zeros(block.shape[0], bool), np.diff(block.indptr) > 0
    if flags.any():
        found[has_values] = np.logical_or.reduceat(flags, block.indptr[:-1][has_values])
    return found
