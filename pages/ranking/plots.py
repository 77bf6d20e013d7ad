"""The plots of a ranking.

- "ranking_sets" shows the models in each data set, if there are several.
- "ranking_why" shows why the first model won: its paired gap to each other model in each deciding
  figure, above a UMAP-like map of every model.
- "ranking_plane" plots the biology shown against batch mixing.
- "ranking_scores" shows every figure of every model, with its interval.
- "ranking_curve" follows the checkpoints of one training run, if the models' names suggest one.

All sizes are in inches.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from ...judge.comparison import find_margin, orient_as_gain
from ...judge.ranking import Order
from ...measure.figures import READABLE, Figure
from ...measure.neighbours.maps import Maps, lay_out
from ...probes.arrays import Array
from ..formats.pictures import Plot, wrap_text
from ..formats.text import make_printable
from ..plots import COLOURS, LINE_STYLES, MARKERS, draw_intervals, scale_to_percent
from .sets import RankedSet, find_by_model, list_orders, title_deciding_figures, title_figures

MOST_MAPS = 12
MOST_MAPS_ACROSS = 6
MOST_LEGEND_ENTRIES = 20
MOST_ENTRIES_IN_A_COLUMN = 10  # of a map's legend
LONGEST_LEGEND_ENTRY = 22  # in characters

FEWEST_CHECKPOINTS = 3
# Splits a name such as "step_200k" around its last number.
NUMBERED_NAME = re.compile(r"(?P<prefix>.*?)(?P<number>\d+)(?P<suffix>\D*)")

# By how the first model stands against another.
GAP_STYLES = {
    "leads": {"color": "#0072B2", "marker": "o"},
    "is level": {"color": "#666666", "marker": "o", "mfc": "white"},
    "trails": {"color": "#D55E00", "marker": "s"},
}


class GapPanel(NamedTuple):
    """By how much the first model leads the others in one figure."""

    margin: float  # a gap counts as a lead only if its whole interval is beyond this
    gaps: dict[str, Figure]  # by the other model; above 0 where the first is better


def plot_ranking(order: Order, sets: dict[str, RankedSet]) -> dict[str, Plot]:
    """Gives every plot that this ranking has something for, by the stem of its file.

    The most telling one comes first.
    """
    plots = {}
    if len(sets) > 1:
        plots["ranking_sets"] = _plot_sets(order, sets)
        for number, (dataset, ranked) in enumerate(sets.items(), start=1):
            plots[f"ranking_why_{number}"] = _plot_reasons(ranked, scope=f" in {dataset}")
    else:
        (ranked,) = sets.values()
        plots["ranking_why"] = _plot_reasons(ranked, scope="")

    mixing = find_by_model(order, "batch_mixing")
    if mixing:
        cell_count = sum(ranked.setup.cell_count for ranked in sets.values())
        title = f"Biology against batch mixing, in {cell_count:,} cells"
        plots["ranking_plane"] = Plot(title, _draw_plane, mixing, find_by_model(order, "shown"))

    plots["ranking_scores"] = _plot_scores(order)

    checkpoints = _find_checkpoints(list(find_by_model(order, READABLE)))
    if checkpoints:
        title = "What the embedding holds, by checkpoint"
        readable = find_by_model(order, READABLE, checkpoints)
        plots["ranking_curve"] = Plot(title, _draw_curve, readable)
    return plots


def _plot_sets(overall: Order, sets: dict[str, RankedSet]) -> Plot:
    """Plots the biology and the batch mixing of each model, with a panel for each data set."""
    titles = title_figures(overall)
    biology = "shown" if "shown" in titles else READABLE
    names = [name for name in (biology, "batch_mixing") if name in titles]
    models = list(overall.ranks)

    panels = {}
    for dataset, order in list_orders(overall, sets).items():
        series = {}
        for name in names:
            by_model = find_by_model(order, name, models)
            if by_model:
                series[titles[name]] = by_model

        panel_title = dataset
        if dataset in sets:  # the mean of the sets has no cells of its own
            panel_title += f" ({sets[dataset].setup.cell_count:,} cells)"
        panels[panel_title] = series
    return Plot("Models by data set", draw_intervals, panels, axis_label="%")


def _plot_scores(order: Order) -> Plot:
    """Plots the models by rank, with a panel for each figure."""
    panels = {}
    for name, title in title_figures(order).items():
        by_model = find_by_model(order, name)
        if by_model:
            panels[title] = {"": by_model}
    return Plot("Models in order", draw_intervals, panels, axis_label="%")


def _plot_reasons(ranked: RankedSet, scope: str) -> Plot:
    """Plots why the first model won. `scope` names the data set in the title, as in " in lung"."""
    order = ranked.order
    first, *others = order.ranks

    panels = {}
    for name, figure_title in title_deciding_figures(order).items():
        gaps = {}
        for model in others:
            gap = order.gaps.first(name=name, versus=model)
            if gap:
                gaps[model] = orient_as_gain(gap)
        if gaps:
            any_gap = next(iter(gaps.values()))  # all have the same margin
            panels[figure_title] = GapPanel(find_margin(any_gap, order.thresholds), gaps)

    title = (
        f"The lead of {first} over the other models{scope}, in {ranked.setup.cell_count:,} cells"
    )
    return Plot(title, _draw_reasons, order.ranks, panels, ranked.maps)


def _draw_reasons(
    figure: Any, ranks: dict[str, int], panels: dict[str, GapPanel], maps: Maps
) -> None:
    """Draws the first model's gaps to the others, above the maps of the best models."""
    mapped_ranks = dict(list(ranks.items())[:MOST_MAPS])
    across = min(len(mapped_ranks), MOST_MAPS_ACROSS)
    map_rows = math.ceil(len(mapped_ranks) / across) * len(maps.columns)

    width = max(1.6 * across + 2.4, 2.0 * len(panels) + 2.0)
    gaps_height = 0.25 * len(ranks) + 1.2
    maps_height = 1.75 * map_rows
    figure.set_size_inches(width, gaps_height + maps_height + 0.4)

    # The lower part needs some height even if there are no maps.
    above, below = figure.subfigures(2, 1, height_ratios=[gaps_height, maps_height or 0.01])
    _draw_gap_panels(above, list(ranks), panels)
    if maps.columns:
        _draw_maps(below, mapped_ranks, maps, across)


