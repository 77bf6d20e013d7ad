"""Which pairs of labels a scan measures in full, where they are too many. No figure comes from here."""

import numpy as np
from scipy.linalg import solve
from scipy.special import ndtr

from ..probes.arrays import Array, thinned_evenly
from ..probes.components import GENES, most_variable
from ..probes.feature_maps import standardised
from ..probes.sample import centred
from ..reading.cells import Cells
from .contrasts import MixedLabels
from .embedded import Embedded
from .levels import dense
from .question import Question

# A pair's cost grows with the genes that its readers fit. With a whole transcriptome this allows 10 pairs.
PAIRS_TIMES_SQUARED_GENES = 10 * GENES**2
SCREENED_CELLS = 10_000
SHRINKAGE = 0.1


def affordable_pairs(cells: Cells) -> int:
    return PAIRS_TIMES_SQUARED_GENES // int(np.clip(cells.rna.counts.width, 1, GENES)) ** 2


def likeliest_first(
    mixed: list[MixedLabels], cells: Cells, question: Question, embedded: Embedded
) -> list[MixedLabels]:
    """By how many more of their cells a straight cut confuses in z than in the RNA, times how far their targets differ.

    With a head, also by how far it misses that difference.
    """
    rows = question.layout.tested[question.labels[question.layout.tested] >= 0]
    rows = thinned_evenly(rows, question.labels[rows], SCREENED_CELLS)
    labels, donors = question.labels[rows], question.layout.strata[rows]
    members = (labels == np.arange(len(question.label_names))[:, None]).astype(np.float32)

    def means_of(table: Array) -> Array:
        return members @ np.nan_to_num(table) / np.maximum(members @ np.isfinite(table), 1)

    def confused_in(table: Array) -> Array:
        """(labels, labels), by Fisher's discriminant with one covariance for all labels."""
        table = centred(standardised(table), donors, np.float32)
        means, sizes = means_of(table), np.maximum(members.sum(1), 1)
        table -= means[labels]
        covariance = table.T @ table / len(table) + SHRINKAGE * np.eye(table.shape[1])
        products = means @ solve(covariance, means.T, assume_a="pos")
        squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
        by_chance = table.shape[1] * (1 / sizes + 1 / sizes[:, None])
        return ndtr(-np.sqrt(np.maximum(squares - by_chance, 0)) / 2)

    def squared_gaps(table: Array) -> Array:
        means = means_of(table)
        return np.square(means[:, None] - means).sum(2)

    in_rna = confused_in(dense(cells.rna.logs, rows, most_variable(cells.rna.logs, rows)[0]))
    lost = confused_in(np.asarray(embedded.depths[embedded.z][rows])) - in_rna
    if question.kind.is_measured:
        lost *= squared_gaps(question.values(rows))
        if embedded.head:
            lost += squared_gaps(question.values(rows) - embedded.head.of(rows, question.columns))
    place = question.label_names.index
    return sorted(mixed, key=lambda pair: -lost[place(pair.first), place(pair.second)])
