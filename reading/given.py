"""An array, tensor or DataFrame that a call was given, with a row for each cell."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from ..probes.arrays import Array
from ..study.errors import StudyError
from ..study.limits import check_size
from .cells import Table
from .joins import rows_for
from .matrices import read_table


def read_given(given: Any, ids: Array, what: str) -> Table:
    """A DataFrame goes by its cell ids if it has them, and anything else by position."""
    names = []
    if hasattr(given, "detach"):
        given = given.detach().cpu().float().numpy()
    elif issparse(given):
        given = given.toarray()
    elif isinstance(given, pd.DataFrame):
        given = _in_order(given, ids, what)
        given, names = read_table(given, what, "embedding columns")
    try:
        values = np.asarray(given, np.float32)
    except (TypeError, ValueError, RuntimeError):
        raise StudyError(
            f"{what} is no table of numbers. Give one row for each cell; if the model gives a vector for each gene "
            "or batch, pool or join those first."
        ) from None
    if values.ndim != 2 or len(values) != len(ids) or not values.shape[1]:
        raise StudyError(f"{what} must have a row for each of the {len(ids):,} cells, and its shape is {values.shape}.")
    check_size(values.shape[1], "embedding columns", what)
    return Table(values, names)


def has_ids(given: Any) -> bool:
    return isinstance(given, pd.DataFrame) and not pd.api.types.is_integer_dtype(given.index)


def _in_order(table: pd.DataFrame, ids: Array, what: str) -> pd.DataFrame:
    """A cell that it lacks gets NaN."""
    if not has_ids(table):
        return table
    rows = rows_for(ids, table.index.astype(str), what)
    return table.reset_index(drop=True).reindex(rows)
