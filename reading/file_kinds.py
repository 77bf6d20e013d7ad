"""Says what a file is when it is not one that we can read, and what the user can do about it.

A file is recognised by its suffix, its first bytes or its HDF5 groups. Of the files that cannot be
read, only a damaged one is called damaged.
"""

import errno
import os
from pathlib import Path
from typing import Any

import h5py

HDF5_SUFFIXES = (".h5ad", ".h5mu", ".h5")
ARCHIVE = "an archive; unpack it first"

# Each description below completes the sentence "This file is ...".
NEVER_READ_BY_SUFFIX = {
    **dict.fromkeys(
        (".rds", ".rda", ".rdata", ".qs"), "a file of R's; zellkonverter or anndataR can convert it"
    ),
    **dict.fromkeys((".zip", ".tar", ".tgz"), ARCHIVE),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet; save its sheet as CSV"),
    ".parquet": "a Parquet file",
    ".loom": "a Loom file",
}

# For a file that was given where a text table is needed.
NOT_TEXT_BY_SUFFIX = {
    **NEVER_READ_BY_SUFFIX,
    **dict.fromkeys((*HDF5_SUFFIXES, ".zarr"), "a file of cells"),
}

# For a file that was given where a file of cells is needed.
NOT_CELLS_BY_SUFFIX = {
    **NEVER_READ_BY_SUFFIX,
    **dict.fromkeys(
        (".csv", ".tsv", ".txt"), "a text table; for RNA, anndata.io.read_csv can convert it"
    ),
    ".mtx": "a matrix without its names; give its folder",
}
NOT_CELLS_BY_FIRST_BYTES = {
    b"\x1f\x8b": "packed with gzip; unpack it, or end its name with .gz",
    b"PK\x03\x04": ARCHIVE,
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"<": "a web page, saved in place of the download",
}
NOT_CELLS_BY_HDF5_GROUP = {
    "row_attrs": "a Loom file",
    "assays": "an h5Seurat file",
    "barcode_idx": "Cell Ranger's list of molecules",
}

# Errors of the operating system that say nothing about a file's content.
ACCESS_ERRORS = (errno.EACCES, errno.ENOENT, errno.EMFILE, errno.ENOLCK)


def describe_other_file(path: Path) -> str:
    """Says what a file or folder is, or gives "" if it should be opened as HDF5 or Zarr.

    A file whose suffix claims HDF5, and that is nothing else that we know, also gives "". The
    attempt to open it then shows what is wrong with it.
    """
    if path.is_dir():
        is_zarr = (path / ".zgroup").exists() or (path / "zarr.json").exists()
        return "" if is_zarr else "a folder of other files"

    with path.open("rb") as file:
        first_bytes = file.read(64).lstrip()
    if h5py.is_hdf5(path):
        return ""

    suffix = path.suffix.lower()
    if suffix in NOT_CELLS_BY_SUFFIX:
        return NOT_CELLS_BY_SUFFIX[suffix]
    for signature, description in NOT_CELLS_BY_FIRST_BYTES.items():
        if first_bytes.startswith(signature):
            return description
    return "" if suffix in HDF5_SUFFIXES else "not an HDF5 file"


def describe_other_hdf5(root: Any) -> str:
    """Says what an open file is that has none of the layouts that we read."""
    for group_name, description in NOT_CELLS_BY_HDF5_GROUP.items():
        if group_name in root:
            return description
    return "a file with no table of cells"


def explain_read_error(error: Exception) -> str:
    """Gives the cause of an error in reading a file, and its fix. Gives "" for any other error."""
    message = str(error)
    if isinstance(error, BlockingIOError) or "already open" in message:
        return "it is open for writing, perhaps in a notebook. Close it there, or give a copy."

    if isinstance(error, OSError):
        if error.errno in ACCESS_ERRORS:
            return f"{os.strerror(error.errno or 0)}."
        if "plugin" in message or "is not registered" in message:
            return (
                "it is compressed with a plug-in, such as hdf5plugin's. "
                'Save it with compression="gzip".'
            )

    if type(error).__name__ == "IORegistryError":  # anndata does not export the class
        return "a part of it is in a form that this anndata does not know. Upgrade anndata."
    if isinstance(error, OSError | ValueError | KeyError | TypeError | EOFError):
        return f"{error}. It is damaged."
    return ""
