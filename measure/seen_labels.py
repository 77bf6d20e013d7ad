"""Whether an embedding was made with the cells' labels in hand. It would then win by repeating them."""

import numpy as np

from ..probes.arrays import Array, codes_of, thinned_evenly
from ..probes.feature_maps import kernel_features, standardised
from ..probes.sample import centred
from . import guards
from .neighbours import find_neighbours
from .question import Question

ALL_BUT_EXACT = 0.05  # of the labels' variance is left
FAR_BETTER = 0.25  # of what the RNA's readers leave
HARDLY_CONFUSED = 0.1  # of the confusion in the RNA
CONFUSED = 0.03


def has_seen_labels(embedding: Array, components: Array, question: Question) -> bool:
    """A model that outdoes our readers of the RNA still errs in some cells. One that had the labels does not."""
    rows = question.layout.tested
    rows = rows[question.labels[rows] >= 0]
    rows = thinned_evenly(rows, question.labels[rows], guards.MOST_CELLS)
    labels = codes_of(question.labels[rows])
    if len(rows) < guards.FEWEST_CELLS or not labels.any():
        return False
    one_batch = np.zeros(len(rows), int)
    known = centred(np.eye(labels.max() + 1)[labels], one_batch)

    def left_by(features: Array) -> float:
        return float(np.square(guards.left_out(features, known, one_batch)[0] - known).sum() / np.square(known).sum())

    def confusion_in(space: Array) -> float:
        return find_neighbours(space, 0 * question.labels, rows, rows).mixing(question.labels).mean()

    left = left_by(standardised(embedding[rows]))
    if left < ALL_BUT_EXACT and left < FAR_BETTER * left_by(kernel_features(components[rows], 1)):
        return True
    in_rna = confusion_in(components)
    return bool(in_rna > CONFUSED and confusion_in(embedding) < HARDLY_CONFUSED * in_rna)
