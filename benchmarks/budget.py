"""Coverage, false alarms, power, stability and cost of the loss budget, through `cellclaims.diagnose`.

python benchmarks/budget.py [--worlds 100] [coverage] [donors] [false_losses] [scaling]
python benchmarks/budget.py [--worlds 100] --pbmc pbmc10k.h5ad --marrow triana_bm.h5ad
    [budgets] [subsamples] [forecast] [stability] [speed]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from real_cells import out_of_fold_head, rna_components, shrunk, without_direction
from scipy.optimize import brentq
from scipy.sparse import csr_matrix

from cellclaims import diagnose
from cellclaims.budget.skills import NARROWEST
from cellclaims.probes.arrays import Array
from cellclaims.results.budget import Budget, Part, Share, cells_for
from cellclaims.study.simulated import DEPTHS, WORLDS, simulate

PARTS: tuple[Part, ...] = ("head", "encoder")
PLANTED = 0.25
WITH_HEAD = {"predictions": "head", "scale": "clr"}
SIMULATED = {
    "label": "label",
    "groups": {"A": ["A"], "B": ["B"]},
    "proteins": ["P"],
    "embedding": "X_z",
    "protein_scale": "as_is",
    "predictions": "head",
    "scale": "as_is",
}
PBMC = {
    "label": "cell_type",
    "groups": {"NK": ["NK cells"], "T": ["CD4+ T cells", "CD8+ T cells"]},
    "proteins": ["CD56"],
    "embedding": "X_z",
}
MARROW = {
    "label": "cell_type_broad",
    "donor": "donor",
    "groups": {"NK": ["NK cells"], "T": ["CD4+ cells", "CD8+ T cells", "Unconventional T cells"]},
    "proteins": ["CD56", "CD94", "CD335", "CD3"],
    "embedding": "X_z",
}
# The peak is read from /proc, as the one that getrusage gives a child starts at its parent's.
TIMED = """
import json, re, sys, time, cellclaims
budgets = cellclaims.diagnose(sys.argv[1], **json.loads(sys.argv[2])).budgets
assert not any(budget.problem for budget in budgets)
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@dataclass(frozen=True)
class Options:
    worlds: int
    pbmc: Path
    marrow: Path


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CELLCLAIMS_CACHE"] = folder
        yield Path(folder)


def budgets_of(cells: AnnData, keys: dict[str, Any]) -> list[Budget]:
    with scratch():
        return diagnose(cells, **keys).budgets


def shares_of(found: Sequence[Budget], part: Part) -> list[Share]:
    """A budget that is not evaluable has none."""
    return [share for budget in found if (share := budget.share(part))]


def half_widths(shares: Sequence[Share]) -> Array:
    return np.array([share.value - share.low for share in shares])


def points(share: Share | None) -> str:
    return f"{100 * share.value:.1f} ± {100 * (share.value - share.low):.1f}" if share else ""


def count(holds: Any) -> str:
    return f"{np.sum(holds)} of {len(holds)}"


def row(*columns: object) -> None:
    print("|", " | ".join(map(str, columns)), "|", flush=True)


def simulated(
    cells: int, seed: int, blur: float = 0, kept: float = 1, genes: int = 40, donor_count: int = 1
) -> AnnData:
    """The protein follows a score of the RNA, with noise. z holds that score faintly, beside six large columns.

    `blur` is noise on z's copy, and the head has `kept` of the best prediction from it: at 0 and 1, nothing is lost.
    Several donors differ in both, and in the protein's mean.
    """
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    labels, donor = rng.choice(["A", "B", "C"], cells, p=[0.3, 0.4, 0.3]), rng.integers(donor_count, size=cells)
    signal = np.select([labels == "A", labels == "B"], [1.0, -1.0]) + rng.normal(0, 0.5, cells)
    state, loadings = rng.normal(size=(cells, 6)), fixed.normal(size=(7, genes))
    counts = rng.poisson(np.exp(0.5 + 0.3 * np.c_[np.tanh(state), signal] @ loadings))
    logs = np.log1p(1e4 * counts / counts.sum(1, keepdims=True))
    score = logs @ (loadings[-1] - loadings[-1].mean())
    score = (score - score.mean()) / score.std()
    of_blur, of_kept, of_mean = rng.normal(0, 0.3 * (donor_count > 1), (3, donor_count))[:, donor]
    blurs = blur * np.exp(of_blur)
    seen = score + blurs * rng.normal(size=cells)

    ids = pd.Index([f"cell{number:07}" for number in range(cells)])
    obs = pd.DataFrame({"label": labels, "donor": np.char.add("d", donor.astype(str))}, ids)
    var = pd.DataFrame(index=pd.Index([f"GENE{number}" for number in range(genes)]))
    data = AnnData(csr_matrix(counts, dtype=np.float32), obs, var)
    data.obsm["adt"] = pd.DataFrame({"P": 10 + of_mean + score + rng.normal(0, 0.6, cells)}, ids)
    data.obsm["head"] = pd.DataFrame({"P": 10 + kept * np.exp(of_kept) * seen / (1 + blurs**2)}, ids)
    data.obsm["X_z"] = np.c_[state, 4.0 * (labels == "C") + 1, 0.05 * seen].astype(np.float32)
    return data


