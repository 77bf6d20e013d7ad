"""Cells as public files have them. Each gives the clean cells' answer, or a message that names the cause."""

import anndata
import numpy as np
import pandas as pd
import pytest
from real_cells import log_rna, noisy
from scipy.sparse import csr_matrix, hstack

import cellclaims
from cellclaims import StudyError

PANEL = "protein_expression"
T_CELLS = {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}
KEYS = {"label": "cell_type", "groups": T_CELLS}
CALLS = {
    "diagnose": lambda cells, **keys: cellclaims.diagnose(cells, embedding="X_z", **KEYS | keys),
    "scan": lambda cells, **keys: cellclaims.scan(cells, embedding="X_z", label="cell_type", **keys),
    "rank": lambda cells, **keys: cellclaims.rank(cells, embeddings=["X_z", "X_few"], label="cell_type", **keys),
    "compare": lambda cells, **keys: cellclaims.compare(cells, old="X_z", new="X_few", **KEYS | keys),
    "Monitor": lambda cells, **keys: cellclaims.Monitor(cells, **KEYS | keys),
}


@pytest.fixture
def cells(pbmc):
    """Without antibodies."""
    del pbmc.obsm[PANEL], pbmc.obsm["head"]
    pbmc.obs["cell_type"] = pbmc.obs["cell_type"].astype(object)
    pbmc.obsm["X_few"] = pbmc.obsm["X_z"][:, :3].copy()
    return pbmc


def kept(cells, **keys):
    return cellclaims.diagnose(cells, **KEYS | {"embedding": "X_z"} | keys).overall["value"][0]


def skills(cells):
    return CALLS["rank"](cells, target="label").table["skill"].tolist()


def with_features(cells, values, names, kinds=None):
    var = pd.DataFrame({"feature_types": kinds} if kinds else {}, [*cells.var_names, *names])
    return anndata.AnnData(hstack([cells.X, csr_matrix(values, dtype="f4")], "csr"), cells.obs, var, obsm=cells.obsm)


@pytest.mark.parametrize("copied", [800, 300])
def test_a_cell_that_is_there_twice_counts_once(cells, copied):
    cells.obsm["X_z"] = noisy(cells.obsm["X_z"], 1, 0)
    doubled = anndata.concat([cells, cells[:copied]], index_unique="_")
    assert kept(doubled) == pytest.approx(kept(cells), abs=0.05)
    assert any("cells are there twice" in caution for caution in CALLS["diagnose"](doubled).cautions)


@pytest.mark.parametrize("word", ["nan", "unknown", "Unassigned", "N/A"])
def test_a_placeholder_is_a_missing_label(cells, word):
    missing = cells.copy()
    cells.obs.iloc[::4, 0], missing.obs.iloc[::4, 0] = word, None
    assert skills(cells) == pytest.approx(skills(missing))


def test_a_group_may_name_a_placeholder(cells):
    renamed = cells.copy()
    renamed.obs["cell_type"] = cells.obs["cell_type"].replace("CD8+ T cells", "unknown")
    assert kept(renamed, groups=T_CELLS | {"CD8": ["unknown"]}) == pytest.approx(kept(cells))


@pytest.mark.parametrize("call", CALLS)
def test_every_call_notices_two_spellings_of_a_label(cells, call):
    cells.obs.iloc[np.flatnonzero(cells.obs["cell_type"] == "CD8+ T cells")[::2], 0] = "cd8+ t cells"
    with pytest.raises(StudyError, match="'cd8\\+ t cells'"):
        CALLS[call](cells)


@pytest.mark.parametrize("call", CALLS)
def test_every_call_names_a_donor_for_each_cell(cells, call):
    cells.obs["barcode"] = cells.obs_names
    with pytest.raises(StudyError, match="most values of the column 'barcode' have under 3 cells"):
        CALLS[call](cells, donor="barcode")


@pytest.mark.parametrize("call", CALLS)
def test_labels_of_other_cells_get_no_answer(cells, call):
    cells.obs["cell_type"] = np.sort(cells.obs["cell_type"].to_numpy())
    try:
        said = repr(CALLS[call](cells))
    except StudyError as error:
        said = str(error)
    assert "in another order than the cells" in " ".join(said.split())


def test_a_label_in_a_batch_of_its_own_is_named(cells):
    cells.obs["lab"] = np.where(cells.obs["cell_type"] == "CD8+ T cells", "own", "shared")
    with pytest.raises(StudyError, match=r"by 'lab'\), and 'CD8\+ T cells' hardly ever shares one"):
        CALLS["rank"](cells, donor="lab", target="label")


def test_one_label_is_named(cells):
    cells.obs["cell_type"] = "T"
    with pytest.raises(StudyError, match="has only one label, 'T'"):
        CALLS["rank"](cells, target="label")


def test_guides_are_neither_antibodies_nor_genes(cells):
    names, rng = ["NTC_sg1", "STAT1_sg1"], np.random.default_rng(0)
    guides = np.eye(2)[(cells.obs["cell_type"] == "CD8+ T cells").astype(int)] * rng.poisson(40, (len(cells), 1))
    clean = cellclaims.diagnose(cells, embedding="X_few", **KEYS).overall["value"]
    cells.obsm["protospacer_calls"] = pd.DataFrame(guides, cells.obs_names, names)
    found = cellclaims.diagnose(with_features(cells, guides, names), embedding="X_few", **KEYS).overall["value"]
    assert found.tolist() == pytest.approx(clean.tolist(), abs=1e-4)


@pytest.mark.parametrize("layer", ["X_binned", "unspliced"])
def test_whole_numbers_that_are_no_counts_are_not_read(cells, layer):
    cells.X = csr_matrix(log_rna(cells))
    cells.layers[layer] = cells.X.ceil()
    assert layer not in CALLS["diagnose"](cells).setup.choices["RNA"]


def test_xeniums_proteins_are_antibodies(pbmc):
    expected, panel = kept(pbmc, proteins=["CD8a"]), pbmc.obsm.pop(PANEL)
    kinds = ["Gene Expression"] * pbmc.n_vars + ["Protein Expression"] * panel.shape[1]
    assert kept(with_features(pbmc, panel, panel.columns, kinds), proteins=["CD8a"]) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("separator", [";", "\t"])
def test_commas_within_values_are_no_separators(cells, tmp_path, separator):
    table = pd.DataFrame(cells.obsm["X_few"], cells.obs_names.rename("barcode"), ["a", "b", "c"])
    table.to_csv(tmp_path / "z.csv", sep=separator, decimal=",")
    assert kept(cells, embedding=tmp_path / "z.csv") == pytest.approx(kept(cells, embedding="X_few"), abs=1e-4)


def test_a_monitor_scores_a_sparse_or_tiny_embedding_and_refuses_one_of_genes(cells):
    monitor, z = CALLS["Monitor"](cells), cells.obsm["X_few"]
    assert monitor(csr_matrix(z)) == pytest.approx(monitor(z))
    assert monitor(z * 1e-20)["kept/label"] == pytest.approx(monitor(z)["kept/label"], abs=0.01)
    with pytest.raises(StudyError, match="embedding"):
        monitor([pd.Series(list(np.ones((3 + cell % 4, 4)))) for cell in range(len(cells))])
