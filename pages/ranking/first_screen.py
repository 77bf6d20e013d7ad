"""The first screen of a ranking: which model to use, what that costs, and each model's faults."""

from dataclasses import replace

from ...judge.comparison import orient_as_gain
from ...judge.diagnosis import Assessment
from ...judge.ranking import Order
from ...measure.figures import READABLE, Figure, Figures
from ...measure.provenance.setup import Setup
from ..formats.blocks import Bold, Caution, Page, bullets, paragraph, table
from ..sections import describe_erased_responses, describe_mistaken_labels
from ..words import (
    GRAPH_CAUTION,
    describe_leak,
    format_estimate,
    format_interval,
    format_percent,
    format_points,
    join_with_and,
    name_both_groups,
    name_figure,
    name_label,
    name_layer,
)
from .sets import MISSING_FIGURE, RankedSet, find_by_model, title_figures

MOST_TARGETS_NAMED = 6
MOST_LABELS_NAMED = 3
HALF_OF_THE_CELLS_CAUTION = (
    "One model learnt from the proteins of half the cells, so all are scored on the other half."
)


def show_first_screen(order: Order, sets: dict[str, RankedSet]) -> Page:
    """Shows the recommendation, the table of ranks, each model's faults and the cautions."""
    has_several_sets = len(sets) > 1

    fault_lines = []
    cautions = []
    for dataset, ranked in sets.items():
        prefix = f"In {dataset}: " if has_several_sets else ""
        for model, assessment in _assess_candidates(ranked).items():
            faults = _list_faults(assessment, ranked.order.mistaken_labels.where(model=model))
            if faults:
                fault_lines.append([prefix, Bold(model), f" {join_with_and(faults)}."])
        cautions += [Caution(prefix + text) for text in _list_cautions(ranked)]

    biology = "; ".join(_name_biology(ranked.setup) for ranked in sets.values())
    footnote = f"Scored on {biology}."
    if has_several_sets:
        footnote += " Each data set counts alike."
    footnote += " Brackets hold 95% intervals."

    return [
        *paragraph(Bold(_describe_choice(order))),
        *_show_ranks(order),
        *bullets(fault_lines),
        *paragraph(footnote),
        *cautions,
    ]


def _describe_choice(order: Order) -> str:
    """Names the model to use, the figure that put it ahead, and any in which it trails another.

    For example: "Use X_scVI (level with X_harmony): it leads X_combat by 4 points (3 to 6) in
    biology shown."
    """
    if order.obstacle:
        column = f"{order.obstacle.key} {order.obstacle.column!r}"
        return (
            f"No model is recommended: the {column} could not be judged in full, and it could "
            "change the order. The table is ordered by what could be measured."
        )

    first, *tied = [model for model, rank in order.ranks.items() if rank == 1]
    choice = f"Use {first}"
    if tied:
        choice += f" (level with {join_with_and(tied)})"
    sentences = [f"{choice}: {_explain_choice(order, is_tied=bool(tied))}."]

    if order.costs:
        costs = [_name_cost(cost) for cost in order.costs]
        sentences.append(f"That costs {join_with_and(costs)}.")

    figures = order.figures[first]
    if tied and any(figure.is_of_programmes for figure in figures):
        has_labels = bool(figures.find("label_transfer"))
        remedy = "Antibodies" if has_labels else "Antibodies or labels"
        sentences.append(f"The RNA alone cannot choose between close models. {remedy} could.")
    return " ".join(sentences)


def _explain_choice(order: Order, is_tied: bool) -> str:
    if order.reasons:
        lead = orient_as_gain(order.reasons[0])  # over the best of the models that it beats
        gap = f"{format_points(lead.value)} ({format_interval(lead)})"
        return f"it leads {lead.versus} by {gap} in {_name_deciding_figure(lead)}"
    if is_tied:
        return "none of them leads another by more than the margin in any figure"
    return "every other model has a caution below"


def _name_cost(cost: Figure) -> str:
    """Names another model's lead over the first: "5 points of batch mixing against harmony"."""
    size = format_points(orient_as_gain(cost).value)
    return f"{size} of {_name_deciding_figure(cost)} against {cost.model}"


def _name_deciding_figure(figure: Figure) -> str:
    if figure.name == READABLE and figure.is_asked_by_name:
        return f"what can be read of {figure.target}"
    return name_figure(figure.key)


