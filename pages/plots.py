"""The three kinds of plot that several pages draw: intervals, gaps, and lines over depth."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..measure.figures import Figure
from ..measure.measurements import Measurement
from ..probes.arrays import Array
from .formats.pictures import make_printable, wrap_text

# Okabe and Ito's colours, and a marker or dash for each, so that no line is told by its hue alone.
LINES: dict[str, dict[str, Any]] = {
    "linear": {"color": "#0072B2", "marker": "o"},
    "mlp": {"color": "#009E73", "marker": "s"},
    "knn_std": {"color": "#E69F00", "marker": "^", "linewidth": 1},
    "knn_raw": {"color": "#CC79A7", "marker": "v", "linewidth": 1},
    "head": {"color": "#D55E00"},
    "linear_on_head_outputs": {"color": "#D55E00"},
    "linear_on_pca": {"color": "#666666", "linestyle": "--"},
    "linear_on_measured": {"color": "#000000", "linestyle": ":"},
    "ceiling": {"color": "#000000", "linestyle": ":"},
    "from the RNA": {"color": "#666666", "linestyle": "--"},
    "random pairs": {"color": "#666666", "marker": "s"},
}
DOTS: list[dict[str, Any]] = [
    {"color": "#E69F00", "marker": "x", "ms": 3},
    {"color": "#0072B2", "marker": "."},
]
SERIES: list[dict[str, Any]] = [
    {"color": "#0072B2", "marker": "o"},
    {"color": "#D55E00", "marker": "s"},
]
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000"]
MARKERS = "osD^vPX*"
WITH_BAND = ("linear", "mlp", "head", "from this depth")
MEASURED = "measured"

Series = Mapping[
    str, Mapping[str, Figure]
]  # by the name of a series, and then by the name of a row
Point = Figure | Measurement


def in_percent(figure: Point) -> tuple[float, float, float]:
    return 100 * figure.value, 100 * figure.low, 100 * figure.high


def draw_intervals(figure: Any, panels: Mapping[str, Series], axis: str) -> None:
    """Draws a dot and its interval for each row. The dot is hollow where a loss was tested for, and is not shown."""
    rows = [list(dict.fromkeys(chain(*series.values()))) for series in panels.values()]
    labels = [[wrap_text(row, 45) for row in of_panel] for of_panel in rows]
    shares_rows = all(of_panel == rows[0] for of_panel in rows)
    across = min(len(panels), 3)
    down = math.ceil(len(panels) / across)

    # The figure grows with its labels, so that none is cut off. Sizes are in inches.
    label_lines = [label.split("\n") for label in chain(*labels)]
    label_width = 0.075 * max(map(len, chain(*label_lines))) + 0.3
    row_height = 0.14 + 0.14 * max(map(len, label_lines))
    width = 2.3 * across + label_width * (1 if shares_rows else across)
    panel_height = row_height * max(map(len, rows)) + 0.8
    figure.set_size_inches(max(width, 4.5), down * panel_height + 0.7)

    names = list(dict.fromkeys(chain(*panels.values())))
    legend = {}
    for number, (title, series) in enumerate(panels.items()):
        axes = figure.add_subplot(down, across, number + 1, title=wrap_text(title, 24), xlabel=axis)
        axes.axvline(0, color="#bbbbbb", linewidth=0.8)
        for place, (name, by_row) in enumerate(series.items()):
            offset = 0.25 * (place - (len(series) - 1) / 2)
            heights = np.array(list(map(rows[number].index, by_row))) + offset
            legend |= _draw_series(
                axes, name, list(by_row.values()), heights, SERIES[names.index(name)]
            )
        axes.set_yticks(range(len(rows[number])), labels[number])
        axes.tick_params(labelleft=not (shares_rows and number % across))
        axes.set_ylim(len(rows[number]) - 0.5, -0.5)
    if len(legend) > 1:
        figure.legend(
            legend.values(), legend, loc="outside lower center", ncols=min(len(legend), 3)
        )


def _draw_series(
    axes: Any, name: str, rows: list[Figure], heights: Array, look: dict[str, Any]
) -> dict[str, Any]:
    """Returns what the legend needs of it."""
    values, lows, highs = np.array(list(map(in_percent, rows))).T
    legend = {
        name: axes.errorbar(
            values, heights, xerr=np.abs([values - lows, highs - values]), ls="", **look
        )
    }
    is_hollow = np.array([row.reading in ("little", "unsure") for row in rows])
    if is_hollow.any():
        (dots,) = axes.plot(
            values[is_hollow], heights[is_hollow], **look, ls="", mfc="white", zorder=3
        )
        legend["no loss shown"] = dots
    return legend


def draw_gaps(
    figure: Any,
    panels: Mapping[str, Mapping[str, Array]],
    columns: int,
    axis: str,
    is_alone: bool = False,
) -> None:
    """Draws a dot for each pair. A panel has the MEASURED gaps, and one or two predictions of them, the last on top."""
    legend = {}
    grid = _add_panels(figure, list(panels), columns, least_width=3.1 if is_alone else 5.5)
    for axes, gaps in zip(grid, panels.values(), strict=True):
        axes.axhline(0, color="#bbbbbb", linewidth=0.8)
        legend["perfect"] = axes.axline((0, 0), slope=1, color="#666666", linewidth=0.8)
        names = [name for name in gaps if name != MEASURED]
        for name, look in zip(names, DOTS[-len(names) :], strict=True):
            (legend[name],) = axes.plot(
                gaps[MEASURED], gaps[name], linestyle="", alpha=0.6, mew=0.6, **look
            )
        ends = (*axes.get_xlim(), *axes.get_ylim())
        axes.set(xlim=(min(ends), max(ends)), ylim=(min(ends), max(ends)))
        axes.set(xlabel=wrap_text(f"measured {axis}", 36), ylabel="predicted")

    names = list(reversed(legend))
    handles = [legend[name] for name in names]
    abreast = 1 if is_alone else 3
    figure.legend(
        handles, names, loc="outside lower center", ncols=abreast, markerscale=2, labelspacing=0.2
    )


def draw_by_depth(
    figure: Any,
    panels: Mapping[str, Mapping[str, Sequence[Point]]],
    depths: list[str],
    columns: int = 4,
    is_from_zero: bool = False,
    percent_axis: str = "",
) -> None:
    """Draws each panel's named lines. A figure that has none of the `depths` is drawn as a level."""
    grid, legend = _add_panels(figure, list(panels), columns, least_width=5.5), {}
    for axes, lines in zip(grid, panels.values(), strict=True):
        axes.set_ylabel(percent_axis)
        with_depth = [name for name, points in lines.items() if points[0].depth in depths]
        for name, points in lines.items():
            offset = 0.0
            if (
                name in with_depth and len(points) == 1
            ):  # lone points stand side by side, or they would hide each other
                offset = 0.1 * (with_depth.index(name) - (len(with_depth) - 1) / 2)
            legend[name] = _draw_line(
                axes, name, points, depths, offset, scale=100 if percent_axis else 1
            )

    if is_from_zero:
        top = max(axes.get_ylim()[1] for axes in grid)
        for axes in grid:
            axes.set_ylim(0, max(top, 1.05))
    abreast = min(len(legend), 2 * min(columns, len(grid)) + 1)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=abreast)


