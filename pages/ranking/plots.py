"""A ranking's plots. The first shows why its winner won: the paired gaps, and each model's map."""

import math
import re
from typing import Any

import numpy as np

from ...judge.comparison import as_gain, find_margin
from ...judge.ranking import Order
from ...measure.figures import READABLE, Figure
from ...measure.neighbours.maps import Maps, lay_out
from ...probes.arrays import Array
from ..formats.pictures import Plot, make_printable, wrap_text
from ..plots import COLOURS, LINES, MARKERS, draw_intervals, in_percent
from .sets import RankedSet, find_by_model, list_orders, title_deciding_figures, title_figures

MAPS_ABREAST, MOST_MAPS = 6, 12
MOST_IN_A_LEGEND = 20
GAP_LOOKS = {
    "leads": {"color": "#0072B2", "marker": "o"},
    "is level": {"color": "#666666", "marker": "o", "mfc": "white"},
    "trails": {"color": "#D55E00", "marker": "s"},
}

Gaps = dict[
    str, tuple[float, dict[str, Figure]]
]  # by a figure's title: its margin, and each other model's gap


def plot_ranking(order: Order, sets: dict[str, RankedSet]) -> dict[str, Plot]:
    plots = {}
    if len(sets) > 1:
        plots["ranking_sets"] = _plot_sets(order, sets)
    for number, (name, ranked) in enumerate(sets.items(), 1):
        if len(sets) > 1:
            plots[f"ranking_why_{number}"] = _plot_why(ranked, f" in {name}")
        else:
            plots["ranking_why"] = _plot_why(ranked, "")

    if mixing := find_by_model(order, "batch_mixing"):
        cells = sum(ranked.setup.cells for ranked in sets.values())
        title = f"Biology against batch mixing, in {cells:,} cells"
        plots["ranking_plane"] = Plot(title, _draw_plane, mixing, find_by_model(order, "shown"))

    by_title = {title: find_by_model(order, name) for name, title in title_figures(order).items()}
    panels = {title: {"": rows} for title, rows in by_title.items() if rows}
    plots["ranking_scores"] = Plot("Models in order", draw_intervals, panels, "%")

    if checkpoints := _find_checkpoints(list(find_by_model(order, READABLE))):
        skills = find_by_model(order, READABLE, checkpoints)
        plots["ranking_curve"] = Plot(
            "What the embedding holds, by checkpoint", _draw_curve, skills
        )
    return plots


def _plot_why(ranked: RankedSet, where: str) -> Plot:
    order = ranked.order
    first, *others = order.ranks
    gaps: Gaps = {}
    for name, title in title_deciding_figures(order).items():
        by_model = {
            model: as_gain(gap)
            for model in others
            if (gap := order.gaps.first(name=name, versus=model))
        }
        if by_model:
            gaps[title] = find_margin(next(iter(by_model.values())), order.limits), by_model
    title = f"{first} against the other models{where}, in {ranked.setup.cells:,} cells"
    return Plot(title, _draw_why, order.ranks, gaps, ranked.maps)


def _draw_why(figure: Any, ranks: dict[str, int], gaps: Gaps, maps: Maps) -> None:
    models = list(ranks)[:MOST_MAPS]
    abreast = min(len(models), MAPS_ABREAST)
    map_rows = math.ceil(len(models) / abreast) * len(maps.columns)
    width = max(1.6 * abreast + 2.4, 2.0 * len(gaps) + 2.0)  # in inches
    gaps_height, maps_height = 0.25 * len(ranks) + 1.2, 1.75 * map_rows
    figure.set_size_inches(width, gaps_height + maps_height + 0.4)

    above, below = figure.subfigures(2, 1, height_ratios=[gaps_height, maps_height or 0.01])
    _draw_gaps(above, list(ranks), gaps)
    if maps.columns:
        _draw_maps(below, {model: ranks[model] for model in models}, maps, abreast)


def _draw_gaps(figure: Any, models: list[str], gaps: Gaps) -> None:
    """An interval that lies wholly outside the grey band of the margin is a lead."""
    first, *others = models
    legend = {}
    grid = figure.subplots(1, max(len(gaps), 1), sharey=True, squeeze=False)[0]
    for axes, (title, (margin, by_model)) in zip(grid, gaps.items(), strict=False):
        legend["the margin"] = axes.axvspan(
            -100 * margin, 100 * margin, color="#e6e6e6", linewidth=0
        )
        axes.axvline(0, color="#999999", linewidth=0.8)
        for model, gap in by_model.items():
            reading = "is level"
            if gap.low > margin:
                reading = "leads"
            elif gap.high < -margin:
                reading = "trails"
            value, low, high = in_percent(gap)
            legend[f"{wrap_text(first, 24)} {reading}"] = axes.errorbar(
                value,
                others.index(model),
                xerr=[[value - low], [high - value]],
                ms=5,
                ls="",
                **GAP_LOOKS[reading],
            )
        axes.set(title=title, xlabel="lead, in points", ylim=(len(others) - 0.5, -0.5))
        axes.set_yticks(range(len(others)), [wrap_text(model, 30) for model in others])
    figure.legend(
        legend.values(), [f" {name}" for name in legend], loc="outside lower center", ncols=4
    )


