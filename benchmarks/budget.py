"""Fairness, power, coverage and cost of the loss budget. All parts but `donors` and `scaling` use real cells.

python benchmarks/budget.py --data FOLDER [--draws 200] [PART ...]

FOLDER holds pbmc10k.h5ad, triana_bm.h5ad and checkpoints.h5ad.
"""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.optimize import brentq
from scipy.sparse import csr_matrix

from cellclaims import scan
from cellclaims.measure.figures import get_value_and_interval
from common import (
    CD4_AND_CD8,
    MARROW,
    NK_AND_T,
    PBMC,
    WITH_HEAD,
    Options,
    cost,
    count,
    diagnosed,
    drawn,
    each,
    points,
    row,
    run,
    scratch,
)
from real_cells import LOSSLESS, noisy, out_of_fold_head, rna_components, shrunk

PLANTED = 0.25
KEYS = {"head": PBMC | WITH_HEAD, "encoder": PBMC}  # by the part in which a loss is planted
SIMULATED = {
    "label": "label",
    "groups": {"A": ["A"], "B": ["B"]},
    "proteins": ["P"],
    "embedding": "X_z",
    "protein_scale": "as_is",
    "predictions": "head",
    "scale": "as_is",
}


def lossless(options: Options) -> None:
    """CD56 and CD3 in draws from pbmc10k, with maps of the log RNA as z. Larger sizes get fewer draws."""
    row("cells", "z", "`loses`", "`little`", "mean share of the encoder")
    for size, part in ((800, 1 / 8), (1200, 1 / 10), (3000, 1 / 50), (6000, 1 / 200)):
        for name, embed in LOSSLESS.items():

            def budgets(seed: int, size: int = size, embed=embed):  # noqa: ANN001, ANN202
                cells = drawn(options.cells("pbmc10k"), size, seed)
                cells.obsm["X_z"] = embed(cells, seed)
                return diagnosed(cells, PBMC | {"proteins": ["CD56", "CD3"]}).budgets

            found = each(budgets, range(max(round(options.draws * part), 1)))
            readings = [{budget.read_part("encoder") for budget in both} for both in found]
            mean = np.mean([budget.find_overall_share("encoder").value for both in found for budget in both])
            row(
                size,
                name,
                count(["loses" in of for of in readings]),
                count([of == {"little"} for of in readings]),
                f"{100 * mean:.1f}",
            )


def lossless_scans(options: Options) -> None:
    """Scans of 1,100 cells of pbmc10k with the first three of those maps in turn, and of all of triana_bm."""

    def readings(cells: AnnData, name: str, seed: int) -> pd.Series:
        cells.obsm["X_z"] = LOSSLESS[name](cells, seed)
        with scratch():
            return scan(cells, label="cell_type", embedding="X_z").table["reading"]

    found = each(
        lambda seed: readings(drawn(options.cells("pbmc10k"), 1100, seed), list(LOSSLESS)[seed % 3], seed),
        range(options.draws),
    )
    row("file", "scans with a discovery", "tests")
    for name, scans in (("pbmc10k", found), ("triana_bm, skewed", [readings(options.cells("triana_bm"), "skewed", 0)])):
        row(name, count([(one == "loses").any() for one in scans]), sum(map(len, scans)))


def _with_planted_losses(options: Options) -> dict[str, AnnData]:
    """Each is set so that the whole file loses 25 points over all cells. The head is an out-of-fold network."""
    cells = options.cells("pbmc10k")
    z = rna_components(cells)
    head, labels = out_of_fold_head(cells, z), cells.obs["cell_type"]
    first, second = (z[labels.isin(group)].mean(0) for group in NK_AND_T["groups"].values())

    def plant(part: str, kept: float) -> AnnData:
        planted = cells.copy()
        planted.obsm["X_z"], planted.obsm["head"] = z, shrunk(head, kept)
        if part == "encoder":  # noise hides the direction that parts the groups
            noise = np.random.default_rng(0).normal(0, 0.5 * (1 / kept - 1), (len(z), 1)) * (first - second)
            planted.obsm["X_z"] = (z + noise).astype(np.float32)
        return planted

    def excess(kept: float, part: str) -> float:
        return diagnosed(plant(part, kept), KEYS[part]).budgets[0].find_overall_share(part).value - PLANTED

    found = {part: plant(part, brentq(excess, 0.1, 0.9, (part,), xtol=0.01)) for part in ("head", "encoder")}
    return found


def planted(options: Options) -> None:
    """CD56 in draws of 800 cells from pbmc10k. Those vary less than new cells would, which coverage allows for."""
    row(
        "planted in",
        "figure",
        "whole file",
        "mean",
        "half-width",
        "covers the mean",
        "covers the whole file's",
        "`loses`",
    )
    for name, cells in _with_planted_losses(options).items():
        whole = diagnosed(cells, KEYS[name])
        found = each(
            lambda seed, cells=cells, name=name: diagnosed(drawn(cells, 800, seed), KEYS[name]), range(options.draws)
        )
        figures = {
            f"{part}, all cells": [one.budgets[0].find_overall_share(part) for one in (whole, *found)]
            for part in ("kept", "head", "encoder", "unread")
        }
        figures |= {
            f"{part}, mixed cells": [one.budgets[0].find_lookalike_share(part) for one in (whole, *found)]
            for part in ("head", "encoder")
        }
        figures |= {
            f"mixing in {depth}": [one.find_confusion_by_depth("all")[depth] for one in (whole, *found)]
            for depth in ("z", "RNA")
        }
        for figure, (truth, *shares) in figures.items():
            if not truth:
                continue
            values, low, high = np.array([(one.value, one.low, one.high) for one in shares if one]).T
            narrowing, part = np.sqrt(1 - 800 / len(cells)), figure.partition(",")[0]
            covered = (
                count((values - narrowing * (values - low) <= at) & (at <= values + narrowing * (high - values)))
                for at in (values.mean(), truth.value)
            )
            loses = (
                count([one.budgets[0].read_part(part) == "loses" for one in found])
                if figure in ("head, all cells", "encoder, all cells")
                else ""
            )
            row(
                name,
                figure,
                *(f"{100 * at:.1f}" for at in (truth.value, values.mean(), np.median(high - low) / 2)),
                *covered,
                loses,
            )


