"""Read-only access to files of cells: AnnData, MuData and Cell Ranger's formats. Any other file is told what it is.

anndata and mudata read their own. Their readers load every layer and obsm table, even of a backed file, so where all is
in today's encodings we only list the parts, and have anndata read each when it is asked for. Cell Ranger's .h5 files
and matrix folders are read whole. Of the files that cannot be read, only a damaged one is called damaged.
"""

import csv
import errno
import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import anndata
import h5py
import pandas as pd
import zarr
from scipy.io import mminfo, mmread
from scipy.sparse import csr_array

from ..study.errors import StudyError, quote_all
from ..study.limits import check_size
from ..study.text import read_text
from .data_files import DataFile
from .genes import ensembl_id
from .matrices import Matrix, Modality, declared_bytes, encoding, is_group, read

MATRIX_ENCODINGS = ("array", "csr_matrix", "csc_matrix")
KNOWN_VERSIONS = {"dataframe": ("0.1.0", "0.2.0"), "dict": ("0.1.0",)}
Source = Any  # a Path, an AnnData or a MuData
Store = dict[str, Modality]

CELL_RANGER_TYPES = {"Gene Expression", "Antibody Capture"}

FORMATS = "Give an .h5ad, .h5mu or Zarr file, or Cell Ranger's .h5 file or matrix folder; for antibodies, also a CSV."
ARCHIVE = "an archive; unpack it first"
BY_GROUP = {
    "row_attrs": "a Loom file",
    "assays": "an h5Seurat file",
    "barcode_idx": "Cell Ranger's list of molecules",
}
NO_CELLS = {
    **dict.fromkeys(
        (".rds", ".rda", ".rdata", ".qs"), "a file of R's; zellkonverter or anndataR can convert it"
    ),
    **dict.fromkeys((".zip", ".tar", ".tgz"), ARCHIVE),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet; save its sheet as CSV"),
    ".parquet": "a Parquet file",
    ".loom": "a Loom file",
}
NO_TEXT = NO_CELLS | dict.fromkeys((".h5ad", ".h5mu", ".h5", ".zarr"), "a file of cells")
BY_SUFFIX = NO_CELLS | {
    **dict.fromkeys(
        (".csv", ".tsv", ".txt"), "a text table; for RNA, anndata.io.read_csv can convert it"
    ),
    ".mtx": "a matrix without its names; give its folder",
}
BY_FIRST_BYTES = {
    b"\x1f\x8b": "packed with gzip; unpack it, or end its name with .gz",
    b"PK\x03\x04": ARCHIVE,
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"<": "a web page, saved in place of the download",
}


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
        if why := _why_unreadable(error):
            raise StudyError(f"Cannot read {path}: {why}") from error
        raise


def _open(path: Path, opened: ExitStack) -> Store:
    if path.is_dir() and _is_matrix_folder(path):
        return _parts(_read_matrix_folder(path))
    if kind := _other_kind(path):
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
    if genomes := [
        root[name] for name in root if is_group(root[name]) and "barcodes" in root[name]
    ]:
        return _parts(_read_genomes(genomes))
    raise StudyError(f"{path} is {_other_hdf5(root)}. {FORMATS}")


def _open_zarr(path: Path) -> Any:
    for name in (".zarray", ".zmetadata", "zarr.json"):
        for file in path.rglob(name):
            if re.search(r'"(id|name)": "[^"]*pickle', json.dumps(json.loads(file.read_bytes()))):
                raise StudyError(
                    f"{file} asks for the pickle codec, which can run code. Save it without."
                )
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
        if not isinstance(part.obs, pd.DataFrame) or any(
            hasattr(table, "dask") for table in tables
        ):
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
        names = sorted(
            name for name in cells.layers if name is not None
        )  # from anndata 0.14, X is the layer None
        layers = {f"layers/{name}": cells.layers[name] for name in names}
        matrices = {
            place: Matrix(x, _by_text(cells.var))
            for place, x in {"X": cells.X, **layers}.items()
            if x is not None
        }
        if cells.raw is not None:
            matrices["raw"] = Matrix(cells.raw.X, _by_text(cells.raw.var))
    obsm = {name: cells.obsm[name] for name in sorted(cells.obsm)}
    return Modality(_by_text(cells.obs), matrices, obsm, cells.uns, cells.obsp)


def _matrix_nodes(group: Any) -> dict[str, Any]:
    paths = {
        "X": "X",
        **{f"layers/{name}": f"layers/{name}" for name in sorted(group.get("layers", ()))},
    }
    paths |= {"raw": "raw/X"} if is_group(group.get("raw")) else {}
    return {
        place: group[path]
        for place, path in paths.items()
        if path in group and encoding(group[path]) != "null"
    }


