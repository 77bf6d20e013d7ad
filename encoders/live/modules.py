"""The user's module: its layers by name, and its modes, which are left as they were."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from ...study.errors import StudyError, quote_all

Layers = dict[str, torch.nn.Module]
PARALLEL = (DataParallel, DistributedDataParallel)
# Where torch.compile, FSDP and activation checkpointing keep the module that they wrap.
WRAPPED_ATTRIBUTES = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Within this the module is in eval mode and makes no gradients. Then each submodule has its own mode back.

    `module.train()` alone would not do that, as it wakes the submodules that were frozen.
    """
    modes = [
        (submodule, submodule.training)
        for _, submodule in module.named_modules(remove_duplicate=False)
    ]
    saved = _copy_weights_that_modes_may_change(module)
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        with torch.no_grad():
            # Setting `.training` would skip a layer's own train(), in which LoRA takes its update out of the weights.
            # Parents come first, because each passes its mode on to its children.
            for submodule, was_training in modes:
                if submodule.training != was_training:
                    submodule.train(was_training)
            # Adding an update and taking it off again leaves rounding errors, which are large in half precision.
            for weight, copy in saved:
                if not torch.equal(weight.cpu(), copy):
                    weight.data.copy_(copy)


def _copy_weights_that_modes_may_change(
    module: torch.nn.Module,
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Copies to the CPU the weights of those layers that have a train() of their own."""
    copies = []
    for submodule in module.modules():
        if type(submodule).train is not torch.nn.Module.train:
            for weight in submodule.parameters(recurse=False):
                if not weight.is_meta:  # an offloaded weight has no values here
                    copies.append((weight, weight.detach().to("cpu", copy=True)))
    return copies


def uncompiled() -> AbstractContextManager[Any]:
    """Within this, compiled modules run as plain ones. Their compiled code would skip any hook that is added now."""
    if (
        "torch._dynamo" not in sys.modules
    ):  # then nothing is compiled, and importing it would take seconds
        return nullcontext()
    return torch.compiler.set_stance("force_eager")


def on_one_device(module: torch.nn.Module) -> torch.nn.Module:
    """Takes off a parallel wrapper, whose replicas would each report a part of a batch, in any order."""
    inner = getattr(module, "_orig_mod", module)
    return inner.module if isinstance(inner, PARALLEL) else module


def find_layers(module: torch.nn.Module, pattern: str) -> Layers:
    """Finds the layers whose names match: as they are called without any wrappers, or as `named_modules` has them."""
    expression = re.escape(pattern).replace(r"\*", "[^.]+")
    for layers in (_name_plainly(module), dict(module.named_modules())):
        found = {name: layer for name, layer in layers.items() if re.fullmatch(expression, name)}
        if found:
            return found
    raise StudyError(f"No layer is named {pattern!r}. The module has {list_layers(module)}.")


def list_layers(module: torch.nn.Module) -> str:
    """Lists the layers' names for a message, the outermost first."""
    names = [name for name in _name_plainly(module) if name]
    names.sort(key=lambda name: name.count("."))
    return quote_all(names, 80)


def _name_plainly(module: torch.nn.Module, name: str = "") -> Layers:
    module = _unwrap(module)
    layers = {name: module}
    for child_name, child in module.named_children():
        layers |= _name_plainly(child, f"{name}.{child_name}" if name else child_name)
    return layers


def _unwrap(module: Any) -> torch.nn.Module:
    if isinstance(module, PARALLEL):
        return _unwrap(module.module)
    for name, child in module.named_children():
        if name in WRAPPED_ATTRIBUTES:
            return _unwrap(child)
    if hasattr(type(module), "get_base_model"):  # PEFT's
        return _unwrap(module.get_base_model())
    return module
