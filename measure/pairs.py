"""Finds look-alike pairs: two cells of different groups that are neighbours in an embedding.

An example is an NK cell and a T cell that lie side by side. If the two differ in a protein, and the
embedding cannot say how, it has lost what tells them apart. So the pairs are where a loss shows.

Two cells are a pair if they are of one batch (usually one donor), and either is among the other's
nearest neighbours by cosine. The neighbours are sought among all the batch's cells, of any label.
Unless the study gives their number, they are the nearest 1.5%.

The search does not list each cell's neighbours. It finds each cell's cosine with its farthest
neighbour, and then takes every cell of the other group that is at least as near.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..probes.arrays import Array, Features, normalise_rows, split_into_blocks, subsample
from ..probes.neighbours import find_nearest_others
from ..probes.pairs import count_effective_cells
from ..probes.sample import NO_PAIRS
from ..reading.cells import Cells
from .odd_cells import mark_doublets
from .question.layout import MOST_CANDIDATES, group_by_batch
from .question.question import Question, Selection

# The share of its batch that counts as a cell's neighbours. With a fixed number of neighbours, the
# losses that are measured on the pairs would drift as cells are added.
NEAREST_SHARE = 0.015
FEWEST_NEIGHBOURS = 10
# The share that they never pass. Ten neighbours would cover much of a small donor, and so be no
# look-alikes.
WIDEST_SHARE = 0.05
MOST_PAIRS = 30_000

# Shares of the pairs.
MANY_DOUBLETS = 0.6  # among real NK and T cells, a third of the pairs usually hold one
NOTABLE_SHARE = 0.05  # a label or donor that is in fewer cannot carry a finding

# The cosines between the groups are computed in tiles of this size.
FIRST_CELLS_AT_ONCE = 512
SECOND_CELLS_AT_ONCE = 8192
COSINE_ROUNDING = 1e-13  # two ways of multiplying may round the same cosine differently


class LeftOut(NamedTuple):
    """Names a label or donor that is left out, to see whether a finding rests on it alone."""

    kind: Literal["label", "donor"]
    name: str
    selection: Selection  # the cells that remain

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True)
class Lookalikes:
    """Holds the look-alike pairs of one embedding. The first group's cell comes first in each."""

    pairs: Array  # (pairs, 2): positions in the question's sample
    rows: Array  # (pairs, 2): the same cells as rows of the data
    is_doublet: Array  # for each cell of the sample, whether it looks like a doublet

    def select_pairs(self, is_counted: Array) -> "Lookalikes":
        """Keeps the pairs of which both cells count. `is_counted` is by row of the data."""
        is_kept = is_counted[self.rows].all(axis=1)
        return Lookalikes(self.pairs[is_kept], self.rows[is_kept], self.is_doublet)

    @property
    def has_doublet(self) -> Array:
        """Marks the pairs in which either cell looks like a doublet."""
        return np.asarray(self.is_doublet[self.pairs].any(axis=1))

    @property
    def doublet_problem(self) -> str | None:
        """Says why the model cannot be blamed for these pairs, if too many hold a doublet."""
        if not len(self.pairs):
            return None
        share = self.has_doublet.mean()
        if share < MANY_DOUBLETS:
            return None
        return (
            f"in {share:.0%} of the look-alike pairs one cell looks like a doublet, with both "
            "groups' markers and far more counts than most cells of its label; leave doublets "
            "out with data.exclude"
        )

    def list_left_out(self, cells: Cells, selection: Selection) -> list[LeftOut]:
        """Lists the selection less each label, and each donor, on which a finding could rest."""
        rows = self.select_pairs(selection.mark_cells(cells)).rows

        variants = []
        for label in _find_notable_names(cells.labels[rows]):
            labels = tuple(sorted([*selection.without_labels, label]))
            variants.append(LeftOut("label", label, replace(selection, without_labels=labels)))
        for donor in _find_notable_names(cells.donors[rows]):
            variants.append(LeftOut("donor", donor, replace(selection, without_donor=donor)))
        return variants


def _find_notable_names(names_by_pair: Array) -> list[str]:
    """Finds the names in (pairs, 2) that are in a notable share of the pairs, but not in all."""
    names = set(names_by_pair.ravel().tolist()) - {""}

    notable = []
    for name in sorted(names):
        share = (names_by_pair == name).any(axis=1).mean()
        if NOTABLE_SHARE <= share < 1:
            notable.append(name)
    return notable


