"""The user's data, as the steps that are cached. Each imports pandas and anndata only when it runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..probes.arrays import Array
from ..study.schema import AskedTargets, Data, Split
from .cells import Cells, Predictions, Rna, Table, Targets


def cells(
    source: Any,
    proteins_path: Path | None,
    obs_path: Path | None,
    data: Data,
    asked: AskedTargets,
    split: Split,
    seed: int,
    method: str,
) -> Cells:
    from .annotated_cells import read_cells

    return read_cells(source, proteins_path, obs_path, data, asked, split, seed, method)


def annotations(
    source: Any, proteins_path: Path | None, obs_path: Path | None, data: Data, asked: AskedTargets
) -> dict[str, Array]:
    from .annotations import read_annotated

    return dict(read_annotated(source, proteins_path, obs_path, data, asked).columns)


def rna(source: Any, rna_key: str | None, matrix: str | None, batches: Array) -> Iterator[Rna]:
    from .rna import read_rna

    return read_rna(source, rna_key, matrix, batches)


def obsm(source: Any, key: str, rna_key: str | None, ids: Array) -> Iterator[Array]:
    from .embeddings import read_obsm

    return read_obsm(source, key, rna_key, ids)


def umap(source: Any, rna_key: str | None, ids: Array) -> Array:
    from .embeddings import stored_umap

    return stored_umap(source, rna_key, ids)


def predictions(source: Any, key: str, rna_key: str | None, ids: Array) -> Table:
    from .predictions import read_predictions

    return read_predictions(source, key, rna_key, ids)


def scaled_predictions(
    values: Array, names: list[str], scale: str, targets: Targets, chosen: Array, where: str, checks_scale: bool
) -> Predictions:
    from .predictions import on_measured_scale

    return on_measured_scale(values, names, scale, targets, chosen, where, checks_scale)
