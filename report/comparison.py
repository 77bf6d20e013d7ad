"""comparison.md and comparison.json, the result of `cellclaims compare`."""

import json
import os
from itertools import groupby
from pathlib import Path

from ..results.comparison import ModelComparison, Standing, verdict_of
from .blocks import Caution, Heading, Page, paragraph, table
from .html import html_fragment
from .markdown import markdown
from .notices import notice, now
from .text import plain_text
from .writing import write_file

HEADER = ("pair set", "protein", "figure", "OLD", "NEW", "change, in points", "NEW is")
VERDICTS = {
    "worse": "NEW is worse than OLD.",
    "better": "NEW is better than OLD.",
    "not worse": "NEW is not worse than OLD.",
    "undecided": "NEW is not shown to be worse than OLD, but these cells cannot rule it out.",
}


class Comparison(ModelComparison):
    """What `cellclaims.compare` returns."""

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes comparison.md and comparison.json into `folder`."""
        page = [Heading(f"{self.new} (NEW) against {self.old} (OLD)", 1), *_page(self), *paragraph(f"Run on {now()}.")]
        write_file(Path(folder).expanduser() / "comparison.md", markdown(page))
        write_file(Path(folder).expanduser() / "comparison.json", json.dumps(_record(self), indent=1) + "\n")

    def __repr__(self) -> str:
        return plain_text(_page(self), 120)

    def _repr_html_(self) -> str:
        return html_fragment(_page(self), {})


def _page(comparison: ModelComparison) -> Page:
    limits = comparison.thresholds
    note = (
        "The embedding and the head are scored by the share of the variation that they hold, over all cells of the "
        "two groups. Mixing is the share of the rarer group's neighbours that are of the other, so less is better. "
        f"A change counts beyond {100 * limits.skill_margin:g} points, and in mixing {100 * limits.mixing_margin:g}. "
        "Intervals hold for all rows at once."
    )
    rows = table(HEADER, map(_row, comparison.standings))
    return [*paragraph(VERDICTS[comparison.verdict]), *rows, *paragraph(note), *map(Caution, comparison.notes)]


def _row(of: Standing) -> list[str]:
    change = f"{100 * of.change:+.1f} ({100 * of.low:+.1f} to {100 * of.high:+.1f})"
    return [of.pair_set, of.protein, of.figure, f"{of.old:.1%}", f"{of.new:.1%}", change, of.verdict]


def _record(comparison: ModelComparison) -> dict[str, object]:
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
