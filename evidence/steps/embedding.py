"""Running a model: its description, its precision, and shards of cells joined into one array a depth."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...probes.arrays import Array, blocks, unit_rows
from ...study.errors import StudyError
from ...study.genes import Genes
from ..fingerprints import File, digest
from ..jobs import resident
from .shared import Result, Values, count_rows

SHARD = 128
CHECKED_CELLS = 24


@dataclass(frozen=True)
class Encoding:
    """All that decides an embedding."""

    kind: str
    files: dict[str, File]
    rna: Result
    top: int
    precision: str = "fp32"
    random_seed: int | None = None

    def encoder(self) -> Any:
        from ...encoders.loading import load_encoder

        paths = {role: file.path for role, file in self.files.items()}
        genes = Genes(self.rna["symbols"].tolist(), self.rna["ids"].tolist())
        return resident(
            digest(self),
            lambda: load_encoder(self.kind, paths, genes, self.top, self.precision, self.random_seed),
        )

    def embed(self, rows: Array) -> dict[str, Array]:
        """By depth, with z after the model's own."""
        found = self.encoder().embed(count_rows(self.rna, rows))
        depths = {str(depth): np.asarray(values, np.float32) for depth, values in found.items()}
        if not depths or any(values.ndim != 2 or len(values) != len(rows) for values in depths.values()):
            shapes = {depth: values.shape for depth, values in depths.items()}
            raise StudyError(
                f"embed() must give (cells, width) for each depth; for {len(rows)} cells it gave {shapes}."
            )
        last = depths.pop("z", None)
        return depths | {"z": unit_rows(list(depths.values())[-1]) if last is None else last}


def describe(encoding: Encoding) -> Values:
    """The depths, and how many genes that the model knows each cell has."""
    from ...encoders.protocol import HasTokens

    encoder, rna = encoding.encoder(), encoding.rna
    known = encoder.ranker.genes >= 0 if encoding.kind != "python" else np.ones(len(rna["symbols"]), bool)
    genes, totals = [], np.zeros(len(known))
    for rows in blocks(np.arange(len(rna["indptr"]) - 1)):
        counts = count_rows(rna, rows)
        genes.append((counts > 0) @ known.astype(np.int32))
        totals += counts.sum(0, dtype=np.float64)
    genes = np.concatenate(genes)
    if not genes.any():
        raise StudyError("No cell has a count of any gene that the model knows. Check the gene names.")
    shortest = np.argsort(np.where(genes > 0, genes, genes.max() + 1), kind="stable")[:2]
    return {
        "depths": list(encoding.embed(shortest)),
        "genes": genes,
        "has_tokens": isinstance(encoder, HasTokens),
        "matched": f"{known.sum():,} of {len(known):,} genes ({known.mean():.0%}), "
        f"with {totals[known].sum() / totals.sum():.0%} of the counts",
    }


def _sample(description: Result, count: int) -> Array:
    """Cells from the shortest to the longest."""
    rows = np.argsort(description["genes"], kind="stable")[np.sum(description["genes"] == 0) :]
    return np.unique(rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)])


def choose_precision(encoding: Encoding, description: Result, hardware: object) -> Values:
    from ...encoders.precision import TOLERANCE, relative_error
    from ...probes.hardware import device, half_precisions

    offered, rows, notes = half_precisions(device()), _sample(description, CHECKED_CELLS), []
    exact = encoding.embed(rows) if offered else {}
    for precision in offered:
        try:
            error = relative_error(replace(encoding, precision=precision).embed(rows), exact)
        except StudyError:  # it overflowed
            error = np.inf
        notes.append(f"the error of {precision} is {error:.2%} of the spread between cells")
        if error < TOLERANCE:
            return {"precision": precision, "why": notes[-1]}
    return {"precision": "fp32", "why": "; ".join(notes) or "this hardware has no 16-bit products"}


def time_encoder(encoding: Encoding, description: Result, hardware: object) -> Values:
    rows = _sample(description, 6)
    encoding.encoder()
    start = time.perf_counter()
    encoding.embed(rows)
    return {"seconds_a_cell": (time.perf_counter() - start) / len(rows)}


def shard(encoding: Encoding, start: int) -> Values:
    return encoding.embed(np.arange(start, min(start + SHARD, len(encoding.rna["indptr"]) - 1)))


def join(shards: list[Result], depth: str) -> Iterator[Values]:
    for part in shards:
        yield {"values": part[depth]}
