"""Finding, in the study's data, the counts that a saved model of scvi-tools must be fed.

The model was set up on one matrix, such as "layers/counts", with its genes in one order. The
study's data may have that matrix elsewhere, or have something else under that name. A model that is
fed the wrong values gives a wrong embedding and no error, so another matrix stands in only where
there is good reason to think that it holds the same kind of values.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from scipy.sparse import csr_matrix, vstack

from ...probes.arrays import Array
from ...reading.counts import (
    COUNTS_LAYER,
    FALSE_COUNTS_LAYER,
    mark_not_corrected,
    mark_not_proportional,
    mark_not_whole,
)
from ...reading.features import strip_genome_prefix
from ...reading.genes import describe_genes, parse_ensembl_id
from ...reading.matrices import Matrix
from ...reading.modalities import find_marked_antibodies, find_rna, find_rna_name
from ...reading.stores import open_store
from ...study.errors import StudyError, quote_all
from ..fitted import Origin
from .saved_files import AS_EMBEDDING, SavedModel

NORMALISED_LAYER = re.compile(r"(?<![a-z])(log|norm|scale|cpm|tpm|cp10k)", re.IGNORECASE)
MAX_RESCALED_FRACTION = 0.5  # of a block's cells; with more, a matrix is taken to be normalised


def read_model_counts(saved: SavedModel, origin: Origin) -> tuple[Any, list[str]]:
    """Reads the study's counts of the model's genes, in the model's order.

    It gives a CSR matrix of (cells, genes), and notes for the report on what the model was fed.
    """
    saved_totals = _sum_saved_counts(saved)

    with open_store(origin.source) as store:
        matrices = find_rna(store, origin.rna_key).matrices
        _, registered = saved.locate("X")
        location = _choose_matrix(
            registered, matrices, origin, trained_on_counts=bool(saved_totals.any())
        )

        antibodies = find_marked_antibodies(store[find_rna_name(store, origin.rna_key)])
        columns = _find_gene_columns(saved.genes, matrices[location], antibodies)
        _require_genes(saved.genes, columns, saved_totals)
        counts = _read_columns(matrices[location], columns)

    matrix_note = f"fed {location}"
    if location != registered:
        matrix_note += f" in place of {registered}"
    notes = [matrix_note]

    n_absent = np.count_nonzero(columns < 0)
    if n_absent:
        notes.append(
            f"{n_absent:,} of its {len(columns):,} genes are not in the data, and count as 0"
        )
    return counts, notes


def _sum_saved_counts(saved: SavedModel) -> Array:
    """Gives each gene's total in the cells saved with the model; an empty array without those."""
    with saved.open_saved_cells() as cells:
        rna = saved.find_saved_rna(cells) if cells else None
        if not rna:
            return np.zeros(0)

        if not _has_raw_counts(rna):
            raise StudyError(
                "The cells saved with the model show that it did not train on counts: "
                f"{AS_EMBEDDING}."
            )
        return np.sum([block.sum(axis=0) for block in rna.read_blocks()], axis=0)


def _has_raw_counts(matrix: Matrix) -> bool:
    """Says whether a matrix holds counts, either whole or corrected for ambient RNA.

    Elsewhere in cellclaims, counts times a factor will do. But this model's encoder reads the
    sequencing depth, which such a factor changes.
    """
    for block in matrix.read_blocks():
        if mark_not_corrected(block).any():
            return False
        is_rescaled = mark_not_whole(block) & ~mark_not_proportional(block)
        if is_rescaled.mean() > MAX_RESCALED_FRACTION:
            return False
    return True


def _choose_matrix(
    registered: str, matrices: dict[str, Matrix], origin: Origin, trained_on_counts: bool
) -> str:
    """Chooses the matrix to feed: the `registered` one, or else the study's counts as a stand-in.

    `trained_on_counts` is true only if the model's saved cells show that.
    """
    if registered in matrices and _has_raw_counts(matrices[registered]):
        return registered

    is_named_as_counts = bool(COUNTS_LAYER.fullmatch(registered.lower()))
    if registered != "X" and not is_named_as_counts:
        _require_layer_may_be_counts(registered, matrices)

    problem = "holds scaled or logged values" if registered in matrices else "the data lacks"
    fault = f"The model was set up on {registered}, which {problem}"
    stand_in = origin.counts_location
    if not _has_raw_counts(matrices[stand_in]):
        raise StudyError(
            f"{fault}. It needs the counts themselves, not counts per 10,000: put them in "
            f"{registered}. If it did not train on counts, {AS_EMBEDDING}."
        )

    # Counts often move between X and a layer that is named for them. But a layer of another name
    # may have held corrected counts, so for that the study must name the stand-in itself.
    had_counts_in_x = registered == "X" and trained_on_counts
    if origin.is_location_named or is_named_as_counts or had_counts_in_x:
        return stand_in
    raise StudyError(
        f"{fault}. If it trained on such counts as {stand_in} holds, set "
        f'data.counts = "{stand_in}". If not, {AS_EMBEDDING}.'
    )


