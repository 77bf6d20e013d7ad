"""A file or folder as an argument of a cached function, where it is known by its content.

Reading a large file in every run would be slow. So its digest is kept in the cache under its path
and its stamp, which is what the file system says of its size, its times and its inode.
"""

import hashlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from ..study.errors import StudyError
from . import cache
from .fingerprints import DIGEST_LENGTH, Checksum, digest

# A digest is kept only for files that have stood unchanged for this many nanoseconds. File systems'
# clocks are coarse, so an edit that closely follows another may leave the same stamp.
SETTLED_NS = 3 * 10**9

# A stamp is [size, modification time, change time, inode]. These are positions in it.
CHANGE_TIME = 2
INODE = 3


class File:
    """A file, or a folder with all its files, as it was when this object was made."""

    def __init__(self, path: Path, top_level_only: bool = False) -> None:
        self.path = path
        self._top_level_only = top_level_only
        self._stamps = self._read_stamps()

    @cached_property
    def key(self) -> str:
        """Gives the digest of the content, which stands for the file in the key of a call."""
        if sys.platform == "win32":
            # There, st_ctime is the time of creation. No time shows every edit, so the file is
            # always read.
            return self._digest_content()
        return self._recall_or_digest_content()

    @property
    def read_path(self) -> Path:
        """Gives the path from which it is read. A subclass may read a copy in the cache."""
        return self.path

    def require_unchanged(self) -> None:
        """Raises a StudyError if any of its files has changed since this object was made."""
        # Inodes are not compared, as they differ between the machines of a cluster.
        before = {name: stamp[:INODE] for name, stamp in self._stamps.items()}
        after = {name: stamp[:INODE] for name, stamp in self._read_stamps().items()}
        if before != after:
            raise StudyError(f"{self.path} changed during the run. Run again once it is written.")

    def _read_stamps(self) -> dict[str, list[int]]:
        """Reads the stamp of each of its files, by the file's path relative to `path`."""
        stamps = {}
        for file in self._list_files():
            status = file.stat()
            name = str(file.relative_to(self.path))
            stamps[name] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        return stamps

    def _list_files(self) -> list[Path]:
        """Lists the files in the folder but for Python's bytecode, or else the one file itself."""
        folders = os.walk(self.path, followlinks=True)
        if self._top_level_only:
            folders = islice(folders, 1)

        paths: list[Path] = []
        for folder, _, names in folders:
            paths.extend(Path(folder, name) for name in names)
        if not paths:
            paths = [self.path]

        paths.sort()
        return [path for path in paths if path.is_file() and path.parent.name != "__pycache__"]

    def _recall_or_digest_content(self) -> str:
        """Gives the digest that is kept for these stamps, or else reads the files and keeps it.

        A kept digest holds for as long as the change time stands, which no copy or `touch` can set
        back.
        """
        record = cache.make_folder("digests") / digest([str(self.path.resolve()), self._stamps])
        with suppress(OSError):
            recalled = record.read_bytes().decode("ascii", "ignore")
            if len(recalled) == DIGEST_LENGTH:
                cache.touch(record)
                return recalled

        is_settled = all(
            time.time_ns() - stamp[CHANGE_TIME] > SETTLED_NS for stamp in self._stamps.values()
        )
        content_digest = self._digest_content()
        if is_settled:
            with suppress(OSError):
                record.write_text(content_digest)
        return content_digest

    def _digest_content(self) -> str:
        checksums = {}
        for name in self._stamps:
            path = self.path / name
            try:
                with path.open("rb") as file:
                    checksums[name] = hashlib.file_digest(file, Checksum).hexdigest()
            except OSError as error:
                raise StudyError(f"Cannot read {path}: {error.strerror}.") from None
        return digest(checksums)


@contextmanager
def guard_reading(files: Sequence[File]) -> Iterator[None]:
    """Guards a block that reads these files, and raises a StudyError if one changed meanwhile.

    An error from within the block is reworded to name the user's file, and not a copy in the cache.
    """
    try:
        yield
    except StudyError as error:
        for file in files:
            message = str(error).replace(str(file.read_path), str(file.path))
            error.args = (message,)
        raise

    for file in files:
        file.require_unchanged()
