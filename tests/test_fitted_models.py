"""PCA, scVI and totalVI on real cells, trained for a few epochs; and a model of one's own with its head."""

import numpy as np
import pytest
import torch
from helpers import KEYS, with_model
from sklearn.decomposition import PCA

import cellclaims
from cellclaims.evidence.evidence import Evidence
from cellclaims.study.simulated import write_study

pytestmark = pytest.mark.filterwarnings("ignore")
PANEL = "protein_expression"


@pytest.fixture
def scvi():
    return pytest.importorskip("scvi")


@pytest.fixture
def cells(pbmc):
    cells = pbmc[:900].copy()
    cells.obs["part"] = np.resize(["train", "test"], 900)
    return cells


def opened(cells, model, **keys):
    return Evidence(cells, **cells.uns["keys"], model=model, **{"split": {"column": "part", "test": ["test"]}} | keys)


def test_pca_is_scikit_learns_on_the_training_cells(cells):
    logs = np.log1p(1e4 * cells.X.toarray() / cells.X.toarray().sum(1, keepdims=True))
    oracle = PCA(3, svd_solver="full").fit(logs[::2]).transform(logs)
    np.testing.assert_allclose(
        abs(opened(cells, {"kind": "pca", "components": 3}).embedding("z")), abs(oracle), atol=0.02
    )


def test_no_test_cells_protein_reaches_a_totalvi_that_we_train(cells, scvi):
    model = {"kind": "totalvi", "epochs": 6}
    results = cellclaims.diagnose(cells, **cells.uns["keys"], model=model, column="part", test=["test"])
    assert results.setup.depths == ["1", "2", "z"]
    assert all(budget.share("kept").value + budget.share("head").value > 0.3 for budget in results.budgets)  # z's
    first = opened(cells, model)
    panel = cells.obsm[PANEL]
    panel.iloc[1::2] = np.random.default_rng(0).permutation(panel.iloc[1::2])
    assert opened(cells, model).inputs.embeddings.outputs.key == first.inputs.embeddings.outputs.key
    panel.iloc[0] += 1  # a training cell's
    assert opened(cells, model).inputs.embeddings.outputs.key != first.inputs.embeddings.outputs.key


def test_with_folds_totalvi_has_one_split_and_so_have_its_rivals(cells, scvi):
    models = {
        "totalVI": {"kind": "totalvi", "epochs": 2},
        "scVI": {"kind": "scvi", "epochs": 2},
        "PCA": {"kind": "pca"},
    }
    inputs = opened(cells, models["totalVI"], split={"folds": 4}).inputs
    assert (len(inputs.folds), len(inputs.tested)) == (1, 450)
    ranking = cellclaims.rank(cells, **cells.uns["keys"], embeddings=models)
    assert {place.model: bool(place.budget.total("head")) for place in ranking.places} == {
        "totalVI": True,
        "scVI": False,
        "PCA": False,
    }


def saved(scvi, cells, folder, kind, is_fair=True, **saving):
    """As a user trains one, on a copy of the cells."""
    copy = cells[:, ::-1].copy()
    copy.uns.clear()
    copy.obs["batch"] = copy.obs["part"] if is_fair else "all"
    copy.obsm[PANEL][(copy.obs["batch"] == "test").to_numpy()] = 0
    keys = {"protein_expression_obsm_key": PANEL} if kind == "TOTALVI" else {"categorical_covariate_keys": ["part"]}
    getattr(scvi.model, kind).setup_anndata(copy, batch_key="batch", **keys)
    model = getattr(scvi.model, kind)(copy, n_latent=6)
    model.train(max_epochs=2, accelerator="cpu", enable_progress_bar=False)
    model.save(folder, overwrite=True, **saving)
    return model, copy


def test_a_saved_scvi_gives_its_own_latent_means(cells, scvi, tmp_path):
    model, _ = saved(scvi, cells, tmp_path, "SCVI")
    evidence = opened(cells, {"kind": "scvi", "path": tmp_path})
    assert evidence.depths == ["1", "z"]
    np.testing.assert_allclose(evidence.embedding("z"), model.get_latent_representation(), atol=1e-4)
    with pytest.raises(cellclaims.StudyError, match="it is a SCVI, not a TOTALVI"):
        opened(cells, {"kind": "totalvi", "path": tmp_path})
    with pytest.raises(cellclaims.StudyError, match="lacks 1 of the model's 692 genes"):
        opened(cells[:, 1:].copy(), {"kind": "scvi", "path": tmp_path})


