"""Embeddings whose right order is known, from how they were made or from a second measurement.

python benchmarks/known_orders.py --data FOLDER [PART ...]

The cells are real, unless a set is called simulated. `beside_scib` needs PEER_PYTHON, an interpreter with scib-metrics.
"""

import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import shortest_path
from sklearn.neighbors import kneighbors_graph

import cellclaims
from cellclaims.probes.arrays import Array
from common import Options, count, row, run, scratch
from real_cells import ANTIBODIES, log_rna, noisy, rna_components

INTERFERON_PATHWAY = ["IFNGR1", "IFNGR2", "JAK2", "STAT1"]
SCIB = """
import anndata
from scib_metrics.benchmark import Benchmarker
cells = anndata.read_h5ad("cells.h5ad")
bench = Benchmarker(cells, "batch", "label", list(cells.obsm), progress_bar=False)
bench.benchmark()
bench.get_results(min_max_scale=False).to_csv("scib.csv")
"""


@dataclass
class KnownOrder:
    """Each key of `beats` is truly better than the models that it lists, and each of `equals` at least as good."""

    cells: AnnData
    keys: dict[str, Any]
    beats: dict[str, list[str]] = field(default_factory=dict)
    equals: dict[str, list[str]] = field(default_factory=dict)

    def list_pairs(self) -> Iterator[tuple[str, str, bool]]:
        for is_strict, by_better in ((True, self.beats), (False, self.equals)):
            for better, others in by_better.items():
                yield from ((better, other, is_strict) for other in others)

    def rank(self) -> pd.DataFrame:
        models = sorted({model for *pair, _ in self.list_pairs() for model in pair})
        return cellclaims.rank(self.cells, embeddings=models, **self.keys).table.set_index("model")

    def find_mistakes(self) -> list[str]:
        """Names the pairs that `rank` or `compare` gets wrong."""
        ranks, mistakes = self.rank()["rank"], []
        for better, other, is_strict in self.list_pairs():
            verdict = cellclaims.compare(self.cells, old=better, new=other, **self.keys).verdict
            if is_strict:
                is_right = ranks[better] < ranks[other] and verdict == "worse"
            else:
                is_right = ranks[better] <= ranks[other] and verdict != "better"
            if not is_right:
                mistakes.append(f"{better} (rank {ranks[better]}) to {other} (rank {ranks[other]}) is {verdict}")
        return mistakes


# Ways to spoil an embedding, each of which some usual score rewards.


def indicators(column: Any) -> Array:
    return pd.get_dummies(column).to_numpy(float)


def with_islands(z: Array, batches: Any) -> Array:
    radius = np.linalg.norm(z.std(0))
    return np.hstack([z, 5 * radius * indicators(batches)])


def from_labels(labels: Any) -> Array:
    table = indicators(labels)
    return np.random.default_rng(0).normal(table, 0.05)


def laid_on(z: Array, column: Any, moved: list[str], goal: str) -> Array:
    """Shifts each of the `moved` values' cells so that their mean is that of the `goal`."""
    means = pd.DataFrame(z).groupby(np.asarray(column)).mean()
    shifts = (means.loc[goal] - means).mul(means.index.isin(moved), axis=0)
    return z + shifts.loc[np.asarray(column)].to_numpy()


def with_a_tell(z: Array, column: Any, noise: float) -> Array:
    """Adds columns that say which condition a cell has, and nothing of its response."""
    return np.hstack([z, 20 * np.random.default_rng(0).normal(indicators(column)[:, 1:], noise)])


def add_spoilt_harmonies(cells: AnnData, label: str, batch: str) -> None:
    harmony, separate = cells.obsm["X_harmony"], np.empty((len(cells), 20))
    for name in cells.obs[batch].unique():
        is_ours = (cells.obs[batch] == name).to_numpy()
        separate[is_ours] = rna_components(cells[is_ours], 20)
    cells.obsm["islands"] = with_islands(harmony, cells.obs[batch])
    cells.obsm["a PCA for each batch"] = separate
    cells.obsm["the labels"] = from_labels(cells.obs[label])
    cells.obsm["noise"] = noisy(harmony, 1, 0)


