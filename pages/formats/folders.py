"""Writes a report into a folder that may also hold the user's own files.

Beside each report lies a manifest, such as `.ranking.sha256`, which lists its files with their
checksums. A file is replaced or removed only if the manifest has it with its present content. So a
file that the user made or changed is never lost, and neither is one of another kind of report.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from ...engine import cache
from ...engine.fingerprints import digest
from ...study.errors import StudyError, quote_all
from .earlier_reports import find_earlier_report_files
from .writing import encode_content, write_file

# Each entry is a file's path within the folder, and the SHA-256 of its content.
Checksums = set[tuple[str, str]]

LOCK_SECONDS = 600
MOST_FILES_NAMED = 8  # in an error message


def write_report_files(
    folder: Path, report: str, files: Mapping[str, str | bytes], is_whole: bool = True
) -> None:
    """Writes `files`, which are keyed by their paths within the folder.

    `report` is the kind of report, such as "ranking". If a file is in the way that is not this
    report's, it raises a `StudyError` before writing any. If the files are the whole report, those
    that remain from its last run are removed, because they would look current.
    """
    contents = {name: encode_content(content) for name, content in files.items()}
    new = {(name, hashlib.sha256(content).hexdigest()) for name, content in contents.items()}

    with cache.lock(digest(str(folder.resolve())), LOCK_SECONDS):
        unchanged = _select_on_disk(folder, _read_manifest(folder, report))
        already_written = _select_on_disk(folder, new)
        _refuse_foreign_files(folder, list(contents), replaceable=unchanged | already_written)

        # The manifest first gets both versions of each file, so that a run that is killed here
        # blocks no later one.
        _write_manifest(folder, report, unchanged | new)
        for name, content in contents.items():
            write_file(folder / name, content)

        left_over = {(name, checksum) for name, checksum in unchanged if name not in contents}
        if is_whole:
            for name, _ in left_over:
                (folder / name).unlink(missing_ok=True)
            left_over.clear()
        _write_manifest(folder, report, left_over | new)


def require_replaceable(folder: Path, report: str, pages: list[str]) -> None:
    """Raises a `StudyError` if the user has changed the last report, or has `pages` of their own.

    Called before a long run, it saves the user from learning that only at the end.
    """
    with cache.lock(digest(str(folder.resolve())), LOCK_SECONDS):
        manifest = _read_manifest(folder, report)
        names = set(pages) | _collect_names(manifest)
        existing_names = sorted(name for name in names if (folder / name).is_file())

        unchanged = _select_on_disk(folder, manifest)
        _refuse_foreign_files(folder, existing_names, replaceable=unchanged)


def _refuse_foreign_files(folder: Path, names: list[str], replaceable: Checksums) -> None:
    """Raises a `StudyError` if writing these files would replace one that is not `replaceable`."""
    replaceable_names = _collect_names(replaceable)
    in_the_way = []
    for name in names:
        if name not in replaceable_names and os.path.lexists(folder / name):
            in_the_way.append(name)

    # A file may also have the name of a subfolder that the report needs.
    subfolders = {Path(name).parent for name in names} - {Path()}
    for subfolder in subfolders:
        if (folder / subfolder).is_file():
            in_the_way.append(subfolder.as_posix())

    if in_the_way:
        raise StudyError(
            f"Nothing was written to {folder}, because the report would replace "
            f"{quote_all(in_the_way, MOST_FILES_NAMED)}. Those files are yours, were changed, or "
            "belong to another report. Move them away, or choose another folder."
        )


def _locate_manifest(folder: Path, report: str) -> Path:
    return folder / f".{report}.sha256"


def _read_manifest(folder: Path, report: str) -> Checksums:
    """Reads which files the last run wrote. Without a manifest, it goes by names and times."""
    path = _locate_manifest(folder, report)
    if not path.is_file():
        names = find_earlier_report_files(folder, report)
        return {(name, _compute_checksum(folder / name)) for name in names}

    checksums = set()
    for line in path.read_text(encoding="utf-8", errors="replace").splitlines():
        checksum, _, name = line.partition("  ")
        # A manifest may have come with someone else's repository, so it has no say over files
        # outside its folder.
        is_inside_folder = not Path(name).anchor and ".." not in Path(name).parts
        if is_inside_folder:
            checksums.add((name, checksum))
    return checksums


def _write_manifest(folder: Path, report: str, checksums: Checksums) -> None:
    """Writes the checksums in the format of `sha256sum`."""
    lines = [f"{checksum}  {name}\n" for name, checksum in sorted(checksums)]
    write_file(_locate_manifest(folder, report), "".join(lines))


def _select_on_disk(folder: Path, checksums: Checksums) -> Checksums:
    """Selects the entries whose file is in the folder, with exactly that content."""
    existing_names = {name for name, _ in checksums if (folder / name).is_file()}
    on_disk = {(name, _compute_checksum(folder / name)) for name in existing_names}
    return checksums & on_disk


def _collect_names(checksums: Checksums) -> set[str]:
    return {name for name, _ in checksums}


def _compute_checksum(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}.") from None
