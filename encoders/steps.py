"""The cached steps that run an encoder: describing it, choosing its precision, and embedding.

`encoding.py` plans these steps. A loaded encoder cannot be part of a cache key, nor be sent to
another machine, so each call is given a `Recipe` for loading it. `call_with_encoder` then loads the
encoder, and passes it to the step as the first argument.

A *depth* is a layer of the model, and a *shard* is a run of consecutive cells that one call embeds.
A cell's *length* is its number of genes with a count.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..engine import resident
from ..engine.files import guard_reading
from ..engine.fingerprints import digest
from ..engine.runner import Call, holds_model
from ..probes.arrays import Array, mark_median_rows, normalise_rows, split_into_blocks
from ..reading.cells import Counts
from ..study.errors import StudyError
from .gene_ranks import Ranker
from .model import ModelInputs, Outputs, Precision
from .protocol import Encoder, HasHead, HasTokens, KnowsGenes

CELLS_PER_SHARD = 128  # cells in one cached call
MAX_RELATIVE_ERROR = (
    0.02  # a 16-bit format is used only if its `compute_relative_error` is below this
)

PROBE_CELLS = 8  # embedded to learn a model's depths, and to notice that it has changed
PRECISION_CELLS = 24  # embedded to measure the error of a 16-bit format
TIMED_CELLS = 6  # embedded to estimate the time of a run

SMALLEST_VARIANCE = 1e-30  # keeps a depth that is the same in every cell from dividing by 0

ByDepth = dict[str, Array]


@dataclass(frozen=True)
class Variant:
    """How a model is run. With a `random_seed`, random weights replace its trained ones."""

    precision: str = "fp32"
    random_seed: int | None = None


@dataclass(frozen=True)
class EncoderDescription:
    """What is known of an encoder, on the study's data, before all the cells are embedded."""

    depths: list[str]
    constant_depths: list[str]  # those that were the same in each of a few cells
    known_genes_per_cell: Array  # each cell's length, counting only the genes that the model knows
    has_tokens: bool
    has_head: bool
    vocabulary: Array | None  # for each gene, whether it is a token; None unless we tokenise
    known_genes_note: str  # how many of the data's genes the model knows, in words


class Recipe:
    """All that an encoder is loaded from. It stands for the encoder in a cached call."""

    def __init__(self, model: Any, inputs: ModelInputs, precision: str) -> None:
        self.model = model.copy_for_cache()
        self.files = inputs.files
        self.genes = inputs.cells.rna.genes
        self.variant = Variant(precision, inputs.random_seed)
        self.run_key = inputs.run_key

    def __getstate__(self) -> dict[str, Any]:
        # The key depends on the source code, so another machine must derive it from its own.
        return {name: value for name, value in vars(self).items() if name != "key"}

    @cached_property
    def key(self) -> str:
        """The digest by which the cache knows this recipe."""
        return digest([self.model, self.files, self.genes, self.variant, self.run_key])

    def load(self, precision: str | None = None) -> Encoder:
        """Loads the encoder, in the recipe's own precision unless another is given."""
        paths = {role: file.path for role, file in self.files.items()}
        variant = replace(self.variant, precision=precision or self.variant.precision)
        return self.model.load(paths, self.genes, variant)