# The sets.

BLOOD = {"label": "cell_type", "batch": "batch"}
MARROW = {"label": "cell_type_broad", "batch": "donor"}


def three_kits(options: Options) -> KnownOrder:
    cells = options.cells("pbmc_three_kits")
    add_spoilt_harmonies(cells, **BLOOD)
    worse = ["X_pca", "X_scVI_nobatch", "islands", "a PCA for each batch", "the labels", "noise"]
    return KnownOrder(cells, BLOOD, {"X_harmony": worse, "X_scVI": ["X_scVI_nobatch"]})


def private_types(options: Options) -> KnownOrder:
    """Only one batch has B cells. Harmony with theta 8 lays them on monocytes."""
    cells = options.cells("pbmc_private_types")
    cells.obsm["fused"] = laid_on(cells.obsm["X_harmony"], cells.obs["cell_type"], ["B"], "Mono_CD14")
    return KnownOrder(cells, BLOOD, {"X_harmony": ["X_harmony_t8", "fused"]})


def rna_mixtures(options: Options) -> KnownOrder:
    """The labels are the recipes of the mixtures, so they are all the biology that there is."""
    return KnownOrder(options.cells("rna_mixtures"), BLOOD, {"X_combat": ["X_scVI", "X_pca"]})


def marrow_by_antibodies(options: Options) -> KnownOrder:
    cells = options.cells("triana_integrated")
    add_spoilt_harmonies(cells, **MARROW)
    cells.obsm["PCA of the logs"] = rna_components(cells, 30)
    beats = {
        "X_harmony": ["X_pca", "PCA of the logs", "X_harmony_over", "the labels", "noise"],
        "X_harmony_over": ["islands", "a PCA for each batch"],
    }
    return KnownOrder(cells, MARROW, beats)


def marrow_by_programmes(options: Options) -> KnownOrder:
    known = marrow_by_antibodies(options)
    return KnownOrder(known.cells, MARROW | {"target": "rna"}, known.beats)


def small_donors(options: Options) -> KnownOrder:
    """On all the cells scVI beats a Harmony that was smoothed three times. With 80 a donor, it must not fall behind."""
    cells = options.cells("triana_integrated")
    smoothed = cells.obsm["X_harmony"]
    nearest = kneighbors_graph(smoothed, 15).indices.reshape(-1, 15)
    for _ in range(3):
        smoothed = smoothed[nearest].mean(1)
    cells.obsm["smoothed"] = smoothed
    shuffled = cells.obs.sample(frac=1, random_state=0)
    few = cells[shuffled.groupby("donor", observed=True).head(80).index].copy()
    return KnownOrder(few, MARROW, equals={"X_scVI": ["smoothed"]})


def pretrained_models(options: Options) -> KnownOrder:
    """The antibodies, which are not used here, put the classifier's first layer ahead of ten components."""
    cells = options.cells("real_models")
    return KnownOrder(cells, {"target": "rna"}, {"X_scanvi": ["X_scanvi_untrained"]}, {"X_actinn_1": ["X_pca10"]})


def interferon(options: Options) -> KnownOrder:
    """This Harmony was run by sample, and so erases the response."""
    cells = options.cells("kang_ifn")
    tells = {f"a tell with noise {noise}": noise for noise in (0.15, 0.25)}
    for name, noise in tells.items():
        cells.obsm[name] = with_a_tell(cells.obsm["X_harmony"], cells.obs["condition"], noise)
    keys = {"label": "cell_type", "batch": "sample", "condition": "condition"}
    return KnownOrder(cells, keys, {"X_pca": ["X_harmony", *tells]})


