"""Reading what scvi-tools' `model.save` wrote: how the model was set up, and the cells beside it.

model.pt holds the weights and a *registry*, in which scvi-tools notes where it found each of the
model's inputs. It calls such an input a *field*: "X", "proteins", "batch" or "panel", for example.
A categorical field's values are stored as *codes*, their positions among its categories.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...probes.arrays import Array
from ...reading.joins import convert_to_text
from ...reading.matrices import Matrix, read_node
from ...reading.stores import Store, open_store
from ...study.errors import StudyError
from ..model import Files

# The way out that a message offers for any model that cellclaims cannot run.
AS_EMBEDDING = "put its get_latent_representation() in obsm, and give that as the embedding"


@contextmanager
def blame_the_file(files: Files) -> Iterator[None]:
    """Turns any error within into a message that the saved model cannot be run."""
    try:
        yield
    except Exception as error:  # a pickle can fail in any way
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise StudyError(
            f"scvi-tools cannot run {files['model']} ({cause:.200}). Train and save it with the "
            f"installed version, or {AS_EMBEDDING}."
        ) from error


class SavedModel:
    """The contents of a saved model's files, read without building the model."""

    def __init__(self, files: Files) -> None:
        self.files = files
        with blame_the_file(files):
            content = torch.load(files["model"], map_location="cpu", weights_only=False)
            self.weights = content["model_state_dict"]
            self.attributes = content["attr_dict"]

            self.registry: dict[str, Any] = self.attributes["registry_"]
            self.class_name: str = self.registry["model_name"]
            self.setup_args: dict[str, Any] = self.registry["setup_args"]
            self.is_mudata = self.registry.get("setup_method_name") == "setup_mudata"

            rna_state = self.get_state("X")
            genes = rna_state["column_names"] if self.is_mudata else content["var_names"]
            self.genes = [str(gene) for gene in genes]
            self.n_cells: int = rna_state["n_obs"]  # that it was set up on

            # The arguments that the model was made with, which scvi-tools stores in groups.
            init_params = self.attributes["init_params_"]
            self.init_args: dict[str, Any] = dict(init_params["non_kwargs"])
            for group in init_params["kwargs"].values():
                self.init_args |= group

    def get_state(self, field: str) -> dict[str, Any]:
        """Gives what scvi-tools noted of a field's values. It is empty for an unused field."""
        return self.registry["field_registries"].get(field, {}).get("state_registry", {})

    def get_categories(self, field: str) -> Array:
        """Gives a categorical field's values, in the order of their codes."""
        return self.get_state(field)["categorical_mapping"]

    def get_column_name(self, field: str) -> str | None:
        """Gives the obs column that a field was set up from, if it was given one."""
        return self.setup_args.get(f"{field}_key")

    def locate(self, field: str) -> tuple[str, str]:
        """Gives a field's modality ("" in an AnnData), and its location within that.

        A matrix is named as `data.counts` would name it, "X" or "layers/...". Anything else is
        named by its key in obs or obsm.
        """
        entry = self.registry["field_registries"][field]["data_registry"]
        prefix = "layers/" if entry["attr_name"] == "layers" else ""
        modality = entry.get("mod_key") or ""
        key = entry["attr_key"] or "X"
        return modality, prefix + key

    @contextmanager
    def open_saved_cells(self) -> Iterator[Store | None]:
        """Opens the cells that were saved with the model, or gives None if there are none.

        Saving over a folder can leave another model's cells there, and those count as none.
        """
        path = self.files.get("mdata.h5mu" if self.is_mudata else "adata.h5ad")
        if not path:
            yield None
            return

        with open_store(path) as cells:
            yield cells if self._are_own_cells(cells) else None

    def _are_own_cells(self, cells: Store) -> bool:
        top_level = cells[""]
        if read_node(top_level.uns.get("_scvi_uuid")) != self.registry.get("_scvi_uuid"):
            return False
        return self.find_saved_rna(cells) is not None and len(top_level.obs) == self.n_cells

    def find_saved_rna(self, cells: Store) -> Matrix | None:
        """Finds the matrix of the saved cells that the model read, if it has the model's genes."""
        modality, location = self.locate("X")
        if modality not in cells:
            return None

        matrix = cells[modality].matrices.get(location)
        if matrix and len(matrix.var) == len(self.genes):
            return matrix
        return None

    def read_saved_codes(self, field: str, cells: Store) -> Array:
        """Reads each saved cell's code in a categorical field."""
        modality, key = self.locate(field)
        return cells[modality].obs[key].to_numpy(int)

    def find_column(self, name: str, field: str, annotations: dict[str, Array]) -> Array | None:
        """Finds a field's column among the `annotations` of the study's cells.

        A MuData's modalities may each have a column of that name, so the field's own comes first.
        """
        modality, _ = self.locate(field)
        return annotations.get(f"{modality}:{name}", annotations.get(name))

    def encode_study_cells(self, field: str, annotations: dict[str, Array], n_cells: int) -> Array:
        """Gives the model's code for the batch, or the panel, of each of the study's cells.

        The code is -1 where the model does not know the value, or the data lacks the column. A
        model that was set up without such a column has only the code 0.
        """
        name = self.get_column_name(field)
        if not name:
            return np.zeros(n_cells, int)

        column = self.find_column(name, field, annotations)
        if column is None:
            return np.full(n_cells, -1)
        return encode_categories(column, self.get_categories(field))


def encode_categories(column: Array, categories: Array) -> Array:
    """Gives the position of each text in `column` among the categories, or -1 if it is none."""
    return pd.Index(convert_to_text(categories)).get_indexer(column)
