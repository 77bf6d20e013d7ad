"""Draws the three kinds of plot that several pages share.

- `draw_intervals` draws a forest plot, with a dot and an interval in each row.
- `draw_gaps` draws predicted against measured gaps. A gap is the difference in a protein between
  two look-alike cells, which are neighbours in the embedding although their groups differ.
- `draw_by_depth` draws lines across a model's layers.

Each takes a blank matplotlib figure, and sizes it to fit. All sizes are in inches.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..measure.figures import Figure
from ..measure.measurements import Measurement
from ..probes.arrays import Array
from .formats.pictures import wrap_text
from .formats.text import make_printable

Estimate = Figure | Measurement  # anything with a value, an interval and a depth
Series = Mapping[str, Mapping[str, Figure]]  # by the name of a series, and then of a row
Style = dict[str, Any]  # keywords for matplotlib

# The colours are Okabe and Ito's for colour-blind readers. Each line also has a marker or a dash,
# so that none is told from another by its hue alone.
LINE_STYLES: dict[str, Style] = {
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
SCATTER_STYLES: list[Style] = [
    {"color": "#E69F00", "marker": "x", "ms": 3},
    {"color": "#0072B2", "marker": "."},
]
INTERVAL_STYLES: list[Style] = [
    {"color": "#0072B2", "marker": "o"},
    {"color": "#D55E00", "marker": "s"},
]
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000"]
MARKERS = "osD^vPX*"

LINES_WITH_A_BAND = ("linear", "mlp", "head", "from this depth")  # their intervals are shaded
MEASURED = "measured"  # the key of the measured gaps in a panel of `draw_gaps`

PANEL_WIDTH = 3.1
LEAST_FIGURE_WIDTH = 5.5
MOST_INTERVAL_PANELS_ACROSS = 3
MOST_DEPTH_TICKS = 15


def scale_to_percent(estimate: Estimate) -> tuple[float, float, float]:
    """Gives the value and the low and high ends of its interval, in percent."""
    return 100 * estimate.value, 100 * estimate.low, 100 * estimate.high


def draw_intervals(figure: Any, panels: Mapping[str, Series], axis_label: str) -> None:
    """Draws a forest plot for each panel, with one or two series in it. Panels are keyed by title.

    A dot is hollow where a loss was tested for, and was not shown.
    """
    rows_by_panel = [_list_row_names(series) for series in panels.values()]
    labels_by_panel = [_wrap_row_names(row_names) for row_names in rows_by_panel]
    shares_rows = all(row_names == rows_by_panel[0] for row_names in rows_by_panel)

    across = min(len(panels), MOST_INTERVAL_PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    _fit_size_to_labels(figure, labels_by_panel, across, down, shares_rows)

    # A series has the same style in every panel.
    series_names = list(dict.fromkeys(chain.from_iterable(panels.values())))
    legend = {}
    for index, (title, series) in enumerate(panels.items()):
        axes = figure.add_subplot(
            down, across, index + 1, title=wrap_text(title, width=24), xlabel=axis_label
        )
        axes.axvline(0, color="#bbbbbb", linewidth=0.8)

        row_names = rows_by_panel[index]
        for position, (name, by_row) in enumerate(series.items()):
            offset = _compute_dodge(position, len(series), spacing=0.25)
            heights = np.array([row_names.index(row_name) for row_name in by_row]) + offset
            style = INTERVAL_STYLES[series_names.index(name)]
            legend |= _draw_series(axes, name, list(by_row.values()), heights, style)

        is_leftmost = index % across == 0
        axes.set_yticks(range(len(row_names)), labels_by_panel[index])
        axes.tick_params(labelleft=is_leftmost or not shares_rows)
        axes.set_ylim(len(row_names) - 0.5, -0.5)  # the first row is at the top

    if len(legend) > 1:
        legend_columns = min(len(legend), 3)
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=legend_columns)


def _list_row_names(series: Series) -> list[str]:
    """Lists the rows that any of a panel's series has, in the order in which they first appear."""
    return list(dict.fromkeys(chain.from_iterable(series.values())))


