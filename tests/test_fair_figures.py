"""Figures that can be compared between models, on real cells."""

import anndata
import numpy as np
import pandas as pd
import pytest
from common import CD4_AND_CD8
from scipy.stats import ortho_group

from cellclaims import diagnose, rank, scan
from helpers import among_lookalikes, diagnosis, total, whole_report
from textbook import log_normalised

NK_AND_T = {"label": "cell_type", "groups": {"NK": ["NK cells"], "T": ["CD4+ T cells", "CD8+ T cells"]}}


def diagnosed(cells, protein="CD56", **keys):
    return diagnose(cells, **NK_AND_T | {"proteins": [protein], "embedding": "X_z"} | keys)


def skewed(cells):
    """The log RNA, times an invertible matrix whose singular values are 1, 1/2, 1/3 and so on."""
    logs = log_normalised(cells.X).toarray()
    left, right = ortho_group.rvs(logs.shape[1], 2, random_state=0)
    return (logs @ (left / np.arange(1, len(left) + 1)) @ right).astype(np.float32)


def test_an_invertible_map_of_the_rna_loses_nothing_in_a_diagnosis_a_scan_or_a_ranking(pbmc):
    cells = pbmc[:1100].copy()
    cells.obsm["X_few"], cells.obsm["X_z"] = cells.obsm["X_z"][:, :8], skewed(cells)
    results = diagnosed(cells, "CD3")
    assert diagnosis(results) == "no_loss"
    assert [total(results, "encoder").value, among_lookalikes(results, "encoder").value] == pytest.approx(
        [0, 0], abs=0.005
    )
    readings = scan(cells, label="cell_type", embedding="X_z").table["reading"]
    assert (len(readings) > 10, "loses" in set(readings)) == (True, False)
    assert (
        rank(cells, label="cell_type", embeddings=["X_few", "X_z"]).table.set_index("model")["skill"].idxmax() == "X_z"
    )


def test_without_rna_an_invertible_map_of_the_first_depth_loses_nothing(pbmc):
    cells = pbmc[:1100].copy()
    cells.obsm["X_in"], cells.obsm["X_z"], cells.X = log_normalised(cells.X).toarray(), skewed(cells), None
    assert diagnosis(diagnosed(cells, "CD3", embedding={"in": "X_in", "z": "X_z"})) == "no_loss"


def test_an_embedding_that_is_too_wide_for_its_cells_gets_a_bound_and_the_reason(pbmc):
    cells = pbmc[:800].copy()
    cells.obsm["X_z"] = np.c_[cells.obsm["X_z"][:, :2], np.random.default_rng(0).normal(size=(800, 690))]
    results = diagnose(cells, **NK_AND_T, proteins=["CD3"], embedding="X_z")
    share = total(results, "encoder")
    assert (2 * share.value - share.high > 0.02, share.low, share.reading) == (True, 0, "unsure")
    assert "so many columns can be judged only with about 1,000 cells" in results.diagnoses[0].detail
    assert "loses" not in set(scan(cells, label="cell_type", embedding="X_z").table["reading"])


def test_training_helps_and_each_defect_shows(shared):
    cells = anndata.read_h5ad(shared / "data/checkpoints.h5ad")
    names = ["X_step0", "X_step600", "X_step600_seed1", "X_step1800", "X_16_tokens", "X_cls_pooling"]
    table = rank(cells, **NK_AND_T, proteins=["CD56"], embeddings=names).table.set_index("model")
    assert (table.index[0], table.index[-1]) == ("X_step1800", "X_step0")
    assert abs(table["skill"]["X_step600"] - table["skill"]["X_step600_seed1"]) < 0.03
    assert table["gap_low"]["X_16_tokens"] > 0
    assert table["mixing_low"]["X_cls_pooling"] > table["mixing_high"]["X_step1800"]


def test_a_fix_that_only_readers_can_see_shows_in_the_mixing(pbmc):
    genes = log_normalised(pbmc.X).toarray()[:, pbmc.var_names.isin(["CD8A", "CD8B"])]
    for name, factor in (("real", 1), ("fake", 1e-4)):
        pbmc.obsm[name] = np.c_[pbmc.obsm["X_z"][:, :2], factor * genes]
    groups = {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}
    ranking = rank(pbmc, label="cell_type", groups=groups, proteins=["CD8a"], embeddings=["real", "fake"])
    table = ranking.table.set_index("model")
    assert table["skill"]["real"] == pytest.approx(table["skill"]["fake"], abs=0.01)
    assert table["mixing_high"]["real"] < table["mixing_low"]["fake"]


