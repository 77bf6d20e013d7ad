"""What every probe takes: a split, and features that are read a block at a time."""

import zlib
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
BLOCK = 4096


def derive_seed(seed: int, *step: object) -> int:
    """A seed that depends on the study's seed and the step's name, never on data or the order of work."""
    return zlib.crc32(repr((seed, *map(str, step))).encode())


def blocks(rows: Array, size: int = BLOCK) -> Iterator[Array]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def subsample(rows: Array, count: int) -> Array:
    """At most `count` of them, in their order. The draw is always the same."""
    return (
        rows
        if len(rows) <= count
        else rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:count])]
    )


def subsample_evenly(rows: Array, kinds: Array, count: int) -> Array:
    """At most `count` of them. The commonest of their `kinds` are thinned first, so the rare ones stay whole."""
    if len(rows) <= count:
        return rows
    draw = np.random.default_rng(0).permutation(len(rows))
    draw = draw[np.argsort(kinds[draw], kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(
        kinds[draw], kinds[draw]
    )  # each one's place within its kind
    return rows[np.sort(draw[np.argsort(turns, kind="stable")[:count]])]


def factorise(*columns: Array) -> Array:
    """0, 1, 2 and so on, for each combination of the columns' values."""
    codes = np.zeros(len(columns[0]), int)
    for column in columns:
        of_column = np.unique(column, return_inverse=True)[1]
        codes = np.unique(codes * (of_column.max(initial=0) + 1) + of_column, return_inverse=True)[
            1
        ]
    return codes


def unit_rows(values: Array) -> Array:
    norms = np.linalg.norm(values, axis=1, keepdims=True)
    return values / np.where(norms > 0, norms, 1)


def mark_usual_rows(values: Array) -> Array:
    """For each row, whether it is the usual one but for rounding."""
    usual = np.median(values, 0)
    return np.abs(values - usual).max(1) <= 1e-6 * np.abs(usual).max()


def require_rows(*arrays: Sized | None) -> None:
    """That those which are given have equally many rows."""
    if len(lengths := {len(array) for array in arrays if array is not None}) > 1:
        raise ValueError(f"Arrays that describe the same rows have {sorted(lengths)} of them.")


@dataclass(frozen=True)
class Fold:
    """Row numbers of the three parts. Results depend on their order, not on the order of the rows."""

    train: Array
    validation: Array
    test: Array


@dataclass(frozen=True)
class Features:
    """A (cells, width) array, perhaps memory-mapped, that is shifted and scaled as rows are read."""

    values: Array
    mean: Array
    scale: Array

    @classmethod
    def raw(cls, values: Array) -> Self:
        return cls(
            values, np.zeros(values.shape[1], np.float32), np.ones(values.shape[1], np.float32)
        )

    @classmethod
    def standardised(cls, values: Array, train: Array) -> Self:
        mean = sum(values[rows].sum(0, dtype=np.float64) for rows in blocks(train)) / np.float64(
            len(train)
        )
        mean = np.asarray(mean, np.float32)
        squares = sum(
            np.square(values[rows] - mean).sum(0, dtype=np.float64) for rows in blocks(train)
        )
        deviation = np.sqrt(np.asarray(squares) / len(train))
        # A constant that went through float32 pooling still varies in its last bits.
        constant = deviation <= 1e-6 * np.abs(mean) + 1e-9 * deviation.max()
        return cls(values, mean, np.where(constant, 1, deviation).astype(np.float32))

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, rows: Array) -> Array:
        taken = np.asarray(self.values[rows], np.float32)
        taken -= self.mean
        taken /= self.scale
        return taken
