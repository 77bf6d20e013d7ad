import os
import signal
from importlib.metadata import entry_points
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import Phase, settings
from simulated import WORLDS, simulate
from sklearn.decomposition import PCA
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from cellclaims.engine import hardware
from cellclaims.engine.runner import Call
from cellclaims.study.loading import SHIPPED
from helpers import SHARED, Project
from textbook import clr, log_normalised

LABELS = {"NK": "NK cells", "CD4 T": "CD4+ T cells", "CD8 T": "CD8+ T cells", "Mono": "CD14+ monocytes", "B": "B cells"}
ANTIBODIES = {"cd3.1": "CD3", "cd4.1": "CD4", "cd8": "CD8a", "cd14": "CD14", "cd15": "CD15", "cd16": "CD16"}
ANTIBODIES |= {"cd56.2": "CD56", "cd19": "CD19", "cd25": "CD25", "cd45ra": "CD45RA", "cd45ro": "CD45RO"}
ANTIBODIES |= {"cd279": "PD-1", "tigit": "TIGIT", "cd127": "CD127"}
OTHER_PLUGINS = [one.name for one in entry_points(group="pytest11") if not one.name.startswith(("cellclaims", "xdist"))]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None, phases=[Phase.generate]
)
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
    unused = [*OTHER_PLUGINS, "unraisableexception"]  # which collects garbage five times as a run ends
    monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(f"-p no:{name}" for name in unused) + " --assert=plain")


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A shell starts a background job with SIGINT ignored, and every process below it inherits that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def own_cache(shared_cache, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("own-cache")
    monkeypatch.setenv("CELLCLAIMS_CACHE", str(folder))
    return folder / "cellclaims"


@pytest.fixture
def computed(monkeypatch):
    """The labels of the cached calls that this process runs."""
    labels, compute = [], Call.compute
    monkeypatch.setattr(Call, "compute", lambda job, **patience: labels.append(job.label) or compute(job, **patience))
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


def with_model(cells):
    """With 32 RNA components as `X_z`, and in `head` an out-of-fold kNN's CLR values."""
    cells.obsm["X_z"] = PCA(32, svd_solver="full").fit_transform(log_normalised(cells.X).toarray())
    panel = cells.obsm["protein_expression"]
    predicted = cross_val_predict(KNeighborsRegressor(15), cells.obsm["X_z"], clr(panel.to_numpy(float)))
    cells.obsm["head"] = pd.DataFrame(predicted, panel.index, panel.columns)
    groups = {"NK": ["NK cells"], "T": ["CD4+ T cells", "CD8+ T cells"]}
    cells.uns["keys"] = {"label": "cell_type", "groups": groups, "proteins": ["CD56", "CD3"]}
    return cells


@pytest.fixture(scope="session")
def pbmc_with_model():
    """The 800 shipped cells as one donor, with a small panel, and named as pbmc10k's are."""
    shipped = anndata.read_h5ad(SHIPPED / "example.h5ad")
    shipped = shipped[np.random.default_rng(0).permutation(len(shipped))]
    obs = pd.DataFrame({"cell_type": shipped.obs["celltype"].cat.rename_categories(LABELS)})
    panel = shipped.obsm["adt"][list(ANTIBODIES)].rename(columns=ANTIBODIES).add_suffix("_TotalSeqB")
    return with_model(anndata.AnnData(shipped.X.copy(), obs, shipped.var[[]], obsm={"protein_expression": panel}))


@pytest.fixture(scope="session")
def pbmc10k_with_model(shared):
    return with_model(anndata.read_h5ad(shared / "data/pbmc10k.h5ad")[::3].copy())


@pytest.fixture
def pbmc10k(pbmc10k_with_model):
    """A third of that file, for what 800 cells are too few to show."""
    return pbmc10k_with_model.copy()


@pytest.fixture
def pbmc(pbmc_with_model):
    return pbmc_with_model.copy()
