"""The cache as a wrapper around a plain call. Whether a step is cached changes no result."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from .codec import joined
from .jobs import Job, gather
from .machine import settings
from .threads import single_threaded

T = TypeVar("T")
P = ParamSpec("P")


@overload
def cached(label: str, function: Callable[P, Iterator[T]], /, *given: P.args, **named: P.kwargs) -> T: ...
@overload
def cached(label: str, function: Callable[P, T], /, *given: P.args, **named: P.kwargs) -> T: ...
def cached(label: str, function: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    """The function's result, from the cache if it was called with the same content before."""
    (result,) = results_of([Job(label, function, *given, **named)])
    return result


def uncached(label: str, function: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    """The same, for arguments that live only in this process, such as an AnnData."""
    return _without_cache(Job(label, function, *given, **named))


def results_of(jobs: Sequence[Job[T]]) -> list[T]:
    """Of several calls, which then share the cores or the cluster."""
    if not settings.uses_cache:
        return [_without_cache(job) for job in jobs]
    gather(jobs)
    return [job.result for job in jobs]


def ahead(*jobs: Job[Any]) -> None:
    """Computes now, side by side, what would else be asked for in turn. Without a cache, it would be lost."""
    if settings.uses_cache:
        gather(jobs)


def _without_cache(job: Job[T]) -> T:
    with single_threaded(with_torch=job.uses_torch):
        result = job.call()
        return joined(result) if isinstance(result, Iterator) else result
