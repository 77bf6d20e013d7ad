"""The plots of a diagnosis: its shares, labels, layers, genes and look-alikes, and a map of cells.

Each `plot_…` function of one pair set gives None if the report has nothing to draw there.
"""

from typing import Any

import numpy as np

from ...judge.shares import Budget
from ...measure.details import CellMap
from ...measure.figures import READABLE, RNA, Figure, Figures
from ..formats.blocks import PARTS, Image, Page
from ..formats.pictures import Plot
from ..formats.writing import make_slugs
from ..plots import MEASURED, draw_by_depth, draw_gaps, draw_intervals
from ..words import name_all_cells
from .report import Report

MOST_PANELS = 12
MOST_GENES = 10
MOST_LABELS = 25
VARIATION_AXIS = "% of the variation"

# The map's colour scale, in percent. It is fixed, so that a model which loses nothing stays grey.
MAP_COLOURS = ["#cccccc", "#cccccc", "#E69F00", "#D55E00", "#7a1f00"]
TOP_OF_MAP_SCALE = 60


def plot_diagnosis(report: Report) -> dict[str, Plot]:
    """Gives every plot that this report has something for, by the stem of its file."""
    plotters = {
        "labels": plot_labels,
        "budget": plot_budget,
        "depths": plot_depths,
        "genes": plot_genes,
        "gaps": plot_gaps,
    }

    plots = {}
    for kind, make_plot in plotters.items():
        for pair_set, slug in make_slugs(report.setup.pair_sets).items():
            plot = make_plot(report, pair_set)
            if plot:
                plots[f"figure_{kind}_{slug}"] = plot

    cell_map = report.details.cell_map
    if cell_map and any(budget.is_answered for budget in report.budgets):
        title = f"Where biology is lost ({len(cell_map.lost):,} cells)"
        plots["figure_map"] = Plot(title, _draw_map, cell_map)
    return plots


def plot_for_html(report: Report) -> dict[str, Plot]:
    """Gives the same plots for an HTML page, where each panel of a scatter plot stands alone."""
    plots = {}
    for name, plot in plot_diagnosis(report).items():
        panels = _split_panels(name, plot)
        if panels:
            plots |= panels
        else:
            plots[name] = plot
    return plots


def show_diagnosis_plots(report: Report) -> Page:
    """Gives an image block for each plot, with the names of any panels that HTML shows instead."""
    page: Page = []
    for name, plot in plot_diagnosis(report).items():
        page.append(Image(plot.title, name, panels=list(_split_panels(name, plot))))
    return page


def _split_panels(name: str, plot: Plot) -> dict[str, Plot]:
    """Makes a plot of each panel of a scatter plot, so that a narrow page can stack them.

    Other kinds of plot are not split, and give nothing.
    """
    if plot.draw is not draw_gaps:
        return {}

    (panels,) = plot.arguments
    axis_label = plot.keywords["axis_label"]
    plots = {}
    for title, gaps in panels.items():
        plots[f"{name} {title}"] = Plot(
            "", draw_gaps, {title: gaps}, columns=1, axis_label=axis_label, is_lone_panel=True
        )
    return plots


def plot_budget(report: Report, pair_set: str) -> Plot | None:
    """Plots where each target's variation goes, over all cells and among look-alikes."""
    setup = report.setup
    panels = {}
    for budget in _select_drawn_budgets(report, pair_set):
        series = {name_all_cells(setup): _label_parts(budget.cells.shares)}
        if budget.pairs.shares:
            series["look-alike cells"] = _label_parts(budget.pairs.shares)
        panels[setup.display_names[budget.protein]] = series

    if not panels:
        return None
    title = _complete_title("Where the variation goes", report, pair_set)
    return Plot(title, draw_intervals, panels, axis_label=VARIATION_AXIS)


def _label_parts(shares: Figures) -> dict[str, Figure]:
    """Gives each whole part's share under its label, such as "lost in the head"."""
    return {PARTS[share.part].label: share for share in shares.where(step="")}


def plot_labels(report: Report, pair_set: str) -> Plot | None:
    """Plots the biology that neighbours show, in the embedding and in PCA of the RNA.

    The first row is of all cells together. The labels follow, those that trail PCA most first.
    """
    if not report.pooled_budget:
        return None

    setup = report.setup
    all_cells = ""  # the label of a figure that is of no one label
    labels_in_order = dict.fromkeys([all_cells, *report.assessment.weak_labels, *setup.label_sizes])
    labels = list(labels_in_order)[:MOST_LABELS]
    row_names = {}
    for label, size in setup.label_sizes.items():
        row_names[label] = f"within {label} ({size:,} cells)"

    series: dict[str, dict[str, Figure]] = {}
    for name, depth in (("this embedding", setup.z), ("our PCA of the RNA", RNA)):
        figures = report.select_depth(depth, pair_set)
        for label in labels:
            shown = figures.find("shown", label=label)
            if shown:
                series.setdefault(name, {})[row_names.get(label, "all cells")] = shown

    if not series:
        return None
    title = _complete_title("Biology shown by a cell's neighbours", report, pair_set)
    return Plot(title, draw_intervals, {"": series}, axis_label=VARIATION_AXIS)


