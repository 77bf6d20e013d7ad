"""The table of figures. Every number that is measured of a model is one of its rows.

Each measuring step adds rows, `judge` reads them, and the tables of a result are views of them.
"""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from ..probes.arrays import Array
from ..probes.significance import half_width, welch_satterthwaite
from ..study.schema import ALL

BUCKETS = 200  # cells are dealt into these by their ids, so that two models' figures can be paired without the cells
BUCKET_UNIT = 1e-6
# The figure of what a regression reads from an embedding, as accepted.json names it.
READABLE = "embedding"
RNA = "RNA"  # in place of a depth: the RNA's own components

# What a figure is computed among.
CELLS, PAIRS, DONORS = "cells", "pairs", "donors"


class Priority(IntEnum):
    """The order in which figures decide between two models. A lead in one outweighs a loss in any later one."""

    RESPONSE = 1
    BIOLOGY = 2
    LABELS = 3  # after the biology, as training on the labels wins these
    BATCHES = 4  # after those, as noise mixes batches too
    NAMED = 5  # a protein that an atlas's study names, or a head
    NONE = 6  # it can make a model worse, but never puts one ahead


class FigureKey(NamedTuple):
    """What two models' figures must have in common to be compared."""

    pair_set: str
    target: str
    name: str
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Figure:
    """One row of the table: a fraction with its 95% interval, and what is needed to pair it with another model's.

    A row without a value says in its `note` why it has none, or states a fact about the model.
    """

    # What it is a figure of.
    name: str
    dataset: str = ""
    model: str = ""
    seed: int = 0
    pair_set: str = ""
    target: str = ""  # a protein, or ALL; empty for a figure that reads no target
    label: str = ""  # if it is of one label's cells
    condition: str = ""  # if it is of one perturbation in a screen
    depth: str = ""
    among: str = CELLS
    part: str = ""  # of a share: "kept", "head", "encoder", "unread" or "noise"
    step: str = ""  # if a share is one step of its part
    without: str = ""  # a label or donor that was left out
    versus: str = ""  # the model or depth that was subtracted or, in a scan, the second label
    is_final: bool = False  # it is of the final embedding, z
    is_compared: bool = False  # `compare` and the gate hold one model against another in it
    priority: int = Priority.NONE  # of a compared figure, in this study
    is_of_programmes: bool = (
        False  # the study's targets are made of the RNA, and are no second measurement
    )

    # Its value, and how sure that is.
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    standard_error: float = math.nan  # the standard error
    degrees_of_freedom: float = math.nan  # the degrees of freedom of that error
    count: int = 0  # of the cells or pairs behind it
    buckets: list[int] = field(
        default_factory=list
    )  # each bucket's influence on the value, in BUCKET_UNITs
    by_seed: list[float] = field(default_factory=list)  # if it is the mean of several seeds
    baseline: float = math.nan  # if it is a difference, the value that was subtracted
    note: str = ""

    # What is made of it.
    reading: str = ""
    cells_needed: int = 0  # about how many cells would settle a reading that is unsure

    @classmethod
    def from_influences(cls, name: str, value: float, influences: Array, label: str = "") -> Self:
        """Makes the row of a share that cannot pass 1, from each bucket's influence on it."""
        error, freedom = bucket_error(influences, sizes=influences)
        buckets = round_buckets(influences)
        row = cls(
            name=name,
            label=label,
            value=min(float(value), 1.0),
            standard_error=error,
            degrees_of_freedom=freedom,
            buckets=buckets,
        )
        return row.with_interval(most=1.0)

    @property
    def key(self) -> FigureKey:
        return FigureKey(self.pair_set, self.target, self.name, self.label)

    @property
    def is_asked_by_name(self) -> bool:
        """Whether it is of a protein that the study names, or of the head that it gives."""
        return self.name == "head" or self.target not in ("", ALL)

    def with_interval(self, family: int = 1, most: float = math.inf) -> Self:
        """Sets the t-interval that holds for a whole `family` of figures at once, and ends at `most` or below."""
        half = half_width(self.standard_error, self.degrees_of_freedom, family)
        return replace(self, low=self.value - half, high=min(self.value + half, most))

    def minus(self, other: "Figure", family: int = 1) -> "Figure":
        """Gives the paired difference. A cell is in the same bucket for both, so what is hard for both cancels."""
        # An accepted figure of format 3 has fewer buckets, each of which joins several of today's.
        count = min(len(self.buckets), len(other.buckets))
        ours = np.reshape(self.buckets, (-1, count)).sum(0) * BUCKET_UNIT
        theirs = np.reshape(other.buckets, (-1, count)).sum(0) * BUCKET_UNIT

        of_cells = bucket_error(ours - theirs, sizes=np.abs(ours) + np.abs(theirs))
        error, freedom = welch_satterthwaite(
            [of_cells, seed_error(self.by_seed), seed_error(other.by_seed)]
        )
        difference = replace(
            self,
            versus=other.model,
            value=self.value - other.value,
            baseline=other.value,
            standard_error=error,
            degrees_of_freedom=freedom,
            buckets=[],
            by_seed=[],
        )
        # The spread of a few seeds has so few degrees of freedom that a family's t would be 20 or more. So the seeds
        # widen each interval alone, and the family is allowed for as it would be without them.
        half = max(half_width(error, freedom), half_width(error, of_cells[1], family))
        return replace(difference, low=difference.value - half, high=difference.value + half)


