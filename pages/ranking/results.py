"""The result of `cellclaims.rank`, with its tables and its page.

The page opens with the model to use (`first_screen.py`). The plots follow (`plots.py`), and then
the details of each data set.
"""

import os
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from ...judge.comparison import find_margin
from ...judge.ranking import Order
from ...measure.figures import Figure, Figures
from ..formats.blocks import PARTS, Bold, Heading, Page, paragraph, section, table
from ..formats.html import render_html_fragment
from ..formats.notices import format_current_time
from ..formats.pictures import render_svgs, show_plots, write_pages
from ..formats.text import render_plain_text
from ..methods import show_methods
from ..plots import scale_to_percent
from ..sections import show_bar, show_labels, show_legend, show_responses
from ..tables import DataTable, stack_datasets, tabulate_labels, tabulate_ranks, tabulate_responses
from ..words import format_estimate, format_points, join_with_and
from .first_screen import show_first_screen
from .plots import plot_ranking
from .sets import MISSING_FIGURE, RankedSet, list_orders, title_deciding_figures, title_figures

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..formats.canvas import EditableFigure


@dataclass(repr=False)
class Ranking:
    """What `cellclaims.rank` returns: the `order` over all the `sets`, which each count alike."""

    order: Order
    sets: dict[str, RankedSet]

    @property
    def table(self) -> "DataFrame":
        """Gives each model's rank and figures, as in ranking.csv. Data sets each count alike."""
        return _tabulate_all(self)["ranking"].to_frame()

    @property
    def by_dataset(self) -> "DataFrame":
        """Gives each data set's figures and ranks as if it were alone, as in by_dataset.csv."""
        return _tabulate_all(self)["by_dataset"].to_frame()

    @property
    def by_label(self) -> "DataFrame":
        """Gives each model's figures within each label, as in by_label.csv.

        They say how much of the label's own variation can be read, and is shown by neighbours.
        """
        return _tabulate_all(self)["by_label"].to_frame()

    @property
    def conditions(self) -> "DataFrame":
        """Gives the share of each label's response that each model loses, as in conditions.csv."""
        return _tabulate_all(self)["conditions"].to_frame()

    @property
    def for_a_paper(self) -> "DataFrame":
        """Gives each model's figures and their intervals as text, as in for_a_paper.csv."""
        return _tabulate_for_a_paper(self).to_frame()

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes ranking.md, ranking.html, their tables and their figures into `folder`."""
        plots = plot_ranking(self.order, self.sets)
        page = [
            Heading("Ranking", level=1),
            *show_first_screen(self.order, self.sets),
            *show_plots(plots),
            *_show_details(self),
            *paragraph(f"Run on {format_current_time()}."),
        ]
        tables = {stem: table.to_csv() for stem, table in _tabulate_all(self).items()}
        write_pages(Path(folder).expanduser(), "ranking", page, plots, tables)

    def plot(self) -> "EditableFigure":
        """Plots the first model's paired gaps to the others, and a map of each model.

        With several data sets, it plots the models in each set instead.
        """
        plots = plot_ranking(self.order, self.sets)
        first_plot = next(iter(plots.values()))
        return first_plot.to_figure()

    def __repr__(self) -> str:
        return render_plain_text(show_first_screen(self.order, self.sets))

    def _repr_html_(self) -> str:
        plots = plot_ranking(self.order, self.sets)
        page = show_first_screen(self.order, self.sets) + show_plots(plots)
        return render_html_fragment(page, render_svgs(plots))


def _tabulate_all(ranking: Ranking) -> dict[str, DataTable]:
    """Gives every table of a ranking, by the stem of its file."""
    rank_tables = {}
    label_tables = {}
    response_tables = {}
    for dataset, ranked in ranking.sets.items():
        rank_tables[dataset] = tabulate_ranks(ranked.order)
        label_tables[dataset] = tabulate_labels(_collect_figures(ranked), ranked.setup.label_sizes)
        response_tables[dataset] = tabulate_responses(_collect_responses(ranked))

    return {
        "ranking": tabulate_ranks(ranking.order),
        "by_dataset": stack_datasets(rank_tables, is_name_first=True),
        "by_label": _stack_if_several(label_tables),
        "conditions": _stack_if_several(response_tables),
        "for_a_paper": _tabulate_for_a_paper(ranking),
    }


def _collect_figures(ranked: RankedSet) -> dict[str, Figures]:
    """Collects each model's figures, the best model first."""
    return {model: ranked.order.figures[model] for model in ranked.order.ranks}


