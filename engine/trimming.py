"""The cache's size limit. What was used least recently goes first, and is computed again if it is wanted.

A process that loses a file to another's trimming keeps what it has open, and computes the rest again.
"""

import atexit
import math
import os
import re
import time
from contextlib import suppress
from functools import cache as remember
from pathlib import Path

from ..study.errors import StudyError
from . import cache

DEFAULT_GIGABYTES = 20
TRIMMED_FOLDERS = ("entries", "arrays", "unpacked", "digests")
ABANDONED_AFTER = 24 * 3600  # seconds
CLOCK_SLACK = 0.02  # seconds; a file's time comes from a coarser clock than ours
COUNT_HOLDS_FOR = 60  # seconds

_last_counts: dict[Path, tuple[float, float]] = {}  # by cache: its size, and when it was counted


def limit() -> float:
    """In bytes."""
    given = os.environ.get("CELLCLAIMS_CACHE_GB") or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if float(given) >= 0:
            return 1e9 * float(given)
    raise StudyError(
        f"CELLCLAIMS_CACHE_GB is {given!r}. Give a number of gigabytes, such as {DEFAULT_GIGABYTES}."
    )


def trim(sparing_since: float) -> None:
    """What a run itself used stays, so that a study larger than the limit is not computed again and again."""
    _remove_abandoned()
    files = [file for name in TRIMMED_FOLDERS for file in cache.own_files(name)]
    size = sum(file.size for file in files)
    _last_counts[cache.root()] = size, time.monotonic()
    excess = size - limit()
    for file in sorted(files, key=lambda file: file.used):
        if excess <= 0 or file.used >= sparing_since - CLOCK_SLACK:
            return
        with suppress(OSError):
            if os.stat(file.path).st_mtime == file.used:  # else it has just been used again
                os.unlink(file.path)
                excess -= file.size


def trim_if_due(sparing_since: float) -> None:
    """Counting a large cache takes longer than a small call. So one that was just far below its limit is left."""
    size, counted_at = _last_counts.get(cache.root(), (math.inf, 0))
    if size > limit() / 2 or time.monotonic() > counted_at + COUNT_HOLDS_FOR:
        trim(sparing_since)


def _remove_abandoned() -> None:
    """What a killed run left: the drafts of a process of this machine that is gone, and any that are a day old."""
    import psutil

    for file in cache.own_files("unfinished"):
        folder = os.path.dirname(file.path)
        owner = re.match(rf"{cache.draft_prefix()}(\d+)-", os.path.basename(folder))
        if (
            owner and not psutil.pid_exists(int(owner[1]))
        ) or file.used < time.time() - ABANDONED_AFTER:
            with suppress(OSError):
                os.unlink(file.path)
                os.rmdir(folder)  # once it is empty


@remember
def trim_at_exit() -> None:
    """Called at a process's first cached call. A wrong limit is told then."""
    limit()
    atexit.register(trim, time.time())
