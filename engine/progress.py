"""Shows how far a long stage has come, as a bar or as lines in the log.

A background thread polls the calls for being done, so work by other processes is counted too.
"""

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
MOST_SECONDS_BETWEEN_LINES = 60
SECONDS_BEFORE_A_BAR = 1
SECONDS_BETWEEN_BAR_UPDATES = 0.3

STDERR_DESCRIPTOR = 2


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Sends the log to the real standard error, past pytest's capture and from its workers too."""
    with os.fdopen(os.dup(STDERR_DESCRIPTOR), "w", errors="replace") as stream:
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
def report_progress(calls: Sequence[Any], shows_bars: bool) -> Iterator[None]:
    """Shows how many of the `Call`s are done, for as long as the block runs."""
    finished = threading.Event()
    report = _draw_bar if shows_bars else _log_progress
    reporter = threading.Thread(target=report, args=(calls, finished), daemon=True)

    reporter.start()
    try:
        yield
    finally:
        finished.set()
        reporter.join()


def _log_progress(calls: Sequence[Any], finished: threading.Event) -> None:
    """Logs a line of progress from time to time, and ever more rarely, until `finished` is set."""
    start = time.monotonic()
    pause = QUIET_SECONDS

    while not finished.wait(QUIET_SECONDS):
        # Of the workers of one pytest run, the one that has this lock speaks for all.
        run_id = os.environ.get("PYTEST_XDIST_TESTRUNUID", os.getpid())
        with cache.lock(f"progress-{run_id}", timeout=0) as has_lock:
            while has_lock:
                pending = [call.label for call in calls if not call.is_done()]
                if not pending:
                    break
                _log_line(pending, total=len(calls), seconds=time.monotonic() - start)

                pause = min(2 * pause, MOST_SECONDS_BETWEEN_LINES)
                if finished.wait(pause):
                    return


def _log_line(pending_labels: list[str], total: int, seconds: float) -> None:
    step = pending_labels[0]
    if len(set(pending_labels)) > 1:
        step += " and more"
    log.info("%s: %d of %d done after %.0f s", step, total - len(pending_labels), total, seconds)


def _draw_bar(calls: Sequence[Any], finished: threading.Event) -> None:
    """Draws a bar until `finished` is set. A short stage gets none."""
    if finished.wait(SECONDS_BEFORE_A_BAR):
        return
    from tqdm.auto import tqdm

    with tqdm(total=len(calls), desc=calls[0].label, unit="step", leave=False) as bar:
        while not finished.wait(SECONDS_BETWEEN_BAR_UPDATES):
            done_count = sum(call.is_done() for call in calls)
            bar.update(done_count - bar.n)
