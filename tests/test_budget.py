"""The loss budget through the whole pipeline, on simulated cells and on real ones."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from simulated import WORLDS, World, simulate
from sklearn.metrics import r2_score

from cellclaims import Evidence, diagnose
from cellclaims.judge.shares import Budget, Decomposition, estimate_cells_needed
from cellclaims.measure.figures import Figure, Figures
from helpers import KEYS, OWN_HEAD, asked, edited, opened, total, whole_report
from textbook import clr

IN_FOLDS = KEYS | {"split": {"folds": 4}}


def shares(results, protein="P1"):
    return results.budget.query("protein == @protein and depth == ''").set_index("part")


def totals(results, protein="P1"):
    return results.overall.query("protein == @protein and step == ''").set_index("part")


def recorded(results):
    """The first protein's budget, as findings.json has it."""
    return json.loads(results.record().to_json())["budgets"][0]


def recorded_share(results, part):
    return next(share for share in recorded(results)["overall"] if share["part"] == part)


def steps(results):
    return results.budget.query("protein == 'P1' and depth != ''").set_index("depth")


@pytest.mark.parametrize("split", [KEYS["split"], {"folds": 4}, {"leave_out": "donor"}], ids=str)
def test_the_shares_add_up_and_the_encoders_is_found_at_its_layer(split):
    results = diagnose(simulate(WORLDS["loss_at_layer_2"], 1500, 0), **KEYS | {"split": split})
    assert list(results.budget) == ["pair_set", "protein", "part", "depth", "value", "low", "high", "reading"]
    assert list(shares(results).index) == ["kept", "head", "encoder", "unread", "noise"]
    assert list(results.overall) == ["pair_set", "protein", "part", "step", "value", "low", "high", "reading"]
    assert [table(results)["value"].sum() for table in (shares, totals)] == pytest.approx([1, 1])
    by_step = results.overall.query("protein == 'P1' and step != ''").groupby("part")["value"].sum()
    assert by_step.to_dict() == pytest.approx(totals(results)["value"][["encoder", "head"]].to_dict())
    assert results.mixing["depth"].tolist() == ["RNA", "in", "1", "2", "z"]
    assert steps(results)["value"].sum() == pytest.approx(shares(results)["value"]["encoder"])
    assert steps(results).query("reading == 'loses'").index.tolist() == ["2"]
    best = recorded(results)["best_depth"]
    assert (best["depth"] in ("in", "1"), best["earliest"], best["beats_z"]) == (True, "in", True)
    assert "mostly between layer 1 and layer 2" in results.diagnoses[0].detail


def test_a_small_loss_in_the_head_does_not_hide_one_in_the_encoder():
    data = simulate(World(("both",), "blind"), 1500, 0, blur=1.5)
    results = diagnose(data, **IN_FOLDS | {"embedding": "X_z"})
    assert [case.diagnosis for case in results.diagnoses] == ["both", "both"]


def test_without_a_head_rna_or_counts_those_parts_are_left_out(data):
    keys = {name: value for name, value in IN_FOLDS.items() if name not in ("predictions", "scale")}
    assert list(shares(diagnose(data, **keys)).index) == ["kept", "encoder", "unread", "noise"]
    data.X = None
    results = diagnose(data, **keys, protein_scale="as_is")
    assert list(shares(results).index) == ["kept", "encoder", "unread"]
    assert steps(results).index.tolist() == ["1", "2", "z"]
    assert "no RNA" in " ".join(results.cautions)
    assert list(shares(diagnose(data, **keys | {"embedding": "X_z"})).index) == ["kept", "unread", "noise"]


def test_a_difference_that_no_rna_holds_is_unread():
    data = simulate(WORLDS["no_signal"], 1500, 0)
    data.X = simulate(WORLDS["no_signal"], 1500, 1).X
    keys = IN_FOLDS | {"embedding": "X_z"}
    data.obsm["X_z"] = np.log1p(data.X.toarray())[:, :8]
    assert [case.diagnosis for case in diagnose(data, **keys).diagnoses] == ["unread", "unread"]


def test_neither_seed_nor_folds_nor_the_cells_order_moves_a_share(data):
    first = diagnose(data, **IN_FOLDS).budget
    shuffled = data[np.random.default_rng(0).permutation(len(data))].copy()
    pd.testing.assert_frame_equal(diagnose(shuffled, **KEYS | {"split": {"folds": 7}}, seed=3).budget, first)


def test_the_answer_needs_no_net_and_no_resample(data, own_cache, computed):
    diagnose(data, **IN_FOLDS)
    assert "Measuring the model" in computed
    assert not [label for label in computed if label.startswith(("Training", "Resampling", "Fitting"))]


