"""Running a model: its description, its precision, and shards of cells joined into one array a depth."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..probes.arrays import Array, are_one_row, blocks, unit_rows
from ..reading.cells import Counts
from ..reading.genes import Genes
from ..study.errors import StudyError
from .adapter import EncodingModel, Files, Variant
from .fitted import Outputs
from .protocol import Encoder, HasHead, HasTokens, KnowsGenes
from .ranking import Ranker

SHARD = 128
CHECKED_CELLS = 24
WITNESS_CELLS = 8
ByDepth = dict[str, Array]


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


@dataclass(frozen=True)
class Precision:
    format: str
    why: str


def load(model: EncodingModel, files: Files, genes: Genes, variant: Variant, behaviour: str | None) -> Encoder:
    """`behaviour` is here only to be in the key."""
    return model.load(files, genes, variant)


def embed(encoder: Encoder, counts: Counts, rows: Array) -> ByDepth:
    """With z after the model's own depths."""
    found = encoder.embed(counts.rows(rows))
    depths = {str(depth): np.asarray(values, np.float32) for depth, values in found.items()}
    if not depths or any(values.ndim != 2 or len(values) != len(rows) for values in depths.values()):
        shapes = {depth: values.shape for depth, values in depths.items()}
        raise StudyError(f"embed() must give (cells, width) for each depth; for {len(rows)} cells it gave {shapes}.")
    last = depths.pop("z", None)
    return depths | {"z": unit_rows(list(depths.values())[-1]) if last is None else last}


def behaviour(encoder: Encoder, counts: Counts) -> ByDepth:
    """What the model makes of a few fixed cells, from the shortest to the longest."""
    rows = _spread_by_length(counts.genes_a_cell, WITNESS_CELLS)
    forth, back = embed(encoder, counts, rows), embed(encoder, counts, rows[::-1])
    for depth, values in forth.items():
        # A model that samples differs between two calls, but least in the rows of one cell.
        if np.abs(values - back[depth]).sum() < 0.5 * np.abs(values - back[depth][::-1]).sum():
            raise StudyError(
                "embed() gives its rows in another order than the cells that it is given. If it sorts the cells, "
                "put the rows back before returning them."
            )
    return forth | ({"head": _predict(encoder, counts, rows)[1]} if isinstance(encoder, HasHead) else {})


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
        raise StudyError("No cell has a count of any gene that the model knows. Check the gene names.")
    some = embed(encoder, counts, _spread_by_length(genes, WITNESS_CELLS))
    share = totals[known].sum() / totals.sum()
    words = f"{known.sum():,} of {len(known):,} genes ({known.mean():.0%}), with {share:.0%} of the counts"
    return Description(
        list(some),
        [depth for depth, values in some.items() if are_one_row(values).all()],
        genes,
        isinstance(encoder, HasTokens),
        isinstance(encoder, HasHead),
        known if _ranker_of(encoder) else None,
        words,
    )


def _ranker_of(encoder: Encoder) -> Ranker | None:
    ranker = getattr(encoder, "ranker", None)
    return ranker if isinstance(ranker, Ranker) else None


def tokens(encoder: Encoder, counts: Counts) -> Iterator[Counts]:
    ranker, stored = _ranker_of(encoder), 0
    assert ranker
    for rows in blocks(np.arange(len(counts))):
        block = ranker.received(counts.rows(rows))
        yield Counts.of(block, stored)
        stored += block.nnz


def choose_precision(
    exact: Encoder,
    model: EncodingModel,
    files: Files,
    genes: Genes,
    random_seed: int | None,
    counts: Counts,
    description: Description,
    hardware: object,
) -> Precision:
    from ..probes.hardware import device, half_precisions
    from .precision import TOLERANCE, relative_error

    offered, rows, notes = half_precisions(device()), description.sample(CHECKED_CELLS), []
    reference = embed(exact, counts, rows) if offered else {}
    for precision in offered:
        try:
            rounded = model.load(files, genes, Variant(precision, random_seed))
            error = relative_error(embed(rounded, counts, rows), reference)
        except StudyError:  # it overflowed
            error = np.inf
        notes.append(f"the error of {precision} is {error:.2%} of the spread between cells")
        if error < TOLERANCE:
            return Precision(precision, notes[-1])
    return Precision("fp32", "; ".join(notes) or "this hardware has no 16-bit products")


def seconds_a_cell(encoder: Encoder, counts: Counts, description: Description, hardware: object) -> float:
    rows, start = description.sample(6), time.perf_counter()
    embed(encoder, counts, rows)
    return (time.perf_counter() - start) / len(rows)


def shard(encoder: Encoder, counts: Counts, start: int) -> ByDepth:
    return embed(encoder, counts, np.arange(start, min(start + SHARD, len(counts))))


def join(shards: Sequence[ByDepth], depth: str) -> Iterator[Array]:
    for part in shards:
        yield part[depth]


def _predict(encoder: HasHead, counts: Counts, rows: Array) -> tuple[list[str], Array]:
    found = encoder.predict(counts.rows(rows))
    if not hasattr(found, "keys") or any(np.shape(found[name]) != (len(rows),) for name in found):
        raise StudyError("predict() must give a DataFrame or a dict, with a value for each cell under each protein.")
    return list(map(str, found)), np.stack([np.asarray(found[name], np.float32) for name in found], 1)


def predict_shard(encoder: Encoder, counts: Counts, start: int) -> Outputs:
    assert isinstance(encoder, HasHead)
    return Outputs({}, "", *_predict(encoder, counts, np.arange(start, min(start + SHARD, len(counts)))))


def join_predictions(shards: Sequence[Outputs]) -> Iterator[Outputs]:
    yield from shards
