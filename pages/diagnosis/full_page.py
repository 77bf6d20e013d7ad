"""report.md and report.html: the answer on one screen, then what a reader checks first."""

from ...judge.conditions import Verdict
from ...judge.readouts import judge_against_control
from ...measure.figures import READABLE, RNA, Figure, Figures
from ...measure.provenance.setup import Setup
from ...measure.regression.shares import POPULATION_DONORS
from ...study.schema import ALL
from ..claims.grids import show_grids, show_own_claims
from ..claims.published import reference_summary
from ..claims.run import ClaimsRun
from ..formats.blocks import PARTS, Bold, Heading, Link, Page, bullets, paragraph, section, table
from ..formats.notices import now
from ..methods import methods_section
from ..sections import show_bar, show_labels, show_legend, show_responses
from ..sentences import describe_budget, describe_confusion, describe_population
from ..words import name_all_cells, name_step, with_range
from .advice import list_advice
from .first_screen import first_screen
from .plots import show_answer_plots
from .report import Report

CONTROLS = {
    "beats_baseline": "the RNA's principal components",
    "beats_random_weights": "the untrained model",
}
MOST_OF_THE_PAIRS = 0.75
FIGURES_FOLDER = "figures"
PAGES = {
    "overall.csv": "every share, with its interval",
    "depths.csv": "what can be read from each layer alone, and what its neighbours show",
    "by_label.csv": "the same within each label",
    "conditions.csv": "the share of each label's response that is lost",
    "genes.csv": "every gene that tells what the embedding does not",
    "cells.csv": "what is lost around each cell, and whether it looks like a doublet or mislabelled",
    "findings.json": "the record that the gate compares",
    "details/mixing.csv": "the confusion of the groups at each layer and in the RNA",
    "details/budget.csv": "every share among look-alike cells",
    "details/budget_pairs.csv": "the pairs of cells behind those shares",
    "details/mended_head.csv": "the mended head's predictions, each made without its cell",
    "details/claims.md": "every verdict with its intervals",
    "details/tables.md": "read-outs, controls, and every table and figure",
    "details/robustness.md": "the answer without each label or donor, and by the published method",
    "details/published.md": "our figures beside the published ones",
    "details/measurements.csv": "every figure of the tables",
    "details/pairs.csv": "the pairs of cells behind those figures",
}


def main_page(report: Report, files: list[str]) -> Page:
    setup, run = report.setup, report.claims
    page: Page = [Heading(setup.name, 1)]
    page += bullets([Bold("Error:"), f" {message}"] for message in (run.broke if run else ()))
    page += first_screen(report)
    page += _status(run) if run else paragraph(f"Written on {now()}.")
    page += show_answer_plots(report)
    if run:
        page += show_grids(setup, run) + show_own_claims(run) + _changes(run)
    page += _show_details(report) + _show_in_full(report) + _shares(report) + _depths(report)
    if run:
        page += section(
            "Against the controls", bullets([line] for line in describe_controls(setup, run))
        )
        page += _claims(setup, run)
    if report.reference:
        summary = reference_summary(report.reference, report.measurements)
        page += paragraph(f"{summary}: see ", Link("published.md", "details/published.md"), ".")
    page += methods_section(setup)
    page += section(
        "More",
        bullets([Link(name, name), f": {about}"] for name, about in PAGES.items() if name in files),
    )
    return page + section("Choices made", table(["", ""], setup.choices.items()))


def _status(run: ClaimsRun) -> Page:
    status = f"Run on {now()}. {run.tally()} {run.status()}"
    partial = [" ", Bold("Partial run"), f": only {len(run.findings):,} claims were evaluated."]
    return paragraph(status, *([] if run.is_full else partial)) + bullets(
        [line] for line in run.failures
    )


