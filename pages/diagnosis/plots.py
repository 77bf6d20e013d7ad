"""A diagnosis's plots: its shares, labels, depths and genes, its look-alike pairs, and a map of its cells."""

from typing import Any

import numpy as np

from ...judge.shares import Budget
from ...measure.details import CellMap
from ...measure.figures import READABLE, RNA
from ..formats.blocks import PARTS, Image, Page
from ..formats.pictures import Plot
from ..formats.writing import slugs
from ..plots import MEASURED, draw_by_depth, draw_gaps, draw_intervals
from ..words import name_all_cells
from .report import Report

MOST_PANELS = 12
MOST_GENES = 10
MOST_LABELS = 25
OF_THE_VARIATION = "% of the variation"


def plot_answer(report: Report) -> dict[str, Plot]:
    """Gives every plot that this report has something for, by the name of its file."""
    kinds = {
        "labels": plot_labels,
        "budget": plot_budget,
        "depths": plot_depths,
        "genes": plot_genes,
        "gaps": plot_gaps,
    }
    plots = {}
    for kind, make_plot in kinds.items():
        for pair_set, slug in slugs(report.setup.pair_sets).items():
            if plot := make_plot(report, pair_set):
                plots[f"figure_{kind}_{slug}"] = plot
    cell_map = report.particulars.cell_map
    if cell_map and any(budget.is_answered for budget in report.budgets):
        plots["figure_map"] = Plot(
            f"Where biology is lost ({len(cell_map.lost):,} cells)", _draw_map, cell_map
        )
    return plots


def plot_for_html(report: Report) -> dict[str, Plot]:
    plots = {}
    for name, plot in plot_answer(report).items():
        plots |= _split_panels(name, plot) or {name: plot}
    return plots


def show_answer_plots(report: Report) -> Page:
    return [
        Image(plot.title, name, list(_split_panels(name, plot)))
        for name, plot in plot_answer(report).items()
    ]


def _split_panels(name: str, plot: Plot) -> dict[str, Plot]:
    """Makes a scatter's panels plots of their own, which a narrow page can stack."""
    if plot.draw is not draw_gaps:
        return {}
    panels, _, axis = plot.arguments
    return {
        f"{name} {title}": Plot("", draw_gaps, {title: gaps}, 1, axis, is_alone=True)
        for title, gaps in panels.items()
    }


def plot_budget(report: Report, pair_set: str) -> Plot | None:
    panels = {}
    for budget in _list_answered(report, pair_set):
        series = {}
        for name, look in (
            (name_all_cells(report.setup), budget.cells),
            ("look-alike cells", budget.pairs),
        ):
            if look.shares:
                series[name] = {
                    PARTS[share.part].label: share for share in look.shares.where(step="")
                }
        panels[report.setup.display_names[budget.protein]] = series
    if not panels:
        return None
    return Plot(
        _end_title("Where the variation goes", report, pair_set),
        draw_intervals,
        panels,
        OF_THE_VARIATION,
    )


def plot_labels(report: Report, pair_set: str) -> Plot | None:
    """Plots all cells together, and then the labels that are furthest behind the RNA's components."""
    setup = report.setup
    if not report.pooled_budget:
        return None
    labels = list(dict.fromkeys(["", *report.assessment.weak_labels, *setup.label_sizes]))[
        :MOST_LABELS
    ]
    titles = {
        label: f"within {label} ({size:,} cells)" for label, size in setup.label_sizes.items()
    }
    series = {}
    for name, depth in {"this embedding": setup.z, "PCA of the RNA": RNA}.items():
        figures = report.at(depth, pair_set)
        rows = {
            titles.get(label, "all cells"): row
            for label in labels
            if (row := figures.find("shown", label=label))
        }
        if rows:
            series[name] = rows
    if not series:
        return None
    title = _end_title("Biology shown by a cell's neighbours", report, pair_set)
    return Plot(title, draw_intervals, {"": series}, OF_THE_VARIATION)


