"""A transformer encoder for inference, on cells that are laid end to end.

The tokens of a batch form one array of (tokens, width), so there is no padding and there are no
masks. Only attention needs to know where a cell ends. It is computed for each *run* of consecutive
cells of the same length, which can be viewed as a regular (cells, tokens) block.

Matrix products run in the chosen precision. The residual stream and the layer norms stay in
float32.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...engine.hardware import apply_linear, choose_device
from ...probes.arrays import Array
from ...study.errors import StudyError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

QUERIES_AT_ONCE = 256  # bounds the memory of explicit attention weights
SHORT_CELL_TOKENS = 256  # up to this length, torch's fused attention is always used
LARGEST_TOTAL_WEIGHT = 2.0**100  # bf16 ends at 2 ** 128, so this leaves room for the values
INITIAL_WEIGHT_SD = 0.02  # as in BERT

Affine = tuple[Tensor, Tensor]  # the weight and bias of a linear layer or of a layer norm


class Layers(Protocol):
    """The layers of a transformer, as a function of a batch of cells."""

    def __call__(
        self, cells: Sequence[Array], attention_layers: Collection[int]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yields the float32 states, (tokens, width), of the input and then of each layer.

        `cells` has each cell's token ids, and layers are numbered from 1. The states of a layer in
        `attention_layers` come with the mean attention, (tokens,), that each token receives there.
        All other states come with None.
        """
        ...


@dataclass(frozen=True)
class Layer:
    """The weights of one transformer layer."""

    query_key_value: Affine  # the three projections, stacked
    attention_output: Affine
    feed_forward_input: Affine
    feed_forward_output: Affine
    attention_norm: Affine
    feed_forward_norm: Affine


