"""Batching and pooling, for every model that reads a cell as tokens.

A cell's genes are ranked and turned into tokens, and cells of similar length are batched. A batch
is never padded: its cells are laid end to end, so a layer's *states* are one array of (all the
batch's tokens, width). *Pooling*, the mean over each cell's tokens, is then a matrix product.

Layer 0 stands for the input to the first layer, and its depth is called "in".
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...engine.hardware import choose_device, empty_cache, restrict_attention_kernels
from ...probes.arrays import Array
from ...study.errors import StudyError
from ..gene_ranks import Ranker
from .stack import Layers

# The tokens in one batch, by type of device. A CPU is quickest when a batch about fits its cache,
# and a GPU needs far more to be kept busy.
TOKENS_AT_ONCE = {"cpu": 1024, "mps": 8192}
DEFAULT_TOKENS_AT_ONCE = 32_768

# The order of a cell's summaries at one depth. One for each marker gene starts at FIRST_MARKER.
PLAIN_MEAN = 0
ATTENTION_MEAN = 1
FIRST_MARKER = 2


@dataclass(frozen=True)
class TokenisedCell:
    """A cell as a model reads it. Each array has an entry for each token."""

    tokens: Array  # their ids
    genes: Array  # the ranker's number of the token's gene, or -1 for a special token
    is_pooled: Array  # whether the token counts in the cell's mean


# From each cell's genes, in the order of their ranks, to its tokens.
Tokenise = Callable[[list[Array]], list[TokenisedCell]]
# From a batch of cells to an array whose first axis is those cells.
PoolBatch = Callable[[list[TokenisedCell]], Array]


def use_genes_as_tokens(rankings: list[Array]) -> list[TokenisedCell]:
    """Tokenises for a model that has one token for each gene, and no special tokens."""
    return [
        TokenisedCell(tokens=genes, genes=genes, is_pooled=np.ones(len(genes), bool))
        for genes in rankings
    ]


@dataclass(frozen=True)
class TokenEncoder:
    """An encoder that ranks a cell's genes, tokenises them, and pools each layer's states."""

    ranker: Ranker
    tokenise: Tokenise
    layers: Layers

    @property
    def known_genes(self) -> Array:
        return self.ranker.genes >= 0

    def embed(self, counts: Any) -> dict[str, Array]:
        """Gives the mean of each cell's tokens, by depth. A cell with no known gene gets NaN."""
        means = self._map_batches(counts, self._pool_means)
        n_depths = means.shape[1]
        depths = ["in", *map(str, range(1, n_depths))]
        return {depth: means[:, layer] for layer, depth in enumerate(depths)}

    def summarise_tokens(
        self, counts: Any, markers: Sequence[Sequence[int]], depths: Sequence[str]
    ) -> dict[str, dict[str, Array]]:
        """Gives the summaries that `protocol.HasTokens` describes.

        "tokens" has the state of each marker gene, which is 0 in a cell that lacks the gene, and
        then a flag for each marker that says whether the cell has it.
        """
        layer_numbers = [0 if depth == "in" else int(depth) for depth in depths]
        # A marker may have several columns, of which the model need not know all.
        marker_genes = np.array([self.ranker.genes[list(columns)].max() for columns in markers])

        pool = partial(self._pool_summaries, marker_genes=marker_genes, layer_numbers=layer_numbers)
        summaries = self._map_batches(counts, pool)
        has_marker = [np.isin(marker_genes, ranking) for ranking in self.ranker(counts)]
        marker_flags = np.array(has_marker, np.float32)

        by_depth = {}
        for position, depth in enumerate(depths):
            at_depth = summaries[:, position]
            marker_states = at_depth[:, FIRST_MARKER:].reshape(len(at_depth), -1)
            by_depth[depth] = {
                "gene_mean": at_depth[:, PLAIN_MEAN],
                "attention": at_depth[:, ATTENTION_MEAN],
                "tokens": np.hstack([marker_states, marker_flags]),
            }
        return by_depth

    def _pool_means(self, cells: list[TokenisedCell]) -> Array:
        """Gives the mean of each cell's tokens at every depth, as (cells, depths, width)."""
        weights = _build_pooling_matrix([cell.is_pooled[None] for cell in cells])
        no_attention_layers = ()
        outputs = self.layers([cell.tokens for cell in cells], no_attention_layers)
        means = [weights @ states for states, _ in outputs]
        return torch.stack(means, dim=1).cpu().numpy()

    def _pool_summaries(
        self, cells: list[TokenisedCell], marker_genes: Array, layer_numbers: list[int]
    ) -> Array:
        """Gives the two means and then each marker's state, as (cells, layers, 2 + markers, width).

        No attention leads to the input, so that is weighted by the first layer's attention.
        """
        masks = [_mark_summary_tokens(cell, marker_genes) for cell in cells]
        weights = _build_pooling_matrix(masks).unflatten(0, (len(cells), -1))

        attention_layers = [max(number, 1) for number in layer_numbers]
        outputs = list(self.layers([cell.tokens for cell in cells], set(attention_layers)))

        summaries = []
        for number, attention_layer in zip(layer_numbers, attention_layers, strict=True):
            states, _ = outputs[number]
            _, attention = outputs[attention_layer]
            assert attention is not None

            attention_weights = weights[:, PLAIN_MEAN] * attention
            weights[:, ATTENTION_MEAN] = functional.normalize(attention_weights, p=1, dim=1)
            summaries.append(weights @ states)
        return torch.stack(summaries, dim=1).cpu().numpy()

    @torch.inference_mode()
    def _map_batches(self, counts: Any, pool: PoolBatch) -> Array:
        """Tokenises the cells, applies `pool` to batches of them, and gives its rows in order."""
        rankings = self.ranker(counts)

        # A cell with no known gene is run with a stand-in, and is set to NaN afterwards. So even
        # a group of cells that are all empty gives a result of the right shape.
        is_empty = np.array([len(ranking) == 0 for ranking in rankings])
        for row in np.flatnonzero(is_empty):
            rankings[row] = self.ranker.genes.max(keepdims=True)
        cells = self.tokenise(rankings)

        by_length = np.argsort([len(cell.tokens) for cell in cells], kind="stable")
        sorted_cells = [cells[row] for row in by_length]
        max_tokens = TOKENS_AT_ONCE.get(choose_device().type, DEFAULT_TOKENS_AT_ONCE)

        batch_results = []
        with restrict_attention_kernels():
            for batch in _split_into_batches(sorted_cells, max_tokens):
                batch_results.append(_pool_within_memory(pool, batch))
                if (
                    choose_device().type == "mps"
                ):  # MPS keeps memory for every shape that it has seen
                    empty_cache()

        results = np.concatenate(batch_results)[np.argsort(by_length)]
        if not np.isfinite(results).all():
            raise StudyError(
                "The model gave values that are not finite. Check its weights; "
                'try precision = "fp32".'
            )
        results[is_empty] = np.nan
        return results


