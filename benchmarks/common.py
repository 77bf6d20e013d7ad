"""What the benchmarks of the budget share: real files, a cold cache, rows of a table, and the command line."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData, read_h5ad
from joblib import Parallel, delayed

from cellclaims import Results, diagnose
from cellclaims.measure.figures import Figure

NK_AND_T = {"label": "cell_type", "groups": {"NK": ["NK cells"], "T": ["CD4+ T cells", "CD8+ T cells"]}}
CD4_AND_CD8 = {"label": "cell_type", "groups": {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}}
PBMC = NK_AND_T | {"proteins": ["CD56"], "embedding": "X_z"}
MARROW = {
    "label": "cell_type_broad",
    "donor": "donor",
    "groups": {"NK": ["NK cells"], "T": ["CD4+ cells", "CD8+ T cells", "Unconventional T cells"]},
    "proteins": ["CD56", "CD94", "CD335", "CD3"],
    "embedding": "X_z",
}
WITH_HEAD = {"predictions": "head", "scale": "clr"}
# The peak is read from /proc, as the one that getrusage gives a child starts at its parent's.
MEASURING = """
import re, time
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@dataclass(frozen=True)
class Options:
    draws: int
    data: Path

    def cells(self, name: str) -> AnnData:
        return _read(self.data / f"{name}.h5ad").copy()


_read = cache(read_h5ad)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CELLCLAIMS_CACHE"] = str(Path(folder, "cache"))
        yield Path(folder)


def diagnosed(cells: AnnData, keys: dict[str, Any]) -> Results:
    with scratch():
        return diagnose(cells, **keys)


def drawn(cells: AnnData, size: int, seed: int) -> AnnData:
    return cells[np.random.default_rng(seed).choice(len(cells), size, replace=False)].copy()


def each(work: Callable[[Any], Any], cases: Iterable[Any]) -> list[Any]:
    """On as many processes as JOBS says."""
    return list(Parallel(int(os.environ.get("JOBS", 1)))(map(delayed(work), cases)))


def cost(
    cells: AnnData,
    keys: dict[str, Any],
    script: str = "cellclaims.diagnose(path, **keys)",
    python: str = sys.executable,
) -> tuple[str, str]:
    """CPU time and peak memory of a new process that reads the cells from `path`, with a cold cache. Imports count."""
    start = "import json, sys\npath, keys = sys.argv[1], json.loads(sys.argv[2])\n"
    start += "import cellclaims\n" if "cellclaims" in script else ""
    with scratch() as folder:
        cells.write_h5ad(folder / "cells.h5ad")
        command = [python, "-c", start + script + MEASURING, str(folder / "cells.h5ad"), json.dumps(keys)]
        *_, seconds, kibibytes = subprocess.check_output(command, cwd=folder, text=True).split()
    return f"{float(seconds):.1f} s", f"{int(kibibytes) * 1024 / 1e9:.2f} GB"


def points(share: Figure | None) -> str:
    return f"{100 * share.value:.1f} ± {100 * (share.high - share.value):.1f}" if share else ""


def count(holds: Any) -> str:
    return f"{np.sum(holds)} of {len(holds)}"


def row(*columns: object) -> None:
    print("|", " | ".join(map(str, columns)), "|", flush=True)


def run(description: str | None, parts: Sequence[Callable[[Options], None]]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the real files")
    parser.add_argument("parts", nargs="*", default=list(by_name))
    given = parser.parse_args()
    for name in given.parts:
        print(f"\n{name}: {by_name[name].__doc__}")
        by_name[name](Options(given.draws, given.data))
