"""Charts as plain descriptions, which `drawing` turns into pictures."""

from dataclasses import dataclass
from typing import NamedTuple

from ..probes.arrays import Array
from .blocks import Bar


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


@dataclass(frozen=True)
class Bars:
    title: str
    rows: list[tuple[str, Bar]]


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
    """Each named point is a percentage and its interval."""

    title: str
    names: list[str]
    points: list[tuple[float, float, float]]


Chart = ByDepth | Scatter | Bars | Heatmap | Curve