def _wrap_row_names(row_names: list[str]) -> list[str]:
    return [wrap_text(name, width=45) for name in row_names]


def _fit_size_to_labels(
    figure: Any, labels_by_panel: list[list[str]], across: int, down: int, shares_rows: bool
) -> None:
    """Makes a grid of forest plots large enough that no row's label is cut off."""
    lines_by_label = [label.split("\n") for label in chain.from_iterable(labels_by_panel)]
    longest_line = max(len(line) for line in chain.from_iterable(lines_by_label))
    most_lines = max(len(lines) for lines in lines_by_label)
    most_rows = max(len(labels) for labels in labels_by_panel)

    label_width = 0.075 * longest_line + 0.3
    labelled_panels = 1 if shares_rows else across
    width = 2.3 * across + label_width * labelled_panels

    row_height = 0.14 + 0.14 * most_lines
    panel_height = row_height * most_rows + 0.8
    figure.set_size_inches(max(width, 4.5), down * panel_height + 0.7)


def _draw_series(
    axes: Any, name: str, estimates: list[Figure], heights: Array, style: Style
) -> dict[str, Any]:
    """Draws one series of a forest plot, and gives its entries for the legend."""
    values, lows, highs = np.array([scale_to_percent(estimate) for estimate in estimates]).T
    error_bars = np.abs([values - lows, highs - values])
    legend = {name: axes.errorbar(values, heights, xerr=error_bars, ls="", **style)}

    is_hollow = np.array([estimate.reading in ("little", "unsure") for estimate in estimates])
    if is_hollow.any():
        (hollow_dots,) = axes.plot(
            values[is_hollow], heights[is_hollow], **style, ls="", mfc="white", zorder=3
        )
        legend["no loss shown"] = hollow_dots
    return legend


def draw_gaps(
    figure: Any,
    panels: Mapping[str, Mapping[str, Array]],
    columns: int,
    axis_label: str,
    is_lone_panel: bool = False,
) -> None:
    """Draws predicted against measured gaps, with a dot for each pair of cells.

    Each panel has the gaps under the key MEASURED, and one or two predictions of them, of which the
    last is drawn on top. A lone panel is kept narrow, so that a page can set several side by side.
    """
    least_width = PANEL_WIDTH if is_lone_panel else LEAST_FIGURE_WIDTH
    grid = _add_panels(figure, list(panels), columns, least_width)

    legend = {}
    for axes, gaps in zip(grid, panels.values(), strict=True):
        axes.axhline(0, color="#bbbbbb", linewidth=0.8)
        legend["perfect"] = axes.axline((0, 0), slope=1, color="#666666", linewidth=0.8)

        predictors = [name for name in gaps if name != MEASURED]
        styles = SCATTER_STYLES[-len(predictors) :]
        for name, style in zip(predictors, styles, strict=True):
            (dots,) = axes.plot(
                gaps[MEASURED], gaps[name], linestyle="", alpha=0.6, mew=0.6, **style
            )
            legend[name] = dots

        # Both axes get the same range, so that perfect predictions lie on the diagonal.
        ends = (*axes.get_xlim(), *axes.get_ylim())
        limits = (min(ends), max(ends))
        axes.set(xlim=limits, ylim=limits)
        axes.set(xlabel=wrap_text(f"measured {axis_label}", width=36), ylabel="predicted")

    topmost_first = list(reversed(legend))
    figure.legend(
        [legend[name] for name in topmost_first],
        topmost_first,
        loc="outside lower center",
        ncols=1 if is_lone_panel else 3,
        markerscale=2,
        labelspacing=0.2,
    )


