"""The same jobs on a Dask cluster. Results travel through the shared cache, not through the scheduler."""

import os
from contextlib import ExitStack
from functools import cache as remember
from typing import Any

from ..study.errors import StudyError
from . import cache
from .machine import local_device
from .threads import limits

WAIT_FOR_WORKERS = 3600


@remember
def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise StudyError("A scheduler needs Dask. Install cellclaims with its `dask` extra.") from None
    try:
        client = Client(address, set_as_default=False)
        client.wait_for_workers(1, WAIT_FOR_WORKERS)
    except (OSError, ValueError) as error:
        raise StudyError(f"No Dask workers answer at {address}: {error}. Check the address.") from None
    return client


@remember
def cluster_device(address: str) -> str:
    return "+".join(sorted(set(_client(address).run(local_device).values())))


def run_on_cluster(jobs: list[Any], address: str) -> None:
    client = _client(address)
    futures = client.map(_compute, jobs, cache_parent=str(cache.root().parent), pure=False)
    try:
        client.gather(futures)
    finally:
        client.cancel(futures)


@remember
def _limit_threads() -> ExitStack:
    """For as long as the worker lives."""
    return limits(with_torch=True)


def _compute(job: Any, cache_parent: str) -> None:
    os.environ["CELLCLAIMS_CACHE"] = cache_parent
    _limit_threads()
    job.compute()
