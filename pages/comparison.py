"""The result of `cellclaims.compare`, and its files comparison.md and comparison.json.

The page gives the verdict in a sentence, then a table of the paired differences between the old and
the new model, then any cautions. The JSON file has the same for programs to read.
"""

import json
import os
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
from .formats.html import render_html_fragment
from .formats.markdown import render_markdown
from .formats.notices import format_current_time, show_notice
from .formats.text import render_plain_text
from .methods import show_methods
from .sections import list_reported_changes, show_changes
from .sentences import describe_leads_over_rna
from .tables import stack_datasets, tabulate_changes
from .words import (
    GRAPH_CAUTION,
    describe_leak,
    format_percent,
    join_first_few,
    name_figure,
    name_layer,
)

if TYPE_CHECKING:
    from pandas import DataFrame

JSON_FORMAT = 1  # the version of comparison.json
MOST_FIGURES_NAMED = 3  # in the sentence after the verdict
HEADER = ("", "OLD", "NEW", "change, in points", "NEW is")
VERDICT_SENTENCES = {
    "worse": "NEW is worse than OLD.",
    "better": "NEW is better than OLD.",
    "not worse": "NEW is not worse than OLD.",
    "undecided": "NEW is not shown to be worse than OLD, but these cells cannot rule it out.",
}
ONE_HEAD_CAUTION = (
    "Only one of the studies gives its head's predictions, so the heads are not compared."
)


@dataclass(frozen=True)
class ComparedSet:
    """The two models in one data set, judged as if it were the only one."""

    setup: Setup
    outcome: Outcome
    assessments: dict[str, Assessment]  # of each model by itself, under "old" and "new"
    first_difference: Figure | None  # the change at the first depth where the two surely differ
    has_one_head: bool  # only one of the two comes with its head's predictions


