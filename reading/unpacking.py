"""A data file as an argument of a cached function. A packed one is unpacked into the cache, once."""

import gzip
import shutil
import zlib
from pathlib import Path

from ..engine import cache
from ..engine.files import File
from ..study.errors import StudyError


class DataFile(File):
    @property
    def place(self) -> Path:
        return cache.root() / "unpacked" / f"{self.key}-{self.path.stem}" if self.path.suffix == ".gz" else self.path

    def unpack(self) -> Path:
        if self.place == self.path:
            return self.path
        with cache.lock(self.key, 3600), cache.writing():
            if not (cache.folder("unpacked") / self.place.name).exists():
                with cache.draft_folder() as aside:
                    _unpack(self.path, Path(aside) / "data", self.path.parent == cache.root() / "downloads")
                    (Path(aside) / "data").replace(self.place)
            cache.touch(self.place)
        return self.place


def _unpack(packed: Path, to: Path, is_download: bool) -> None:
    try:
        with gzip.open(packed) as source, to.open("wb") as target:
            shutil.copyfileobj(source, target)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        if is_download:
            packed.unlink(missing_ok=True)
        fix = "Run again to fetch it afresh." if is_download else "Fetch it again."
        raise StudyError(f"{packed.name} is a broken download ({error}). {fix}") from None
