"""Studies that would get a confident wrong answer, and honest ones that must not be stopped."""

import json
import re

import anndata
import numpy as np
import pandas as pd
import pytest
from simulated import STUDY, WORLDS, simulate, write_study
from sklearn.ensemble import ExtraTreesRegressor

from cellclaims import Evidence, StudyError, diagnose
from cellclaims.cli import main
from checkpoints import gene_id, write_bert, write_dictionaries
from helpers import KEYS, inspected, opened, with_model
from textbook import clr

IN_FOLDS = KEYS | {"split": {"folds": 4}, "embedding": "X_z"}
RNG = np.random.default_rng


def of_pbmc(pbmc, **keys):
    return diagnose(pbmc, **pbmc.uns["keys"] | {"embedding": "X_z"} | keys)


def with_head(pbmc, values, scale, **keys):
    panel = pbmc.obsm["protein_expression"]
    pbmc.obsm["given"] = pd.DataFrame(np.asarray(values), panel.index, panel.columns)
    return of_pbmc(pbmc, predictions="given", scale=scale, **keys)


def expected_counts(pbmc):
    """Counts whose CLR is about the out-of-fold head's."""
    counts = pbmc.obsm["protein_expression"].to_numpy(float)
    return np.expm1(pbmc.obsm["head"].to_numpy()) * np.exp(np.log1p(counts).mean())


@pytest.mark.parametrize("donor", ["donor", None], ids=["named", "found by its name"])
def test_a_donor_effect_is_never_blamed_on_the_head(donor):
    data = simulate(WORLDS["no_signal"], 1500, 0)  # z is given only who the donor is
    is_first = (data.obs["label"] == "A").to_numpy()
    data.obs["donor"] = np.where(RNG(1).random(1500) < np.where(is_first, 0.7, 0.3), "d1", "d2")
    data.obsm["X_z"][:, -2] = 0.5 * (data.obs["donor"] == "d1")
    assert [case.diagnosis for case in diagnose(data, **IN_FOLDS | {"donor": donor}).diagnoses] == [
        "representation"
    ] * 2


@pytest.mark.parametrize("order", ["shuffled", "sorted by length in each donor", "and the file by label"])
def test_an_array_in_another_order_stops(order, pbmc, tmp_path):
    pbmc.obs["donor"] = np.repeat(["d1", "d2"], [400, len(pbmc) - 400])
    if order == "and the file by label":
        pbmc = pbmc[np.lexsort((pbmc.obs["cell_type"], pbmc.obs["donor"]))].copy()
    rows = np.lexsort((np.diff(pbmc.X.indptr), pbmc.obs["donor"]))
    pbmc.obsm["X_z"][:, 0] += 20 * (pbmc.obs["donor"] == "d1")
    np.save(tmp_path / "right.npy", pbmc.obsm["X_z"])
    np.save(tmp_path / "wrong.npy", pbmc.obsm["X_z"][RNG(0).permutation(rows) if order == "shuffled" else rows])
    keys = pbmc.uns["keys"] | {"donor": "donor"}
    Evidence(pbmc, **keys, embedding=tmp_path / "right.npy")
    with pytest.raises(StudyError, match=r"says nothing of its cells.*model\.ids"):
        Evidence(pbmc, **keys, embedding=tmp_path / "wrong.npy")


def test_without_rna_the_antibodies_show_that_rows_are_out_of_order(pbmc):
    pbmc.X, pbmc.obsm["X_z"] = None, pbmc.obsm["X_z"][::-1]
    with pytest.raises(StudyError, match="another order"):
        of_pbmc(pbmc)


def test_a_model_that_sorts_its_cells_stops(data, tmp_path):
    embed = "def embed(self, counts): return {'z': counts.toarray()[counts.sum(1).argsort()]}"
    (tmp_path / "model.py").write_text(f"class load:\n def __init__(*given): pass\n {embed}")
    with pytest.raises(StudyError, match="rows in another order"):
        opened(data, tmp_path, with_model('kind = "python"\npath = "model.py"'))


