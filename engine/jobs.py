"""A job is a call of a plain function, whose result lives in the cache under a digest of its source and arguments.

The function gets the results of the jobs among its arguments. It returns its own, or yields it in pieces.
"""

import inspect
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, overload

from pydantic import BaseModel

from ..study.errors import StudyError
from . import cache, entries, progress
from .cluster import cluster_device, run_on_cluster
from .files import File, reading
from .fingerprints import digest
from .inputs import Input, Resident, inputs_in, resolved, unload_models
from .machine import local_device, release_gpu, settings, uses_gpu
from .sources import libraries_of
from .threads import in_threads, single_threaded
from .trimming import trim_at_exit

T = TypeVar("T", covariant=True)
P = ParamSpec("P")
RETRIES = 3
PATIENCE = 3600  # seconds; a holder that is stuck for longer is overtaken


class Job(Input[T]):
    """Naming a job computes nothing; `result` and `gather` do."""

    @overload
    def __init__(
        self, label: str, function: Callable[P, Iterator[T]], /, *given: P.args, **named: P.kwargs
    ) -> None: ...
    @overload
    def __init__(self, label: str, function: Callable[P, T], /, *given: P.args, **named: P.kwargs) -> None: ...
    def __init__(self, label: str, function: Callable[..., Any], /, *given: Any, **named: Any) -> None:
        """Give another job or input as `it.later`, so that type checkers hold its result against the signature."""
        call = inspect.signature(function).bind_partial(*given, **named)
        call.apply_defaults()
        self.label, self.function, self.arguments = label, function, call.args
        self.device = device_name() if self.uses_torch else None  # as the process that asks sees it, on a cluster too
        self._entry: entries.Entry | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Another machine derives the key from its own source, so it cannot store other results under ours.
        return {name: value for name, value in vars(self).items() if name != "key"} | {"_entry": None}

    @cached_property
    def key(self) -> str:
        return digest([self.function, self.device, self.arguments])

    @property
    def result(self) -> T:
        return self.read()

    def has_input(self, kind: type) -> bool:
        return any(isinstance(given, kind) for given in inputs_in(self.arguments))

    @property
    def uses_torch(self) -> bool:
        code = [self.function, *(type(argument) for argument in self.arguments if isinstance(argument, BaseModel))]
        files = {Path(inspect.getfile(piece)) for piece in code if piece.__module__ != "cellclaims.study.schema"}
        return self.has_input(Resident) or any("torch" in libraries_of(file) for file in files)

    def is_done(self) -> bool:
        if self._entry is None and entries.exists(self.key):
            try:
                self._entry = entries.Entry(self.key)
            except entries.DamagedError:
                entries.discard(self.key)
        return self._entry is not None

    @property
    def entry(self) -> entries.Entry:
        for _ in range(RETRIES):  # another process may trim it as soon as it is there
            if not self.is_done():
                gather([self])
        return self._entry or entries.Entry(self.key)

    def read(self, *path: str | int) -> Any:
        for _ in range(RETRIES):
            with suppress(entries.DamagedError):
                return self.entry.read(path)
            progress.log.warning("%s is damaged or gone in the cache, and is computed again", self.label)
            entries.discard(self.key)
            self._entry = None
        return self.entry.read(path)

    def compute(self, patience: float = PATIENCE) -> bool:
        """Whether the entry is there now. With no patience, it is left to a process that is already at it."""
        with cache.lock(self.key, patience) as is_free:
            if (is_free or patience) and not self.is_done():
                result = self.call()
                entries.store(self.key, result if isinstance(result, Iterator) else [result])
                with suppress(entries.DamagedError):  # another process may have trimmed it already
                    self._entry = entries.Entry(self.key, is_just_stored=True)
        return self.is_done()

    def call(self) -> Any:
        """The function's result or its pieces, with no cache."""
        files = [given for given in inputs_in(self.arguments) if isinstance(given, File)]
        with reading(files):
            result = self.function(*map(resolved, self.arguments))
        return _read_on(result, files) if isinstance(result, Iterator) else result


def _read_on(pieces: Iterator[Any], files: list[File]) -> Iterator[Any]:
    with reading(files):
        yield from pieces


def device_name() -> str:
    return cluster_device(settings.scheduler) if settings.scheduler else local_device()


def gather(jobs: Iterable[Job[Any]]) -> None:
    """Compute what is missing, inputs first, sharing each stage with any other process that wants it."""
    stages: dict[str, tuple[int, Job[Any]]] = {}
    trim_at_exit()

    def stage_of(job: Job[Any]) -> int:
        if job.key not in stages:
            if job.is_done():
                return -1
            before = [stage_of(given) for given in inputs_in(job.arguments) if isinstance(given, Job)]
            stages[job.key] = (1 + max(before, default=-1), job)
        return stages[job.key][0]

    for stage in range(max(map(stage_of, jobs), default=-1) + 1):
        together = [job for number, job in stages.values() if number == stage]
        with progress.told(together):
            _run(together)


def _run(jobs: list[Job[Any]]) -> None:
    if settings.scheduler:
        run_on_cluster(jobs, settings.scheduler)
        if left := [job for job in jobs if not job.is_done()]:
            raise StudyError(
                f"The cluster computed {left[0].label}, but it is not in {cache.root()}. "
                "Its workers need that folder on a shared file system, and the same version of cellclaims."
            )
    elif on_gpu := [job for job in jobs if job.has_input(Resident) and uses_gpu()]:
        # One process at a time, so that a card holds one copy of the model.
        with cache.lock(f"gpu-{socket.gethostname()}", 24 * PATIENCE):
            _share(on_gpu, 1)
            release_gpu()
    # Two threads that run MPS operations can kill the process.
    if on_mps := [job for job in jobs if job.device == "mps" and not job.is_done()]:
        _share(on_mps, 1)
        release_gpu()
    if left := [job for job in jobs if not job.is_done()]:
        _share(left, settings.threads)


def _share(jobs: list[Job[Any]], threads: int) -> None:
    """First the jobs that nobody else has, and only then a wait for the rest."""
    with single_threaded(with_torch=any(job.uses_torch for job in jobs)):
        try:
            for patience in (0, PATIENCE):
                left = [job for job in jobs if not job.is_done()]
                in_threads(partial(Job.compute, patience=patience), left, threads)
        finally:
            unload_models()
