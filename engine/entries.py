"""An entry of the cache: one file, with its checksum, a manifest and the small arrays.

A large array is a file named by its content, so entries that have the same share it. All are written aside, and
then renamed into place.
"""

import hashlib
import json
import math
import threading
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from . import cache
from .codec import flatten, rebuild
from .fingerprints import Checksum, remember_checksum

MAPPED_ABOVE = (
    8 << 20
)  # bytes; a mapped array holds a file descriptor, and a smaller one is simply read
APART_ABOVE = 32 << 10
RECENT_BYTES = 192 << 20


class DamagedError(Exception):
    """An entry is not what its manifest says, or a part of it was trimmed."""


class _RecentArrays:
    """The arrays read last. The bound on their bytes also bounds the descriptors of the mapped ones."""

    def __init__(self) -> None:
        self._arrays: OrderedDict[object, np.ndarray] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, key: object) -> np.ndarray | None:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
            return self._arrays.get(key)

    def add(self, key: object, array: np.ndarray) -> None:
        with self._lock:
            if self._arrays.setdefault(key, array) is array:
                self._bytes += array.nbytes
            while self._bytes > RECENT_BYTES:
                self._bytes -= self._arrays.popitem(last=False)[1].nbytes


_recent = _RecentArrays()


class Entry:
    """A stored result, whose checksum is sound."""

    def __init__(self, key: str, is_just_stored: bool = False) -> None:
        """The arrays of one that `is_just_stored` by this process were hashed as they were written."""
        path = cache.root() / "entries" / key
        try:
            checksum, _, content = path.read_bytes().partition(b"\n")
            if checksum.decode() != Checksum(content).hexdigest():
                raise ValueError("it changed")
            manifest, _, self._small = content.partition(b"\n")
            self._manifest = json.loads(manifest)
            apart = [
                about["checksum"]
                for number, about in enumerate(self._manifest["arrays"])
                if self._start(number) < 0
            ]
            for used in (path, *map(_array_path, apart)):
                cache.touch(used)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedError(key) from error
        self._checked = set(range(len(self._manifest["arrays"]) if is_just_stored else 0))

    def read(self) -> Any:
        """Arrays are read-only, and memory-mapped when large. Each is checked when it is first read."""
        return rebuild(self._manifest["result"], self._array)

    def _start(self, number: int) -> int:
        """Of an array among the small ones; -1 if it is apart."""
        return self._manifest["starts"][number]

    def _array(self, number: int) -> np.ndarray:
        about = self._manifest["arrays"][number]
        if self._start(number) >= 0:
            size = math.prod(about["shape"]) * np.dtype(about["dtype"]).itemsize
            raw = self._small[self._start(number) : self._start(number) + size]
            return np.frombuffer(raw, about["dtype"]).reshape(about["shape"])
        if (array := _recent.get((self, number))) is not None:
            return array
        path = _array_path(about["checksum"])
        try:
            if number not in self._checked and not _is_sound(path):
                raise DamagedError(path.name)
            self._checked.add(number)
            if path.stat().st_size > MAPPED_ABOVE:
                array = np.asarray(
                    np.memmap(path, about["dtype"], "r", shape=tuple(about["shape"]))
                )
            else:
                array = np.frombuffer(path.read_bytes(), about["dtype"]).reshape(about["shape"])
        except (FileNotFoundError, ValueError) as error:
            raise DamagedError(path.name) from error
        remember_checksum(array, about["checksum"])
        _recent.add((self, number), array)
        return array


def _array_path(checksum: str) -> Path:
    return cache.root() / "arrays" / checksum


def _is_sound(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return hashlib.file_digest(file, Checksum).hexdigest() == path.name
    return False


def exists(key: str) -> bool:
    return (cache.root() / "entries" / key).exists()


def discard(key: str) -> None:
    with suppress(OSError):
        (cache.root() / "entries" / key).unlink()


class _Draft:
    """An array that is written a run of rows at a time. It is `held` in memory for as long as it is small."""

    def __init__(self, path: Path, like: np.ndarray) -> None:
        self.path, self.dtype, self.shape, self.checksum = (
            path,
            like.dtype,
            [0, *like.shape[1:]],
            Checksum(),
        )
        self.held: bytes | None = b""

    def append(self, rows: np.ndarray) -> None:
        if (
            rows.dtype.hasobject
            or rows.dtype != self.dtype
            or list(rows.shape[1:]) != self.shape[1:]
        ):
            raise TypeError(
                f"A piece of {rows.dtype} {rows.shape} cannot join {self.dtype} {self.shape}."
            )
        raw = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        self.shape[0] += len(rows)
        self.checksum.update(raw)
        if self.held is not None and len(self.held) + len(raw) <= APART_ABOVE:
            self.held += raw
            return
        with cache.writing(), self.path.open("ab") as file:
            file.writelines([self.held or b"", raw])
        self.held = None

    def about(self) -> dict[str, Any]:
        return {"dtype": self.dtype.str, "shape": self.shape, "checksum": self.checksum.hexdigest()}

    def put_in_place(self) -> None:
        """A sound copy stays, as another machine may have it mapped."""
        path = cache.folder("arrays") / self.checksum.hexdigest()
        if not _is_sound(path):
            self.path.replace(path)


def store(key: str, pieces: Iterable[Any]) -> None:
    """The pieces are joined as `codec.joined` joins them, but never held together in memory."""
    with cache.draft_folder() as aside:
        drafts: list[_Draft] = []
        tree = None
        for piece in pieces:
            tree = flatten(piece, numbered := {})
            arrays = [array for _, array in numbered.values()]
            drafts = drafts or [
                _Draft(Path(aside, str(number)), array) for number, array in enumerate(arrays)
            ]
            for draft, array in zip(drafts, arrays, strict=True):
                draft.append(array)
        small, starts = bytearray(), []
        with cache.writing():
            for draft in drafts:
                starts.append(-1 if draft.held is None else len(small))
                small += draft.held or b""
                if draft.held is None:
                    draft.put_in_place()
            manifest = {
                "arrays": [draft.about() for draft in drafts],
                "starts": starts,
                "result": tree,
            }
            content = b"\n".join([json.dumps(manifest).encode(), small])
            Path(aside, key).write_bytes(
                b"\n".join([Checksum(content).hexdigest().encode(), content])
            )
            Path(aside, key).replace(cache.folder("entries") / key)