@pytest.mark.parametrize("donors", [66, 200])
def test_many_small_donors_hide_no_loss(donors, pbmc10k):
    pbmc10k.obsm["X_z"], pbmc10k.obs["sample"] = pbmc10k.obsm["X_z"][:, :2], np.arange(len(pbmc10k)) % donors
    whole, parted = diagnosed(pbmc10k, donor=""), diagnosed(pbmc10k, donor="sample")
    assert diagnosis(parted) == diagnosis(whole) == "representation"
    assert total(parted, "encoder").value == pytest.approx(total(whole, "encoder").value, abs=0.02)
    assert donors == 66 or "each donor has too few cells" in whole_report(parted)


def test_well_separated_groups_get_an_answer(pbmc):
    groups = {"B": ["B cells"], "T": ["CD4+ T cells"]}
    pbmc.obsm["X_z"] = np.c_[pbmc.obsm["X_z"], 100 * pd.get_dummies(pbmc.obs["cell_type"]).to_numpy()]
    results = diagnose(pbmc, label="cell_type", groups=groups, proteins=["CD19"], embedding="X_z")
    assert (results.diagnoses[0].diagnosis, len(results.budget)) == ("no_loss", 0)
    assert "hardly confuses these groups" in whole_report(results)


@pytest.fixture
def with_best_head(pbmc):
    """Its CD56 is what our own readers get from z, so it lacks no information."""
    poor = diagnose(pbmc, **NK_AND_T, proteins=["CD56"], embedding="X_z", predictions=constant_head(pbmc), scale="clr")
    pbmc.obsm["head"].loc[poor.refitted_head["cell"], "CD56_TotalSeqB"] = poor.refitted_head["CD56"]
    return pbmc


def constant_head(cells):
    cells.obsm["constant"] = 0 * cells.obsm["head"] + cells.obsm["head"].mean()
    return "constant"


def test_a_stretched_head_loses_by_its_scale_and_not_by_information(with_best_head):
    head = with_best_head.obsm["head"]
    with_best_head.obsm["head"] = 2 * head - head.mean()
    results = diagnose(with_best_head, **NK_AND_T, proteins=["CD56"], embedding="X_z", predictions="head", scale="clr")
    rows, said = results.overall.query("part == 'head'").set_index("step"), " ".join(repr(results).split())
    assert rows["reading"].to_dict() == {"": "loses", "scale": "loses", "information": "little"}
    assert rows["value"][""] == pytest.approx(rows["value"]["scale"] + rows["value"]["information"])
    assert ("Rescale the head" in said, "Retrain" in said, "drop" in said) == (True, False, False)


@pytest.mark.parametrize(
    "convert", [lambda head: np.exp(3 * head), lambda head: 5 - 100 * head], ids=["bent", "turned"]
)
def test_on_an_unknown_scale_a_head_is_judged_on_information_alone(convert, with_best_head):
    with_best_head.obsm["head"] = convert(with_best_head.obsm["head"])
    results = diagnosed(with_best_head, predictions="head", scale="unknown")
    assert (total(results, "head", "scale"), diagnosis(results) not in ("head", "both")) == (None, True)
    assert total(results, "head").value == total(results, "head", "information").value == pytest.approx(0, abs=0.01)


def test_a_head_that_lacks_information_is_told_to_retrain(pbmc):
    head = pbmc.obsm["head"]
    pbmc.obsm["head"] = head + np.random.default_rng(0).normal(0, head.std(), head.shape)
    results = diagnose(pbmc, **NK_AND_T, proteins=["CD56"], embedding="X_z", predictions="head", scale="unknown")
    assert "The head drops" in results.diagnoses[0].detail
    assert ("Retrain the head" in repr(results), "Rescale" in repr(results)) == (True, False)


def test_a_published_models_head_gets_an_answer(shared):
    keys = {"embedding": "X_spider", "predictions": "spider", "scale": "unknown"}
    results = diagnosed(anndata.read_h5ad(shared / "data/pbmc10k_spider.h5ad")[::4].copy(), **keys)
    assert total(results, "kept").low > 0.5
    assert total(results, "head").high < 0.2


def test_a_very_wide_embedding_is_read_as_well_as_the_narrow_one_that_it_spreads_out(pbmc10k):
    """Of full rank, it is too wide for these cells to show any loss."""
    keys, rng = pbmc10k.uns["keys"] | CD4_AND_CD8 | {"proteins": ["CD8a"]}, np.random.default_rng(0)
    narrow = pbmc10k.obsm["X_z"][:, :3]
    spread = narrow @ rng.normal(size=(3, 2500))
    of_narrow, of_spread, of_noisy = (
        diagnose(pbmc10k, embedding=z, **keys) for z in (narrow, spread, spread + rng.normal(0, 0.1, spread.shape))
    )
    for wide in (of_spread, of_noisy):
        assert total(wide, "kept").value == pytest.approx(total(of_narrow, "kept").value, abs=0.02)
    assert [total(one, "encoder").reading for one in (of_narrow, of_spread, of_noisy)] == ["loses", "loses", "unsure"]
