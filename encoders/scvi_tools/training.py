"""Training scVI or totalVI, and reading the layers, the latent mean z and the head of any of them.

No test cell's proteins may reach the embedding or the head. That takes care with totalVI, whose
encoder reads the measured proteins. To embed a cell from its RNA alone, it must have trained on a
batch that had no proteins. So each donor's test cells form a *held-out* batch of their own, with
their proteins at 0. Afterwards every cell is embedded as one of such a batch, again with its
proteins at 0.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scvi
import torch
from scipy.sparse import csr_matrix, vstack

from ...engine.hardware import choose_device
from ...probes.arrays import Array, split_into_blocks
from ...probes.components import find_variable_genes, log_normalise
from ..fitted import BlindedPanel, Training
from ..model import Outputs

HELD_OUT = " held out"  # ends the name of a batch of test cells
MAX_BATCHES_AVERAGED = 8  # for an antibody that a cell's own batch did not measure
CELLS_ENCODED_AT_ONCE = 256
CELLS_DECODED_AT_ONCE = 1024

# For each covariate that totalVI's decoder takes, its key in scvi-tools' registry, and its type.
COVARIATES = {
    "cat_covs": ("extra_categorical_covs", np.int64),
    "cont_covs": ("extra_continuous_covs", np.float32),
}


@dataclass(frozen=True)
class ProteinHead:
    """What is needed to read totalVI's protein decoder.

    The decoder gives outputs for any batch, but they mean nothing for an antibody that the batch
    never measured.
    """

    proteins: list[str]
    is_measured: Array  # (batches, proteins)
    batches: Array  # the code of each cell's own batch; -1 for one that the model does not know


def train_model(class_name: str, epochs: int, training: Training) -> Outputs:
    """Trains "SCVI" or "TOTALVI" on the most variable genes, with the donors as its batches."""
    counts = _select_variable_genes(training)
    donor_batches = np.char.add("batch ", training.donors)
    panel = training.proteins

    training_cells = _build_training_cells(counts, donor_batches, training)
    model_class = getattr(scvi.model, class_name)
    protein_keys = {"protein_expression_obsm_key": "proteins"} if panel else {}
    model_class.setup_anndata(training_cells, batch_key="batch", **protein_keys)
    model = model_class(training_cells)
    model.train(max_epochs=epochs, accelerator=choose_device().type, enable_progress_bar=False)

    n_cells, n_genes = training_cells.shape
    note = f"trained for {epochs} epochs on {n_cells:,} cells and {n_genes:,} genes"

    all_cells = anndata.AnnData(counts)
    if panel:
        all_cells.obsm["proteins"] = np.zeros_like(panel.counts)
        all_cells.obs["batch"] = _assign_held_out_batches(donor_batches, panel.is_test)
        head = _build_head(panel, training_cells, donor_batches)
        note += f", without the proteins of the {panel.is_test.sum():,} test cells"
    else:
        # scVI's encoder does not read the batch, so any that the model knows will do.
        all_cells.obs["batch"] = training_cells.obs["batch"].cat.categories[0]
        head = None
    return collect_outputs(model, all_cells, training.ids, note, head)


def _select_variable_genes(training: Training) -> Any:
    """Gives every cell's counts, as CSR, of the genes that vary most among the training cells."""
    counts = training.counts
    columns, _ = find_variable_genes(
        lambda rows: log_normalise(counts.read_rows(rows)), training.rows
    )
    row_blocks = split_into_blocks(np.arange(len(training.ids)))
    return csr_matrix(vstack([counts.read_rows(rows)[:, columns] for rows in row_blocks]))


def _build_training_cells(counts: Any, donor_batches: Array, training: Training) -> anndata.AnnData:
    """Gives the cells to train on. If there are proteins, test cells are in held-out batches."""
    panel = training.proteins
    rows = training.rows

    batches = donor_batches
    if panel:
        batches = np.where(panel.is_test, np.char.add(donor_batches, HELD_OUT), donor_batches)

    cells = anndata.AnnData(counts[rows], obs={"batch": pd.Categorical(batches[rows])})
    if panel:
        cells.obsm["proteins"] = np.nan_to_num(panel.counts[rows])
    return cells


def _assign_held_out_batches(donor_batches: Array, is_test: Array) -> Array:
    """Puts each cell in its donor's held-out batch, or in the first if its donor has none."""
    own_batches = np.char.add(donor_batches, HELD_OUT)
    trained_batches = np.unique(own_batches[is_test])
    return np.where(np.isin(own_batches, trained_batches), own_batches, trained_batches[0])


def _build_head(
    panel: BlindedPanel, training_cells: anndata.AnnData, donor_batches: Array
) -> ProteinHead:
    """Notes which antibodies each batch measured, that is, has any count of."""
    batches = training_cells.obs["batch"]
    known_batches = batches.cat.categories
    protein_counts = np.asarray(training_cells.obsm["proteins"])

    by_batch = [protein_counts[np.asarray(batches == name)].any(axis=0) for name in known_batches]
    return ProteinHead(panel.names, np.stack(by_batch), known_batches.get_indexer(donor_batches))


