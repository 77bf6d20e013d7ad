"""Tables are joined to the cells by id, never by position. `Columns` holds the annotations of all that were joined."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..probes.arrays import Array
from ..study.errors import NoColumnError, StudyError, quote_all

BARCODE = re.compile(r"[ACGT]{8,}")
BARE = re.compile(r"[ACGT]{8,}([-.]1)?")

DONOR_COLUMNS = ("donor|patient|individual|subject|participant", "sample|batch|orig.ident")
FEWEST_A_DONOR = 20  # on average


class Columns(Mapping[str, Array]):
    """Text, "" where there is none. A column is made when asked for: as text, a million scores take 80 MB."""

    def __init__(self, ids: Any) -> None:
        self._ids = ids
        self._sources: dict[str, list[tuple[Any, Array]]] = {}

    def overrule(self, table: pd.DataFrame, what: str) -> Array:
        """Add a table in place of any columns of the same names, and give each cell's row in it."""
        rows = locate_ids(self._ids, table.index, what)
        self._sources |= {str(name): [(column, rows)] for name, column in table.items()}
        return rows

    def fill_in(self, table: pd.DataFrame, what: str, must_agree: bool = False) -> None:
        rows = locate_ids(self._ids, table.index, what)
        for name, column in table.items():
            if must_agree or str(name) not in self._sources:
                self._sources.setdefault(str(name), []).append((column, rows))

    def named(self, name: str, key: str) -> Array:
        """The column that the study's `key` names, exactly or else but for case and spacing."""
        alike = [other for other in self if normalise_name(other) == normalise_name(name)]
        name = alike[0] if len(alike) == 1 else name
        if name not in self:
            raise NoColumnError(
                f"{key} names the column {name!r}, but the cells' columns are {quote_all(self)}. "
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
                is_like = re.fullmatch(
                    rf"({pattern})s?[-_. ]?(id|name|number|no)?", name, re.IGNORECASE
                )
                if (
                    is_like
                    and normalise_name(name) not in map(normalise_name, others)
                    and 2 <= self.kinds(name) <= most
                ):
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


def normalise_name(name: str) -> str:
    """A column's name as a spreadsheet may have respelt it."""
    return name.casefold().replace(" ", "_")


def _text(column: Any, rows: Array) -> Array:
    return np.append(as_text(column), "")[rows]


def locate_ids(ids: Any, among: Any, what: str) -> np.ndarray:
    """The row of each of `ids` in `among`; -1 where it has none."""
    ids, among = pd.Index(ids), pd.Index(among)
    if ids.equals(among):
        return np.arange(len(ids))
    for index in (ids, among):
        if index.has_duplicates:
            raise StudyError(
                f"Cannot join {what} to the cells: ids such as {quote_all(index[index.duplicated()][:3])} repeat. "
                "Make the ids unique in both, for example by adding the sample's name."
            )
    rows = among.get_indexer(ids)
    if _are_row_numbers(among) and (_are_row_numbers(ids) or (rows < 0).any()):
        raise StudyError(
            f"Cannot join {what} to the cells: its ids are row numbers, and its {len(among):,} rows are not the "
            f"cells' {len(ids):,}, so one number may stand for two cells. Use barcodes as ids in both."
        )
    if not (rows >= 0).any():
        rows = _plain(among).get_indexer(_plain(ids))
    if not (rows >= 0).any():
        rows = _by_barcode(ids, among)
    if not (rows >= 0).any():
        raise StudyError(
            f"No cell id of {what} ({quote_all(among[:3])}) matches the cells' ({quote_all(ids[:3])}). "
            "Use the same ids in both."
        )
    return rows


def _are_row_numbers(ids: pd.Index) -> bool:
    first = 1 if len(ids) and ids[0] == "1" else 0
    return len(ids) > 0 and all(name == str(number) for number, name in enumerate(ids, first))


def _plain(ids: pd.Index) -> pd.Index:
    """R makes each - a point. Cell Ranger ends every barcode of one sample with -1, which other tools drop."""
    dotted = ids.str.replace("-", ".")
    plain = dotted.str[:-2] if dotted.str.endswith(".1").all() else dotted
    return ids if plain.has_duplicates else plain


def _by_barcode(ids: pd.Index, among: pd.Index) -> np.ndarray:
    """Where one side has bare barcodes, and the other adds a sample's name or number.

    A few barcodes recur between any two samples, so most cells of each sample must match.
    """
    ours, theirs, none = ids.map(_barcode), among.map(_barcode), np.full(len(ids), -1)
    coded = [
        side[side.str.contains(BARCODE)] for side in (ids, among)
    ]  # a table may have other rows
    is_bare = [all(map(BARE.fullmatch, side)) for side in coded]
    if not (any(is_bare) and all(map(len, coded))) or any(
        side.map(_barcode).has_duplicates for side in coded
    ):
        return none
    bare, named = coded if is_bare[0] else coded[::-1]
    is_matched = pd.Series(named.map(_barcode).isin(bare.map(_barcode)))
    matches = is_matched.groupby(named.str.replace(BARCODE, "", regex=True))
    is_most = 2 * matches.sum().to_numpy() > np.minimum(matches.size().to_numpy(), len(bare))
    return theirs.get_indexer(ours) if is_most.all() else none


def _barcode(name: str) -> str:
    """The name itself if it has none."""
    return "".join(BARCODE.findall(name)) or name


class Spellings(Collection[str]):
    """Some ids. It also contains what `locate_ids` could take for them."""

    def __init__(self, ids: Any) -> None:
        self._ids = list(map(str, ids))
        self._barcodes = set(map(_barcode, self._ids))

    def __contains__(self, name: object) -> bool:
        return _barcode(str(name)) in self._barcodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


def as_text(column: Any) -> np.ndarray:
    """Literal labels. 7 and 7.0 are both "7", and a missing value is ""."""
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = column.map(lambda value: value if isinstance(value, Hashable) else str(value))
    codes, values = pd.factorize(column)
    whole = [
        int(v) if isinstance(v, float | np.floating) and float(v).is_integer() else v
        for v in values
    ]
    return np.array([*map(str, whole), ""])[codes]
