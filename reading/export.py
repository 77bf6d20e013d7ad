"""Embeddings as an .h5ad file, written one depth at a time."""

from collections.abc import Iterable
from pathlib import Path

import anndata
import h5py
import pandas as pd
from anndata.io import write_elem

from ..probes.arrays import Array


def write_embeddings(path: Path, ids: Array, columns: dict[str, Array], depths: Iterable[tuple[str, Array]]) -> None:
    obs = pd.DataFrame(
        {name: pd.Categorical(values) for name, values in columns.items()}, index=pd.Index(ids, dtype=object)
    )
    anndata.AnnData(obs=obs).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for depth, values in depths:
            write_elem(file.require_group("obsm"), f"X_{depth}", values)
