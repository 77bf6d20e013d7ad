"""A saved scVI, scANVI or totalVI. The study's cells are laid out as its own were, and scvi-tools does the rest."""

import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import anndata
import mudata
import numpy as np
import pandas as pd
import scvi
from anndata.utils import make_index_unique
from scipy.sparse import csr_matrix, vstack

from ...probes.arrays import Array
from ...probes.hardware import device
from ...reading.counts import (
    COUNTS_LAYER,
    NO_COUNTS_LAYER,
    not_corrected,
    not_proportional,
    not_whole,
)
from ...reading.features import without_genome
from ...reading.genes import describe_genes, ensembl_id
from ...reading.matrices import Matrix
from ...reading.modalities import find_rna, rna_name, typed_antibodies
from ...reading.stores import open_store
from ...study.errors import StudyError, quote_all
from ..fitted import Origin, Training
from ..model import Files, Outputs
from .saved_files import AS_EMBEDDING, SavedModel, blaming_the_file, encode_categories
from .saved_totalvi import Panels, require_blind, scale_to_whole_panel
from .training import collect_outputs

NORMALISED_LAYER = re.compile(r"(?<![a-z])(log|norm|scale|cpm|tpm|cp10k)", re.IGNORECASE)


def read_saved(
    class_names: tuple[str, ...], files: Files, data: Training, is_declared_blind: bool
) -> Outputs:
    saved, origin = SavedModel(files), data.origin
    assert origin
    if saved.class_name not in class_names:
        is_known = saved.class_name in ("SCVI", "SCANVI", "TOTALVI")
        fix = f'set kind = "{saved.class_name.lower()}"' if is_known else AS_EMBEDDING
        raise StudyError(
            f"{files['model']} is a {saved.class_name}, not a {class_names[0]}: {fix}."
        )
    counts, notes = _counts(saved, data, origin)
    obs, decoder = _covariates(saved, data, origin), None
    if data.proteins:
        panels = Panels(saved, origin.annotations, len(data.ids))
        notes += (
            require_blind(panels, counts, data.ids, data.proteins.is_test, is_declared_blind),
            *panels.notes,
        )
        obs, decoder = obs | panels.without_proteins(), panels.decoder()
    if saved.class_name == "SCANVI":
        notes.append(
            f"it learnt from the labels in {saved.setup['labels_key']!r}, perhaps the test cells' too"
        )
    with blaming_the_file(files), tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(files["model"], Path(folder, "model.pt"))  # the one name that `load` reads
        cells = _as_registered(saved, counts, obs)
        model = getattr(scvi.model, saved.class_name).load(folder, cells, accelerator="cpu")
        model.to_device(device())
        outputs = collect_outputs(
            model, cells, data.ids, "; ".join([f"a saved {saved.class_name}", *notes]), decoder
        )
    if decoder and data.proteins:
        assert outputs.predicted is not None
        learnt = np.flatnonzero(decoder.measured.any(0))
        outputs = replace(
            outputs,
            proteins=[decoder.proteins[n] for n in learnt],
            predicted=outputs.predicted[:, learnt],
        )
        return scale_to_whole_panel(outputs, data.proteins, data.rows)
    return outputs


