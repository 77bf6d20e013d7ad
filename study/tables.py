"""Text tables as spreadsheets and R save them: any common separator, empty rows, a title above the header."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from .errors import StudyError, listed
from .loading import read_text

MISSING = {"", "NA", "NaN", "nan", "#N/A"}


def read_rows(path: Path, known: Collection[str], what: str) -> tuple[list[list[str]], int]:
    """The rows that are not empty, and the column that holds the most `known` keys."""
    text = read_text(path)
    best: tuple[int, int, int, list[list[str]]] = (0, 0, 0, [])
    for separator in ",;\t":
        try:
            parsed = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
            rows = [row for row in ([cell.strip() for cell in row] for row in parsed) if any(row)]
        except csv.Error:
            continue
        for column in range(max(map(len, rows), default=0)):
            found = len({row[column] for row in rows if column < len(row) and row[column] in known})
            best = max(best, (found, len(rows[-1]), -column, rows), key=lambda tried: tried[:3])
    if not best[0]:
        raise StudyError(
            f"{path} has no column of the data's {what}, such as {listed(sorted(known)[:3])}; it begins "
            f"{text[:80]!r}. Use the same {what}, close every quote, and separate columns by , or ; or a tab."
        )
    return best[3], -best[2]


def read_labels(path: Path, ids: Collection[str], label: str | None) -> pd.DataFrame:
    """Annotations indexed by cell id."""
    rows, key = read_rows(path, ids, "cell ids")
    above = rows[: next(n for n, row in enumerate(rows) if key < len(row) and row[key] in ids)]
    headers = [row for row in above if label in row] or [row for row in above if any(row[1:])]
    if not headers:
        raise StudyError(f"{path} has no header above its cells. Add a row that names the columns.")
    header = headers[0]
    body = [row for row in rows[rows.index(header) + 1 :] if row != header]
    if key == 0 and all(len(row) == len(header) + 1 and row[-1] for row in body):
        header = ["", *header]  # R's write.table gives row names no heading
    for row in body:
        if any(row[len(header) :]):
            raise StudyError(f"{path}: row {row} is longer than the header. Quote text with a separator in it.")
    body = [row + [""] * (len(header) - len(row)) for row in body]
    body = list(dict.fromkeys(tuple(row) for row in body if row[key]))
    named = {place: name for place, name in enumerate(header) if name and place != key}
    if len(set(named.values())) < len(named):
        raise StudyError(f"{path} has two columns of one name: {listed(named.values())}. Rename one.")
    columns = {name: _labels([row[at] for row in body]) for at, name in named.items()}
    return pd.DataFrame(columns, index=pd.Index([row[key] for row in body]))


def _labels(column: list[str]) -> list[str | None]:
    """pandas writes whole numbers as 7.0 where one is missing."""
    is_whole = all(own in MISSING or re.fullmatch(r"-?\d+\.0", own) for own in column)
    return [None if own in MISSING else own.removesuffix(".0" * is_whole) for own in column]
