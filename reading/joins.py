"""Joins tables to the cells by their ids, never by position.

Tools respell cell ids: R turns a dash into a point, Cell Ranger appends "-1", and a merge adds the
sample's name. `locate_ids` sees through these where it safely can. `Columns` holds the annotations
of all the tables that were joined.
"""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..probes.arrays import Array
from ..study.errors import NoColumnError, StudyError, quote_all

BARCODE = re.compile(r"[ACGT]{8,}")
BARE_BARCODE = re.compile(r"[ACGT]{8,}([-.]1)?")  # an id that says nothing of its sample

# Names of a column that says who the donor is and, as second best, which the batch is.
DONOR_COLUMNS = ("donor|patient|individual|subject|participant", "sample|batch|orig.ident")
FEWEST_CELLS_PER_DONOR = 20  # on average


class Columns(Mapping[str, Array]):
    """The cells' annotations by name, each as an array of text with "" where a cell has no value.

    A column is converted only when it is asked for, because a million scores take 80 MB as text.
    """

    def __init__(self, ids: Any) -> None:
        self._ids = ids

        # For each name, the pandas columns that have it, each with the cells' rows in it. The
        # first gives the values, and any others must agree with it.
        self._sources: dict[str, list[tuple[Any, Array]]] = {}

    def overwrite(self, table: pd.DataFrame, subject: str) -> Array:
        """Adds a table's columns, replacing any of the same name, and gives each cell's row.

        `subject` names the table in messages.
        """
        rows = locate_ids(self._ids, table.index, subject)
        for name, column in table.items():
            self._sources[str(name)] = [(column, rows)]
        return rows

    def fill_in(self, table: pd.DataFrame, subject: str, must_agree: bool = False) -> None:
        """Adds those of a table's columns whose names are new.

        With `must_agree` the others are kept too, to be compared if the study should use them.
        """
        rows = locate_ids(self._ids, table.index, subject)
        for name, column in table.items():
            if must_agree or str(name) not in self._sources:
                self._sources.setdefault(str(name), []).append((column, rows))

    def read_required(self, name: str, key: str) -> Array:
        """Reads the column that the study's `key` names, forgiving its case and spacing.

        Stops if there is none, or if two tables that must agree on it do not.
        """
        similar = [other for other in self if normalise_name(other) == normalise_name(name)]
        if len(similar) == 1:
            name = similar[0]
        if name not in self:
            raise NoColumnError(
                f"{key} names the column {name!r}, but the cells' columns are {quote_all(self)}. "
                "Name one of them, or give a table of annotations by barcode as data.obs_path.",
                key,
            )

        values = self[name]
        for column, rows in self._sources[name][1:]:
            other_values = _align_as_text(column, rows)
            if ((other_values != values) & (other_values != "")).any():
                raise StudyError(
                    f"{key} names the column {name!r}, which differs between the shared "
                    "annotations and the RNA's own. Delete or rename the one that is out of date."
                )
        return values

    def read_optional(self, name: str | None, key: str) -> Array:
        """Reads the column that the study's `key` names, or gives a blank one if it names none."""
        if not name:
            return self.make_blank()
        return self.read_required(name, key)

    def make_blank(self) -> Array:
        """Makes a column in which no cell has a value."""
        return np.full(len(self._ids), "")

    def count_values(self, name: str) -> int:
        """Counts the distinct values of a column."""
        return len(set(self[name].tolist()) - {""})

    def guess_donor_column(self, *others: str) -> str | None:
        """Guesses from its name which column holds the donors or, failing that, the batches.

        It is none of the `others`, which have another use. The shortest plausible name wins.
        """
        taken_names = [normalise_name(name) for name in others]
        most_donors = len(self._ids) / FEWEST_CELLS_PER_DONOR

        for words in DONOR_COLUMNS:
            pattern = re.compile(rf"({words})s?[-_. ]?(id|name|number|no)?", re.IGNORECASE)
            for name in sorted(self, key=len):
                is_candidate = pattern.fullmatch(name) and normalise_name(name) not in taken_names
                if is_candidate and 2 <= self.count_values(name) <= most_donors:
                    return name
        return None

    def __getitem__(self, name: str) -> Array:
        column, rows = self._sources[name][0]
        return _align_as_text(column, rows)

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


def normalise_name(name: str) -> str:
    """Gives a column's name in a form that survives a spreadsheet's changes of case and spacing."""
    return name.casefold().replace(" ", "_")


def convert_to_text(column: Any) -> np.ndarray:
    """Converts a pandas column to text. 7 and 7.0 are both "7", and a missing value is ""."""
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = column.map(_make_hashable)

    codes, values = pd.factorize(column)
    texts = [_format_label(value) for value in values]
    return np.array([*texts, ""])[codes]  # a missing value has the code -1


def _make_hashable(value: Any) -> Any:
    return value if isinstance(value, Hashable) else str(value)


def _format_label(value: Any) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _align_as_text(column: Any, rows: Array) -> Array:
    return np.append(convert_to_text(column), "")[
        rows
    ]  # a cell that the table lacks has the row -1


