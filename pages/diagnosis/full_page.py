"""The page of a diagnosis, which is written as report.md and report.html.

It opens with the first screen and the plots. Then comes what a reader checks first: the figures by
label, each target's answer in words, the advice and the tables of shares. A pytest run adds the
verdicts of its claims. The methods, links to the other files and the choices made come last.
"""

from ...judge.conditions import Verdict
from ...judge.readouts import judge_against_control
from ...judge.shares import Budget
from ...measure.figures import READABLE, RNA, Figure, Figures
from ...measure.provenance.setup import Setup
from ...measure.regression.shares import POPULATION_DONORS
from ...study.schema import ALL
from ..claims.grids import show_grids, show_own_claims
from ..claims.published import summarise_agreement
from ..claims.run import ClaimsRun
from ..formats.blocks import PARTS, Bold, Heading, Link, Page, bullets, paragraph, section, table
from ..formats.notices import format_current_time
from ..methods import show_methods
from ..sections import show_bar, show_labels, show_legend, show_responses
from ..sentences import describe_budget, describe_confusion, describe_population
from ..words import format_estimate, format_interval, name_all_cells, name_step, round_to_points
from .advice import list_advice
from .first_screen import show_first_screen
from .plots import show_diagnosis_plots
from .report import Report

FIGURES_FOLDER = "figures"

# Every table and page that a report may have beside its main one, by its path within the folder.
# The few that people read are at the top, and the rest are in a subfolder.
FILE_DESCRIPTIONS = {
    "overall.csv": "each share of the variance, with its interval",
    "depths.csv": "what can be read from each layer alone, and what its neighbours show",
    "by_label.csv": "the same within each label",
    "conditions.csv": "the share of each label's response that is lost",
    "genes.csv": "every gene that tells what the embedding does not",
    "cells.csv": (
        "what is lost around each cell, and whether it looks like a doublet or mislabelled"
    ),
    "findings.json": "the record that the gate compares",
    "details/mixing.csv": "the confusion of the groups at each layer and in the RNA",
    "details/budget.csv": "every share among look-alike cells",
    "details/budget_pairs.csv": "the pairs of cells behind those shares",
    "details/mended_head.csv": "a refitted head's cross-validated predictions",
    "details/claims.md": "every verdict with its intervals",
    "details/tables.md": "the scores of other predictors and of controls, among look-alike cells",
    "details/robustness.md": "the answer without each label or donor, and by the published method",
    "details/published.md": "our figures beside the published ones",
    "details/measurements.csv": "every figure of the tables",
    "details/pairs.csv": "the pairs of cells behind those figures",
}

# What each of these claims holds the embedding against.
CONTROL_BY_CLAIM = {
    "beats_baseline": "the RNA's principal components",
    "beats_random_weights": "the untrained model",
}

MOST_TARGETS_LISTED = 10  # of those that the encoder loses most
# The page says so if two donors out of more than three give over this share of the pairs.
MOST_OF_THE_PAIRS = 0.75


def show_full_page(report: Report, files: list[str]) -> Page:
    """Shows the whole report. It links to those of its other `files` that have a description."""
    setup = report.setup
    run = report.claims

    page: Page = [Heading(setup.title, level=1)]
    if run:
        page += bullets([Bold("Error:"), f" {message}"] for message in run.errors)
    page += show_first_screen(report)
    page += _show_status(run)
    page += show_diagnosis_plots(report)
    if run:
        page += show_grids(setup, run)
        page += show_own_claims(run)
        page += section("Notes that fail nothing", _show_as_bullets(run.notes))

    page += _show_breakdowns(report)
    page += _show_in_full(report)
    page += _show_advice(report)
    page += _show_shares(report)
    page += _show_depths(report)

    if run:
        page += section("Against the controls", _show_as_bullets(describe_controls(setup, run)))
        page += _show_claims(setup, run)
    if report.reference:
        summary = summarise_agreement(report.reference, report.measurements)
        page += paragraph(f"{summary}: see ", Link("published.md", "details/published.md"), ".")

    page += show_methods(setup)
    page += _show_links(files)
    page += section("Choices made", table(["", ""], setup.choices.items()))
    return page


