"""Makes study/shipped/nk-t.h5ad from 10x Genomics' pbmc_10k_protein_v3 (see the README beside that file).

python benchmarks/cut_nk_t.py pbmc10k.h5ad

Only the counts are read. The labels come from the RNA, and the head is trained on cells that the study leaves out.
Every choice here was made before any verdict was seen.
"""

import sys

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from scipy.sparse import csr_matrix
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cellclaims
from cellclaims.probes.targets import compute_clr
from cellclaims.study.loading import SHIPPED
from real_cells import ANTIBODIES, rna_components

CLUSTERS = 12
# A cluster gets the first of these labels whose marker most of its cells express, and else is "other T".
MARKERS = {"myeloid": "CST3", "B": "CD79A", "NK": "KLRF1", "cytotoxic T": "NKG7"}
STUDIED_LABELS, STUDIED_SHARE = ["NK", "cytotoxic T", "other T"], 0.75
MODEL = {"kind": "sentence", "path": "sentence-transformers/all-MiniLM-L6-v2", "precision": "fp32"}


def label_by_markers(cells: AnnData) -> pd.Series:
    clusters = KMeans(CLUSTERS, n_init=10, random_state=0).fit_predict(rna_components(cells, 30))
    expressing = (cells[:, list(MARKERS.values())].to_df() > 0).groupby(clusters).mean()
    names = {
        cluster: next((label for label, gene in MARKERS.items() if shares[gene] > 0.5), "other T")
        for cluster, shares in expressing.iterrows()
    }
    return pd.Series(clusters, cells.obs_names).map(names)


def cut(source: AnnData) -> AnnData:
    cells = AnnData(csr_matrix(source.X, dtype=np.int32), source.obs[[]], source.var[[]])
    panel = cells.obsm["adt"] = source.obsm[ANTIBODIES].astype(np.int32).rename(columns=lambda name: name.split("_")[0])
    cells.obs["label"] = label_by_markers(cells).astype("category")
    is_drawn = np.random.default_rng(0).random(len(cells)) < STUDIED_SHARE
    is_studied = cells.obs["label"].isin(STUDIED_LABELS).to_numpy() & is_drawn

    z = cellclaims.Evidence(cells, label="label", model=MODEL).embedding("z")
    head = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 11)))
    head.fit(z[~is_studied], compute_clr(panel.to_numpy(float))[~is_studied])
    cells.obsm["head"] = pd.DataFrame(head.predict(z), cells.obs_names, panel.columns, dtype=np.float32)
    print(f"The head trained on {np.sum(~is_studied):,} cells. The study has {is_studied.sum():,} others.")
    return cells[is_studied].copy()


if __name__ == "__main__":
    cut(read_h5ad(sys.argv[1])).write_h5ad(SHIPPED / "nk-t.h5ad", compression="gzip")
