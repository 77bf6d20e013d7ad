"""A ranking's page: which model to use and what it costs, then every model's figures and pictures."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ..judge.ranking import Place
from ..measure.budget import Budget
from ..measure.figures import FIGURES, bounds
from ..measure.unjudged import Unjudged
from .atlas import seen_in_words
from .bars import bar_of, legend_of
from .formats.blocks import PARTS, Bold, Caution, Heading, Image, Page, bullets, paragraph, section, table
from .formats.charts import Chart, Curve, Interval, Intervals, Panel, Plane
from .label_tables import erased, labels_table, responses_table
from .methods import methods_section
from .ranking_tables import TITLES, places_by_set, ranking_tables
from .sentences import depth_in_words, in_a_row, in_points, named, percent, points, with_range

if TYPE_CHECKING:
    from .ranking import Ranking


SMALL_COST = 0.05


ORDER = (
    "Models were ordered by the response kept, then by the biology shown overall and within each label and, where "
    "level in those, by batch mixing."
)


def ranking_screen(ranking: "Ranking") -> Page:
    places, faults, cautions = ranking.places, [], []
    figures = [figure for figure in TITLES if all(figure in place.figures for place in places)]
    rows = [[place.rank, place.model, *(with_range(place.figures[figure]) for figure in figures)] for place in places]
    for name, ranked in ranking.sets.items():
        where = f"In {name}: " if len(ranking.sets) > 1 else ""
        faults += [[where, Bold(one.model), f" {in_a_row(found)}."] for one in ranked.places if (found := _faults(one))]
        cautions += [Caution(where + text) for text in (*_doubts(ranked.places), *ranked.cautions)]
    biology = "; ".join(ranked.biology for ranked in ranking.sets.values())
    alike = " Each data set counts alike." if len(ranking.sets) > 1 else ""
    return [
        *paragraph(Bold(_no_choice(ranking.obstacle) if ranking.obstacle else _choice(places))),
        *table(["", "Model", *map(TITLES.get, figures)], rows),
        *bullets(faults),
        *paragraph(f"Biology is {biology}.{alike} Brackets hold 95% intervals."),
        *cautions,
    ]


def _doubts(places: list[Place]) -> Iterator[str]:
    for place in places:
        if place.has_seen:
            yield f"{place.model} {seen_in_words(place.has_seen)} So it is ranked by what it shows within labels."
        if place.silence:
            yield f"{place.model} is ranked last, as a negative control. {place.silence}"


def _no_choice(obstacle: Unjudged) -> str:
    return (
        f"No model is recommended: the {obstacle.key} {obstacle.column!r} could not be judged in full, and it could "
        "change the order. The table is ordered by what could be measured."
    )


def _choice(places: list[Place]) -> str:
    """The first, and in what it trails another; or else by how much it leads."""
    first, *others = places
    others = [place for place in others if not (place.silence or place.has_seen)]
    costs = []
    for figure in ("shown", "condition_kept", "batch_mixing"):
        if figure in first.figures and (rivals := [place for place in others if figure in place.figures]):
            best = max(rivals, key=lambda place: place.figures[figure].value)
            gap = best.figures[figure].minus(first.figures[figure], 1)
            if gap.low > 0 and (figure == "shown" or gap.value > SMALL_COST):
                costs.append(f"{in_points(gap.value)} of {FIGURES[figure].title} against {best.model}")
    rival = "other" if len(others) == len(places) - 1 else "model without a caution"
    mixes = ", or mixes batches clearly better" if "batch_mixing" in first.figures else ""
    why = f"it costs {in_a_row(costs)}" if costs else f"no {rival} shows more biology{mixes}"
    if not costs and others and (lead := others[0].gaps["shown"]).low > 0:
        why = f"it shows {in_points(lead.value)} ({points(lead.low)} to {points(lead.high)}) more biology than "
        why += others[0].model
    level = [place.model for place in places[1:] if place.rank == 1]
    return f"Use {first.model}{f' (level with {in_a_row(level)})' if level else ''}: {why}."


def _faults(place: Place) -> list[str]:
    """Each follows the model's name."""
    if place.silence:
        return []
    weak = f"loses detail within {in_a_row(list(map(named, place.weak_labels)))}" if place.weak_labels else ""
    depth = place.budget and place.budget.best_depth
    best = f"is best read at {depth_in_words(depth.depth)} ({percent(depth.skill)})" if depth and depth.beats_z else ""
    head = place.budget and place.budget.total("head")
    in_head = f"loses {with_range(head)} in its head" if head and head.reading == "loses" else ""
    lead = place.budget.beyond_rna.get("embedding") if place.budget and not place.has_seen else None
    beyond = f"holds {in_points(lead)} more than we can read from RNA, so check that it saw no answers" if lead else ""
    return list(filter(None, [erased(place.responses), weak, best, in_head, beyond]))


