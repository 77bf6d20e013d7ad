"""Settings that last for one call of the library."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from .machine import settings
from .threads import turn
from .trimming import trim


@contextmanager
def running(scheduler: str | None = None, progress: bool | None = None, uses_cache: bool = True) -> Iterator[None]:
    """Unless told, bars are shown in a notebook or a terminal. Calls from several threads take turns."""
    with turn:
        before, start = replace(settings), time.time()
        settings.scheduler = scheduler or settings.scheduler
        settings.shows_bars = ("ipykernel" in sys.modules or sys.stderr.isatty()) if progress is None else progress
        settings.uses_cache = uses_cache
        try:
            yield
            if uses_cache:
                trim(start)
        finally:
            vars(settings).update(vars(before))