def locate_ids(cell_ids: Any, table_ids: Any, subject: str) -> np.ndarray:
    """Finds the row of each cell in a table, or -1 where it has none.

    The ids are compared exactly. If none matches, they are compared without the changes that R and
    Cell Ranger make, and last by their barcodes alone. `subject` names the table in messages.
    """
    cell_ids = pd.Index(cell_ids)
    table_ids = pd.Index(table_ids)
    if cell_ids.equals(table_ids):
        return np.arange(len(cell_ids))

    _require_unique(cell_ids, subject)
    _require_unique(table_ids, subject)

    rows = table_ids.get_indexer(cell_ids)
    if _are_row_numbers(table_ids) and (_are_row_numbers(cell_ids) or (rows < 0).any()):
        raise StudyError(
            f"Cannot join {subject} to the cells: its ids are row numbers, and its "
            f"{len(table_ids):,} rows are not the cells' {len(cell_ids):,}, so one number may "
            "stand for two cells. Use barcodes as ids in both."
        )

    if (rows < 0).all():
        rows = _normalise_ids(table_ids).get_indexer(_normalise_ids(cell_ids))
    if (rows < 0).all():
        rows = _locate_by_barcode(cell_ids, table_ids)
    if (rows < 0).all():
        raise StudyError(
            f"No cell id of {subject} ({quote_all(table_ids[:3])}) matches the cells' "
            f"({quote_all(cell_ids[:3])}). Use the same ids in both."
        )
    return rows


def _require_unique(ids: pd.Index, subject: str) -> None:
    if ids.has_duplicates:
        repeated = ids[ids.duplicated()]
        raise StudyError(
            f"Cannot join {subject} to the cells: ids such as {quote_all(repeated[:3])} repeat. "
            "Make the ids unique in both, for example by adding the sample's name."
        )


def _are_row_numbers(ids: pd.Index) -> bool:
    """Says whether the ids only count the rows, from 0 as in Python or from 1 as in R."""
    if not len(ids):
        return False

    first = 1 if ids[0] == "1" else 0
    return all(name == str(number) for number, name in enumerate(ids, first))


def _normalise_ids(ids: pd.Index) -> pd.Index:
    """Respells ids so that two common changes make no difference, unless that makes them collide.

    R turns each dash into a point. Cell Ranger ends every barcode of a single sample with "-1",
    which other tools drop.
    """
    normalised = ids.str.replace("-", ".")
    if normalised.str.endswith(".1").all():
        normalised = normalised.str[:-2]
    return ids if normalised.has_duplicates else normalised


def _locate_by_barcode(cell_ids: pd.Index, table_ids: pd.Index) -> np.ndarray:
    """Matches bare barcodes on one side to barcodes with a sample's name or number on the other."""
    if not _can_join_by_barcode(cell_ids, table_ids):
        return np.full(len(cell_ids), -1)

    table_barcodes = table_ids.map(_extract_barcode)
    return table_barcodes.get_indexer(cell_ids.map(_extract_barcode))


def _can_join_by_barcode(cell_ids: pd.Index, table_ids: pd.Index) -> bool:
    # A table may have other rows than those of cells.
    sides = [ids[ids.str.contains(BARCODE)] for ids in (cell_ids, table_ids)]
    for ids in sides:
        if not len(ids) or ids.map(_extract_barcode).has_duplicates:
            return False

    cell_side, table_side = sides
    if _are_bare_barcodes(cell_side):
        return _do_most_match_in_each_sample(bare_ids=cell_side, sample_ids=table_side)
    if _are_bare_barcodes(table_side):
        return _do_most_match_in_each_sample(bare_ids=table_side, sample_ids=cell_side)
    return False


def _are_bare_barcodes(ids: pd.Index) -> bool:
    return all(BARE_BARCODE.fullmatch(name) for name in ids)


def _do_most_match_in_each_sample(bare_ids: pd.Index, sample_ids: pd.Index) -> bool:
    """Says whether, in each sample, over half of the barcodes that could match do so.

    A few barcodes recur by chance between any two samples, so a few matches prove nothing.
    """
    is_matched = sample_ids.map(_extract_barcode).isin(bare_ids.map(_extract_barcode))
    samples = sample_ids.str.replace(BARCODE, "", regex=True)
    by_sample = pd.Series(is_matched).groupby(samples)

    matches = by_sample.sum().to_numpy()
    possible_matches = np.minimum(by_sample.size().to_numpy(), len(bare_ids))
    return bool((2 * matches > possible_matches).all())


def _extract_barcode(name: str) -> str:
    """Gives the barcode within an id, or the whole id if it has none."""
    return "".join(BARCODE.findall(name)) or name


class KnownIds(Collection[str]):
    """A collection of cell ids that also contains any other id with one of their barcodes.

    It recognises a column of ids in a table before `locate_ids` joins the table to the cells.
    """

    def __init__(self, ids: Any) -> None:
        self._ids = list(map(str, ids))
        self._barcodes = set(map(_extract_barcode, self._ids))

    def __contains__(self, name: object) -> bool:
        return _extract_barcode(str(name)) in self._barcodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)