def with_pictures(ranking: "Ranking") -> Page:
    return ranking_screen(ranking) + [Image(chart.title, name) for name, chart in ranking_charts(ranking).items()]


def ranking_details(ranking: "Ranking") -> Page:
    rows, columns = ranking_tables(ranking)["for_a_paper"]
    page = section("By data set", table(columns, rows)) if len(ranking.sets) > 1 else []
    for name, ranked in ranking.sets.items():
        places, bars = ranked.places, []
        for place in places:
            if place.budget:
                bars += [*paragraph(Bold(place.model), f" {_shares(place.budget)}"), bar_of(place.budget.overall)]
        page += [Heading(name, 1)] if len(ranking.sets) > 1 else []
        page += labels_table(ranked.setup.label_sizes, {place.model: place.by_label for place in places})
        page += responses_table({place.model: place.responses for place in places})
        page += section("What a regression can read, and where the rest goes", bars and [*bars, legend_of(bars)])
        page += methods_section(ranked.setup, in_a_row(ranking.models), ORDER)
    return page


def _shares(budget: Budget) -> str:
    return "; ".join(f"{PARTS[one.part].label} {with_range(one)}" for one in budget.overall if not one.step)


def ranking_charts(ranking: "Ranking") -> dict[str, Chart]:
    def intervals(figure: str, places: Iterable[Place] = ranking.places) -> dict[str, Interval]:
        return {one.model: Interval.of(*bounds(one.figures[figure])) for one in places if figure in one.figures}

    charts: dict[str, Chart] = {}
    if len(ranking.sets) > 1:
        panels = {}
        for name, places in places_by_set(ranking).items():
            in_pooled_order = [places[place.model] for place in ranking.places]
            series = {TITLES[figure]: intervals(figure, in_pooled_order) for figure in ("shown", "batch_mixing")}
            size = f" ({ranking.sets[name].setup.cells:,} cells)" if name in ranking.sets else ""
            panels[name + size] = Panel("%", {title: rows for title, rows in series.items() if rows})
        charts["ranking_sets"] = Intervals("Models by data set", panels)
    shown, mixing = intervals("shown"), intervals("batch_mixing")
    if mixing:
        axes = "batch mixing (% of chance)", "biology shown (% of the variation)"
        title = f"Biology against batch mixing, in {sum(one.setup.cells for one in ranking.sets.values()):,} cells"
        charts["ranking_plane"] = Plane(title, *axes, {model: (mixing[model], shown[model]) for model in mixing})
    panels = {title: Panel("%", {"": rows}) for figure, title in TITLES.items() if (rows := intervals(figure))}
    charts["ranking_scores"] = Intervals("Models in order", panels)
    if steps := _checkpoints(ranking.models):
        held = intervals("embedding")
        charts["ranking_curve"] = Curve("What the embedding holds, by checkpoint", steps, [held[one] for one in steps])
    return charts


def _checkpoints(names: list[str]) -> list[str]:
    """The models whose names differ only in a number, in its order, if they are three or more."""
    numbered = {name: found for name in names if (found := re.fullmatch(r"(.*?)(\d+)(\D*)", name))}
    series: dict[tuple[str, str], list[str]] = {}
    for name in sorted(numbered, key=lambda name: int(numbered[name][2])):
        series.setdefault((numbered[name][1], numbered[name][3]), []).append(name)
    longest = max(series.values(), key=len, default=[])
    return longest if len(longest) >= 3 else []
