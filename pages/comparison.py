"""comparison.md and comparison.json, the result of `cellclaims compare`."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from ..measure.figures import FIGURES, Standing, first_to_part, standings_of, verdict_of
from ..measure.scores import by_depth, compared
from ..measure.several import Judged
from ..measure.shares import rules_for
from ..study.errors import StudyError
from ..study.schema import Thresholds
from .cautions import about_the_cells
from .formats.blocks import Caution, Heading, Page, paragraph, table
from .formats.html import html_fragment
from .formats.markdown import markdown
from .formats.notices import notice, now
from .formats.text import plain_text
from .formats.writing import frame, write_file
from .sentences import beyond_rna, depth_in_words, percent

if TYPE_CHECKING:
    from pandas import DataFrame

ONE_HEAD = "Only one of the studies gives its head's predictions, so the heads are not compared."
HEADER = ("pair set", "protein", "figure", "OLD", "NEW", "change, in points", "NEW is")
VERDICTS = {
    "worse": "NEW is worse than OLD.",
    "better": "NEW is better than OLD.",
    "not worse": "NEW is not worse than OLD.",
    "undecided": "NEW is not shown to be worse than OLD, but these cells cannot rule it out.",
}


@dataclass(repr=False)
class Comparison:
    """What `cellclaims.compare` returns."""

    old: str
    new: str
    thresholds: Thresholds
    standings: list[Standing]
    notes: list[str]
    parting: tuple[str, Standing] | None = None  # the first depth at which the two are shown to differ

    @property
    def verdict(self) -> str:
        return verdict_of(self.standings)

    @property
    def table(self) -> "DataFrame":
        """A row for each figure that was compared."""
        return frame(self.standings, Standing._fields)

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes comparison.md and comparison.json into `folder`."""
        page = [Heading(f"{self.new} (NEW) against {self.old} (OLD)", 1), *_page(self), *paragraph(f"Run on {now()}.")]
        write_file(Path(folder).expanduser() / "comparison.md", markdown(page))
        write_file(Path(folder).expanduser() / "comparison.json", json.dumps(_record(self), indent=1) + "\n")

    def __repr__(self) -> str:
        return plain_text(_page(self), 120)

    def _repr_html_(self) -> str:
        return html_fragment(_page(self), {})


def comparison_of(old: Judged, new: Judged) -> Comparison:
    limits = old.opened.study.thresholds
    before, after = (compared(judged.scores, judged.embedded.z) for judged in (old, new))
    if not (standings := standings_of(before, after, limits)):
        raise StudyError("The models cannot be compared: no target varies within a donor.")
    notes = [ONE_HEAD] if (old.embedded.head is None) != (new.embedded.head is None) else []
    notes += about_the_cells(old.opened.cells, old.opened.question)
    notes += [*_doubts("OLD", old), *_doubts("NEW", new)]
    depths = list(old.embedded.depths)
    own_scores = [by_depth(judged.scores, list(judged.embedded.depths)) for judged in (old, new)]
    parting = first_to_part(own_scores[0], own_scores[1], limits) if len(depths) > 1 else None
    return Comparison(old.opened.study.name, new.opened.study.name, limits, standings, notes, parting)


def _doubts(side: str, judged: Judged) -> Iterator[str]:
    question = judged.opened.question
    rules = rules_for(*judged, family=len(question.names))
    for protein, (scored, *_) in zip(question.names, judged.scores.scored, strict=True):
        leads = rules.lead_over_rna(scored.on_cells) if scored.on_cells else {}
        yield from (f"{side}, {protein}: {doubt}" for doubt in beyond_rna(leads, question.kind))


def _page(comparison: Comparison) -> Page:
    limits = comparison.thresholds
    note = (
        "The embedding and the head are scored by the share of the variation that they hold, over all cells of the "
        "two groups. Confusion is the share of a cell's neighbours that are of the other group, so less is better. "
        f"A change counts beyond {100 * limits.skill_margin:g} points, "
        f"and in confusion {100 * limits.mixing_margin:g}. "
        "Intervals hold for all rows at once."
    )
    rows = table(HEADER, map(_row, comparison.standings))
    return [
        *paragraph(VERDICTS[comparison.verdict], _parting(comparison)),
        *rows,
        *paragraph(note),
        *map(Caution, comparison.notes),
    ]


def _parting(comparison: Comparison) -> str:
    if not comparison.parting:
        return ""
    depth, at = comparison.parting
    return (
        f" They first part at {depth_in_words(depth)}, where {percent(at.new)} of {at.protein} can be read from NEW, "
        f"against {percent(at.old)} from OLD."
    )


def _row(of: Standing) -> list[str]:
    change = f"{100 * of.change:+.1f} ({100 * of.low:+.1f} to {100 * of.high:+.1f})"
    return [of.pair_set, of.protein, FIGURES[of.figure].title, f"{of.old:.1%}", f"{of.new:.1%}", change, of.verdict]


def _record(comparison: Comparison) -> dict[str, object]:
    """A protein's verdict takes in the mixing of its pair set."""
    mixing = {one.pair_set: one for one in comparison.standings if one.figure == "mixing"}
    of_proteins, proteins = (one for one in comparison.standings if one.protein), []
    for (pair_set, protein), own in groupby(of_proteins, lambda one: (one.pair_set, one.protein)):
        figures = [*own, *([mixing[pair_set]] if pair_set in mixing else [])]
        conditions = [
            {
                "name": f"skill({one.figure})" if one.protein else "mixing",
                "value": one.change,
                "low": one.low,
                "high": one.high,
            }
            for one in figures
        ]
        proteins.append(
            {"protein": protein, "pair_set": pair_set, "verdict": verdict_of(figures), "conditions": conditions}
        )
    first = next(iter(mixing.values()), None)
    return {
        "format": 1,
        "old": comparison.old,
        "new": comparison.new,
        "proteins": proteins,
        "mixing": {"old": first and first.old, "new": first and first.new},
        "first_depth_that_differs": comparison.parting and comparison.parting[0],
        "notes": comparison.notes,
    }


def write_no_comparison(folder: Path, error: str | None, is_not_comparable: bool = False) -> None:
    """In place of the last result. Without an `error`, it says that a run is under way."""
    page = (
        [Heading("Not comparable", 1), *paragraph(f"Run on {now()}. {error}")] if is_not_comparable else notice(error)
    )
    record = {"format": 1, "not_comparable" if is_not_comparable else "broke": error or "it has not finished"}
    write_file(folder / "comparison.md", markdown(page))
    write_file(folder / "comparison.json", json.dumps(record) + "\n")
