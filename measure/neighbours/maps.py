"""A small UMAP-like map of each ranked model, for the report.

A map is drawn from nearest neighbours alone, found in the same way as those by which the model is
judged. So an embedding and a neighbour graph get the same kind of map.
"""

from dataclasses import dataclass

import numpy as np

from ...probes.arrays import Array, factorise, subsample_evenly
from ...probes.neighbours import NO_NEIGHBOUR
from ...reading.cells import Cells
from ..question.question import Question
from .search import Geometry, choose_neighbour_count

CELLS_ON_A_MAP = 1200
SMOOTHING_STEPS = 200  # of the power iteration that gives the first layout
EPOCHS = 250
FIRST_LEARNING_RATE = 2  # it falls linearly to 0 over the epochs
LAST_REPULSION_WEIGHT = 8  # it rises linearly from 0 over the epochs
REPELLING_CELLS = 12  # negative samples, drawn at random for each cell in each epoch
SOFTENING = 0.1  # added to a squared distance, so that the repulsion of close cells stays finite


@dataclass(frozen=True)
class Maps:
    """A subsample of a data set's cells, with their neighbours among each other in each model."""

    # By the column's name, the cells' batches, labels and conditions as text.
    columns: dict[str, Array]
    # By model, a (cells, neighbours) table of positions in the subsample, with NONE for none.
    neighbours: dict[str, Array]


def prepare_maps(cells: Cells, question: Question, geometries: dict[str, Geometry]) -> Maps:
    """Chooses the cells to draw, and finds their neighbours in each model's geometry."""
    test_rows = question.layout.test_rows
    rows = test_rows[question.groups[test_rows] >= 0]
    rows = subsample_evenly(rows, question.labels[rows], CELLS_ON_A_MAP)

    # NONE is -1, so it looks up the extra last entry, and stays NONE.
    position_by_row = np.full(len(cells) + 1, NO_NEIGHBOUR)
    position_by_row[rows] = np.arange(len(rows))

    count = choose_neighbour_count(len(rows))
    neighbours = {}
    for model, geometry in geometries.items():
        nearest = geometry.find_nearest(rows, rows, count, apart=np.arange(len(cells)))
        neighbours[model] = position_by_row[nearest]

    columns = {
        cells.columns["batch"]: cells.batches[rows],
        cells.columns["label"] or "cluster": question.row_labels[rows],
        cells.columns["condition"]: cells.conditions[rows],
    }
    varying_columns = {}
    for name, values in columns.items():
        if name and factorise(values).any():
            varying_columns[name] = values
    return Maps(varying_columns, neighbours)


def lay_out(neighbours: Array) -> Array:
    """Lays cells out in a plane as UMAP does, and gives their (cells, 2) coordinates.

    Neighbours attract and random cells repel, through a Cauchy kernel. `neighbours` is one of the
    tables of `Maps`. The random numbers are always the same, and so is the map.
    """
    random = np.random.default_rng(0)
    cell_count = len(neighbours)

    # Each edge of the graph runs from a cell to one of its neighbours.
    is_edge = neighbours != NO_NEIGHBOUR
    sources = np.nonzero(is_edge)[0]
    ends = neighbours[is_edge]
    degrees = np.bincount(np.concatenate([sources, ends]), minlength=cell_count).clip(min=1)

    def sum_by_cell(cell_of_edge: Array, vectors: Array) -> Array:
        x = np.bincount(cell_of_edge, weights=np.real(vectors), minlength=cell_count)
        y = np.bincount(cell_of_edge, weights=np.imag(vectors), minlength=cell_count)
        return x + 1j * y

    # A point or a vector in the plane is held as one complex number.
    points = random.normal(size=cell_count) + 1j * random.normal(size=cell_count)

    # Power iteration gives a rough spectral layout to start from.
    for _ in range(SMOOTHING_STEPS):
        neighbour_sums = sum_by_cell(sources, points[ends]) + sum_by_cell(ends, points[sources])
        points = (points + neighbour_sums / degrees) / 2
        points = (points - points.mean()) / points.std()

    for epoch in range(EPOCHS):
        edge_vectors = points[ends] - points[sources]
        edge_forces = edge_vectors / (1 + np.abs(edge_vectors) ** 2)
        attraction = (sum_by_cell(sources, edge_forces) - sum_by_cell(ends, edge_forces)) / degrees
        repulsion = _compute_repulsion(points, random)

        # Repulsion starts weak, so that each group gathers in one piece before it spreads.
        progress = epoch / EPOCHS
        repulsion_weight = LAST_REPULSION_WEIGHT * progress
        learning_rate = FIRST_LEARNING_RATE * (1 - progress)
        points += learning_rate * (attraction + repulsion_weight * repulsion)
    return np.c_[points.real, points.imag]


def _compute_repulsion(points: Array, random: np.random.Generator) -> Array:
    """Computes the mean force on each point from a few others that are drawn at random."""
    negative_samples = random.integers(len(points), size=(len(points), REPELLING_CELLS))
    vectors = points[:, None] - points[negative_samples]
    squared_distances = np.abs(vectors) ** 2
    forces = vectors / (SOFTENING + squared_distances) / (1 + squared_distances)
    return forces.mean(axis=1)
