"""Digests that tell whether two runs were made on the same cells, and from which no cell can be read back."""

import hashlib

import numpy as np

from ...engine.fingerprints import digest
from ...probes.arrays import Array, blocks
from ...reading.cells import Cells
from ..question.question import Question


def identify_cells(cells: Cells, question: Question) -> dict[str, str]:
    """Gives a digest for each thing about the cells that a figure depends on, and their number under "count".

    They rest on what the file holds and not on what is computed from it, so another machine gives the same ones.
    """
    rows = question.layout.order
    return {
        "count": f"{len(rows):,}",
        "cells": digest(cells.ids[rows].tolist()),
        "labels": _digest_grouping(cells.labels[rows]),
        "donors": _digest_grouping(cells.donors[rows]),
        "batches": _digest_grouping(cells.batches[rows]),
        "conditions": _digest_grouping(cells.conditions[rows]),
        "test cells": _digest_grouping(np.isin(rows, question.layout.tested)),
        "measurements": digest(_digest_measurements(cells, question, rows)),
    }


def _digest_array(array: Array) -> str:
    """accepted.json stores these digests, so they must not follow the cache's checksum, which may change."""
    return digest([array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()])


def _digest_grouping(column: Array) -> str:
    """Digests which cells share a value, so that renaming a donor changes nothing."""
    _, first_rows, codes = np.unique(column, return_index=True, return_inverse=True)
    return _digest_array(first_rows[codes].astype("<i8"))


def _digest_measurements(cells: Cells, question: Question, rows: Array) -> list[str]:
    """Digests the targets, and the RNA where a figure is a share of it. The order of their columns does not matter."""
    found, targets = [], cells.targets
    if question.kind.are_programmes or cells.columns["condition"]:
        found.append(_digest_array(cells.rna.counts.genes_a_cell[rows].astype("<i8")))
    if question.kind.is_measured:
        # CLR ties each antibody to the whole panel.
        table = targets.values if targets.counts is None else targets.counts
        columns = question.columns if targets.counts is None else np.arange(len(targets.names))
        for some in blocks(rows):
            values = np.nan_to_num(table[some][:, columns], nan=-1).astype("<f4")
            found.append(digest(sorted(map(_digest_array, values.T))))
    return found
