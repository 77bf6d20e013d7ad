"""The table of antibodies or other targets, which is never all in memory; and signs of antibodies that we missed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np
import pandas as pd

from ..engine.scratch import spill_to_disk
from ..probes.arrays import Array, blocks
from ..study.errors import StudyError, quote_all
from ..study.limits import check_size
from ..study.schema import Data
from .counts import drop_model_outputs, find_counts, not_whole
from .features import ANTIBODY, is_like_an_antibody
from .matrices import Matrix, Modality, column_names
from .modalities import feature_types
from .stores import Store
from .target_kinds import TargetKind

DESCRIPTIONS = [
    "gene_ids",
    "id",
    "sequence",
    "feature_types",
]  # Cell Ranger's, as scanpy and muon name them
CHOOSING = (
    'Choose with data.proteins_layer = "{}", and set protein_scale = "as_is" if that is normalised.'
)
SMALLEST_SITE = 30  # in fewer cells, a measured antibody may be all zero by chance

# Common antibodies whose names no gene has.
ONLY_ANTIBODIES = re.compile(
    r"cd(3|8|11[bc]|15|16|20|21|25|45(r[ao])?|56|57|62l|127|161|197|279|335)|.*igg\d.*", re.I
)
OF_PROTEINS = re.compile(
    r"(?<![a-z])(adts?|prot(eins?)?(?!.?coding)|antibod(y|ies)|cite|abseq|dsb|clr)(?![a-z])", re.I
)
IN_ANNOTATIONS = re.compile(
    r"(n_?|total_)?(count|feature|umi)s?_(adts?|prot(?!ein_coding)|antibod)|(adt|prot)(:|_(total|count|n_))",
    re.I,
)
IN_UNS = re.compile(
    r"(adts?|prot(eins?)?|antibod(y|ies))(_(names|counts|expression))?$", re.IGNORECASE
)
OTHER_ASSAYS = re.compile(
    r"atac|peaks?|airr|[tb]cr|vdj|hto|hash|crispr|gdo|guide|multiplex", re.IGNORECASE
)


@dataclass(frozen=True)
class Panel:
    """`rows` is each cell's row in `stored`, -1 for none, and `columns` are the columns of `names`."""

    names: list[str]
    stored: Array
    rows: Array
    columns: Array
    kind: TargetKind
    not_counts: str = ""  # why the values are not counts, if counts were asked for

    def read_rows(self, cells: Array) -> Array:
        """(cells, targets); NaN where there is no value."""
        values = self.stored[self.rows[cells]].take(self.columns, 1)
        values[(self.rows[cells] < 0)[:, None] | np.isinf(values)] = np.nan
        return values

    def measured_cells(self) -> Array:
        return np.concatenate(
            [self._seen(cells).any(1) for cells in blocks(np.arange(len(self.rows)))]
        )

    def stained_blocks(self, batches: list[Array]) -> Iterator[Array]:
        """All cells' values, with NaN for the zeros that merged data sets fill in where a batch was not stained."""
        everyone = np.arange(len(self.rows))
        anywhere, unstained = self._seen_in(everyone), []
        for column in batches:
            _, batch, sizes = np.unique(column, return_inverse=True, return_counts=True)
            absent = np.zeros((len(sizes), len(self.names)), bool)
            for number in np.flatnonzero(sizes >= SMALLEST_SITE):
                absent[number] = anywhere & ~self._seen_in(np.flatnonzero(batch == number))
            unstained.append((batch, absent))
        for cells in blocks(everyone):
            values = self.read_rows(cells)
            values[~self._seen(cells).any(1)] = np.nan
            for batch, absent in unstained:
                values[absent[batch[cells]]] = np.nan
            yield values

    def _seen(self, cells: Array) -> Array:
        return self.kind.is_seen(self.read_rows(cells))

    def _seen_in(self, cells: Array) -> Array:
        seen = np.zeros(len(self.names), bool)
        for part in blocks(cells):
            seen |= self._seen(part).any(0)
            if seen.all():
                break
        return seen


