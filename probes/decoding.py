"""Ridge regression from an embedding back to the RNA, in five folds. It sees no protein and no label.

Read as the RNA itself is, the decoded RNA gives an embedding credit for all that it holds, in whatever coordinates.
Leaving out single cells would not do: a cell's own RNA could be read off the shift that its absence makes.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .arrays import Array, Features, subsample
from .feature_maps import MOST_COLUMNS, find_leading_subspace

FOLDS = 5
FEWEST_CELLS, MANY_CELLS = 2000, 8000
PENALTIES = 10.0 ** np.arange(
    0, -13, -1
)  # as shares of the largest eigenvalue; a lossless map wants next to none
ROUNDING = (
    1e-12  # of the largest eigenvalue; less is what float32 leaves in a direction that is not used
)
STEADYING = 1e-4  # keeps a fold's fit finite in a direction that only that fold's cells have
# With more independent columns than this share of the cells, a fold's fit cannot find a map that is exact.
SETTLED_WIDTH = 0.9 * (FOLDS - 1) / FOLDS


@dataclass(frozen=True)
class Decoder:
    """It learns from the cells in `training_rows`, and predicts those in `rows`; both are rows of the data.

    `basis` is the training cells' embedding in orthonormal columns, and `pulls` each predicted cell's row times the
    inverse of its fold's normal equations.
    """

    training_rows: Array
    training_folds: Array
    basis: Array
    rows: Array
    folds: Array
    solved_rows: Array
    columns: int
    subspace: Array | None  # the leading directions in which it was read, if it was not read whole

    @property
    def is_truncated(self) -> bool:
        """Whether the embedding may have more directions than were read."""
        return self.subspace is not None and self.basis.shape[1] == self.subspace.shape[1]

    @property
    def cells_needed(self) -> int | None:
        """If the embedding is too wide for these cells to show that it lacks anything: how many would do."""
        is_settled = not self.is_truncated and self.basis.shape[1] <= SETTLED_WIDTH * len(
            self.training_rows
        )
        return None if is_settled else 100 * math.ceil(self.columns / SETTLED_WIDTH / 100)

    def select_cells(self, rows: Array) -> "Decoder":
        """For some of its cells."""
        order = np.argsort(self.rows)
        places = order[np.searchsorted(self.rows, rows, sorter=order)]
        return replace(
            self, rows=rows, folds=self.folds[places], solved_rows=self.solved_rows[places]
        )

    def decode(self, known: Array) -> Array:
        """From the training cells' values (cells, columns) to predictions (rows, columns), less their mean."""
        known = np.asarray(known - known.mean(0), np.float32)
        sums = [
            self.basis[self.training_folds == fold].T @ known[self.training_folds == fold]
            for fold in range(FOLDS)
        ]
        decoded = np.empty((len(self.rows), known.shape[1]), np.float32)
        for fold in range(FOLDS):
            decoded[self.folds == fold] = self.solved_rows[self.folds == fold] @ sum(
                sums[:fold] + sums[fold + 1 :]
            )
        return decoded


def choose_training_rows(cells: Array, width: int) -> Array:
    """Cells of any label will do, so that a small study can borrow from the rest of its file."""
    usual = min(max(8 * width, FEWEST_CELLS), MANY_CELLS)
    return subsample(cells, max(usual, math.ceil(width / SETTLED_WIDTH)))


def fit_decoder(
    embedding: Array, cells: Array, training_rows: Array, components: Array, rows: Array
) -> Decoder:
    """`cells` are all in the study, in a fixed order. The training cells' RNA `components` choose the penalty."""
    fold_of, place = np.zeros(len(embedding), int), np.full(len(embedding), -1)
    fold_of[cells], place[training_rows] = (
        np.arange(len(cells)) % FOLDS,
        np.arange(len(training_rows)),
    )
    features = Features.standardised(embedding, training_rows)
    subspace = None
    if features.width > max(MOST_COLUMNS, SETTLED_WIDTH * len(training_rows)):
        # So few cells could not show that it lacks anything, and an exact fit would take most of a run's time.
        subspace = find_leading_subspace(features[training_rows])

    def read(some_rows: Array) -> Array:
        if subspace is not None:
            return np.asarray(features[some_rows] @ subspace, np.float64)
        # In float64, or standardising would round away the faintest directions.
        return (np.asarray(embedding[some_rows], np.float64) - features.mean) / features.scale

    table = read(training_rows)
    basis, spectrum = _orthonormal(table)
    coordinates = basis[place[rows]]
    if (is_new := place[rows] < 0).any():
        coordinates[is_new] = read(rows[is_new]) @ (table.T @ basis / spectrum)
    shares = spectrum / spectrum.max(initial=0)
    diagonal = (
        1 + STEADYING + _best_penalty(basis, shares, components - components.mean(0)) / shares
    )
    pulls = np.empty(coordinates.shape, np.float32)
    for fold in range(FOLDS):
        is_ours = fold_of[rows] == fold
        pulls[is_ours] = _solved(
            coordinates[is_ours], diagonal, basis[fold_of[training_rows] == fold]
        )
    return Decoder(
        training_rows=training_rows,
        training_folds=fold_of[training_rows],
        basis=basis.astype(np.float32),
        rows=rows,
        folds=fold_of[rows],
        solved_rows=pulls,
        columns=features.width,
        subspace=subspace,
    )


def _orthonormal(table: Array) -> tuple[Array, Array]:
    """Left singular vectors and squared singular values, from the smaller of the two products."""
    is_wide = table.shape[1] > len(table)
    spectrum, vectors = np.linalg.eigh(table @ table.T if is_wide else table.T @ table)
    kept = spectrum > max(ROUNDING * spectrum[-1], 1e-10)
    return vectors[:, kept] if is_wide else table @ (
        vectors[:, kept] / np.sqrt(spectrum[kept])
    ), spectrum[kept]


def _best_penalty(basis: Array, shares: Array, known: Array) -> float:
    """By the error of leaving out each cell, among those that leave no more to fit than a fold's cells can."""
    shrinkages, projected = 1 / (1 + STEADYING + PENALTIES / shares[:, None]), basis.T @ known
    free = np.maximum(1 - 1 / len(basis) - np.square(basis) @ shrinkages, 1e-9)
    errors = [
        np.square((known - basis @ (shrinkage[:, None] * projected)) / left[:, None]).sum()
        for shrinkage, left in zip(shrinkages.T, free.T, strict=True)
    ]
    is_allowed = shrinkages.sum(0) <= SETTLED_WIDTH * len(basis)
    return float(PENALTIES[np.argmin(np.where(is_allowed, errors, np.inf))])


def _solved(coordinates: Array, diagonal: Array, left_out: Array) -> Array:
    """`coordinates` times the inverse of (diagonal - left_outᵀ left_out), by Woodbury's identity if quicker."""
    if len(diagonal) <= len(left_out):
        return np.linalg.solve(np.diag(diagonal) - left_out.T @ left_out, coordinates.T).T
    scaled = left_out / diagonal
    inner = np.linalg.solve(np.eye(len(left_out)) - scaled @ left_out.T, scaled @ coordinates.T)
    return coordinates / diagonal + inner.T @ scaled
