"""Renders plots as SVG and PNG pictures, alone or with the page that shows them.

A `Plot` only says what to draw, so it can serve as the key of its picture in the cache. A run whose
pictures are all cached never imports matplotlib.
"""

import io
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import numpy as np

from ...engine.runner import Runner
from ...probes.arrays import Array
from .blocks import Heading, Image, Page
from .folders import write_report_files
from .html import render_html_page
from .markdown import render_markdown
from .text import make_printable

if TYPE_CHECKING:
    from .canvas import EditableFigure

P = ParamSpec("P")

TITLE_CHARACTERS_PER_INCH = 11


@dataclass(init=False)
class Plot:
    """A plot that is not drawn yet. Drawing it calls `draw(figure, *arguments, **keywords)`."""

    title: str
    draw: Callable[..., None]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def __init__(
        self,
        title: str,
        draw: Callable[Concatenate[Any, P], None],
        /,
        *arguments: P.args,
        **keywords: P.kwargs,
    ) -> None:
        self.title = title
        self.draw = draw
        self.arguments = arguments
        self.keywords = keywords

    def to_figure(self) -> "EditableFigure":
        """Draws the plot on a new matplotlib figure, which the user may edit and save."""
        from .canvas import open_blank_figure

        with open_blank_figure() as figure:
            self.draw_on(figure)
        return figure

    def draw_on(self, figure: Any) -> None:
        """Draws the plot on a blank figure. The title comes last, once the width is known."""
        self.draw(figure, *self.arguments, **self.keywords)
        if self.title:
            width = int(TITLE_CHARACTERS_PER_INCH * figure.get_figwidth())
            figure.suptitle(wrap_text(self.title, width), fontweight="bold")


@dataclass(frozen=True)
class Picture:
    """A plot that has been drawn, in the form that the cache stores."""

    svg: str
    png: Array  # the bytes of the file


def write_pages(
    folder: Path, stem: str, page: Page, plots: dict[str, Plot], tables: dict[str, str]
) -> None:
    """Writes a page as `<stem>.md` and `<stem>.html`, with its plots and tables beside it.

    `plots` and `tables` are keyed by the stems of their files, and each table is CSV text.
    """
    title = next(block.text for block in page if isinstance(block, Heading))

    files: dict[str, str | bytes] = {f"{name}.csv": table for name, table in tables.items()}
    files |= render_files(plots)
    files[f"{stem}.md"] = render_markdown(page)
    files[f"{stem}.html"] = render_html_page(title, page, render_svgs(plots))
    write_report_files(folder, stem, files)


def show_plots(plots: dict[str, Plot]) -> Page:
    """Gives an image block for each plot."""
    return [Image(plot.title, name) for name, plot in plots.items()]


def render_svgs(plots: dict[str, Plot]) -> dict[str, str]:
    """Renders each plot as SVG text, for an HTML page to embed."""
    return {name: picture.svg for name, picture in _render_plots(plots).items()}


def render_files(plots: dict[str, Plot]) -> dict[str, str | bytes]:
    """Renders each plot as an SVG file and a PNG file, and gives their contents by file name."""
    files: dict[str, str | bytes] = {}
    for name, picture in _render_plots(plots).items():
        files[f"{name}.svg"] = picture.svg
        files[f"{name}.png"] = picture.png.tobytes()
    return files


def _render_plots(plots: dict[str, Plot]) -> dict[str, Picture]:
    """Renders the plots through the cache, so that only new ones are drawn."""
    runner = Runner()
    calls = [runner.plan("Drawing figures", render_plot, plot) for plot in plots.values()]
    pictures = runner.map(calls)
    return dict(zip(plots, pictures, strict=True))


def render_plot(plot: Plot) -> Picture:
    """Draws a plot, and saves it in both formats."""
    from .canvas import open_blank_figure

    png = io.BytesIO()
    svg = io.StringIO()
    with open_blank_figure() as figure:
        plot.draw_on(figure)
        figure.freeze_layout()
        figure.savefig(png, format="png", dpi=150, pil_kwargs={"compress_level": 3})
        # Without a date, the same plot always gives the same file.
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Picture(svg.getvalue(), np.frombuffer(png.getvalue(), np.uint8))


def wrap_text(text: str, width: int) -> str:
    """Wraps a title or label to `width` characters, and cuts it short after three lines."""
    return textwrap.fill(make_printable(text), width, max_lines=3, placeholder="…")
