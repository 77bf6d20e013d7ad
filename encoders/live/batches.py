"""The user's batches: whether they give the cells in order, and how each is passed to the module."""

import copy
import inspect
import random
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from ...study.errors import StudyError
from .pooling import takes_a_mask

OR_GIVE_IDS = "or pass ids=, a function from a batch to its cells' ids."


def require_every_cell(batches: Any) -> None:
    if getattr(batches, "drop_last", False) or getattr(
        getattr(batches, "batch_sampler", None), "drop_last", False
    ):
        raise StudyError("This loader drops its last cells. Give one with drop_last=False.")


def require_cells_in_order(batches: Any) -> None:
    """Stops if a DataLoader's sampler or collate function moves cells. Other iterables cannot be checked."""
    if not isinstance(batches, DataLoader) or isinstance(batches.dataset, IterableDataset):
        return
    sampler: Any = batches.sampler if batches.batch_sampler is None else batches.batch_sampler
    draws = (
        [] if isinstance(sampler, Iterator) else list(sampler)
    )  # reading an iterator would use it up
    indices = [index for draw in draws for index in np.ravel(draw).tolist()]
    is_rising = all(
        earlier < later for earlier, later in pairwise(indices) if isinstance(later, int)
    )
    if isinstance(sampler, Iterator) or not is_rising:
        raise StudyError(
            "This loader shuffles or sorts the cells, so its rows would not be those of your data. "
            f"Give one with shuffle=False and no sampler of its own, {OR_GIVE_IDS}"
        )
    if draws and batches.batch_sampler is not None and _sorts_a_batch(batches, draws[0]):
        raise StudyError(
            "This loader's collate_fn sorts the cells of a batch, so its rows would not be those of your data. "
            f"Give one that keeps their order, {OR_GIVE_IDS}"
        )


def _sorts_a_batch(loader: DataLoader[Any], indices: list[Any]) -> bool:
    """Collates a batch forwards and backwards. If the cells are sorted, they come out alike, and not reversed."""
    forwards, backwards = (
        loader.collate_fn([loader.dataset[index] for index in order])
        for order in (indices, indices[::-1])
    )
    for one, other in zip(find_tensors(forwards), find_tensors(backwards), strict=False):
        is_by_cell = one.dim() > 1 and len(one) == len(indices) and one.layout == torch.strided
        if not is_by_cell or one.shape != other.shape:
            continue
        # Cells are usually sorted by their number of tokens, which a random mask does not change.
        lengths = (one != 0).flatten(1).sum(1), (other != 0).flatten(1).sum(1)
        for first, second in ((one, other), lengths):
            if torch.equal(first, second) and not torch.equal(first, second.flip(0)):
                return True
    return False


@contextmanager
def keeping_generators(batches: Any, device: torch.device | None) -> Iterator[None]:
    """Even a loader that does not shuffle draws a seed, which would change the course of a training."""
    devices = [device] if device and device.type != "cpu" else []
    with ExitStack() as restoring:
        restoring.enter_context(
            torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda")
        )
        restoring.callback(np.random.set_state, np.random.get_state())
        restoring.callback(random.setstate, random.getstate())
        for owner in (batches, getattr(batches, "sampler", None)):
            if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                restoring.callback(generator.set_state, generator.get_state())
        yield


def run_batch(module: torch.nn.Module, batch: Any, forward: Callable[..., Any] | None) -> None:
    if forward:
        forward(*([module, batch] if takes_a_mask(forward) else [batch]))
        return

    if isinstance(batch, Mapping):
        call, arguments, keywords = "module(**batch)", (), batch
    elif isinstance(batch, tuple | list):
        call, arguments, keywords = "module(*batch)", batch, {}
    else:
        call, arguments, keywords = "module(batch)", (batch,), {}
    try:
        module(*arguments, **keywords)
    except TypeError as error:
        raise StudyError(
            f"The module could not be called as {call}: {error}. Say how to call it with forward=. "
            "For batches of (x, y) that is forward=lambda batch: module(batch[0]), and for a module that takes the "
            "whole batch, forward=lambda batch: module(batch)."
        ) from error


def without_ids(batch: Any, ids: Any, module: torch.nn.Module) -> Any:
    """Leaves the cells' ids out of what the module is called with, unless its forward has a place for them."""
    parameters = inspect.signature(module.forward).parameters
    if isinstance(batch, Mapping):
        return {
            name: value for name, value in batch.items() if value is not ids or name in parameters
        }
    if isinstance(batch, tuple | list):
        required = sum(parameter.default is parameter.empty for parameter in parameters.values())
        return [value for value in batch if value is not ids] if len(batch) > required else batch
    return batch


def move_batch(batch: Any, device: torch.device | None) -> Any:
    """Gives a batch of the same type with its tensors on the device. The user's own stays where it is."""
    if isinstance(batch, torch.Tensor):
        return batch.to(device)
    if isinstance(batch, Mapping):
        moved = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        for name, value in batch.items():
            moved[name] = move_batch(value, device)
        return moved
    if isinstance(batch, tuple | list):
        items = [move_batch(value, device) for value in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch


def find_tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from find_tensors(item)
