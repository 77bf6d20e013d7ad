"""Cell Ranger's own formats, read whole: an .h5 file, or a folder with a Matrix Market file."""

import csv
from itertools import zip_longest
from pathlib import Path
from typing import Any

import anndata
import pandas as pd
from scipy.io import mminfo, mmread
from scipy.sparse import csr_array

from ..study.errors import StudyError, listed
from ..study.limits import check_size
from ..study.text import read_text
from .data_files import DataFile
from .genes import ensembl_id

TYPES = {"Gene Expression", "Antibody Capture"}


def read_genomes(groups: list[Any]) -> anndata.AnnData:
    """Before version 3, each genome has a group of its own."""
    parts = list(map(_genome, groups))
    return parts[0] if len(parts) == 1 else anndata.concat(parts, axis=1)


def _genome(group: Any) -> anndata.AnnData:
    width, cells = map(int, group["shape"][:2])
    check_size(cells, "cells", "The file")
    check_size(width, "features", "The file")

    def text(name: str) -> list[str]:
        return list(group[name].asstr("utf-8")[:])

    if "features" in group:
        columns = {"gene_ids": text("features/id"), "feature_types": text("features/feature_type")}
        columns |= {"sequence": text("features/sequence")} if "sequence" in group["features"] else {}
        var = pd.DataFrame(columns, index=pd.Index(text("features/name")))
    else:
        var = pd.DataFrame({"gene_ids": text("genes")}, index=pd.Index(text("gene_names")))
    counts = csr_array(tuple(group[name][:] for name in ("data", "indices", "indptr")), shape=(cells, width))
    counts.check_format()
    return anndata.AnnData(counts, pd.DataFrame(index=pd.Index(text("barcodes"))), var)


def is_matrix_folder(folder: Path) -> bool:
    return any(folder.glob("*matrix.mtx*"))


def read_matrix_folder(folder: Path) -> anndata.AnnData:
    """CITE-seq-Count writes the same, with one column of names. GEO puts the sample before each file's name."""

    def only(*patterns: str) -> Path:
        if len(found := [file for pattern in patterns for file in folder.glob(pattern)]) != 1:
            names = listed(file.name for file in found)
            raise StudyError(f"{folder} must hold one file named like {listed(patterns)}, but it has {names}.")
        return found[0]

    width, cells, stored = mminfo(matrix := only("*matrix.mtx*"))[:3]
    check_size(12 * stored, "bytes read at once", matrix)
    barcodes = _columns(only("*barcodes.tsv*"), cells, "cells")[0]
    var = _features(_columns(only("*features.tsv*", "*genes.tsv*"), width, "features"))
    return anndata.AnnData(csr_array(mmread(matrix).T), pd.DataFrame(index=pd.Index(barcodes)), var)


def _columns(file: Path, count: int, of: str) -> list[list[str]]:
    """Only their order ties these rows to the matrix, so a row too many is never guessed away."""
    lines = [line for line in read_text(DataFile(file).unpack()).split("\n") if line.strip(" \t,;")]
    separator = next((mark for mark in "\t;," if all(mark in line for line in lines)), "\t")
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    if len(rows) != count:
        raise StudyError(f"{file} has {len(rows):,} rows for {count:,} {of}. It must have no header, and one row each.")
    return [list(column) for column in zip_longest(*rows, fillvalue="") if any(column)] or [[]]


def _features(columns: list[list[str]]) -> pd.DataFrame:
    """Cell Ranger's order is id, name, type. What the columns hold overrules that."""
    types = [column for column in columns if TYPES.intersection(column)][:1] or columns[2:3]
    names = [column for column in columns if column not in types][:2]
    names.sort(key=lambda column: -sum(bool(ensembl_id(name)) for name in column))
    described = {"gene_ids": names[0]} | ({"feature_types": types[0]} if types else {})
    return pd.DataFrame(described, pd.Index(names[-1]))