def _is_current(group: Any) -> bool:
    if not all(is_group(group[name]) for name in ("layers", "obsm") if name in group):
        return False
    if not all(
        _has_known_layout(group[name])
        for name in ("obs", "var", "layers", "obsm", "raw")
        if name in group
    ):
        return False
    matrices, tables = _matrix_nodes(group), [group["obsm"][name] for name in group.get("obsm", ())]
    frames = ["obs", "var", *(["raw/var"] if "raw" in matrices else [])]
    return (
        all(encoding(group.get(name)) == "dataframe" for name in frames)
        and all(
            encoding(node) in MATRIX_ENCODINGS or not is_group(node) for node in matrices.values()
        )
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
        if (shape := tuple(node.attrs["shape"]) if is_group(node) else node.shape) != (
            len(obs),
            len(features),
        ):
            raise ValueError(
                f"{place} has shape {shape} for {len(obs)} cells and {len(features)} features"
            )
        matrices[place] = Matrix(node, features)
    obsm = {name: group["obsm"][name] for name in sorted(group.get("obsm", ()))}
    return Modality(obs, matrices, obsm, group.get("uns", {}), group.get("obsp", {}))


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


def _read_genomes(groups: list[Any]) -> anndata.AnnData:
    """Reads Cell Ranger's .h5 file. Before version 3, each genome has a group of its own."""
    parts = list(map(_read_genome, groups))
    return parts[0] if len(parts) == 1 else anndata.concat(parts, axis=1)


def _read_genome(group: Any) -> anndata.AnnData:
    width, cells = map(int, group["shape"][:2])
    check_size(cells, "cells", "The file")
    check_size(width, "features", "The file")

    def text(name: str) -> list[str]:
        return list(group[name].asstr("utf-8")[:])

    if "features" in group:
        columns = {"gene_ids": text("features/id"), "feature_types": text("features/feature_type")}
        columns |= (
            {"sequence": text("features/sequence")} if "sequence" in group["features"] else {}
        )
        var = pd.DataFrame(columns, index=pd.Index(text("features/name")))
    else:
        var = pd.DataFrame({"gene_ids": text("genes")}, index=pd.Index(text("gene_names")))
    counts = csr_array(
        tuple(group[name][:] for name in ("data", "indices", "indptr")), shape=(cells, width)
    )
    counts.check_format()
    return anndata.AnnData(counts, pd.DataFrame(index=pd.Index(text("barcodes"))), var)


def _is_matrix_folder(folder: Path) -> bool:
    return any(folder.glob("*matrix.mtx*"))


def _read_matrix_folder(folder: Path) -> anndata.AnnData:
    """Reads Cell Ranger's folder with a Matrix Market file.

    CITE-seq-Count writes the same, with one column of names. GEO puts the sample before each file's name.
    """

    def only(*patterns: str) -> Path:
        if len(found := [file for pattern in patterns for file in folder.glob(pattern)]) != 1:
            names = quote_all(file.name for file in found)
            raise StudyError(
                f"{folder} must hold one file named like {quote_all(patterns)}, but it has {names}."
            )
        return found[0]

    width, cells, stored = mminfo(matrix := only("*matrix.mtx*"))[:3]
    check_size(12 * stored, "bytes read at once", matrix)
    barcodes = _read_tsv(only("*barcodes.tsv*"), cells, "cells")[0]
    var = _feature_table(_read_tsv(only("*features.tsv*", "*genes.tsv*"), width, "features"))
    return anndata.AnnData(csr_array(mmread(matrix).T), pd.DataFrame(index=pd.Index(barcodes)), var)


def _read_tsv(file: Path, count: int, of: str) -> list[list[str]]:
    """Only their order ties these rows to the matrix, so a row too many is never guessed away."""
    lines = [line for line in read_text(DataFile(file).unpack()).split("\n") if line.strip(" \t,;")]
    separator = next((mark for mark in "\t;," if all(mark in line for line in lines)), "\t")
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
    ]
    if len(rows) != count:
        raise StudyError(
            f"{file} has {len(rows):,} rows for {count:,} {of}. It must have no header, and one row each."
        )
    return [list(column) for column in zip_longest(*rows, fillvalue="") if any(column)] or [[]]


def _feature_table(columns: list[list[str]]) -> pd.DataFrame:
    """Cell Ranger's order is id, name, type. What the columns hold overrules that."""
    types = [column for column in columns if CELL_RANGER_TYPES.intersection(column)][:1] or columns[
        2:3
    ]
    names = [column for column in columns if column not in types][:2]
    names.sort(key=lambda column: -sum(bool(ensembl_id(name)) for name in column))
    described = {"gene_ids": names[0]} | ({"feature_types": types[0]} if types else {})
    return pd.DataFrame(described, pd.Index(names[-1]))


def _other_kind(path: Path) -> str:
    """Empty for HDF5 and Zarr, and for what claims to be HDF5 and is nothing else that we know."""
    if path.is_dir():
        return (
            ""
            if any((path / name).exists() for name in (".zgroup", "zarr.json"))
            else "a folder of other files"
        )
    with path.open("rb") as file:
        start = file.read(64).lstrip()
    if h5py.is_hdf5(path):
        return ""
    suffix = path.suffix.lower()
    unknown = "" if suffix in (".h5ad", ".h5mu", ".h5") else "not an HDF5 file"
    by_content = next(
        (kind for first, kind in BY_FIRST_BYTES.items() if start.startswith(first)), unknown
    )
    return BY_SUFFIX.get(suffix, by_content)


def _other_hdf5(root: Any) -> str:
    return next(
        (kind for name, kind in BY_GROUP.items() if name in root), "a file with no table of cells"
    )


def _why_unreadable(error: Exception) -> str:
    """The cause and the fix; empty for an error that is not about the file."""
    if isinstance(error, BlockingIOError) or "already open" in str(error):
        return "it is open for writing, perhaps in a notebook. Close it there, or give a copy."
    if isinstance(error, OSError) and error.errno in (
        errno.EACCES,
        errno.ENOENT,
        errno.EMFILE,
        errno.ENOLCK,
    ):
        return f"{os.strerror(error.errno or 0)}."
    if isinstance(error, OSError) and any(
        word in str(error) for word in ("plugin", "is not registered")
    ):
        return 'it is compressed with a plug-in, such as hdf5plugin\'s. Save it with compression="gzip".'
    if type(error).__name__ == "IORegistryError":  # anndata does not export the class
        return "a part of it is in a form that this anndata does not know. Upgrade anndata."
    if isinstance(error, OSError | ValueError | KeyError | TypeError | EOFError):
        return f"{error}. It is damaged."
    return ""
