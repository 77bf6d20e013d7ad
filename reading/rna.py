"""The RNA matrix, a block of cells at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..probes.arrays import Array
from ..study.errors import StudyError, listed
from .cells import Counts, Rna
from .counts import (
    as_counts,
    find_counts,
    is_scaled,
    measured,
    not_proportional,
    not_whole,
    unlogged,
    without_false_counts,
)
from .genes import Genes, describe_genes
from .modalities import find_rna, rna_name, typed_antibodies
from .stores import Source, open_store


def read_rna(source: Source, rna_key: str | None, named: str | None) -> Iterator[Rna]:
    with open_store(source) as store:
        rna = find_rna(store, rna_key)
        if named and named not in rna.matrices:
            raise StudyError(f"data.counts is {named!r}, but the RNA matrices are {listed(rna.matrices)}.")
        candidates = {named: rna.matrices[named]} if named else measured(rna.matrices, are_genes=True)
        if rna.matrices and not candidates:
            raise StudyError(
                f"The RNA in {listed(rna.matrices)} has no zeros or is named as a model's output, so it is no "
                'measurement. Store the counts in layers["counts"] or, if this is measured, name it in data.counts.'
            )
        candidates = candidates if named else without_false_counts(candidates)
        place, fault = find_counts(candidates, not_proportional, 'Choose with data.counts = "{}".')
        # Values that are not counts are read as they are. Logs are better than scaled values, which have fewer genes.
        place = place or min(candidates, key=lambda name: is_scaled(candidates[name]), default=None)
        if not place:
            nothing = Counts(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(len(rna.obs), np.int64), 0)
            yield Rna(nothing, Genes([], []), None, fault, is_whole=False, signs=np.zeros(len(rna.obs), np.uint64))
            return
        matrix, saved_as = rna.matrices[place], ""
        if fault and (undone := unlogged(matrix)):
            matrix, fault, saved_as = undone, "", "logs"
        genes = describe_genes(matrix.var, typed_antibodies(store[rna_name(store, rna_key)]))
        weights = 2 * np.random.default_rng(0).integers(2**63, size=len(genes.symbols), dtype=np.uint64) + 1
        stored, is_whole = 0, not fault
        for block in matrix.blocks():
            if is_whole and not_whole(block).any():
                counts = as_counts(block)
                is_whole = counts is not None
                block, saved_as = (counts, saved_as or "normalised values") if is_whole else (block, "")
            yield Rna(Counts.of(block, stored), genes, place, fault, is_whole, _signs(block, weights), saved_as)
            stored += block.nnz


def _signs(block: Any, weights: Array) -> Array:
    """A weighted sum of each row's bits, which may overflow."""
    bits = csr_array((block.data.view(np.uint32).astype(np.uint64), block.indices, block.indptr), block.shape)
    return bits @ weights