def read_panel(
    table: Modality, as_counts: bool, layer: str | None
) -> tuple[str, str, pd.DataFrame, Array]:
    """The matrix that was chosen, why it is not counts if it should be, its features, and its values."""
    if not table.matrices:
        raise StudyError("The antibodies have no matrix. Put their counts in X.")
    for matrix in table.matrices.values():
        check_size(len(matrix.var), "antibodies", "The panel")
    matrices = (
        _named(table.matrices, layer)
        if layer
        else drop_model_outputs(table.matrices, are_genes=False) or table.matrices
    )
    place, fault = find_counts(matrices, not_whole, CHOOSING) if as_counts else (None, "")
    place = place or next(iter(matrices))
    if not as_counts and _has_counts(matrices[place]):
        _refuse_counts_beside_values(place, matrices if layer else table.matrices)
    matrix = table.matrices[place]
    values = (block.toarray() for block in matrix.blocks())
    if as_counts and not fault:  # corrected counts are not whole
        values = (block.round() for block in values)
    return place, fault, matrix.var, spill_to_disk(values, len(matrix.var))


def _named(matrices: dict[str, Matrix], layer: str) -> dict[str, Matrix]:
    place = layer if layer in matrices else f"layers/{layer}"
    if place not in matrices:
        raise StudyError(
            f"data.proteins_layer is {layer!r}, but the antibodies' matrices are {quote_all(matrices)}."
        )
    return {place: matrices[place]}


def _has_counts(matrix: Matrix) -> bool:
    return not any(not_whole(block).any() for block in islice(matrix.blocks(), 1))


def _refuse_counts_beside_values(place: str, matrices: dict[str, Matrix]) -> None:
    if others := [name for name, matrix in matrices.items() if not _has_counts(matrix)]:
        raise StudyError(
            f'With protein_scale = "as_is", the antibodies could be the counts in {place} or the values in '
            f'{quote_all(others)}. Choose with data.proteins_layer = "{others[0]}".'
        )


def select_features(var: pd.DataFrame, data: Data, kind: TargetKind) -> tuple[Array, str]:
    """The columns to use, and what the rest are. Each of those would shift every antibody's CLR."""
    names, described = list(var.index), var.filter(DESCRIPTIONS).astype(str).itertuples()
    if absent := [name for name in (*data.keep_features, *data.drop_features) if name not in names]:
        raise StudyError(
            f"The study keeps or drops {quote_all(absent)}, but the features are {quote_all(names, 100)}."
        )
    why = ["" if row[0] in data.keep_features else kind.why_set_aside(*row) for row in described]
    why = np.where(np.isin(names, data.drop_features), "data.drop_features", why)
    aside = [
        f"{quote_all(compress(names, why == reason))} ({reason})"
        for reason in sorted(set(why) - {""})
    ]
    return np.flatnonzero(why == ""), "; ".join(
        aside
    ) + ". data.keep_features overrules this" if aside else "nothing"


def list_signs_of_antibodies(store: Store, rna: str) -> Iterator[str]:
    """Each as a clause. `rna` names that modality."""
    for name in store.keys() - {"", rna}:
        if not OTHER_ASSAYS.search(name):
            yield f"there is a modality {name!r}"
    genes = {name for matrix in store[rna].matrices.values() for name in matrix.var.index}
    for modality in {name: store[name] for name in ("", rna)}.values():
        yield from _among_tables(modality, genes)
    for matrix in store[rna].matrices.values():
        if len(names := _named_so(matrix.var.index)) > 1:
            yield f"the features include {quote_all(names, 4)}"
        if types := [
            kind for kind in set(feature_types(matrix.var)) if re.search("custom|antigen|seq", kind)
        ]:
            yield f"some features are of the type {quote_all(types)}"


def _among_tables(modality: Modality, genes: set[str]) -> Iterator[str]:
    signs = ("obsm", OF_PROTEINS.search), ("uns", IN_UNS.match), ("obs", IN_ANNOTATIONS.match)
    for place, is_sign in signs:
        if found := list(filter(is_sign, map(str, getattr(modality, place)))):
            yield f"{place} has {quote_all(found, 4)}"
    for place, names in (
        ("obs", modality.obs),
        *((key, column_names(node)) for key, node in modality.obsm.items()),
    ):
        markers = [
            name
            for name in map(str, names)
            if re.search(r"cd\d", name, re.IGNORECASE) and name not in genes
        ]
        if len(found := list(filter(is_like_an_antibody, markers))) > 1:
            yield f"{place} has the columns {quote_all(found, 4)}"


def _named_so(names: Iterable[str]) -> list[str]:
    return [name for name in names if ONLY_ANTIBODIES.fullmatch(name) or ANTIBODY.search(name)]
