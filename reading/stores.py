"""Read-only access to files of cells.

anndata and mudata read them. Their readers load every layer and obsm table, even of a backed file, so where all is in
today's encodings we only list the parts, and have anndata read each when it is asked for.
"""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anndata
import h5py
import pandas as pd
import zarr

from ..study.errors import StudyError
from ..study.limits import check_size
from .cell_ranger import is_matrix_folder, read_genomes, read_matrix_folder
from .matrices import Matrix, Modality, declared_bytes, encoding, is_group, read
from .other_files import FORMATS, other_hdf5, other_kind, why_unreadable

MATRIX_ENCODINGS = ("array", "csr_matrix", "csc_matrix")
KNOWN_VERSIONS = {"dataframe": ("0.1.0", "0.2.0"), "dict": ("0.1.0",)}
Source = Any  # a Path, an AnnData or a MuData
Store = dict[str, Modality]


@contextmanager
def open_store(path: Source) -> Iterator[Store]:
    """The modalities by name. The one named "" is an AnnData, or the shared level of a MuData."""
    if not isinstance(path, Path):
        yield _given(path)
        return
    try:
        with ExitStack() as opened:
            with warnings.catch_warnings(action="ignore"):
                store = _open(path, opened)
            yield store
    except Exception as error:
        if why := why_unreadable(error):
            raise StudyError(f"Cannot read {path}: {why}") from error
        raise


def _open(path: Path, opened: ExitStack) -> Store:
    if path.is_dir() and is_matrix_folder(path):
        return _parts(read_matrix_folder(path))
    if kind := other_kind(path):
        raise StudyError(f"{path} is {kind}. {FORMATS}")
    root: Any = _open_zarr(path) if path.is_dir() else opened.enter_context(h5py.File(path, "r"))
    groups = {"": root} | {name: root["mod"][name] for name in sorted(root.get("mod", ()))}
    if all(map(_is_current, groups.values())):
        return {name: _listed(group) for name, group in groups.items()}
    check_size(declared_bytes(root), "bytes read at once", path)
    if "obs" in root or "mod" in root or (path.is_dir() and "X" in root):
        cells = _read_whole(path, "mod" in root)
        for name, group in groups.items():
            _restore_labels((cells.mod[name] if name else cells).obs, group.get("obs"))
        return _parts(cells)
    if genomes := [root[name] for name in root if is_group(root[name]) and "barcodes" in root[name]]:
        return _parts(read_genomes(genomes))
    raise StudyError(f"{path} is {other_hdf5(root)}. {FORMATS}")


def _open_zarr(path: Path) -> Any:
    for name in (".zarray", ".zmetadata", "zarr.json"):
        for file in path.rglob(name):
            if re.search(r'"(id|name)": "[^"]*pickle', json.dumps(json.loads(file.read_bytes()))):
                raise StudyError(f"{file} asks for the pickle codec, which can run code. Save it without.")
    return zarr.open_group(path, mode="r")


def _read_whole(path: Path, has_modalities: bool) -> Any:
    if has_modalities:
        import mudata

        reader = mudata.read_zarr if path.is_dir() else mudata.read_h5mu
    else:
        reader = anndata.read_zarr if path.is_dir() else anndata.read_h5ad
    try:
        return reader(path)
    except AttributeError as error:  # a part is not of the type that its place calls for
        raise ValueError(error) from error


def _given(cells: Any) -> Store:
    for part in (cells, *getattr(cells, "mod", {}).values()):
        try:
            tables = [
                None if part.isbacked else part.X,
                getattr(getattr(part, "raw", None), "X", None),
                *part.obsm.values(),
                *(getattr(part, "layers", None) or {}).values(),
            ]
        except ValueError as error:
            raise StudyError(
                f"A table of the AnnData no longer has its cells' ids ({str(error).splitlines()[0][:150]}). "
                "Rename cells with adata.obs_names = ..., and not adata.obs.index = ..., which leaves obsm behind."
            ) from None
        if not isinstance(part.obs, pd.DataFrame) or any(hasattr(table, "dask") for table in tables):
            raise StudyError(
                "The AnnData is lazy or backed by Dask. Give its file's path, which is read a part at a time, "
                "or adata.to_memory()."
            )
    return _parts(cells)


