"""Training and reading scvi-tools' models, so that no test cell's protein reaches the embedding or head.

totalVI's encoder reads the measured proteins. To embed from RNA alone it must have trained on a batch that had none;
then every cell is read as one of such a batch, with its proteins at 0.
"""

from dataclasses import dataclass
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scvi
import torch
from scipy.sparse import csr_matrix, vstack

from ...probes.arrays import Array, blocks
from ...probes.components import find_variable_genes, log_normalise
from ...probes.hardware import device
from ..fitted import Training
from ..model import Outputs

HELD_OUT = " held out"
MOST_BATCHES_AVERAGED = 8


@dataclass(frozen=True)
class Decoder:
    """totalVI's head. A batch's output means nothing for an antibody that it never measured."""

    proteins: list[str]
    measured: Array  # (batches, proteins)
    batches: Array  # each cell's own; -1 for one that the model does not know


def train(class_name: str, epochs: int, data: Training) -> Outputs:
    columns, _ = find_variable_genes(lambda rows: log_normalise(data.counts.rows(rows)), data.rows)
    counts = csr_matrix(
        vstack([data.counts.rows(rows)[:, columns] for rows in blocks(np.arange(len(data.ids)))])
    )
    names, panel = np.char.add("batch ", data.donors), data.proteins
    held_out = np.char.add(names, HELD_OUT)
    batches = np.where(panel.is_test, held_out, names) if panel else names
    cells = anndata.AnnData(counts[data.rows], {"batch": pd.Categorical(batches[data.rows])})
    known, keys, kind = pd.Index(np.unique(batches[data.rows])), {}, getattr(scvi.model, class_name)
    if panel:
        cells.obsm["proteins"] = np.nan_to_num(panel.counts[data.rows])
        keys = {"protein_expression_obsm_key": "proteins"}
    kind.setup_anndata(cells, batch_key="batch", **keys)
    model = kind(cells)
    model.train(max_epochs=epochs, accelerator=device().type, enable_progress_bar=False)
    note = f"trained for {epochs} epochs on {len(data.rows):,} cells and {len(columns):,} genes"
    everyone, decoder = anndata.AnnData(counts), None
    if panel:
        everyone.obsm["proteins"], unstained = (
            np.zeros_like(panel.counts),
            np.unique(held_out[panel.is_test]),
        )
        everyone.obs["batch"] = np.where(np.isin(held_out, unstained), held_out, unstained[0])
        counted = np.asarray(cells.obsm["proteins"])
        measured = np.stack([counted[batches[data.rows] == batch].any(0) for batch in known])
        decoder = Decoder(panel.names, measured, known.get_indexer(names))
        note += f", without the proteins of the {panel.is_test.sum():,} test cells"
    else:
        everyone.obs["batch"] = known[0]  # which scVI's encoder does not read
    return collect_outputs(model, everyone, data.ids, note, decoder)


@torch.inference_mode()
def collect_outputs(
    model: Any, cells: Any, ids: Array, note: str, decoder: Decoder | None
) -> Outputs:
    """z is scvi-tools' own, and the layers are what its encoder passes on meanwhile."""
    encoder, layers = model.module.encoder if decoder else model.module.z_encoder, {}
    for number, block in enumerate(encoder.encoder.fc_layers, 1):
        last = [layer for layer in block if layer is not None][-1]
        parts = layers[str(number)] = []
        last.register_forward_hook(
            lambda _layer, _inputs, output, parts=parts: parts.append(output.cpu().numpy())
        )
    by_id = np.argsort(ids, kind="stable")  # the mean of a logistic normal is sampled
    layers["z"] = [model.get_latent_representation(cells, indices=by_id, batch_size=256)]
    depths = {name: np.vstack(parts)[np.argsort(by_id)] for name, parts in layers.items()}
    predicted = _predicted(model, cells, depths["z"], decoder) if decoder else None
    for registered in (model.adata, cells):  # the model's class would hold on to them
        type(model)._setup_adata_manager_store.pop(registered.uns["_scvi_uuid"], None)
    type(model)._per_instance_manager_store.pop(model.id)
    return Outputs(depths, note, decoder.proteins if decoder else [], predicted)


def _predicted(model: Any, cells: Any, z: Array, decoder: Decoder) -> Array:
    """As in the cell's own batch, or else the mean over batches that measured the antibody."""
    manager, names = (
        model.get_anndata_manager(cells),
        {"cat_covs": "categorical", "cont_covs": "continuous"},
    )
    given = {"z": z} | {
        name: np.asarray(
            manager.get_from_registry(key), np.float32 if name == "cont_covs" else np.int64
        )
        for name, kind in names.items()
        if (key := f"extra_{kind}_covs") in manager.data_registry
    }
    averaged = decoder.measured & (decoder.measured.cumsum(0) <= MOST_BATCHES_AVERAGED)
    weights, parts = (averaged / np.maximum(averaged.sum(0), 1)).astype(np.float32), []
    for rows in blocks(np.arange(len(z)), 1024):
        inputs, own = {name: values[rows] for name, values in given.items()}, decoder.batches[rows]
        counts = _expected_counts(model.module, inputs, np.maximum(own, 0))
        if (is_elsewhere := ~decoder.measured[own] | (own < 0)[:, None]).any():
            others = np.flatnonzero(averaged.any(1))
            mean = sum(
                weights[to] * _expected_counts(model.module, inputs, np.full_like(own, to))
                for to in others
            )
            counts = np.where(is_elsewhere, mean, counts)
        parts.append(counts)
    return np.vstack(parts)


def _expected_counts(module: Any, inputs: dict[str, Array], batches: Array) -> Array:
    """The decoder's mean, with the background that the measurements hold too. Nothing is sampled."""
    ones, codes = torch.ones(len(batches), 1), torch.from_numpy(batches[:, None])
    tensors = {name: torch.from_numpy(values) for name, values in inputs.items()}
    found = module.generative(
        library_gene=ones, size_factor=ones, batch_index=codes, label=0 * codes, **tensors
    )
    of_proteins = found["py_"]
    background = torch.exp(of_proteins["back_alpha"] + of_proteins["back_beta"] ** 2 / 2)
    is_background = torch.sigmoid(of_proteins["mixing"])
    mean = background * (is_background + (1 - is_background) * of_proteins["fore_scale"])
    return (mean * found["per_batch_efficiency"]).cpu().numpy()
