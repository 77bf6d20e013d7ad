"""Finds the columns that the user named but that could not be judged, and says why.

Someone who names a batch column expects a figure for batch mixing. If none can be measured, say
because each batch has its own labels, a report that merely lacked it would look like a pass. So
every named column either gets its figures, or gets a sentence at the top of the report.

The search starts from the columns and not from the figures, so a column without any figure is
reported even if no cause is known. Each kind of column also has a finer check, which finds a part
of it that was left out, and the likeliest cause.

`QueryCells` are the cells in which the neighbours' figures are measured. Their `candidates` are
the rows of all the test cells that could have counted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..probes.arrays import Array, factorise
from ..probes.sample import count_batch_sizes
from ..reading.cells import Cells
from ..study.errors import quote_all
from .catalogue import FIGURES, list_neighbour_figures
from .conditions.in_rna import FEWEST_CELLS_IN_A_SAMPLE, count_distinct_within
from .figures import Figure
from .question.question import Question
from .spaces import QueryCells

# Shares of the cells.
NOTABLE_SHARE = 0.05  # a batch or condition with fewer may go unjudged without a word
LEAST_SHARE_COMPARED = 0.5  # a column is reported if fewer are compared in it
MOST_UNLABELLED = 0.25  # the labels are reported if more have none


@dataclass(frozen=True)
class UnjudgedColumn:
    """A column, or a protein, that the user named and that could not be judged in full."""

    key: str  # "label", "batch", "condition" or "protein"
    column: str  # its name in the data
    sentence: str  # what the report says of it
    could_decide: bool  # it might have changed which model is best, so it can block a verdict


class _Omission(NamedTuple):
    """One way in which a column is not judged."""

    words: str  # what follows the column's name in a sentence
    could_decide: bool = True


def find_unjudged(
    cells: Cells, question: Question, query: QueryCells, figures: list[Figure]
) -> list[UnjudgedColumn]:
    """Finds the named columns and proteins that one embedding's `figures` do not cover in full."""
    figures = [row for row in figures if row.name in list_neighbour_figures()]
    judged_keys = {FIGURES[row.name].judged_column for row in figures}

    unjudged = []
    for key in cells.named_keys:
        omissions = []
        if key in CHECKS:
            omissions = CHECKS[key](cells, question, query, figures)
        if key not in judged_keys and not omissions:
            omissions = [_Omission("is not judged, as too few cells can be compared.")]
        unjudged += [_report_omission(cells, key, omission) for omission in omissions]

    # If a study of all the cells names no batch, its donors serve as the batches. The user did not
    # ask for that, so only an omission that could decide is reported.
    has_implied_batches = cells.columns["batch"] and "batch" not in cells.named_keys
    if has_implied_batches and not question.group_names:
        for omission in _check_batches(cells, question, query, figures):
            if omission.could_decide:
                unjudged.append(_report_omission(cells, "batch", omission))

    return unjudged + _find_unjudged_proteins(cells, question, query, figures)


def find_unjudged_in_a_scan(cells: Cells) -> list[UnjudgedColumn]:
    """Reports every named column but the labels, which are all that a scan looks at."""
    omission = _Omission("is not judged by a scan. Use diagnose or rank for that.")
    return [_report_omission(cells, key, omission) for key in cells.named_keys if key != "label"]


def _report_omission(cells: Cells, key: str, omission: _Omission) -> UnjudgedColumn:
    column = cells.columns[key]
    sentence = f"The {key} {column!r} {omission.words}"
    return UnjudgedColumn(key, column, sentence, omission.could_decide)


def _find_unjudged_proteins(
    cells: Cells, question: Question, query: QueryCells, figures: list[Figure]
) -> list[UnjudgedColumn]:
    if not question.has_named_targets:
        return []

    judged_targets = {row.target for row in figures}
    is_selected = question.pair_sets[query.pair_set].mark_cells(cells)

    unjudged = []
    for position, name in enumerate(question.target_names):
        if name not in judged_targets:
            reason = (
                question.find_obstacle(position, is_selected) or "it does not vary within a donor"
            )
            sentence = f"The protein {name!r} is not judged: {reason}."
            unjudged.append(UnjudgedColumn("protein", name, sentence, could_decide=True))
    return unjudged


