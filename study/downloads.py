"""A study's data file, from disk or from a URL."""

import gzip
import shutil
import zlib
from pathlib import Path

from .errors import StudyError
from .schema import Study


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def local_file(study: Study, path: str, downloads: Path, sha256: str | None = None) -> Path:
    """A URL is fetched once into `downloads`."""
    if not is_url(path):
        if not study.locate(path).exists():
            raise StudyError(f"There is no file {study.locate(path)}. Paths are relative to the study file.")
        return study.locate(path)
    import pooch

    try:
        return Path(pooch.retrieve(path, sha256, path=downloads, progressbar=True))
    except (OSError, ValueError) as error:
        fix = "Try again, or fetch it yourself and pass --study-data FILE."
        raise StudyError(f"The download of {path} failed: {error}\n{fix}") from None


def unpack(packed: Path, to: Path, is_download: bool) -> None:
    try:
        with gzip.open(packed) as source, to.open("wb") as target:
            shutil.copyfileobj(source, target)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        if is_download:
            packed.unlink(missing_ok=True)
        fix = "Run again to fetch it afresh." if is_download else "Fetch it again."
        raise StudyError(f"{packed.name} is a broken download ({error}). {fix}") from None
