"""Embeddings that were computed elsewhere, aligned to the cells: in obsm, in a file of their own, or in memory."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata.io import write_elem
from scipy.sparse import issparse

from ..probes.arrays import Array, blocks
from ..study.errors import StudyError, quote_all
from ..study.limits import check_size
from ..study.text import TEXT_TABLES
from .cells import Table
from .features import ANNOTATION
from .joins import Spellings, locate_ids
from .matrices import column_names, is_dense, read_table
from .modalities import find_obsm
from .stores import Source, open_store
from .tables import read_numbers, read_rows

UMAP_KEYS = ("X_umap", "X_UMAP", "umap", "UMAP")
SHORTEST_SERIES = 4  # of columns that differ only in their number


def read_obsm(source: Source, key: str, rna_key: str | None, ids: Array) -> Iterator[Array]:
    """Blocks of rows; NaN where a cell has none."""
    with open_store(source) as store:
        node, rows = find_obsm(store, key, rna_key, ids)
        require_dimensions(column_names(node), f"obsm[{key!r}]")
        is_in_order = is_dense(node) and np.array_equal(rows, np.arange(node.shape[0]))
        yield from read_in_blocks(
            node if is_in_order else read_table(node, key, "embedding columns")[0], rows, key
        )


def require_dimensions(columns: list[str], where: object) -> None:
    """A cluster number or a count of reads beside PC_1 to PC_30 would be read as what the model knows."""
    stems = {name: re.sub(r"\d+", "", name) for name in columns}
    sizes = Counter(stems.values())
    series = [stem for stem, size in sizes.items() if size > max(len(columns) / 2, 1)]
    others = {name: sizes[stem] for name, stem in stems.items() if stem not in series}
    strays = [
        name
        for name, size in others.items()
        if ANNOTATION.search(name) or (series and size < SHORTEST_SERIES)
    ]
    if strays:
        raise StudyError(
            f"{where} has columns that seem no part of the embedding: {quote_all(strays)}. "
            "Remove them or, if they are part of it, name them like the rest."
        )


def read_in_blocks(values: Any, rows: Array, name: object) -> Iterator[Array]:
    if values.ndim != 2 or values.dtype.kind not in "fiub" or not values.shape[1]:
        raise StudyError(
            f"{name} must be numbers, cells by columns; it is {values.dtype} {values.shape}."
        )
    check_size(values.shape[1], "embedding columns", name)
    for part in blocks(rows):
        taken = (
            values[part]
            if isinstance(values, np.ndarray)
            else values[int(part[0]) : int(part[-1]) + 1]
        )
        yield np.where(part[:, None] >= 0, np.asarray(taken, np.float32), np.float32(np.nan))


def read_stored_umap(source: Source, rna_key: str | None, ids: Array) -> Array:
    """(cells, 2); without rows if the data has none that can be read. Only a picture depends on it."""
    for key in UMAP_KEYS:
        with suppress(StudyError):
            if (places := np.vstack(list(read_obsm(source, key, rna_key, ids)))).shape[1] > 1:
                return places[:, :2]
    return np.empty((0, 2), np.float32)


def read_array(path: Path, ids_path: Path | None, ids: Array) -> Iterator[Array]:
    """The same from a file. A table has its cells' ids; an array's rows are those of `ids_path` or else the cells'."""
    if path.suffix.lower() == ".h5ad":
        _require_only_x(path)
        yield from read_obsm(path, "X", None, ids)
        return
    values = read_numbers(path, ids) if path.suffix.lower() in TEXT_TABLES else _load(path)
    if isinstance(values, pd.DataFrame):
        values = _by_id(values, ids)
        require_dimensions(column_names(values), path)
        if not isinstance(values.index, pd.RangeIndex):
            rows = locate_ids(ids, values.index.astype(str), str(path))
            yield from read_in_blocks(
                read_table(values, str(path), "embedding columns")[0], rows, path
            )
            return
        values = values.to_numpy()
    row_ids = _read_ids(ids_path, ids, len(values)) if ids_path else ids
    if len(values) != len(row_ids):
        fix = (
            f"{ids_path} must have one id for each row."
            if ids_path
            else "List their ids in model.ids."
        )
        raise StudyError(f"{path} has {len(values):,} rows for {len(row_ids):,} cells. {fix}")
    yield from read_in_blocks(values, locate_ids(ids, row_ids, str(ids_path)), path)


