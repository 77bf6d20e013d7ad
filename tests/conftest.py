import os
from pathlib import Path

import pytest
import torch
from helpers import SHARED, Project
from hypothesis import settings

from cellclaims.probes import hardware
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


@pytest.fixture
def own_cache(shared_cache, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("own-cache")
    monkeypatch.setenv("CELLCLAIMS_CACHE", str(folder))
    return folder / "cellclaims"


@pytest.fixture(params=["AVX512", "AVX2", ""])
def any_cpu(request, monkeypatch):
    """Each way of multiplying matrices, whichever this CPU would take."""
    if request.param == "AVX512" and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(hardware, "_instructions", lambda: request.param)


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
