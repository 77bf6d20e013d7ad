"""PCA, scVI and totalVI on real cells, trained for a few epochs; and a model of one's own with its head."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from simulated import write_study
from sklearn.decomposition import PCA

import cellclaims
from cellclaims import Evidence
from cellclaims.encoders.fitted import run_fitted
from cellclaims.encoders.pca import Pca
from cellclaims.engine.runner import Runner
from helpers import KEYS, inspected, outputs_of, with_model

pytestmark = pytest.mark.filterwarnings("ignore")
PANEL = "protein_expression"
IN_FOLDS = """
name = "pbmc"
proteins = ["CD56", "CD3"]
data = { path = "cells.h5ad", label = "cell_type" }
groups = { NK = ["NK cells"], T = ["CD4+ T cells", "CD8+ T cells"] }
split = { folds = 4 }
model = { kind = "totalvi", epochs = 2 }
"""


@pytest.fixture
def scvi():
    return pytest.importorskip("scvi")


@pytest.fixture
def cells(pbmc):
    cells = pbmc
    cells.obs["part"] = np.resize(["train", "test"], 800)
    return cells


def opened(cells, model, **keys):
    return Evidence(cells, **cells.uns["keys"], model=model, **{"split": {"column": "part", "test": ["test"]}} | keys)


def test_pca_is_scikit_learns_on_the_training_cells(cells):
    logs = np.log1p(1e4 * cells.X.toarray() / cells.X.toarray().sum(1, keepdims=True))
    oracle = PCA(3, svd_solver="full").fit(logs[::2]).transform(logs)
    np.testing.assert_allclose(
        abs(opened(cells, {"kind": "pca", "components": 3}).embedding("z")), abs(oracle), atol=0.02
    )


def test_pca_does_not_need_torch():
    assert not Runner().plan("", run_fitted, Pca(kind="pca"), None).uses_torch


def test_no_test_cells_protein_reaches_a_totalvi_that_we_train(cells, scvi, computed):
    model = {"kind": "totalvi", "epochs": 6}
    results = cellclaims.diagnose(cells, **cells.uns["keys"], model=model, column="part", test=["test"])
    assert results.depths["depth"].unique().tolist() == ["1", "2", "z"]
    assert results.depths.query("depth == 'z'")["value"].min() > 0.3
    panel = cells.obsm[PANEL]
    panel.iloc[1::2] = np.random.default_rng(0).permutation(panel.iloc[1::2])
    computed.clear()
    opened(cells, model).embedding("z")
    assert "Training the model" not in computed
    panel.iloc[0] += 1  # a training cell's
    opened(cells, model).embedding("z")
    assert "Training the model" in computed


def test_with_folds_totalvi_has_one_split_and_so_have_its_rivals(cells, scvi, tmp_path):
    models = {
        "totalVI": {"kind": "totalvi", "epochs": 2},
        "scVI": {"kind": "scvi", "epochs": 2},
        "PCA": {"kind": "pca"},
    }
    lines = inspected(cells, tmp_path / "study", IN_FOLDS)
    at = lines.index("Cells train validation test")  # with several folds, the table is of the "First fold"
    assert sum(int(row.split()[-1]) for row in lines[at + 1 : at + 4]) == 400
    cellclaims.rank(cells, **cells.uns["keys"], embeddings=models).write(tmp_path)
    assert re.findall(r"\*\*(\w+)\*\* kept .*lost in the head", (tmp_path / "ranking.md").read_text()) == ["totalVI"]


def test_a_totalvi_that_we_train_decodes_an_antibody_only_as_the_donors_that_measured_it(cells, scvi, monkeypatch):
    from cellclaims.encoders.scvi_tools import training

    cells.obs["donor"] = np.repeat(["a", "b", "c"], [300, 250, 250])
    cells.obsm[PANEL].iloc[:300, 0] = 0
    width = cells.obsm[PANEL].shape[1]
    monkeypatch.setattr(
        training, "_compute_expected_counts", lambda _module, _inputs, batches: np.outer(batches, np.ones(width))
    )
    predicted = outputs_of(opened(cells, {"kind": "totalvi", "epochs": 1})).predicted
    # The batches are a, a held out, b, b held out, c and c held out.
    assert predicted[[1, 301, 601], :2].tolist() == [[3, 0], [2, 2], [4, 4]]


CALLER = """
import logging, os, pickle, random, signal, sys
import numpy as np, threadpoolctl, torch
from cellclaims import Evidence

def state():
    return {
        "environment": dict(os.environ),
        "generators": pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()]),
        "cudnn": [torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark],
        "levels": [logging.getLogger(name).level for name in ("", "scvi", "lightning.pytorch")],
        "handlers": [list(logging.root.handlers), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)],
    }

logging.getLogger("scvi").setLevel(logging.DEBUG)
logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
signal.signal(signal.SIGTERM, print)
os.environ["XLA_FLAGS"] = "--mine"
evidence = Evidence(sys.argv[1])
before = state()
evidence.embedding("z")
assert "scvi" in sys.modules
assert state() == before, [(name, before[name], now) for name, now in state().items() if now != before[name]]
"""


def test_training_leaves_the_callers_process_as_it_was(data, scvi, tmp_path, own_cache):
    study = write_study(data, tmp_path, with_model('kind = "scvi"\nepochs = 1'))
    clean = {name: value for name, value in os.environ.items() if not name.startswith(("XLA_", "PL_", "PYTORCH_"))}
    subprocess.run([sys.executable, "-c", CALLER, study], check=True, env=clean)


INTERRUPTING = """
import signal
from scvi.train import TrainingPlan

def interrupted(*_):
    print("a step of training", file=open("steps.txt", "a"), flush=True)
    signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
TrainingPlan.training_step = interrupted
claims_study = "study.toml"
"""


def test_ctrl_c_in_training_ends_a_pytest_run(project, data, scvi, own_cache):
    project.write(data, with_model('kind = "scvi"\nepochs = 1'))
    project.pytester.makeconftest(INTERRUPTING)
    assert project.run().ret == pytest.ExitCode.INTERRUPTED
    assert (project.path / "steps.txt").read_text() == "a step of training\n"


def test_ctrl_c_in_training_is_a_keyboard_interrupt(cells, scvi, own_cache, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(scvi.train.TrainingPlan, "training_step", interrupted)
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        cellclaims.diagnose(cells, **cells.uns["keys"], model={"kind": "scvi", "epochs": 1})
    assert signal.getsignal(signal.SIGINT) is handler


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
