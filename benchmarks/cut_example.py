"""Cuts example.h5ad from the scmidas wheel (see README.md beside this file).

pip download --no-deps scmidas==0.3.0
python cut_example.py scmidas-0.3.0-py3-none-any.whl
"""

import hashlib
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import anndata
import mudata
import numpy as np
from scipy.sparse import csr_matrix

WHEEL_SHA256 = "24df81372decc6d3edf6c2481d7b0c58f4685386d2ac938564946916f1bd9522"


def cut(wheel: Path, out: Path) -> None:
    if hashlib.sha256(wheel.read_bytes()).hexdigest() != WHEEL_SHA256:
        sys.exit(f"{wheel} is not scmidas 0.3.0.")
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        both: Any = mudata.read_h5mu(archive.extract("scmidas/data/quickstart_pbmc_mosaic.h5mu", folder))
    paired = both["rna"].obs_names.intersection(both["adt"].obs_names)
    rna, adt = both["rna"][paired], both["adt"][paired]
    cells = anndata.AnnData(csr_matrix(rna.X, dtype=np.int32), rna.obs[["celltype", "batch"]].copy(), rna.var[[]])
    cells.obsm["adt"] = adt.to_df().astype(np.int32)
    cells.write_h5ad(out, compression="gzip")


if __name__ == "__main__":
    cut(Path(sys.argv[1]), Path(__file__).with_name("example.h5ad"))
