"""claims.md and robustness.md: every verdict, and what the verdicts rest on."""

from itertools import groupby

from ...judge.shares import Budget
from ...measure.measurements import Measurement
from ...measure.provenance.setup import Setup
from ..formats.blocks import Heading, Page, paragraph, section, table
from .run import ClaimsRun
from .tables import BACK, list_metrics, show_by_pair_set

ALTERNATIVES = {
    "label": "Without one label, at z",
    "donor": "Without one donor, at z",
    "method": "Where the published method would say otherwise",
}


def claims_page(setup: Setup, run: ClaimsRun) -> Page:
    note = (
        ". Intervals are simultaneous within a claim's family."
        if setup.method == "calibrated"
        else "."
    )
    if run.has_stand_in:
        note += " The read-out called head is a stand-in that cellclaims trained on z, not the model's own."
    page: Page = [Heading("Verdicts", 1), *paragraph(BACK, note)]
    for claim, findings in groupby(run.findings, lambda finding: finding.claim):
        rows = [
            [
                finding.key.member,
                finding.verdict,
                finding.reason,
                "; ".join(map(str, finding.conditions)),
            ]
            for finding in findings
        ]
        page += section(
            claim, table(["member", "verdict", "why", "conditions"], rows), run.statements[claim]
        )
    return page


def robustness_page(
    setup: Setup, run: ClaimsRun, budgets: list[Budget], measurements: list[Measurement]
) -> Page:
    metrics = [metric for metric in list_metrics(measurements) if metric.endswith("_in_donor")]
    in_donors = show_by_pair_set(setup, measurements, metrics)
    page: Page = [
        Heading("What the verdicts rest on", 1),
        *paragraph(
            BACK,
            ". The fits stay as they are; only the cells that count or the reading rule change.",
        ),
        *section(
            "By donor",
            in_donors,
            "Pairs with both cells from one donor. Too few cells give no interval.",
        ),
    ]
    verdicts = {finding.key: finding.verdict for finding in run.findings}
    for kind, title in ALTERNATIVES.items():
        asked = [other for other in run.alternatives if other.kind == kind]
        diagnoses = [
            (
                left_out.removeprefix(f"{kind} "),
                budget.pair_set,
                budget.protein,
                budget.diagnosis,
                diagnosis,
            )
            for budget in budgets
            for left_out, diagnosis in budget.rests_on.items()
            if left_out.startswith(f"{kind} ")
        ]
        changed = [
            (other.name, other.finding.key, verdicts[other.finding.key], other.finding)
            for other in asked
            if other.finding.verdict != verdicts[other.finding.key]
        ]
        content = table([kind, "selection", "protein", "diagnosis", "becomes"], diagnoses)
        content += table([kind, "claim", "verdict", "becomes"], changed)
        if asked:
            page += section(title, content or paragraph("No verdict changes."))
    return page
