"""Cached functions, and one parallel map over them that runs on threads or on a Dask cluster.

A call's result lives in the cache under a digest of its source and its arguments, so whether it is cached changes no
result. A function returns its result, or yields it in pieces that are joined on their first axis.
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
from .cluster import cluster_device, run_on_cluster
from .codec import join_pieces
from .fingerprints import digest
from .machine import available_threads, local_device, release_gpu, uses_gpu
from .threads import in_threads, single_threaded
from .trimming import trim_at_exit, trim_if_due

T = TypeVar("T", covariant=True)
R = TypeVar("R")
Item = TypeVar("Item")
P = ParamSpec("P")
Function = TypeVar("Function", bound=Callable[..., Any])

RETRIES = 3
PATIENCE = 3600  # seconds; a process that holds a lock for longer is overtaken


def uses_torch(function: Function) -> Function:
    """Marks a function whose result depends on the device, and whose calls need torch held to one thread."""
    function.__dict__["uses_torch"] = True
    return function


def holds_model(function: Function) -> Function:
    """Marks a function that keeps a large model loaded, so that only one process at a time runs it on a GPU."""
    function.__dict__["holds_model"] = True
    return uses_torch(function)


@dataclass(frozen=True)
class Runner:
    """How the steps of one call of the library are run."""

    scheduler: str | None = None  # the address of a Dask cluster
    shows_bars: bool = False
    uses_cache: bool = True

    @classmethod
    @contextmanager
    def for_a_call(cls, scheduler: str | None, progress: bool | None) -> Iterator[Self]:
        """Shows bars in a notebook or a terminal unless told otherwise, and trims the cache afterwards."""
        if progress is None:
            progress = "ipykernel" in sys.modules or sys.stderr.isatty()
        start = time.time()
        yield cls(scheduler, shows_bars=bool(progress))
        trim_if_due(start)

    @overload
    def plan(
        self, label: str, function: Callable[P, Iterator[R]], /, *given: P.args, **named: P.kwargs
    ) -> "Call[R]": ...
    @overload
    def plan(
        self, label: str, function: Callable[P, R], /, *given: P.args, **named: P.kwargs
    ) -> "Call[R]": ...
    def plan(
        self, label: str, function: Callable[..., Any], /, *given: Any, **named: Any
    ) -> "Call[Any]":
        """Names a call without making it, so that it can join others in `map` or `prepare`."""
        bound = inspect.signature(function).bind(*given, **named)
        bound.apply_defaults()
        return Call(self, label, function, bound.args)

    @overload
    def run(
        self, label: str, function: Callable[P, Iterator[R]], /, *given: P.args, **named: P.kwargs
    ) -> R: ...
    @overload
    def run(
        self, label: str, function: Callable[P, R], /, *given: P.args, **named: P.kwargs
    ) -> R: ...
    def run(self, label: str, function: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
        """Gives the function's result, from the cache if it was called with the same content before."""
        return self.plan(label, function, *given, **named).result

    def map(self, calls: Sequence["Call[R]"]) -> list[R]:
        """Gives the results of several calls, which share the cores or the cluster."""
        self.prepare(calls)
        return [call.result for call in calls]

    def prepare(self, calls: Iterable["Call[Any]"]) -> None:
        """Puts the missing results in the cache, sharing the work with any other process that wants them."""
        if not self.uses_cache:
            return
        trim_at_exit()
        missing = list({call.key: call for call in calls if not call.is_done()}.values())
        if not missing:
            return
        with progress.reporting(missing, self.shows_bars):
            if self.scheduler:
                _compute_on_cluster(missing, self.scheduler)
            else:
                _compute_here(missing)

    def overlap(self, work: Callable[[Item], R], items: Sequence[Item]) -> list[R]:
        """Maps a function that runs short steps of its own, so that those of several items share the cores."""
        with single_threaded(with_torch=False):
            return in_threads(work, items, threads=1 if self.scheduler else None)

    def without_cache(self) -> Self:
        """For arguments that live only in this process, such as an AnnData."""
        return replace(self, uses_cache=False)


