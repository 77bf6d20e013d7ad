"""The figures of a whole atlas: what they agree with, how often they err, and scib-metrics' order beside ours.

python benchmarks/atlas.py --data FOLDER [--draws 200] [PART ...]

All cells are real. `against_scib` needs PEER_PYTHON, an interpreter that has scib-metrics.
"""

import os
import subprocess
from collections import Counter
from itertools import combinations, product

import numpy as np
import pandas as pd
from anndata import AnnData
from common import CD4_AND_CD8, NK_AND_T, Options, count, drawn, each, row, run, scratch
from real_cells import ANTIBODIES, log_rna, noisy, rna_components
from scipy.sparse import csr_matrix
from sklearn.decomposition import PCA

import cellclaims
from cellclaims.measure.figures import standings_of
from cellclaims.probes.arrays import Array
from cellclaims.study.schema import Thresholds

MARROW = {"label": "cell_type_broad", "batch": "donor"}
SCIB = """
import sys, anndata
from scib_metrics.benchmark import Benchmarker
cells = anndata.read_h5ad("cells.h5ad")
bench = Benchmarker(cells, "batch", "label", list(cells.obsm), progress_bar=False)
bench.benchmark()
bench.get_results(min_max_scale=False).to_csv("scib.csv")
"""


def stored(cells: AnnData) -> dict[str, Array]:
    return {key.removeprefix("X_"): cells.obsm[key] for key in cells.obsm if key.startswith("X_")}


def plain_embeddings(cells: AnnData) -> dict[str, Array]:
    logs, counts, z = log_rna(cells), cells.X.toarray(), rna_components(cells, 30)
    expected = np.outer(counts.sum(1), counts.sum(0) / counts.sum()) + 1e-9
    residuals = (counts - expected) / np.sqrt(expected + expected**2 / 100)
    pca, most = PCA(30, random_state=0), np.sqrt(len(cells))
    return {
        **{f"{width} components": z[:, :width] for width in (2, 4, 8, 30)},
        **{f"noise {size}": noisy(z, size, 0) for size in (0.5, 1)},
        "scaled": pca.fit_transform(np.minimum((logs - logs.mean(0)) / logs.std(0).clip(1e-3), 10)),
        "Pearson": pca.fit_transform(residuals.clip(-most, most)),
        "log RNA": logs,
        "projected": logs @ np.random.default_rng(0).normal(size=(cells.n_vars, 30)),
    }


def agreement(options: Options) -> None:
    """Shown, on antibodies and on programmes, over each file's own embeddings and ten plain ones."""
    for name, keys in {"triana_integrated": {"batch": "donor"}, "checkpoints": {}, "pbmc10k_spider": {}}.items():
        cells = options.cells(name)[:4000].copy()
        embeddings = stored(cells) | plain_embeddings(cells)
        with scratch():
            shown = {}
            for target, named in {"antibodies": {"proteins_key": ANTIBODIES}, "programmes": {"target": "rna"}}.items():
                monitor = cellclaims.Monitor(cells, **keys, **named)
                shown[target] = {model: 100 * monitor(z)["shown"] for model, z in embeddings.items()}
        table = pd.DataFrame(shown).sort_values("antibodies")
        row(name, len(table), f"{table.corr('spearman').iloc[0, 1]:.2f}")
        print(table.round(1).T.to_string())


