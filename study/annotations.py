"""A study's cells as the files have them: ids, annotations and the antibody panel, joined by id."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .counts import find_counts, not_whole
from .errors import StudyError, listed
from .joins import aligned_columns, rows_for
from .limits import check_size
from .modalities import find_antibodies, find_rna
from .schema import Data
from .stores import Modality, open_store
from .tables import read_labels


@dataclass(frozen=True)
class Annotated:
    ids: np.ndarray
    columns: dict[str, np.ndarray]
    genes: set[str]
    antibodies: list[str]
    panel: np.ndarray  # (cells, antibodies); NaN where not measured
    not_counts: str  # why the panel is not counts, if counts were asked for
    choices: dict[str, str]

    def column(self, name: str, key: str) -> np.ndarray:
        if name not in self.columns:
            raise StudyError(
                f"{key} names the column {name!r}, but the cells' columns are {listed(self.columns)}. "
                "Name one of them, or give a table of annotations by barcode as data.obs_path."
            )
        return self.columns[name]


def read_annotated(path: Path, proteins_path: Path | None, obs_path: Path | None, data: Data) -> Annotated:
    with open_store(path) as store:
        rna = find_rna(store, data.rna_key)
        ids = rna.obs.index
        if not len(ids):
            raise StudyError(f"{path} has no cells.")
        with open_store(proteins_path) if proteins_path else nullcontext(store) as other:
            key, antibodies = find_antibodies(other, data.proteins_key, data.rna_key, bool(proteins_path))
            place, not_counts, names, values = _read_panel(antibodies, data.protein_scale == "counts")
    rows = rows_for(ids, antibodies.obs.index, "the antibodies")
    panel = values[rows]
    panel[rows < 0] = np.nan
    scale = "counts, which get CLR" if data.protein_scale == "counts" else "used as they are"
    choices = {
        "Antibodies": f"{len(names)} from {'the second file, ' if proteins_path else ''}{key} ({place}); {scale}",
        "Overlap": f"{(rows >= 0).sum():,} cells have both; {len(ids):,} have RNA, {len(values):,} antibodies",
    }
    columns = aligned_columns(antibodies.obs, ids, "the antibodies")
    for obs in (store[""].obs, rna.obs):
        columns |= aligned_columns(obs, ids, "the shared annotations")
    if obs_path:
        table = read_labels(obs_path, set(ids), data.label)
        columns |= aligned_columns(table, ids, str(obs_path))
        choices["Label table"] = f"{ids.isin(table.index).sum():,} of its {len(table):,} rows match a cell"
    genes = {name for matrix in rna.matrices.values() for name in matrix.var.index}
    return Annotated(ids.to_numpy(str), columns, genes, names, panel, not_counts, choices)


def _read_panel(antibodies: Modality, as_counts: bool) -> tuple[str, str, list[str], np.ndarray]:
    if not antibodies.matrices:
        raise StudyError("The antibodies have no matrix. Put their counts in X.")
    for matrix in antibodies.matrices.values():
        check_size(len(matrix.var), "antibodies", "The panel")
    place, fault = find_counts(antibodies.matrices, not_whole) if as_counts else (None, "")
    place = place or next(iter(antibodies.matrices))
    matrix = antibodies.matrices[place]
    check_size(4 * len(antibodies.obs) * len(matrix.var), "bytes read at once", "The panel")
    values, start = np.empty((len(antibodies.obs), len(matrix.var)), np.float32), 0
    for block in matrix.blocks():
        values[start : (start := start + block.shape[0])] = block.toarray()
    values[np.isinf(values)] = np.nan
    return place, fault, list(matrix.var.index), values
