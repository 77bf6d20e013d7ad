"""From a live module's tokens to one row for each cell, whichever way round a layer has its cells and tokens."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...probes.arrays import Array
from ...study.errors import StudyError, quote_all

Pooling = str | Callable[..., torch.Tensor]
FindCounted = Callable[
    [str, torch.nn.Module, torch.Tensor, torch.Tensor | None], torch.Tensor
]  # see Masks
BY_NAME: dict[str, Callable[..., torch.Tensor]] = {
    "mean": lambda tokens, mask: (
        tokens.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
    ),
    "cls": lambda tokens: tokens[:, 0],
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


def is_sequence_first(module: torch.nn.Module) -> bool:
    return getattr(module, "batch_first", None) is False


def takes_a_mask(function: Callable[..., Any]) -> bool:
    """Whether it needs a second argument, or has one that is called a mask."""
    later = list(inspect.signature(function).parameters.values())[1:2]
    return any(
        one.name == "mask" or (one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD)
        for one in later
    )


class PooledLayers:
    """Gathers the pooled rows of one batch after another.

    A batch with as many cells as tokens does not show which come first. It is pooled both ways, until another does.
    If none does, `is_tokens_first` decides.
    """

    def __init__(
        self,
        layers: Mapping[str, torch.nn.Module],
        pooling: Pooling | Sequence[Pooling],
        is_tokens_first: bool,
        find_counted: FindCounted,
    ) -> None:
        self.layers, self.find_counted = layers, find_counted
        poolings = [pooling] if isinstance(pooling, str) or callable(pooling) else pooling
        if unknown := [one for one in poolings if isinstance(one, str) and one not in BY_NAME]:
            raise StudyError(
                f"There is no pooling {quote_all(unknown)}. Use {quote_all(BY_NAME)}, or a function."
            )
        self.poolings = [BY_NAME[one] if isinstance(one, str) else one for one in poolings]
        names = [
            one if isinstance(one, str) else getattr(one, "__name__", "own").strip("<>")
            for one in poolings
        ]
        self.names = [
            name if names.count(name) == 1 else f"{name}{at + 1}" for at, name in enumerate(names)
        ]
        self.usual_axis = int(is_tokens_first)
        self.cell_axes = {
            name: int(any(map(is_sequence_first, layer.modules())))
            for name, layer in layers.items()
            if isinstance(layer, TORCH_LAYERS)
        }
        self.rows: dict[
            str, list[dict[int, list[Array]]]
        ] = {}  # by layer, batch, axis of the cells, and pooling

    def add(self, outputs: Mapping[str, torch.Tensor], batch_shapes: Sequence[torch.Size]) -> None:
        """Pools one batch, whose tensors have these shapes."""
        cells = self._count_cells(outputs, batch_shapes)
        for name, output in outputs.items():
            self.rows.setdefault(name, []).append(self._pooled(name, output, cells))

    def _count_cells(
        self, outputs: Mapping[str, torch.Tensor], batch_shapes: Sequence[torch.Size]
    ) -> int | None:
        """A batch may have its tokens first, so a layer whose layout is known has the last word."""
        for name, output in outputs.items():
            if name in self.cell_axes and output.dim() == 3:
                cells = output.size(self.cell_axes[name])
                if batch_shapes and not any(cells in shape[:2] for shape in batch_shapes):
                    raise StudyError(
                        f"The layer {name!r} gives {cells} rows for a batch of the shape {tuple(batch_shapes[0])}. "
                        "Let the forward run each cell of the batch once."
                    )
                return cells
        return batch_shapes[0][0] if batch_shapes else None

    def arrays(self) -> dict[str, Array]:
        if not self.rows:
            raise StudyError(
                "There are no batches. If they come from a generator, it may be used up."
            )
        if len({len(batches) for batches in self.rows.values()}) > 1:
            raise StudyError(
                "Some of the layers run only for some batches. Name those that every cell goes through."
            )
        found = {}
        for layer, batches in self.rows.items():
            axis = self.cell_axes.get(layer, self.usual_axis)
            by_pooling = zip(*(both.get(axis) or both[1 - axis] for both in batches), strict=True)
            for name, parts in zip(
                self.names, by_pooling, strict=False
            ):  # a layer without tokens has one
                is_alone = len(next(iter(batches[0].values()))) == 1
                found[layer if is_alone else f"{layer} {name}"] = np.concatenate(parts)
        return found

    def _pooled(self, name: str, output: torch.Tensor, cells: int | None) -> dict[int, list[Array]]:
        if output.is_nested:
            return {0: self._rows(name, *_padded(output))}
        if output.dim() == 2 and cells in (None, len(output)):
            return {0: [output.float().cpu().numpy()]}
        axes = [
            axis
            for axis in (0, 1)
            if output.dim() == 3 and output.size(axis) == (cells or len(output))
        ]
        if not axes:
            raise StudyError(
                f"The layer {name!r} gives the shape {tuple(output.shape)} for {cells} cells. Name one that gives a "
                "row for each cell, or for each of its tokens."
            )
        if len(axes) == 1:
            self.cell_axes[name] = axes[0]
        axes = [self.cell_axes[name]] if name in self.cell_axes else axes
        return {axis: self._rows(name, output.transpose(0, axis)) for axis in axes}

    def _rows(
        self, name: str, tokens: torch.Tensor, is_there: torch.Tensor | None = None
    ) -> list[Array]:
        """`tokens` has the cells first. If it was nested, `is_there` marks the tokens that each cell had."""
        arguments = [tokens.float()]  # half precision would round or overflow in a sum
        if any(map(takes_a_mask, self.poolings)):
            arguments.append(self.find_counted(name, self.layers[name], tokens, is_there))
        rows = [pool(*arguments[: 1 + takes_a_mask(pool)]) for pool in self.poolings]
        if any(one.dim() != 2 or len(one) != len(tokens) for one in rows):
            raise StudyError(
                "A pooling must give one row for each cell, from tokens of (cells, tokens, width)."
            )
        return [
            one.float().cpu().numpy().copy() for one in rows
        ]  # a view would keep all the tokens alive


def _padded(nested: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """torch's own encoder drops the padding, and gives each cell's tokens at their own length."""
    cells = list(nested.unbind())
    tokens = torch.nn.utils.rnn.pad_sequence(cells, batch_first=True)
    lengths = torch.tensor([len(cell) for cell in cells], device=tokens.device)
    return tokens, torch.arange(tokens.size(1), device=tokens.device) < lengths[:, None]
