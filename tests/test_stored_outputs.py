"""The documented workflows on the shipped real cells, against the tables that they gave before.

When a change moves a figure on purpose, delete that workflow's files in tests/stored and run this file twice.
"""

import io

import anndata
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import cellclaims
from cellclaims.study.loading import SHIPPED
from helpers import ROOT
from textbook import log_normalised

STORED = ROOT / "tests/stored"
TOLERANCE = 0.003  # another CPU or library rounds otherwise, which can swap a cell's last neighbour
ATLAS = {"label": "cell_type", "donor": "donor"}
GROUPS = ATLAS | {"groups": {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}, "proteins": ["CD8a", "CD4"]}
HEAD = {"predictions": "head", "scale": "clr"}
LAYERS = {"in": "X_z", "z": "X_without_cd8"}


@pytest.fixture
def cells(pbmc):
    """Their two real samples are the donors."""
    z = pbmc.obsm["X_z"]
    pbmc.obs["donor"] = anndata.read_h5ad(SHIPPED / "example.h5ad").obs["batch"]
    pbmc.obsm["X_4"], pbmc.obsm["X_10"] = z[:, :4], z[:, :10]
    other_genes = log_normalised(pbmc.X).toarray()[:, ~pbmc.var_names.isin(["CD8A", "CD8B"])]
    pbmc.obsm["X_without_cd8"] = PCA(10, svd_solver="full").fit_transform(other_genes)
    pbmc.obsm["X_islands"] = np.c_[z[:, :10], 50 * (pbmc.obs["donor"] == pbmc.obs["donor"].iloc[0])]
    return pbmc


def diagnose_two_groups(cells):
    results = cellclaims.diagnose(cells, embedding=LAYERS, **GROUPS)
    with_head = cellclaims.diagnose(cells, embedding="X_z", **GROUPS, **HEAD)
    diagnoses = pd.DataFrame([(one.protein, one.diagnosis) for one in results.diagnoses], columns=["protein", "is"])
    genes = results.genes.groupby("protein").head(2).drop(columns=["evidence", "in_vocabulary"])
    tables = {name: getattr(results, name) for name in ("overall", "budget", "depths", "mixing")}
    return tables | {"diagnoses": diagnoses, "genes": genes, "with_head": with_head.overall}


def diagnose_an_atlas(cells):
    results = cellclaims.diagnose(cells, embedding="X_4", target="rna", **ATLAS)
    return {"overall": results.overall.query("protein == 'all'"), "by_label": results.by_label}


def rank_embeddings(cells):
    ranking = cellclaims.rank(cells, embeddings=["X_4", "X_10", "X_islands"], **ATLAS)
    return {"table": ranking.table, "by_label": ranking.by_label}


def compare_checkpoints(cells):
    of_groups = cellclaims.compare(cells, old="X_z", new="X_4", **GROUPS)
    of_atlas = cellclaims.compare(cells, old="X_islands", new="X_10", **ATLAS)
    verdicts = pd.DataFrame({"verdict": [of_groups.verdict, of_atlas.verdict]})
    return {"groups": of_groups.table, "atlas": of_atlas.table, "verdicts": verdicts}


def scan_for_blind_spots(cells):
    table = cellclaims.scan(cells, embedding="X_4", proteins=["CD8a", "CD4", "CD56"], **ATLAS).table
    return {"table": table.drop(columns=["genes", "pairs"]).sort_values(["first", "second", "protein"])}


def monitor_training(cells):
    figures = cellclaims.Monitor(cells, **ATLAS, proteins=["CD8a"], scale="clr")(cells.obsm["X_10"], cells.obsm["head"])
    return {"figures": pd.DataFrame(figures.items(), columns=["name", "value"])}


def ask_claims(cells):
    measurements = cellclaims.Evidence(cells, embedding="X_10", folds=2, **GROUPS, **HEAD).measurements()
    is_of_ridge = measurements["readout"].isin(["linear", "head"]) & (measurements["versus"] == "")
    is_smooth = measurements["metric"].isin(["skill", "pearson", "auc"])
    return {"measurements": measurements[is_of_ridge & is_smooth]}


WORKFLOWS = [
    diagnose_two_groups,
    diagnose_an_atlas,
    rank_embeddings,
    compare_checkpoints,
    scan_for_blind_spots,
    monitor_training,
    ask_claims,
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda workflow: workflow.__name__)
def test_a_workflow_gives_its_stored_tables(workflow, cells):
    newly_stored = []
    for name, table in workflow(cells).items():
        path, text = STORED / f"{workflow.__name__}-{name}.csv", table.to_csv(index=False, float_format="%.4f")
        assert len(table), f"{name} is empty"
        if not path.exists():
            path.write_text(text)
            newly_stored.append(path.name)
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(text)), pd.read_csv(path), atol=TOLERANCE, obj=path.name)
    assert not newly_stored, "These were not stored yet. Check them, and run again."
