"""The first screen: a sentence and a bar for each protein, then the gaps themselves and what to do next."""

from ..results.advice import advice
from ..results.answer import Answer
from ..results.budget import Budget, Share
from ..results.sentences import mixing_sentence, percent, population, sentence
from .blocks import Bar, Bold, Caution, Heading, Image, Legend, Page, Segment, bullets, paragraph, section
from .charts import Bars, Chart, Cloud, Scatter
from .colours import PARTS
from .naming import slugs

MOST_PANELS = 12


def bar_of(shares: list[Share], title: str = "") -> Bar:
    """A share below nothing is drawn as nothing, and the rest still fill the bar."""
    shares = [share for share in shares if not share.step and share.value > 0]
    total = sum(share.value for share in shares)
    return Bar(
        [Segment(share.part, share.value / total, percent(share.value), share.reading == "unsure") for share in shares],
        title,
    )


def bars_of(budget: Budget) -> list[Bar]:
    return [
        bar_of(shares, title)
        for title, shares in (("all cells", budget.overall), ("mixed cells", budget.shares))
        if shares
    ]


def sentences(results: Answer) -> Page:
    setup, page = results.setup, []
    for pair_set in setup.pair_sets:
        budgets = [budget for budget in results.budgets if budget.pair_set == pair_set]
        if budgets and len(setup.pair_sets) > 1:
            page.append(Heading(setup.pair_set_titles[pair_set], 3))
        for budget in budgets:
            words = " ".join(filter(None, [sentence(budget, setup), population(budget)]))
            page += [*paragraph(Bold(f"{setup.display_names[budget.protein]}."), f" {words}"), *bars_of(budget)]
        if mixing := budgets and mixing_sentence(results.mixing_of(pair_set), results.rarer[pair_set], budgets, setup):
            page += paragraph(Bold("Mixing."), f" {mixing}")
    return page


def legend_of(page: Page) -> Legend:
    segments = [segment for block in page if isinstance(block, Bar) for segment in block.segments]
    parts = [part for part in PARTS if any(segment.part == part for segment in segments)]
    return Legend(parts, any(segment.is_unsure for segment in segments))


def first_screen(results: Answer) -> Page:
    setup = results.setup
    page = sentences(results)
    page += [legend_of(page)] if any(budget.overall for budget in results.budgets) else []
    page += paragraph(terms(setup.given_head)) if results.budgets else []
    return page + [Caution(text) for text in results.cautions]


def terms(has_head: bool) -> str:
    head = "its head predicts the proteins from that"
    if not has_head:
        head = "no predictions of its head, which reads proteins from that, were given, so only the encoder is judged"
    return (
        f"The model's encoder sums up each cell's RNA as an embedding; {head}. "
        "The cells that it mixes, or look-alikes, are neighbours in the embedding although their labels differ. "
        'Brackets hold 95% intervals for the donors at hand. More cells can find more loss than "at most" says.'
    )


def pictures(results: Answer) -> Page:
    page: Page = []
    for name, chart in answer_charts(results).items():
        page.append(Image(chart.title, name, list(panels_of(name, chart))))
    return page


def next_steps(results: Answer) -> Page:
    setup = results.setup
    lines = [
        [Bold(f"{setup.display_names[budget.protein]}."), f" {' '.join(found)}"]
        for budget in results.budgets
        if budget.pair_set == setup.pair_sets[0]
        and (found := advice(budget, results.mixing_of(budget.pair_set), setup))
    ]
    return section("What to do next", bullets(lines))


def answer_charts(results: Answer) -> dict[str, Chart]:
    """By name: each pair set's bars, and then each one's scatter."""
    setup, bars, scatters = results.setup, {}, {}
    model = "the model" if setup.given_head else "our best from the embedding"
    top = "our best from the RNA" if setup.has_rna else "our best from any layer"
    for pair_set, slug in slugs(setup.pair_sets).items():
        budgets = [budget for budget in results.budgets if budget.pair_set == pair_set and budget.overall]
        if not budgets:
            continue
        of_set = f": {setup.pair_set_titles[pair_set].lower()[:1]}{setup.pair_set_titles[pair_set][1:]}"
        of_set = of_set if len(setup.pair_sets) > 1 else ""
        rows = [(f"{setup.display_names[one.protein]}, {bar.title}", bar) for one in budgets for bar in bars_of(one)]
        bars[f"figure_budget_{slug}"] = Bars(f"Where the variation goes{of_set}", rows)
        panels = {}
        for budget in [budget for budget in budgets if budget.shares][:MOST_PANELS]:
            gaps = results.gaps[pair_set, budget.protein]
            panels[setup.display_names[budget.protein]] = Cloud(gaps.measured, {top: gaps.top, model: gaps.model})
        axis = f"difference, {setup.groups[0]} minus {setup.groups[1]}"
        title = f"Where the model mixes the groups, a dot a pair{of_set}"
        if panels:
            scatters[f"figure_gaps_{slug}"] = Scatter(title, panels, min(len(panels), 4), axis)
    return bars | scatters


def panels_of(name: str, chart: Chart) -> dict[str, Chart]:
    """A scatter's panels as charts of their own, which a narrow page can stack."""
    if not isinstance(chart, Scatter):
        return {}
    return {f"{name} {title}": Scatter("", {title: cloud}, 1, chart.axis) for title, cloud in chart.panels.items()}