def draw_by_depth(
    figure: Any,
    panels: Mapping[str, Mapping[str, Sequence[Estimate]]],
    depths: list[str],
    columns: int = 4,
    is_from_zero: bool = False,
    percent_label: str = "",
) -> None:
    """Draws each panel's named lines across the model's `depths`.

    An estimate that belongs to none of the depths, such as that of the RNA, is a horizontal line.
    With a `percent_label` for the y axis, values are drawn in percent. With `is_from_zero`, all
    panels share a y axis that starts at 0.
    """
    grid = _add_panels(figure, list(panels), columns, LEAST_FIGURE_WIDTH)
    scale = 100 if percent_label else 1

    legend = {}
    for axes, lines in zip(grid, panels.values(), strict=True):
        axes.set_ylabel(percent_label)
        with_depth = [name for name, estimates in lines.items() if estimates[0].depth in depths]
        for name, estimates in lines.items():
            # Lines of a single dot stand side by side, or they would hide each other.
            offset = 0.0
            if name in with_depth and len(estimates) == 1:
                offset = _compute_dodge(with_depth.index(name), len(with_depth), spacing=0.1)
            legend[name] = _draw_line(axes, name, estimates, depths, offset, scale)

    if is_from_zero:
        top = max(axes.get_ylim()[1] for axes in grid)
        for axes in grid:
            axes.set_ylim(0, max(top, 1.05))

    across = min(columns, len(grid))
    legend_columns = min(len(legend), 2 * across + 1)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=legend_columns)


def _draw_line(
    axes: Any,
    name: str,
    estimates: Sequence[Estimate],
    depths: list[str],
    offset: float,
    scale: int,
) -> Any:
    """Draws one line of `draw_by_depth`, and gives its handle for the legend."""
    style = LINE_STYLES.get(name, LINE_STYLES["linear"])
    x_limits = (-0.3, len(depths) - 0.7)

    if estimates[0].depth in depths:
        estimates = sorted(estimates, key=lambda estimate: depths.index(estimate.depth))
        positions = np.array([depths.index(estimate.depth) for estimate in estimates], float)
    else:
        # One estimate at both ends of the axis makes a horizontal line.
        estimates = [estimates[0], estimates[0]]
        positions = np.array(x_limits)

    fractions = np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates])
    values, lows, highs = scale * fractions.T

    if len(positions) == 1:
        axes.vlines(positions + offset, lows, highs, color=style["color"])
        style = style | {"markersize": 6, "linestyle": ""}
    elif name in LINES_WITH_A_BAND:
        axes.fill_between(positions, lows, highs, color=style["color"], alpha=0.13, linewidth=0)

    _set_depth_ticks(axes, depths)
    axes.set(xlabel="layer", xlim=x_limits)
    (line,) = axes.plot(positions + offset, values, **style)
    return line


def _set_depth_ticks(axes: Any, depths: list[str]) -> None:
    """Labels evenly spaced depths, always with the final embedding among them."""
    stride = len(depths) // MOST_DEPTH_TICKS + 1
    first_tick = (len(depths) - 1) % stride
    ticks = range(first_tick, len(depths), stride)

    labels = [make_printable(depths[tick]) for tick in ticks]
    has_long_names = max(len(depth) for depth in depths) > 3
    axes.set_xticks(ticks, labels, rotation=45 if has_long_names else 0)


def _compute_dodge(position: int, count: int, spacing: float) -> float:
    """Computes the offset that sets one of `count` marks beside the others, centred on 0."""
    return spacing * (position - (count - 1) / 2)


def _add_panels(figure: Any, titles: list[str], columns: int, least_width: float) -> list[Any]:
    """Sizes the figure for a grid with a panel for each title, and gives the panels' axes."""
    across = min(columns, len(titles))
    down = math.ceil(len(titles) / across)
    figure.set_size_inches(max(PANEL_WIDTH * across, least_width), 2.4 * down + 0.8)

    grid = []
    for number, title in enumerate(titles, start=1):
        grid.append(figure.add_subplot(down, across, number, title=make_printable(title)))
    return grid
