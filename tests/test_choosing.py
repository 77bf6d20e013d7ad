"""Choosing among embeddings and graphs: across batches, by label transfer, and in screens. The cells are real."""

import anndata
import known_orders
import numpy as np
import pandas as pd
import pytest
from common import Options
from known_orders import INTERFERON_PATHWAY, indicators, laid_on, with_a_tell, with_islands
from real_cells import noisy, rna_components
from scipy.sparse import csr_matrix
from sklearn.linear_model import LinearRegression
from sklearn.metrics import balanced_accuracy_score, r2_score, recall_score
from sklearn.neighbors import NearestNeighbors, kneighbors_graph
from sklearn.preprocessing import normalize

import cellclaims
from cellclaims import StudyError
from cellclaims.probes.significance import compute_wilson_interval
from helpers import asked, said
from textbook import clr

KEYS = {"label": "cell_type", "batch": "site"}
DECIDING = {"condition_kept": 0.1, "shown": 0.02, "label_transfer": 0.05, "batch_mixing": 0.1}


@pytest.fixture
def cells(pbmc):
    """Dealt to three sites. Only the first has B cells, and `X_apart` has a shift for each site."""
    del pbmc.obsm["head"], pbmc.uns["keys"]
    sites = np.where(pbmc.obs["cell_type"] == "B cells", 0, np.arange(len(pbmc)) % 3)
    z = pbmc.obsm["X_z"] = pbmc.obsm["X_z"][:, :12].copy()
    pbmc.obs["site"] = sites.astype(str)
    pbmc.obsm["X_apart"] = np.c_[z, 7 * indicators(sites)]
    return pbmc


def rank(cells, embeddings, **keys):
    return cellclaims.rank(cells, embeddings=embeddings, **KEYS | keys)


def find_voters(cells, key):
    sites, labels = cells.obs["site"].to_numpy(), cells.obs["cell_type"].to_numpy()
    for cell, near in enumerate(NearestNeighbors(n_neighbors=50).fit(cells.obsm[key]).kneighbors()[1]):
        if np.sum((sites != sites[cell]) & (labels == labels[cell])) >= 15:
            near = near[sites[near] != sites[cell]]
        yield near[:15]


@pytest.mark.parametrize("make", known_orders.SETS, ids=lambda make: make.__name__)
def test_rank_and_compare_find_the_known_order(make, shared):
    assert make(Options(0, shared / "data")).find_mistakes() == []


def test_shown_is_the_r_squared_of_voters_from_other_batches(cells):
    values = clr(cells.obsm["protein_expression"].to_numpy(float))
    sites = indicators(cells.obs["site"])
    additive = LinearRegression().fit(np.c_[sites, indicators(cells.obs["cell_type"])], values)
    values -= sites @ additive.coef_[:, :3].T
    voters = list(find_voters(cells, "X_apart"))
    assert min(map(len, voters)) == 0
    predictions = [values[near].mean(0) if len(near) else values.mean(0) for near in voters]
    found = cellclaims.Monitor(cells, **KEYS)(cells.obsm["X_apart"])["shown"]
    assert found == pytest.approx(r2_score(values, predictions, multioutput="variance_weighted"), abs=0.002)


def test_label_transfer_is_the_balanced_accuracy_of_the_same_voters(cells):
    labels = cells.obs["cell_type"].to_numpy()
    votes = [list(labels[near]) for near in find_voters(cells, "X_apart")]
    predicted = np.array([max(of_cell, key=of_cell.count, default="none") for of_cell in votes])
    is_common = cells.obs["cell_type"].map(cells.obs["cell_type"].value_counts()).astype(int) >= 15
    ranking = rank(cells, ["X_apart", "X_z"])
    overall = ranking.table.set_index("model").loc["X_apart"]
    with pytest.warns(UserWarning, match="y_pred contains"):
        assert overall.label_transfer == pytest.approx(balanced_accuracy_score(labels[is_common], predicted[is_common]))
    assert overall.label_transfer_low < overall.label_transfer < overall.label_transfer_high

    by_label = ranking.by_label.query("model == 'X_apart'").dropna(subset="label_transfer")
    recalls = recall_score(labels, predicted, labels=by_label["label"], average=None)
    assert by_label["label_transfer"].tolist() == pytest.approx(recalls)


def test_a_label_that_always_transfers_has_a_narrow_interval():
    for size in range(100, 200):  # for some of which the weights sum to just under 1
        weights = np.full(size, 1 / size)
        low, high = compute_wilson_interval(min(float(weights @ np.ones(size)), 1), 1e-4, weights)
        assert (low > 0.95, high) == (True, pytest.approx(1))