def _parts(cells: Any) -> Store:
    parts = getattr(cells, "mod", {})
    return {"": _in_memory(cells)} | {name: _in_memory(parts[name]) for name in sorted(parts)}


def _in_memory(cells: Any) -> Modality:
    matrices = {}
    if not hasattr(cells, "mod"):
        names = sorted(name for name in cells.layers if name is not None)  # from anndata 0.14, X is the layer None
        layers = {f"layers/{name}": cells.layers[name] for name in names}
        matrices = {
            place: Matrix(x, _by_text(cells.var)) for place, x in {"X": cells.X, **layers}.items() if x is not None
        }
        if cells.raw is not None:
            matrices["raw"] = Matrix(cells.raw.X, _by_text(cells.raw.var))
    return Modality(_by_text(cells.obs), matrices, {name: cells.obsm[name] for name in sorted(cells.obsm)}, cells.uns)


def _matrix_nodes(group: Any) -> dict[str, Any]:
    paths = {"X": "X", **{f"layers/{name}": f"layers/{name}" for name in sorted(group.get("layers", ()))}}
    paths |= {"raw": "raw/X"} if is_group(group.get("raw")) else {}
    return {place: group[path] for place, path in paths.items() if path in group and encoding(group[path]) != "null"}


def _is_current(group: Any) -> bool:
    if not all(is_group(group[name]) for name in ("layers", "obsm") if name in group):
        return False
    if not all(_has_known_layout(group[name]) for name in ("obs", "var", "layers", "obsm", "raw") if name in group):
        return False
    matrices, tables = _matrix_nodes(group), [group["obsm"][name] for name in group.get("obsm", ())]
    frames = ["obs", "var", *(["raw/var"] if "raw" in matrices else [])]
    return (
        all(encoding(group.get(name)) == "dataframe" for name in frames)
        and all(encoding(node) in MATRIX_ENCODINGS or not is_group(node) for node in matrices.values())
        and all(encoding(node) or not is_group(node) for node in tables)
        and "raw.X" not in group
    )


def _has_known_layout(node: Any) -> bool:
    """Whether its members are stored under their names. Later encodings number them, so that any name is allowed."""
    if not is_group(node):
        return True
    known = KNOWN_VERSIONS.get(encoding(node))
    if known and node.attrs.get("encoding-version") not in known:
        return False
    return encoding(node) == "dataframe" or all(_has_known_layout(node[name]) for name in node)


def _listed(group: Any) -> Modality:
    obs, var = _frame(group["obs"], "cells"), _frame(group["var"], "features")
    matrices = {}
    for place, node in _matrix_nodes(group).items():
        features = _frame(group["raw/var"], "features") if place == "raw" else var
        if (shape := tuple(node.attrs["shape"]) if is_group(node) else node.shape) != (len(obs), len(features)):
            raise ValueError(f"{place} has shape {shape} for {len(obs)} cells and {len(features)} features")
        matrices[place] = Matrix(node, features)
    obsm = {name: group["obsm"][name] for name in sorted(group.get("obsm", ()))}
    return Modality(obs, matrices, obsm, group.get("uns", {}))


def _frame(node: Any, of: str) -> pd.DataFrame:
    index = node[node.attrs["_index"]]
    index = index["values" if "values" in index else "codes"] if is_group(index) else index
    check_size(index.shape[0], of, node.name)
    _restore_labels(frame := read(node), node)
    return _by_text(frame)


def _by_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(table.index.astype(str))


def _restore_labels(frame: Any, node: Any) -> None:
    """SeuratDisk may store a column's labels without the link by which anndata finds them, which leaves codes."""
    for name in node.get("__categories", ()) if is_group(node) else ():
        if name in frame and pd.api.types.is_integer_dtype(frame[name]):
            frame[name] = pd.Categorical.from_codes(frame[name], read(node["__categories"][name]))
