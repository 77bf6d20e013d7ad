"""Reads text tables as spreadsheets and R save them.

A table may have any common separator, empty rows, and titles above its header. A table of numbers
may also have a column for each cell, and not a row. Its layout is found by looking for keys that
the data is known to have, such as its cell ids.
"""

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
from ..study.text import MISSING, parse_numbers, read_text
from .file_kinds import NOT_TEXT_BY_SUFFIX
from .joins import KnownIds, normalise_name

Row = list[str]

SEPARATORS = ",;\t "
MOST_TITLE_ROWS = 20  # that are searched for a header of cell ids
LIKE_A_NUMBER = r"\W*\d|#.*\d"  # or like a spreadsheet's #DIV/0!


def read_numbers(path: Path, ids: Any) -> pd.DataFrame:
    """Reads a table of numbers, indexed by cell id.

    The file may have a row or a column for each cell. Rows of other cells are dropped, and so are
    columns of remarks, which hold no number at all.
    """
    table = read_cell_table(path, ids, label=None, holds_numbers=True)
    known_ids = KnownIds(ids)
    table = table.loc[[name in known_ids for name in table.index]]
    has_numbers = [column.astype(str).str.match(LIKE_A_NUMBER).any() for _, column in table.items()]
    table = table.loc[:, np.array(has_numbers, bool)]

    texts = table.fillna("").to_numpy().ravel().tolist()
    _refuse_ambiguous_points(texts, path)

    def describe_position(position: int) -> str:
        row, column = divmod(position, table.shape[1])
        return f"In {path}, {table.columns[column]!r} of the cell {table.index[row]!r}"

    numbers = np.reshape(parse_numbers(texts, describe_position), table.shape)
    return pd.DataFrame(numbers, index=table.index, columns=table.columns, dtype=np.float32)


def _refuse_ambiguous_points(texts: list[str], path: Path) -> None:
    """Stops if every point could be a thousands separator, as in 1.200."""
    with_points = [text for text in texts if "." in text]
    if with_points and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text) for text in with_points):
        raise StudyError(
            f"In {path}, a point as in {with_points[0]} could be a thousands separator. Save the "
            "table without such separators."
        )


def read_cell_table(
    path: Path, cell_ids: Any, label: str | None, holds_numbers: bool = False
) -> pd.DataFrame:
    """Reads a table about the cells as text, indexed by cell id, with None for a missing value.

    `label` is the name of a column that it may have, which helps to find the header.
    """
    known_ids = KnownIds(cell_ids)
    rows, id_column = read_rows(path, known_ids, "cell ids", may_transpose=holds_numbers)

    rows_above = _take_rows_above_cells(rows, id_column, known_ids)
    if holds_numbers:
        header = _find_header_of_numbers(rows_above)
    else:
        header = _find_header_of_labels(rows_above, label)
    if not header:
        raise StudyError(f"{path} has no header above its cells. Add a row that names the columns.")

    # The header recurs where several files were concatenated.
    rows_below = rows[rows.index(header) + 1 :]
    body = [row for row in rows_below if row != header]
    if id_column == 0 and _lacks_first_heading(header, body):
        header = ["", *header]
    records = _tidy_rows(body, len(header), id_column, path)

    columns = {}
    for position, name in _name_columns(header, id_column, path).items():
        columns[name] = _clean_labels([record[position] for record in records])
    index = pd.Index([record[id_column] for record in records])
    return pd.DataFrame(columns, index=index)


def _take_rows_above_cells(rows: list[Row], id_column: int, known_ids: KnownIds) -> list[Row]:
    rows_above = []
    for row in rows:
        if id_column < len(row) and row[id_column] in known_ids:
            break
        rows_above.append(row)
    return rows_above


def _find_header_of_labels(rows_above: list[Row], label: str | None) -> Row | None:
    """Finds the first row that names the label's column, or else the first that is no title."""
    if label:
        for row in rows_above:
            if normalise_name(label) in map(normalise_name, row):
                return row

    for row in rows_above:
        if any(row[1:]):
            return row
    return None


def _find_header_of_numbers(rows_above: list[Row]) -> Row | None:
    """Finds the row with the most distinct names, and of several such rows the last.

    A row above the header only groups the columns, and one below it gives their unit, so both have
    fewer names.
    """
    candidates = [row for row in rows_above if any(row[1:]) and not _has_measurements(row)]
    return max(reversed(candidates), key=lambda row: len(set(row[1:]) - {""}), default=None)


def _has_measurements(row: Row) -> bool:
    """Says whether a row is that of some other cell, and so no header.

    The only numbers that a header can have are those that count its columns, from 0 or from 1.
    """
    numbers = [text for text in row if re.fullmatch(r"\W?[\d.,]+(e.?\d+)?", text, re.IGNORECASE)]
    counted_from_zero = [str(number) for number in range(len(numbers))]
    counted_from_one = [str(number + 1) for number in range(len(numbers))]
    return numbers not in (counted_from_zero, counted_from_one)