def plot_depths(report: Report, pair_set: str) -> Plot | None:
    """Plots what a regression reads of each target from each layer, against the RNA itself."""
    setup = report.setup
    if len(setup.depths) < 2:
        return None

    panels = {}
    for budget in _select_drawn_budgets(report, pair_set):
        readable = report.figures.where(
            name=READABLE, pair_set=pair_set, target=budget.protein, label=""
        )
        lines = {
            "from this depth": [figure for figure in readable if figure.depth != RNA],
            "from the RNA": readable.where(depth=RNA),
        }
        drawn_lines = {name: line for name, line in lines.items() if line}
        panels[setup.display_names[budget.protein]] = drawn_lines

    if not panels:
        return None
    title = _complete_title("What can be read from each depth", report, pair_set)
    return Plot(
        title, draw_by_depth, panels, setup.depths, is_from_zero=True, percent_label=VARIATION_AXIS
    )


def plot_genes(report: Report, pair_set: str) -> Plot | None:
    """Plots how much of each target the first gene gives back, then the first two, and so on."""
    panels = {}
    for budget in _select_drawn_budgets(report, pair_set):
        if not budget.genes:
            continue
        # Each gain's note is the gene that was added last.
        first_gain, *later_gains = budget.cells.given_back[:MOST_GENES]
        rows = {first_gain.note: first_gain}
        for gain in later_gains:
            rows[f"+ {gain.note}"] = gain
        panels[report.setup.display_names[budget.protein]] = {"": rows}

    if not panels:
        return None
    title = _complete_title("Genes that carry what is lost", report, pair_set)
    return Plot(title, draw_intervals, panels, axis_label="R² regained, in points")


def plot_gaps(report: Report, pair_set: str) -> Plot | None:
    """Plots the predicted against the measured difference between the cells of look-alike pairs.

    The model's predictions are drawn over the best that a regression makes from the model's input.
    """
    setup = report.setup
    if setup.kind.are_labels:  # every pair differs in its label by exactly 1
        return None

    model_name = "the model" if setup.has_head else "regression on the embedding"
    reference_name = "regression on the RNA" if setup.has_rna else "regression on any layer"
    by_target = {gaps.target: gaps for gaps in report.details.gaps if gaps.pair_set == pair_set}
    in_pair_set = [budget for budget in report.budgets if budget.pair_set == pair_set]
    with_pairs = [budget for budget in in_pair_set if budget.pairs.shares]

    panels = {}
    for budget in with_pairs[:MOST_PANELS]:
        gaps = by_target[budget.protein]
        panel = {MEASURED: gaps.measured, reference_name: gaps.top, model_name: gaps.model}
        panels[setup.display_names[budget.protein]] = panel

    if not panels:
        return None
    title = _complete_title(
        "Differences between look-alike cells, one dot for each pair", report, pair_set
    )
    axis_label = f"difference, {setup.groups[0]} minus {setup.groups[1]}"
    return Plot(title, draw_gaps, panels, columns=4, axis_label=axis_label)


def _select_drawn_budgets(report: Report, pair_set: str) -> list[Budget]:
    """Selects the budgets that get a panel: the first few that have an answer."""
    answered = [budget for budget in report.select_asked_budgets(pair_set) if budget.is_answered]
    return answered[:MOST_PANELS]


def _complete_title(subject: str, report: Report, pair_set: str) -> str:
    """Ends a title with its pair set if there are several, and otherwise with the cells' count."""
    setup = report.setup
    if len(setup.pair_sets) == 1:
        return f"{subject} ({setup.cell_count:,} cells)"

    pair_set_title = setup.pair_set_titles[pair_set]
    uncapitalised = pair_set_title[:1].lower() + pair_set_title[1:]
    return f"{subject}: {uncapitalised}"


def _draw_map(figure: Any, cell_map: CellMap) -> None:
    """Draws the cells in a plane, coloured by how much less their neighbours show than in PCA."""
    from matplotlib.colors import LinearSegmentedColormap

    figure.set_size_inches(5.5, 4.3)
    axis_name = "UMAP" if cell_map.is_umap else "embedding's component"
    axes = figure.add_subplot(
        xlabel=f"{axis_name} 1", ylabel=f"{axis_name} 2", xticks=[], yticks=[]
    )

    drawing_order = np.argsort(cell_map.lost)  # the worst are drawn on top
    x, y = cell_map.coordinates[drawing_order].T
    percent_lost = 100 * cell_map.lost[drawing_order]

    dots = axes.scatter(
        x,
        y,
        s=np.clip(8000 / len(percent_lost), 2, 12),  # more cells get smaller dots
        c=percent_lost,
        cmap=LinearSegmentedColormap.from_list("lost", MAP_COLOURS),
        vmin=0,
        vmax=TOP_OF_MAP_SCALE,
        lw=0,
        rasterized=True,
    )
    scale_label = "R² of the neighbours lost against PCA, in points"
    figure.colorbar(dots, label=scale_label, extend="max", shrink=0.8)
