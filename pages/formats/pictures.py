"""Plots as pictures, alone or on a page. Pictures are cached, so that a warm run need not load matplotlib."""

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
from .html import html_page
from .markdown import markdown

if TYPE_CHECKING:
    from .canvas import EditableFigure

P = ParamSpec("P")


@dataclass(init=False)
class Plot:
    """A function that draws on a matplotlib figure, with the arguments that follow the figure."""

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
        self.title, self.draw, self.arguments, self.keywords = title, draw, arguments, keywords

    def to_figure(self) -> "EditableFigure":
        from .canvas import blank_figure

        with blank_figure() as figure:
            self.draw_on(figure)
        return figure

    def draw_on(self, figure: Any) -> None:
        self.draw(figure, *self.arguments, **self.keywords)
        if self.title:
            figure.suptitle(
                wrap_text(self.title, int(11 * figure.get_figwidth())), fontweight="bold"
            )


@dataclass(frozen=True)
class Picture:
    svg: str
    png: Array  # its bytes


def render_plot(plot: Plot) -> Picture:
    from .canvas import blank_figure

    png, svg = io.BytesIO(), io.StringIO()
    with blank_figure() as figure:
        plot.draw_on(figure)
        figure.fix_layout()
        figure.savefig(png, format="png", dpi=150, pil_kwargs={"compress_level": 3})
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Picture(svg.getvalue(), np.frombuffer(png.getvalue(), np.uint8))


def render_plots(plots: dict[str, Plot]) -> dict[str, Picture]:
    runner = Runner()
    pictures = runner.map(
        [runner.plan("Drawing figures", render_plot, plot) for plot in plots.values()]
    )
    return dict(zip(plots, pictures, strict=True))


def render_svgs(plots: dict[str, Plot]) -> dict[str, str]:
    """Renders the plots as an HTML page holds them."""
    return {name: picture.svg for name, picture in render_plots(plots).items()}


def render_files(plots: dict[str, Plot]) -> dict[str, str | bytes]:
    """Renders each plot as an SVG file and a PNG file."""
    files: dict[str, str | bytes] = {}
    for name, picture in render_plots(plots).items():
        files[f"{name}.svg"] = picture.svg
        files[f"{name}.png"] = picture.png.tobytes()
    return files


def show_plots(plots: dict[str, Plot]) -> Page:
    return [Image(plot.title, name) for name, plot in plots.items()]


def write_pages(
    folder: Path, stem: str, page: Page, plots: dict[str, Plot], tables: dict[str, str]
) -> None:
    """Writes a page as `<stem>.md` and `<stem>.html`, with its plots and tables beside it."""
    title = next(block.text for block in page if isinstance(block, Heading))
    files = {f"{name}.csv": table for name, table in tables.items()} | render_files(plots)
    files[f"{stem}.md"] = markdown(page)
    files[f"{stem}.html"] = html_page(title, page, render_svgs(plots))
    write_report_files(folder, stem, files)


def make_printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def wrap_text(text: str, width: int) -> str:
    return textwrap.fill(make_printable(text), width, max_lines=3, placeholder="…")
