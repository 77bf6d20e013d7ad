"""Entries on disk: a folder of raw arrays and a manifest, written aside and then renamed into place.

Locks only save work. Without them two processes compute the same entry, and the first rename wins.
"""

import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from filelock import FileLock, Timeout

from ..study.errors import StudyError

OWN_FOLDERS = ("entries", "unfinished", "locks", "digests", "downloads")
HELD_IN_MEMORY = 1 << 19


class DamagedError(Exception):
    """An entry is not what its manifest says."""


def root() -> Path:
    named = os.environ.get("CELLCLAIMS_CACHE")
    # A folder of our own inside the named one, so that clearing it can touch nothing else.
    return Path(named).expanduser().absolute() / "cellclaims" if named else platformdirs.user_cache_path("cellclaims")


def folder(name: str) -> Path:
    with writing():
        (path := root() / name).mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Make room (see `cellclaims cache`), or point CELLCLAIMS_CACHE elsewhere. Finished work is kept."
        raise StudyError(f"Cannot write to the cache in {root()}: {error.strerror}. {fix}") from None


def sizes() -> dict[str, int]:
    return {name: sum(f.stat().st_size for f in (root() / name).rglob("*") if f.is_file()) for name in OWN_FOLDERS}


def clear() -> None:
    for name in OWN_FOLDERS:
        if (root() / name).exists():
            shutil.rmtree(root() / name)


@contextmanager
def lock(name: str, patience: float) -> Iterator[bool]:
    """False if another process still holds it after `patience` seconds. A dead process holds none."""
    with ExitStack() as held:
        free = True
        try:
            held.enter_context(FileLock(folder("locks") / name, patience, fallback_to_soft=False))
        except Timeout:
            free = False
        except (OSError, NotImplementedError):
            pass  # a file system without locks
        yield free


class Entry:
    def __init__(self, key: str) -> None:
        self.path = root() / "entries" / key
        try:
            self.manifest = json.loads((self.path / "manifest").read_bytes())
            if self.manifest.pop("sha256") != _digest(self.manifest):
                raise ValueError("its manifest changed")
        except (OSError, ValueError, KeyError, AttributeError, TypeError) as error:
            raise DamagedError(key) from error
        self._checked: set[str] = set()
        self._held: dict[str, Any] = dict(self.manifest["values"])

    def __contains__(self, name: str) -> bool:
        return name in self._held or name in self.manifest["arrays"]

    def __getitem__(self, name: str) -> Any:
        """Arrays are read-only, and memory-mapped when large. Each is checked when it is first read."""
        if name in self._held:
            return self._held[name]
        about = self.manifest["arrays"][name]
        path = self.path / about["file"]
        try:
            if name not in self._checked:
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != about["sha256"]:
                        raise DamagedError(self.path.name)
                self._checked.add(name)
            if path.stat().st_size > HELD_IN_MEMORY:
                return np.asarray(np.memmap(path, about["dtype"], "r", shape=tuple(about["shape"])))
            self._held[name] = np.frombuffer(path.read_bytes(), about["dtype"]).reshape(about["shape"])
        except (OSError, ValueError) as error:
            raise DamagedError(self.path.name) from error
        return self._held[name]

    def describe(self, name: str) -> object:
        """Something that changes exactly when the content does."""
        about = self.manifest["arrays"].get(name)
        return [about["sha256"], about["dtype"], about["shape"]] if about else self._held[name]


def _digest(manifest: object) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()


def discard(key: str) -> None:
    with suppress(OSError), tempfile.TemporaryDirectory(dir=folder("unfinished")) as aside:
        (root() / "entries" / key).rename(Path(aside) / key)


def store(key: str, pieces: Iterable[Mapping[str, Any]]) -> None:
    """An array that comes in several pieces is joined along its first axis. Other values must suit JSON."""
    with writing():
        scratch = tempfile.TemporaryDirectory(dir=folder("unfinished"), ignore_cleanup_errors=True)
    with scratch:
        draft, arrays, values, hashes = Path(scratch.name) / key, {}, {}, {}
        with writing():
            draft.mkdir()
        for name, value in (item for piece in pieces for item in piece.items()):
            if not isinstance(value, np.ndarray):
                values[name] = value
                continue
            blank = {"file": str(len(arrays)), "dtype": value.dtype.str, "shape": [0, *value.shape[1:]]}
            about = arrays.setdefault(name, blank)
            if value.dtype.hasobject or (value.dtype.str, list(value.shape[1:])) != (
                about["dtype"],
                about["shape"][1:],
            ):
                raise TypeError(f"{name} has a piece of {value.dtype} {value.shape}, unlike {about}")
            raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            about["shape"][0] += len(value)
            hashes.setdefault(name, hashlib.sha256()).update(raw)
            about["sha256"] = hashes[name].hexdigest()
            with writing(), (draft / about["file"]).open("ab") as file:
                file.write(raw)
        manifest = {"arrays": arrays, "values": values}
        with writing():
            (draft / "manifest").write_text(json.dumps(manifest | {"sha256": _digest(manifest)}))
            try:
                draft.rename(folder("entries") / key)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
