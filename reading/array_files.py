"""An embedding in a file of its own. It is a job apart from `jobs`, as reading a tensor loads torch."""

import re
from collections.abc import Iterator
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ..probes.arrays import Array
from ..study.errors import StudyError, listed
from ..study.text import TEXT_TABLES
from .embeddings import in_blocks, read_obsm, require_dimensions
from .joins import Spellings, rows_for
from .matrices import column_names, read_table
from .stores import open_store
from .tables import read_numbers, read_rows


def read_array(path: Path, ids_path: Path | None, ids: Array) -> Iterator[Array]:
    """The same from a file. A table has its cells' ids; an array's rows are those of `ids_path` or else the cells'."""
    if path.suffix.lower() == ".h5ad":
        _require_only_x(path)
        yield from read_obsm(path, "X", None, ids)
        return
    values = read_numbers(path, ids) if path.suffix.lower() in TEXT_TABLES else _load(path)
    if isinstance(values, pd.DataFrame):
        values = _by_id(values, ids)
        require_dimensions(column_names(values), path)
        if not isinstance(values.index, pd.RangeIndex):
            rows = rows_for(ids, values.index.astype(str), str(path))
            yield from in_blocks(read_table(values, str(path), "embedding columns")[0], rows, path)
            return
        values = values.to_numpy()
    row_ids = _read_ids(ids_path, ids, len(values)) if ids_path else ids
    if len(values) != len(row_ids):
        fix = f"{ids_path} must have one id for each row." if ids_path else "List their ids in model.ids."
        raise StudyError(f"{path} has {len(values):,} rows for {len(row_ids):,} cells. {fix}")
    yield from in_blocks(values, rows_for(ids, row_ids, str(ids_path)), path)


def _require_only_x(path: Path) -> None:
    with open_store(path) as store:
        tables = [key for key in store[""].obsm if not re.search("umap|tsne", key, re.IGNORECASE)]
    if tables:
        raise StudyError(
            f"The embedding in {path} could be its X, or {listed(tables)} in its obsm. To choose, give it as "
            'model.path, and "X" or its obsm keys as the depths.'
        )


def lacks_ids(path: Path, ids: Array) -> bool:
    """Of a Parquet file."""
    return isinstance(_by_id(_load(path), ids).index, pd.RangeIndex)


def _by_id(table: pd.DataFrame, ids: Array) -> pd.DataFrame:
    """The ids may be in a column, beside an index that is left over from filtering."""
    words = list(table.select_dtypes(exclude="number"))
    if not words:
        return table
    known = Spellings(ids)
    with_ids = [name for name in words if any(text in known for text in table[name])]
    candidates = with_ids or (words if isinstance(table.index, pd.RangeIndex) else [])
    return table.set_index(candidates[0]) if candidates else table


def _load(path: Path) -> Any:
    """Nothing is unpickled but plain tensors."""
    try:
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path)
        if path.suffix.lower() == ".pt":
            import torch

            stored = torch.load(path, map_location="cpu", weights_only=True)
            tensors = stored if isinstance(stored, dict) else {"": stored}
            arrays = {name: one.detach().float().numpy() for name, one in tensors.items() if torch.is_tensor(one)}
        else:
            stored = np.load(path, mmap_mode="r", allow_pickle=False)
            arrays = {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except ImportError:
        raise StudyError(f"Reading {path} needs pyarrow. Install it, or save the embedding with numpy.save.") from None
    except (OSError, ValueError, EOFError, RuntimeError, BadZipFile, UnpicklingError) as error:
        why = "only tensors are unpickled" if isinstance(error, UnpicklingError) else str(error).splitlines()[0][:200]
        raise StudyError(f"{path} is not an array of numbers ({why}). Save it with numpy.save.") from None
    if len(arrays) != 1:
        raise StudyError(f"{path} must hold one array, but has {listed(arrays)}. Save the embedding alone.")
    return next(iter(arrays.values()))


def _read_ids(path: Path, ids: Array, count: int) -> list[str]:
    known = Spellings(ids)
    rows, column = read_rows(path, known, "cell ids")
    found = [row[column] for row in rows if column < len(row)]
    # Rows beyond the array's can only be a title or a header.
    above = max(len(found) - count, 0)
    return found if any(name in known for name in found[:above]) else found[above:]
