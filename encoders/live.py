"""A PyTorch module that the user holds, perhaps in the middle of its training."""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from ..probes.arrays import Array
from ..study.errors import StudyError, listed
from .live_pooling import PooledLayers, Pooling, says_tokens_first, takes_two

SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


def capture(
    module: torch.nn.Module,
    batches: Iterable[Any],
    *,
    layers: str | Sequence[str],
    pooling: Pooling | Sequence[Pooling] = "mean",
    mask: Callable[[Any], Any] | None = None,
    forward: Callable[..., Any] | None = None,
    progress: bool | None = None,
) -> dict[str, Array]:
    """Runs a module over your batches, and gives the pooled output of each named layer, shallow to deep.

    Every call takes the result as an embedding. Modes, hooks, gradients and random generators stay as they were.

    Parameters
    ----------
    module
        Any PyTorch module, on any device and in any precision. Batches are moved to its device.
    batches
        A DataLoader, or any iterable, in the order of the cells. A mapping is passed as ``module(**batch)``, a tuple
        or list as ``module(*batch)``, and anything else as ``module(batch)``.
    layers
        Names of submodules, in which ``*`` stands for one part: ``"encoder.layers.*"``.
    pooling
        "mean", "cls", or a function of the tokens (cells, tokens, width) and, if it takes one, their mask.
        With several, each layer is given once for each, as "layers.0 mean" and "layers.0 cls".
    mask
        From a batch to the tokens that count; by default, its ``attention_mask``.
    forward
        A function of the batch, or of the module and the batch, that runs the module in place of the calls above.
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

    _require_every_cell_in_order(batches)
    by_pattern = {one: _matching(module, one) for one in ([layers] if isinstance(layers, str) else layers)}
    watched = {name: submodule for found in by_pattern.values() for name, submodule in found.items()}
    pooled = PooledLayers(watched, pooling, is_tokens_first=any(map(says_tokens_first, module.modules())))
    device = next((tensor.device for tensor in (*module.parameters(), *module.buffers())), None)
    with evaluating(module), _keeping_generators(batches, device), _recording(watched) as outputs:
        for batch in tqdm(batches, "Embedding", leave=False, disable=None if progress is None else not progress):
            batch = _moved(batch, device)
            _run(module, batch, forward)
            _require_calls(by_pattern, outputs, module)
            pooled.add(outputs, _mask_of(batch, mask), _cells_in(batch))
            outputs.clear()
    return pooled.arrays()


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Within this the module is in eval mode and makes no gradients. Then each submodule has its own mode back.

    `module.train()` would not do that: it wakes the submodules that were frozen.
    """
    modes = {submodule: submodule.training for submodule in module.modules()}
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for submodule, was_training in modes.items():
            submodule.training = was_training


@contextmanager
def _keeping_generators(batches: Any, device: torch.device | None) -> Iterator[None]:
    """Even a loader that does not shuffle draws a seed, which would change the course of a training."""
    devices = [device] if device and device.type != "cpu" else []
    with ExitStack() as restoring:
        restoring.enter_context(torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"))
        restoring.callback(np.random.set_state, np.random.get_state())
        restoring.callback(random.setstate, random.getstate())
        if isinstance(generator := getattr(batches, "generator", None), torch.Generator):
            restoring.callback(generator.set_state, generator.get_state())
        yield


@contextmanager
def _recording(watched: dict[str, torch.nn.Module]) -> Iterator[dict[str, torch.Tensor]]:
    """Gives each layer's last output, in the order in which they ran."""
    outputs = {}

    def record(name: str, _module: Any, _inputs: Any, output: Any) -> None:
        tensor = next(_tensors_in(output), None)
        if tensor is None:
            raise StudyError(f"The layer {name!r} gives a {type(output).__name__}, and no tensor. Name another.")
        outputs[name] = tensor.clone()  # a later layer may change it in place

    with ExitStack() as removing:
        for name, submodule in watched.items():
            removing.callback(submodule.register_forward_hook(partial(record, name)).remove)
        yield outputs


def _matching(module: torch.nn.Module, pattern: str) -> dict[str, torch.nn.Module]:
    expression = re.escape(pattern).replace(r"\*", "[^.]+")
    found = {name: submodule for name, submodule in module.named_modules() if re.fullmatch(expression, name)}
    if not found:
        raise StudyError(f"No layer is named {pattern!r}. The module has {_names_in(module)}.")
    return found


def _names_in(module: torch.nn.Module) -> str:
    depths = {name: name.count(".") for name, _ in module.named_modules() if name}
    return listed(sorted(depths, key=depths.__getitem__), 80)


def _require_calls(by_pattern: Mapping[str, Mapping[str, Any]], outputs: Mapping[str, Any], module: Any) -> None:
    for pattern, found in by_pattern.items():
        if not found.keys() & outputs.keys():
            raise StudyError(
                f"No layer named {pattern!r} was called. For the members of a list, write {pattern + '.*'!r}. "
                f"The module has {_names_in(module)}."
            )


def _require_every_cell_in_order(batches: Any) -> None:
    sampler = getattr(getattr(batches, "batch_sampler", None), "sampler", getattr(batches, "sampler", None))
    if isinstance(sampler, SHUFFLING) or getattr(sampler, "shuffle", False) is True:
        raise StudyError(
            "This loader shuffles, so its rows would not be those of your cells. Give one with shuffle=False."
        )
    if getattr(batches, "drop_last", False):
        raise StudyError("This loader drops its last cells. Give one with drop_last=False.")


def _run(module: torch.nn.Module, batch: Any, forward: Callable[..., Any] | None) -> None:
    if forward:
        forward(*([module, batch] if takes_two(forward) else [batch]))
    elif isinstance(batch, Mapping):
        module(**batch)
    elif isinstance(batch, tuple | list):
        module(*batch)
    else:
        module(batch)


def _moved(batch: Any, device: torch.device | None) -> Any:
    if isinstance(batch, torch.Tensor):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {name: _moved(value, device) for name, value in batch.items()}
    if isinstance(batch, tuple | list):
        moved = [_moved(value, device) for value in batch]
        return type(batch)(*moved) if hasattr(batch, "_fields") else type(batch)(moved)
    return batch


def _mask_of(batch: Any, mask: Callable[[Any], Any] | None) -> torch.Tensor | None:
    if mask:
        return torch.as_tensor(mask(batch)).bool()
    if isinstance(batch, Mapping) and batch.get("attention_mask") is not None:
        return torch.as_tensor(batch["attention_mask"]).bool()
    if isinstance(batch, Mapping) and batch.get("src_key_padding_mask") is not None:
        return ~batch["src_key_padding_mask"].bool()
    return None


def _cells_in(batch: Any) -> int | None:
    return next((tensor.size(0) for tensor in _tensors_in(batch) if tensor.dim()), None)


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)
