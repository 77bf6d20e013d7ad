"""Writing a report into a folder that may also hold the user's own files.

Beside each report lies a list of its files with their checksums, as in `.ranking.sha256`. A file is replaced or removed
only if that list has it with the content that it has now. So a file that the user made or changed is never lost, and
neither is one of another kind of report.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from ...engine import cache
from ...engine.fingerprints import digest
from ...study.errors import StudyError, quote_all
from .earlier_reports import files_without_a_list
from .writing import write_file

Checksums = set[tuple[str, str]]  # a file's path within the folder, and the SHA-256 of its content
LOCK_SECONDS = 600


def write_report_files(
    folder: Path, report: str, files: Mapping[str, str | bytes], is_whole: bool = True
) -> None:
    """Writes `files`, by their paths within the folder, or stops before writing any.

    `report` is the kind of report, such as "ranking". If the files are the whole report, those that remain from its
    last run are removed, because they would look current.
    """
    contents = {
        name: text.encode() if isinstance(text, str) else text for name, text in files.items()
    }
    new = {(name, hashlib.sha256(content).hexdigest()) for name, content in contents.items()}

    with cache.lock(digest(str(folder.resolve())), LOCK_SECONDS):
        unchanged = _keep_unchanged(folder, _read_list(folder, report))
        _refuse_others(folder, list(contents), replaceable=unchanged | _keep_unchanged(folder, new))

        # The list first gets both versions of each file, so that a run that is killed here blocks no later one.
        _write_list(folder, report, unchanged | new)
        for name, content in contents.items():
            write_file(folder / name, content)

        remaining = {(name, checksum) for name, checksum in unchanged if name not in contents}
        if is_whole:
            for name, _ in remaining:
                (folder / name).unlink(missing_ok=True)
            remaining.clear()
        _write_list(folder, report, remaining | new)


def require_replaceable(folder: Path, report: str, pages: list[str]) -> None:
    """Stops before any long work if the user has changed a file of the last report, or has `pages` of their own."""
    with cache.lock(digest(str(folder.resolve())), LOCK_SECONDS):
        written = _read_list(folder, report)
        names = {*pages, *(name for name, _ in written)}
        present = sorted(name for name in names if (folder / name).is_file())
        _refuse_others(folder, present, replaceable=_keep_unchanged(folder, written))


def _refuse_others(folder: Path, names: list[str], replaceable: Checksums) -> None:
    replaceable_names = {name for name, _ in replaceable}
    others = [
        name for name in names if name not in replaceable_names and os.path.lexists(folder / name)
    ]
    subfolders = {Path(name).parent for name in names} - {Path()}
    others += [subfolder.as_posix() for subfolder in subfolders if (folder / subfolder).is_file()]
    if others:
        raise StudyError(
            f"Nothing was written to {folder}, because the report would replace {quote_all(others, 8)}. Those files are "
            "yours, were changed, or belong to another report. Move them away, or choose another folder."
        )


def _read_list(folder: Path, report: str) -> Checksums:
    path = folder / f".{report}.sha256"
    if not path.is_file():
        return {(name, _checksum(folder / name)) for name in files_without_a_list(folder, report)}
    lines = (line.partition("  ") for line in path.read_text("utf-8", "replace").splitlines())
    # A list may have come with someone else's repository, so it has no say outside its folder.
    return {
        (name, checksum)
        for checksum, _, name in lines
        if not Path(name).anchor and ".." not in Path(name).parts
    }


def _write_list(folder: Path, report: str, checksums: Checksums) -> None:
    lines = [f"{checksum}  {name}\n" for name, checksum in sorted(checksums)]
    write_file(folder / f".{report}.sha256", "".join(lines))


def _keep_unchanged(folder: Path, checksums: Checksums) -> Checksums:
    present = {name for name, _ in checksums if (folder / name).is_file()}
    return checksums & {(name, _checksum(folder / name)) for name in present}


def _checksum(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}.") from None
