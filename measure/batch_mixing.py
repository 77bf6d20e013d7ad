"""Batch mixing: how often a cell's neighbours are of another batch, from 0 for islands to 1 for chance.

Neighbours are sought among the cells of the same label and condition. So batches may differ in their cell types, and a
model gains nothing by pulling unlike cells together.
"""

import numpy as np

from ..probes.arrays import Array, codes_of
from ..probes.sample import batch_sizes
from .figures import Figure
from .neighbours import find_neighbours
from .question import Question

FEWEST_EXPECTED = 5.0  # cells' worth of neighbours that chance would take from another batch, and islands would not


def batch_mixing(embedding: Array, question: Question, rows: Array) -> list[Figure]:
    """Among `rows`: of all, and then of each label. None where there is one batch."""
    batches = question.batches_to_mix
    rows = rows[(question.labels[rows] >= 0) | (not question.label_names)]
    if len(np.unique(batches[rows])) < 2:
        return []
    strata, sizes, of_own_batch = np.zeros((3, len(batches)), int)
    strata[rows] = codes_of(question.labels[rows], question.conditions[rows])
    sizes[rows] = batch_sizes(strata[rows])
    of_own_batch[rows] = batch_sizes(codes_of(strata[rows], batches[rows]))
    neighbours = find_neighbours(embedding, strata, rows, rows)

    cells = neighbours.rows
    chance = (sizes - of_own_batch)[cells] / (sizes[cells] - 1)
    # A batch with few cells of a label has neighbours in others, even if it is an island.
    least = np.maximum(1 - (of_own_batch[cells] - 1) / neighbours.counts, 0)
    observed, expected = neighbours.mixing(batches) - least, chance - least
    pulls = neighbours.pulls_on_mixing(batches)

    figures = []
    members = {name: question.labels[cells] == code for code, name in enumerate(question.label_names)}
    for label, at in ({"": np.ones(len(cells), bool)} | members).items():
        if (total := expected[at].sum()) >= FEWEST_EXPECTED:
            value = observed[at].sum() / total
            own = (observed[at] - value * expected[at]) / total
            by_bucket = neighbours.of(at).influence(own, pulls[at] / total, question.layout.buckets)
            figures.append(Figure.from_influences("batch_mixing", value, by_bucket, label))
    return figures