def _require_only_x(path: Path) -> None:
    with open_store(path) as store:
        tables = [key for key in store[""].obsm if not re.search("umap|tsne", key, re.IGNORECASE)]
    if tables:
        raise StudyError(
            f"The embedding in {path} could be its X, or {quote_all(tables)} in its obsm. To choose, give it as "
            'model.path, and "X" or its obsm keys as the depths.'
        )


def lacks_ids(path: Path, ids: Array) -> bool:
    """Of a Parquet file."""
    return isinstance(_by_id(_load(path), ids).index, pd.RangeIndex)


def _by_id(table: pd.DataFrame, ids: Array) -> pd.DataFrame:
    """The ids may be in a column, beside an index that is left over from filtering."""
    words = list(table.select_dtypes(exclude="number"))
    if not words:
        return table
    known = Spellings(ids)
    with_ids = [name for name in words if any(text in known for text in table[name])]
    candidates = with_ids or (words if isinstance(table.index, pd.RangeIndex) else [])
    return table.set_index(candidates[0]) if candidates else table


def _load(path: Path) -> Any:
    """Nothing is unpickled but plain tensors."""
    try:
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path)
        if path.suffix.lower() == ".pt":
            import torch

            stored = torch.load(path, map_location="cpu", weights_only=True)
            tensors = stored if isinstance(stored, dict) else {"": stored}
            arrays = {
                name: one.detach().float().numpy()
                for name, one in tensors.items()
                if torch.is_tensor(one)
            }
        else:
            stored = np.load(path, mmap_mode="r", allow_pickle=False)
            arrays = {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except ImportError:
        raise StudyError(
            f"Reading {path} needs pyarrow. Install it, or save the embedding with numpy.save."
        ) from None
    except (OSError, ValueError, EOFError, RuntimeError, BadZipFile, UnpicklingError) as error:
        why = (
            "only tensors are unpickled"
            if isinstance(error, UnpicklingError)
            else str(error).splitlines()[0][:200]
        )
        raise StudyError(
            f"{path} is not an array of numbers ({why}). Save it with numpy.save."
        ) from None
    if len(arrays) != 1:
        raise StudyError(
            f"{path} must hold one array, but has {quote_all(arrays)}. Save the embedding alone."
        )
    return next(iter(arrays.values()))


def _read_ids(path: Path, ids: Array, count: int) -> list[str]:
    known = Spellings(ids)
    rows, column = read_rows(path, known, "cell ids")
    found = [row[column] for row in rows if column < len(row)]
    # Rows beyond the array's can only be a title or a header.
    above = max(len(found) - count, 0)
    return found if any(name in known for name in found[:above]) else found[above:]


def read_given(given: Any, ids: Array, what: str) -> Table:
    """A DataFrame goes by its cell ids if it has them, and anything else by position."""
    names = []
    if hasattr(given, "detach"):
        given = given.detach().cpu().float().numpy()
    elif issparse(given):
        given = given.toarray()
    elif isinstance(given, pd.DataFrame):
        given = _in_order(given, ids, what)
        given, names = read_table(given, what, "embedding columns")
    try:
        values = np.asarray(given, np.float32)
    except (TypeError, ValueError, RuntimeError):
        raise StudyError(
            f"{what} is no table of numbers. Give one row for each cell; if the model gives a vector for each gene "
            "or batch, pool or join those first."
        ) from None
    if values.ndim != 2 or len(values) != len(ids) or not values.shape[1]:
        raise StudyError(
            f"{what} must have a row for each of the {len(ids):,} cells, and its shape is {values.shape}."
        )
    check_size(values.shape[1], "embedding columns", what)
    return Table(values, names)


def has_ids(given: Any) -> bool:
    return isinstance(given, pd.DataFrame) and not pd.api.types.is_integer_dtype(given.index)


def _in_order(table: pd.DataFrame, ids: Array, what: str) -> pd.DataFrame:
    """A cell that it lacks gets NaN."""
    if not has_ids(table):
        return table
    rows = locate_ids(ids, table.index.astype(str), what)
    return table.reset_index(drop=True).reindex(rows)


def write_embeddings(
    path: Path, ids: Array, columns: dict[str, Array], depths: Iterable[tuple[str, Array]]
) -> None:
    obs = pd.DataFrame(
        {name: pd.Categorical(values) for name, values in columns.items()},
        index=pd.Index(ids, dtype=object),
    )
    anndata.AnnData(obs=obs).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for depth, values in depths:
            write_elem(file.require_group("obsm"), f"X_{depth}", values)