def checkpoints(options: Options) -> None:
    """A small transformer as it trains, and with three defects."""
    cells = options.cells("checkpoints")
    cells.obsm["X_components"] = rna_components(cells)
    row("embedding", "CD56 kept", "encoder", "encoder, mixed cells", "mixing", "CD8a kept", "mixing")
    for name in (key for key in cells.obsm if key.startswith("X_")):
        asked = NK_AND_T | {"proteins": ["CD56"]}, CD4_AND_CD8 | {"proteins": ["CD8a"]}
        nk, cd8 = (diagnosed(cells, keys | {"embedding": name}) for keys in asked)
        shares = (
            nk.budgets[0].find_overall_share("kept"),
            nk.budgets[0].find_overall_share("encoder"),
            nk.budgets[0].find_lookalike_share("encoder"),
        )
        row(
            name,
            *map(
                points,
                (
                    *shares,
                    nk.find_confusion_by_depth("all")["z"],
                    cd8.budgets[0].find_overall_share("kept"),
                    cd8.find_confusion_by_depth("all")["z"],
                ),
            ),
        )


def noise(options: Options) -> None:
    """Each of 32 components of pbmc10k gets noise of so many times its own spread."""
    cells = options.cells("pbmc10k")
    z = rna_components(cells)
    row("noise", "kept", "mixing")
    for size in (0, 0.25, 0.5, 1, 2, 4):
        cells.obsm["X_z"] = noisy(z, size, 0)
        found = diagnosed(cells, PBMC)
        row(
            size, points(found.budgets[0].find_overall_share("kept")), points(found.find_confusion_by_depth("all")["z"])
        )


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


def donors(options: Options) -> None:
    """Simulated, 1,200 cells of six new donors a world. The truth is the method's mean over the worlds."""
    row("part", "mean", "covered by the cells' interval", "by the population's", "its median half-width")
    keys = SIMULATED | {"donor": "donor"}
    found = each(
        lambda seed: diagnosed(simulated(1200, seed, 0.7, 0.5, donor_count=6), keys).budgets[0], range(options.draws)
    )
    for part in ("head", "encoder"):
        shares = [budget.find_overall_share(part) for budget in found]
        truth, (low, high) = (
            np.mean([share.value for share in shares]),
            np.array([get_value_and_interval(budget.population.first(part=part))[1:] for budget in found]).T,
        )
        of_cells = count([share.low <= truth <= share.high for share in shares])
        row(
            part,
            f"{100 * truth:.1f}",
            of_cells,
            count((low <= truth) & (truth <= high)),
            f"{50 * np.median(high - low):.1f}",
        )


def speed(options: Options) -> None:
    """Without a head. Run it under another version's PYTHONPATH to compare."""
    marrow, blood = options.cells("triana_bm"), drawn(options.cells("pbmc10k"), 3000, 0)
    marrow.obsm["X_z"] = rna_components(marrow)
    blood.obsm["X_z"] = np.tanh(
        rna_components(blood, 692) @ np.random.default_rng(0).normal(0, 0.03, (692, 4096)), dtype=np.float32
    )
    row("work", "CPU", "peak memory")
    row("diagnose triana_bm, 32 components, four proteins", *cost(marrow, MARROW))
    row("diagnose 3,000 cells of pbmc10k, 4,096 columns", *cost(blood, PBMC))
    row("scan triana_bm", *cost(marrow, {"label": "cell_type", "embedding": "X_z"}, "cellclaims.scan(path, **keys)"))
    wide, rng = options.cells("pbmc10k"), np.random.default_rng(0)
    panel, wide.obsm["X_z"] = wide.obsm.pop("protein_expression").to_numpy(), rna_components(wide)
    copies = rng.poisson(panel[:, np.arange(300) % panel.shape[1]])  # simulated from the real ones
    wide.obsm["adt"] = pd.DataFrame(copies, wide.obs_names, [f"P{number}" for number in range(300)])
    keys = NK_AND_T | {"embedding": "X_z"}
    row("scan NK and T cells of pbmc10k, 300 antibodies", *cost(wide, keys, "cellclaims.scan(path, **keys)"))


def scaling(options: Options) -> None:
    """Simulated: 40 genes, 8 columns of z, one protein and a head."""
    row("cells", "CPU", "peak memory")
    for cells in (100_000, 1_000_000):
        row(f"{cells:,}", *cost(simulated(cells, 0, 0.7, 0.5), SIMULATED))


if __name__ == "__main__":
    run(__doc__, (lossless, lossless_scans, planted, checkpoints, noise, donors, speed, scaling))
