"""Pooling: from the tokens that a live module's layer gives, to one row for each cell.

A layer may give (cells, tokens, width) or (tokens, cells, width), so the *cell axis* is 0 or 1.
torch's own layers declare which. For any other it is told from the number of cells in the batch.
A layer may also give (cells, width), which needs no pooling, or a nested tensor, in which each
cell has its own length.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...probes.arrays import Array
from ...study.errors import StudyError, quote_all

Pooling = str | Callable[..., torch.Tensor]
# The signature of the method of `Masks` that marks which tokens count, that is, are not padding.
MarkCounted = Callable[[str, torch.nn.Module, torch.Tensor, torch.Tensor | None], torch.Tensor]
# One batch of one layer: for each axis that may be the cell axis, an array for each pooling.
PooledBatch = dict[int, list[Array]]

# These have their cells on the axis that `batch_first` declares. Any other layer may swap its axes.
TORCH_LAYERS = (
    torch.nn.TransformerEncoder,
    torch.nn.TransformerEncoderLayer,
    torch.nn.TransformerDecoder,
    torch.nn.TransformerDecoderLayer,
    torch.nn.MultiheadAttention,
    torch.nn.RNNBase,
)


def _pool_mean(tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Gives the mean of each cell's tokens that count, or 0 if none does."""
    sums = tokens.masked_fill(~mask[..., None], 0).sum(dim=1)
    return sums / mask.sum(dim=1, keepdim=True).clamp(min=1)


def _pool_first_token(tokens: torch.Tensor) -> torch.Tensor:
    return tokens[:, 0]


NAMED_POOLINGS: dict[str, Callable[..., torch.Tensor]] = {
    "mean": _pool_mean,
    "cls": _pool_first_token,
}


class PooledLayers:
    """Gathers the pooled outputs of some layers, one batch after another.

    A batch with as many cells as tokens does not show which axis is the cell axis. Such a batch is
    pooled both ways, until another one shows it. If none does, `is_tokens_first` decides.
    """

    def __init__(
        self,
        layers: Mapping[str, torch.nn.Module],
        pooling: Pooling | Sequence[Pooling],
        is_tokens_first: bool,
        mark_counted: MarkCounted,
    ) -> None:
        self.layers = layers
        self.mark_counted = mark_counted

        poolings = [pooling] if isinstance(pooling, str) or callable(pooling) else pooling
        self.pooling_functions = _find_pooling_functions(poolings)
        self.pooling_names = _name_poolings(poolings)

        self.default_cell_axis = int(is_tokens_first)
        self.cell_axes: dict[str, int] = {}  # of those layers for which it is known so far
        for name, layer in layers.items():
            if isinstance(layer, TORCH_LAYERS):
                self.cell_axes[name] = int(has_tokens_first(layer))

        self.batches_by_layer: dict[str, list[PooledBatch]] = {}

    def add_batch(
        self, outputs: Mapping[str, torch.Tensor], batch_shapes: Sequence[torch.Size]
    ) -> None:
        """Pools each layer's output for one batch, whose own tensors have the `batch_shapes`."""
        n_cells = self._count_cells(outputs, batch_shapes)
        for name, output in outputs.items():
            pooled_batch = self._pool_output(name, output, n_cells)
            self.batches_by_layer.setdefault(name, []).append(pooled_batch)

    def join_batches(self) -> dict[str, Array]:
        """Gives a (cells, width) array for each layer or, if there are several, each pooling."""
        if not self.batches_by_layer:
            raise StudyError(
                "There are no batches. If they come from a generator, it may be used up."
            )
        batch_counts = {len(batches) for batches in self.batches_by_layer.values()}
        if len(batch_counts) > 1:
            raise StudyError(
                "Some of the layers run only for some batches. Name those that every cell goes "
                "through."
            )

        embeddings = {}
        for layer, batches in self.batches_by_layer.items():
            axis = self.cell_axes.get(layer, self.default_cell_axis)
            # A batch that was pooled on only the other axis left no doubt about its own.
            by_batch = [batch.get(axis) or batch[1 - axis] for batch in batches]
            by_pooling = zip(*by_batch, strict=True)

            # A layer without tokens has one array, however many poolings there are.
            has_one_array = len(by_batch[0]) == 1
            for pooling_name, parts in zip(self.pooling_names, by_pooling, strict=False):
                name = layer if has_one_array else f"{layer} {pooling_name}"
                embeddings[name] = np.concatenate(parts)
        return embeddings

    def _count_cells(
        self, outputs: Mapping[str, torch.Tensor], batch_shapes: Sequence[torch.Size]
    ) -> int | None:
        """Counts the cells of a batch, or gives None if nothing shows their number.

        The batch itself may have its tokens first, so a layer whose cell axis is known has the
        last word.
        """
        for name, output in outputs.items():
            if name not in self.cell_axes or output.dim() != 3:
                continue

            n_cells = output.size(self.cell_axes[name])
            if batch_shapes and not any(n_cells in shape[:2] for shape in batch_shapes):
                raise StudyError(
                    f"The layer {name!r} gives {n_cells} rows for a batch of the shape "
                    f"{tuple(batch_shapes[0])}. Let the forward run each cell of the batch once."
                )
            return n_cells
        return batch_shapes[0][0] if batch_shapes else None

    def _pool_output(self, name: str, output: torch.Tensor, n_cells: int | None) -> PooledBatch:
        """Pools one layer's output on each axis that may be its cell axis."""
        if output.is_nested:
            tokens, is_present = _pad_nested(output)
            return {0: self._pool_tokens(name, tokens, is_present)}

        if output.dim() == 2 and n_cells in (None, len(output)):
            return {0: [output.float().cpu().numpy()]}

        axes = self._find_cell_axes(name, output, n_cells)
        return {axis: self._pool_tokens(name, output.transpose(0, axis)) for axis in axes}

    def _find_cell_axes(self, name: str, output: torch.Tensor, n_cells: int | None) -> list[int]:
        """Lists the axes that may be a layer's cell axis, and remembers it once it is clear."""
        axes = []
        if output.dim() == 3:
            expected_size = n_cells or len(output)
            axes = [axis for axis in (0, 1) if output.size(axis) == expected_size]
        if not axes:
            raise StudyError(
                f"The layer {name!r} gives the shape {tuple(output.shape)} for {n_cells} cells. "
                "Name one that gives a row for each cell, or for each of its tokens."
            )

        if len(axes) == 1:
            self.cell_axes[name] = axes[0]
        if name in self.cell_axes:
            return [self.cell_axes[name]]
        return axes

    def _pool_tokens(
        self, name: str, tokens: torch.Tensor, is_present: torch.Tensor | None = None
    ) -> list[Array]:
        """Applies each pooling to tokens of (cells, tokens, width).

        If the tokens were nested, `is_present` marks those that each cell had.
        """
        float_tokens = tokens.float()  # half precision would round or overflow in a sum

        # The mask is looked for only if it is needed, as an ambiguous one stops the run.
        takes_mask = [takes_second_argument(pool) for pool in self.pooling_functions]
        mask = None
        if any(takes_mask):
            mask = self.mark_counted(name, self.layers[name], tokens, is_present)

        results = []
        for pool, with_mask in zip(self.pooling_functions, takes_mask, strict=True):
            results.append(pool(float_tokens, mask) if with_mask else pool(float_tokens))
        if any(result.dim() != 2 or len(result) != len(tokens) for result in results):
            raise StudyError(
                "A pooling must give one row for each cell, from tokens of (cells, tokens, width)."
            )

        # A result may be a view, which would keep all the tokens alive.
        return [result.float().cpu().numpy().copy() for result in results]


