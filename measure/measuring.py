"""The measuring step: from one model's embeddings to its rows in the table of figures."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ..engine.threads import in_threads, side_by_side
from ..probes.arrays import Array
from ..probes.graphs import NeighbourGraph
from ..reading.cells import Cells
from .catalogue import FIGURES, find_priority, measure_space
from .figures import RNA, Figures
from .genes import FoundGenes, find_lost_genes
from .levels import Embeddings
from .neighbours.search import Geometry, Neighbours, Points
from .pairs import Lookalikes
from .question.question import Question
from .regression.fitting import Regression, regress
from .regression.shares import tabulate_pooled, tabulate_targets
from .regression.targets import Gaps
from .regression.top_level import TopLevel
from .regression.within_labels import read_within_labels
from .spaces import QueryCells, Space, choose_query_cells
from .unjudged import UnjudgedColumn, find_unjudged


@dataclass(frozen=True)
class NeighbourBaseline:
    """What no model changes about the neighbours: the cells that are asked about, and the RNA's own figures."""

    asked: list[QueryCells]  # for each pair set
    figures: Figures  # none without RNA
    cell_errors: Array  # of each cell's voters in the RNA


def measure_neighbour_baseline(
    cells: Cells, question: Question, components: Array
) -> NeighbourBaseline:
    asked = [
        choose_query_cells(pair_set, cells, question, components) for pair_set in question.pair_sets
    ]
    if not cells.has_rna:
        return NeighbourBaseline(asked, Figures(), np.zeros(len(cells), np.float32))
    in_rna = Points(components, question.metric)
    figures, space = _measure_depth(in_rna, RNA, cells, question, asked, is_asked_in_full=True)
    return NeighbourBaseline(asked, figures, space.cell_errors())


@dataclass(frozen=True)
class Details:
    """What a diagnosis shows beside its figures."""

    neighbours: Neighbours  # in z
    lost: Array  # by row of the data: the error of its neighbours in z, less that in the RNA's components
    refitted_head: Array  # (cells of the sample, targets): what our own readers predict from z
    gaps: list[Gaps]
    genes: list[FoundGenes]


@dataclass(frozen=True)
class ModelFigures:
    figures: Figures
    unjudged: list[UnjudgedColumn]
    details: Details | None = None


def measure(
    cells: Cells,
    question: Question,
    reference: NeighbourBaseline,
    top: TopLevel,
    embedded: Embeddings,
) -> ModelFigures:
    """Measures the figures by which a model is ranked, compared and monitored."""
    regression, (of_neighbours, _) = side_by_side(
        lambda: regress(cells, question, top, embedded),
        lambda: _measure_neighbours(cells, question, reference, embedded),
    )
    figures = _tabulate_regression(regression, reference, has_each_target=question.are_named)
    return _finish(Figures(figures + of_neighbours), cells, question, reference, embedded.z)


def measure_in_detail(
    cells: Cells,
    question: Question,
    reference: NeighbourBaseline,
    top: TopLevel,
    embedded: Embeddings,
    lookalikes: Lookalikes | None,
) -> ModelFigures:
    """Measures the same for a diagnosis, with every target's shares, those among any `lookalikes`, and the genes."""
    regression, (of_neighbours, space) = side_by_side(
        lambda: regress(cells, question, top, embedded, lookalikes),
        lambda: _measure_neighbours(cells, question, reference, embedded),
    )
    figures = _tabulate_regression(regression, reference, has_each_target=True)
    figures += of_neighbours

    genes = find_lost_genes(regression, cells, embedded) if question.are_named else []
    for found in genes:
        figures += found.given_back

    details = Details(
        neighbours=space.neighbours,
        lost=space.cell_errors() - reference.cell_errors,
        refitted_head=regression.refitted_head(),
        gaps=regression.gaps,
        genes=genes,
    )
    return _finish(figures, cells, question, reference, embedded.z, details)


def measure_graph(
    cells: Cells, question: Question, reference: NeighbourBaseline, graph: NeighbourGraph
) -> ModelFigures:
    """Measures the figures of the neighbours, which are all that a graph has."""
    figures, _ = _measure_depth(graph, "z", cells, question, reference.asked, is_asked_in_full=True)
    return _finish(Figures(figures + reference.figures), cells, question, reference, "z")


def _tabulate_regression(
    regression: Regression, reference: NeighbourBaseline, has_each_target: bool
) -> Figures:
    figures = Figures()
    for asked in reference.asked:
        figures += tabulate_pooled(regression, asked.pair_set, asked.targets)
    if has_each_target:
        figures += tabulate_targets(regression)
    return figures


def _measure_neighbours(
    cells: Cells, question: Question, reference: NeighbourBaseline, embedded: Embeddings
) -> tuple[Figures, Space]:
    """Gives the rows that rest on nearby cells, at every depth and in the RNA, and z's space for the first pair set."""
    z, figures = embedded.z, Figures()
    for asked in reference.asked:
        figures += read_within_labels(embedded.depths[z], question, asked).assign(
            pair_set=asked.pair_set, depth=z
        )

    def measure_depth(depth: str) -> tuple[Figures, Space]:
        return _measure_depth(
            Points(embedded.depths[depth], question.metric),
            depth,
            cells,
            question,
            reference.asked,
            depth == z,
        )

    figures += reference.figures
    by_depth = in_threads(measure_depth, list(embedded.depths))
    for of_depth, _ in by_depth:
        figures += of_depth
    _, space = by_depth[-1]
    return figures, space


def _measure_depth(
    geometry: Geometry,
    depth: str,
    cells: Cells,
    question: Question,
    asked: list[QueryCells],
    is_asked_in_full: bool,
) -> tuple[Figures, Space]:
    """Gives the neighbours' figures in every pair set, and the space of the first."""
    spaces = [Space.search(geometry, cells, question, of_set, is_asked_in_full) for of_set in asked]
    figures = Figures(chain.from_iterable(map(measure_space, spaces)))
    return figures.assign(depth=depth), spaces[0]


def _finish(
    figures: Figures,
    cells: Cells,
    question: Question,
    reference: NeighbourBaseline,
    z: str,
    details: Details | None = None,
) -> ModelFigures:
    """Marks the rows that are of z and those that are compared, and finds the columns that no row answers for."""
    answered_sets = {asked.pair_set for asked in reference.asked if len(asked.targets.positions)}
    marked = Figures()
    for row in figures:
        if row.depth == z:
            row = replace(row, is_final=True, is_of_programmes=question.kind.are_programmes)
            if row.name in FIGURES and row.pair_set in answered_sets and question.compares(row.key):
                row = replace(row, is_compared=True, priority=int(find_priority(row, question)))
        marked.append(row)

    asked = reference.asked[0]
    at_z = marked.where(is_final=True, pair_set=asked.pair_set)
    return ModelFigures(marked, find_unjudged(cells, question, asked, at_z), details)
