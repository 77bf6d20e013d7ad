"""Opens a file of cells, or an AnnData or MuData in memory, read-only and in one common form.

That form is a *store*: a dict of modalities by name. The modality named "" is the whole of an
AnnData, or the shared level of a MuData.

The readers of anndata and mudata load every layer and obsm table, even of a backed file. So where a
file has only the encodings that we know, we just list its parts, and have anndata read each when it
is asked for. Any other AnnData or MuData file is read whole by its own library, and Cell Ranger's
formats are read whole too.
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
from .cell_ranger import (
    is_matrix_folder,
    list_genome_groups,
    read_genome_groups,
    read_matrix_folder,
)
from .file_kinds import describe_other_file, describe_other_hdf5, explain_read_error
from .matrices import Matrix, Modality, count_declared_bytes, get_encoding, is_group, read_node

Source = Any  # a Path, an AnnData or a MuData
Store = dict[str, Modality]

# The encodings, and their versions, whose parts we can list without reading them.
MATRIX_ENCODINGS = ("array", "csr_matrix", "csc_matrix")
KNOWN_VERSIONS = {"dataframe": ("0.1.0", "0.2.0"), "dict": ("0.1.0",)}

READABLE_FORMATS = (
    "Give an .h5ad, .h5mu or Zarr file, or Cell Ranger's .h5 file or matrix folder; "
    "for antibodies, also a CSV."
)


@contextmanager
def open_store(source: Source) -> Iterator[Store]:
    """Opens a file or an object in memory, and gives its modalities by name.

    Parts of a file are read inside the caller's `with` block. So an error in that block which is
    about the file also becomes a message with its cause and fix.
    """
    if not isinstance(source, Path):
        _require_plain_object(source)
        yield _wrap_object(source)
        return

    try:
        with ExitStack() as open_files:
            with warnings.catch_warnings(action="ignore"):
                store = _open_path(source, open_files)
            yield store
    except Exception as error:
        explanation = explain_read_error(error)
        if explanation:
            raise StudyError(f"Cannot read {source}: {explanation}") from error
        raise


def _open_path(path: Path, open_files: ExitStack) -> Store:
    if is_matrix_folder(path):
        return _wrap_object(read_matrix_folder(path))

    other_kind = describe_other_file(path)
    if other_kind:
        raise StudyError(f"{path} is {other_kind}. {READABLE_FORMATS}")

    root: Any
    if path.is_dir():
        root = _open_zarr(path)
    else:
        root = open_files.enter_context(h5py.File(path, "r"))

    modality_names = sorted(root.get("mod", ()))
    groups = {"": root} | {name: root["mod"][name] for name in modality_names}
    if all(_can_be_listed(group) for group in groups.values()):
        return {name: _list_parts(group) for name, group in groups.items()}

    check_size(count_declared_bytes(root), "bytes read at once", path)
    return _wrap_object(_read_whole(path, groups))


def _open_zarr(path: Path) -> Any:
    """Opens a Zarr folder, unless one of its arrays would be unpickled."""
    for name in (".zarray", ".zmetadata", "zarr.json"):
        for file in path.rglob(name):
            # Parsing and writing the JSON again removes escapes and spacing that could hide a word.
            metadata = json.dumps(json.loads(file.read_bytes()))
            if re.search(r'"(id|name)": "[^"]*pickle', metadata):
                raise StudyError(
                    f"{file} asks for the pickle codec, which can run code. Save it again without "
                    "that codec."
                )
    return zarr.open_group(path, mode="r")


# Files whose parts are read when they are asked for.


def _can_be_listed(group: Any) -> bool:
    """Says whether a stored modality has only encodings whose parts we can find without anndata."""
    containers = [group[name] for name in ("layers", "obsm") if name in group]
    if not all(map(is_group, containers)):
        return False

    parts = (group[name] for name in ("obs", "var", "layers", "obsm", "raw") if name in group)
    if not all(map(_has_known_layout, parts)):
        return False

    matrices = _find_matrix_nodes(group)
    tables = [group["obsm"][name] for name in group.get("obsm", ())]
    frame_names = ["obs", "var"]
    if "raw" in matrices:
        frame_names.append("raw/var")
    if any(get_encoding(group.get(name)) != "dataframe" for name in frame_names):
        return False

    # A plain array can be read whatever it declares, but a group must say what it is.
    matrix_groups = [node for node in matrices.values() if is_group(node)]
    table_groups = [node for node in tables if is_group(node)]
    return (
        all(get_encoding(node) in MATRIX_ENCODINGS for node in matrix_groups)
        and all(get_encoding(node) for node in table_groups)
        and "raw.X" not in group  # where early versions of anndata kept .raw
    )


def _has_known_layout(node: Any) -> bool:
    """Says whether the members of a node, and theirs in turn, are stored under their own names.

    Later encodings number the members instead, so that any name is allowed.
    """
    if not is_group(node):
        return True

    encoding = get_encoding(node)
    known_versions = KNOWN_VERSIONS.get(encoding)
    if known_versions and node.attrs.get("encoding-version") not in known_versions:
        return False
    if encoding == "dataframe":
        return True
    return all(_has_known_layout(node[name]) for name in node)


def _find_matrix_nodes(group: Any) -> dict[str, Any]:
    """Finds the stored X, layers and raw X of a modality, by the names that a study gives them."""
    paths = {"X": "X"}
    for layer in sorted(group.get("layers", ())):
        paths[f"layers/{layer}"] = f"layers/{layer}"
    if is_group(group.get("raw")):
        paths["raw"] = "raw/X"

    nodes = {}
    for name, path in paths.items():
        if path in group and get_encoding(group[path]) != "null":
            nodes[name] = group[path]
    return nodes


def _list_parts(group: Any) -> Modality:
    """Reads the obs and var of a stored modality, and leaves all its other parts in the file."""
    obs = _read_frame(group["obs"], "cells")
    var = _read_frame(group["var"], "features")

    matrices = {}
    for name, node in _find_matrix_nodes(group).items():
        features = _read_frame(group["raw/var"], "features") if name == "raw" else var
        shape = tuple(node.attrs["shape"]) if is_group(node) else node.shape
        if shape != (len(obs), len(features)):
            raise ValueError(
                f"{name} has shape {shape} for {len(obs)} cells and {len(features)} features"
            )
        matrices[name] = Matrix(node, features)

    obsm = {name: group["obsm"][name] for name in sorted(group.get("obsm", ()))}
    return Modality(obs, matrices, obsm, group.get("uns", {}), group.get("obsp", {}))


def _read_frame(node: Any, limit: str) -> pd.DataFrame:
    """Reads obs or var, after checking its length against the `limit` on "cells" or "features"."""
    index = node[node.attrs["_index"]]
    if is_group(index):  # a nullable or a categorical index
        index = index["values"] if "values" in index else index["codes"]
    check_size(index.shape[0], limit, node.name)

    frame = read_node(node)
    _restore_categories(frame, node)
    return _index_by_text(frame)


def _restore_categories(frame: Any, node: Any) -> None:
    """Replaces integer codes by their labels, in columns that anndata did not see as categorical.

    SeuratDisk may store a column's labels without the link by which anndata finds them.
    """
    if not is_group(node):
        return

    for name in node.get("__categories", ()):
        if name in frame and pd.api.types.is_integer_dtype(frame[name]):
            categories = read_node(node["__categories"][name])
            frame[name] = pd.Categorical.from_codes(frame[name], categories)


def _index_by_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(table.index.astype(str))


# Files that are read whole.


def _read_whole(path: Path, groups: dict[str, Any]) -> Any:
    """Reads a file into an AnnData or a MuData. `groups` are its open modalities by name."""
    root = groups[""]
    if "obs" in root or "mod" in root or (path.is_dir() and "X" in root):
        cells = _read_with_library(path, is_mudata="mod" in root)
        for name, group in groups.items():
            modality = cells.mod[name] if name else cells
            _restore_categories(modality.obs, group.get("obs"))
        return cells

    genome_groups = list_genome_groups(root)
    if genome_groups:
        return read_genome_groups(genome_groups)
    raise StudyError(f"{path} is {describe_other_hdf5(root)}. {READABLE_FORMATS}")


def _read_with_library(path: Path, is_mudata: bool) -> Any:
    if is_mudata:
        import mudata

        reader = mudata.read_zarr if path.is_dir() else mudata.read_h5mu
    else:
        reader = anndata.read_zarr if path.is_dir() else anndata.read_h5ad

    try:
        return reader(path)
    except AttributeError as error:
        # Some part is not of the type that it should be. As a ValueError, it is reported as damage.
        raise ValueError(error) from error


# AnnData and MuData objects in memory.


def _require_plain_object(cells: Any) -> None:
    """Stops if a user's AnnData or MuData is lazy, or if its tables no longer fit its cells."""
    for adata in (cells, *getattr(cells, "mod", {}).values()):
        try:
            tables = _list_tables(adata)
        except ValueError as error:
            cause = str(error).splitlines()[0][:150]
            raise StudyError(
                f"A table of the AnnData no longer has its cells' ids ({cause}). "
                "Rename cells with adata.obs_names = ..., and not adata.obs.index = ..., "
                "which leaves obsm behind."
            ) from None

        has_lazy_obs = not isinstance(adata.obs, pd.DataFrame)
        if has_lazy_obs or any(hasattr(table, "dask") for table in tables):
            raise StudyError(
                "The AnnData is lazy or backed by Dask. Give its file's path, which is read a part "
                "at a time, or adata.to_memory()."
            )


