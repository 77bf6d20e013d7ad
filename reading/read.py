"""The first step of the pipeline: a study's files, or its AnnData, as cells."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..engine.files import reading
from ..engine.runner import Runner
from ..probes.arrays import Array, factorise
from ..probes.graphs import NeighbourGraph
from ..study.errors import StudyError
from ..study.schema import AskedTargets, Data, Split, Study
from .cells import Cells, Table
from .data_files import DataFile, local_file

ONLY_NEIGHBOURS = (
    "is a neighbour graph, and this needs an embedding for its regressions. Give a graph to rank or compare, as a "
    "model's only depth."
)


def run_reader(name: str, *arguments: Any) -> Any:
    """Calls a reader of this folder, named as "module:function", with each DataFile's path in the place of that file.

    Readers import pandas and anndata, which take a second. Named like this, they are not imported by a warm run.
    """
    reader = pkgutil.resolve_name(f"{__package__}.{name}")
    files = [argument for argument in arguments if isinstance(argument, DataFile)]
    with reading(files):
        result = reader(*map(open_source, arguments))
    return _read_on(result, files) if isinstance(result, Iterator) else result


def open_source(source: Any) -> Any:
    """Gives the path at which a DataFile can be read. Cells in memory stay as they are."""
    return source.unpack() if isinstance(source, DataFile) else source


def _read_on(pieces: Iterator[Any], files: list[DataFile]) -> Iterator[Any]:
    with reading(files):
        yield from pieces


@dataclass(frozen=True)
class DataSource:
    """Where a study's cells are: in the files that its `keys` name, or among the things that are `in_memory`."""

    keys: Data
    asked: AskedTargets
    folder: Path
    in_memory: dict[str, Any]
    runner: Runner

    @classmethod
    def from_study(cls, study: Study, runner: Runner) -> Self:
        return cls(study.data, study.asked_targets(), study.folder, study.in_memory, runner)

    @property
    def origin(self) -> Any:
        """The cells in memory, or their DataFile."""
        if self.keys.path in self.in_memory:
            return self.in_memory[self.keys.path]
        return self._find_file(self.keys.path, self.keys.sha256)

    @property
    def origin_runner(self) -> Runner:
        """For a step that reads the `origin`. Cells in memory are read more quickly than they could be looked up."""
        return self.runner.without_cache() if self.keys.path in self.in_memory else self.runner

    def read_cells(self, split: Split, seed: int, method: str) -> Cells:
        cells = self._read(
            "Reading the cells", "annotations:read_cells", *self._list_tables(), split, seed, method
        )
        batches = factorise(cells.donors, cells.batches)
        rna = self._read(
            "Reading the RNA",
            "rna:read_rna",
            self.origin,
            self.keys.rna_key,
            self.keys.counts,
            batches,
        )
        return replace(cells, rna=rna)

    def read_annotations(self) -> dict[str, Array]:
        """Reads every column of them, as text."""
        return self._read(
            "Reading the cells", "annotations:read_column_texts", *self._list_tables()
        )

    def find_graph(
        self, key: str, ids: Array, other_file: Path | None = None
    ) -> NeighbourGraph | None:
        """Reads a neighbour graph, from where an embedding could be or from obsp. Gives None if the key names none."""
        if key in self.in_memory:
            return run_reader("graphs:read_given_graph", self.in_memory[key], len(ids), "The graph")
        if other_file:
            return self.read_embedding_file(
                "graphs:find_graph", DataFile(other_file), key, None, ids
            )
        return self._read(
            "Reading embeddings", "graphs:find_graph", self.origin, key, self.keys.rna_key, ids
        )

    def read_embedding(self, key: str, ids: Array, other_file: Path | None = None) -> Array:
        """Reads an array that the call was given, or an obsm table of the data or of another file."""
        if self.find_graph(key, ids, other_file):
            raise StudyError(f"{key!r} {ONLY_NEIGHBOURS}")
        if key in self.in_memory:
            from .embeddings import require_dimensions

            table = self._read_given(key, ids, f"The embedding {key!r}")
            require_dimensions(table.names, f"The embedding {key!r}")
            return table.values
        if other_file:
            return self.read_embedding_file(
                "embeddings:read_obsm", DataFile(other_file), key, None, ids
            )
        return self._read(
            "Reading embeddings", "embeddings:read_obsm", self.origin, key, self.keys.rna_key, ids
        )

    def read_embedding_file(self, reader: str, *arguments: Any) -> Any:
        """Runs a reader on a file beside the data. That is cached even where the cells are in memory."""
        return self.runner.run("Reading embeddings", run_reader, reader, *arguments)

    def read_umap(self, ids: Array) -> Array:
        return self._read(
            "Reading embeddings", "embeddings:read_stored_umap", self.origin, self.keys.rna_key, ids
        )

    def read_head(self, key: str, ids: Array) -> Table:
        """Reads a head's predictions as they were given."""
        if key in self.in_memory:
            return self._read_given(key, ids, "The predictions")
        reader = "predictions:read_predictions"
        return self._read("Reading predictions", reader, self.origin, key, self.keys.rna_key, ids)

    def _read(self, label: str, reader: str, *arguments: Any) -> Any:
        return self.origin_runner.run(label, run_reader, reader, *arguments)

    def _read_given(self, key: str, ids: Array, what: str) -> Table:
        return run_reader("embeddings:read_given", self.in_memory[key], ids, what)

    def _list_tables(self) -> tuple[Any, ...]:
        """Says where the annotations and antibodies are, and how to read them. Files count by content, not by path."""
        keys = self.keys
        panel_file = self._find_file(keys.proteins_path) if keys.proteins_path else None
        obs_file = self._find_file(keys.obs_path) if keys.obs_path else None
        placeless = keys.model_copy(
            update={"path": "", "proteins_path": None, "obs_path": None, "sha256": None}
        )
        return self.origin, panel_file, obs_file, placeless, self.asked

    def _find_file(self, path: str, sha256: str | None = None) -> DataFile:
        return DataFile(local_file(self.folder, path, sha256))


def read_study_cells(study: Study, runner: Runner) -> Cells:
    return DataSource.from_study(study, runner).read_cells(study.split, study.seed, study.method)
