"""Reads embeddings that were computed elsewhere, and aligns their rows to the study's cells.

An embedding may be in the data's obsm, in a file of its own, or in memory. Its rows are matched to
the cells by id wherever it has ids, and otherwise by position. A cell that it lacks gets a row of
NaN. Those in files are yielded as blocks of rows, which the runner joins.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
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

from ..probes.arrays import Array, split_into_blocks
from ..study.errors import StudyError, quote_all
from ..study.limits import check_size
from ..study.text import TEXT_TABLES
from .cells import Table
from .features import CELL_ANNOTATION
from .joins import KnownIds, locate_ids
from .matrices import NUMERIC_KINDS, is_dense, list_column_names, read_table
from .modalities import find_obsm
from .stores import Source, open_store
from .tables import read_numbers, read_rows

UMAP_KEYS = ("X_umap", "X_UMAP", "umap", "UMAP")
SHORTEST_SERIES = 4  # of columns whose names differ only in their number, as PC_1 to PC_4 do


# Embeddings in obsm.


def read_obsm(source: Source, key: str, rna_key: str | None, ids: Array) -> Iterator[Array]:
    """Reads an obsm table in blocks of rows, in the order of `ids`."""
    with open_store(source) as store:
        node, rows = find_obsm(store, key, rna_key, ids)
        require_only_dimensions(list_column_names(node), f"obsm[{key!r}]")

        # A plain array whose rows are already in order is read straight from its file.
        if is_dense(node) and np.array_equal(rows, np.arange(node.shape[0])):
            values = node
        else:
            values, _ = read_table(node, key, "embedding columns")
        yield from _read_in_blocks(values, rows, key)


def read_stored_umap(source: Source, rna_key: str | None, ids: Array) -> Array:
    """Reads the data's own UMAP as (cells, 2), or gives no rows if it has none that can be read.

    Only a picture depends on it, so a faulty one does not stop the run.
    """
    for key in UMAP_KEYS:
        try:
            coordinates = np.vstack(list(read_obsm(source, key, rna_key, ids)))
        except StudyError:
            continue
        if coordinates.shape[1] >= 2:
            return coordinates[:, :2]
    return np.empty((0, 2), np.float32)


def require_only_dimensions(columns: list[str], subject: object) -> None:
    """Stops if the names of an embedding's columns show that some are not its dimensions.

    A cluster number or a count of reads beside PC_1 to PC_30 would be read as something that the
    model knows. Columns whose names differ only in their numbers form a series. Outside the main
    series, a column is suspect if it is named like an annotation or has too short a series itself.
    """
    stems = {name: re.sub(r"\d+", "", name) for name in columns}
    series_sizes = Counter(stems.values())
    main_size = max(len(columns) / 2, 1)
    main_series = [stem for stem, size in series_sizes.items() if size > main_size]

    strays = []
    for name, stem in stems.items():
        if stem in main_series:
            continue
        stands_out = bool(main_series) and series_sizes[stem] < SHORTEST_SERIES
        if stands_out or CELL_ANNOTATION.search(name):
            strays.append(name)

    if strays:
        raise StudyError(
            f"{subject} has columns that seem no part of the embedding: {quote_all(strays)}. "
            "Remove them or, if they are part of it, name them like the rest."
        )


def _read_in_blocks(values: Any, rows: Array, subject: object) -> Iterator[Array]:
    """Yields some `rows` of an array as float32 blocks, with NaN for a row of -1.

    If the array is still in an HDF5 or Zarr file, the rows must be consecutive.
    """
    if values.ndim != 2 or values.dtype.kind not in NUMERIC_KINDS or not values.shape[1]:
        raise StudyError(
            f"{subject} must be numbers, cells by columns; it is {values.dtype} {values.shape}."
        )
    check_size(values.shape[1], "embedding columns", subject)

    for block_rows in split_into_blocks(rows):
        if isinstance(values, np.ndarray):
            block = values[block_rows]
        else:
            block = values[int(block_rows[0]) : int(block_rows[-1]) + 1]

        is_present = block_rows[:, None] >= 0
        yield np.where(is_present, np.asarray(block, np.float32), np.float32(np.nan))


# Embeddings in a file of their own.


def read_array(path: Path, ids_path: Path | None, ids: Array) -> Iterator[Array]:
    """Reads an embedding from its own file in blocks of rows, in the order of `ids`.

    A table or an AnnData has the ids of its cells. The rows of a plain array are those that the
    file at `ids_path` lists or, without that, the data's cells in the data's order.
    """
    suffix = path.suffix.lower()
    if suffix == ".h5ad":
        _require_only_x(path)
        yield from read_obsm(path, "X", rna_key=None, ids=ids)
        return

    values = read_numbers(path, ids) if suffix in TEXT_TABLES else _load_binary_file(path)
    if isinstance(values, pd.DataFrame):
        values = _index_by_id(values, ids)
        require_only_dimensions(list_column_names(values), path)
        if not isinstance(values.index, pd.RangeIndex):
            rows = locate_ids(ids, values.index.astype(str), str(path))
            values, _ = read_table(values, str(path), "embedding columns")
            yield from _read_in_blocks(values, rows, path)
            return
        values = values.to_numpy()

    rows = _locate_array_rows(len(values), path, ids_path, ids)
    yield from _read_in_blocks(values, rows, path)


def lacks_ids(path: Path, ids: Array) -> bool:
    """Says whether a Parquet file has no cell ids, so that its rows go by position."""
    table = _index_by_id(_load_binary_file(path), ids)
    return isinstance(table.index, pd.RangeIndex)


def _require_only_x(path: Path) -> None:
    """Stops if the embedding in an .h5ad file could as well be one of its obsm tables as its X."""
    with open_store(path) as store:
        tables = [key for key in store[""].obsm if not re.search("umap|tsne", key, re.IGNORECASE)]
    if tables:
        raise StudyError(
            f"The embedding in {path} could be its X, or {quote_all(tables)} in its obsm. "
            'To choose, give it as model.path, and "X" or its obsm keys as the depths.'
        )


def _index_by_id(table: pd.DataFrame, ids: Array) -> pd.DataFrame:
    """Makes a table's column of cell ids its index, if it has such a column.

    Such a column is preferred to the table's own index, which may be left over from filtering.
    """
    text_columns = list(table.select_dtypes(exclude="number"))
    if not text_columns:
        return table

    known_ids = KnownIds(ids)
    for name in text_columns:
        if any(text in known_ids for text in table[name]):
            return table.set_index(name)

    # Text beside mere row numbers must be meant as ids, even if none of them matches.
    if isinstance(table.index, pd.RangeIndex):
        return table.set_index(text_columns[0])
    return table


def _load_binary_file(path: Path) -> Any:
    """Loads a DataFrame from Parquet, or the only array of a NumPy or PyTorch file."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return pd.read_parquet(path)
        arrays = _load_tensors(path) if suffix == ".pt" else _load_arrays(path)
    except ImportError:
        raise StudyError(
            f"Reading {path} needs pyarrow. Install it, or save the embedding with numpy.save."
        ) from None
    except (OSError, ValueError, EOFError, RuntimeError, BadZipFile, UnpicklingError) as error:
        if isinstance(error, UnpicklingError):
            cause = "only tensors are unpickled"
        else:
            cause = str(error).splitlines()[0][:200]
        raise StudyError(
            f"{path} is not an array of numbers ({cause}). Save it with numpy.save."
        ) from None

    if len(arrays) != 1:
        raise StudyError(
            f"{path} must hold one array, but has {quote_all(arrays)}. Save the embedding alone."
        )
    (array,) = arrays.values()
    return array


