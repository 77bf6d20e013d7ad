"""The first screen: the verdict in one sentence, a small table, and the one next step."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..measure.budget import Budget, Part
from ..study.schema import ALL
from .advice import next_step
from .atlas import atlas_advice, atlas_screen, side_findings
from .formats.blocks import Bold, Caution, Page, bullets, paragraph, table
from .sentences import (
    both_groups,
    doubts_of,
    in_points,
    losing_look,
    main_step,
    percent,
    place_of,
    sentence,
    some_of,
    with_range,
)
from .setup import Setup

if TYPE_CHECKING:
    from .results import Results

MOST_NAMED = 4


def first_screen(results: "Results") -> Page:
    if not results.budgets:
        return []
    setup = results.setup
    budgets = [one for one in results.asked_budgets if one.protein != ALL and _has_a_row(one, results)]
    if setup.is_of_an_atlas:
        page, step = atlas_screen(results) + _table(budgets, setup), atlas_advice(results)
    else:
        page = paragraph(Bold(_verdict(budgets, setup)), *(f" The embedding {one}." for one in side_findings(results)))
        page += _table(budgets, setup) + paragraph(_note(budgets, setup))
        step = next_step(budgets, results)
    page += paragraph(Bold("Next:"), f" {step}") if step else []
    return page + [Caution(text) for text in (*_doubts(results), *results.cautions)]


def _has_a_row(budget: Budget, results: "Results") -> bool:
    """With some labels left out, only where that changes the answer."""
    first = results.budget_of(budget.protein, results.setup.pair_sets[0])
    return budget is first or (budget.diagnosis != first.diagnosis and bool(budget.overall))


def _verdict(budgets: list[Budget], setup: Setup) -> str:
    answered = [budget for budget in budgets if budget.overall]
    if not answered:
        return sentence(budgets[0], setup)

    def variation(some: list[Budget]) -> str:
        names = dict.fromkeys(setup.display_names[budget.protein] for budget in some)
        return setup.kind.variation(both_groups(setup.groups), some_of(list(names), MOST_NAMED))

    losses = []
    for part in ("encoder", "head"):
        if losing := [budget for budget in answered if budget.reading(part) == "loses"]:
            steps = {main_step(budget, setup) for budget in losing} if part == "encoder" else {""}
            losses.append(f"{part} loses part of {variation(losing)}{steps.pop() if len(steps) == 1 else ''}")
    if losses:
        return f"The model's {'; its '.join(losses)}."
    if all(budget.diagnosis == "no_loss" for budget in answered):
        return f"The model loses little of {variation(answered)}."
    if all(budget.diagnosis == "unread" for budget in answered):
        return f"Most of {variation(answered)} cannot be read from the RNA, so there is little for a model to lose."
    return f"The model is not shown to lose any of {variation(answered)}, but these cells cannot rule that out."


def _note(budgets: list[Budget], setup: Setup) -> str:
    if not any(budget.overall for budget in budgets):
        return ""
    gained = max((budget.best_depth.gain_over_first for budget in budgets if budget.best_depth), default=0)
    layers = f"The layers gain up to {in_points(gained)} over {place_of(setup.depths[0], setup)}. " if gained else ""
    return f"{layers}Of {setup.cells:,} cells. Brackets hold 95% intervals."


def _table(budgets: list[Budget], setup: Setup) -> Page:
    """A column that would be empty is left out. A protein without an answer gets a line below."""
    answered = [budget for budget in budgets if budget.overall]
    if not answered:
        return []
    columns = {
        "": [_name(budget, setup) for budget in answered],
        "Kept": [with_range(kept) for budget in answered if (kept := budget.total("kept"))],
        "Lost in the encoder": [_loss(budget, "encoder") for budget in answered],
        "Lost in the head": [_loss(budget, "head") for budget in answered],
        "Genes that carry it": [", ".join(one.given_back.genes) if one.given_back else "" for one in answered],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    lacking = [[Bold(_name(one, setup)), f" {sentence(one, setup)}"] for one in budgets if not one.overall]
    return table(list(columns), zip(*columns.values(), strict=True)) + bullets(lacking)


def _name(budget: Budget, setup: Setup) -> str:
    name = setup.display_names[budget.protein]
    return name if budget.pair_set == setup.pair_sets[0] else f"{name} ({setup.pair_set_titles[budget.pair_set]})"


def _loss(budget: Budget, part: Part) -> str:
    if found := losing_look(budget, part):
        share, among = found
        return with_range(share) + among
    if not (highs := [share.high for share in (budget.total(part), budget.share(part)) if share]):
        return ""
    return f"{'at most' if budget.reading(part) == 'little' else 'unsure, up to'} {percent(max(*highs, 0.01))}"


def _doubts(results: "Results") -> Iterator[str]:
    setup = results.setup
    for budget in results.asked_budgets:
        if budget.pair_set == setup.pair_sets[0]:
            yield from (f"{setup.display_names[budget.protein]}: {doubt}" for doubt in doubts_of(budget, setup.kind))
