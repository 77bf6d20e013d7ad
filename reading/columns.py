"""The cells' annotations, from all the tables that have some."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..probes.arrays import Array
from ..study.errors import NoColumnError, StudyError, listed
from .joins import as_text, rows_for

DONOR_COLUMNS = ("donor|patient|individual|subject|participant", "sample|batch|orig.ident")
FEWEST_A_DONOR = 20  # on average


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
