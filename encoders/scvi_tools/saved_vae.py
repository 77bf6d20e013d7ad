"""Running a saved scVI, scANVI or totalVI on the study's cells.

scvi-tools loads a model only with data that is laid out as the model's own was. So the study's
cells are put into such an AnnData or MuData, with the same genes and the same columns of obs, and
scvi-tools does the rest. `saved_counts.py` finds the counts, and `saved_totalvi.py` checks that a
totalVI has not trained on the test cells' proteins.
"""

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

from ...engine.hardware import choose_device
from ...probes.arrays import Array
from ...study.errors import StudyError, quote_all
from ..fitted import Origin, Training
from ..model import Files, Outputs
from .saved_counts import read_model_counts
from .saved_files import AS_EMBEDDING, SavedModel, blame_the_file, encode_categories
from .saved_totalvi import Panels, require_blind, scale_to_whole_panel
from .training import ProteinHead, collect_outputs


def run_saved_model(
    class_names: tuple[str, ...], files: Files, training: Training, is_declared_blind: bool
) -> Outputs:
    """Embeds the study's cells with a saved model, which must be of one of `class_names`.

    `is_declared_blind` is the user's word that a totalVI never saw a test cell's proteins.
    """
    saved = SavedModel(files)
    _require_class(saved, class_names)
    origin = training.origin
    assert origin

    counts, notes = read_model_counts(saved, origin)
    obs_columns = _build_obs_columns(saved, training, origin)

    proteins = training.proteins
    head = None
    if proteins:
        panels = Panels(saved, origin.annotations, n_cells=len(training.ids))
        grounds = require_blind(panels, counts, training.ids, proteins.is_test, is_declared_blind)
        notes += [grounds, *panels.notes]
        obs_columns |= panels.assign_blank_batches()
        head = panels.build_head()

    if saved.class_name == "SCANVI":
        labels_key = saved.setup_args["labels_key"]
        notes.append(f"it learnt from the labels in {labels_key!r}, perhaps the test cells' too")
    note = "; ".join([f"a saved {saved.class_name}", *notes])

    with blame_the_file(files), tempfile.TemporaryDirectory() as folder:
        # The saved file may have a prefix, and `load` reads only this name.
        shutil.copyfile(files["model"], Path(folder, "model.pt"))
        cells = _lay_out_cells(saved, counts, obs_columns)
        model = getattr(scvi.model, saved.class_name).load(folder, cells, accelerator="cpu")
        model.to_device(choose_device())
        outputs = collect_outputs(model, cells, training.ids, note, head)

    if head and proteins:
        outputs = _drop_unmeasured_proteins(outputs, head)
        return scale_to_whole_panel(outputs, proteins, training.rows)
    return outputs


def _require_class(saved: SavedModel, class_names: tuple[str, ...]) -> None:
    if saved.class_name in class_names:
        return

    if saved.class_name in ("SCVI", "SCANVI", "TOTALVI"):
        remedy = f'set kind = "{saved.class_name.lower()}"'
    else:
        remedy = AS_EMBEDDING
    raise StudyError(
        f"{saved.files['model']} is a {saved.class_name}, not a {class_names[0]}: {remedy}."
    )


def _drop_unmeasured_proteins(outputs: Outputs, head: ProteinHead) -> Outputs:
    """Leaves out the predictions of any antibody that none of the model's batches measured."""
    assert outputs.predicted is not None
    columns = np.flatnonzero(head.is_measured.any(axis=0))
    proteins = [head.proteins[column] for column in columns]
    return replace(outputs, proteins=proteins, predicted=outputs.predicted[:, columns])


def _build_obs_columns(saved: SavedModel, training: Training, origin: Origin) -> dict[str, Any]:
    """Gives each column of obs that the model was set up with, as an array or as one value.

    A column that reaches neither z nor the head need not be in the data, and gets a placeholder.
    """
    columns: dict[str, Any] = {}
    size_factor_key = saved.get_column_name("size_factor")
    if size_factor_key:
        columns[size_factor_key] = 1.0
    labels_key = saved.get_column_name("labels")
    if labels_key:
        columns[labels_key] = _choose_placeholder_label(saved)

    # A totalVI's batches are chosen apart from the other covariates, by `Panels`.
    covariates = _list_covariates(saved, with_batch=not training.proteins)
    are_covariates_read = bool(saved.init_args.get("encode_covariates") or training.proteins)
    for name, field, categories in covariates:
        if are_covariates_read:
            texts = saved.find_column(name, field, origin.annotations)
            columns[name] = _parse_covariate(name, texts, categories, training.rows)
        else:
            placeholder = 0.0 if categories is None else categories[0]
            columns.setdefault(name, placeholder)
    return columns


