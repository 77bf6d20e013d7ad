"""Simulated worlds with a known answer, through the whole pipeline."""

import re

import numpy as np
import pandas as pd
import pytest
from simulated import STUDY, WORLDS, simulate, write_study
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge

from cellclaims import Evidence, StudyError, compare, diagnose
from helpers import KEYS, OWN_HEAD, asked, edited, opened, with_model


def diagnosed(evidence):
    found = diagnose(evidence.study).diagnoses
    assert len(found) == len(evidence.proteins)
    return found


@pytest.mark.parametrize("name", WORLDS)
def test_a_large_world_gets_its_diagnosis(name, tmp_path):
    found = diagnosed(opened(simulate(WORLDS[name], 1500, 0), tmp_path))
    assert {case.diagnosis for case in found} <= set(WORLDS[name].right)


@pytest.mark.parametrize("name", WORLDS)
@pytest.mark.parametrize("cells", [120, 300])
def test_a_small_world_never_gets_a_wrong_one(name, cells, tmp_path):
    found = diagnosed(opened(simulate(WORLDS[name], cells, 1), tmp_path))
    assert {own.diagnosis for own in found} <= {*WORLDS[name].right, "undecided", "not_evaluable"}
    if cells == 300 and name in ("loss_in_head", "loss_at_layer_2", "reversed_head"):  # whose losses are large
        assert {own.diagnosis for own in found} <= set(WORLDS[name].right)


@pytest.mark.parametrize(("name", "places"), [("loss_at_layer_2", ["between layer 1 and layer 2"]), ("no_signal", [])])
def test_a_loss_in_the_representation_is_located_only_where_that_is_shown(name, places, tmp_path):
    found = diagnosed(opened(simulate(WORLDS[name], 1500, 0), tmp_path))
    for case in found:
        assert case.diagnosis == "representation"
        assert re.findall(r"between layer . and layer .|tokenising", case.detail) == places


class Noise(BaseEstimator):
    def fit(self, features, target):
        return self

    def predict(self, features):
        return np.random.default_rng(0).random(len(features))


class Reversed(Ridge):
    def predict(self, features):
        return 1.3 - super().predict(features)


@pytest.mark.parametrize("readout", [Noise(), Reversed()])
def test_a_wide_but_wrong_readout_wins_only_under_published(readout, data, tmp_path):
    evidence = opened(data, tmp_path)
    verdicts = [
        own.compare(readout, "head", "z", "P1", "all").is_better().verdict
        for own in (evidence, Evidence(evidence.study, method="published"))
    ]
    assert verdicts == ["refuted", "supported"]


def test_an_effect_in_one_donor_is_traced_to_that_donor(tmp_path):
    evidence = opened(simulate(WORLDS["one_donor"], 1500, 0), tmp_path)
    results = diagnose(evidence.study)
    assert [budget.changed_diagnoses["donor d1"] for budget in results.budgets] == ["no_loss"] * 2
    assert "Without the cells of donor d1, for P1 little is lost; for P2 little is lost." in results.cautions
    table = (
        evidence.measurements().query("metric == 'gap_ratio_in_donor' and readout == 'head'").groupby("versus")["value"]
    )
    assert table.max()["d1"] < 0.2 < 0.8 < table.min()[["d2", "d3"]].min()


def test_groups_that_do_not_differ_in_a_protein_are_not_evaluable(data, tmp_path):
    # Without CLR, through which every antibody takes on the groups' difference.
    study = edited(('"P2"', '"other1"'), (OWN_HEAD, ""), ("[groups]", 'protein_scale = "as_is"\n[groups]'))
    gain = opened(data, tmp_path, study).compare("linear", "shuffled", "z", "other1", "all")
    assert "not shown to differ" in gain.is_better().reason


def test_our_head_is_a_fair_opponent_and_one_that_did_not_learn_gives_no_verdict(data, tmp_path):
    assert opened(data, tmp_path, edited((OWN_HEAD, ""))).gap_ratio("head", "z", "P1", "all").low > 0.7
    data.obsm["X_z"] /= 1000  # too faint for a head that does not standardise
    study = edited((OWN_HEAD, '[head]\nrecipe = "source"'), ('"P1", "P2"', '"P2"'))
    assert "did not learn" in opened(data, tmp_path, study).gap_ratio("head", "z", "P2", "all").problem


