"""Whether the right genes and cells are named, and how far labels can stand in for antibodies.

python benchmarks/genes.py --data FOLDER [--draws 20] [PART ...]

FOLDER holds pbmc10k.h5ad, triana_bm.h5ad and checkpoints.h5ad. All parts use real cells.
"""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix, hstack
from sklearn.cluster import KMeans

from common import CD4_AND_CD8, NK_AND_T, PBMC, Options, count, diagnosed, drawn, each, points, row, run
from real_cells import LOSSLESS, noisy, rna_components

T4, T8, NK = "CD4+ T cells", "CD8+ T cells", "NK cells"
# The file, the column of labels, two labels, a protein that parts them, and the genes that textbooks give for it.
MARKED = [
    ("pbmc10k", "cell_type", T4, T8, "CD8a", "CD8A CD8B"),
    ("pbmc10k", "cell_type", T4, T8, "CD4", "CD8A CD8B CD4"),
    ("pbmc10k", "cell_type", NK, T8, "CD3", "CD3D CD3G TRAC"),
    ("pbmc10k", "cell_type", NK, T8, "CD8a", "CD8A CD8B"),
    ("pbmc10k", "cell_type", "CD14+ monocytes", "CD16+ monocytes", "CD16", "FCGR3A"),
    ("triana_bm", "cell_type_broad", "CD4+ cells", T8, "CD8", "CD8A CD8B CD4"),
    ("triana_bm", "cell_type_broad", "CD4+ cells", T8, "CD4", "CD8A CD8B CD4"),
    ("triana_bm", "cell_type_broad", NK, T8, "CD3", "CD3D CD3G TRAC"),
    ("triana_bm", "cell_type_broad", NK, T8, "CD8", "CD8A CD8B"),
    ("triana_bm", "cell_type_broad", NK, T8, "CD16", "FCGR3A"),
]


def hidden(options: Options) -> None:
    """z is 30 components of the RNA without some marker genes."""
    row("file", "labels", "protein", "hidden", "first three", "encoder", "they give back")
    for name, label, first, second, protein, genes in MARKED:
        cells = options.cells(name)
        cells.obsm["X_z"] = rna_components(cells[:, ~cells.var_names.isin(genes.split())], 30)
        groups = {first: [first], second: [second]}
        found = diagnosed(cells, {"label": label, "groups": groups, "proteins": [protein], "embedding": "X_z"})
        budget, named = found.budgets[0], " ".join(found.genes["gene"][:3])
        back = points(budget.given_back[0] if budget.genes else None)
        row(name, f"{first} / {second}", protein, genes, named, points(budget.find_overall_share("encoder")), back)
    keys = CD4_AND_CD8 | {"proteins": ["CD8a"], "embedding": "X_without_cd8"}
    row(diagnosed(options.cells("checkpoints"), keys).diagnoses[0].detail)


def decoys(options: Options) -> None:
    """Draws of 2,000 cells of pbmc10k, with 300 genes that are shuffled copies of others; and lossless embeddings."""

    def with_decoys(seed: int) -> tuple[int, int]:
        cells, rng = drawn(options.cells("pbmc10k"), 2000, seed), np.random.default_rng(seed)
        shuffled = rng.permuted(cells.X[:, rng.choice(cells.n_vars, 300, replace=False)].toarray(), axis=0)
        names = pd.Index([*cells.var_names, *(f"DECOY{number}" for number in range(300))])
        more = AnnData(hstack([cells.X, csr_matrix(shuffled)]).tocsr(), cells.obs, pd.DataFrame(index=names))
        more.obsm = {**cells.obsm, "X_z": rna_components(cells, 8)}
        genes = diagnosed(more, CD4_AND_CD8 | {"proteins": ["CD8a"], "embedding": "X_z"}).genes["gene"]
        return genes.str.startswith("DECOY").sum(), len(genes)

    def names_a_gene(seed: int) -> bool:
        cells = drawn(options.cells("pbmc10k"), 2000, seed)
        cells.obsm["X_z"] = list(LOSSLESS.values())[seed % 3](cells, seed)
        return bool(diagnosed(cells, PBMC).budgets[0].genes)

    false, found = np.sum(each(with_decoys, range(options.draws)), 0)
    row("decoys among the discoveries", f"{false} of {found}")
    row("lossless embeddings with a gene in the sentence", count(each(names_a_gene, range(options.draws))))


