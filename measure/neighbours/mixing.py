"""How a cell's neighbours mix what should stay apart (confusion), and what should not (batch mixing)."""

import numpy as np

from ...probes.arrays import Array, factorise
from ...probes.sample import batch_sizes, centre_within
from ...probes.significance import wilson_interval
from ..figures import BUCKETS, Figure, round_buckets
from ..question.question import Question
from .search import Neighbours

FEWEST_EXPECTED = 5.0  # cells' worth of neighbours that chance would take from another batch, and islands would not


def confusion(neighbours: Neighbours, question: Question) -> Figure | None:
    """The share of a cell's neighbours that are of the other group or, without groups, have another label.

    Neighbours are of the two groups alone, and both groups count alike. So chance gives a half, and a model gains
    nothing by scattering the cells among other types.
    """
    batches = question.layout.batches
    if not question.group_names:
        kinds = question.labels
        neighbours = neighbours.select(kinds[neighbours.rows] >= 0)
        return mean_share(
            neighbours, kinds, np.zeros(len(neighbours.rows), int), question.layout.buckets
        )
    first, second = (
        batches[neighbours.rows[question.groups[neighbours.rows] == group]] for group in (0, 1)
    )
    neighbours = neighbours.select(np.isin(batches[neighbours.rows], np.intersect1d(first, second)))
    return mean_share(
        neighbours, question.groups, question.groups[neighbours.rows], question.layout.buckets
    )


def mean_share(
    neighbours: Neighbours, kinds: Array, strata: Array, buckets: Array
) -> Figure | None:
    """The mean over the `strata` of the cells' mean share of neighbours of another kind."""
    if len(neighbours.rows) < 2:
        return None
    shares = neighbours.mixing(kinds)
    weights = 1 / batch_sizes(strata) / len(np.unique(strata))
    value = float(weights @ shares)
    effects = neighbours.effects_on_mixing(kinds) * weights[:, None]
    by_cell = neighbours.influence(
        weights * centre_within(shares, strata), effects, np.arange(len(kinds)), len(kinds)
    )
    low, high = wilson_interval(value, float(by_cell @ by_cell), weights)
    by_bucket = np.bincount(buckets, by_cell, BUCKETS)
    return Figure(name="mixing", value=value, low=low, high=high, buckets=round_buckets(by_bucket))


def batch_mixing(neighbours: Neighbours, question: Question) -> list[Figure]:
    """Measures how often a cell's neighbours are of another batch, from 0 for islands to 1 for chance.

    The `neighbours` are of the same label and condition. So batches may differ in their cell types, and a model gains
    nothing by pulling unlike cells together. The figure of all cells comes before each label's.
    """
    cells, batches = neighbours.rows, question.batches_to_mix
    strata = factorise(question.labels[cells], question.conditions[cells])
    sizes, of_own_batch = batch_sizes(strata), batch_sizes(factorise(strata, batches[cells]))
    chance = (sizes - of_own_batch) / np.maximum(sizes - 1, 1)
    # A batch with few cells of a label has neighbours in others, even if it is an island.
    least = np.maximum(1 - (of_own_batch - 1) / neighbours.counts, 0)
    observed, expected = neighbours.mixing(batches) - least, chance - least
    effects = neighbours.effects_on_mixing(batches)

    figures = []
    members = {
        name: question.labels[cells] == code for code, name in enumerate(question.label_names)
    }
    for label, at in ({"": np.ones(len(cells), bool)} | members).items():
        if (total := expected[at].sum()) >= FEWEST_EXPECTED:
            value = observed[at].sum() / total
            own = (observed[at] - value * expected[at]) / total
            by_bucket = neighbours.select(at).influence(
                own, effects[at] / total, question.layout.buckets
            )
            figures.append(Figure.from_influences("batch_mixing", value, by_bucket, label))
    return figures