def _show_ranks(order: Order) -> Page:
    """Shows a row for each model, with a column for each figure that any of them has."""
    columns = {}
    for name, title in title_figures(order).items():
        by_model = find_by_model(order, name)
        if by_model:
            columns[title] = by_model

    rows = []
    for model, rank in order.ranks.items():
        row: list[object] = [rank, model]
        for by_model in columns.values():
            figure = by_model.get(model)
            row.append(format_estimate(figure) if figure else MISSING_FIGURE)
        rows.append(row)
    return table(["", "Model", *columns], rows)


def _assess_candidates(ranked: RankedSet) -> dict[str, Assessment]:
    """Gives each model's assessment by rank, without what cannot help to choose between them.

    That leaves out the negative controls, and the labels in which every candidate loses detail.
    """
    candidates = {}
    for model, assessment in ranked.assessments_by_rank.items():
        if not ranked.order.figures[model].first(name="negative_control"):
            candidates[model] = assessment
    if len(candidates) < 2:
        return candidates

    weak_in_each = [set(assessment.weak_labels) for assessment in candidates.values()]
    weak_in_all = set.intersection(*weak_in_each)

    assessments = {}
    for model, assessment in candidates.items():
        own_weak_labels = [label for label in assessment.weak_labels if label not in weak_in_all]
        assessments[model] = replace(assessment, weak_labels=own_weak_labels)
    return assessments


def _list_faults(assessment: Assessment, mistaken_labels: Figures) -> list[str]:
    """Lists one model's faults as phrases that follow its name: "loses detail within B cells"."""
    faults = []
    erased_responses = describe_erased_responses(assessment.responses)
    if erased_responses:
        faults.append(erased_responses)

    mistakes = describe_mistaken_labels(mistaken_labels)
    if mistakes:
        faults.append(mistakes)

    if assessment.weak_labels:
        labels = [name_label(label) for label in assessment.weak_labels[:MOST_LABELS_NAMED]]
        faults.append(f"loses detail within {join_with_and(labels)}")

    return faults + _list_regression_faults(assessment)


def _list_regression_faults(assessment: Assessment) -> list[str]:
    """Lists the faults that regressions find, over all the targets together."""
    if not assessment.budgets:
        return []
    budget = assessment.budgets[0]

    faults = []
    best = budget.best_depth
    if best and best.beats_z:
        faults.append(f"is best read at {name_layer(best.depth)} ({format_percent(best.skill)})")

    head_loss = budget.find_overall_share("head")
    if head_loss and head_loss.reading == "loses":
        faults.append(f"loses {format_estimate(head_loss)} in its head")

    # A model that is known to have seen the answers has a caution already.
    lead_over_rna = budget.leads_over_rna.get(READABLE)
    if lead_over_rna and not assessment.has_seen:
        faults.append(
            f"holds {format_points(lead_over_rna)} more than we can read from RNA, so check that "
            "it was not trained on these measurements"
        )
    return faults


def _list_cautions(ranked: RankedSet) -> list[str]:
    """Lists the cautions about each model in one data set, and then those about its cells."""
    setup = ranked.setup
    cautions = []
    for model, assessment in ranked.assessments_by_rank.items():
        if assessment.has_seen:
            cautions.append(
                f"{model} {describe_leak(assessment.has_seen)} So a lead that this could explain "
                "does not count."
            )

        figures = ranked.order.figures[model]
        control = figures.first(name="negative_control")
        if control:
            cautions.append(f"{model} is ranked last, as a negative control. {control.note}")
        if setup.kind.is_measured and figures.first(name="is_a_graph"):
            cautions.append(f"{model} {GRAPH_CAUTION}")

    cautions += setup.cautions
    if setup.holds_out_half:
        cautions.append(HALF_OF_THE_CELLS_CAUTION)
    return cautions


def _name_biology(setup: Setup) -> str:
    """Names what the figures are shares of, as in "how 1,000 cells vary in 26 antibodies"."""
    if setup.kind.is_measured and len(setup.targets) <= MOST_TARGETS_NAMED:
        targets = ", ".join(setup.display_names[target] for target in setup.targets)
    else:
        targets = setup.kind.describe_count(len(setup.targets))

    cells = f"{setup.cell_count:,} {name_both_groups(setup.groups)}"
    return setup.kind.describe_variation(cells, targets)
