"""Read-only, lazy access to .h5ad, .h5mu, Zarr and Cell Ranger files. Nothing large is read until asked for."""

import json
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import OldFormatWarning
from anndata.io import read_elem, sparse_dataset
from scipy.sparse import csr_array, issparse

from .errors import StudyError
from .limits import check_size

VALUES_AT_ONCE = 1 << 23
FORMATS = "Give an .h5ad, .h5mu, Zarr or Cell Ranger .h5 file."


@dataclass(frozen=True)
class Matrix:
    """Cells by features. `var` describes the columns in use, which `columns` picks from the stored ones."""

    node: Any
    var: pd.DataFrame
    columns: np.ndarray | None = None

    def select(self, mask: np.ndarray) -> "Matrix":
        return Matrix(self.node, self.var.loc[mask], None if mask.all() else np.flatnonzero(mask))

    def blocks(self) -> Iterator[Any]:
        """Runs of rows as canonical float32 CSR, however they are stored."""
        values: Any = self.node
        if is_group(values):
            values = sparse_dataset(values) if encoding(values) == "csr_matrix" else read(values).tocsr()
        cells, width = values.shape
        check_size(cells * width, "values in one matrix", "A matrix")
        step = max(VALUES_AT_ONCE // max(width, 1), 1)
        for start in range(0, cells, step):
            rows = values[start : start + step]
            block: Any = csr_array(rows if issparse(rows) else np.asarray(rows, np.float32), dtype=np.float32)
            block.check_format()
            block = block if self.columns is None else block[:, self.columns]
            block.sum_duplicates()
            block.eliminate_zeros()
            yield block


@dataclass(frozen=True)
class Modality:
    obs: pd.DataFrame
    matrices: dict[str, Matrix] = field(default_factory=dict)
    obsm: dict[str, Any] = field(default_factory=dict)
    uns: Any = field(default_factory=dict)


def is_group(node: Any) -> bool:
    return isinstance(node, h5py.Group | zarr.Group)


def encoding(node: Any) -> str:
    return node.attrs.get("encoding-type", "")


def read(node: Any) -> Any:
    check_size(_declared_bytes(node), "bytes read at once", node.name)
    with warnings.catch_warnings(action="ignore", category=OldFormatWarning):
        values: Any = read_elem(node)
    if issparse(values):
        values.check_format()  # pyright: ignore[reportAttributeAccessIssue]
    return values


def _declared_bytes(node: Any) -> int:
    if is_group(node):
        return sum(_declared_bytes(node[name]) for name in node)
    return math.prod(node.shape or ()) * node.dtype.itemsize


@contextmanager
def open_store(path: Path) -> Iterator[dict[str, Modality]]:
    """The file's modalities by name. The one named "" is an AnnData, or the shared level of a MuData."""
    try:
        with nullcontext(_open_zarr(path)) if path.is_dir() else h5py.File(path, "r") as root:
            yield _modalities(root, path)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StudyError(f"Cannot read {path}: {error}. It is damaged or of another kind. {FORMATS}") from error


def _open_zarr(path: Path) -> Any:
    for name in (".zarray", ".zmetadata", "zarr.json"):
        for file in path.rglob(name):
            if re.search(r'"(id|name)": "[^"]*pickle', json.dumps(json.loads(file.read_bytes()))):
                raise StudyError(f"{file} asks for the pickle codec, which can run code. Save it without.")
    return zarr.open_group(path, mode="r")


def _modalities(root: Any, path: Path) -> dict[str, Modality]:
    if "obs" in root:
        parts = root.get("mod", {})
        return {"": _annotated(root)} | {name: _annotated(parts[name]) for name in sorted(parts)}
    genomes = [root[name] for name in root if is_group(root[name]) and "barcodes" in root[name]]
    if len(genomes) != 1:
        raise StudyError(f"{path} holds no single table of cells. {FORMATS}")
    return {"": _cell_ranger(genomes[0])}


def _frame(node: Any, of: str) -> pd.DataFrame:
    if not is_group(node):
        raise StudyError("The file is from before anndata 0.7. Read it and write it again with anndata.")
    index = node[node.attrs["_index"]]
    check_size((index["values"] if is_group(index) else index).shape[0], of, node.name)
    frame = read(node)
    return frame.set_axis(frame.index.astype(str))


def _annotated(group: Any) -> Modality:
    obs, var = _frame(group["obs"], "cells"), _frame(group["var"], "features")
    places = ["X", *(f"layers/{name}" for name in sorted(group.get("layers", ())))]
    matrices = {place: Matrix(group[place], var) for place in places if place in group}
    if "raw" in group and is_group(group["raw"]) and "X" in group["raw"]:
        matrices["raw"] = Matrix(group["raw/X"], _frame(group["raw/var"], "features"))
    for place, matrix in matrices.items():
        shape = tuple(matrix.node.attrs["shape"]) if is_group(matrix.node) else matrix.node.shape
        if shape != (len(obs), len(matrix.var)):
            raise ValueError(f"{place} has shape {shape} for {len(obs)} cells and {len(matrix.var)} features")
    obsm = {name: group["obsm"][name] for name in sorted(group.get("obsm", ()))}
    return Modality(obs, matrices, obsm, group.get("uns", {}))


def _cell_ranger(group: Any) -> Modality:
    width, cells = map(int, group["shape"][:2])
    check_size(cells, "cells", "The file")
    check_size(width, "features", "The file")
    check_size(_declared_bytes(group), "bytes read at once", "The file")

    def text(name: str) -> list[str]:
        return list(group[name].asstr("utf-8")[:])

    if "features" in group:
        columns = {"gene_ids": text("features/id"), "feature_types": text("features/feature_type")}
        var = pd.DataFrame(columns, index=pd.Index(text("features/name")))
    else:
        var = pd.DataFrame({"gene_ids": text("genes")}, index=pd.Index(text("gene_names")))
    counts = csr_array(tuple(group[name][:] for name in ("data", "indices", "indptr")), shape=(cells, width))
    counts.check_format()
    return Modality(pd.DataFrame(index=pd.Index(text("barcodes"))), {"X": Matrix(counts, var)})
