"""Checks on the column of conditions. Each stops a study in which a response could be erased without our seeing it."""

import re
from dataclasses import replace

import numpy as np

from ..engine.runner import Runner
from ..probes.arrays import Array, codes_of
from ..probes.sample import batch_sizes
from ..reading.cells import Cells, Rna
from ..study.errors import StudyError, listed
from .levels import components_of
from .question import Question
from .responses import FEWEST_CELLS, rna_responses

MOST_LEVELS = 20  # of a dose or a time
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def require_clear_conditions(cells: Cells, question: Question, runner: Runner) -> None:
    rows = question.layout.tested
    rows = rows[question.conditions[rows] >= 0]
    _require_levels(cells, question, rows)
    _require_labels_without_them(cells, rows)
    _require_no_blank_controls(cells, question, runner)


def _require_levels(cells: Cells, question: Question, rows: Array) -> None:
    values = np.unique(cells.conditions[rows]).tolist()
    if len(values) <= MOST_LEVELS or not all(map(NUMBER.fullmatch, values)):
        return
    samples = codes_of(question.labels[rows], question.layout.donors[rows], question.conditions[rows])
    if np.mean(batch_sizes(samples) < FEWEST_CELLS) > 0.25:
        raise StudyError(
            f"The condition {cells.columns['condition']!r} is continuous: it has {len(values):,} different numbers, "
            "and too few cells share each. Cut it into a few bins, as pandas.cut does, with the controls in their own."
        )


def _require_labels_without_them(cells: Cells, rows: Array) -> None:
    """Stops at labels such as "B_ctrl" and "B_stim", which would be one label without their conditions."""
    by_type: dict[str, set[str]] = {}
    pairs = np.unique(np.c_[cells.labels[rows], cells.conditions[rows]], axis=0).tolist()
    if len(pairs) > len(np.unique(cells.labels[rows])):  # some label has several conditions
        return
    for label, condition in pairs:
        for cell_type in (label.removesuffix(condition), label.removeprefix(condition)):
            if cell_type and cell_type != label:
                by_type.setdefault(cell_type, set()).add(label)
    if twins := next((labels for labels in by_type.values() if len(labels) > 1), None):
        raise StudyError(
            f"The labels in {cells.columns['label']!r} include the condition, as in {listed(sorted(twins), 2)}. "
            "Conditions are compared within a label, so name a column with the cell types alone."
        )


def _require_no_blank_controls(cells: Cells, question: Question, runner: Runner) -> None:
    """A blank may be a cell whose condition is not known, or a control. The RNA shows whether that matters."""
    is_blank = cells.conditions == ""
    if (blanks := is_blank[question.layout.tested].sum()) < FEWEST_CELLS:
        return
    blank_or_not = replace(question, conditions=np.where(is_blank, 1, question.conditions.clip(max=0)))
    components = components_of(cells.rna, question.layout, runner)
    if runner.run("Checking the conditions", shows_a_response, cells.rna, components, blank_or_not):
        raise StudyError(
            f"The condition {cells.columns['condition']!r} is missing for {blanks:,} cells, and their RNA differs from "
            "that of the rest. If they are the controls, give them a value, such as 0. If their condition is not "
            'known, call it "unknown".'
        )


def shows_a_response(rna: Rna, components: Array, question: Question) -> bool:
    return any(response.is_there for response in rna_responses(rna, components, question, question.layout.tested))