@torch.inference_mode()
def collect_outputs(
    model: Any, cells: Any, ids: Array, note: str, head: ProteinHead | None
) -> Outputs:
    """Embeds the cells with a trained model and, if it has a `head`, predicts their proteins.

    z is scvi-tools' own latent representation. The other depths are what the encoder's hidden
    layers give while that is computed.
    """
    encoder = model.module.encoder if head else model.module.z_encoder
    parts_by_depth = _record_hidden_layers(encoder)

    # The mean of a logistic normal is found by sampling. Taking the cells by id gives each the same
    # draws, whatever the order of the file.
    by_id = np.argsort(ids, kind="stable")
    z = model.get_latent_representation(cells, indices=by_id, batch_size=CELLS_ENCODED_AT_ONCE)
    parts_by_depth["z"] = [z]
    original_order = np.argsort(by_id)
    depths = {depth: np.vstack(parts)[original_order] for depth, parts in parts_by_depth.items()}

    if head:
        predictions = _predict_proteins(model, cells, depths["z"], head)
        outputs = Outputs(depths, note, head.proteins, predictions)
    else:
        outputs = Outputs(depths, note)

    _unregister_cells(model, cells)
    return outputs


def _record_hidden_layers(encoder: Any) -> dict[str, list[Array]]:
    """Gives a list for each hidden layer, which gains that layer's output whenever it runs."""

    def record(parts: list[Array], _layer: Any, _inputs: Any, output: torch.Tensor) -> None:
        parts.append(output.cpu().numpy())

    parts_by_depth = {}
    for number, block in enumerate(encoder.encoder.fc_layers, start=1):
        # A block has None in place of each norm, activation or dropout that is switched off.
        modules = [module for module in block if module is not None]
        parts: list[Array] = []
        modules[-1].register_forward_hook(partial(record, parts))
        parts_by_depth[str(number)] = parts
    return parts_by_depth


def _unregister_cells(model: Any, cells: Any) -> None:
    """Takes the cells out of the stores of the model's class, which would keep them in memory."""
    model_class = type(model)
    for registered in (model.adata, cells):
        model_class._setup_adata_manager_store.pop(registered.uns["_scvi_uuid"], None)
    model_class._per_instance_manager_store.pop(model.id)


def _predict_proteins(model: Any, cells: Any, z: Array, head: ProteinHead) -> Array:
    """Decodes z to expected antibody counts, (cells, proteins).

    A cell is decoded as one of its own batch. Where that batch did not measure an antibody, or the
    model does not know the batch, the prediction is the mean over batches that did measure it.
    """
    inputs = {"z": z} | _read_covariates(model, cells)

    # Each antibody is averaged over the first few batches that measured it.
    is_averaged = head.is_measured & (head.is_measured.cumsum(axis=0) <= MAX_BATCHES_AVERAGED)
    averaged_batches = np.flatnonzero(is_averaged.any(axis=1))
    weights = (is_averaged / np.maximum(is_averaged.sum(axis=0), 1)).astype(np.float32)

    predictions = []
    for rows in split_into_blocks(np.arange(len(z)), CELLS_DECODED_AT_ONCE):
        block = {name: values[rows] for name, values in inputs.items()}
        own_batches = head.batches[rows]
        counts = _compute_expected_counts(model.module, block, np.maximum(own_batches, 0))

        needs_average = ~head.is_measured[own_batches] | (own_batches < 0)[:, None]
        if needs_average.any():
            average = 0
            for batch in averaged_batches:
                as_batch = np.full_like(own_batches, batch)
                average = average + weights[batch] * _compute_expected_counts(
                    model.module, block, as_batch
                )
            counts = np.where(needs_average, average, counts)
        predictions.append(counts)
    return np.vstack(predictions)


def _read_covariates(model: Any, cells: Any) -> dict[str, Array]:
    """Reads the covariates that the model was set up with, under the names its decoder takes."""
    manager = model.get_anndata_manager(cells)
    covariates = {}
    for name, (key, dtype) in COVARIATES.items():
        if key in manager.data_registry:
            covariates[name] = np.asarray(manager.get_from_registry(key), dtype)
    return covariates


def _compute_expected_counts(module: Any, inputs: dict[str, Array], batches: Array) -> Array:
    """Gives the mean of totalVI's protein likelihood, in closed form, for cells in `batches`.

    The likelihood is a mixture of a background, whose rate is log-normal, and a foreground, which
    is a multiple of that rate. The background stays in, as the measurements hold it too.
    """
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    batch_codes = torch.from_numpy(batches[:, None])
    # The decoder requires library sizes and labels, which have no effect on the proteins' means.
    ones = torch.ones(len(batches), 1)
    labels = torch.zeros_like(batch_codes)
    decoded = module.generative(
        library_gene=ones, size_factor=ones, batch_index=batch_codes, label=labels, **tensors
    )

    parameters = decoded["py_"]
    background_mean = torch.exp(parameters["back_alpha"] + parameters["back_beta"] ** 2 / 2)
    p_background = torch.sigmoid(parameters["mixing"])
    mean = background_mean * (p_background + (1 - p_background) * parameters["fore_scale"])
    return (mean * decoded["per_batch_efficiency"]).cpu().numpy()
