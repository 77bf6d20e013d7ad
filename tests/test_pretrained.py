"""A published scANVI, from the package scpdac, held against that package's own embedding of real cells."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cellclaims import Evidence, StudyError, capture
from helpers import blocks

scpdac = pytest.importorskip("scpdac", reason="needs `pip install --no-deps scpdac==0.1.1`")
scanpy = pytest.importorskip("scanpy")
scvi = pytest.importorskip("scvi")
pytestmark = pytest.mark.filterwarnings("ignore")
QUESTION = {"label": "half", "groups": {"odd": ["odd"], "even": ["even"]}, "proteins": ["CD56"]}
MODEL = {"kind": "scanvi", "path": scpdac.models.model_path("human_scanvi")}


@pytest.fixture(scope="module")
def original(shared):
    """A Cell Ranger run with all its genes. Its sample is new to the model, and its labels are made up."""
    features = scanpy.read_10x_h5(shared / "data/formats/1K_pbmc_citeseq.h5", gex_only=False)
    is_gene = features.var["feature_types"] == "Gene Expression"
    cells = features[:, is_gene.to_numpy()].copy()
    cells.var_names_make_unique()
    cells.obsm["protein_expression"] = features[:, ~is_gene.to_numpy()].to_df()
    cells.obs["half"] = np.resize(["odd", "even"], len(cells))
    cells.obs["Sample_ID"] = "blood"
    return cells


@pytest.fixture
def cells(original):
    return original.copy()


@pytest.fixture(scope="module", autouse=True)
def scarches():
    """scArches 0.6.1 fails on import beside anndata 0.12. The one class that scpdac takes from it is scvi-tools'."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setitem(sys.modules, "scarches", SimpleNamespace(models=scvi.model))
        yield


@pytest.fixture(scope="module")
def on_its_genes(original):
    """The package would drop the other genes itself, but takes ten seconds over it."""
    return original[:, original.var_names.isin(scpdac.pp.get_genes("human"))].copy()


@pytest.fixture(scope="module")
def own_z(on_its_genes):
    cells = on_its_genes.copy()
    cells.layers["counts"] = cells.X
    return scpdac.tl.embed_and_predict(cells, "human").obsm["X_scANVI_emb"]


def test_the_manuals_example_gives_the_packages_own_embedding(cells, own_z):
    exec(dict(blocks("models", "python"))["pancreas.py"], example := {"adata": cells})
    found = Evidence(cells, **QUESTION, model=example["model"])
    np.testing.assert_allclose(found.embedding("z"), own_z, atol=1e-4)


@pytest.mark.parametrize("named", [{}, {"counts": "X"}], ids=["counts found", "counts named"])
def test_it_is_never_fed_counts_in_place_of_its_bins(cells, named):
    with pytest.raises(StudyError, match=r"counts cannot stand in.*store the result in layers/binned_data"):
        Evidence(cells, **QUESTION, model=MODEL, **named)


def test_capture_gives_the_packages_own_embedding(on_its_genes, own_z):
    binned = scpdac.pp.slice_and_bin(on_its_genes, "human")
    binned.obs["Level_4"] = "Unknown"
    module = scpdac.models.load_scanvi_model("human", adata=binned).module
    bins = torch.tensor(binned.layers["binned_data"].toarray(), dtype=torch.float32)
    batches = [{"x": rows, "batch_index": torch.zeros(len(rows), 1)} for rows in bins.split(256)]
    found = capture(module, batches, layers="z_encoder.mean_encoder", forward=lambda batch: module.inference(**batch))
    np.testing.assert_allclose(found["z_encoder.mean_encoder"], own_z, atol=1e-4)
