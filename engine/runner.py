"""Cached function calls, and a parallel map over them that runs on threads or on a Dask cluster.

A call's result is kept in the cache under a digest of its source code and its arguments, so whether
it is cached changes no result. A function either returns its result, or yields it in pieces whose
arrays are joined on their first axis.

Several processes may want the same results. Each takes the calls that no other has locked, and only
then waits for the rest. They need no other coordination.
"""

import inspect
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

from ..study.errors import StudyError
from . import cache, entries, progress, resident
from .cluster import find_cluster_device, run_on_cluster
from .codec import join_pieces
from .fingerprints import digest
from .machine import count_available_threads, guess_local_device, release_gpu, uses_gpu
from .threads import map_in_threads, use_one_thread
from .trimming import trim_at_exit, trim_if_due

T = TypeVar("T", covariant=True)
R = TypeVar("R")
Item = TypeVar("Item")
P = ParamSpec("P")
Function = TypeVar("Function", bound=Callable[..., Any])

RETRIES = 3  # for an entry that is damaged, or that another process removes

# The seconds to wait for a call's lock. A process that holds it for longer is overtaken.
LOCK_TIMEOUT = 3600
GPU_PATIENCE_FACTOR = 24  # the GPU's lock is held over many calls, so it is waited for longer


def uses_torch(function: Function) -> Function:
    """Marks a function that computes with torch.

    Its result depends on the device, and torch must be held to one thread during its calls.
    """
    function.__dict__["uses_torch"] = True
    return function


def holds_model(function: Function) -> Function:
    """Marks a function that keeps a large torch model loaded.

    Only one process at a time runs such a function on a GPU.
    """
    function.__dict__["holds_model"] = True
    return uses_torch(function)


