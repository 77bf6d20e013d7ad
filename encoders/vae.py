"""Training, loading and reading scvi-tools' models, so that no test cell's protein reaches the embedding or head.

totalVI's encoder reads the measured proteins. To embed from RNA alone it must have trained on a batch that had none;
then every cell is read as one of that batch, with its proteins at 0.
"""

import logging
import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import scvi
import torch
from anndata.io import read_elem
from scipy.sparse import csr_matrix

from ..data.genes import ensembl_id
from ..probes.arrays import Array, blocks
from ..probes.components import log_normalised, most_variable
from ..probes.hardware import device
from ..study.errors import StudyError, listed
from .adapter import Files
from .fitted import BlindedPanel, Outputs, Training

HELD_OUT = " held out"
MOST_BATCHES_AVERAGED = 8
RETRAIN = "Drop model.path, and cellclaims trains one fairly."
_one_at_a_time = threading.Lock()  # scvi-tools draws from the global generators


@dataclass(frozen=True)
class Vae:
    """A model, and how the study's cells enter it. The arrays have a row for each cell."""

    module: Any
    columns: Array  # of its genes in the data
    note: str
    batches: Array  # for the encoder
    covariates: dict[str, Array] = field(default_factory=dict)
    proteins: list[str] = field(default_factory=list)
    stained: list[int] = field(default_factory=list)  # the batches that had proteins
    decoded_as: Array | None = None  # one of those, or -1 for their mean


@contextmanager
def quiet_and_seeded(seed: int) -> Iterator[None]:
    """The caller's generators and loggers are left as they were."""
    with _one_at_a_time, warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        loggers = [logging.getLogger(name) for name in ("scvi", "lightning.pytorch", "lightning.fabric")]
        levels, states, before = (
            [log.level for log in loggers],
            (random.getstate(), np.random.get_state()),
            scvi.settings.seed,
        )
        try:
            for log in loggers:
                log.setLevel(logging.ERROR)
            scvi.settings.seed = seed
            yield
        finally:
            scvi.settings.seed = before
            random.setstate(states[0])
            np.random.set_state(states[1])
            for log, level in zip(loggers, levels, strict=True):
                log.setLevel(level)


def train(class_name: str, epochs: int, data: Training) -> Vae:
    columns, _ = most_variable(lambda rows: log_normalised(data.counts.rows(rows)), data.rows)
    names = np.char.add("batch ", data.donors)
    batches = np.where(data.proteins.is_test, np.char.add(names, HELD_OUT), names) if data.proteins else names
    cells = anndata.AnnData(csr_matrix(data.counts.rows(data.rows)[:, columns]))
    cells.obs["batch"] = pd.Categorical(batches[data.rows])
    known, keys, kind = pd.Index(cells.obs["batch"].cat.categories), {}, getattr(scvi.model, class_name)
    if data.proteins:
        cells.obsm["proteins"], keys = (
            np.nan_to_num(data.proteins.counts[data.rows]),
            {"protein_expression_obsm_key": "proteins"},
        )
    kind.setup_anndata(cells, batch_key="batch", **keys)
    model = kind(cells)
    model.train(max_epochs=epochs, accelerator=device().type, enable_progress_bar=False)
    note = f"trained for {epochs} epochs on {len(data.rows):,} cells and {len(columns):,} genes"
    if not data.proteins:
        return Vae(model.module, columns, note, np.maximum(known.get_indexer(names), 0))
    unstained = np.flatnonzero(known.str.endswith(HELD_OUT))
    as_held_out = known.get_indexer(np.char.add(names, HELD_OUT))
    return Vae(
        model.module,
        columns,
        f"{note}, without the proteins of the {data.proteins.is_test.sum():,} test cells",
        np.where(as_held_out >= 0, as_held_out, unstained[0]),
        proteins=data.proteins.names,
        stained=np.setdiff1d(np.arange(len(known)), unstained).tolist(),
        decoded_as=known.get_indexer(names),
    )


