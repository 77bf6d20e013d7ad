"""A small map of each ranked model, drawn from the same neighbours by which it is judged."""

from dataclasses import dataclass

import numpy as np

from ...probes.arrays import Array, factorise, subsample_evenly
from ...probes.graphs import NONE
from ...reading.cells import Cells
from ..question.question import Question
from .search import Geometry, count_neighbours

CELLS_ON_A_MAP = 1200
SMOOTHING_STEPS = 200
EPOCHS = 250
REPELLING_CELLS = 12  # drawn at random for each cell, in each epoch


@dataclass(frozen=True)
class Maps:
    """Some cells of a data set, with their neighbours among each other in each model."""

    columns: dict[str, Array]  # their batches, labels and conditions as text, by the columns' names
    neighbours: dict[str, Array]  # by model: (cells, neighbours), as places among these cells


def prepare_maps(cells: Cells, question: Question, geometries: dict[str, Geometry]) -> Maps:
    rows = question.layout.tested[question.groups[question.layout.tested] >= 0]
    rows = subsample_evenly(rows, question.labels[rows], CELLS_ON_A_MAP)
    places = np.full(len(cells) + 1, NONE)  # its last entry is the place of NONE
    places[rows] = np.arange(len(rows))

    neighbours = {}
    for model, geometry in geometries.items():
        nearest = geometry.find_nearest(
            rows, rows, count_neighbours(len(rows)), apart=np.arange(len(cells))
        )
        neighbours[model] = places[nearest]

    columns = {
        cells.columns["batch"]: cells.batches[rows],
        cells.columns["label"] or "cluster": question.label_of_row[rows],
        cells.columns["condition"]: cells.conditions[rows],
    }
    return Maps(
        {name: values for name, values in columns.items() if name and factorise(values).any()},
        neighbours,
    )


def lay_out(neighbours: Array) -> Array:
    """Places cells in a plane as UMAP does: neighbours attract, and random cells repel, through a Cauchy kernel.

    It needs only the neighbours, so an embedding and a graph get the same kind of map. The draw is always the same.
    """
    random = np.random.default_rng(0)
    size = len(neighbours)
    cells, others = np.nonzero(neighbours != NONE)[0], neighbours[neighbours != NONE]
    places = random.normal(size=size) + 1j * random.normal(
        size=size
    )  # complex, so that a place is one number

    def sum_by_cell(ends: Array, forces: Array) -> Array:
        return np.bincount(ends, np.real(forces), size) + 1j * np.bincount(
            ends, np.imag(forces), size
        )

    degrees = np.bincount(np.r_[cells, others], minlength=size).clip(min=1)
    for _ in range(SMOOTHING_STEPS):  # power iteration gives a rough spectral layout to start from
        places = (
            places
            + (sum_by_cell(cells, places[others]) + sum_by_cell(others, places[cells])) / degrees
        ) / 2
        places = (places - places.mean()) / places.std()

    for epoch in range(EPOCHS):
        gaps = places[others] - places[cells]
        attraction = gaps / (1 + np.abs(gaps) ** 2)
        forces = (sum_by_cell(cells, attraction) - sum_by_cell(others, attraction)) / degrees

        gaps = places[:, None] - places[random.integers(size, size=(size, REPELLING_CELLS))]
        squares = np.abs(gaps) ** 2
        repulsion = (gaps / (0.1 + squares) / (1 + squares)).mean(1)
        # Repulsion starts weak, so that each group gathers in one piece before it spreads.
        progress = epoch / EPOCHS
        places += 2 * (1 - progress) * (forces + 8 * progress * repulsion)
    return np.c_[places.real, places.imag]
