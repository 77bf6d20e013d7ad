"""ranking.md and ranking.html: which model to use and what it costs, then every model's figures."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..measure.budget import Budget
from ..measure.figures import FIGURES, Score, bounds
from ..measure.ranking import Place, in_order, merged, places_of
from ..measure.several import Judged, Judgements
from .atlas import KNOWS_LABELS
from .bars import bar_of, legend_of
from .cautions import about_the_cells
from .formats.blocks import PARTS, Bold, Caution, Heading, Image, Page, bullets, paragraph, section, table
from .formats.charts import Chart, Curve, Interval, Intervals, Panel, Plane
from .formats.drawing import as_fragment, figure_of, write_pages
from .formats.notices import now
from .formats.text import plain_text
from .formats.writing import csv_text, frame
from .label_tables import (
    LABEL_COLUMNS,
    RESPONSE_COLUMNS,
    erased,
    label_rows,
    labels_table,
    response_cautions,
    response_rows,
    responses_table,
)
from .methods import methods_section
from .sentences import both_groups, depth_in_words, in_a_row, in_points, named, percent, points, with_range
from .setup import Setup, setup_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

WITH_BOUNDS = ("mixing", "shown", "batch_mixing", "condition_kept")
COLUMNS = ("model", "rank", "skill", "low", "high", "gap", "gap_low", "gap_high")
COLUMNS += tuple(f"{figure}{end}" for figure in WITH_BOUNDS for end in ("", "_low", "_high"))
COLUMNS += ("shown_gap", "shown_gap_low", "shown_gap_high")
TITLES = {
    "shown": "Biology shown",
    "condition_kept": "Response kept",
    "batch_mixing": "Batch mixing",
    "embedding": "Readable",
}
NAMED = 6
MOST_FAULTS = 6
SMALL_COST = 0.05
ORDER = "Models were ordered by the response kept and the biology shown and, where level in those, by batch mixing."


@dataclass(frozen=True)
class RankedSet:
    """The models in one data set, best first."""

    places: list[Place]
    setup: Setup
    biology: str  # what a score is a share of, in words
    cautions: list[str]


@dataclass(repr=False)
class Ranking:
    """What `cellclaims.rank` returns: the `places`, best first, of the `models` in the order given; over all `sets`."""

    places: list[Place]
    models: list[str]
    sets: dict[str, RankedSet]

    @classmethod
    def of(cls, judgements: Judgements) -> Self:
        found = {name: places_of(models) for name, models in judgements.items()}
        sets = {}
        for name, models in judgements.items():
            first = next(iter(models.values()))[0]
            sets[name or first.opened.study.name] = _ranked_set(found[name], first)
        # A seed is the same model in every data set, so the sets are pooled first.
        models, pooled = list(next(iter(judgements.values()))), []
        for model in models:
            by_seed = zip(*(places[model] for places in found.values()), strict=True)
            pooled.append(merged([merged(in_sets, are_seeds=False) for in_sets in by_seed], are_seeds=True))
        study = next(iter(judgements.values()))[models[0]][0].opened.study
        return cls(in_order(pooled, study.thresholds, study.is_of_an_atlas), models, sets)

    @property
    def table(self) -> "DataFrame":
        """As ranking.csv. Over several data sets, each counts alike."""
        return frame(*_tables(self)["ranking"])

    @property
    def by_dataset(self) -> "DataFrame":
        """As by_dataset.csv: each data set's figures and ranks, as it would have them alone."""
        return frame(*_tables(self)["by_dataset"])

    @property
    def by_label(self) -> "DataFrame":
        """As by_label.csv: how much of each label's own variation can be read, and is shown by neighbours."""
        return frame(*_tables(self)["by_label"])

    @property
    def conditions(self) -> "DataFrame":
        """As conditions.csv: the share of each label's response that each model loses."""
        return frame(*_tables(self)["conditions"])

    @property
    def for_a_paper(self) -> "DataFrame":
        """As for_a_paper.csv: models by data sets, with each figure and its interval as text."""
        return frame(*_tables(self)["for_a_paper"])

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes ranking.md, ranking.html, their tables and their figures into `folder`."""
        page = [Heading("Ranking", 1), *_with_pictures(self), *_details(self), *paragraph(f"Run on {now()}.")]
        tables = {name: csv_text(columns, rows) for name, (rows, columns) in _tables(self).items()}
        write_pages(Path(folder).expanduser(), "ranking", page, _charts(self), tables)

    def plot(self) -> "Figure":
        """Models by data sets; in one set, biology against batch mixing; without batches, each model's figures."""
        return figure_of(next(iter(_charts(self).values())))

    def __repr__(self) -> str:
        return plain_text(_first_screen(self))

    def _repr_html_(self) -> str:
        return as_fragment(_with_pictures(self), _charts(self))


