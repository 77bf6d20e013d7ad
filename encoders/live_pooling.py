"""From a live module's tokens to one row for each cell, whichever way round a layer has its cells and tokens."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..probes.arrays import Array
from ..study.errors import StudyError, listed

Pooling = str | Callable[..., torch.Tensor]
BY_NAME: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "mean": lambda tokens, mask: (
        tokens.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
    ),
    "cls": lambda tokens, _: tokens[:, 0],
}
# These put their cells where their attention does. Any other layer may turn its tokens round.
TORCH_LAYERS = (
    torch.nn.TransformerEncoder,
    torch.nn.TransformerEncoderLayer,
    torch.nn.TransformerDecoder,
    torch.nn.TransformerDecoderLayer,
    torch.nn.MultiheadAttention,
    torch.nn.RNNBase,
)


def says_tokens_first(module: torch.nn.Module) -> bool:
    return getattr(module, "batch_first", None) is False


def takes_two(function: Callable[..., Any]) -> bool:
    """Whether it needs a second argument, or has one that is called a mask."""
    later = list(inspect.signature(function).parameters.values())[1:2]
    return any(
        one.name == "mask" or (one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD) for one in later
    )


class PooledLayers:
    """Gathers the pooled rows of one batch after another.

    A batch with as many cells as tokens does not show which come first. It is pooled both ways, until another does.
    If none does, `is_tokens_first` decides.
    """

    def __init__(
        self, layers: Mapping[str, torch.nn.Module], pooling: Pooling | Sequence[Pooling], is_tokens_first: bool
    ) -> None:
        poolings = [pooling] if isinstance(pooling, str) or callable(pooling) else pooling
        if unknown := [one for one in poolings if isinstance(one, str) and one not in BY_NAME]:
            raise StudyError(f"There is no pooling {listed(unknown)}. Use {listed(BY_NAME)}, or a function.")
        self.poolings = [BY_NAME[one] if isinstance(one, str) else one for one in poolings]
        names = [one if isinstance(one, str) else getattr(one, "__name__", "own").strip("<>") for one in poolings]
        self.names = [name if names.count(name) == 1 else f"{name}{at + 1}" for at, name in enumerate(names)]
        self.usual_axis = int(is_tokens_first)
        self.cell_axes = {
            name: int(any(map(says_tokens_first, layer.modules())))
            for name, layer in layers.items()
            if isinstance(layer, TORCH_LAYERS)
        }
        self.rows: dict[str, list[dict[int, list[Array]]]] = {}  # by layer, batch, axis of the cells, and pooling

    def add(self, outputs: Mapping[str, torch.Tensor], mask: torch.Tensor | None, cells: int | None) -> None:
        """`cells` is the first size of the batch, which is wrong if the module is fed its tokens first."""
        known = (
            one.size(self.cell_axes[name]) for name, one in outputs.items() if name in self.cell_axes and one.dim() == 3
        )
        cells = next(known, cells)
        for name, output in outputs.items():
            self.rows.setdefault(name, []).append(self._pooled(name, output, mask, cells))

    def arrays(self) -> dict[str, Array]:
        if not self.rows:
            raise StudyError("There are no batches. If they come from a generator, it may be used up.")
        if len({len(batches) for batches in self.rows.values()}) > 1:
            raise StudyError("Some of the layers run only for some batches. Name those that every cell goes through.")
        found = {}
        for layer, batches in self.rows.items():
            axis = self.cell_axes.get(layer, self.usual_axis)
            by_pooling = zip(*(both.get(axis) or both[1 - axis] for both in batches), strict=True)
            for name, parts in zip(self.names, by_pooling, strict=False):  # a layer without tokens has one
                is_alone = len(next(iter(batches[0].values()))) == 1
                found[layer if is_alone else f"{layer} {name}"] = np.concatenate(parts)
        return found

    def _pooled(
        self, name: str, output: torch.Tensor, mask: torch.Tensor | None, cells: int | None
    ) -> dict[int, list[Array]]:
        if output.is_nested:
            tokens, is_there = _padded(output)
            return {0: self._rows(name, tokens, is_there if mask is None else is_there & mask[:, : tokens.size(1)])}
        if output.dim() == 2 and cells in (None, len(output)):
            return {0: [output.float().cpu().numpy()]}
        axes = [axis for axis in (0, 1) if output.dim() == 3 and output.size(axis) == (cells or len(output))]
        if not axes:
            raise StudyError(
                f"The layer {name!r} gives the shape {tuple(output.shape)} for {cells} cells. Name one that gives a "
                "row for each cell, or for each of its tokens."
            )
        if len(axes) == 1:
            self.cell_axes[name] = axes[0]
        axes = [self.cell_axes[name]] if name in self.cell_axes else axes
        return {axis: self._rows(name, output.transpose(0, axis), mask) for axis in axes}

    def _rows(self, name: str, tokens: torch.Tensor, mask: torch.Tensor | None) -> list[Array]:
        """`tokens` has the cells first. They are summed in float32, as half precision would round or overflow."""
        shape = tokens.shape[:2]
        mask = torch.ones(shape, dtype=torch.bool) if mask is None else mask
        if mask.shape != shape and mask.shape[::-1] == shape:
            mask = mask.T
        if mask.shape != shape:
            raise StudyError(
                f"The layer {name!r} has {shape[0]} cells of {shape[1]} tokens, and the mask has the shape "
                f"{tuple(mask.shape)}. Give a mask= for all the tokens that the layer sees."
            )
        arguments = tokens.float(), mask.to(tokens.device)
        rows = [pool(*arguments[: 1 + takes_two(pool)]) for pool in self.poolings]
        if any(one.dim() != 2 or len(one) != len(tokens) for one in rows):
            raise StudyError("A pooling must give one row for each cell, from tokens of (cells, tokens, width).")
        return [one.float().cpu().numpy().copy() for one in rows]  # a view would keep all the tokens alive


def _padded(nested: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """torch's own encoder drops the padding, and gives each cell's tokens at their own length."""
    cells = list(nested.unbind())
    tokens = torch.nn.utils.rnn.pad_sequence(cells, batch_first=True)
    lengths = torch.tensor([len(cell) for cell in cells], device=tokens.device)
    return tokens, torch.arange(tokens.size(1), device=tokens.device) < lengths[:, None]
