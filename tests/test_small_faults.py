"""Faults that move no figure of a clean study, but would mislead or hurt whoever meets them."""

import sys

import numpy as np
import pytest
from real_cells import rna_components

import cellclaims
from cellclaims import rank
from cellclaims.cli import main
from cellclaims.measure.figures import join_gene_names, split_gene_names
from helpers import KEYS, edited, with_model

ASKED = {key: KEYS[key] for key in ("label", "groups", "proteins")}
WITH_STATE = """
import time

import config


class load:
    def __init__(*given): ...

    def embed(self, counts):
        self.hooked = counts.log1p().toarray()[:, : config.WIDTH]
        time.sleep(0.02)
        return {"z": self.hooked}
"""


def test_a_users_model_runs_alone_and_leaves_no_module_behind(data, tmp_path, own_cache):
    (tmp_path / "model.py").write_text(WITH_STATE)
    (tmp_path / "config.py").write_text("WIDTH = 12")
    evidence = cellclaims.Evidence(data, **ASKED, model={"kind": "python", "path": tmp_path / "model.py"})
    np.testing.assert_allclose(evidence.embedding("z"), data.X.log1p().toarray()[:, :12], rtol=1e-5)
    assert str(tmp_path) not in sys.path
    assert "config" not in sys.modules


def test_respelling_a_protein_passes_the_gate(project, data):
    for key in ("adt", "head"):
        data.obsm[key] = data.obsm[key].rename(columns={"P1": "CD4_TotalSeqB"})
    project.write(data, edited(('"P1"', '"CD4_TotalSeqB"')))
    assert project.run("-m", "no_loss", "--claims-accept").ret == 0
    project.write(data, edited(('"P1"', '"CD4"')))
    assert project.run("-m", "no_loss", "--claims-check").ret == 0


def test_a_killed_scan_leaves_no_report_that_looks_current(project, data):
    assert main(["scan", "study.toml"]) == 0
    (project.path / "model.py").write_text("raise KeyboardInterrupt")
    project.write(data, with_model('kind = "python"\npath = "model.py"'))
    assert main(["scan", "study.toml"]) == 130
    assert "has not finished" in project.text("scan.md")


@pytest.mark.parametrize(("names", "has_curve"), [(["ep5", "ep0", "PCA"], False), (["ep5", "ep0", "ep10"], True)])
def test_only_checkpoints_get_a_curve(pbmc, tmp_path, names, has_curve):
    models = {name: rna_components(pbmc, 2 + at) for at, name in enumerate(names)}
    cellclaims.rank(pbmc, embeddings=models, proteins=["CD3"]).write(tmp_path)
    assert (tmp_path / "ranking_curve.svg").exists() == has_curve


@pytest.mark.parametrize("genes", [["CD8A", "CD8B"], ["HLA DRA"], ["HLA DRA", "CD74"]])
def test_a_genes_name_may_have_spaces(genes):
    assert split_gene_names(join_gene_names(genes)) == genes


def test_a_score_below_zero_is_printed_as_it_is(data):
    data.obsm["X_noise"] = np.random.default_rng(0).normal(size=(len(data), 5))
    ranking = rank(data, embeddings=["X_z", "X_noise"], label="label")
    shown = 100 * ranking.table.set_index("model")["shown"]["X_noise"]
    assert shown < -1
    assert f"{shown:.0f}% (-" in repr(ranking)
    assert f"{shown:.1f} (-" in ranking.for_a_paper.to_string()
