"""The user's data, read once into the cache. The readers load pandas and anndata, so each is imported when it runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..probes.arrays import Array
from ..study.schema import AskedTargets, Data, Split
from .cells import Dataset, Predictions, Rna, Targets


def dataset(
    source: Any,
    proteins_path: Path | None,
    obs_path: Path | None,
    data: Data,
    split: Split,
    seed: int,
    method: str,
    asked: AskedTargets,
) -> Dataset:
    from .reading import read_dataset

    return read_dataset(source, proteins_path, obs_path, data, split, seed, method, asked)


def annotations(
    source: Any, proteins_path: Path | None, obs_path: Path | None, data: Data, asked: AskedTargets
) -> dict[str, Array]:
    from .annotations import read_annotated

    return dict(read_annotated(source, proteins_path, obs_path, data, asked).columns)


def rna(source: Any, rna_key: str | None, matrix: str | None) -> Iterator[Rna]:
    from .rna import read_rna

    return read_rna(source, rna_key, matrix)


def obsm(source: Any, key: str, rna_key: str | None, ids: Array) -> Iterator[Array]:
    from .embeddings import read_obsm

    return read_obsm(source, key, rna_key, ids)


def predictions(
    source: Any,
    key: str,
    rna_key: str | None,
    ids: Array,
    renamed: dict[str, str],
    scale: str,
    targets: Targets,
    chosen: Array,
) -> Predictions:
    from .predictions import read_predictions

    return read_predictions(source, key, rna_key, ids, renamed, scale, targets, chosen)


def model_predictions(
    values: Array, names: list[str], scale: str, targets: Targets, chosen: Array, checks_scale: bool
) -> Predictions:
    from .predictions import on_measured_scale

    return on_measured_scale(values, names, scale, targets, chosen, "the model's predictions", checks_scale)