class Figures(list[Figure]):
    """Some rows of the table. It is a plain list, so that a warm run need not load pandas."""

    def where(self, **values: Any) -> "Figures":
        """Selects the rows that have all these values."""
        read = attrgetter(*values)
        wanted = tuple(values.values()) if len(values) > 1 else next(iter(values.values()))
        return Figures(row for row in self if read(row) == wanted)

    def first(self, **values: Any) -> Figure | None:
        """Finds the first row that has all these values."""
        return next(iter(self.where(**values)), None)

    def find(self, name: str, target: str = ALL, label: str = "") -> Figure | None:
        """Finds a figure among those of one embedding. One that reads no target fits any."""
        fitting = (
            row
            for row in self
            if row.name == name and row.label == label and row.target in (target, "")
        )
        return next(fitting, None)

    def group_by(self, *columns: str) -> dict[Any, "Figures"]:
        """Splits the rows by their values in these columns, in the order in which those first appear."""
        read = attrgetter(*columns)
        groups: dict[Any, Figures] = {}
        for row in self:
            groups.setdefault(read(row), Figures()).append(row)
        return groups

    def assign(self, **values: Any) -> "Figures":
        """Copies the rows, with these values in every one."""
        return Figures(replace(row, **values) for row in self)


def bounds(figure: Figure | None) -> tuple[float, float, float]:
    """Gives the value and the ends of its interval, or NaN where there is no figure."""
    if not figure:
        return math.nan, math.nan, math.nan
    return figure.value, figure.low, figure.high


def round_buckets(influences: Array) -> list[int]:
    """Rounds them as accepted.json holds them, so that the gate and `compare` pair the very same numbers."""
    return np.round(influences / BUCKET_UNIT).astype(int).tolist()


def spread_over_buckets(influences: Array) -> Array:
    """Deals things that are no cells, but are the same for every model, into the buckets. So they are paired too."""
    return np.bincount(np.arange(len(influences)) % BUCKETS, influences, BUCKETS)


def bucket_error(influences: Array, sizes: Array) -> tuple[float, int]:
    """Gives the cluster-robust standard error and its degrees of freedom. Buckets whose size is 0 have no cells."""
    used = max(int(np.count_nonzero(sizes)), 2)
    error = np.linalg.norm(influences) * np.sqrt(used / (used - 1))
    return float(error), used - 1


def seed_error(values: list[float]) -> tuple[float, int]:
    """Gives the standard error of the seeds' mean, and its degrees of freedom. One seed shows no spread."""
    if len(values) < 2:
        return 0.0, 0
    return float(np.std(values, ddof=1) / np.sqrt(len(values))), len(values) - 1


def join_gene_names(names: list[str]) -> str:
    """Parted by spaces, unless a name has one of its own: then each ends with a semicolon."""
    return (
        " ".join(f"{name};" for name in names)
        if any(" " in name for name in names)
        else " ".join(names)
    )


def split_gene_names(field: str) -> list[str]:
    return field.removesuffix(";").split("; ") if ";" in field else field.split()
