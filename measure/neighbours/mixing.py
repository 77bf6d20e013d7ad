"""How far a cell's neighbours mix what should stay apart, and what should not.

Confusion is the mixing of cell types, and less is better. Batch mixing is that of batches, and
more is better.

Each figure comes with influences, from which its standard error follows. A cell has an influence
through its own neighbours, and another through being the neighbour of other cells. The influences
are summed in buckets, which are fixed groups of cells through which two models can be paired.
"""

import numpy as np

from ...probes.arrays import Array, factorise
from ...probes.sample import centre_within, count_batch_sizes
from ...probes.significance import compute_wilson_interval
from ..figures import BUCKETS, Figure, round_buckets
from ..question.question import Question
from .search import Neighbours

# Batch mixing is a ratio, and is given only if its denominator is at least this. The denominator
# is the cells' worth of neighbours that chance would take from another batch, beyond those that
# fully separate batches would.
SMALLEST_DENOMINATOR = 5.0


def compute_confusion(neighbours: Neighbours, question: Question) -> Figure | None:
    """Computes the fraction of a cell's neighbours that are of another type.

    In an atlas, those are the neighbours with another label. In a study of two groups, they are
    those of the other group. Neighbours are then of the two groups alone, and both groups count
    alike. So chance gives a half, and a model gains nothing by scattering the cells among other
    types.
    """
    buckets = question.layout.buckets
    if not question.group_names:
        labelled = neighbours.select(question.labels[neighbours.rows] >= 0)
        one_stratum = np.zeros(len(labelled.rows), int)
        return average_mixing(labelled, question.labels, one_stratum, buckets)

    # Neighbours were sought within the layout's batches, which are usually donors. So the groups
    # can be confused only in a batch that has both.
    batches = question.layout.batches[neighbours.rows]
    groups = question.groups[neighbours.rows]
    shared_batches = np.intersect1d(batches[groups == 0], batches[groups == 1])
    is_in_shared_batch = np.isin(batches, shared_batches)

    comparable = neighbours.select(is_in_shared_batch)
    return average_mixing(comparable, question.groups, groups[is_in_shared_batch], buckets)


def average_mixing(
    neighbours: Neighbours, categories: Array, strata: Array, buckets: Array
) -> Figure | None:
    """Averages the fraction of neighbours of another category, with all strata counting alike.

    `categories` and `buckets` are codes by row of the data, and `strata` has a code for each cell
    of `neighbours`. The figure gets Wilson's interval. There is none for fewer than two cells.
    """
    if len(neighbours.rows) < 2:
        return None

    fractions = neighbours.compute_mixing(categories)
    weights = 1 / count_batch_sizes(strata) / len(np.unique(strata))
    value = float(weights @ fractions)

    # With a bin for each row of the data, the influences are those of single cells.
    own_influences = weights * centre_within(fractions, strata)
    neighbour_effects = neighbours.compute_mixing_effects(categories) * weights[:, None]
    row_count = len(categories)
    cell_influences = neighbours.sum_influences(
        own_influences, neighbour_effects, bins=np.arange(row_count), size=row_count
    )

    variance = float(cell_influences @ cell_influences)
    low, high = compute_wilson_interval(value, variance, weights)
    influences = np.bincount(buckets, weights=cell_influences, minlength=BUCKETS)
    return Figure(name="mixing", value=value, low=low, high=high, buckets=round_buckets(influences))


def compute_batch_mixing(neighbours: Neighbours, question: Question) -> list[Figure]:
    """Computes how often a cell's neighbours are of another batch, as a fraction of chance.

    It is 0 if each batch is an island, and 1 if the batches mix as by chance. The `neighbours`
    must be of the cell's own label and condition. So batches may differ in their cell types, and
    a model gains nothing by pulling unlike cells together.

    The figure of all cells comes first, and then each label's.
    """
    rows = neighbours.rows
    labels = question.labels[rows]
    batches = question.batches_to_mix

    # For each cell, count those of its label and condition: in all batches, and in its own.
    strata = factorise(labels, question.conditions[rows])
    in_all_batches = count_batch_sizes(strata)
    in_own_batch = count_batch_sizes(factorise(strata, batches[rows]))
    by_chance = (in_all_batches - in_own_batch) / np.maximum(in_all_batches - 1, 1)

    # A batch with few cells of a label has neighbours in other batches, even if it is an island.
    unavoidable = np.maximum(1 - (in_own_batch - 1) / neighbours.counts, 0)
    observed = neighbours.compute_mixing(batches) - unavoidable
    expected = by_chance - unavoidable
    neighbour_effects = neighbours.compute_mixing_effects(batches)

    masks_by_label = {"": np.ones(len(rows), bool)}
    for code, label in enumerate(question.label_names):
        masks_by_label[label] = labels == code

    figures = []
    for label, is_scored in masks_by_label.items():
        total_expected = expected[is_scored].sum()
        if total_expected >= SMALLEST_DENOMINATOR:
            value = observed[is_scored].sum() / total_expected

            # The delta method, for the ratio of the two sums.
            own_influences = (observed[is_scored] - value * expected[is_scored]) / total_expected
            effects = neighbour_effects[is_scored] / total_expected
            scored = neighbours.select(is_scored)
            influences = scored.sum_influences(own_influences, effects, question.layout.buckets)
            figures.append(Figure.from_influences("batch_mixing", value, influences, label))
    return figures
