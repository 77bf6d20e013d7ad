"""Settings that last for one call of the library."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .machine import settings
from .trimming import trim


@contextmanager
def running(scheduler: str | None, progress: bool | None) -> Iterator[None]:
    """Unless told, bars are shown in a notebook or a terminal."""
    before, start = (settings.scheduler, settings.shows_bars), time.time()
    settings.scheduler = scheduler or settings.scheduler
    settings.shows_bars = ("ipykernel" in sys.modules or sys.stderr.isatty()) if progress is None else progress
    try:
        yield
        trim(start)
    finally:
        settings.scheduler, settings.shows_bars = before
