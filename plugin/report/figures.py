"""Which figures a run has, as plain descriptions that `drawing` turns into SVG."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ...evidence.scores import Row
from ..outcome import Outcome

Chart = dict[str, Any]
PROBES = ("linear", "mlp", "knn_std", "knn_raw", "head", "linear_on_pca")
PANELS = ("linear", "linear_on_head_outputs", "linear_on_measured")
MOST_POINTS = 600


def charts(outcome: Outcome, pairs: dict[str, list[Any]]) -> dict[str, Chart]:
    """By file name. A chart has panels, a panel has series, and a series has a point for each depth or one level."""
    return {f"figure_{name}.svg": chart for name, chart in _all(outcome, pairs) if chart["panels"]}


def _all(outcome: Outcome, pairs: dict[str, list[Any]]) -> Iterator[tuple[str, Chart]]:
    evidence, index = outcome.evidence, {}
    for row in outcome.rows:
        if math.isfinite(row.value):
            index.setdefault((row.metric, row.pair_set, row.readout, row.protein), []).append(row)

    def series(metric: str, pair_set: str = "", readout: str = "", protein: str = "") -> list[list[Any]]:
        rows: list[Row] = index.get((metric, pair_set, readout, protein), [])
        return [[evidence.depths.index(row.depth) if row.depth else None, *row[6:]] for row in rows]

    def chart(title: str, panels: dict[str, dict[str, list[list[Any]]]]) -> Chart:
        kept = {name: {line: points for line, points in own.items() if points} for name, own in panels.items()}
        return {
            "title": title,
            "depths": evidence.depths,
            "panels": {name: own for name, own in kept.items() if own},
        }

    slugs = [re.sub(r"[^A-Za-z0-9]+", "_", name)[:40] for name in evidence.pair_sets]
    slugs = (
        slugs
        if len({slug.lower() for slug in slugs}) == len(slugs)
        else [f"{n}_{slug}" for n, slug in enumerate(slugs)]
    )
    for pair_set, slug in zip(evidence.pair_sets, slugs, strict=True):
        panels = {
            protein: {name: series("gap_ratio", pair_set, name, protein) for name in PROBES}
            | {"ceiling": series("gap_ratio_ceiling", pair_set, "", protein)}
            for protein in evidence.proteins
        }
        yield f"gap_ratio_{slug}", chart(f"Gap ratio by depth: {pair_set}", panels) | {"from_zero": True}
        yield f"pairs_{slug}", _scatter(pairs, pair_set, evidence.proteins)
    panels = {
        f"{metric.replace('_', ' ')}: {pair_set}": {name: series(metric, pair_set, name) for name in PANELS}
        for pair_set in evidence.pair_sets
        for metric in ("auc", "balanced_accuracy", "order_rate")
    }
    yield "classifier", chart("Classifier between the two groups", panels) | {"columns": 3}
    panels = {protein: {name: series("pearson", "", name, protein) for name in PROBES} for protein in evidence.proteins}
    yield "pearson", chart("Pearson with the measured protein", panels)
    for kind in ("raw", "centred"):
        panels = {
            own: {
                "look-alike pairs": series(f"cosine_{kind}", own),
                "random pairs": series(f"cosine_{kind}_random", own),
            }
            for own in evidence.pair_sets
        }
        yield f"cosine_{kind}", chart(f"Median cosine of a pair, {kind}", panels)
    shares = [point for own in ("", *evidence.pair_sets) for point in series("own_knn_cross_share", own)]
    yield "own_neighbours", chart("Cross-group share of own neighbours", {"": {"share of edges": shares}})


def _scatter(pairs: dict[str, list[Any]], pair_set: str, proteins: list[str]) -> Chart:
    rows = [place for place, own in enumerate(pairs["pair_set"]) if own == pair_set]
    shown = rows[:: len(rows) // MOST_POINTS + 1]
    panels = {
        f"{protein}: {name}": {
            name: [[pairs[f"{of}_gap_{protein}"][place] for of in ("measured", name)] for place in shown]
        }
        for name in ("head", "linear", "mlp")
        for protein in proteins
        if shown and f"{name}_gap_{protein}" in pairs
    }
    title = f"Measured and predicted gaps: {pair_set}, {len(shown):,} of {len(rows):,} pairs"
    return {"title": title, "panels": panels, "columns": min(len(proteins), 4)}
