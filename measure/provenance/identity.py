"""Digests that tell whether two runs were made on the same cells.

In CI, a model is compared with the figures of an accepted one, which accepted.json stores. That is
fair only on the same cells, so the file stores these digests too. No cell can be read back from
them. They rest on what the data file holds and not on what is computed from it, so another machine
gives the same ones.
"""

import hashlib

import numpy as np

from ...engine.fingerprints import digest
from ...probes.arrays import Array, split_into_blocks
from ...reading.cells import Cells
from ..question.question import Question


def identify_cells(cells: Cells, question: Question) -> dict[str, str]:
    """Gives a digest of each property of the cells in use that a figure depends on.

    Their number is under "count", as plain text.
    """
    rows = question.layout.order
    return {
        "count": f"{len(rows):,}",
        "cells": digest(cells.ids[rows].tolist()),
        "labels": _digest_grouping(cells.labels[rows]),
        "donors": _digest_grouping(cells.donors[rows]),
        "batches": _digest_grouping(cells.batches[rows]),
        "conditions": _digest_grouping(cells.conditions[rows]),
        "test cells": _digest_grouping(np.isin(rows, question.layout.test_rows)),
        "measurements": digest(_digest_measurements(cells, question, rows)),
    }


def _digest_grouping(column: Array) -> str:
    """Digests only which cells share a value, so that renaming a donor changes nothing."""
    # Each value is replaced by the position of the first cell that has it.
    _, first_positions, codes = np.unique(column, return_index=True, return_inverse=True)
    return _digest_array(first_positions[codes].astype("<i8"))


def _digest_measurements(cells: Cells, question: Question, rows: Array) -> list[str]:
    """Digests any measured targets, and the RNA if programmes or responses are found in it.

    The order of the genes and of the targets does not matter.
    """
    digests = []
    if question.kind.are_programmes or cells.columns["condition"]:
        genes_detected = cells.rna.counts.genes_per_cell[rows]
        digests.append(_digest_array(genes_detected.astype("<i8")))
    if not question.kind.is_measured:
        return digests

    targets = cells.targets
    if targets.counts is None:
        table = targets.values
        columns = question.target_columns
    else:
        # Counts are scaled by the centred log ratio, which ties each antibody to the whole panel.
        table = targets.counts
        columns = np.arange(len(targets.names))

    for block in split_into_blocks(rows):
        values = np.nan_to_num(table[block][:, columns], nan=-1).astype("<f4")
        column_digests = [_digest_array(column) for column in values.T]
        digests.append(digest(sorted(column_digests)))
    return digests


def _digest_array(array: Array) -> str:
    """Digests an array by SHA-256.

    These digests are stored, so they cannot use the cache's faster checksum, which may change.
    """
    return digest([array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()])
