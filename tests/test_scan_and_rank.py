"""Scans and rankings, on simulated cells unless a test says that they are real."""

import re
import textwrap

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from simulated import WORLDS, simulate, simulate_atlas, write_study

import cellclaims
from cellclaims import Evidence
from cellclaims.cli import main
from cellclaims.probes.significance import compute_discovery_thresholds
from helpers import KEYS, confusion, said, total, with_model
from textbook import clr

ATLAS = {"label": "label", "embedding": "X_z", "predictions": "head", "scale": "clr"}
ASKED = {name: KEYS[name] for name in ("label", "donor", "groups", "proteins")}
ATLAS_STUDY = """name = "atlas"
data = { path = "cells.h5ad", label = "label" }
model = { kind = "precomputed", depths.z = "X_z" }
head = { predictions = "head", scale = "clr" }
"""


@pytest.mark.parametrize("part", ["head", "encoder"])
def test_a_scan_puts_a_planted_blind_spot_first(part):
    table = cellclaims.scan(simulate_atlas(1800, 0, blind=part), **ATLAS).table
    assert list(table)[:10] == [
        "first",
        "second",
        "protein",
        "pairs",
        "part",
        "value",
        "low",
        "high",
        "reading",
        "genes",
    ]
    assert table.loc[0, ["first", "second", "protein", "part", "reading"]].tolist() == ["A0", "B0", "P0", part, "loses"]
    assert set(table.query("reading == 'loses'")["first"]) == {"A0"}
    assert set(table["first"]) == {"A0", "A1", "A2"}


def test_a_scan_finds_nothing_where_nothing_is_lost():
    found = cellclaims.scan(simulate_atlas(1800, 0), **ATLAS)
    assert len(found.table) >= 6
    assert "loses" not in set(found.table["reading"])
    assert "None of" in repr(found)


def test_discoveries_are_benjamini_and_hochbergs():
    scores, freedoms = np.random.default_rng(0).normal(np.repeat([0, 3], 100)), np.full(200, 40)
    oracle = stats.false_discovery_control(stats.t.sf(scores, 40)) <= 0.025
    assert oracle.any()
    np.testing.assert_array_equal(scores >= compute_discovery_thresholds(scores, np.ones(200), freedoms), oracle)


def test_a_scans_intervals_are_as_wide_as_its_false_discovery_rate_asks():
    cells = simulate_atlas(1800, 0, blind="head")
    table = cellclaims.scan(cells, **ATLAS).table
    alone = cellclaims.scan(cells, **ATLAS, groups={"A": ["A0"], "B": ["B0"]}, proteins=["P0"]).table
    found, tests = (table["reading"] == "loses").sum(), len(table)
    assert (len(alone), alone["reading"].tolist().count("loses"), alone["value"][0]) == (
        2,
        1,
        pytest.approx(table["value"][0]),
    )
    widening = stats.norm.isf(0.025 * found / tests) / stats.norm.isf(0.025 / 2)
    assert widening > 1.1
    assert (table["high"] - table["low"])[0] / (alone["high"] - alone["low"])[0] == pytest.approx(widening, abs=0.03)


def test_a_scan_sets_aside_labels_whose_lookalikes_are_doublets(shared):
    cells = anndata.read_h5ad(shared / "data/pbmc10k.h5ad")
    groups = {"T": ["CD4+ T cells"], "monocyte": ["CD14+ monocytes"]}
    found = cellclaims.scan(cells, label="cell_type", groups=groups, model={"kind": "pca", "components": 32})
    assert "seem to be doublets: T and monocyte." in said(found)
    assert found.table.empty


def test_the_scans_lines_make_a_study_that_gates_its_finding(tmp_path, capsys):
    path = write_study(simulate_atlas(1800, 0, blind="head"), tmp_path, ATLAS_STUDY)
    assert main(["scan", str(path)]) == 0
    assert "worst blind spot is between A0 and B0" in capsys.readouterr().out
    folder = tmp_path / "reports/atlas"
    assert {file.name for file in folder.glob("[!.]*")} == {
        "scan.csv",
        "scan.md",
        "scan.html",
        "scan_heatmap.svg",
        "scan_worst.png",
        "scan_worst.svg",
        "scan_heatmap.png",
    }
    path.write_text(
        textwrap.dedent(re.search(r"(    proteins = .*\n.*\n)", (folder / "scan.md").read_text())[1]) + ATLAS_STUDY
    )
    share = Evidence(path).share("head", "P0", "all")
    assert share.value == pytest.approx(pd.read_csv(folder / "scan.csv")["value"][0], abs=1e-4)