def test_an_ablation_finds_the_planted_cause(tmp_path):
    """The signal is in faint columns of z, which the source's head does not standardise."""
    study = edited(
        (OWN_HEAD, '[head]\nrecipe = "source"\nablations = true\n[probes]\nseeds = 2'), ('"P1", "P2"', '"P1"')
    )
    data = simulate(WORLDS["loss_in_head"], 1000, 0)
    data.obsm["X_z"][:, -2:] /= 10
    found = asked(opened(data, tmp_path, study), "head_change_recovers")
    assert len(found) == 4
    assert [finding.variant for finding in found if finding.verdict == "supported"] == ["head_standardised"]


def test_controls_and_pairs_from_another_embedding(data, tmp_path):
    evidence = opened(data, tmp_path)
    skill = {name: evidence.skill(name, "z", "P1", "all") for name in ("shuffled", "group_mean", "linear_on_pca")}
    assert skill["shuffled"].value < 0.1 < 0.5 < skill["linear_on_pca"].low
    assert skill["group_mean"].low > 0.8
    lists = [
        opened(data, tmp_path, f'{STUDY}[pairs]\nembedding = "{name}"').pairs() for name in ("z", "pca", "in", "X_in")
    ]
    cells = [list(zip(own["first"], own["second"], strict=True)) for own in lists]
    assert cells[0] != cells[1] != cells[2] == cells[3]


def model(folder, number, blur=0.2, seed=0, study=STUDY, order=slice(None)):
    return write_study(simulate(WORLDS["no_loss"], 1500, seed, number, blur)[order].copy(), folder, study)


@pytest.mark.parametrize(
    ("old_blur", "new_blur", "verdicts"),
    [(0.2, 0.2, {"not worse"}), (0.2, 0.8, {"worse"}), (0.8, 0.2, {"better"})],
)
def test_comparing_models(old_blur, new_blur, verdicts, tmp_path):
    reseeded = f"seed = 7\n{STUDY}"
    studies = (
        model(tmp_path / "a", 0, old_blur),
        model(tmp_path / "b", 1, new_blur, study=reseeded, order=slice(None, None, -1)),
    )
    assert set(compare(*studies).table.query("figure == 'embedding'")["verdict"]) == verdicts


def test_a_model_is_not_worse_than_itself(tmp_path):
    table = compare(model(tmp_path, 0), model(tmp_path, 0)).table
    assert [(own.verdict, own.change) for own in table.itertuples()] == [("not worse", 0)] * 5


@pytest.mark.parametrize("what", ["cells", "measurements", "split", "splits"])
def test_other_cells_measurements_or_splits_are_not_comparable(what, data, tmp_path):
    other = data[1:].copy() if what == "cells" else data.copy()
    other.obsm["adt"]["P1"] += 5 * (what == "measurements")
    if what == "splits":
        other.obs["site"] = other.obs["site"].to_numpy()[::-1]
    study = edited(('["test"]', '["train"]')) if what == "split" else STUDY
    studies = write_study(data, tmp_path / "a"), write_study(other, tmp_path / "b", study)
    with pytest.raises(StudyError, match=f"not comparable: they differ in their {what}\\."):
        compare(*studies)


def test_compare_takes_two_embeddings_or_two_study_files(tmp_path):
    cells = simulate(WORLDS["no_loss"], 1500, 0)
    cells.obsm["X_blurred"] = simulate(WORLDS["no_loss"], 1500, 0, 1, 0.8).obsm["X_z"]
    asked = {name: KEYS[name] for name in ("label", "donor", "groups", "proteins", "split")}
    found = compare(cells, old="X_z", new="X_blurred", **asked)
    assert (found.verdict, found.table["figure"].tolist()) == ("worse", ["embedding", "embedding", "mixing"])
    files = (
        write_study(
            cells,
            tmp_path / key,
            with_model(f'kind = "precomputed"\ndepths.z = "{key}"', edited()).replace(OWN_HEAD, ""),
        )
        for key in ("X_z", "X_blurred")
    )
    pd.testing.assert_frame_equal(compare(*files).table, found.table)
    with pytest.raises(StudyError, match="two study files, or cells with two embeddings"):
        compare(cells, old="X_z", **asked)
