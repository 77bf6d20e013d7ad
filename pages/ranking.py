"""ranking.md and ranking.html: each model's place in a sentence, its budget, and for checkpoints a curve."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..measure.figures import bounds
from ..measure.ranking import Place, places_of
from ..measure.several import Judged
from ..reading.target_kinds import TargetKind
from .cautions import about_the_cells
from .first_screen import bar_of, legend_of
from .formats.blocks import Bold, Caution, Heading, Image, Page, paragraph
from .formats.charts import Chart, Curve, Interval, Intervals, Panel
from .formats.drawing import as_fragment, figure_of, write_pages
from .formats.notices import now
from .formats.text import plain_text
from .formats.writing import csv_text, frame
from .sentences import beyond_rna, both_groups, in_points, named, percent, points, with_range
from .setup import display_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

COLUMNS = ("model", "rank", "skill", "low", "high", "gap", "gap_low", "gap_high", "mixing", "mixing_low", "mixing_high")
NAMED = 6
SCORES, CURVE = "ranking_scores", "ranking_curve"


@dataclass(repr=False)
class Ranking:
    """What `cellclaims.rank` returns: the `places`, best first, of the `models` in the order given."""

    places: list[Place]
    models: list[str]
    groups: list[str]
    targets: list[str]
    kind: TargetKind
    cells: int
    is_halved: bool  # a model learnt from the proteins of half the cells, so all are scored on the rest
    cautions: list[str]

    @classmethod
    def of(cls, models: Mapping[str, Judged]) -> Self:
        opened = next(iter(models.values())).opened
        question = opened.question
        return cls(
            places=places_of(models),
            models=list(models),
            groups=question.group_names,
            targets=question.names,
            kind=question.kind,
            cells=len(question.tested),
            is_halved=question.is_halved,
            cautions=about_the_cells(opened.cells, question),
        )

    @property
    def rows(self) -> list[tuple[object, ...]]:
        return [(one.model, one.rank, *bounds(one.skill), *bounds(one.gap), *bounds(one.mixing)) for one in self.places]

    @property
    def table(self) -> "DataFrame":
        """As ranking.csv."""
        return frame(self.rows, COLUMNS)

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
        "a cell's neighbours that are of the other group"
        if ranking.groups
        else "a cell's neighbours that have another label"
    )
    counted = f"{ranking.cells:,} {cells}"
    asked = ranking.kind.variation(counted, targets)
    page = paragraph(
        f"How much of {asked} can be read from each model's embedding? Confusion is the share of {mixing}."
    )
    if ranking.is_halved:
        page += paragraph("One model learnt from the proteins of half the cells, so all are scored on the other half.")
    for place in ranking.places:
        page += paragraph(Bold(f"{place.rank}. {place.model}."), f" {_sentence(place, ranking, names)}")
        page.append(bar_of(place.budget.overall))
    return [*page, legend_of(page), *map(Caution, ranking.cautions)]


def _sentence(place: Place, ranking: Ranking, names: dict[str, str]) -> str:
    parts = [f"Its embedding holds {with_range(place.skill)}"]
    if place.rank > 1:
        behind = f"{in_points(place.gap.value)} ({points(place.gap.low)} to {points(place.gap.high)})"
        parts[0] += f", {behind} less than {ranking.places[0].model}"
    parts[0] += "."
    if tie := place.tie:
        parting = f"; about {tie.cells:,} cells would part them" if tie.cells else ""
        parts.append(f"It cannot be told from {tie.leader}, and is within {in_points(tie.within)} of it{parting}.")
    if place.mixing:
        parts.append(f"Its confusion is {with_range(place.mixing)}.")
    for share in place.budget.overall:
        if share.reading == "loses":
            parts.append(f"Its {share.part} loses {with_range(share)}.")
    if weakness := place.weakness:
        targets = "" if ranking.kind.are_labels else f", for {', '.join(names[name] for name in weakness.targets)}"
        parts.append(f"It is weakest in {named(weakness.label)}{targets}.")
    if depth := place.budget.best_depth:
        lead = f"layer {depth.depth} ({percent(depth.skill)})"
        parts.append(f"It is best read at {lead}." if depth.beats_z else "No earlier layer is shown to hold more.")
    return " ".join([*parts, *beyond_rna(place.budget.beyond_rna, ranking.kind)])


def _charts(ranking: Ranking) -> dict[str, Chart]:
    places = ranking.places
    held = {one.model: Interval.of(*bounds(one.skill)) for one in places}
    mixing = {one.model: Interval.of(*bounds(one.mixing)) for one in places}
    panels = {
        "What the embedding holds": Panel("% of the variation", {"": held}),
        "Confusion": Panel("% of the neighbours", {"": mixing}),
    }
    charts: dict[str, Chart] = {SCORES: Intervals("Models in order", panels)}
    if steps := _checkpoints(ranking.models):
        charts[CURVE] = Curve("What the embedding holds, by checkpoint", steps, [held[name] for name in steps])
    return charts


def _checkpoints(names: list[str]) -> list[str]:
    """The models whose names differ only in a number, in its order, if they are three or more."""
    numbered = {name: found for name in names if (found := re.fullmatch(r"(.*?)(\d+)(\D*)", name))}
    series: dict[tuple[str, str], list[str]] = {}
    for name in sorted(numbered, key=lambda name: int(numbered[name][2])):
        series.setdefault((numbered[name][1], numbered[name][3]), []).append(name)
    longest = max(series.values(), key=len, default=[])
    return longest if len(longest) >= 3 else []
