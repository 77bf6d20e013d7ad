"""cellclaims as a library: cells in memory, and what a newcomer can add."""

import doctest
import subprocess
import sys
import tomllib

import anndata
import joblib
import mudata
import numpy as np
import pytest
from scipy import sparse
from simulated import STUDY, write_study

import cellclaims
from cellclaims import Evidence, api
from cellclaims.encoders.encoding import EncodingModel
from cellclaims.encoders.kinds import KINDS
from cellclaims.evidence.readouts.names import PROBES, Probe
from cellclaims.evidence.readouts.steps.values import Fit
from cellclaims.probes.metrics import METRICS
from cellclaims.probes.resamples import compute_weighted_mean
from helpers import KEYS, ROOT, opened, with_model

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def as_mudata(data, folder):
    return mudata.MuData({"prot": anndata.AnnData(data.obsm.pop("adt").astype(np.float32))[::-1].copy(), "rna": data})


def content_of(cells):
    parts = getattr(cells, "mod", {"": cells}).values()
    return joblib.hash([[part.obs, part.to_df(), dict(part.obsm)] for part in parts])


def stored_as(convert):
    def change(data, folder):
        data.X = convert(data.X)
        return data

    return change


@pytest.mark.parametrize(
    "form",
    [
        stored_as(sparse.csr_matrix),
        stored_as(sparse.csc_array),
        stored_as(lambda counts: counts.toarray()),
        lambda data, folder: data[np.arange(len(data))],
        lambda data, folder: anndata.read_h5ad(folder / "cells.h5ad", backed="r"),
        as_mudata,
    ],
    ids=["csr", "csc", "dense", "a view", "backed", "MuData"],
)
def test_cells_in_memory_give_their_files_answer_and_stay_as_they_are(form, data, tmp_path):
    from_file = cellclaims.diagnose(write_study(data, tmp_path))
    cells = form(data, tmp_path)
    before, was_view = content_of(cells), cells.is_view
    results = cellclaims.diagnose(cells, **KEYS)
    assert [case.diagnosis for case in results.diagnoses] == ["head", "head"]
    assert results.diagnoses == from_file.diagnoses
    assert results.overall.equals(from_file.overall)
    assert results.budget.equals(from_file.budget)
    assert results.budget_pairs == from_file.budget_pairs
    assert (content_of(cells), cells.is_view) == (before, was_view)


def test_a_change_made_in_place_is_noticed(data):
    before = Evidence(data, **KEYS).skill("linear", "z", "P1", "all").value
    data.obsm["X_z"][:, -2] = 0
    assert Evidence(data, **KEYS).skill("linear", "z", "P1", "all").value < before - 0.3


def test_keywords_add_to_a_study_file_and_name_what_is_wrong(data, tmp_path):
    path = write_study(data, tmp_path)
    study = Evidence(path, folds=2, neighbours=5, embedding="X_1").study
    assert (study.split.folds, study.pairs.neighbours, study.model["depths"]) == (2, 5, {"z": "X_1"})
    assert study.groups == tomllib.loads(STUDY)["groups"]
    for call, message in (
        (lambda: Evidence(data, embedding="X_z", groups=KEYS["groups"]), r"needs data\.label"),
        (lambda: cellclaims.diagnose(data, lable="label"), "no argument 'lable'"),
        (lambda: cellclaims.diagnose(data.obs), "not a DataFrame"),
    ):
        with pytest.raises(cellclaims.StudyError, match=message):
            call()


def test_the_library_needs_no_pytest_and_loads_nothing_until_it_is_used(data, tmp_path):
    script = """
import sys, cellclaims
assert not {"numpy", "pydantic"} & set(sys.modules)
sys.modules["pytest"] = None  # as if it were not installed
cellclaims.diagnose("study.toml").write("report")
"""
    write_study(data, tmp_path)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert "P1" in (tmp_path / "report/report.md").read_text()


def test_the_version_is_the_citations_and_the_changelogs():
    assert f"version: {cellclaims.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"## {cellclaims.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


def training_mean(features, task, options):
    return Fit(task.rows, np.tile(task.targets[task.fold.train].mean(0), (len(task.rows), 1)))


def right_sign(predicted, measured, weights):
    return compute_weighted_mean((predicted * measured > 0) * 1.0, weights)


class Logs(EncodingModel):
    power: int = 1

    def files(self, home):
        return {}

    def load(self, files, genes, variant):
        return self

    def embed(self, counts):
        return {"z": np.log1p(counts.toarray()) ** self.power}


def test_a_readout_a_metric_and_a_model_kind_each_take_one_line(data, tmp_path, monkeypatch):
    monkeypatch.setitem(PROBES, "mean", Probe("Averaging", training_mean))
    monkeypatch.setitem(METRICS, "right_sign", right_sign)
    monkeypatch.setitem(KINDS, "logs", Logs)
    evidence = opened(data, tmp_path, with_model('kind = "logs"\npower = 2'))
    np.testing.assert_allclose(evidence.embedding("z"), np.log1p(data.X.toarray()) ** 2)
    assert evidence.skill("mean_on_pca", "z", "P1", "all").value == 0
    assert evidence.score("right_sign", "head", "z", "P1", "all").value > 0.9
    table = evidence.measurements()
    assert table.query("metric == 'right_sign' and readout == 'mean'")["value"].tolist() == [0, 0]


def test_the_public_calls_examples_run():
    failed, tried = doctest.testmod(api)
    assert (failed, tried >= 3) == (0, True)
    assert all(">>>" in getattr(api, name).__doc__ for name in ("diagnose", "scan", "rank", "compare", "Monitor"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_key_given_alone_joins_its_section(order, data, tmp_path):
    keys = dict([("min_cells", 500), ("thresholds", {"little_loss": 0.2})][::order])
    path = write_study(data, tmp_path, f"{STUDY}[thresholds]\nskill_margin = 0.03")
    limits = Evidence(path, **keys).thresholds
    assert (limits.min_cells, limits.little_loss, limits.skill_margin) == (500, 0.2, 0.03)


@pytest.mark.parametrize(
    ("call", "keys", "message"),
    [
        ("diagnose", {"min_cells": 500, "thresholds": {"min_cells": 20}}, "min_cells=500 is at odds"),
        ("diagnose", {"embedding": "X_z", "model": {"kind": "pca"}}, "Give one of them"),
        ("diagnose", {"folds": 3, "leave_out": "donor"}, "exactly one of"),
        ("diagnose", {"folds": 3, "split": "site"}, "is at odds"),
        ("scan", {"pair_sets": {"few": {"exclude": ["B2"]}}}, "no pair sets"),
        ("rank", {"embeddings": ["X_1", "X_z"], "head": {"predictions": "head"}}, "Give heads as predictions"),
        ("rank", {"embeddings": ["X_1", "X_z"], "model": {"kind": "pca"}}, "as embeddings="),
        ("rank", {"embeddings": [{"kind": "pca"}, np.ones((600, 2))]}, "name each model"),
    ],
)
def test_keys_that_conflict_are_refused(call, keys, message, data, tmp_path):
    with pytest.raises(cellclaims.StudyError, match=message):
        getattr(cellclaims, call)(write_study(data, tmp_path), **keys)
