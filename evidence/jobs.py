"""A job is a function call whose result lives in the cache, under a digest of its source and arguments.

A job's function returns a dict, or yields several. It reads other jobs among its arguments by `job[name]`.
"""

import inspect
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from ..study.errors import StudyError
from . import cache
from .cluster import run_on_cluster
from .fingerprints import File, digest, source_digest
from .machine import release_gpu, settings, single_threaded, uses_gpu

Method = TypeVar("Method", bound=Callable[..., Any])
log = logging.getLogger("cellclaims")
PATIENCE = 3600  # seconds; a holder that is stuck for longer is overtaken
_models: dict[str, Any] = {}
_loading = threading.Lock()


class Job:
    def __init__(self, label: str, function: Callable[..., Any], *arguments: Any, holds_model: bool = False) -> None:
        self.label, self.function, self.arguments, self.holds_model = label, function, arguments, holds_model
        self._entry: cache.Entry | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Another machine derives the key from its own source, so it cannot store other results under ours.
        return {name: value for name, value in vars(self).items() if name != "key"} | {"_entry": None}

    @cached_property
    def key(self) -> str:
        return digest([self.function.__name__, source_digest(Path(inspect.getfile(self.function))), self.arguments])

    def is_done(self) -> bool:
        if self._entry is None and (cache.root() / "entries" / self.key).exists():
            try:
                self._entry = cache.Entry(self.key)
            except cache.DamagedError:
                cache.discard(self.key)
        return self._entry is not None

    @property
    def entry(self) -> cache.Entry:
        if self._entry is None:
            gather([self])
        return self._entry or cache.Entry(self.key)

    def __contains__(self, name: str) -> bool:
        return name in self.entry

    def __getitem__(self, name: str) -> Any:
        try:
            return self.entry[name]
        except cache.DamagedError:
            log.warning("%s is damaged in the cache, and is computed again", self.label)
            cache.discard(self.key)
            self._entry = None
            return self.entry[name]

    def part(self, *names: str) -> "Part":
        return Part(self, names)

    def compute(self, patience: float = PATIENCE) -> bool:
        """Whether the entry is there now. With no patience, it is left to a process that is already at it."""
        with cache.lock(self.key, patience) as free:
            if (free or patience) and not self.is_done():
                cache.store(self.key, self._pieces())
        return self.is_done()

    def _pieces(self) -> Iterator[Mapping[str, Any]]:
        result = self.function(*self.arguments)
        yield from [result] if isinstance(result, Mapping) else result
        for file in _find(self.arguments, File):
            file.require_unchanged()


class Part:
    """Some of a job's results, known by their content: a change to the rest recomputes nothing."""

    def __init__(self, job: Job, names: tuple[str, ...]) -> None:
        self.job, self.names = job, names
        self.key = digest([job.entry.describe(name) for name in names])

    def __getitem__(self, name: str) -> Any:
        return self.job[self.names[self.names.index(name)]]


def per_instance(method: Method) -> Method:
    """Remembers a method's results for as long as its object lives."""

    @wraps(method)
    def remembered(self: Any, *arguments: Any) -> Any:
        memo = self.__dict__.setdefault(f"_{method.__name__}_results", {})
        if arguments not in memo:
            memo[arguments] = method(self, *arguments)
        return memo[arguments]

    return cast(Method, remembered)


def _find(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find(item, kind)
    elif hasattr(value, "__dataclass_fields__"):
        yield from _find(vars(value), kind)


def resident(key: str, load: Callable[[], Any]) -> Any:
    """One copy of a model for all the jobs and threads of a stage."""
    with _loading:
        if key not in _models:
            _models.clear()
            _models[key] = load()
        return _models[key]


def gather(jobs: Iterable[Job]) -> None:
    """Compute what is missing, inputs first, sharing each stage with any other process that wants it."""
    stages: dict[str, tuple[int, Job]] = {}

    def stage_of(job: Job) -> int:
        if job.key not in stages:
            if job.is_done():
                return -1
            stages[job.key] = (1 + max(map(stage_of, _find(job.arguments, Job)), default=-1), job)
        return stages[job.key][0]

    for stage in range(max(map(stage_of, jobs), default=-1) + 1):
        together = [job for number, job in stages.values() if number == stage]
        with _progress(together):
            _run(together)


def _run(jobs: list[Job]) -> None:
    if settings.scheduler:
        run_on_cluster(jobs, settings.scheduler)
        if left := [job for job in jobs if not job.is_done()]:
            raise StudyError(
                f"The cluster computed {left[0].label}, but it is not in {cache.root()}. "
                "Its workers need that folder on a shared file system, and the same version of cellclaims."
            )
        return
    if on_gpu := [job for job in jobs if job.holds_model and uses_gpu()]:
        # One process at a time, so that a card holds one copy of the model.
        with cache.lock(f"gpu-{socket.gethostname()}", 24 * PATIENCE):
            _share(on_gpu, 1)
            release_gpu()
    _share(jobs, settings.threads)


def _share(jobs: list[Job], threads: int) -> None:
    """First the jobs that nobody else has, and only then a wait for the rest."""
    with single_threaded():
        pool = ThreadPoolExecutor(threads)
        try:
            for patience in (0, PATIENCE):
                left = [job for job in jobs if not job.is_done()]
                spread = pool.map if threads > 1 and len(left) > 1 else map
                list(spread(Job.compute, left, [patience] * len(left)))
        finally:
            pool.shutdown(cancel_futures=True)
            _models.clear()


@contextmanager
def _progress(jobs: list[Job]) -> Iterator[None]:
    finished, start = threading.Event(), time.monotonic()

    def tell() -> None:
        pause = settings.quiet_seconds
        while not finished.wait(settings.quiet_seconds):
            # One of a run's workers speaks for all.
            with cache.lock(f"progress-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}", 0) as is_ours:
                while is_ours and (left := [job.label for job in jobs if not job.is_done()]):
                    step = left[0] + (" and more" if len(set(left)) > 1 else "")
                    done, taken = len(jobs) - len(left), time.monotonic() - start
                    log.info("%s: %d of %d done after %.0f s", step, done, len(jobs), taken)
                    if finished.wait(pause := min(2 * pause, 60)):
                        return

    (teller := threading.Thread(target=tell, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        teller.join()
