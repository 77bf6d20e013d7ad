"""What `cellclaims.rank` returns: which model to use and what it costs, then every model's figures and plots."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...judge.comparison import as_gain
from ...judge.diagnosis import Assessment
from ...judge.ranking import Order
from ...measure.figures import READABLE, Figure, Figures
from ...measure.provenance.setup import Setup
from ..formats.blocks import PARTS, Bold, Caution, Heading, Page, bullets, paragraph, section, table
from ..formats.html import html_fragment
from ..formats.notices import now
from ..formats.pictures import render_svgs, show_plots, write_pages
from ..formats.text import plain_text
from ..methods import methods_section
from ..plots import in_percent
from ..sections import (
    show_bar,
    show_labels,
    show_legend,
    show_responses,
    tell_erased,
    tell_mistaken_labels,
)
from ..tables import DataTable, stack_datasets, tabulate_labels, tabulate_ranks, tabulate_responses
from ..words import (
    GRAPH_AND_ANTIBODIES,
    depth_in_words,
    describe_leak,
    in_points,
    join_with_and,
    name_both_groups,
    name_figure,
    name_label,
    percent,
    points,
    with_range,
)
from .plots import plot_ranking
from .sets import RankedSet, find_by_model, list_orders, title_figures

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..formats.canvas import EditableFigure

NAMED_TARGETS = 6
NAMED_LABELS = 3
NOT_GIVEN = "\N{EN DASH}"
HALVED = (
    "One model learnt from the proteins of half the cells, so all are scored on the other half."
)
ORDER = (
    "Two models were ordered by the first of these figures in which the paired interval of their gap lay wholly beyond "
    "a margin: the response kept, the biology shown, label transfer and batch mixing. For two groups, what a "
    "regression read and their confusion took the place of the second and third."
)


@dataclass(repr=False)
class Ranking:
    """What `cellclaims.rank` returns: the `order` over all the `sets`, each of which counts alike."""

    order: Order
    sets: dict[str, RankedSet]

    @property
    def table(self) -> "DataFrame":
        """As ranking.csv. Over several data sets, each counts alike."""
        return _tabulate(self)["ranking"].to_frame()

    @property
    def by_dataset(self) -> "DataFrame":
        """As by_dataset.csv: each data set's figures and ranks, as it would have them alone."""
        return _tabulate(self)["by_dataset"].to_frame()

    @property
    def by_label(self) -> "DataFrame":
        """As by_label.csv: how much of each label's own variation can be read, and is shown by neighbours."""
        return _tabulate(self)["by_label"].to_frame()

    @property
    def conditions(self) -> "DataFrame":
        """As conditions.csv: the share of each label's response that each model loses."""
        return _tabulate(self)["conditions"].to_frame()

    @property
    def for_a_paper(self) -> "DataFrame":
        """As for_a_paper.csv: a row for each model, with each figure and its interval as text."""
        return _tabulate_for_a_paper(self).to_frame()

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes ranking.md, ranking.html, their tables and their figures into `folder`."""
        plots = plot_ranking(self.order, self.sets)
        page = [
            Heading("Ranking", 1),
            *_show_first_screen(self),
            *show_plots(plots),
            *_show_details(self),
        ]
        page += paragraph(f"Run on {now()}.")
        tables = {name: table.to_csv() for name, table in _tabulate(self).items()}
        write_pages(Path(folder).expanduser(), "ranking", page, plots, tables)

    def plot(self) -> "EditableFigure":
        """The first model's paired gaps to the others, and each one's map. With several data sets, models by sets."""
        return next(iter(plot_ranking(self.order, self.sets).values())).to_figure()

    def __repr__(self) -> str:
        return plain_text(_show_first_screen(self))

    def _repr_html_(self) -> str:
        plots = plot_ranking(self.order, self.sets)
        return html_fragment(_show_first_screen(self) + show_plots(plots), render_svgs(plots))


def _tabulate(ranking: Ranking) -> dict[str, DataTable]:
    ranks, labels, responses = {}, {}, {}
    for name, ranked in ranking.sets.items():
        figures = {model: ranked.order.figures[model] for model in ranked.order.ranks}
        ranks[name] = tabulate_ranks(ranked.order)
        labels[name] = tabulate_labels(figures, ranked.setup.label_sizes)
        responses[name] = tabulate_responses(
            {model: found.responses for model, found in ranked.in_order()}
        )

    def join(tables: dict[str, DataTable]) -> DataTable:
        return stack_datasets(tables) if len(tables) > 1 else next(iter(tables.values()))

    return {
        "ranking": tabulate_ranks(ranking.order),
        "by_dataset": stack_datasets(ranks, names_first=True),
        "by_label": join(labels),
        "conditions": join(responses),
        "for_a_paper": _tabulate_for_a_paper(ranking),
    }


def _tabulate_for_a_paper(ranking: Ranking) -> DataTable:
    """Has a row for each model, in order. Several data sets each get a block of rows, and their mean the last."""

    def tell(figure: Figure | None) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(*in_percent(figure)) if figure else NOT_GIVEN

    titles = title_figures(ranking.order)
    columns = ("Rank", "Model", *(f"{title}, % (95% CI)" for title in titles.values()))
    blocks = {}
    for dataset, order in list_orders(ranking.order, ranking.sets).items():
        blocks[dataset] = [
            (rank, model, *(tell(order.figures[model].find(name)) for name in titles))
            for model, rank in order.ranks.items()
        ]
    if len(blocks) == 1:
        return DataTable(columns, *blocks.values())
    return DataTable(
        ("Data set", *columns),
        [(dataset, *row) for dataset, rows in blocks.items() for row in rows],
    )


def _show_first_screen(ranking: Ranking) -> Page:
    order, has_several_sets = ranking.order, len(ranking.sets) > 1
    columns = {title: find_by_model(order, name) for name, title in title_figures(order).items()}
    columns = {title: column for title, column in columns.items() if column}
    rows = []
    for model, rank in order.ranks.items():
        cells = [
            with_range(column[model]) if model in column else NOT_GIVEN
            for column in columns.values()
        ]
        rows.append([rank, model, *cells])

    faults, cautions = [], []
    for name, ranked in ranking.sets.items():
        where = f"In {name}: " if has_several_sets else ""
        for model, assessment in _list_own_faults(ranked).items():
            if found := _tell_faults(assessment, ranked.order.mistaken_labels.where(model=model)):
                faults.append([where, Bold(model), f" {join_with_and(found)}."])
        cautions += [Caution(where + text) for text in _tell_cautions(ranked)]

    biology = "; ".join(_tell_biology(ranked.setup) for ranked in ranking.sets.values())
    alike = " Each data set counts alike." if has_several_sets else ""
    return [
        *paragraph(Bold(_tell_choice(order))),
        *table(["", "Model", *columns], rows),
        *bullets(faults),
        *paragraph(f"Biology is {biology}.{alike} Brackets hold 95% intervals."),
        *cautions,
    ]


def _tell_choice(order: Order) -> str:
    """Names the first model, the figure that put it ahead of the next, and any in which it trails another."""
    if order.obstacle:
        return (
            f"No model is recommended: the {order.obstacle.key} {order.obstacle.column!r} could not be judged in full, "
            "and it could change the order. The table is ordered by what could be measured."
        )
    first, *level = (model for model, rank in order.ranks.items() if rank == 1)
    choice = f"Use {first} (level with {join_with_and(level)})" if level else f"Use {first}"

    if order.reasons:
        lead = as_gain(order.reasons[0])
        gap = f"{in_points(lead.value)} ({points(lead.low)} to {points(lead.high)})"
        sentences = [f"{choice}: it leads {lead.versus} by {gap} in {_name_figure(lead)}."]
    elif level:
        sentences = [f"{choice}: none of them leads another by more than the margin in any figure."]
    else:
        sentences = [f"{choice}: every other model has a caution below."]

    if order.costs:
        costs = [
            f"{in_points(as_gain(cost).value)} of {_name_figure(cost)} against {cost.model}"
            for cost in order.costs
        ]
        sentences.append(f"That costs {join_with_and(costs)}.")
    if level and any(row.is_of_programmes for row in order.figures[first]):
        more = (
            "Antibodies" if order.figures[first].find("label_transfer") else "Antibodies or labels"
        )
        sentences.append(f"The RNA alone cannot choose between close models. {more} could.")
    return " ".join(sentences)


def _name_figure(figure: Figure) -> str:
    if figure.name == READABLE and figure.is_asked_by_name:
        return f"what can be read of {figure.target}"
    return name_figure(figure.key, names_set=False)


def _list_own_faults(ranked: RankedSet) -> dict[str, Assessment]:
    """Leaves out negative controls, and the labels in which every candidate loses detail, as those choose nothing."""
    figures = ranked.order.figures
    candidates = {
        model: one
        for model, one in ranked.in_order()
        if not figures[model].first(name="negative_control")
    }
    in_all = (
        set.intersection(*(set(one.weak_labels) for one in candidates.values()))
        if len(candidates) > 1
        else set()
    )
    return {
        model: replace(one, weak_labels=[label for label in one.weak_labels if label not in in_all])
        for model, one in candidates.items()
    }


def _tell_faults(assessment: Assessment, mistaken_labels: Figures) -> list[str]:
    """Each follows the model's name."""
    faults = []
    if erased := tell_erased(assessment.responses):
        faults.append(erased)
    if mistakes := tell_mistaken_labels(mistaken_labels):
        faults.append(mistakes)
    if labels := assessment.weak_labels[:NAMED_LABELS]:
        faults.append(f"loses detail within {join_with_and(list(map(name_label, labels)))}")
    if not assessment.budgets:
        return faults

    budget = assessment.budgets[0]
    if (best := budget.best_depth) and best.beats_z:
        faults.append(f"is best read at {depth_in_words(best.depth)} ({percent(best.skill)})")
    if (head := budget.total("head")) and head.reading == "loses":
        faults.append(f"loses {with_range(head)} in its head")
    if (lead := budget.beyond_rna.get(READABLE)) and not assessment.has_seen:
        faults.append(
            f"holds {in_points(lead)} more than we can read from RNA, so check that it saw no answers"
        )
    return faults


