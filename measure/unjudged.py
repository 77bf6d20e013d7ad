"""Every column that the user names is judged, or the first screen says why not.

The check starts from the columns and not from the figures. So a column for which no figure was given is reported,
whatever the reason. Each kind of column adds a finer check, which finds a part that was left out and its cause.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..probes.arrays import Array, factorise
from ..probes.sample import batch_sizes
from ..reading.cells import Cells
from ..study.errors import quote_all
from .catalogue import FIGURES, list_neighbour_figures
from .conditions.in_rna import FEWEST_CELLS, count_kinds_beside
from .figures import Figure
from .question.question import Question
from .spaces import QueryCells

NOTABLE = 0.05  # of the cells; a value with fewer may go unjudged without a word
MOST = 0.5


@dataclass(frozen=True)
class UnjudgedColumn:
    """`key` is "label", "batch", "condition" or "protein". If it `could_decide`, no model is recommended."""

    key: str
    column: str
    sentence: str
    could_decide: bool


class _Gap(NamedTuple):
    """What follows the column's name in a sentence."""

    words: str
    could_decide: bool = True


def find_unjudged(
    cells: Cells, question: Question, asked: QueryCells, figures: list[Figure]
) -> list[UnjudgedColumn]:
    """Holds the columns that were named against the `figures` that one embedding got."""
    figures = [row for row in figures if row.name in list_neighbour_figures()]
    judged = {FIGURES[row.name].judges for row in figures}
    found = []
    for key in cells.named_keys:
        gaps = CHECKS[key](cells, question, asked, figures) if key in CHECKS else []
        if key not in judged and not gaps:
            gaps = [_Gap("is not judged, as too few cells can be compared.")]
        found += [_tell(cells, key, gap) for gap in gaps]

    # Unless a batch is named, an atlas's donors are its batches.
    if cells.columns["batch"] and "batch" not in cells.named_keys and not question.group_names:
        gaps = _check_batches(cells, question, asked, figures)
        found += [_tell(cells, "batch", gap) for gap in gaps if gap.could_decide]
    return found + _check_proteins(cells, question, asked, figures)


def _check_proteins(
    cells: Cells, question: Question, asked: QueryCells, figures: list[Figure]
) -> list[UnjudgedColumn]:
    if not question.are_named:
        return []
    judged = {row.target for row in figures}
    is_counted = question.pair_sets[asked.pair_set].mask(cells)
    found = []
    for place, name in enumerate(question.names):
        if name not in judged:
            reason = question.obstacle(place, is_counted) or "it does not vary within a donor"
            found.append(
                UnjudgedColumn(
                    "protein", name, f"The protein {name!r} is not judged: {reason}.", True
                )
            )
    return found


def find_unjudged_in_a_scan(cells: Cells) -> list[UnjudgedColumn]:
    gap = _Gap("is not judged by a scan. Use diagnose or rank for that.")
    return [_tell(cells, key, gap) for key in cells.named_keys if key != "label"]


def _tell(cells: Cells, key: str, gap: _Gap) -> UnjudgedColumn:
    column = cells.columns[key]
    return UnjudgedColumn(key, column, f"The {key} {column!r} {gap.words}", gap.could_decide)


def _check_labels(
    cells: Cells, question: Question, asked: QueryCells, figures: list[Figure]
) -> list[_Gap]:
    if question.group_names:
        return []
    if not any(row.label for row in figures):
        return [
            _Gap(
                "is not judged, as none of its values has enough cells in a donor. Name a coarser column."
            )
        ]
    if (unlabelled := np.mean(question.labels[asked.candidates] < 0)) > MOST / 2:
        return [
            _Gap(
                f"is missing for {unlabelled:.0%} of the cells, which count only in the biology overall.",
                False,
            )
        ]
    return []


def _check_batches(
    cells: Cells, question: Question, asked: QueryCells, figures: list[Figure]
) -> list[_Gap]:
    """Batches are mixed among the cells of one label and condition."""
    rows = asked.candidates
    batches, labels = question.batches_to_mix[rows], question.labels[rows]
    if not np.ptp(batches):
        return [_Gap("has one value in these cells, so there is nothing to mix.", False)]

    gaps = []
    if missing := np.sum(cells.batches[rows] == ""):
        gaps.append(
            _Gap(f"is missing for {missing:,} cells, which count as a batch of their own.", False)
        )

    has_label = (labels >= 0) | (not question.label_names)
    meets_in_label = has_label & (count_kinds_beside(factorise(labels), batches) > 1)
    is_compared = has_label & (
        count_kinds_beside(factorise(labels, question.conditions[rows]), batches) > 1
    )
    has_figure = any(row.name == "batch_mixing" for row in figures)
    extent, is_left_out = _find_left_out(cells.batches[rows], is_compared & has_figure)
    if not extent:
        return gaps

    private_labels = "no other batch has those cells' labels. If the batches name their types differently, rename them."
    causes = {
        "those cells have no label, and batches are mixed within a label. Label them, or name no labels.": has_label,
        private_labels: meets_in_label,
        f"it coincides with the condition {cells.columns['condition']!r}, so mixing the batches could not be told from "
        "erasing the response. To choose without the condition, leave it out.": is_compared,
    }
    cause = _commonest_cause(causes, is_left_out, "too few cells of a label are in another batch.")
    # A batch that is the only one with its cell types has nothing to be mixed with.
    is_harmless = cause == private_labels and has_figure and is_compared.mean() > MOST
    return [*gaps, _Gap(f"{extent}: {cause}", not is_harmless)]


