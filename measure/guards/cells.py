"""Checks on the cells, their labels and their conditions, made before any model is run.

Each catches a fault in the data that would otherwise give a confident and wrong answer. Those
named `require_...` raise a `StudyError` that says how to put it right.

Several follow from one rule: cells are only ever compared within a donor or batch, so that no
difference between donors is taken for biology. The `Layout` says which cells are tested, and its
`batches` say within which set of cells each is compared.
"""

import re
from dataclasses import replace

import numpy as np

from ...engine.runner import Runner
from ...probes.arrays import Array, factorise, normalise_rows, split_into_blocks, subsample
from ...probes.sample import SMALLEST_BATCH, Sample, centre_within, count_batch_sizes
from ...probes.significance import compute_critical_t
from ...reading.cells import Cells, Rna, Targets
from ...reading.target_kinds import TargetKind
from ...study.errors import StudyError, quote_all
from ..conditions.in_rna import FEWEST_CELLS_IN_A_SAMPLE, find_rna_responses
from ..levels import get_components
from ..question.count_split import CRITICAL_Z, measure_reproducibility
from ..question.layout import Layout
from ..question.question import Question
from .measured_sample import FEWEST_CELLS_CHECKED, MOST_CELLS_CHECKED

# Two different cells with fewer genes, or fewer antibodies, may have the same values by chance.
FEWEST_GENES_OF_A_COPY = 20
FEWEST_ANTIBODIES_OF_A_COPY = 4

MOST_LABELS_CHECKED = 30  # the commonest
CELLS_IN_A_QUICK_CHECK = 500
# Counting each test this many times takes the family-wise error rate from 5% to about 0.1%.
FAMILY_INFLATION = 50

MOST_LEVELS = 20  # a dose or a time with more different numbers may be continuous
MOST_IN_SMALL_SAMPLES = 0.25  # it is, if a larger share of the cells are too few to be compared
NUMBER_PATTERN = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def mark_duplicates(cells: Cells, rows: Array) -> Array:
    """Marks, by row of the data, each cell of `rows` that is a copy of an earlier one.

    A regression would be trained on one copy and tested on the other, and so score too well.
    Copies are found by a checksum of their RNA or, without RNA, of their antibodies.
    """
    is_copy = np.zeros(len(cells), bool)
    targets = cells.targets
    if cells.has_rna:
        rows = rows[cells.rna.counts.genes_per_cell[rows] >= FEWEST_GENES_OF_A_COPY]
        checksums = cells.rna.checksums[rows]
    elif len(targets.names) >= FEWEST_ANTIBODIES_OF_A_COPY and not targets.kind.may_come_from_rna:
        checksums = _compute_checksums(targets, rows)
    else:
        return is_copy

    _, first_occurrences = np.unique(checksums, return_index=True)
    is_copy[rows] = True
    is_copy[rows[first_occurrences]] = False
    return is_copy


def _compute_checksums(targets: Targets, rows: Array) -> Array:
    """Gives each cell a randomly weighted sum of its targets, which only a copy would share."""
    weights = np.random.default_rng(0).random(len(targets.names))
    checksums = [np.empty(0)]
    for block in split_into_blocks(rows):
        checksums.append((np.nan_to_num(targets.values[block]) * weights).sum(axis=1))
    return np.concatenate(checksums)


def require_cells_to_compare(cells: Cells, layout: Layout) -> None:
    """Refuses a donor or batch column that leaves most cells all but alone, as cell ids would."""
    sizes = count_batch_sizes(layout.batches[layout.test_rows])

    column_names = []
    for name in (cells.columns["donor"], cells.columns["batch"]):
        if name and name not in column_names:
            column_names.append(name)

    if column_names and np.mean(sizes < SMALLEST_BATCH) > 0.5:
        joined_names = " + ".join(column_names)
        raise StudyError(
            "Cells are compared within a donor or batch, and most values of the column "
            f"{joined_names!r} have under {SMALLEST_BATCH} cells. "
            'Name a column of donors as data.donor, or "" for none.'
        )