def test_init_proposes_the_most_mixed_labels_and_inspect_counts_their_pairs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cells = simulate_atlas(1800, 0, blind="encoder")
    cells = cells[(np.arange(1800) % 3 > 0) | ~cells.obs["label"].isin(["A0", "B0"])]  # which are then the smallest
    cells.copy().write_h5ad("cells.h5ad")
    assert main(["init", "cells.h5ad"]) == 0
    study = Evidence("study.toml").study
    first, second = study.groups
    assert (first[1], study.proteins[0]) == (second[1], f"P{second[1]}")
    assert main(["inspect", "study.toml"]) == 0
    assert (
        f"Look-alike pairs: {len(cellclaims.diagnose('study.toml').budget_pairs['first']):,} in all"
        in capsys.readouterr().out
    )


@pytest.fixture
def checkpoints():
    """Three of one quality each, and a second run of the best."""
    cells = simulate(WORLDS["no_loss"], 1500, 0)
    for name, run, blur in (("step100", 0, 1.5), ("step200", 1, 0.7), ("step300", 2, 0.2), ("step400", 3, 0.2)):
        cells.obsm[name] = simulate(WORLDS["no_loss"], 1500, 0, run, blur).obsm["X_z"]
    return cells


def test_a_ranking_orders_models_and_ties_those_it_cannot_tell_apart(checkpoints, tmp_path):
    names = ["step200", "step400", "step100", "step300"]
    ranking = cellclaims.rank(checkpoints, embeddings=names, **ASKED)
    table = ranking.table
    assert list(table)[:11] == [
        "model",
        "rank",
        "skill",
        "low",
        "high",
        "gap",
        "gap_low",
        "gap_high",
        "mixing",
        "mixing_low",
        "mixing_high",
    ]
    assert (table["rank"].tolist(), table["model"].tolist()[2:]) == ([1, 1, 3, 4], ["step200", "step100"])
    np.testing.assert_allclose(table["gap"], table["skill"][0] - table["skill"])
    assert re.search(r"^Use step[34]00 \(level with step[34]00\)", " ".join(repr(ranking).split()))
    pd.testing.assert_frame_equal(cellclaims.rank(checkpoints, embeddings=names[::-1], **ASKED).table, table)
    ranking.write(tmp_path)
    assert (tmp_path / "ranking_curve.png").exists()
    assert (tmp_path / "ranking.html").read_text().count('class="bar"') == 4


def test_a_models_score_is_its_diagnosis_whatever_it_is_ranked_with(checkpoints):
    one = ASKED | {"proteins": ["P1"]}
    results = cellclaims.diagnose(checkpoints, embedding="step200", **one)
    kept, mixing = total(results, "kept"), confusion(results)
    for others in (["step100"], ["step300", "step400"]):
        row = (
            cellclaims.rank(checkpoints, embeddings=[*others, "step200"], **one).table.set_index("model").loc["step200"]
        )
        assert row[["skill", "mixing", "mixing_low"]].tolist() == pytest.approx(
            [kept.value, mixing.value, mixing.low], abs=1e-5
        )