def _require_layer_may_be_counts(layer: str, matrices: dict[str, Matrix]) -> None:
    """Stops the run if the model's layer, by its values or its name, held something else.

    Counts cannot stand in for such a layer, even where the study names them. The caller has
    already found that the data has no counts under this name.
    """
    fault = f"The model was set up on {layer}, which"
    if layer in matrices:
        raise StudyError(
            f"{fault} holds scaled or logged values. If it trained on those, {AS_EMBEDDING}. "
            "If it trained on counts, put them in that layer."
        )
    if FALSE_COUNTS_LAYER.search(layer):
        raise StudyError(
            f"{fault} the data lacks. By its name that layer held other values than counts, so "
            "counts cannot stand in. Prepare your cells as the model's authors did and store the "
            f"result in {layer}, or {AS_EMBEDDING}."
        )
    if NORMALISED_LAYER.search(layer):
        raise StudyError(
            f"{fault} the data lacks. By its name that layer held scaled or logged values, so "
            f"counts cannot stand in: {AS_EMBEDDING}. If it did train on counts, put them in that "
            "layer."
        )


def _find_gene_columns(model_genes: list[str], matrix: Matrix, antibodies: set[str]) -> Array:
    """Gives the matrix's column for each of the model's genes, or -1 if the data lacks the gene.

    A gene is looked up by its exact name, and then without its genome's prefix and, if it is an
    Ensembl id, its version.
    """
    columns_by_name = _index_gene_names(matrix, antibodies)
    names = list(make_index_unique(pd.Index(model_genes)))

    leaked = [name for name in names if name in antibodies and name not in columns_by_name]
    if leaked:
        raise StudyError(
            f"The model reads antibodies among its genes, such as {quote_all(leaked, 3)}, so its "
            "latent space holds the answer. Train it on the genes alone, or drop model.path."
        )

    columns = []
    for name, unprefixed in zip(names, strip_genome_prefix(names), strict=True):
        plain_name = parse_ensembl_id(unprefixed) or unprefixed
        columns.append(columns_by_name.get(name, columns_by_name.get(plain_name, -1)))
    return np.array(columns)


def _index_gene_names(matrix: Matrix, antibodies: set[str]) -> dict[str, int]:
    """Gives the column that each symbol, Ensembl id and entry of var's index stands for."""
    genes = describe_genes(matrix.var, antibodies)
    index = make_index_unique(matrix.var.index)

    columns_by_name = {}
    for names in (genes.symbols, genes.ids, index):  # the later ones take precedence
        columns_by_name |= {name: column for column, name in enumerate(names) if name}
    return columns_by_name


def _require_genes(model_genes: list[str], columns: Array, saved_totals: Array) -> None:
    """Stops the run if the data lacks a gene of the model's, unless that was 0 in training too.

    scvi-tools' `prepare_query_anndata` gives a query zeros for the genes that it lacks. Only the
    cells that were saved with the model can show which those were.
    """
    is_missing = columns < 0
    if saved_totals.any():
        is_missing &= saved_totals != 0

    missing = np.array(model_genes)[is_missing].tolist()
    if missing:
        raise StudyError(
            f"The data lacks {len(missing):,} of the model's {len(columns):,} genes, such as "
            f"{quote_all(missing, 5)}. Give data that has them, or if they were never measured, "
            "add them with prepare_query_anndata."
        )


def _read_columns(matrix: Matrix, columns: Array) -> Any:
    """Reads these columns of a matrix as CSR. A column of -1, and any NaN, is read as 0."""
    present = np.flatnonzero(columns >= 0)
    selector = csr_matrix(
        (np.ones(len(present), np.float32), (columns[present], present)),
        shape=(len(matrix.var), len(columns)),
    )
    counts = csr_matrix(vstack([block @ selector for block in matrix.read_blocks()]))
    counts.data = np.nan_to_num(counts.data)
    return counts