def test_pairs_are_within_a_donor_for_the_budget_and_under_calibrated(data):
    results, donors = diagnose(data, **IN_FOLDS), data.obs["donor"]
    first, second = (donors[results.budget_pairs[side]].tolist() for side in ("first", "second"))
    assert first == second == results.budget_pairs["donor"] != []
    for method, crosses in (("calibrated", False), ("published", True)):
        pairs = Evidence(data, **IN_FOLDS, method=method).pairs()
        assert (pairs["first_donor"] != pairs["second_donor"]).any() == crosses


def test_intervals_allow_for_all_the_proteins():
    data = simulate(WORLDS["noise_head"], 600, 0)  # whose intervals are wider than the narrowest
    widths = [
        np.ptp(shares(diagnose(data, **IN_FOLDS | {"proteins": proteins})).loc["head", ["low", "high"]])
        for proteins in (["P1"], ["P1", "P2", "other0", "other1"])
    ]
    assert widths[1] / widths[0] == pytest.approx(2.73 / 2.24, abs=0.03)  # each is looked at twice


def test_a_steps_interval_allows_for_all_the_steps():
    results = diagnose(
        simulate(WORLDS["no_signal"], 600, 0),
        **IN_FOLDS
        | {
            "proteins": ["P1"],
            "embedding": {"in": "X_z", 1: "X_z", 2: "X_z", "z": "X_z"},
            "predictions": None,
            "scale": None,
        },
    )
    step, whole = steps(results).loc["in"], shares(results).loc["encoder"]  # which are all but the same figure
    assert (step["high"] - step["low"]) / (whole["high"] - whole["low"]) == pytest.approx(2.73 / 2.24, abs=0.05)


def test_groups_that_do_not_differ_in_a_protein_get_no_shares_on_lookalikes(data):
    keys = {name: value for name, value in IN_FOLDS.items() if name not in ("predictions", "scale")}
    results = diagnose(data, **keys | {"proteins": ["P1", "other1"]}, protein_scale="as_is")
    assert set(results.budget["protein"]) == {"P1"}
    assert "not shown to differ in measured other1" in whole_report(results)


@pytest.mark.parametrize(
    ("overall", "mixed", "diagnosis"),
    [
        ("little", "loses", "representation"),
        ("loses", "little", "representation"),
        ("little", "unsure", "undecided"),
        ("unsure", "little", "undecided"),
        ("little", "little", "no_loss"),
        ("little", None, "no_loss"),
    ],
)
def test_a_part_loses_if_either_budget_says_so_and_little_only_if_both_do(overall, mixed, diagnosis):
    def encoder(reading):
        return Decomposition(shares=Figures([Figure(name="share", part="encoder", reading=reading)] if reading else []))

    assert Budget(protein="P", pair_set="all", cells=encoder(overall), pairs=encoder(mixed)).diagnosis == diagnosis


def test_a_sample_column_that_repeats_the_label_is_named_as_the_cause(data):
    data.obs["donor"] = data.obs["label"]
    results = diagnose(data, **IN_FOLDS)
    assert (results.diagnoses[0].diagnosis, len(results.mixing)) == ("not_evaluable", 0)
    assert "repeats the label" in results.diagnoses[0].detail
    assert diagnose(data, **IN_FOLDS | {"donor": ""}).diagnoses[0].diagnosis == "head"


def test_six_donors_give_a_wider_interval_for_the_population():
    data = simulate(WORLDS["one_donor"], 1500, 0)
    assert recorded_share(diagnose(data, **IN_FOLDS), "head")["population"] is None
    data.obs["donor"] = data.obs["donor"].astype(str) + np.resize(["a", "b"], len(data))
    results = diagnose(data, **IN_FOLDS)
    head = recorded_share(results, "head")
    assert np.ptp(head["population"]) > 2 * (head["high"] - head["low"])
    assert "In donors like these" in whole_report(results)


def test_an_unsure_share_gives_its_bound_and_the_cells_that_would_settle_it(data):
    keys = IN_FOLDS | {"min_cells": 150}  # too many for the look-alikes, so that one budget decides
    head = total(diagnose(data, **keys), "head")
    results = diagnose(data, **keys, skill_margin=head.value - 0.005, little_loss=head.value + 0.005)
    cells_to_settle = recorded_share(results, "head")["cells_to_settle"]
    assert total(results, "head").reading == "unsure"
    assert cells_to_settle == pytest.approx(600 * ((head.high - head.value) / 0.005) ** 2, rel=0.1)
    assert f"up to {head.high:.0%}; deciding would take about {cells_to_settle:,} cells" in results.diagnoses[0].detail
    assert len(str(cells_to_settle).rstrip("0")) <= 2
    assert estimate_cells_needed(0.2, 0.1, 1234) == 5000


