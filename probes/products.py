"""Products of large matrices, shared among whichever cores are free.

BLAS itself is held to one thread, because its rounding would depend on the number of cores. Here a
product is cut into parts by the matrices' shapes alone, so its result is always the same. A small
product has only one part.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..engine.threads import map_in_threads
from .arrays import Array

MULTIPLICATIONS_IN_A_PART = 1 << 30  # which take some hundredths of a second
FEWEST_ROWS_IN_A_PART = 512  # with fewer, BLAS falls short of its full speed

# For keeping the products of a table's rows with each other.
FEWEST_COLUMNS_KEPT = 200  # with fewer, a product is computed again as quickly as it is copied
MOST_ROWS_KEPT = 10_000  # whose products take 200 MB in float32


def multiply(left: Array, right: Array) -> Array:
    """Gives the matrix product of two tables."""
    rows_at_once = _count_rows_in_a_part(right)
    product = np.empty((len(left), right.shape[1]), np.result_type(left, right))

    def fill_rows(start: int) -> None:
        rows = slice(start, start + rows_at_once)
        np.matmul(left[rows], right, out=product[rows])

    map_in_threads(fill_rows, range(0, len(left), rows_at_once))
    return product


def compute_gram_matrix(table: Array) -> Array:
    """Gives XᵀX, the inner products of the table's columns.

    It is symmetric, so only the part on and above the diagonal is computed.
    """
    rows_at_once = _count_rows_in_a_part(table)
    width = table.shape[1]
    gram = np.empty((width, width), table.dtype)

    def fill_rows(start: int) -> None:
        own = slice(start, start + rows_at_once)
        later = slice(own.stop, width)
        gram[own, own] = table[:, own].T @ table[:, own]
        gram[own, later] = table[:, own].T @ table[:, later]
        gram[later, own] = gram[own, later].T

    map_in_threads(fill_rows, range(0, width, rows_at_once))
    return gram


@dataclass(frozen=True)
class RowProducts:
    """The inner products of all rows of a table with each other, to be read a block at a time.

    They are symmetric, so only those on and above the diagonal are computed and held.
    """

    strips: dict[int, Array]  # by a block's first row: its products with the rows from there on

    @staticmethod
    def is_worthwhile(table: Array) -> bool:
        """Says whether holding the products saves time, within a bound on the memory."""
        row_count, width = table.shape
        return width >= FEWEST_COLUMNS_KEPT and row_count <= MOST_ROWS_KEPT

    @classmethod
    def from_table(cls, table: Array, block_size: int) -> Self:
        """Multiplies each block of rows with itself and all later rows."""

        def multiply_block(start: int) -> Array:
            return table[start : start + block_size] @ table[start:].T

        starts = range(0, len(table), block_size)
        return cls(dict(zip(starts, map_in_threads(multiply_block, starts), strict=True)))

    def read_block(self, start: int) -> Array:
        """Gives a new (block, all rows) table, for the block whose first row is `start`."""
        own_strip = self.strips[start]
        block_size, later_count = own_strip.shape
        products = np.empty((block_size, start + later_count), own_strip.dtype)
        products[:, start:] = own_strip

        for earlier, strip in self.strips.items():
            if earlier < start:
                offset = start - earlier
                mirrored = strip[:, offset : offset + block_size].T
                products[:, earlier : earlier + len(strip)] = mirrored
        return products


def _count_rows_in_a_part(right: Array) -> int:
    """Gives the rows of a product that one thread computes at a time, given its right factor."""
    multiplications_in_a_row = max(right.size, 1)
    return max(MULTIPLICATIONS_IN_A_PART // multiplications_in_a_row, FEWEST_ROWS_IN_A_PART)
