"""Look-alike pairs: cells of the two groups that are neighbours; and the doublets and mislabelled cells among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ..probes.arrays import Array, Features, blocks, subsample, unit_rows
from ..probes.blends import fit_blend
from ..probes.feature_maps import kernel_features, standardise
from ..probes.neighbours import find_nearest_others
from ..probes.pairs import effective_cells
from ..probes.readers import fit_ridge_model
from ..probes.sample import NO_PAIRS, Holdout, Sample
from ..reading.cells import Cells
from .levels import LogReader, group_means, read_dense
from .neighbours.search import Neighbours, Points, find_neighbours
from .question.layout import MOST_CANDIDATES, group_by_batch
from .question.question import Question, Selection

NEAREST_SHARE = 0.015  # at a fixed number of neighbours, shares drift as cells are added
FEWEST_NEIGHBOURS = 10
WIDEST_SHARE = (
    0.05  # of a small donor; ten neighbours would cover much of it, and be no look-alikes
)
MOST_PAIRS = 30_000


MANY_DOUBLETS = 0.6  # of the pairs; among real NK and T cells, a third is usual
NOTABLE_SHARE = 0.05  # of the pairs; a label or donor with fewer cannot carry a finding

MORE_COUNTS = 1.5  # times the median of the cell's label in its donor
CLEAR_MARKER = 2.0  # robust standard deviations between the groups
SIGNATURE_GENES = 20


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
        for chosen, candidates in group_by_batch(
            question.layout.batches, question.tested, question.layout.tested
        )
    ]
    found = find_lookalike_pairs(embedding, batches, question.neighbours)
    if effective_cells(found) < question.fewest_cells and question.neighbours is None:
        found = find_lookalike_pairs(
            embedding, batches, None, widening=2
        )  # looser pairs are better than none
    place = np.zeros(len(groups), int)
    place[sample.rows] = np.arange(len(sample.rows))
    pairs = np.unique(place[found], axis=0)
    return Lookalikes(pairs, sample.rows[pairs], mark_doublets(cells, question))


def find_lookalike_pairs(
    embedding: Array,
    batches: list[tuple[Array, Array, Array]],
    neighbours: int | None,
    widening: int = 1,
) -> Array:
    """(pairs, 2) rows in which one cell is among the other's nearest by cosine, thinned to MOST_PAIRS.

    Each batch is the first group's cells, the second's, and all the candidates, of any label.
    """
    rng, kept, draws = np.random.default_rng(0), NO_PAIRS, np.empty(0)
    for first, second, candidates in batches:
        for found in find_close_pairs(embedding, first, second, candidates, neighbours, widening):
            kept, draws = np.vstack([kept, found]), np.r_[draws, rng.random(len(found))]
            if len(kept) > MOST_PAIRS:
                drawn = np.sort(np.argpartition(draws, MOST_PAIRS)[:MOST_PAIRS])
                kept, draws = kept[drawn], draws[drawn]
    return kept


def find_close_pairs(
    embedding: Array,
    first: Array,
    second: Array,
    candidates: Array,
    neighbours: int | None,
    widening: int = 1,
) -> Iterator[Array]:
    if neighbours is None:
        # A share of a random part of the cells reaches as far as that share of them all.
        candidates = subsample(candidates, MOST_CANDIDATES)
        usual = max(round(NEAREST_SHARE * len(candidates)), FEWEST_NEIGHBOURS)
        neighbours = min(widening * usual, int(WIDEST_SHARE * len(candidates)))
    if not (len(first) and len(second) and neighbours and len(candidates) > 1):
        return
    reach = _reach(
        embedding, np.r_[first, second], candidates, min(neighbours, len(candidates) - 1)
    )
    of_first, of_second = np.split(
        reach - 1e-13, [len(first)]
    )  # two products may round one cosine differently
    for columns in blocks(np.arange(len(second)), 8192):
        table = _unit(embedding, second[columns])
        for rows in blocks(np.arange(len(first)), 512):
            cosines = _unit(embedding, first[rows]) @ table.T
            near, far = np.nonzero(cosines >= np.minimum(of_first[rows, None], of_second[columns]))
            yield np.c_[first[rows[near]], second[columns[far]]]


def _reach(embedding: Array, cells: Array, candidates: Array, neighbours: int) -> Array:
    """Each cell's cosine with the farthest of its neighbours."""
    farthest = find_nearest_others(Features.raw(embedding), cells, candidates, neighbours)[:, -1]
    parts = blocks(np.arange(len(cells)))
    return np.concatenate(
        [(_unit(embedding, cells[at]) * _unit(embedding, farthest[at])).sum(1) for at in parts]
    )


def _unit(embedding: Array, rows: Array) -> Array:
    # Pooled states all point one way, so their cosines differ only in digits that float32 drops.
    return unit_rows(embedding[rows].astype(np.float64))


