"""A diagnosis's figures for a paper: its shares, its depths, and what its genes give back."""

from typing import TYPE_CHECKING

from ..measure.budget import Budget, Share
from ..measure.figures import bounds, find_score
from ..measure.neighbours import RNA
from .formats.blocks import PARTS
from .formats.charts import ByDepth, Interval, Intervals, Panel, Point
from .sentences import whole_of

if TYPE_CHECKING:
    from .results import Results

MOST_PANELS = 12
MOST_GENES = 10
MOST_LABELS = 25


def budget_chart(results: "Results", pair_set: str) -> Intervals | None:
    panels = {}
    for budget in _answered(results, pair_set):
        looks = {whole_of(results.setup): budget.overall, "look-alike cells": budget.shares}
        series = {name: _totals(shares) for name, shares in looks.items() if shares}
        undecided = [
            [name, PARTS[share.part].label]
            for name, shares in looks.items()
            for share in shares
            if share.reading in ("little", "unsure") and not share.step
        ]
        panels[results.setup.display_names[budget.protein]] = Panel("% of the variation", series, undecided)
    return Intervals(f"Where the variation goes{of_set(results, pair_set)}", panels) if panels else None


def labels_chart(results: "Results", pair_set: str) -> Intervals | None:
    """Of an atlas: all cells together, and then the labels that are furthest behind the RNA's components."""
    setup = results.setup
    if not setup.is_of_an_atlas:
        return None
    labels = list(dict.fromkeys(["", *results.weak_labels, *setup.label_sizes]))[:MOST_LABELS]
    series = {}
    for name, depth in {"this embedding": setup.z, "PCA of the RNA": RNA}.items():
        scores = {label: find_score(results.at(depth, pair_set), "shown", label=label) for label in labels}
        titles = {label: f"within {label} ({size:,} cells)" for label, size in setup.label_sizes.items()}
        if rows := {titles.get(label, "all cells"): Interval.of(*bounds(one)) for label, one in scores.items() if one}:
            series[name] = rows
    panels = {"": Panel("% of the variation", series)}
    return Intervals(f"Biology shown by a cell's neighbours{of_set(results, pair_set)}", panels) if series else None


def genes_chart(results: "Results", pair_set: str) -> Intervals | None:
    panels = {}
    for budget in _answered(results, pair_set):
        if budget.given_back:
            lines = enumerate(results.genes_of(budget.protein, pair_set)[:MOST_GENES])
            rows = {"+ " * bool(at) + one.gene: Interval.of(one.gives_back, one.low, one.high) for at, one in lines}
            panels[results.setup.display_names[budget.protein]] = Panel("% given back", {"": rows})
    return Intervals(f"Genes that carry what is lost{of_set(results, pair_set)}", panels) if panels else None


def of_set(results: "Results", pair_set: str) -> str:
    """The end of a title."""
    title = results.setup.pair_set_titles[pair_set]
    if len(results.setup.pair_sets) > 1:
        return f": {title[:1].lower()}{title[1:]}"
    return f" ({results.setup.cells:,} cells)"


def _answered(results: "Results", pair_set: str) -> list[Budget]:
    return [budget for budget in results.asked_budgets if budget.pair_set == pair_set and budget.overall][:MOST_PANELS]


def _totals(shares: list[Share]) -> dict[str, Interval]:
    return {PARTS[one.part].label: Interval.of(one.value, one.low, one.high) for one in shares if not one.step}


def depths_chart(results: "Results", pair_set: str) -> ByDepth | None:
    setup, panels = results.setup, {}
    shown = [budget.protein for budget in _answered(results, pair_set)]
    for score in results.figures:
        if score.figure == "embedding" and score.pair_set == pair_set and score.protein in shown and not score.label:
            place = setup.depths.index(score.depth) if score.depth in setup.depths else None
            lines = panels.setdefault(setup.display_names[score.protein], {})
            name = "from the RNA" if place is None else "from this depth"
            lines.setdefault(name, []).append(Point(place, *Interval.of(*bounds(score))))
    title = f"What can be read from each depth{of_set(results, pair_set)}"
    axis = "% of the variation"
    return (
        ByDepth(title, setup.depths, panels, is_from_zero=True, axis=axis) if panels and len(setup.depths) > 1 else None
    )
