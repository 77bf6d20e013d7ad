"""Runs cached calls on a Dask cluster.

Results and large arguments do not pass through Dask. They travel through the cache, which the
workers must see on a shared file system.
"""

import functools
import io
import os
import pickle
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..study.errors import StudyError
from . import cache, entries
from .fingerprints import digest
from .machine import guess_local_device
from .threads import limit_threads

SECONDS_TO_WAIT_FOR_WORKERS = 3600


def run_on_cluster(calls: list[Any], address: str) -> None:
    """Has the workers of the scheduler at `address` put the result of each `Call` in the cache."""
    client = _connect(address)
    futures = client.map(
        _compute_on_worker,
        [_pickle_call(call) for call in calls],
        cache_parent=str(cache.find_root().parent),
        pure=False,
    )
    try:
        client.gather(futures)
    finally:
        client.cancel(futures)


@functools.cache
def find_cluster_device(address: str) -> str:
    """Names the kinds of device that the workers have, such as "cuda" or "cpu+cuda"."""
    device_by_worker = _connect(address).run(guess_local_device)
    return "+".join(sorted(set(device_by_worker.values())))


@functools.cache
def _connect(address: str) -> Any:
    """Gives a Dask client for the scheduler at `address`, once that has a worker."""
    try:
        from distributed import Client
    except ImportError:
        raise StudyError(
            "A scheduler needs Dask. Install cellclaims with its `dask` extra, as in pip install "
            "'.[dask]'."
        ) from None

    try:
        client = Client(address, set_as_default=False)
        client.wait_for_workers(1, SECONDS_TO_WAIT_FOR_WORKERS)
    except (OSError, ValueError) as error:
        raise StudyError(
            f"No Dask workers answer at {address}: {error}. Check the address."
        ) from None
    return client


def _pickle_call(call: Any) -> bytes:
    """Pickles a call. Each large array is stored in the cache, and only its key is pickled."""
    # cloudpickle comes with Dask, and unlike pickle it can send a user's own regressor.
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, obj: Any) -> str | None:
            if not _is_large_array(obj):
                return None
            key = digest(obj)
            if not entries.exists(key):
                entries.store(key, [obj])
            return key

    buffer = io.BytesIO()
    Pickler(buffer).dump(call)
    return buffer.getvalue()


def _is_large_array(value: object) -> bool:
    """Says whether the cache would keep this value in a file of its own."""
    return (
        isinstance(value, np.ndarray)
        and value.nbytes > entries.MOST_INLINE_BYTES
        and not value.dtype.hasobject
    )


def _compute_on_worker(pickled_call: bytes, cache_parent: str) -> None:
    os.environ["CELLCLAIMS_CACHE"] = cache_parent
    _limit_worker_threads()
    unpickler = _Unpickler(io.BytesIO(pickled_call))
    unpickler.load().compute()


@functools.cache
def _limit_worker_threads() -> ExitStack:
    """Holds the numerical libraries to one thread, for as long as the worker lives."""
    return limit_threads(with_torch=True)


class _Unpickler(pickle.Unpickler):
    """Reads a pickled call, and fetches its large arrays from the cache."""

    def persistent_load(self, pid: str) -> Any:
        try:
            return entries.Entry(pid).read()
        except entries.DamagedError:
            raise StudyError(
                f"The cluster's workers need {cache.find_root()} on a shared file system."
            ) from None
