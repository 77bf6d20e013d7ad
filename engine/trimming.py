"""The cache's size limit. What was used least recently goes first, and is computed again if it is wanted.

A process that loses a file to another's trimming keeps what it has open, and computes the rest again.
"""

import atexit
import os
import time
from contextlib import suppress
from functools import cache as remember

from ..study.errors import StudyError
from . import cache

DEFAULT_GIGABYTES = 20
TRIMMED_FOLDERS = ("entries", "arrays", "unpacked", "digests")
CLOCK_SLACK = 0.02  # seconds; a file's time comes from a coarser clock than ours


def limit() -> float:
    """In bytes."""
    given = os.environ.get("CELLCLAIMS_CACHE_GB") or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if float(given) >= 0:
            return 1e9 * float(given)
    raise StudyError(f"CELLCLAIMS_CACHE_GB is {given!r}. Give a number of gigabytes, such as {DEFAULT_GIGABYTES}.")


def trim(sparing_since: float) -> None:
    """What a run itself used stays, so that a study larger than the limit is not computed again and again."""
    files = [file for name in TRIMMED_FOLDERS for file in cache.own_files(name)]
    excess = sum(file.size for file in files) - limit()
    for file in sorted(files, key=lambda file: file.used):
        if excess <= 0 or file.used >= sparing_since - CLOCK_SLACK:
            return
        with suppress(OSError):
            if os.stat(file.path).st_mtime == file.used:  # else it has just been used again
                os.unlink(file.path)
                excess -= file.size


@remember
def trim_at_exit() -> None:
    """Called at a process's first job. A wrong limit is told then."""
    limit()
    atexit.register(trim, time.time())
