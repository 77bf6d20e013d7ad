"""Where a loss is, and comparisons that a worse model cannot win. The cells are real."""

import anndata
import numpy as np
import pytest
import torch
from real_cells import log_rna, noisy, rna_components
from scipy.sparse import csr_matrix
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

import cellclaims
from cellclaims import StudyError
from textbook import clr

T_CELLS = {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}
KEYS = {"label": "cell_type", "groups": T_CELLS, "proteins": ["CD8a"]}


def encoder(results):
    return results.overall.query("part == 'encoder' and step == ''").iloc[0]


def without_cd8(cells):
    return rna_components(cells[:, ~cells.var_names.isin(["CD8A", "CD8B"])], 8)


@pytest.fixture
def layers(shared):
    cells = anndata.read_h5ad(shared / "data/layers.h5ad")
    names = ["in", "1", "2", "3", "z"]
    return cells, *({name: f"{model}{name}" for name in names} for model in ("sound_", "masked_"))


def test_layers_that_gain_are_told_so_and_no_tokeniser_is_blamed(layers):
    cells, _, masked = layers
    results = cellclaims.diagnose(cells, embedding=masked, **KEYS)
    own = results.depths.set_index("depth")["value"]
    assert own["z"] > own["in"] + 0.2
    assert "The best layer holds up to" in " ".join(repr(results).split())
    assert "tokenis" not in repr(results)


def test_compare_names_the_first_layer_at_which_two_models_part(layers):
    cells, sound, masked = layers
    assert "They first differ at layer 2" in repr(cellclaims.compare(cells, old=sound, new=masked, **KEYS))


def test_a_layer_is_named_only_if_it_falls_below_an_earlier_one(pbmc):
    good, poor = pbmc.obsm["X_z"], noisy(pbmc.obsm["X_z"], 2, 0)
    keys = pbmc.uns["keys"] | {"proteins": ["CD56"]}
    falling = cellclaims.diagnose(pbmc, embedding={"in": good, 1: good, 2: poor, "z": poor}, **keys)
    flat = cellclaims.diagnose(pbmc, embedding={"in": poor, 1: poor, "z": poor}, **keys)
    assert "between layer 1 and layer 2" in falling.diagnoses[0].detail
    assert "No single layer is to blame" in flat.diagnoses[0].detail


def test_a_loss_is_told_as_what_regression_cannot_read_and_by_its_genes(pbmc10k):
    results = cellclaims.diagnose(pbmc10k, embedding=without_cd8(pbmc10k), **KEYS)
    assert encoder(results).reading == "loses"
    assert "cannot be read from the embedding by regression" in results.diagnoses[0].detail
    assert set(results.genes["gene"][:2]) == {"CD8A", "CD8B"}


@pytest.mark.parametrize("noise", [0.5, 1, 3])
def test_a_cleaner_copy_is_never_worse(pbmc, noise):
    clean = pbmc.obsm["X_z"][:, :6]
    table = cellclaims.compare(pbmc, old=noisy(clean, noise, 0), new=clean, **KEYS).table
    assert "worse" not in set(table["verdict"])
    assert table.query("figure == 'mixing'")["change"].item() < 0.02


def test_two_depths_are_compared_on_cells_that_neither_chose(pbmc):
    """Both are as noisy. On the look-alikes of either, that one would lose."""
    one, other = (noisy(pbmc.obsm["X_z"], 0.7, seed) for seed in (0, 1))
    gains = []
    for depths in ({"in": one, "z": other}, {"in": other, "z": one}):
        evidence = cellclaims.Evidence(pbmc, embedding=depths, **pbmc.uns["keys"])
        gains.append(evidence.compare("linear", "linear@in", "z", "CD56", "all").skill.value)
    assert gains[0] == pytest.approx(-gains[1], abs=0.01)


def test_components_of_the_antibodies_stop(pbmc):
    z = PCA(5).fit_transform(clr(pbmc.obsm["protein_expression"].to_numpy(float)))
    with pytest.raises(StudyError, match="made from the antibodies"):
        cellclaims.diagnose(pbmc, embedding=z, **KEYS)


def test_no_gene_is_named_where_no_loss_can_be_told(pbmc):
    results = cellclaims.diagnose(pbmc[:400], embedding=log_rna(pbmc[:400]), **KEYS)
    assert encoder(results).reading != "loses"
    assert results.genes.empty