def coverage(options: Options) -> None:
    """Draws from a file, for Harmony less PCA. They overlap, and so vary too little; this allows for that."""
    asked = {"triana_integrated": (1200, MARROW), "kang_ifn": (600, {"label": "cell_type", "condition": "condition"})}
    for name, (size, keys) in asked.items():
        whole = options.cells(name)
        few = {} if name == "kang_ifn" else {"proteins": ["CD3", "CD19", "CD14", "CD34", "CD56", "CD8"]}

        def gaps(seed: int, whole=whole, size=size, keys=keys | few) -> pd.DataFrame:  # noqa: ANN001
            with scratch():
                ranking = cellclaims.rank(drawn(whole, size, seed), embeddings=["X_harmony", "X_pca"], **keys)
            ours, theirs = (
                {one.key: one for one in (*place.figures.values(), *place.by_label)}
                for place in sorted(ranking.places, key=lambda place: place.model)
            )
            found = {key: ours[key].minus(theirs[key], 1) for key in ours}
            rows = [(key.figure, key.label, gap.value, gap.high - gap.value) for key, gap in found.items()]
            return pd.DataFrame(rows, columns=["figure", "label", "value", "half"])

        table = pd.concat(each(gaps, range(options.draws)))
        strays = (table["value"] - table.groupby(["figure", "label"])["value"].transform("mean")).abs()
        table["covers"] = strays / np.sqrt(1 - size / len(whole)) <= table["half"]
        for (figure, is_by_label), of in table.groupby(["figure", table["label"] != ""]):
            row(
                name, figure, "by label" if is_by_label else "", count(of["covers"]), f"{100 * of['half'].median():.1f}"
            )


def gate(options: Options) -> None:
    """2,000 cells of triana_integrated with programmes as the target. A seed is fresh noise on scVI."""
    cells = drawn(options.cells("triana_integrated"), 2000, 0)
    labels, z = cells.obs["cell_type_broad"], cells.obsm["X_scVI"]

    def is_worse(old: Array, new: Array) -> bool:
        return cellclaims.compare(cells, old=old, new=new, target="rna", **MARROW).verdict == "worse"

    def scrambled(label: str) -> Array:
        rows, changed = np.flatnonzero(labels == label), z.copy()
        changed[rows] = np.random.default_rng(0).permutation(z[rows])
        return changed

    with scratch():
        seeds = [noisy(z, 0.3, seed) for seed in range(round(np.sqrt(options.draws)) + 1)]
        pairs = [pair for both in combinations(seeds, 2) for pair in (both, both[::-1])]
        row("another seed", count([is_worse(*pair) for pair in pairs]))
        row("a cleaner copy", count([is_worse(noisy(z, size, 0), z) for size in (0.1, 0.3, 0.5, 1, 2)]))
        for label, size in labels.value_counts().items():
            row(f"{label} scrambled", size, is_worse(z, scrambled(label)))
        checkpoints = options.cells("checkpoints")
        both = [
            cellclaims.diagnose(checkpoints, embedding=key, label="cell_type").scores
            for key in ("X_step600", "X_step600_seed1")
        ]
        for old, new in (both, both[::-1]):
            row("a transformer's other seed", {one.verdict for one in standings_of(old, new, Thresholds())})


def arbitrary_conditions(options: Options) -> None:
    """Every split of triana_integrated's six donors into three and three, or two and four."""
    cells, readings = options.cells("triana_integrated"), {}
    donors = sorted(set(cells.obs["donor"]))
    splits = [chosen for size in (2, 3) for chosen in combinations(donors, size) if size == 2 or donors[0] in chosen]
    for chosen in splits:
        cells.obs["split"] = cells.obs["donor"].isin(chosen).astype(str)
        with scratch():
            found = cellclaims.diagnose(cells, embedding="X_harmony", condition="split", proteins=["CD3"], **MARROW)
        readings[chosen] = found.conditions.query("reading != 'no_verdict'")["reading"] != "no_response"
    for size in (2, 3):
        row(
            f"{size} against {6 - size}", count(pd.concat(of for chosen, of in readings.items() if len(chosen) == size))
        )


