"""Arrays that may be too large to hold, kept in a temporary file for as long as they are in use."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np

from ..study.errors import StudyError

HELD_IN_MEMORY = 8 << 20  # bytes


def spill_to_disk(blocks: Iterable[np.ndarray], width: int) -> np.ndarray:
    """Runs of rows as one float32 array. A large one is mapped from a file that has no name, so it leaves no litter."""
    blocks, held, size = iter(blocks), [np.empty((0, width), np.float32)], 0
    while size <= HELD_IN_MEMORY:
        block = next(blocks, None)
        if block is None:
            return np.vstack(held)
        held.append(np.asarray(block, np.float32).reshape(len(block), width))
        size += held[-1].nbytes

    with _writing():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        rows = 0
        for block in chain(held, blocks):
            rows += len(block)
            with _writing():
                file.write(np.asarray(block, np.float32).tobytes())
                file.flush()
        return np.asarray(np.memmap(file, np.float32, "r", shape=(rows, width)))


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StudyError(
            f"Cannot write a temporary file: {error.strerror}. Point TMPDIR at a disk with room."
        ) from None
