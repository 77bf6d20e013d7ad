"""The genes that carry a loss, the tokens, and the cells."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse import csr_array, csr_matrix
from sklearn.decomposition import PCA

from cellclaims import StudyError, diagnose, scan
from cellclaims.encoders.gene_ranks import Ranker
from cellclaims.measure.genes import find_genes
from cellclaims.probes.significance import compute_false_discovery_rates
from checkpoints import gene_id, write_teddy
from helpers import confusion, diagnosis, total, whole_report
from textbook import log_normalised

CD8 = {"label": "cell_type", "groups": {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}, "proteins": ["CD8a"]}


def logs_of(cells):
    return log_normalised(cells.X).toarray()


@pytest.fixture
def blind(pbmc):
    """z has never seen the two CD8 genes."""
    others = logs_of(pbmc)[:, ~pbmc.var_names.isin(["CD8A", "CD8B"])]
    pbmc.obsm["X_z"] = PCA(20, svd_solver="full").fit_transform(others)
    return pbmc


def test_hidden_genes_come_first_and_give_back_what_appending_them_does(blind, tmp_path):
    results = diagnose(blind, **CD8, embedding="X_z")
    genes = results.genes
    assert set(genes["gene"][:2]) == {"CD8A", "CD8B"}
    assert set(genes["higher_in"][:2]) == {"CD8"}
    assert genes["evidence"].is_monotonic_decreasing
    assert genes["false_discovery_rate"].max() <= 0.05
    assert ", ".join(genes["gene"][:2]) + " and" in results.diagnoses[0].detail
    assert f"give back {genes['gives_back'][2]:.0%}" in results.diagnoses[0].detail
    assert genes["gives_back"][2] < total(results, "encoder").value

    blind.obsm["X_fixed"] = np.c_[blind.obsm["X_z"], logs_of(blind)[:, blind.var_names.get_indexer(genes["gene"][:3])]]
    gain = total(diagnose(blind, **CD8, embedding="X_fixed"), "kept").value - total(results, "kept").value
    assert genes["low"][2] < gain < genes["high"][2] + 0.03

    results.write(tmp_path)
    assert pd.read_csv(tmp_path / "genes.csv")["gene"].tolist() == genes["gene"].tolist()
    assert "CD8B" in (tmp_path / "figures/figure_genes_all.svg").read_text("utf-8")
    spots = scan(blind, label="cell_type", proteins=["CD8a"], embedding="X_z").table
    assert {"CD8A", "CD8B"} < set(spots["genes"][0].split())
    assert (spots["genes"][spots["reading"] != "loses"] == "").all()


def test_a_lossless_embedding_has_no_gene_to_name(pbmc):
    pbmc.obsm["X_z"] = logs_of(pbmc)
    results = diagnose(pbmc, **CD8, embedding="X_z")
    assert results.genes.empty
    assert "carry" not in results.diagnoses[0].detail
    with pytest.raises(StudyError, match="no gene is named"):
        results.plot(genes=True)


def test_a_quiet_gene_that_is_the_target_is_named_and_not_counted_as_unread(pbmc):
    """Among 2,500 more variable genes, so that the RNA's readers do not get it."""
    rng = np.random.default_rng(0)
    extra = np.c_[rng.poisson(0.5, (len(pbmc), 2500)), rng.random(len(pbmc)) < 0.04]
    names = pd.Index([*pbmc.var_names, *(f"G{number}" for number in range(2500)), "QUIET"])
    counts = csr_matrix(np.c_[pbmc.X.toarray(), extra], dtype=np.float32)
    cells = anndata.AnnData(counts, pbmc.obs.assign(score=extra[:, -1]), pd.DataFrame(index=names))
    cells.obsm["X_z"] = pbmc.obsm["X_z"]
    results = diagnose(cells, **CD8 | {"proteins": ["score"]}, embedding="X_z")
    assert results.genes["gene"][0] == "QUIET"
    assert total(results, "unread").value < 0.1 < 0.75 < results.genes["gives_back"][0]


class Plain:
    """Residuals that are given outright."""

    def __init__(self, values):
        self.values, self.expressed = values.astype(np.float32), np.arange(values.shape[1])

    def screen_genes(self, errors, count):
        return self.expressed

    def read_columns(self, genes):
        return self.values[:, genes]