def planted_conditions(options: Options) -> None:
    """In one label of triana_integrated's three old donors, twelve genes are raised fourfold. Harmony lacks that."""
    readings = []
    for label, first in product(["Monocytes", "NK cells", "CD8+ T cells"], [0, 10, 30, 60]):
        cells = options.cells("triana_integrated")
        counts, is_ours = cells.X.toarray(), (cells.obs["cell_type_broad"] == label).to_numpy()
        cells.obs["age"] = cells.obs["donor"].str.startswith("Aged").astype(str)
        genes = np.argsort(-counts[is_ours].sum(0))[first : first + 12]
        counts[np.ix_(is_ours & (cells.obs["age"] == "True"), genes)] *= 4
        cells.X = csr_matrix(counts)
        with scratch():
            found = cellclaims.diagnose(cells, embedding="X_harmony", condition="age", proteins=["CD3"], **MARROW)
        readings.append(found.conditions.set_index("label")["reading"][label])
    row(dict(Counter(readings)))


def causes(options: Options) -> None:
    """Draws of 2,000 cells of pbmc10k: 32 components through an invertible warp, and 8 without the CD8 genes."""
    warps = [np.tanh, lambda z: np.where(z > 0, z, z / 10), np.sinh]

    def told(seed: int) -> list[str]:
        cells, rng = drawn(options.cells("pbmc10k"), 2000, seed), np.random.default_rng(seed)
        z = warped = rna_components(cells)
        for _ in range(2):
            warped = warps[seed % 3](
                (warped / warped.std(0)).clip(-1e3, 1e3) @ np.linalg.qr(rng.normal(size=(32, 32)))[0] / 1.5
            )
        lacking = rna_components(cells[:, ~cells.var_names.isin(["CD8A", "CD8B"])], z.shape[1])
        asked = [(warped, CD4_AND_CD8, ["CD8a"]), (warped, NK_AND_T, ["CD56", "CD3"]), (lacking, CD4_AND_CD8, ["CD8a"])]
        with scratch():
            found = [cellclaims.diagnose(cells, embedding=one, proteins=names, **keys) for one, keys, names in asked]
        return [budget.cause for results in found for budget in results.budgets]

    table = np.array(each(told, range(options.draws)))
    for protein, found in zip(("CD8a", "CD56", "CD3"), table.T, strict=False):
        row(f"warps that lose {protein}", count(found != ""), "told dropped", count(found == "dropped"))
    row("without the CD8 genes, told dropped", count(table[:, 3] == "dropped"))


def against_scib(options: Options) -> None:
    """Honest and gamed embeddings of triana_integrated, and Kang's two."""
    marrow, kang = options.cells("triana_integrated"), options.cells("kang_ifn")
    harmony, rng = marrow.obsm["X_harmony"], np.random.default_rng(0)
    donors, labels = (pd.get_dummies(marrow.obs[name]).to_numpy(float) for name in ("donor", "cell_type_broad"))
    gamed = {
        "islands": np.c_[harmony, 50 * donors],
        "labels with noise": labels + rng.normal(0, 0.05, labels.shape),
    }
    asked = [
        (marrow, stored(marrow) | gamed, MARROW),
        (kang, stored(kang), {"label": "cell_type", "batch": "sample", "condition": "condition"}),
    ]
    for cells, embeddings, keys in asked:
        with scratch() as folder:
            ours = cellclaims.rank(cells, embeddings=embeddings, **keys).table.set_index("model")
            obs = cells.obs[[keys["label"], keys["batch"]]].set_axis(["label", "batch"], axis=1)
            AnnData(log_rna(cells), obs, obsm=embeddings).write_h5ad(folder / "cells.h5ad")
            subprocess.run([os.environ["PEER_PYTHON"], "-c", SCIB], cwd=folder, check=True)
            theirs = pd.read_csv(folder / "scib.csv", index_col=0)[["Bio conservation", "Batch correction", "Total"]]
        table = ours[["rank", "shown", "batch_mixing", "condition_kept"]].join(theirs).astype(float)
        print(table.round(2).to_string())


if __name__ == "__main__":
    run(__doc__, (agreement, coverage, gate, arbitrary_conditions, planted_conditions, causes, against_scib))
