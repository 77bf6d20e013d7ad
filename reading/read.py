"""The first step of the pipeline: reads a study's files, or its AnnData, as cells.

`DataSource` knows where a study's data is, and has a method for each thing that can be read from
it. Each method runs a function of this folder as a step whose result is cached. Those functions
import pandas and anndata, which takes a second. So they are named by strings and imported only when
they run, and a run that finds everything in the cache never imports them.
"""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..engine.files import guard_reading
from ..engine.runner import Runner
from ..probes.arrays import Array, factorise
from ..probes.graphs import NeighbourGraph
from ..study.errors import StudyError
from ..study.schema import Data, Split, Study, TargetRequest
from .cells import Cells, Table
from .data_files import DataFile, find_local_file

# The rest of the message for a graph that was given where an embedding is needed.
ONLY_NEIGHBOURS = (
    "is a neighbour graph, and this needs an embedding for its regressions. Give a graph to rank "
    "or compare, as a model's only depth."
)


def read_study_cells(study: Study, runner: Runner) -> Cells:
    """Reads a study's cells, with their annotations, targets, split and RNA."""
    source = DataSource.from_study(study, runner)
    return source.read_cells(study.split, study.seed, study.method)


@dataclass(frozen=True)
class DataSource:
    """Where a study's data is: in the files that it names, or among a call's own objects."""

    keys: Data  # the study's [data] section
    asked_targets: TargetRequest
    folder: Path  # to which the study's paths are relative
    in_memory: dict[str, Any]  # objects, by the names that stand for them in the study
    runner: Runner

    @classmethod
    def from_study(cls, study: Study, runner: Runner) -> Self:
        return cls(study.data, study.describe_targets(), study.folder, study.in_memory, runner)

    @property
    def origin(self) -> Any:
        """Gives the AnnData or MuData in memory, or else the DataFile that has the cells."""
        if self.keys.path in self.in_memory:
            return self.in_memory[self.keys.path]
        return self._find_file(self.keys.path, self.keys.sha256)

    @property
    def origin_runner(self) -> Runner:
        """Gives the runner for a step that reads the `origin`.

        Cells in memory are read more quickly than they could be looked up, so they get no cache.
        """
        if self.keys.path in self.in_memory:
            return self.runner.without_cache()
        return self.runner

    def read_cells(self, split: Split, seed: int, method: str) -> Cells:
        """Reads the cells' annotations and targets, and then their RNA, as two cached steps."""
        arguments = *self._list_annotation_sources(), split, seed, method
        cells = self._read_origin("Reading the cells", "annotations:read_cells", *arguments)

        batches = factorise(cells.donors, cells.batches)
        arguments = self.origin, self.keys.rna_key, self.keys.counts, batches
        rna = self._read_origin("Reading the RNA", "rna:read_rna", *arguments)
        return replace(cells, rna=rna)

    def read_annotations(self) -> dict[str, Array]:
        """Reads every column of the cells' annotations, as text."""
        arguments = self._list_annotation_sources()
        return self._read_origin("Reading the cells", "annotations:read_column_texts", *arguments)

    def find_graph(
        self, key: str, ids: Array, other_file: Path | None = None
    ) -> NeighbourGraph | None:
        """Reads a neighbour graph from obsp, or from wherever an embedding could be.

        Gives None if the key names no graph.
        """
        if key in self.in_memory:
            from .graphs import read_in_memory_graph

            return read_in_memory_graph(self.in_memory[key], len(ids), "The graph")
        return self._read_by_key("graphs:find_graph", key, ids, other_file)

    def read_embedding(self, key: str, ids: Array, other_file: Path | None = None) -> Array:
        """Reads an array in memory, or an obsm table of the data or of another file."""
        if self.find_graph(key, ids, other_file):
            raise StudyError(f"{key!r} {ONLY_NEIGHBOURS}")

        if key in self.in_memory:
            from .embeddings import read_in_memory_table, require_only_dimensions

            subject = f"The embedding {key!r}"
            table = read_in_memory_table(self.in_memory[key], ids, subject)
            require_only_dimensions(table.names, subject)
            return table.values
        return self._read_by_key("embeddings:read_obsm", key, ids, other_file)

    def read_embedding_file(self, reader: str, *arguments: Any) -> Any:
        """Runs a function of this folder on a file beside the data.

        Its result is cached even where the cells themselves are in memory.
        """
        return self.runner.run("Reading embeddings", run_reader, reader, *arguments)

    def read_umap(self, ids: Array) -> Array:
        """Reads the data's own UMAP as (cells, 2), or gives no rows if it has none."""
        arguments = self.origin, self.keys.rna_key, ids
        return self._read_origin("Reading embeddings", "embeddings:read_stored_umap", *arguments)

    def read_head(self, key: str, ids: Array) -> Table:
        """Reads the predictions of a model's head, on whatever scale they were given."""
        if key in self.in_memory:
            from .embeddings import read_in_memory_table

            return read_in_memory_table(self.in_memory[key], ids, "The predictions")

        arguments = self.origin, key, self.keys.rna_key, ids
        return self._read_origin("Reading predictions", "predictions:read_predictions", *arguments)

    def _read_origin(self, label: str, reader: str, *arguments: Any) -> Any:
        return self.origin_runner.run(label, run_reader, reader, *arguments)

    def _read_by_key(self, reader: str, key: str, ids: Array, other_file: Path | None) -> Any:
        """Reads an embedding or a graph from the `other_file` if any, or else from the data."""
        if other_file:
            rna_key = None  # the study's key describes only its own data
            return self.read_embedding_file(reader, DataFile(other_file), key, rna_key, ids)

        arguments = self.origin, key, self.keys.rna_key, ids
        return self._read_origin("Reading embeddings", reader, *arguments)

    def _list_annotation_sources(self) -> tuple[Any, ...]:
        """Lists the arguments that say where and how to read the annotations and targets."""
        keys = self.keys
        panel_file = self._find_file(keys.proteins_path) if keys.proteins_path else None
        obs_file = self._find_file(keys.obs_path) if keys.obs_path else None

        # In the cache's key a file counts by its content, so moving it must change no argument.
        no_paths = {"path": "", "proteins_path": None, "obs_path": None, "sha256": None}
        keys_without_paths = keys.model_copy(update=no_paths)
        return self.origin, panel_file, obs_file, keys_without_paths, self.asked_targets

    def _find_file(self, path: str, sha256: str | None = None) -> DataFile:
        return DataFile(find_local_file(self.folder, path, sha256))


def run_reader(name: str, *arguments: Any) -> Any:
    """Imports and calls a function of this folder, which is named as "module:function".

    Each DataFile among the arguments is replaced by the path at which it can be read. An error then
    names the user's file and not our unpacked copy, and a file that changes meanwhile is an error.
    """
    function = pkgutil.resolve_name(f"{__package__}.{name}")
    files = [argument for argument in arguments if isinstance(argument, DataFile)]
    with guard_reading(files):
        result = function(*map(open_source, arguments))

    if isinstance(result, Iterator):
        return _yield_while_reading(result, files)
    return result


def open_source(source: Any) -> Any:
    """Gives the path at which a DataFile can be read. Anything else is given back as it is."""
    return source.unpack() if isinstance(source, DataFile) else source


def _yield_while_reading(pieces: Iterator[Any], files: list[DataFile]) -> Iterator[Any]:
    """Guards the files for a generator, which reads them only after its call has returned."""
    with guard_reading(files):
        yield from pieces