def test_study_files_are_ranked_with_their_depths_and_heads_whatever_the_order_of_their_cells(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    good, poor = (simulate(WORLDS[world], 1500, 0) for world in ("loss_in_head", "loss_at_layer_2"))
    for name, cells in (("poor", poor[::-1].copy()), ("good", good)):
        write_study(
            cells,
            tmp_path / name,
            with_model('kind = "precomputed"\ndepths = { 1 = "X_1", z = "X_z" }').replace("simulated", name),
        )
    assert main(["rank", "poor/study.toml", "good/study.toml"]) == 0
    assert pd.read_csv("reports/ranking/ranking.csv")["model"].tolist() == ["good", "poor"]
    said = " ".join(capsys.readouterr().out.split())
    assert re.search(r"^Use good: .*good [^.]*loses [^.]* in its head.*poor .*is best read at layer 1", said)
    assert main(["rank", "poor/study.toml"]) == 2
    assert "The last run broke" in (tmp_path / "reports/ranking/ranking.md").read_text()


def test_a_rankings_gap_does_not_depend_on_the_other_models(checkpoints):
    def width(names):
        ranking = cellclaims.rank(checkpoints, embeddings=names, **ASKED)
        return ranking.table["gap_high"].iloc[-1] - ranking.table["gap_low"].iloc[-1]

    two = {"good": "step300", "poor": "step100"}
    assert width(two | {"b": "step300", "c": "step300"}) == pytest.approx(width(two))


def test_in_a_ranking_an_antibody_counts_by_how_much_it_varies(checkpoints):
    def skill(*proteins):
        return cellclaims.rank(checkpoints, embeddings=["step300", "step100"], **ASKED | {"proteins": proteins}).table[
            "skill"
        ][0]

    panel = pd.DataFrame(
        clr(checkpoints.obsm["adt"].to_numpy(float)), checkpoints.obs_names, list(checkpoints.obsm["adt"])
    )
    weights = panel.loc[checkpoints.obs["label"] != "C", ["P1", "other0"]].var()
    assert skill("P1") - skill("other0") > 0.5
    assert skill("P1", "other0") == pytest.approx(
        np.average([skill("P1"), skill("other0")], weights=weights), abs=0.005
    )


def test_without_groups_a_ranking_covers_all_cells_and_has_each_labels_skill():
    cells = simulate_atlas(1800, 0)
    cells.obsm["X_blind"] = simulate_atlas(1800, 0, blind="encoder").obsm["X_z"]
    ranking = cellclaims.rank(cells, label="label", embeddings=["X_blind", "X_z"])
    assert "how 1,800 cells vary in 12 antibodies" in repr(ranking)
    skills = ranking.by_label.pivot(index="label", columns="model", values="skill")
    assert skills.query("X_z - X_blind > 0.1").index.tolist() == ["A0", "B0"]


def test_a_scan_of_too_many_pairs_measures_those_that_lose_and_counts_the_rest(monkeypatch, own_cache):
    cells = simulate_atlas(1800, 0, blind="encoder")
    whole = cellclaims.scan(cells, **ATLAS)
    monkeypatch.setattr("cellclaims.measure.scan.label_pairs.count_affordable_pairs", lambda cells: 1)
    screened = cellclaims.scan(cells, **ATLAS)
    assert screened.table.iloc[0, :6].tolist() == whole.table.iloc[0, :6].tolist()
    assert re.search(r"Of [2-9] confused pairs, the 1 that look worst were measured", said(screened))


def test_all_three_calls_run_on_dask_from_cells_in_memory(own_cache, computed):
    distributed = pytest.importorskip("distributed")
    cells, asked = simulate_atlas(900, 0, blind="head"), {"groups": {"A": ["A0"], "B": ["B0"]}, "proteins": ["P0"]}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        on = {"scheduler": cluster.scheduler_address}
        assert cellclaims.diagnose(cells, **ATLAS, **asked, **on).diagnoses[0].diagnosis == "head"
        assert cellclaims.scan(cells, **ATLAS, **on).table["protein"][0] == "P0"
        assert len(cellclaims.rank(cells, label="label", embeddings={"a": "X_z", "b": "X_z"}, **asked, **on).table) == 2
    assert not {"Measuring the model", "Decoding the RNA"} & set(computed)


SLOW_MODEL = """
import time

class load:
    def __init__(*given): ...
    def embed(self, counts):
        time.sleep(counts.shape[0] / 150)
        return {"z": counts.toarray()}
"""


def test_a_long_step_shows_a_bar(data, tmp_path, own_cache, capsys):
    (tmp_path / "model.py").write_text(SLOW_MODEL)
    cellclaims.diagnose(data, **ASKED, model={"kind": "python", "path": tmp_path / "model.py"}, progress=True)
    assert re.search(r"Embedding: .*\d/5", capsys.readouterr().err)


@pytest.mark.parametrize("place", ["obs", "obsm"])
def test_targets_need_not_be_proteins(place, data):
    is_first = (data.obs["label"] == "A").to_numpy()
    logs = np.log1p(1e4 * data.X.toarray() / data.X.toarray().sum(1, keepdims=True))
    table = pd.DataFrame(
        {"score": logs @ (logs[is_first].mean(0) - logs.mean(0)), "dose": np.log(data.obsm.pop("adt")["P1"])}
    )
    table["responds"] = is_first ^ (np.random.default_rng(1).random(600) < 0.1)
    if place == "obs":
        data.obs = data.obs.join(table.assign(responds=np.where(table["responds"], "yes", "no")))
    else:
        data.obsm["measures"] = table
    del data.obsm["head"]
    results = cellclaims.diagnose(data, **ASKED | {"proteins": list(table)}, embedding="X_z")
    assert results.setup.choices["Cells"] == "600 of 600"
    assert (results.budget.query("part == 'kept'")["low"] > 0.3).tolist() == [True] * 3
    assert ["computed from the same RNA" in case.detail for case in results.diagnoses] == [True, False, False]


def test_a_text_column_is_no_target(data):
    with pytest.raises(cellclaims.StudyError, match="target 'site' is 'test'"):
        cellclaims.diagnose(data, **ASKED | {"proteins": ["site"]}, embedding="X_z")