def _draw_maps(figure: Any, ranks: dict[str, int], maps: Maps, abreast: int) -> None:
    """Each column of the data gets a band, with every model's map and a legend."""
    places = {model: lay_out(maps.neighbours[model]) for model in ranks}
    bands = figure.subfigures(len(maps.columns), 1, squeeze=False)[:, 0]
    for band, (column, values) in zip(bands, maps.columns.items(), strict=True):
        colours = _choose_colours(values)
        grid = band.add_gridspec(
            math.ceil(len(ranks) / abreast), abreast + 1, width_ratios=[1] * abreast + [1.5]
        )
        on_top = np.random.default_rng(0).permutation(
            len(values)
        )  # so that no value hides the others
        for number, (model, rank) in enumerate(ranks.items()):
            axes = band.add_subplot(
                grid[divmod(number, abreast)], xticks=[], yticks=[], box_aspect=1
            )
            axes.spines[:].set(visible=True, color="#cccccc")
            axes.set_title(wrap_text(f"{rank}. {model}", 20), fontsize=8)
            by_cell = [colours[value] for value in values[on_top].tolist()]
            axes.scatter(*places[model][on_top].T, s=2, c=by_cell, linewidths=0, rasterized=True)
        _draw_legend(band.add_subplot(grid[:, -1]), column, colours)


def _choose_colours(values: Array) -> dict[str, Any]:
    """The commonest values come first. Past twenty, the colours repeat."""
    from matplotlib import colormaps

    names, counts = np.unique(values, return_counts=True)
    palette: list[Any] = COLOURS
    if len(names) > len(COLOURS):
        palette = [colormaps["tab20"](place) for place in (*range(0, 20, 2), *range(1, 20, 2))]
    commonest_first = names[np.argsort(-counts, kind="stable")].tolist()
    return {name: palette[place % len(palette)] for place, name in enumerate(commonest_first)}


def _draw_legend(axes: Any, column: str, colours: dict[str, Any]) -> None:
    axes.set_axis_off()
    title = make_printable(column)
    if len(colours) > MOST_IN_A_LEGEND:
        axes.text(
            0, 0.5, wrap_text(f"By {title}, which has {len(colours)} values", 24), va="center"
        )
        return
    handles = [axes.scatter([], [], s=14, color=colour) for colour in colours.values()]
    names = [f" {make_printable(name)[:22] or '(none)'}" for name in colours]
    is_long = len(names) > 10
    legend = axes.legend(
        handles,
        names,
        title=title,
        loc="center left",
        alignment="left",
        ncols=1 + is_long,
        fontsize=5.5 if is_long else 7,
        labelspacing=0.2,
        handletextpad=0,
        columnspacing=0,
        borderaxespad=0,
    )
    legend.set_in_layout(False)


def _plot_sets(whole: Order, sets: dict[str, RankedSet]) -> Plot:
    titles, models, panels = title_figures(whole), list(whole.ranks), {}
    biology = "shown" if "shown" in titles else READABLE
    for name, order in list_orders(whole, sets).items():
        if name in sets:
            name += f" ({sets[name].setup.cells:,} cells)"
        series = {
            titles[one]: find_by_model(order, one, models)
            for one in (biology, "batch_mixing")
            if one in titles
        }
        panels[name] = {title: rows for title, rows in series.items() if rows}
    return Plot("Models by data set", draw_intervals, panels, "%")


def _find_checkpoints(models: list[str]) -> list[str]:
    """Finds the models whose names differ only in a number, in its order, if they are three or more."""
    numbered = {
        model: match for model in models if (match := re.fullmatch(r"(.*?)(\d+)(\D*)", model))
    }
    series: dict[tuple[str, str], list[str]] = {}
    for model in sorted(numbered, key=lambda model: int(numbered[model][2])):
        before, _, after = numbered[model].groups()
        series.setdefault((before, after), []).append(model)
    longest = max(series.values(), key=len, default=[])
    return longest if len(longest) >= 3 else []


def _draw_plane(figure: Any, mixing: dict[str, Figure], shown: dict[str, Figure]) -> None:
    figure.set_size_inches(6.5, 3.8)
    axes = figure.add_subplot(
        xlabel="batch mixing (% of chance)", ylabel="biology shown (% of the variation)"
    )
    for number, model in enumerate(mixing):
        x, x_low, x_high = in_percent(mixing[model])
        y, y_low, y_high = in_percent(shown[model])
        axes.errorbar(
            x,
            y,
            xerr=[[x - x_low], [x_high - x]],
            yerr=[[y - y_low], [y_high - y]],
            ls="",
            elinewidth=1,
            label=f" {wrap_text(model, 24)}",  # the space keeps a name that starts with "_" in the legend
            color=COLOURS[number % len(COLOURS)],
            marker=MARKERS[number % len(MARKERS)],
            markersize=6,
        )
    axes.set_xlim(-3, 103)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), title="in order of rank")


def _draw_curve(figure: Any, skills: dict[str, Figure]) -> None:
    figure.set_size_inches(5.5, 3.2)
    steps = range(len(skills))
    values, lows, highs = zip(*map(in_percent, skills.values()), strict=True)
    axes = figure.add_subplot(ylabel="% of the variation")
    axes.set_xticks(
        steps, list(map(make_printable, skills)), rotation=30, ha="right", rotation_mode="anchor"
    )
    axes.fill_between(steps, lows, highs, color=LINES["linear"]["color"], alpha=0.15, linewidth=0)
    axes.plot(steps, values, **LINES["linear"])