def _load_tensors(path: Path) -> dict[str, Array]:
    """Loads a PyTorch file's tensors by name. Nothing else is unpickled, so no code can run."""
    import torch

    content = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(content, dict):
        content = {"": content}

    arrays = {}
    for name, value in content.items():
        if torch.is_tensor(value):
            arrays[name] = value.detach().float().numpy()
    return arrays


def _load_arrays(path: Path) -> dict[str, Array]:
    """Maps a .npy file, or loads the arrays of an .npz file by name. Nothing is unpickled."""
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return {"": content}
    return dict(content)


def _locate_array_rows(row_count: int, path: Path, ids_path: Path | None, ids: Array) -> Array:
    """Finds each cell's row in an array that has no ids of its own."""
    if ids_path:
        row_ids = _read_row_ids(ids_path, ids, row_count)
        fix = f"{ids_path} must have one id for each row."
    else:
        row_ids = ids
        fix = "List their ids in model.ids."

    if row_count != len(row_ids):
        raise StudyError(f"{path} has {row_count:,} rows for {len(row_ids):,} cells. {fix}")
    return locate_ids(ids, row_ids, str(ids_path))


def _read_row_ids(path: Path, ids: Array, row_count: int) -> list[str]:
    """Reads the ids of an array's rows from a text file, without any title or header."""
    known_ids = KnownIds(ids)
    rows, id_column = read_rows(path, known_ids, "cell ids")
    row_ids = [row[id_column] for row in rows if id_column < len(row)]

    # Surplus lines at the top can only be a title or a header. If a cell's id is among them, the
    # file really has too many, which the caller reports.
    surplus = max(len(row_ids) - row_count, 0)
    if any(name in known_ids for name in row_ids[:surplus]):
        return row_ids
    return row_ids[surplus:]