def _show_status(run: ClaimsRun | None) -> Page:
    """Says when the report was made and, after a pytest run, how that went."""
    if not run:
        return paragraph(f"Written on {format_current_time()}.")

    status = f"Run on {format_current_time()}. {run.describe_tally()} {run.describe_status()}"
    if run.is_full:
        page = paragraph(status)
    else:
        extent = f": only {len(run.findings):,} claims were evaluated."
        page = paragraph(status, " ", Bold("Partial run"), extent)
    return page + _show_as_bullets(run.failures)


def _show_breakdowns(report: Report) -> Page:
    """Shows the responses and, for all the targets together, the labels and the worst targets."""
    setup = report.setup
    responses = show_responses({"this embedding": report.assessment.responses})
    if not report.pooled_budget:
        return responses

    by_model = {"this embedding": report.select_depth(setup.z)}
    if setup.has_rna:
        by_model["our PCA of the RNA"] = report.select_depth(RNA)
    return show_labels(setup.label_sizes, by_model) + responses + _show_worst_targets(report)


def _show_worst_targets(report: Report) -> Page:
    """Shows the single targets that the encoder loses most, by the lower bound of their loss."""
    setup = report.setup
    losses: list[Figure] = []
    for budget in report.budgets:
        if budget.pair_set == setup.pair_sets[0] and budget.protein != ALL:
            losses += budget.cells.shares.where(part="encoder", step="", reading="loses")
    losses.sort(key=lambda loss: -loss.low)

    rows = []
    for loss in losses[:MOST_TARGETS_LISTED]:
        rows.append([setup.display_names[loss.target], format_estimate(loss)])

    title = f"The {setup.kind.plural} that the embedding loses most"
    note = (
        "These are losses to a regression over all the cells, the surest first. A regression can "
        "still read what is too faint to move a cell's neighbours, so they can be far smaller than "
        "the losses above."
    )
    return section(title, table(["", "lost"], rows), note)


def _show_in_full(report: Report) -> Page:
    """Shows each target's whole answer, in words and as bars."""
    page: Page = []
    for pair_set in report.setup.pair_sets:
        page += _show_pair_set(report, pair_set)

    if any(budget.is_answered for budget in report.budgets):
        page.append(show_legend(page))
        donors = _describe_donors(report)
        if donors:
            page += paragraph(Bold("Donors."), f" {donors}")

    if page:
        page += paragraph(_explain_terms(report.setup))
    return section("In full", page)


def _show_pair_set(report: Report, pair_set: str) -> Page:
    setup = report.setup
    budgets = report.select_asked_budgets(pair_set)
    if not budgets:
        return []

    page: Page = []
    if len(setup.pair_sets) > 1:
        page.append(Heading(setup.pair_set_titles[pair_set], level=3))
    for budget in budgets:
        page += _show_budget(budget, setup)

    if report.details.pairs:
        confusion = describe_confusion(report.find_confusion_by_depth(pair_set), budgets, setup)
        if confusion:
            page += paragraph(Bold("Confusion."), f" {confusion}")
    return page


def _show_budget(budget: Budget, setup: Setup) -> Page:
    """Shows one target's paragraph, with a bar for all cells and one for the look-alikes."""
    text = f"{describe_budget(budget, setup)} {describe_population(budget)}".strip()
    page = paragraph(Bold(f"{setup.display_names[budget.protein]}."), f" {text}")
    if budget.cells.shares:
        page.append(show_bar(budget.cells.shares, title=name_all_cells(setup)))
    if budget.pairs.shares:
        page.append(show_bar(budget.pairs.shares, title="look-alikes"))
    return page


