"""Finds the scale on which each cell's RNA was saved, and the way back from that scale to counts.

A file may join studies that were saved differently, so each cell is checked. Counts are whole
numbers. After normalising, a cell's values are therefore multiples of one *unit*, the value of a
single count, and so are its logs once they are undone. Most cells show that exactly.

In the other cells, rounding or a correction for ambient RNA has *blurred* the multiples. For each
of those we measure how well its values fit each scale, and then the cells of a batch decide
together. A *fit* is 1 for exact multiples of a unit, and about 0 for arbitrary numbers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array, subsample
from .counts import HIGHEST_LOG, LOG_BASES, find_units, mark_not_whole, undo_log, undo_log_in_block

NO_LOG = 0  # the base of values that are no logs
BASES = (NO_LOG, *LOG_BASES)

CELLS_TRIED_FIRST = 32  # a base is tried on a whole block only if it fits one of so many cells

# A blurred cell's candidate units are these quantiles of its values. One is likely a single count.
UNIT_QUANTILES = (0, 0.02, 0.05, 0.1, 0.2, 0.35)
HIGHEST_MULTIPLE = 12  # that counts towards a fit; rounding blurs the higher ones too much

WEAK_FIT = 0.25
GOOD_FIT = 0.5
CLEAR_FIT = 0.8

SMALLEST_BATCH = 30  # in cells; smaller batches are too few to decide anything by themselves
STRAY_SHARE = 0.02  # so small a share of the cells is taken to be on the scale of the rest
LINEAR_SHARE = 0.1  # if so many blurred cells are too high for logs, their batch is not all logged


class Form(IntEnum):
    """What a cell's values are. The lower the form, the better they are as a source of counts."""

    EMPTY = 0
    COUNTS = 1
    NORMALISED = 2  # counts times a factor
    NEAR_COUNTS = 3  # not whole, as a correction for ambient RNA leaves them
    LOGGED = 4
    ROUGHLY_LOGGED = 5  # the logs were rounded, or are those of corrected counts
    FRACTIONS = 6  # in proportion to expression, but no multiples of a molecule, as TPM
    UNKNOWN = 7
    NEGATIVE = 8  # scaled, or corrected for batches


@dataclass(frozen=True)
class Scales:
    """The scale of each cell of a matrix."""

    forms: Array
    bases: Array  # of its logs, or NO_LOG
    units: Array  # the value that stands for one count, once any log is undone

    @classmethod
    def from_cell_count(cls, cell_count: int) -> Self:
        """Makes the scales of so many cells, all of them still unknown."""
        return cls(
            forms=np.full(cell_count, Form.UNKNOWN, np.int8),
            bases=np.zeros(cell_count),
            units=np.ones(cell_count, np.float32),
        )

    def assign(self, rows: Array, form: Form, base: float = NO_LOG, units: Any = 1) -> None:
        self.forms[rows] = form
        self.bases[rows] = base
        self.units[rows] = units

    def recover_counts(self, block: Any, rows: slice) -> Any:
        """Works a CSR block of these `rows` back to counts.

        Cells that are counts or nearly so stay as they are, and so do those that give no counts.
        """
        is_converted = np.isin(
            self.forms[rows], [Form.NORMALISED, Form.LOGGED, Form.ROUGHLY_LOGGED]
        )
        if not is_converted.any():
            return block

        bases = self.bases[rows]
        units = self.units[rows]
        entries_per_row = np.diff(block.indptr)
        values = block.data.copy()
        for base in np.unique(bases[is_converted]):
            has_base = is_converted & (bases == base)
            entries = slice(None) if has_base.all() else np.repeat(has_base, entries_per_row)
            entry_units = np.repeat(units[has_base], entries_per_row[has_base])
            values[entries] = np.rint(undo_log(values[entries], base) / entry_units)

        counts = csr_array((values, block.indices, block.indptr), block.shape)
        counts.eliminate_zeros()
        return counts


class _BlurredCell(NamedTuple):
    """What is known of a cell whose values are no exact multiples on any scale."""

    units: list[float]  # its likeliest unit under each of the BASES
    fits: list[float]  # how well each of those units fits
    fit_as_counts: float  # the fit of a unit of 1, without a log
    share_of_ones: float  # of its values, those in (0.5, 1], where a corrected single count lies
    highest_value: float