def load_saved(class_name: str, files: Files, data: Training) -> Vae:
    try:
        saved = torch.load(files["model"], map_location="cpu", weights_only=False)
        registry = saved["attr_dict"]["registry_"]
        if registry["model_name"] != class_name:
            raise ValueError(f"it is a {registry['model_name']}, not a {class_name}")
        fields = {name: about["state_registry"] for name, about in registry["field_registries"].items()}
        module = _rebuilt(class_name, saved, fields)
    except Exception as error:  # a pickle can fail in any way
        raise StudyError(f"Cannot read {files['model']} as a model that scvi-tools saved: {error}") from error
    columns, batch_key = (
        _gene_columns(list(map(str, saved["var_names"])), data),
        registry["setup_args"].get("batch_key"),
    )
    known = pd.Index(fields["batch"]["categorical_mapping"]).astype(str)
    is_encoded = module.encode_covariates
    covariates = _covariates(fields, data) if is_encoded or data.proteins else {}
    if not data.proteins:
        batches = _codes(batch_key, known, data) if is_encoded and batch_key else np.zeros(len(data.ids), int)
        return Vae(module, columns, "a saved model", batches, covariates)
    masks = fields["proteins"].get("protein_batch_mask", {})
    unstained = [int(code) for code, is_stained in masks.items() if not is_stained.any()]
    if not unstained or not module.protein_batch_mask:
        raise StudyError(
            "This totalVI never trained on a batch without proteins, so it cannot embed a cell from its RNA alone, "
            f"and its latent space holds the answer. {RETRAIN}"
        )
    note = _require_blind(files.get("cells"), batch_key, known, unstained, data, data.proteins)
    of_cells = known.get_indexer(data.annotations.get(batch_key, data.donors))
    batches = np.where(np.isin(of_cells, unstained), of_cells, unstained[0])
    stained = [code for code in range(len(known)) if code not in unstained]
    return Vae(module, columns, note, batches, covariates, list(map(str, fields["proteins"]["column_names"])), stained)


def _rebuilt(class_name: str, saved: dict[str, Any], fields: dict[str, Any]) -> Any:
    """The saved weights in a model of the same shape, set up on made-up cells so that it needs none of its own."""
    sizes = {
        "batch": len(fields["batch"]["categorical_mapping"]),
        "label": len(fields["labels"]["categorical_mapping"]),
    }
    sizes |= {f"kind {n}": size for n, size in enumerate(fields["extra_categorical_covs"].get("n_cats_per_key", ()))}
    numbers = [f"number {n}" for n, _ in enumerate(fields["extra_continuous_covs"].get("columns", ()))]
    rows = np.arange(2 * max(sizes.values()))
    obs = pd.DataFrame(
        {name: pd.Categorical(rows % size) for name, size in sizes.items()} | dict.fromkeys(numbers, 0.0)
    )
    cells = anndata.AnnData(np.ones((len(rows), len(saved["var_names"])), np.float32), obs)
    keys: dict[str, Any] = {
        "categorical_covariate_keys": list(sizes)[2:] or None,
        "continuous_covariate_keys": numbers or None,
    }
    given = saved["attr_dict"]["init_params_"]
    settings = given["non_kwargs"] | {name: value for more in given["kwargs"].values() for name, value in more.items()}
    if class_name == "TOTALVI":
        cells.obsm["proteins"] = np.ones((len(rows), len(fields["proteins"]["column_names"])), np.float32)
        cells.obsm["proteins"][rows % sizes["batch"] == 0] = 0  # so that it masks, unless it was told not to
        keys["protein_expression_obsm_key"], settings["empirical_protein_background_prior"] = "proteins", False
    else:
        keys["labels_key"] = "label"
    (kind := getattr(scvi.model, class_name)).setup_anndata(cells, batch_key="batch", **keys)
    module = kind(cells, **settings).module
    module.load_state_dict({name: to for name, to in saved["model_state_dict"].items() if name != "pyro_param_store"})
    return module


def _gene_columns(wanted: list[str], data: Training) -> Array:
    place = {name: column for names in (data.genes.symbols, data.genes.ids) for column, name in enumerate(names)}
    names = [ensembl_id(name) or name for name in wanted]
    if absent := [name for name in names if name not in place]:
        raise StudyError(
            f"The data lacks {len(absent):,} of the model's {len(names):,} genes, such as {listed(absent, 5)}."
        )
    return np.array([place[name] for name in names])


def _column(name: str, data: Training) -> Array:
    if name not in data.annotations:
        raise StudyError(f"The model was trained with the column {name!r}, which the data lacks. Add it.")
    return data.annotations[name]


def _codes(name: str, known: pd.Index, data: Training) -> Array:
    codes = known.get_indexer(_column(name, data))
    if len(unseen := np.unique(data.annotations[name][data.rows][codes[data.rows] < 0])):
        raise StudyError(f"The model never saw {listed(unseen, 5)} in the column {name!r}. Leave those cells out.")
    return np.maximum(codes, 0)


