"""The scale of each cell's RNA, and the way back from it to counts.

A file may join studies that were saved differently, so each cell is checked. Counts are whole numbers. After
normalising, a cell's values are therefore multiples of one *unit*, the value of a single count, and so are its logs
once they are undone. Most cells show that exactly. Where rounding or a correction for ambient RNA has blurred the
multiples, the cells of a batch decide together.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array, thinned
from .counts import ABOVE_ANY_LOG, LOG_BASES, find_units, not_whole, undo_log, without_log

NO_LOG = 0
BASES = (NO_LOG, *LOG_BASES)
CELLS_AT_A_GLANCE = 32
UNIT_QUANTILES = (0, 0.02, 0.05, 0.1, 0.2, 0.35)  # of a cell's values; one of them is likely to be a single count
HIGHEST_MULTIPLE = 12  # rounding blurs the higher ones
NEAR_FIT, GOOD_FIT, CLEAR_FIT = 0.25, 0.5, 0.8  # exact multiples have 1, and any numbers 0
SMALLEST_BATCH = 30  # smaller ones decide as one
STRAYS = 0.02  # of a batch's cells, which are taken to be on the scale of the rest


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
        return cls(np.full(cells, Form.UNKNOWN, np.int8), np.zeros(cells), np.ones(cells, np.float32))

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
    for base in BASES * 2:  # again, for a scale that so few cells have that the first glance missed it
        glance = without_log(block[thinned(untold, CELLS_AT_A_GLANCE)], base)
        if np.isnan(find_units(glance)).all():
            continue
        units = find_units(without_log(block[untold], base))
        is_exact = np.isfinite(units)
        scales.assign(rows[untold[is_exact]], Form.LOGGED if base else Form.NORMALISED, base, units[is_exact])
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
    return _Blurred(units, fits, _fit_multiples(values, np.ones(1))[1], float(share_of_ones), values[-1])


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
        is_logged = seems_logged & (fits[:, best] > CLEAR_FIT) & _is_clear(fits[:, best], seems_logged)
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
        scales.assign(rows[linear], Form.FRACTIONS if linear.sum() >= STRAYS * len(exact_bases) else Form.NEAR_COUNTS)


def _is_clear(fits: Array, is_chosen: Array) -> bool:
    """Whether cells that were chosen for their fit are too many, and fit too well, for that to be chance."""
    return bool(is_chosen.mean() > 2 * STRAYS and np.median(fits[is_chosen]) > CLEAR_FIT)
