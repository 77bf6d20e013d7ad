"""The tables of each result. Each is both a CSV file and a DataFrame.

All are views of the table of figures, in which each measured number is a row. A figure takes three
columns here: its value, and the low and high ends of its interval. A missing figure is NaN.
"""

from collections.abc import Iterable, Sequence
from itertools import product, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from ..judge.ranking import Order
from ..judge.scan import ScannedLoss
from ..judge.shares import Budget
from ..measure.catalogue import FIGURES, list_neighbour_figures
from ..measure.details import Columns, Gene
from ..measure.figures import READABLE, Figure, Figures, get_value_and_interval
from ..measure.provenance.setup import Setup
from .formats.writing import render_csv

if TYPE_CHECKING:
    from pandas import DataFrame

BOUND_COLUMNS = ("value", "low", "high")


class DataTable(NamedTuple):
    """A table as plain rows, so that a report can be written without importing pandas."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    @classmethod
    def from_columns(cls, columns: Columns) -> "DataTable":
        rows = list(zip(*columns.values(), strict=True))
        return cls(list(columns), rows)

    def to_frame(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=pd.Index(self.columns))

    def to_csv(self) -> str:
        return render_csv(self.columns, self.rows)


def tabulate_overall(budgets: list[Budget]) -> DataTable:
    """Tabulates where each target's variation goes over all cells, for overall.csv."""
    rows = []
    for budget in budgets:
        for share in budget.cells.shares:
            rows.append(_make_share_row(budget, share))

    columns = ("pair_set", "protein", "part", "step", *BOUND_COLUMNS, "reading")
    return DataTable(columns, rows)


def tabulate_lookalikes(budgets: list[Budget]) -> DataTable:
    """Tabulates where each target's variation goes among look-alike cells, for budget.csv.

    The head's steps are left out. Only the encoder's remain, so their column is called "depth".
    """
    rows = []
    for budget in budgets:
        for share in budget.pairs.shares:
            is_step_of_head = share.part == "head" and share.step
            if not is_step_of_head:
                rows.append(_make_share_row(budget, share))

    columns = ("pair_set", "protein", "part", "depth", *BOUND_COLUMNS, "reading")
    return DataTable(columns, rows)


def _make_share_row(budget: Budget, share: Figure) -> tuple[object, ...]:
    return (
        budget.pair_set,
        budget.protein,
        share.part,
        share.step,
        *get_value_and_interval(share),
        share.reading,
    )


def tabulate_confusion(figures: Figures) -> DataTable:
    """Tabulates how often neighbours are of another type at each depth, for mixing.csv."""
    rows = []
    for confusion in figures.where(name="mixing"):
        rows.append((confusion.pair_set, confusion.depth, *get_value_and_interval(confusion)))
    return DataTable(("pair_set", "depth", *BOUND_COLUMNS), rows)


def tabulate_depths(figures: Figures, setup: Setup) -> DataTable:
    """Tabulates what a regression reads and what neighbours show at each depth, for depths.csv."""
    by_set_and_depth = figures.group_by("pair_set", "depth")

    rows = []
    for pair_set, protein, depth in product(setup.pair_sets, setup.proteins, setup.depths):
        at_depth = by_set_and_depth.get((pair_set, depth), Figures())
        readable = at_depth.find(READABLE, protein)
        if readable:
            shown = at_depth.find("shown", protein)
            rows.append(
                (
                    pair_set,
                    protein,
                    depth,
                    *get_value_and_interval(readable),
                    *get_value_and_interval(shown),
                )
            )

    columns = ("pair_set", "protein", "depth", *BOUND_COLUMNS, *_name_bound_columns(["shown"]))
    return DataTable(columns, rows)


def tabulate_labels(by_model: dict[str, Figures], label_sizes: dict[str, int]) -> DataTable:
    """Tabulates each model's figures within each label, for by_label.csv.

    `by_model` has the figures of each model's final embedding.
    """
    names = [name for name, kind in FIGURES.items() if kind.is_in_label_table]

    rows = []
    for model, figures in by_model.items():
        for label, size in label_sizes.items():
            transfer = figures.find("label_transfer", label=label)
            taken_for = transfer.note if transfer else ""
            rows.append((model, label, size, *_list_bounds(figures, names, label), taken_for))

    columns = ("model", "label", "cells", *_name_bound_columns(names), "taken_for")
    return DataTable(columns, rows)


def tabulate_responses(by_model: dict[str, Figures]) -> DataTable:
    """Tabulates the share of each response to a condition that is lost, for conditions.csv."""
    rows = []
    for model, losses in by_model.items():
        for loss in losses:
            genes = loss.note
            rows.append(
                (
                    model,
                    loss.label,
                    *get_value_and_interval(loss),
                    loss.reading,
                    genes,
                    loss.condition,
                )
            )

    columns = ("model", "label", *BOUND_COLUMNS, "reading", "genes", "condition")
    return DataTable(columns, rows)