def at_latent_mean(sample):
    """In place of Normal's: the latent space, which has six columns, is not sampled."""
    return lambda normal, size=(): (
        normal.loc.expand(*size, *normal.loc.shape) if normal.loc.shape[-1] == 6 else sample(normal, size)
    )


def test_a_saved_totalvi_is_read_from_rna_alone_with_its_background(cells, scvi, tmp_path, monkeypatch):
    model, copy = saved(scvi, cells, tmp_path, "TOTALVI", save_anndata=True)
    evidence, test = opened(cells, {"kind": "totalvi", "path": tmp_path}), np.arange(1, 900, 2)
    np.testing.assert_allclose(evidence.embedding("z")[test], model.get_latent_representation(indices=test), atol=1e-4)
    ours = evidence.inputs.embeddings.outputs.result.predicted[test]
    # Their own mean over sampled backgrounds, at the latent mean. The likelihood also has a factor for the batch.
    monkeypatch.setattr(torch.distributions.Normal, "rsample", at_latent_mean(torch.distributions.Normal.rsample))
    monkeypatch.setattr(torch.distributions.Normal, "sample", at_latent_mean(torch.distributions.Normal.sample))
    keys = {"indices": test[:40], "transform_batch": "train", "n_samples": 400, "include_protein_background": True}
    theirs = model.get_normalized_expression(copy, **keys)[1].to_numpy()
    efficiency = model.module.log_per_batch_efficiency[:, 1].exp().detach().numpy()
    assert np.median(abs(np.log(theirs * efficiency / ours[:40]))) < 0.1
    with pytest.raises(cellclaims.StudyError, match=r"trained on the proteins of \d+ test cells"):
        opened(cells, {"kind": "totalvi", "path": tmp_path}, split={"folds": 4})
    (tmp_path / "adata.h5ad").unlink()
    with pytest.raises(cellclaims.StudyError, match="Cannot tell which cells' proteins"):
        opened(cells, {"kind": "totalvi", "path": tmp_path}, split={"folds": 4})


def test_a_totalvi_that_saw_every_cells_proteins_is_refused(cells, scvi, tmp_path):
    saved(scvi, cells, tmp_path, "TOTALVI", is_fair=False)
    with pytest.raises(cellclaims.StudyError, match="never trained on a batch without proteins"):
        opened(cells, {"kind": "totalvi", "path": tmp_path})


WITH_HEAD = """
import numpy as np, pandas as pd

class load:
    def __init__(self, genes, weights):
        self.weights = np.load(weights)
    def embed(self, counts):
        return {"z": np.log1p(counts.toarray())}
    def predict(self, counts):
        design = np.c_[self.embed(counts)["z"], np.ones(counts.shape[0])]
        return pd.DataFrame(design @ self.weights, columns=["P1", "P2"])
"""


def test_a_model_of_ones_own_brings_its_head(data, tmp_path):
    design = np.c_[np.log1p(data.X.toarray()), np.ones(len(data))]
    np.save(tmp_path / "w.npy", weights := np.linalg.lstsq(design, data.obsm["head"][["P1", "P2"]])[0])
    (tmp_path / "model.py").write_text(WITH_HEAD)
    study = with_model('kind = "python"\npath = "model.py"\nweights = "w.npy"').replace('predictions = "head"', "")
    results = cellclaims.diagnose(write_study(data, tmp_path, study))
    data.obsm["X_z"], data.obsm["head"] = design[:, :-1], data.obsm["head"][["P1", "P2"]] * 0 + design @ weights
    given = cellclaims.diagnose(data, **KEYS | {"embedding": "X_z"})
    assert [case.diagnosis for case in results.diagnoses] == ["head", "head"]
    np.testing.assert_allclose(results.budget["value"], given.budget["value"], atol=1e-3)
