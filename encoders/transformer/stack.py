"""A transformer encoder for inference, on cells laid end to end: no padding and no masks.

Products run in the chosen precision; the residual stream and the norms stay in float32.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...probes.arrays import Array
from ...probes.hardware import device, linear
from ...study.errors import StudyError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
Affine = tuple[Tensor, Tensor]
QUERIES_AT_ONCE = 256


class Layers(Protocol):
    def __call__(
        self, cells: Sequence[Array], watch: Collection[int]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The float32 states (tokens, width) of the input and then of each layer.

        With those of a layer in `watch` comes the mean attention (tokens,) that each token receives there.
        """
        ...


@dataclass(frozen=True)
class Layer:
    qkv: Affine
    mix: Affine
    widen: Affine
    narrow: Affine
    first_norm: Affine
    second_norm: Affine


@dataclass(frozen=True)
class Stack:
    tokens: Tensor
    positions: Tensor
    layers: list[Layer]
    heads: int
    activation: str
    epsilon: float
    input_norm: Affine | None = None
    pre_norm: bool = False

    def __call__(
        self, cells: Sequence[Array], watch: Collection[int]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        lengths = [len(cell) for cell in cells]
        ids = np.stack([np.concatenate(cells), np.concatenate([np.arange(n) for n in lengths])])
        ids = torch.from_numpy(ids.astype(np.int64)).to(self.tokens.device)
        states = self.tokens[ids[0]] + self.positions[ids[1]]
        states = self._norm(states, self.input_norm) if self.input_norm else states
        yield states, None
        runs = [(len(list(alike)), length) for length, alike in groupby(lengths)]
        for number, layer in enumerate(self.layers, 1):
            qkv = _apply(
                self._norm(states, layer.first_norm) if self.pre_norm else states, layer.qkv
            )
            parts = qkv.split([count * length for count, length in runs])
            # Each is (3, cells, heads, tokens, width of a head), for a run of cells of one length.
            parts = [
                p.view(*run, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
                for p, run in zip(parts, runs, strict=True)
            ]
            mixed = torch.cat(
                [_attend(*part).transpose(1, 2).flatten(2).flatten(0, 1) for part in parts]
            )
            states = states + _apply(mixed, layer.mix)
            if self.pre_norm:
                states = states + self._feed(self._norm(states, layer.second_norm), layer)
            else:
                states = self._norm(states, layer.first_norm)
                states = self._norm(states.add_(self._feed(states, layer)), layer.second_norm)
            yield (
                states,
                torch.cat([_received(*part[:2]) for part in parts]) if number in watch else None,
            )

    def _norm(self, states: Tensor, norm: Affine) -> Tensor:
        return functional.layer_norm(states, states.shape[1:], *norm, self.epsilon)

    def _feed(self, states: Tensor, layer: Layer) -> Tensor:
        wide = _apply(states, layer.widen)
        return _apply(
            wide.relu_() if self.activation == "relu" else functional.gelu(wide), layer.narrow
        )


def _apply(states: Tensor, affine: Affine) -> Tensor:
    return linear(states.to(affine[0].dtype), *affine)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if not (query.is_cpu and query.dtype == torch.bfloat16 and query.shape[2] > QUERIES_AT_ONCE):
        return functional.scaled_dot_product_attention(query, key, value)
    # torch's fused CPU kernel gains nothing from bf16, but plain products do.
    heads = zip(
        *(part.flatten(0, 1) for part in (query * query.shape[-1] ** -0.5, key, value)), strict=True
    )
    return torch.stack([(q @ k.T).softmax(-1) @ v for q, k, v in heads]).view(query.shape)


def _received(query: Tensor, key: Tensor) -> Tensor:
    keys = key.float().mT * query.shape[-1] ** -0.5
    sums = [
        (part.float() @ keys).softmax(-1).sum((1, 2)) for part in query.split(QUERIES_AT_ONCE, 2)
    ]
    return torch.stack(sums).sum(0).flatten() / (query.shape[1] * query.shape[2])


@dataclass(frozen=True)
class Weights:
    """A checkpoint's tensors, checked and moved to the device as they are taken."""

    tensors: Mapping[str, Tensor]
    precision: str

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self.tensors:
            raise StudyError(
                f"The checkpoint has no weight {name}. It is incomplete, or of another model."
            )
        if shape and self.tensors[name].shape != shape:
            found = tuple(self.tensors[name].shape)
            raise StudyError(
                f"{name} has shape {found}, not {shape}: config.json belongs to other weights."
            )
        return self.tensors[name].to(device(), torch.float32)

    def norm(self, prefix: str) -> Affine:
        return self.take(f"{prefix}weight"), self.take(f"{prefix}bias")

    def product(self, *prefixes: str) -> Affine:
        weight, bias = (torch.cat(parts) for parts in zip(*map(self.norm, prefixes), strict=True))
        return weight.to(DTYPES[self.precision]), bias.to(DTYPES[self.precision])


def randomise_weights(tensors: Mapping[str, Tensor], seed: int) -> dict[str, Tensor]:
    """The same shapes as before training: normal matrices, unit norms, no biases."""
    generator = torch.Generator().manual_seed(seed)

    def draw(name: str, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        if tensor.ndim > 1:
            return 0.02 * torch.randn(tensor.shape, generator=generator)
        return torch.full(tensor.shape, 0.0 if name.endswith("bias") else 1.0)

    return {name: draw(name, tensors[name]) for name in sorted(tensors)}
