"""Reads the parts of an AnnData in the same way, whether they are in memory or still in their file.

A *node* is any such part: an HDF5 or Zarr group or array, or else a NumPy array, a sparse matrix or
a DataFrame. A *block* is a run of consecutive rows. Whatever is stored by rows is read a block at a
time, so that a file may be larger than memory.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import OldFormatWarning
from anndata.io import read_elem, sparse_dataset
from scipy.sparse import csr_array, issparse

from ..engine.scratch import spill_to_disk
from ..engine.threads import read_ahead
from ..study.errors import StudyError, quote_all
from ..study.limits import check_size

VALUES_AT_ONCE = 1 << 23  # in a dense block, which is 32 MiB of float32
FEWEST_SPARSE_ROWS_AT_ONCE = 2048
NUMERIC_KINDS = "fiub"  # NumPy's codes for floats, integers, unsigned integers and booleans


@dataclass(frozen=True)
class Matrix:
    """A matrix of cells by features, or a selection from one, that has not been read yet."""

    node: Any
    var: pd.DataFrame  # describes the selected features
    columns: np.ndarray | None = None  # their positions among the stored ones; None for all
    is_wanted: np.ndarray | None = None  # for each cell; those not wanted are read as empty

    def select_features(self, is_selected: np.ndarray) -> "Matrix":
        """Narrows a whole matrix to the features that a mask marks."""
        columns = None if is_selected.all() else np.flatnonzero(is_selected)
        return Matrix(self.node, self.var.loc[is_selected], columns)

    def select_cells(self, is_wanted: np.ndarray) -> "Matrix":
        """Gives a matrix of the same shape, in which only the marked cells have values."""
        return replace(self, is_wanted=is_wanted)

    @property
    def rows_at_once(self) -> int:
        return _choose_block_size(self.node)

    def read_blocks(self, block_size: int | None = None) -> Iterator[Any]:
        """Reads blocks of so many rows as float32 CSR arrays, however the matrix is stored.

        A block has sorted columns, no duplicate entries and no stored zeros. It shares no memory
        with the user's matrix, so the caller may change it.
        """
        return read_ahead(self._convert_blocks(block_size))

    def _convert_blocks(self, block_size: int | None) -> Iterator[Any]:
        start = 0
        for rows in _read_stored_blocks(self.node, block_size):
            block: Any = csr_array(rows, dtype=np.float32, copy=not is_stored(self.node))
            block.check_format()
            end = start + block.shape[0]

            if self.is_wanted is not None:
                entries_per_row = np.diff(block.indptr)
                block.data[np.repeat(~self.is_wanted[start:end], entries_per_row)] = 0
            if self.columns is not None:
                block = block[:, self.columns]

            block.sum_duplicates()
            block.eliminate_zeros()
            yield block
            start = end


@dataclass(frozen=True)
class Modality:
    """An AnnData, or one modality of a MuData, whose large parts may not have been read yet."""

    obs: pd.DataFrame
    matrices: dict[str, Matrix] = field(default_factory=dict)  # "X", "layers/NAME" and "raw"
    obsm: dict[str, Any] = field(default_factory=dict)
    uns: Any = field(default_factory=dict)
    obsp: Any = field(default_factory=dict)

    def list_feature_names(self) -> list[str]:
        """Lists the features of each matrix in turn, so that a name may occur several times."""
        names = []
        for matrix in self.matrices.values():
            names.extend(matrix.var.index)
        return names


def is_group(node: Any) -> bool:
    """Says whether a node is a group in a file, as a sparse matrix or a DataFrame is stored."""
    return isinstance(node, h5py.Group | zarr.Group)


def is_stored(node: Any) -> bool:
    """Says whether a node is still in its file."""
    return is_group(node) or isinstance(node, h5py.Dataset | zarr.Array)


def is_dense(node: Any) -> bool:
    """Says whether a node is a plain array, in a file or in memory."""
    return isinstance(node, h5py.Dataset | zarr.Array | np.ndarray)


def get_encoding(node: Any) -> str:
    """Gives anndata's name for how a node is stored, such as "csr_matrix", or "" if it has none."""
    if not is_stored(node):
        return ""
    return node.attrs.get("encoding-type", "")


def get_shape(node: Any) -> tuple[int, ...]:
    """Gives a node's shape without reading it, or () if it declares none."""
    if is_group(node):
        return tuple(node.attrs.get("shape", ()))
    return tuple(getattr(node, "shape", ()))


