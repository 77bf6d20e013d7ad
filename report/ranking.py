"""ranking.md and ranking.html: each model's place in a sentence, its budget, and for checkpoints a curve."""

import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..results.ranking import COLUMNS, Place, Standings
from ..results.sentences import (
    ABOUT_LABELS,
    beyond_rna,
    both_groups,
    display_names,
    in_points,
    named,
    percent,
    points,
    with_range,
)
from .blocks import Bold, Caution, Heading, Image, Page, paragraph
from .charts import Chart, Curve, Interval, Intervals, Panel
from .drawing import figure_of
from .first_screen import bar_of, legend_of
from .notices import now
from .pages import as_fragment, write_pages
from .text import plain_text
from .writing import csv_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMED = 6
SCORES, CURVE = "ranking_scores", "ranking_curve"


class Ranking(Standings):
    """What `cellclaims.rank` returns."""

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes ranking.csv, ranking.md, ranking.html and their figures into `folder`."""
        page = [Heading("Ranking", 1), *_first_screen(self), *paragraph(f"Run on {now()}.")]
        write_pages(Path(folder).expanduser(), "ranking", page, _charts(self), csv_text(COLUMNS, self.rows))

    def plot(self) -> "Figure":
        """What each embedding holds, and its mixing, with their intervals."""
        return figure_of(_charts(self)[SCORES])

    def __repr__(self) -> str:
        return plain_text(standings(self))

    def _repr_html_(self) -> str:
        return as_fragment(_first_screen(self), _charts(self))


def _first_screen(ranking: Ranking) -> Page:
    return standings(ranking) + [Image(chart.title, name) for name, chart in _charts(ranking).items()]


def standings(ranking: Ranking) -> Page:
    names = display_names(ranking.targets, {})
    targets = ", ".join(names.values()) if len(names) <= NAMED else f"{len(names)} proteins"
    cells = both_groups(ranking.groups) if ranking.groups else "cells"
    mixing = (
        "the rarer group's neighbours that are of the other"
        if ranking.groups
        else "a cell's neighbours that have another label"
    )
    counted = f"{ranking.cells:,} {cells}"
    asked = f"the labels of {counted}" if ranking.is_of_labels else f"how {counted} vary in {targets}"
    page = paragraph(f"How much of {asked} can be read from each model's embedding? Mixing is the share of {mixing}.")
    if ranking.is_halved:
        page += paragraph("One model learnt from the proteins of half the cells, so all are scored on the other half.")
    for place in ranking.places:
        page += paragraph(Bold(f"{place.rank}. {place.model}."), f" {_sentence(place, ranking, names)}")
        page.append(bar_of(place.budget.overall))
    return [*page, legend_of(page), *([Caution(ABOUT_LABELS)] if ranking.is_of_labels else [])]


def _sentence(place: Place, ranking: Ranking, names: dict[str, str]) -> str:
    parts = [f"Its embedding holds {percent(place.skill)} ({points(place.low)} to {points(place.high)})"]
    if place.rank > 1:
        behind = f"{in_points(place.gap)} ({points(place.gap_low)} to {points(place.gap_high)})"
        parts[0] += f", {behind} less than {ranking.places[0].model}"
    parts[0] += "."
    if tie := place.tie:
        parting = f"; about {tie.cells:,} cells would part them" if tie.cells else ""
        parts.append(f"It cannot be told from {tie.leader}, and is within {in_points(tie.within)} of it{parting}.")
    if math.isfinite(place.mixing):
        parts.append(
            f"Its mixing is {percent(place.mixing)} ({points(place.mixing_low)} to {points(place.mixing_high)})."
        )
    for share in place.budget.overall:
        if share.reading == "loses":
            parts.append(f"Its {share.part} loses {with_range(share)}.")
    if weakness := place.weakness:
        targets = "" if ranking.is_of_labels else f", for {', '.join(names[name] for name in weakness.targets)}"
        parts.append(f"It is weakest in {named(weakness.label)}{targets}.")
    if depth := place.budget.best_depth:
        lead = f"layer {depth.depth} ({percent(depth.skill)})"
        parts.append(f"It is best read at {lead}." if depth.beats_z else "No earlier layer is shown to hold more.")
    return " ".join([*parts, *beyond_rna(place.budget.beyond_rna, ranking.is_of_labels)])


def _charts(ranking: Ranking) -> dict[str, Chart]:
    places = ranking.places
    held = {one.model: Interval.of(one.skill, one.low, one.high) for one in places}
    mixing = {one.model: Interval.of(one.mixing, one.mixing_low, one.mixing_high) for one in places}
    panels = {
        "What the embedding holds": Panel("% of the variation", {"": held}),
        "Mixing": Panel("% of the neighbours", {"": mixing}),
    }
    charts: dict[str, Chart] = {SCORES: Intervals("Models in order", panels)}
    # Checkpoints have numbers in their names, though the first may be called "base".
    if sum(not re.search(r"\d", name) for name in ranking.models) <= 1 < len(ranking.models) - 1:
        heights = [held[name] for name in ranking.models]
        charts[CURVE] = Curve("What the embedding holds, in the order given", ranking.models, heights)
    return charts
