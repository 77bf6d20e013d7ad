"""Calls in threads: each on one core, stopped at once by Ctrl-C, and leaving the process as it was."""

import ctypes
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TypeVar

from .machine import available_threads

T = TypeVar("T")
R = TypeVar("R")
NAME = "cellclaims worker"
turn = threading.RLock()
users_code = threading.RLock()  # held while it runs, as it may keep state between two of its lines


class _Stopped(BaseException):
    """Raised within a thread whose caller was interrupted."""


def _is_worker() -> bool:
    return threading.current_thread().name.startswith(NAME)


@contextmanager
def single_threaded(with_torch: bool = True) -> Iterator[None]:
    """The limits are the whole process's, so callers in several threads take turns. A worker has its caller's."""
    # Calls that silence warnings in several threads can leave them silenced.
    with nullcontext() if _is_worker() else turn, warnings.catch_warnings(), limits(with_torch):
        yield


def limits(with_torch: bool) -> ExitStack:
    """They reach only the libraries that are loaded, so this loads them. torch takes seconds, so only if asked."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_limits

    restoring = ExitStack()
    if with_torch:
        import torch

        restoring.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
    restoring.enter_context(threadpool_limits(1))
    return restoring


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """By default on all the cores that we may use. Work that already shares them is not divided again."""
    threads = 1 if _is_worker() else threads or available_threads()
    busy, lock = set[int](), threading.Lock()

    def tracked(item: T) -> R:
        try:
            with lock:
                busy.add(threading.get_ident())
            return work(item)
        finally:
            with lock:
                busy.discard(threading.get_ident())

    if threads == 1 or len(items) <= 1:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(threads, NAME)
    try:
        return list(pool.map(tracked, items))
    except KeyboardInterrupt:
        pool.shutdown(wait=False, cancel_futures=True)
        with lock:
            for thread in busy:  # only the main thread gets signals, and a call may take minutes
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Stopped))
        raise
    finally:
        pool.shutdown(cancel_futures=True)