def test_a_head_with_shuffled_rows_stops(pbmc):
    with pytest.raises(StudyError, match="Their rows are probably in another order"):
        with_head(pbmc, RNG(0).permutation(pbmc.obsm["head"]), "clr")


@pytest.mark.parametrize("kind", ["constant", "noise", "a tenth", "reversed"])
def test_a_poor_head_gets_its_diagnosis(kind, pbmc):
    head = pbmc.obsm["head"].to_numpy()
    kept = {"constant": 0, "noise": 0, "a tenth": 0.1, "reversed": -1}[kind]
    noise = RNG(0).normal(0, head.std(0), head.shape) if kind == "noise" else 0
    results = with_head(pbmc, head.mean(0) + kept * (head - head.mean(0)) + noise, "clr")
    assert [case.diagnosis for case in results.diagnoses] == ["head", "head"]


def test_in_a_wide_panel_of_few_cells_a_head_of_noise_is_still_told_from_a_shuffled_one():
    data, rng = simulate(WORLDS["no_loss"], 300, 0), RNG(0)
    expected = np.exp(2 + 0.15 * data.obsm["X_z"][:, :6] @ rng.normal(0, 1, (6, 100)))
    names = ["P1", "P2", *(f"other{number}" for number in range(98))]
    data.obsm["adt"] = pd.DataFrame(rng.poisson(expected), data.obs_names, names)
    head = clr(expected)
    data.obsm["head"] = rng.normal(head.mean(0), head.std(0), head.shape)
    Evidence(data, **IN_FOLDS)
    data.obsm["head"] = rng.permutation(head)
    with pytest.raises(StudyError, match="Their rows are probably in another order"):
        Evidence(data, **IN_FOLDS)


def test_log_counts_stop_against_normalised_values_of_a_like_spread(pbmc):
    logs, panel = np.log1p(expected_counts(pbmc)), pbmc.obsm["protein_expression"]
    pbmc.obsm["protein_expression"] = pd.DataFrame(clr(panel.to_numpy(float)), panel.index, panel.columns)
    with pytest.raises(StudyError, match=r"scales differ.*standard deviations off"):
        with_head(pbmc, logs, None, protein_scale="as_is")


@pytest.mark.parametrize("scale", ["log1p", "clr_across_cells"])
def test_a_head_on_another_scale_is_converted_or_told_its_scale(scale, pbmc):
    counts, measured = expected_counts(pbmc), pbmc.obsm["protein_expression"].to_numpy(float)
    values = np.log1p(counts / (np.exp(np.log1p(measured).mean(0)) if scale == "clr_across_cells" else 1))
    for wrong in ("clr", "counts"):
        with pytest.raises(StudyError, match=f'Set scale = "{scale}"'):
            with_head(pbmc, values, wrong)
    converted, direct = with_head(pbmc, values, scale).overall, with_head(pbmc, counts, "counts").overall
    np.testing.assert_allclose(converted["value"], direct["value"], atol=1e-3)


@pytest.mark.parametrize(
    ("convert", "message"),
    [(lambda head: (head - head.mean()) / head.std(), "z-scores"), (lambda head: head / 10, r"0\.(1|099) times")],
)
def test_a_scale_with_no_way_back_is_named(convert, message, pbmc):
    with pytest.raises(StudyError, match=f"scales differ.*({message})"):
        with_head(pbmc, convert(pbmc.obsm["head"]), "clr")


def test_a_head_that_was_trained_on_the_test_cells_stops(pbmc):
    values = clr(pbmc.obsm["protein_expression"].to_numpy(float))
    remembered = ExtraTreesRegressor(3, random_state=0).fit(pbmc.obsm["X_z"], values).predict(pbmc.obsm["X_z"])
    with pytest.raises(StudyError, match="has seen these cells' antibodies"):
        with_head(pbmc, remembered, "clr")


@pytest.mark.parametrize("convert", [np.asarray, np.log1p, clr])
def test_the_measured_proteins_as_the_embedding_stop(convert, pbmc):
    pbmc.obsm["X_z"] = np.c_[convert(pbmc.obsm["protein_expression"].to_numpy(float)), pbmc.obsm["X_z"]]
    with pytest.raises(StudyError, match="made from the antibodies"):
        of_pbmc(pbmc)