def count_declared_bytes(node: Any) -> int:
    """Adds up the sizes that a stored node's arrays declare, without reading them."""
    if is_group(node):
        return sum(count_declared_bytes(node[name]) for name in node)
    return math.prod(node.shape or ()) * node.dtype.itemsize


def list_column_names(node: Any) -> list[str]:
    """Lists the columns of an obsm entry without reading it. Only a DataFrame has any."""
    if get_encoding(node) == "dataframe":
        names = node.attrs["column-order"]
    else:
        names = getattr(node, "columns", ())
    return list(map(str, names))


def read_node(node: Any) -> Any:
    """Reads a whole node into memory, unless it is too large. One in memory is given as it is."""
    if not is_stored(node):
        return node

    check_size(count_declared_bytes(node), "bytes read at once", node.name)
    with warnings.catch_warnings(action="ignore", category=OldFormatWarning):
        values: Any = read_elem(node)
    if issparse(values):
        values.check_format()  # pyright: ignore[reportAttributeAccessIssue]
    return values


def read_table(node: Any, key: str, limit: str) -> tuple[np.ndarray, list[str]]:
    """Reads an obsm entry as float32, and gives it with its column names if it has any.

    A large table is mapped from a temporary file, so it is never all in memory. `key` names it in
    messages, and `limit` names the limit on its width, such as "antibodies".
    """
    # Before anndata 0.8, a categorical column that is read alone gives only its integer codes.
    if get_encoding(node) == "dataframe" and "__categories" in node:
        node = read_node(node)

    names = list_column_names(node)
    if names:
        check_size(len(names), limit, key)
        return _read_data_frame(node, names, key), names

    shape = node.attrs.get("shape", ()) if is_group(node) else node.shape
    if not len(shape) or (is_dense(node) and node.dtype.kind not in NUMERIC_KINDS):
        raise StudyError(
            f"{key} is not a table of numbers. "
            "Store it as a DataFrame or an array, a row for each cell."
        )
    width = math.prod(map(int, shape[1:]))
    check_size(width, limit, key)

    dense_blocks = map(_make_dense, _read_stored_blocks(node))
    return spill_to_disk(dense_blocks, width), []


def _read_data_frame(node: Any, names: list[str], key: str) -> np.ndarray:
    """Reads a DataFrame a column at a time, as that is how it is stored."""
    if isinstance(node, pd.DataFrame):
        cell_count = len(node)
        columns = (node.iloc[:, position] for position in range(len(names)))
    else:
        cell_count = len(read_node(node[names[0]]))
        columns = (read_node(node[name]) for name in names)

    transposed_blocks = (
        _convert_to_numbers(pd.Series(column), name, key)[np.newaxis]
        for column, name in zip(columns, names, strict=True)
    )
    return spill_to_disk(transposed_blocks, cell_count).T


def _convert_to_numbers(column: pd.Series, name: str, key: str) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(column):
        raise StudyError(f"{key} has a column that is not numbers: {quote_all([name])}. Remove it.")
    return column.to_numpy(np.float32, na_value=np.nan)


def _make_dense(block: Any) -> np.ndarray:
    return block.toarray() if issparse(block) else block


def _choose_block_size(node: Any) -> int:
    """Chooses how many rows to read at once."""
    shape = node.attrs["shape"] if is_group(node) else node.shape
    width = max(int(math.prod(shape[1:])), 1)
    dense_rows = max(VALUES_AT_ONCE // width, 1)

    if is_group(node) or issparse(node):
        return max(dense_rows, FEWEST_SPARSE_ROWS_AT_ONCE)
    return dense_rows


def _read_stored_blocks(node: Any, block_size: int | None = None) -> Iterator[Any]:
    """Reads blocks of rows: as CSR if the matrix is sparse, or else as float32 arrays."""
    block_size = block_size or _choose_block_size(node)
    matrix = _open_by_rows(node)
    cell_count = matrix.shape[0]
    width = math.prod(matrix.shape[1:])
    check_size(cell_count * width, "values in one matrix", "A matrix")

    for start in range(0, cell_count, block_size):
        block: Any = matrix[start : start + block_size]
        if issparse(block):
            block.check_format()  # pyright: ignore[reportAttributeAccessIssue]
            yield block
        else:
            yield np.asarray(block, np.float32)


def _open_by_rows(node: Any) -> Any:
    """Gives a matrix whose rows can be sliced. One that is stored by columns must be read whole."""
    if is_group(node):
        if get_encoding(node) == "csr_matrix":
            return sparse_dataset(node)
        return read_node(node).tocsr()
    if issparse(node):
        return node.tocsr()  # pyright: ignore[reportAttributeAccessIssue]
    return node