def _split_into_batches(
    cells: list[TokenisedCell], max_tokens: int
) -> Iterator[list[TokenisedCell]]:
    """Yields runs of cells with up to `max_tokens` in all. A longer cell is a batch by itself."""
    batch = []
    n_tokens = 0
    for cell in cells:
        if batch and n_tokens + len(cell.tokens) > max_tokens:
            yield batch
            batch = []
            n_tokens = 0
        batch.append(cell)
        n_tokens += len(cell.tokens)
    yield batch


def _pool_within_memory(pool: PoolBatch, cells: list[TokenisedCell]) -> Array:
    """Applies `pool`, and halves the batch whenever memory runs out. A cell is never cut short."""
    try:
        return pool(cells)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise

    # This is outside the except block, in which the error would keep the failed tensors alive.
    if len(cells) == 1:
        raise StudyError("The GPU has no room for one cell. Free it, or set CELLCLAIMS_DEVICE=cpu.")
    middle = len(cells) // 2
    first_half = _pool_within_memory(pool, cells[:middle])
    second_half = _pool_within_memory(pool, cells[middle:])
    return np.concatenate([first_half, second_half])


def _mark_summary_tokens(cell: TokenisedCell, marker_genes: Array) -> Array:
    """Marks the tokens that each of a cell's summaries averages, as (2 + markers, tokens)."""
    is_marker_token = (cell.genes == marker_genes[:, None]) & (cell.genes >= 0)
    return np.vstack([cell.is_pooled, cell.is_pooled, is_marker_token])


def _build_pooling_matrix(masks: list[Array]) -> torch.Tensor:
    """Builds the block-diagonal matrix whose product with a batch's states gives means of tokens.

    Each cell has a mask of (means, its own tokens), in which a row marks the tokens of one mean.
    The matrix is (cells * means, all the batch's tokens). A mean over no tokens is 0.
    """
    n_means = len(masks[0])
    n_tokens = sum(mask.shape[1] for mask in masks)
    weights = np.zeros((len(masks), n_means, n_tokens), np.float32)

    start = 0
    for cell_weights, mask in zip(weights, masks, strict=True):
        end = start + mask.shape[1]
        n_marked = mask.sum(axis=1, keepdims=True)
        cell_weights[:, start:end] = mask / np.maximum(n_marked, 1)
        start = end
    return torch.from_numpy(weights).flatten(0, 1).to(choose_device())
