"""The first screen: a sentence and a bar for each protein, then the gaps themselves and what to do next."""

from typing import TYPE_CHECKING

from ..measure.budget import Budget, Share
from ..reading.target_kinds import TargetKind
from ..study.schema import ALL
from .advice import advice
from .atlas import atlas_advice, atlas_screen, side_findings
from .formats.blocks import (
    PARTS,
    Bar,
    Bold,
    Caution,
    Heading,
    Image,
    Legend,
    Page,
    Segment,
    bullets,
    paragraph,
    section,
)
from .formats.charts import Chart, Cloud, Scatter
from .formats.writing import slugs
from .interval_charts import MOST_PANELS, budget_chart, depths_chart, genes_chart, labels_chart, of_set
from .sentences import in_a_row, mixing_sentence, percent, population, sentence

if TYPE_CHECKING:
    from .results import Results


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


def sentences(results: "Results") -> Page:
    setup, page = results.setup, []
    if setup.is_of_an_atlas and results.budgets:
        page += atlas_screen(results)
    elif findings := side_findings(results):
        page += paragraph(Bold(f"The embedding {in_a_row(findings)}."))
    for pair_set in setup.pair_sets:
        budgets = [one for one in results.asked_budgets if one.pair_set == pair_set and one.protein != ALL]
        if budgets and len(setup.pair_sets) > 1:
            page.append(Heading(setup.pair_set_titles[pair_set], 3))
        for budget in budgets:
            words = " ".join(filter(None, [sentence(budget, setup), population(budget)]))
            page += [*paragraph(Bold(f"{setup.display_names[budget.protein]}."), f" {words}"), *bars_of(budget)]
        if mixing := budgets and setup.groups and mixing_sentence(results.mixing_of(pair_set), budgets, setup):
            page += paragraph(Bold("Confusion."), f" {mixing}")
    return page


def legend_of(page: Page) -> Legend:
    segments = [segment for block in page if isinstance(block, Bar) for segment in block.segments]
    parts = [part for part in PARTS if any(segment.part == part for segment in segments)]
    return Legend(parts, any(segment.is_unsure for segment in segments))


def first_screen(results: "Results") -> Page:
    setup = results.setup
    page = sentences(results)
    if setup.is_of_an_atlas:
        return page + [Caution(text) for text in results.cautions]
    if any(budget.overall for budget in results.budgets):
        page += [legend_of(page), *(paragraph(Bold("Donors."), f" {results.donors}") if results.donors else [])]
    has_bound = any("at most" in case.detail for case in results.diagnoses)
    bound = ' More cells can find more loss than "at most" says.' if has_bound else ""
    page += paragraph(terms(setup.given_head, setup.kind) + bound) if results.budgets else []
    return page + [Caution(text) for text in results.cautions]


def terms(has_head: bool, kind: TargetKind) -> str:
    head = f"; its head predicts the {kind.answers} from that"
    if not has_head:
        head = "" if kind.are_labels else "; no predictions of proteins were given, so only the encoder is judged"
    return (
        f"The model's encoder sums up each cell's RNA as an embedding{head}. "
        "The cells that it mixes, or look-alikes, are neighbours in the embedding although their labels differ. "
        "Brackets hold 95% intervals for the donors at hand."
    )


def pictures(results: "Results") -> Page:
    page: Page = []
    for name, chart in answer_charts(results).items():
        page.append(Image(chart.title, name, list(panels_of(name, chart))))
    return page


def next_steps(results: "Results") -> Page:
    setup = results.setup
    if setup.is_of_an_atlas and results.budgets:
        return section("What to do next", paragraph(atlas_advice(results)))
    lines = [
        [Bold(f"{setup.display_names[budget.protein]}."), f" {' '.join(found)}"]
        for budget in results.budgets
        if budget.pair_set == setup.pair_sets[0]
        and (
            found := advice(
                budget, results.genes_of(budget.protein, budget.pair_set), results.mixing_of(budget.pair_set), setup
            )
        )
    ]
    return section("What to do next", bullets(lines))


def answer_charts(results: "Results") -> dict[str, Chart]:
    """By name."""
    kinds = {
        "labels": labels_chart,
        "budget": budget_chart,
        "depths": depths_chart,
        "genes": genes_chart,
        "gaps": _scatter,
    }
    return {
        f"figure_{kind}_{slug}": chart
        for kind, chart_of in kinds.items()
        for pair_set, slug in slugs(results.setup.pair_sets).items()
        if (chart := chart_of(results, pair_set))
    }


def _scatter(results: "Results", pair_set: str) -> Scatter | None:
    setup = results.setup
    model = "the model" if setup.given_head else "our best from the embedding"
    top = "our best from the RNA" if setup.has_rna else "our best from any layer"
    shown = [(protein, gaps) for (name, protein), gaps in results.gaps.items() if name == pair_set][:MOST_PANELS]
    panels = {
        setup.display_names[name]: Cloud(gaps.measured, {top: gaps.top, model: gaps.model}) for name, gaps in shown
    }
    if not panels or setup.kind.are_labels:  # every pair differs by 1
        return None
    title = f"Where the model mixes the groups, a dot a pair{of_set(results, pair_set)}"
    return Scatter(title, panels, min(len(panels), 4), f"difference, {setup.groups[0]} minus {setup.groups[1]}")


def panels_of(name: str, chart: Chart) -> dict[str, Chart]:
    """A scatter's panels as charts of their own, which a narrow page can stack."""
    if not isinstance(chart, Scatter):
        return {}
    return {f"{name} {title}": Scatter("", {title: cloud}, 1, chart.axis) for title, cloud in chart.panels.items()}
