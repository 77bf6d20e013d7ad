"""A study's data files: on disk, behind a URL, or packed. A download or an unpacked copy is kept in the cache."""

import gzip
import shutil
import zlib
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from ..engine import cache
from ..engine.files import File
from ..engine.fingerprints import digest
from ..study.errors import StudyError

PATIENCE = 10  # seconds


class DataFile(File):
    @property
    def place(self) -> Path:
        return (
            cache.root() / "unpacked" / f"{self.key}-{self.path.stem}"
            if self.path.suffix == ".gz"
            else self.path
        )

    def unpack(self) -> Path:
        if self.place == self.path:
            return self.path
        with cache.lock(self.key, 3600), cache.writing():
            if not (cache.folder("unpacked") / self.place.name).exists():
                with cache.draft_folder() as aside:
                    _unpack(
                        self.path,
                        Path(aside) / "data",
                        self.path.parent == cache.root() / "downloads",
                    )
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


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def local_file(folder: Path, path: str, sha256: str | None = None) -> Path:
    """A URL is fetched into the cache, and again if its file has changed."""
    if not is_url(path):
        file = folder / Path(path).expanduser()
        if not file.exists():
            raise StudyError(f"There is no file {file}. Paths are relative to the study file.")
        return file
    import pooch

    try:
        name = None if sha256 else _name_of_current_version(path)
        return Path(pooch.retrieve(path, sha256, name, cache.folder("downloads"), progressbar=True))
    except (OSError, ValueError) as error:
        fix = "Try again, or fetch it yourself and pass --study-data FILE."
        raise StudyError(f"The download of {path} failed: {error}\n{fix}") from None


def _name_of_current_version(url: str) -> str:
    """Without a checksum, only the server can say whether a copy is current. If it is silent, the last will do."""
    prefix, base_name = f"{digest(url)}-", Path(urlsplit(url).path).name
    try:
        with urlopen(Request(url, method="HEAD"), timeout=PATIENCE) as response:
            version = [
                response.headers.get(header)
                for header in ("ETag", "Last-Modified", "Content-Length")
            ]
    except OSError:
        copies = sorted(
            cache.folder("downloads").glob(f"{prefix}*"), key=lambda copy: copy.stat().st_mtime
        )
        return copies[-1].name if copies else f"{prefix}{base_name}"
    return f"{prefix}{digest(version)}-{base_name}"
