"""Running a live module over its batches, and keeping the pooled output of some of its layers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from ...probes.arrays import Array
from ...study.errors import StudyError, quote_all
from .batches import (
    find_tensors,
    keeping_generators,
    move_batch,
    require_cells_in_order,
    require_every_cell,
    run_batch,
    without_ids,
)
from .masks import Masks
from .modules import Layers, evaluating, find_layers, list_layers, on_one_device, uncompiled
from .pooling import PooledLayers, Pooling, is_sequence_first


def capture(
    module: torch.nn.Module,
    batches: Iterable[Any],
    *,
    layers: str | Sequence[str],
    pooling: Pooling | Sequence[Pooling] = "mean",
    mask: Callable[[Any], Any] | None = None,
    forward: Callable[..., Any] | None = None,
    ids: Callable[[Any], Any] | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Runs a module over your batches, and gives the pooled output of each named layer, shallow to deep.

    Every call takes the result as an embedding. Modes, hooks, gradients and random generators stay as they were.

    Parameters
    ----------
    module
        Any PyTorch module, on any device and in any precision. Batches are moved to its device.
    batches
        A DataLoader, or any iterable, in the order of the cells unless you give `ids`. A mapping is passed as
        ``module(**batch)``, a tuple or list as ``module(*batch)``, and anything else as ``module(batch)``.
    layers
        Names of submodules, in which ``*`` stands for one part: ``"encoder.layers.*"``. Wrappers such as PEFT,
        DataParallel and torch.compile need no prefix.
    pooling
        "mean", "cls", or a function of the tokens (cells, tokens, width) and, if it takes one, their mask.
        With several, each layer is given once for each, as "layers.0 mean" and "layers.0 cls".
    mask
        From a batch to the tokens that count; by default, those of the padding mask that the layers are given.
    forward
        A function of the batch, or of the module and the batch, that runs the module in place of the calls above.
    ids
        From a batch to its cells' ids. Each layer is then a DataFrame by cell id, so the batches may be in any order.
    progress
        Whether to show a bar; by default, in a notebook or a terminal.

    Examples
    --------
    >>> import cellclaims, torch
    >>> module = torch.nn.Sequential(torch.nn.Embedding(100, 8), torch.nn.Linear(8, 4))
    >>> batches = torch.arange(100).reshape(20, 5).split(8)
    >>> depths = cellclaims.capture(module, batches, layers="*", mask=lambda genes: genes > 0)
    >>> {name: values.shape for name, values in depths.items()}
    {'0': (20, 8), '1': (20, 4)}
    """
    from tqdm.auto import tqdm

    patterns = [layers] if isinstance(layers, str) else layers
    by_pattern = {pattern: find_layers(module, pattern) for pattern in patterns}
    watched = {name: layer for found in by_pattern.values() for name, layer in found.items()}
    device = next((tensor.device for tensor in (*module.parameters(), *module.buffers())), None)

    require_every_cell(batches)
    if not ids:
        with keeping_generators(batches, device):
            require_cells_in_order(batches)

    masks, cell_ids = Masks(), []
    is_tokens_first = any(map(is_sequence_first, module.modules()))
    pooled = PooledLayers(watched, pooling, is_tokens_first, masks.counted_tokens)
    with ExitStack() as restoring:
        restoring.enter_context(evaluating(module))
        restoring.enter_context(uncompiled())
        restoring.enter_context(keeping_generators(batches, device))
        if not mask:
            restoring.enter_context(masks.watching(module))
        outputs = restoring.enter_context(_recording(watched))

        for batch in tqdm(
            batches, "Embedding", leave=False, disable=None if progress is None else not progress
        ):
            batch = move_batch(batch, device)
            masks.begin(batch, mask(batch) if mask else None)
            inputs = batch
            if ids:
                batch_ids = ids(batch)
                cell_ids += _as_text(batch_ids)
                inputs = batch if forward else without_ids(batch, batch_ids, on_one_device(module))
            run_batch(on_one_device(module), inputs, forward)
            _require_calls(by_pattern, outputs, module)
            pooled.add(
                outputs,
                [
                    tensor.shape
                    for tensor in find_tensors(batch)
                    if tensor.dim() and not tensor.is_nested
                ],
            )
            outputs.clear()

    arrays = pooled.arrays()
    return _index_by_id(arrays, cell_ids) if ids else arrays


@contextmanager
def _recording(watched: Layers) -> Iterator[dict[str, torch.Tensor]]:
    """Gives each layer's output, in the order in which they ran. The caller clears it after each batch."""
    outputs = {}

    def record(name: str, _module: Any, _inputs: Any, output: Any) -> None:
        tensor = next(find_tensors(output), None)
        if tensor is None:
            raise StudyError(
                f"The layer {name!r} gives a {type(output).__name__}, and no tensor. Name another."
            )
        # Parts of a batch could be joined, but a forward that cuts a batch up may also have sorted it.
        if name in outputs:
            raise StudyError(
                f"The layer {name!r} runs several times for one batch, so no one output is that of its cells. "
                "If your forward works in parts, give batches that are no larger than one part. "
                "If the module uses this layer more than once, name a layer that runs once."
            )
        outputs[name] = tensor.clone()  # a later layer may change it in place

    with ExitStack() as removing:
        for name, layer in watched.items():
            removing.callback(layer.register_forward_hook(partial(record, name)).remove)
        yield outputs


def _require_calls(
    by_pattern: Mapping[str, Layers], outputs: Mapping[str, Any], module: torch.nn.Module
) -> None:
    for pattern, found in by_pattern.items():
        if not found.keys() & outputs.keys():
            raise StudyError(
                f"No layer named {pattern!r} was called. For the members of a list, write {pattern + '.*'!r}. "
                f"The module has {list_layers(module)}."
            )


def _as_text(ids: Any) -> list[str]:
    return list(map(str, ids.tolist() if hasattr(ids, "tolist") else ids))


def _index_by_id(arrays: Mapping[str, Array], cell_ids: list[str]) -> dict[str, Any]:
    import pandas as pd

    index = pd.Index(cell_ids)
    if index.has_duplicates:
        raise StudyError(
            f"The batches have some cells twice, such as {quote_all(index[index.duplicated()][:3])}."
        )
    for name, rows in arrays.items():
        if len(rows) != len(index):
            raise StudyError(
                f"ids= gives {len(index):,} ids, and the layer {name!r} gives {len(rows):,} rows."
            )
    return {name: pd.DataFrame(rows, index) for name, rows in arrays.items()}