def test_fused_types_are_named_with_the_label_that_they_are_taken_for(cells):
    cells.obsm["fused"] = laid_on(cells.obsm["X_z"], cells.obs["cell_type"], ["NK cells"], "CD4+ T cells")
    ranking = rank(cells, ["fused", "X_z"])
    assert ranking.by_label.set_index(["model", "label"])["taken_for"]["fused", "NK cells"] == "CD4+ T cells"
    assert "NK cells for CD4+ T cells" in said(ranking)
    comparison = cellclaims.compare(cells, old="X_z", new="fused", **KEYS).table
    assert "NK cells" in comparison.query("figure == 'label_transfer' and verdict == 'worse'")["label"].tolist()


def test_label_transfer_is_a_claim_and_is_not_given_for_clusters(cells):
    cells.obsm["islands"] = with_islands(cells.obsm["X_z"], cells.obs["site"])
    for embedding, verdict in ((rna_components(cells, 50), "supported"), ("islands", "refuted")):
        evidence = cellclaims.Evidence(cells, embedding=embedding, **KEYS)
        found = [*asked(evidence, "label_transfer"), *asked(evidence, "label_transfer_by_label", label="NK cells")]
        assert [finding.verdict for finding in found] == [verdict] * 2
    assert np.isnan(cellclaims.Monitor(cells, batch="site")(cells.obsm["X_z"])["label_transfer"])


def test_the_first_sentence_gives_the_figure_that_decided_and_never_a_negative_control(cells):
    z = cells.obsm["X_z"]
    models = {"noise": np.random.default_rng(0).normal(size=z.shape), "z": z, "twin": noisy(z, 0.05, 0)}
    level = rank(cells, models)
    assert level.table["rank"].tolist() == [1, 1, 3]
    assert "noise" not in said(level).split(" Model ")[0]
    assert "level with" in said(level)

    slightly_apart = np.c_[z, 3 * indicators(cells.obs["site"])]
    assert said(rank(cells, {"apart": slightly_apart, "z": z})).split(". ")[0].endswith("in batch mixing")
    assert said(rank(cells, {"two": z[:, :2], "z": z})).split(". ")[0].endswith("in biology shown")


def test_a_lead_in_biology_outweighs_a_loss_in_mixing_but_not_one_in_a_label(cells):
    z = cells.obsm["X_z"]
    old, new = noisy(z, 0.8, 0), np.c_[z, 3 * indicators(cells.obs["site"])]
    comparison = cellclaims.compare(cells, old=old, new=new, **KEYS)
    assert comparison.table.query("figure == 'batch_mixing' and label == ''")["verdict"].item() == "outweighed"
    assert comparison.verdict == "better"

    is_b = (cells.obs["cell_type"] == "B cells").to_numpy()
    scattered = z.copy()
    scattered[is_b] = z[~is_b][: is_b.sum()]
    comparison = cellclaims.compare(cells, old=noisy(z, 1.5, 0), new=scattered, **KEYS)
    assert comparison.table.query("figure == 'shown' and label == ''")["verdict"].item() == "better"
    assert comparison.verdict == "worse"


def test_a_few_points_of_programmes_leave_two_models_level_but_still_fail_a_gate(shared):
    cells = anndata.read_h5ad(shared / "data/real_models.h5ad")
    ranking = cellclaims.rank(cells, embeddings=["X_pca10", "X_actinn_1"], target="rna")
    assert ranking.table["shown_gap"].max() > 0.03
    assert ranking.table["rank"].tolist() == [1, 1]
    assert "Antibodies or labels could" in said(ranking)
    comparison = cellclaims.compare(cells, old="X_pca10", new="X_scanvi", target="rna")
    shown = comparison.table.query("figure == 'shown' and label == ''").iloc[0]
    assert (-0.05 < shown.high < -0.02, shown.verdict) == (True, "worse")


def test_a_screen_names_the_erased_knock_outs_and_a_tell_does_not_hide_them(shared):
    known = known_orders.knock_outs(Options(0, shared / "data"))
    known.cells.obsm["tell"] = with_a_tell(known.cells.obsm["erased"], known.cells.obs["target"], 0.1)
    ranking = cellclaims.rank(known.cells, embeddings=["erased", "tell", "X_harmony"], **known.keys)
    assert len(ranking.conditions) == 3 * 25
    lost = ranking.conditions.query("reading == 'loses'")
    assert lost.groupby("model")["condition"].apply(sorted).to_dict() == dict.fromkeys(
        ["erased", "tell"], INTERFERON_PATHWAY
    )
    assert lost["genes"].str.contains("STAT1").all()
    assert all(name in said(ranking) for name in INTERFERON_PATHWAY)