def test_the_mended_head_is_written_and_scores_what_the_report_says(data, tmp_path):
    (results := diagnose(data, **IN_FOLDS)).write(tmp_path)
    mended = pd.read_csv(tmp_path / "details/mended_head.csv", index_col="cell")
    donors = data.obs["donor"][mended.index]
    measured = pd.Series(clr(data.obsm["adt"].to_numpy(float))[:, 0], data.obs_names)[mended.index]
    within = [values - values.groupby(donors, observed=True).transform("mean") for values in (measured, mended["P1"])]
    mending = recorded(results)["mending"]
    assert set(data.obs["label"][mended.index]) == {"A", "B1", "B2"}
    assert mending["r_squared"] == pytest.approx(r2_score(*within), abs=2e-3)
    assert mending["r_squared"] > 0.9 > 0.4 > mending["r_squared_before"]
    assert f"R² of {mending['r_squared']:.2f}" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("name", ["loss_in_head", "loss_at_layer_2", "no_loss", "hubs"])
def test_a_claim_never_contradicts_the_headline(name, tmp_path):
    evidence = opened(simulate(WORLDS[name], 600, 0), tmp_path)
    results = diagnose(evidence.study)
    diagnoses = {one.protein: one.diagnosis for one in results.diagnoses}
    shares = [*results.overall.query("step == ''").itertuples(), *results.budget.query("depth == ''").itertuples()]
    for claim, part in (("loss_in_head", "head"), ("loss_in_representation", "encoder")):
        for finding in asked(evidence, claim):
            readings = {share.reading for share in shares if (share.protein, share.part) == (finding.protein, part)}
            expected = "supported" if "loses" in readings else "refuted" if readings == {"little"} else "inconclusive"
            expected = expected if readings else "not_evaluable"
            assert finding.verdict == expected or (finding.depth != "z" and finding.verdict != "supported")
    for finding in asked(evidence, "no_loss"):
        diagnosis = diagnoses[finding.protein]
        assert finding.verdict == {"no_loss": "supported", "undecided": "inconclusive"}.get(diagnosis, "refuted")


def test_a_readout_blames_no_part_that_the_headline_clears(data):
    evidence = Evidence(data, **KEYS)
    assert {finding.verdict for finding in asked(evidence, "mlp_beats_head", depth="z")} == {"supported"}
    evidence.overall = evidence.share = lambda *about: Evidence.overall(evidence, "noise", *about[1:])  # a tiny share
    assert {finding.verdict for finding in asked(evidence, "mlp_beats_head", depth="z")} == {"refuted"}


def test_a_claim_of_ones_own_can_ask_for_a_share(data, tmp_path):
    evidence = opened(data, tmp_path)
    kept, step = evidence.share("kept", "P1", "all"), evidence.share("encoder", "P1", "all", depth="1")
    results = diagnose(evidence.study)
    assert (kept.value, kept.low) == tuple(shares(results).loc["kept", ["value", "low"]])
    assert (step.value, step.high) == tuple(steps(results).loc["1", ["value", "high"]])
    scale, mixing = evidence.overall("head", "P1", "all", "scale"), evidence.mixing("all")
    assert scale.value == total(results, "head", "scale").value
    assert (mixing.value, mixing.high) == tuple(results.mixing.set_index("depth").loc["z", ["value", "high"]])
    assert kept.below(0.5).verdict == "supported"
    headless = opened(data, tmp_path, edited((OWN_HEAD, "")))
    assert "no predictions" in headless.share("head", "P1", "all").above(0).reason


def test_display_names_lose_vendor_and_clone_unless_that_confuses_two(data):
    names = ["cd56.2", "CD8a_TotalSeqB", "cd3.1", "cd3.2", "HLA_DR", "x"]
    for key in ("adt", "head"):
        data.obsm[key].columns = [*names, *data.obsm[key].columns[6:]]
    table = repr(diagnose(data, **IN_FOLDS | {"proteins": names}, display_names={"x": "TIGIT"}))
    assert re.findall(r"(?m)^(\S.*?)  +-?\d+% \(", table) == ["CD56", "CD8a", "cd3.1", "cd3.2", "HLA DR", "TIGIT"]


@pytest.mark.parametrize("planted", ["head", "encoder"])
def test_on_real_cells_a_planted_loss_is_named(planted, pbmc10k):
    keys = {"embedding": "X_z", "predictions": "head"}
    if planted == "head":
        pbmc10k.obsm["head"] = 0.4 * pbmc10k.obsm["head"] + 0.6 * pbmc10k.obsm["head"].mean()
    else:
        z, labels = pbmc10k.obsm["X_z"], pbmc10k.obs["cell_type"].to_numpy(str)
        axis = z[labels == "NK cells"].mean(0) - z[np.char.endswith(labels, "T cells")].mean(0)
        pbmc10k.obsm["X_z"], keys = z - np.outer(z @ axis, axis) / (axis @ axis), {"embedding": "X_z"}
    results = diagnose(pbmc10k, **pbmc10k.uns["keys"], **keys, **({"scale": "clr"} if planted == "head" else {}))
    assert shares(results, "CD56").query("reading == 'loses'").index.tolist() == [planted]
    assert not re.search(r"\w_\w", repr(results).replace("details/mended_head.csv", ""))
