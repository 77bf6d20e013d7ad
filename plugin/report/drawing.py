"""Charts as SVG. They carry their own white ground, so they read the same on light and dark pages."""

import io
import threading
import warnings
from typing import Any

import numpy as np

# Okabe and Ito's colours, which colour-blind readers can tell apart.
STYLES: dict[str, dict[str, Any]] = {
    "linear": {"color": "#0072B2", "marker": "o"},
    "mlp": {"color": "#009E73", "marker": "s"},
    "knn_std": {"color": "#E69F00", "linewidth": 1},
    "knn_raw": {"color": "#CC79A7", "linewidth": 1},
    "head": {"color": "#D55E00"},
    "linear_on_head_outputs": {"color": "#D55E00"},
    "linear_on_pca": {"color": "#666666", "linestyle": "--"},
    "linear_on_measured": {"color": "#000000", "linestyle": ":"},
    "ceiling": {"color": "#000000", "linestyle": ":"},
    "random pairs": {"color": "#666666", "marker": "s"},
}
WITH_BAND = ("linear", "mlp", "head")
SETTINGS: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cellclaims",
    "font.size": 9,
    "lines.markersize": 3.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_one_at_a_time = threading.Lock()  # matplotlib's settings are global


def draw(chart: dict[str, Any]) -> dict[str, str]:
    from matplotlib import style
    from matplotlib.figure import Figure

    panels = chart["panels"]
    columns = min(chart.get("columns", 4), len(panels))
    rows = -(-len(panels) // columns)
    with _one_at_a_time, style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text
        figure = Figure((max(3.1 * columns, 5.5), 2.3 * rows + 0.8), layout="constrained")
        lines = {}
        for place, (title, series) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, place, title=_printable(title))
            for name, points in series.items():
                if "depths" in chart:
                    lines[name] = _by_depth(axes, name, points, chart["depths"])
                else:
                    _gaps(axes, name, points)
        if chart.get("from_zero"):
            top = max(axes.get_ylim()[1] for axes in figure.axes)
            for axes in figure.axes:
                axes.set_ylim(0, max(top, 1.05))
        if lines:
            figure.legend(
                lines.values(),
                lines,
                loc="outside lower center",
                ncols=min(len(lines), 2 * columns + 1),
                frameon=False,
            )
        figure.suptitle(_printable(chart["title"]), fontweight="bold")
        figure.savefig(svg := io.StringIO(), format="svg", facecolor="white", metadata={"Date": None})  # pyright: ignore[reportArgumentType]
    return {"svg": svg.getvalue()}


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _by_depth(axes: Any, name: str, points: list[list[Any]], depths: list[str]) -> Any:
    style = STYLES.get(name, STYLES["linear"])
    if points[0][0] is None:
        points = [[at, *points[0][1:]] for at in (-0.3, len(depths) - 0.7)]
    at, values, low, high = np.array(sorted(points)).T
    if name in WITH_BAND and len(at) > 1:
        axes.fill_between(at, low, high, color=style["color"], alpha=0.13, linewidth=0)
    elif name in WITH_BAND:
        axes.vlines(at, low, high, color=style["color"])
    step = len(depths) // 15 + 1
    ticks = range((len(depths) - 1) % step, len(depths), step)
    axes.set_xticks(ticks, [_printable(depths[tick]) for tick in ticks], rotation=45 * (max(map(len, depths)) > 3))
    axes.set(xlabel="depth", xlim=(-0.3, len(depths) - 0.7))
    return axes.plot(at, values, **{"marker": "." if len(at) == 1 else "", **style})[0]


def _gaps(axes: Any, name: str, points: list[list[float]]) -> None:
    axes.plot([-1, 1], [-1, 1], color="#666666", linewidth=0.8)
    axes.axhline(0, color="#bbbbbb", linewidth=0.8)
    axes.plot(*np.array(points).T, ".", color=STYLES[name]["color"], alpha=0.4, markeredgewidth=0, markersize=5)
    axes.set(xlabel="measured gap", ylabel="predicted gap", xlim=(-1.05, 1.05), ylim=(-1.05, 1.05))
