"""The table of figures, in which every number that is measured of a model is one row.

A figure is a statistic such as an R² or an accuracy, and not a plot. Each measuring step adds
rows, `judge` draws verdicts from them, and the tables of a result are views of them.

Two models are compared on the same cells, so their errors are correlated. To allow for that
without keeping the cells, each cell is dealt into one of 200 buckets by a hash of its id. A row
holds each bucket's influence: the first-order effect of its cells on the row's value. The
influences give a cluster-robust standard error, and their differences give that of a paired
comparison.

Some words that the columns use:

- A target is what is predicted of a cell: a protein, a label, or a gene programme (a set of genes
  that vary together).
- A depth is a layer of the model, and z is the last one, the final embedding.
- Look-alikes are pairs of cells that are of different groups, and yet are neighbours. A pair set
  is a named selection of the cells, such as all but one label, with the look-alikes among them.
- A share is a fraction of a target's variance, such as what is kept or what the encoder loses.
- A family is a set of figures whose intervals must all hold at once.
"""

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np

from ..probes.arrays import Array
from ..probes.significance import combine_standard_errors, compute_half_width
from ..study.schema import ALL

BUCKETS = 200
BUCKET_UNIT = 1e-6  # a row stores its influences as whole multiples of this

# The name of the figure for the R² of a regression on an embedding, as accepted.json has it.
READABLE = "embedding"
# In place of a depth, this marks a figure of the RNA itself, which is every model's baseline.
RNA = "RNA"

# The values of `Figure.among`: the units over which a figure is computed.
CELLS = "cells"
PAIRS = "pairs"  # of look-alikes
DONORS = "donors"


class Priority(IntEnum):
    """The order in which figures decide between two models.

    A lead in one figure outweighs a loss in any figure with a larger number.
    """

    RESPONSE = 1  # the difference between conditions, such as treated and control
    BIOLOGY = 2
    LABELS = 3  # after the biology, because training on the labels wins these figures
    BATCHES = 4  # after all those, because noise mixes batches too
    NAMED = 5  # a protein that the study of an atlas names, or the model's prediction head
    NONE = 6  # such a figure can make a model worse, but never puts one ahead


class FigureKey(NamedTuple):
    """What two models' figures must have in common to be compared."""

    pair_set: str
    target: str
    name: str
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Figure:
    """One row of the table: a fraction, its 95% interval, and what is needed to pair it.

    A row without a value either says in its `note` why it has none, or states a fact about the
    model by its name, as "is_a_graph" does.
    """

    # What the figure is of. A column that does not apply keeps its default.
    name: str
    dataset: str = ""
    model: str = ""
    seed: int = 0
    pair_set: str = ""
    target: str = ""  # one target's name, or ALL; empty for a figure that predicts no target
    label: str = ""  # if the figure is of one label's cells
    condition: str = ""  # if the figure is of one perturbation in a screen
    depth: str = ""
    among: str = CELLS
    part: str = ""  # of a share: "kept", "head", "encoder", "unread" or "noise"
    step: str = ""  # if a share is one step of its part, such as one layer of the encoder
    without: str = ""  # a label or donor that was left out
    versus: str = ""  # the model or depth that was subtracted or, in a scan, the second label

    # How the figure counts in a comparison.
    is_final: bool = False  # it is of the final embedding, z
    is_compared: bool = False  # `compare` and the CI gate hold one model against another in it
    priority: int = Priority.NONE  # of a compared figure, in this study
    is_of_programmes: bool = False  # the targets are made of the RNA, and not measured separately

    # The value, and how sure it is.
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    standard_error: float = math.nan
    degrees_of_freedom: float = math.nan
    count: int = 0  # of the cells or pairs behind the value
    buckets: list[int] = field(default_factory=list)  # each one's influence, in BUCKET_UNITs
    by_seed: list[float] = field(default_factory=list)  # if the value is the mean of several seeds
    baseline: float = math.nan  # if the value is a difference, the value that was subtracted
    note: str = ""

    # What is concluded from the figure.
    reading: str = ""  # the verdict in a word or two, such as "loses" or "not worse"
    cells_needed: int = 0  # about how many cells would settle a reading that is unsure

    @classmethod
    def from_influences(cls, name: str, value: float, influences: Array, label: str = "") -> Self:
        """Makes the row of a fraction that cannot pass 1, from each bucket's influence on it."""
        standard_error, degrees_of_freedom = compute_bucket_error(influences, sizes=influences)
        row = cls(
            name=name,
            label=label,
            value=min(float(value), 1.0),
            standard_error=standard_error,
            degrees_of_freedom=degrees_of_freedom,
            buckets=round_buckets(influences),
        )
        return row.with_interval(ceiling=1.0)

    @property
    def key(self) -> FigureKey:
        return FigureKey(self.pair_set, self.target, self.name, self.label)

    @property
    def is_asked_by_name(self) -> bool:
        """Whether the figure is of a protein that the study names, or of the model's head."""
        return self.name == "head" or self.target not in ("", ALL)

    def with_interval(self, family: int = 1, ceiling: float = math.inf) -> Self:
        """Copies the row with a 95% t-interval, whose upper end may be capped.

        Šidák's correction widens it, so that `family` such intervals all hold at once.
        """
        radius = compute_half_width(self.standard_error, self.degrees_of_freedom, family)
        return replace(self, low=self.value - radius, high=min(self.value + radius, ceiling))

    def minus(self, other: "Figure", family: int = 1) -> "Figure":
        """Gives the paired difference, with an interval that holds among `family` such figures.

        A cell is in the same bucket for both models, so whatever is hard for both cancels. The
        spread between each model's seeds is added by the Welch-Satterthwaite equation.
        """
        # An accepted.json of format 3 has fewer buckets, each of which joins several of ours.
        bucket_count = min(len(self.buckets), len(other.buckets))
        influences = _merge_buckets(self.buckets, bucket_count)
        other_influences = _merge_buckets(other.buckets, bucket_count)

        sizes = np.abs(influences) + np.abs(other_influences)
        cell_error, cell_degrees_of_freedom = compute_bucket_error(
            influences - other_influences, sizes
        )
        independent_errors = [
            (cell_error, cell_degrees_of_freedom),
            compute_seed_error(self.by_seed),
            compute_seed_error(other.by_seed),
        ]
        standard_error, degrees_of_freedom = combine_standard_errors(independent_errors)

        # A few seeds have so few degrees of freedom that a family's critical t would be 20 or
        # more. So the seeds widen each interval alone, and the correction for the family uses the
        # degrees of freedom of the cells.
        radius_alone = compute_half_width(standard_error, degrees_of_freedom)
        radius_in_family = compute_half_width(standard_error, cell_degrees_of_freedom, family)
        radius = max(radius_alone, radius_in_family)

        difference = self.value - other.value
        return replace(
            self,
            versus=other.model,
            value=difference,
            low=difference - radius,
            high=difference + radius,
            baseline=other.value,
            standard_error=standard_error,
            degrees_of_freedom=degrees_of_freedom,
            buckets=[],
            by_seed=[],
        )