def find_lookalikes(cells: Cells, question: Question, embedding: Array) -> Lookalikes:
    """Finds the look-alike pairs among the question's test cells, and marks likely doublets."""
    groups = question.groups
    layout = question.layout
    batches = []
    for rows, candidates in group_by_batch(
        layout.batches, question.sample_test_rows, layout.test_rows
    ):
        batches.append((rows[groups[rows] == 0], rows[groups[rows] == 1], candidates))

    pair_rows = find_lookalike_pairs(embedding, batches, question.lookalike_neighbours)
    if (
        count_effective_cells(pair_rows) < question.fewest_cells
        and question.lookalike_neighbours is None
    ):
        # They rest on too few cells for a verdict, and looser pairs are better than none.
        pair_rows = find_lookalike_pairs(embedding, batches, neighbours=None, widening=2)

    sample_rows = question.sample.rows
    position_by_row = np.zeros(len(groups), int)
    position_by_row[sample_rows] = np.arange(len(sample_rows))
    pairs = np.unique(position_by_row[pair_rows], axis=0)
    return Lookalikes(pairs, sample_rows[pairs], mark_doublets(cells, question))


def find_lookalike_pairs(
    embedding: Array,
    batches: list[tuple[Array, Array, Array]],
    neighbours: int | None,
    widening: int = 1,
) -> Array:
    """Gives the pairs of all batches as (pairs, 2) rows of the data, subsampled to MOST_PAIRS.

    Each batch is the rows of its first group, those of its second, and those of all its cells.
    `neighbours` and `widening` are as in `find_close_pairs`.

    This is reservoir sampling. Every pair draws a random key, and those with the lowest are kept,
    so that all the pairs are never in memory at once.
    """
    rng = np.random.default_rng(0)
    pairs = NO_PAIRS
    keys = np.empty(0)
    for first, second, candidates in batches:
        tiles = find_close_pairs(embedding, first, second, candidates, neighbours, widening)
        for new_pairs in tiles:
            pairs = np.vstack([pairs, new_pairs])
            keys = np.concatenate([keys, rng.random(len(new_pairs))])
            if len(pairs) > MOST_PAIRS:
                lowest = np.sort(np.argpartition(keys, MOST_PAIRS)[:MOST_PAIRS])
                pairs = pairs[lowest]
                keys = keys[lowest]
    return pairs


def find_close_pairs(
    embedding: Array,
    first: Array,
    second: Array,
    candidates: Array,
    neighbours: int | None,
    widening: int = 1,
) -> Iterator[Array]:
    """Yields the pairs of a `first` and a `second` cell in which either is the other's neighbour.

    All cells are rows of the data, and the pairs come as several arrays of (pairs, 2). A cell has
    so many `neighbours` among the `candidates`. If that is None, it has the usual share of them,
    times `widening`.
    """
    if neighbours is None:
        # A share of a random part of the cells reaches as far as that share of them all.
        candidates = subsample(candidates, MOST_CANDIDATES)
        usual_count = max(round(NEAREST_SHARE * len(candidates)), FEWEST_NEIGHBOURS)
        neighbours = min(widening * usual_count, int(WIDEST_SHARE * len(candidates)))
    if not (len(first) and len(second) and neighbours and len(candidates) > 1):
        return
    neighbours = min(neighbours, len(candidates) - 1)

    rows = np.concatenate([first, second])
    thresholds = _find_farthest_cosines(embedding, rows, candidates, neighbours) - COSINE_ROUNDING
    first_thresholds, second_thresholds = np.split(thresholds, [len(first)])

    for in_second in split_into_blocks(np.arange(len(second)), SECOND_CELLS_AT_ONCE):
        second_vectors = _normalise_rows(embedding, second[in_second])
        for in_first in split_into_blocks(np.arange(len(first)), FIRST_CELLS_AT_ONCE):
            cosines = _normalise_rows(embedding, first[in_first]) @ second_vectors.T
            # It is enough to be within the reach of either cell.
            first_hits, second_hits = np.nonzero(
                cosines
                >= np.minimum(first_thresholds[in_first, None], second_thresholds[in_second])
            )
            yield np.column_stack([first[in_first[first_hits]], second[in_second[second_hits]]])


def _find_farthest_cosines(
    embedding: Array, rows: Array, candidates: Array, neighbours: int
) -> Array:
    """Gives each cell's cosine with the farthest of its neighbours."""
    farthest = find_nearest_others(Features.from_raw(embedding), rows, candidates, neighbours)[
        :, -1
    ]

    cosines = []
    for block in split_into_blocks(np.arange(len(rows))):
        products = _normalise_rows(embedding, rows[block])
        products *= _normalise_rows(embedding, farthest[block])
        cosines.append(products.sum(axis=1))
    return np.concatenate(cosines)


def _normalise_rows(embedding: Array, rows: Array) -> Array:
    """Gives these rows at unit length, in float64.

    Embeddings that are means over many tokens all point one way, so their cosines differ only in
    digits that float32 drops.
    """
    return normalise_rows(embedding[rows].astype(np.float64))
