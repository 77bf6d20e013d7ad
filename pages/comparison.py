"""comparison.md and comparison.json, the result of `cellclaims compare`."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from ..judge.comparison import Standing, first_to_part, standings_of, verdict_of
from ..measure.figures import Score, means_by_key
from ..measure.pipeline import has_seen
from ..measure.scores import by_depth, compared
from ..measure.several import Judged, Judgements
from ..measure.shares import rules_for
from ..study.errors import StudyError
from ..study.schema import ALL
from .atlas import seen_in_words
from .cautions import about_the_cells
from .formats.blocks import Bold, Caution, Heading, Page, paragraph, table
from .formats.folders import write_report_files
from .formats.html import html_fragment
from .formats.markdown import markdown
from .formats.notices import notice, now
from .formats.text import plain_text
from .formats.writing import frame
from .methods import methods_section
from .sentences import beyond_rna, depth_in_words, percent, some_of, subject_of
from .setup import Setup, setup_of

if TYPE_CHECKING:
    from pandas import DataFrame

ONE_HEAD = "Only one of the studies gives its head's predictions, so the heads are not compared."
HEADER = ("", "OLD", "NEW", "change, in points", "NEW is")
MOST_NAMED = 3
NOTES = {
    "mixing": "Less confusion is better.",
    "traded": "Traded: noise mixes batches, and the change in biology explains as much.",
}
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
    judged: dict[str, list[Standing]]  # with one error rate: under "" the whole, and then each of several data sets
    alone: dict[str, list[Standing]]  # by data set
    notes: list[str]
    setups: list[Setup]  # of each data set
    parting: tuple[str, Standing] | None = None  # the first depth at which the two are shown to differ
    is_incomplete: bool = False  # a column was not judged, in which NEW could be worse

    @property
    def standings(self) -> list[Standing]:
        return next(iter(self.judged.values()))

    @property
    def verdict(self) -> str:
        """A model that is worse in any one data set is worse."""
        if "worse" in map(verdict_of, self.judged.values()):
            return "worse"
        return "undecided" if self.is_incomplete else verdict_of(self.standings)

    @property
    def by_dataset(self) -> "DataFrame":
        """Each data set's rows, as it would have them alone."""
        rows = [(name, *standing) for name, standings in self.alone.items() for standing in standings]
        return frame(rows, ("dataset", *Standing._fields))

    @property
    def table(self) -> "DataFrame":
        """A row for each figure that was compared. Over several data sets, each counts alike."""
        return frame(self.standings, Standing._fields)

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes comparison.md and comparison.json into `folder`."""
        page = [Heading(f"{self.new} (NEW) against {self.old} (OLD)", 1), *_page(self)]
        for setup in self.setups:
            page += methods_section(setup, f"{self.new} against {self.old}")
        page += paragraph(f"Run on {now()}.")
        _write(Path(folder).expanduser(), page, _record(self))

    def __repr__(self) -> str:
        return plain_text(_page(self), 120)

    def _repr_html_(self) -> str:
        return html_fragment(_page(self), {})


def comparison_of(judgements: Judgements, names: Sequence[str]) -> Comparison:
    """Each data set has the models "old" and "new", whose `names` are for the page."""
    first_old, first_new = (seeds[0] for seeds in next(iter(judgements.values())).values())
    limits, sets = first_old.opened.study.thresholds, len(judgements)
    alone, standings, notes = {}, {}, []
    column = max(_newly_seen(models["old"][0], models["new"][0]) for models in judgements.values())
    for name, models in judgements.items():
        old, new = models["old"][0], models["new"][0]
        before, after = (_mean_scores([models[side]]) for side in ("old", "new"))
        alone[name] = standings_of(before, after, limits)
        standings[name] = standings_of(before, after, limits, sets, bool(column))
        if not standings[name]:
            raise StudyError("The models cannot be compared: no target varies within a donor.")
        notes += [f"In {name}: {note}" if name else note for note in _notes(old, new)]
    if sets > 1:
        before, after = (_mean_scores([models[side] for models in judgements.values()]) for side in ("old", "new"))
        standings = {
            "": [one for one in standings_of(before, after, limits, sets, bool(column)) if not one.label],
            **standings,
        }
    if column:
        notes.append(f"NEW {seen_in_words(column)} So it is not called better.")
    parting = _parting_depth(first_old, first_new) if sets == 1 else None
    olds = [models["old"][0] for models in judgements.values()]
    setups = [setup_of(old.opened, list(old.embedded.depths)) for old in olds]
    is_incomplete = any(column.could_decide for old in olds for column in old.scores.unjudged)
    return Comparison(names[0], names[1], standings, alone, notes, setups, parting, is_incomplete)


def _mean_scores(by_set: list[list[Judged]]) -> list[Score]:
    """A seed is the same model in every data set, so the sets are pooled first."""
    by_seed = []
    for in_sets in zip(*by_set, strict=True):
        scores = [compared(one.scores, one.embedded.z, one.opened.study) for one in in_sets]
        by_seed.append(means_by_key(scores, are_seeds=False))
    return means_by_key(by_seed, are_seeds=True)


def _notes(old: Judged, new: Judged) -> list[str]:
    notes = [ONE_HEAD] if (old.embedded.head is None) != (new.embedded.head is None) else []
    notes += about_the_cells(old.opened.cells, old.opened.question, old.scores.unjudged)
    return [*notes, *_doubts("OLD", old), *_doubts("NEW", new)]


def _newly_seen(old: Judged, new: Judged) -> str:
    column = has_seen(new.opened, new.embedded) if old.opened.study.is_of_an_atlas else ""
    return column if column and column != has_seen(old.opened, old.embedded) else ""


def _parting_depth(old: Judged, new: Judged) -> tuple[str, Standing] | None:
    study = old.opened.study
    before, after = (by_depth(one.scores, list(one.embedded.depths), study.asked_about) for one in (old, new))
    return first_to_part(before, after, study.thresholds) if len(old.embedded.depths) > 1 else None


def _doubts(side: str, judged: Judged) -> Iterator[str]:
    question, scores = judged.opened.question, judged.scores
    rules = rules_for(*judged, family=len(question.names))
    pair_set = next(iter(scores.pooled))
    by_name = {ALL: scores.pooled[pair_set]}
    if question.are_named:
        by_name = {name: scores.of(place, pair_set) for place, name in enumerate(question.names)}
    for protein, scored in by_name.items():
        leads = rules.lead_over_rna(scored.on_cells) if scored.on_cells else {}
        yield from (f"{side}, {protein}: {doubt}" for doubt in beyond_rna(leads, question.kind))


def _page(comparison: Comparison) -> Page:
    """Labels get a row only where they are worst. The comparison's table has all."""
    rows, worse, notes = [], [], []
    for name, standings in comparison.judged.items():
        in_labels = sorted((one for one in standings if one.label and one.verdict == "worse"), key=lambda one: one.high)
        names_sets = len({one.pair_set for one in standings}) > 1
        for one in [*(one for one in standings if not one.label), *in_labels[:MOST_NAMED]]:
            subject = subject_of(one.key, {}, names_sets) + (f" in {name}" if name else "")
            change = f"{100 * one.change:+.1f} ({100 * one.low:+.1f} to {100 * one.high:+.1f})"
            rows.append([subject, f"{one.old:.1%}", f"{one.new:.1%}", change, one.verdict])
            worse += [subject] if one.verdict == "worse" else []
            notes += [NOTES[word] for word in (one.figure, one.verdict) if word in NOTES]
    where = f" It is worse in {some_of(worse, MOST_NAMED)}." if worse else ""
    return [
        *paragraph(Bold(VERDICTS[comparison.verdict]), where, _parting(comparison)),
        *table(HEADER, rows),
        *paragraph(" ".join([*dict.fromkeys(notes), "Brackets hold 95% intervals for all rows at once."])),
        *map(Caution, comparison.notes),
    ]


