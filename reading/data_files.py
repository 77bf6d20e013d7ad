"""Finds a study's data files, which may be on disk or behind a URL, and may be packed with gzip.

Downloads and unpacked copies are kept in the cache.
"""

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

SERVER_TIMEOUT = 10  # seconds to wait for a server to say which version it has
UNPACKING_TIMEOUT = 3600  # seconds to wait while another process unpacks the same file
VERSION_HEADERS = ("ETag", "Last-Modified", "Content-Length")


class DataFile(File):
    """A file or folder of data. One whose name ends in .gz is read from an unpacked copy."""

    @property
    def read_path(self) -> Path:
        """Gives the path at which the content is read."""
        if self.path.suffix != ".gz":
            return self.path
        return cache.find_root() / "unpacked" / f"{self.key}-{self.path.stem}"

    def unpack(self) -> Path:
        """Makes the unpacked copy if one is needed and missing, and gives the path to read."""
        unpacked = self.read_path
        if unpacked == self.path:
            return self.path

        with cache.lock(self.key, UNPACKING_TIMEOUT), cache.explain_write_errors():
            if not (cache.make_folder("unpacked") / unpacked.name).exists():
                # The copy gets its name only once it is complete.
                with cache.make_draft_folder() as draft_folder:
                    draft = Path(draft_folder) / "data"
                    _decompress(self.path, draft)
                    draft.replace(unpacked)
            cache.touch(unpacked)
        return unpacked


def _decompress(packed: Path, destination: Path) -> None:
    """Unpacks a gzip file. A broken one that we downloaded is deleted, to be fetched again."""
    is_our_download = packed.parent == cache.find_root() / "downloads"
    try:
        with gzip.open(packed) as source, destination.open("wb") as target:
            shutil.copyfileobj(source, target)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        fix = "Fetch it again."
        if is_our_download:
            packed.unlink(missing_ok=True)
            fix = "Run again to fetch it afresh."
        raise StudyError(f"{packed.name} is a broken download ({error}). {fix}") from None


def find_local_file(folder: Path, path: str, sha256: str | None = None) -> Path:
    """Finds the file for a path that is relative to the study's `folder`, or for a URL.

    A URL is downloaded into the cache, and downloaded again if its file has changed.
    """
    if path.startswith(("http://", "https://")):
        return _download(path, sha256)

    file = folder / Path(path).expanduser()
    if not file.exists():
        raise StudyError(f"There is no file {file}. Paths are relative to the study file.")
    return file


def _download(url: str, sha256: str | None) -> Path:
    import pooch

    try:
        name = None if sha256 else _name_current_version(url)
        return Path(
            pooch.retrieve(url, sha256, name, cache.make_folder("downloads"), progressbar=True)
        )
    except (OSError, ValueError) as error:
        fix = "Try again, or fetch it yourself and pass --study-data FILE."
        raise StudyError(f"The download of {url} failed: {error}\n{fix}") from None


def _name_current_version(url: str) -> str:
    """Gives the name in the cache of the version that the server has.

    Without a checksum, only the server can say whether a copy is current, so the name includes a
    digest of its headers. If the server does not answer, the newest copy will do.
    """
    prefix = f"{digest(url)}-"
    base_name = Path(urlsplit(url).path).name
    try:
        with urlopen(Request(url, method="HEAD"), timeout=SERVER_TIMEOUT) as response:
            version = [response.headers.get(header) for header in VERSION_HEADERS]
    except OSError:
        copies = list(cache.make_folder("downloads").glob(f"{prefix}*"))
        copies.sort(key=lambda copy: copy.stat().st_mtime)
        return copies[-1].name if copies else f"{prefix}{base_name}"
    return f"{prefix}{digest(version)}-{base_name}"