def knock_outs(options: Options) -> KnownOrder:
    cells = options.cells("papalexi")
    cells.obsm["erased"] = laid_on(cells.obsm["X_harmony"], cells.obs["target"], INTERFERON_PATHWAY, "non-targeting")
    keys = {"batch": "batch", "condition": "target", "control": "non-targeting"}
    return KnownOrder(cells, keys, {"X_harmony": ["erased"]})


def differentiation(options: Options) -> KnownOrder:
    """The target is the distance from the ductal cells along the neighbour graph. Tearing the path gains nothing."""
    cells = options.cells("endocrine")
    whole = cells.obsm["whole"] = cells.obsm["X_pca"][:, :15].copy()
    is_ductal = (cells.obs["cell_type"] == "Ductal").to_numpy()
    root = np.linalg.norm(whole - whole[is_ductal].mean(0), axis=1).argmin()
    time = shortest_path(kneighbors_graph(whole, 15, mode="distance"), directed=False, indices=root)
    cells.obs["pseudotime"] = time
    fifths = 5 * time.argsort().argsort() // len(time)
    cells.obsm["torn"] = whole + np.random.default_rng(0).normal(0, 3 * whole.std(0).max(), (5, 15))[fifths]
    return KnownOrder(cells, {"label": "cell_type", "proteins": ["pseudotime"]}, equals={"whole": ["torn"]})


def simulate_cells(obs: pd.DataFrame, biology: Array, others: Array, rng: np.random.Generator) -> AnnData:
    """300 genes follow all the factors, and ten antibodies only the `biology`."""
    factors = np.hstack([biology, others])
    log_rates = factors @ rng.normal(0, 0.12, (factors.shape[1], 300)) + rng.normal(0, 0.5, 300)
    cells = AnnData(csr_matrix(rng.poisson(np.exp(log_rates)), dtype=np.float32), obs.astype(str).rename(index=str))
    cells.var_names = "gene" + cells.var_names
    stains = rng.poisson(20 * np.exp(biology @ rng.normal(0, 0.15, (biology.shape[1], 10))))
    cells.obsm[ANTIBODIES] = pd.DataFrame(stains, cells.obs_names).add_prefix("CD")
    return cells


def simulate_samples(donors: int, conditions: int, cells_of_each: int) -> KnownOrder:
    rng = np.random.default_rng(1)
    levels = {"label": 2, "donor": donors, "condition": conditions, "cell": cells_of_each}
    obs = pd.MultiIndex.from_product(map(range, levels.values()), names=list(levels)).to_frame(index=False)
    states = rng.normal(rng.normal(0, 1.5, (2, 10))[obs["label"]])
    responses = rng.normal(0, 1.5, (conditions, 4))[obs["condition"]]
    cells = simulate_cells(obs, states, responses, rng)
    cells.obsm.update(keeps=np.hstack([states, rng.normal(responses, 0.3)]), erases=states)
    return KnownOrder(cells, {"label": "label", "donor": "donor", "condition": "condition"}, {"keeps": ["erases"]})


def simulated_240_samples(options: Options) -> KnownOrder:
    return simulate_samples(donors=60, conditions=4, cells_of_each=30)


def simulated_200_guides(options: Options) -> KnownOrder:
    return simulate_samples(donors=1, conditions=200, cells_of_each=40)


