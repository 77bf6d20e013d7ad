"""Single genes that tell a target what a level's components do not. A ridge over thousands of genes drowns them.

They are chosen in the RNA, and every level reads its own copy. So no level is favoured, and no model has a say.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array
from ..probes.sample import batch_sizes, centred, orthonormal

GENE_FOLDS = 5  # each cell is scored with genes and slopes from the other folds
MARKERS_READ = (3, 10, 30)  # the first so many
FEWEST_EXPRESSING = 10  # cells


def choose_markers(logs: Any, batches: Array, components: Array, errors: Array) -> Array:
    """The columns of `logs` (targets, folds, markers) that go most with the `errors` (cells, targets)."""
    cells = len(batches)
    of_batches = csr_array((batch_sizes(batches) ** -0.5, (batches, np.arange(cells))))
    axes = orthonormal(components, batches).astype(np.float32)
    explained = np.vstack([(of_batches @ logs).toarray(), axes.T @ logs])
    squares = logs.power(2).sum(0, dtype=np.float64)
    left = squares - np.square(explained).sum(0)
    is_open = (left > 1e-4 * squares) & ((logs != 0).sum(0) >= FEWEST_EXPRESSING)
    products = []
    for fold in range(GENE_FOLDS):
        ours = np.where(np.arange(cells)[:, None] % GENE_FOLDS == fold, errors, 0)
        taken_off = np.vstack([of_batches @ ours, axes.T @ ours]).T @ explained
        products.append(ours[fold::GENE_FOLDS].T.astype(np.float32) @ logs[fold::GENE_FOLDS] - taken_off)
    by_fold = np.stack(products, 1)[..., is_open]
    evidence = np.abs(by_fold.sum(1, keepdims=True) - by_fold) / np.sqrt(left[is_open])
    return np.flatnonzero(is_open)[np.argsort(-evidence, 2, kind="stable")[..., : MARKERS_READ[-1]]]


def marker_gains(genes: Array, columns: Array, batches: Array, components: Array, errors: Array) -> Array:
    """What the first markers add to each target's prediction: (targets, how many, cells)."""
    axes, genes = orthonormal(components, batches), centred(genes, batches)
    genes -= axes @ (axes.T @ genes)
    genes = np.ascontiguousarray(genes.T)
    counts = sorted({min(count, columns.shape[2]) for count in MARKERS_READ})
    return np.array([nested_gains(genes, *target, counts).T for target in zip(columns, errors.T, strict=True)])


def nested_gains(genes: Array, chosen_by_fold: Array, errors: Array, counts: Sequence[int]) -> Array:
    """Least squares on the first so many of the chosen `genes` (genes, cells): (cells, counts).

    Each fold has its own genes, and one Cholesky factor gives its fits for all the `counts`.
    """
    needed, chosen_by_fold = np.unique(chosen_by_fold, return_inverse=True)
    table = np.vstack([genes[needed], errors], dtype=np.float64)
    folds = [table[:, fold::GENE_FOLDS].copy() for fold in range(GENE_FOLDS)]
    counted = [fold if fold[-1].all() else fold[:, fold[-1] != 0] for fold in folds]
    products = np.array([fold @ fold.T for fold in counted])
    # As if each gene had one more usual cell, which steadies a gene that repeats another.
    steadying = np.diag(np.einsum("ij,ij->i", table, table) / len(errors) + 1e-12)
    is_among_first = np.arange(chosen_by_fold.shape[1])[:, None] < counts
    gains = np.zeros((len(errors), len(counts)), np.float32)
    for fold, (chosen, training) in enumerate(zip(chosen_by_fold, products.sum(0) - products + steadying, strict=True)):
        inverse = np.linalg.inv(np.linalg.cholesky(training[chosen][:, chosen]))
        slopes = inverse.T @ (is_among_first * (inverse @ training[chosen, -1])[:, None])
        gains[fold::GENE_FOLDS] = folds[fold][chosen].T @ slopes
    return gains
