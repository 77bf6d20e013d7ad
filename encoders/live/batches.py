"""The user's batches: whether they give the cells in order, and how each is passed to the module.

A batch may be a tensor, or any nesting of mappings, tuples and lists that holds tensors. Without
cell ids, only their order ties the rows of an embedding to the cells. So a DataLoader is checked
for anything that would drop or move cells.
"""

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
from .pooling import takes_second_argument

OR_GIVE_IDS = "or pass ids=, a function from a batch to its cells' ids."


def require_every_cell(batches: Any) -> None:
    """Stops if a loader, or its batch sampler, drops the last cells."""
    for owner in (batches, getattr(batches, "batch_sampler", None)):
        if getattr(owner, "drop_last", False):
            raise StudyError("This loader drops its last cells. Give one with drop_last=False.")


def require_cells_in_order(batches: Any) -> None:
    """Stops if a DataLoader's sampler or collate function moves cells.

    Other iterables, and loaders of an IterableDataset, cannot be checked.
    """
    if not isinstance(batches, DataLoader) or isinstance(batches.dataset, IterableDataset):
        return

    is_batched = batches.batch_sampler is not None
    sampler: Any = batches.batch_sampler if is_batched else batches.sampler
    # A sampler that is an iterator is refused unread, as reading it would use it up.
    draws = None if isinstance(sampler, Iterator) else list(sampler)
    if draws is None or not _are_indices_rising(draws):
        raise StudyError(
            "This loader shuffles or sorts the cells, so its rows would not be those of your data. "
            f"Give one with shuffle=False and no sampler of its own, {OR_GIVE_IDS}"
        )

    if draws and is_batched and _collate_sorts_cells(batches, draws[0]):
        raise StudyError(
            "This loader's collate_fn sorts the cells of a batch, so its rows would not be those "
            f"of your data. Give one that keeps their order, {OR_GIVE_IDS}"
        )


def _are_indices_rising(draws: list[Any]) -> bool:
    """Says whether a sampler's draws, each an index or a batch of them, are in rising order.

    Indices that are not integers have no order to check.
    """
    indices = []
    for draw in draws:
        indices += np.ravel(draw).tolist()
    return all(earlier < later for earlier, later in pairwise(indices) if isinstance(later, int))


def _collate_sorts_cells(loader: DataLoader[Any], indices: list[Any]) -> bool:
    """Says whether a loader's collate function sorts the cells of a batch.

    The batch is collated forwards and backwards. If its cells are sorted, the two come out the
    same, where they should be each other's reverse.
    """
    forward_batch = loader.collate_fn([loader.dataset[index] for index in indices])
    backward_batch = loader.collate_fn([loader.dataset[index] for index in indices[::-1]])

    tensor_pairs = zip(find_tensors(forward_batch), find_tensors(backward_batch), strict=False)
    for forwards, backwards in tensor_pairs:
        has_row_per_cell = forwards.dim() > 1 and len(forwards) == len(indices)
        is_dense = forwards.layout == torch.strided
        if not (has_row_per_cell and is_dense) or forwards.shape != backwards.shape:
            continue

        if _ignores_reversal(forwards, backwards):
            return True
        # A collate function that masks tokens at random gives other values each time. But cells
        # are usually sorted by their number of tokens, which such a mask does not change.
        if _ignores_reversal(_count_nonzero(forwards), _count_nonzero(backwards)):
            return True
    return False


def _ignores_reversal(forwards: torch.Tensor, backwards: torch.Tensor) -> bool:
    """Says whether two tensors are equal, and not merely because they read the same both ways."""
    return torch.equal(forwards, backwards) and not torch.equal(forwards, backwards.flip(0))


def _count_nonzero(by_cell: torch.Tensor) -> torch.Tensor:
    return (by_cell != 0).flatten(1).sum(dim=1)


@contextmanager
def preserve_generators(batches: Any, device: torch.device | None) -> Iterator[None]:
    """Restores the random generators of torch, NumPy, Python and the loader on leaving.

    Even a loader that does not shuffle draws a seed, which would change the course of a training.
    """
    if device and device.type != "cpu":
        torch_generators = torch.random.fork_rng([device], device_type=device.type)
    else:
        torch_generators = torch.random.fork_rng([], device_type="cuda")  # only the CPU's

    with ExitStack() as undo:
        undo.enter_context(torch_generators)
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        for owner in (batches, getattr(batches, "sampler", None)):
            generator = getattr(owner, "generator", None)
            if isinstance(generator, torch.Generator):
                undo.callback(generator.set_state, generator.get_state())
        yield


def run_batch(module: torch.nn.Module, batch: Any, forward: Callable[..., Any] | None) -> None:
    """Runs the module on a batch, by the user's `forward` or else as the batch's type suggests."""
    if forward:
        if takes_second_argument(forward):
            forward(module, batch)
        else:
            forward(batch)
        return

    arguments = ()
    keywords = {}
    if isinstance(batch, Mapping):
        call = "module(**batch)"
        keywords = batch
    elif isinstance(batch, tuple | list):
        call = "module(*batch)"
        arguments = batch
    else:
        call = "module(batch)"
        arguments = (batch,)

    try:
        module(*arguments, **keywords)
    except TypeError as error:
        raise StudyError(
            f"The module could not be called as {call}: {error}. Say how to call it with forward=. "
            "For batches of (x, y) that is forward=lambda batch: module(batch[0]), and for a "
            "module that takes the whole batch, forward=lambda batch: module(batch)."
        ) from error


def drop_ids(batch: Any, ids: Any, module: torch.nn.Module) -> Any:
    """Gives a batch without its cells' ids, unless the module's forward takes them."""
    parameters = inspect.signature(module.forward).parameters
    if isinstance(batch, Mapping):
        return {
            name: value for name, value in batch.items() if value is not ids or name in parameters
        }

    if isinstance(batch, tuple | list):
        n_required = sum(parameter.default is parameter.empty for parameter in parameters.values())
        if len(batch) > n_required:
            return [value for value in batch if value is not ids]
    return batch


def move_batch(batch: Any, device: torch.device | None) -> Any:
    """Gives a batch of the same type with its tensors on the device.

    The user's own batch stays where it is.
    """
    if isinstance(batch, torch.Tensor):
        return batch.to(device)

    if isinstance(batch, Mapping):
        moved = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        for name, value in batch.items():
            moved[name] = move_batch(value, device)
        return moved

    if isinstance(batch, tuple | list):
        items = [move_batch(value, device) for value in batch]
        is_named_tuple = hasattr(batch, "_fields")
        return type(batch)(*items) if is_named_tuple else type(batch)(items)
    return batch


def find_tensors(value: Any) -> Iterator[torch.Tensor]:
    """Yields every tensor in a nesting of mappings, tuples and lists, in order."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from find_tensors(item)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from find_tensors(item)


def list_tensor_shapes(batch: Any) -> list[torch.Size]:
    """Lists the shapes of a batch's tensors, but for scalars and nested tensors."""
    return [tensor.shape for tensor in find_tensors(batch) if tensor.dim() and not tensor.is_nested]
