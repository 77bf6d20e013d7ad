"""Writes files safely: atomically, under harmless names, and with no formulas in a CSV file."""

import csv
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...study.errors import StudyError

# A spreadsheet would run text that begins like this as a formula ("CSV injection").
FORMULA_START = re.compile(r"\s*[=+\-@]| *[\t\r]")
LONGEST_SLUG = 40  # in characters


def write_file(path: Path, content: str | bytes) -> None:
    """Writes a draft beside the file and then renames it, so that nobody reads half a file."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(encode_content(content))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StudyError(f"Cannot write {path}: {error.strerror}.") from None


def encode_content(content: str | bytes) -> bytes:
    """Encodes text as UTF-8, and leaves bytes as they are."""
    if isinstance(content, str):
        return content.encode()
    return content


def render_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Renders a table as CSV text with Unix line ends."""
    # The writer quotes a field for a line break only if that character is in its line terminator.
    # So it is given both, and each row's own line end is replaced afterwards.
    lines: list[str] = []
    sink: Any = SimpleNamespace(write=lines.append)
    writer = csv.writer(sink, lineterminator="\r\n")
    for row in (header, *rows):
        writer.writerow([_format_field(value) for value in row])

    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _format_field(value: object) -> object:
    """Rounds a float to six significant digits, and marks text that looks like a formula as text.

    NaN and infinity become empty fields.
    """
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    if isinstance(value, str) and FORMULA_START.match(value):
        return f"'{value}"
    return value


def make_slugs(names: list[str]) -> dict[str, str]:
    """Maps each name to a short form that is safe in a file's name, and that no other name has.

    "no NK cells" becomes "no_NK_cells". If two would be the same, all are numbered. Case does not
    count as a difference, as some file systems ignore it.
    """
    short_forms = [re.sub(r"[^A-Za-z0-9]+", "_", name)[:LONGEST_SLUG] for name in names]

    distinct_forms = {form.lower() for form in short_forms}
    if len(distinct_forms) < len(short_forms):
        short_forms = [f"{number}_{form}" for number, form in enumerate(short_forms)]
    return dict(zip(names, short_forms, strict=True))
