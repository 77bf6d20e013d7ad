"""The cells' annotations from all the tables that have some, and the labels that a study names in them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..probes.arrays import Array
from ..study.errors import NoColumnError, StudyError, listed
from .joins import as_text, rows_for

DONOR_COLUMNS = ("donor|patient|individual|subject|participant", "sample|batch|orig.ident")
FEWEST_A_DONOR = 20  # on average

# What astype(str) makes of a missing value, and what data sets say where they have no label.
PLACEHOLDER = re.compile(
    r"\W*(nan|<?na>?|n/a|none|null|missing|un(known|assigned|label+ed|annotated|classified|determined|defined))?\W*",
    re.IGNORECASE,
)

UNKNOWN = "unknown"  # the condition of a cell that is said to have none that is known
BLANK = re.compile(r"\s*(nan|<?na>?|n/a)?\s*", re.IGNORECASE)


class Columns(Mapping[str, Array]):
    """Text, "" where there is none. A column is made when asked for: as text, a million scores take 80 MB."""

    def __init__(self, ids: Any) -> None:
        self._ids = ids
        self._sources: dict[str, list[tuple[Any, Array]]] = {}

    def overrule(self, table: pd.DataFrame, what: str) -> Array:
        """Add a table in place of any columns of the same names, and give each cell's row in it."""
        rows = rows_for(self._ids, table.index, what)
        self._sources |= {str(name): [(column, rows)] for name, column in table.items()}
        return rows

    def fill_in(self, table: pd.DataFrame, what: str, must_agree: bool = False) -> None:
        rows = rows_for(self._ids, table.index, what)
        for name, column in table.items():
            if must_agree or str(name) not in self._sources:
                self._sources.setdefault(str(name), []).append((column, rows))

    def named(self, name: str, key: str) -> Array:
        """The column that the study's `key` names, exactly or else but for case and spacing."""
        alike = [other for other in self if folded(other) == folded(name)]
        name = alike[0] if len(alike) == 1 else name
        if name not in self:
            raise NoColumnError(
                f"{key} names the column {name!r}, but the cells' columns are {listed(self)}. "
                "Name one of them, or give a table of annotations by barcode as data.obs_path.",
                key,
            )
        values, *others = (_text(*source) for source in self._sources[name])
        if any(((other != values) & (other != "")).any() for other in others):
            raise StudyError(
                f"{key} names the column {name!r}, which differs between the shared annotations and the RNA's own. "
                "Delete or rename the one that is out of date."
            )
        return values

    def named_if_given(self, name: str | None, key: str) -> Array:
        return self.named(name, key) if name else np.full(len(self._ids), "")

    def kinds(self, name: str) -> int:
        return len(set(self[name].tolist()) - {""})

    def donor_column(self, *others: str) -> str | None:
        """By its name, the column that says who the donor is or, failing that, the batch. It is none of `others`."""
        most = len(self._ids) / FEWEST_A_DONOR
        for pattern in DONOR_COLUMNS:
            for name in sorted(self, key=len):
                is_like = re.fullmatch(rf"({pattern})s?[-_. ]?(id|name|number|no)?", name, re.IGNORECASE)
                if is_like and folded(name) not in map(folded, others) and 2 <= self.kinds(name) <= most:
                    return name
        return None

    def __getitem__(self, name: str) -> Array:
        return _text(*self._sources[name][0])

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


def folded(name: str) -> str:
    """A column's name as a spreadsheet may have respelt it."""
    return name.casefold().replace(" ", "_")


def _text(column: Any, rows: Array) -> Array:
    return np.append(as_text(column), "")[rows]


def mark_unknown_conditions(column: Array) -> Array:
    """Gives "" where the condition is blank, and UNKNOWN where a word says that it is not known.

    A blank may stand for the controls. As a treatment or a genotype, "none", "null" and "-/-" are real values.
    """
    present = _present(column)
    blank = [value for value in present if BLANK.fullmatch(value)]
    unknown = [value for value in present if _is_placeholder(value) and re.search("un|missing", value, re.IGNORECASE)]
    return np.where(np.isin(column, blank), "", np.where(np.isin(column, unknown), UNKNOWN, column))


def without_placeholders(column: Array, named: list[str]) -> Array:
    """A value that stands for no label becomes none, unless the study has `named` it."""
    placeholders = [value for value in _present(column) if value not in named and _is_placeholder(value)]
    return np.where(np.isin(column, placeholders), "", column) if placeholders else column


def _is_placeholder(value: str) -> bool:
    return bool(PLACEHOLDER.fullmatch(value)) and value not in ("+", "-")


def require_values(wanted: list[str], column: Array, key: str) -> None:
    present = _present(column)
    if absent := [value for value in wanted if value not in present]:
        raise StudyError(f"{key} names {listed(absent)}, which no cell has. Present: {listed(present, 100)}.")


def require_one_spelling(column: Array, key: str, named: list[str] | None = None) -> None:
    """A stray `nk` would leave its group, and a stray `d1` would train a fit that is tested on `D1`.

    With `named`, only those values matter, and naming every spelling of one settles it.
    """
    alike: dict[str, list[str]] = defaultdict(list)
    for value in _present(column):
        folded = unicodedata.normalize("NFKC", value).casefold()
        alike["".join(filter(str.isprintable, folded)).replace(" ", "")].append(value)
    for spellings in alike.values():
        if len(spellings) > 1 and (named is None or 0 < len(set(spellings) & set(named)) < len(spellings)):
            fix = "list them all in the study" if named else "give them clearly different names"
            raise StudyError(
                f"{key}: the cells have {listed(spellings)}, which differ only in case, spacing or the form of a "
                f"character. Spell them one way in the data, or {fix}."
            )


def _present(column: Array) -> list[str]:
    return sorted(set(column.tolist()) - {""})
