"""The user's files, read once into the cache."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...probes.arrays import Array, blocks
from ...study.downloads import unpack
from ...study.errors import StudyError, listed
from .. import cache
from ..fingerprints import File
from .shared import Result, Values


def readable(file: File) -> Path:
    if file.path.suffix != ".gz":
        return file.path
    with cache.lock(file.key, 3600), cache.writing():
        if not (unpacked := cache.folder("downloads") / f"{file.key}-{file.path.stem}").exists():
            with tempfile.TemporaryDirectory(dir=cache.folder("unfinished")) as aside:
                unpack(file.path, Path(aside) / "data", file.path.parent == unpacked.parent)
                (Path(aside) / "data").replace(unpacked)
    return unpacked


def rna(data: File, rna_key: str | None, counts: str | None) -> Iterator[Values]:
    from ...study.rna import read_rna

    return read_rna(readable(data), rna_key, counts)


def cells(files: list[File | None], *question: Any) -> Values:
    from ...study.cells import read_cells

    return read_cells([file and readable(file) for file in files], *question)


def embedding(file: File, key: str | None, rna_key: str | None, cells: Result, ids: File | None) -> Iterator[Values]:
    from ...study.outputs import read_embedding

    for block in read_embedding(readable(file), key, rna_key, cells["ids"], ids and ids.path):
        yield {"values": block}


def predictions(data: File, key: str, rna_key: str | None, is_counts: bool, cells: Result) -> Values:
    from ...study.outputs import read_predictions

    return read_predictions(readable(data), key, rna_key, is_counts, cells)


def check_embedding(name: str, features: Result, rows: Array, cells: Result) -> Values:
    """A broken embedding would read as a loss in the representation."""
    values = features["values"]
    broken = np.concatenate([part[~np.isfinite(values[part]).all(1)] for part in blocks(rows)])
    if len(broken):
        raise StudyError(
            f"The embedding {name!r} is missing, NaN or infinite for {len(broken):,} cells, such as "
            f"{listed(cells['ids'][broken[:3]])}. Embed every cell under its own id, or take those out of the data."
        )
    sample = values[rows[:: len(rows) // 2000 + 1]]
    usual = np.median(sample, 0)
    if np.mean(np.abs(sample - usual).max(1) <= 1e-6 * np.abs(usual).max()) > 0.5:
        raise StudyError(f"The embedding {name!r} has collapsed: most cells have one row. Check how it was saved.")
    return {"width": values.shape[1]}
