"""The files of a diagnosis's report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..measure import budget
from .claims import measurements
from .claims.figures import charts
from .claims.published import reference_page
from .claims.tables import tables_page
from .claims.verdicts import claims_page, robustness_page
from .formats.blocks import Page
from .formats.charts import Chart
from .formats.drawing import drawn
from .formats.folders import write_report_files
from .formats.html import html_page
from .formats.markdown import markdown
from .formats.writing import csv_text
from .label_tables import LABEL_COLUMNS, RESPONSE_COLUMNS, response_rows
from .main_page import FIGURES_FOLDER, PAGES, main_page
from .pictures import answer_charts, panels_of

if TYPE_CHECKING:
    from .results import Results

DEPTH_COLUMNS = ("pair_set", "protein", "depth", "value", "low", "high", "shown", "shown_low", "shown_high")
MIXING_COLUMNS = ("pair_set", "depth", "value", "low", "high")


def write_report(results: "Results", folder: Path) -> None:
    """The few files that people read are at the top, and the rest in two folders."""
    of_tables = charts(results) if results.pairs else {}
    by_name = {"findings.json": results.record().text(), **_tables(results)}
    by_name |= {name: markdown(page, f"../{FIGURES_FOLDER}/") for name, page in _pages(results, of_tables).items()}
    files: dict[str, str | bytes] = {place: by_name[Path(place).name] for place in PAGES if Path(place).name in by_name}
    for name, picture in drawn(answer_charts(results) | of_tables).items():
        files |= {f"{FIGURES_FOLDER}/{name}.svg": picture.svg, f"{FIGURES_FOLDER}/{name}.png": picture.png.tobytes()}
    main = main_page(results, list(files))
    files["report.md"] = markdown(main, f"{FIGURES_FOLDER}/")
    files["report.html"] = html_page(results.setup.name, main, html_pictures(results))
    write_report_files(folder, "report", files)


def html_pictures(results: "Results") -> dict[str, str]:
    """The pictures of an HTML page."""
    panels: dict[str, Chart] = {}
    for name, chart in answer_charts(results).items():
        panels |= panels_of(name, chart) or {name: chart}
    return {name: picture.svg for name, picture in drawn(panels).items()}


def _tables(results: "Results") -> dict[str, str]:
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
        found["mixing.csv"] = csv_text(MIXING_COLUMNS, results.mixing_rows)
        found["depths.csv"] = csv_text(DEPTH_COLUMNS, results.depth_rows)
        found["by_label.csv"] = csv_text(LABEL_COLUMNS, results.label_rows)
        found["genes.csv"] = csv_text(budget.Gene._fields, results.gene_lines)
        found["budget.csv"] = csv_text(budget.COLUMNS, (row for one in results.budgets for row in one.rows))
    if results.responses:
        found["conditions.csv"] = csv_text(RESPONSE_COLUMNS, response_rows(results.setup.model, results.responses))
    if results.claims and not results.setup.is_of_an_atlas:
        found["measurements.csv"] = csv_text(measurements.COLUMNS, (line.row for line in results.measurements))
    return found


def _pages(results: "Results", figures: dict[str, Chart]) -> dict[str, Page]:
    pages, claims = {}, results.claims
    if claims:
        pages["claims.md"] = claims_page(results.setup, claims)
    if claims and claims.is_full and results.budgets and not results.setup.is_of_an_atlas:
        pages["robustness.md"] = robustness_page(results, claims)
    if results.pairs:
        pages["tables.md"] = tables_page(results, {name: chart.title for name, chart in figures.items()})
    if results.reference:
        pages["published.md"] = reference_page(results.reference, results.measurements)
    return pages
