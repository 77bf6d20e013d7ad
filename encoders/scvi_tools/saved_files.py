"""What `model.save` wrote: how the model was set up, and the cells beside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...probes.arrays import Array
from ...reading.joins import as_text
from ...reading.matrices import Matrix, read
from ...reading.stores import Store, open_store
from ...study.errors import StudyError
from ..model import Files

AS_EMBEDDING = "put its get_latent_representation() in obsm, and give that as the embedding"


@contextmanager
def blaming_the_file(files: Files) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a pickle can fail in any way
        why = " ".join(f"{type(error).__name__}: {error}".split())
        raise StudyError(
            f"scvi-tools cannot run {files['model']} ({why:.200}). Train and save it with the installed version, "
            f"or {AS_EMBEDDING}."
        ) from error


class SavedModel:
    """`field` is scvi-tools' name for an input, such as "X", "proteins", "batch" or "panel"."""

    def __init__(self, files: Files) -> None:
        with blaming_the_file(files):
            content = torch.load(files["model"], map_location="cpu", weights_only=False)
            self.files, self.weights, self.attributes = (
                files,
                content["model_state_dict"],
                content["attr_dict"],
            )
            self.registry: dict[str, Any] = self.attributes["registry_"]
            self.class_name: str = self.registry["model_name"]
            self.setup: dict[str, Any] = self.registry["setup_args"]
            self.is_mudata = self.registry.get("setup_method_name") == "setup_mudata"
            self.genes = list(
                map(
                    str, self.state("X")["column_names"] if self.is_mudata else content["var_names"]
                )
            )
            self.size: int = self.state("X")["n_obs"]
            self.options: dict[str, Any] = dict(self.attributes["init_params_"]["non_kwargs"])
            for more in self.attributes["init_params_"]["kwargs"].values():
                self.options |= more

    def state(self, field: str) -> dict[str, Any]:
        return self.registry["field_registries"].get(field, {}).get("state_registry", {})

    def location(self, field: str) -> tuple[str, str]:
        """Its modality, and its matrix as `data.counts` would name it or else its key."""
        entry = self.registry["field_registries"][field]["data_registry"]
        layer = "layers/" if entry["attr_name"] == "layers" else ""
        return entry.get("mod_key") or "", layer + (entry["attr_key"] or "X")

    @contextmanager
    def cells(self) -> Iterator[Store | None]:
        """Those saved with it. Saving over a folder can leave another model's cells there."""
        if not (path := self.files.get("mdata.h5mu" if self.is_mudata else "adata.h5ad")):
            yield None
            return
        with open_store(path) as store:
            is_its_own = read(store[""].uns.get("_scvi_uuid")) == self.registry.get("_scvi_uuid")
            yield (
                store
                if is_its_own and self.rna(store) and len(store[""].obs) == self.size
                else None
            )

    def rna(self, cells: Store) -> Matrix | None:
        modality, place = self.location("X")
        matrix = cells[modality].matrices.get(place) if modality in cells else None
        return matrix if matrix and len(matrix.var) == len(self.genes) else None

    def codes(self, field: str, cells: Store) -> Array:
        modality, key = self.location(field)
        return cells[modality].obs[key].to_numpy(int)

    def column(self, name: str, field: str, annotations: dict[str, Array]) -> Array | None:
        """In the study's data. A MuData's modalities may each have a column of that name."""
        return annotations.get(f"{self.location(field)[0]}:{name}", annotations.get(name))

    def codes_in_data(self, field: str, annotations: dict[str, Array], size: int) -> Array:
        """The batch or panel of the study's cells; -1 where the model does not know it, or the data does not say."""
        if not (name := self.setup.get(f"{field}_key")):
            return np.zeros(size, int)
        column = self.column(name, field, annotations)
        return (
            np.full(size, -1)
            if column is None
            else encode_categories(column, self.state(field)["categorical_mapping"])
        )


def encode_categories(column: Array, categories: Array) -> Array:
    return pd.Index(as_text(categories)).get_indexer(column)
