"""What `cellclaims.rank` returns: which model to use and what it costs, then every model's figures and plots."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..judge.comparison import as_gain
from ..judge.diagnosis import Assessment
from ..judge.ranking import Order
from ..measure.catalogue import FIGURES
from ..measure.figures import Figure
from ..measure.setup import Setup
from .formats.blocks import PARTS, Bold, Caution, Heading, Page, bullets, paragraph, section, table
from .formats.html import html_fragment
from .formats.notices import now
from .formats.pictures import Plot, make_printable, render_svgs, show_plots, wrap_text, write_pages
from .formats.text import plain_text
from .methods import methods_section
from .plots import COLOURS, LINES, MARKERS, draw_intervals, in_percent
from .sections import show_bar, show_labels, show_legend, show_responses, tell_erased, title_leading_figures
from .tables import DataTable, stack_datasets, tabulate_labels, tabulate_ranks, tabulate_responses
from .words import both_groups, depth_in_words, in_a_row, in_points, named, percent, points, seen_in_words, with_range

if TYPE_CHECKING:
    from pandas import DataFrame

    from .formats.canvas import EditableFigure

NAMED_TARGETS = 6
NAMED_LABELS = 3
HALVED = "One model learnt from the proteins of half the cells, so all are scored on the other half."
ORDER = (
    "Two models were ordered by the first of these figures in which the paired interval of their gap lay wholly beyond "
    "a margin: the response kept, the biology shown, label transfer and batch mixing."
)


@dataclass(frozen=True)
class RankedSet:
    """The models in one data set."""

    setup: Setup
    order: Order
    assessments: dict[str, Assessment]  # by model, in the order that they were given

    def in_order(self) -> Iterator[tuple[str, Assessment]]:
        return ((model, self.assessments[model]) for model in self.order.ranks)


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
        """As for_a_paper.csv: models by data sets, with each figure and its interval as text."""
        return _tabulate_for_a_paper(self).to_frame()

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes ranking.md, ranking.html, their tables and their figures into `folder`."""
        plots = _plot_ranking(self)
        page = [Heading("Ranking", 1), *_show_first_screen(self), *show_plots(plots), *_show_details(self)]
        page += paragraph(f"Run on {now()}.")
        tables = {name: table.to_csv() for name, table in _tabulate(self).items()}
        write_pages(Path(folder).expanduser(), "ranking", page, plots, tables)

    def plot(self) -> "EditableFigure":
        """Models by data sets; in one set, biology against batch mixing; without batches, each model's figures."""
        return next(iter(_plot_ranking(self).values())).to_figure()

    def __repr__(self) -> str:
        return plain_text(_show_first_screen(self))

    def _repr_html_(self) -> str:
        plots = _plot_ranking(self)
        return html_fragment(_show_first_screen(self) + show_plots(plots), render_svgs(plots))


def _title_figures() -> dict[str, str]:
    """Titles the figures of a ranking's screen, the biology first."""
    titles = title_leading_figures() | {"embedding": "Readable"}
    return {name: titles[name] for name in ("shown", "condition_kept", *titles)}


def _list_orders(ranking: Ranking) -> dict[str, Order]:
    """Lists each data set's order. With several, their mean comes last."""
    orders = {name: ranked.order for name, ranked in ranking.sets.items()}
    if len(orders) > 1:
        orders["mean of the sets"] = ranking.order
    return orders


def _tabulate(ranking: Ranking) -> dict[str, DataTable]:
    ranks, labels, responses = {}, {}, {}
    for name, ranked in ranking.sets.items():
        figures = {model: ranked.order.figures[model] for model in ranked.order.ranks}
        ranks[name] = tabulate_ranks(ranked.order)
        labels[name] = tabulate_labels(figures, ranked.setup.label_sizes)
        responses[name] = tabulate_responses({model: found.responses for model, found in ranked.in_order()})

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
    def tell(figure: Figure | None) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(*in_percent(figure)) if figure else ""

    orders, rows = _list_orders(ranking), []
    for name, title in _title_figures().items():
        for model in ranking.order.ranks:
            cells = [tell(order.figures[model].find(name)) for order in orders.values()]
            if any(cells):
                rows.append((title, model, *cells))
    return DataTable(("figure, in %", "model", *orders), rows)


