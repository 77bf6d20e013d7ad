"""What a reader must know before trusting one model's answer."""

from collections.abc import Iterator

from ...study.errors import quote_all
from ..words import describe_leak, percent, points
from .report import Report

MUCH_OF_THE_CONFUSION = 0.25
FINDINGS = ("head", "representation", "both", "no_loss", "unread")
BECOMES = {
    "head": "only the head is shown to lose",
    "representation": "only the encoder is shown to lose",
    "both": "both parts lose",
    "no_loss": "little is lost",
    "unread": "no loss is shown",
    "undecided": "the answer is unsure",
    "not_evaluable": "there is no answer",
}


def list_cautions(report: Report) -> list[str]:
    setup, particulars = report.setup, report.particulars
    cautions = [*_tell_fragile_findings(report), *_tell_odd_cells(report)]
    if particulars.doublet_problem:
        cautions.append(f"Look-alike cells are not judged: {particulars.doublet_problem}.")
    cautions += setup.cautions
    if report.assessment.has_seen:
        cautions.append(f"The embedding {describe_leak(report.assessment.has_seen)}")
    if particulars.constant_depths:
        cautions.append(
            f"Layer {', '.join(particulars.constant_depths)} is the same for every cell, and is left out."
        )
    if missing := [
        f"{setup.display_names[name]} in {count:,}"
        for name, count in setup.missing_cells.items()
        if count
    ]:
        cautions.append(f"Cells that lack a protein are left out for it: {', '.join(missing)}.")
    if report.absent_markers:
        cautions.append(f"The data lacks the marker genes {quote_all(report.absent_markers)}.")
    return cautions


def _tell_fragile_findings(report: Report) -> Iterator[str]:
    """Of the first pair set. A finding that only turns unsure, or unanswerable, for want of pairs is no surprise."""
    changes: dict[str, list[str]] = {}
    for budget in report.budgets:
        if budget.pair_set == report.setup.pair_sets[0] and budget.diagnosis in FINDINGS:
            name = report.setup.display_names[budget.protein]
            for left_out, diagnosis in budget.rests_on.items():
                if budget.contradicts(diagnosis):
                    changes.setdefault(left_out, []).append(f"for {name} {BECOMES[diagnosis]}")
    for left_out in list(changes)[:3]:
        yield f"Without the cells of {left_out}, {'; '.join(changes[left_out][:4])}."


def _tell_odd_cells(report: Report) -> Iterator[str]:
    share, by_cell = report.particulars.odd_share, report.particulars.by_cell
    confusion = report.at(report.setup.z).find("mixing")
    if share > MUCH_OF_THE_CONFUSION and confusion and points(confusion.value):
        counts = {
            "like doublets": sum(by_cell["looks_like_doublet"]),
            "mislabelled": sum(by_cell["looks_mislabelled"]),
        }
        cells = " and ".join(f"{count:,} that look {how}" for how, count in counts.items() if count)
        yield (
            f"Odd cells explain {percent(share)} of the confusion: {cells}. The table of cells marks them. "
            "If they are what they seem, leave them out with data.exclude."
        )
