"""Every call on a whole transcriptome, and the peers beside it. Each run is a new process with a cold cache.

python benchmarks/speed.py --data FOLDER [PART ...]

FOLDER holds triana_bm.h5ad, pbmc10k.h5ad and atlas.h5ad: any atlas with the columns cell_type and donor, and the
embeddings X_a, X_b and X_d0 to X_d10. `wide` needs W_a and W_b too, of 5,120 columns.
Run it where `pip install . scanpy scib-metrics` has installed ours and the peers, so that all import the same
libraries. The development environment also has Dask and xarray, which anndata then imports at every start.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from cellclaims.probes.targets import compute_clr
from common import Options, row, run, scratch
from known_orders import simulate_samples
from real_cells import ANTIBODIES, noisy, rna_components

START = "import sys\npath, keys = sys.argv[1], {'label': 'cell_type', 'donor': 'donor'}\n"
STUDY = """name = "{name}"
data = {{ path = "{path}", label = "cell_type" }}
model = {{ kind = "precomputed", depths = {{ z = "{key}" }} }}
"""
TWO_GROUPS = """name = "groups"
proteins = ["CD56", "CD16", "CD3"]
data = { path = "cells.h5ad", label = "cell_type" }
groups = { NK = ["NK cells"], T = ["CD4+ T cells", "CD8+ T cells"] }
model = { kind = "precomputed", depths = { z = "X_a" } }
head = { predictions = "head", scale = "clr" }
"""
RANK = "cellclaims.rank(path, embeddings=['X_a', 'X_b'], **keys)"
CALLS = {
    "the imports alone": "import anndata, cellclaims.api",
    "rank of two": RANK,
    "cellclaims rank": "import cellclaims.cli\nassert not cellclaims.cli.main(['rank', 'study.toml', 'other.toml'])",
    "compare": "cellclaims.compare(path, old='X_b', new='X_a', **keys)",
    "scan": "cellclaims.scan(path, embedding='X_a', **keys)",
    "diagnose, 13 depths": """
depths = [*(f'X_d{number}' for number in range(11)), 'X_b', 'X_a']
cellclaims.diagnose(path, embedding=dict(zip(depths, depths)), **keys)""",
    "a Monitor": """
