"""The parts of an AnnData, alike whether they are in memory or still in their file."""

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

SPARSE_ROWS_AT_ONCE = 2048
VALUES_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class Matrix:
    """Cells by features. `var` describes the columns in use, which `columns` picks from the stored ones."""

    node: Any
    var: pd.DataFrame
    columns: np.ndarray | None = None
    is_wanted: np.ndarray | None = None  # for each cell; the others are read as empty

    def select(self, mask: np.ndarray) -> "Matrix":
        return Matrix(self.node, self.var.loc[mask], None if mask.all() else np.flatnonzero(mask))

    def select_cells(self, is_wanted: np.ndarray) -> "Matrix":
        return replace(self, is_wanted=is_wanted)

    @property
    def rows_at_once(self) -> int:
        return _rows_at_once(self.node)

    def blocks(self, step: int | None = None) -> Iterator[Any]:
        """Runs of so many rows as canonical float32 CSR, however they are stored."""
        return read_ahead(self._read_blocks(step))

    def _read_blocks(self, step: int | None) -> Iterator[Any]:
        start = 0
        for rows in _runs_of_rows(self.node, step):
            block: Any = csr_array(rows, dtype=np.float32, copy=not is_stored(self.node))
            block.check_format()
            if self.is_wanted is not None:
                is_wanted = self.is_wanted[start : start + block.shape[0]]
                block.data[np.repeat(~is_wanted, np.diff(block.indptr))] = 0
            block = block if self.columns is None else block[:, self.columns]
            block.sum_duplicates()
            block.eliminate_zeros()
            start += block.shape[0]
            yield block


@dataclass(frozen=True)
class Modality:
    obs: pd.DataFrame
    matrices: dict[str, Matrix] = field(default_factory=dict)
    obsm: dict[str, Any] = field(default_factory=dict)
    uns: Any = field(default_factory=dict)
    obsp: Any = field(default_factory=dict)


def is_group(node: Any) -> bool:
    return isinstance(node, h5py.Group | zarr.Group)


def is_stored(node: Any) -> bool:
    return is_group(node) or isinstance(node, h5py.Dataset | zarr.Array)


def is_dense(node: Any) -> bool:
    return isinstance(node, h5py.Dataset | zarr.Array | np.ndarray)


def encoding(node: Any) -> str:
    return node.attrs.get("encoding-type", "") if is_stored(node) else ""


def read(node: Any) -> Any:
    if not is_stored(node):
        return node
    check_size(declared_bytes(node), "bytes read at once", node.name)
    with warnings.catch_warnings(action="ignore", category=OldFormatWarning):
        values: Any = read_elem(node)
    if issparse(values):
        values.check_format()  # pyright: ignore[reportAttributeAccessIssue]
    return values


def declared_bytes(node: Any) -> int:
    if is_group(node):
        return sum(declared_bytes(node[name]) for name in node)
    return math.prod(node.shape or ()) * node.dtype.itemsize


def column_names(node: Any) -> list[str]:
    """Of an obsm entry, without reading it; none unless it is a DataFrame."""
    return list(
        map(
            str,
            node.attrs["column-order"]
            if encoding(node) == "dataframe"
            else getattr(node, "columns", ()),
        )
    )


def read_table(node: Any, key: str, of: str) -> tuple[np.ndarray, list[str]]:
    """An obsm entry as float32, never all in memory, and its column names if it has any."""
    if (
        encoding(node) == "dataframe" and "__categories" in node
    ):  # before anndata 0.8, such a column alone is codes
        node = read(node)
    if names := column_names(node):
        check_size(len(names), of, key)
        is_in_memory = isinstance(node, pd.DataFrame)
        columns = (
            node.iloc[:, place] if is_in_memory else read(node[name])
            for place, name in enumerate(names)
        )
        cells = len(node if is_in_memory else read(node[names[0]]))
        numbers = (
            _numbers(pd.Series(column), name, key)[None]
            for column, name in zip(columns, names, strict=True)
        )
        return spill_to_disk(numbers, cells).T, names
    shape = node.attrs.get("shape", ()) if is_group(node) else node.shape
    if not len(shape) or (is_dense(node) and node.dtype.kind not in "fiub"):
        raise StudyError(
            f"{key} is not a table of numbers. Store it as a DataFrame or an array, a row for each cell."
        )
    check_size(width := math.prod(map(int, shape[1:])), of, key)
    return spill_to_disk(
        (rows.toarray() if issparse(rows) else rows for rows in _runs_of_rows(node)), width
    ), []


def _numbers(column: pd.Series, name: str, key: str) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(column):
        raise StudyError(f"{key} has a column that is not numbers: {quote_all([name])}. Remove it.")
    return column.to_numpy(np.float32, na_value=np.nan)


def _rows_at_once(values: Any) -> int:
    shape = values.attrs["shape"] if is_group(values) else values.shape
    rows = max(VALUES_AT_ONCE // max(int(math.prod(shape[1:])), 1), 1)
    return max(rows, SPARSE_ROWS_AT_ONCE) if is_group(values) or issparse(values) else rows


def _runs_of_rows(values: Any, step: int | None = None) -> Iterator[Any]:
    """As CSR or as float32 arrays. Only what is stored by rows can be read a run at a time."""
    step = step or _rows_at_once(values)
    if is_group(values):
        values = (
            sparse_dataset(values) if encoding(values) == "csr_matrix" else read(values).tocsr()
        )
    elif issparse(values):
        values = values.tocsr()  # pyright: ignore[reportAttributeAccessIssue]
    cells, width = values.shape[0], math.prod(values.shape[1:])
    check_size(cells * width, "values in one matrix", "A matrix")
    for start in range(0, cells, step):
        rows: Any = values[start : start + step]
        if issparse(rows):
            rows.check_format()  # pyright: ignore[reportAttributeAccessIssue]
        yield rows if issparse(rows) else np.asarray(rows, np.float32)