def has_tokens_first(module: torch.nn.Module) -> bool:
    """Says whether a module, or any layer within it, declares `batch_first=False`."""
    return any(getattr(layer, "batch_first", None) is False for layer in module.modules())


def takes_second_argument(function: Callable[..., Any]) -> bool:
    """Says whether a user's function requires a second argument, or has one called `mask`."""
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 2:
        return False

    second = parameters[1]
    is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    is_required = second.default is second.empty
    return second.name == "mask" or (is_positional and is_required)


def _find_pooling_functions(poolings: Sequence[Pooling]) -> list[Callable[..., torch.Tensor]]:
    names = [pooling for pooling in poolings if isinstance(pooling, str)]
    unknown_names = [name for name in names if name not in NAMED_POOLINGS]
    if unknown_names:
        raise StudyError(
            f"There is no pooling {quote_all(unknown_names)}. Use {quote_all(NAMED_POOLINGS)}, "
            "or a function."
        )

    functions = []
    for pooling in poolings:
        functions.append(NAMED_POOLINGS[pooling] if isinstance(pooling, str) else pooling)
    return functions


def _name_poolings(poolings: Sequence[Pooling]) -> list[str]:
    """Names each pooling. Those that share a name, as lambdas do, are numbered by position."""
    names = [_name_pooling(pooling) for pooling in poolings]

    unique_names = []
    for number, name in enumerate(names, start=1):
        unique_names.append(name if names.count(name) == 1 else f"{name}{number}")
    return unique_names


def _name_pooling(pooling: Pooling) -> str:
    if isinstance(pooling, str):
        return pooling
    return getattr(pooling, "__name__", "own").strip("<>")  # a lambda's is "<lambda>"


def _pad_nested(nested: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Pads a nested tensor to (cells, tokens, width), and marks the tokens that each cell had.

    torch's own encoder drops the padding, and gives each cell's tokens at their own length.
    """
    cells = list(nested.unbind())
    tokens = torch.nn.utils.rnn.pad_sequence(cells, batch_first=True)
    lengths = torch.tensor([len(cell) for cell in cells], device=tokens.device)
    positions = torch.arange(tokens.size(1), device=tokens.device)
    return tokens, positions < lengths[:, None]
