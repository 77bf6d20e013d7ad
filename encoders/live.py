"""A PyTorch module that the user holds, perhaps in the middle of its training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
