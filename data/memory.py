"""An AnnData or MuData in memory, known by its content."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from ..engine.fingerprints import digest
from .stores import NAME_LISTS, open_store


def content_digest(cells: Any) -> str:
    """Of all that we may read, so that a change made in place between two calls is noticed."""
    with open_store(cells) as store:
        return digest(
            {
                name: [
                    _content(modality.obs),
                    {
                        place: [_content(matrix.var), _content(matrix.node)]
                        for place, matrix in modality.matrices.items()
                    },
                    {key: _content(table) for key, table in modality.obsm.items()},
                    [[str(key), _names(key, modality.uns[key])] for key in modality.uns],
                ]
                for name, modality in store.items()
            }
        )


def _names(key: object, entry: Any) -> str:
    return repr(np.asarray(entry, object).tolist()) if NAME_LISTS.fullmatch(str(key)) else ""


def _column(values: Any) -> object:
    """Its type counts, and None is not "None"."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return [_column(values.array.categories), np.asarray(values.array.codes)]
    is_plain = isinstance(values.dtype, np.dtype) and not values.dtype.hasobject
    return np.asarray(values) if is_plain else digest(list(map(repr, values.tolist())))


def _content(table: Any) -> object:
    if isinstance(table, pd.DataFrame):
        return [_column(table.index), [[str(name), _column(column)] for name, column in table.items()]]
    if issparse(table):
        rows: Any = table if table.format in ("csr", "csc") else table.tocsr()  # pyright: ignore
        return [rows.format, rows.shape, rows.data, rows.indices, rows.indptr]
    if hasattr(table, "to_memory"):  # a backed sparse matrix
        return _content(table.to_memory())
    values = np.asarray(table)
    return values.astype(str) if values.dtype.hasobject else values
