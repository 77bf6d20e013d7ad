"""Below the first screen: each protein's whole answer in words and bars, and all that could be done about it."""

from typing import TYPE_CHECKING

from .advice import advice
from .bars import bar_of, legend_of
from .formats.blocks import Bold, Heading, Page, bullets, paragraph, section
from .sentences import mixing_sentence, population, sentence, whole_of
from .setup import Setup

if TYPE_CHECKING:
    from .results import Results


def in_full(results: "Results") -> Page:
    setup, page = results.setup, []
    for pair_set in setup.pair_sets:
        budgets = [budget for budget in results.asked_budgets if budget.pair_set == pair_set]
        if budgets and len(setup.pair_sets) > 1:
            page.append(Heading(setup.pair_set_titles[pair_set], 3))
        for budget in budgets:
            words = " ".join(filter(None, [sentence(budget, setup), population(budget)]))
            looks = {whole_of(setup): budget.overall, "look-alikes": budget.shares}
            page += paragraph(Bold(f"{setup.display_names[budget.protein]}."), f" {words}")
            page += [bar_of(shares, title) for title, shares in looks.items() if shares]
        if (
            mixing := budgets
            and not setup.is_of_an_atlas
            and mixing_sentence(results.mixing_of(pair_set), budgets, setup)
        ):
            page += paragraph(Bold("Confusion."), f" {mixing}")
    if any(budget.overall for budget in results.budgets):
        page += [legend_of(page), *(paragraph(Bold("Donors."), f" {results.donors}") if results.donors else [])]
    return section("In full", page and page + paragraph(_terms(setup))) + _all_advice(results)


def _terms(setup: Setup) -> str:
    head = f"; its head predicts the {setup.kind.answers} from that" if setup.given_head else ""
    return (
        f"The model's encoder sums up each cell's RNA as an embedding{head}. "
        "Look-alike cells are neighbours in the embedding although their labels differ. "
        'Intervals are for the donors at hand, and more cells can find more loss than "at most" says.'
    )


def _all_advice(results: "Results") -> Page:
    setup = results.setup
    lines = [
        [Bold(f"{setup.display_names[budget.protein]}."), f" {' '.join(found)}"]
        for budget in results.asked_budgets
        if budget.pair_set == setup.pair_sets[0] and (found := advice(budget, results))
    ]
    return section("What else to try", bullets(lines))
