"""Embeddings that the user already has."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from ..study.errors import StudyError
from ..study.section import Text, require
from ..study.text import TEXT_TABLES
from .adapter import Files, Model, named_files

FILES = (".npy", ".npz", ".pt", ".parquet", ".h5ad", *TEXT_TABLES)


def suffix_of(place: str) -> str:
    """Once unpacked."""
    return Path(place.lower().removesuffix(".gz")).suffix


class Precomputed(Model):
    depths: dict[Text, Text]
    path: str | None = None
    ids: str | None = None

    @model_validator(mode="after")
    def _ends_at_z(self) -> Self:
        require("z" not in list(self.depths)[:-1], "depths go from shallow to deep, so z must come last")
        return self

    def files(self, home: Path) -> Files:
        arrays = {f"depth {depth}": place for depth, place in self.depths.items() if suffix_of(place) in FILES}
        for place in self.depths.values():
            if suffix_of(place) not in (*FILES, "") and (home / place).is_file():
                raise StudyError(
                    f"An embedding's file must be one of {', '.join(FILES)}, which {place} is not. "
                    "If it is an .h5mu or Zarr store, give it as model.path, and its obsm keys as the depths."
                )
        return named_files(home, ids=self.ids, path=self.path, **arrays)
