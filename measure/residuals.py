"""What an embedding does not hold of each gene, a block of genes at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import vstack

from ..probes.arrays import Array, blocks
from ..probes.decoding import Decoder
from ..probes.feature_maps import kernel_features
from ..probes.sample import Sample, centred
from .levels import Logs
from .markers import FEWEST_EXPRESSING

MOST_SMOOTH_FEATURES = 100
CELLS_A_FEATURE = 10
ALL_BUT_HELD = 0.01  # of a gene's variance; a smaller residual is the decoder's rounding


def _by_gene(logs: Logs, rows: Array) -> list[Any]:
    """Some cells' sparse values, from which a few genes are quickly taken."""
    return [logs(some).tocsc() for some in blocks(rows)]


def _dense(by_gene: list[Any], genes: Array) -> Array:
    return np.vstack([block[:, genes].toarray(order="C") for block in by_gene])


@dataclass(frozen=True, kw_only=True)
class GeneResiduals:
    """Each gene in a sample's test cells, less what z tells of it."""

    cells: Array
    batches: Array
    expressed: Array  # the genes that can be tested
    measured: list[Any]
    known: list[Any]  # of the decoder's training cells
    decoder: Decoder
    smooth: Array  # orthonormal curves in z

    def likeliest(self, errors: Array, count: int) -> Array:
        """The expressed genes that go most with any of the `errors` (test cells, targets), before z is taken off."""
        if len(self.expressed) <= count:
            return self.expressed
        logs: Any = vstack([block[:, self.expressed] for block in self.measured], "csc")
        means, squared = logs.mean(0), np.square(errors).T
        spreads = squared @ logs.power(2) - 2 * means * (squared @ logs) + np.outer(squared.sum(1), means**2)
        evidence = np.square(errors.T @ logs) / np.maximum(spreads, 1e-20)
        return np.sort(self.expressed[np.argsort(-evidence.max(0), kind="stable")[:count]])

    def of(self, genes: Array) -> Array:
        """(test cells, genes). Zero for a gene that z holds."""
        values = centred(_dense(self.measured, genes), self.batches, np.float32)
        held = centred(self.decoder.decode(_dense(self.known, genes)), self.batches, np.float32)
        whole = _products(values, values)
        held *= _products(values, held) / np.maximum(_products(held, held), 1e-30)
        values -= held
        # The decoder is linear, so what is a curve in z is taken off too.
        values -= self.smooth @ (self.smooth.T @ values)
        values[:, _products(values, values) <= ALL_BUT_HELD * whole] = 0
        return values


def gene_residuals(sample: Sample, embedding: Array, logs: Logs, decoder: Decoder) -> GeneResiduals:
    rows, batches = sample.rows[sample.test], sample.batches[sample.test]
    measured = _by_gene(logs, rows)
    cells_a_gene = np.sum([np.diff(block.indptr) for block in measured], 0)
    features = min(len(rows) // CELLS_A_FEATURE + 1, MOST_SMOOTH_FEATURES)
    curves = centred(kernel_features(embedding[rows], 1, features), batches)
    return GeneResiduals(
        cells=sample.test,
        batches=batches,
        expressed=np.flatnonzero(cells_a_gene >= FEWEST_EXPRESSING),
        measured=measured,
        known=_by_gene(logs, decoder.training_rows),
        decoder=decoder.of(rows),
        smooth=np.linalg.qr(curves)[0].astype(np.float32),
    )


def _products(one: Array, other: Array) -> Array:
    return np.einsum("ij,ij->j", one, other)
