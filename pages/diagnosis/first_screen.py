"""The first screen of a diagnosis: the verdict in one sentence, a small table, and one next step.

It has two layouts. A study of all the targets together, as of an atlas, is held against plain PCA
of the same cells. A study of named targets gets a row for each, which says where it is lost.
"""

from ...judge.shares import Budget, Part
from ...measure.catalogue import FIGURES, list_neighbour_figures
from ...measure.figures import RNA
from ...measure.provenance.setup import Setup
from ...study.schema import ALL
from ..formats.blocks import PARTS, Bold, Caution, Page, bullets, paragraph, table
from ..sections import describe_erased_responses
from ..sentences import (
    describe_budget,
    describe_main_step,
    find_shown_loss,
    format_upper_bound,
    list_caveats,
)
from ..words import (
    format_estimate,
    format_percent,
    format_points,
    join_first_few,
    join_with_and,
    name_both_groups,
    name_depth,
    name_label,
    name_part,
)
from .advice import suggest_next_step, suggest_next_step_for_all_targets
from .cautions import list_cautions
from .report import Report

# In the sentence of the verdict.
MOST_TARGETS_NAMED = 4
MOST_LABELS_NAMED = 3


def show_first_screen(report: Report) -> Page:
    """Shows the verdict with its table, the next step and the cautions."""
    if not report.budgets:
        return []

    named_budgets = [budget for budget in report.asked_budgets if _deserves_a_row(budget, report)]
    pooled_budget = report.pooled_budget
    if pooled_budget:
        page = _show_all_targets(pooled_budget, report)
        page += _show_target_table(named_budgets, report.setup)
        next_step = suggest_next_step_for_all_targets(pooled_budget, report)
    else:
        page = _show_named_targets(named_budgets, report)
        next_step = suggest_next_step(named_budgets, report)

    if next_step:
        page += paragraph(Bold("Next:"), f" {next_step}")

    cautions = _list_target_caveats(report) + list_cautions(report)
    return page + [Caution(text) for text in cautions]


def _deserves_a_row(budget: Budget, report: Report) -> bool:
    """Says whether a budget gets a row in the table of named targets.

    A target always gets one for the first pair set. It gets one for another pair set, which leaves
    some labels out, only if that changes the answer.
    """
    if budget.protein == ALL:
        return False
    main_budget = report.assessment.find_budget(budget.protein, report.setup.pair_sets[0])
    if budget is main_budget:
        return True
    return budget.is_answered and budget.diagnosis != main_budget.diagnosis


def _show_all_targets(budget: Budget, report: Report) -> Page:
    """Shows all the targets together: one sentence, and a few figures beside those of plain PCA."""
    if not budget.is_answered:
        return paragraph(Bold(f"No answer: {budget.cells.problem}."))

    setup = report.setup
    rows = _list_neighbour_rows(report) + _list_regression_rows(budget)
    targets = setup.kind.describe_count(len(setup.targets))
    footnote = (
        f"Scored on {targets} in {setup.cell_count:,} cells, beside our own PCA of their RNA. "
        "Brackets hold 95% intervals."
    )
    return [
        *paragraph(Bold(_describe_pooled_verdict(budget, report))),
        *table(["", "This embedding", "PCA"], rows),
        *paragraph(footnote),
    ]


def _describe_pooled_verdict(budget: Budget, report: Report) -> str:
    """Sums up all the targets together.

    For example: "The embedding shows 6 points less biology than plain PCA, loses detail within
    B cells and keeps batches apart."
    """
    findings = [_describe_gain_over_pca(report)]
    weak_labels = [name_label(label) for label in report.assessment.weak_labels]
    if weak_labels:
        findings.append(f"loses detail within {join_first_few(weak_labels, MOST_LABELS_NAMED)}")
    findings += _list_integration_faults(report)
    verdict = f"The embedding {join_with_and(findings)}."

    head_loss = budget.find_overall_share("head")
    if head_loss and head_loss.reading == "loses":
        verdict += f" Its head loses {format_points(head_loss.value)}."
    return verdict