def require_labels_to_compare(
    cells: Cells, layout: Layout, kind: TargetKind, fewest_cells: float
) -> None:
    """Where the labels are the targets, requires that each shares a donor or batch with another.

    A score would otherwise leave out such a label without a word.
    """
    if not kind.are_labels:
        return

    label_names = sorted(set(cells.labels[layout.test_rows].tolist()) - {""})
    if len(label_names) < 2:
        raise StudyError(
            f"The column {cells.columns['label']!r} has only one label, {quote_all(label_names)}, "
            "so there are none to tell apart. Name another as data.label."
        )

    confounded_labels = find_confounded_labels(cells, layout, fewest_cells)
    if confounded_labels:
        raise StudyError(
            f"{describe_confounded_labels(confounded_labels, cells)}. "
            'Name another column as data.donor, or "" to compare across all cells; '
            "or leave those out with data.exclude."
        )


def find_confounded_labels(cells: Cells, layout: Layout, fewest_cells: float) -> list[str]:
    """Names the labels that are confounded with a donor or batch, as sorted samples are.

    Such a label has enough cells for a verdict, but under `fewest_cells` of them can be compared
    with cells of another label in their own donor or batch.
    """
    rows = layout.test_rows[cells.labels[layout.test_rows] != ""]
    names, labels = np.unique(cells.labels[rows], return_inverse=True)
    _, batches = np.unique(layout.batches[rows], return_inverse=True)
    counts = np.zeros((len(names), batches.max(initial=0) + 1))  # (labels, batches)
    np.add.at(counts, (labels, batches), 1)

    # A batch counts only for as many cells as it has of other labels, because a few stray cells
    # in a label's own batch make no comparison.
    counts_of_other_labels = counts.sum(axis=0) - counts
    comparable_cells = np.minimum(counts, counts_of_other_labels).sum(axis=1)

    label_sizes = counts.sum(axis=1)
    has_enough_cells = np.minimum(label_sizes, counts.sum() - label_sizes) >= 2 * fewest_cells
    return names[has_enough_cells & (comparable_cells < fewest_cells)].tolist()


def describe_confounded_labels(label_names: list[str], cells: Cells) -> str:
    """Says that these labels are confounded, in a sentence without its full stop."""
    verb = "shares" if len(label_names) == 1 else "share"
    columns = {cells.columns["donor"], cells.columns["batch"]} - {""}
    return (
        f"Cells are compared within a donor or batch (by {quote_all(sorted(columns))}), and "
        f"{quote_all(label_names, 8)} hardly ever {verb} one with another label"
    )


def are_labels_informative(cells: Cells, rows: Array) -> bool:
    """Says whether any label goes with its cells' antibodies or RNA, within donors.

    If none does, the labels are probably in another order than the cells. They get the benefit of
    the doubt if they hardly vary within donors, or if there is no RNA to test them against.
    """
    rows = subsample(rows[cells.labels[rows] != ""], 2 * MOST_CELLS_CHECKED)
    _, donors = np.unique(cells.donors[rows], return_inverse=True)
    sample = replace(Sample.from_all_cells(donors), rows=rows)

    names, sizes = np.unique(cells.labels[rows], return_counts=True)
    commonest_names = names[np.argsort(-sizes)[:MOST_LABELS_CHECKED]]
    indicators = (cells.labels[rows, None] == commonest_names).astype(float)  # (cells, labels)

    # This sum of squares is about the number of cells whose label is not their donor's usual one.
    variation_within_donors = np.square(centre_within(indicators, donors)).sum()
    if variation_within_donors < FEWEST_CELLS_CHECKED:
        return True

    has_antibodies = not cells.targets.kind.may_come_from_rna
    if has_antibodies and _has_significant_correlation(indicators, cells.targets, rows, donors):
        return True
    if not cells.has_rna:
        return True

    # Most labels are plain in a few cells, and splitting the counts of all is slow. So a quick
    # check comes first, with a far higher threshold.
    quick_check = measure_reproducibility(cells.rna, indicators, sample, CELLS_IN_A_QUICK_CHECK)
    if (quick_check.z_scores > 2 * CRITICAL_Z).any():
        return True
    return bool(measure_reproducibility(cells.rna, indicators, sample).is_predictable.any())