def _draw_line(
    axes: Any, name: str, points: Sequence[Point], depths: list[str], offset: float, scale: int
) -> Any:
    look = LINES.get(name, LINES["linear"])
    ends = -0.3, len(depths) - 0.7
    if points[0].depth in depths:
        points = sorted(points, key=lambda point: depths.index(point.depth))
        places = np.array([depths.index(point.depth) for point in points], float)
    else:
        points, places = [points[0], points[0]], np.array(ends)
    values, lows, highs = (
        scale * np.array([(point.value, point.low, point.high) for point in points]).T
    )

    if len(places) == 1:
        axes.vlines(places + offset, lows, highs, color=look["color"])
        look = look | {"markersize": 6, "linestyle": ""}
    elif name in WITH_BAND:
        axes.fill_between(places, lows, highs, color=look["color"], alpha=0.13, linewidth=0)

    # At most 15 depths are named, and z is always among them.
    stride = len(depths) // 15 + 1
    ticks = range((len(depths) - 1) % stride, len(depths), stride)
    rotation = 45 if max(map(len, depths)) > 3 else 0
    axes.set_xticks(ticks, [make_printable(depths[tick]) for tick in ticks], rotation=rotation)
    axes.set(xlabel="layer", xlim=ends)
    return axes.plot(places + offset, values, **look)[0]


def _add_panels(figure: Any, titles: list[str], columns: int, least_width: float) -> list[Any]:
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure.set_size_inches(max(3.1 * columns, least_width), 2.4 * rows + 0.8)
    titles = list(map(make_printable, titles))
    return [
        figure.add_subplot(rows, columns, number, title=title)
        for number, title in enumerate(titles, 1)
    ]