@dataclass(frozen=True)
class Runner:
    """Runs the steps of one analysis, such as a `diagnose`, and keeps their results.

    Each step has a `label`, by which the user is told of its progress.
    """

    scheduler: str | None = None  # the address of a Dask cluster
    shows_bars: bool = False
    uses_cache: bool = True

    @classmethod
    @contextmanager
    def open_for_analysis(cls, scheduler: str | None, shows_bars: bool | None) -> Iterator[Self]:
        """Yields a runner for one call of the public API, and trims the cache afterwards.

        If `shows_bars` is None, progress bars are shown in a notebook or a terminal.
        """
        if shows_bars is None:
            shows_bars = "ipykernel" in sys.modules or sys.stderr.isatty()

        start = time.time()
        yield cls(scheduler, shows_bars=bool(shows_bars))
        trim_if_due(sparing_since=start)

    @overload
    def plan(
        self, label: str, function: Callable[P, Iterator[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> "Call[R]": ...
    @overload
    def plan(
        self, label: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> "Call[R]": ...
    def plan(
        self, label: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> "Call[Any]":
        """Describes a call without making it, so that it can join others in `map` or `prepare`."""
        # Binding gives a call the same key, however its arguments were passed.
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        return Call(self, label, function, bound.args)

    @overload
    def run(
        self, label: str, function: Callable[P, Iterator[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    def run(
        self, label: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    def run(self, label: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Gives the function's result, from the cache if its arguments had this content before."""
        return self.plan(label, function, *args, **kwargs).result

    def map(self, calls: Sequence["Call[R]"]) -> list[R]:
        """Gives the results of several calls, which share the cores or the cluster."""
        self.prepare(calls)
        return [call.result for call in calls]

    def prepare(self, calls: Iterable["Call[Any]"]) -> None:
        """Puts the calls' missing results in the cache, without reading them.

        The work is shared with any other process that wants the same results.
        """
        if not self.uses_cache:
            return
        trim_at_exit()

        # Calls with the same key are made only once.
        missing_by_key = {call.key: call for call in calls if not call.is_done()}
        missing = list(missing_by_key.values())
        if not missing:
            return

        with progress.report_progress(missing, self.shows_bars):
            if self.scheduler:
                _compute_on_cluster(missing, self.scheduler)
            else:
                _compute_locally(missing)

    def overlap(self, work: Callable[[Item], R], items: Sequence[Item]) -> list[R]:
        """Maps a function that runs short steps of its own, so that several items share the cores.

        The results of `work` itself are not cached. With a cluster, the items take turns.
        """
        threads = 1 if self.scheduler else None
        with use_one_thread(with_torch=False):
            return map_in_threads(work, items, threads)

    def without_cache(self) -> Self:
        """Gives a runner for arguments that live only in this process, such as an AnnData."""
        return replace(self, uses_cache=False)


class Call(Generic[T]):
    """A function with its arguments, whose result is computed when it is first wanted.

    The arguments must be values that `fingerprints.digest` can digest.
    """

    def __init__(
        self, runner: Runner, label: str, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        self.runner = runner
        self.label = label
        self.function = function
        self.arguments = arguments

        # An argument can carry the mark too.
        self.uses_torch = any(getattr(part, "uses_torch", False) for part in (function, *arguments))
        self.device = _find_device(runner.scheduler) if self.uses_torch else None
        self._entry: entries.Entry | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Gives what is sent to a worker of a cluster, which makes the call by itself.

        The key is left out. The worker derives it from its own source code, so another version of
        the code cannot store its results under this version's key.
        """
        state = {name: value for name, value in vars(self).items() if name != "key"}
        return state | {"runner": Runner(), "_entry": None}

    @cached_property
    def key(self) -> str:
        """Gives the name of the call's entry in the cache."""
        return digest([self.function, self.device, self.arguments])

    @property
    def result(self) -> T:
        """Gives the result, and computes it if it is missing or damaged.

        It is read anew each time, so that a list of calls holds no results in memory.
        """
        if not self.runner.uses_cache:
            return self._compute_in_memory()

        for _ in range(RETRIES):
            with suppress(entries.DamagedError):
                return self._open_entry().read()
            progress.log.warning(
                "%s is damaged or gone in the cache, and is computed again", self.label
            )
            entries.discard(self.key)
            self._entry = None
        return self._open_entry().read()

    def is_done(self) -> bool:
        """Says whether the result is in the cache. A damaged entry is discarded."""
        if self._entry is None and entries.exists(self.key):
            try:
                self._entry = entries.Entry(self.key)
            except entries.DamagedError:
                entries.discard(self.key)
        return self._entry is not None

    def compute(self, patience: float = LOCK_TIMEOUT) -> bool:
        """Computes and stores the result if it is missing, and says whether the cache has it.

        If another process is computing it, this waits up to `patience` seconds and then overtakes
        that process. With a patience of 0, the call is left to it.
        """
        with cache.lock(self.key, patience) as has_lock:
            may_compute = has_lock or patience != 0
            if may_compute and not self.is_done():
                result = self.function(*self.arguments)
                pieces = result if isinstance(result, Iterator) else [result]
                entries.store(self.key, pieces)

                # Another process may have trimmed it from the cache already.
                with suppress(entries.DamagedError):
                    self._entry = entries.Entry(self.key, is_just_stored=True)
        return self.is_done()

    def _compute_in_memory(self) -> T:
        with use_one_thread(with_torch=self.uses_torch):
            result = self.function(*self.arguments)
            if isinstance(result, Iterator):
                return join_pieces(result)
            return result

    def _open_entry(self) -> entries.Entry:
        # Another process may trim the entry from the cache as soon as it is there.
        for _ in range(RETRIES):
            if not self.is_done():
                self.runner.prepare([self])
        return self._entry or entries.Entry(self.key)


def _find_device(scheduler: str | None) -> str:
    """Names the kind of device on which torch will make a call."""
    if scheduler:
        return find_cluster_device(scheduler)
    return guess_local_device()


def _compute_on_cluster(calls: list[Call[Any]], scheduler: str) -> None:
    run_on_cluster(calls, scheduler)

    missing = _select_missing(calls)
    if missing:
        raise StudyError(
            f"The cluster computed {missing[0].label}, but it is not in {cache.find_root()}. "
            "Its workers need that folder on a shared file system, "
            "and the same version of cellclaims."
        )


def _compute_locally(calls: list[Call[Any]]) -> None:
    """Makes the calls that need a GPU to themselves one by one, and then the rest in parallel."""
    # One process at a time has the model on a GPU, so that the card holds only one copy of it.
    with_model = [call for call in calls if getattr(call.function, "holds_model", False)]
    if with_model and uses_gpu():
        with cache.lock(f"gpu-{socket.gethostname()}", GPU_PATIENCE_FACTOR * LOCK_TIMEOUT):
            _compute_cooperatively(with_model, threads=1)
            release_gpu()

    # Two threads that run operations on Apple's MPS can kill the process.
    on_mps = _select_missing([call for call in calls if call.device == "mps"])
    if on_mps:
        _compute_cooperatively(on_mps, threads=1)
        release_gpu()

    others = _select_missing(calls)
    if others:
        _compute_cooperatively(others, count_available_threads())


def _compute_cooperatively(calls: list[Call[Any]], threads: int) -> None:
    """Makes the calls that no other process has locked, and only then waits for the rest."""
    with use_one_thread(with_torch=any(call.uses_torch for call in calls)):
        try:
            for patience in (0, LOCK_TIMEOUT):
                compute = partial(Call.compute, patience=patience)
                map_in_threads(compute, _select_missing(calls), threads)
        finally:
            resident.unload()


def _select_missing(calls: list[Call[Any]]) -> list[Call[Any]]:
    return [call for call in calls if not call.is_done()]
