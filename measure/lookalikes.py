"""Look-alike pairs: cells of the two groups that are neighbours. No protein and no seed has a say in them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..probes.arrays import Array, Features, blocks, thinned, unit_rows
from ..probes.neighbours import nearest_others
from ..probes.pairs import effective_cells
from ..probes.sample import NO_PAIRS
from ..reading.cells import Cells
from .layout import MOST_CANDIDATES, by_batch
from .odd_cells import look_like_doublets
from .question import Question, Selection

NEAREST_SHARE = 0.015  # at a fixed number of neighbours, shares drift as cells are added
FEWEST_NEIGHBOURS = 10
WIDEST_SHARE = 0.05  # of a small donor; ten neighbours would cover much of it, and be no look-alikes
MOST_PAIRS = 30_000


MANY_DOUBLETS = 0.6  # of the pairs; among real NK and T cells, a third is usual
NOTABLE_SHARE = 0.05  # of the pairs; a label or donor with fewer cannot carry a finding


class LeftOut(NamedTuple):
    kind: Literal["label", "donor"]
    name: str
    selection: Selection

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True)
class Lookalikes:
    """`pairs` are places in the question's sample, and `rows` the same as rows of the data."""

    pairs: Array
    rows: Array
    is_doublet: Array  # for each cell of the sample

    def among(self, is_counted: Array) -> "Lookalikes":
        """`is_counted` is by row of the data."""
        is_kept = is_counted[self.rows].all(1)
        return Lookalikes(self.pairs[is_kept], self.rows[is_kept], self.is_doublet)

    @property
    def has_doublet(self) -> Array:
        """For each pair."""
        return np.asarray(self.is_doublet[self.pairs].any(1))

    @property
    def doublet_problem(self) -> str | None:
        """Why these pairs cannot be blamed on the model, if too many hold a cell that looks like two."""
        share = self.has_doublet.mean() if len(self.pairs) else 0
        if share < MANY_DOUBLETS:
            return None
        return (
            f"in {share:.0%} of the look-alike pairs one cell looks like a doublet, with both groups' markers "
            "and far more counts than its label; leave doublets out with data.exclude"
        )

    def left_out(self, cells: Cells, selection: Selection) -> list[LeftOut]:
        """The selection less each label and donor that is in a notable share of its pairs, but not in all."""
        rows, found = self.among(selection.mask(cells)).rows, []
        for label in _notable(cells.labels[rows]):
            labels = tuple(sorted([*selection.without_labels, label]))
            found.append(LeftOut("label", label, replace(selection, without_labels=labels)))
        for donor in _notable(cells.donors[rows]):
            found.append(LeftOut("donor", donor, replace(selection, without_donor=donor)))
        return found


def _notable(of_pairs: Array) -> list[str]:
    names = sorted(set(of_pairs.ravel().tolist()) - {""})
    return [name for name in names if NOTABLE_SHARE <= (of_pairs == name).any(1).mean() < 1]


def find_lookalikes(cells: Cells, question: Question, embedding: Array) -> Lookalikes:
    groups, sample = question.groups, question.sample
    batches = [
        (chosen[groups[chosen] == 0], chosen[groups[chosen] == 1], candidates)
        for chosen, candidates in by_batch(question.layout.batches, question.tested, question.layout.tested)
    ]
    found = lookalike_pairs(embedding, batches, question.neighbours)
    if effective_cells(found) < question.fewest_cells and question.neighbours is None:
        found = lookalike_pairs(embedding, batches, None, widening=2)  # looser pairs are better than none
    place = np.zeros(len(groups), int)
    place[sample.rows] = np.arange(len(sample.rows))
    pairs = np.unique(place[found], axis=0)
    return Lookalikes(pairs, sample.rows[pairs], look_like_doublets(cells, question))


def lookalike_pairs(
    embedding: Array, batches: list[tuple[Array, Array, Array]], neighbours: int | None, widening: int = 1
) -> Array:
    """(pairs, 2) rows in which one cell is among the other's nearest by cosine, thinned to MOST_PAIRS.

    Each batch is the first group's cells, the second's, and all the candidates, of any label.
    """
    rng, kept, draws = np.random.default_rng(0), NO_PAIRS, np.empty(0)
    for first, second, candidates in batches:
        for found in close_pairs(embedding, first, second, candidates, neighbours, widening):
            kept, draws = np.vstack([kept, found]), np.r_[draws, rng.random(len(found))]
            if len(kept) > MOST_PAIRS:
                drawn = np.sort(np.argpartition(draws, MOST_PAIRS)[:MOST_PAIRS])
                kept, draws = kept[drawn], draws[drawn]
    return kept


def close_pairs(
    embedding: Array, first: Array, second: Array, candidates: Array, neighbours: int | None, widening: int = 1
) -> Iterator[Array]:
    if neighbours is None:
        # A share of a random part of the cells reaches as far as that share of them all.
        candidates = thinned(candidates, MOST_CANDIDATES)
        usual = max(round(NEAREST_SHARE * len(candidates)), FEWEST_NEIGHBOURS)
        neighbours = min(widening * usual, int(WIDEST_SHARE * len(candidates)))
    if not (len(first) and len(second) and neighbours and len(candidates) > 1):
        return
    reach = _reach(embedding, np.r_[first, second], candidates, min(neighbours, len(candidates) - 1))
    of_first, of_second = np.split(reach - 1e-13, [len(first)])  # two products may round one cosine differently
    for columns in blocks(np.arange(len(second)), 8192):
        table = _unit(embedding, second[columns])
        for rows in blocks(np.arange(len(first)), 512):
            cosines = _unit(embedding, first[rows]) @ table.T
            near, far = np.nonzero(cosines >= np.minimum(of_first[rows, None], of_second[columns]))
            yield np.c_[first[rows[near]], second[columns[far]]]


def _reach(embedding: Array, cells: Array, candidates: Array, neighbours: int) -> Array:
    """Each cell's cosine with the farthest of its neighbours."""
    farthest = nearest_others(Features.raw(embedding), cells, candidates, neighbours)[:, -1]
    parts = blocks(np.arange(len(cells)))
    return np.concatenate([(_unit(embedding, cells[at]) * _unit(embedding, farthest[at])).sum(1) for at in parts])


def _unit(embedding: Array, rows: Array) -> Array:
    # Pooled states all point one way, so their cosines differ only in digits that float32 drops.
    return unit_rows(embedding[rows].astype(np.float64))
