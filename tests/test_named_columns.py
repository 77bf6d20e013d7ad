"""A column that the user names is judged, or the first screen says why not. The cells are real."""

import re

import anndata
import numpy as np
import pandas as pd
import pytest

import cellclaims
from cellclaims import StudyError
from cellclaims.measure import unjudged
from helpers import said

KEYS = {"embeddings": ["X_pca", "X_harmony"], "label": "cell_type"}


@pytest.fixture
def kang(shared):
    """Two donors, each with and without interferon. Harmony was run by sample, and erases the response."""
    cells = anndata.read_h5ad(shared / "data/kang_ifn.h5ad")
    cells.obs = cells.obs.astype(object)
    return cells


@pytest.fixture
def marrow(shared):
    """Six donors, of which three are old. Harmony mixes them, and PCA does not."""
    cells = anndata.read_h5ad(shared / "data/triana_integrated.h5ad")[::3].copy()
    cells.obs["cell_type"] = cells.obs.pop("cell_type_broad")
    del cells.obsm["protein_expression"]
    return cells


def by_donor(cells, letters):
    return np.array(list(letters))[pd.factorize(cells.obs["donor"], sort=True)[0]]


def test_data_sets_do_not_stand_in_for_the_donors(marrow):
    marrow.obs["dataset"], marrow.obs["trait"] = by_donor(marrow, "ABCABC"), by_donor(marrow, "fmfmfm")
    found, told = (
        cellclaims.rank(marrow, **KEYS, batch="dataset", condition="trait", donor=d) for d in (None, "donor")
    )
    pd.testing.assert_frame_equal(found.table, told.table)
    assert "erases" not in said(found)


def test_a_batch_effect_within_a_donor_is_no_biology(shared):
    cells = anndata.read_h5ad(shared / "data/pbmc_three_kits.h5ad")
    cells.obs["donor"] = np.arange(len(cells)) % 2  # made up: each is in all three kits
    table = cellclaims.rank(cells, **KEYS, batch="batch").table
    assert table["model"][0] == "X_harmony"


def test_several_batch_columns_are_their_combination(kang):
    joined, combined = (
        cellclaims.rank(kang, **KEYS, batch=batch).table for batch in ("sample", ["donor", "condition"])
    )
    pd.testing.assert_frame_equal(joined, combined, atol=0.005)


def test_cells_without_a_batch_are_one_of_their_own(marrow):
    is_old = marrow.obs["age_group"] == "Old"
    marrow.obs["named"], marrow.obs["blank"] = np.where(is_old, "query", "atlas"), np.where(is_old, "query", None)
    named, blank = (cellclaims.rank(marrow, **KEYS, batch=column) for column in ("named", "blank"))
    pd.testing.assert_frame_equal(named.table, blank.table)
    assert "count as a batch of their own" in said(blank)


@pytest.mark.parametrize("values", [("WT", "null"), ("+/+", "-/-"), ("none", "drug")])
def test_a_condition_that_reads_like_a_missing_value_is_judged(kang, values):
    kang.obs["genotype"] = np.where(kang.obs["condition"] == "ctrl", *values)
    assert "X_harmony erases the response in 5 of 5" in said(cellclaims.rank(kang, **KEYS, condition="genotype"))


def doses(kang, control, treated):
    return np.where(kang.obs["condition"] == "ctrl", control, np.random.default_rng(0).choice(treated, len(kang)))


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("condition", lambda kang: doses(kang, np.nan, [10, 100]), "If they are the controls"),
        ("condition", lambda kang: doses(kang, 0, np.linspace(1, 2, 400)), "is continuous"),
        ("cell_type", lambda kang: kang.obs["cell_type"] + "_" + kang.obs["condition"], "include the condition"),
        ("cell_type", lambda kang: np.nan, "No cell has a value in the column 'cell_type'"),
        ("sample", lambda kang: None, "No cell has a value in the column 'sample'"),
    ],
    ids=["blank controls", "a continuous dose", "labels with the condition", "no labels", "no batches"],
)
def test_an_ambiguous_column_stops_with_its_true_cause(kang, column, values, message):
    kang.obs[column] = values(kang)
    with pytest.raises(StudyError, match=message):
        cellclaims.rank(kang, **KEYS, batch="sample", condition="condition")


@pytest.mark.parametrize("blank", [None, "unassigned"])
def test_cells_whose_condition_is_not_known_are_left_out_and_counted(kang, blank):
    kang.obs.loc[kang.obs_names[::5], "condition"] = blank
    words = said(cellclaims.rank(kang, **KEYS, condition="condition"))
    assert words.startswith("Use X_pca")
    assert "is missing for 312 cells" in words


def test_a_cell_that_is_blank_in_every_batch_column_is_counted_as_missing(kang):
    kang.obs["site"] = kang.obs["donor"].astype(str).mask(np.arange(len(kang)) < 100)
    kang.obs["kit"] = kang.obs["site"]
    words = said(cellclaims.rank(kang, **KEYS | {"batch": ["site", "kit"]}))
    assert "is missing for 100 cells" in words