def _describe_gain_over_pca(report: Report) -> str:
    """Says how much biology the neighbours show, against PCA if possible.

    The text follows "the embedding".
    """
    gain = report.assessment.gain_over_pca
    if gain and gain.reading == "as much":
        return "shows about as much biology as plain PCA"
    if gain:
        more_or_less = gain.reading
        return f"shows {format_points(abs(gain.value))} {more_or_less} biology than plain PCA"

    shown = report.select_depth(report.setup.z).find("shown")
    if shown:
        return f"shows {format_percent(shown.value)} of how the cells vary"
    return "has too few cells for its neighbours to be judged"


def _list_integration_faults(report: Report) -> list[str]:
    """Lists what is wrong with the batches or the condition. Each follows "the embedding"."""
    faults = []
    if report.assessment.keeps_batches_apart:
        faults.append("keeps batches apart")

    erased_responses = describe_erased_responses(report.assessment.responses)
    if erased_responses:
        faults.append(erased_responses)
    return faults


def _list_neighbour_rows(report: Report) -> list[list[str]]:
    """Lists a row for each figure of a cell's neighbours, with PCA's value beside the model's."""
    setup = report.setup
    embedding_figures = report.select_depth(setup.z)
    pca_figures = report.select_depth(RNA)

    rows = []
    for name, title in _title_neighbour_figures().items():
        in_embedding = embedding_figures.find(name)
        if not in_embedding:
            continue

        judged_column = setup.columns.get(FIGURES[name].judged_column)
        if judged_column:
            title += f" ({judged_column})"
        in_pca = pca_figures.find(name)
        pca_entry = format_percent(in_pca.value) if in_pca else ""
        rows.append([title, format_estimate(in_embedding), pca_entry])
    return rows


def _title_neighbour_figures() -> dict[str, str]:
    """Gives the title of each figure of the table, in the order in which they decide a ranking."""
    names = sorted(list_neighbour_figures(), key=lambda name: FIGURES[name].priority)
    titles = {name: FIGURES[name].title.capitalize() for name in names if name != "mixing"}
    titles["shown"] = "Biology shown by neighbours"
    return titles


def _list_regression_rows(budget: Budget) -> list[list[str]]:
    """Lists a row for the share that is kept, and for each loss that is shown. PCA has neither."""
    rows = []
    kept = budget.find_overall_share("kept")
    if kept:
        title = (
            "Predicted by the head"
            if budget.find_overall_share("head")
            else "Readable by regression"
        )
        rows.append([title, format_estimate(kept), ""])

    for part in ("encoder", "head"):
        loss = budget.find_overall_share(part)
        if loss and loss.reading == "loses":
            rows.append([PARTS[part].label.capitalize(), format_estimate(loss), ""])
    return rows


def _show_named_targets(budgets: list[Budget], report: Report) -> Page:
    """Shows the named targets: one sentence, and a table of where each is lost."""
    setup = report.setup
    faults = [f" The embedding {fault}." for fault in _list_integration_faults(report)]
    return [
        *paragraph(Bold(_describe_named_verdict(budgets, setup)), *faults),
        *_show_target_table(budgets, setup),
        *paragraph(_describe_footnote(budgets, setup)),
    ]


def _describe_named_verdict(budgets: list[Budget], setup: Setup) -> str:
    """Sums up the named targets.

    For example: "The embedding loses part of how NK and T cells vary in CD56, mostly between
    layer 1 and layer 2. The head loses part of how NK and T cells vary in CD3."
    """
    answered = [budget for budget in budgets if budget.is_answered]
    if not answered:
        return describe_budget(budgets[0], setup)

    in_embedding = [budget for budget in answered if budget.read_part("encoder") == "loses"]
    in_head = [budget for budget in answered if budget.read_part("head") == "loses"]
    losses = []
    if in_embedding:
        losses.append(_describe_losing_part("encoder", in_embedding, setup))
    head_targets = {budget.protein for budget in in_head}
    if in_head and head_targets == {budget.protein for budget in in_embedding}:
        losses.append("The head loses a further part.")
    elif in_head:
        losses.append(_describe_losing_part("head", in_head, setup))
    if losses:
        return " ".join(losses)

    variation = _name_variation(answered, setup)
    diagnoses = {budget.diagnosis for budget in answered}
    if diagnoses == {"no_loss"}:
        return f"The model loses little of {variation}."
    if diagnoses == {"unread"}:
        return (
            f"Most of {variation} cannot be read from the RNA, "
            "so there is little for a model to lose."
        )
    return (
        f"The model is not shown to lose any of {variation}, but these cells cannot rule that out."
    )


