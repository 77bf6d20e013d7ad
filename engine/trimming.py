"""Keeps the cache within its size limit, by removing the files that were used least recently.

A result that was removed is computed again if it is wanted. So a process that loses a file to
another's trimming keeps what it has open, and computes the rest again.
"""

import atexit
import functools
import math
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from ..study.errors import StudyError
from . import cache

DEFAULT_GIGABYTES = 20
BYTES_PER_GIGABYTE = 1e9
TRIMMED_FOLDERS = ("entries", "arrays", "unpacked", "digests")

# These are in seconds.
ABANDONED_AFTER = 24 * 3600  # an unfinished file of this age is removed, whoever wrote it
CLOCK_SLACK = 0.02  # a file's time comes from a coarser clock than time.time()
MEASUREMENT_HOLDS_FOR = 60  # for so long, the cache's last measured size is trusted

# For each cache's root, its size in bytes and the time.monotonic() at which that was measured.
_last_measurements: dict[Path, tuple[float, float]] = {}


def read_size_limit() -> float:
    """Reads the cache's size limit from CELLCLAIMS_CACHE_GB, and gives it in bytes."""
    setting = os.environ.get("CELLCLAIMS_CACHE_GB") or DEFAULT_GIGABYTES
    with suppress(ValueError):
        gigabytes = float(setting)
        if gigabytes >= 0:
            return BYTES_PER_GIGABYTE * gigabytes
    raise StudyError(
        f"CELLCLAIMS_CACHE_GB is {setting!r}. "
        f"Give a number of gigabytes, such as {DEFAULT_GIGABYTES}."
    )


def trim(sparing_since: float) -> None:
    """Removes the least recently used files until the cache is within its limit.

    Files used since the time `sparing_since`, at which a run began, always stay. Otherwise a study
    that is larger than the limit would be computed again and again.
    """
    _remove_abandoned_drafts()

    files: list[cache.OwnFile] = []
    for name in TRIMMED_FOLDERS:
        files.extend(cache.find_own_files(name))
    size = sum(file.size for file in files)
    _last_measurements[cache.find_root()] = (size, time.monotonic())

    excess = size - read_size_limit()
    for file in sorted(files, key=lambda file: file.last_used):
        if excess <= 0 or file.last_used >= sparing_since - CLOCK_SLACK:
            return
        with suppress(OSError):
            was_just_used = os.stat(file.path).st_mtime != file.last_used
            if not was_just_used:
                os.unlink(file.path)
                excess -= file.size


def trim_if_due(sparing_since: float) -> None:
    """Trims the cache, unless it was measured a moment ago at no more than half of its limit.

    Measuring a large cache takes longer than a small analysis.
    """
    size, measured_at = _last_measurements.get(cache.find_root(), (math.inf, 0))
    is_near_limit = size > read_size_limit() / 2
    is_outdated = time.monotonic() > measured_at + MEASUREMENT_HOLDS_FOR
    if is_near_limit or is_outdated:
        trim(sparing_since)


@functools.cache
def trim_at_exit() -> None:
    """Arranges for the cache to be trimmed when this process ends. Only the first call counts."""
    read_size_limit()  # so that a wrong setting is reported before any work is done
    atexit.register(trim, time.time())


def _remove_abandoned_drafts() -> None:
    """Removes the unfinished files that a killed run left.

    They are those of a process of this machine that is gone, and any that are a day old.
    """
    import psutil

    for file in cache.find_own_files("unfinished"):
        folder = os.path.dirname(file.path)
        local_owner = re.match(rf"{cache.make_draft_prefix()}(\d+)-", os.path.basename(folder))
        is_orphaned = local_owner is not None and not psutil.pid_exists(int(local_owner[1]))
        is_old = file.last_used < time.time() - ABANDONED_AFTER

        if is_orphaned or is_old:
            with suppress(OSError):
                os.unlink(file.path)
                os.rmdir(folder)  # this succeeds once the folder is empty
