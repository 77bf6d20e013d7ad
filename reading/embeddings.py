"""Embeddings that a model computed elsewhere, aligned to the cells."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..probes.arrays import Array, blocks
from ..study.errors import StudyError, listed
from ..study.limits import check_size
from .features import ANNOTATION
from .matrices import column_names, is_dense, read_table
from .modalities import find_obsm
from .stores import Source, open_store

UMAP_KEYS = ("X_umap", "X_UMAP", "umap", "UMAP")
SHORTEST_SERIES = 4  # of columns that differ only in their number


def read_obsm(source: Source, key: str, rna_key: str | None, ids: Array) -> Iterator[Array]:
    """Blocks of rows; NaN where a cell has none."""
    with open_store(source) as store:
        node, rows = find_obsm(store, key, rna_key, ids)
        require_dimensions(column_names(node), f"obsm[{key!r}]")
        is_in_order = is_dense(node) and np.array_equal(rows, np.arange(node.shape[0]))
        yield from in_blocks(node if is_in_order else read_table(node, key, "embedding columns")[0], rows, key)


def require_dimensions(columns: list[str], where: object) -> None:
    """A cluster number or a count of reads beside PC_1 to PC_30 would be read as what the model knows."""
    stems = {name: re.sub(r"\d+", "", name) for name in columns}
    sizes = Counter(stems.values())
    series = [stem for stem, size in sizes.items() if size > max(len(columns) / 2, 1)]
    others = {name: sizes[stem] for name, stem in stems.items() if stem not in series}
    strays = [name for name, size in others.items() if ANNOTATION.search(name) or (series and size < SHORTEST_SERIES)]
    if strays:
        raise StudyError(
            f"{where} has columns that seem no part of the embedding: {listed(strays)}. "
            "Remove them or, if they are part of it, name them like the rest."
        )


def in_blocks(values: Any, rows: Array, name: object) -> Iterator[Array]:
    if values.ndim != 2 or values.dtype.kind not in "fiub" or not values.shape[1]:
        raise StudyError(f"{name} must be numbers, cells by columns; it is {values.dtype} {values.shape}.")
    check_size(values.shape[1], "embedding columns", name)
    for part in blocks(rows):
        taken = values[part] if isinstance(values, np.ndarray) else values[int(part[0]) : int(part[-1]) + 1]
        yield np.where(part[:, None] >= 0, np.asarray(taken, np.float32), np.float32(np.nan))


def stored_umap(source: Source, rna_key: str | None, ids: Array) -> Array:
    """(cells, 2); without rows if the data has none that can be read. Only a picture depends on it."""
    for key in UMAP_KEYS:
        with suppress(StudyError):
            if (places := np.vstack(list(read_obsm(source, key, rna_key, ids)))).shape[1] > 1:
                return places[:, :2]
    return np.empty((0, 2), np.float32)
