"""The measuring step: from one model's embeddings to its rows in the table of figures.

A *figure* is one measured number with its interval. Most say how well the model keeps the
*targets*, which are antibodies, labels or gene programmes. They come from two kinds of work, which
run side by side:

- Regressions (`regression/`) predict the targets from the RNA, from each layer (a *depth*) and from
  the final embedding z. The differences between their R², the *shares*, say where a target is lost.
- Neighbour searches (`neighbours/`, `catalogue.py`) say what a kNN graph at each depth would show.

Both are done for every *pair set*, a selection of cells that the study names. What does not depend
on the model is measured once and handed in: `TopLevel` for the regressions on the RNA, and
`NeighbourBaseline` for the neighbours in it.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..engine.threads import map_in_threads, run_side_by_side
from ..probes.arrays import Array
from ..probes.graphs import NeighbourGraph
from ..reading.cells import Cells
from .catalogue import FIGURES, find_priority, measure_space
from .figures import RNA, Figures
from .genes import LostGenes, find_lost_genes
from .levels import Embeddings
from .neighbours.search import Geometry, Neighbours, Points
from .pairs import Lookalikes
from .question.question import Question
from .regression.fitting import Regression, fit_regressions
from .regression.shares import tabulate_pooled, tabulate_targets
from .regression.targets import Gaps
from .regression.top_level import TopLevel
from .regression.within_labels import measure_within_labels
from .spaces import QueryCells, Space, choose_query_cells
from .unjudged import UnjudgedColumn, find_unjudged


@dataclass(frozen=True)
class NeighbourBaseline:
    """Holds what no model changes about the neighbours."""

    query_sets: list[QueryCells]  # for each pair set, the cells whose neighbours are sought
    figures: Figures  # of the neighbours in the RNA's principal components; empty without RNA
    # By row of the data: the squared error there, when a cell's neighbours predict its targets.
    cell_errors: Array


@dataclass(frozen=True)
class MeasuredDetails:
    """Holds the arrays from which `details.py` makes a diagnosis's tables and plots."""

    neighbours: Neighbours  # in z, for the first pair set
    # By row of the data: the squared error when a cell's neighbours in z predict its targets, less
    # that of its neighbours in the RNA's components.
    excess_errors: Array
    refitted_head: Array  # (cells of the sample, targets): what our regressions predict from z
    gaps: list[Gaps]
    genes: list[LostGenes]


@dataclass(frozen=True)
class ModelFigures:
    """Holds all that was measured of one model."""

    figures: Figures
    unjudged: list[UnjudgedColumn]  # columns that the study names, but that no figure answers for
    details: MeasuredDetails | None = None  # only for a diagnosis


def measure(
    cells: Cells,
    question: Question,
    baseline: NeighbourBaseline,
    top: TopLevel,
    embedded: Embeddings,
) -> ModelFigures:
    """Measures the figures by which a model is ranked, compared and monitored."""
    regression, (neighbour_figures, _) = run_side_by_side(
        lambda: fit_regressions(cells, question, top, embedded),
        lambda: _measure_neighbours(cells, question, baseline, embedded),
    )
    figures = _tabulate_regression(
        regression, baseline, with_each_target=question.has_named_targets
    )
    figures += neighbour_figures
    return _finish_figures(figures, cells, question, baseline, embedded.z)


def measure_in_detail(
    cells: Cells,
    question: Question,
    baseline: NeighbourBaseline,
    top: TopLevel,
    embedded: Embeddings,
    lookalikes: Lookalikes | None,
) -> ModelFigures:
    """Measures all that a diagnosis shows.

    Beyond the figures of `measure`, that is every target's own shares, the shares among any
    look-alike pairs, and the genes that z has lost of each target that the study names.
    """
    regression, (neighbour_figures, z_space) = run_side_by_side(
        lambda: fit_regressions(cells, question, top, embedded, lookalikes),
        lambda: _measure_neighbours(cells, question, baseline, embedded),
    )
    figures = _tabulate_regression(regression, baseline, with_each_target=True)
    figures += neighbour_figures

    genes = find_lost_genes(regression, cells, embedded) if question.has_named_targets else []
    for lost_genes in genes:
        figures += lost_genes.given_back

    details = MeasuredDetails(
        neighbours=z_space.neighbours,
        excess_errors=z_space.compute_cell_errors() - baseline.cell_errors,
        refitted_head=regression.collect_z_predictions(),
        gaps=regression.gaps,
        genes=genes,
    )
    return _finish_figures(figures, cells, question, baseline, embedded.z, details)