def _describe_losing_part(part: Part, budgets: list[Budget], setup: Setup) -> str:
    """Says what a part loses. The encoder's step is named if it is the same for all the targets."""
    clause = f"The {name_part(part)} loses part of {_name_variation(budgets, setup)}"
    if part == "encoder":
        main_steps = {describe_main_step(budget, setup) for budget in budgets}
        if len(main_steps) == 1:
            clause += main_steps.pop()
    return f"{clause}."


def _name_variation(budgets: list[Budget], setup: Setup) -> str:
    """Names what these budgets divide, as in "how NK and T cells vary in CD56 and CD3"."""
    names = [setup.display_names[budget.protein] for budget in budgets]
    distinct_names = list(dict.fromkeys(names))  # a target may have a row for several pair sets
    targets = join_first_few(distinct_names, MOST_TARGETS_NAMED)
    return setup.kind.describe_variation(name_both_groups(setup.groups), targets)


def _describe_footnote(budgets: list[Budget], setup: Setup) -> str:
    """Gives the line below the table of named targets, or nothing if there is no table."""
    if not any(budget.is_answered for budget in budgets):
        return ""

    footnote = (
        f"The study has {setup.cell_count:,} cells. Each figure is a share of how cells differ. "
        "Brackets hold 95% intervals."
    )
    gains = [budget.best_depth.gain_over_first for budget in budgets if budget.best_depth]
    largest_gain = max(gains, default=0)
    if not largest_gain:
        return footnote

    first_layer = name_depth(setup.depths[0], setup)
    return (
        f"{footnote} The best layer holds up to {format_points(largest_gain)} more than "
        f"{first_layer}."
    )


def _show_target_table(budgets: list[Budget], setup: Setup) -> Page:
    """Shows a row for each target with an answer, and a line below the table for each without.

    A column that would be empty is left out.
    """
    answered = [budget for budget in budgets if budget.is_answered]
    if not answered:
        return []

    kept_shares = [budget.find_overall_share("kept") for budget in answered]
    all_columns = {
        "": [_name_row(budget, setup) for budget in answered],
        "Kept": [format_estimate(kept) for kept in kept_shares if kept],
        "Lost in the embedding": [_format_loss(budget, "encoder") for budget in answered],
        "Lost in the head": [_format_loss(budget, "head") for budget in answered],
        "Genes that carry it": [", ".join(budget.genes) for budget in answered],
    }
    columns = {title: entries for title, entries in all_columns.items() if any(entries)}
    rows = zip(*columns.values(), strict=True)

    unanswered_lines = []
    for budget in budgets:
        if not budget.is_answered:
            reason = describe_budget(budget, setup)
            unanswered_lines.append([Bold(_name_row(budget, setup)), f" {reason}"])
    return table(list(columns), rows) + bullets(unanswered_lines)


def _name_row(budget: Budget, setup: Setup) -> str:
    """Names a target, with its pair set unless that is the first: "CD8a (Without NK cells)"."""
    name = setup.display_names[budget.protein]
    if budget.pair_set == setup.pair_sets[0]:
        return name
    return f"{name} ({setup.pair_set_titles[budget.pair_set]})"


def _format_loss(budget: Budget, part: Part) -> str:
    """Formats a part's loss as "23% (17 to 28)", "at most 3%" or "unsure, up to 12%".

    It gives nothing if the budget has no such part, as when no head was given.
    """
    loss = find_shown_loss(budget, part)
    if loss:
        return format_estimate(loss.share) + loss.scope

    shares = [
        share
        for share in (budget.find_overall_share(part), budget.find_lookalike_share(part))
        if share
    ]
    if not shares:
        return ""
    if budget.read_part(part) == "little":
        return f"at most {format_upper_bound(*shares)}"
    return f"unsure, up to {format_upper_bound(*shares)}"


def _list_target_caveats(report: Report) -> list[str]:
    """Lists the signs that a target is no fair test of the model, each after the target's name."""
    setup = report.setup
    caveats = []
    for budget in report.select_asked_budgets(setup.pair_sets[0]):
        for caveat in list_caveats(budget, setup.kind):
            caveats.append(f"{setup.display_names[budget.protein]}: {caveat}")
    return caveats