def simulate_atlas(donors: int, donors_a_batch: int, target: str) -> KnownOrder:
    """50,000 cells of 25 types, of which the rarest has about 0.5%. Donors and batches each shift all their cells."""
    rng, size = np.random.default_rng(2), 50_000
    frequencies = 0.88 ** np.arange(25)
    obs = pd.DataFrame({"label": rng.choice(25, size, p=frequencies / frequencies.sum())})
    obs["donor"] = rng.integers(donors, size=size)
    obs["batch"] = obs["donor"] // donors_a_batch
    centres = rng.normal(0, 1.5, (25, 12))[obs["label"]]
    states = rng.normal(centres)
    shifts = rng.normal(0, 0.4, (donors, 6))[obs["donor"]] + rng.normal(0, 1.5, (donors, 6))[obs["batch"]]
    cells = simulate_cells(obs, states, shifts, rng)

    integrated = rng.normal(states, 0.5)
    unintegrated = np.hstack([integrated, shifts])
    spoilt = {
        "unintegrated": unintegrated,
        "unintegrated with noise": noisy(unintegrated, 0.7, 0),
        "islands": with_islands(integrated, obs["batch"]),
        "fused": laid_on(integrated, cells.obs["label"], ["1", "3"], "0"),
        "coarse": integrated[:, :5],
        "the labels": from_labels(obs["label"]),
    }
    cells.obsm.update(spoilt, integrated=integrated)
    keys = {"label": "label", "donor": "donor", "batch": "batch", "target": target}
    return KnownOrder(cells, keys, {"integrated": list(spoilt), "unintegrated": ["islands"]})


SETS: list[Callable[[Options], KnownOrder]] = [
    three_kits,
    private_types,
    rna_mixtures,
    marrow_by_antibodies,
    marrow_by_programmes,
    small_donors,
    pretrained_models,
    interferon,
    knock_outs,
    differentiation,
    simulated_240_samples,
    simulated_200_guides,
]


def orders(options: Options) -> None:
    """In how many pairs of each set both `rank` and `compare` are right."""
    for make in SETS:
        known = make(options)
        with scratch():
            mistakes = known.find_mistakes()
        pairs = len(list(known.list_pairs()))
        row(make.__name__, f"{pairs - len(mistakes)} of {pairs}", "; ".join(mistakes))


def large_atlases(options: Options) -> None:
    """The same for simulated atlases of 50,000 cells, where 50 neighbours reach less far."""
    for donors, donors_a_batch, target in ((60, 10, "proteins"), (60, 1, "rna"), (400, 200, "rna")):
        known = simulate_atlas(donors, donors_a_batch, target)
        with scratch():
            row(f"{donors} donors in {donors // donors_a_batch} batches", target, known.find_mistakes() or "all right")
            print(known.rank()[["rank", "shown", "label_transfer", "batch_mixing"]].round(2).to_string())


def beside_scib(options: Options) -> None:
    """scib-metrics' total for every set that has batches. In the screen, the knock-outs are its labels."""
    is_right = []
    for make in SETS:
        known = make(options)
        label = known.keys.get("label") or known.keys.get("condition")
        batch = known.keys.get("batch") or known.keys.get("donor")
        if not (label and batch) or known.cells.obs[batch].nunique() < 2 or make is marrow_by_programmes:
            row(make.__name__, "has no labels or batches, or repeats another set's embeddings")
            continue
        with scratch() as folder:
            ours = known.rank()[["rank", "condition_kept", "shown", "label_transfer", "batch_mixing"]]
            obs = known.cells.obs[[label, batch]].set_axis(["label", "batch"], axis=1)
            obsm = {model: np.asarray(known.cells.obsm[model], np.float32) for model in ours.index}
            AnnData(log_rna(known.cells), obs, obsm=obsm).write_h5ad(folder / "cells.h5ad")
            subprocess.run([os.environ["PEER_PYTHON"], "-c", SCIB], cwd=folder, check=True)
            totals = pd.read_csv(folder / "scib.csv", index_col=0)["Total"][ours.index].astype(float)
        in_set = [totals[better] > totals[other] for better, other, _ in known.list_pairs()]
        is_right += in_set
        row(make.__name__, f"scib-metrics is right in {count(in_set)}")
        print(ours.assign(scib=totals).round(3).to_string())
    row("In all", count(is_right))


if __name__ == "__main__":
    run(__doc__, (orders, large_atlases, beside_scib))
