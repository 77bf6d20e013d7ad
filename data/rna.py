"""The RNA matrix, a block of cells at a time."""

from collections.abc import Iterator

import numpy as np

from ..study.errors import StudyError, listed
from .cells import Counts, Rna
from .counts import find_counts, not_proportional, not_whole
from .genes import Genes, describe_genes
from .modalities import find_rna, rna_name, typed_antibodies
from .stores import Source, open_store


def read_rna(source: Source, rna_key: str | None, named: str | None) -> Iterator[Rna]:
    with open_store(source) as store:
        rna = find_rna(store, rna_key)
        if named and named not in rna.matrices:
            raise StudyError(f"data.counts is {named!r}, but the RNA matrices are {listed(rna.matrices)}.")
        place, fault = find_counts({named: rna.matrices[named]} if named else rna.matrices, not_proportional)
        # Values that are not counts are never ranked, but they still give principal components.
        place = place or named or next(iter(rna.matrices), None)
        if not place:
            nothing = Counts(np.zeros(0, np.float32), np.zeros(0, np.int32), np.zeros(len(rna.obs), np.int64), 0)
            yield Rna(nothing, Genes([], []), None, fault, is_whole=False)
            return
        genes = describe_genes(rna.matrices[place].var, typed_antibodies(store[rna_name(store, rna_key)]))
        stored, is_whole = 0, not fault
        for block in rna.matrices[place].blocks():
            is_whole = is_whole and not not_whole(block).any()
            yield Rna(Counts.of(block, stored), genes, place, fault, is_whole)
            stored += block.nnz