def coverage(options: Options) -> None:
    """Simulated. The truth is the method's mean over the worlds of a size."""
    row("cells", "part", "mean", "spread", "median half-width", "covered")
    for cells, worlds in ((800, options.worlds), (2000, options.worlds // 2)):
        found = [budgets_of(simulated(cells, seed, 0.7, 0.5), SIMULATED)[0] for seed in range(worlds)]
        for part in PARTS:
            shares = shares_of(found, part)
            values, halves = np.array([share.value for share in shares]), half_widths(shares)
            figures = (f"{100 * figure:.1f}" for figure in (values.mean(), values.std(ddof=1), np.median(halves)))
            row(cells, part, *figures, count(abs(values - values.mean()) <= halves))


def donors(options: Options) -> None:
    """Simulated, 1,200 cells of six new donors a world. The truth is the method's mean over the worlds."""
    row("part", "mean", "covered by the cells' interval", "by the population's", "its median half-width")
    keys = SIMULATED | {"donor": "donor"}
    worlds = (simulated(1200, seed, 0.7, 0.5, donor_count=6) for seed in range(options.worlds // 2))
    found = [budgets_of(world, keys)[0] for world in worlds]
    for part in PARTS:
        shares = shares_of(found, part)
        truth = np.mean([share.value for share in shares])
        low, high = np.array([share.population or (np.nan, np.nan) for share in shares]).T
        of_cells, of_population = (
            [share.low <= truth <= share.high for share in shares],
            (low <= truth) & (truth <= high),
        )
        row(part, f"{100 * truth:.1f}", count(of_cells), count(of_population), f"{50 * np.nanmedian(high - low):.1f}")


def noisy_depths(cells: int, seed: int) -> AnnData:
    """Four equally good copies of one signal. RNA would be a fifth, and this world's head knows the truth."""
    data = simulate(WORLDS["no_loss"], cells, seed)
    return AnnData(obs=data.obs, obsm={key: table for key, table in data.obsm.items() if key != "head"})


def false_losses(options: Options) -> None:
    """Simulated worlds in which nothing is lost."""
    headless = {key: value for key, value in SIMULATED.items() if key not in WITH_HEAD}
    of_depths = {"label": "label", "groups": {"A": ["A"], "B": ["B1", "B2"]}, "proteins": ["P1"]}
    of_depths |= {"embedding": {depth: f"X_{depth}" for depth in DEPTHS}}
    worlds = options.worlds
    cases: list[tuple[str, Callable[[int], AnnData], dict[str, Any], int]] = [
        ("800 cells, 40 genes", lambda seed: simulated(800, seed), SIMULATED, worlds),
        ("400 cells, 1,000 genes", lambda seed: simulated(400, seed, genes=1000), SIMULATED, worlds // 2),
        ("the same without a head", lambda seed: simulated(400, seed, genes=1000), headless, worlds // 2),
        ("800 cells, four noisy depths", lambda seed: noisy_depths(800, seed), of_depths, worlds // 2),
        ("4,000 cells, four noisy depths", lambda seed: noisy_depths(4000, seed), of_depths, worlds // 10),
    ]
    row("world", "any part `loses`", "not evaluable", "mean share of the head", "of the encoder")
    for name, world, keys, runs in cases:
        found = [budgets_of(world(seed), keys)[0] for seed in range(runs)]
        loses = [any(share.reading == "loses" for part in PARTS for share in shares_of([one], part)) for one in found]
        values = ([share.value for share in shares_of(found, part)] for part in PARTS)
        means = (f"{100 * np.mean(of_part):.1f}" if of_part else "" for of_part in values)
        row(name, count(loses), sum(bool(one.problem) for one in found), *means)


def with_model(cells: AnnData, embedding: Array, head: pd.DataFrame | None = None) -> AnnData:
    cells = cells.copy()
    cells.obsm["X_z"], cells.obsm["head"] = embedding, out_of_fold_head(cells, embedding) if head is None else head
    return cells


@cache
def with_components(path: Path) -> AnnData:
    cells = read_h5ad(path)
    return with_model(cells, rna_components(cells))


@cache
def pbmc_cases(path: Path) -> dict[str, tuple[AnnData, Budget]]:
    """Each with the whole file's budget."""
    good = with_components(path)
    z, head = good.obsm["X_z"], good.obsm["head"]
    first, second = (z[good.obs[PBMC["label"]].isin(labels)].mean(0) for labels in PBMC["groups"].values())

    def excess(kept: float) -> float:
        found = diagnose(with_model(good, z, shrunk(head, kept)), **PBMC, **WITH_HEAD).budgets
        return shares_of(found, "head")[0].value - PLANTED

    with scratch():
        kept = brentq(excess, 0.2, 0.7, xtol=0.02)
    print(f"Shrunk to {kept:.2f}, the head loses {PLANTED:.0%} in the whole file.")
    cases = {
        "32 components": good,
        "planted in head": with_model(good, z, shrunk(head, kept)),
        "planted in encoder": with_model(good, without_direction(z, first - second)),
        "4 components": with_model(good, z[:, :4].copy()),
    }
    return {name: (cells, budgets_of(cells, PBMC | WITH_HEAD)[0]) for name, cells in cases.items()}


@cache
def in_subsamples(path: Path, case: str, size: int, draws: int) -> list[Budget]:
    cells = pbmc_cases(path)[case][0]
    drawn = (np.random.default_rng(seed).choice(len(cells), size, replace=False) for seed in range(draws))
    return [budgets_of(cells[rows].copy(), PBMC | WITH_HEAD)[0] for rows in drawn]


def budgets(options: Options) -> None:
    """Whole files. The intervals of a study with several proteins hold for all of them at once."""
    found = [(f"pbmc10k, {name}", whole) for name, (_, whole) in pbmc_cases(options.pbmc).items()]
    for name, path, keys in (
        ("pbmc10k, three proteins", options.pbmc, PBMC | {"proteins": ["CD56", "CD16", "CD3"]}),
        ("triana_bm, four proteins", options.marrow, MARROW),
    ):
        found += [(name, budget) for budget in budgets_of(with_components(path), keys | WITH_HEAD)]
    parts: tuple[Part, ...] = ("kept", *PARTS, "unread", "noise")
    row("study", "protein", "pairs", *parts, "diagnosis")
    for name, budget in found:
        row(name, budget.protein, budget.pairs, *(points(budget.share(part)) for part in parts), budget.diagnosis)


def subsamples(options: Options) -> None:
    """CD56 in pbmc10k. Draws from one file vary less than new cells would, by √(1 - drawn / all)."""
    covers = "covers the mean", "allowing for overlap", "covers the whole file's"
    row("case", "cells", "part", "whole file", "mean", "median half-width", *covers, "`loses`", "not evaluable")
    for name, (cells, whole) in pbmc_cases(options.pbmc).items():
        for size, draws in ((800, options.worlds), (2000, options.worlds // 5)):
            if size == 800 and not name.startswith("planted"):
                continue
            found = in_subsamples(options.pbmc, name, size, draws)
            for part in PARTS:
                shares, truth = shares_of(found, part), shares_of([whole], part)[0].value
                values, halves = np.array([share.value for share in shares]), half_widths(shares)
                off, overlap = abs(values - values.mean()), np.sqrt(1 - size / len(cells))
                figures = (f"{100 * figure:.1f}" for figure in (truth, values.mean(), np.median(halves)))
                covered = (count(error <= halves) for error in (off, off / overlap, abs(values - truth) / overlap))
                named = sum(share.reading == "loses" for share in shares)
                row(name, size, part, *figures, *covered, f"{named} of {draws}", draws - len(shares))


def forecast(options: Options) -> None:
    """The cells that 2,000 of pbmc10k say it takes to reach the whole file's half-width."""
    row("case", "part", "whole file's half-width", "median forecast", "median error")
    for name, (cells, whole) in pbmc_cases(options.pbmc).items():
        for part in PARTS:
            (target,) = half_widths(shares_of([whole], part))
            if np.isclose(target, NARROWEST):  # no number of cells narrows it further
                continue
            halves = half_widths(shares_of(in_subsamples(options.pbmc, name, 2000, options.worlds // 5), part))
            needed = np.array([cells_for(half, target, 2000) for half in halves])
            error = np.median(abs(needed / len(cells) - 1))
            row(name, part, f"{100 * target:.1f}", f"{np.median(needed):,.0f}", f"{error:.0%}")


def renamed(cells: AnnData) -> AnnData:
    """Cells are taken in the order of their ids, so only new ids change that order."""
    cells = cells.copy()
    cells.obs_names = [f"cell{number:07}" for number in range(len(cells))]
    return cells


def stability(options: Options) -> None:
    """CD56 with a given head: the most that any share moves, in points."""
    row("file", "another seed", "10 folds", "shuffled cells", "shuffled, with new ids")
    for name, cells, study in (
        ("pbmc10k, 4 components", pbmc_cases(options.pbmc)["4 components"][0], PBMC),
        ("triana_bm, 32 components", with_components(options.marrow), MARROW),
    ):
        keys = study | WITH_HEAD | {"proteins": ["CD56"]}
        shuffled = cells[np.random.default_rng(0).permutation(len(cells))].copy()
        runs = [(cells, {}), (cells, {"seed": 1}), (cells, {"split": {"folds": 10}}), (shuffled, {})]
        found = (budgets_of(data, keys | changed)[0] for data, changed in [*runs, (renamed(shuffled), {})])
        first, *others = (np.array([share.value for share in budget.shares]) for budget in found)
        row(name, *(f"{100 * abs(other - first).max():.2f}" for other in others))


def cost(cells: AnnData, keys: dict[str, Any]) -> tuple[str, str]:
    """Of a new process that reads the cells from a file, with a cold cache. Imports count."""
    with scratch() as folder:
        cells.write_h5ad(folder / "cells.h5ad")
        command = [sys.executable, "-c", TIMED, str(folder / "cells.h5ad"), json.dumps(keys)]
        seconds, kibibytes = subprocess.check_output(command, cwd=folder, text=True).split()
    return f"{float(seconds):.1f} s", f"{int(kibibytes) * 1024 / 1e9:.2f} GB"


def speed(options: Options) -> None:
    """Four proteins of triana_bm at one depth, without a head."""
    cells = read_h5ad(options.marrow)
    cells.obsm["X_z"] = rna_components(cells)
    row("CPU", "peak memory")
    row(*cost(cells, MARROW))


def scaling(options: Options) -> None:
    """Simulated: 40 genes, 8 columns of z, one protein and a head."""
    row("cells", "CPU", "peak memory")
    for cells in (100_000, 1_000_000):
        row(f"{cells:,}", *cost(simulated(cells, 0, 0.7, 0.5), SIMULATED))


if __name__ == "__main__":
    of_simulated, of_real = (coverage, donors, false_losses, scaling), (budgets, subsamples, forecast, stability, speed)
    by_name = {part.__name__: part for part in (*of_simulated, *of_real)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", type=int, default=100)
    for flag in ("--pbmc", "--marrow"):
        parser.add_argument(flag, type=Path)
    parser.add_argument("parts", nargs="*")
    given = parser.parse_args()
    possible = [part.__name__ for part in (*of_simulated, *(of_real if given.pbmc and given.marrow else ()))]
    if not set(given.parts) <= set(possible):
        parser.error(f"the parts are {', '.join(by_name)}; those on real cells need --pbmc and --marrow")
    for chosen in given.parts or possible:
        print(f"\n{chosen}: {by_name[chosen].__doc__}")
        by_name[chosen](Options(given.worlds, given.pbmc, given.marrow))