def _check_labels(
    cells: Cells, question: Question, query: QueryCells, figures: list[Figure]
) -> list[_Omission]:
    """Reports labels of which none has a figure of its own, or that many cells lack."""
    if question.group_names:  # a study of two groups uses its labels only to define those
        return []

    if not any(row.label for row in figures):
        words = (
            "is not judged, as none of its values has enough cells in a donor. "
            "Name a coarser column."
        )
        return [_Omission(words)]

    unlabelled_share = np.mean(question.labels[query.candidates] < 0)
    if unlabelled_share > MOST_UNLABELLED:
        words = (
            f"is missing for {unlabelled_share:.0%} of the cells, which count only in the biology "
            "overall."
        )
        return [_Omission(words, could_decide=False)]
    return []


def _check_batches(
    cells: Cells, question: Question, query: QueryCells, figures: list[Figure]
) -> list[_Omission]:
    """Reports batches whose mixing is not measured, and cells that have no batch."""
    rows = query.candidates
    if np.ptp(question.batches_to_mix[rows]) == 0:
        words = "has one value in these cells, so there is nothing to mix."
        return [_Omission(words, could_decide=False)]

    omissions = []
    missing_count = np.sum(cells.batches[rows] == "")
    if missing_count:
        words = f"is missing for {missing_count:,} cells, which count as a batch of their own."
        omissions.append(_Omission(words, could_decide=False))

    has_figure = any(row.name == "batch_mixing" for row in figures)
    return omissions + _find_uncompared_batches(cells, question, rows, has_figure)


def _find_uncompared_batches(
    cells: Cells, question: Question, rows: Array, has_figure: bool
) -> list[_Omission]:
    """Reports batches whose cells have no counterparts in other batches to be mixed with.

    Mixing is measured among the cells of one label and condition. So a cell counts only if another
    batch has cells with both of those.
    """
    batches = question.batches_to_mix[rows]
    labels = question.labels[rows]
    batches_with_label = count_distinct_within(factorise(labels), batches)
    batches_with_both = count_distinct_within(factorise(labels, question.conditions[rows]), batches)

    # If the study has no labels at all, every cell counts as having the same one.
    has_label = (labels >= 0) | (not question.label_names)
    shares_label = has_label & (batches_with_label > 1)
    is_compared = has_label & (batches_with_both > 1)

    extent, is_left_out = _describe_extent_left_out(cells.batches[rows], is_compared & has_figure)
    if not extent:
        return []

    no_label = (
        "those cells have no label, and batches are mixed within a label. "
        "Label them, or name no labels."
    )
    unshared_labels = (
        "no other batch has those cells' labels. "
        "If the batches name their types differently, rename them."
    )
    confounded = (
        f"it coincides with the condition {cells.columns['condition']!r}, so mixing the batches "
        "could not be told from erasing the response. "
        "To choose without the condition, leave it out."
    )
    requirements = {no_label: has_label, unshared_labels: shares_label, confounded: is_compared}
    cause = _find_commonest_cause(
        requirements, is_left_out, otherwise="too few cells of a label are in another batch."
    )

    # A batch that is the only one with its cell types has nothing to be mixed with. That does no
    # harm, as long as most cells are judged.
    is_mostly_judged = has_figure and is_compared.mean() > LEAST_SHARE_COMPARED
    is_harmless = cause == unshared_labels and is_mostly_judged
    return [_Omission(f"{extent}: {cause}", could_decide=not is_harmless)]


def _check_conditions(
    cells: Cells, question: Question, query: QueryCells, figures: list[Figure]
) -> list[_Omission]:
    """Reports cells without a condition, conditions that are not compared, and no response."""
    omissions = []
    has_condition = question.conditions[query.candidates] >= 0
    if not has_condition.all():
        missing_count = np.sum(~has_condition)
        words = f"is missing for {missing_count:,} cells, which are left out of the response."
        omissions.append(_Omission(words, could_decide=False))

    rows = query.candidates[has_condition]
    labels = question.labels[rows]
    conditions = question.conditions[rows]

    # A cell counts as compared if its label and its condition each occur in a measured response.
    measured_responses = [response for response in query.responses if response.agreement]
    compared_labels = []
    compared_conditions = []
    for response in measured_responses:
        compared_labels.extend(np.unique(question.labels[response.rows]))
        compared_conditions.extend(np.unique(question.conditions[response.rows]))
    is_compared = np.isin(labels, compared_labels) & np.isin(conditions, compared_conditions)

    extent, is_left_out = _describe_extent_left_out(cells.conditions[rows], is_compared)
    if extent:
        donors = question.layout.donors[rows]
        cause = _explain_uncompared_conditions(labels, conditions, donors, is_left_out)
        omissions.append(_Omission(f"{extent}: {cause}"))
    elif not any(response.is_detected for response in measured_responses):
        omissions.append(_describe_lack_of_response(cells))
    return omissions