def test_evidence_is_a_t_test_of_the_products_and_genes_are_chosen_on_other_cells():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 2000))
    errors = 0.45 * values[:, :8].sum(1) + rng.normal(size=300)
    held = np.arange(300) % 5 == 0
    values[:, 99] = np.where(held, np.sign(errors), 0)  # first of all, but only by the cells that are scored
    ((found, gains),) = find_genes(Plain(values), [errors])
    tests = stats.ttest_1samp(values * errors[:, None], 0)
    np.testing.assert_allclose(found.evidence, np.abs(tests.statistic[found.columns]), rtol=5e-3)
    assert set(found.columns) == set(np.flatnonzero(stats.false_discovery_control(tests.pvalue) <= 0.05))
    rates = compute_false_discovery_rates(np.abs(tests.statistic), 299)
    np.testing.assert_allclose(rates, stats.false_discovery_control(tests.pvalue))

    first = np.argsort(-np.abs(stats.ttest_1samp((values * errors[:, None])[~held], 0).statistic))[:3]
    slopes = np.linalg.lstsq(values[~held][:, first], errors[~held], rcond=None)[0]
    np.testing.assert_allclose(gains[held, 2], values[held][:, first] @ slopes, atol=0.02)


def test_the_tokens_are_the_ranked_genes_in_the_columns_of_the_counts():
    ranker = Ranker(np.array([2, -1, 0, 1, 2]), np.ones(3), 2)
    received = ranker.compute_rank_weights(csr_array(np.array([[2, 9, 3, 1, 2], [0, 5, 0, 0, 0.0]]))).toarray()
    first, second = np.log1p([1000, 500])
    np.testing.assert_allclose(received, [[first, 0, second, 0, first], [0] * 5], rtol=1e-6)


@pytest.mark.parametrize("fate", ["unknown", "cut off", "pooled"])
def test_the_budget_parts_tokenising_from_pooling_and_the_advice_follows(data, tmp_path, fate):
    """A tiny TEDDY with random weights. One gene alone marks the group."""
    rng, is_a = np.random.default_rng(0), (data.obs["label"] == "A").to_numpy()
    counts = np.c_[is_a * (5 if fate == "cut off" else 20), 6 + rng.poisson(2, (len(data), 80))]
    genes = [gene_id(number) for number in range(counts.shape[1])]
    known = genes[fate == "unknown" :]
    write_teddy(tmp_path, known, dict.fromkeys(known, 1.0), d_model=8, nlayers=1, ntoken=83, max_position_embeddings=40)
    cells = anndata.AnnData(csr_matrix(counts, dtype=np.float32), data.obs, pd.DataFrame(index=genes))
    model = {"kind": "teddy", "path": str(tmp_path), "precision": "fp32"}
    results = diagnose(cells, label="label", groups={"A": ["A"], "B": ["B1", "B2"]}, model=model)
    assert diagnosis(results) == "representation", results
    gene, steps = results.genes.iloc[0], results.overall.query("part == 'encoder'").set_index("step")["value"]
    assert gene["gene"] == genes[0]
    assert (gene["in_vocabulary"], round(gene["share_among_tokens"])) == (fate != "unknown", fate == "pooled")
    assert steps.drop("").sum() == pytest.approx(steps[""])
    assert steps.drop("").idxmax() == ("in" if fate == "pooled" else "tokens")
    words = {"unknown": "not in the model's vocabulary", "cut off": "read more genes", "pooled": "another pooling"}
    assert words[fate] in whole_report(results)


@pytest.mark.parametrize("target", [{}, {"target": "label", "proteins": None}])
def test_mislabelled_cells_and_doublets_are_named_and_the_first_screen_says_so(pbmc10k, target, tmp_path):
    labels = pbmc10k.obs["cell_type"]
    t_cells, killers = (np.flatnonzero(labels == name) for name in ("CD4+ T cells", "NK cells"))
    wrong, doubled, partners = t_cells[:40], killers[:20], t_cells[40:60]
    pbmc10k.obs.loc[pbmc10k.obs_names[wrong], "cell_type"] = "NK cells"
    counts = pbmc10k.X.toarray()
    counts[doubled] += counts[partners]
    pbmc10k.X = csr_matrix(counts)
    pbmc10k.obsm["protein_expression"].iloc[doubled] += pbmc10k.obsm["protein_expression"].iloc[partners].to_numpy()
    results = diagnose(pbmc10k, **pbmc10k.uns["keys"] | target, embedding="X_z")
    joined = pbmc10k.obs.join(results.cells)
    assert joined["group"].notna().sum() == labels.str.contains("NK|T cells").sum()
    assert joined["looks_mislabelled"].iloc[wrong].mean() >= 0.8
    assert joined["looks_like_doublet"].iloc[doubled].mean() >= 0.5
    others = results.cells.drop(pbmc10k.obs_names[np.r_[wrong, doubled]])
    assert others[["looks_mislabelled", "looks_like_doublet"]].mean().max() < 0.03
    assert results.cells.groupby("group")["mixing"].mean().mean() == pytest.approx(confusion(results).value)
    assert any("of the confusion" in caution and "look mislabelled" in caution for caution in results.cautions)
    results.write(tmp_path)
    assert pd.read_csv(tmp_path / "cells.csv", index_col="cell").index.equals(results.cells.index)
