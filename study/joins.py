"""Tables are joined by cell id, never by position."""

from typing import Any

import numpy as np
import pandas as pd

from .errors import StudyError, listed


def rows_for(ids: Any, among: Any, what: str) -> np.ndarray:
    """The row of each of `ids` in `among`; -1 where it has none."""
    ids, among = pd.Index(ids), pd.Index(among)
    if ids.equals(among):
        return np.arange(len(ids))
    for index in (ids, among):
        if index.has_duplicates:
            raise StudyError(
                f"Cannot join {what} to the cells: ids such as {listed(index[index.duplicated()][:3])} repeat. "
                "Make the ids unique in both, for example by adding the sample's name."
            )
    rows = among.get_indexer(ids)
    if not (rows >= 0).any():
        raise StudyError(
            f"No cell id of {what} ({listed(among[:3])}) matches the cells' ({listed(ids[:3])}). "
            "Use the same ids in both."
        )
    return rows


def as_text(column: Any) -> np.ndarray:
    """Literal labels. 7 and 7.0 are both "7", and a missing value is ""."""
    codes, values = pd.factorize(column)
    whole = [int(v) if isinstance(v, float | np.floating) and float(v).is_integer() else v for v in values]
    return np.array([*map(str, whole), ""])[codes]


def aligned_columns(table: pd.DataFrame, ids: Any, what: str) -> dict[str, np.ndarray]:
    rows = rows_for(ids, table.index, what)
    return {str(name): np.append(as_text(column), "")[rows] for name, column in table.items()}