def test_guides_that_do_nothing_get_no_response(shared):
    screen = anndata.read_h5ad(shared / "data/papalexi.h5ad")
    screen.obs["guide"] = np.random.default_rng(0).integers(0, 40, len(screen))
    found = cellclaims.diagnose(screen, embedding="X_harmony", batch="batch", condition="guide", control=0).conditions
    assert found["reading"].tolist() == ["no_response"] * 39


def test_a_screen_with_labels_has_a_row_for_each_label_and_perturbation(cells):
    erased, counts = cells.obsm["X_z"], cells.X.toarray()
    cells.obs["guide"] = np.resize(["none", "active", "idle", "none", "active"], len(cells))
    is_hit = ((cells.obs["guide"] == "active") & (cells.obs["cell_type"] == "CD4+ T cells")).to_numpy()
    genes = np.argsort(-counts.sum(0))[200:215]
    counts[np.ix_(is_hit, genes)] += np.random.default_rng(0).poisson(2, (is_hit.sum(), len(genes)))
    cells.X = csr_matrix(counts)
    keys = {"label": "cell_type", "condition": "guide", "control": "none", "embedding": erased}
    lost = cellclaims.diagnose(cells, **keys).conditions.query("reading == 'loses'")
    assert lost[["label", "condition"]].to_numpy().tolist() == [["CD4+ T cells", "active"]]
    (finding,) = asked(cellclaims.Evidence(cells, **keys), "condition_kept", label="active in CD4+ T cells")
    assert finding.verdict == "refuted"
    with pytest.raises(StudyError, match=r"The control 'ntc' is not a value .* 'none'"):
        cellclaims.diagnose(cells, **keys | {"control": "ntc"})


@pytest.mark.parametrize("noise", [0.05, 0.15, 0.5])
def test_a_column_that_only_tells_the_condition_gains_nothing(shared, noise):
    kang = anndata.read_h5ad(shared / "data/kang_ifn.h5ad")
    keys = {"label": "cell_type", "batch": "sample", "condition": "condition"}
    tell = with_a_tell(kang.obsm["X_harmony"], kang.obs["condition"], noise)
    comparison = cellclaims.compare(kang, old="X_harmony", new=tell, **keys)
    assert comparison.table.query("figure == 'condition_kept' and label == ''")["change"].item() < 0.03
    assert comparison.verdict != "better"


@pytest.mark.parametrize("neighbours", [15, 60])
@pytest.mark.parametrize("weights", ["distances", "similarities"])
def test_a_graph_has_the_figures_of_the_embedding_that_it_was_made_from(cells, neighbours, weights, tmp_path):
    graph = kneighbors_graph(cells.obsm["X_apart"], neighbours, mode="distance")
    if weights == "similarities":
        graph.data = 1 / graph.data
    cells.obsp["graph_connectivities"] = graph
    cells.write_h5ad(tmp_path / "cells.h5ad")
    ranking = rank(tmp_path / "cells.h5ad", ["graph", "X_apart"])
    of_graph, of_embedding = (ranking.table.set_index("model").loc[name] for name in ("graph", "X_apart"))
    for figure in ("rank", "shown", "label_transfer"):
        assert of_graph[figure] == pytest.approx(of_embedding[figure], abs=1e-3)
    assert of_graph.batch_mixing == pytest.approx(of_embedding.batch_mixing, abs=0.04)
    assert np.isnan(of_graph.skill)
    assert ("through a graph of its nearest 15" in said(ranking)) == (neighbours == 15)


def test_a_graph_is_compared_in_any_form_and_never_read_as_an_embedding(cells):
    graph = cells.obsp["graph"] = cells.obsm["stray"] = kneighbors_graph(cells.obsm["X_apart"], 20)
    for new in ("graph", "stray", graph, graph.toarray()):
        comparison = cellclaims.compare(cells, old="X_z", new=new, **KEYS)
        assert comparison.verdict == "worse"
        assert "embedding" not in set(comparison.table["figure"])
        with pytest.raises(StudyError, match="is a neighbour graph"):
            cellclaims.diagnose(cells, embedding=new, **KEYS)
    with pytest.raises(StudyError, match="is a neighbour graph"):
        cellclaims.Monitor(cells, **KEYS)(graph)
    with pytest.raises(StudyError, match="too few to compare it fairly"):
        rank(cells, {"z": "X_z", "thin": kneighbors_graph(cells.obsm["X_z"], 3)})


def test_cosine_is_the_distance_between_rows_of_unit_length(cells):
    z = cells.obsm["X_z"]
    stretched = z * np.random.default_rng(0).lognormal(size=(len(z), 1))
    by_cosine = cellclaims.Monitor(cells, metric="cosine", **KEYS)(stretched)
    by_distance = cellclaims.Monitor(cells, **KEYS)
    for figure in ("shown", "label_transfer", "batch_mixing"):
        assert by_cosine[figure] == pytest.approx(by_distance(normalize(z))[figure], abs=1e-3)
    assert by_distance(stretched)["shown"] < by_cosine["shown"] - 0.02


