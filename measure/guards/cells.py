"""Checks on the cells, their labels and their conditions, before any model is looked at."""

import re
from dataclasses import replace

import numpy as np

from ...engine.runner import Runner
from ...probes.arrays import Array, blocks, factorise, subsample, unit_rows
from ...probes.sample import SMALLEST_BATCH, Sample, batch_sizes, centre_within
from ...probes.significance import critical_t
from ...reading.cells import Cells, Rna
from ...reading.target_kinds import TargetKind
from ...study.errors import StudyError, quote_all
from ..conditions.in_rna import FEWEST_CELLS, find_rna_responses
from ..levels import get_components
from ..question.count_split import SURE, measure_reproducibility
from ..question.layout import Layout
from ..question.question import Question
from . import sanity

FEWEST_GENES = 20  # two cells with fewer may have the same counts by chance
CELLS_AT_A_GLANCE = 500
MOST_LABELS = 30  # the commonest, by which the labels are checked

MOST_LEVELS = 20  # of a dose or a time
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def mark_duplicates(cells: Cells, rows: Array) -> Array:
    """By row of the data: which of `rows` repeat an earlier one. A copy would train the reader that is tested on it."""
    is_copy = np.zeros(len(cells), bool)
    if cells.has_rna:
        rows = rows[cells.rna.counts.genes_a_cell[rows] >= FEWEST_GENES]
        signs = cells.rna.signs[rows]
    else:
        rows = (
            rows
            if len(cells.targets.names) >= 4 and not cells.targets.kind.may_come_from_rna
            else rows[:0]
        )
        weights = np.random.default_rng(0).random(len(cells.targets.names))
        signs = np.concatenate(
            [
                np.empty(0),
                *(
                    (np.nan_to_num(cells.targets.values[some]) * weights).sum(1)
                    for some in blocks(rows)
                ),
            ]
        )
    is_copy[rows] = True
    is_copy[rows[np.unique(signs, return_index=True)[1]]] = False
    return is_copy


def require_cells_to_compare(cells: Cells, layout: Layout) -> None:
    sizes = batch_sizes(layout.batches[layout.tested])
    names = " + ".join(
        dict.fromkeys(filter(None, [cells.columns["donor"], cells.columns["batch"]]))
    )
    if names and np.mean(sizes < SMALLEST_BATCH) > 0.5:
        raise StudyError(
            f"Cells are compared within a donor or batch, and most values of the column {names!r} "
            f'have under {SMALLEST_BATCH} cells. Name a column of donors as data.donor, or "" for none.'
        )


def find_confounded_labels(cells: Cells, layout: Layout, fewest: float) -> list[str]:
    """Those with cells enough for a verdict, but too few in a donor or batch that has cells of another label."""
    rows = layout.tested[cells.labels[layout.tested] != ""]
    names, labels = np.unique(cells.labels[rows], return_inverse=True)
    batches = np.unique(layout.batches[rows], return_inverse=True)[1]
    counts = np.zeros((len(names), batches.max(initial=0) + 1))
    np.add.at(counts, (labels, batches), 1)
    # A few stray cells in a label's own batch make no comparison.
    meeting = np.minimum(counts, counts.sum(0) - counts).sum(1)
    is_enough = np.minimum(counts.sum(1), counts.sum() - counts.sum(1)) >= 2 * fewest
    return names[is_enough & (meeting < fewest)].tolist()


def describe_confounded_labels(apart: list[str], cells: Cells) -> str:
    return (
        f"Cells are compared within a donor or batch (the column {cells.columns['donor']!r}), and "
        f"{quote_all(apart, 8)} {'is' if len(apart) == 1 else 'are'} hardly in one with any other label"
    )


def require_labels_to_compare(
    cells: Cells, layout: Layout, kind: TargetKind, fewest: float
) -> None:
    """Where the labels are the target, a score would silently leave out those that meet no other."""
    if not kind.are_labels:
        return
    if len(names := sorted(set(cells.labels[layout.tested].tolist()) - {""})) < 2:
        raise StudyError(
            f"The column {cells.columns['label']!r} has only one label, {quote_all(names)}, so there are none to tell "
            "apart. Name another as data.label."
        )
    if apart := find_confounded_labels(cells, layout, fewest):
        raise StudyError(
            f'{describe_confounded_labels(apart, cells)}. Name another column as data.donor, or "" to compare across all cells; '
            "or leave those out with data.exclude."
        )


def are_labels_informative(cells: Cells, rows: Array) -> bool:
    """Whether the labels say anything of their cells, or there are too few within donors to tell."""
    rows = subsample(rows[cells.labels[rows] != ""], 2 * sanity.MOST_CELLS)
    names, counts = np.unique(cells.labels[rows], return_counts=True)
    sample = replace(
        Sample.from_all_cells(np.unique(cells.donors[rows], return_inverse=True)[1]), rows=rows
    )
    labels = (cells.labels[rows, None] == names[np.argsort(-counts)[:MOST_LABELS]]).astype(float)
    if np.square(centre_within(labels, sample.batches)).sum() < sanity.FEWEST_CELLS:
        return True
    if not cells.targets.kind.may_come_from_rna:
        panel = np.nan_to_num(
            cells.targets.values[rows] - np.ma.masked_invalid(cells.targets.values[rows]).mean(0)
        )
        ours, theirs = (
            unit_rows(centre_within(table, sample.batches).T)
            for table in (labels, np.asarray(panel))
        )
        if np.abs(ours @ theirs.T).max() * np.sqrt(len(rows)) > critical_t(
            len(rows), 50 * len(ours) * len(theirs)
        ):
            return True
    if not cells.has_rna:
        return True
    # Most labels are plain in a few cells, and splitting the counts of all is slow. That first look asks far more.
    glance = measure_reproducibility(cells.rna, labels, sample, CELLS_AT_A_GLANCE)
    return bool(
        (glance.evidence > 2 * SURE).any()
        or measure_reproducibility(cells.rna, labels, sample).is_told.any()
    )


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
    samples = factorise(
        question.labels[rows], question.layout.donors[rows], question.conditions[rows]
    )
    if question.control:  # numbered guides, which are not cut up by label
        samples = question.conditions[rows]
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
            f"The labels in {cells.columns['label']!r} include the condition, as in {quote_all(sorted(twins), 2)}. "
            "Conditions are compared within a label, so name a column with the cell types alone."
        )


def _require_no_blank_controls(cells: Cells, question: Question, runner: Runner) -> None:
    """A blank may be a cell whose condition is not known, or a control. The RNA shows whether that matters."""
    is_blank = cells.conditions == ""
    if (blanks := is_blank[question.layout.tested].sum()) < FEWEST_CELLS:
        return
    blank_or_not = replace(
        question, conditions=np.where(is_blank, 1, question.conditions.clip(max=0)), control=""
    )
    components = get_components(cells.rna, question.layout, runner)
    if runner.run("Checking the conditions", shows_a_response, cells.rna, components, blank_or_not):
        raise StudyError(
            f"The condition {cells.columns['condition']!r} is missing for {blanks:,} cells, and their RNA differs from "
            "that of the rest. If they are the controls, give them a value, such as 0. If their condition is not "
            'known, call it "unknown".'
        )


def shows_a_response(rna: Rna, components: Array, question: Question) -> bool:
    return any(
        response.is_there
        for response in find_rna_responses(rna, components, question, question.layout.tested)
    )
