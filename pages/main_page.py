"""report.md and report.html: the answer on one screen, then what a reader checks first."""

from typing import TYPE_CHECKING

from ..measure.budget import Share
from ..probes.verdicts import Verdict
from .atlas import atlas_details
from .claims.published import reference_summary
from .claims.run import ClaimsRun
from .first_screen import first_screen
from .formats.blocks import PARTS, Bold, Heading, Link, Page, bullets, paragraph, section, table
from .formats.notices import now
from .in_full import in_full
from .methods import methods_section
from .pictures import pictures
from .sentences import step_of, whole_of, with_range
from .setup import Setup

if TYPE_CHECKING:
    from .results import Results

CONTROLS = {"beats_baseline": "the RNA's principal components", "beats_random_weights": "the untrained model"}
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


def main_page(results: "Results", files: list[str]) -> Page:
    setup, run = results.setup, results.claims
    page: Page = [Heading(setup.name, 1)]
    page += bullets([Bold("Error:"), f" {message}"] for message in (run.broke if run else ()))
    page += first_screen(results)
    page += _status(run) if run else paragraph(f"Written on {now()}.")
    page += pictures(results)
    page += _changes(run) if run else []
    page += atlas_details(results) + in_full(results) + _shares(results) + _depths(results)
    if run:
        page += section("Against the controls", bullets([line] for line in against_controls(setup, run)))
        page += _claims(setup, run)
    if results.reference:
        summary = reference_summary(results.reference, results.measurements)
        page += paragraph(f"{summary}: see ", Link("published.md", "details/published.md"), ".")
    page += methods_section(setup)
    page += section("More", bullets([Link(name, name), f": {about}"] for name, about in PAGES.items() if name in files))
    return page + section("Choices made", table(["", ""], setup.choices.items()))


def _status(run: ClaimsRun) -> Page:
    status = f"Run on {now()}. {run.tally()} {run.status()}"
    partial = [" ", Bold("Partial run"), f": only {len(run.findings):,} claims were evaluated."]
    return paragraph(status, *([] if run.is_full else partial)) + bullets([line] for line in run.failures)


def _shares(results: "Results") -> Page:
    setup, page = results.setup, []
    for pair_set in setup.pair_sets:
        budgets = {setup.display_names[one.protein]: one for one in results.asked_budgets if one.pair_set == pair_set}
        of_set = f" ({setup.pair_set_titles[pair_set]})" if len(setup.pair_sets) > 1 else ""
        overall = {name: budget.overall for name, budget in budgets.items() if budget.overall}
        mixed = {name: budget.shares for name, budget in budgets.items() if budget.shares}
        page += table([f"{whole_of(setup).capitalize()}{of_set}", *overall], _rows(list(overall.values()), setup))
        pairs = [["pairs", *(f"{budgets[name].pairs:,}" for name in mixed)]] if mixed else []
        page += table([f"Look-alike cells{of_set}", *mixed], _rows(list(mixed.values()), setup) + pairs)
    note = (
        "In percent of the variation, and of the squared difference between look-alike cells, "
        "with 95% intervals that allow for all the proteins. "
        "A share is what our readers recover, so a loss may be larger than it shows, and the encoder's may be "
        "several points smaller. Chance can take one below 0."
    )
    return section("The shares", page, note)


def _depths(results: "Results") -> Page:
    setup, rows = results.setup, {}
    for score in results.figures:
        is_asked = score.protein in setup.proteins and score.pair_set == setup.pair_sets[0] and not score.label
        if score.figure == "embedding" and is_asked and score.depth in setup.depths:
            rows.setdefault(setup.display_names[score.protein], []).append(with_range(score))
    content = table(["", *setup.depths], ([name, *row] for name, row in rows.items())) if len(setup.depths) > 1 else []
    note = "What can be read from each depth alone. A layer gets the tokens and not their mean, so it can gain."
    return section("By depth", content, note)


def _rows(by_protein: list[list[Share]], setup: Setup) -> list[list[str]]:
    rows = []
    for shares in zip(*by_protein, strict=True):
        first = shares[0]
        if not first.step:
            rows.append([PARTS[first.part].label, *map(_cell, shares)])
        elif first.aspect or any(share.reading == "loses" and len(setup.depths) > 1 for share in shares):
            rows.append([f"… {step_of(first.depth, setup) if first.depth else first.aspect}", *map(_cell, shares)])
    return rows


def _cell(share: Share) -> str:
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
    rows = ([claim, *counts, run.statements[claim]] for claim, counts in run.counts().items())
    return section("Claims", table(["claim", *Verdict, "what it says"], rows), note)


def against_controls(setup: Setup, run: ClaimsRun) -> list[str]:
    """That a claim to beat a control is refuted leaves open whether z is worse or merely not far better."""
    lines = []
    for claim, control in CONTROLS.items():
        proteins: dict[str, list[str]] = {}
        for finding in run.findings:
            if (finding.claim, finding.depth, finding.pair_set) == (claim, setup.z, setup.pair_sets[0]):
                skill = next((figure for figure in finding.conditions if figure.name.startswith("skill")), None)
                if skill and skill.low is not None and skill.high is not None and finding.protein:
                    word = "worse than" if skill.high < 0 else "better than" if skill.low > 0 else "not told apart from"
                    proteins.setdefault(word, []).append(setup.display_names[finding.protein])
        for word, names in proteins.items():
            lines.append(f"In skill, ridge on the embedding is {word} ridge on {control} for {', '.join(names)}.")
    return lines
