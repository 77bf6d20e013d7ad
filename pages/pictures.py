"""The pictures of a diagnosis, by name."""

from typing import TYPE_CHECKING

from .formats.blocks import Image, Page
from .formats.charts import Chart, Cloud, Scatter
from .formats.writing import slugs
from .interval_charts import MOST_PANELS, budget_chart, depths_chart, genes_chart, labels_chart, of_set

if TYPE_CHECKING:
    from .results import Results


def pictures(results: "Results") -> Page:
    page: Page = []
    for name, chart in answer_charts(results).items():
        page.append(Image(chart.title, name, list(panels_of(name, chart))))
    return page


def answer_charts(results: "Results") -> dict[str, Chart]:
    """By name."""
    kinds = {
        "labels": labels_chart,
        "budget": budget_chart,
        "depths": depths_chart,
        "genes": genes_chart,
        "gaps": _scatter,
    }
    charts: dict[str, Chart] = {
        f"figure_{kind}_{slug}": chart
        for kind, chart_of in kinds.items()
        for pair_set, slug in slugs(results.setup.pair_sets).items()
        if (chart := chart_of(results, pair_set))
    }
    return charts | ({"figure_map": results.cell_map} if results.cell_map else {})


def _scatter(results: "Results", pair_set: str) -> Scatter | None:
    setup = results.setup
    model = "the model" if setup.given_head else "our best from the embedding"
    top = "our best from the RNA" if setup.has_rna else "our best from any layer"
    shown = [(protein, gaps) for (name, protein), gaps in results.gaps.items() if name == pair_set][:MOST_PANELS]
    panels = {
        setup.display_names[name]: Cloud(gaps.measured, {top: gaps.top, model: gaps.model}) for name, gaps in shown
    }
    if not panels or setup.kind.are_labels:  # every pair differs by 1
        return None
    title = f"Look-alike cells, a dot a pair{of_set(results, pair_set)}"
    return Scatter(title, panels, min(len(panels), 4), f"difference, {setup.groups[0]} minus {setup.groups[1]}")


def panels_of(name: str, chart: Chart) -> dict[str, Chart]:
    """A scatter's panels as charts of their own, which a narrow page can stack."""
    if not isinstance(chart, Scatter):
        return {}
    return {f"{name} {title}": Scatter("", {title: cloud}, 1, chart.axis) for title, cloud in chart.panels.items()}
