"""`rank`, `compare`, the gate and the claims read the same figures by the same rules. The cells are real."""

import json

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cellclaims
from cellclaims.judge.findings import Findings
from cellclaims.measure.catalogue import FIGURES, FigureKind
from cellclaims.measure.figures import BUCKETS, Figure
from cellclaims.plugin.gate import Gate
from helpers import said

ATLAS = {"label": "cell_type", "donor": "donor"}
GROUPS = ATLAS | {"groups": {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}, "proteins": ["CD8a"]}
CLAIM_BY_VERDICT = {"worse": "refuted", "undecided": "inconclusive", "not worse": "supported", "better": "supported"}
FAULTS = ["none", "few components", "noise", "islands", "a scrambled label", "the labels"]


@pytest.fixture(scope="module")
def cells(pbmc_with_model):
    cells = pbmc_with_model.copy()
    cells.obs["donor"] = np.resize(["a", "b"], len(cells))
    rng, z = np.random.default_rng(0), cells.obsm["X_z"][:, :12]
    labels = pd.get_dummies(cells.obs["cell_type"]).to_numpy(float)
    scrambled, is_monocyte = z.copy(), cells.obs["cell_type"] == "CD14+ monocytes"
    scrambled[is_monocyte] = rng.permutation(z[is_monocyte])
    embeddings = [
        z,
        z[:, :2],
        z + rng.normal(0, z.std(), z.shape),
        np.c_[z, 100 * (cells.obs["donor"] == "a")],
        scrambled,
        np.c_[z, 30 * labels],
    ]
    cells.obsm.update(dict(zip(FAULTS, embeddings, strict=True)))
    del cells.uns["keys"]
    return cells


def ask_the_gate(cells, old, new, keys):
    """The gate knows the old model only from the text of its record."""
    accepted = Findings.model_validate_json(cellclaims.diagnose(cells, embedding=old, **keys).record().to_json())
    evidence = cellclaims.Evidence(cells, embedding=new, **keys)
    results = evidence.answer()
    outcome, changes = Gate(accepted, evidence.study).check_model(results.final, [], True, results.unjudged)
    assert any(change.fails for change in changes) == (outcome.verdict == "worse")
    return outcome.verdict


@settings(max_examples=14)
@given(st.permutations(FAULTS), st.sampled_from([ATLAS, GROUPS]))
def test_no_two_calls_disagree_about_two_models(cells, models, keys):
    old, new = models[:2]
    forth = cellclaims.compare(cells, old=old, new=new, **keys)
    back = cellclaims.compare(cells, old=new, new=old, **keys)
    claim = cellclaims.Evidence(cells, embedding=new, **keys).is_nowhere_worse_than(old)
    ranks = cellclaims.rank(cells, embeddings=[old, new], **keys).table.set_index("model")["rank"]

    assert ask_the_gate(cells, old, new, keys) == forth.verdict
    assert claim.verdict == CLAIM_BY_VERDICT[forth.verdict]
    if forth.verdict == "better":
        assert (back.verdict, ranks[new] < ranks[old]) == ("worse", True)
    if ranks[old] < ranks[new] and "was probably trained on them" not in said(forth):
        assert forth.verdict == "worse"


def test_the_gate_finds_leaked_labels_no_more_worth_accepting_than_compare_does(cells, project):
    def run(embedding, *options):
        model = f'[model]\nkind = "precomputed"\ndepths = {{ z = "{embedding}" }}'
        study = f'name = "simulated"\ngate = "worse"\n[data]\npath = "cells.h5ad"\nlabel = "cell_type"\n{model}'
        project.write(cells, study)
        return project.run("-m", "shown", *options).stdout.str()

    run("noise", "--claims-accept")
    assert "worth accepting" in run("none")
    assert "worth accepting" not in run("the labels")
    comparison = cellclaims.compare(cells, old="noise", new="the labels", **ATLAS)
    assert comparison.table.query("figure == 'shown' and label == ''")["low"].item() > 0.05
    assert comparison.verdict != "better"


def test_the_order_of_models_never_decides_a_rank(cells):
    forth, back = (cellclaims.rank(cells, embeddings=FAULTS[::step], **ATLAS).table for step in (1, -1))
    assert forth.set_index("model")["rank"].to_dict() == back.set_index("model")["rank"].to_dict()


def measure_purity(space):
    """The share of cells whose nearest neighbour has their label."""
    labels, rows = space.question.labels, space.neighbours.rows
    is_right = labels[space.neighbours.nearest[:, 0]] == labels[rows]
    figures = []
    for name, at in {"": rows >= 0, "NK cells": space.question.row_labels[rows] == "NK cells"}.items():
        influences = (is_right[at] - is_right[at].mean()) / at.sum()
        by_bucket = np.bincount(space.question.layout.buckets[rows[at]], influences, BUCKETS)
        figures.append(Figure.from_influences("purity", is_right[at].mean(), by_bucket, name))
    return figures


def test_a_figure_takes_one_function_and_one_line(cells, own_cache, monkeypatch):
    monkeypatch.setitem(FIGURES, "purity", FigureKind("purity", "{} of the cells sit by their type", measure_purity))
    ranking = cellclaims.rank(cells, embeddings=["none", "noise"], **ATLAS)
    best, noisy = ranking.table.itertuples()
    assert noisy.purity_high < best.purity_low < best.purity < best.purity_high
    assert "Purity" in said(ranking)
    assert ranking.by_label["purity"].count() == 2

    comparison = cellclaims.compare(cells, old="none", new="noise", **ATLAS).table.query("figure == 'purity'")
    assert (comparison["verdict"].iloc[0], comparison["new"].iloc[0]) == ("worse", pytest.approx(noisy.purity))
    assert cellclaims.Monitor(cells, **ATLAS)(cells.obsm["noise"])["purity"] == pytest.approx(noisy.purity)

    evidence = cellclaims.Evidence(cells, embedding="noise", **ATLAS)
    assert evidence.figure("purity").value == pytest.approx(noisy.purity)
    record = cellclaims.diagnose(cells, embedding="none", **ATLAS).record().to_json()
    gate = Gate(Findings.model_validate(json.loads(record)), evidence.study)
    _, changes = gate.check_model(evidence.answer().final, [], True)
    assert any(str(change).startswith("The purity is worse") for change in changes)


def test_dropping_an_integration_is_worse_where_rank_prefers_it(shared):
    kits = anndata.read_h5ad(shared / "data/pbmc_three_kits.h5ad")
    kits.obs["donor"] = np.arange(len(kits)) % 2  # made up: each is in all three kits
    keys = {"label": "cell_type", "batch": "batch"}
    assert cellclaims.rank(kits, embeddings=["X_pca", "X_harmony"], **keys).table["model"][0] == "X_harmony"
    assert cellclaims.compare(kits, old="X_harmony", new="X_pca", **keys).verdict == "worse"
    assert cellclaims.compare(kits, old="X_pca", new="X_harmony", **keys).verdict == "better"
