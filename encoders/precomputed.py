"""Embeddings that the user already has, in obsm or in files of their own.

The study gives a *location* for each depth (layer) of the model. A location that ends in one of
`ARRAY_SUFFIXES` is a file. Any other is a key of the data, or of a table that is held in memory.
"""

from pathlib import Path
from typing import ClassVar, Self

from pydantic import model_validator

from ..probes.arrays import Array, Fold
from ..probes.graphs import NeighbourGraph
from ..reading.data_files import DataFile
from ..reading.read import run_reader
from ..study.errors import StudyError
from ..study.section import Text, require
from ..study.text import TEXT_TABLES
from .model import Files, Model, Outputs, resolve_files

ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".parquet", ".h5ad", *TEXT_TABLES)


class Precomputed(Model):
    """Stored embeddings, or a stored neighbour graph."""

    depths: dict[Text, Text]  # each depth's location, from shallow to deep
    path: str | None = None  # a file that has the obsm keys, if the study's data does not
    ids: str | None = None  # a text file with the cell id of each row of the arrays

    is_stored: ClassVar[bool] = True

    @model_validator(mode="after")
    def _require_z_last(self) -> Self:
        earlier_depths = list(self.depths)[:-1]
        require("z" not in earlier_depths, "depths go from shallow to deep, so z must come last")
        return self

    def files(self, home: Path) -> Files:
        array_files = {}
        for depth, location in self.depths.items():
            suffix = _find_suffix(location)
            if suffix in ARRAY_SUFFIXES:
                array_files[_name_role(depth)] = location
            elif suffix and (home / location).is_file():
                raise StudyError(
                    f"An embedding's file must be one of {', '.join(ARRAY_SUFFIXES)}, which "
                    f"{location} is not. If it is an .h5mu or Zarr store, give it as model.path, "
                    "and its obsm keys as the depths."
                )
        return resolve_files(home, ids=self.ids, path=self.path, **array_files)

    def compute(self, fold: Fold) -> Outputs:
        return Outputs({depth: self._read_depth(depth) for depth in self.depths})

    def describe_run(self, fold: Fold) -> dict[str, str]:
        if not any(self.is_by_position(depth) for depth in self.depths):
            return {}
        caution = "rows are taken to be in the cells' order, unless they are a table with cell ids"
        return {"Arrays": caution}

    def find_graph(self) -> NeighbourGraph | None:
        """Gives a graph if the model has a single depth, whose location is the key of one."""
        depth, *other_depths = self.depths
        if other_depths or self._get_array_file(depth):
            return None
        key = self.depths[depth]
        return self.inputs.source.find_graph(key, self.inputs.cells.ids, self.paths.get("path"))

    def read_other_embedding(self, key: str) -> Array:
        return self.inputs.source.read_embedding(key, self.inputs.cells.ids, self.paths.get("path"))

    def name_depth(self, depth: str) -> str:
        return self.depths[depth]

    def is_by_position(self, depth: str) -> bool:
        source = self.inputs.source
        location = self.depths[depth]
        if location in source.in_memory:
            return not run_reader("embeddings:has_ids", source.in_memory[location])

        file = self._get_array_file(depth)
        if not file or self.ids:
            return False

        # Text tables and .h5ad files have cell ids, a Parquet file may, and bare arrays do not.
        suffix = _find_suffix(location)
        if suffix in (*TEXT_TABLES, ".h5ad"):
            return False
        if suffix == ".parquet":
            cell_ids = self.inputs.cells.ids
            return source.read_embedding_file("embeddings:lacks_ids", DataFile(file), cell_ids)
        return True

    def _get_array_file(self, depth: str) -> Path | None:
        return self.paths.get(_name_role(depth))

    def _read_depth(self, depth: str) -> Array:
        file = self._get_array_file(depth)
        if not file:
            return self.read_other_embedding(self.depths[depth])

        ids_file = DataFile(self.paths["ids"]) if self.ids else None
        return self.inputs.source.read_embedding_file(
            "embeddings:read_array", DataFile(file), ids_file, self.inputs.cells.ids
        )


def _name_role(depth: str) -> str:
    """Names the role that a depth's file has among the model's files."""
    return f"depth {depth}"


def _find_suffix(location: str) -> str:
    """Gives the suffix that a file has once it is unpacked: ".csv" for "z.CSV.gz"."""
    return Path(location.lower().removesuffix(".gz")).suffix
