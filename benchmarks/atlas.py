"""The figures of a whole atlas: what they agree with, and how often they err.

python benchmarks/atlas.py --data FOLDER [--draws 200] [PART ...]

All cells are real.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import combinations, permutations, product
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import scanpy
from anndata import AnnData
from scipy.sparse import csr_matrix
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import cellclaims
from cellclaims.probes.arrays import Array
from cellclaims.probes.targets import compute_clr
from common import CD4_AND_CD8, NK_AND_T, Options, count, drawn, each, row, run, scratch
from known_orders import laid_on
from real_cells import ANTIBODIES, log_rna, noisy, rna_components

MARROW = {"label": "cell_type_broad", "batch": "donor"}
SIX_ANTIBODIES = ["CD3", "CD19", "CD14", "CD34", "CD56", "CD8"]


def stored(cells: AnnData) -> dict[str, Array]:
    """layers.h5ad has its first two depths twice."""
    keys = [key for key in cells.obsm if key.startswith(("X_", "sound_", "masked_"))]
    return {key.removeprefix("X_"): cells.obsm[key] for key in keys if key not in ("masked_in", "masked_1")}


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


def sets_with_antibodies(options: Options) -> Iterator[tuple[str, AnnData, str | None]]:
    """Each with its column of batches."""
    for name in ("triana_integrated", "triana_bm"):
        yield name, options.cells(name), "donor"
    for name in ("pbmc10k", "pbmc10k_spider", "checkpoints", "layers"):
        yield name, options.cells(name), None
    marrow, panel = (options.cells(f"bmmc_starter/{name}") for name in ("rna", "adt"))
    obsm = {ANTIBODIES: panel.to_df("counts")}
    yield "bmmc_starter", AnnData(marrow.layers["counts"], marrow.obs, marrow.var, obsm=obsm), "batch"
    both = scanpy.read_10x_h5(options.data / "formats/1K_pbmc_citeseq.h5", gex_only=False)
    is_gene = both.var["feature_types"] == "Gene Expression"
    blood = both[:, is_gene & (both.X.getnnz(0) >= 50)].copy()
    blood.obsm[ANTIBODIES] = both[:, ~is_gene].to_df()
    yield "1K_pbmc_citeseq", blood, None


def scvi_embedding(cells: AnnData, batch: str | None, seed: int = 0) -> Array:
    import scvi

    cells = AnnData(cells.X.astype(np.float32), cells.obs)
    scanpy.pp.filter_genes(cells, min_cells=5)
    if cells.n_vars > 2000:
        scanpy.pp.highly_variable_genes(cells, n_top_genes=2000, flavor="seurat_v3", subset=True)
    scvi.settings.seed = seed
    scvi.model.SCVI.setup_anndata(cells, batch_key=batch)
    model = scvi.model.SCVI(cells)
    model.train(max_epochs=100 if len(cells) > 2000 else 250, enable_progress_bar=False)
    return model.get_latent_representation()


def agreement(options: Options) -> None:
    """Shown, on antibodies and on programmes, over each file's own embeddings, ten plain ones and a scVI."""
    row("File", "Embeddings", "Correlation", "Without our scVI", "Between halves of the panel", "Pairs in order")
    for name, cells, batch in sets_with_antibodies(options):
        cells = drawn(cells, 4000, 0) if name == "triana_bm" else cells[:4000].copy()
        embeddings = stored(cells) | plain_embeddings(cells)
        embeddings |= {} if "scVI" in embeddings else {"our scVI": scvi_embedding(cells, batch)}
        with scratch():
            of_panel = cellclaims.Monitor(cells, batch=batch, proteins_key=ANTIBODIES)
            of_programmes = cellclaims.Monitor(cells, batch=batch, target="rna")
            shown = {model: (of_panel(z)["shown"], of_programmes(z)["shown"]) for model, z in embeddings.items()}
        table = 100 * pd.DataFrame(shown, ["antibodies", "programmes"]).T.sort_values("antibodies")
        correlations = [of.corr("spearman").iloc[0, 1] for of in (table, table.drop("our scVI", errors="ignore"))]
        correlations.append(agreement_of_halves(cells, batch, embeddings))
        by_panel, by_programmes = (column.to_numpy()[:, None] - column.to_numpy() for _, column in table.items())
        row(name, len(table), *(f"{value:.2f}" for value in correlations), count(by_programmes[by_panel > 2] > 0))
        print(table.round(1).T.to_string())


