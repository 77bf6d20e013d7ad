"""What `cellclaims.diagnose` returns, and the files of its report."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ...judge.findings import Diagnosis, Findings, RecordedFigure, record_budget
from ...measure.details import Columns
from ...measure.measurements import MEASUREMENT_COLUMNS
from ...study.errors import StudyError, quote_all
from ..claims.plots import plot_readouts
from ..claims.published import reference_page
from ..claims.tables import tables_page
from ..claims.verdicts import claims_page, robustness_page
from ..formats.blocks import Page
from ..formats.folders import write_report_files
from ..formats.html import html_fragment, html_page
from ..formats.markdown import markdown
from ..formats.pictures import Plot, render_files, render_svgs
from ..formats.text import plain_text
from ..methods import describe_methods
from ..sentences import describe_budget
from ..tables import (
    DataTable,
    tabulate_confusion,
    tabulate_depths,
    tabulate_genes,
    tabulate_labels,
    tabulate_lookalikes,
    tabulate_overall,
    tabulate_responses,
)
from .cautions import list_cautions
from .first_screen import first_screen
from .full_page import FIGURES_FOLDER, PAGES, main_page
from .plots import (
    plot_answer,
    plot_budget,
    plot_for_html,
    plot_genes,
    plot_labels,
    show_answer_plots,
)
from .report import Report

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..formats.canvas import EditableFigure


class Results(Report):
    """What `cellclaims.diagnose` returns. After a pytest run, it also has what the claims found.

    Attributes
    ----------
    setup
        What was studied, and every choice made about the data.
    figures
        The table of figures, with a row for everything that was measured. The DataFrames below are views of it.
    budgets
        One for each protein and pair set. `overall` and `budget` have them as tables, and `diagnoses` in words.
    unjudged
        The columns that the study names and that were not judged in full, with the reasons.
    claims, measurements, pairs, reference
        The verdicts and the figures behind them; only a pytest run has these.
    """

    @property
    def overall(self) -> "DataFrame":
        """As overall.csv: the shares over all cells, as fractions. Rows with a `step` divide their part's."""
        return tabulate_overall(self.budgets).to_frame()

    @property
    def budget(self) -> "DataFrame":
        """As budget.csv: the shares among look-alikes, as fractions. Rows with a `depth` divide the encoder's."""
        return tabulate_lookalikes(self.budgets).to_frame()

    @property
    def mixing(self) -> "DataFrame":
        """As mixing.csv: the confusion, or share of a cell's neighbours that are of the other group."""
        return tabulate_confusion(self.figures).to_frame()

    @property
    def depths(self) -> "DataFrame":
        """As depths.csv: what can be read from each depth alone, and what its neighbours show."""
        return tabulate_depths(self.figures, self.setup).to_frame()

    @property
    def by_label(self) -> "DataFrame":
        """As by_label.csv: how much of each label's own variation can be read, and is shown by neighbours."""
        return self._tabulate_labels().to_frame()

    @property
    def conditions(self) -> "DataFrame":
        """As conditions.csv: the share of each label's response that is lost."""
        return self._tabulate_responses().to_frame()

    @property
    def genes(self) -> "DataFrame":
        """As genes.csv: the genes that tell what the embedding does not, the strongest first."""
        return tabulate_genes(self.particulars.genes, self.budgets).to_frame()

    @property
    def cells(self) -> "DataFrame":
        """As cells.csv, by cell id: ``adata.obs.join(results.cells)``."""
        return DataTable.from_columns(self.particulars.by_cell).to_frame().set_index("cell")

    @property
    def budget_pairs(self) -> Columns:
        """The columns of budget_pairs.csv: the look-alike pairs behind `budget`."""
        return self.particulars.pairs

    @property
    def mended_head(self) -> Columns:
        """The columns of mended_head.csv: a refitted head's predictions of the proteins that the model's own loses."""
        losing = {budget.protein for budget in self.budgets if budget.diagnosis in ("head", "both")}
        columns = self.particulars.refitted_head
        if not losing & columns.keys():
            return {}
        return {
            name: column for name, column in columns.items() if name == "cell" or name in losing
        }

    @property
    def diagnoses(self) -> list[Diagnosis]:
        """For each protein and pair set, the diagnosis and its sentences."""
        return [
            Diagnosis(
                protein=budget.protein,
                pair_set=budget.pair_set,
                diagnosis=budget.diagnosis,
                detail=describe_budget(budget, self.setup),
            )
            for budget in self.asked_budgets
        ]

    @property
    def weak_labels(self) -> list[str]:
        """The labels in which the embedding shows less than the RNA's own components, the worst first."""
        return self.assessment.weak_labels

    @property
    def cautions(self) -> list[str]:
        """What a reader must know to trust the answer."""
        return list_cautions(self)

    @property
    def methods(self) -> str:
        """A paragraph for a paper."""
        return describe_methods(self.setup)

    def record(self) -> Findings:
        """As in findings.json."""
        seen = self.final.first(name="has_seen")
        return Findings(
            study=self.setup.name,
            question=self.setup.question,
            cells=self.setup.cell_digests,
            has_seen=seen.note if seen else "",
            partial=not (self.claims and self.claims.is_full),
            diagnoses=self.diagnoses,
            budgets=list(map(record_budget, self.asked_budgets)),
            scores=list(map(RecordedFigure.from_figure, self.final.where(is_compared=True))),
            claims=self.claims.findings if self.claims else [],
            provenance=self.setup.provenance,
        )

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes the report into `folder`, which is made if need be. It stops if it would replace a file of yours."""
        readout_plots = (
            plot_readouts(self.setup, self.measurements, self.pairs) if self.pairs else {}
        )
        contents = {name: table.to_csv() for name, table in self._list_tables().items()}
        for name, page in self._list_detail_pages(readout_plots).items():
            contents[name] = markdown(page, f"../{FIGURES_FOLDER}/")
        contents["findings.json"] = self.record().text()

        # The few files that people read are at the top, and the rest in two folders.
        files: dict[str, str | bytes] = {}
        for place in PAGES:
            if Path(place).name in contents:
                files[place] = contents[Path(place).name]
        for name, picture in render_files(plot_answer(self) | readout_plots).items():
            files[f"{FIGURES_FOLDER}/{name}"] = picture

        page = main_page(self, list(files))
        files["report.md"] = markdown(page, f"{FIGURES_FOLDER}/")
        files["report.html"] = html_page(self.setup.name, page, render_svgs(plot_for_html(self)))
        write_report_files(Path(folder).expanduser(), "report", files)

    def plot(self, pair_set: str | None = None, *, genes: bool = False) -> "EditableFigure":
        """The shares, an atlas's labels, or what the `genes` give back; of the first pair set unless one is named."""
        pair_set = pair_set or self.setup.pair_sets[0]
        if pair_set not in self.setup.pair_sets:
            known = quote_all(self.setup.pair_sets)
            raise StudyError(f"There is no {pair_set!r} under [pair_sets]. The study has {known}.")
        plot = (
            plot_genes(self, pair_set)
            if genes
            else plot_labels(self, pair_set) or plot_budget(self, pair_set)
        )
        if not plot:
            raise StudyError(
                f"There is nothing to draw: {'no gene is named' if genes else 'there is no answer'}."
            )
        return plot.to_figure()

    def __repr__(self) -> str:
        return plain_text(first_screen(self))

    def _repr_html_(self) -> str:
        return html_fragment(
            first_screen(self) + show_answer_plots(self), render_svgs(plot_for_html(self))
        )

    def _tabulate_labels(self) -> DataTable:
        return tabulate_labels({self.setup.model: self.at(self.setup.z)}, self.setup.label_sizes)

    def _tabulate_responses(self) -> DataTable:
        return tabulate_responses({self.setup.model: self.assessment.responses})

    def _list_tables(self) -> dict[str, DataTable]:
        by_columns = {
            "budget_pairs.csv": self.budget_pairs,
            "cells.csv": self.particulars.by_cell,
            "mended_head.csv": self.mended_head,
            "pairs.csv": self.pairs,
        }
        tables = {
            name: DataTable.from_columns(columns) for name, columns in by_columns.items() if columns
        }
        if self.budgets:
            tables["overall.csv"] = tabulate_overall(self.budgets)
            tables["budget.csv"] = tabulate_lookalikes(self.budgets)
            tables["mixing.csv"] = tabulate_confusion(self.figures)
            tables["depths.csv"] = tabulate_depths(self.figures, self.setup)
            tables["by_label.csv"] = self._tabulate_labels()
            tables["genes.csv"] = tabulate_genes(self.particulars.genes, self.budgets)
        if self.assessment.responses:
            tables["conditions.csv"] = self._tabulate_responses()
        if self.claims and (self.measurements or self.budget_pairs):
            tables["measurements.csv"] = DataTable(
                MEASUREMENT_COLUMNS, [line.row for line in self.measurements]
            )
        return tables

    def _list_detail_pages(self, readout_plots: dict[str, Plot]) -> dict[str, Page]:
        pages, claims = {}, self.claims
        if claims:
            pages["claims.md"] = claims_page(self.setup, claims)
        if claims and claims.is_full and self.budget_pairs:
            pages["robustness.md"] = robustness_page(
                self.setup, claims, self.budgets, self.measurements
            )
        if self.pairs:
            pages["tables.md"] = tables_page(self.setup, self.measurements, readout_plots)
        if self.reference:
            pages["published.md"] = reference_page(self.reference, self.measurements)
        return pages
