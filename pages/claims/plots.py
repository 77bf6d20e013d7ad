"""The plots of tables.md."""

import math
from itertools import product
from typing import Any

import numpy as np

from ...measure.details import Columns
from ...measure.measurements import Measurement
from ...measure.provenance.setup import Setup
from ...probes.arrays import Array
from ..formats.pictures import Plot
from ..formats.writing import slugs
from ..plots import MEASURED, draw_by_depth, draw_gaps

READOUTS = ("linear", "mlp", "knn_std", "knn_raw", "head", "linear_on_pca")
CLASSIFIERS = ("linear", "linear_on_head_outputs", "linear_on_measured")
MOST_POINTS = 600
MOST_PROTEINS = 12  # the tables have them all


def plot_readouts(setup: Setup, measurements: list[Measurement], pairs: Columns) -> dict[str, Plot]:
    """Gives every plot that these measurements have something for, by the name of its file."""
    lines: dict[tuple[str, ...], list[Measurement]] = {}
    for point in measurements:
        if math.isfinite(point.value):
            lines.setdefault(
                (point.metric, point.pair_set, point.readout, point.protein), []
            ).append(point)

    def find_line(
        metric: str, pair_set: str = "", readout: str = "", protein: str = ""
    ) -> list[Measurement]:
        return lines.get((metric, pair_set, readout, protein), [])

    plots: dict[str, Plot | None] = {}
    proteins = setup.proteins[:MOST_PROTEINS]
    for pair_set, slug in slugs(setup.pair_sets).items():
        panels = {}
        for protein in proteins:
            panels[protein] = {
                name: find_line("gap_ratio", pair_set, name, protein) for name in READOUTS
            }
            panels[protein]["ceiling"] = find_line("gap_ratio_ceiling", pair_set, protein=protein)
        plots[f"gap_ratio_{slug}"] = _plot_lines(
            f"Gap ratio by depth: {pair_set}", panels, setup, is_from_zero=True
        )
        plots[f"pairs_{slug}"] = _plot_pairs(pairs, pair_set, proteins)

    panels = {}
    for pair_set, metric in product(setup.pair_sets, ("auc", "balanced_accuracy", "order_rate")):
        title = f"{metric.replace('_', ' ')}: {pair_set}"
        panels[title] = {name: find_line(metric, pair_set, name) for name in CLASSIFIERS}
    plots["classifier"] = _plot_lines("Classifier between the two groups", panels, setup, columns=3)

    panels = {
        protein: {name: find_line("pearson", "", name, protein) for name in READOUTS}
        for protein in proteins
    }
    plots["pearson"] = _plot_lines("Pearson with the measured protein", panels, setup)

    for kind in ("raw", "centred"):
        metrics = {"look-alike pairs": f"cosine_{kind}", "random pairs": f"cosine_{kind}_random"}
        panels = {
            name: {of: find_line(metric, name) for of, metric in metrics.items()}
            for name in setup.pair_sets
        }
        plots[f"cosine_{kind}"] = _plot_lines(f"Median cosine of a pair, {kind}", panels, setup)

    shares = [
        point for name in ("", *setup.pair_sets) for point in find_line("own_knn_cross_share", name)
    ]
    plots["own_neighbours"] = _plot_lines(
        "Cross-group share of own neighbours", {"": {"share of edges": shares}}, setup
    )
    return {f"figure_{name}": plot for name, plot in plots.items() if plot}


def _plot_lines(
    title: str, panels: dict[str, dict[str, list[Measurement]]], setup: Setup, **options: Any
) -> Plot | None:
    """Leaves out the lines and panels that are empty."""
    drawn = {}
    for panel, lines in panels.items():
        if any(lines.values()):
            drawn[panel] = {name: line for name, line in lines.items() if line}
    return Plot(title, draw_by_depth, drawn, setup.depths, **options) if drawn else None


def _plot_pairs(pairs: Columns, pair_set: str, proteins: list[str]) -> Plot | None:
    rows = [row for row, name in enumerate(pairs["pair_set"]) if name == pair_set]
    drawn = rows[:: len(rows) // MOST_POINTS + 1]

    def read_gaps(source: str, protein: str) -> Array:
        return np.array(pairs[f"{source}_gap_{protein}"])[drawn]

    panels = {}
    for readout, protein in product(("head", "linear", "mlp"), proteins):
        if drawn and f"{readout}_gap_{protein}" in pairs:
            gaps = {MEASURED: read_gaps("measured", protein), "a pair": read_gaps(readout, protein)}
            panels[f"{protein}: {readout}"] = gaps
    if not panels:
        return None
    title = f"Measured and predicted gaps: {pair_set}, {len(drawn):,} of {len(rows):,} pairs"
    return Plot(title, draw_gaps, panels, min(len(proteins), 4), "gap")
