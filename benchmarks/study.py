"""A simulated study of the bone-marrow study's size and settings: cold, warm, and beside a plain script.

python benchmarks/study.py [--cells 90261] [--serial] [--no-plain]
python benchmarks/study.py --scaling
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import psutil

from cellclaims.probes.arrays import split_into_blocks
from plain_study import plain_seconds

DEPTHS = ["in", *map(str, range(1, 13)), "z"]
NONLINEAR = ["in", "3", "6", "9", "12", "z"]
STUDY = """
name = "benchmark"
proteins = ["P0", "P1", "P2", "P3"]
method = "published"
data = {{ path = "cells.h5ad", label = "label", protein_scale = "as_is" }}
groups = {{ A = ["A"], B = ["B1", "B2"] }}
pair_sets = {{ all = {{}}, no_B2 = {{ exclude = ["B2"] }} }}
split = {{ column = "site", test = ["test"], validation = ["validation"] }}
head = {{ recipe = "source" }}
probes = {{ nonlinear_depths = {nonlinear} }}
model = {{ kind = "precomputed", depths = {{ {depths} }} }}
"""


def write(folder: Path, cells: int, depths: list[str]) -> None:
    """512 columns, 134 antibodies, and the shares of groups and sites of the real study."""
    rng = np.random.default_rng(0)
    labels = rng.choice(["A", "B1", "B2", "C"], cells, p=[0.09, 0.25, 0.03, 0.63])
    sites = rng.choice(["train", "validation", "test"], cells, p=[0.747, 0.068, 0.185])
    state = rng.normal(size=(cells, 12)).astype(np.float32)
    state[:, 0] += pd.Series(labels).map({"A": 6.0, "B1": 0.0, "B2": 2.5, "C": -8.0}).to_numpy()
    loadings = rng.normal(size=(12, 134)) / 4
    loadings[0, :4] = 0.3
    panel = np.logaddexp(0, state @ loadings + rng.normal(0, 0.8, (cells, 134))).astype(np.float32)
    ids = pd.Index([f"cell{number:07}" for number in range(cells)])
    data = anndata.AnnData(obs=pd.DataFrame({"label": labels, "site": sites}, ids))
    data.obsm["adt"] = pd.DataFrame(panel, ids, pd.Index([f"P{number}" for number in range(134)]))
    data.write_h5ad(folder / "cells.h5ad")
    for depth in depths:
        mixing = rng.normal(size=(12, 512)).astype(np.float32)
        values = np.lib.format.open_memmap(folder / f"{depth}.npy", "w+", np.float32, (cells, 512))
        for rows in split_into_blocks(np.arange(cells)):
            values[rows] = state[rows] @ mixing / 4 + rng.standard_normal((len(rows), 512), np.float32)
    named = ", ".join(f'{depth} = "{depth}.npy"' for depth in depths)
    (folder / "study.toml").write_text(
        STUDY.format(depths=named, nonlinear=[own for own in NONLINEAR if own in depths])
    )


def run(folder: Path, cache: str, *options: str) -> tuple[float, str]:
    """Seconds, and the most memory of any one process. Mapped cache files are the system's to drop."""
    command = [str(Path(sys.executable).with_name("cellclaims")), "run", str(folder / "study.toml"), "-q", *options]
    start, own, mapped = time.perf_counter(), 0, 0
    with psutil.Popen(
        command, env=os.environ | {"CELLCLAIMS_CACHE": str(folder / cache)}, stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                for memory in (one.memory_info() for one in (process, *process.children(recursive=True))):
                    own, mapped = max(own, memory.rss - getattr(memory, "shared", 0)), max(mapped, memory.rss)
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"The run exited with {process.returncode}.")
    return time.perf_counter() - start, f"{own / 1e9:.1f} GB a process ({mapped / 1e9:.1f} with mapped files)"


def whole(folder: Path, cells: int, serial: bool, plain: bool) -> None:
    write(folder, cells, DEPTHS)
    cold, memory = run(folder, "cache", "-n", "auto")
    pairs = pd.read_csv(folder / "reports/benchmark/pairs.csv")["pair_set"].value_counts().to_dict()
    print(f"{cells:,} simulated cells, pairs {pairs}\ncold, -n auto: {cold:.0f} s, {memory}", flush=True)
    print("warm, -n auto: {:.1f} s, {}".format(*run(folder, "cache", "-n", "auto")), flush=True)
    if serial:
        print("cold, serial: {:.0f} s, {}".format(*run(folder, "other cache")), flush=True)
    if plain:
        steps = plain_seconds(folder, len(DEPTHS), len(NONLINEAR))
        print(f"plain script: {sum(steps.values()):.0f} s; ours is {sum(steps.values()) / cold:.1f}x")
        print("  " + ", ".join(f"{step} {taken:.0f}" for step, taken in steps.items()))


def scaling(cells: int) -> None:
    """Ten times the cells, at one depth, a step at a time."""
    for count in (cells, 10 * cells):
        with tempfile.TemporaryDirectory() as scratch:
            write(folder := Path(scratch), count, ["z"])
            (folder / "conftest.py").write_text('claims_study = "study.toml"')
            (folder / "test_steps.py").write_text(STEPS)
            for step, test in (
                ("reading, pairs and budget", "pairs"),
                ("ridge, classifier, intervals", "linear"),
                ("MLP", "mlp"),
                ("stand-in head", "head"),
            ):
                print(
                    "{:,} cells, {}: {:.0f} s, {}".format(
                        count, step, *run(folder, "cache", "-k", f"test_step_{test}")
                    ),
                    flush=True,
                )


STEPS = """
def test_step_pairs(pairs):
    assert len(pairs["all"])
def test_step_linear(claim, evidence):
    claim(evidence.skill("linear", "z", "P0", "all").above(0) & evidence.order_rate("z", "all").above(0.5))
def test_step_mlp(claim, evidence):
    claim(evidence.skill("mlp", "z", "P0", "all").above(0))
def test_step_head(claim, evidence):
    claim(evidence.skill("head", "z", "P0", "all").above(0))
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=90_261)
    for flag in ("--serial", "--no-plain", "--scaling"):
        parser.add_argument(flag, action="store_true")
    options = parser.parse_args()
    if options.scaling:
        scaling(options.cells)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            whole(Path(scratch), options.cells, options.serial, not options.no_plain)
