"""A model's gene tables, read so that none can run code."""

import json
import pickle
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ..reading.genes import ensembl_id
from ..reading.tables import read_rows
from ..study.errors import StudyError
from ..study.text import read_text


class _NumbersOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return np.dtype
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            return np.float64().__reduce__()[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")


def read_dictionary(path: Path, pickled: bool = False) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            found = _NumbersOnly(file).load() if pickled else json.loads(read_text(path))
        if not isinstance(found, dict):
            raise TypeError(f"it holds a {type(found).__name__}")
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError) as error:
        raise StudyError(
            f"{path} is not a plain dictionary: {error}. Fetch the file again."
        ) from None
    return found


def read_symbols(path: Path, known: Collection[str]) -> dict[str, str]:
    """Symbol to Ensembl id, from a .pkl or .json dictionary, or a text table that has both."""
    if path.suffix in (".pkl", ".json"):
        pairs = [
            (str(key), str(value))
            for key, value in read_dictionary(path, path.suffix == ".pkl").items()
        ]
    else:
        rows, _ = read_rows(path, known, "gene names")
        pairs = [
            (next((c for c in row if c and not ensembl_id(c)), ""), max(row, key=ensembl_id))
            for row in rows
        ]
    ordered = (sorted(pair, key=ensembl_id) for pair in pairs)
    return {symbol: ensembl_id(gene) for symbol, gene in ordered if symbol and ensembl_id(gene)}