def _choose_placeholder_label(saved: SavedModel) -> Any:
    """Chooses one label for all cells, such that the model is rebuilt with its saved shapes.

    scANVI counts its classes when it is loaded, and leaves out the last, which means "unlabelled",
    only if some cell has it. The length of its prior over classes shows whether it did so before.
    """
    labels = saved.get_categories("labels")
    n_classes = saved.weights.get("y_prior", np.zeros(1)).shape[-1]
    return labels[-1] if n_classes < len(labels) else labels[0]


def _list_covariates(saved: SavedModel, with_batch: bool) -> list[tuple[str, str, Array | None]]:
    """Lists each covariate's column, its field in the registry, and any categories."""
    covariates: list[tuple[str, str, Array | None]] = []

    categories_by_name = saved.get_state("extra_categorical_covs").get("mappings", {})
    for name, categories in categories_by_name.items():
        covariates.append((name, "extra_categorical_covs", categories))

    for name in saved.setup_args.get("continuous_covariate_keys") or ():
        covariates.append((name, "extra_continuous_covs", None))

    batch_key = saved.get_column_name("batch")
    if batch_key and with_batch:
        covariates.append((batch_key, "batch", saved.get_categories("batch")))
    return covariates


def _parse_covariate(
    name: str, texts: Array | None, categories: Array | None, rows_in_use: Array
) -> Array:
    """Turns a column of text back into the model's categories or, if it has none, into numbers.

    A value that the model cannot read stops the run only if it is in one of the `rows_in_use`.
    """
    if texts is None:
        raise StudyError(f"The model reads the column {name!r}, which the data lacks. Add it.")

    if categories is None:
        as_digits = pd.Series(texts).replace({"True": "1", "False": "0"})
        numbers = np.asarray(pd.to_numeric(as_digits, errors="coerce"), float)
        is_readable = np.isfinite(numbers)
        values = np.where(is_readable, numbers, 0)
        remedy = "Fill in numbers"
    else:
        codes = encode_categories(texts, categories)
        is_readable = codes >= 0
        values = np.asarray(categories)[codes]
        remedy = "Use its names, or train a query model on those cells"

    unreadable = np.unique(texts[rows_in_use][~is_readable[rows_in_use]])
    if len(unreadable):
        raise StudyError(
            f"The model cannot read {quote_all(unreadable, 5)} in the column {name!r}. {remedy}, "
            "or take them out of the data."
        )
    return values


def _lay_out_cells(saved: SavedModel, counts: Any, obs_columns: dict[str, Any]) -> Any:
    """Builds an AnnData or MuData with each input where the model expects it.

    The proteins are all 0, so that the cells are embedded from their RNA alone.
    """
    n_cells = counts.shape[0]
    obs = pd.DataFrame(obs_columns, index=pd.RangeIndex(n_cells).astype(str))
    rna_modality, rna_location = saved.locate("X")
    rna = _build_modality(counts, rna_location, obs, saved.genes)

    protein_names = saved.get_state("proteins").get("column_names", ())
    zeros = np.zeros((n_cells, len(protein_names)), np.float32)
    if not saved.is_mudata:
        if len(protein_names):
            rna.obsm[saved.setup_args["protein_expression_obsm_key"]] = zeros
        return rna

    # A column may have been registered in any modality, so each of them gets all the columns.
    modality_names = [name for name in saved.setup_args["modalities"].values() if name]
    modalities = {name: anndata.AnnData(obs=obs.copy()) for name in modality_names}
    modalities[rna_modality] = rna
    protein_modality, protein_location = saved.locate("proteins")
    modalities[protein_modality] = _build_modality(zeros, protein_location, obs, protein_names)

    cells = mudata.MuData(modalities)
    cells.obs = obs
    return cells


def _build_modality(
    values: Any, location: str, obs: pd.DataFrame, feature_names: Any
) -> anndata.AnnData:
    """Builds an AnnData with the values in X, and also in the layer that `location` may name."""
    layers = {}
    if location != "X":
        layers[location.removeprefix("layers/")] = values
    var = pd.DataFrame(index=pd.Index(feature_names))
    return anndata.AnnData(values, obs.copy(), var, layers=layers)