class Call(Generic[T]):
    """A function and its arguments, which are plain values."""

    def __init__(
        self, runner: Runner, label: str, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        self.runner, self.label, self.function, self.arguments = runner, label, function, arguments
        self.uses_torch = any(getattr(part, "uses_torch", False) for part in (function, *arguments))
        self.device = None
        if self.uses_torch:
            self.device = cluster_device(runner.scheduler) if runner.scheduler else local_device()
        self._entry: entries.Entry | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Another machine derives the key from its own source, so it cannot store other results under ours.
        state = {name: value for name, value in vars(self).items() if name != "key"}
        return state | {"runner": Runner(), "_entry": None}

    @cached_property
    def key(self) -> str:
        return digest([self.function, self.device, self.arguments])

    @property
    def result(self) -> T:
        """It is read anew each time, so that a list of calls holds no results in memory."""
        if not self.runner.uses_cache:
            with single_threaded(with_torch=self.uses_torch):
                result = self.function(*self.arguments)
                return join_pieces(result) if isinstance(result, Iterator) else result
        for _ in range(RETRIES):
            with suppress(entries.DamagedError):
                return self._open().read()
            progress.log.warning(
                "%s is damaged or gone in the cache, and is computed again", self.label
            )
            entries.discard(self.key)
            self._entry = None
        return self._open().read()

    def is_done(self) -> bool:
        if self._entry is None and entries.exists(self.key):
            try:
                self._entry = entries.Entry(self.key)
            except entries.DamagedError:
                entries.discard(self.key)
        return self._entry is not None

    def compute(self, patience: float = PATIENCE) -> bool:
        """Says whether the result is in the cache now. With no patience, it is left to a process that is at it."""
        with cache.lock(self.key, patience) as is_free:
            if (is_free or patience) and not self.is_done():
                result = self.function(*self.arguments)
                entries.store(self.key, result if isinstance(result, Iterator) else [result])
                with suppress(entries.DamagedError):  # another process may have trimmed it already
                    self._entry = entries.Entry(self.key, is_just_stored=True)
        return self.is_done()

    def _open(self) -> entries.Entry:
        for _ in range(RETRIES):  # another process may trim it as soon as it is there
            if not self.is_done():
                self.runner.prepare([self])
        return self._entry or entries.Entry(self.key)


def _compute_on_cluster(calls: list[Call[Any]], scheduler: str) -> None:
    run_on_cluster(calls, scheduler)
    if missing := [call for call in calls if not call.is_done()]:
        raise StudyError(
            f"The cluster computed {missing[0].label}, but it is not in {cache.root()}. "
            "Its workers need that folder on a shared file system, and the same version of cellclaims."
        )


def _compute_here(calls: list[Call[Any]]) -> None:
    # One process at a time has the model on a GPU, so that the card holds one copy of it.
    if on_gpu := [
        call for call in calls if getattr(call.function, "holds_model", False) and uses_gpu()
    ]:
        with cache.lock(f"gpu-{socket.gethostname()}", 24 * PATIENCE):
            _share(on_gpu, threads=1)
            release_gpu()
    # Two threads that run MPS operations can kill the process.
    if on_mps := [call for call in calls if call.device == "mps" and not call.is_done()]:
        _share(on_mps, threads=1)
        release_gpu()
    if others := [call for call in calls if not call.is_done()]:
        _share(others, available_threads())


def _share(calls: list[Call[Any]], threads: int) -> None:
    """Takes first the calls that no other process has locked, and only then waits for the rest."""
    with single_threaded(with_torch=any(call.uses_torch for call in calls)):
        try:
            for patience in (0, PATIENCE):
                missing = [call for call in calls if not call.is_done()]
                in_threads(partial(Call.compute, patience=patience), missing, threads)
        finally:
            resident.unload()