def agreement_of_halves(cells: AnnData, batch: str | None, embeddings: dict[str, Array]) -> float:
    """The median rank correlation of shown between two random halves of the antibodies."""
    values, rng = compute_clr(cells.obsm[ANTIBODIES].to_numpy(float)), np.random.default_rng(0)
    errors = np.zeros((len(embeddings), values.shape[1]))
    for rows in cells.obs.groupby(batch, observed=True).indices.values() if batch else [slice(None)]:
        for of_model, z in zip(errors, embeddings.values(), strict=True):
            nearest = NearestNeighbors(n_neighbors=15).fit(z[rows]).kneighbors()[1]
            of_model += np.square(values[rows] - values[rows][nearest].mean(1)).sum(0)
    halves = [np.array_split(rng.permutation(values.shape[1]), 2) for _ in range(100)]
    return np.median([spearmanr(errors[:, one].sum(1), errors[:, other].sum(1))[0] for one, other in halves])


def coverage(options: Options) -> None:
    """Two draws that share no cell are independent, so their figures should agree within their intervals."""
    asked = {
        "bone marrow, antibodies": ("triana_integrated", 1200, MARROW | {"proteins": SIX_ANTIBODIES}),
        "bone marrow, programmes": ("triana_integrated", 1200, MARROW | {"target": "rna"}),
        "Kang, programmes": ("kang_ifn", 750, {"label": "cell_type", "condition": "condition"}),
    }
    row("Cells", "Figure", "By label", "Harmony less PCA", "PCA itself")
    for title, (name, size, keys) in asked.items():
        table = pd.concat(each(partial(agreements, options.cells(name), size, keys), range(options.draws)))
        for (figure, is_by_label), of in table.groupby([table["figure"], table["label"] != ""]):
            row(title, figure, is_by_label, count(of["gap"]), count(of["own"]))


def agreements(whole: AnnData, size: int, keys: dict[str, Any], seed: int) -> pd.DataFrame:
    both = drawn(whole, 2 * size, seed)
    first, second = (figures_of(both[rows].copy(), keys) for rows in (slice(size), slice(size, None)))
    apart = (first - second).dropna().abs()
    allowed = np.hypot(first.loc[apart.index], second.loc[apart.index])
    return pd.DataFrame({name: apart[name] <= allowed[f"{name} half"] for name in ("gap", "own")}).reset_index()


def figures_of(cells: AnnData, keys: dict[str, Any]) -> pd.DataFrame:
    with scratch():
        ranking = cellclaims.rank(cells, embeddings=["X_harmony", "X_pca"], **keys)
    harmony, pca = (
        {(row.name, row.label): row for row in ranking.order.figures[model]} for model in ("X_harmony", "X_pca")
    )
    rows = []
    for key, own in pca.items():
        if not (own.buckets and key in harmony):
            continue
        gap = harmony[key].minus(own, 1)
        rows.append((*key, gap.value, gap.value - gap.low, own.value, own.value - own.low))
    columns = ["figure", "label", "gap", "gap half", "own", "own half"]
    return pd.DataFrame(rows, columns=columns).set_index(["figure", "label"])


def gate(options: Options) -> None:
    """2,000 cells of triana_integrated with programmes as the target. A seed is fresh noise on scVI."""
    cells = drawn(options.cells("triana_integrated"), 2000, 0)
    labels, z = cells.obs["cell_type_broad"], cells.obsm["X_scVI"]

    def compared(old: Array, new: Array) -> Any:
        return cellclaims.compare(cells, old=old, new=new, target="rna", **MARROW)

    def is_worse(old: Array, new: Array) -> bool:
        return compared(old, new).verdict == "worse"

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
        for label, goal in (("NK cells", "CD8+ T cells"), ("Dendritic cells", "Monocytes")):
            row(f"{label} laid on {goal}", is_worse(z, laid_on(z, labels, [label], goal)))
        for size in (0.4, 0.5, 0.6, 0.8):
            comparisons = [compared(seeds[0], noisy(z, size, seed)) for seed in range(1, 11)]
            change = np.mean([one.table.query("figure == 'shown' and label == ''")["change"] for one in comparisons])
            row(f"{100 * change:.1f} points of shown", count([one.verdict == "worse" for one in comparisons]))
        checkpoints = options.cells("checkpoints")
        for old, new in permutations(["X_step600", "X_step600_seed1"]):
            comparison = cellclaims.compare(checkpoints, old=old, new=new, label="cell_type")
            row("a transformer's other seed", comparison.verdict)