def _covariates(fields: dict[str, Any], data: Training) -> dict[str, Array]:
    kinds, numbers, found = fields["extra_categorical_covs"], fields["extra_continuous_covs"], {}
    if names := kinds.get("field_keys"):
        found["cat_covs"] = np.stack(
            [_codes(name, pd.Index(kinds["mappings"][name]).astype(str), data) for name in names], 1
        )
    if len(names := numbers.get("columns", ())):
        table = pd.DataFrame({name: _column(name, data) for name in names})
        found["cont_covs"] = table.apply(pd.to_numeric, errors="coerce").fillna(0).to_numpy(np.float32)
    return found


def _require_blind(
    saved_cells: Path | None,
    batch_key: str,
    known: pd.Index,
    unstained: list[int],
    data: Training,
    proteins: BlindedPanel,
) -> str:
    """That the saved model trained on no test cell's proteins; and on whose word that rests."""
    batches = data.annotations.get(batch_key)
    if saved_cells:
        with h5py.File(saved_cells) as file:
            tables: list[Any] = [read_elem(group["obs"]) for group in (file, *file.get("mod", {}).values())]  # pyright: ignore
        column = next(table[batch_key] for table in tables if batch_key in table).astype(str)
        batches = column[~column.index.duplicated()].reindex(data.ids).fillna("").to_numpy(str)
    elif batches is None or not np.isin(batches, known).any():
        if not proteins.is_split_named:
            raise StudyError(
                "Cannot tell which cells' proteins this totalVI trained on. Name the cells that it did not with "
                f"split.column and split.test, or save it with save_anndata=True. Or: {RETRAIN}"
            )
        return "a saved model; that it saw no test cell's proteins rests on [split]"
    seen = proteins.is_test & np.isin(batches, known.delete(unstained))
    if seen.any():
        raise StudyError(
            f"This totalVI trained on the proteins of {seen.sum():,} test cells, such as {listed(data.ids[seen][:3])}. "
            f"Test only on those it had without ({batch_key} {listed(known[unstained])}), by [split]. Or: {RETRAIN}"
        )
    return "a saved model, in whose training no test cell was in a batch with proteins"


@torch.inference_mode()
def outputs_of(vae: Vae, data: Training) -> Outputs:
    module, hidden, depths, predicted = vae.module.to(device()).eval(), [], [], []
    encoder = module.encoder if vae.proteins else module.z_encoder
    for block in encoder.encoder.fc_layers:
        last = [layer for layer in block if layer is not None][-1]
        last.register_forward_hook(lambda _layer, _inputs, output: hidden.append(output))
    for rows in blocks(np.arange(len(data.ids)), 1024):
        hidden.clear()
        counts = data.counts.rows(rows)[:, vae.columns].toarray()
        given = {name: _tensor(values[rows]) for name, values in vae.covariates.items()}
        batches = _tensor(vae.batches[rows, None])
        blind = (
            {"y": _tensor(np.zeros((len(rows), len(vae.proteins)), np.float32)), "panel_index": batches}
            if vae.proteins
            else {}
        )
        z = encoder.z_transformation(
            module.inference(x=_tensor(counts), batch_index=batches, **blind, **given)["qz"].loc
        )
        depths.append([values.cpu().numpy() for values in (*hidden, z)])
        if vae.proteins:
            predicted.append(_expected_counts(vae, z, rows, given))
    names = [*map(str, range(1, len(depths[0]))), "z"]
    by_depth = {name: np.vstack(parts) for name, parts in zip(names, zip(*depths, strict=True), strict=True)}
    return Outputs(by_depth, vae.note, vae.proteins, np.vstack(predicted) if predicted else None)


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(device())


def _expected_counts(vae: Vae, z: torch.Tensor, rows: Array, covariates: dict[str, torch.Tensor]) -> Array:
    """The decoder's mean, with the background that the measurements hold too. Nothing is sampled."""

    def decoded(batches: Array) -> Array:
        ones, codes = torch.ones_like(z[:, :1]), _tensor(batches[:, None])
        found = vae.module.generative(z, ones, codes, torch.zeros_like(codes), size_factor=ones, **covariates)
        of_proteins = found["py_"]
        background = torch.exp(of_proteins["back_alpha"] + of_proteins["back_beta"] ** 2 / 2)
        is_background = torch.sigmoid(of_proteins["mixing"])
        mean = background * (is_background + (1 - is_background) * of_proteins["fore_scale"])
        return (mean * found.get("per_batch_efficiency", 1)).cpu().numpy()

    wanted = np.full(len(rows), -1) if vae.decoded_as is None else vae.decoded_as[rows]
    others = vae.stained[:MOST_BATCHES_AVERAGED] if (wanted < 0).any() else vae.stained[:1]
    return np.mean([decoded(np.where(wanted < 0, other, wanted)) for other in others], 0)