@dataclass(repr=False)
class Comparison:
    """What `cellclaims.compare` returns. `old` and `new` are the models' names."""

    old: str
    new: str
    outcome: Outcome
    sets: dict[str, ComparedSet]

    @property
    def verdict(self) -> str:
        """Says whether the new model is "worse", "not worse", "better" or "undecided".

        A model that is worse in any one data set is worse.
        """
        return self.outcome.verdict

    @property
    def table(self) -> "DataFrame":
        """Gives a row for each figure that was compared. Several data sets each count alike."""
        return tabulate_changes(select_whole(self.outcome.changes)).to_frame()

    @property
    def by_dataset(self) -> "DataFrame":
        """Gives each data set's rows, as it would have them alone."""
        tables = {}
        for dataset, compared in self.sets.items():
            tables[dataset] = tabulate_changes(compared.outcome.changes)
        return stack_datasets(tables, is_name_first=True).to_frame()

    @property
    def notes(self) -> list[str]:
        """Lists what a reader must know to trust the verdict."""
        notes = []
        for dataset, compared in self.sets.items():
            prefix = f"In {dataset}: " if dataset else ""
            notes += [prefix + caution for caution in _list_cautions(compared)]

        for side, column in self.outcome.seen_columns.items():
            if side == "new":
                consequence = "it is not called better"
            else:
                consequence = "a lead that this could explain does not count"
            notes.append(f"{side.upper()} {describe_leak(column)} So {consequence}.")
        return notes

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes comparison.md and comparison.json into `folder`."""
        page: Page = [Heading(f"{self.new} (NEW) against {self.old} (OLD)", level=1)]
        page += _show_comparison(self)
        for compared in self.sets.values():
            page += show_methods(compared.setup, model=f"{self.new} against {self.old}")
        page += paragraph(f"Run on {format_current_time()}.")

        _write_files(Path(folder).expanduser(), page, _record_comparison(self))

    def __repr__(self) -> str:
        return render_plain_text(_show_comparison(self), width=120)

    def _repr_html_(self) -> str:
        return render_html_fragment(_show_comparison(self), svgs={})


def write_no_comparison(folder: Path, error: str | None, is_not_comparable: bool = False) -> None:
    """Replaces the last comparison's files with ones that say why there is no verdict.

    Without an `error`, they say that a run is under way.
    """
    if is_not_comparable:
        status = "not_comparable"
        explanation = f"Run on {format_current_time()}. {error}"
        page = [Heading("Not comparable", level=1), *paragraph(explanation)]
    else:
        status = "broke"
        page = show_notice(error)

    _write_files(folder, page, {"format": JSON_FORMAT, status: error or "it has not finished"})


def _write_files(folder: Path, page: Page, record: dict[str, object]) -> None:
    files = {
        "comparison.md": render_markdown(page),
        "comparison.json": json.dumps(record, indent=1) + "\n",
    }
    write_report_files(folder, "comparison", files)


def _show_comparison(comparison: Comparison) -> Page:
    verdict = Bold(VERDICT_SENTENCES[comparison.verdict])
    page = paragraph(verdict, _explain_verdict(comparison), _describe_first_difference(comparison))
    page += show_changes(comparison.outcome.changes, HEADER)
    page += [Caution(note) for note in comparison.notes]
    return page


def _explain_verdict(comparison: Comparison) -> str:
    """Names the figures that make the new model worse or better, in a sentence after a space."""
    changes = comparison.outcome.changes
    reported = list_reported_changes(changes)
    losses = [subject for subject, change in reported if change.reading == "worse"]
    if losses:
        return f" It is worse in {join_first_few(losses, MOST_FIGURES_NAMED)}."

    if comparison.verdict == "better":
        leads = [name_figure(lead.key) for lead in find_leads(select_whole(changes))]
        distinct_leads = list(dict.fromkeys(leads))  # a figure may lead in several pair sets
        return f" It is better in {join_first_few(distinct_leads, MOST_FIGURES_NAMED)}."
    return ""


def _describe_first_difference(comparison: Comparison) -> str:
    """Names the first layer at which the models differ, if any, in a sentence after a space.

    For example: " They first differ at layer 2, where 44% of CD8a can be read from NEW, against 72%
    from OLD."
    """
    change = _get_first_difference(comparison)
    if not change:
        return ""

    target = "the variation" if change.target == ALL else change.target
    old = format_percent(change.baseline)
    new = format_percent(change.baseline + change.value)
    return (
        f" They first differ at {name_layer(change.depth)}, where {new} of {target} can be read "
        f"from NEW, against {old} from OLD."
    )


def _get_first_difference(comparison: Comparison) -> Figure | None:
    """Gets the first difference of a single data set. Several may each have their own."""
    if len(comparison.sets) > 1:
        return None
    (compared,) = comparison.sets.values()
    return compared.first_difference


def _list_cautions(compared: ComparedSet) -> list[str]:
    """Lists the cautions about one data set, and about each model in it."""
    setup = compared.setup
    cautions = []
    if compared.has_one_head:
        cautions.append(ONE_HEAD_CAUTION)
    cautions += setup.cautions

    for side, assessment in compared.assessments.items():
        if assessment.budgets:
            for protein in setup.proteins:
                leads = assessment.find_budget(protein, setup.pair_sets[0]).leads_over_rna
                for warning in describe_leads_over_rna(leads, setup.kind):
                    cautions.append(f"{side.upper()}, {protein}: {warning}")
        elif setup.kind.is_measured:  # only a graph has no budgets, as no regression can read it
            cautions.append(f"{side.upper()} {GRAPH_CAUTION}")
    return cautions


def _record_comparison(comparison: Comparison) -> dict[str, object]:
    """Gives the content of comparison.json."""
    changes = select_whole(comparison.outcome.changes)
    columns, rows = tabulate_changes(changes)
    first_difference = _get_first_difference(comparison)
    return {
        "format": JSON_FORMAT,
        "old": comparison.old,
        "new": comparison.new,
        "proteins": _record_proteins(changes, comparison.outcome.thresholds),
        "mixing": _record_confusion(changes),
        "verdict": comparison.verdict,
        "figures": [dict(zip(columns, row, strict=True)) for row in rows],
        "first_depth_that_differs": first_difference.depth if first_difference else None,
        "notes": comparison.notes,
    }


def _record_confusion(changes: Figures) -> dict[str, float | None]:
    change = changes.first(name="mixing")
    if not change:
        return {"old": None, "new": None}
    return {"old": change.baseline, "new": change.baseline + change.value}


def _record_proteins(changes: Figures, limits: Thresholds) -> list[dict[str, object]]:
    """Records a verdict for each protein and pair set, which takes in that set's confusion too."""
    by_protein = changes.where(label="").group_by("pair_set", "target")

    records = []
    for (pair_set, protein), protein_changes in by_protein.items():
        if not protein_changes.first(name=READABLE):
            continue
        judged = Figures(protein_changes + changes.where(name="mixing", pair_set=pair_set))
        record = {
            "protein": protein,
            "pair_set": pair_set,
            "verdict": join_changes(judged, limits),
            "conditions": [_record_condition(change) for change in judged],
        }
        records.append(record)
    return records


def _record_condition(change: Figure) -> dict[str, object]:
    """Records one of the changes that a protein's verdict rests on."""
    name = f"skill({change.name})" if change.target else "mixing"
    return {"name": name, "value": change.value, "low": change.low, "high": change.high}
