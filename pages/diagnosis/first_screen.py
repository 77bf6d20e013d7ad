"""The first screen: the verdict in one sentence, a small table, and the one next step."""

from collections.abc import Iterator

from ...judge.shares import Budget, Part
from ...measure.catalogue import FIGURES
from ...measure.figures import RNA
from ...measure.provenance.setup import Setup
from ...study.schema import ALL
from ..formats.blocks import PARTS, Bold, Caution, Page, bullets, paragraph, table
from ..sections import tell_erased, title_leading_figures
from ..sentences import describe_budget, describe_main_step, find_losing_share, list_caveats
from ..words import (
    in_points,
    join_first_few,
    join_with_and,
    name_both_groups,
    name_depth,
    name_label,
    percent,
    with_range,
)
from .advice import suggest_next_step, suggest_next_step_for_all_targets
from .cautions import list_cautions
from .report import Report

MOST_NAMED = 4
NAMED_LABELS = 3


def first_screen(report: Report) -> Page:
    if not report.budgets:
        return []
    setup = report.setup
    budgets = [
        one for one in report.asked_budgets if one.protein != ALL and _has_a_row(one, report)
    ]
    if pooled := report.pooled_budget:
        page = _show_pooled(pooled, report) + _table(budgets, setup)
        step = suggest_next_step_for_all_targets(pooled, report)
    else:
        side_findings = [f" The embedding {finding}." for finding in _tell_side_findings(report)]
        page = paragraph(Bold(_verdict(budgets, setup)), *side_findings)
        page += _table(budgets, setup) + paragraph(_note(budgets, setup))
        step = suggest_next_step(budgets, report)
    if step:
        page += paragraph(Bold("Next:"), f" {step}")
    return page + [Caution(text) for text in (*_doubts(report), *list_cautions(report))]


def _show_pooled(budget: Budget, report: Report) -> Page:
    """Shows all the targets together: one sentence, and a few figures beside those of plain PCA."""
    setup = report.setup
    if not budget.is_answered:
        return paragraph(Bold(f"No answer: {budget.cells.problem}."))

    findings = [_tell_gain_over_pca(report)]
    if labels := report.assessment.weak_labels:
        findings.append(
            f"loses detail within {join_first_few(list(map(name_label, labels)), NAMED_LABELS)}"
        )
    verdict = f"The embedding {join_with_and(findings + _tell_side_findings(report))}."
    if (in_head := budget.total("head")) and in_head.reading == "loses":
        verdict += f" Its head loses {in_points(in_head.value)}."

    note = f"Biology is {setup.kind.counted(len(setup.targets))}, in {setup.cells:,} cells."
    return [
        *paragraph(Bold(verdict)),
        *table(["", "This embedding", "PCA"], _list_pooled_rows(budget, report)),
        *paragraph(f"{note} Brackets hold 95% intervals."),
    ]


def _tell_gain_over_pca(report: Report) -> str:
    gain = report.assessment.gain_over_pca
    if not gain:
        shown = report.at(report.setup.z).find("shown")
        return (
            f"shows {percent(shown.value)} of how the cells vary"
            if shown
            else "has too few cells to show"
        )
    if gain.reading == "as much":
        return "shows about as much biology as plain PCA"
    return f"shows {in_points(abs(gain.value))} {gain.reading} biology than plain PCA"


def _tell_side_findings(report: Report) -> list[str]:
    """Says what is wrong with batches or with the condition. Each follows "the embedding"."""
    findings = []
    if report.assessment.keeps_batches_apart:
        findings.append("keeps batches apart")
    if erased := tell_erased(report.assessment.responses):
        findings.append(erased)
    return findings


def _list_pooled_rows(budget: Budget, report: Report) -> list[list[str]]:
    setup, rows = report.setup, []
    in_z, in_pca = report.at(setup.z), report.at(RNA)
    for name, title in (title_leading_figures() | {"shown": "Biology shown by neighbours"}).items():
        if column := setup.columns.get(FIGURES[name].judges):
            title += f" ({column})"
        ours, theirs = in_z.find(name), in_pca.find(name)
        if ours:
            rows.append([title, with_range(ours), percent(theirs.value) if theirs else ""])

    if kept := budget.total("kept"):
        rows.append(["Readable by regression", with_range(kept), ""])
    for part in ("encoder", "head"):
        if (share := budget.total(part)) and share.reading == "loses":
            rows.append([PARTS[part].label.capitalize(), with_range(share), ""])
    return rows


