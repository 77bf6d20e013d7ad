"""A study's model once its files are found: what is known of it before it runs, and how to run it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..engine.files import File
from ..engine.inputs import all_later
from ..engine.jobs import Job
from ..engine.steps import cached, uncached
from ..probes.arrays import Array, Fold, seed_for
from ..reading.cells import Cells, Counts
from ..reading.read import is_in_memory, read_annotations, read_embedding, source_of
from ..reading.unpacking import DataFile
from ..study.schema import Study
from ..study.text import TEXT_TABLES
from .adapter import Files, Model
from .fitted import FittedModel, Origin, Outputs, Training, run_fitted, run_saved, without_test_cells
from .jobs import Precision
from .precomputed import Precomputed, suffix_of


@dataclass(frozen=True, kw_only=True)
class LoadedModel(ABC):
    study: Study
    section: Model
    files: dict[str, File]
    has_genes: Array  # which cells it can read
    depths: list[str] | None = None  # unknown of one that is so quick that it is simply run
    has_head: bool = False
    vocabulary: Array | None = None  # for each gene, if we tokenise the cells
    behaviour: str | None = None  # joins the cache's keys where its files may not decide what it does

    is_stored: ClassVar[bool] = False  # its embeddings were made elsewhere, from who knows what

    @abstractmethod
    def run(self, cells: Cells, fold: Fold) -> Outputs:
        """Every cell's depths, and any head's predictions. One that learns from the cells keeps to the `fold`."""

    @abstractmethod
    def choices(self, cells: Cells, fold: Fold) -> dict[str, str]:
        """What the user should know of how the embeddings are come by."""

    def is_ready(self, cells: Cells, fold: Fold) -> bool:
        """Whether it runs without long work."""
        return True

    def seconds_left(self, cells: Cells) -> float:
        """Of one core, roughly, until it has run."""
        return 0.0

    def tokens(self, cells: Cells) -> Counts | None:
        """Which genes reach the model, if we tokenise the cells."""
        return None

    def precision(self, cells: Cells) -> Precision:
        return Precision("fp32", "as given")

    def other_embedding(self, key: str, cells: Cells) -> Array:
        """An obsm table beside the model's own."""
        return read_embedding(self.study, key, cells.ids)

    def name_of(self, depth: str) -> str:
        """As the user knows it."""
        return depth

    def is_by_position(self, depth: str, cells: Cells) -> bool:
        """Whether nothing but their order ties its rows to the cells."""
        return False

    @property
    def paths(self) -> Files:
        return {role: file.path for role, file in self.files.items()}


@dataclass(frozen=True, kw_only=True)
class StoredModel(LoadedModel):
    section: Precomputed

    is_stored: ClassVar[bool] = True

    def run(self, cells: Cells, fold: Fold) -> Outputs:
        return Outputs({depth: self._read(depth, cells) for depth in self.section.depths})

    def choices(self, cells: Cells, fold: Fold) -> dict[str, str]:
        if any(self.is_by_position(depth, cells) for depth in self.section.depths):
            return {"Arrays": "rows are taken to be in the cells' order, unless they are a table with cell ids"}
        return {}

    def other_embedding(self, key: str, cells: Cells) -> Array:
        return read_embedding(self.study, key, cells.ids, self.paths.get("path"))

    def name_of(self, depth: str) -> str:
        return self.section.depths[depth]

    def is_by_position(self, depth: str, cells: Cells) -> bool:
        name, file = self.name_of(depth), self.paths.get(f"depth {depth}")
        if name in self.study.in_memory:
            from ..reading.given import has_ids  # which loads pandas

            return not has_ids(self.study.in_memory[name])
        if not file or self.section.ids or suffix_of(name) in (*TEXT_TABLES, ".h5ad"):
            return False
        from ..reading.array_files import lacks_ids

        return suffix_of(name) != ".parquet" or cached("Reading embeddings", lacks_ids, DataFile(file).later, cells.ids)

    def _read(self, depth: str, cells: Cells) -> Array:
        file = self.paths.get(f"depth {depth}")
        if not file:
            return self.other_embedding(self.name_of(depth), cells)
        from ..reading.array_files import read_array

        row_ids = DataFile(self.paths["ids"]).later if self.section.ids else None
        return cached("Reading embeddings", read_array, DataFile(file).later, row_ids, cells.ids)


@dataclass(frozen=True, kw_only=True)
class TrainedModel(LoadedModel):
    """One that takes all the cells at once: it is fitted to them here, or was saved."""

    section: FittedModel

    def run(self, cells: Cells, fold: Fold) -> Outputs:
        training = self._training(cells, fold)
        if not self.files:
            return self._job(training).result
        # A saved model reads the matrix and columns that it was set up on, so all the data is among its arguments.
        keys = self.study.data
        origin = Origin(keys.rna_key, cells.rna.place or "", bool(keys.counts), read_annotations(self.study))
        step = uncached if is_in_memory(self.study) else cached
        section, files = self.section.essentials(), all_later(self.files)
        return step("Reading the model", run_saved, section, files, training, origin, source_of(self.study))

    def is_ready(self, cells: Cells, fold: Fold) -> bool:
        is_trained_here = hasattr(self.section, "epochs") and not self.files
        return not is_trained_here or self._job(self._training(cells, fold)).is_done()

    def choices(self, cells: Cells, fold: Fold) -> dict[str, str]:
        if not self.is_ready(cells, fold):
            return {"Fit": "it is still to be trained, which may take long"}
        return {"Fit": self.run(cells, fold).note}

    def _job(self, training: Training) -> Job[Outputs]:
        return Job("Training the model", run_fitted, self.section.essentials(), training)

    def _training(self, cells: Cells, fold: Fold) -> Training:
        """RNA holds no answer, so it is kept from training only for test cells that the study names."""
        reads_test_cells = self.has_head or self.files or not self.study.split.column
        parts = [fold.train, fold.validation, *([fold.test] if reads_test_cells else [])]
        return Training(
            counts=cells.rna.counts,
            genes=cells.rna.genes,
            ids=cells.ids,
            donors=cells.donors,
            rows=cells.by_id(np.concatenate(parts)),
            seed=seed_for(self.study.seed, "model") % 2**31,
            proteins=without_test_cells(cells.targets, fold.test) if self.has_head else None,
        )