@pytest.mark.parametrize(("share", "is_answered"), [(0.2, True), (0, False)])
def test_a_small_difference_that_repeats_is_answered_and_clusters_of_noise_are_not(pbmc, share, is_answered):
    """Simulated counts at real depths. One gene is on in a `share` of the second group's cells."""
    rng, real = np.random.default_rng(0), pbmc.X.toarray()
    counts = rng.poisson(np.outer(real.sum(1), real.sum(0) / real.sum()))
    is_second = np.arange(len(counts)) % 2
    counts[:, 0] = is_second * (rng.random(len(counts)) < share) * rng.poisson(4, len(counts))
    cells = anndata.AnnData(csr_matrix(counts, dtype="f4"), pbmc.obs[[]], pbmc.var[[]])
    z = rna_components(cells, 10)
    cells.obs["kind"] = (is_second if share else KMeans(2, random_state=0).fit_predict(z[:, 1:])).astype(str)
    results = cellclaims.diagnose(cells, embedding=z, label="kind", groups={"a": ["0"], "b": ["1"]})
    assert results.overall.empty != is_answered


def test_evaluating_gives_each_submodule_its_own_mode_back():
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm1d(2))
    model[1].eval()
    with cellclaims.evaluating(model):
        assert not any(module.training for module in model.modules())
    assert [module.training for module in model.modules()] == [True, True, False]


def test_what_is_read_within_a_label_is_what_a_ridge_fitted_within_it_gets(pbmc10k):
    z = noisy(pbmc10k.obsm["X_z"], 0.5, 0)
    found = cellclaims.diagnose(pbmc10k, embedding=z, label="cell_type").by_label.set_index("label")
    for label in ("CD8+ T cells", "NK cells"):
        is_ours = (pbmc10k.obs["cell_type"] == label).to_numpy()
        targets = clr(pbmc10k.obsm["protein_expression"].to_numpy(float))[is_ours]
        ridge = RidgeCV(np.logspace(-2, 5, 15), alpha_per_target=True, store_cv_results=True)
        errors = ridge.fit(StandardScaler().fit_transform(z[is_ours]), targets).cv_results_.sum(0).min(1)
        expected = 1 - errors.sum() / (len(targets) * targets.var(0).sum())
        assert found["skill"][label] == pytest.approx(expected, abs=0.02)


def test_a_label_that_is_laid_on_another_has_figures_on_the_same_scale_as_any(pbmc):
    z, is_nk = pbmc.obsm["X_z"].copy(), (pbmc.obs["cell_type"] == "NK cells").to_numpy()
    z[is_nk] += z[pbmc.obs["cell_type"] == "CD4+ T cells"].mean(0) - z[is_nk].mean(0)
    ranking = cellclaims.rank(pbmc, embeddings={"sound": "X_z", "fused": z}, label="cell_type")
    within = ranking.by_label.query("label == 'NK cells'").set_index("model")
    assert within["skill"]["fused"] == pytest.approx(within["skill"]["sound"], abs=1e-3)
    assert -1 < within["shown"]["fused"] < min(within["shown"]["sound"], 0) - 0.1


@pytest.mark.parametrize("has_rna", [True, False])
def test_a_layer_that_loses_is_the_encoders_loss_though_the_file_lacks_the_genes(pbmc, has_rna):
    """The model saw all genes. The file has only those that say least about the protein."""
    protein = clr(pbmc.obsm["protein_expression"].to_numpy(float))[:, 6]
    is_in_groups = pbmc.obs["cell_type"].str.contains("NK|T cells").to_numpy()
    common = pbmc[:, pbmc.X[is_in_groups].getnnz(0) > 40]
    closeness = np.corrcoef(protein[is_in_groups], common.X[is_in_groups].toarray().T)[0, 1:]
    cells = common[:, np.argsort(np.abs(closeness))[:40]].copy()
    good, poor = cells.obsm["X_z"], rna_components(cells, 10)
    if not has_rna:
        cells = anndata.AnnData(obs=cells.obs, obsm={"protein_expression": cells.obsm["protein_expression"]})
        poor = noisy(good, 2, 0)
    keys = pbmc.uns["keys"] | {"proteins": ["CD56"], "embedding": {"in": poor, 1: good, 2: poor, "z": poor}}
    results = cellclaims.diagnose(cells, **keys)
    own = results.depths.set_index("depth")["value"]
    assert encoder(results).value == pytest.approx(own["1"] - own["z"], abs=0.03)
    assert "between layer 1 and layer 2" in " ".join(repr(results).split())
    assert cellclaims.Evidence(cells, **keys).lost_by("2", "CD56", "all").above(0.02).holds
    for spot in cellclaims.scan(cells, **keys).table.itertuples():
        assert spot.value == pytest.approx(results.budget.query("part == 'encoder'")["value"].iloc[0], abs=0.01)