def _has_a_row(budget: Budget, report: Report) -> bool:
    """With some labels left out, only where that changes the answer."""
    first = report.assessment.find_budget(budget.protein, report.setup.pair_sets[0])
    return budget is first or (budget.diagnosis != first.diagnosis and budget.is_answered)


def _verdict(budgets: list[Budget], setup: Setup) -> str:
    answered = [budget for budget in budgets if budget.is_answered]
    if not answered:
        return describe_budget(budgets[0], setup)

    def variation(some: list[Budget]) -> str:
        names = dict.fromkeys(setup.display_names[budget.protein] for budget in some)
        return setup.kind.variation(
            name_both_groups(setup.groups), join_first_few(list(names), MOST_NAMED)
        )

    losses = []
    for part in ("encoder", "head"):
        if losing := [budget for budget in answered if budget.reading(part) == "loses"]:
            steps = (
                {describe_main_step(budget, setup) for budget in losing}
                if part == "encoder"
                else {""}
            )
            losses.append(
                f"{part} loses part of {variation(losing)}{steps.pop() if len(steps) == 1 else ''}"
            )
    if losses:
        return f"The model's {'; its '.join(losses)}."
    if all(budget.diagnosis == "no_loss" for budget in answered):
        return f"The model loses little of {variation(answered)}."
    if all(budget.diagnosis == "unread" for budget in answered):
        return f"Most of {variation(answered)} cannot be read from the RNA, so there is little for a model to lose."
    return f"The model is not shown to lose any of {variation(answered)}, but these cells cannot rule that out."


def _note(budgets: list[Budget], setup: Setup) -> str:
    if not any(budget.is_answered for budget in budgets):
        return ""
    gained = max(
        (budget.best_depth.gain_over_first for budget in budgets if budget.best_depth), default=0
    )
    layers = (
        f"The layers gain up to {in_points(gained)} over {name_depth(setup.depths[0], setup)}. "
        if gained
        else ""
    )
    return f"{layers}Of {setup.cells:,} cells. Brackets hold 95% intervals."


def _table(budgets: list[Budget], setup: Setup) -> Page:
    """A column that would be empty is left out. A protein without an answer gets a line below."""
    answered = [budget for budget in budgets if budget.is_answered]
    if not answered:
        return []
    columns = {
        "": [_name(budget, setup) for budget in answered],
        "Kept": [with_range(kept) for budget in answered if (kept := budget.total("kept"))],
        "Lost in the encoder": [_loss(budget, "encoder") for budget in answered],
        "Lost in the head": [_loss(budget, "head") for budget in answered],
        "Genes that carry it": [", ".join(budget.genes) for budget in answered],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    lacking = [
        [Bold(_name(one, setup)), f" {describe_budget(one, setup)}"]
        for one in budgets
        if not one.is_answered
    ]
    return table(list(columns), zip(*columns.values(), strict=True)) + bullets(lacking)


def _name(budget: Budget, setup: Setup) -> str:
    name = setup.display_names[budget.protein]
    return (
        name
        if budget.pair_set == setup.pair_sets[0]
        else f"{name} ({setup.pair_set_titles[budget.pair_set]})"
    )


def _loss(budget: Budget, part: Part) -> str:
    if found := find_losing_share(budget, part):
        share, among = found
        return with_range(share) + among
    if not (highs := [share.high for share in (budget.total(part), budget.share(part)) if share]):
        return ""
    return f"{'at most' if budget.reading(part) == 'little' else 'unsure, up to'} {percent(max(*highs, 0.01))}"


def _doubts(report: Report) -> Iterator[str]:
    setup = report.setup
    for budget in report.asked_budgets:
        if budget.pair_set == setup.pair_sets[0]:
            yield from (
                f"{setup.display_names[budget.protein]}: {doubt}"
                for doubt in list_caveats(budget, setup.kind)
            )