@dataclass(frozen=True)
class Stack:
    """A standard transformer encoder with learnt positions. It is called as `Layers` describes."""

    token_embeddings: Tensor  # (vocabulary, width)
    position_embeddings: Tensor  # (longest input, width)
    layers: list[Layer]
    n_heads: int
    activation: str  # "gelu" or "relu"
    epsilon: float  # of the layer norms
    input_norm: Affine | None = None
    # Whether the norms come before attention and the feed-forward block, rather than after them.
    is_pre_norm: bool = False

    def __call__(
        self, cells: Sequence[Array], attention_layers: Collection[int]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        states = self._embed_tokens(cells)
        yield states, None

        runs = [(len(list(run)), length) for length, run in groupby(cells, key=len)]
        for number, layer in enumerate(self.layers, start=1):
            projections = self._project_to_heads(states, layer, runs)
            attended = torch.cat([_join_heads(_attend(*run)) for run in projections])
            states = states + _apply_linear(attended, layer.attention_output)

            if self.is_pre_norm:
                states = states + self._feed_forward(states, layer)
            else:
                states = self._normalise(states, layer.attention_norm)
                states.add_(self._feed_forward(states, layer))
                states = self._normalise(states, layer.feed_forward_norm)

            attention = None
            if number in attention_layers:
                by_run = [_compute_received_attention(query, key) for query, key, _ in projections]
                attention = torch.cat(by_run)
            yield states, attention

    def _embed_tokens(self, cells: Sequence[Array]) -> Tensor:
        """Gives the first layer's input: each token's embedding plus that of its position."""
        tokens = np.concatenate(cells)
        positions = np.concatenate([np.arange(len(cell)) for cell in cells])
        # Stacked, so that both reach the device in one transfer.
        indices = torch.from_numpy(np.stack([tokens, positions]).astype(np.int64))
        tokens, positions = indices.to(self.token_embeddings.device)

        states = self.token_embeddings[tokens] + self.position_embeddings[positions]
        if self.input_norm:
            return self._normalise(states, self.input_norm)
        return states

    def _project_to_heads(
        self, states: Tensor, layer: Layer, runs: list[tuple[int, int]]
    ) -> list[Tensor]:
        """Gives the queries, keys and values of each run, as (3, cells, heads, tokens, head width).

        `runs` has the number of cells in each run, and their length.
        """
        if self.is_pre_norm:
            states = self._normalise(states, layer.attention_norm)
        projected = _apply_linear(states, layer.query_key_value)
        parts = projected.split([n_cells * length for n_cells, length in runs])

        projections = []
        for part, (n_cells, length) in zip(parts, runs, strict=True):
            by_head = part.view(n_cells, length, 3, self.n_heads, -1)
            projections.append(by_head.permute(2, 0, 3, 1, 4))
        return projections

    def _feed_forward(self, states: Tensor, layer: Layer) -> Tensor:
        """Gives what the feed-forward block adds to the residual stream."""
        if self.is_pre_norm:
            states = self._normalise(states, layer.feed_forward_norm)
        hidden = _apply_linear(states, layer.feed_forward_input)
        hidden = hidden.relu_() if self.activation == "relu" else functional.gelu(hidden)
        return _apply_linear(hidden, layer.feed_forward_output)

    def _normalise(self, states: Tensor, norm: Affine) -> Tensor:
        weight, bias = norm
        return functional.layer_norm(states, states.shape[1:], weight, bias, self.epsilon)


def _apply_linear(states: Tensor, affine: Affine) -> Tensor:
    """Applies a linear layer, in the precision of its weights."""
    weight, bias = affine
    return apply_linear(states.to(weight.dtype), weight, bias)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Computes scaled dot-product attention. All four are (cells, heads, tokens, head width)."""
    _, _, n_tokens, head_width = query.shape
    is_bf16_on_cpu = query.is_cpu and query.dtype == torch.bfloat16
    if not is_bf16_on_cpu or n_tokens <= SHORT_CELL_TOKENS:
        return functional.scaled_dot_product_attention(query, key, value)

    # torch's fused CPU kernel gains nothing from bf16, but plain matrix products do. The scores are
    # taken to base 2, whose powers are the quickest. Centring the keys shifts all of a query's
    # scores alike, which changes no softmax.
    scaled_query = query * (head_width**-0.5 * math.log2(math.e))
    centred_key = key - key.mean(dim=2, keepdim=True)
    heads = (part.flatten(0, 1) for part in (scaled_query, centred_key, value))
    return torch.stack(list(map(_attend_in_one_head, *heads))).view(query.shape)


def _attend_in_one_head(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Averages the values with the weights 2 ** (queries @ keys.T). All are (tokens, head width).

    A softmax first subtracts each query's highest score, which takes as long as the powers. With
    centred keys a query's scores average 0, so its weights cannot all underflow, and bf16 has the
    range of float32. So that step is needed only for the rare head whose weights grow too large.
    """
    weights = (queries @ keys.T).exp2_()
    totals = weights.sum(dim=1, keepdim=True)
    if totals.max() > LARGEST_TOTAL_WEIGHT:
        scores = queries @ keys.T
        weights = (scores - scores.amax(dim=1, keepdim=True)).exp2_()
        totals = weights.sum(dim=1, keepdim=True)
    return (weights @ values).div_(totals)


def _join_heads(attended: Tensor) -> Tensor:
    """Reshapes (cells, heads, tokens, head width) to (cells * tokens, width)."""
    return attended.transpose(1, 2).flatten(2).flatten(0, 1)


def _compute_received_attention(query: Tensor, key: Tensor) -> Tensor:
    """Gives the attention that each token receives, averaged over the heads and the queries.

    The arguments are (cells, heads, tokens, head width), and the result is (cells * tokens,).
    """
    _, n_heads, n_tokens, head_width = query.shape
    scaled_keys = key.float().mT * head_width**-0.5
    block_sums = [
        (queries.float() @ scaled_keys).softmax(dim=-1).sum(dim=(1, 2))
        for queries in query.split(QUERIES_AT_ONCE, dim=2)
    ]
    return torch.stack(block_sums).sum(dim=0).flatten() / (n_heads * n_tokens)


@dataclass(frozen=True)
class Weights:
    """A checkpoint's tensors, which are checked and moved to the device as they are taken."""

    tensors: Mapping[str, Tensor]
    precision: str  # of the linear layers

    def take(self, name: str) -> Tensor:
        """Gives one tensor in float32."""
        return self._find(name).to(choose_device(), torch.float32)

    def take_affine(self, prefix: str) -> Affine:
        """Gives the weight and the bias whose names start with `prefix`, in float32."""
        return self.take(f"{prefix}weight"), self.take(f"{prefix}bias")

    def take_linear(self, *prefixes: str) -> Affine:
        """Gives a linear layer in the chosen precision. Several layers are stacked into one."""
        parts = [self.take_affine(prefix) for prefix in prefixes]
        weights, biases = zip(*parts, strict=True)
        dtype = DTYPES[self.precision]
        return torch.cat(weights).to(dtype), torch.cat(biases).to(dtype)

    def require_shape(self, name: str, shape: tuple[int, ...]) -> None:
        """Stops the run unless a tensor has the shape that the model's configuration implies."""
        actual_shape = tuple(self._find(name).shape)
        if actual_shape != shape:
            raise StudyError(
                f"{name} has shape {actual_shape}, not {shape}: config.json belongs to other "
                "weights."
            )

    def _find(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise StudyError(
                f"The checkpoint has no weight {name}. It is incomplete, or of another model."
            )
        return self.tensors[name]


def randomise_weights(tensors: Mapping[str, Tensor], seed: int) -> dict[str, Tensor]:
    """Gives tensors of the same shapes as they would be before training.

    Matrices are drawn from a normal distribution, biases are 0, and the layer norms' scales are 1.
    """
    generator = torch.Generator().manual_seed(seed)

    def initialise(name: str, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        if tensor.ndim > 1:
            return INITIAL_WEIGHT_SD * torch.randn(tensor.shape, generator=generator)
        return torch.full(tensor.shape, 0.0 if name.endswith("bias") else 1.0)

    # Sorted, so that the draws do not depend on the order of the checkpoint.
    return {name: initialise(name, tensors[name]) for name in sorted(tensors)}
