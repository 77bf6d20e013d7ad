"""The user's module: its layers by name, and its modes, which are left as they were.

Wrappers such as DataParallel, torch.compile and PEFT add prefixes to the names of a module's
layers. A layer's *plain* name is the one that it would have without them.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from ...study.errors import StudyError, quote_all

LayersByName = dict[str, torch.nn.Module]

PARALLEL_WRAPPERS = (DataParallel, DistributedDataParallel)
# Where torch.compile, FSDP and activation checkpointing keep the module that they wrap.
WRAPPED_ATTRIBUTES = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
MAX_LAYERS_LISTED = 80  # in a message


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Puts a module in eval mode without gradients, and then gives each submodule its mode back.

    Calling `module.train()` afterwards would not do that, as it also wakes the submodules that
    were frozen.
    """
    submodules = module.named_modules(remove_duplicate=False)
    modes = [(submodule, submodule.training) for _, submodule in submodules]
    weight_copies = _copy_weights_that_modes_may_change(module)
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        with torch.no_grad():
            # Setting `.training` would skip a layer's own train(), in which LoRA takes its update
            # out of the weights. Parents come first, as each passes its mode on to its children.
            for submodule, was_training in modes:
                if submodule.training != was_training:
                    submodule.train(was_training)

            # Adding an update and taking it off again leaves rounding errors, which are large in
            # half precision.
            for weight, original in weight_copies:
                if not torch.equal(weight.cpu(), original):
                    weight.data.copy_(original)


def _copy_weights_that_modes_may_change(
    module: torch.nn.Module,
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pairs each weight of a layer that has a train() of its own with a copy on the CPU."""
    copies = []
    for submodule in module.modules():
        if type(submodule).train is torch.nn.Module.train:
            continue
        for weight in submodule.parameters(recurse=False):
            if not weight.is_meta:  # an offloaded weight has no values here
                copies.append((weight, weight.detach().to("cpu", copy=True)))
    return copies


def disable_compilation() -> AbstractContextManager[Any]:
    """Gives a context in which compiled modules run as plain ones.

    Their compiled code would skip any hook that was added after they were compiled.
    """
    # If torch._dynamo is not loaded then nothing is compiled, and importing it would take seconds.
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    return torch.compiler.set_stance("force_eager")


def find_device(module: torch.nn.Module) -> torch.device | None:
    """Gives the device of a module's first parameter or buffer, or None if it has neither."""
    tensors = [*module.parameters(), *module.buffers()]
    return tensors[0].device if tensors else None


def unwrap_parallel(module: torch.nn.Module) -> torch.nn.Module:
    """Takes off a parallel wrapper, so that the module runs on one device.

    The wrapper's replicas would each report a part of a batch to the hooks, in any order.
    """
    uncompiled = getattr(module, "_orig_mod", module)
    return uncompiled.module if isinstance(uncompiled, PARALLEL_WRAPPERS) else module


def find_layers(module: torch.nn.Module, pattern: str) -> LayersByName:
    """Finds the layers whose names match a pattern, in which `*` stands for one part of a name.

    The plain names are tried first, and then those of `named_modules`, with the wrappers' prefixes.
    """
    regex = re.compile(re.escape(pattern).replace(r"\*", "[^.]+"))
    for layers in (_name_layers_plainly(module), dict(module.named_modules())):
        matches = {name: layer for name, layer in layers.items() if regex.fullmatch(name)}
        if matches:
            return matches
    raise StudyError(f"No layer is named {pattern!r}. The module has {list_layers(module)}.")


def list_layers(module: torch.nn.Module) -> str:
    """Lists the layers' plain names for a message, the outermost first."""
    names = [name for name in _name_layers_plainly(module) if name]
    names.sort(key=lambda name: name.count("."))
    return quote_all(names, MAX_LAYERS_LISTED)


def _name_layers_plainly(module: torch.nn.Module, name: str = "") -> LayersByName:
    """Gives a module, which is called `name`, and all the layers within it, by plain name."""
    module = _unwrap(module)
    layers = {name: module}
    for child_name, child in module.named_children():
        full_name = f"{name}.{child_name}" if name else child_name
        layers |= _name_layers_plainly(child, full_name)
    return layers


def _unwrap(module: Any) -> torch.nn.Module:
    """Takes every wrapper that we know off a module."""
    if isinstance(module, PARALLEL_WRAPPERS):
        return _unwrap(module.module)
    for name, child in module.named_children():
        if name in WRAPPED_ATTRIBUTES:
            return _unwrap(child)
    if hasattr(type(module), "get_base_model"):  # a PEFT model
        return _unwrap(module.get_base_model())
    return module
