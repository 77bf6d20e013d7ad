"""Text tables as spreadsheets and R save them: any common separator, empty rows, a title above the header."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..study.errors import StudyError, quote_all
from ..study.text import MISSING, as_numbers, read_text
from .joins import Spellings, normalise_name
from .stores import NO_TEXT

MOST_TITLES = 20
LIKE_A_NUMBER = r"\W*\d|#.*\d"  # or a spreadsheet's #DIV/0!


def read_rows(
    path: Path, known: Collection[str], what: str, may_turn: bool = False
) -> tuple[list[list[str]], int]:
    """The rows that are not empty, and the column that holds the most `known` keys; turned, if a row holds more."""
    if kind := NO_TEXT.get(path.suffix.lower()):
        raise StudyError(f"{path} is {kind}. Give a text table, such as a CSV file.")
    text = read_text(path)
    exact = set(known)
    best: tuple[int, int, int, list[list[str]]] = (0, 0, 0, [])
    for separator in ",;\t ":
        if separator == " " and (
            best[0] or not may_turn
        ):  # R's default, but labels have spaces of their own
            continue
        try:
            parsed = csv.reader(
                io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
            )
            rows = [row for row in ([cell.strip() for cell in row] for row in parsed) if any(row)]
        except csv.Error:
            continue
        rows = _turned(rows, known) if may_turn else rows
        for column in range(max(map(len, rows), default=0)):
            keys = {row[column] for row in rows if column < len(row)}
            # A barcode is known within any text, so a key that still holds a separator shows the wrong one.
            found = sum(
                key in known and not (re.search("[,;\t]", key) and key not in exact) for key in keys
            )
            best = max(best, (found, len(rows[-1]), -column, rows), key=lambda tried: tried[:3])
    if not best[0]:
        raise StudyError(
            f"{path} has no column of the data's {what}, such as {quote_all(islice(known, 3))}; it begins {text[:80]!r}. "
            f"Use the same {what}, prefix and suffix too; close every quote, and part columns by , or ; or a tab."
        )
    return best[3], -best[2]


def _turned(rows: list[list[str]], known: Collection[str]) -> list[list[str]]:
    """R and CITE-seq-Count write a column for each cell."""
    for place, header in enumerate(rows[:MOST_TITLES]):
        if len({key for key in header if key in known}) > 1 and (body := rows[place + 1 :]):
            header = (
                ["", *header] if header[0] in known or _lacks_a_heading(header, body) else header
            )
            return list(map(list, zip_longest(header, *body, fillvalue="")))
    return rows


def _lacks_a_heading(header: list[str], body: list[list[str]]) -> bool:
    """R's write.table gives row names none."""
    return all(len(row) == len(header) + 1 and row[-1] for row in body)


def _has_values(row: list[str]) -> bool:
    """Whether it is the row of some cell, and no header. The only numbers in a header count its columns."""
    numbers = [text for text in row if re.fullmatch(r"\W?[\d.,]+(e.?\d+)?", text, re.IGNORECASE)]
    return all(numbers != list(map(str, range(first, first + len(numbers)))) for first in (0, 1))


def read_numbers(path: Path, ids: Any) -> pd.DataFrame:
    """A table of numbers, by cell id. The file may have a row or a column for each cell."""
    table = read_labels(path, ids, None, may_turn=True)
    table = table.loc[list(map(Spellings(ids).__contains__, table.index))]
    is_remark = [
        not column.astype(str).str.match(LIKE_A_NUMBER).any() for _, column in table.items()
    ]
    table = table.loc[:, ~np.array(is_remark, bool)]
    texts = table.fillna("").to_numpy().ravel().tolist()
    dotted = [text for text in texts if "." in text]
    if dotted and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text) for text in dotted):
        raise StudyError(
            f"In {path}, a point as in {dotted[0]} may part thousands. Save it with nothing between them."
        )

    def place_of(place: int) -> str:
        row, column = divmod(place, table.shape[1])
        return f"In {path}, {table.columns[column]!r} of the cell {table.index[row]!r}"

    return pd.DataFrame(
        np.reshape(as_numbers(texts, place_of), table.shape), table.index, table.columns, np.float32
    )


def read_labels(
    path: Path, cell_ids: Any, label: str | None, may_turn: bool = False
) -> pd.DataFrame:
    """Annotations indexed by cell id."""
    rows, key = read_rows(path, ids := Spellings(cell_ids), "cell ids", may_turn)
    first_cell = next(
        number for number, row in enumerate(rows) if key < len(row) and row[key] in ids
    )
    header = (
        _header_of_numbers(rows[:first_cell])
        if may_turn
        else _header_of_labels(rows[:first_cell], label)
    )
    if not header:
        raise StudyError(f"{path} has no header above its cells. Add a row that names the columns.")
    body = [row for row in rows[rows.index(header) + 1 :] if row != header]
    if key == 0 and _lacks_a_heading(header, body):
        header = ["", *header]
    body = _whole_rows(body, len(header), key, path)
    named = {place: name for place, name in enumerate(header) if name and place != key}
    if len(set(named.values())) < len(named):
        raise StudyError(
            f"{path} has two columns of one name: {quote_all(named.values())}. Rename one."
        )
    columns = {name: _labels([row[at] for row in body]) for at, name in named.items()}
    return pd.DataFrame(columns, index=pd.Index([row[key] for row in body]))


def _header_of_labels(above: list[list[str]], label: str | None) -> list[str] | None:
    """The first row that names the label's column, or else the first that is more than a title."""
    with_label = [
        row for row in above if label and normalise_name(label) in map(normalise_name, row)
    ]
    return next(iter(with_label or [row for row in above if any(row[1:])]), None)


def _header_of_numbers(above: list[list[str]]) -> list[str] | None:
    """The row with the most names: one above it only groups them, and one below gives their unit."""
    candidates = [row for row in above if any(row[1:]) and not _has_values(row)]
    return max(reversed(candidates), key=lambda row: len(set(row[1:]) - {""}), default=None)


def _whole_rows(body: list[list[str]], width: int, key: int, path: Path) -> list[tuple[str, ...]]:
    """Each once and filled to the header's width, less those without a cell id."""
    for row in body:
        if any(row[width:]):
            raise StudyError(
                f"{path}: row {row} is longer than the header. Quote text with a separator in it."
            )
    filled = [tuple(row + [""] * (width - len(row))) for row in body]
    return list(dict.fromkeys(row for row in filled if row[key]))


def _labels(column: list[str]) -> list[str | None]:
    """pandas writes whole numbers as 7.0 where one is missing."""
    is_whole = all(label in MISSING or re.fullmatch(r"-?\d+\.0", label) for label in column)
    return [
        None if label in MISSING else label.removesuffix(".0" if is_whole else "")
        for label in column
    ]
