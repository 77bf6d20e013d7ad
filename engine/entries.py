"""Writes and reads the cache's entries, each of which holds the result of one call.

An entry is one file in `entries/`, named by the call's key. It has three parts, divided by line
breaks: a checksum of the rest, a manifest in JSON, and the bytes of the small ("inline") arrays.
The manifest has

    "result"    the result as a tree (see `codec.py`), in which arrays stand as numbers
    "arrays"    each array's dtype, shape and checksum
    "starts"    each array's offset among the inline bytes, or -1 for a large one

A large array is a file in `arrays/`. It is named by its checksum, so entries that have the same
array share it. Every file is written in a draft folder and then renamed, so no process ever sees a
part of one.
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
from .codec import NumberedArrays, Tree, flatten, rebuild
from .fingerprints import Checksum, remember_checksum, view_as_bytes

MOST_INLINE_BYTES = 32 << 10  # a larger array gets a file of its own
NOT_INLINE = -1  # the start of such an array in the manifest

# An array of more bytes is memory-mapped. That holds a file descriptor, so a smaller one is read.
MAPPED_ABOVE = 8 << 20

RECENT_BYTES = 192 << 20  # of the arrays that are kept at hand after they were read


class DamagedError(Exception):
    """An entry is not what its manifest says, or a part of it was removed from the cache."""


def exists(key: str) -> bool:
    """Says whether there is an entry with this key, without checking it."""
    return _locate_entry(key).exists()


def discard(key: str) -> None:
    """Removes an entry if it can. Its large arrays stay, since other entries may share them."""
    with suppress(OSError):
        _locate_entry(key).unlink()


def store(key: str, pieces: Iterable[Any]) -> None:
    """Stores a result that comes in one or more pieces.

    The pieces are joined as `codec.join_pieces` joins them, but are never all in memory at once.
    """
    with cache.make_draft_folder() as draft_folder:
        tree, drafts = _write_drafts(pieces, Path(draft_folder))

        with cache.explain_write_errors():
            inline_bytes = bytearray()
            starts = []
            for draft in drafts:
                if draft.inline_bytes is None:
                    starts.append(NOT_INLINE)
                    draft.move_into_cache()
                else:
                    starts.append(len(inline_bytes))
                    inline_bytes += draft.inline_bytes

            manifest = {
                "arrays": [draft.describe() for draft in drafts],
                "starts": starts,
                "result": tree,
            }
            content = b"\n".join([json.dumps(manifest).encode(), inline_bytes])
            checksum = Checksum(content).hexdigest().encode()

            entry_draft = Path(draft_folder, key)
            entry_draft.write_bytes(b"\n".join([checksum, content]))
            entry_draft.replace(cache.make_folder("entries") / key)


class Entry:
    """A stored result whose own file has been checked against its checksum."""

    def __init__(self, key: str, is_just_stored: bool = False) -> None:
        """Opens an entry and marks its files as used, or raises DamagedError.

        If this process has just stored it, its large arrays were hashed as they were written, and
        are not checked again.
        """
        path = _locate_entry(key)
        try:
            checksum, _, content = path.read_bytes().partition(b"\n")
            if checksum.decode() != Checksum(content).hexdigest():
                raise ValueError("it changed")
            manifest, _, self._inline_bytes = content.partition(b"\n")
            self._manifest = json.loads(manifest)

            cache.touch(path)
            for number, description in enumerate(self._manifest["arrays"]):
                if not self._is_inline(number):
                    cache.touch(_locate_array(description["checksum"]))
        except (FileNotFoundError, ValueError) as error:
            raise DamagedError(key) from error

        self._checked_numbers: set[int] = set()
        if is_just_stored:
            self._checked_numbers.update(range(len(self._manifest["arrays"])))

    def read(self) -> Any:
        """Gives the result, or raises DamagedError.

        Its arrays are read-only, and the largest are memory-mapped. A large array is checked when
        it is first read.
        """
        return rebuild(self._manifest["result"], self._read_array)

    def _is_inline(self, number: int) -> bool:
        return self._manifest["starts"][number] != NOT_INLINE

    def _read_array(self, number: int) -> np.ndarray:
        if self._is_inline(number):
            return self._read_inline_array(number)

        array = _recent_arrays.get((self, number))
        if array is None:
            array = self._read_large_array(number)
            _recent_arrays.add((self, number), array)
        return array

    def _read_inline_array(self, number: int) -> np.ndarray:
        description = self._manifest["arrays"][number]
        dtype = np.dtype(description["dtype"])
        start = self._manifest["starts"][number]
        end = start + math.prod(description["shape"]) * dtype.itemsize
        return np.frombuffer(self._inline_bytes[start:end], dtype).reshape(description["shape"])

    def _read_large_array(self, number: int) -> np.ndarray:
        description = self._manifest["arrays"][number]
        dtype = description["dtype"]
        shape = tuple(description["shape"])
        path = _locate_array(description["checksum"])

        try:
            if number not in self._checked_numbers and not _is_intact(path):
                raise DamagedError(path.name)
            self._checked_numbers.add(number)

            if path.stat().st_size > MAPPED_ABOVE:
                array = np.asarray(np.memmap(path, dtype, mode="r", shape=shape))
            else:
                array = np.fromfile(path, dtype).reshape(shape)
                array.flags.writeable = False
        except (FileNotFoundError, ValueError) as error:
            raise DamagedError(path.name) from error

        # If the array becomes an argument of another call, it need not be hashed for that key.
        remember_checksum(array, description["checksum"])
        return array


class _RecentArrays:
    """A least-recently-used cache, in memory, of the large arrays that were read.

    The bound on their bytes also bounds the file descriptors that the mapped ones hold.
    """

    def __init__(self) -> None:
        self._arrays: OrderedDict[object, np.ndarray] = OrderedDict()
        self._total_bytes = 0
        self._lock = threading.Lock()

    def get(self, key: object) -> np.ndarray | None:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
            return self._arrays.get(key)

    def add(self, key: object, array: np.ndarray) -> None:
        with self._lock:
            if key not in self._arrays:  # another thread may have read it meanwhile
                self._arrays[key] = array
                self._total_bytes += array.nbytes

            while self._total_bytes > RECENT_BYTES:
                _, oldest = self._arrays.popitem(last=False)
                self._total_bytes -= oldest.nbytes


_recent_arrays = _RecentArrays()


class _ArrayDraft:
    """An array that is being written a block of rows at a time.

    It is held in memory while it is small enough to be inline, and then moves to the file `path`.
    """

    def __init__(self, path: Path, like: np.ndarray) -> None:
        self.path = path
        self.dtype = like.dtype
        self.shape = [0, *like.shape[1:]]
        self.checksum = Checksum()
        self.inline_bytes: bytes | None = b""  # None once it is in the file

    def append(self, rows: np.ndarray) -> None:
        has_same_form = rows.dtype == self.dtype and list(rows.shape[1:]) == self.shape[1:]
        if rows.dtype.hasobject or not has_same_form:
            raise TypeError(
                f"A piece of {rows.dtype} {rows.shape} cannot join {self.dtype} {self.shape}."
            )

        new_bytes = view_as_bytes(rows)
        self.shape[0] += len(rows)
        self.checksum.update(new_bytes)

        held_bytes = self.inline_bytes
        if held_bytes is not None and len(held_bytes) + len(new_bytes) <= MOST_INLINE_BYTES:
            self.inline_bytes = held_bytes + new_bytes
            return

        with cache.explain_write_errors(), self.path.open("ab") as file:
            file.writelines([held_bytes or b"", new_bytes])
        self.inline_bytes = None

    def describe(self) -> dict[str, Any]:
        """Gives the array's item in the manifest."""
        return {"dtype": self.dtype.str, "shape": self.shape, "checksum": self.checksum.hexdigest()}

    def move_into_cache(self) -> None:
        """Renames the file into `arrays/`, unless an intact copy is there.

        Such a copy must stay, as another machine may have it memory-mapped.
        """
        destination = cache.make_folder("arrays") / self.checksum.hexdigest()
        if not _is_intact(destination):
            self.path.replace(destination)


def _write_drafts(pieces: Iterable[Any], folder: Path) -> tuple[Tree | None, list[_ArrayDraft]]:
    """Appends each piece's arrays to their drafts. Gives the last piece's tree, and the drafts."""
    tree = None
    drafts: list[_ArrayDraft] = []
    for piece in pieces:
        numbered: NumberedArrays = {}
        tree = flatten(piece, numbered)

        if not drafts:
            drafts = [
                _ArrayDraft(folder / str(number), like=array) for number, array in numbered.values()
            ]
        for draft, (_, array) in zip(drafts, numbered.values(), strict=True):
            draft.append(array)
    return tree, drafts


def _locate_entry(key: str) -> Path:
    return cache.find_root() / "entries" / key


def _locate_array(checksum: str) -> Path:
    return cache.find_root() / "arrays" / checksum


def _is_intact(array_path: Path) -> bool:
    """Says whether a large array's file exists, and has the checksum by which it is named."""
    with suppress(FileNotFoundError), array_path.open("rb") as file:
        return hashlib.file_digest(file, Checksum).hexdigest() == array_path.name
    return False
