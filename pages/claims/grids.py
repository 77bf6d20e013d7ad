"""The verdicts of the reading rules as grids of depth by protein, and the summary for a pull request."""

import re

from ...judge.findings import Finding
from ...measure.provenance.setup import Setup
from ..formats.blocks import Bold, Heading, Page, bullets, paragraph, section, table
from ..sections import show_changes
from .run import ClaimsRun

RULES = {
    "loss_in_head": "Is it lost in the head?",
    "loss_in_representation": "Is it lost in the representation, by this depth?",
    "mlp_beats_head": (
        "Does an MLP on this depth beat the head? It must gain {margin:g} in R² and, on look-alikes, {gap:g} in gap "
        "ratio, and the head must lose."
    ),
    "no_loss": "Is little lost anywhere?",
}
# What an estimate is called in a grid, by how its name begins. The share over all cells needs no word.
ESTIMATES = {
    r"overall\(fall": "fall",
    r"share\(fall": "fall among look-alikes",
    r"overall\(unread": "unread",
    r"gap_ratio": "gap ratio",
    r"skill": "R²",
    r"order_rate": "order rate",
}
HOW_TO_READ = (
    "Each cell has the verdict, and the estimate that decided it with its 95% interval. A loss is a share of the "
    "protein's variance, over all cells or among look-alikes. It is supported if either interval is above {margin:g}, "
    "and refuted if both are under {little:g}. Before the last depth it must also show as a fall at some step."
)


def show_grids(setup: Setup, run: ClaimsRun, level: int = 2) -> Page:
    """Shows a grid for each rule and pair set that the run has."""
    thresholds = setup.question["thresholds"]
    limits = {
        "margin": thresholds["skill_margin"],
        "little": thresholds["little_loss"],
        "gap": thresholds["gap_margin"],
    }
    is_calibrated = setup.method == "calibrated"

    page: Page = []
    for claim, question in RULES.items():
        for pair_set in setup.pair_sets:
            findings = [
                one for one in run.findings if (one.claim, one.pair_set) == (claim, pair_set)
            ]
            title = f"{claim}, pair set {pair_set}"
            note = question.format(**limits) if is_calibrated else ""
            page += section(title, _show_grid(findings, setup), note, level + 1)

    note = "The verdicts follow the published method. Each cell has the estimate that decided it, with its interval."
    if is_calibrated:
        note = HOW_TO_READ.format(**limits)
    return section("The reading rules", page, note, level)


def _show_grid(findings: list[Finding], setup: Setup) -> Page:
    cells = {(finding.depth, finding.protein): _tell_finding(finding) for finding in findings}
    depths = [
        depth for depth in setup.depths if any(finding.depth == depth for finding in findings)
    ]
    proteins = [
        protein
        for protein in setup.proteins
        if any(finding.protein == protein for finding in findings)
    ]
    rows = [[depth, *(cells.get((depth, protein), "") for protein in proteins)] for depth in depths]
    return table(["depth", *(setup.display_names[protein] for protein in proteins)], rows)


def _tell_finding(finding: Finding) -> str:
    verdict = finding.verdict.replace("_", " ")
    if not finding.is_evaluated or not finding.conditions:
        return f"{verdict}: {finding.reason}"
    deciding = finding.deciding
    return f"{verdict} {deciding.interval} {_name_estimate(deciding.name, finding.claim)}".strip()


def _name_estimate(name: str, claim: str) -> str:
    for pattern, words in ESTIMATES.items():
        if re.match(pattern, name):
            return words
    part = re.match(r"(overall|share)\((\w+)", name)
    if not part:
        return name
    words = [] if claim.startswith("loss_in_") else [part[2]]
    if part[1] == "share":
        words.append("among look-alikes")
    return " ".join(words)


def show_own_claims(run: ClaimsRun, level: int = 2) -> Page:
    rows = []
    for finding in run.findings:
        if finding.claim in run.own_claims:
            rows.append(
                [
                    finding.key,
                    finding.verdict.replace("_", " "),
                    finding.grounds,
                    run.statements[finding.claim],
                ]
            )
    return section(
        "Your claims", table(["claim", "verdict", "estimates", "what it says"], rows), level=level
    )


def summary_page(setup: Setup, run: ClaimsRun) -> Page:
    """Leads with the gate's verdict, then sets the accepted model against the new one, and then has the grids."""
    page: Page = [Heading(f"cellclaims: {setup.name}", 2), *paragraph(Bold(run.status()))]
    page += bullets([line] for line in (*run.broke, *run.failures))
    header = ("", "Accepted", "New", "Change, in points", "The new model is")
    page += section("Accepted against new", show_changes(run.model_changes, header), level=3)
    page += show_grids(setup, run, level=3) + show_own_claims(run, level=3)
    page += section("Changes that fail nothing", bullets([line] for line in run.notes), level=3)
    return page + paragraph(run.tally(), "" if run.is_full else " This was a partial run.")
