"""The figures of tables.md."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ...probes.arrays import Array
from ..formats.charts import ByDepth, Chart, Cloud, Point, Scatter
from ..formats.writing import slugs

if TYPE_CHECKING:
    from ..results import Results

READOUTS = ("linear", "mlp", "knn_std", "knn_raw", "head", "linear_on_pca")
CLASSIFIERS = ("linear", "linear_on_head_outputs", "linear_on_measured")
MOST_POINTS = 600
MOST_PROTEINS = 12  # the tables have them all


def charts(results: "Results") -> dict[str, Chart]:
    """By name."""
    return {f"figure_{name}": chart for name, chart in _all(results) if chart.panels}


def _all(results: "Results") -> Iterator[tuple[str, ByDepth | Scatter]]:
    setup, points = results.setup, {}
    for line in results.measurements:
        if math.isfinite(line.value):
            point = Point(setup.depths.index(line.depth) if line.depth else None, line.value, line.low, line.high)
            points.setdefault((line.metric, line.pair_set, line.readout, line.protein), []).append(point)

    def series(metric: str, pair_set: str = "", readout: str = "", protein: str = "") -> list[Point]:
        return points.get((metric, pair_set, readout, protein), [])

    def by_depth(title: str, panels: dict[str, dict[str, list[Point]]]) -> ByDepth:
        kept = {panel: {name: line for name, line in lines.items() if line} for panel, lines in panels.items()}
        return ByDepth(title, setup.depths, {panel: lines for panel, lines in kept.items() if lines})

    for pair_set, slug in slugs(setup.pair_sets).items():
        panels = {
            protein: {name: series("gap_ratio", pair_set, name, protein) for name in READOUTS}
            | {"ceiling": series("gap_ratio_ceiling", pair_set, "", protein)}
            for protein in setup.proteins[:MOST_PROTEINS]
        }
        yield f"gap_ratio_{slug}", replace(by_depth(f"Gap ratio by depth: {pair_set}", panels), is_from_zero=True)
        yield f"pairs_{slug}", _scatter(results, pair_set)
    panels = {
        f"{metric.replace('_', ' ')}: {pair_set}": {name: series(metric, pair_set, name) for name in CLASSIFIERS}
        for pair_set in setup.pair_sets
        for metric in ("auc", "balanced_accuracy", "order_rate")
    }
    yield "classifier", replace(by_depth("Classifier between the two groups", panels), columns=3)
    panels = {
        protein: {name: series("pearson", "", name, protein) for name in READOUTS}
        for protein in setup.proteins[:MOST_PROTEINS]
    }
    yield "pearson", by_depth("Pearson with the measured protein", panels)
    for kind in ("raw", "centred"):
        metrics = {"look-alike pairs": f"cosine_{kind}", "random pairs": f"cosine_{kind}_random"}
        panels = {name: {of: series(metric, name) for of, metric in metrics.items()} for name in setup.pair_sets}
        yield f"cosine_{kind}", by_depth(f"Median cosine of a pair, {kind}", panels)
    shares = [point for name in ("", *setup.pair_sets) for point in series("own_knn_cross_share", name)]
    yield "own_neighbours", by_depth("Cross-group share of own neighbours", {"": {"share of edges": shares}})


def _scatter(results: "Results", pair_set: str) -> Scatter:
    pairs, proteins = results.pairs, results.setup.proteins[:MOST_PROTEINS]
    rows = [row for row, name in enumerate(pairs["pair_set"]) if name == pair_set]
    shown = rows[:: len(rows) // MOST_POINTS + 1]

    def gaps(of: str, protein: str) -> Array:
        return np.array([pairs[f"{of}_gap_{protein}"][row] for row in shown])

    panels = {
        f"{protein}: {readout}": Cloud(gaps("measured", protein), {"a pair": gaps(readout, protein)})
        for readout in ("head", "linear", "mlp")
        for protein in proteins
        if shown and f"{readout}_gap_{protein}" in pairs
    }
    title = f"Measured and predicted gaps: {pair_set}, {len(shown):,} of {len(rows):,} pairs"
    return Scatter(title, panels, min(len(proteins), 4))