def _has_significant_correlation(
    indicators: Array, antibodies: Targets, rows: Array, donors: Array
) -> bool:
    """Says whether any label correlates with any antibody within donors, allowing for all pairs."""
    values = antibodies.values[rows]
    means = np.ma.masked_invalid(values).mean(axis=0)
    deviations = np.asarray(np.nan_to_num(values - means))  # 0 where a value is missing

    unit_indicators = normalise_rows(centre_within(indicators, donors).T)
    unit_antibodies = normalise_rows(centre_within(deviations, donors).T)
    correlations = unit_indicators @ unit_antibodies.T

    largest_z_score = np.abs(correlations).max() * np.sqrt(len(rows))
    return largest_z_score > compute_critical_t(len(rows), FAMILY_INFLATION * correlations.size)


def require_clear_conditions(cells: Cells, question: Question, runner: Runner) -> None:
    """Refuses a column of conditions, such as treated and control, that cannot be read as meant."""
    test_rows = question.layout.test_rows
    rows = test_rows[question.conditions[test_rows] >= 0]
    _require_discrete_conditions(cells, question, rows)
    _require_labels_without_conditions(cells, rows)
    _require_no_blank_controls(cells, question, runner)


def _require_discrete_conditions(cells: Cells, question: Question, rows: Array) -> None:
    """Refuses a continuous dose or time, in which too few cells share each number."""
    values = np.unique(cells.conditions[rows]).tolist()
    if len(values) <= MOST_LEVELS:
        return
    if not all(NUMBER_PATTERN.fullmatch(value) for value in values):
        return

    conditions = question.conditions[rows]
    if question.control:
        # The numbers are those of a screen's guides, and only the cells of each guide are counted.
        samples = conditions
    else:
        samples = factorise(question.labels[rows], question.layout.donors[rows], conditions)

    is_in_small_sample = count_batch_sizes(samples) < FEWEST_CELLS_IN_A_SAMPLE
    if np.mean(is_in_small_sample) > MOST_IN_SMALL_SAMPLES:
        raise StudyError(
            f"The condition {cells.columns['condition']!r} is continuous: it has {len(values):,} "
            "different numbers, and too few cells share each. Cut it into a few bins, as "
            "pandas.cut does, with the controls in their own."
        )


def _require_labels_without_conditions(cells: Cells, rows: Array) -> None:
    """Refuses labels such as "B_ctrl" and "B_stim", which differ only by their condition.

    Conditions are compared within a label, so these would leave nothing to compare.
    """
    labels = cells.labels[rows]
    combinations = np.unique(np.c_[labels, cells.conditions[rows]], axis=0).tolist()
    if len(combinations) > len(np.unique(labels)):  # some label has several conditions
        return

    labels_by_cell_type: dict[str, set[str]] = {}
    for label, condition in combinations:
        for cell_type in (label.removesuffix(condition), label.removeprefix(condition)):
            if cell_type and cell_type != label:
                labels_by_cell_type.setdefault(cell_type, set()).add(label)

    for variants in labels_by_cell_type.values():
        if len(variants) > 1:
            raise StudyError(
                f"The labels in {cells.columns['label']!r} include the condition, as in "
                f"{quote_all(sorted(variants), 2)}. Conditions are compared within a label, so "
                "name a column with the cell types alone."
            )


def _require_no_blank_controls(cells: Cells, question: Question, runner: Runner) -> None:
    """Refuses blank conditions if those cells' RNA differs from that of the rest.

    A blank may mean that the condition is not known, or that the cell is a control. We cannot tell
    which, and it matters only if the blank cells are different.
    """
    is_blank = cells.conditions == ""
    blank_count = is_blank[question.layout.test_rows].sum()
    if blank_count < FEWEST_CELLS_IN_A_SAMPLE:
        return

    # Blank cells get the condition 1, and cells with any value get 0. Unknown ones keep their -1.
    blank_or_not = np.where(is_blank, 1, question.conditions.clip(max=0))
    question = replace(question, conditions=blank_or_not, control="")

    components = get_components(cells.rna, question.layout, runner)
    if runner.run("Checking the conditions", has_any_response, cells.rna, components, question):
        raise StudyError(
            f"The condition {cells.columns['condition']!r} is missing for {blank_count:,} cells, "
            "and their RNA differs from that of the rest. If they are the controls, give them a "
            'value, such as 0. If their condition is not known, call it "unknown".'
        )


def has_any_response(rna: Rna, components: Array, question: Question) -> bool:
    """Says whether the RNA differs between the question's conditions, within any label."""
    responses = find_rna_responses(rna, components, question, question.layout.test_rows)
    return any(response.is_detected for response in responses)
