"""Charts in matplotlib. They carry their own white ground, so they read the same on light and dark pages."""

import io
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, style
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from .charts import ByDepth, CellMap, Chart, Curve, Heatmap, Intervals, Plane, Point, Scatter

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
DOTS: list[dict[str, Any]] = [{"color": "#E69F00", "marker": "x", "ms": 3}, {"color": "#0072B2", "marker": "."}]
SERIES: list[dict[str, Any]] = [{"color": "#0072B2", "marker": "o"}, {"color": "#D55E00", "marker": "s"}]
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000"]
MARKERS = "osD^vPX*"
WITH_BAND = ("linear", "mlp", "head", "from this depth")
EDITABLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "ps.fonttype": 42, "text.parse_math": False}
SETTINGS: Any = EDITABLE | {
    "svg.hashsalt": "cellclaims",
    "font.size": 9,
    "lines.markersize": 3.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_one_at_a_time = threading.RLock()  # matplotlib's settings are global


@contextmanager
def _our_settings() -> Iterator[None]:
    with _one_at_a_time, style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # in an SVG, the viewer's fonts draw the text
        yield


class EditableFigure(Figure):
    """Its text stays text in a PDF or SVG. matplotlib decides that when saving, by settings that are the caller's."""

    def savefig(self, *arguments: Any, **keys: Any) -> None:
        with _one_at_a_time, rc_context(EDITABLE):
            super().savefig(*arguments, **keys)

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def plot(chart: Chart) -> Figure:  # noqa: C901 (a case for each kind of chart)
    with _our_settings():
        figure = EditableFigure(layout="constrained", facecolor="white")
        match chart:
            case Intervals():
                _intervals(figure, chart)
            case Scatter():
                _scatter(figure, chart)
            case Heatmap():
                _heatmap(figure, chart)
            case Curve():
                _curve(figure, chart)
            case CellMap():
                _cell_map(figure, chart)
            case Plane():
                _plane(figure, chart)
            case ByDepth():
                _by_depth(figure, chart)
        if chart.title:
            figure.suptitle(_wrapped(chart.title, int(11 * figure.get_figwidth())), fontweight="bold")
    return figure


def svg_and_png(chart: Chart) -> tuple[str, bytes]:
    with _our_settings():
        figure = plot(chart)
        figure.savefig(png := io.BytesIO(), format="png", dpi=150, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")  # it is laid out now
        figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None})
    return svg.getvalue(), png.getvalue()


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(_printable(text), width, max_lines=3, placeholder="…")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _grid(figure: Any, titles: list[str], columns: int, least_width: float) -> list[Any]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure.set_size_inches(max(3.1 * columns, least_width), 2.4 * rows + 0.8)
    return [figure.add_subplot(rows, columns, at, title=_printable(title)) for at, title in enumerate(titles, 1)]


