"""What an embedding does not hold of each gene, a block of genes at a time."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ..probes.arrays import Array, blocks
from ..probes.decoding import Decoder
from ..probes.feature_maps import kernel_features
from ..probes.sample import Sample, centred
from .levels import Logs

FEWEST_CELLS = 10  # that express a gene
MOST_SMOOTH_FEATURES = 100
CELLS_A_FEATURE = 10
ALL_BUT_HELD = 0.01  # of a gene's variance; a smaller remainder is the decoder's rounding


class _ByGene:
    """Some cells' sparse values, of which only the genes that are asked for become dense."""

    def __init__(self, logs: Logs, rows: Array) -> None:
        self.blocks = [logs(some).tocsc() for some in blocks(rows)]

    def __call__(self, genes: Array) -> Array:
        return np.vstack([block[:, genes].toarray(order="C") for block in self.blocks])


class Remainders:
    """Each level's copy of a gene in a sample's test cells, less what z tells of that gene.

    A level has its own values, in `given`, or those that are decoded from it. The first of `given` is the RNA, and
    the last of `decoders` is z.
    """

    def __init__(
        self, sample: Sample, embedding: Array, given: Mapping[str, Logs], decoders: Mapping[str, Decoder]
    ) -> None:
        rows, rna = sample.rows[sample.test], next(iter(given.values()))
        self.cells, self.batches = sample.test, sample.batches[sample.test]
        own = {level: _ByGene(logs, rows) for level, logs in given.items()}
        cells_a_gene = np.sum([np.diff(block.indptr) for block in next(iter(own.values())).blocks], 0)
        self.expressed = np.flatnonzero(cells_a_gene >= FEWEST_CELLS)
        teachers = {decoder.teachers.tobytes(): decoder.teachers for decoder in decoders.values()}
        taught = {key: _ByGene(rna, cells) for key, cells in teachers.items()}
        self.copies: dict[str, Callable[[Array], Array]] = dict(own)
        for level, decoder in decoders.items():
            self.copies[level] = partial(_decoded, decoder.of(rows), taught[decoder.teachers.tobytes()])
        self.in_z = self.copies.pop(list(decoders)[-1])
        features = min(len(rows) // CELLS_A_FEATURE + 1, MOST_SMOOTH_FEATURES)
        smooth = centred(kernel_features(embedding[rows], 1, features), self.batches)
        self.smooth = np.linalg.qr(smooth)[0].astype(np.float32)

    @property
    def levels(self) -> list[str]:
        """From the RNA to the last before z."""
        return list(self.copies)

    def of(self, genes: Array, level: str) -> Array:
        """(test cells, genes). Zero for a gene that z holds."""
        values, held = (centred(read(genes), self.batches, np.float32) for read in (self.copies[level], self.in_z))
        whole = _products(values, values)
        held *= _products(values, held) / np.maximum(_products(held, held), 1e-30)
        values -= held
        # The decoder is linear, so what is a curve in z is taken off too.
        values -= self.smooth @ (self.smooth.T @ values)
        values[:, _products(values, values) <= ALL_BUT_HELD * whole] = 0
        return values


def _decoded(decoder: Decoder, known: _ByGene, genes: Array) -> Array:
    return decoder.decode(known(genes))


def _products(one: Array, other: Array) -> Array:
    return np.einsum("ij,ij->j", one, other)
