"""Files that are replaced whole, under names that users chose, and CSV that no spreadsheet runs."""

import csv
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...study.errors import StudyError


def write_file(path: Path, content: str | bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StudyError(f"Cannot write {path}: {error.strerror}.") from None


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines: list[str] = []
    # The writer quotes only the line ends that it is told of, so it is told of both.
    sink: Any = SimpleNamespace(write=lines.append)
    csv.writer(sink, lineterminator="\r\n").writerows(map(_field, row) for row in (header, *rows))
    return "".join(f"{line[:-2]}\n" for line in lines)


def _field(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    # A spreadsheet would run such text as a formula.
    return (
        f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]| *[\t\r]", value) else value
    )


def slugs(names: list[str]) -> dict[str, str]:
    """For each name, a part of a file's name that no other has."""
    plain = [re.sub(r"[^A-Za-z0-9]+", "_", name)[:40] for name in names]
    if len({slug.lower() for slug in plain}) < len(plain):
        plain = [f"{number}_{slug}" for number, slug in enumerate(plain)]
    return dict(zip(names, plain, strict=True))
