"""comparison.md and comparison.json, the result of `cellclaims compare`."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..judge.comparison import Outcome, find_leads, join_changes
from ..judge.diagnosis import Assessment
from ..judge.pooling import select_whole
from ..measure.figures import READABLE, Figure, Figures
from ..measure.provenance.setup import Setup
from ..study.schema import ALL, Thresholds
from .formats.blocks import Bold, Caution, Heading, Page, paragraph
from .formats.folders import write_report_files
from .formats.html import html_fragment
from .formats.markdown import markdown
from .formats.notices import notice, now
from .formats.text import plain_text
from .methods import methods_section
from .sections import list_told_changes, show_changes
from .sentences import describe_lead_over_rna
from .tables import stack_datasets, tabulate_changes
from .words import (
    GRAPH_AND_ANTIBODIES,
    depth_in_words,
    describe_leak,
    join_first_few,
    name_figure,
    percent,
)

if TYPE_CHECKING:
    from pandas import DataFrame

ONE_HEAD = "Only one of the studies gives its head's predictions, so the heads are not compared."
HEADER = ("", "OLD", "NEW", "change, in points", "NEW is")
MOST_NAMED = 3
VERDICTS = {
    "worse": "NEW is worse than OLD.",
    "better": "NEW is better than OLD.",
    "not worse": "NEW is not worse than OLD.",
    "undecided": "NEW is not shown to be worse than OLD, but these cells cannot rule it out.",
}


@dataclass(frozen=True)
class ComparedSet:
    """The two models in one data set, as if it were the only one."""

    setup: Setup
    outcome: Outcome
    assessments: dict[str, Assessment]  # of "old" and "new"
    first_difference: Figure | None  # at the first depth at which the two are shown to differ
    has_one_head: bool


@dataclass(repr=False)
class Comparison:
    """What `cellclaims.compare` returns. `old` and `new` are the models' names."""

    old: str
    new: str
    outcome: Outcome
    sets: dict[str, ComparedSet]

    @property
    def verdict(self) -> str:
        """One of "worse", "not worse", "better" and "undecided". A model that is worse in any one data set is worse."""
        return self.outcome.verdict

    @property
    def table(self) -> "DataFrame":
        """A row for each figure that was compared. Over several data sets, each counts alike."""
        return tabulate_changes(select_whole(self.outcome.changes)).to_frame()

    @property
    def by_dataset(self) -> "DataFrame":
        """Each data set's rows, as it would have them alone."""
        tables = {
            name: tabulate_changes(compared.outcome.changes) for name, compared in self.sets.items()
        }
        return stack_datasets(tables, names_first=True).to_frame()

    @property
    def notes(self) -> list[str]:
        """What a reader must know to trust the verdict."""
        notes = []
        for name, compared in self.sets.items():
            where = f"In {name}: " if name else ""
            notes += [where + note for note in _tell_cautions(compared)]
        for side, column in self.outcome.seen.items():
            result = (
                "it is not called better"
                if side == "new"
                else "a lead that it could owe to them does not count"
            )
            notes.append(f"{side.upper()} {describe_leak(column)} So {result}.")
        return notes

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes comparison.md and comparison.json into `folder`."""
        page = [Heading(f"{self.new} (NEW) against {self.old} (OLD)", 1), *_show_comparison(self)]
        for compared in self.sets.values():
            page += methods_section(compared.setup, f"{self.new} against {self.old}")
        page += paragraph(f"Run on {now()}.")
        _write(Path(folder).expanduser(), page, _record(self))

    def __repr__(self) -> str:
        return plain_text(_show_comparison(self), 120)

    def _repr_html_(self) -> str:
        return html_fragment(_show_comparison(self), {})


def _tell_cautions(compared: ComparedSet) -> Iterator[str]:
    setup = compared.setup
    if compared.has_one_head:
        yield ONE_HEAD
    yield from setup.cautions
    for side, assessment in compared.assessments.items():
        if not assessment.budgets and setup.kind.is_measured:
            yield f"{side.upper()} {GRAPH_AND_ANTIBODIES}"
        for protein in setup.proteins if assessment.budgets else ():
            leads = assessment.find_budget(protein, setup.pair_sets[0]).beyond_rna
            yield from (
                f"{side.upper()}, {protein}: {doubt}"
                for doubt in describe_lead_over_rna(leads, setup.kind)
            )


def _show_comparison(comparison: Comparison) -> Page:
    changes, where = comparison.outcome.changes, ""
    if worse := [
        subject for subject, change in list_told_changes(changes) if change.reading == "worse"
    ]:
        where = f" It is worse in {join_first_few(worse, MOST_NAMED)}."
    elif comparison.verdict == "better":
        subjects = [name_figure(lead.key, False) for lead in find_leads(select_whole(changes))]
        where = f" It leads in {join_first_few(list(dict.fromkeys(subjects)), MOST_NAMED)}."
    return [
        *paragraph(Bold(VERDICTS[comparison.verdict]), where, _tell_first_difference(comparison)),
        *show_changes(changes, HEADER),
        *map(Caution, comparison.notes),
    ]


def _get_first_difference(comparison: Comparison) -> Figure | None:
    """Several data sets may each have their own, so it is given only of one."""
    first, *others = comparison.sets.values()
    return None if others else first.first_difference


def _tell_first_difference(comparison: Comparison) -> str:
    change = _get_first_difference(comparison)
    if not change:
        return ""
    what = "the variation" if change.target == ALL else change.target
    old, new = percent(change.baseline), percent(change.baseline + change.value)
    return (
        f" They first part at {depth_in_words(change.depth)}, where {new} of {what} can be read from NEW, "
        f"against {old} from OLD."
    )


def _record(comparison: Comparison) -> dict[str, object]:
    changes = select_whole(comparison.outcome.changes)
    confusion, first_difference = changes.first(name="mixing"), _get_first_difference(comparison)
    columns, rows = tabulate_changes(changes)
    return {
        "format": 1,
        "old": comparison.old,
        "new": comparison.new,
        "proteins": _record_proteins(changes, comparison.outcome.limits),
        "mixing": {
            "old": confusion and confusion.baseline,
            "new": confusion and confusion.baseline + confusion.value,
        },
        "verdict": comparison.verdict,
        "figures": [dict(zip(columns, row, strict=True)) for row in rows],
        "first_depth_that_differs": first_difference and first_difference.depth,
        "notes": comparison.notes,
    }


def _record_proteins(changes: Figures, limits: Thresholds) -> list[dict[str, object]]:
    """A protein's verdict takes in the confusion of its pair set."""
    proteins = []
    for (pair_set, protein), rows in changes.where(label="").group_by("pair_set", "target").items():
        if not rows.first(name=READABLE):
            continue
        rows += changes.where(name="mixing", pair_set=pair_set)
        conditions = []
        for row in rows:
            name = f"skill({row.name})" if row.target else "mixing"
            conditions.append({"name": name, "value": row.value, "low": row.low, "high": row.high})
        verdict = join_changes(rows, limits)
        proteins.append(
            {"protein": protein, "pair_set": pair_set, "verdict": verdict, "conditions": conditions}
        )
    return proteins


def write_no_comparison(folder: Path, error: str | None, is_not_comparable: bool = False) -> None:
    """In place of the last result. Without an `error`, it says that a run is under way."""
    page = (
        [Heading("Not comparable", 1), *paragraph(f"Run on {now()}. {error}")]
        if is_not_comparable
        else notice(error)
    )
    record = {
        "format": 1,
        "not_comparable" if is_not_comparable else "broke": error or "it has not finished",
    }
    _write(folder, page, record)


def _write(folder: Path, page: Page, record: dict[str, object]) -> None:
    files = {
        "comparison.md": markdown(page),
        "comparison.json": json.dumps(record, indent=1) + "\n",
    }
    write_report_files(folder, "comparison", files)