def _describe_lack_of_response(cells: Cells) -> _Omission:
    """Says that the RNA shows no response, which is harmless if the RNA is raw counts."""
    words = "has no response in the RNA, so there is none for a model to lose."
    if not cells.rna.why_not_counts:
        return _Omission(words, could_decide=False)

    words += (
        " But the RNA is not counts, and a correction for batches may have removed it. "
        "Store the counts."
    )
    return _Omission(words, could_decide=True)


def _explain_uncompared_conditions(
    labels: Array, conditions: Array, donors: Array, is_left_out: Array
) -> str:
    """Gives the commonest reason why the marked cells are in no response, with its remedy.

    Conditions are compared within a label, and donors are the replicates.
    """
    no_label = (
        "those cells have no label, and conditions are compared within a label. "
        "Label them, or name no labels."
    )
    one_condition = (
        "conditions are compared within a label, and those cells' labels each have only one "
        "condition. Use labels that the conditions share."
    )
    small_samples = (
        f"under {FEWEST_CELLS_IN_A_SAMPLE} cells of a label and donor share a value. "
        "Join its values, or use coarser labels."
    )
    no_replicates = (
        "each donor would need several conditions, or each condition two donors. With one donor, "
        "a response cannot be told from a batch. If a donor has several samples, name the "
        "donors' column as donor."
    )

    # A few stray cells of another condition make no comparison, so those are counted.
    label_sizes = count_batch_sizes(factorise(labels))
    cells_in_other_conditions = label_sizes - count_batch_sizes(factorise(labels, conditions))
    sample_sizes = count_batch_sizes(factorise(labels, conditions, donors))
    requirements = {
        no_label: labels >= 0,
        one_condition: cells_in_other_conditions >= FEWEST_CELLS_IN_A_SAMPLE,
        small_samples: sample_sizes >= FEWEST_CELLS_IN_A_SAMPLE,
    }
    return _find_commonest_cause(requirements, is_left_out, otherwise=no_replicates)


def _describe_extent_left_out(values: Array, is_compared: Array) -> tuple[str, Array]:
    """Says how much of a column was not compared, and marks the cells that those words are about.

    The words are empty if too little was left out to be worth a mention. `values` is the column as
    text, and both arguments have a value for each cell.
    """
    if not is_compared.any():
        return "is not judged", ~is_compared

    names, sizes = np.unique(values, return_counts=True)
    notable_names = names[sizes > NOTABLE_SHARE * len(values)]
    left_out_names = np.setdiff1d(notable_names, values[is_compared])
    if len(left_out_names):
        return f"is not judged for {quote_all(left_out_names, 5)}", np.isin(values, left_out_names)

    compared_share = is_compared.mean()
    if compared_share < LEAST_SHARE_COMPARED:
        return f"is not judged in {1 - compared_share:.0%} of the cells", ~is_compared
    return "", ~is_compared


def _find_commonest_cause(
    requirements: dict[str, Array], is_left_out: Array, otherwise: str
) -> str:
    """Gives the cause that accounts for most of the cells that were left out.

    `requirements` maps each cause, in words, to a mask of the cells that are free of it. A cell is
    counted for the first cause that it has, or for `otherwise` if it has none.
    """
    cell_counts = {}
    is_unexplained = is_left_out.copy()
    for cause, is_met in requirements.items():
        cell_counts[cause] = np.sum(is_unexplained & ~is_met)
        is_unexplained &= is_met
    cell_counts[otherwise] = is_unexplained.sum()
    return max(cell_counts, key=lambda cause: cell_counts[cause])


# The finer check for each kind of column.
CHECKS: dict[str, Callable[[Cells, Question, QueryCells, list[Figure]], list[_Omission]]] = {
    "label": _check_labels,
    "batch": _check_batches,
    "condition": _check_conditions,
}