def _show_first_screen(ranking: Ranking) -> Page:
    order, has_several_sets = ranking.order, len(ranking.sets) > 1
    columns = {title: _find_by_model(order, name) for name, title in _title_figures().items()}
    columns = {title: rows for title, rows in columns.items() if len(rows) == len(order.ranks)}
    rows = []
    for model, rank in order.ranks.items():
        rows.append([rank, model, *(with_range(column[model]) for column in columns.values())])

    faults, cautions = [], []
    for name, ranked in ranking.sets.items():
        where = f"In {name}: " if has_several_sets else ""
        for model, assessment in ranked.in_order():
            is_control = ranked.order.figures[model].first(name="negative_control")
            if not is_control and (found := _tell_faults(assessment)):
                faults.append([where, Bold(model), f" {in_a_row(found)}."])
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


def _find_by_model(order: Order, name: str, models: list[str] | None = None) -> dict[str, Figure]:
    """Finds one figure of every model that has it, in the order of their ranks or of the `models`."""
    return {model: row for model in models or order.ranks if (row := order.figures[model].find(name))}


def _tell_choice(order: Order) -> str:
    """Names the first model, the figure that put it ahead of the next, and any in which it trails another."""
    if order.obstacle:
        return (
            f"No model is recommended: the {order.obstacle.key} {order.obstacle.column!r} could not be judged in full, "
            "and it could change the order. The table is ordered by what could be measured."
        )
    first, *level = (model for model, rank in order.ranks.items() if rank == 1)
    choice = f"Use {first} (level with {in_a_row(level)})" if level else f"Use {first}"

    if order.reasons:
        lead = as_gain(order.reasons[0])
        gap = f"{in_points(lead.value)} ({points(lead.low)} to {points(lead.high)})"
        sentences = [f"{choice}: it leads {lead.versus} by {gap} in {FIGURES[lead.name].title}."]
    elif level:
        sentences = [f"{choice}: none of them leads another by more than the margin in any figure."]
    else:
        sentences = [f"{choice}: every other model has a caution below."]

    if order.costs:
        costs = [
            f"{in_points(as_gain(cost).value)} of {FIGURES[cost.name].title} against {cost.model}"
            for cost in order.costs
        ]
        sentences.append(f"That costs {in_a_row(costs)}.")
    if level and any(row.is_of_programmes for row in order.figures[first]):
        more = "Antibodies" if order.figures[first].find("label_transfer") else "Antibodies or labels"
        sentences.append(f"The RNA alone cannot choose between close models. {more} could.")
    return " ".join(sentences)


def _tell_faults(assessment: Assessment) -> list[str]:
    """Each follows the model's name."""
    faults = []
    if erased := tell_erased(assessment.responses):
        faults.append(erased)
    if labels := assessment.weak_labels[:NAMED_LABELS]:
        faults.append(f"loses detail within {in_a_row(list(map(named, labels)))}")
    if not assessment.budgets:
        return faults

    budget = assessment.budgets[0]
    if (best := budget.best_depth) and best.beats_z:
        faults.append(f"is best read at {depth_in_words(best.depth)} ({percent(best.skill)})")
    if (head := budget.total("head")) and head.reading == "loses":
        faults.append(f"loses {with_range(head)} in its head")
    if (lead := budget.beyond_rna.get("embedding")) and not assessment.has_seen:
        faults.append(f"holds {in_points(lead)} more than we can read from RNA, so check that it saw no answers")
    return faults


def _tell_cautions(ranked: RankedSet) -> Iterator[str]:
    for model, assessment in ranked.in_order():
        if assessment.has_seen:
            yield f"{model} {seen_in_words(assessment.has_seen)} So a lead that it could owe to them does not count."
        if control := ranked.order.figures[model].first(name="negative_control"):
            yield f"{model} is ranked last, as a negative control. {control.note}"
    yield from ranked.setup.cautions
    if ranked.setup.is_halved:
        yield HALVED


def _tell_biology(setup: Setup) -> str:
    """Says what a figure is a share of."""
    targets = setup.kind.counted(len(setup.targets))
    if setup.kind.is_measured and len(setup.targets) <= NAMED_TARGETS:
        targets = ", ".join(setup.display_names[name] for name in setup.targets)
    return setup.kind.variation(f"{setup.cells:,} {both_groups(setup.groups)}", targets)


def _show_details(ranking: Ranking) -> Page:
    has_several_sets = len(ranking.sets) > 1
    page = section("By data set", table(*_tabulate_for_a_paper(ranking))) if has_several_sets else []
    for name, ranked in ranking.sets.items():
        if has_several_sets:
            page.append(Heading(name, 1))
        figures = {model: ranked.order.figures[model] for model in ranked.order.ranks}
        page += show_labels(ranked.setup.label_sizes, figures)
        page += show_responses({model: assessment.responses for model, assessment in ranked.in_order()})
        page += section("What a regression can read, and where the rest goes", _show_budgets(ranked))
        page += methods_section(ranked.setup, in_a_row(list(ranked.assessments)), ORDER)
    return page


