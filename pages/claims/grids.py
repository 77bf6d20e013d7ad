"""The verdicts of the main claims as grids of depth by protein, and the summary for a pull request.

The main claims are the reading rules, which say where a protein's variation is lost: in the head,
in the representation, or nowhere. Each gets a grid for each pair set, which is a selection of the
cells with the look-alike pairs among them.
"""

import re

from ...judge.findings import Finding
from ...measure.provenance.setup import Setup
from ..formats.blocks import Bold, Heading, Page, bullets, paragraph, section, table
from ..sections import show_changes
from .run import ClaimsRun

# The claims that get a grid, and the question that stands above it.
RULE_QUESTIONS = {
    "loss_in_head": "Is it lost in the head?",
    "loss_in_representation": "Is it lost in the representation, by this depth?",
    "mlp_beats_head": (
        "Does an MLP on this depth beat the head? It must gain {margin:g} in R² and, on "
        "look-alikes, {gap:g} in gap ratio, and the head must lose."
    ),
    "no_loss": "Is little lost anywhere?",
}
# What an estimate is called in a grid, by a pattern for the beginning of its name.
ESTIMATE_TITLES = {
    r"overall\(fall": "fall",
    r"share\(fall": "fall among look-alikes",
    r"overall\(unread": "unread",
    r"gap_ratio": "gap ratio",
    r"skill": "R²",
    r"order_rate": "order rate",
}
HOW_TO_READ_CALIBRATED = (
    "Each entry has the verdict, and the estimate that decided it with its 95% interval. A loss "
    "is a share of the protein's variance, over all cells or among look-alikes. It is supported "
    "if either interval is above {margin:g}, and refuted if both are under {little:g}. Before "
    "the last depth, the R² must also be shown to fall from one depth to a later one."
)
HOW_TO_READ_PUBLISHED = (
    "The verdicts follow the published method. Each entry has the estimate that decided it, with "
    "its interval."
)


def build_summary_page(setup: Setup, run: ClaimsRun) -> Page:
    """Builds the page that --claims-summary appends for a pull request.

    It leads with the gate's verdict, then sets the accepted model against the new one, and then has
    the grids.
    """
    page: Page = [Heading(f"cellclaims: {setup.name}", level=2)]
    page += paragraph(Bold(run.describe_status()))
    page += bullets([line] for line in (*run.errors, *run.failures))

    header = ("", "Accepted", "New", "Change, in points", "The new model is")
    page += section("Accepted against new", show_changes(run.model_changes, header), level=3)
    page += show_grids(setup, run, level=3)
    page += show_own_claims(run, level=3)
    page += section("Notes that fail nothing", bullets([line] for line in run.notes), level=3)

    remark = "" if run.is_full else " This was a partial run."
    return page + paragraph(run.describe_tally(), remark)


def show_grids(setup: Setup, run: ClaimsRun, level: int = 2) -> Page:
    """Shows a grid for each rule and pair set that the run has, under a heading of this level."""
    thresholds = setup.question["thresholds"]
    margins = {
        "margin": thresholds["skill_margin"],
        "little": thresholds["little_loss"],
        "gap": thresholds["gap_margin"],
    }
    is_calibrated = setup.method == "calibrated"

    grids: Page = []
    for claim, question in RULE_QUESTIONS.items():
        claim_findings = [finding for finding in run.findings if finding.claim == claim]
        note = question.format(**margins) if is_calibrated else ""
        for pair_set in setup.pair_sets:
            findings = [finding for finding in claim_findings if finding.pair_set == pair_set]
            title = f"{claim}, pair set {pair_set}"
            grids += section(title, _show_grid(findings, setup), note, level=level + 1)

    if is_calibrated:
        how_to_read = HOW_TO_READ_CALIBRATED.format(**margins)
    else:
        how_to_read = HOW_TO_READ_PUBLISHED
    return section("The reading rules", grids, how_to_read, level=level)


def show_own_claims(run: ClaimsRun, level: int = 2) -> Page:
    """Shows a table of the findings of the claims that the user wrote."""
    rows = []
    for finding in run.findings:
        if finding.claim in run.own_claims:
            verdict = finding.verdict.replace("_", " ")
            rows.append([finding.key, verdict, finding.grounds, run.statements[finding.claim]])

    header = ["claim", "verdict", "estimates", "what it says"]
    return section("Your claims", table(header, rows), level=level)


def _show_grid(findings: list[Finding], setup: Setup) -> Page:
    """Shows a row for each depth and a column for each protein that has a finding."""
    entries = {(finding.depth, finding.protein): _format_finding(finding) for finding in findings}
    depths_present = {finding.depth for finding in findings}
    proteins_present = {finding.protein for finding in findings}
    depths = [depth for depth in setup.depths if depth in depths_present]
    proteins = [protein for protein in setup.proteins if protein in proteins_present]

    rows = []
    for depth in depths:
        row = [entries.get((depth, protein), "") for protein in proteins]
        rows.append([depth, *row])

    protein_names = [setup.display_names[protein] for protein in proteins]
    return table(["depth", *protein_names], rows)


def _format_finding(finding: Finding) -> str:
    """Gives the verdict with the estimate that decided it, or else with its reason."""
    verdict = finding.verdict.replace("_", " ")
    if not finding.is_evaluated or not finding.conditions:
        return f"{verdict}: {finding.reason}"

    estimate = finding.deciding_estimate
    return f"{verdict} {estimate.interval} {_name_estimate(estimate.name, finding.claim)}".strip()


def _name_estimate(name: str, claim: str) -> str:
    """Gives the few words by which a grid tells which estimate it shows."""
    for pattern, title in ESTIMATE_TITLES.items():
        if re.match(pattern, name):
            return title

    # A share of the variance is named like "overall(head)" over all cells, and like "share(head)"
    # among look-alikes.
    match = re.match(r"(overall|share)\((\w+)", name)
    if not match:
        return name
    function, part = match.groups()

    # The name of a loss_in_ claim already says which part loses, and all cells are the default.
    words = []
    if not claim.startswith("loss_in_"):
        words.append(part)
    if function == "share":
        words.append("among look-alikes")
    return " ".join(words)