def _counts(saved: SavedModel, data: Training, origin: Origin) -> tuple[Any, list[str]]:
    """The matrix that it was set up on, with its genes in its order; and what the report should say of that."""
    with saved.cells() as cells:
        if (own := saved.rna(cells) if cells else None) and not _are_counts(own):
            raise StudyError(
                f"The cells saved with the model show that it did not train on counts: {AS_EMBEDDING}."
            )
        totals = np.sum([block.sum(0) for block in own.blocks()], 0) if own else np.zeros(0)
    with open_store(origin.source) as store:
        matrices, registered = find_rna(store, origin.rna_key).matrices, saved.location("X")[1]
        place = _place(registered, matrices, origin, trained_on_counts=bool(totals.any()))
        columns = _gene_columns(
            saved.genes, matrices[place], typed_antibodies(store[rna_name(store, origin.rna_key)])
        )
        # prepare_query_anndata gives a query zeros for the genes that it lacks, which only its saved cells can show.
        was_padded = totals == 0 if totals.any() else np.zeros(len(columns), bool)
        if absent := np.array(saved.genes)[(columns < 0) & ~was_padded].tolist():
            raise StudyError(
                f"The data lacks {len(absent):,} of the model's {len(columns):,} genes, such as {quote_all(absent, 5)}. "
                "Give data that has them, or if they were never measured, add them with prepare_query_anndata."
            )
        found = np.flatnonzero(columns >= 0)
        shape = len(matrices[place].var), len(columns)
        chooser = csr_matrix((np.ones(len(found), np.float32), (columns[found], found)), shape)
        counts = csr_matrix(vstack([block @ chooser for block in matrices[place].blocks()]))
    counts.data = np.nan_to_num(counts.data)
    notes = [f"fed {place}" + (f" in place of {registered}" if place != registered else "")]
    if len(found) < len(columns):
        notes.append(
            f"{len(columns) - len(found):,} of its {len(columns):,} genes are not in the data, and count as 0"
        )
    return counts, notes


def _are_counts(matrix: Matrix) -> bool:
    """Whole, or corrected for ambient RNA. Elsewhere counts times a factor will do, but this encoder reads depth."""
    return not any(
        not_corrected(block).any() or (not_whole(block) & ~not_proportional(block)).mean() > 0.5
        for block in matrix.blocks()
    )


def _place(
    registered: str, matrices: dict[str, Matrix], origin: Origin, trained_on_counts: bool
) -> str:
    if registered in matrices and _are_counts(matrices[registered]):
        return registered
    _require_layer_of_counts(registered, matrices)
    fault = f"The model was set up on {registered}, which " + (
        "holds scaled or logged values" if registered in matrices else "the data lacks"
    )
    if not _are_counts(matrices[origin.place]):
        raise StudyError(
            f"{fault}. It needs the counts themselves, not counts per 10,000: put them in {registered}. "
            f"If it did not train on counts, {AS_EMBEDDING}."
        )
    # Counts often move between X and a layer. A layer of another name may have been corrected.
    if (
        origin.is_place_named
        or COUNTS_LAYER.fullmatch(registered.lower())
        or (registered == "X" and trained_on_counts)
    ):
        return origin.place
    raise StudyError(
        f'{fault}. If it trained on such counts as {origin.place} holds, set data.counts = "{origin.place}". '
        f"If not, {AS_EMBEDDING}."
    )


def _require_layer_of_counts(registered: str, matrices: dict[str, Matrix]) -> None:
    """Counts cannot stand in for a layer that held something else, even where the study names them."""
    if registered == "X" or COUNTS_LAYER.fullmatch(registered.lower()):
        return
    fault = f"The model was set up on {registered}, which"
    if registered in matrices:
        raise StudyError(
            f"{fault} holds scaled or logged values. If it trained on those, {AS_EMBEDDING}. "
            "If it trained on counts, put them in that layer."
        )
    if NO_COUNTS_LAYER.search(registered):
        raise StudyError(
            f"{fault} the data lacks. By its name that layer held other values than counts, so counts cannot stand in. "
            f"Prepare your cells as the model's authors did and store the result in {registered}, or {AS_EMBEDDING}."
        )
    if NORMALISED_LAYER.search(registered):
        raise StudyError(
            f"{fault} the data lacks. By its name that layer held scaled or logged values, so counts cannot stand in: "
            f"{AS_EMBEDDING}. If it did train on counts, put them in that layer."
        )


def _gene_columns(genes: list[str], matrix: Matrix, antibodies: set[str]) -> Array:
    """By the very name or else by symbol or Ensembl id; -1 for a gene that the data lacks."""
    described, index = describe_genes(matrix.var, antibodies), make_index_unique(matrix.var.index)
    place = {
        name: at
        for names in (described.symbols, described.ids, index)
        for at, name in enumerate(names)
        if name
    }
    names = list(make_index_unique(pd.Index(genes)))
    if as_genes := [name for name in names if name in antibodies and name not in place]:
        raise StudyError(
            f"The model reads antibodies among its genes, such as {quote_all(as_genes, 3)}, so its latent space holds "
            "the answer. Train it on the genes alone, or drop model.path."
        )
    plain = [ensembl_id(name) or name for name in without_genome(names)]
    return np.array(
        [place.get(name, place.get(other, -1)) for name, other in zip(names, plain, strict=True)]
    )


