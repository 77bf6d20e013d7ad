"""Embeddings that the user already has."""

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

FILES = (".npy", ".npz", ".pt", ".parquet", ".h5ad", *TEXT_TABLES)


def suffix_of(place: str) -> str:
    """Once unpacked."""
    return Path(place.lower().removesuffix(".gz")).suffix


class Precomputed(Model):
    depths: dict[Text, Text]
    path: str | None = None
    ids: str | None = None

    is_stored: ClassVar[bool] = True

    @model_validator(mode="after")
    def _ends_at_z(self) -> Self:
        require(
            "z" not in list(self.depths)[:-1], "depths go from shallow to deep, so z must come last"
        )
        return self

    def files(self, home: Path) -> Files:
        arrays = {
            f"depth {depth}": place
            for depth, place in self.depths.items()
            if suffix_of(place) in FILES
        }
        for place in self.depths.values():
            if suffix_of(place) not in (*FILES, "") and (home / place).is_file():
                raise StudyError(
                    f"An embedding's file must be one of {', '.join(FILES)}, which {place} is not. "
                    "If it is an .h5mu or Zarr store, give it as model.path, and its obsm keys as the depths."
                )
        return resolve_files(home, ids=self.ids, path=self.path, **arrays)

    def compute(self, fold: Fold) -> Outputs:
        return Outputs({depth: self._read_depth(depth) for depth in self.depths})

    def describe_run(self, fold: Fold) -> dict[str, str]:
        if any(map(self.is_by_position, self.depths)):
            return {
                "Arrays": "rows are taken to be in the cells' order, unless they are a table with cell ids"
            }
        return {}

    def find_graph(self) -> NeighbourGraph | None:
        (depth, place), *others = self.depths.items()
        if others or f"depth {depth}" in self.paths:
            return None
        return self.inputs.source.find_graph(place, self.inputs.cells.ids, self.paths.get("path"))

    def read_other_embedding(self, key: str) -> Array:
        return self.inputs.source.read_embedding(key, self.inputs.cells.ids, self.paths.get("path"))

    def name_depth(self, depth: str) -> str:
        return self.depths[depth]

    def is_by_position(self, depth: str) -> bool:
        source, name, file = (
            self.inputs.source,
            self.depths[depth],
            self.paths.get(f"depth {depth}"),
        )
        if name in source.in_memory:
            return not run_reader("embeddings:has_ids", source.in_memory[name])
        if not file or self.ids or suffix_of(name) in (*TEXT_TABLES, ".h5ad"):
            return False
        if suffix_of(name) == ".parquet":
            return source.read_embedding_file(
                "embeddings:lacks_ids", DataFile(file), self.inputs.cells.ids
            )
        return True

    def _read_depth(self, depth: str) -> Array:
        file = self.paths.get(f"depth {depth}")
        if not file:
            return self.read_other_embedding(self.depths[depth])
        ids_file = DataFile(self.paths["ids"]) if self.ids else None
        arguments = DataFile(file), ids_file, self.inputs.cells.ids
        return self.inputs.source.read_embedding_file("embeddings:read_array", *arguments)
