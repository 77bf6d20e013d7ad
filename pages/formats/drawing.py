"""Charts as pictures, alone or on a page. Pictures are cached, so that a warm run need not load matplotlib."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...engine.jobs import Job, gather
from ...probes.arrays import Array
from .blocks import Heading, Page
from .charts import Chart
from .folders import write_report_files
from .html import html_fragment, html_page
from .markdown import markdown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Picture:
    svg: str
    png: Array  # its bytes


def drawn(charts: dict[str, Chart]) -> dict[str, Picture]:
    jobs = {name: Job("Drawing figures", draw, chart) for name, chart in charts.items()}
    gather(jobs.values())
    return {name: job.result for name, job in jobs.items()}


def draw(chart: Chart) -> Picture:
    from .plots import svg_and_png

    svg, png = svg_and_png(chart)
    return Picture(svg, np.frombuffer(png, np.uint8))


def figure_of(chart: Chart) -> "Figure":
    from .plots import plot

    return plot(chart)


def write_pages(folder: Path, stem: str, page: Page, charts: dict[str, Chart], tables: dict[str, str]) -> None:
    """Writes a page as `<stem>.md` and `<stem>.html`, with its charts and tables beside it."""
    pictures, title = drawn(charts), next(block.text for block in page if isinstance(block, Heading))
    files: dict[str, str | bytes] = {f"{name}.csv": table for name, table in tables.items()}
    for name, picture in pictures.items():
        files |= {f"{name}.svg": picture.svg, f"{name}.png": picture.png.tobytes()}
    files |= {f"{stem}.md": markdown(page), f"{stem}.html": html_page(title, page, _inline(pictures))}
    write_report_files(folder, stem, files)


def as_fragment(page: Page, charts: dict[str, Chart]) -> str:
    return html_fragment(page, _inline(drawn(charts)))


def _inline(pictures: dict[str, Picture]) -> dict[str, str]:
    return {name: picture.svg for name, picture in pictures.items()}