def tabulate_genes(genes: list[Gene], budgets: list[Budget]) -> DataTable:
    """Tabulates the genes that tell what the embedding does not, for genes.csv.

    "gives_back" is the share of the variation that a gene recovers together with those above it.
    That is measured only for each target's first genes.
    """
    # The gain's columns go before a gene's last two fields, which are about the model's tokens.
    cut = len(Gene._fields) - 2

    rows = []
    for budget in budgets:
        budget_genes = select_genes(genes, budget)
        gains = budget.cells.given_back[: len(budget_genes)]
        for gene, gain in zip_longest(budget_genes, gains):
            rows.append((*gene[:cut], *get_value_and_interval(gain), *gene[cut:]))

    columns = (*Gene._fields[:cut], "gives_back", "low", "high", *Gene._fields[cut:])
    return DataTable(columns, rows)


def select_genes(genes: list[Gene], budget: Budget) -> list[Gene]:
    """Selects the genes that were found for a budget's target, in its pair set."""
    key = (budget.pair_set, budget.protein)
    return [gene for gene in genes if (gene.pair_set, gene.protein) == key]


def tabulate_ranks(order: Order) -> DataTable:
    """Tabulates each model's rank and figures, for ranking.csv.

    "skill" is what a regression reads from the embedding. "gap" and "shown_gap" are the paired
    differences by which the first model leads this one, in skill and in biology shown.
    """
    names = list_neighbour_figures()

    rows = []
    for model, rank in order.ranks.items():
        figures = order.figures[model]
        gaps = order.gaps.where(versus=model)
        skill = get_value_and_interval(figures.find(READABLE))
        skill_gap = get_value_and_interval(gaps.first(name=READABLE))
        shown_gap = get_value_and_interval(gaps.first(name="shown"))
        rows.append((model, rank, *skill, *skill_gap, *_list_bounds(figures, names), *shown_gap))

    figure_columns = _name_bound_columns(["gap", *names, "shown_gap"])
    return DataTable(("model", "rank", "skill", "low", "high", *figure_columns), rows)


def tabulate_changes(changes: Figures) -> DataTable:
    """Tabulates the paired differences between an old and a new model."""
    rows = []
    for change in changes:
        subject = (change.pair_set, change.target, change.name)
        old = change.baseline
        new = change.baseline + change.value
        rows.append(
            (*subject, old, new, *get_value_and_interval(change), change.reading, change.label)
        )

    subject_columns = ("pair_set", "protein", "figure")
    columns = (*subject_columns, "old", "new", "change", "low", "high", "verdict", "label")
    return DataTable(columns, rows)


def tabulate_scan(scanned: list[ScannedLoss]) -> DataTable:
    """Tabulates every loss that a scan tested, for scan.csv."""
    rows = []
    for loss, in_pca, is_blind_spot in scanned:
        subject = (loss.label, loss.versus, loss.target, loss.count, loss.part)
        genes = loss.note
        pca_reading = in_pca.reading if in_pca else ""
        rows.append(
            (
                *subject,
                *get_value_and_interval(loss),
                loss.reading,
                genes,
                pca_reading,
                is_blind_spot,
            )
        )

    subject_columns = ("first", "second", "protein", "pairs", "part")
    columns = (*subject_columns, *BOUND_COLUMNS, "reading", "genes", "in_pca", "is_blind_spot")
    return DataTable(columns, rows)


def stack_datasets(tables: dict[str, DataTable], is_name_first: bool = False) -> DataTable:
    """Stacks the data sets' tables, with each set's name in a last or a first column, "dataset"."""
    rows = []
    for dataset, table in tables.items():
        if is_name_first:
            rows += [(dataset, *row) for row in table.rows]
        else:
            rows += [(*row, dataset) for row in table.rows]

    first_table = next(iter(tables.values()))
    if is_name_first:
        return DataTable(("dataset", *first_table.columns), rows)
    return DataTable((*first_table.columns, "dataset"), rows)


def _name_bound_columns(names: Iterable[str]) -> list[str]:
    """Names the three columns of each figure, as in "shown", "shown_low" and "shown_high"."""
    columns = []
    for name in names:
        stem = "skill" if name == READABLE else name
        columns += [stem, f"{stem}_low", f"{stem}_high"]
    return columns


def _list_bounds(figures: Figures, names: Iterable[str], label: str = "") -> list[float]:
    """Lists the numbers that go under `_name_bound_columns(names)`."""
    numbers: list[float] = []
    for name in names:
        numbers += get_value_and_interval(figures.find(name, label=label))
    return numbers