def _draw_gap_panels(figure: Any, models: list[str], panels: dict[str, GapPanel]) -> None:
    """Draws each gap over a grey band for the margin. An interval wholly outside it is a lead."""
    first, *others = models
    first_label = wrap_text(first, width=24)
    row_labels = [wrap_text(f"over {model}", width=30) for model in others]

    legend = {}
    grid = figure.subplots(1, max(len(panels), 1), sharey=True, squeeze=False)[0]
    for axes, (title, panel) in zip(grid, panels.items(), strict=False):
        margin = 100 * panel.margin
        legend["the margin"] = axes.axvspan(-margin, margin, color="#e6e6e6", linewidth=0)
        axes.axvline(0, color="#999999", linewidth=0.8)

        for model, gap in panel.gaps.items():
            reading = _read_gap(gap, panel.margin)
            value, error_bar = _split_error_bar(gap)
            legend[f"{first_label} {reading}"] = axes.errorbar(
                value, others.index(model), xerr=error_bar, ms=5, ls="", **GAP_STYLES[reading]
            )

        axes.set(title=title, xlabel="lead, in points", ylim=(len(others) - 0.5, -0.5))
        axes.set_yticks(range(len(others)), row_labels)

    entries = [_protect_legend_entry(name) for name in legend]
    figure.legend(legend.values(), entries, loc="outside lower center", ncols=4)


def _read_gap(gap: Figure, margin: float) -> str:
    """Says how the first model stands against another, as a key of GAP_STYLES."""
    if gap.low > margin:
        return "leads"
    if gap.high < -margin:
        return "trails"
    return "is level"


def _draw_maps(figure: Any, ranks: dict[str, int], maps: Maps, across: int) -> None:
    """Draws a band of maps for each column of the data, such as the batch, coloured by it."""
    coordinates = {model: lay_out(maps.neighbours[model]) for model in ranks}
    down = math.ceil(len(ranks) / across)
    width_ratios = [1] * across + [1.5]  # the last is for the legend

    bands = figure.subfigures(len(maps.columns), 1, squeeze=False)[:, 0]
    for band, (column, values) in zip(bands, maps.columns.items(), strict=True):
        grid = band.add_gridspec(down, across + 1, width_ratios=width_ratios)

        # Cells are drawn in a random order, so that no value hides the others.
        drawing_order = np.random.default_rng(0).permutation(len(values))
        colours = _choose_colours(values)
        cell_colours = [colours[value] for value in values[drawing_order].tolist()]

        for index, (model, rank) in enumerate(ranks.items()):
            row, position_in_row = divmod(index, across)
            axes = band.add_subplot(grid[row, position_in_row], xticks=[], yticks=[], box_aspect=1)
            axes.spines[:].set(visible=True, color="#cccccc")
            axes.set_title(wrap_text(f"{rank}. {model}", width=20), fontsize=8)

            x, y = coordinates[model][drawing_order].T
            axes.scatter(x, y, s=2, c=cell_colours, linewidths=0, rasterized=True)

        _draw_map_legend(band.add_subplot(grid[:, -1]), column, colours)


