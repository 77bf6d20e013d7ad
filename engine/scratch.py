"""Arrays that may be too large for memory, kept in a temporary file while they are in use."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np

from ..study.errors import StudyError

HELD_IN_MEMORY = 8 << 20  # bytes; a larger array goes to a file


def spill_to_disk(blocks: Iterable[np.ndarray], width: int) -> np.ndarray:
    """Joins blocks of rows into one (rows, width) float32 array, which is on disk if it is large.

    A large array is memory-mapped from a file that has no name, so it leaves nothing behind.
    """
    remaining = iter(blocks)
    held = [np.empty((0, width), np.float32)]  # gives the shape if there are no blocks
    held_bytes = 0

    while held_bytes <= HELD_IN_MEMORY:
        block = next(remaining, None)
        if block is None:
            return np.vstack(held)
        held.append(np.asarray(block, np.float32).reshape(len(block), width))
        held_bytes += held[-1].nbytes

    # Only the writing is guarded. An OSError from making a block has nothing to do with TMPDIR.
    with _explain_write_errors():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        row_count = 0
        for block in chain(held, remaining):
            row_count += len(block)
            with _explain_write_errors():
                file.write(np.asarray(block, np.float32).tobytes())
                file.flush()
        return np.asarray(np.memmap(file, np.float32, mode="r", shape=(row_count, width)))


@contextmanager
def _explain_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StudyError(
            f"Cannot write a temporary file: {error.strerror}. Point TMPDIR at a disk with room."
        ) from None
