"""claims.md, which lists every verdict, and robustness.md, which says what the verdicts rest on.

A verdict rests on a label, a donor or the method if it changes when that label or donor is left
out, or when the same fits are read by the published method.
"""

from itertools import groupby

from ...judge.shares import Budget
from ...measure.measurements import Measurement
from ...measure.provenance.setup import Setup
from ..formats.blocks import Heading, Page, paragraph, section, table
from .run import Alternative, ClaimsRun
from .tables import BACK_LINK, list_metrics, show_by_pair_set

# The title of the section for each kind of `Alternative`.
ALTERNATIVE_TITLES = {
    "label": "Without one label, at z",
    "donor": "Without one donor, at z",
    "method": "Where the published method would say otherwise",
}


def build_claims_page(setup: Setup, run: ClaimsRun) -> Page:
    """Builds claims.md, with a table for each claim and a row for each of its findings."""
    note = "."  # which ends the link
    if setup.method == "calibrated":
        note += " A claim's intervals are corrected for its number of proteins and depths."
    if run.has_stand_in:
        note += (
            " The read-out called head is a stand-in that cellclaims trained on z, "
            "not the model's own."
        )
    page: Page = [Heading("Verdicts", level=1), *paragraph(BACK_LINK, note)]

    header = ["member", "verdict", "why", "conditions"]
    for claim, findings in groupby(run.findings, key=lambda finding: finding.claim):
        rows = []
        for finding in findings:
            estimates = "; ".join(map(str, finding.conditions))
            rows.append([finding.key.member, finding.verdict, finding.reason, estimates])
        page += section(claim, table(header, rows), note=run.statements[claim])
    return page


def build_robustness_page(
    setup: Setup, run: ClaimsRun, budgets: list[Budget], measurements: list[Measurement]
) -> Page:
    """Builds robustness.md: the figures within each donor, and the verdicts that would change."""
    page: Page = [Heading("What the verdicts rest on", level=1)]
    page += paragraph(
        BACK_LINK,
        ". The fits stay as they are; only the cells that count or the reading rule change.",
    )

    metrics = [metric for metric in list_metrics(measurements) if metric.endswith("_in_donor")]
    note = "Pairs with both cells from one donor. Too few cells give no interval."
    page += section("By donor", show_by_pair_set(setup, measurements, metrics), note)

    for kind, title in ALTERNATIVE_TITLES.items():
        alternatives = [alternative for alternative in run.alternatives if alternative.kind == kind]
        if not alternatives:
            continue
        content = _show_changed_diagnoses(budgets, kind)
        content += _show_changed_verdicts(run, alternatives, kind)
        page += section(title, content or paragraph("No verdict changes."))
    return page


def _show_changed_diagnoses(budgets: list[Budget], kind: str) -> Page:
    """Shows the diagnoses that change without one label, or without one donor."""
    prefix = f"{kind} "  # what is left out is named as in "label gdT"
    rows = []
    for budget in budgets:
        for left_out, new_diagnosis in budget.changed_diagnoses.items():
            if left_out.startswith(prefix):
                name = left_out.removeprefix(prefix)
                rows.append(
                    (name, budget.pair_set, budget.protein, budget.diagnosis, new_diagnosis)
                )
    return table([kind, "selection", "protein", "diagnosis", "becomes"], rows)


def _show_changed_verdicts(run: ClaimsRun, alternatives: list[Alternative], kind: str) -> Page:
    """Shows the alternatives whose verdict is not that of the run."""
    verdicts = {finding.key: finding.verdict for finding in run.findings}
    rows = []
    for alternative in alternatives:
        finding = alternative.finding
        original_verdict = verdicts[finding.key]
        if finding.verdict != original_verdict:
            rows.append((alternative.name, finding.key, original_verdict, finding))
    return table([kind, "claim", "verdict", "becomes"], rows)
