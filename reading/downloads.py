"""A study's data file, from disk or from a URL."""

from pathlib import Path

from ..engine import cache
from ..study.errors import StudyError
from ..study.schema import Study


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def local_file(study: Study, path: str, sha256: str | None = None) -> Path:
    """A URL is fetched once into the cache."""
    if not is_url(path):
        if not study.locate(path).exists():
            raise StudyError(f"There is no file {study.locate(path)}. Paths are relative to the study file.")
        return study.locate(path)
    import pooch

    try:
        return Path(pooch.retrieve(path, sha256, path=cache.folder("downloads"), progressbar=True))
    except (OSError, ValueError) as error:
        fix = "Try again, or fetch it yourself and pass --study-data FILE."
        raise StudyError(f"The download of {path} failed: {error}\n{fix}") from None
