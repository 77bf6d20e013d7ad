"""The RNA matrix, a block of cells at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .counts import find_counts, not_proportional, not_whole
from .errors import StudyError, listed
from .genes import describe_genes
from .modalities import find_rna, rna_name, typed_antibodies
from .stores import open_store


def read_rna(path: Path, rna_key: str | None, named: str | None) -> Iterator[dict[str, Any]]:
    """Pieces of a CSR matrix, then its description. `fault` says why there are no counts, if there are none."""
    with open_store(path) as store:
        rna = find_rna(store, rna_key)
        if named and named not in rna.matrices:
            raise StudyError(f"data.counts is {named!r}, but the RNA matrices are {listed(rna.matrices)}.")
        place, fault = find_counts({named: rna.matrices[named]} if named else rna.matrices, not_proportional)
        # Values that are not counts are never ranked, but they still give principal components.
        place = place or named or next(iter(rna.matrices), None)
        yield {"place": place, "fault": fault, "cells": len(rna.obs), "indptr": np.zeros(1, np.int64)}
        if not place:
            return
        stored, whole = 0, not fault
        for block in rna.matrices[place].blocks():
            whole = whole and not not_whole(block).any()
            yield {"data": np.nan_to_num(block.data), "indices": block.indices.astype(np.int32)}
            yield {"indptr": block.indptr[1:].astype(np.int64) + stored}
            stored += block.nnz
        genes = describe_genes(rna.matrices[place].var, typed_antibodies(store[rna_name(store, rna_key)]))
        yield {"symbols": np.array(genes.symbols, str), "ids": np.array(genes.ids, str), "whole": whole}
