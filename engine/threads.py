"""Calls in threads: each on one core, stopped at once by Ctrl-C, and leaving the process as it was."""

import ctypes
import operator
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar, cast

from .machine import available_threads

T = TypeVar("T")
R = TypeVar("R")
NAME = "cellclaims worker"
turn = threading.RLock()
users_code = threading.RLock()  # held while it runs, as it may keep state between two of its lines
SECONDS_BETWEEN_CHECKS = 0.05  # a thread that waits cannot be stopped, so it wakes this often

_threads_on_cores: set[threading.Thread] = set()
_cores_changed = threading.Condition()


class _Stopped(BaseException):
    """Raised within a thread whose caller was interrupted."""


def _is_worker() -> bool:
    return threading.current_thread().name.startswith(NAME)


@contextmanager
def single_threaded(with_torch: bool = True) -> Iterator[None]:
    """The limits are the whole process's, so callers in several threads take turns. A worker has its caller's."""
    # Calls that silence warnings in several threads can leave them silenced.
    with (
        nullcontext() if _is_worker() else turn,
        warnings.catch_warnings(),
        limit_threads(with_torch),
    ):
        yield


def limit_threads(with_torch: bool) -> ExitStack:
    """They reach only the libraries that are loaded, so this loads them. torch takes seconds, so only if asked."""
    import scipy.linalg  # noqa: F401

    restoring = ExitStack()
    if with_torch:
        import torch

        restoring.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
    restoring.enter_context(_find_thread_pools(len(sys.modules)).limit(limits=1))
    return restoring


@lru_cache(maxsize=1)
def _find_thread_pools(imported_modules: int) -> Any:
    """The search takes longer than a small step, and only an import can change its result."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """Maps `work` over the items, by default on all the cores that we may use.

    The caller takes one item after another, and a helper joins in whenever a core is free. So these maps can nest:
    the last long item of an outer map shares its own parts. A helper asks for a core anew before each item.
    """
    if len(items) <= 1:
        return [work(item) for item in items]
    cores = threads or available_threads()
    outcomes = [Future[R]() for _ in items]
    queue = deque(zip(items, outcomes, strict=True))

    def help_out() -> None:
        with suppress(KeyboardInterrupt, _Stopped):
            while queue:
                with _on_a_core(lambda: not queue or len(_threads_on_cores) < cores):
                    _work_on_next(queue, work)

    helpers = [
        threading.Thread(target=help_out, name=NAME) for _ in range(min(cores, len(items)) - 1)
    ]
    with _on_a_core():
        try:
            for helper in helpers:
                helper.start()
            while queue:
                _work_on_next(queue, work)
            _lend_core_to(helpers)
        except BaseException:
            queue.clear()
            _stop(helpers)
            raise
    return [outcome.result() for outcome in outcomes]


def side_by_side(first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
    """Calls both, at the same time if a core is free."""
    return cast(tuple[T, R], tuple(in_threads(operator.call, [first, second])))


def _work_on_next(queue: deque[tuple[T, Future[R]]], work: Callable[[T], R]) -> None:
    """After an error no further item is begun. They are taken in order, so the first that fails is always reached."""
    try:
        item, outcome = queue.popleft()
    except IndexError:
        return  # another thread took the last one
    try:
        outcome.set_result(work(item))
    except BaseException as error:
        queue.clear()
        outcome.set_exception(error)
        if isinstance(error, KeyboardInterrupt | _Stopped):
            raise


@contextmanager
def _on_a_core(may_start: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Counts this thread among those that use a core. One that is counted already stays so afterwards."""
    thread = threading.current_thread()
    was_counted = thread in _threads_on_cores
    try:
        with _cores_changed:
            _cores_changed.wait_for(may_start)
            _threads_on_cores.add(thread)
        yield
    finally:
        if was_counted:
            _threads_on_cores.add(thread)
        else:
            _leave_core()


def _leave_core() -> None:
    with _cores_changed:
        _threads_on_cores.discard(threading.current_thread())
        _cores_changed.notify_all()


def _lend_core_to(helpers: list[threading.Thread]) -> None:
    """Waits until they have finished."""
    _leave_core()
    for helper in helpers:
        while helper.is_alive():
            helper.join(SECONDS_BETWEEN_CHECKS)


def _stop(helpers: list[threading.Thread]) -> None:
    """Raises an exception within each. Only the main thread gets signals, and an item may take minutes."""
    with _cores_changed:
        for helper in helpers:
            if helper.ident and helper.is_alive():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(helper.ident), ctypes.py_object(_Stopped)
                )
    _lend_core_to(helpers)


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Gives the items, and fetches each in another thread while the one before is in use. None may be None.

    That starts with the second, as many callers only glance at the first.
    """
    yield from islice(items, 1)
    with ThreadPoolExecutor(1, NAME) as reader:
        following = reader.submit(next, items, None)
        while (item := following.result()) is not None:
            following = reader.submit(next, items, None)
            yield item
