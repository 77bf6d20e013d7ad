"""Batching and pooling, for every model that reads a cell as tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...probes.arrays import Array
from ...probes.hardware import attention_kernels, device, empty_cache
from ...study.errors import StudyError
from ..gene_ranks import Ranker
from .stack import Layers

# A CPU batch stays near the cache; a GPU needs far more to be busy.
TOKENS_AT_ONCE = {"cpu": 1024, "mps": 8192}


@dataclass(frozen=True)
class Cell:
    """For each token: its id, the ranker's number of its gene (-1 for none), and whether it is pooled."""

    tokens: Array
    genes: Array
    pooled: Array


def genes_as_tokens(ranked: list[Array]) -> list[Cell]:
    return [Cell(genes, genes, np.ones(len(genes), bool)) for genes in ranked]


@dataclass(frozen=True)
class TokenEncoder:
    ranker: Ranker
    tokenise: Callable[[list[Array]], list[Cell]]
    layers: Layers

    @property
    def known_genes(self) -> Array:
        return self.ranker.genes >= 0

    def embed(self, counts: Any) -> dict[str, Array]:
        """A cell without a known gene gets NaN."""
        means = self._over_batches(counts, self._means)
        return {str(number or "in"): means[:, number] for number in range(means.shape[1])}

    def summarise_tokens(
        self, counts: Any, markers: Sequence[Sequence[int]], depths: Sequence[str]
    ) -> dict[str, dict[str, Array]]:
        numbers = [0 if depth == "in" else int(depth) for depth in depths]
        genes = np.array([self.ranker.genes[list(columns)].max() for columns in markers])
        found = self._over_batches(counts, lambda cells: self._summaries(cells, genes, numbers))
        flags = np.array([np.isin(genes, ranked) for ranked in self.ranker(counts)], np.float32)
        return {
            depth: {
                "gene_mean": found[:, place, 0],
                "attention": found[:, place, 1],
                "tokens": np.hstack([found[:, place, 2:].reshape(len(found), -1), flags]),
            }
            for place, depth in enumerate(depths)
        }

    def _means(self, cells: list[Cell]) -> Array:
        weights = _averaging(cells, [cell.pooled[None] for cell in cells])
        states = self.layers([cell.tokens for cell in cells], ())
        return torch.stack([weights @ layer for layer, _ in states], 1).cpu().numpy()

    def _summaries(self, cells: list[Cell], genes: Array, numbers: list[int]) -> Array:
        """(cells, depths, the two means and then each marker, width)."""
        masks = [
            np.vstack([c.pooled, c.pooled, (c.genes == genes[:, None]) & (c.genes >= 0)])
            for c in cells
        ]
        weights = _averaging(cells, masks).unflatten(0, (len(cells), -1))
        passed = list(
            self.layers([cell.tokens for cell in cells], {max(number, 1) for number in numbers})
        )
        summaries = []
        for number in numbers:
            received = passed[max(number, 1)][1]
            assert received is not None
            weights[:, 1] = torch.nn.functional.normalize(weights[:, 0] * received, p=1, dim=1)
            summaries.append(weights @ passed[number][0])
        return torch.stack(summaries, 1).cpu().numpy()

    @torch.inference_mode()
    def _over_batches(self, counts: Any, work: Callable[[list[Cell]], Array]) -> Array:
        ranked = self.ranker(counts)
        # An empty cell passes as a known gene and is blanked after, so that any shard has the right shape.
        empty = np.array([not len(genes) for genes in ranked])
        cells = self.tokenise(
            [genes if len(genes) else self.ranker.genes.max(keepdims=True) for genes in ranked]
        )
        order = np.argsort([len(cell.tokens) for cell in cells], kind="stable")
        batches = _batches(
            [cells[place] for place in order], TOKENS_AT_ONCE.get(device().type, 32_768)
        )
        by_batch = []
        with attention_kernels():
            for batch in batches:
                by_batch.append(_shrinking(work, batch))
                if device().type == "mps":  # it keeps memory for every shape that it has seen
                    empty_cache()
        results = np.concatenate(by_batch)[np.argsort(order)]
        if not np.isfinite(results).all():
            raise StudyError(
                'The model gave values that are not finite. Check its weights; try precision = "fp32".'
            )
        results[empty] = np.nan
        return results


def _batches(cells: list[Cell], budget: int) -> Iterator[list[Cell]]:
    batch, size = [], 0
    for cell in cells:
        if batch and size + len(cell.tokens) > budget:
            yield batch
            batch, size = [], 0
        batch.append(cell)
        size += len(cell.tokens)
    yield batch


def _shrinking(work: Callable[[list[Cell]], Array], cells: list[Cell]) -> Array:
    """Out of memory, the batch is halved. A cell is never cut."""
    try:
        return work(cells)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
    if len(cells) == 1:
        raise StudyError("The GPU has no room for one cell. Free it, or set CELLCLAIMS_DEVICE=cpu.")
    return np.concatenate(
        [_shrinking(work, half) for half in (cells[: len(cells) // 2], cells[len(cells) // 2 :])]
    )


def _averaging(cells: list[Cell], masks: list[Array]) -> torch.Tensor:
    """A matrix whose product with the batch's states is the mean over each row of each cell's mask."""
    weights = np.zeros(
        (len(cells), len(masks[0]), sum(len(cell.tokens) for cell in cells)), np.float32
    )
    start = 0
    for of_cell, mask in zip(weights, masks, strict=True):
        of_cell[:, start : start + mask.shape[1]] = mask / np.maximum(mask.sum(1, keepdims=True), 1)
        start += mask.shape[1]
    return torch.from_numpy(weights).flatten(0, 1).to(device())
