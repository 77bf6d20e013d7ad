"""The tables of each result, as views of its figures. Each is a CSV file and a DataFrame."""

from collections.abc import Iterable, Sequence
from itertools import product, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from ..judge.ranking import Order
from ..judge.scan import ScannedLoss
from ..judge.shares import Budget
from ..measure.catalogue import FIGURES, list_neighbour_figures
from ..measure.details import Columns, Gene
from ..measure.figures import READABLE, Figures, bounds
from ..measure.provenance.setup import Setup
from .formats.writing import csv_text

if TYPE_CHECKING:
    from pandas import DataFrame

BOUNDS = ("value", "low", "high")


class DataTable(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    @classmethod
    def from_columns(cls, columns: Columns) -> "DataTable":
        return cls(list(columns), list(zip(*columns.values(), strict=True)))

    def to_frame(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=pd.Index(self.columns))

    def to_csv(self) -> str:
        return csv_text(self.columns, self.rows)


def _name_bounds(names: Iterable[str]) -> list[str]:
    """Names the three columns of each figure, as in "shown", "shown_low" and "shown_high"."""
    names = ["skill" if name == READABLE else name for name in names]
    return [name + end for name, end in product(names, ("", "_low", "_high"))]


def _list_bounds(figures: Figures, names: Iterable[str], label: str = "") -> list[float]:
    return [number for name in names for number in bounds(figures.find(name, label=label))]


def tabulate_overall(budgets: list[Budget]) -> DataTable:
    rows = []
    for budget in budgets:
        for share in budget.cells.shares:
            rows.append(
                (
                    budget.pair_set,
                    budget.protein,
                    share.part,
                    share.step,
                    *bounds(share),
                    share.reading,
                )
            )
    return DataTable(("pair_set", "protein", "part", "step", *BOUNDS, "reading"), rows)


def tabulate_lookalikes(budgets: list[Budget]) -> DataTable:
    """Its only steps are the encoder's, which are depths."""
    rows = []
    for budget in budgets:
        for share in budget.pairs.shares:
            if not (share.part == "head" and share.step):
                rows.append(
                    (
                        budget.pair_set,
                        budget.protein,
                        share.part,
                        share.step,
                        *bounds(share),
                        share.reading,
                    )
                )
    return DataTable(("pair_set", "protein", "part", "depth", *BOUNDS, "reading"), rows)


def tabulate_confusion(figures: Figures) -> DataTable:
    rows = [(row.pair_set, row.depth, *bounds(row)) for row in figures.where(name="mixing")]
    return DataTable(("pair_set", "depth", *BOUNDS), rows)


def tabulate_depths(figures: Figures, setup: Setup) -> DataTable:
    by_place, rows = figures.group_by("pair_set", "depth"), []
    for pair_set, protein, depth in product(setup.pair_sets, setup.proteins, setup.depths):
        at_depth = by_place.get((pair_set, depth), Figures())
        if read := at_depth.find(READABLE, protein):
            rows.append(
                (pair_set, protein, depth, *bounds(read), *bounds(at_depth.find("shown", protein)))
            )
    return DataTable(("pair_set", "protein", "depth", *BOUNDS, *_name_bounds(["shown"])), rows)


def tabulate_labels(by_model: dict[str, Figures], label_sizes: dict[str, int]) -> DataTable:
    """Each model is given with its figures at z."""
    names = [name for name, kind in FIGURES.items() if kind.is_in_label_table]
    rows = []
    for (model, figures), (label, cells) in product(by_model.items(), label_sizes.items()):
        transfer = figures.find("label_transfer", label=label)
        taken_for = transfer.note if transfer else ""
        rows.append((model, label, cells, *_list_bounds(figures, names, label), taken_for))
    return DataTable(("model", "label", "cells", *_name_bounds(names), "taken_for"), rows)


def tabulate_responses(by_model: dict[str, Figures]) -> DataTable:
    rows = []
    for model, responses in by_model.items():
        rows += [
            (model, loss.label, *bounds(loss), loss.reading, loss.note, loss.condition)
            for loss in responses
        ]
    return DataTable(("model", "label", *BOUNDS, "reading", "genes", "condition"), rows)


def tabulate_genes(genes: list[Gene], budgets: list[Budget]) -> DataTable:
    """A gene `gives_back` so much together with those above it. That is measured only for the first genes."""
    rows = []
    for budget in budgets:
        its_genes = [
            gene
            for gene in genes
            if (gene.pair_set, gene.protein) == (budget.pair_set, budget.protein)
        ]
        for gene, gain in zip_longest(its_genes, budget.cells.given_back[: len(its_genes)]):
            rows.append((*gene[:-2], *bounds(gain), *gene[-2:]))
    return DataTable((*Gene._fields[:-2], "gives_back", "low", "high", *Gene._fields[-2:]), rows)


def tabulate_ranks(order: Order) -> DataTable:
    names, rows = list_neighbour_figures(), []
    for model, rank in order.ranks.items():
        figures, gaps = order.figures[model], order.gaps.where(versus=model)
        skill = *bounds(figures.find(READABLE)), *bounds(gaps.first(name=READABLE))
        rows.append(
            (model, rank, *skill, *_list_bounds(figures, names), *bounds(gaps.first(name="shown")))
        )
    columns = ("model", "rank", "skill", "low", "high", *_name_bounds(["gap", *names, "shown_gap"]))
    return DataTable(columns, rows)


def tabulate_changes(changes: Figures) -> DataTable:
    rows = []
    for row in changes:
        old, new = row.baseline, row.baseline + row.value
        rows.append(
            (row.pair_set, row.target, row.name, old, new, *bounds(row), row.reading, row.label)
        )
    columns = (
        "pair_set",
        "protein",
        "figure",
        "old",
        "new",
        "change",
        "low",
        "high",
        "verdict",
        "label",
    )
    return DataTable(columns, rows)


def tabulate_scan(scanned: list[ScannedLoss]) -> DataTable:
    rows = []
    for loss, in_pca, is_blind_spot in scanned:
        about = loss.label, loss.versus, loss.target, loss.count, loss.part
        rows.append(
            (
                *about,
                *bounds(loss),
                loss.reading,
                loss.note,
                in_pca.reading if in_pca else "",
                is_blind_spot,
            )
        )
    columns = (
        "first",
        "second",
        "protein",
        "pairs",
        "part",
        *BOUNDS,
        "reading",
        "genes",
        "in_pca",
        "is_blind_spot",
    )
    return DataTable(columns, rows)


def stack_datasets(tables: dict[str, DataTable], names_first: bool = False) -> DataTable:
    """Joins the data sets' tables, with a column "dataset" at the end or at the start."""
    columns = next(iter(tables.values())).columns
    if names_first:
        return DataTable(
            ("dataset", *columns),
            [(name, *row) for name, table in tables.items() for row in table.rows],
        )
    return DataTable(
        (*columns, "dataset"),
        [(*row, name) for name, table in tables.items() for row in table.rows],
    )
