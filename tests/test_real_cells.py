"""Real cells, read by the pretrained all-MiniLM-L6-v2."""

import anndata
import numpy as np
import pytest

from cellclaims import Evidence
from cellclaims.evidence.readouts.names import Readout
from cellclaims.study.errors import ClaimError
from cellclaims.study.loading import SHIPPED
from helpers import ROOT


def assert_head_is_as_good_as_ridge(evidence):
    head, ridge = (
        evidence.resampling.plan_cell_scores(own).result.pearson
        for own in (Readout("head"), Readout("linear", depth="z"))
    )
    assert (ridge > 0.5).all()
    assert (head > ridge - 0.04).all()


def test_on_the_example_the_head_is_fair_and_too_few_cells_are_left_for_token_probes(tmp_path):
    (tmp_path / "study.toml").write_text((SHIPPED / "example-nk.toml").read_text() + '[tokens]\nmarkers = ["NKG7"]')
    evidence = Evidence(tmp_path / "study.toml", data={"path": SHIPPED / "example.h5ad"})
    assert_head_is_as_good_as_ridge(evidence)
    gain = evidence.compare("linear_on_tokens", "linear_on_gene_mean", "6", "cd335", "all").is_better()
    assert (gain.verdict, "50 cells of each group" in gain.reason) == ("not_evaluable", True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_a_part_of_pbmc10k_the_head_is_fair_and_token_probes_run(shared, tmp_path):
    anndata.read_h5ad(shared / "data/pbmc10k.h5ad")[::4].copy().write_h5ad(tmp_path / "cells.h5ad")
    (tmp_path / "study.toml").write_text(
        (ROOT / "benchmarks/pbmc10k.toml")
        .read_text()
        .replace("folds = 4", "folds = 2")
        .replace("[model]", '[model]\nprecision = "fp32"')
    )
    evidence = Evidence(tmp_path / "study.toml", data={"path": tmp_path / "cells.h5ad"}, neighbours=3)
    assert_head_is_as_good_as_ridge(evidence)
    chosen, pairs = evidence.fitting.tokens.choose_cells(), evidence.fold_pairs.get_rows(evidence.selections["all"])
    trained = chosen.rows[np.r_[chosen.task.fold.train, chosen.task.fold.validation]]
    assert set(chosen.task.rows) == set(pairs.ravel())
    assert not set(trained) & set(pairs.ravel())
    assert np.mean(evidence.loaded.question.groups[trained]) == 0.5
    gene_mean = evidence.fitting.tokens.get_summary("gene_mean", "3")
    np.testing.assert_allclose(gene_mean, evidence.embedding("3")[chosen.rows], atol=1e-5)
    assert evidence.skill("linear_on_tokens", "6", "CD16", "all").low > 0
    with pytest.raises(ClaimError, match="only at the depths 'in', '3', '6', and not at 'z'"):
        evidence.skill("linear_on_tokens", "z", "CD16", "all")
