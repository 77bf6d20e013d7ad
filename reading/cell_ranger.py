"""Reads Cell Ranger's two formats whole, into an AnnData: its .h5 file and its matrix folder."""

import csv
from itertools import zip_longest
from pathlib import Path
from typing import Any

import anndata
import pandas as pd
from scipy.io import mminfo, mmread
from scipy.sparse import csr_array

from ..study.errors import StudyError, quote_all
from ..study.limits import check_size
from ..study.text import read_text
from .data_files import DataFile
from .genes import parse_ensembl_id
from .matrices import is_group

FEATURE_TYPES = {"Gene Expression", "Antibody Capture"}
MATRIX_FILE = "*matrix.mtx*"
BYTES_PER_ENTRY = 12  # of a sparse matrix in memory


def list_genome_groups(root: Any) -> list[Any]:
    """Lists the groups of an open .h5 file that hold counts. There are none in any other file.

    Before version 3 of Cell Ranger, each genome has a group of its own. Later there is just one.
    """
    groups = [root[name] for name in root if is_group(root[name])]
    return [group for group in groups if "barcodes" in group]


def read_genome_groups(groups: list[Any]) -> anndata.AnnData:
    """Reads the groups of an .h5 file, and sets their features side by side."""
    genomes = [_read_genome_group(group) for group in groups]
    if len(genomes) == 1:
        return genomes[0]
    return anndata.concat(genomes, axis=1)


def _read_genome_group(group: Any) -> anndata.AnnData:
    feature_count, cell_count = map(int, group["shape"][:2])
    check_size(cell_count, "cells", "The file")
    check_size(feature_count, "features", "The file")
    var = _read_feature_arrays(group)

    # The file has features by cells as CSC, and the same arrays are cells by features as CSR.
    arrays = group["data"][:], group["indices"][:], group["indptr"][:]
    counts = csr_array(arrays, shape=(cell_count, feature_count))
    counts.check_format()

    obs = pd.DataFrame(index=pd.Index(_read_strings(group, "barcodes")))
    return anndata.AnnData(counts, obs, var)


def _read_feature_arrays(group: Any) -> pd.DataFrame:
    if "features" not in group:  # before version 3
        columns = {"gene_ids": _read_strings(group, "genes")}
        return pd.DataFrame(columns, index=pd.Index(_read_strings(group, "gene_names")))

    columns = {
        "gene_ids": _read_strings(group, "features/id"),
        "feature_types": _read_strings(group, "features/feature_type"),
    }
    if "sequence" in group["features"]:
        columns["sequence"] = _read_strings(group, "features/sequence")
    return pd.DataFrame(columns, index=pd.Index(_read_strings(group, "features/name")))


def _read_strings(group: Any, name: str) -> list[str]:
    return list(group[name].asstr("utf-8")[:])


def is_matrix_folder(path: Path) -> bool:
    return path.is_dir() and any(path.glob(MATRIX_FILE))


def read_matrix_folder(folder: Path) -> anndata.AnnData:
    """Reads a folder with a Matrix Market file, a list of barcodes and a list of features.

    CITE-seq-Count writes the same, with only one column of names. GEO puts the sample's name before
    that of each file.
    """
    matrix_file = _find_only_file(folder, MATRIX_FILE)
    feature_count, cell_count, entry_count = mminfo(matrix_file)[:3]
    check_size(BYTES_PER_ENTRY * entry_count, "bytes read at once", matrix_file)

    barcodes_file = _find_only_file(folder, "*barcodes.tsv*")
    barcodes = _read_columns(barcodes_file, cell_count, "cells")[0]
    obs = pd.DataFrame(index=pd.Index(barcodes))

    features_file = _find_only_file(folder, "*features.tsv*", "*genes.tsv*")
    var = _make_feature_table(_read_columns(features_file, feature_count, "features"))

    counts = csr_array(mmread(matrix_file).T)
    return anndata.AnnData(counts, obs, var)


def _find_only_file(folder: Path, *patterns: str) -> Path:
    files: list[Path] = []
    for pattern in patterns:
        files.extend(folder.glob(pattern))

    if len(files) != 1:
        names = quote_all(file.name for file in files)
        raise StudyError(
            f"{folder} must hold one file named like {quote_all(patterns)}, but it has {names}."
        )
    return files[0]


def _read_columns(file: Path, row_count: int, noun: str) -> list[list[str]]:
    """Reads the columns of a list of barcodes or features, which must have exactly so many rows.

    Only their order ties these rows to the matrix. So if there is a row too many, we never guess
    that it is a header.
    """
    text = read_text(DataFile(file).unpack())
    lines = [line for line in text.split("\n") if line.strip(" \t,;")]

    rows = []
    for fields in csv.reader(lines, delimiter=_find_separator(lines), skipinitialspace=True):
        rows.append([field.strip() for field in fields])
    if len(rows) != row_count:
        raise StudyError(
            f"{file} has {len(rows):,} rows for {row_count:,} {noun}. "
            "It must have no header, and one row each."
        )

    columns = [list(column) for column in zip_longest(*rows, fillvalue="") if any(column)]
    return columns or [[]]


def _find_separator(lines: list[str]) -> str:
    for separator in "\t;,":
        if all(separator in line for line in lines):
            return separator
    return "\t"


def _make_feature_table(columns: list[list[str]]) -> pd.DataFrame:
    """Makes `var` from the unnamed columns of a list of features.

    Cell Ranger's order is id, name, type, but what the columns hold overrules that. A single column
    serves as both id and name.
    """
    types = _find_type_column(columns)
    ids_and_names = [column for column in columns if column != types][:2]
    ids_and_names.sort(key=_count_ensembl_ids, reverse=True)

    descriptions = {"gene_ids": ids_and_names[0]}
    if types is not None:
        descriptions["feature_types"] = types
    return pd.DataFrame(descriptions, index=pd.Index(ids_and_names[-1]))


def _find_type_column(columns: list[list[str]]) -> list[str] | None:
    for column in columns:
        if FEATURE_TYPES.intersection(column):
            return column
    return columns[2] if len(columns) > 2 else None


def _count_ensembl_ids(names: list[str]) -> int:
    return sum(bool(parse_ensembl_id(name)) for name in names)