def _shares(report: Report) -> Page:
    setup, page = report.setup, []
    for pair_set in setup.pair_sets:
        budgets = {
            setup.display_names[one.protein]: one
            for one in report.asked_budgets
            if one.pair_set == pair_set
        }
        of_set = f" ({setup.pair_set_titles[pair_set]})" if len(setup.pair_sets) > 1 else ""
        overall = {
            name: budget.cells.shares for name, budget in budgets.items() if budget.is_answered
        }
        mixed = {
            name: budget.pairs.shares for name, budget in budgets.items() if budget.pairs.shares
        }
        page += table(
            [f"{name_all_cells(setup).capitalize()}{of_set}", *overall],
            _rows(list(overall.values()), setup),
        )
        pairs = [["pairs", *(f"{budgets[name].pairs.count:,}" for name in mixed)]] if mixed else []
        page += table(
            [f"Look-alike cells{of_set}", *mixed], _rows(list(mixed.values()), setup) + pairs
        )
    note = (
        "In percent of the variation, and of the squared difference between look-alike cells, "
        "with 95% intervals that allow for all the proteins. "
        "A share is what our readers recover, so a loss may be larger than it shows, and the encoder's may be "
        "several points smaller. Chance can take one below 0."
    )
    return section("The shares", page, note)


def _depths(report: Report) -> Page:
    setup, rows = report.setup, {}
    for row in report.figures.where(name=READABLE, pair_set=setup.pair_sets[0], label=""):
        if row.target in setup.proteins and row.depth in setup.depths:
            rows.setdefault(setup.display_names[row.target], []).append(with_range(row))
    content = (
        table(["", *setup.depths], ([name, *row] for name, row in rows.items()))
        if len(setup.depths) > 1
        else []
    )
    note = "What can be read from each depth alone. A layer gets the tokens and not their mean, so it can gain."
    return section("By depth", content, note)


def _rows(by_protein: list[Figures], setup: Setup) -> list[list[str]]:
    rows = []
    for shares in zip(*by_protein, strict=True):
        first = shares[0]
        if not first.step:
            rows.append([PARTS[first.part].label, *map(_cell, shares)])
        elif first.part == "head":
            rows.append([f"… {first.step}", *map(_cell, shares)])
        elif any(share.reading == "loses" and len(setup.depths) > 1 for share in shares):
            rows.append([f"… {name_step(first.step, setup)}", *map(_cell, shares)])
    return rows


def _cell(share: Figure) -> str:
    value, low, high = (round(100 * fraction) for fraction in (share.value, share.low, share.high))
    return f"{value} ({low} to {high}) {share.reading}"


def _changes(run: ClaimsRun) -> Page:
    return section("Changes that fail nothing", bullets([line] for line in run.notes))


def _claims(setup: Setup, run: ClaimsRun) -> Page:
    note = f"Verdicts follow the {setup.method} method."
    if setup.method == "published":
        note += " Its rules do not read the shares above, and may disagree with them."
    if run.has_stand_in:
        note += " Claims that name the head speak of a stand-in that cellclaims trained, not of the model's own."
    note = " ".join([note, *run.tell_not_asked()])
    rows = ([claim, *counts, run.statements[claim]] for claim, counts in run.counts().items())
    return section("Claims", table(["claim", *Verdict, "what it says"], rows), note)


def describe_controls(setup: Setup, run: ClaimsRun) -> list[str]:
    lines = []
    for claim, control in CONTROLS.items():
        proteins: dict[str, list[str]] = {}
        for finding in run.findings:
            is_at_z = (finding.claim, finding.depth, finding.pair_set) == (
                claim,
                setup.z,
                setup.pair_sets[0],
            )
            if is_at_z and finding.protein and (word := judge_against_control(finding)):
                proteins.setdefault(word, []).append(setup.display_names[finding.protein])
        for word, names in proteins.items():
            lines.append(
                f"In skill, ridge on the embedding is {word} ridge on {control} for {', '.join(names)}."
            )
    return lines


