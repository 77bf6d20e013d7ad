"""The cache's place on disk, and its locks.

Locks only save work. Without them two processes compute the same entry, and the first to finish wins.
"""

import os
import re
import socket
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs
from filelock import FileLock, Timeout

from ..study.errors import StudyError

OWN_FOLDERS = ("entries", "arrays", "unpacked", "unfinished", "locks", "digests", "downloads")
OWN_NAME = re.compile(
    r"[0-9a-f]{32}(?:[0-9a-f]{32}|-.+|/\d+|/manifest)?|tmp[-\w]+/.+|(gpu|progress)-.+"
)


def root() -> Path:
    named = os.environ.get("CELLCLAIMS_CACHE")
    # A folder of our own inside the named one, so that clearing it can touch nothing else.
    return (
        Path(named).expanduser().absolute() / "cellclaims"
        if named
        else platformdirs.user_cache_path("cellclaims")
    )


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
        raise StudyError(
            f"Cannot write to the cache in {root()}: {error.strerror}. {fix}"
        ) from None


def draft_folder() -> tempfile.TemporaryDirectory[str]:
    """For files that are still being written. Its name says whose it is, so that a killed run's can be removed."""
    with writing():
        return tempfile.TemporaryDirectory(
            prefix=f"{draft_prefix()}{os.getpid()}-",
            dir=folder("unfinished"),
            ignore_cleanup_errors=True,
        )


def draft_prefix() -> str:
    """The same for all processes of this machine."""
    return f"tmp-{zlib.crc32(socket.gethostname().encode())}-"


class OwnFile(NamedTuple):
    path: str
    size: int
    used: float


def own_files(name: str) -> Iterator[OwnFile]:
    """Those in a folder of ours that we wrote. Other processes may remove them meanwhile."""
    top = os.path.join(
        root(), name, ""
    )  # as text, since a Path for each of 100,000 files takes seconds
    for place, _, names in os.walk(top):
        for path in (os.path.join(place, file) for file in names):
            with suppress(OSError):
                if OWN_NAME.fullmatch(path.removeprefix(top).replace(os.sep, "/")):
                    about = os.stat(path)
                    yield OwnFile(path, about.st_size, about.st_mtime)


def touch(path: Path) -> None:
    """Marks a file as used, if we may."""
    path.stat()  # which tells of one that is gone
    with suppress(OSError):
        os.utime(path)


def sizes() -> dict[str, int]:
    return {name: sum(file.size for file in own_files(name)) for name in OWN_FOLDERS}


def clear() -> None:
    for file in [file for name in OWN_FOLDERS for file in own_files(name)]:
        Path(file.path).unlink(missing_ok=True)
        with suppress(OSError):  # which leaves a folder that is not empty
            Path(file.path).parent.rmdir()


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