import h5py, time
monitor, z = cellclaims.Monitor(path, **keys), h5py.File(path)['obsm/X_a'][:]
start = time.process_time()
monitor(z)
print(f'of which a call takes {time.process_time() - start:.1f} s')""",
    "cellclaims init": "import cellclaims.cli, os\nos.remove('study.toml')\ncellclaims.cli.main(['init', path])",
    "pytest": "import pytest\nassert pytest.main(['--study=study.toml', '-q']) == 0",
}
PLAIN = """
import scanpy
from sklearn.neighbors import NearestNeighbors
cells = scanpy.read_h5ad(path)
scanpy.pp.normalize_total(cells, target_sum=1e4)
scanpy.pp.log1p(cells)
scanpy.pp.highly_variable_genes(cells, n_top_genes=2000)
scanpy.pp.pca(cells)
NearestNeighbors(n_neighbors=15).fit(cells.obsm['X_a']).kneighbors()
"""
SCIB = """
import anndata
from scib_metrics.benchmark import Benchmarker
Benchmarker(anndata.read_h5ad(path), 'donor', 'cell_type_broad', ['X_a', 'X_b', 'X_c']).benchmark()
"""


def timed(name: str, script: str, path: Path, is_peer: bool = False, cores: int | None = None) -> None:
    """Memory is the most that the process holds beside the files that it maps."""
    if not is_peer:
        script = f"import cellclaims\n{script}"
    with scratch() as folder:
        for study, key in (("study", "X_a"), ("other", "X_b")):
            (folder / f"{study}.toml").write_text(STUDY.format(name=study, key=key, path=path.resolve()))
        before, start, peak = os.times(), time.monotonic(), 0
        with (folder / "said").open("w") as said:
            process = subprocess.Popen(
                [sys.executable, "-c", START + script, path.resolve()], cwd=folder, stdout=said, stderr=said
            )
            if cores:
                psutil.Process(process.pid).cpu_affinity(psutil.Process().cpu_affinity()[:cores])
            while process.poll() is None:
                with suppress(psutil.Error):
                    memory = psutil.Process(process.pid).memory_info()
                    peak = max(peak, memory.rss - memory.shared)
                time.sleep(0.1)
        after, text = os.times(), (folder / "said").read_text()
    assert not process.returncode, text
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    notes = [line for line in text.splitlines() if line.startswith("of which")]
    row(name, f"{seconds:.1f} s of CPU", f"{time.monotonic() - start:.1f} s", f"{peak / 1e9:.1f} GB", *notes)


def calls(options: Options) -> None:
    """On atlas.h5ad."""
    for name, script in CALLS.items():
        timed(name, script, options.data / "atlas.h5ad")
    timed("scanpy's PCA and 15 neighbours", PLAIN, options.data / "atlas.h5ad", is_peer=True)


def rank_alone(options: Options) -> None:
    """For an atlas.h5ad that has only X_a and X_b."""
    timed("rank of two", RANK, options.data / "atlas.h5ad")


def wide(options: Options) -> None:
    """Embeddings of 5,120 columns against those of 512."""
    for prefix in ("X", "W"):
        path = options.data / "atlas.h5ad"
        timed(f"diagnose {prefix}_a", f"cellclaims.diagnose(path, embedding='{prefix}_a', **keys)", path)
        timed(f"rank {prefix}_a and {prefix}_b", RANK.replace("X_", f"{prefix}_"), path)


def two_groups(options: Options) -> None:
    """NK against T cells of pbmc10k, with three proteins, 32 components and a head."""
    cells = options.cells("pbmc10k")
    cells.obsm["X_a"] = rna_components(cells)
    panel = cells.obsm[ANTIBODIES]
    predicted = cross_val_predict(KNeighborsRegressor(15), cells.obsm["X_a"], compute_clr(panel.to_numpy(float)))
    cells.obsm["head"] = pd.DataFrame(predicted, panel.index, panel.columns)
    with scratch() as folder:
        cells.write_h5ad(folder / "cells.h5ad")
        (study := folder / "groups.toml").write_text(TWO_GROUPS)
        timed("diagnose", "cellclaims.diagnose(path)", study)
        for workers in ("0", "auto"):
            script = f"import pytest\nassert pytest.main([f'--study={{path}}', '-q', '-n{workers}']) == 0"
            timed(f"pytest -n {workers}", script, study)


def one_core(options: Options) -> None:
    """To set beside the times by the clock that `calls` gives."""
    for name in ("rank of two", "scan"):
        timed(f"{name}, on one core", CALLS[name], options.data / "atlas.h5ad", cores=1)


def screens(options: Options) -> None:
    """16,000 simulated cells in 2 and in 200 conditions."""
    for conditions in (2, 200):
        with scratch() as folder:
            simulate_samples(1, conditions, 8000 // conditions).cells.write_h5ad(path := folder / "cells.h5ad")
            keys = "embeddings=['keeps', 'erases'], label='label', condition='condition', control=0"
            timed(f"rank, {conditions} conditions", f"cellclaims.rank(path, {keys})", path)


def against_scib(options: Options) -> None:
    """Three embeddings of triana_bm, with all 97 antibodies."""
    cells = options.cells("triana_bm")
    z = rna_components(cells)
    cells.obsm.update(X_a=z, X_b=z[:, :8].copy(), X_c=noisy(z, 1, 0))
    with scratch() as folder:
        cells.write_h5ad(path := folder / "cells.h5ad")
        ours = "cellclaims.rank(path, embeddings=['X_a', 'X_b', 'X_c'], label='cell_type_broad', batch='donor')"
        timed("rank", ours, path)
        os.environ["NUMBA_CACHE_DIR"] = str(folder / "numba")  # where scib-metrics keeps the code that it compiles
        timed("scib-metrics", SCIB, path, is_peer=True)
        timed("scib-metrics again, with its cache warm", SCIB, path, is_peer=True)


if __name__ == "__main__":
    run(__doc__, (calls, rank_alone, wide, two_groups, one_core, screens, against_scib))
