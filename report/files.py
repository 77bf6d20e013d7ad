"""The report folder. Only files of our own names are ever removed."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..results import budget, measurements
from ..results.answer import Answer
from ..study.errors import StudyError, listed
from .blocks import Page
from .charts import Chart
from .drawing import drawn, figure_of
from .figures import charts
from .first_screen import answer_charts, first_screen, next_steps, panels_of, pictures
from .html import html_fragment, html_page
from .interval_charts import budget_chart, genes_chart
from .main_page import PAGES, main_page
from .markdown import markdown
from .reference import reference_page
from .tables import tables_page
from .text import plain_text
from .verdicts import claims_page, robustness_page
from .writing import csv_text, write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(Answer):
    """What `cellclaims.diagnose` returns: an `Answer` that can show and write itself."""

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes the report into `folder`, which is made if need be. Files of other names are left alone."""
        write_report(self, Path(folder).expanduser())

    def plot(self, pair_set: str | None = None, *, genes: bool = False) -> "Figure":
        """The shares with their intervals, or what the `genes` give back; of the first pair set unless one is named."""
        pair_set = pair_set or self.setup.pair_sets[0]
        if pair_set not in self.setup.pair_sets:
            raise StudyError(f"There is no pair set {pair_set!r}. The study has {listed(self.setup.pair_sets)}.")
        chart = (genes_chart if genes else budget_chart)(self, pair_set)
        if not chart:
            raise StudyError(f"There is nothing to draw: {'no gene is named' if genes else 'there is no answer'}.")
        return figure_of(chart)

    def __repr__(self) -> str:
        return plain_text(first_screen(self) + next_steps(self))

    def _repr_html_(self) -> str:
        return html_fragment(first_screen(self) + pictures(self) + next_steps(self), _panels(self))


def write_report(results: Answer, folder: Path) -> None:
    of_tables = charts(results) if results.pairs else {}
    files: dict[str, str | bytes] = {"findings.json": results.record().text(), **_tables(results)}
    files |= {name: markdown(page) for name, page in _pages(results, of_tables).items()}
    for name, picture in drawn(answer_charts(results) | of_tables).items():
        files |= {f"{name}.svg": picture.svg, f"{name}.png": picture.png.tobytes()}
    main = main_page(results, list(files))
    files |= {"report.md": markdown(main), "report.html": html_page(results.setup.name, main, _panels(results))}
    for name, content in files.items():
        write_file(folder / name, content)
    for path in [*folder.glob("figure_*.svg"), *folder.glob("figure_*.png"), *map(folder.joinpath, PAGES)]:
        if path.name not in files:
            path.unlink(missing_ok=True)


def _panels(results: Answer) -> dict[str, str]:
    """The pictures of an HTML page."""
    panels: dict[str, Chart] = {}
    for name, chart in answer_charts(results).items():
        panels |= panels_of(name, chart) or {name: chart}
    return {name: picture.svg for name, picture in drawn(panels).items()}


def _tables(results: Answer) -> dict[str, str]:
    by_columns: dict[str, dict[str, list[Any]]] = {
        "budget_pairs.csv": results.budget_pairs,
        "cells.csv": results.by_cell,
        "mended_head.csv": results.mended_head,
        "pairs.csv": results.pairs,
    }
    found = {name: csv_text(list(of), zip(*of.values(), strict=True)) for name, of in by_columns.items() if of}
    if results.budgets:
        overall = (row for one in results.budgets for row in one.overall_rows)
        found["overall.csv"] = csv_text(budget.OVERALL_COLUMNS, overall)
        found["mixing.csv"] = csv_text(budget.MixingShare._fields, results.mixing_shares)
        found["genes.csv"] = csv_text(budget.Gene._fields, results.gene_lines)
        found["budget.csv"] = csv_text(budget.COLUMNS, (row for one in results.budgets for row in one.rows))
    if results.claims:
        found["measurements.csv"] = csv_text(measurements.COLUMNS, (line.row for line in results.measurements))
    return found


def _pages(results: Answer, figures: dict[str, Chart]) -> dict[str, Page]:
    pages, claims = {}, results.claims
    if claims:
        pages["claims.md"] = claims_page(results.setup, claims)
    if claims and claims.is_full and results.budgets:
        pages["robustness.md"] = robustness_page(results, claims)
    if results.pairs:
        pages["tables.md"] = tables_page(results, {name: chart.title for name, chart in figures.items()})
    if results.reference:
        pages["published.md"] = reference_page(results.reference, results.measurements)
    return pages