def _check_conditions(
    cells: Cells, question: Question, asked: QueryCells, figures: list[Figure]
) -> list[_Gap]:
    """Conditions are compared within a label, and the donor is the unit."""
    gaps, has_value = [], question.conditions[asked.candidates] >= 0
    if not has_value.all():
        gaps.append(
            _Gap(
                f"is missing for {np.sum(~has_value):,} cells, which are left out of the response.",
                False,
            )
        )
    rows = asked.candidates[has_value]
    labels, conditions = question.labels[rows], question.conditions[rows]

    measured = [response for response in asked.responses if response.found]
    judged_labels = [
        label for response in measured for label in np.unique(question.labels[response.rows])
    ]
    judged_values = [
        value for response in measured for value in np.unique(question.conditions[response.rows])
    ]
    is_compared = np.isin(labels, judged_labels) & np.isin(conditions, judged_values)
    extent, is_left_out = _find_left_out(cells.conditions[rows], is_compared)
    if extent:
        cause = _explain_conditions(labels, conditions, question.layout.donors[rows], is_left_out)
        gaps.append(_Gap(f"{extent}: {cause}"))
    elif not any(response.is_there for response in measured):
        doubt = " But the RNA is not counts, and a correction for batches may have removed it. Store the counts."
        words = "has no response in the RNA, so there is none for a model to lose." + doubt * bool(
            cells.rna.fault
        )
        gaps.append(_Gap(words, bool(cells.rna.fault)))
    return gaps


def _explain_conditions(labels: Array, conditions: Array, donors: Array, is_left_out: Array) -> str:
    # A few stray cells of another condition make no comparison.
    others_in_label = batch_sizes(factorise(labels)) - batch_sizes(factorise(labels, conditions))
    sample_sizes = batch_sizes(factorise(labels, conditions, donors))
    no_label = "those cells have no label, and conditions are compared within a label. Label them, or name no labels."
    one_condition = (
        "conditions are compared within a label, and those cells' labels each have only one condition. "
        "Use labels that the conditions share."
    )
    few_cells = f"under {FEWEST_CELLS} cells of a label and donor share a value. Join its values, or use coarser labels."
    causes = {
        no_label: labels >= 0,
        one_condition: others_in_label >= FEWEST_CELLS,
        few_cells: sample_sizes >= FEWEST_CELLS,
    }
    one_donor_each = (
        "that takes donors with several conditions, or two donors for each condition. With one, a response cannot be "
        "told from a batch. If a donor has several samples, name the donors' column as donor."
    )
    return _commonest_cause(causes, is_left_out, one_donor_each)


def _find_left_out(values: Array, is_compared: Array) -> tuple[str, Array]:
    """Says in words how much of a column was not compared, if that is notable, and marks those cells."""
    if not is_compared.any():
        return "is not judged", ~is_compared
    names, sizes = np.unique(values, return_counts=True)
    left_out = np.setdiff1d(names[sizes > NOTABLE * len(values)], values[is_compared])
    if len(left_out):
        return f"is not judged for {quote_all(left_out, 5)}", np.isin(values, left_out)
    if is_compared.mean() < MOST:
        return f"is not judged in {1 - is_compared.mean():.0%} of the cells", ~is_compared
    return "", ~is_compared


def _commonest_cause(steps: dict[str, Array], is_left_out: Array, otherwise: str) -> str:
    """Gives the step that most of the left-out cells fail first. Each step marks the cells that pass it."""
    failures, remaining = {}, is_left_out.copy()
    for cause, passes in steps.items():
        failures[cause] = np.sum(remaining & ~passes)
        remaining &= passes
    failures[otherwise] = remaining.sum()
    return max(failures, key=failures.__getitem__)


CHECKS: dict[str, Callable[[Cells, Question, QueryCells, list[Figure]], list[_Gap]]] = {
    "label": _check_labels,
    "batch": _check_batches,
    "condition": _check_conditions,
}
