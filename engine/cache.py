"""The cache's folders on disk, and the locks by which processes share them.

Locks only save work. Without them, two processes compute the same entry, and the first to finish
wins.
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

OWN_FOLDERS = (
    "entries",  # the results of calls
    "arrays",  # the large arrays in those results
    "unpacked",  # decompressed copies of data files
    "unfinished",  # files that are still being written
    "locks",
    "digests",  # of the user's files, so that those are not read in every run
    "downloads",
)

# The paths, within those folders, that cellclaims writes. No other file is counted or removed.
OWN_NAME = re.compile(
    r"[0-9a-f]{32}(?:[0-9a-f]{32}|-.+|/\d+|/manifest)?"  # named by a digest
    r"|tmp[-\w]+/.+"  # in a draft folder
    r"|(gpu|progress)-.+"  # locks that belong to no entry
)


class OwnFile(NamedTuple):
    """A file that cellclaims wrote in the cache."""

    path: str
    size: int  # in bytes
    last_used: float  # its modification time, which is renewed whenever it is used


def find_root() -> Path:
    """Gives the cache's folder, which is within CELLCLAIMS_CACHE if that is set."""
    parent = os.environ.get("CELLCLAIMS_CACHE")
    if not parent:
        return platformdirs.user_cache_path("cellclaims")

    # With a folder of its own inside the named one, clearing the cache can touch nothing else.
    return Path(parent).expanduser().absolute() / "cellclaims"


def make_folder(name: str) -> Path:
    """Gives one of the cache's folders, and creates it if need be."""
    with explain_write_errors():
        path = find_root() / name
        path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def explain_write_errors() -> Iterator[None]:
    """Turns a failure to write to the cache into an error that tells the user what to do."""
    try:
        yield
    except OSError as error:
        advice = (
            "Make room (see `cellclaims cache`), or point CELLCLAIMS_CACHE elsewhere. "
            "Finished work is kept."
        )
        raise StudyError(
            f"Cannot write to the cache in {find_root()}: {error.strerror}. {advice}"
        ) from None


def make_draft_folder() -> tempfile.TemporaryDirectory[str]:
    """Creates a temporary folder for files that are still being written.

    Its name says which machine and process own it, so that what a killed run left can be removed.
    """
    with explain_write_errors():
        return tempfile.TemporaryDirectory(
            prefix=f"{make_draft_prefix()}{os.getpid()}-",
            dir=make_folder("unfinished"),
            ignore_cleanup_errors=True,
        )


def make_draft_prefix() -> str:
    """Gives the start of a draft folder's name, which all processes of this machine share."""
    return f"tmp-{zlib.crc32(socket.gethostname().encode())}-"


def find_own_files(folder_name: str) -> Iterator[OwnFile]:
    """Yields the files that cellclaims wrote in one of the cache's folders.

    Other processes may remove them meanwhile.
    """
    # Paths are kept as text, since making a Path for each of 100,000 files takes seconds.
    prefix = os.path.join(find_root(), folder_name, "")
    for directory, _, names in os.walk(prefix):
        for name in names:
            path = os.path.join(directory, name)
            relative_path = path.removeprefix(prefix).replace(os.sep, "/")
            if not OWN_NAME.fullmatch(relative_path):
                continue
            with suppress(OSError):
                status = os.stat(path)
                yield OwnFile(path, status.st_size, status.st_mtime)


def touch(path: Path) -> None:
    """Marks a file as just used, if that is permitted. A missing file raises FileNotFoundError."""
    path.stat()
    with suppress(OSError):
        os.utime(path)


def measure_sizes() -> dict[str, int]:
    """Gives the bytes in each of the cache's folders."""
    return {name: _measure_folder(name) for name in OWN_FOLDERS}


def _measure_folder(name: str) -> int:
    return sum(file.size for file in find_own_files(name))


def clear() -> None:
    """Removes every file that cellclaims wrote in the cache, and the folders that this empties."""
    files: list[OwnFile] = []
    for name in OWN_FOLDERS:
        files.extend(find_own_files(name))

    for file in files:
        path = Path(file.path)
        path.unlink(missing_ok=True)
        with suppress(OSError):  # a folder that is not empty stays
            path.parent.rmdir()


@contextmanager
def lock(name: str, timeout: float) -> Iterator[bool]:
    """Holds a lock between processes, and yields whether this process may go ahead.

    It yields False if another process still holds the lock after `timeout` seconds. A dead process
    holds no lock. On a file system without locks, every process may go ahead.
    """
    with ExitStack() as stack:
        may_go_ahead = True
        try:
            stack.enter_context(
                FileLock(make_folder("locks") / name, timeout, fallback_to_soft=False)
            )
        except Timeout:
            may_go_ahead = False
        except (OSError, NotImplementedError):
            pass
        yield may_go_ahead