# Embeddings and predictions in memory.


def read_in_memory_table(model_output: Any, ids: Array, subject: str) -> Table:
    """Takes a tensor, an array, a sparse matrix or a DataFrame as a table with a row for each cell.

    A DataFrame goes by its cell ids if it has them, and anything else by position. `subject` names
    the table in messages.
    """
    table = model_output
    names = []
    if hasattr(table, "detach"):  # a tensor, told without importing torch
        table = table.detach().cpu().float().numpy()
    elif issparse(table):
        table = table.toarray()
    elif isinstance(table, pd.DataFrame):
        table = _align_data_frame(table, ids, subject)
        table, names = read_table(table, subject, "embedding columns")

    try:
        values = np.asarray(table, np.float32)
    except (TypeError, ValueError, RuntimeError):
        raise StudyError(
            f"{subject} is not a table of numbers. Give one row for each cell; if the model gives "
            "a vector for each gene or batch, pool or join those first."
        ) from None

    if values.ndim != 2 or len(values) != len(ids) or not values.shape[1]:
        raise StudyError(
            f"{subject} must have a row for each of the {len(ids):,} cells, "
            f"and its shape is {values.shape}."
        )
    check_size(values.shape[1], "embedding columns", subject)
    return Table(values, names)


def has_ids(table: Any) -> bool:
    """Says whether a table in memory is a DataFrame that is indexed by ids, and not by numbers."""
    return isinstance(table, pd.DataFrame) and not pd.api.types.is_integer_dtype(table.index)


def _align_data_frame(table: pd.DataFrame, ids: Array, subject: str) -> pd.DataFrame:
    """Puts a DataFrame that has ids in the order of `ids`. A cell that it lacks gets NaN."""
    if not has_ids(table):
        return table

    rows = locate_ids(ids, table.index.astype(str), subject)
    return table.reset_index(drop=True).reindex(rows)


# Writing.


def write_embeddings(
    path: Path, ids: Array, columns: dict[str, Array], depths: Iterable[tuple[str, Array]]
) -> None:
    """Writes an .h5ad file with `columns` in obs, and each embedding in obsm as X_<depth>."""
    categories = {name: pd.Categorical(values) for name, values in columns.items()}
    obs = pd.DataFrame(categories, index=pd.Index(ids, dtype=object))
    anndata.AnnData(obs=obs).write_h5ad(path)

    # The embeddings are added one at a time, so that they need not all be in memory together.
    with h5py.File(path, "r+") as file:
        for depth, values in depths:
            write_elem(file.require_group("obsm"), f"X_{depth}", values)