def mislabelled(options: Options) -> None:
    """Forty cells of pbmc10k get a wrong label. z is 32 components."""
    row("cells", "given the label", "antibodies", "named", "others named")
    cells = options.cells("pbmc10k")
    cells.obsm["X_z"] = rna_components(cells)
    for keys, true, wrong in ((NK_AND_T, T4, NK), (NK_AND_T, NK, T8), (CD4_AND_CD8, T8, T4), (NK_AND_T, "B cells", NK)):
        changed = cells.copy()
        chosen = np.random.default_rng(0).choice(cells.obs_names[cells.obs["cell_type"] == true], 40, replace=False)
        changed.obs.loc[chosen, "cell_type"] = wrong
        for target in ({"proteins": ["CD3"]}, {"target": "label"}):
            flags = diagnosed(changed, keys | target | {"embedding": "X_z"}).cells["looks_mislabelled"]
            row(true, wrong, "proteins" in target, count(flags[chosen]), f"{flags.drop(chosen).mean():.1%}")


def by_label(options: Options) -> None:
    """CD4 and CD8 T cells of pbmc10k, whose labels were gated on proteins."""
    cells = options.cells("pbmc10k")
    z = rna_components(cells)
    cells.obsm.update({"32 components": z, "4 components": z[:, :4].copy(), "noisy": noisy(z, 1, 0)})
    row("z", "by CD8a", "by label", "mixed cells, by CD8a", "by label")
    for name in ("32 components", "4 components", "noisy"):
        both = [
            diagnosed(cells, CD4_AND_CD8 | target | {"embedding": name}).budgets[0]
            for target in ({"proteins": ["CD8a"]}, {"target": "label"})
        ]
        row(
            name,
            *(points(one.find_overall_share("encoder")) for one in both),
            *(points(one.find_lookalike_share("encoder")) for one in both),
        )


def noise_clusters(options: Options) -> None:
    """Counts drawn from the mean of pbmc10k's CD4 T cells, at their own depths, and cut in two by k-means.

    Every other cut leaves out the first component, which is depth. z is the components with noise. Real pairs of
    labels follow, which must all get an answer.
    """
    blood = options.cells("pbmc10k")

    def world(seed: int) -> str:
        real, rng = drawn(blood[blood.obs["cell_type"] == T4], 1500, seed), np.random.default_rng(seed)
        counts = real.X.toarray()
        cells = AnnData(csr_matrix(rng.poisson(np.outer(counts.sum(1), counts.sum(0) / counts.sum())), dtype="f4"))
        cells.obs_names, cells.var_names = real.obs_names, real.var_names
        z = rna_components(cells, 30)
        clusters = KMeans(2, n_init=1, random_state=seed).fit_predict(z[:, seed % 2 :])
        cells.obs["cluster"], cells.obsm["X_z"] = clusters.astype(str), noisy(z, 1, seed)
        found = diagnosed(cells, {"label": "cluster", "groups": {"a": ["0"], "b": ["1"]}, "embedding": "X_z"})
        return found.budgets[0].diagnosis

    diagnoses = each(world, range(options.draws))
    row("clusters of noise with a loss", count([one == "representation" for one in diagnoses]))
    for name, label, first, second in dict.fromkeys(case[:4] for case in MARKED):
        cells = options.cells(name)
        keys = {"label": label, "groups": {"a": [first], "b": [second]}, "target": "label", "model": {"kind": "pca"}}
        row(name, first, second, diagnosed(cells, keys).budgets[0].cells.problem or "answered")


if __name__ == "__main__":
    run(__doc__, (hidden, decoys, mislabelled, by_label, noise_clusters))
