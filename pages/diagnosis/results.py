"""The result of `cellclaims.diagnose`, with its tables and the files of its report."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ...judge.findings import Diagnosis, Findings, RecordedFigure, record_budget
from ...measure.details import Columns
from ...measure.measurements import MEASUREMENT_COLUMNS
from ...study.errors import StudyError, quote_all
from ..claims.plots import plot_readouts
from ..claims.published import build_reference_page
from ..claims.tables import build_tables_page
from ..claims.verdicts import build_claims_page, build_robustness_page
from ..formats.blocks import Page
from ..formats.folders import write_report_files
from ..formats.html import render_html_fragment, render_html_page
from ..formats.markdown import render_markdown
from ..formats.pictures import Plot, render_files, render_svgs
from ..formats.text import render_plain_text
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
from .first_screen import show_first_screen
from .full_page import FIGURES_FOLDER, FILE_DESCRIPTIONS, show_full_page
from .plots import (
    plot_budget,
    plot_diagnosis,
    plot_for_html,
    plot_genes,
    plot_labels,
    show_diagnosis_plots,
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
        The table of figures, with a row for everything that was measured. The DataFrames below are
        views of it.
    budgets
        How each protein's variation divides into what is kept and where the rest goes, in each pair
        set. `overall` and `budget` have them as tables, and `diagnoses` in words.
    unjudged
        The columns that the study names and that were not judged in full, with the reasons.
    claims, measurements, pairs, reference
        The verdicts and the figures behind them; only a pytest run has these.
    """

    @property
    def overall(self) -> "DataFrame":
        """Gives the shares of the variation over all cells as fractions, as in overall.csv.

        Rows with a `step` divide the share of their part further.
        """
        return tabulate_overall(self.budgets).to_frame()

    @property
    def budget(self) -> "DataFrame":
        """Gives the shares among look-alike cells as fractions, as in budget.csv.

        Rows with a `depth` divide the encoder's share further.
        """
        return tabulate_lookalikes(self.budgets).to_frame()

    @property
    def mixing(self) -> "DataFrame":
        """Gives the confusion at each depth, as in mixing.csv.

        That is the share of a cell's neighbours that are of the other group.
        """
        return tabulate_confusion(self.figures).to_frame()

    @property
    def depths(self) -> "DataFrame":
        """Gives the figures of each depth, as in depths.csv.

        They say what can be read from that depth alone, and what its neighbours show.
        """
        return tabulate_depths(self.figures, self.setup).to_frame()

    @property
    def by_label(self) -> "DataFrame":
        """Gives the figures within each label, as in by_label.csv.

        They say how much of the label's own variation can be read, and is shown by neighbours.
        """
        return self._tabulate_labels().to_frame()

    @property
    def conditions(self) -> "DataFrame":
        """Gives the share of each label's response that is lost, as in conditions.csv."""
        return self._tabulate_responses().to_frame()

    @property
    def genes(self) -> "DataFrame":
        """Gives the genes that tell what the embedding does not, as in genes.csv.

        Each target's strongest gene comes first.
        """
        return tabulate_genes(self.details.genes, self.budgets).to_frame()

    @property
    def cells(self) -> "DataFrame":
        """Gives what is known of each cell, as in cells.csv.

        It is indexed by cell id, for ``adata.obs.join(results.cells)``.
        """
        return DataTable.from_columns(self.details.by_cell).to_frame().set_index("cell")

    @property
    def budget_pairs(self) -> Columns:
        """Gives the look-alike pairs behind `budget`, as the columns of budget_pairs.csv."""
        return self.details.pairs

    @property
    def refitted_head(self) -> Columns:
        """Gives a refitted head's predictions, as the columns of mended_head.csv.

        It has only the proteins that the model's own head loses, and is empty if there are none.
        """
        predictions = self.details.refitted_head
        losing_budgets = [budget for budget in self.budgets if budget.diagnosis in ("head", "both")]
        lost_proteins = {budget.protein for budget in losing_budgets}
        if lost_proteins.isdisjoint(predictions):
            return {}

        kept_names = lost_proteins | {"cell"}
        return {name: column for name, column in predictions.items() if name in kept_names}

    @property
    def diagnoses(self) -> list[Diagnosis]:
        """Gives the diagnosis of each protein in each pair set, and its explanation."""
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
        """Lists the labels in which the embedding shows less than PCA does, the worst first."""
        return self.assessment.weak_labels

    @property
    def cautions(self) -> list[str]:
        """Lists what a reader must know to trust the answer."""
        return list_cautions(self)

    @property
    def methods(self) -> str:
        """Gives a methods paragraph for a paper."""
        return describe_methods(self.setup)

    def record(self) -> Findings:
        """Gives the record that the gate compares, as in findings.json."""
        leak = self.final.first(name="has_seen")
        compared_figures = self.final.where(is_compared=True)
        is_full_run = bool(self.claims and self.claims.is_full)
        return Findings(
            study=self.setup.name,
            question=self.setup.question,
            cells=self.setup.cell_digests,
            has_seen=leak.note if leak else "",
            partial=not is_full_run,
            diagnoses=self.diagnoses,
            budgets=[record_budget(budget) for budget in self.asked_budgets],
            scores=[RecordedFigure.from_figure(figure) for figure in compared_figures],
            claims=self.claims.findings if self.claims else [],
            provenance=self.setup.provenance,
        )

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes the report into `folder`, which is made if need be.

        It stops before writing anything if it would replace a file of yours.
        """
        readout_plots = {}
        if self.pairs:
            readout_plots = plot_readouts(self.setup, self.measurements, self.pairs)

        files = self._render_linked_files(readout_plots)
        for name, picture in render_files(plot_diagnosis(self) | readout_plots).items():
            files[f"{FIGURES_FOLDER}/{name}"] = picture

        page = show_full_page(self, list(files))
        svgs = render_svgs(plot_for_html(self))
        files["report.md"] = render_markdown(page, image_prefix=f"{FIGURES_FOLDER}/")
        files["report.html"] = render_html_page(self.setup.title, page, svgs)
        write_report_files(Path(folder).expanduser(), "report", files)

    def plot(self, pair_set: str | None = None, *, genes: bool = False) -> "EditableFigure":
        """Plots an atlas's labels, or else the shares of each target's variation.

        With `genes`, it plots how much the genes that carry a loss give back. The plot is of the
        first pair set, unless another is named.
        """
        pair_set = pair_set or self.setup.pair_sets[0]
        if pair_set not in self.setup.pair_sets:
            known = quote_all(self.setup.pair_sets)
            raise StudyError(f"There is no {pair_set!r} under [pair_sets]. The study has {known}.")

        if genes:
            plot = plot_genes(self, pair_set)
        else:
            plot = plot_labels(self, pair_set) or plot_budget(self, pair_set)

        if not plot:
            reason = "no gene is named" if genes else "there is no answer"
            raise StudyError(f"There is nothing to draw: {reason}.")
        return plot.to_figure()

    def __repr__(self) -> str:
        return render_plain_text(show_first_screen(self))

    def _repr_html_(self) -> str:
        page = show_first_screen(self) + show_diagnosis_plots(self)
        return render_html_fragment(page, render_svgs(plot_for_html(self)))

    def _render_linked_files(self, readout_plots: dict[str, Plot]) -> dict[str, str | bytes]:
        """Renders the tables and pages that the main page links to, by their paths."""
        contents = {name: table.to_csv() for name, table in self._collect_tables().items()}
        for name, page in self._collect_detail_pages(readout_plots).items():
            contents[name] = render_markdown(page, image_prefix=f"../{FIGURES_FOLDER}/")
        contents["findings.json"] = self.record().to_json()

        files: dict[str, str | bytes] = {}
        for path in FILE_DESCRIPTIONS:
            name = Path(path).name
            if name in contents:
                files[path] = contents[name]
        return files

    def _collect_tables(self) -> dict[str, DataTable]:
        """Collects the tables that apply to this report, by the names of their files."""
        columns_by_file = {
            "budget_pairs.csv": self.budget_pairs,
            "cells.csv": self.details.by_cell,
            "mended_head.csv": self.refitted_head,
            "pairs.csv": self.pairs,
        }
        tables = {}
        for name, columns in columns_by_file.items():
            if columns:
                tables[name] = DataTable.from_columns(columns)

        if self.budgets:
            tables["overall.csv"] = tabulate_overall(self.budgets)
            tables["budget.csv"] = tabulate_lookalikes(self.budgets)
            tables["mixing.csv"] = tabulate_confusion(self.figures)
            tables["depths.csv"] = tabulate_depths(self.figures, self.setup)
            tables["by_label.csv"] = self._tabulate_labels()
            tables["genes.csv"] = tabulate_genes(self.details.genes, self.budgets)
        if self.assessment.responses:
            tables["conditions.csv"] = self._tabulate_responses()
        if self.claims and (self.measurements or self.budget_pairs):
            rows = [measurement.row for measurement in self.measurements]
            tables["measurements.csv"] = DataTable(MEASUREMENT_COLUMNS, rows)
        return tables

    def _tabulate_labels(self) -> DataTable:
        by_model = {self.setup.model: self.select_depth(self.setup.z)}
        return tabulate_labels(by_model, self.setup.label_sizes)

    def _tabulate_responses(self) -> DataTable:
        return tabulate_responses({self.setup.model: self.assessment.responses})

    def _collect_detail_pages(self, readout_plots: dict[str, Plot]) -> dict[str, Page]:
        """Collects the pages that a pytest run adds, by the names of their files."""
        run = self.claims
        pages = {}
        if run:
            pages["claims.md"] = build_claims_page(self.setup, run)
        if run and run.is_full and self.budget_pairs:
            pages["robustness.md"] = build_robustness_page(
                self.setup, run, self.budgets, self.measurements
            )
        if self.pairs:
            pages["tables.md"] = build_tables_page(self.setup, self.measurements, readout_plots)
        if self.reference:
            pages["published.md"] = build_reference_page(self.reference, self.measurements)
        return pages
