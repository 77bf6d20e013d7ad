"""Arrays that may be too large to hold, kept on disk for as long as they are in use."""

import tempfile
from collections.abc import Iterable
from itertools import chain

import numpy as np

from . import cache
from .machine import settings

HELD_IN_MEMORY = 8 << 20  # bytes


def on_disk(blocks: Iterable[np.ndarray], width: int) -> np.ndarray:
    """Runs of rows as one float32 array. A large one is mapped from a file that has no name, so it leaves no litter."""
    blocks, held, size = iter(blocks), [np.empty((0, width), np.float32)], 0
    while size <= HELD_IN_MEMORY or not settings.uses_cache:  # a Monitor writes nothing
        block = next(blocks, None)
        if block is None:
            return np.vstack(held)
        held.append(np.asarray(block, np.float32).reshape(len(block), width))
        size += held[-1].nbytes
    with cache.writing():
        file = tempfile.TemporaryFile(dir=cache.folder("unfinished"))  # noqa: SIM115
    with file:
        rows = 0
        for block in chain(held, blocks):
            rows += len(block)
            with cache.writing():
                file.write(np.asarray(block, np.float32).tobytes())
                file.flush()
        return np.asarray(np.memmap(file, np.float32, "r", shape=(rows, width)))
