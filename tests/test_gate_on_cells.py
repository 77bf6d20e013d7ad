"""The gate says "passes" only of a model that it measured, on the accepted cells. The cells are simulated."""

import json
import re
import shutil

import numpy as np
import pytest
from simulated import WORLDS, simulate

from cellclaims import Evidence
from cellclaims.measure.provenance.identity import identify_cells
from cellclaims.study.loading import SHIPPED
from helpers import OWN_HEAD, ROOT, edited

ONE_CLAIM = ("-m", "loss_in_representation")


def fewer(data):
    return data[:450].copy()


def relabelled(data):
    data.obs.loc[data.obs_names[:30], "label"] = "A"
    return data


def remeasured(data):
    data.obsm["adt"] = data.obsm["adt"] + 1
    return data


def saved_otherwise(data):
    data.obs["donor"] = data.obs["donor"].astype(str).replace({"d1": "zz"})
    data.obsm["adt"] = data.obsm["adt"].iloc[:, ::-1]
    return data[np.random.default_rng(0).permutation(len(data))].copy()


def test_other_cells_are_another_question_and_the_same_ones_in_another_order_are_not(project, data):
    assert project.run(*ONE_CLAIM, "--claims-accept").ret == 0
    assert "cell0" not in project.text("accepted.json")
    for change, words in (
        (fewer, "other cells (450 now, and 600 when accepted)"),
        (relabelled, "the same cells have other labels"),
        (remeasured, "the same cells have other measurements"),
    ):
        project.write(change(data.copy()))
        result = project.run(*ONE_CLAIM)
        assert (result.ret, words in result.stdout.str(), "is worse" in result.stdout.str()) == (1, True, False)
    assert project.run(*ONE_CLAIM, "--claims-accept").ret == 2  # a part of the findings cannot join the rest
    project.write(saved_otherwise(data))
    project.run(*ONE_CLAIM).stdout.fnmatch_lines(["The gate passes."])


def test_the_shipped_cells_have_the_digests_that_were_accepted_for_them(tmp_path):
    """Users commit these digests, so a change in how they are made would fail every gate."""
    accepted = json.loads((ROOT / "reports/nk-t/accepted.json").read_text())["cells"]
    question, _ = (SHIPPED / "nk-t.toml").read_text().split("[model]")
    (tmp_path / "study.toml").write_text(question + '[model]\nkind = "pca"')
    shutil.copy(SHIPPED / "nk-t.h5ad", tmp_path)
    loaded = Evidence(tmp_path / "study.toml").loaded
    assert identify_cells(loaded.cells, loaded.question) == accepted


def test_any_claim_has_the_model_compared_and_a_part_of_it_is_not_said_to_pass(project):
    study, claim = edited((OWN_HEAD, "")), ("-m", "lookalike_specific and primary")
    project.write(simulate(WORLDS["no_loss"], 1500, 0), study)
    assert project.run(*claim, "--claims-accept").ret == 0
    part = project.run(*claim, "--protein", "P1")
    part.stdout.fnmatch_lines(["P2: the embedding is not compared*", "The gate finds no fault in what it compared*"])
    assert part.ret == 0
    project.write(simulate(WORLDS["no_loss"], 1500, 0, blur=1.5), study)
    project.run(*claim).stdout.fnmatch_lines(["P1: the embedding is worse*"])


@pytest.mark.parametrize("name", ["calibrated", "atlas"])
def test_what_0_4_0_accepted_still_gates_and_asks_to_be_accepted_again(name, project):
    shutil.copyfile(ROOT / f"tests/released/{name}-0.4.0.toml", project.path / "study.toml")
    project.reports.mkdir(parents=True)
    shutil.copyfile(ROOT / f"tests/released/{name}-0.4.0.json", project.reports / "accepted.json")
    result = project.run("-m", "no_loss", "--claims-check")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["accepted.json is from a release that did not record the cells*"])
    worse = simulate(WORLDS["loss_in_head"], 600, 0, blur=3)
    worse.obsm["X_z"] = worse.obsm["X_z"][:, [0, 1, 6, 7]]
    worse.write_h5ad(project.path / "cells.h5ad")
    project.run("-m", "no_loss").stdout.fnmatch_lines(["*is worse*", "The gate fails*"])


UNIT_TESTS = "def test_tokeniser():\n    assert 'a'.upper() == 'A'\n"


def test_a_run_without_claims_does_nothing_of_ours(project, data, workers):
    def run_unit_tests():
        result = project.run("-k", "tokeniser", *workers)
        assert (result.ret, project.text("report.md")) == (0, report)
        assert not re.search("gate|Claims:|Report:|cellclaims:", result.stdout.str().split("plugins:")[-1])

    project.pytester.makepyfile(test_unit=UNIT_TESTS)
    assert project.run(*ONE_CLAIM, "--claims-accept").ret == 0
    report = project.text("report.md")
    project.write(simulate(WORLDS["no_signal"], 600, 0))
    run_unit_tests()
    (project.path / "cells.h5ad").unlink()
    run_unit_tests()
    for selection in (["-k", "tokeniser or no_loss"], ["-k", "P1"], ["-k", "tokeniser", "--claims-check"]):
        result = project.run(*selection, *workers)
        assert (result.ret, result.stderr.str().count("There is no file")) == (4, 1)
    assert "The last run broke" in project.text("report.md")


def test_a_run_without_claims_can_be_neither_checked_nor_accepted(project):
    project.pytester.makepyfile(test_unit=UNIT_TESTS)
    assert project.run("-k", "tokeniser", "--claims-accept").ret == 2
    assert not (project.reports / "accepted.json").exists()
    assert project.run("-k", "tokeniser", "--claims-check").ret == 1


@pytest.mark.parametrize("fixtures", ["", "evidence"])
def test_must_hold_on_a_test_that_makes_no_claim_is_an_error(project, fixtures):
    project.pytester.makepyfile(test_mine=f"import pytest\n@pytest.mark.must_hold\ndef test_mine({fixtures}): pass")
    result = project.run("test_mine.py")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*marked must_hold, but makes no claim*"])