def _tell_cautions(ranked: RankedSet) -> Iterator[str]:
    for model, assessment in ranked.in_order():
        if assessment.has_seen:
            yield f"{model} {describe_leak(assessment.has_seen)} So a lead that it could owe to them does not count."
        if control := ranked.order.figures[model].first(name="negative_control"):
            yield f"{model} is ranked last, as a negative control. {control.note}"
        if ranked.setup.kind.is_measured and ranked.order.figures[model].first(name="is_a_graph"):
            yield f"{model} {GRAPH_AND_ANTIBODIES}"
    yield from ranked.setup.cautions
    if ranked.setup.splits_counts:
        yield HALVED


def _tell_biology(setup: Setup) -> str:
    """Says what a figure is a share of."""
    targets = setup.kind.counted(len(setup.targets))
    if setup.kind.is_measured and len(setup.targets) <= NAMED_TARGETS:
        targets = ", ".join(setup.display_names[name] for name in setup.targets)
    return setup.kind.variation(f"{setup.cells:,} {name_both_groups(setup.groups)}", targets)


def _show_details(ranking: Ranking) -> Page:
    has_several_sets = len(ranking.sets) > 1
    page = (
        section("By data set", table(*_tabulate_for_a_paper(ranking))) if has_several_sets else []
    )
    for name, ranked in ranking.sets.items():
        if has_several_sets:
            page.append(Heading(name, 1))
        figures = {model: ranked.order.figures[model] for model in ranked.order.ranks}
        page += show_labels(ranked.setup.label_sizes, figures)
        page += show_responses(
            {model: assessment.responses for model, assessment in ranked.in_order()}
        )
        page += section(
            "What a regression can read, and where the rest goes", _show_budgets(ranked)
        )
        page += methods_section(ranked.setup, join_with_and(list(ranked.assessments)), ORDER)
    return page


def _show_budgets(ranked: RankedSet) -> Page:
    page: Page = []
    for model, assessment in ranked.in_order():
        if assessment.budgets:
            parts = assessment.budgets[0].cells.shares.where(step="")
            in_words = "; ".join(
                f"{PARTS[share.part].label} {with_range(share)}" for share in parts
            )
            page += [*paragraph(Bold(model), f" {in_words}"), show_bar(parts)]
    return [*page, show_legend(page)] if page else []
