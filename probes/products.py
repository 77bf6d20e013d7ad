"""Products of large matrices, shared among whichever cores are free.

BLAS itself is held to one thread, because its rounding would depend on the number of cores. Here a
product is cut into parts by the matrices' shapes alone, so its result is always the same. A small
product has only one part.
"""

import numpy as np

from ..engine.threads import map_in_threads
from .arrays import Array

MULTIPLICATIONS_IN_A_PART = 1 << 30  # which take some hundredths of a second
FEWEST_ROWS_IN_A_PART = 512  # with fewer, BLAS falls short of its full speed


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


def _count_rows_in_a_part(right: Array) -> int:
    """Gives the rows of a product that one thread computes at a time, given its right factor."""
    multiplications_in_a_row = max(right.size, 1)
    return max(MULTIPLICATIONS_IN_A_PART // multiplications_in_a_row, FEWEST_ROWS_IN_A_PART)
