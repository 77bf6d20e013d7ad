"""Running a model: its description, its precision, and shards of cells joined by depth."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..engine import resident
from ..engine.files import reading
from ..engine.fingerprints import digest
from ..engine.runner import Call, holds_model
from ..probes.arrays import Array, blocks, mark_usual_rows, unit_rows
from ..reading.cells import Counts
from ..study.errors import StudyError
from .gene_ranks import Ranker
from .model import ModelInputs, Outputs, Precision
from .protocol import Encoder, HasHead, HasTokens, KnowsGenes

TOLERANCE = 0.02

SHARD = 128
CHECKED_CELLS = 24
WITNESS_CELLS = 8
ByDepth = dict[str, Array]


def relative_error(low: Mapping[str, Array], exact: Mapping[str, Array]) -> float:
    """At the worst depth: the error, net of a constant offset, over the spread between cells."""
    errors = [
        (low[depth] - values).var(0).sum() / max(values.var(0).sum(), 1e-30)
        for depth, values in exact.items()
    ]
    return float(np.sqrt(np.max(errors)))


@dataclass(frozen=True)
class Variant:
    """How a model is run. With a `random_seed`, its weights are drawn afresh."""

    precision: str = "fp32"
    random_seed: int | None = None


class Recipe:
    """All that an encoder is loaded from. It is the argument of a cached function, where the encoder could not be."""

    def __init__(self, model: Any, inputs: ModelInputs, precision: str) -> None:
        self.model, self.files, self.genes = (
            model.essentials(),
            inputs.files,
            inputs.cells.rna.genes,
        )
        self.variant, self.run_key = Variant(precision, inputs.random_seed), inputs.run_key

    def __getstate__(self) -> dict[str, Any]:
        # Another machine derives the key from its own source.
        return {name: value for name, value in vars(self).items() if name != "key"}

    @cached_property
    def key(self) -> str:
        return digest([self.model, self.files, self.genes, self.variant, self.run_key])

    def load(self, precision: str | None = None) -> Encoder:
        paths = {role: file.path for role, file in self.files.items()}
        return self.model.load(
            paths, self.genes, replace(self.variant, precision=precision or self.variant.precision)
        )


@holds_model
def with_encoder(recipe: Recipe, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function with the encoder first. That is loaded once for all the calls of a parallel map."""
    with reading(list(recipe.files.values())):
        return function(resident.load_once(recipe.key, recipe.load), *arguments)


@dataclass(frozen=True)
class Description:
    """`genes_a_cell` counts only those that the model knows; `known` says in words how many those are."""

    depths: list[str]
    constant_depths: list[str]
    genes_a_cell: Array
    has_tokens: bool
    has_head: bool
    vocabulary: Array | None  # for each gene, whether it is a token; None unless we tokenise
    known: str

    def sample(self, count: int) -> Array:
        """Cells from the shortest to the longest."""
        return _spread_by_length(self.genes_a_cell, count)


def embed_rows(encoder: Encoder, counts: Counts, rows: Array) -> ByDepth:
    """With z after the model's own depths."""
    found = encoder.embed(counts.rows(rows))
    depths = {str(depth): np.asarray(values, np.float32) for depth, values in found.items()}
    if not depths or any(
        values.ndim != 2 or len(values) != len(rows) for values in depths.values()
    ):
        shapes = {depth: values.shape for depth, values in depths.items()}
        raise StudyError(
            f"embed() must give (cells, width) for each depth; for {len(rows)} cells it gave {shapes}."
        )
    last = depths.pop("z", None)
    return depths | {"z": unit_rows(list(depths.values())[-1]) if last is None else last}


def probe_outputs(encoder: Encoder, counts: Counts) -> ByDepth:
    """What the model makes of a few fixed cells, from the shortest to the longest."""
    rows = _spread_by_length(counts.genes_a_cell, WITNESS_CELLS)
    forth, back = embed_rows(encoder, counts, rows), embed_rows(encoder, counts, rows[::-1])
    for depth, values in forth.items():
        # A model that samples differs between two calls, but least in the rows of one cell.
        if np.abs(values - back[depth]).sum() < 0.5 * np.abs(values - back[depth][::-1]).sum():
            raise StudyError(
                "embed() gives its rows in another order than the cells that it is given. If it sorts the cells, "
                "put the rows back before returning them."
            )
    return forth | (
        {"head": _predict(encoder, counts, rows)[1]} if isinstance(encoder, HasHead) else {}
    )


