"""ranking.md and ranking.html: each model's place in a sentence, its budget, and for checkpoints a curve."""

import os
import re
from pathlib import Path

from ..results.ranking import COLUMNS, Place, Standings
from ..results.sentences import beyond_rna, display_names, in_points, percent, points, with_range
from .blocks import Bold, Heading, Image, Page, paragraph
from .charts import Bars, Chart, Curve
from .first_screen import bar_of, legend_of
from .notices import now
from .pages import as_fragment, write_pages
from .text import plain_text
from .writing import csv_text

NAMED = 6
BARS, CURVE = "ranking_budgets", "ranking_curve"


class Ranking(Standings):
    """What `cellclaims.rank` returns."""

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes ranking.csv, ranking.md, ranking.html and their figures into `folder`."""
        page = [Heading("Ranking", 1), *_first_screen(self), *paragraph(f"Run on {now()}.")]
        write_pages(Path(folder), "ranking", page, _charts(self), csv_text(COLUMNS, self.rows))

    def __repr__(self) -> str:
        return plain_text(standings(self))

    def _repr_html_(self) -> str:
        return as_fragment(_first_screen(self), _charts(self))


def _first_screen(ranking: Ranking) -> Page:
    return standings(ranking) + [Image(chart.title, name) for name, chart in _charts(ranking).items()]


def standings(ranking: Ranking) -> Page:
    groups = (
        f"cells of {len(ranking.groups)} pairs of labels"
        if len(ranking.groups) > 1
        else "{} and {} cells".format(*ranking.groups[0])
    )
    names = list(display_names(ranking.targets, {}).values())
    targets = ", ".join(names) if len(names) <= NAMED else f"{len(names)} proteins"
    page = paragraph(
        f"How much of the difference in {targets} between look-alike {groups} can be read from each model's embedding? "
        f"All are scored on the same {ranking.pairs:,} pairs of cells: those that any of the models puts side by side."
    )
    for place in ranking.places:
        page += paragraph(Bold(f"{place.rank}. {place.model}."), f" {_sentence(place, ranking.places[0])}")
        page.append(bar_of(place.budget))
    return [*page, legend_of(page)]


def _sentence(place: Place, best: Place) -> str:
    parts = [f"Its embedding holds {percent(place.skill)} ({points(place.low)} to {points(place.high)})"]
    if place.rank > 1:
        parts[0] += (
            f", {in_points(place.gap)} ({points(place.gap_low)} to {points(place.gap_high)}) less than {best.model}"
        )
    parts[0] += "."
    if tie := place.tie:
        parting = f"; about {tie.cells:,} cells would part them" if tie.cells else ""
        parts.append(f"It cannot be told from {tie.leader}, and is within {in_points(tie.within)} of it{parting}.")
    for share in place.budget.shares:
        if share.reading == "loses":
            parts.append(f"Its {share.part} {'drops' if share.part == 'head' else 'loses'} {with_range(share)}.")
    if depth := place.budget.best_depth:
        lead = f"layer {depth.depth} ({percent(depth.skill)})"
        parts.append(f"It is best read at {lead}." if depth.beats_z else "No earlier layer is shown to hold more.")
    return " ".join([*parts, *beyond_rna(place.budget.beyond_rna)])


def _charts(ranking: Ranking) -> dict[str, Chart]:
    places = ranking.places
    charts: dict[str, Chart] = {
        BARS: Bars("Where the difference goes", [(one.model, bar_of(one.budget)) for one in places])
    }
    # Checkpoints have names that differ only in their last number.
    split = [re.fullmatch(r"(.*?)(\d+)(\D*)", place.model) for place in places]
    if all(split) and len(stems := {(found[1], found[3]) for found in split if found}) == 1:
        steps = [int(found[2]) for found in split if found]
        line = sorted(
            (step, 100 * one.skill, 100 * one.low, 100 * one.high) for step, one in zip(steps, places, strict=True)
        )
        charts[CURVE] = Curve(
            "What the embedding holds, by checkpoint", stems.pop()[0].strip("_- ") or "checkpoint", line
        )
    return charts
