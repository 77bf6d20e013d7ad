"""Lines that say how far a long stage has come."""

import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from . import cache

log = logging.getLogger("cellclaims")
QUIET_SECONDS = 8  # before the first line of progress


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """On the real standard error, past pytest's capture and from workers too."""
    with os.fdopen(os.dup(2), "w", errors="replace") as stream:
        handler = logging.StreamHandler(stream)
        handler.setFormatter(logging.Formatter("cellclaims: %(message)s"))
        log.setLevel(logging.INFO)
        log.propagate = False
        log.addHandler(handler)
        try:
            yield
        finally:
            log.removeHandler(handler)


@contextmanager
def reporting(calls: Sequence[Any], shows_bars: bool) -> Iterator[None]:
    """Shows how many of the calls are done: as a bar, or in the log, ever more rarely."""
    finished, start = threading.Event(), time.monotonic()

    def tell() -> None:
        pause = QUIET_SECONDS
        while not finished.wait(QUIET_SECONDS):
            # One of a run's workers speaks for all.
            with cache.lock(
                f"progress-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}", 0
            ) as is_ours:
                while is_ours and (left := [call.label for call in calls if not call.is_done()]):
                    step = left[0] + (" and more" if len(set(left)) > 1 else "")
                    done, taken = len(calls) - len(left), time.monotonic() - start
                    log.info("%s: %d of %d done after %.0f s", step, done, len(calls), taken)
                    if finished.wait(pause := min(2 * pause, 60)):
                        return

    def draw() -> None:
        if finished.wait(1):
            return
        from tqdm.auto import tqdm

        with tqdm(total=len(calls), desc=calls[0].label, unit="step", leave=False) as bar:
            while not finished.wait(0.3):
                bar.update(sum(call.is_done() for call in calls) - bar.n)

    (teller := threading.Thread(target=draw if shows_bars else tell, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        teller.join()
