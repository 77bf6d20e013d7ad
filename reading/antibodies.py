"""Holds the table of antibodies or other targets, and looks for antibodies that we failed to find.

That table is the *panel*. It may be larger than memory, so it is kept in a temporary file and read
a block of cells at a time.

Where no panel is found, a study falls back on other targets. That must not happen unnoticed to a
file that does have antibodies, so the second part of this module looks for any sign of them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..engine.scratch import spill_to_disk
from ..probes.arrays import Array, split_into_blocks
from ..study.errors import StudyError, quote_all
from ..study.limits import check_size
from ..study.schema import Data
from .counts import drop_model_outputs, find_counts, mark_not_whole
from .features import ANTIBODY_MARK, is_like_an_antibody
from .matrices import Matrix, Modality, list_column_names
from .modalities import read_feature_types
from .stores import Store
from .target_kinds import TargetKind

# The columns in which Cell Ranger describes a feature, as scanpy and muon name them.
DESCRIPTION_COLUMNS = ["gene_ids", "id", "sequence", "feature_types"]

HOW_TO_CHOOSE_A_LAYER = (
    'Choose with data.proteins_layer = "{}", and set protein_scale = "as_is" if that is normalised.'
)
SMALLEST_BATCH = 30  # in fewer cells, an antibody that was stained may be all zero by chance

# Common antibodies whose names no gene has.
NAMED_ONLY_AS_ANTIBODY = re.compile(
    r"cd(3|8|11[bc]|15|16|20|21|25|45(r[ao])?|56|57|62l|127|161|197|279|335)|.*igg\d.*",
    re.IGNORECASE,
)

# Keys that suggest antibodies, in obsm, in obs (such as nCount_ADT) and in uns.
SIGN_IN_OBSM = re.compile(
    r"(?<![a-z])(adts?|prot(eins?)?(?!.?coding)|antibod(y|ies)|cite|abseq|dsb|clr)(?![a-z])",
    re.IGNORECASE,
)
SIGN_IN_OBS = re.compile(
    r"(n_?|total_)?(count|feature|umi)s?_(adts?|prot(?!ein_coding)|antibod)"
    r"|(adt|prot)(:|_(total|count|n_))",
    re.IGNORECASE,
)
SIGN_IN_UNS = re.compile(
    r"(adts?|prot(eins?)?|antibod(y|ies))(_(names|counts|expression))?$", re.IGNORECASE
)

# The names of modalities that are known to hold something else than antibodies.
OTHER_ASSAYS = re.compile(
    r"atac|peaks?|airr|[tb]cr|vdj|hto|hash|crispr|gdo|guide|multiplex", re.IGNORECASE
)


@dataclass(frozen=True)
class Panel:
    """The targets as the file has them, with the way from the study's cells to their values."""

    names: list[str]  # of the features that are used as targets
    stored: Array  # the whole table, with its own rows and all its features
    rows: Array  # each cell's row in that table, or -1 if it has none
    columns: Array  # each target's column in that table
    kind: TargetKind
    why_not_counts: str = ""  # why the values are not counts, if the study said that they are

    def read_rows(self, cells: Array) -> Array:
        """Reads some cells as (cells, targets), with NaN where there is no finite value."""
        rows = self.rows[cells]
        values = self.stored[rows].take(self.columns, axis=1)
        is_absent = rows < 0
        values[is_absent[:, None] | np.isinf(values)] = np.nan
        return values

    def mark_measured_cells(self) -> Array:
        """Marks the cells in which any target was detected."""
        all_cells = np.arange(len(self.rows))
        masks = [
            self._mark_detected_values(cells).any(axis=1) for cells in split_into_blocks(all_cells)
        ]
        return np.concatenate(masks)

    def read_measured_blocks(self, batch_columns: list[Array]) -> Iterator[Array]:
        """Reads all cells, a block at a time, with NaN wherever a target was not measured.

        A merged data set has zeros where a batch was not stained with an antibody, and those are no
        measurements. Each of the `batch_columns` groups the cells in a way that staining may have
        followed.
        """
        all_cells = np.arange(len(self.rows))
        is_detected_anywhere = self._mark_detected_targets(all_cells)
        groupings = [self._find_unstained(column, is_detected_anywhere) for column in batch_columns]

        for cells in split_into_blocks(all_cells):
            values = self.read_rows(cells)
            is_cell_measured = self._mark_detected_values(cells).any(axis=1)
            values[~is_cell_measured] = np.nan
            for batches, is_unstained in groupings:
                values[is_unstained[batches[cells]]] = np.nan
            yield values

    def _find_unstained(self, column: Array, is_detected_anywhere: Array) -> tuple[Array, Array]:
        """Gives each cell's batch, and marks in (batches, targets) what only other batches have."""
        _, batches, sizes = np.unique(column, return_inverse=True, return_counts=True)

        is_unstained = np.zeros((len(sizes), len(self.names)), bool)
        for batch in np.flatnonzero(sizes >= SMALLEST_BATCH):
            is_detected_here = self._mark_detected_targets(np.flatnonzero(batches == batch))
            is_unstained[batch] = is_detected_anywhere & ~is_detected_here
        return batches, is_unstained

    def _mark_detected_values(self, cells: Array) -> Array:
        return self.kind.is_detected(self.read_rows(cells))

    def _mark_detected_targets(self, cells: Array) -> Array:
        """Marks the targets that any of these cells has, reading no more cells than that needs."""
        is_detected = np.zeros(len(self.names), bool)
        for block_cells in split_into_blocks(cells):
            is_detected |= self._mark_detected_values(block_cells).any(axis=0)
            if is_detected.all():
                break
        return is_detected


