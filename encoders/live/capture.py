"""Running a live module over its batches, and keeping the pooled output of some of its layers.

Forward hooks record the output of each chosen layer. After each batch, that output is *pooled*: a
cell's many tokens are reduced to one row. Whatever is changed in the module or in the random
generators along the way is put back, so that this can be called in the middle of a training.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from ...probes.arrays import Array
from ...study.errors import StudyError, quote_all
from .batches import (
    drop_ids,
    find_tensors,
    list_tensor_shapes,
    move_batch,
    preserve_generators,
    require_cells_in_order,
    require_every_cell,
    run_batch,
)
from .masks import Masks
from .modules import (
    LayersByName,
    disable_compilation,
    evaluating,
    find_device,
    find_layers,
    list_layers,
    unwrap_parallel,
)
from .pooling import PooledLayers, Pooling, has_tokens_first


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
    """Runs a module over your batches, and gives the pooled output of each named layer.

    The layers are given from shallow to deep, and every call takes the result as an embedding.
    Modes, hooks, gradients and random generators stay as they were.

    Parameters
    ----------
    module
        Any PyTorch module, on any device and in any precision. Batches are moved to its device.
    batches
        A DataLoader, or any iterable, in the order of the cells unless you give `ids`. A mapping
        is passed as ``module(**batch)``, a tuple or list as ``module(*batch)``, and anything else
        as ``module(batch)``.
    layers
        Names of submodules, in which ``*`` stands for one part: ``"encoder.layers.*"``. Wrappers
        such as PEFT, DataParallel and torch.compile need no prefix.
    pooling
        "mean", "cls", or a function of the tokens (cells, tokens, width) and, if it takes one,
        their mask. With several, each layer is given once for each, as "layers.0 mean" and
        "layers.0 cls".
    mask
        From a batch to the tokens that count; by default, those of the padding mask that the
        layers are given.
    forward
        A function of the batch, or of the module and the batch, that runs the module in place of
        the calls above.
    ids
        From a batch to its cells' ids. Each layer is then a DataFrame by cell id, so the batches
        may be in any order.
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
    patterns = [layers] if isinstance(layers, str) else layers
    layers_by_pattern = {pattern: find_layers(module, pattern) for pattern in patterns}
    chosen_layers: LayersByName = {}
    for matches in layers_by_pattern.values():
        chosen_layers |= matches
    device = find_device(module)

    require_every_cell(batches)
    if not ids:
        with preserve_generators(batches, device):
            require_cells_in_order(batches)

    masks = Masks()
    pooled = PooledLayers(
        chosen_layers, pooling, has_tokens_first(module), masks.mark_counted_tokens
    )
    cell_ids = []

    with ExitStack() as undo:
        undo.enter_context(evaluating(module))
        undo.enter_context(disable_compilation())
        undo.enter_context(preserve_generators(batches, device))
        if not mask:
            undo.enter_context(masks.record_from(module))
        outputs = undo.enter_context(_record_outputs(chosen_layers))
        single_module = unwrap_parallel(module)

        for batch in _show_progress(batches, progress):
            batch = move_batch(batch, device)
            masks.begin_batch(batch, mask(batch) if mask else None)

            inputs = batch
            if ids:
                batch_ids = ids(batch)
                cell_ids += _convert_ids_to_text(batch_ids)
                if not forward:
                    inputs = drop_ids(batch, batch_ids, single_module)

            run_batch(single_module, inputs, forward)
            _require_layers_called(layers_by_pattern, outputs, module)
            pooled.add_batch(outputs, list_tensor_shapes(batch))
            outputs.clear()

    embeddings = pooled.join_batches()
    return _index_by_id(embeddings, cell_ids) if ids else embeddings


def _show_progress(batches: Iterable[Any], progress: bool | None) -> Iterable[Any]:
    from tqdm.auto import tqdm

    # With disable=None, tqdm itself decides by whether it is writing to a terminal.
    disable = None if progress is None else not progress
    return tqdm(batches, "Embedding", leave=False, disable=disable)


@contextmanager
def _record_outputs(layers: LayersByName) -> Iterator[dict[str, torch.Tensor]]:
    """Gives a dict that fills with each layer's output, in the order in which the layers run.

    Of an output with several tensors, the first is kept. The caller clears the dict after each
    batch.
    """
    outputs = {}

    def record(name: str, _module: Any, _inputs: Any, output: Any) -> None:
        first_tensor = next(find_tensors(output), None)
        if first_tensor is None:
            raise StudyError(
                f"The layer {name!r} gives a {type(output).__name__}, and no tensor. Name another."
            )
        # Parts of a batch could be joined, but a forward that cuts one up may also have sorted it.
        if name in outputs:
            raise StudyError(
                f"The layer {name!r} runs several times for one batch, so no one output is that of "
                "its cells. If your forward works in parts, give batches that are no larger than "
                "one part. If the module uses this layer more than once, name a layer that runs "
                "once."
            )
        outputs[name] = first_tensor.clone()  # a later layer may change it in place

    with ExitStack() as undo:
        for name, layer in layers.items():
            hook = layer.register_forward_hook(partial(record, name))
            undo.callback(hook.remove)
        yield outputs


def _require_layers_called(
    layers_by_pattern: Mapping[str, LayersByName],
    outputs: Mapping[str, Any],
    module: torch.nn.Module,
) -> None:
    """Stops if none of the layers that match some pattern has run, as a ModuleList never does."""
    for pattern, layers in layers_by_pattern.items():
        if layers.keys().isdisjoint(outputs):
            members_pattern = pattern + ".*"
            raise StudyError(
                f"No layer named {pattern!r} was called. For the members of a list, write "
                f"{members_pattern!r}. The module has {list_layers(module)}."
            )


def _convert_ids_to_text(ids: Any) -> list[str]:
    if hasattr(ids, "tolist"):  # the text of a tensor's element would be "tensor(7)"
        ids = ids.tolist()
    return [str(cell_id) for cell_id in ids]


def _index_by_id(embeddings: Mapping[str, Array], cell_ids: list[str]) -> dict[str, Any]:
    """Gives each embedding as a DataFrame whose index is the cells' ids."""
    import pandas as pd

    index = pd.Index(cell_ids)
    if index.has_duplicates:
        examples = quote_all(index[index.duplicated()][:3])
        raise StudyError(f"The batches have some cells twice, such as {examples}.")

    for name, embedding in embeddings.items():
        if len(embedding) != len(index):
            raise StudyError(
                f"ids= gives {len(index):,} ids, and the layer {name!r} gives "
                f"{len(embedding):,} rows."
            )
    return {name: pd.DataFrame(embedding, index) for name, embedding in embeddings.items()}