def _ranked_set(models: dict[str, list[Place]], first: Judged) -> RankedSet:
    opened, embedded, scores = first
    study, question, setup = opened.study, opened.question, setup_of(opened, list(embedded.depths))
    cautions = about_the_cells(opened.cells, question) + response_cautions(scores.responses)
    if question.is_halved:
        cautions.append("One model learnt from the proteins of half the cells, so all are scored on the other half.")
    names = [setup.display_names[name] for name in question.names]
    targets = ", ".join(names) if len(names) <= NAMED and setup.kind.is_measured else setup.kind.counted(len(names))
    biology = setup.kind.variation(f"{setup.cells:,} {both_groups(setup.groups)}", targets)
    places = [merged(seeds, are_seeds=True) for seeds in models.values()]
    return RankedSet(in_order(places, study.thresholds, study.is_of_an_atlas), setup, biology, cautions)


def _tables(ranking: Ranking) -> dict[str, tuple[list[Any], Sequence[str]]]:
    """Each one's rows and columns."""
    by_dataset, by_label, conditions = [], [], []
    for name, ranked in ranking.sets.items():
        for place in ranked.places:
            by_dataset.append((name, *_row(place)))
            by_label += [(*row, name) for row in label_rows(place.model, ranked.setup.label_sizes, place.by_label)]
            conditions += [(*row, name) for row in response_rows(place.model, place.responses)]
    end = None if len(ranking.sets) > 1 else -1  # one set needs no name
    by_set = _by_set(ranking)
    for_a_paper = [
        (title, place.model, *(_said(places[place.model].figures.get(figure)) for places in by_set.values()))
        for figure, title in TITLES.items()
        for place in ranking.places
        if figure in place.figures
    ]
    return {
        "ranking": (list(map(_row, ranking.places)), COLUMNS),
        "by_dataset": (by_dataset, ("dataset", *COLUMNS)),
        "by_label": ([row[:end] for row in by_label], (*LABEL_COLUMNS, "dataset")[:end]),
        "conditions": ([row[:end] for row in conditions], (*RESPONSE_COLUMNS, "dataset")[:end]),
        "for_a_paper": (for_a_paper, ("figure, in %", "model", *by_set)),
    }


def _by_set(ranking: Ranking) -> dict[str, dict[str, Place]]:
    """By data set and model; with several sets, their mean comes last."""
    places = {name: ranked.places for name, ranked in ranking.sets.items()}
    places |= {"mean of the sets": ranking.places} if len(places) > 1 else {}
    return {name: {place.model: place for place in of_set} for name, of_set in places.items()}


def _said(score: Score | None) -> str:
    value, low, high = (max(100 * bound, 0) for bound in bounds(score))
    return f"{value:.1f} ({low:.1f} to {high:.1f})" if score else ""


def _row(place: Place) -> tuple[object, ...]:
    others = [bound for figure in WITH_BOUNDS for bound in bounds(place.figures.get(figure))]
    skill, gaps = place.figures["embedding"], place.gaps
    return place.model, place.rank, *bounds(skill), *bounds(gaps["embedding"]), *others, *bounds(gaps["shown"])


def _first_screen(ranking: Ranking) -> Page:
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
        *paragraph(Bold(_choice(places))),
        *table(["", "Model", *map(TITLES.get, figures)], rows),
        *bullets(faults[:MOST_FAULTS]),
        *paragraph(f"Biology is {biology}.{alike} Brackets hold 95% intervals."),
        *cautions,
    ]


def _doubts(places: list[Place]) -> Iterator[str]:
    for place in places:
        if place.knows_labels:
            yield f"{place.model} {KNOWS_LABELS} So it is ranked by what it shows within labels."
        if place.silence:
            yield f"{place.model} is ranked last, as a negative control. {place.silence}"


def _choice(places: list[Place]) -> str:
    """The first, and in what it trails another; or else by how much it leads."""
    first, *others = places
    others = [place for place in others if not (place.silence or place.knows_labels)]
    costs = []
    for figure in ("shown", "condition_kept", "batch_mixing"):
        if figure in first.figures and (rivals := [place for place in others if figure in place.figures]):
            best = max(rivals, key=lambda place: place.figures[figure].value)
            gap = best.figures[figure].minus(first.figures[figure], 1)
            if gap.low > 0 and (figure == "shown" or gap.value > SMALL_COST):
                costs.append(f"{in_points(gap.value)} of {FIGURES[figure].title} against {best.model}")
    mixes = ", or mixes batches better" if "batch_mixing" in first.figures else ""
    why = f"it costs {in_a_row(costs)}" if costs else f"no other shows more biology{mixes}"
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
    lead = place.budget.beyond_rna.get("embedding") if place.budget and not place.knows_labels else None
    beyond = f"holds {in_points(lead)} more than we can read from RNA, so check that it saw no answers" if lead else ""
    return list(filter(None, [erased(place.responses), weak, best, in_head, beyond]))


def _with_pictures(ranking: Ranking) -> Page:
    return _first_screen(ranking) + [Image(chart.title, name) for name, chart in _charts(ranking).items()]


def _details(ranking: Ranking) -> Page:
    rows, columns = _tables(ranking)["for_a_paper"]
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


def _charts(ranking: Ranking) -> dict[str, Chart]:
    def intervals(figure: str, places: Iterable[Place] = ranking.places) -> dict[str, Interval]:
        return {one.model: Interval.of(*bounds(one.figures[figure])) for one in places if figure in one.figures}

    charts: dict[str, Chart] = {}
    if len(ranking.sets) > 1:
        panels = {}
        for name, places in _by_set(ranking).items():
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