def trained_seeds(options: Options) -> None:
    """Five scVIs that differ only in their seed, each gated against each other."""
    sets = {"triana_integrated": MARROW, "pbmc_three_kits": {"label": "cell_type", "batch": "batch"}}
    for name, keys in sets.items():
        cells = options.cells(name)
        seeds = [scvi_embedding(cells, keys["batch"], seed) for seed in range(5, 10)]
        for target in ("proteins", "rna") if ANTIBODIES in cells.obsm else ("rna",):
            with scratch():
                pairs = permutations(seeds, 2)
                found = [cellclaims.compare(cells, old=old, new=new, target=target, **keys) for old, new in pairs]
            worse = pd.concat(one.table.query("verdict == 'worse'") for one in found)
            row(
                name,
                target,
                dict(Counter(one.verdict for one in found)),
                worse[["figure", "label"]].to_numpy().tolist(),
            )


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


def warps(options: Options) -> None:
    """Draws of 2,000 cells of pbmc10k: 32 components through an invertible warp, and 8 without the CD8 genes."""
    curves = [np.tanh, lambda z: np.where(z > 0, z, z / 10), np.sinh]

    def told(seed: int) -> list[str]:
        cells, rng = drawn(options.cells("pbmc10k"), 2000, seed), np.random.default_rng(seed)
        z = warped = rna_components(cells)
        for _ in range(2):
            warped = curves[seed % 3](
                (warped / warped.std(0)).clip(-1e3, 1e3) @ np.linalg.qr(rng.normal(size=(32, 32)))[0] / 1.5
            )
        lacking = rna_components(cells[:, ~cells.var_names.isin(["CD8A", "CD8B"])], z.shape[1])
        asked = [(warped, CD4_AND_CD8, ["CD8a"]), (warped, NK_AND_T, ["CD56", "CD3"]), (lacking, CD4_AND_CD8, ["CD8a"])]
        with scratch():
            found = [cellclaims.diagnose(cells, embedding=one, proteins=names, **keys) for one, keys, names in asked]
        return [budget.read_part("encoder") for results in found for budget in results.budgets]

    table = np.array(each(told, range(options.draws)))
    for protein, found in zip(("CD8a", "CD56", "CD3"), table.T, strict=False):
        row(f"warps that lose {protein}", count(found == "loses"))
    row("components without the CD8 genes that lose CD8a", count(table[:, 3] == "loses"))


def screen(options: Options) -> None:
    """triana_bm's 41 labels, scanned in full and then with only the ten pairs that a whole transcriptome allows."""
    cells = options.cells("triana_bm")
    z, is_marker = rna_components(cells), cells.var_names.str.fullmatch("CD8[AB]|CD4|TRDC|TRGC2|KLRB1|IGH[DM]|IGKC")
    models = {
        "4 components": z[:, :4],
        "noisy components": noisy(z, 0.5, 0),
        "without nine markers": rna_components(cells[:, ~is_marker], 16),
    }

    def losing_pairs(embedding: Array, target: dict[str, str], most: int) -> list[tuple[str, str]]:
        with scratch(), patch("cellclaims.measure.scan.label_pairs.count_affordable_pairs", return_value=most):
            spots = cellclaims.scan(cells, embedding=embedding, label="cell_type", donor="donor", **target).table
        losses = spots.query("reading == 'loses' and first != second")
        return list(dict.fromkeys(zip(losses["first"], losses["second"], strict=True)))

    row("Embedding", "Target", "Pairs that lose", "Found among ten", "Of the worst three")
    for (name, embedding), target in product(models.items(), [{}, {"target": "label"}]):
        every, found = (losing_pairs(embedding, target, most) for most in (1000, 10))
        row(name, target, len(every), len(found), count([pair in found for pair in every[:3]]))


if __name__ == "__main__":
    run(__doc__, (agreement, coverage, gate, trained_seeds, arbitrary_conditions, planted_conditions, warps, screen))