def _describe_donors(report: Report) -> str:
    """Says which donors the look-alike pairs come from, or nothing if there are no pairs.

    For example: "6 donors have both groups, and the look-alike cells come from 5; two donors give
    81% of the look-alike pairs."
    """
    donor_count = report.setup.donors_with_each_group
    if not (donor_count and report.details.pairs):
        return ""

    if donor_count > 1:
        text = f"{donor_count} donors have both groups"
    else:
        text = "One donor has both groups"

    pair_counts = report.details.pairs_by_donor  # in rising order, of the donors that have any
    if 0 < len(pair_counts) < donor_count:
        text += f", and the look-alike cells come from {len(pair_counts)}"
    if len(pair_counts) > 3:
        share_of_top_two = sum(pair_counts[-2:]) / sum(pair_counts)
        if share_of_top_two > MOST_OF_THE_PAIRS:
            text += f"; two donors give {share_of_top_two:.0%} of the look-alike pairs"

    if any(budget.population for budget in report.budgets):
        return f"{text}."
    return f"{text}. An interval for the population would need {POPULATION_DONORS} donors."


def _explain_terms(setup: Setup) -> str:
    """Explains those of our words that this report uses."""
    sentences = [
        "What the embedding holds is the R² of a regression on it. What it loses is how much "
        "more a regression gets from the cells' RNA or, without RNA, from the first layer."
    ]
    if setup.has_head:
        sentences.append(
            f"The head is the part of the model that predicts the {setup.kind.answers} "
            "from the embedding."
        )
    if setup.groups:
        sentences.append(
            "Look-alike cells are neighbours in the embedding although their groups differ."
        )
    sentences.append("The intervals are for the donors in this study.")
    return " ".join(sentences)


def _show_advice(report: Report) -> Page:
    """Shows all that could be done about each target, going by the first pair set."""
    setup = report.setup
    lines = []
    for budget in report.select_asked_budgets(setup.pair_sets[0]):
        advice = " ".join(list_advice(budget, report))
        if advice:
            lines.append([Bold(f"{setup.display_names[budget.protein]}."), f" {advice}"])
    return section("What else to try", bullets(lines))


def _show_shares(report: Report) -> Page:
    page: Page = []
    for pair_set in report.setup.pair_sets:
        page += _show_share_tables(report, pair_set)

    note = (
        "Each number is a percentage of the variance or, for look-alike cells, of their squared "
        "difference. The 95% intervals allow for the number of columns. A loss is the difference "
        "between the R² of two regressions. Better regressions could find a larger loss, more "
        "cells could make the embedding's loss several points smaller, and chance can take a "
        "loss below 0."
    )
    return section("Where the variance goes", page, note)


def _show_share_tables(report: Report, pair_set: str) -> Page:
    """Shows a pair set's shares over all cells and among look-alikes, with a column per target."""
    setup = report.setup
    budgets = report.select_asked_budgets(pair_set)
    by_name = {setup.display_names[budget.protein]: budget for budget in budgets}
    suffix = ""
    if len(setup.pair_sets) > 1:
        suffix = f" ({setup.pair_set_titles[pair_set]})"

    answered = {name: budget for name, budget in by_name.items() if budget.is_answered}
    rows = _list_share_rows([budget.cells.shares for budget in answered.values()], setup)
    page = table([f"{name_all_cells(setup).capitalize()}{suffix}", *answered], rows)

    with_pairs = {name: budget for name, budget in by_name.items() if budget.pairs.shares}
    if with_pairs:
        rows = _list_share_rows([budget.pairs.shares for budget in with_pairs.values()], setup)
        pair_counts = [f"{budget.pairs.count:,}" for budget in with_pairs.values()]
        rows.append(["pairs", *pair_counts])
        page += table([f"Look-alike cells{suffix}", *with_pairs], rows)
    return page


