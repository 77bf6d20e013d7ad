"""The first step of the pipeline: a study's files, or its AnnData, as cells."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..engine.steps import cached, uncached
from ..probes.arrays import Array, codes_of
from ..study.schema import Study
from . import jobs
from .cells import Cells, Table
from .downloads import local_file
from .unpacking import DataFile


def read(study: Study) -> Cells:
    keys, source = study.data, source_of(study)
    cells = _step(study, "Reading the cells", jobs.cells, *_tables(study), study.split, study.seed, study.method)
    batches = codes_of(cells.donors, cells.batches)
    rna = _step(study, "Reading the RNA", jobs.rna, source, keys.rna_key, keys.counts, batches)
    return replace(cells, rna=rna)


def read_annotations(study: Study) -> dict[str, Array]:
    """Every column of them, as text."""
    return _step(study, "Reading the cells", jobs.annotations, *_tables(study))


def read_embedding(study: Study, key: str, ids: Array, other_file: Path | None = None) -> Array:
    """An array that the call was given, or an obsm table of the data or of another file."""
    if key in study.in_memory:
        from .embeddings import require_dimensions

        table = _given(study, key, ids, f"The embedding {key!r}")
        require_dimensions(table.names, f"The embedding {key!r}")
        return table.values
    if other_file:
        return cached("Reading embeddings", jobs.obsm, DataFile(other_file).later, key, None, ids)
    return _step(study, "Reading embeddings", jobs.obsm, source_of(study), key, study.data.rna_key, ids)


def read_umap(study: Study, ids: Array) -> Array:
    return _step(study, "Reading embeddings", jobs.umap, source_of(study), study.data.rna_key, ids)


def read_head(study: Study, key: str, ids: Array) -> Table:
    """A head's predictions as they were given."""
    if key in study.in_memory:
        return _given(study, key, ids, "The predictions")
    return _step(study, "Reading predictions", jobs.predictions, source_of(study), key, study.data.rna_key, ids)


def source_of(study: Study) -> Any:
    """The cells in memory, or their file."""
    if is_in_memory(study):
        return study.in_memory[study.data.path]
    return _file(study, study.data.path, study.data.sha256)


def is_in_memory(study: Study) -> bool:
    return study.data.path in study.in_memory


def _step(study: Study, label: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Cells in memory are read more quickly than they could be looked up."""
    step = uncached if is_in_memory(study) else cached
    return step(label, function, *arguments)


def _tables(study: Study) -> tuple[Any, ...]:
    """Where the annotations and antibodies are, and how to read them. Files count by content, so their paths go."""
    keys = study.data
    panel_file = _file(study, keys.proteins_path) if keys.proteins_path else None
    obs_file = _file(study, keys.obs_path) if keys.obs_path else None
    placeless = keys.model_copy(update={"path": "", "proteins_path": None, "obs_path": None, "sha256": None})
    return source_of(study), panel_file, obs_file, placeless, study.asked_targets()


def _file(study: Study, path: str, sha256: str | None = None) -> DataFile:
    return DataFile(local_file(study, path, sha256))


def _given(study: Study, key: str, ids: Array, what: str) -> Table:
    from .given import read_given  # which loads pandas

    return read_given(study.in_memory[key], ids, what)