def mark_doublets(cells: Cells, question: Question) -> Array:
    """For each cell of the sample: whether it is large for its label and donor, and has both groups' markers."""
    rna, targets, rows = cells.rna, question.targets, question.sample.rows
    groups = question.groups[rows]
    if not (rna.is_empty or rna.fault):
        sizes = np.concatenate(
            [np.empty(0), *(rna.counts.rows(some).sum(1) for some in blocks(rows))]
        )
    elif targets.counts is not None:
        sizes = np.nansum(targets.counts[rows], 1)
    else:
        return np.zeros(len(rows), bool)
    if question.kind.are_labels:
        markers = _signatures(rna.logs, rows, groups)
    else:
        markers = targets.values[rows] if targets.counts is None else np.log1p(targets.counts[rows])
    kinds = np.unique(np.c_[cells.labels[rows], cells.donors[rows]], axis=0, return_inverse=True)[
        1
    ].ravel()
    usual = np.array([np.median(sizes[kinds == kind]) for kind in range(kinds.max(initial=-1) + 1)])
    return (sizes > MORE_COUNTS * usual[kinds]) & _has_both_markers(markers, groups)


def mark_mislabelled(cells: Cells, question: Question, components: Array | None) -> Array:
    """For each cell of the sample, by its RNA's `components` and its antibodies. No model has a say."""
    rows, found = question.sample.rows, np.zeros(len(cells), bool)
    tables = [] if components is None else [components[rows]]
    panel = question.targets.values[rows]
    is_known = np.isfinite(panel).all(0)
    if is_known.any() and not question.kind.may_come_from_rna:
        tables.append(panel[:, is_known])
    if tables:
        found[rows] = _look_like_other_group(tables, question.groups[rows], question.sample)
    if components is not None:
        in_rna = find_neighbours(
            Points(components), question.layout.batches, question.tested, question.layout.tested
        )
        found[_look_like_neither_group(in_rna, question.groups, cells.labels)] = True
    return found[rows]


def _signatures(logs: LogReader, rows: Array, groups: Array) -> Array:
    """Markers for cells without antibodies: the mean expression of the genes that are highest in each group."""
    order = np.argsort(np.subtract(*group_means(logs, rows, groups)), kind="stable")
    return np.stack(
        [
            read_dense(logs, rows, genes).mean(1)
            for genes in (order[:SIGNATURE_GENES], order[-SIGNATURE_GENES:])
        ],
        1,
    )


def _has_both_markers(panel: Array, groups: Array) -> Array:
    panel = panel[:, np.isfinite(panel).all(0)]
    if not (panel.shape[1] and (groups == 0).any() and (groups == 1).any()):
        return np.zeros(len(panel), bool)
    first, second = (
        np.quantile(panel[groups == group], [0.25, 0.5, 0.75], axis=0) for group in (0, 1)
    )
    spread = np.maximum((first[2] - first[0] + second[2] - second[0]) / 2.7, 1e-9)
    apart, middle = (first[1] - second[1]) / spread, (first[1] + second[1]) / 2
    markers = [apart.argmax(), apart.argmin()]
    if apart.max() < CLEAR_MARKER or apart.min() > -CLEAR_MARKER:
        return np.zeros(len(panel), bool)
    return np.asarray((panel[:, markers] > middle[markers]).all(1))


FAR = 3.0  # robust standard deviations from the cell's own group
SURELY_OTHER = 0.75  # of the way from its own group's usual cell to the other's
AMONG_STRANGERS, USUAL_STRANGERS = (
    0.9,
    0.3,
)  # shares of a cell's neighbours that are in neither group


def _look_like_other_group(tables: list[Array], groups: Array, sample: Sample) -> Array:
    """For each cell of the sample, by readers of the `tables` that did not see it."""
    cells, found = sample.test, np.zeros(len(groups), bool)
    if len(np.unique(groups[cells])) < 2:
        return found
    sample, values = (
        replace(sample, holdouts=[Holdout(cells, cells)], pairs=sample.pairs[:0]),
        groups.astype(float),
    )
    maps = [standardise(np.hstack(tables)), *(kernel_features(table, 1) for table in tables)]
    readers = [fit_ridge_model(table, values[:, None], sample) for table in maps]
    scores = fit_blend(
        [reader.predictors(values[:, None], sample)[0] for reader in readers], values, sample
    ).cells
    for group in (0, 1):
        is_ours = groups[cells] == group
        low, usual, high = np.quantile(scores[is_ours], [0.25, 0.5, 0.75])
        apart = np.median(scores[~is_ours]) - usual
        strayed = (scores[is_ours] - usual) * np.sign(apart)
        found[cells[is_ours]] = strayed > max(FAR * (high - low) / 1.35, SURELY_OTHER * abs(apart))
    return found


def _look_like_neither_group(in_rna: Neighbours, groups: Array, labels: Array) -> Array:
    """Rows of the cells that lie among other labels in the RNA, though the usual cell of their label does not."""
    is_there = in_rna.nearest >= 0
    is_stranger = (groups[in_rna.nearest] < 0) & (labels[in_rna.nearest] != "") & is_there
    shares = is_stranger.sum(1) / is_there.sum(1)
    kinds = np.unique(labels[in_rna.rows], return_inverse=True)[1]
    usual = np.array(
        [np.median(shares[kinds == kind]) for kind in range(kinds.max(initial=-1) + 1)]
    )
    return in_rna.rows[(shares >= AMONG_STRANGERS) & (usual[kinds] <= USUAL_STRANGERS)]