def _parting(comparison: Comparison) -> str:
    if not comparison.parting:
        return ""
    depth, at = comparison.parting
    what = "the variation" if at.protein == ALL else at.protein
    return (
        f" They first part at {depth_in_words(depth)}, where {percent(at.new)} of {what} can be read from NEW, "
        f"against {percent(at.old)} from OLD."
    )


def _record(comparison: Comparison) -> dict[str, object]:
    """A protein's verdict takes in the mixing of its pair set."""
    mixing = {one.pair_set: one for one in comparison.standings if one.figure == "mixing"}
    of_proteins, proteins = (one for one in comparison.standings if one.protein and not one.label), []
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
        "verdict": comparison.verdict,
        "figures": [standing._asdict() for standing in comparison.standings],
        "first_depth_that_differs": comparison.parting and comparison.parting[0],
        "notes": comparison.notes,
    }


def write_no_comparison(folder: Path, error: str | None, is_not_comparable: bool = False) -> None:
    """In place of the last result. Without an `error`, it says that a run is under way."""
    page = (
        [Heading("Not comparable", 1), *paragraph(f"Run on {now()}. {error}")] if is_not_comparable else notice(error)
    )
    record = {"format": 1, "not_comparable" if is_not_comparable else "broke": error or "it has not finished"}
    _write(folder, page, record)


def _write(folder: Path, page: Page, record: dict[str, object]) -> None:
    files = {"comparison.md": markdown(page), "comparison.json": json.dumps(record, indent=1) + "\n"}
    write_report_files(folder, "comparison", files)