def _spread_by_length(genes_a_cell: Array, count: int) -> Array:
    rows = np.argsort(genes_a_cell, kind="stable")[np.sum(genes_a_cell == 0) :]
    return np.unique(rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)])


def describe(encoder: Encoder, counts: Counts) -> Description:
    known = encoder.known_genes if isinstance(encoder, KnowsGenes) else np.ones(counts.width, bool)
    by_block, totals = [], np.zeros(len(known))
    for rows in blocks(np.arange(len(counts))):
        block = counts.rows(rows)
        by_block.append((block > 0) @ known.astype(np.int32))
        totals += block.sum(0, dtype=np.float64)
    genes = np.concatenate(by_block)
    if not genes.any():
        raise StudyError(
            "No cell has a count of any gene that the model knows. Check the gene names."
        )
    some = embed_rows(encoder, counts, _spread_by_length(genes, WITNESS_CELLS))
    share = totals[known].sum() / totals.sum()
    words = f"{known.sum():,} of {len(known):,} genes ({known.mean():.0%}), with {share:.0%} of the counts"
    return Description(
        list(some),
        [depth for depth, values in some.items() if mark_usual_rows(values).all()],
        genes,
        isinstance(encoder, HasTokens),
        isinstance(encoder, HasHead),
        known if _ranker_of(encoder) else None,
        words,
    )


def _ranker_of(encoder: Encoder) -> Ranker | None:
    ranker = getattr(encoder, "ranker", None)
    return ranker if isinstance(ranker, Ranker) else None


def tokenise_cells(encoder: Encoder, counts: Counts) -> Iterator[Counts]:
    ranker, stored = _ranker_of(encoder), 0
    assert ranker
    for rows in blocks(np.arange(len(counts))):
        block = ranker.received(counts.rows(rows))
        yield Counts.from_block(block, stored)
        stored += block.nnz


def choose_precision(
    exact: Encoder,
    recipe: Recipe,
    counts: Counts,
    description: Description,
    hardware: object,
) -> Precision:
    from ..probes.hardware import device, half_precisions

    offered, rows, notes = half_precisions(device()), description.sample(CHECKED_CELLS), []
    reference = embed_rows(exact, counts, rows) if offered else {}
    for precision in offered:
        try:
            rounded = recipe.load(precision)
            error = relative_error(embed_rows(rounded, counts, rows), reference)
        except StudyError:  # it overflowed
            error = np.inf
        notes.append(f"the error of {precision} is {error:.2%} of the spread between cells")
        if error < TOLERANCE:
            return Precision(precision, notes[-1])
    return Precision("fp32", "; ".join(notes) or "this hardware has no 16-bit products")


def time_one_cell(
    encoder: Encoder, counts: Counts, description: Description, hardware: object
) -> float:
    rows, start = description.sample(6), time.perf_counter()
    embed_rows(encoder, counts, rows)
    return (time.perf_counter() - start) / len(rows)


def embed_shard(encoder: Encoder, counts: Counts, start: int) -> ByDepth:
    return embed_rows(encoder, counts, np.arange(start, min(start + SHARD, len(counts))))


def join_depth(shards: Sequence[Call[ByDepth]], depth: str) -> Iterator[Array]:
    """It is given the shards' calls, and reads one at a time, as all their results would not fit in memory."""
    for shard in shards:
        yield shard.result[depth]


def _predict(encoder: HasHead, counts: Counts, rows: Array) -> tuple[list[str], Array]:
    found = encoder.predict(counts.rows(rows))
    if not hasattr(found, "keys") or any(np.shape(found[name]) != (len(rows),) for name in found):
        raise StudyError(
            "predict() must give a DataFrame or a dict, with a value for each cell under each protein."
        )
    return list(map(str, found)), np.stack(
        [np.asarray(found[name], np.float32) for name in found], 1
    )


def predict_shard(encoder: Encoder, counts: Counts, start: int) -> Outputs:
    assert isinstance(encoder, HasHead)
    return Outputs(
        {}, "", *_predict(encoder, counts, np.arange(start, min(start + SHARD, len(counts))))
    )


def join_predictions(shards: Sequence[Call[Outputs]]) -> Iterator[Outputs]:
    for shard in shards:
        yield shard.result