@holds_model
def call_with_encoder(recipe: Recipe, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function(encoder, *arguments)` with the recipe's encoder.

    The encoder is loaded only once for all the calls of a parallel map.
    """
    with guard_reading(list(recipe.files.values())):
        encoder = resident.load_once(recipe.key, recipe.load)
        return function(encoder, *arguments)


def describe_encoder(encoder: Encoder, counts: Counts) -> EncoderDescription:
    """Finds which of the data's genes an encoder knows, and embeds a few cells for its depths."""
    if isinstance(encoder, KnowsGenes):
        is_known = encoder.known_genes
    else:
        is_known = np.ones(counts.width, bool)

    lengths, gene_totals = _tally_counts(counts, is_known)
    if not lengths.any():
        raise StudyError(
            "No cell has a count of any gene that the model knows. Check the gene names."
        )

    embeddings = _embed_rows(encoder, counts, _sample_by_length(lengths, PROBE_CELLS))
    constant_depths = [depth for depth in embeddings if mark_median_rows(embeddings[depth]).all()]

    fraction_of_counts = gene_totals[is_known].sum() / gene_totals.sum()
    known_genes_note = (
        f"{is_known.sum():,} of {len(is_known):,} genes ({is_known.mean():.0%}), "
        f"with {fraction_of_counts:.0%} of the counts"
    )
    return EncoderDescription(
        depths=list(embeddings),
        constant_depths=constant_depths,
        known_genes_per_cell=lengths,
        has_tokens=isinstance(encoder, HasTokens),
        has_head=isinstance(encoder, HasHead),
        vocabulary=is_known if _get_ranker(encoder) else None,
        known_genes_note=known_genes_note,
    )


def _tally_counts(counts: Counts, is_known: Array) -> tuple[Array, Array]:
    """Gives each cell's number of known genes, and each gene's total count, in one pass."""
    lengths_by_block = []
    gene_totals = np.zeros(len(is_known))
    for rows in split_into_blocks(np.arange(len(counts))):
        block = counts.read_rows(rows)
        lengths_by_block.append((block > 0) @ is_known.astype(np.int32))
        gene_totals += block.sum(axis=0, dtype=np.float64)
    return np.concatenate(lengths_by_block), gene_totals


def compute_probe_outputs(encoder: Encoder, counts: Counts) -> ByDepth:
    """Gives a model's outputs on a few fixed cells, which range from short to long.

    A change in these shows that the model has changed. The cells are also embedded in reverse, to
    check that the model keeps their order.
    """
    rows = _sample_by_length(counts.genes_per_cell, PROBE_CELLS)
    outputs = _embed_rows(encoder, counts, rows)
    reversed_outputs = _embed_rows(encoder, counts, rows[::-1])
    for depth, embedding in outputs.items():
        _require_order_kept(embedding, reversed_outputs[depth])

    if isinstance(encoder, HasHead):
        _, predictions = _predict_rows(encoder, counts, rows)
        outputs["head"] = predictions
    return outputs


def _require_order_kept(embedding: Array, reversed_embedding: Array) -> None:
    """Stops the run if reversing the cells did not reverse the rows of their embedding.

    The two need not be equal. A model that samples differs between any two calls, but it differs
    least between the rows of one cell.
    """
    distance_if_sorted = np.abs(embedding - reversed_embedding).sum()
    distance_if_kept = np.abs(embedding - reversed_embedding[::-1]).sum()
    if distance_if_sorted < 0.5 * distance_if_kept:
        raise StudyError(
            "embed() gives its rows in another order than the cells that it is given. If it sorts "
            "the cells, put the rows back before returning them."
        )


def tokenise_cells(encoder: Encoder, counts: Counts) -> Iterator[Counts]:
    """Yields which genes reach the model, weighted by their ranks, a block of cells at a time."""
    ranker = _get_ranker(encoder)
    assert ranker

    n_stored = 0
    for rows in split_into_blocks(np.arange(len(counts))):
        block = ranker.compute_rank_weights(counts.read_rows(rows))
        yield Counts.from_block(block, n_stored)
        n_stored += block.nnz


def _get_ranker(encoder: Encoder) -> Ranker | None:
    """Gives the encoder's ranker of genes, which it has only if we tokenise its cells."""
    ranker = getattr(encoder, "ranker", None)
    return ranker if isinstance(ranker, Ranker) else None


def choose_precision(
    fp32_encoder: Encoder,
    recipe: Recipe,
    counts: Counts,
    description: EncoderDescription,
    hardware: object,
) -> Precision:
    """Chooses the first of the device's 16-bit formats that is accurate enough, or else fp32.

    Each format is compared with fp32 on a few of the cells. `hardware` is not read: it is an
    argument so that each kind of machine has its own result in the cache.
    """
    from ..engine.hardware import choose_device, list_half_precisions

    candidates = list_half_precisions(choose_device())
    if not candidates:
        return Precision("fp32", "this hardware has no 16-bit products")

    rows = _sample_by_length(description.known_genes_per_cell, PRECISION_CELLS)
    reference = _embed_rows(fp32_encoder, counts, rows)

    notes = []
    for precision in candidates:
        try:
            encoder = recipe.load(precision)
            error = compute_relative_error(_embed_rows(encoder, counts, rows), reference)
        except StudyError:  # the format overflowed, so the embedding is not finite
            error = np.inf

        note = f"the error of {precision} is {error:.2%} of the spread between cells"
        if error < MAX_RELATIVE_ERROR:
            return Precision(precision, note)
        notes.append(note)
    return Precision("fp32", "; ".join(notes))


def compute_relative_error(rounded: Mapping[str, Array], exact: Mapping[str, Array]) -> float:
    """Gives the error of rounded embeddings as a fraction of the spread between cells.

    It is the square root of the ratio of two total variances, at the depth where that is largest.
    So an offset that is the same in every cell counts as no error.
    """
    variance_ratios = []
    for depth, embedding in exact.items():
        error_variance = (rounded[depth] - embedding).var(axis=0).sum()
        cell_variance = embedding.var(axis=0).sum()
        variance_ratios.append(error_variance / max(cell_variance, SMALLEST_VARIANCE))
    return float(np.sqrt(np.max(variance_ratios)))


def time_one_cell(
    encoder: Encoder, counts: Counts, description: EncoderDescription, hardware: object
) -> float:
    """Measures the mean time, in seconds, that it takes to embed one cell.

    As in `choose_precision`, `hardware` serves only as part of the cache's key.
    """
    rows = _sample_by_length(description.known_genes_per_cell, TIMED_CELLS)
    start = time.perf_counter()
    _embed_rows(encoder, counts, rows)
    return (time.perf_counter() - start) / len(rows)


def embed_shard(encoder: Encoder, counts: Counts, start: int) -> ByDepth:
    """Embeds the shard whose first row is `start`."""
    return _embed_rows(encoder, counts, _list_shard_rows(counts, start))


def join_depth(shards: Sequence[Call[ByDepth]], depth: str) -> Iterator[Array]:
    """Yields each shard's embedding at one depth, for the cache to join into one array.

    It takes the shards' calls and reads one at a time, as all their results would not fit in
    memory.
    """
    for shard in shards:
        yield shard.result[depth]


def predict_shard(encoder: Encoder, counts: Counts, start: int) -> Outputs:
    """Runs the model's head on the shard whose first row is `start`."""
    assert isinstance(encoder, HasHead)
    proteins, predictions = _predict_rows(encoder, counts, _list_shard_rows(counts, start))
    return Outputs(depths={}, proteins=proteins, predicted=predictions)


def join_predictions(shards: Sequence[Call[Outputs]]) -> Iterator[Outputs]:
    """Yields each shard's predictions, for the cache to join into one array."""
    for shard in shards:
        yield shard.result


def _list_shard_rows(counts: Counts, start: int) -> Array:
    return np.arange(start, min(start + CELLS_PER_SHARD, len(counts)))


def _sample_by_length(lengths: Array, n_cells: int) -> Array:
    """Gives the rows of up to `n_cells` cells, at evenly spaced quantiles of the cells' lengths.

    Empty cells are passed over, and the rows are in rising order.
    """
    n_empty = np.sum(lengths == 0)
    shortest_first = np.argsort(lengths, kind="stable")[n_empty:]
    midpoints = (np.arange(n_cells) + 0.5) * len(shortest_first) / n_cells
    return np.unique(shortest_first[midpoints.astype(int)])


def _embed_rows(encoder: Encoder, counts: Counts, rows: Array) -> ByDepth:
    """Embeds some cells, checks the shapes, and puts the final embedding z after the other depths.

    Unless the model gives its own z, that is its last depth with each row scaled to unit length.
    """
    outputs = encoder.embed(counts.read_rows(rows))
    embeddings = {str(depth): np.asarray(values, np.float32) for depth, values in outputs.items()}

    shapes = {depth: values.shape for depth, values in embeddings.items()}
    if not shapes or any(len(shape) != 2 or shape[0] != len(rows) for shape in shapes.values()):
        raise StudyError(
            f"embed() must give (cells, width) for each depth; for {len(rows)} cells it gave "
            f"{shapes}."
        )

    z = embeddings.pop("z", None)
    if z is None:
        deepest = list(embeddings.values())[-1]
        z = normalise_rows(deepest)
    return embeddings | {"z": z}


def _predict_rows(encoder: HasHead, counts: Counts, rows: Array) -> tuple[list[str], Array]:
    """Gives the names of the proteins that a head predicts, and its (cells, proteins) values."""
    table = encoder.predict(counts.read_rows(rows))
    if not hasattr(table, "keys") or any(np.shape(table[name]) != (len(rows),) for name in table):
        raise StudyError(
            "predict() must give a DataFrame or a dict, with a value for each cell under each "
            "protein."
        )

    names = [str(name) for name in table]
    columns = [np.asarray(table[name], np.float32) for name in table]
    return names, np.stack(columns, axis=1)
