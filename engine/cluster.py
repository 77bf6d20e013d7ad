"""The same calls on a Dask cluster. Results and large arguments travel through the shared cache."""

import io
import os
import pickle
from contextlib import ExitStack
from functools import cache as remember
from typing import Any

import numpy as np

from ..study.errors import StudyError
from . import cache, entries
from .fingerprints import digest
from .machine import local_device
from .threads import limit_threads

WAIT_FOR_WORKERS = 3600


@remember
def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise StudyError(
            "A scheduler needs Dask. Install cellclaims with its `dask` extra."
        ) from None
    try:
        client = Client(address, set_as_default=False)
        client.wait_for_workers(1, WAIT_FOR_WORKERS)
    except (OSError, ValueError) as error:
        raise StudyError(
            f"No Dask workers answer at {address}: {error}. Check the address."
        ) from None
    return client


@remember
def cluster_device(address: str) -> str:
    return "+".join(sorted(set(_client(address).run(local_device).values())))


def run_on_cluster(calls: list[Any], address: str) -> None:
    client = _client(address)
    futures = client.map(
        _compute,
        [_packed(call) for call in calls],
        cache_parent=str(cache.root().parent),
        pure=False,
    )
    try:
        client.gather(futures)
    finally:
        client.cancel(futures)


@remember
def _limit_threads() -> ExitStack:
    """For as long as the worker lives."""
    return limit_threads(with_torch=True)


def _compute(packed: bytes, cache_parent: str) -> None:
    os.environ["CELLCLAIMS_CACHE"] = cache_parent
    _limit_threads()
    unpickler = _Unpickler(io.BytesIO(packed))
    unpickler.load().compute()


def _packed(call: Any) -> bytes:
    import cloudpickle  # which comes with Dask, and can send a user's own regressor

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, obj: Any) -> str | None:
            if (
                not isinstance(obj, np.ndarray)
                or obj.nbytes <= entries.APART_ABOVE
                or obj.dtype.hasobject
            ):
                return None
            if not entries.exists(key := digest(obj)):
                entries.store(key, [obj])
            return key

    Pickler(packed := io.BytesIO()).dump(call)
    return packed.getvalue()


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: str) -> Any:
        try:
            return entries.Entry(pid).read()
        except entries.DamagedError:
            raise StudyError(
                f"The cluster's workers need {cache.root()} on a shared file system."
            ) from None