def test_an_embedding_that_was_given_the_proteins_is_doubted_in_the_headline_and_by_compare(pbmc, tmp_path, capsys):
    assert "But" not in of_pbmc(pbmc).diagnoses[0].detail
    values = clr(pbmc.obsm["protein_expression"].to_numpy(float))
    pbmc.obsm["X_joint"] = np.c_[pbmc.obsm["X_z"], values + RNG(0).normal(0, 0.2, values.shape)]
    assert "or it was given the proteins" in of_pbmc(pbmc, embedding="X_joint").diagnoses[0].detail
    groups = "".join(f"{name} = {json.dumps(labels)}\n" for name, labels in pbmc.uns.pop("keys")["groups"].items())
    pbmc.write_h5ad(tmp_path / "cells.h5ad")
    for key in ("X_z", "X_joint"):
        (tmp_path / f"{key}.toml").write_text(
            'name = "s"\nproteins = ["CD56"]\ndata = { path = "cells.h5ad", label = "cell_type" }\nsplit.folds = 2\n'
            f'probes.seeds = 2\nmodel = {{ kind = "precomputed", depths.z = "{key}" }}\n[groups]\n{groups}'
        )
    assert main(["compare", str(tmp_path / "X_z.toml"), str(tmp_path / "X_joint.toml")]) == 0
    assert re.search("NEW, CD56: .* given the proteins", " ".join(capsys.readouterr().out.split()))


@pytest.mark.parametrize("convert", [lambda values: values + 100, lambda values: 7 * (values - 0.9), lambda v: v - 5])
def test_shifting_or_rescaling_values_and_predictions_together_changes_nothing(convert, data):
    data.obsm["adt"] = pd.DataFrame(clr(data.obsm["adt"].to_numpy(float)), data.obs_names, list(data.obsm["adt"]))
    keys, found = IN_FOLDS | {"protein_scale": "as_is", "scale": None}, []
    for _ in range(2):
        evidence = Evidence(data, **keys)
        skills = [evidence.skill(name, "z", "P1", "all") for name in ("head", "linear")]
        shares = [evidence.share(part, "P1", "all") for part in ("kept", "head")]
        found.append([(estimate.value, estimate.low) for estimate in skills + shares])
        data.obsm["adt"], data.obsm["head"] = convert(data.obsm["adt"]), convert(data.obsm["head"])
    np.testing.assert_allclose(*found, atol=1e-3)


def test_doublets_are_named_in_place_of_the_model_and_can_be_left_out(shared):
    cells = anndata.read_h5ad(shared / "data/pbmc10k.h5ad")
    logs = np.log1p(1e4 * cells.X.toarray() / cells.X.toarray().sum(1, keepdims=True))
    cells.obsm["X_z"] = (logs - logs.mean(0)) @ np.linalg.eigh(np.cov(logs.T))[1][:, -32:]
    groups = {"T": ["CD4+ T cells"], "monocyte": ["CD14+ monocytes"]}
    keys = {"label": "cell_type", "groups": groups, "proteins": ["CD4"], "embedding": "X_z"}
    results = diagnose(cells, **keys)
    assert (len(results.budget), "like a doublet" in " ".join(repr(results).split())) == (0, True)
    assert "like a doublet" in Evidence(cells, **keys).skill("linear", "z", "CD4", "all").problem
    cells.obs["doublet"] = cells.obs_names.isin(results.budget_pairs["first"])
    without = diagnose(cells, **keys, exclude={"doublet": True})
    assert not set(without.budget_pairs["first"] + without.budget_pairs["second"]) & set(results.budget_pairs["first"])
    assert without.setup.question != results.setup.question


