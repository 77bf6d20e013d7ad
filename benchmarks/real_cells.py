"""Embeddings and heads for real cells, so that a benchmark can plant a loss without a model."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_array
from sklearn.neural_network import MLPRegressor

from cellclaims.probes.arrays import Array
from cellclaims.probes.components import log_normalise
from cellclaims.probes.targets import compute_clr

ANTIBODIES = "protein_expression"
HEAD_FOLDS = 3


def log_rna(cells: AnnData) -> Array:
    return log_normalise(csr_array(cells.X)).toarray()


def rna_components(cells: AnnData, count: int = 32) -> Array:
    logs = log_rna(cells)
    logs -= logs.mean(0)
    axes = np.linalg.eigh(logs.T @ logs)[1][:, ::-1]
    return (logs @ axes[:, :count]).astype(np.float32)


def noisy(embedding: Array, size: float, seed: int) -> Array:
    """Each column gets noise of `size` times its own spread."""
    noise = np.random.default_rng(seed).normal(0, size * embedding.std(0), embedding.shape)
    return (embedding + noise).astype(np.float32)


def without_direction(embedding: Array, direction: Array) -> Array:
    unit = direction / np.linalg.norm(direction)
    return embedding - np.outer(embedding @ unit, unit)


def _mapped(cells: AnnData, seed: int, skew: int, width: int | None = None) -> Array:
    """The log RNA times a matrix of full rank, whose singular values are 1, 2^-skew, 3^-skew and so on."""
    rng, genes = np.random.default_rng(seed), cells.n_vars
    left, right = (np.linalg.qr(rng.normal(size=(rows, genes)))[0] for rows in (genes, width or genes))
    return (log_rna(cells) @ (left / np.arange(1, genes + 1) ** skew) @ right.T).astype(np.float32)


LOSSLESS: dict[str, Callable[[AnnData, int], Array]] = {
    "log RNA": lambda cells, _: log_rna(cells),
    "rotated": partial(_mapped, skew=0),
    "skewed": partial(_mapped, skew=1),
    "skewed and widened": partial(_mapped, skew=1, width=2000),
}


def out_of_fold_head(cells: AnnData, embedding: Array) -> pd.DataFrame:
    """Every antibody's CLR value, from a small network that did not see the cell."""
    counts = cells.obsm[ANTIBODIES]
    measured, folds = compute_clr(counts.to_numpy(float)), np.arange(len(cells)) % HEAD_FOLDS
    inputs, predicted = 3 * embedding / embedding.std(0).max(), np.zeros_like(measured)
    for fold in range(HEAD_FOLDS):
        network = MLPRegressor(hidden_layer_sizes=(64, 64), early_stopping=True, random_state=0)
        network.fit(inputs[folds != fold], measured[folds != fold])
        predicted[folds == fold] = network.predict(inputs[folds == fold])
    return pd.DataFrame(predicted, cells.obs_names, counts.columns)


def shrunk(head: pd.DataFrame, kept: float) -> pd.DataFrame:
    """With only a share of every difference between two cells."""
    return head.mean() + kept * (head - head.mean())