def measure_graph(
    cells: Cells, question: Question, baseline: NeighbourBaseline, graph: NeighbourGraph
) -> ModelFigures:
    """Measures a model that is only a neighbour graph, and so has nothing to regress on."""
    figures, _ = _measure_depth(
        graph, "z", cells, question, baseline.query_sets, is_asked_in_full=True
    )
    figures += baseline.figures
    return _finish_figures(figures, cells, question, baseline, z_depth="z")


def measure_neighbour_baseline(
    cells: Cells, question: Question, components: Array
) -> NeighbourBaseline:
    """Chooses the cells whose neighbours are sought, and measures those in the RNA's components."""
    query_sets = [
        choose_query_cells(pair_set, cells, question, components) for pair_set in question.pair_sets
    ]
    if not cells.has_rna:
        return NeighbourBaseline(query_sets, Figures(), np.zeros(len(cells), np.float32))

    in_rna = Points(components, question.metric)
    figures, space = _measure_depth(in_rna, RNA, cells, question, query_sets, is_asked_in_full=True)
    return NeighbourBaseline(query_sets, figures, space.compute_cell_errors())


def _tabulate_regression(
    regression: Regression, baseline: NeighbourBaseline, with_each_target: bool
) -> Figures:
    """Gives the rows of all targets together in each pair set, and perhaps those of each target."""
    figures = Figures()
    for query_cells in baseline.query_sets:
        figures += tabulate_pooled(regression, query_cells.pair_set, query_cells.targets)
    if with_each_target:
        figures += tabulate_targets(regression)
    return figures


def _measure_neighbours(
    cells: Cells, question: Question, baseline: NeighbourBaseline, embedded: Embeddings
) -> tuple[Figures, Space]:
    """Gives the rows that rest on like cells, and z's neighbours in the first pair set.

    The rows are the regressions within each label at z, and the neighbours' figures in the RNA and
    at every depth.
    """
    z_depth = embedded.z
    figures = Figures()
    for query_cells in baseline.query_sets:
        within_labels = measure_within_labels(embedded.depths[z_depth], question, query_cells)
        figures += within_labels.assign(pair_set=query_cells.pair_set, depth=z_depth)
    figures += baseline.figures

    def measure_at(depth: str) -> tuple[Figures, Space]:
        points = Points(embedded.depths[depth], question.metric)
        return _measure_depth(
            points, depth, cells, question, baseline.query_sets, is_asked_in_full=depth == z_depth
        )

    by_depth = map_in_threads(measure_at, list(embedded.depths))
    for depth_figures, _ in by_depth:
        figures += depth_figures
    _, z_space = by_depth[-1]
    return figures, z_space


def _measure_depth(
    geometry: Geometry,
    depth: str,
    cells: Cells,
    question: Question,
    query_sets: list[QueryCells],
    is_asked_in_full: bool,
) -> tuple[Figures, Space]:
    """Gives the neighbours' figures in every pair set, and the neighbours in the first.

    Only a depth that `is_asked_in_full` gets the figures about labels, batches and conditions.
    """
    spaces = []
    for query_cells in query_sets:
        spaces.append(Space.from_geometry(geometry, cells, question, query_cells, is_asked_in_full))

    figures = Figures()
    for space in spaces:
        figures += measure_space(space)
    return figures.assign(depth=depth), spaces[0]


def _finish_figures(
    figures: Figures,
    cells: Cells,
    question: Question,
    baseline: NeighbourBaseline,
    z_depth: str,
    details: MeasuredDetails | None = None,
) -> ModelFigures:
    """Marks the rows of z and those in which models are compared, and finds what goes unjudged."""
    answered_sets = set()  # the pair sets in which at least one target has an answer
    for query_cells in baseline.query_sets:
        if len(query_cells.targets.positions):
            answered_sets.add(query_cells.pair_set)

    marked = Figures()
    for row in figures:
        if row.depth == z_depth:
            row = replace(row, is_final=True, is_of_programmes=question.kind.are_programmes)
            if (
                row.name in FIGURES
                and row.pair_set in answered_sets
                and question.is_compared(row.key)
            ):
                row = replace(row, is_compared=True, priority=int(find_priority(row, question)))
        marked.append(row)

    first_set = baseline.query_sets[0]
    z_figures = marked.where(is_final=True, pair_set=first_set.pair_set)
    unjudged = find_unjudged(cells, question, first_set, z_figures)
    return ModelFigures(marked, unjudged, details)