def find_scales(blocks: Iterator[Any], batches: Array) -> Scales:
    """Finds the scale of each cell of a matrix from its CSR `blocks`.

    `batches` has an integer code for each cell.
    """
    scales = Scales.from_cell_count(len(batches))
    blurred_cells: dict[int, _BlurredCell] = {}  # by row
    start = 0
    for block in blocks:
        rows = np.arange(start, start + block.shape[0])
        _assign_exact_scales(scales, rows, block)

        for position in np.flatnonzero(scales.forms[rows] == Form.UNKNOWN).tolist():
            entries = slice(block.indptr[position], block.indptr[position + 1])
            blurred_cells[start + position] = _measure_fits(block.data[entries])
        start += block.shape[0]

    # All small batches decide together, as if they were one.
    batch_sizes = np.bincount(batches)[batches]
    batches = np.where(batch_sizes < SMALLEST_BATCH, -1, batches)

    is_blurred = scales.forms == Form.UNKNOWN
    for batch in np.unique(batches[is_blurred]):
        is_in_batch = batches == batch
        rows = np.flatnonzero(is_in_batch & is_blurred)
        cells = [blurred_cells[row] for row in rows.tolist()]
        exact_bases = scales.bases[is_in_batch & ~is_blurred]
        _assign_blurred_scales(scales, rows, cells, exact_bases)
    return scales


# Cells that show their scale exactly.


def _assign_exact_scales(scales: Scales, rows: Array, block: Any) -> None:
    """Assigns a scale to those cells of a block whose own values leave no doubt about it."""
    is_whole = ~mark_not_whole(block)
    is_empty = np.diff(block.indptr) == 0
    scales.assign(rows[is_whole], Form.COUNTS)
    scales.assign(rows[is_empty], Form.EMPTY)
    if is_whole.all():
        return

    is_negative = np.zeros(len(rows), bool)
    lowest_values = np.minimum.reduceat(block.data, block.indptr[:-1][~is_empty])
    is_negative[~is_empty] = lowest_values < 0
    scales.assign(rows[is_negative], Form.NEGATIVE)

    # Beside rows that are not whole, a whole row may be normalised too: a cell with 2,500 counts
    # in all still has whole values per 10,000.
    whole_positions = np.flatnonzero(is_whole & ~is_empty)
    units = find_units(block[whole_positions])
    is_normalised = units > 1
    normalised_rows = rows[whole_positions[is_normalised]]
    scales.assign(normalised_rows, Form.NORMALISED, units=units[is_normalised])

    # Each base gets a second turn, in case so few cells have it that the first sample missed them.
    pending = np.flatnonzero(~is_whole & ~is_negative)
    for base in (*BASES, *BASES):
        sample = block[subsample(pending, CELLS_TRIED_FIRST)]
        sample_units = find_units(undo_log_in_block(sample, base))
        if np.isnan(sample_units).all():
            continue

        units = find_units(undo_log_in_block(block[pending], base))
        is_exact = np.isfinite(units)
        form = Form.NORMALISED if base == NO_LOG else Form.LOGGED
        scales.assign(rows[pending[is_exact]], form, base, units[is_exact])
        pending = pending[~is_exact]


# Blurred cells, one at a time.


def _measure_fits(values: Array) -> _BlurredCell:
    """Measures how well the nonzero values of one cell fit each scale."""
    values = np.sort(values).astype(np.float64)
    highest_value = values[-1]
    candidate_positions = (np.array(UNIT_QUANTILES) * len(values)).astype(int)

    units = []
    fits = []
    for base in BASES:
        is_log = base != NO_LOG
        linear_values = undo_log(values.clip(max=HIGHEST_LOG), base) if is_log else values
        unit, fit = _fit_multiples(linear_values, np.unique(linear_values[candidate_positions]))
        if is_log and highest_value > HIGHEST_LOG:
            fit = 0
        units.append(unit)
        fits.append(fit)

    _, fit_as_counts = _fit_multiples(values, candidate_units=np.ones(1))
    share_of_ones = float(np.mean((values > 0.5) & (values <= 1)))
    return _BlurredCell(units, fits, fit_as_counts, share_of_ones, highest_value)


def _fit_multiples(values: Array, candidate_units: Array) -> tuple[float, float]:
    """Chooses the unit of which most values are nearly multiples, and gives it with its fit.

    Dividing a value by a unit gives a phase, which is 0 at every whole number. The fit is the mean
    cosine of these phases, as in Rayleigh's test. It leaves out the first multiple, where the
    values that gave the unit lie anyway. It is 0 unless some values lie at the second multiple,
    since a wrong base can put the few commonest values on any whole numbers by chance.
    """
    multiples = values / candidate_units[:, None]  # (candidates, values)
    is_in_range = (multiples > 0.5) & (multiples < HIGHEST_MULTIPLE + 0.5)

    # A value that is out of range gets a quarter of a turn, whose cosine is 0.
    cosines = np.cos(2 * np.pi * np.where(is_in_range, multiples, 0.25))

    # Half of the true unit fits the even multiples as well as the true one does, so the odd
    # multiples must fit too.
    is_odd = np.rint(multiples) % 2 == 1
    odd_sums = (cosines * is_odd).sum(1)
    even_sums = (cosines * ~is_odd).sum(1)
    best = np.minimum(odd_sums, even_sums).argmax()

    fit = 0.0
    has_twos = (np.abs(multiples[best] - 2) < 0.15).any()
    if has_twos:
        is_above_first = is_in_range[best] & (multiples[best] > 1.25)
        fit = float(cosines[best, is_above_first].mean())

    if fit > WEAK_FIT:
        return float(candidate_units[best]), fit

    # Where none fits, a middling unit is safest. The smallest value may be a mere trace of a count,
    # and as the unit it would turn each molecule into many.
    return float(np.median(candidate_units)), fit