def _list_tables(adata: Any) -> list[Any]:
    """Lists X, the raw X, the obsm tables and the layers. A missing matrix is listed as None."""
    x = None if adata.isbacked else adata.X
    raw = getattr(adata, "raw", None)
    raw_x = getattr(raw, "X", None)
    obsm_tables = list(adata.obsm.values())
    layers = getattr(adata, "layers", None) or {}
    return [x, raw_x, *obsm_tables, *layers.values()]


def _wrap_object(cells: Any) -> Store:
    """Gives an AnnData or a MuData as a store, without copying its matrices."""
    modalities = getattr(cells, "mod", {})
    store = {"": _wrap_modality(cells)}
    for name in sorted(modalities):
        store[name] = _wrap_modality(modalities[name])
    return store


def _wrap_modality(adata: Any) -> Modality:
    is_mudata = hasattr(adata, "mod")
    matrices = {} if is_mudata else _wrap_matrices(adata)
    obsm = {name: adata.obsm[name] for name in sorted(adata.obsm)}
    return Modality(_index_by_text(adata.obs), matrices, obsm, adata.uns, adata.obsp)


def _wrap_matrices(adata: Any) -> dict[str, Matrix]:
    # From anndata 0.14, X is also listed as the layer named None.
    layer_names = sorted(name for name in adata.layers if name is not None)
    nodes = {"X": adata.X} | {f"layers/{name}": adata.layers[name] for name in layer_names}

    matrices = {}
    for name, node in nodes.items():
        if node is not None:
            matrices[name] = Matrix(node, _index_by_text(adata.var))
    if adata.raw is not None:
        matrices["raw"] = Matrix(adata.raw.X, _index_by_text(adata.raw.var))
    return matrices
