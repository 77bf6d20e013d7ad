"""What a file is, when it cannot be read as cells. Only a damaged one is called damaged."""

import errno
import os
from pathlib import Path
from typing import Any

import h5py

FORMATS = "Give an .h5ad, .h5mu or Zarr file, or Cell Ranger's .h5 file or matrix folder; for antibodies, also a CSV."
ARCHIVE = "an archive; unpack it first"
BY_GROUP = {"row_attrs": "a Loom file", "assays": "an h5Seurat file", "barcode_idx": "Cell Ranger's list of molecules"}
NO_CELLS = {
    **dict.fromkeys((".rds", ".rda", ".rdata", ".qs"), "a file of R's; zellkonverter or anndataR can convert it"),
    **dict.fromkeys((".zip", ".tar", ".tgz"), ARCHIVE),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet; save its sheet as CSV"),
    ".parquet": "a Parquet file",
    ".loom": "a Loom file",
}
NO_TEXT = NO_CELLS | dict.fromkeys((".h5ad", ".h5mu", ".h5", ".zarr"), "a file of cells")
BY_SUFFIX = NO_CELLS | {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "a text table; for RNA, anndata.io.read_csv can convert it"),
    ".mtx": "a matrix without its names; give its folder",
}
BY_FIRST_BYTES = {
    b"\x1f\x8b": "packed with gzip; unpack it, or end its name with .gz",
    b"PK\x03\x04": ARCHIVE,
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"<": "a web page, saved in place of the download",
}


def other_kind(path: Path) -> str:
    """Empty for HDF5 and Zarr, and for what claims to be HDF5 and is nothing else that we know."""
    if path.is_dir():
        return "" if any((path / name).exists() for name in (".zgroup", "zarr.json")) else "a folder of other files"
    with path.open("rb") as file:
        start = file.read(64).lstrip()
    if h5py.is_hdf5(path):
        return ""
    suffix = path.suffix.lower()
    unknown = "" if suffix in (".h5ad", ".h5mu", ".h5") else "not an HDF5 file"
    by_content = next((kind for first, kind in BY_FIRST_BYTES.items() if start.startswith(first)), unknown)
    return BY_SUFFIX.get(suffix, by_content)


def other_hdf5(root: Any) -> str:
    return next((kind for name, kind in BY_GROUP.items() if name in root), "a file with no table of cells")


def why_unreadable(error: Exception) -> str:
    """The cause and the fix; empty for an error that is not about the file."""
    if isinstance(error, BlockingIOError) or "already open" in str(error):
        return "it is open for writing, perhaps in a notebook. Close it there, or give a copy."
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.ENOENT, errno.EMFILE, errno.ENOLCK):
        return f"{os.strerror(error.errno or 0)}."
    if isinstance(error, OSError) and any(word in str(error) for word in ("plugin", "is not registered")):
        return 'it is compressed with a plug-in, such as hdf5plugin\'s. Save it with compression="gzip".'
    if type(error).__name__ == "IORegistryError":  # anndata does not export the class
        return "a part of it is in a form that this anndata does not know. Upgrade anndata."
    if isinstance(error, OSError | ValueError | KeyError | TypeError | EOFError):
        return f"{error}. It is damaged."
    return ""