def _lacks_first_heading(header: Row, body: list[Row]) -> bool:
    """Says whether the header is one field short, as R's write.table gives row names no heading."""
    return all(len(row) == len(header) + 1 and row[-1] for row in body)


def _tidy_rows(body: list[Row], width: int, id_column: int, path: Path) -> list[tuple[str, ...]]:
    """Pads the rows to the header's width, and drops repeated rows and those without a cell id."""
    records = []
    for row in body:
        if any(row[width:]):
            raise StudyError(
                f"{path}: row {row} is longer than the header. Quote text with a separator in it."
            )
        padding = [""] * (width - len(row))
        records.append(tuple(row + padding))

    with_ids = [record for record in records if record[id_column]]
    return list(dict.fromkeys(with_ids))


def _name_columns(header: Row, id_column: int, path: Path) -> dict[int, str]:
    """Gives the names of the columns by position, leaving out the ids and any without a name."""
    names = {}
    for position, name in enumerate(header):
        if name and position != id_column:
            names[position] = name

    if len(set(names.values())) < len(names):
        raise StudyError(
            f"{path} has two columns of one name: {quote_all(names.values())}. Rename one."
        )
    return names


def _clean_labels(texts: list[str]) -> list[str | None]:
    """Gives None for a missing value, and "7" for "7.0" in a column of whole numbers.

    pandas writes whole numbers in that way if any of them is missing.
    """
    are_whole = all(text in MISSING or re.fullmatch(r"-?\d+\.0", text) for text in texts)
    suffix = ".0" if are_whole else ""

    labels: list[str | None] = []
    for text in texts:
        labels.append(None if text in MISSING else text.removesuffix(suffix))
    return labels


def read_rows(
    path: Path, known: Collection[str], key_noun: str, may_transpose: bool = False
) -> tuple[list[Row], int]:
    """Reads the rows that are not empty, and finds the column that holds the most `known` keys.

    Each separator is tried. The best is the one under which a column has the most keys, and then
    the one that gives the most columns. `key_noun` says in messages what the keys are. With
    `may_transpose`, a table that has the keys along a row is transposed.
    """
    file_kind = NOT_TEXT_BY_SUFFIX.get(path.suffix.lower())
    if file_kind:
        raise StudyError(f"{path} is {file_kind}. Give a text table, such as a CSV file.")

    text = read_text(path)
    exact_keys = set(known)

    best_score = (0, 0, 0)
    best_rows: list[Row] = []
    best_column = 0
    has_keys = False
    for separator in SEPARATORS:
        # A space is R's default, but labels have spaces of their own. So it is a last resort, and
        # only for the tables that may be transposed, which hold numbers.
        if separator == " " and (has_keys or not may_transpose):
            continue

        rows = _parse_rows(text, separator)
        if may_transpose:
            rows = _transpose_if_needed(rows, known)

        width = max(map(len, rows), default=0)
        for column in range(width):
            key_count = _count_keys(rows, column, known, exact_keys)
            score = (key_count, len(rows[-1]), -column)
            if score > best_score:
                best_score = score
                best_rows = rows
                best_column = column
                has_keys = key_count > 0

    if not has_keys:
        raise StudyError(
            f"{path} has no column of the data's {key_noun}, such as "
            f"{quote_all(islice(known, 3))}; it begins {text[:80]!r}. Use the same {key_noun}, "
            "prefix and suffix too; close every quote, and separate the columns by commas, "
            "semicolons or tabs."
        )
    return best_rows, best_column


def _parse_rows(text: str, separator: str) -> list[Row]:
    """Splits text into its rows that are not empty, or gives none if it cannot be parsed."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        for fields in reader:
            row = [field.strip() for field in fields]
            if any(row):
                rows.append(row)
    except csv.Error:
        return []
    return rows


def _count_keys(rows: list[Row], column: int, known: Collection[str], exact_keys: set[str]) -> int:
    """Counts the distinct known keys in a column.

    A barcode is recognised within any text, even a whole line. So a field that still holds a
    separator shows that the wrong one was tried, and counts only if it is exactly a key.
    """
    fields = {row[column] for row in rows if column < len(row)}
    keys = [field for field in fields if field in known]
    return sum(key in exact_keys or not re.search("[,;\t]", key) for key in keys)


def _transpose_if_needed(rows: list[Row], known: Collection[str]) -> list[Row]:
    """Transposes a table that has a column for each cell, as R and CITE-seq-Count write them."""
    for position, header in enumerate(rows[:MOST_TITLE_ROWS]):
        keys = {field for field in header if field in known}
        is_last_row = position + 1 == len(rows)
        if len(keys) < 2 or is_last_row:
            continue

        body = rows[position + 1 :]
        if header[0] in known or _lacks_first_heading(header, body):
            header = ["", *header]
        return [list(column) for column in zip_longest(header, *body, fillvalue="")]
    return rows
