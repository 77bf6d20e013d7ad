"""The pairs of labels that a model mixes, and the targets in which their look-alike cells differ."""

from dataclasses import dataclass, replace

import numpy as np

from ..probes.arrays import Array, thinned
from ..probes.significance import critical
from ..reading.cells import Cells
from .layout import CELLS_OF_A_RARE_GROUP, by_batch
from .lookalikes import Lookalikes, close_pairs, find_lookalikes
from .question import Question, about_labels, about_targets
from .skills import Skills, mean_of
from .targets import GAP


@dataclass(frozen=True)
class MixedLabels:
    """Two labels, and the effective cells behind their look-alike pairs."""

    first: str
    second: str
    cells: float


def mixed_labels(question: Question, embedding: Array) -> list[MixedLabels]:
    """The pairs of labels that the embedding mixes enough for a verdict, the most mixed first."""
    names, labels = ["", *question.label_names], question.labels + 1
    layout = question.layout
    tested = layout.tested
    of_labels = [
        thinned(tested[labels[tested] == code], CELLS_OF_A_RARE_GROUP) for code, name in enumerate(names) if name
    ]
    anchors = np.sort(np.concatenate([np.empty(0, int), *of_labels]))
    degrees = np.zeros((len(anchors), len(names)))  # each cell's look-alikes, by their label
    for chosen, candidates in by_batch(layout.batches, anchors, tested):
        for pairs in close_pairs(embedding, chosen, chosen, candidates, question.neighbours):
            np.add.at(degrees, (np.searchsorted(anchors, pairs[:, 0]), labels[pairs[:, 1]]), 1)
    sums, squares = np.zeros((2, len(names), len(names)))
    np.add.at(sums, labels[anchors], degrees)
    np.add.at(squares, labels[anchors], degrees**2)
    of_side = sums**2 / np.maximum(squares, 1)
    effective = np.minimum(of_side, of_side.T)
    found = [
        MixedLabels(str(names[a]), str(names[b]), effective[a, b])
        for a, b in np.argwhere(np.triu(effective >= question.fewest_cells, 1)).tolist()
    ]
    return sorted(found, key=lambda mixed: -mixed.cells)


@dataclass(frozen=True)
class Contrast:
    """Two groups, narrowed to the targets that are shown to differ between their look-alikes.

    For each of those, `sizes` is the mean squared gap, and `clarity` the mean gap over its spread.
    """

    question: Question
    lookalikes: Lookalikes
    sizes: Array
    clarity: Array

    @property
    def can_be_read(self) -> bool:
        return bool(self.question.names) and not (self.lookalikes.doublet_problem or self.question.problem)


def contrast_of(cells: Cells, question: Question, embedding: Array, labels: MixedLabels | None) -> Contrast:
    """Without `labels`, of the question's own groups."""
    if labels:
        question = about_labels(question, cells, labels.first, labels.second)
    lookalikes = find_lookalikes(cells, question, embedding)
    sample = replace(question.sample, pairs=lookalikes.pairs)
    differs, sizes, clarity = np.zeros(len(question.names), bool), [], []
    for place, values in enumerate(question.values(sample.rows).T):
        gaps = sample.gaps(values)
        is_known = np.isfinite(gaps)
        if not is_known.any():
            continue
        skills = Skills.of({GAP: mean_of(gaps, sample, is_known)}, sample.pairs[is_known])
        gap, error = skills.difference(GAP)
        if skills.cells >= question.fewest_cells and abs(gap) > critical(skills.cells - 1, len(differs)) * error:
            differs[place] = True
            sizes.append(np.mean(gaps[is_known] ** 2) / question.kind.unit(values))
            clarity.append(abs(gap) / max(gaps[is_known].std(), 1e-9))
    return Contrast(about_targets(question, differs), lookalikes, np.array(sizes), np.array(clarity))