def _covariates(saved: SavedModel, data: Training, origin: Origin) -> dict[str, Any]:
    """The columns that it was set up with. One that reaches neither z nor the head need not be in the data."""
    is_read = bool(saved.options.get("encode_covariates") or data.proteins)
    obs: dict[str, Any] = (
        {saved.setup["size_factor_key"]: 1.0} if saved.setup.get("size_factor_key") else {}
    )
    if name := saved.setup.get("labels_key"):
        labels = saved.state("labels")["categorical_mapping"]
        # scANVI counts its classes on loading, and leaves out the last, "unlabelled", if a cell has it.
        obs[name] = labels[
            -1 if saved.weights.get("y_prior", np.zeros(1)).shape[-1] < len(labels) else 0
        ]
    kinds = saved.state("extra_categorical_covs").get("mappings", {})
    columns = [(name, "extra_categorical_covs", known) for name, known in kinds.items()]
    columns += [
        (name, "extra_continuous_covs", None)
        for name in saved.setup.get("continuous_covariate_keys") or ()
    ]
    if (name := saved.setup.get("batch_key")) and not data.proteins:
        columns.append((name, "batch", saved.state("batch")["categorical_mapping"]))
    for name, field, known in columns:
        if is_read:
            obs[name] = _values(
                name, saved.column(name, field, origin.annotations), known, data.rows
            )
        else:
            obs.setdefault(name, 0.0 if known is None else known[0])
    return obs


def _values(name: str, column: Array | None, categories: Array | None, used: Array) -> Array:
    """Text, back as the model's categories or as numbers."""
    if column is None:
        raise StudyError(f"The model reads the column {name!r}, which the data lacks. Add it.")
    if categories is None:
        numbers = np.asarray(
            pd.to_numeric(pd.Series(column).replace({"True": "1", "False": "0"}), "coerce"), float
        )
        is_known = np.isfinite(numbers)
        values = np.where(is_known, numbers, 0)
    else:
        codes = encode_categories(column, categories)
        values, is_known = np.asarray(categories)[codes], codes >= 0
    if len(unknown := np.unique(column[used][~is_known[used]])):
        fix = (
            "Fill in numbers"
            if categories is None
            else "Use its names, or train a query model on those cells"
        )
        raise StudyError(
            f"The model cannot read {quote_all(unknown, 5)} in the column {name!r}. {fix}, or take them out of the data."
        )
    return values


def _as_registered(saved: SavedModel, counts: Any, columns: dict[str, Any]) -> Any:
    """An AnnData or MuData with each input in its place. The proteins are all 0."""
    obs = pd.DataFrame(columns, index=pd.RangeIndex(counts.shape[0]).astype(str))

    def modality(field: str, values: Any, names: Any) -> anndata.AnnData:
        place = saved.location(field)[1]
        layers = {} if place == "X" else {place.removeprefix("layers/"): values}
        return anndata.AnnData(
            values, obs.copy(), pd.DataFrame(index=pd.Index(names)), layers=layers
        )

    rna, proteins = (
        modality("X", counts, saved.genes),
        saved.state("proteins").get("column_names", ()),
    )
    zeros = np.zeros((len(obs), len(proteins)), np.float32)
    if not saved.is_mudata:
        if len(proteins):
            rna.obsm[saved.setup["protein_expression_obsm_key"]] = zeros
        return rna
    parts = {
        name: anndata.AnnData(obs=obs.copy()) for name in saved.setup["modalities"].values() if name
    }
    parts |= {
        saved.location("X")[0]: rna,
        saved.location("proteins")[0]: modality("proteins", zeros, proteins),
    }
    cells = mudata.MuData(parts)
    cells.obs = obs
    return cells