def _collect_responses(ranked: RankedSet) -> dict[str, Figures]:
    """Collects what each model loses of each response, the best model first."""
    return {model: assessment.responses for model, assessment in ranked.assessments_by_rank.items()}


def _stack_if_several(tables: dict[str, DataTable]) -> DataTable:
    """Stacks the data sets' tables. A single one needs no column for its name."""
    if len(tables) > 1:
        return stack_datasets(tables)
    (only_table,) = tables.values()
    return only_table


def _tabulate_for_a_paper(ranking: Ranking) -> DataTable:
    """Tabulates the models by rank, with each figure and its interval as one entry.

    Several data sets each get a block of rows, and their mean gets the last block.
    """
    titles = title_figures(ranking.order)
    columns = ["Rank", "Model"] + [f"{title}, % (95% CI)" for title in titles.values()]
    has_several_sets = len(ranking.sets) > 1
    if has_several_sets:
        columns.insert(0, "Data set")

    rows = []
    for dataset, order in list_orders(ranking.order, ranking.sets).items():
        for model, rank in order.ranks.items():
            entries = [_format_for_a_paper(order.figures[model].find(name)) for name in titles]
            if has_several_sets:
                rows.append((dataset, rank, model, *entries))
            else:
                rows.append((rank, model, *entries))
    return DataTable(columns, rows)


def _format_for_a_paper(figure: Figure | None) -> str:
    """Formats a figure in percent, as in "69.1 (66.8 to 71.4)"."""
    if not figure:
        return MISSING_FIGURE
    value, low, high = scale_to_percent(figure)
    return f"{value:.1f} ({low:.1f} to {high:.1f})"


def _show_details(ranking: Ranking) -> Page:
    """Shows each data set's labels, responses, regressions and methods."""
    has_several_sets = len(ranking.sets) > 1

    page: Page = []
    if has_several_sets:
        columns, rows = _tabulate_for_a_paper(ranking)
        page += section("By data set", table(columns, rows))

    for dataset, ranked in ranking.sets.items():
        if has_several_sets:
            page.append(Heading(dataset, level=1))
        page += show_labels(ranked.setup.label_sizes, _collect_figures(ranked))
        page += show_responses(_collect_responses(ranked))
        page += _show_budgets(ranked)

        models = join_with_and(list(ranked.assessments))
        page += show_methods(ranked.setup, models, addition=_describe_ranking_method(ranked.order))
    return page


def _show_budgets(ranked: RankedSet) -> Page:
    """Shows where the variation of all the targets goes in each model, in words and as a bar."""
    page: Page = []
    for model, assessment in ranked.assessments_by_rank.items():
        if not assessment.budgets:
            continue
        shares = assessment.budgets[0].cells.shares.where(step="")
        phrases = [f"{PARTS[share.part].label} {format_estimate(share)}" for share in shares]
        page += paragraph(Bold(model), f" {'; '.join(phrases)}")
        page.append(show_bar(shares))

    if page:
        page.append(show_legend(page))
    return section("What a regression can read, and where the rest goes", page)


def _describe_ranking_method(order: Order) -> str:
    """Gives the sentence that a ranking adds to the methods paragraph, with each margin."""
    all_figures = Figures(chain.from_iterable(order.figures.values()))
    phrases = []
    for name, title in title_deciding_figures(order).items():
        figure = all_figures.first(name=name, label="")
        assert figure
        margin = format_points(find_margin(figure, order.thresholds))
        phrases.append(f"{title.lower()} ({margin})")
    return (
        "Two models were ordered by the first of these figures in which the paired interval of "
        f"their gap lay wholly beyond its margin: {', '.join(phrases)}."
    )