class PanelMatrix(NamedTuple):
    """The one matrix of the antibodies' modality that is used, with all its rows and features."""

    name: str  # such as "X" or "layers/counts"
    var: pd.DataFrame
    values: Array
    why_not_counts: str  # empty if they are counts, or were not expected to be


def read_panel_matrix(modality: Modality, expects_counts: bool, layer: str | None) -> PanelMatrix:
    """Chooses one of the antibodies' matrices, and reads it. `layer` is `data.proteins_layer`."""
    name, why_not_counts = _choose_matrix(modality.matrices, expects_counts, layer)
    matrix = modality.matrices[name]

    dense_blocks = (block.toarray() for block in matrix.read_blocks())
    if expects_counts and not why_not_counts:
        # Counts that were corrected for ambient molecules are not whole.
        dense_blocks = (block.round() for block in dense_blocks)

    values = spill_to_disk(dense_blocks, len(matrix.var))
    return PanelMatrix(name, matrix.var, values, why_not_counts)


def _choose_matrix(
    matrices: dict[str, Matrix], expects_counts: bool, layer: str | None
) -> tuple[str, str]:
    """Gives the name of the matrix to use, and why it is not counts if it should be."""
    if not matrices:
        raise StudyError("The antibodies have no matrix. Put their counts in X.")
    for matrix in matrices.values():
        check_size(len(matrix.var), "antibodies", "The panel")

    if layer:
        matrices = _select_layer(matrices, layer)
        candidates = matrices
    else:
        candidates = drop_model_outputs(matrices, are_genes=False) or matrices
    first_name = next(iter(candidates))

    if expects_counts:
        name, why_not_counts = find_counts(candidates, mark_not_whole, HOW_TO_CHOOSE_A_LAYER)
        return name or first_name, why_not_counts

    if _starts_with_counts(matrices[first_name]):
        _refuse_counts_beside_values(first_name, matrices)
    return first_name, ""


def _select_layer(matrices: dict[str, Matrix], layer: str) -> dict[str, Matrix]:
    name = layer if layer in matrices else f"layers/{layer}"
    if name not in matrices:
        raise StudyError(
            f"data.proteins_layer is {layer!r}, "
            f"but the antibodies' matrices are {quote_all(matrices)}."
        )
    return {name: matrices[name]}


def _starts_with_counts(matrix: Matrix) -> bool:
    first_block = next(matrix.read_blocks(), None)
    return first_block is None or not mark_not_whole(first_block).any()


