"""Whether an embedding was made with the cells' labels or conditions in hand. It would then win by repeating them."""

from dataclasses import dataclass

import numpy as np

from ..probes.arrays import Array, codes_of, thinned_evenly
from ..probes.feature_maps import kernel_features, standardised
from ..probes.sample import centred
from . import guards
from .neighbours import find_neighbours
from .question import Question

ALL_BUT_EXACT = 0.05  # of the column's variance is left
FAR_BETTER = 0.25  # of what the RNA's readers leave
HARDLY_CONFUSED = 0.1  # of the confusion in the RNA
CONFUSED = 0.03


def seen_column(embedding: Array, components: Array, question: Question, has_labels: bool) -> str:
    """ "labels", "conditions" or nothing.

    A model that outdoes our readers of the RNA still errs in some cells. One that had the column does not.
    """
    labels, conditions = (_Column.of(kinds, question) for kinds in (question.labels, question.conditions))
    if has_labels and labels and (labels.is_exact(embedding, components) or labels.is_pure(embedding, components)):
        return "labels"
    # Batch effects alone can keep conditions wholly apart, so pure neighbourhoods prove nothing of those.
    return "conditions" if conditions and conditions.is_exact(embedding, components) else ""


@dataclass(frozen=True)
class _Column:
    """Codes by row of the data, and the `rows` in which they are checked."""

    kinds: Array
    rows: Array

    @classmethod
    def of(cls, kinds: Array, question: Question) -> "_Column | None":
        rows = question.layout.tested
        rows = rows[kinds[rows] >= 0]
        rows = thinned_evenly(rows, kinds[rows], guards.MOST_CELLS)
        return cls(kinds, rows) if len(rows) >= guards.FEWEST_CELLS and np.ptp(kinds[rows]) else None

    def is_exact(self, embedding: Array, components: Array) -> bool:
        left = self._left_by(standardised(embedding[self.rows]))
        return left < ALL_BUT_EXACT and left < FAR_BETTER * self._left_by(kernel_features(components[self.rows], 1))

    def is_pure(self, embedding: Array, components: Array) -> bool:
        in_rna = self._confusion_in(components)
        return in_rna > CONFUSED and self._confusion_in(embedding) < HARDLY_CONFUSED * in_rna

    def _left_by(self, features: Array) -> float:
        codes, one_batch = codes_of(self.kinds[self.rows]), np.zeros(len(self.rows), int)
        known = centred(np.eye(codes.max() + 1)[codes], one_batch)
        predicted, _ = guards.left_out(features, known, one_batch)
        return float(np.square(predicted - known).sum() / np.square(known).sum())

    def _confusion_in(self, space: Array) -> float:
        return float(find_neighbours(space, 0 * self.kinds, self.rows, self.rows).mixing(self.kinds).mean())