def test_a_scan_leads_with_what_pca_keeps(cells):
    of_pca = cellclaims.scan(cells, embedding=rna_components(cells, 30), label="cell_type")
    assert not of_pca.table["is_blind_spot"].any()
    assert "worst blind spot" not in said(of_pca)

    narrow = cellclaims.scan(cells, embedding=rna_components(cells, 3), label="cell_type").table
    assert narrow["is_blind_spot"][0]
    assert narrow["is_blind_spot"].is_monotonic_decreasing
    assert narrow["in_pca"][0] != "loses"


def test_a_rankings_figure_has_the_gaps_and_two_maps_of_each_model_and_its_table_a_row(cells):
    ranking = rank(cells, ["X_apart", "X_z"])
    titles = [axes.get_title() for axes in ranking.plot().axes]
    assert titles[:3] == ["Biology shown", "Label transfer", "Batch mixing"]
    assert (titles.count("1. X_z"), titles.count("2. X_apart")) == (2, 2)

    first = ranking.table.iloc[0]
    assert ranking.for_a_paper.iloc[0, :3].tolist() == [
        1,
        "X_z",
        f"{100 * first.shown:.1f} ({100 * first.shown_low:.1f} to {100 * first.shown_high:.1f})",
    ]
    assert len(ranking.for_a_paper) == 2


def test_the_order_never_contradicts_the_table(cells):
    z = cells.obsm["X_z"]
    models = {f"noise {size}": noisy(z, size, 0) for size in (0, 0.3, 0.6, 1)}
    models |= {f"shift {size}": np.c_[z, size * indicators(cells.obs["site"])] for size in (2, 4, 8)}
    table = rank(cells, models).table
    for _, (ahead, behind) in pd.merge(table.index.to_frame(), table.index.to_frame(), how="cross").iterrows():
        if table["rank"][ahead] < table["rank"][behind]:
            gaps = [table[figure][ahead] - table[figure][behind] for figure in DECIDING]
            assert any(gap > margin for gap, margin in zip(gaps, DECIDING.values(), strict=True))


def test_a_graph_in_which_no_donor_reaches_another_keeps_no_response_between_donors(cells):
    cells.obs["donor"], counts = (np.arange(len(cells)) % 4).astype(str), cells.X.toarray()
    cells.obs["disease"] = cells.obs["donor"] < "2"
    counts[cells.obs["disease"], 100:115] += 3
    cells.X = csr_matrix(counts)
    models = {"z": rna_components(cells, 12)}
    models["islands"] = kneighbors_graph(with_islands(models["z"], cells.obs["donor"]), 15)
    table = rank(cells, models, batch="donor", condition="disease").table.set_index("model")
    assert table.loc["islands", ["condition_kept", "batch_mixing"]].tolist() == pytest.approx([0, 0], abs=0.02)
    assert table.condition_kept["z"] > 0.9


def test_a_screen_without_labels_credits_no_model_with_its_clusters():
    """Simulated. Each donor has one condition, and the drug gives half of its cells another type."""
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"donor": np.repeat(np.arange(8), 150), "guide": np.repeat(["none", "drug"], 600)})
    is_changed = (obs["guide"] == "drug").to_numpy() & (rng.random(1200) < 0.5)
    type_factors, states = 4.0 * is_changed[:, None].repeat(4, axis=1), rng.normal(size=(1200, 4))
    screen = known_orders.simulate_cells(obs, np.c_[type_factors, states], np.empty((1200, 0)), rng)
    graph = kneighbors_graph(states, 60, mode="distance")
    screen.obsp["erases"], screen.obsm["keeps"] = graph, np.c_[type_factors, states]
    ranking = cellclaims.rank(screen, embeddings=["keeps", "erases"], donor="donor", condition="guide", control="none")
    assert ranking.table.set_index("model")["condition_kept"].to_dict() == pytest.approx(
        {"keeps": 1, "erases": 0}, abs=0.15
    )


def test_batch_mixing_has_no_bound_below_zero(cells):
    sites = pd.get_dummies(cells.obs["site"]).to_numpy(float)
    sites[:2] = sites[:2, ::-1]  # two cells stray from their islands
    islands = np.c_[cells.obsm["X_z"], 100 * sites]
    table = cellclaims.rank(cells, embeddings={"z": "X_z", "islands": islands}, **KEYS).table.set_index("model")
    assert 0 <= table.loc["islands", "batch_mixing_low"] < table.loc["islands", "batch_mixing"] < 0.05
