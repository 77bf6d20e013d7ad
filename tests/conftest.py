import os
from pathlib import Path

import anndata
import pandas as pd
import pytest
import torch
from helpers import SHARED, Project
from hypothesis import settings
from scipy.sparse import csr_array
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from cellclaims.engine.jobs import Job
from cellclaims.probes import hardware
from cellclaims.probes.components import log_normalised
from cellclaims.probes.targets import clr
from cellclaims.study.simulated import WORLDS, simulate

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def shared_cache(tmp_path_factory, monkeypatch):
    """One cache for the whole run, so that a study is fitted once. The model hub's stays where it is."""
    base = tmp_path_factory.getbasetemp()
    monkeypatch.setenv(
        "CELLCLAIMS_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
    )
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")))
    monkeypatch.setenv("CELLCLAIMS_DEVICE", os.environ.get("CELLCLAIMS_DEVICE", "cpu"))


@pytest.fixture(autouse=True)
def quick_start(request, monkeypatch):
    """Other packages' plugins, and the rewriting of their asserts, take most of a nested pytest's start."""
    if "pytester" in request.fixturenames:
        request.getfixturevalue("pytester")  # which clears the variable
    unused = " ".join(f"-p no:{plugin}" for plugin in ("anyio", "hypothesispytest", "zarr"))
    monkeypatch.setenv("PYTEST_ADDOPTS", f"{unused} --assert=plain")


@pytest.fixture
def own_cache(shared_cache, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("own-cache")
    monkeypatch.setenv("CELLCLAIMS_CACHE", str(folder))
    return folder / "cellclaims"


@pytest.fixture
def computed(monkeypatch):
    """The labels of the jobs that this process runs."""
    labels, compute = [], Job.compute
    monkeypatch.setattr(Job, "compute", lambda job, **patience: labels.append(job.label) or compute(job, **patience))
    return labels


@pytest.fixture(params=[True, False], ids=["oneDNN", "dense"])
def any_cpu(request, monkeypatch):
    """Each way of multiplying matrices, whichever this CPU would take."""
    if request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(hardware, "_has_avx512", lambda: request.param)


@pytest.fixture
def data():
    """Simulated cells whose head loses the gap."""
    return simulate(WORLDS["loss_in_head"], 600, seed=0)


@pytest.fixture
def project(pytester, data):
    return Project(pytester, data)


@pytest.fixture(params=[(), ("-n", "2")], ids=["serial", "parallel"])
def workers(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def pbmc_with_model(shared):
    """A third of pbmc10k, with 32 RNA components as `X_z`, and in `head` an out-of-fold kNN's CLR values."""
    cells = anndata.read_h5ad(shared / "data/pbmc10k.h5ad")[::3].copy()
    cells.obsm["X_z"] = PCA(32, svd_solver="full").fit_transform(log_normalised(csr_array(cells.X)).toarray())
    panel = cells.obsm["protein_expression"]
    predicted = cross_val_predict(KNeighborsRegressor(15), cells.obsm["X_z"], clr(panel.to_numpy(float)))
    cells.obsm["head"] = pd.DataFrame(predicted, panel.index, panel.columns)
    groups = {"NK": ["NK cells"], "T": ["CD4+ T cells", "CD8+ T cells"]}
    cells.uns["keys"] = {"label": "cell_type", "groups": groups, "proteins": ["CD56", "CD3"]}
    return cells


@pytest.fixture
def pbmc(pbmc_with_model):
    return pbmc_with_model.copy()
