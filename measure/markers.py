"""Single genes that tell a target what a level's components do not. A ridge over thousands of genes drowns them.

They are chosen in the RNA, and every level reads its own copy. So no level is favoured, and no model has a say.
"""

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
    counts = sorted({min(count, columns.shape[2]) - 1 for count in MARKERS_READ})
    return np.array([nested_gains(genes, *target)[:, counts].T for target in zip(columns, errors.T, strict=True)])


def nested_gains(genes: Array, chosen_by_fold: Array, errors: Array) -> Array:
    """Least squares on the first of the `genes` (genes, cells), the first two and so on, from one Cholesky factor."""
    gains, folds = np.zeros((len(errors), chosen_by_fold.shape[1]), np.float32), np.arange(len(errors)) % GENE_FOLDS
    for fold, chosen in enumerate(chosen_by_fold):
        table = np.asarray(genes[chosen], np.float64)
        training = table * ((folds != fold) & (errors != 0))
        # As if each gene had one more usual cell, which steadies a gene that repeats another.
        steadying = np.diag(np.einsum("ij,ij->i", table, table) / len(errors) + 1e-12)
        inverse = np.linalg.inv(np.linalg.cholesky(training @ training.T + steadying))
        slopes = inverse @ (training @ errors)
        gains[fold::GENE_FOLDS] = np.cumsum((inverse @ table[:, fold::GENE_FOLDS]).T * slopes, 1)
    return gains