def _list_share_rows(shares_by_target: list[Figures], setup: Setup) -> list[list[str]]:
    """Lists a row for each part of the variation, each followed by rows for its steps.

    All targets have the same shares in the same order. The head's steps are its scale and its
    information. The encoder's are its layers, and get a row only where some target is lost there.
    """
    has_layers = len(setup.depths) > 1
    rows = []
    for in_each_target in zip(*shares_by_target, strict=True):
        part = in_each_target[0].part
        step = in_each_target[0].step
        if not step:
            title = PARTS[part].label
        elif part == "head":
            title = f"… {step}"
        elif has_layers and any(share.reading == "loses" for share in in_each_target):
            title = f"… {name_step(step, setup)}"
        else:
            continue
        rows.append([title] + [_format_share(share) for share in in_each_target])
    return rows


def _format_share(share: Figure) -> str:
    """Formats a share in points with its reading, as in "23 (17 to 28) loses"."""
    return f"{round_to_points(share.value)} ({format_interval(share)}) {share.reading}"


def _show_depths(report: Report) -> Page:
    """Shows what a regression reads of each target from each layer, if the model has several."""
    setup = report.setup
    if len(setup.depths) < 2:
        return []

    entries_by_target: dict[str, list[str]] = {}
    for readable in report.figures.where(name=READABLE, pair_set=setup.pair_sets[0], label=""):
        if readable.target in setup.proteins and readable.depth in setup.depths:
            name = setup.display_names[readable.target]
            entries_by_target.setdefault(name, []).append(format_estimate(readable))

    rows = [[name, *entries] for name, entries in entries_by_target.items()]
    note = (
        "The R² of a regression on each layer's output. It can rise from layer to layer, because "
        "we read the pooled tokens, while the next layer receives each token."
    )
    return section("By depth", table(["", *setup.depths], rows), note)


def describe_controls(setup: Setup, run: ClaimsRun) -> list[str]:
    """Says how ridge regression on the final embedding does against that on each control.

    It goes by the claims of the first pair set. Proteins with the same outcome share a sentence.
    """
    sentences = []
    for claim, control in CONTROL_BY_CLAIM.items():
        for outcome, proteins in _group_proteins_by_outcome(claim, setup, run).items():
            sentences.append(
                f"By its R², a ridge regression on the embedding is {outcome} one on {control} "
                f"for {', '.join(proteins)}."
            )
    return sentences


def _group_proteins_by_outcome(claim: str, setup: Setup, run: ClaimsRun) -> dict[str, list[str]]:
    proteins_by_outcome: dict[str, list[str]] = {}
    for finding in run.findings:
        is_main_case = finding.depth == setup.z and finding.pair_set == setup.pair_sets[0]
        if finding.claim != claim or not is_main_case or not finding.protein:
            continue
        outcome = judge_against_control(finding)
        if outcome:
            protein = setup.display_names[finding.protein]
            proteins_by_outcome.setdefault(outcome, []).append(protein)
    return proteins_by_outcome


def _show_claims(setup: Setup, run: ClaimsRun) -> Page:
    """Shows how often each claim got each verdict."""
    notes = [f"Verdicts follow the {setup.method} method."]
    if setup.method == "published":
        notes.append("Its rules do not read the shares above, and may disagree with them.")
    if run.has_stand_in:
        notes.append(
            "Claims that name the head speak of a stand-in that cellclaims trained, "
            "not of the model's own."
        )
    notes += run.describe_not_asked()

    rows = [
        [claim, *counts, run.statements[claim]] for claim, counts in run.count_verdicts().items()
    ]
    return section("Claims", table(["claim", *Verdict, "what it says"], rows), " ".join(notes))


def _show_links(files: list[str]) -> Page:
    lines = []
    for path, description in FILE_DESCRIPTIONS.items():
        if path in files:
            lines.append([Link(path, path), f": {description}"])
    return section("More", bullets(lines))


def _show_as_bullets(texts: list[str]) -> Page:
    return bullets([text] for text in texts)
