"""A file or folder as an argument of a cached function, known by its content."""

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
from .fingerprints import Checksum, digest

SETTLED_NS = 3 * 10**9


class File:
    def __init__(self, path: Path, top_level_only: bool = False) -> None:
        self.path, self._levels = path, 1 if top_level_only else None
        self._stamps = self._stamp()

    @cached_property
    def key(self) -> str:
        # On Windows, st_ctime is the time of creation. No time there shows every edit, so the file is always read.
        return self._read_content() if sys.platform == "win32" else self._remembered_content()

    @property
    def place(self) -> Path:
        """Where it is read."""
        return self.path

    def require_unchanged(self) -> None:
        # Not the inode, which differs between the machines of a cluster.
        before, now = (
            {name: stamp[:3] for name, stamp in of.items()} for of in (self._stamps, self._stamp())
        )
        if before != now:
            raise StudyError(f"{self.path} changed during the run. Run again once it is written.")

    def _stamp(self) -> dict[str, list[int]]:
        folders = islice(os.walk(self.path, followlinks=True), self._levels)
        files = sorted(Path(folder, name) for folder, _, names in folders for name in names) or [
            self.path
        ]
        files = [file for file in files if file.is_file() and file.parent.name != "__pycache__"]
        found = {str(file.relative_to(self.path)): file.stat() for file in files}
        return {
            name: [s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino] for name, s in found.items()
        }

    def _remembered_content(self) -> str:
        """Remembered for as long as the change time stands, which no copy or `touch` can set back."""
        memo = cache.folder("digests") / digest([str(self.path.resolve()), self._stamps])
        with suppress(OSError):
            if len(known := memo.read_bytes().decode("ascii", "ignore")) == 32:
                cache.touch(memo)
                return known
        is_settled = all(time.time_ns() - stamp[2] > SETTLED_NS for stamp in self._stamps.values())
        content = self._read_content()
        if is_settled:
            with suppress(OSError):
                memo.write_text(content)
        return content

    def _read_content(self) -> str:
        contents = {}
        for name in self._stamps:
            try:
                with (self.path / name).open("rb") as file:
                    contents[name] = hashlib.file_digest(file, Checksum).hexdigest()
            except OSError as error:
                raise StudyError(f"Cannot read {self.path / name}: {error.strerror}.") from None
        return digest(contents)


@contextmanager
def reading(files: Sequence[File]) -> Iterator[None]:
    """An error names the user's file and not our copy of it, and a file that changed meanwhile is an error."""
    try:
        yield
    except StudyError as error:
        for file in files:
            error.args = (str(error).replace(str(file.place), str(file.path)),)
        raise
    for file in files:
        file.require_unchanged()
