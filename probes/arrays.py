"""Small tools for arrays of cells, and the two inputs of every read-out: a split and features.

Throughout this folder, `rows` are row numbers in the data. Large arrays may be memory-mapped, so
they are read a block of rows at a time.
"""

import zlib
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROWS_AT_ONCE = 4096  # rows that are read at once
VALUES_IN_A_PASS = 1 << 19  # few enough to stay in the processor's cache between steps

# Values in float32 that differ by less than this share of their size differ only by rounding.
FLOAT32_TOLERANCE = 1e-6

# A column is constant if its standard deviation is under this share of the largest column's.
NEGLIGIBLE_DEVIATION = 1e-9


def derive_seed(seed: int, *step: object) -> int:
    """Derives the seed of one step from the study's seed and the step's name.

    It never depends on the data, or on the order in which the work is done.
    """
    seed_and_name = (seed, *map(str, step))
    return zlib.crc32(repr(seed_and_name).encode())


def split_into_blocks(rows: Array, size: int = ROWS_AT_ONCE) -> Iterator[Array]:
    """Splits `rows` into consecutive blocks of at most `size`."""
    return (rows[start : start + size] for start in range(0, len(rows), size))


def read_in_blocks(values: Array, rows: Array) -> Iterator[Array]:
    """Yields copies of these rows of a table, in blocks that are small whatever its width."""
    rows_at_once = max(VALUES_IN_A_PASS // max(values.shape[1], 1), 1)
    return (values[block] for block in split_into_blocks(rows, rows_at_once))


def select_rows(values: Array, rows: Array) -> Array:
    """Gives `values[rows]` for reading. If those are all the rows in order, nothing is copied."""
    if np.array_equal(rows, np.arange(len(values))):
        return values
    return values[rows]


def subsample(rows: Array, count: int) -> Array:
    """Draws at most `count` of the rows, and keeps their order. The draw is always the same."""
    if len(rows) <= count:
        return rows
    drawn = np.random.default_rng(0).permutation(len(rows))[:count]
    return rows[np.sort(drawn)]


def subsample_evenly(rows: Array, strata: Array, count: int) -> Array:
    """Draws at most `count` of the rows, as evenly as possible from their strata.

    `strata` has a value, such as a label, for each of `rows`. The largest strata are subsampled
    first, so the rare ones stay whole. The rows keep their order, and the draw is always the same.
    """
    if len(rows) <= count:
        return rows

    shuffled = np.random.default_rng(0).permutation(len(rows))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    rank_in_stratum = rank_within_runs(strata[by_stratum])

    # This takes the first row of every stratum, then the second of every stratum, and so on.
    drawn = by_stratum[np.argsort(rank_in_stratum, kind="stable")[:count]]
    return rows[np.sort(drawn)]


def rank_within_runs(sorted_keys: Array) -> Array:
    """Numbers the entries of each run of equal keys from 0: [3, 3, 7, 7, 7] gives 0, 1, 0, 1, 2."""
    positions = np.arange(len(sorted_keys))
    starts_a_run = np.diff(sorted_keys, prepend=sorted_keys[:1]) != 0
    run_starts = np.maximum.accumulate(positions * starts_a_run)
    return positions - run_starts


def factorise(*columns: Array) -> Array:
    """Gives each row a code from 0 upwards, with one code for each combination of values."""
    codes = np.zeros(len(columns[0]), int)
    for column in columns:
        _, column_codes = np.unique(column, return_inverse=True)
        distinct_values = column_codes.max(initial=0) + 1
        _, codes = np.unique(codes * distinct_values + column_codes, return_inverse=True)
    return codes


def normalise_rows(values: Array) -> Array:
    """Scales each row to unit length. A row of zeros stays as it is."""
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    return values / np.where(norms > 0, norms, 1)


def mark_median_rows(values: Array) -> Array:
    """Says for each row whether it equals the columns' medians, but for rounding."""
    medians = np.median(values, axis=0)
    tolerance = FLOAT32_TOLERANCE * np.abs(medians).max()
    return np.abs(values - medians).max(axis=1) <= tolerance


def require_equal_lengths(*arrays: Sized | None) -> None:
    """Raises a ValueError unless all arrays have equally many rows. None is passed over."""
    lengths = {len(array) for array in arrays if array is not None}
    if len(lengths) > 1:
        raise ValueError(f"Arrays that describe the same rows have {sorted(lengths)} of them.")


@dataclass(frozen=True)
class Fold:
    """The row numbers of the training, validation and test cells.

    Results depend on the order in which the cells are listed here, and not on their order in the
    data.
    """

    train: Array
    validation: Array
    test: Array


@dataclass(frozen=True)
class Features:
    """A (cells, width) array, perhaps memory-mapped, that is standardised as its rows are read."""

    values: Array
    mean: Array  # (width,)
    scale: Array  # (width,)

    @classmethod
    def from_raw(cls, values: Array) -> Self:
        """Wraps the values without shifting or scaling them."""
        width = values.shape[1]
        return cls(values, mean=np.zeros(width, np.float32), scale=np.ones(width, np.float32))

    @classmethod
    def standardise(cls, values: Array, train: Array) -> Self:
        """Standardises each column by its mean and standard deviation over the `train` rows.

        A constant column is centred, but not scaled.
        """
        sums = sum(block.sum(axis=0, dtype=np.float64) for block in read_in_blocks(values, train))
        mean = np.asarray(sums / np.float64(len(train)), np.float32)

        sums_of_squares = sum(
            np.square(block - mean).sum(axis=0, dtype=np.float64)
            for block in read_in_blocks(values, train)
        )
        deviation = np.sqrt(np.asarray(sums_of_squares) / len(train))

        # A constant that was averaged over a cell's tokens in float32 varies in its last bits.
        tolerance = FLOAT32_TOLERANCE * np.abs(mean) + NEGLIGIBLE_DEVIATION * deviation.max()
        is_constant = deviation <= tolerance
        scale = np.where(is_constant, 1, deviation).astype(np.float32)
        return cls(values, mean, scale)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, rows: Array) -> Array:
        """Gives a standardised float32 copy of these rows."""
        # Indexing by an array makes a copy, so it is safe to work in place.
        block = np.asarray(self.values[rows], np.float32)
        block -= self.mean
        block /= self.scale
        return block
