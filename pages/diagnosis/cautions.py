"""Lists what a reader must know before trusting one model's diagnosis."""

from ...study.errors import quote_all
from ..words import describe_leak, format_percent, round_to_points
from .report import Report

# Odd cells get a caution if they explain more than this share of the confusion.
MUCH_OF_THE_CONFUSION = 0.25

MOST_SUBSETS_NAMED = 3  # of the labels or donors that a finding rests on
MOST_TARGETS_NAMED = 4  # for each of those

# The diagnoses that state something, and so could be overturned.
DEFINITE_DIAGNOSES = ("head", "representation", "both", "no_loss", "unread")
DIAGNOSIS_PHRASES = {
    "head": "only the head is shown to lose",
    "representation": "only the embedding is shown to lose",
    "both": "both the embedding and the head lose",
    "no_loss": "little is lost",
    "unread": "no loss is shown",
    "undecided": "the answer is unsure",
    "not_evaluable": "there is no answer",
}


def list_cautions(report: Report) -> list[str]:
    """Lists the cautions about the findings, the cells and the model."""
    details = report.details

    cautions = _describe_fragile_findings(report) + _describe_odd_cells(report)
    if details.doublet_problem:
        cautions.append(f"Look-alike cells are not judged: {details.doublet_problem}.")
    cautions += report.setup.cautions

    if report.assessment.has_seen:
        cautions.append(f"The embedding {describe_leak(report.assessment.has_seen)}")
    if details.constant_depths:
        depths = ", ".join(details.constant_depths)
        cautions.append(f"Layer {depths} is the same for every cell, and is left out.")

    return cautions + _describe_missing_data(report)


def _describe_fragile_findings(report: Report) -> list[str]:
    """Says which findings in the first pair set change when one label or donor is left out.

    For example: "Without the cells of NK cells, for CD56 little is lost." A finding that only turns
    unsure or unanswerable is not mentioned, as that is to be expected of fewer cells.
    """
    setup = report.setup
    changes_by_subset: dict[str, list[str]] = {}
    for budget in report.budgets:
        if budget.pair_set != setup.pair_sets[0] or budget.diagnosis not in DEFINITE_DIAGNOSES:
            continue
        target = setup.display_names[budget.protein]
        for left_out, other_diagnosis in budget.changed_diagnoses.items():
            if budget.contradicts(other_diagnosis):
                change = f"for {target} {DIAGNOSIS_PHRASES[other_diagnosis]}"
                changes_by_subset.setdefault(left_out, []).append(change)

    sentences = []
    for left_out, changes in changes_by_subset.items():
        first_changes = "; ".join(changes[:MOST_TARGETS_NAMED])
        sentences.append(f"Without the cells of {left_out}, {first_changes}.")
    return sentences[:MOST_SUBSETS_NAMED]


def _describe_odd_cells(report: Report) -> list[str]:
    """Warns if doublets and mislabelled cells explain much of the confusion.

    Any good model puts such cells among other types, so they are no fault of this one.
    """
    details = report.details
    confusion = report.select_depth(report.setup.z).find("mixing")
    explains_much = details.odd_share > MUCH_OF_THE_CONFUSION
    if not (explains_much and confusion and round_to_points(confusion.value)):
        return []

    counts = {
        "like doublets": sum(details.by_cell["looks_like_doublet"]),
        "mislabelled": sum(details.by_cell["looks_mislabelled"]),
    }
    phrases = [f"{count:,} that look {oddity}" for oddity, count in counts.items() if count]
    return [
        "Cells that look like doublets or mislabelled explain "
        f"{format_percent(details.odd_share)} of the confusion: {' and '.join(phrases)}. The "
        "table of cells marks them. If they are what they seem, leave them out with data.exclude."
    ]


def _describe_missing_data(report: Report) -> list[str]:
    """Says which proteins some cells lack, and which marker genes the data lacks."""
    setup = report.setup
    missing = []
    for protein, cell_count in setup.missing_cells.items():
        if cell_count:
            missing.append(f"{setup.display_names[protein]} in {cell_count:,}")

    sentences = []
    if missing:
        sentences.append(f"Cells that lack a protein are left out for it: {', '.join(missing)}.")
    if report.absent_markers:
        sentences.append(f"The data lacks the marker genes {quote_all(report.absent_markers)}.")
    return sentences