def test_compare_sees_a_worse_head_and_stops_at_a_shuffled_one(tmp_path, capsys):
    for name, world in (("old", "no_loss"), ("worse", "loss_in_head"), ("shuffled", "no_loss")):
        data = simulate(WORLDS[world], 600, 0)
        data.obsm["X_z"] = simulate(WORLDS["no_loss"], 600, 0).obsm["X_z"]
        if name == "shuffled":
            data.obsm["head"][:] = RNG(0).permutation(data.obsm["head"])
        write_study(data, tmp_path / name)
    old, worse, shuffled = (str(tmp_path / name / "study.toml") for name in ("old", "worse", "shuffled"))
    assert main(["compare", old, worse]) == 1
    assert re.search(
        r"P1 in the embedding .* [-+]0\.0 .* not worse *\n(?:.*\n)*.*P1 in the head .*\) +worse",
        capsys.readouterr().out,
    )
    assert main(["compare", old, shuffled]) == 2


@pytest.mark.parametrize(("world", "word"), [("no_signal", "worse than"), ("no_loss", "better than")])
def test_the_report_says_whether_z_is_worse_or_better_than_the_rna(world, word, project):
    project.write(simulate(WORLDS[world], 600, 0))
    project.run("-m", "beats_baseline and primary")
    assert f"is {word} one on the RNA's principal components for P1, P2" in project.text("report.md")


def test_intervals_stay_within_what_is_possible(tmp_path):
    study = f"{STUDY}[thresholds]\nmin_cells = 2"
    evidence = opened(simulate(WORLDS["hubs"], 600, 0), tmp_path, study)  # four cells on one side, so all is unsure
    table = evidence.measurements().groupby("metric")
    assert table["low"].min()[["gap_ratio", "specificity_quotient"]].tolist() == [0, 0]
    assert table["high"].max()["skill"] == 1


def test_inflating_random_pairs_is_no_sign_that_lookalikes_are_special():
    from types import SimpleNamespace

    from cellclaims.claims.test_lookalike_specific import calibrated
    from cellclaims.judge.conditions import Estimate

    def verdict(ratio):
        quotient, gaps = (
            Estimate("q", *(ratio / 3.7 + step for step in (0, -0.1, 0.1))),
            Estimate("r", ratio, ratio - 0.1, ratio + 0.1),
        )
        return calibrated(SimpleNamespace(specificity=lambda *_: quotient, gap_ratio=lambda *_: gaps)).verdict

    assert [verdict(ratio) for ratio in (0.5, 1.0, 1.5)] == ["supported", "inconclusive", "refuted"]


def test_a_clone_of_geneformer_runs_the_size_that_is_asked_for(data, tmp_path):
    (clone := tmp_path / "clone").mkdir()
    (clone / "config.json").write_text(json.dumps({"num_hidden_layers": 18, "hidden_size": 1152}))
    (clone / "model.safetensors").touch()  # which cannot be loaded
    write_bert(clone / "Geneformer-V1-10M", {"vocab_size": 40}, num_hidden_layers=6, hidden_size=256)
    data.var["gene_ids"] = ids = list(map(gene_id, range(40)))
    write_dictionaries(tmp_path, "gc30M", {gene: at for at, gene in enumerate(ids)}, dict.fromkeys(ids, 1.0), {})
    keys = 'kind = "geneformer"\npath = "clone"\ndictionaries = "."\nprecision = "fp32"'
    lines = inspected(data, tmp_path, with_model(f'{keys}\nsize = "V1-10M"'))
    assert "Weights Geneformer, V1-10M" in lines
    assert any(line.endswith("depths in, 1, 2, 3, 4, 5, 6, z") for line in lines)
    with pytest.raises(StudyError, match="holds V2-316M and no folder Geneformer-V2-104M"):
        opened(data, tmp_path, with_model(f'{keys}\nsize = "V2-104M"'))


def test_normalised_antibodies_under_any_key_are_guarded_as_antibodies(pbmc):
    panel = pbmc.obsm["protein_expression"]
    pbmc.obsm["normalised"] = pd.DataFrame(clr(panel.to_numpy(float)), panel.index, panel.columns)
    with pytest.raises(StudyError, match="has seen these cells' antibodies"):
        with_head(pbmc, pbmc.obsm["normalised"], None, proteins_key="normalised", protein_scale="as_is")
