"""False alarms and power of the gate, and the cost of a pytest run and of a monitor. All cells are real.

python benchmarks/gate.py --data FOLDER [--draws 200] [PART ...]
"""

import json
import resource
import subprocess
import sys
import time
from itertools import permutations
from pathlib import Path

import numpy as np
import psutil
from anndata import AnnData

from cellclaims import Evidence, Monitor, compare
from cellclaims.judge.findings import read_findings
from cellclaims.plugin.gate import Gate
from cellclaims.study.loading import load_study
from common import MARROW, NK_AND_T, PBMC, Options, cost, count, drawn, each, row, run, scratch
from real_cells import noisy, rna_components

THREE = PBMC | {"proteins": ["CD56", "CD16", "CD3"]}


def write_study(folder: Path, cells: AnnData, keys: dict) -> None:
    cells.write_h5ad(folder / "cells.h5ad")
    groups = "".join(f"{name} = {json.dumps(labels)}\n" for name, labels in keys["groups"].items())
    (folder / "study.toml").write_text(
        f'name = "s"\nproteins = {json.dumps(keys["proteins"])}\n'
        f'data = {{ path = "cells.h5ad", label = "{keys["label"]}" }}\n'
        f'model = {{ kind = "precomputed", depths.z = "{keys["embedding"]}" }}\n[groups]\n{groups}'
    )


def run_pytest(folder: Path, *options: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "pytest", "--study=study.toml", *options], cwd=folder, check=True, capture_output=True
    )


def paired_test(options: Options) -> None:
    """Three proteins in draws of 3,000 cells of pbmc10k. z is 32 components with noise, which NEW draws afresh."""
    whole = options.cells("pbmc10k")
    whole.obsm["X_clean"], sizes = rna_components(whole), (0.4, 0.4, 0.605)

    def against_old(seed: int) -> list[tuple[str, float]]:
        cells = drawn(whole, 3000, seed)
        models = [noisy(cells.obsm["X_clean"], size, 3 * seed + number) for number, size in enumerate(sizes)]
        asked = {key: value for key, value in THREE.items() if key != "embedding"}
        with scratch():
            found = [compare(cells, old=models[old], new=models[new], **asked) for old, new in ((0, 1), (0, 2), (2, 0))]
        return [(one.verdict, one.table.query("protein != ''")["change"].mean()) for one in found]

    row("NEW has", "mean change in points", "worse")
    for name, found in zip(
        ("as much noise", "more", "less"), zip(*each(against_old, range(options.draws)), strict=True), strict=True
    ):
        row(
            name,
            f"{100 * np.mean([change for _, change in found]):+.1f}",
            count([verdict == "worse" for verdict, _ in found]),
        )


def whole_gate(options: Options) -> None:
    """Every claim, for CD56 and CD3 in checkpoints.h5ad. Each model is accepted once, and held against the others."""
    cells = options.cells("checkpoints")
    for seed in range(4):
        model = {"kind": "scvi", "epochs": 20}
        with scratch():
            cells.obsm[f"X_scvi{seed}"] = np.array(
                Evidence(cells, **NK_AND_T, proteins=["CD56"], model=model, seed=seed).embedding("z")
            )
        cells.obsm[f"X_noise{seed}"] = noisy(rna_components(cells), 0.5, seed)
    cases = {
        "another seed of step 600": list(permutations(["X_step600", "X_step600_seed1"])),
        "a retrained scVI": list(permutations([f"X_scvi{seed}" for seed in range(4)], 2)),
        "fresh noise": list(permutations([f"X_noise{seed}" for seed in range(4)], 2)),
        "16 tokens, and CLS pooling": [("X_step1800", "X_16_tokens"), ("X_step1800", "X_cls_pooling")],
        "a better model": [
            (old, "X_step1800") for old in ("X_step0", "X_step600", "X_step600_seed1", "X_16_tokens", "X_cls_pooling")
        ],
    }

    def accepted(key: str):  # noqa: ANN202
        with scratch() as folder:
            write_study(folder, cells, NK_AND_T | {"proteins": ["CD56", "CD3"], "embedding": key})
            run_pytest(folder, "--claims-accept")
            return read_findings(folder / "reports/s/accepted.json"), load_study(folder / "study.toml")

    keys = sorted({key for pairs in cases.values() for pair in pairs for key in pair})
    found = dict(zip(keys, each(accepted, keys), strict=True))

    def is_red(old: str, new: str, mode: str) -> bool:
        now, study = found[new]
        gate = Gate(found[old][0], study.model_copy(update={"gate": mode}))
        _, changes = gate.check_model(now.to_figures().assign(is_final=True, is_compared=True), now.claims, True)
        changes += filter(None, map(gate.check_claim, now.claims))
        print(
            *(f"{old} to {new}: {change}\n" for change in changes if change.fails and mode == "changed"),
            end="",
            file=sys.stderr,
        )
        return any(change.fails for change in changes)

    row("NEW is", 'red under "changed"', 'under "worse"')
    for name, pairs in cases.items():
        row(name, *(count([is_red(*pair, mode) for pair in pairs]) for mode in ("changed", "worse")))


def cold_pytest(options: Options) -> None:
    """triana_bm with 32 components, one depth and two proteins."""
    cells, keys = options.cells("triana_bm"), MARROW | {"proteins": ["CD56", "CD3"]}
    cells.obsm["X_z"] = rna_components(cells)
    row("diagnose", cost(cells, keys)[0])
    with scratch() as folder:
        write_study(folder, cells, keys)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run_pytest(folder)
        row("pytest", f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} s")


def monitor(options: Options) -> None:
    """100 calls on 3,000 cells of checkpoints.h5ad, 64 columns and three proteins."""
    cells, seconds, memory = options.cells("checkpoints")[:3000].copy(), [], []
    score = Monitor(cells, **NK_AND_T, proteins=THREE["proteins"])
    for call in range(100):
        z, start = noisy(cells.obsm["X_step1800"], 0.1, call), time.process_time()
        score(z)
        seconds.append(time.process_time() - start)
        memory.append(psutil.Process().memory_info().rss / 1e6)
    row("first call", "median call", "memory after 10 calls", "after 100")
    row(f"{seconds[0]:.2f} s", f"{np.median(seconds):.2f} s", f"{memory[9]:.0f} MB", f"{memory[-1]:.0f} MB")


if __name__ == "__main__":
    run(__doc__, (paired_test, whole_gate, cold_pytest, monitor))
