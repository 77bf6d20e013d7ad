"""What users of scanpy, muon and scvi-tools leave in their files. Each gives the clean answer, or names its cause."""

import gzip
import re
import tomllib

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from simulated import WORLDS, simulate

from cellclaims import Evidence, StudyError, diagnose, rank, scan
from cellclaims.cli import main
from helpers import KEYS, choices_of, opened, said, whole_report, with_model
from textbook import clr, log_normalised

PANEL = "protein_expression"
IN_FOLDS = KEYS | {"split": {"folds": 4}, "embedding": "X_z"}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def asked(pbmc):
    pbmc.obs["sample"] = np.array(["s1", "s2", "s3"])[np.arange(len(pbmc)) * 3 // len(pbmc)]
    return pbmc.uns.pop("keys") | {"embedding": "X_z"}


def assert_alike(one, other):
    np.testing.assert_allclose(one.overall["value"], other.overall["value"], atol=1e-4)


def as_mudata(cells):
    rna = anndata.AnnData(cells.X, cells.obs, cells.var, obsm={"X_z": cells.obsm["X_z"]})
    return mudata.MuData({"rna": rna, "prot": anndata.AnnData(cells.obsm[PANEL].astype("f4"))})


@pytest.mark.parametrize("place", ["scvi_normalized", "decoded", "X"])
def test_a_models_output_is_never_the_rna(pbmc, asked, place):
    smooth = np.exp(pbmc.obsm["X_z"][:, :3] @ np.random.default_rng(0).normal(0, 0.2, (3, pbmc.n_vars))).astype("f4")
    pbmc.X, pbmc.obsm["X_z"] = csr_matrix(log_normalised(pbmc.X)), pbmc.obsm["X_z"][:, :3]
    clean = diagnose(pbmc, **asked)
    if place == "X":
        pbmc.raw, pbmc.X = pbmc.copy(), smooth
    else:
        pbmc.layers[place] = smooth
    assert_alike(diagnose(pbmc, **asked), clean)
    pbmc.raw, pbmc.X = None, smooth
    with pytest.raises(StudyError, match="no measurement"):
        diagnose(pbmc, **asked)


@pytest.mark.parametrize(("filler", "step"), [(0, 15), (0, 1000), (-1, 15), ("mean", 15)])
def test_rows_that_were_never_filled_stop(pbmc, asked, filler, step):
    pbmc.obsm["X_z"][::step] = pbmc.obsm["X_z"].mean(0) if filler == "mean" else filler
    with pytest.raises(StudyError, match=f"'X_z' is missing for {len(pbmc.obs_names[::step])} cells"):
        diagnose(pbmc, **asked)


def test_rows_of_zeros_or_codes_that_a_model_really_gives_pass(pbmc, asked):
    for honest in (np.maximum(pbmc.obsm["X_z"][:, :3], 0), np.sign(pbmc.obsm["X_z"][:, :5])):
        pbmc.obsm["X_own"] = honest
        Evidence(pbmc, **asked | {"embedding": "X_own"})


@pytest.mark.parametrize("key", ["X_z", "head"])
def test_two_samples_with_each_others_rows_stop(pbmc, asked, key):
    pbmc = pbmc[np.random.default_rng(0).permutation(len(pbmc))[:780]].copy()
    pbmc.obs["sample"] = np.repeat(["s1", "s2", "s3"], 260)
    keys = asked | {"predictions": "head", "scale": "clr"}
    Evidence(pbmc, **keys)
    pbmc.obsm[key][:] = np.asarray(pbmc.obsm[key])[np.r_[260:520, :260, 520:780]]
    with pytest.raises(StudyError, match="Within the donor or batch 's1', 's2'"):
        Evidence(pbmc, **keys)


def test_one_key_in_a_mudata_and_its_rna_stops_unless_they_agree_or_one_is_chosen(pbmc, asked):
    both = as_mudata(pbmc)
    both.obsm["X_z"] = pbmc.obsm["X_z"].copy()
    Evidence(both, **asked)
    both["rna"].obsm["X_z"] = pbmc.obsm["X_z"][:, :2].copy()
    with pytest.raises(StudyError, match='"rna:X_z", or ":X_z"'):
        Evidence(both, **asked)
    widths = [Evidence(both, **asked | {"embedding": key}).embedding("z").shape[1] for key in ("rna:X_z", ":X_z")]
    assert widths == [2, 32]


def test_a_layer_of_the_antibodies_is_chosen_by_a_key_and_never_guessed(pbmc, asked):
    both, as_is = as_mudata(pbmc), asked | {"protein_scale": "as_is"}
    counts = both["prot"].X.copy()
    both["prot"].layers["dsb"] = clr(counts)
    with pytest.raises(StudyError, match='proteins_layer = "layers/dsb"'):
        Evidence(both, **as_is)
    chosen = diagnose(both, **as_is, proteins_layer="dsb")
    both["prot"].X, both["prot"].layers = clr(counts), {"denoised": 0.93 * counts}
    assert_alike(chosen, diagnose(both, **as_is))
    for layers in ({"denoised": 0.93 * counts}, {"one": 0.93 * counts, "other": 0.81 * counts}):
        both["prot"].layers = layers
        with pytest.raises(StudyError, match="as_is") as stop:
            Evidence(both, **asked)
        assert "data.counts" not in str(stop.value)


def test_a_change_in_place_that_only_alters_a_type_is_noticed(data):
    data.obs["flag"] = np.arange(len(data)) < 50
    data.obs["label"] = data.obs["label"].astype(object).where(np.arange(len(data)) >= 50, 7.0)
    Evidence(data, **IN_FOLDS, exclude={"flag": True, "label": "7"})
    data.obs["label"] = data.obs["label"].where(data.obs["label"] != 7.0, "7.0")
    with pytest.raises(StudyError, match="names '7', which no cell has"):
        Evidence(data, **IN_FOLDS, exclude={"flag": True, "label": "7"})
    Evidence(data, **IN_FOLDS, exclude={"flag": True})
    data.obs["flag"] = data.obs["flag"].astype(int)
    with pytest.raises(StudyError, match="which no cell has"):
        Evidence(data, **IN_FOLDS, exclude={"flag": True})


@pytest.mark.parametrize(("is_joined", "is_warned"), [(True, False), (False, True)])
def test_a_join_that_loses_many_cells_is_told_whatever_else_is_excluded(data, is_joined, is_warned):
    data.obs["drop"] = np.arange(len(data)) % 3 == 0
    data.obsm["adt"].iloc[: 0 if is_joined else 250] = 0
    cautions = diagnose(data, **IN_FOLDS, exclude={"drop": True}).cautions
    assert any("Many cells are left out" in caution for caution in cautions) == is_warned


def test_feature_types_that_a_merge_split_are_read(pbmc, asked, tmp_path):
    panel = anndata.AnnData(csr_matrix(pbmc.obsm[PANEL].to_numpy("f4")), pbmc.obs)
    panel.var_names = [name.removesuffix("_TotalSeqB") + "p" for name in pbmc.obsm[PANEL]]
    merged = anndata.concat([anndata.AnnData(pbmc.X, pbmc.obs, pbmc.var), panel], axis=1)
    is_gene = np.arange(merged.n_vars) < pbmc.n_vars
    merged.var["feature_types-0"] = np.where(is_gene, "Gene Expression", None)
    merged.var["feature_types-1"] = np.where(is_gene, None, "Antibody Capture")
    merged.obs, merged.obsm["X_z"] = pbmc.obs, pbmc.obsm["X_z"]
    assert_alike(diagnose(merged, **asked | {"proteins": ["CD56p", "CD3p"]}), diagnose(pbmc, **asked))
    scan(merged, label="cell_type", embedding="X_z", groups=asked["groups"]).write(tmp_path)
    assert "The target was 14 antibodies" in (tmp_path / "scan.md").read_text("utf-8")


def test_an_embedding_may_be_the_x_of_a_second_file(pbmc, asked, tmp_path):
    anndata.AnnData(pbmc.obsm["X_z"], pbmc.obs)[::-1].copy().write_h5ad(path := tmp_path / "z.h5ad")
    for model in ({"depths": {"z": path}}, {"path": path, "depths": {"z": "X"}}):
        evidence = Evidence(pbmc, **asked | {"embedding": None}, model={"kind": "precomputed"} | model)
        np.testing.assert_allclose(evidence.embedding("z"), pbmc.obsm["X_z"])


def test_a_parquet_file_with_ids_is_not_taken_by_position(data, tmp_path):
    pytest.importorskip("pyarrow")
    table = pd.DataFrame(data.obsm["X_z"], data.obs_names).rename(columns=str)
    table.to_parquet(tmp_path / "ids.parquet")
    table.reset_index(drop=True).to_parquet(tmp_path / "bare.parquet")
    found = [Evidence(data, **IN_FOLDS | {"embedding": tmp_path / name}) for name in ("ids.parquet", "bare.parquet")]
    assert ["Arrays" in choices_of(evidence) for evidence in found] == [False, True]


def test_an_error_names_the_users_packed_file(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("z.csv.gz", "cells.h5ad.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b"nothing,of,use\n"))
    with pytest.raises(StudyError, match=re.escape(f"{tmp_path / 'z.csv.gz'} has no column")):
        Evidence(data, **IN_FOLDS | {"embedding": tmp_path / "z.csv.gz"})
    assert main(["init", "cells.h5ad.gz"]) == 2
    assert re.search(r"ERROR: (Cannot read )?cells\.h5ad\.gz\b", capsys.readouterr().err)


def test_a_constant_first_depth_is_left_out_and_the_report_says_so(data, tmp_path):
    data.obsm["X_cls"] = np.ones((len(data), 5))
    results = diagnose(data, **IN_FOLDS | {"embedding": {"in": "X_cls", "z": "X_z"}})
    assert_alike(results, diagnose(data, **IN_FOLDS))
    assert "Layer in is the same for every cell" in said(results)
    embed = "def embed(self, counts): return {'in': 1 + 0 * counts.toarray(), '1': counts.toarray()}"
    (tmp_path / "model.py").write_text(f"class load:\n def __init__(*given): pass\n {embed}")
    assert opened(data, tmp_path, with_model('kind = "python"\npath = "model.py"')).depths == ["1", "z"]


def test_the_message_about_a_heads_names_gives_the_mapping(pbmc, asked):
    keys = asked | {"proteins": ["CD8a"], "predictions": "head", "scale": "clr"}
    clean = diagnose(pbmc, **keys)
    pbmc.obsm["head"] = pbmc.obsm["head"].rename(columns={"CD8a_TotalSeqB": "CD8"})
    with pytest.raises(StudyError, match=r"under \[head\]") as stop:
        diagnose(pbmc, **keys)
    assert_alike(diagnose(pbmc, **keys, **tomllib.loads(re.search(r"names = \{.*\}", str(stop.value))[0])), clean)


def head_counts(pbmc):
    return np.expm1(pbmc.obsm["head"]) * np.exp(np.log1p(pbmc.obsm[PANEL].to_numpy(float)).mean())


HONEST_HEADS = {
    "five times the depth": (lambda pbmc: 5 * head_counts(pbmc), "counts"),
    "a fifth of it": (lambda pbmc: head_counts(pbmc) / 5, "counts"),
    "a fifth of it, logged": (lambda pbmc: np.log1p(head_counts(pbmc) / 5), "log1p"),
    "without one antibody": (lambda pbmc: head_counts(pbmc).drop(columns="CD15_TotalSeqB"), "counts"),
    "narrow, of other donors": (lambda pbmc: 0.9 + pbmc.obsm["head"][["CD56_TotalSeqB", "CD3_TotalSeqB"]], "clr"),
    "across more cells": (
        lambda pbmc: np.log1p(
            head_counts(pbmc) / np.exp(np.log1p(head_counts(pbmc)).mean() - np.linspace(-0.5, 0.5, 14))
        ),
        "clr_across_cells",
    ),
}


@pytest.mark.parametrize("kind", HONEST_HEADS)
def test_an_honest_head_is_answered_and_loses_no_information(pbmc, asked, kind):
    make, scale = HONEST_HEADS[kind]
    pbmc.obsm["given"] = make(pbmc)
    plain, found = (
        diagnose(pbmc, **asked, predictions=key, scale=of) for key, of in (("head", "clr"), ("given", scale))
    )
    one, other = (results.overall.query("step == 'information'")["value"].tolist() for results in (plain, found))
    assert one
    assert other == pytest.approx(one, abs=0.02)


@pytest.mark.parametrize("columns", [slice(None), ["CD56_TotalSeqB", "CD3_TotalSeqB"]], ids=["whole", "narrow"])
@pytest.mark.parametrize("truth", ["counts", "log1p", "clr"])
def test_following_the_advice_on_a_scale_ends_in_an_answer(pbmc, asked, columns, truth):
    values = {"counts": head_counts(pbmc), "log1p": np.log1p(head_counts(pbmc)), "clr": pbmc.obsm["head"]}[truth]
    pbmc.obsm["given"] = values.loc[:, columns]
    for scale in ("counts", "log1p", "clr", "clr_across_cells"):
        try:
            evidence = Evidence(pbmc, **asked, predictions="given", scale=scale)
        except StudyError as stop:
            evidence = Evidence(
                pbmc, **asked, predictions="given", scale=re.search(r'et scale = "(\w+)"', str(stop))[1]
            )
        assert evidence.overall("head", "CD56", "all", "information").value < 0.1


def with_odd_entries(data):
    data.uns |= {"sample_names": None, 0: "x", "adt_names": None}
    data.obs["lists"], data.var["lists"] = [[1, 2]] * len(data), [["a"]] * data.n_vars
    return data


def test_odd_entries_of_an_anndata_change_nothing(data):
    assert_alike(diagnose(data, **IN_FOLDS), diagnose(with_odd_entries(data.copy()), **IN_FOLDS))


def test_an_anndata_that_cannot_be_read_as_it_is_gets_a_message(data):
    lazy = data.copy()
    lazy.X = pytest.importorskip("dask.array").from_array(csr_matrix(data.X).toarray())
    with pytest.raises(StudyError, match="to_memory"):
        diagnose(lazy, **IN_FOLDS)
    clean, data.obs.index = diagnose(data, **IN_FOLDS), "x_" + data.obs.index
    try:
        assert_alike(diagnose(data, **IN_FOLDS), clean)
    except StudyError as error:  # before 0.14, anndata gives no access to such a table
        assert "obs_names" in str(error)


BARCODES = ["".join(letters) for letters in np.random.default_rng(0).choice(list("ACGT"), (600, 16))]


@pytest.mark.parametrize("form", ["pbmc_{}-1", "{}-1_1", "{}_1", "run 3:{}"])
def test_barcodes_with_a_samples_name_on_one_side_are_joined_where_that_is_sure(form, data, tmp_path):
    def embedding_by_id(ours, theirs, rows, name="z.h5ad"):
        cells = data[: len(ours)].copy()
        cells.obs_names, table = ours, pd.DataFrame(z[rows], theirs)
        table.to_csv(tmp_path / name) if name == "z.csv" else anndata.AnnData(table).write_h5ad(tmp_path / name)
        return Evidence(cells, **IN_FOLDS | {"embedding": tmp_path / name}).embedding("z")

    z, rows = data.obsm["X_z"], np.arange(600)
    bare, named = [f"{code}-1" for code in BARCODES], [form.format(code) for code in BARCODES]
    np.testing.assert_array_equal(embedding_by_id(bare, named[::-1], rows[::-1]), z)
    np.testing.assert_array_equal(embedding_by_id(named, bare[::-1], rows[::-1]), z)
    np.testing.assert_array_equal(embedding_by_id(bare, ["Total", *named], [9, *rows]), z)
    np.testing.assert_allclose(embedding_by_id(BARCODES, named[::-1], rows[::-1], "z.csv"), z, rtol=1e-6)
    other_sample = [f"other_{code}" for code in BARCODES]
    for ours, theirs in ((named, other_sample), (bare, named + other_sample), (bare[:315], named[300:])):
        with pytest.raises(StudyError, match="No cell id"):
            embedding_by_id(ours, theirs, np.resize(rows, len(theirs)))


def test_a_model_that_we_feed_rna_alone_is_never_said_to_have_the_proteins(data, monkeypatch):
    monkeypatch.setattr("cellclaims.judge.shares.FAR_BEYOND", -1)  # so that every model seems to outdo the RNA
    plain = {name: value for name, value in IN_FOLDS.items() if name not in ("predictions", "scale", "embedding")}
    assert "given the proteins" in said(diagnose(data, **plain, embedding="X_z"))
    assert "given the proteins" not in said(diagnose(data, **plain, model={"kind": "pca"}))


def test_the_report_says_which_donors_the_answer_rests_on():
    data = simulate(WORLDS["loss_in_head"], 1200, 0)
    data.obs["donor"] = np.random.default_rng(1).choice(list("abcdef"), 1200, p=[0.42, 0.42, *[0.04] * 4])
    assert re.search(
        r"6 donors have both groups.*two donors give \d+% of the look-alike pairs\. What",
        whole_report(diagnose(data, **IN_FOLDS)),
    )
    data.obs.loc[(data.obs["donor"] == "f") & (data.obs["label"] == "A"), "donor"] = "a"
    assert re.search(
        "5 donors have both groups.*interval for the population would need 6",
        whole_report(diagnose(data, **IN_FOLDS)),
    )


def test_a_guard_in_a_ranking_names_the_model(data):
    data.obsm["X_bad"] = data.obsm["X_z"] * np.where(np.arange(len(data)) < 5, np.nan, 1)[:, None]
    with pytest.raises(StudyError, match=r"model 'second'.*embedding 'X_bad'"):
        rank(data, label="label", embeddings={"first": "X_z", "second": "X_bad"})


def test_names_and_paths_as_people_have_them(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    diagnose(data, **IN_FOLDS).write("~/report")
    assert [path.name for path in tmp_path.iterdir() if path.name in ("~", "report")] == ["report"]

    tagged, odd = "CD16-AAGTTCACTCTTTGC", 'a\x7f\x01\u2028"b\\'
    data.obsm["adt"] = data.obsm["adt"].rename(columns={"P1": tagged})
    found = diagnose(data, **IN_FOLDS | {"proteins": [tagged], "predictions": None, "scale": None})
    assert "The target was CD16, " in found.methods

    data.obs = data.obs.rename(columns={"label": odd})
    data.write_h5ad("cells.h5ad")
    assert main(["init", "cells.h5ad", "--label", odd]) == 0
    written = (tmp_path / "study.toml").read_text("utf-8")
    assert tomllib.loads(written)["data"]["label"] == odd
    assert re.search("^label = .*", written, re.MULTILINE)[0].isprintable()


def test_init_takes_a_models_embedding_before_one_that_was_derived(data, tmp_path, monkeypatch):
    data.obsm = {"adt": data.obsm["adt"]} | dict.fromkeys(["X_diffmap", "X_harmony", "X_scVI"], data.obsm["X_z"])
    data.write_h5ad(tmp_path / "cells.h5ad")
    monkeypatch.chdir(tmp_path)
    assert main(["init", "cells.h5ad"]) == 0
    assert tomllib.loads((tmp_path / "study.toml").read_text())["model"]["depths"] == {"z": "X_scVI"}