def _intervals(figure: Any, chart: Intervals) -> None:
    rows = [list(dict.fromkeys(row for one in panel.series.values() for row in one)) for panel in chart.panels.values()]
    labels = [[_wrapped(row, 45) for row in of_panel] for of_panel in rows]
    lines = [label.split("\n") for of_panel in labels for label in of_panel]
    columns, shares_rows = min(len(rows), 3), all(of_panel == rows[0] for of_panel in rows)
    down, beside = -(-len(rows) // columns), 0.075 * max(len(line) for label in lines for line in label) + 0.3
    height = (0.14 + 0.14 * max(map(len, lines))) * max(map(len, rows)) + 0.8
    figure.set_size_inches(max(2.3 * columns + beside * (1 if shares_rows else columns), 4.5), down * height + 0.7)
    names, key = list(dict.fromkeys(name for panel in chart.panels.values() for name in panel.series)), {}
    for at, (title, panel) in enumerate(chart.panels.items()):
        axes = figure.add_subplot(down, columns, at + 1, title=_wrapped(title, 24), xlabel=panel.axis)
        axes.axvline(0, color="#bbbbbb", linewidth=0.8)
        for number, (name, series) in enumerate(panel.series.items()):
            places = np.array(list(map(rows[at].index, series))) + 0.25 * (number - (len(panel.series) - 1) / 2)
            (values, low, high), look = np.array(list(series.values())).T, SERIES[names.index(name)]
            key[name] = axes.errorbar(values, places, xerr=np.abs([values - low, high - values]), ls="", **look)
            if (is_hollow := np.array([[name, row] in panel.hollow for row in series])).any():
                hollow = {"ls": "", "mfc": "white", "zorder": 3}
                (key["no loss shown"],) = axes.plot(values[is_hollow], places[is_hollow], **look | hollow)
        axes.set_yticks(range(len(rows[at])), labels[at])
        axes.tick_params(labelleft=not (shares_rows and at % columns))
        axes.set_ylim(len(rows[at]) - 0.5, -0.5)
    if len(key) > 1:
        figure.legend(key.values(), key, loc="outside lower center", ncols=min(len(key), 3))


def _scatter(figure: Any, chart: Scatter) -> None:
    dots = {}
    panels = _grid(figure, list(chart.panels), chart.columns, 5.5 if chart.title else 3.1)
    for axes, cloud in zip(panels, chart.panels.values(), strict=True):
        axes.axhline(0, color="#bbbbbb", linewidth=0.8)
        dots["perfect"] = axes.axline((0, 0), slope=1, color="#666666", linewidth=0.8)
        for (name, predicted), look in zip(cloud.predicted.items(), DOTS[-len(cloud.predicted) :], strict=True):
            (dots[name],) = axes.plot(cloud.measured, predicted, linestyle="", alpha=0.6, mew=0.6, **look)
        ends = (*axes.get_xlim(), *axes.get_ylim())
        axes.set(xlim=(min(ends), max(ends)), ylim=(min(ends), max(ends)))
        axes.set(xlabel=_wrapped(f"measured {chart.axis}", 36), ylabel="predicted")
    abreast = 3 if chart.title else 1
    figure.legend(
        list(dots.values())[::-1],
        list(dots)[::-1],
        loc="outside lower center",
        ncols=abreast,
        markerscale=2,
        labelspacing=0.2,
    )


def _heatmap(figure: Any, chart: Heatmap) -> None:
    labels = [_printable(row if len(row) <= 70 else f"{row[:69]}…") for row in chart.rows]
    figure.set_size_inches(
        max(0.3 * len(chart.columns), 3.5) + 0.065 * max(map(len, labels)) + 1.3, 0.27 * len(labels) + 2.2
    )
    # A head that is worse than predicting no difference loses over 100%, which would wash out all else.
    axes, top = figure.add_subplot(), float(np.clip(np.nanmax(chart.values), 20, 100))
    colours = colormaps["Oranges"].with_extremes(bad="#dddddd")
    image = axes.imshow(chart.values, cmap=colours, vmin=0, vmax=top, aspect="auto", interpolation="none")
    for (row, column), value in np.ndenumerate(chart.values):
        if mark := chart.marks[row][column]:
            axes.text(column, row, mark, ha="center", va="center", color="white" if value > 0.6 * top else "black")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xticks(
        range(len(chart.columns)), list(map(_printable, chart.columns)), rotation=60, ha="right", rotation_mode="anchor"
    )
    figure.supxlabel(_wrapped(chart.note, int(14 * figure.get_figwidth())), fontsize=9)
    figure.colorbar(image, label="% lost", shrink=0.7)


def _curve(figure: Any, chart: Curve) -> None:
    figure.set_size_inches(5.5, 3.2)
    steps, (values, low, high) = range(len(chart.names)), np.array(chart.points).T
    axes = figure.add_subplot(ylabel="% of the variation")
    axes.set_xticks(steps, list(map(_printable, chart.names)), rotation=30, ha="right", rotation_mode="anchor")
    axes.fill_between(steps, low, high, color=LINES["linear"]["color"], alpha=0.15, linewidth=0)
    axes.plot(steps, values, **LINES["linear"])


def _cell_map(figure: Any, chart: CellMap) -> None:
    """The scale is fixed, so that a model which loses nothing gets a grey map."""
    figure.set_size_inches(5.5, 4.3)
    axes = figure.add_subplot(xlabel=f"{chart.axes} 1", ylabel=f"{chart.axes} 2", xticks=[], yticks=[])
    order, size = np.argsort(chart.lost), np.clip(8000 / len(chart.lost), 2, 12)
    colours = LinearSegmentedColormap.from_list("lost", ["#cccccc", "#cccccc", "#E69F00", "#D55E00", "#7a1f00"])
    dots = axes.scatter(
        *chart.places[order].T, size, chart.lost[order], cmap=colours, vmin=0, vmax=60, lw=0, rasterized=True
    )
    figure.colorbar(dots, label="shown less than in PCA (% of the variation)", extend="max", shrink=0.8)


def _plane(figure: Any, chart: Plane) -> None:
    figure.set_size_inches(6.5, 3.8)
    axes = figure.add_subplot(xlabel=chart.across, ylabel=chart.upwards)
    for number, (name, (across, upwards)) in enumerate(chart.points.items()):
        x_bar, y_bar = ([[one.value - one.low], [one.high - one.value]] for one in (across, upwards))
        look = {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)], "markersize": 6}
        axes.errorbar(
            across.value, upwards.value, y_bar, x_bar, ls="", elinewidth=1, label=f" {_wrapped(name, 24)}", **look
        )
    axes.set_xlim(-3, 103)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), title="in order of rank")


def _by_depth(figure: Any, chart: ByDepth) -> None:
    panels, lines = _grid(figure, list(chart.panels), chart.columns, 5.5), {}
    for axes, panel in zip(panels, chart.panels.values(), strict=True):
        axes.set_ylabel(chart.axis)
        with_depth = [name for name, points in panel.items() if points[0].place is not None]
        for name, points in panel.items():
            # Lone points stand side by side, or they would hide each other.
            aside = 0.1 * (with_depth.index(name) - (len(with_depth) - 1) / 2) if name in with_depth else 0
            lines[name] = _line(axes, name, points, chart.depths, aside if len(points) == 1 else 0)
    if chart.is_from_zero:
        top = max(axes.get_ylim()[1] for axes in panels)
        for axes in panels:
            axes.set_ylim(0, max(top, 1.05))
    abreast = min(len(lines), 2 * min(chart.columns, len(panels)) + 1)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=abreast)


def _line(axes: Any, name: str, points: list[Point], depths: list[str], aside: float) -> Any:
    look, ends = LINES.get(name, LINES["linear"]), (-0.3, len(depths) - 0.7)
    rows = [(end, *points[0][1:]) for end in ends] if points[0].place is None else sorted(points)
    at, values, low, high = np.array(rows).T
    if len(at) == 1:
        axes.vlines(at + aside, low, high, color=look["color"])
        look = look | {"markersize": 6, "linestyle": ""}
    elif name in WITH_BAND:
        axes.fill_between(at, low, high, color=look["color"], alpha=0.13, linewidth=0)
    step = len(depths) // 15 + 1
    ticks = range((len(depths) - 1) % step, len(depths), step)
    rotation = 45 if max(map(len, depths)) > 3 else 0
    axes.set_xticks(ticks, [_printable(depths[tick]) for tick in ticks], rotation=rotation)
    axes.set(xlabel="layer", xlim=ends)
    return axes.plot(at + aside, values, **look)[0]