class Figures(list[Figure]):
    """Some rows of the table.

    It is a plain list and not a DataFrame, so that a run from the cache need not load pandas.
    """

    def where(self, **values: Any) -> "Figures":
        """Selects the rows that have all these values."""
        read_columns = attrgetter(*values)
        wanted = tuple(values.values())
        if len(wanted) == 1:
            # For a single column, attrgetter gives the value itself and not a tuple.
            wanted = wanted[0]
        return Figures(row for row in self if read_columns(row) == wanted)

    def first(self, **values: Any) -> Figure | None:
        """Finds the first row that has all these values."""
        matches = self.where(**values)
        return matches[0] if matches else None

    def find(self, name: str, target: str = ALL, label: str = "") -> Figure | None:
        """Finds a figure among the rows of one embedding. A row without a target fits any."""
        for row in self:
            if row.name == name and row.label == label and row.target in (target, ""):
                return row
        return None

    def group_by(self, *columns: str) -> dict[Any, "Figures"]:
        """Splits the rows by their values in these columns, in order of first appearance.

        Each key is a value if one column is given, and a tuple of values if several are.
        """
        read_columns = attrgetter(*columns)
        groups: dict[Any, Figures] = {}
        for row in self:
            groups.setdefault(read_columns(row), Figures()).append(row)
        return groups

    def assign(self, **values: Any) -> "Figures":
        """Copies the rows, with these values in every one."""
        return Figures(replace(row, **values) for row in self)


def get_value_and_interval(figure: Figure | None) -> tuple[float, float, float]:
    """Gives a figure's value and the ends of its interval, or NaNs where there is no figure."""
    if not figure:
        return math.nan, math.nan, math.nan
    return figure.value, figure.low, figure.high


def round_buckets(influences: Array) -> list[int]:
    """Rounds the buckets' influences to whole BUCKET_UNITs, as accepted.json stores them.

    The CI gate, which reads that file, then pairs the very same numbers as `compare` does.
    """
    return np.round(influences / BUCKET_UNIT).astype(int).tolist()


def _merge_buckets(buckets: list[int], count: int) -> Array:
    """Sums a row's rounded influences into `count` buckets, and gives them as fractions again."""
    return np.reshape(buckets, (-1, count)).sum(axis=0) * BUCKET_UNIT


def spread_over_buckets(influences: Array) -> Array:
    """Deals the influences of things other than cells, such as targets, into the buckets in turn.

    Those things must be the same for every model. Their errors are then paired too.
    """
    buckets = np.arange(len(influences)) % BUCKETS
    return np.bincount(buckets, weights=influences, minlength=BUCKETS)


def compute_bucket_error(influences: Array, sizes: Array) -> tuple[float, int]:
    """Computes the cluster-robust standard error and its degrees of freedom.

    Both arrays have one entry for each bucket. A bucket whose size is 0 is taken to have no
    cells, and adds no degree of freedom. Nothing else about the sizes matters.
    """
    clusters = max(int(np.count_nonzero(sizes)), 2)
    standard_error = np.linalg.norm(influences) * np.sqrt(clusters / (clusters - 1))
    return float(standard_error), clusters - 1


def compute_seed_error(values: list[float]) -> tuple[float, int]:
    """Computes the standard error of the mean over seeds, and its degrees of freedom.

    A single seed shows no spread, so both are then 0.
    """
    if len(values) < 2:
        return 0.0, 0
    standard_error = np.std(values, ddof=1) / np.sqrt(len(values))
    return float(standard_error), len(values) - 1


def join_gene_names(names: list[str]) -> str:
    """Joins gene names into one text, for a row's `note`.

    They are parted by spaces. If a name has a space of its own, each also ends in a semicolon.
    """
    if any(" " in name for name in names):
        return " ".join(f"{name};" for name in names)
    return " ".join(names)


def split_gene_names(text: str) -> list[str]:
    """Gives back the names that `join_gene_names` joined."""
    if ";" in text:
        return text.removesuffix(";").split("; ")
    return text.split()