def plot_genes(report: Report, pair_set: str) -> Plot | None:
    panels = {}
    for budget in _list_answered(report, pair_set):
        if budget.genes:
            first, *others = budget.cells.given_back[:MOST_GENES]
            rows = {first.note: first} | {f"+ {gain.note}": gain for gain in others}
            panels[report.setup.display_names[budget.protein]] = {"": rows}
    if not panels:
        return None
    return Plot(
        _end_title("Genes that carry what is lost", report, pair_set),
        draw_intervals,
        panels,
        "% given back",
    )


def plot_depths(report: Report, pair_set: str) -> Plot | None:
    setup, panels = report.setup, {}
    for budget in _list_answered(report, pair_set):
        rows = report.figures.where(
            name=READABLE, pair_set=pair_set, target=budget.protein, label=""
        )
        lines = {
            "from this depth": [row for row in rows if row.depth != RNA],
            "from the RNA": rows.where(depth=RNA),
        }
        panels[setup.display_names[budget.protein]] = {
            name: line for name, line in lines.items() if line
        }
    if not panels or len(setup.depths) < 2:
        return None
    title = _end_title("What can be read from each depth", report, pair_set)
    return Plot(
        title, draw_by_depth, panels, setup.depths, is_from_zero=True, percent_axis=OF_THE_VARIATION
    )


def plot_gaps(report: Report, pair_set: str) -> Plot | None:
    setup = report.setup
    model = "the model" if setup.given_head else "our best from the embedding"
    top = "our best from the RNA" if setup.has_rna else "our best from any layer"
    by_target = {gaps.target: gaps for gaps in report.particulars.gaps if gaps.pair_set == pair_set}

    with_pairs = [
        budget for budget in report.budgets if budget.pair_set == pair_set and budget.pairs.shares
    ]
    panels = {}
    for budget in with_pairs[:MOST_PANELS]:
        gaps = by_target[budget.protein]
        panels[setup.display_names[budget.protein]] = {
            MEASURED: gaps.measured,
            top: gaps.top,
            model: gaps.model,
        }
    if not panels or setup.kind.are_labels:  # in a label, every pair differs by 1
        return None
    title = _end_title("Look-alike cells, a dot a pair", report, pair_set)
    return Plot(
        title, draw_gaps, panels, 4, f"difference, {setup.groups[0]} minus {setup.groups[1]}"
    )


def _list_answered(report: Report, pair_set: str) -> list[Budget]:
    answered = [
        budget
        for budget in report.asked_budgets
        if budget.pair_set == pair_set and budget.is_answered
    ]
    return answered[:MOST_PANELS]


def _end_title(start: str, report: Report, pair_set: str) -> str:
    if len(report.setup.pair_sets) == 1:
        return f"{start} ({report.setup.cells:,} cells)"
    title = report.setup.pair_set_titles[pair_set]
    return f"{start}: {title[:1].lower()}{title[1:]}"


def _draw_map(figure: Any, cell_map: CellMap) -> None:
    """The scale is fixed, so that a model which loses nothing gets a grey map."""
    from matplotlib.colors import LinearSegmentedColormap

    figure.set_size_inches(5.5, 4.3)
    axis = "UMAP" if cell_map.is_umap else "embedding's component"
    axes = figure.add_subplot(xlabel=f"{axis} 1", ylabel=f"{axis} 2", xticks=[], yticks=[])

    order = np.argsort(cell_map.lost)  # the worst are drawn on top
    places, lost = cell_map.places[order], 100 * cell_map.lost[order]
    size = np.clip(8000 / len(lost), 2, 12)
    colours = LinearSegmentedColormap.from_list(
        "lost", ["#cccccc", "#cccccc", "#E69F00", "#D55E00", "#7a1f00"]
    )
    dots = axes.scatter(*places.T, size, lost, cmap=colours, vmin=0, vmax=60, lw=0, rasterized=True)
    figure.colorbar(
        dots, label="shown less than in PCA (% of the variation)", extend="max", shrink=0.8
    )