# Blurred cells, a batch at a time.


def _assign_blurred_scales(
    scales: Scales, rows: Array, cells: list[_BlurredCell], exact_bases: Array
) -> None:
    """Assigns scales to the blurred cells of one batch, or leaves them unknown if none fits.

    `exact_bases` has the base of each of the batch's other cells.
    """
    decision = _find_logged_cells(cells, exact_bases)
    if decision is None:
        return

    is_logged, base_index = decision
    units = np.array([cell.units for cell in cells])  # (cells, bases)
    base = BASES[base_index]
    scales.assign(rows[is_logged], Form.ROUGHLY_LOGGED, base, units[is_logged, base_index])

    is_linear = ~is_logged
    if not is_linear.any():
        return

    form = _choose_linear_form(list(compress(cells, is_linear)), exact_count=len(exact_bases))
    if form == Form.NORMALISED:
        scales.assign(rows[is_linear], form, units=units[is_linear, 0])
    else:
        scales.assign(rows[is_linear], form)


def _find_logged_cells(cells: list[_BlurredCell], exact_bases: Array) -> tuple[Array, int] | None:
    """Marks the logged ones among a batch's blurred cells, and gives their base's index in BASES.

    Gives None if neither the cells nor the rest of their batch show what they are. Logs and counts
    may share a batch, where no column tells the merged studies apart.
    """
    fits = np.array([cell.fits for cell in cells])  # (cells, bases); the first base is NO_LOG
    fits_as_counts = np.array([cell.fit_as_counts for cell in cells])
    may_be_logs = np.array([cell.highest_value for cell in cells]) <= HIGHEST_LOG

    linear_fits = np.maximum(fits[:, 0], fits_as_counts)
    log_fits = fits[:, 1:]
    seems_logged = may_be_logs & (log_fits.max(1) > linear_fits)
    base_index = 1 + int(log_fits[seems_logged].sum(0).argmax())
    base_fits = fits[:, base_index]

    # Where some cells are plainly not logged, a cell needs clear evidence to be taken for logged.
    has_high_values = np.mean(~may_be_logs) >= LINEAR_SHARE
    if has_high_values or _is_fit_clear(linear_fits, ~seems_logged):
        fits_clearly = seems_logged & (base_fits > CLEAR_FIT)
        return fits_clearly & _is_fit_clear(base_fits, seems_logged), base_index

    if np.median(base_fits) > GOOD_FIT:
        return may_be_logs, base_index

    # A few strays take the median base of the rest of their batch.
    if len(cells) < STRAY_SHARE * len(exact_bases):
        median_base = np.sort(exact_bases)[len(exact_bases) // 2]
        return may_be_logs & (median_base != NO_LOG), BASES.index(median_base)
    return None


def _is_fit_clear(fits: Array, is_chosen: Array) -> bool:
    """Says whether the cells chosen for their fit are too many, and fit too well, for chance."""
    are_many = is_chosen.mean() > 2 * STRAY_SHARE
    return bool(are_many and np.median(fits[is_chosen]) > CLEAR_FIT)


def _choose_linear_form(cells: list[_BlurredCell], exact_count: int) -> Form:
    """Chooses one form for those blurred cells of a batch that are not logged.

    `exact_count` is the number of the batch's cells that are not blurred.
    """
    fit_as_counts = np.median([cell.fit_as_counts for cell in cells])
    share_of_ones = np.median([cell.share_of_ones for cell in cells])
    if max(fit_as_counts, share_of_ones) > WEAK_FIT:
        return Form.NEAR_COUNTS

    fit_as_normalised = np.median([cell.fits[0] for cell in cells])
    if fit_as_normalised > GOOD_FIT:
        return Form.NORMALISED

    are_strays = len(cells) < STRAY_SHARE * exact_count
    return Form.NEAR_COUNTS if are_strays else Form.FRACTIONS
