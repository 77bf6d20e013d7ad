"""Charts as plain descriptions, which `plots` turns into pictures."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ...probes.arrays import Array


class Point(NamedTuple):
    """`place` counts the depths; None for a figure that has no depth, which is drawn as a level."""

    place: int | None
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ByDepth:
    """Each panel has named lines."""

    title: str
    depths: list[str]
    panels: dict[str, dict[str, list[Point]]]
    columns: int = 4
    is_from_zero: bool = False
    axis: str = ""


@dataclass(frozen=True)
class Cloud:
    """Pairs' measured gaps, and one or two named predictions of them. The last is drawn on top."""

    measured: Array
    predicted: dict[str, Array]


@dataclass(frozen=True)
class Scatter:
    title: str
    panels: dict[str, Cloud]
    columns: int
    axis: str = "gap"


class Interval(NamedTuple):
    """In percent."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, *fractions: float) -> "Interval":
        return cls(*(100 * fraction for fraction in fractions))


@dataclass(frozen=True)
class Panel:
    """Each named series has an interval for some of the rows."""

    axis: str
    series: dict[str, dict[str, Interval]]
    hollow: list[list[str]] = field(default_factory=list)  # each a series and a row, in which no loss is shown


@dataclass(frozen=True)
class Intervals:
    title: str
    panels: dict[str, Panel]


@dataclass(frozen=True)
class Heatmap:
    """`values` are percentages, NaN where there is none; `marks` are written on them."""

    title: str
    note: str
    rows: list[str]
    columns: list[str]
    values: Array
    marks: list[list[str]]


@dataclass(frozen=True)
class Curve:
    title: str
    names: list[str]
    points: list[Interval]


@dataclass(frozen=True)
class Plane:
    """Each named point has an interval across, and one upwards."""

    title: str
    across: str
    upwards: str
    points: dict[str, tuple[Interval, Interval]]


@dataclass(frozen=True)
class CellMap:
    """`places` is (cells, 2), and `lost` is in percent of the variation."""

    title: str
    axes: str
    places: Array
    lost: Array


Chart = CellMap | Plane | ByDepth | Scatter | Intervals | Heatmap | Curve
