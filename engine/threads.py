"""A parallel map on threads, which can nest and which Ctrl-C stops at once.

Each item runs on one core, because the numerical libraries are held to one thread meanwhile. So no
result depends on the number of cores. Their settings are restored afterwards, and the user's
process is left as it was.

All maps of a process share one set of the threads that are using a core. The caller of a map works
on its items itself, and its worker threads join in only while that set has room.
"""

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

from .machine import count_available_threads

T = TypeVar("T")
R = TypeVar("R")

WORKER_NAME = "cellclaims worker"
SECONDS_BETWEEN_CHECKS = 0.05  # a thread that waits cannot be stopped, so it wakes this often

# It is held while the user's own code runs, which may keep state between two of its lines.
user_code_lock = threading.RLock()

_thread_limits_lock = threading.RLock()
_threads_on_cores: set[threading.Thread] = set()
_cores_changed = threading.Condition()


class _Stopped(BaseException):
    """Raised within a worker thread whose caller was interrupted."""


def map_in_threads(
    work: Callable[[T], R], items: Sequence[T], threads: int | None = None
) -> list[R]:
    """Maps `work` over the items, by default on all the cores that this process may use.

    The caller takes one item after another, and a worker joins in whenever a core is free. A worker
    asks for a core anew before each item. So these maps can nest: the last long item of an outer
    map shares out its own parts.

    If items fail, the error of the first of them is raised.
    """
    if len(items) <= 1:
        return [work(item) for item in items]

    cores = threads or count_available_threads()
    outcomes = [Future[R]() for _ in items]
    queue = deque(zip(items, outcomes, strict=True))

    def may_stop_waiting() -> bool:
        return not queue or len(_threads_on_cores) < cores

    def run_worker() -> None:
        with suppress(KeyboardInterrupt, _Stopped):
            while queue:
                with _occupy_core(wait_until=may_stop_waiting):
                    _work_on_next(queue, work)

    worker_count = min(cores, len(items)) - 1
    workers = [threading.Thread(target=run_worker, name=WORKER_NAME) for _ in range(worker_count)]
    with _occupy_core():
        _work_beside(workers, queue, work)
    return [outcome.result() for outcome in outcomes]


def run_side_by_side(first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
    """Calls both functions, at the same time if a core is free, and gives both results."""
    results = map_in_threads(operator.call, [first, second])
    return cast(tuple[T, R], tuple(results))


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yields the items, and fetches each in another thread while the one before it is in use.

    Nothing is fetched ahead until the second item is asked for, as many callers only glance at the
    first. No item may be None, which stands for the end.
    """
    yield from islice(items, 1)

    with ThreadPoolExecutor(max_workers=1, thread_name_prefix=WORKER_NAME) as executor:
        upcoming = executor.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = executor.submit(next, items, None)
            yield item


@contextmanager
def use_one_thread(with_torch: bool = True) -> Iterator[None]:
    """Holds the numerical libraries to one thread within the block.

    The limits apply to the whole process, so callers in several threads take turns. A worker thread
    does not wait for a turn, since it works within its caller's.
    """
    is_worker = threading.current_thread().name.startswith(WORKER_NAME)
    turn = nullcontext() if is_worker else _thread_limits_lock

    # The warning filters are restored too. Calls that suppress warnings in several threads at once
    # can otherwise leave them suppressed.
    with turn, warnings.catch_warnings(), limit_threads(with_torch):
        yield


def limit_threads(with_torch: bool) -> ExitStack:
    """Holds BLAS and OpenMP to one thread, and gives a stack whose exit restores them.

    A limit reaches only the libraries that are loaded, so this imports them first. Importing torch
    takes seconds, so it is limited only `with_torch`.
    """
    import scipy.linalg  # noqa: F401

    restorers = ExitStack()
    if with_torch:
        import torch

        restorers.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)

    thread_pools = _find_thread_pools(module_count=len(sys.modules))
    restorers.enter_context(thread_pools.limit(limits=1))
    return restorers


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> Any:
    """Finds the thread pools of the loaded libraries.

    The search takes longer than a small step, and only an import can change its result. So it is
    cached by the number of imported modules.
    """
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _work_beside(
    workers: list[threading.Thread], queue: deque[tuple[T, Future[R]]], work: Callable[[T], R]
) -> None:
    """Starts the workers, and works through the queue with them. An interrupt stops them too."""
    try:
        for worker in workers:
            worker.start()
        while queue:
            _work_on_next(queue, work)
        _wait_for(workers)
    except BaseException:
        queue.clear()
        _stop(workers)
        raise


def _work_on_next(queue: deque[tuple[T, Future[R]]], work: Callable[[T], R]) -> None:
    """Works on the next item of the queue, and records its result or its error.

    After an error, no further item is begun. Items are taken in order, so the first that fails is
    always reached.
    """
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
def _occupy_core(wait_until: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Counts this thread among those that use a core, for as long as the block runs.

    A thread that an outer map has counted already is counted afterwards too, even if it left its
    core within the block.
    """
    thread = threading.current_thread()
    was_counted = thread in _threads_on_cores
    try:
        with _cores_changed:
            _cores_changed.wait_for(wait_until)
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


def _wait_for(workers: list[threading.Thread]) -> None:
    """Waits until the workers have finished, and leaves this thread's core to them meanwhile."""
    _leave_core()
    for worker in workers:
        while worker.is_alive():
            worker.join(SECONDS_BETWEEN_CHECKS)


def _stop(workers: list[threading.Thread]) -> None:
    """Raises an exception within each worker, and waits until all have ended.

    Only the main thread gets signals, and an item may take minutes. So without this, the workers
    would go on long after Ctrl-C.
    """
    with _cores_changed:
        for worker in workers:
            if worker.ident and worker.is_alive():
                thread_id = ctypes.c_ulong(worker.ident)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(_Stopped))
    _wait_for(workers)