def _choose_colours(values: Array) -> dict[str, Any]:
    """Chooses a colour for each distinct value, the commonest first. Past twenty, they repeat."""
    from matplotlib import colormaps

    names, counts = np.unique(values, return_counts=True)
    commonest_first = names[np.argsort(-counts, kind="stable")].tolist()

    palette: list[Any] = COLOURS
    if len(names) > len(COLOURS):
        # tab20 alternates a dark and a light shade of each hue. The dark ones are used first.
        dark_then_light = [*range(0, 20, 2), *range(1, 20, 2)]
        palette = [colormaps["tab20"](index) for index in dark_then_light]
    return {name: palette[index % len(palette)] for index, name in enumerate(commonest_first)}


def _draw_map_legend(axes: Any, column: str, colours: dict[str, Any]) -> None:
    """Draws the legend of a band of maps, or only counts the values if they are too many."""
    axes.set_axis_off()
    title = make_printable(column)
    if len(colours) > MOST_LEGEND_ENTRIES:
        summary = f"By {title}, which has {len(colours)} values"
        axes.text(0, 0.5, wrap_text(summary, width=24), va="center")
        return

    handles = []
    entries = []
    for name, colour in colours.items():
        short_name = make_printable(name)[:LONGEST_LEGEND_ENTRY] or "(none)"
        handles.append(axes.scatter([], [], s=14, color=colour))
        entries.append(_protect_legend_entry(short_name))

    is_long = len(entries) > MOST_ENTRIES_IN_A_COLUMN
    legend = axes.legend(
        handles,
        entries,
        title=title,
        loc="center left",
        alignment="left",
        ncols=2 if is_long else 1,
        fontsize=5.5 if is_long else 7,
        labelspacing=0.2,
        handletextpad=0,
        columnspacing=0,
        borderaxespad=0,
    )
    legend.set_in_layout(False)


def _draw_plane(figure: Any, mixing: dict[str, Figure], biology: dict[str, Figure]) -> None:
    """Draws each model's biology shown against its batch mixing, with both intervals."""
    figure.set_size_inches(6.5, 3.8)
    axes = figure.add_subplot(
        xlabel="batch mixing (% of chance)", ylabel="biology shown (% of the variation)"
    )

    for index, model in enumerate(mixing):
        x, x_error_bar = _split_error_bar(mixing[model])
        y, y_error_bar = _split_error_bar(biology[model])
        axes.errorbar(
            x,
            y,
            xerr=x_error_bar,
            yerr=y_error_bar,
            ls="",
            elinewidth=1,
            label=_protect_legend_entry(wrap_text(model, width=24)),
            color=COLOURS[index % len(COLOURS)],
            marker=MARKERS[index % len(MARKERS)],
            markersize=6,
        )

    axes.set_xlim(-3, 103)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), title="in order of rank")


def _find_checkpoints(models: list[str]) -> list[str]:
    """Finds the longest series of models whose names differ only in a number, in rising order.

    It gives none if that series is too short to make a curve.
    """
    numbered = []
    for model in models:
        match = NUMBERED_NAME.fullmatch(model)
        if match:
            numbered.append(match)
    numbered.sort(key=lambda match: int(match["number"]))

    series: dict[tuple[str, str], list[str]] = {}
    for match in numbered:
        series.setdefault((match["prefix"], match["suffix"]), []).append(match.string)

    longest = max(series.values(), key=len, default=[])
    if len(longest) < FEWEST_CHECKPOINTS:
        return []
    return longest


def _draw_curve(figure: Any, readable: dict[str, Figure]) -> None:
    """Draws what a regression reads from each checkpoint, at even distances, with its interval."""
    figure.set_size_inches(5.5, 3.2)
    axes = figure.add_subplot(ylabel="% of the variation")

    positions = range(len(readable))
    labels = [make_printable(model) for model in readable]
    axes.set_xticks(positions, labels, rotation=30, ha="right", rotation_mode="anchor")

    in_percent = [scale_to_percent(estimate) for estimate in readable.values()]
    values, lows, highs = zip(*in_percent, strict=True)
    style = LINE_STYLES["linear"]
    axes.fill_between(positions, lows, highs, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(positions, values, **style)


def _split_error_bar(estimate: Figure) -> tuple[float, list[list[float]]]:
    """Gives the value in percent, and its distances to the interval's ends as matplotlib wants."""
    value, low, high = scale_to_percent(estimate)
    return value, [[value - low], [high - value]]


def _protect_legend_entry(name: str) -> str:
    """Puts a space before a name, as matplotlib leaves out of a legend any that starts with "_"."""
    return f" {name}"
