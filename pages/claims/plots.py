"""The plots of tables.md, which show how the read-outs do at each depth of the model.

A read-out is a predictor that is fitted on an embedding, such as ridge regression ("linear") or an
MLP. A gap is the difference in a protein between the two cells of a look-alike pair, and the gap
ratio is the median predicted gap over the median measured one.
"""

import math
from itertools import product
from typing import Any

import numpy as np

from ...measure.details import Columns
from ...measure.measurements import Measurement
from ...measure.provenance.setup import Setup
from ...probes.arrays import Array
from ..formats.pictures import Plot
from ..formats.writing import make_slugs
from ..plots import MEASURED, draw_by_depth, draw_gaps

READOUTS = ("linear", "mlp", "knn_std", "knn_raw", "head", "linear_on_pca")
SCATTERED_READOUTS = ("head", "linear", "mlp")
CLASSIFIERS = ("linear", "linear_on_head_outputs", "linear_on_measured")
CLASSIFIER_METRICS = ("auc", "balanced_accuracy", "order_rate")

MAX_POINTS = 600  # in one panel of a scatter plot
MAX_SCATTER_COLUMNS = 4
MAX_PROTEINS = 12  # the tables have them all

# The points of a line differ in depth, and have the same metric, pair set, read-out and protein.
Lines = dict[tuple[str, str, str, str], list[Measurement]]
Panels = dict[str, dict[str, list[Measurement]]]  # by the panel's title, then by the line's name


def plot_readouts(setup: Setup, measurements: list[Measurement], pairs: Columns) -> dict[str, Plot]:
    """Gives every plot that these measurements have something for, by the name of its file.

    `pairs` is a table with a row for each look-alike pair, and its measured and predicted gaps.
    """
    lines = _group_into_lines(measurements)
    proteins = setup.proteins[:MAX_PROTEINS]

    plots: dict[str, Plot | None] = {}
    for pair_set, slug in make_slugs(setup.pair_sets).items():
        plots[f"gap_ratio_{slug}"] = _plot_gap_ratios(lines, setup, pair_set, proteins)
        plots[f"pairs_{slug}"] = _plot_pairs(pairs, pair_set, proteins)
    plots["classifier"] = _plot_classifiers(lines, setup)
    plots["pearson"] = _plot_correlations(lines, setup, proteins)
    for kind in ("raw", "centred"):
        plots[f"cosine_{kind}"] = _plot_cosines(lines, setup, kind)
    plots["own_neighbours"] = _plot_own_neighbours(lines, setup)

    return {f"figure_{name}": plot for name, plot in plots.items() if plot}


def _group_into_lines(measurements: list[Measurement]) -> Lines:
    lines: Lines = {}
    for point in measurements:
        if math.isfinite(point.value):
            key = (point.metric, point.pair_set, point.readout, point.protein)
            lines.setdefault(key, []).append(point)
    return lines


def _get_line(
    lines: Lines, metric: str, pair_set: str = "", readout: str = "", protein: str = ""
) -> list[Measurement]:
    return lines.get((metric, pair_set, readout, protein), [])


def _plot_gap_ratios(lines: Lines, setup: Setup, pair_set: str, proteins: list[str]) -> Plot | None:
    panels: Panels = {}
    for protein in proteins:
        panel = {name: _get_line(lines, "gap_ratio", pair_set, name, protein) for name in READOUTS}
        panel["ceiling"] = _get_line(lines, "gap_ratio_ceiling", pair_set, protein=protein)
        panels[protein] = panel
    return _plot_by_depth(f"Gap ratio by depth: {pair_set}", panels, setup, is_from_zero=True)


def _plot_classifiers(lines: Lines, setup: Setup) -> Plot | None:
    """Plots a row of panels for each pair set, with a column for each metric."""
    panels: Panels = {}
    for pair_set, metric in product(setup.pair_sets, CLASSIFIER_METRICS):
        title = f"{metric.replace('_', ' ')}: {pair_set}"
        panels[title] = {name: _get_line(lines, metric, pair_set, name) for name in CLASSIFIERS}

    columns = len(CLASSIFIER_METRICS)
    return _plot_by_depth("Classifier between the two groups", panels, setup, columns=columns)


def _plot_correlations(lines: Lines, setup: Setup, proteins: list[str]) -> Plot | None:
    panels: Panels = {}
    for protein in proteins:
        panels[protein] = {
            name: _get_line(lines, "pearson", readout=name, protein=protein) for name in READOUTS
        }
    return _plot_by_depth("Pearson with the measured protein", panels, setup)


def _plot_cosines(lines: Lines, setup: Setup, kind: str) -> Plot | None:
    """Plots how alike the two cells of a pair are. `kind` is "raw" or "centred"."""
    panels: Panels = {}
    for pair_set in setup.pair_sets:
        panels[pair_set] = {
            "look-alike pairs": _get_line(lines, f"cosine_{kind}", pair_set),
            "random pairs": _get_line(lines, f"cosine_{kind}_random", pair_set),
        }
    return _plot_by_depth(f"Median cosine of a pair, {kind}", panels, setup)


def _plot_own_neighbours(lines: Lines, setup: Setup) -> Plot | None:
    """Plots the fraction of edges that join the two groups, in each depth's own neighbour graph."""
    points = []
    for pair_set in ("", *setup.pair_sets):
        points += _get_line(lines, "own_knn_cross_share", pair_set)

    panels = {"": {"share of edges": points}}
    return _plot_by_depth("Cross-group share of own neighbours", panels, setup)


def _plot_by_depth(title: str, panels: Panels, setup: Setup, **options: Any) -> Plot | None:
    """Plots the lines and panels that are not empty, or gives None if all are."""
    drawn: Panels = {}
    for panel_title, lines in panels.items():
        if any(lines.values()):
            drawn[panel_title] = {name: line for name, line in lines.items() if line}

    if not drawn:
        return None
    return Plot(title, draw_by_depth, drawn, setup.depths, **options)


def _plot_pairs(pairs: Columns, pair_set: str, proteins: list[str]) -> Plot | None:
    """Plots predicted against measured gaps, for an evenly spaced subsample of the pairs."""
    rows = [row for row, name in enumerate(pairs["pair_set"]) if name == pair_set]
    if not rows:
        return None
    step = len(rows) // MAX_POINTS + 1
    drawn_rows = rows[::step]

    def read_gaps(source: str, protein: str) -> Array:
        return np.array(pairs[f"{source}_gap_{protein}"])[drawn_rows]

    panels = {}
    for readout, protein in product(SCATTERED_READOUTS, proteins):
        if f"{readout}_gap_{protein}" in pairs:
            gaps = {MEASURED: read_gaps("measured", protein), "a pair": read_gaps(readout, protein)}
            panels[f"{protein}: {readout}"] = gaps
    if not panels:
        return None

    title = f"Measured and predicted gaps: {pair_set}, {len(drawn_rows):,} of {len(rows):,} pairs"
    columns = min(len(proteins), MAX_SCATTER_COLUMNS)
    return Plot(title, draw_gaps, panels, columns, "gap")
