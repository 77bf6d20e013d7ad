"""Charts as SVG and PNG. They carry their own white ground, so they read the same on light and dark pages."""

import io
import threading
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..engine.jobs import Job, gather
from ..probes.arrays import Array
from .charts import Bars, ByDepth, Chart, Curve, Heatmap, Point, Scatter
from .colours import PARTS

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
    "random pairs": {"color": "#666666", "marker": "s"},
}
DOTS: list[dict[str, Any]] = [{"color": "#E69F00", "marker": "x", "ms": 3}, {"color": "#0072B2", "marker": "."}]
WITH_BAND = ("linear", "mlp", "head")
SETTINGS: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cellclaims",
    "font.size": 9,
    "lines.markersize": 3.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_one_at_a_time = threading.Lock()  # matplotlib's settings are global


@dataclass(frozen=True)
class Picture:
    svg: str
    png: Array  # its bytes


def drawn(charts: dict[str, Chart]) -> dict[str, Picture]:
    """Pictures are kept in the cache, so that a warm run need not load matplotlib."""
    jobs = {name: Job("Drawing figures", draw, chart) for name, chart in charts.items()}
    gather(jobs.values())
    return {name: job.result for name, job in jobs.items()}


def draw(chart: Chart) -> Picture:
    from matplotlib import style
    from matplotlib.figure import Figure

    with _one_at_a_time, style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # in an SVG, the viewer's fonts draw the text
        figure: Any = Figure(layout="constrained", facecolor="white")
        match chart:
            case Bars():
                _bars(figure, chart)
            case Scatter():
                _scatter(figure, chart)
            case Heatmap():
                _heatmap(figure, chart)
            case Curve():
                _curve(figure, chart)
            case ByDepth():
                _by_depth(figure, chart)
        if chart.title:
            figure.suptitle(_printable(chart.title), fontweight="bold")
        figure.savefig(png := io.BytesIO(), format="png", dpi=150, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine("none")  # it is laid out now
        figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None})
    return Picture(svg.getvalue(), np.frombuffer(png.getvalue(), np.uint8))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _grid(figure: Any, titles: list[str], columns: int, least_width: float) -> list[Any]:
    columns = min(columns, len(titles))
    rows = -(-len(titles) // columns)
    figure.set_size_inches(max(3.1 * columns, least_width), 2.4 * rows + 0.8)
    return [figure.add_subplot(rows, columns, at, title=_printable(title)) for at, title in enumerate(titles, 1)]


def _bars(figure: Any, chart: Bars) -> None:
    from matplotlib.patches import Patch

    figure.set_size_inches(7.5, 0.38 * len(chart.rows) + 1.1)
    axes, seen = figure.add_subplot(xlim=(0, 1), xticks=[], frame_on=False), set()
    for place, (_, bar) in enumerate(chart.rows):
        start = 0.0
        for part, width, text, is_unsure in bar.segments:
            look = {"color": PARTS[part].colour, "edgecolor": "white", "hatch": "///" if is_unsure else None}
            axes.barh(-place, width, left=start, **look)
            if width >= 0.05:
                axes.text(start + width / 2, -place, text, color=PARTS[part].ink, ha="center", va="center")
            start += width
            seen.add(part)
    axes.set_yticks(-np.arange(len(chart.rows)), [_printable(name) for name, _ in chart.rows])
    axes.tick_params(length=0)
    key = [Patch(color=style.colour, label=style.label) for part, style in PARTS.items() if part in seen]
    if any(segment.is_unsure for _, bar in chart.rows for segment in bar.segments):
        key.append(Patch(facecolor="#777777", edgecolor="white", hatch="///", label="unsure"))
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), handlelength=1, columnspacing=1.2)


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
        axes.set(xlabel=_printable(f"measured {chart.axis}"), ylabel="predicted")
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
    from matplotlib import colormaps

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
    figure.supxlabel(chart.note, fontsize=9)
    figure.colorbar(image, label="% lost", shrink=0.7)


def _curve(figure: Any, chart: Curve) -> None:
    figure.set_size_inches(5.5, 3.2)
    steps, (values, low, high) = range(len(chart.names)), np.array(chart.points).T
    axes = figure.add_subplot(ylabel="% of the variation")
    axes.set_xticks(steps, list(map(_printable, chart.names)), rotation=30, ha="right", rotation_mode="anchor")
    axes.fill_between(steps, low, high, color=LINES["linear"]["color"], alpha=0.15, linewidth=0)
    axes.plot(steps, values, **LINES["linear"])


def _by_depth(figure: Any, chart: ByDepth) -> None:
    panels, lines = _grid(figure, list(chart.panels), chart.columns, 5.5), {}
    for axes, panel in zip(panels, chart.panels.values(), strict=True):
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
    style, ends = LINES.get(name, LINES["linear"]), (-0.3, len(depths) - 0.7)
    rows = [(end, *points[0][1:]) for end in ends] if points[0].place is None else sorted(points)
    at, values, low, high = np.array(rows).T
    if len(at) == 1:
        axes.vlines(at + aside, low, high, color=style["color"])
        style = style | {"markersize": 6, "linestyle": ""}
    elif name in WITH_BAND:
        axes.fill_between(at, low, high, color=style["color"], alpha=0.13, linewidth=0)
    step = len(depths) // 15 + 1
    ticks = range((len(depths) - 1) % step, len(depths), step)
    rotation = 45 if max(map(len, depths)) > 3 else 0
    axes.set_xticks(ticks, [_printable(depths[tick]) for tick in ticks], rotation=rotation)
    axes.set(xlabel="layer", xlim=ends)
    return axes.plot(at + aside, values, **style)[0]
