"""Charts as pictures and figures. Pictures are kept in the cache, so that a warm run need not load matplotlib."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..engine.jobs import Job, gather
from ..probes.arrays import Array
from .charts import Chart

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
