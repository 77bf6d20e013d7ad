"""Several data sets and seeds in one table, and paired claims of one's own. The cells are real."""

import numpy as np
import pandas as pd
import pytest
from known_orders import laid_on
from real_cells import noisy

import cellclaims
from cellclaims import StudyError

LABELS = {"large": "cell_type"}
KEYS = {"embeddings": ["X_few", "X_z"], "label": LABELS}


@pytest.fixture
def sets(pbmc):
    """A large one with antibodies and labels, and a small one with neither."""
    pbmc.obsm["X_few"] = pbmc.obsm["X_z"][:, :2].copy()
    large, small = pbmc[:550].copy(), pbmc[550:].copy()
    del small.obsm["protein_expression"], small.obsm["head"], small.obs["cell_type"]
    return {"large": large, "small": small}


def test_each_set_has_its_own_figures_and_counts_alike(sets, tmp_path):
    ranking = cellclaims.rank(sets, **KEYS)
    for name, keys in (("large", KEYS | {"label": "cell_type"}), ("small", KEYS | {"label": None})):
        found = ranking.by_dataset.query("dataset == @name").drop(columns="dataset").reset_index(drop=True)
        pd.testing.assert_frame_equal(found, cellclaims.rank(sets[name], **keys).table)
    means = ranking.by_dataset.groupby("model")["shown"].mean()
    assert ranking.table.set_index("model")["shown"].to_dict() == pytest.approx(means.to_dict())
    ranking.write(tmp_path)
    assert pd.read_csv(tmp_path / "for_a_paper.csv")["Data set"].unique().tolist() == [
        "large",
        "small",
        "mean of the sets",
    ]
    assert "small (250 cells)" in (tmp_path / "ranking_sets.svg").read_text()


def test_a_column_that_one_set_lacks_and_a_fault_in_one_are_named(sets):
    with pytest.raises(StudyError, match=r"In the data set 'small': .*'cell_type'.*give it by data set"):
        cellclaims.rank(sets, **KEYS | {"label": "cell_type"})
    del sets["small"].obsm["X_few"]
    with pytest.raises(StudyError, match="In the data set 'small': With the model 'X_few'"):
        cellclaims.rank(sets, **KEYS)


def test_a_model_that_is_worse_in_one_set_is_worse(sets):
    old = {name: cells.obsm["X_z"] for name, cells in sets.items()}
    assert cellclaims.compare(sets, old=old, new="X_z", label=LABELS).verdict == "not worse"
    comparison = cellclaims.compare(sets, old="X_z", new=old | {"small": "X_few"}, label=LABELS)
    assert comparison.verdict == "worse"
    assert set(comparison.by_dataset.query("verdict == 'worse'")["dataset"]) == {"small"}


def test_seeds_that_differ_widen_their_models_interval(pbmc):
    z = pbmc.obsm["X_z"]
    seeds = [noisy(z, size, 0) for size in (0.3, 0.7, 1.1)]
    models = {"seeds": seeds, "steady": [seeds[1]] * 3, **{str(at): seed for at, seed in enumerate(seeds)}}
    table = cellclaims.rank(pbmc, embeddings=models, label="cell_type").table.set_index("model")
    halves = table.shown - table.shown_low
    assert table.shown["seeds"] == pytest.approx(table.shown[["0", "1", "2"]].mean())
    assert halves["steady"] == pytest.approx(halves["1"], abs=1e-4)
    assert halves["seeds"] > np.hypot(halves["1"], 2 * table.shown[["0", "1", "2"]].sem())


def test_the_order_of_the_seeds_does_not_decide_what_a_label_is_taken_for(pbmc):
    z = pbmc.obsm["X_z"]
    fused = [laid_on(z, pbmc.obs["cell_type"], ["NK cells"], other) for other in ("B cells", "CD14+ monocytes")]
    models = {"forwards": fused, "backwards": fused[::-1]}
    by_label = cellclaims.rank(pbmc, embeddings=models, label="cell_type").by_label
    assert by_label.query("label == 'NK cells'")["taken_for"].tolist() == ["B cells"] * 2
    assert by_label["label_transfer_low"].min() == 0  # two seeds are very unsure, but no share is negative


def test_a_monitor_takes_a_dict_of_depths(pbmc):
    z, monitor = pbmc.obsm["X_z"], cellclaims.Monitor(pbmc, label="cell_type")
    found = monitor({"constant": 0 * z, "early": z[:, :2], "last": z})
    assert [found["shown@early"], found["kept@early"]] == pytest.approx(
        [monitor(z[:, :2])[one] for one in ("shown", "kept")]
    )
    assert found["shown"] == found["shown@last"] == monitor(z)["shown"]
    assert np.isnan(found["kept@constant"])


def test_claims_against_pca_another_model_and_another_layer(pbmc):
    z = pbmc.obsm["X_z"]
    pbmc.obsm["X_old"] = noisy(z, 1, 0)
    evidence = cellclaims.Evidence(pbmc, label="cell_type", embedding={1: z[:, :2], "z": z})
    compared = cellclaims.compare(pbmc, label="cell_type", old="X_old", new=z).table.query("label == ''")
    assert evidence.gain("shown", over="X_old").value == pytest.approx(compared.set_index("figure").change["shown"])
    assert evidence.gain("kept", over="1").above(0).verdict == "supported"
    assert evidence.gain("kept", over="pca").above(0.05).verdict == "refuted"
    assert evidence.is_nowhere_worse_than("X_old").verdict == "supported"
    assert (
        cellclaims.Evidence(pbmc, label="cell_type", embedding="X_old").is_nowhere_worse_than("X_z").verdict
        == "refuted"
    )
    with pytest.raises(StudyError, match='Name "pca", "accepted", an obsm key, or one of the depths'):
        evidence.gain("shown", over="X_olden")