def malignant(kang):
    is_treated = kang.obs["condition"] != "ctrl"
    kang.obs["cell_type"] = kang.obs["cell_type"].mask(is_treated, "malignant")


def unlabelled_controls(kang):
    kang.obs["cell_type"] = kang.obs["cell_type"].mask(kang.obs["condition"] == "ctrl")
    kang.obs.loc[kang.obs_names[kang.obs["condition"] != "ctrl"][::2], "cell_type"] = None


def only_samples(kang):
    kang.obs["condition"] = doses(kang, 0, [10, 100])
    kang.obs["donor"] = kang.obs["sample"].mask(kang.obs["condition"] == 0, "pooled controls")


def many_values(kang):
    kang.obs["condition"] = [f"guide {number % 300}" for number in range(len(kang))]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (malignant, "is not judged: conditions are compared within a label"),
        (unlabelled_controls, "is not judged: those cells have no label"),
        (only_samples, "is not judged for '0': each donor would need several conditions"),
        (many_values, "is not judged: under 8 cells"),
    ],
)
def test_a_condition_that_cannot_be_judged_is_told_by_every_call_and_nothing_is_recommended(kang, spoil, cause):
    spoil(kang)
    keys = {"label": "cell_type", "condition": "condition"}
    ranking = cellclaims.rank(kang, embeddings=["X_pca", "X_harmony"], **keys)
    comparison = cellclaims.compare(kang, old=kang.obsm["X_pca"][:, :2], new="X_pca", **keys)
    assert said(ranking).startswith("No model is recommended: the condition 'condition'")
    assert comparison.verdict in ("undecided", "worse")
    for result in (ranking, comparison, cellclaims.diagnose(kang, embedding="X_pca", **keys)):
        assert re.search(cause, said(result))
    with pytest.warns(UserWarning, match=cause):
        cellclaims.Monitor(kang, **keys)


def test_a_batch_that_coincides_with_the_condition_blocks_only_a_choice_that_it_could_change(marrow):
    marrow.obs["site"] = marrow.obs["age_group"]
    keys = {"label": "cell_type", "batch": "site", "condition": "age_group"}
    z = marrow.obsm["X_pca"]
    level = cellclaims.rank(marrow, embeddings={"one": z, "other": z[:, :29]}, **keys)
    apart = cellclaims.rank(marrow, embeddings={"one": z, "poor": z[:, :2]}, **keys)
    assert said(level).startswith("No model is recommended: the batch 'site'")
    assert said(apart).startswith("Use one")
    assert "it coincides with the condition 'age_group'" in said(apart)


def test_a_condition_without_a_response_is_said_to_have_none_and_blocks_only_where_the_rna_is_in_doubt(pbmc):
    pbmc.obs["idle"] = np.arange(len(pbmc)) % 2
    keys = {"embeddings": {"all": "X_z", "few": pbmc.obsm["X_z"][:, :2]}, "label": "cell_type", "condition": "idle"}
    words = said(cellclaims.rank(pbmc, **keys))
    assert words.startswith("Use all")
    assert "'idle' has no response in the RNA" in words
    pbmc.X = pbmc.X.log1p().sqrt()
    assert said(cellclaims.rank(pbmc, **keys)).startswith("No model is recommended")


def test_a_response_is_judged_in_hundreds_of_samples(kang, monkeypatch, own_cache):
    monkeypatch.setattr("cellclaims.measure.conditions.in_rna.MOST_CELLS", 20)  # as few a sample as 1,500 are for 300
    assert "erases the response" in said(cellclaims.rank(kang, **KEYS, condition="condition"))


def test_a_column_is_reported_even_if_no_check_knows_why_it_has_no_figure(kang, monkeypatch):
    monkeypatch.setattr(unjudged, "CHECKS", {})
    malignant(kang)
    with pytest.warns(UserWarning, match="The condition 'condition' is not judged"):
        cellclaims.Monitor(kang, label="cell_type", condition="condition")


def test_a_scan_says_that_it_judges_no_condition(kang):
    found = cellclaims.scan(kang, embedding="X_harmony", label="cell_type", condition="condition")
    assert "'condition' is not judged by a scan" in said(found)


def test_donors_that_name_their_labels_differently_are_not_taken_to_be_mixed(marrow):
    marrow.obs["cell_type"] = marrow.obs["cell_type"].astype(str) + " of " + marrow.obs["donor"].astype(str)
    words = said(cellclaims.rank(marrow, **KEYS))
    assert words.startswith("No model is recommended: the batch 'donor'")
    assert "no other batch has those cells' labels" in words


def test_a_named_protein_that_cannot_be_judged_is_not_passed_over(pbmc):
    pbmc.obsm["protein_expression"]["CD3_TotalSeqB"] = np.nan
    models = {"all": "X_z", "few": pbmc.obsm["X_z"][:, :2]}
    words = said(cellclaims.rank(pbmc, embeddings=models, **pbmc.uns["keys"]))
    assert words.startswith("No model is recommended: the protein 'CD3'")
    assert "CD3 is not measured in these cells" in words