def _show_budgets(ranked: RankedSet) -> Page:
    page: Page = []
    for model, assessment in ranked.in_order():
        if assessment.budgets:
            parts = assessment.budgets[0].cells.shares.where(step="")
            in_words = "; ".join(f"{PARTS[share.part].label} {with_range(share)}" for share in parts)
            page += [*paragraph(Bold(model), f" {in_words}"), show_bar(parts)]
    return [*page, show_legend(page)] if page else []


def _plot_ranking(ranking: Ranking) -> dict[str, Plot]:
    order, plots = ranking.order, {}
    if len(ranking.sets) > 1:
        plots["ranking_sets"] = _plot_sets(ranking)

    if mixing := _find_by_model(order, "batch_mixing"):
        cells = sum(ranked.setup.cells for ranked in ranking.sets.values())
        title = f"Biology against batch mixing, in {cells:,} cells"
        plots["ranking_plane"] = Plot(title, _draw_plane, mixing, _find_by_model(order, "shown"))

    by_title = {title: _find_by_model(order, name) for name, title in _title_figures().items()}
    panels = {title: {"": rows} for title, rows in by_title.items() if rows}
    plots["ranking_scores"] = Plot("Models in order", draw_intervals, panels, "%")

    if checkpoints := _find_checkpoints(list(order.figures)):
        skills = _find_by_model(order, "embedding", checkpoints)
        plots["ranking_curve"] = Plot("What the embedding holds, by checkpoint", _draw_curve, skills)
    return plots


def _plot_sets(ranking: Ranking) -> Plot:
    titles, models, panels = _title_figures(), list(ranking.order.ranks), {}
    for name, order in _list_orders(ranking).items():
        if name in ranking.sets:
            name += f" ({ranking.sets[name].setup.cells:,} cells)"
        series = {titles[figure]: _find_by_model(order, figure, models) for figure in ("shown", "batch_mixing")}
        panels[name] = {title: rows for title, rows in series.items() if rows}
    return Plot("Models by data set", draw_intervals, panels, "%")


def _find_checkpoints(models: list[str]) -> list[str]:
    """Finds the models whose names differ only in a number, in its order, if they are three or more."""
    numbered = {model: match for model in models if (match := re.fullmatch(r"(.*?)(\d+)(\D*)", model))}
    series: dict[tuple[str, str], list[str]] = {}
    for model in sorted(numbered, key=lambda model: int(numbered[model][2])):
        before, _, after = numbered[model].groups()
        series.setdefault((before, after), []).append(model)
    longest = max(series.values(), key=len, default=[])
    return longest if len(longest) >= 3 else []


def _draw_plane(figure: Any, mixing: dict[str, Figure], shown: dict[str, Figure]) -> None:
    figure.set_size_inches(6.5, 3.8)
    axes = figure.add_subplot(xlabel="batch mixing (% of chance)", ylabel="biology shown (% of the variation)")
    for number, model in enumerate(mixing):
        x, x_low, x_high = in_percent(mixing[model])
        y, y_low, y_high = in_percent(shown[model])
        axes.errorbar(
            x,
            y,
            xerr=[[x - x_low], [x_high - x]],
            yerr=[[y - y_low], [y_high - y]],
            ls="",
            elinewidth=1,
            label=f" {wrap_text(model, 24)}",  # the space keeps a name that starts with "_" in the legend
            color=COLOURS[number % len(COLOURS)],
            marker=MARKERS[number % len(MARKERS)],
            markersize=6,
        )
    axes.set_xlim(-3, 103)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), title="in order of rank")


def _draw_curve(figure: Any, skills: dict[str, Figure]) -> None:
    figure.set_size_inches(5.5, 3.2)
    steps = range(len(skills))
    values, lows, highs = zip(*map(in_percent, skills.values()), strict=True)
    axes = figure.add_subplot(ylabel="% of the variation")
    axes.set_xticks(steps, list(map(make_printable, skills)), rotation=30, ha="right", rotation_mode="anchor")
    axes.fill_between(steps, lows, highs, color=LINES["linear"]["color"], alpha=0.15, linewidth=0)
    axes.plot(steps, values, **LINES["linear"])