def _show_details(report: Report) -> Page:
    setup = report.setup
    responses = show_responses({"this embedding": report.assessment.responses})
    if not report.pooled_budget:
        return responses
    spaces = {"this embedding": report.at(setup.z)}
    if setup.has_rna:
        spaces["PCA of the RNA"] = report.at(RNA)
    return show_labels(setup.label_sizes, spaces) + responses + _show_worst_targets(report)


def _show_worst_targets(report: Report) -> Page:
    setup, losses = report.setup, []
    for budget in report.budgets:
        if budget.pair_set == setup.pair_sets[0] and budget.protein != ALL:
            losses += budget.cells.shares.where(part="encoder", step="", reading="loses")
    losses.sort(key=lambda loss: -loss.low)
    rows = ([setup.display_names[loss.target], with_range(loss)] for loss in losses[:10])
    return section(
        f"The {setup.kind.plural} that the encoder loses most", table(["", "lost"], rows)
    )


def _show_in_full(report: Report) -> Page:
    """Shows each protein's whole answer in words and bars, and all that could be done about it."""
    setup, page = report.setup, []
    for pair_set in setup.pair_sets:
        page += _show_pair_set(report, pair_set)
    if any(budget.is_answered for budget in report.budgets):
        page.append(show_legend(page))
        if donors := _tell_donors(report):
            page += paragraph(Bold("Donors."), f" {donors}")
    if page:
        page += paragraph(_terms(setup))
    return section("In full", page) + _all_advice(report)


def _show_pair_set(report: Report, pair_set: str) -> Page:
    setup, page = report.setup, []
    budgets = [budget for budget in report.asked_budgets if budget.pair_set == pair_set]
    if not budgets:
        return []
    if len(setup.pair_sets) > 1:
        page.append(Heading(setup.pair_set_titles[pair_set], 3))
    for budget in budgets:
        words = f"{describe_budget(budget, setup)} {describe_population(budget)}".strip()
        page += paragraph(Bold(f"{setup.display_names[budget.protein]}."), f" {words}")
        for title, look in ((name_all_cells(setup), budget.cells), ("look-alikes", budget.pairs)):
            if look.shares:
                page.append(show_bar(look.shares, title))
    confusion = (
        describe_confusion(report.confusion_by_depth(pair_set), budgets, setup)
        if report.particulars.pairs
        else ""
    )
    if confusion:
        page += paragraph(Bold("Confusion."), f" {confusion}")
    return page


def _tell_donors(report: Report) -> str:
    """Says whom the look-alike pairs come from."""
    donors, pairs = report.setup.donors_with_each_group, report.particulars.pairs_by_donor
    if not (donors and report.particulars.pairs):
        return ""
    text = f"{donors} donors have both groups" if donors > 1 else "One donor has both groups"
    if 0 < len(pairs) < donors:
        text += f", and the look-alike cells come from {len(pairs)}"
    if len(pairs) > 3 and (of_two := sum(pairs[-2:]) / sum(pairs)) > MOST_OF_THE_PAIRS:
        text += f"; two donors give {of_two:.0%} of the look-alike pairs"
    if any(budget.population for budget in report.budgets):
        return f"{text}."
    return f"{text}. There is no interval for other donors, as that takes {POPULATION_DONORS}."


def _terms(setup: Setup) -> str:
    head = f"; its head predicts the {setup.kind.answers} from that" if setup.given_head else ""
    return (
        f"The model's encoder sums up each cell's RNA as an embedding{head}. "
        "Look-alike cells are neighbours in the embedding although their labels differ. "
        'Intervals are for the donors at hand, and more cells can find more loss than "at most" says.'
    )


def _all_advice(report: Report) -> Page:
    setup = report.setup
    lines = [
        [Bold(f"{setup.display_names[budget.protein]}."), f" {' '.join(found)}"]
        for budget in report.asked_budgets
        if budget.pair_set == setup.pair_sets[0] and (found := list_advice(budget, report))
    ]
    return section("What else to try", bullets(lines))