def _refuse_counts_beside_values(counts_name: str, matrices: dict[str, Matrix]) -> None:
    """Stops if counts would be used as they are, though another matrix has normalised values."""
    normalised_names = [name for name in matrices if not _starts_with_counts(matrices[name])]
    if normalised_names:
        raise StudyError(
            f'With protein_scale = "as_is", the antibodies could be the counts in {counts_name} or '
            f"the values in {quote_all(normalised_names)}. "
            f'Choose with data.proteins_layer = "{normalised_names[0]}".'
        )


def choose_features(var: pd.DataFrame, data: Data, kind: TargetKind) -> tuple[Array, str]:
    """Gives the positions of the features to use as targets, and says in words what the rest are.

    A sample tag or a tally of reads must be set aside, because it would shift every antibody's CLR.
    """
    names = list(var.index)
    absent = [name for name in (*data.keep_features, *data.drop_features) if name not in names]
    if absent:
        raise StudyError(
            f"The study keeps or drops {quote_all(absent)}, "
            f"but the features are {quote_all(names, 100)}."
        )

    # The reason for setting each feature aside, or "" if it is used.
    reasons = []
    for name, *descriptions in var.filter(DESCRIPTION_COLUMNS).astype(str).itertuples():
        if name in data.keep_features:
            reasons.append("")
        else:
            reasons.append(kind.explain_exclusion(name, *descriptions))
    reasons = np.where(np.isin(names, data.drop_features), "data.drop_features", reasons)

    return np.flatnonzero(reasons == ""), _describe_set_aside(names, reasons)


def _describe_set_aside(names: list[str], reasons: Array) -> str:
    clauses = []
    for reason in sorted(set(reasons) - {""}):
        set_aside = compress(names, reasons == reason)
        clauses.append(f"{quote_all(set_aside)} ({reason})")

    if not clauses:
        return "nothing"
    return "; ".join(clauses) + ". data.keep_features overrules this"


# Signs of antibodies that were not found.


def list_signs_of_antibodies(store: Store, rna_modality: str) -> Iterator[str]:
    """Yields whatever suggests that a file has antibodies, each as a clause for a message."""
    for name in sorted(store.keys() - {"", rna_modality}):
        if not OTHER_ASSAYS.search(name):
            yield f"there is a modality {name!r}"

    rna = store[rna_modality]
    genes = set(rna.list_feature_names())
    for name in dict.fromkeys(["", rna_modality]):  # in an AnnData, these two are the same
        yield from _list_signs_in_keys(store[name])
        yield from _list_signs_in_columns(store[name], genes)

    for matrix in rna.matrices.values():
        yield from _list_signs_in_features(matrix.var)


def _list_signs_in_keys(modality: Modality) -> Iterator[str]:
    searches = [
        ("obsm", modality.obsm, SIGN_IN_OBSM.search),
        ("uns", modality.uns, SIGN_IN_UNS.match),
        ("obs", modality.obs, SIGN_IN_OBS.match),
    ]
    for part_name, part, is_sign in searches:
        keys = [key for key in map(str, part) if is_sign(key)]
        if keys:
            yield f"{part_name} has {quote_all(keys, 4)}"


def _list_signs_in_columns(modality: Modality, genes: set[str]) -> Iterator[str]:
    """Looks in obs and in the obsm tables for several columns that are named like CD markers."""
    tables = [("obs", list(map(str, modality.obs)))]
    tables += [(key, list_column_names(node)) for key, node in modality.obsm.items()]

    for table_name, names in tables:
        markers = [name for name in names if re.search(r"cd\d", name, re.IGNORECASE)]
        antibodies = [name for name in markers if name not in genes and is_like_an_antibody(name)]
        if len(antibodies) > 1:
            yield f"{table_name} has the columns {quote_all(antibodies, 4)}"


def _list_signs_in_features(var: pd.DataFrame) -> Iterator[str]:
    antibodies = [name for name in var.index if _is_surely_an_antibody(name)]
    if len(antibodies) > 1:
        yield f"the features include {quote_all(antibodies, 4)}"

    types = sorted(set(read_feature_types(var)))
    suspect_types = [name for name in types if re.search("custom|antigen|seq", name)]
    if suspect_types:
        yield f"some features are of the type {quote_all(suspect_types)}"


def _is_surely_an_antibody(name: str) -> bool:
    return bool(NAMED_ONLY_AS_ANTIBODY.fullmatch(name) or ANTIBODY_MARK.search(name))
