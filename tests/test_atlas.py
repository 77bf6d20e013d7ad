"""A whole atlas, without groups: what neighbours show, batches, conditions, and tricks that must not win."""

import re
from itertools import product

import anndata
import numpy as np
import pandas as pd
import pytest
from real_cells import LOSSLESS, log_rna, noisy, rna_components, shrunk
from scipy.sparse import csr_matrix
from simulated import write_study
from sklearn.metrics import r2_score
from sklearn.neighbors import NearestNeighbors

import cellclaims
from cellclaims import StudyError
from cellclaims.measure.question.layout import Layout, subsample_atlas
from cellclaims.probes.arrays import subsample_evenly
from cellclaims.probes.pseudobulk import count_differing_genes
from cellclaims.probes.sample import Holdout
from helpers import asked, said
from textbook import clr

PANEL = "protein_expression"
LABELLED = {"label": "cell_type"}
STUDY = """
name = "simulated"
gate = "worse"
data = { path = "cells.h5ad", label = "cell_type", batch = "site" }
model = { kind = "precomputed", depths = { z = "X_z" } }
"""


@pytest.fixture
def atlas(pbmc):
    """Real cells, dealt at random to two sites."""
    del pbmc.obsm["head"], pbmc.uns["keys"]
    pbmc.obs["site"] = np.tile(["north", "south"], len(pbmc) // 2)
    pbmc.obsm["X_z"] = pbmc.obsm["X_z"][:, :12].copy()
    return pbmc


@pytest.fixture
def kang(shared):
    return anndata.read_h5ad(shared / "data/kang_ifn.h5ad")


def indicators(column):
    return pd.get_dummies(column).to_numpy(float)


def scrambled(cells, *labels):
    z, rows = cells.obsm["X_z"].copy(), np.flatnonzero(cells.obs["cell_type"].isin(labels))
    z[rows] = np.random.default_rng(0).permutation(z[rows])
    return z


def ranked(cells, embeddings, **keys):
    return cellclaims.rank(cells, embeddings=embeddings, **LABELLED | keys).table.set_index("model")


def test_with_one_batch_shown_is_the_r_squared_of_the_neighbours_mean(atlas):
    values = clr(atlas.obsm[PANEL].to_numpy(float))
    predictions = values[NearestNeighbors(n_neighbors=15).fit(atlas.obsm["X_z"]).kneighbors()[1]].mean(1)
    found = cellclaims.diagnose(atlas, embedding="X_z").depths["shown"].item()
    assert found == pytest.approx(r2_score(values, predictions, multioutput="variance_weighted"), abs=0.002)


def test_without_antibodies_the_target_is_programmes_that_are_named_by_their_genes(atlas):
    del atlas.obsm[PANEL]
    names = cellclaims.diagnose(atlas, embedding="X_z").overall["protein"].unique()
    assert names[0] == "all"
    assert all(gene in atlas.var_names for name in names[1:] for gene in name.split(" ")[0].split("/"))
    assert any("S100A9" in name for name in names)


def test_a_lossless_embedding_loses_no_programme_and_a_narrow_one_does(atlas):
    def in_the_encoder(embedding):
        overall = cellclaims.diagnose(atlas, embedding=embedding, target="rna").overall
        return overall.query("part == 'encoder'").drop_duplicates("protein").set_index("protein")

    lossless = in_the_encoder(LOSSLESS["skewed"](atlas, 0))
    assert "loses" not in set(lossless["reading"])
    assert lossless["value"]["all"] == pytest.approx(0, abs=0.005)
    assert in_the_encoder(atlas.obsm["X_z"][:, :3])["reading"]["all"] == "loses"


def test_the_first_sentence_of_an_atlas_tells_of_a_loss_in_the_head(pbmc):
    pbmc.obsm["head"] = shrunk(pbmc.obsm["head"], 0.3)
    results = cellclaims.diagnose(pbmc, embedding="X_z", predictions="head", scale="clr")
    lost = results.overall.query("part == 'head'")["value"].iloc[0]
    assert f"Its head loses {100 * lost:.0f} points." in " ".join(repr(results).split())


def test_counting_noise_has_no_programmes(atlas):
    real = atlas.X.toarray()
    noise = np.random.default_rng(0).poisson(np.outer(real.sum(1), real.sum(0) / real.sum()))
    atlas.X = csr_matrix(noise, dtype="f4")
    with pytest.raises(StudyError, match="No gene programme repeats"):
        cellclaims.diagnose(atlas, embedding=rna_components(atlas), target="rna")


def test_neither_raw_rna_nor_labels_nor_a_faint_column_wins(atlas):
    z, labels = atlas.obsm["X_z"], indicators(atlas.obs["cell_type"])
    tricks = {"raw": log_rna(atlas), "labels": labels, "faint": np.c_[z[:, :2], z[:, 2:] / 1000], "two": z[:, :2]}
    table = ranked(atlas, {"honest": z} | tricks, target="rna")
    assert table.index[0] == "honest"
    assert table.shown["raw"] < table.shown["honest"] - 0.02
    assert table["rank"][["labels", "faint", "two"]].min() > 1
    assert table.shown["faint"] == pytest.approx(table.shown["two"], abs=0.005)
    assert table.skill["faint"] > table.skill["two"] + 0.1


@pytest.mark.parametrize("weight", [0.001, 30])
def test_appended_labels_are_named_and_gain_no_rank(atlas, weight):
    poor = atlas.obsm["X_z"][:, :2]
    models = {"with labels": np.c_[poor, weight * indicators(atlas.obs["cell_type"])], "poor": poor, "good": "X_z"}
    ranking = cellclaims.rank(atlas, embeddings=models, **LABELLED)
    assert ranking.table["model"].tolist() == ["good", "poor", "with labels"]
    assert "with labels gives the labels far more exactly" in repr(ranking)
    assert cellclaims.compare(atlas, old=poor, new=models["with labels"], **LABELLED).verdict != "better"


def test_a_model_that_outdoes_our_readers_of_the_rna_keeps_its_rank(atlas):
    atlas.X = csr_matrix(np.random.default_rng(0).binomial(atlas.X.toarray().astype(int), 0.03), dtype="f4")
    ranking = cellclaims.rank(atlas, embeddings={"thin": rna_components(atlas, 12), "full": "X_z"}, **LABELLED)
    assert ranking.table["model"][0] == "full"
    assert "was probably trained on them" not in " ".join(repr(ranking).split())


def test_islands_and_negative_controls_come_last(atlas):
    z, rng = atlas.obsm["X_z"], np.random.default_rng(0)
    models = {"noise": rng.normal(size=z.shape), "islands": np.c_[z, 99 * indicators(atlas.obs["site"])], "mixed": z}
    table = ranked(atlas, models | {"constant": 0 * z}, batch="site")
    assert table.index[:2].tolist() == ["mixed", "islands"]
    assert table.batch_mixing[["mixed", "islands"]].tolist() == pytest.approx([1, 0], abs=0.07)
    assert table.shown["islands"] == pytest.approx(0, abs=0.01)


def test_batches_that_differ_in_their_cell_types_can_mix_fully(atlas):
    is_lymphoid = atlas.obs["cell_type"].str.contains("T cells")
    atlas.obs["site"] = np.where(np.random.default_rng(0).random(len(atlas)) < 0.15 + 0.7 * is_lymphoid, "a", "b")
    assert cellclaims.Monitor(atlas, batch="site", **LABELLED)(atlas.obsm["X_z"])["batch_mixing"] > 0.9


def test_noise_that_mixes_batches_is_not_better_and_a_cleaner_copy_is_not_worse(atlas):
    apart = np.c_[atlas.obsm["X_z"], 4 * indicators(atlas.obs["site"])]
    keys, blurred = LABELLED | {"batch": "site"}, noisy(apart, 1, 0)
    assert cellclaims.compare(atlas, old=apart, new=blurred, **keys).verdict == "worse"
    cleaned = cellclaims.compare(atlas, old=blurred, new=apart, **keys)
    assert cleaned.table.query("figure == 'batch_mixing' and label == ''")["change"].item() < -0.05
    assert cleaned.verdict == "better"


def test_scrambled_labels_are_named(atlas):
    models = {"sound": "X_z", "scrambled": scrambled(atlas, "B cells", "CD14+ monocytes")}
    words = said(cellclaims.rank(atlas, embeddings=models, **LABELLED))
    ((model, labels),) = re.findall(r"(\w+) (?:takes [^.]* and )?loses detail within ([^.]*)\.", words)
    assert (model, set(labels.split(" and "))) == ("scrambled", {"B cells", "CD14+ monocytes"})


def test_the_gate_of_an_atlas_passes_fresh_noise_and_fails_one_scrambled_label(atlas, project):
    del atlas.obsm[PANEL]
    clean = atlas.obsm["X_z"]

    def run_with(embedding, *options):
        atlas.obsm["X_z"] = embedding
        write_study(atlas, project.path, STUDY)
        return project.run(*options)

    assert run_with(noisy(clean, 0.1, 0), "--claims-accept").ret == 0
    claims = {finding["claim"] for finding in project.json("accepted.json")["claims"]}
    assert {"shown", "shown_by_label", "label_transfer", "batch_mixing"} <= claims
    assert "mlp_beats_head" not in claims
    assert run_with(noisy(clean, 0.1, 1), "--claims-check").ret == 0
    result = run_with(scrambled(atlas, "NK cells"), "-m", "shown_by_label")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["* within NK cells is worse*"])


@pytest.mark.parametrize("batch", ["donor", "sample"])
def test_harmony_by_sample_erases_the_interferon_response_and_pca_does_not(kang, batch):
    ranking = cellclaims.rank(kang, embeddings=["X_harmony", "X_pca"], batch=batch, condition="condition", **LABELLED)
    harmony, pca = (ranking.conditions.query(f"model == 'X_{name}'") for name in ("harmony", "pca"))
    assert harmony["reading"].tolist() == ["loses"] * 5
    assert harmony["genes"].str.contains("ISG15").all()
    assert "loses" not in set(pca["reading"])
    assert re.match(r"Use X_pca: it leads X_harmony by .* in response kept\.", said(ranking))


def test_an_appended_condition_does_not_make_up_for_an_erased_response(kang):
    patched = np.c_[kang.obsm["X_harmony"], 20 * indicators(kang.obs["condition"])]
    keys = LABELLED | {"batch": "sample", "condition": "condition"}
    ranking = cellclaims.rank(kang, embeddings={"patched": patched, "pca": "X_pca", "harmony": "X_harmony"}, **keys)
    assert ranking.table["model"][0] == "pca"
    said = " ".join(repr(ranking).split())
    assert "patched gives the conditions far more exactly" in said
    assert said.count("was probably trained on them") == 1
    assert cellclaims.compare(kang, old="X_harmony", new=patched, **keys).verdict != "better"


def test_the_depth_of_sequencing_adds_nothing_to_what_is_shown_of_programmes(atlas):
    """Monocytes have far more counts than lymphocytes, so one slope for all cells would reward it."""
    z, depths = atlas.obsm["X_z"], np.log(atlas.X.sum(1).A1)
    monitor = cellclaims.Monitor(atlas, target="rna")
    assert monitor(np.c_[z, 0.5 * z[:, 0].std() * depths / depths.std()])["shown"] < monitor(z)["shown"] + 0.005


def test_a_file_with_only_logs_gives_the_figures_of_its_counts(atlas):
    keys, z = LABELLED | {"target": "rna", "batch": "site"}, atlas.obsm["X_z"]
    of_counts = cellclaims.Monitor(atlas, **keys)(z)
    atlas.X = csr_matrix(log_rna(atlas))
    assert cellclaims.Monitor(atlas, **keys)(z) == pytest.approx(of_counts, nan_ok=True)


def treated(cells, is_treated):
    """With a simulated response: twelve quiet genes are switched on. Gives components with it, and those without."""
    without, counts = cells.obsm["X_z"], cells.X.toarray()
    genes = np.argsort(-counts.sum(0))[200:212]
    counts[np.ix_(is_treated, genes)] += np.random.default_rng(0).poisson(1, (is_treated.sum(), len(genes)))
    cells.X, cells.obs["drug"] = csr_matrix(counts), np.where(is_treated, "drug", "none")
    return {"kept": rna_components(cells, 12), "erased": without}, set(cells.var_names[genes])


@pytest.mark.parametrize("donors", [2, 4], ids=["within donors", "between donors"])
def test_an_erased_response_is_found_with_its_genes(atlas, donors):
    atlas.obs["donor"] = (np.arange(len(atlas)) % donors).astype(str)
    models, genes = treated(atlas, np.arange(len(atlas)) % 4 < 2)
    lines = cellclaims.rank(atlas, embeddings=models, condition="drug", **LABELLED).conditions
    lines = lines.query("label in ['NK cells', 'CD4+ T cells']").set_index("model")
    assert set(lines.reading["erased"]) == {"loses"}
    assert "loses" not in set(lines.reading["kept"])
    assert set(" ".join(lines.genes["erased"]).split()) <= genes


def test_one_donor_for_each_condition_gets_no_verdict_and_an_idle_drug_no_response(atlas):
    atlas.obs["idle"] = np.where(np.arange(len(atlas)) % 4 < 2, "drug", "none")
    idle = cellclaims.diagnose(atlas, embedding="X_z", donor="site", condition="idle", **LABELLED)
    assert set(idle.conditions.query("label == 'NK cells'")["reading"]) == {"no_response"}
    treated(atlas, (atlas.obs["site"] == "north").to_numpy())
    confounded = cellclaims.diagnose(atlas, embedding="X_z", donor="site", condition="drug", **LABELLED)
    assert set(confounded.conditions["reading"]) == {"no_verdict"}
    assert any("cannot be told from a batch" in caution for caution in confounded.cautions)


def test_a_scan_finds_a_state_within_a_label_and_says_that_pca_keeps_it(atlas):
    del atlas.obsm[PANEL]
    models, genes = treated(
        atlas, (atlas.obs["cell_type"] == "CD4+ T cells").to_numpy() & (np.arange(len(atlas)) % 2 == 0)
    )
    states = {
        name: cellclaims.scan(atlas, embedding=z, **LABELLED).table.query("first == second and reading == 'loses'")
        for name, z in (("erased", models["erased"]), ("lossless", rna_components(atlas, 300)))
    }
    worst = states["erased"].iloc[0]
    assert (worst["first"], worst["in_pca"]) == ("CD4+ T cells", "little")
    assert set(worst["genes"].split()) <= genes
    assert states["lossless"].empty


def test_thinning_spares_the_rare_labels():
    labels = np.repeat([0, 1, 2], [5000, 700, 30])
    rows = subsample_evenly(np.arange(len(labels)), labels, 1030)
    assert np.bincount(labels[rows]).tolist() == [500, 500, 30]


@pytest.mark.parametrize("rare", ["label", "condition", "batch", "test cells"])
def test_an_atlas_of_many_donors_keeps_whole_donors_and_those_of_a_rare_kind(rare):
    """Simulated: 500 donors of 400 cells, of which three have something that no other has."""
    rows, donors = np.arange(200_000), np.arange(200_000) // 400
    is_rare = np.isin(donors, [7, 250, 499])
    columns = {"label": rows % 5, "condition": 0 * rows, "batch": donors}
    holdout = Holdout(rows[~is_rare], rows[is_rare]) if rare == "test cells" else Holdout(rows, rows)
    if rare in columns:
        columns[rare] = np.where(is_rare, 5, rows % 5)
    layout = Layout.from_cells(rows.astype(str), donors, rows, [holdout])
    sizes = np.bincount(donors[subsample_atlas(layout, *columns.values()).order], minlength=500)
    assert sizes.sum() == 40_000
    assert sizes[sizes > 0].min() > 300
    assert sizes[[7, 250, 499]].all()


def test_a_thinned_atlas_of_many_donors_shows_what_as_many_cells_would(atlas, monkeypatch):
    atlas.obs["donor"] = (np.arange(len(atlas)) % 16).astype(str)
    keys = LABELLED | {"embedding": "X_z", "donor": "donor"}
    whole = cellclaims.diagnose(atlas, **keys)
    for module in ("asking", "question.layout"):
        monkeypatch.setattr(f"cellclaims.measure.{module}.CELLS_OF_AN_ATLAS", len(atlas) // 4)
    monkeypatch.setattr("cellclaims.measure.question.layout.DONORS_OF_AN_ATLAS", 4)
    monkeypatch.setattr("cellclaims.measure.question.layout.DONORS_OF_A_KIND", 1)
    thinned = cellclaims.diagnose(atlas, **keys)
    as_many = cellclaims.diagnose(atlas[thinned.cells.index].copy(), **keys)
    assert thinned.depths["shown"].iloc[-1] == pytest.approx(as_many.depths["shown"].iloc[-1], abs=0.005)
    assert "a subsample of the atlas" in thinned.methods
    assert "a subsample of the atlas" not in whole.methods


def test_the_test_of_pseudobulks_holds_its_error_rate_and_finds_a_planted_response():
    """Simulated: six donors, each with a batch effect in every gene."""
    donors, found = np.arange(300) % 6, {0: [], 2: []}
    for seed, effect in product(range(60), found):
        rng = np.random.default_rng(seed)
        logs = rng.normal(5, 1, (300, 100)) + rng.normal(0, 0.2, (6, 100))[donors]
        logs[donors < 3, :5] += effect
        found[effect].append(count_differing_genes(csr_matrix(logs), donors, (donors < 3).astype(int), 0.05))
    assert np.mean(np.array(found[0]) > 0) < 0.1
    assert np.median(found[2]) >= 4


def test_each_claim_on_an_atlas_holds_for_a_sound_embedding_and_is_refuted_for_a_broken_one(atlas):
    models, _ = treated(atlas, np.arange(len(atlas)) % 4 < 2)
    broken = np.c_[models["erased"][:, :1], 99 * indicators(atlas.obs["site"])]
    keys = LABELLED | {"batch": "site", "condition": "drug", "target": "rna"}
    for embedding, verdict in ((rna_components(atlas, 50), "supported"), (broken, "refuted")):
        evidence = cellclaims.Evidence(atlas, embedding=embedding, **keys)
        found = [*asked(evidence, "shown"), *asked(evidence, "batch_mixing")]
        for claim in ("shown_by_label", "condition_kept"):
            found += asked(evidence, claim, label="CD14+ monocytes")
        assert [finding.verdict for finding in found] == [verdict] * 4


def test_a_ranking_tells_every_models_faults_and_its_methods_tell_a_subsample(atlas, tmp_path, monkeypatch):
    monkeypatch.setattr("cellclaims.measure.question.layout.MOST_REGRESSION_CELLS", 400)
    broken = scrambled(atlas, "B cells", "CD14+ monocytes")
    alike = dict.fromkeys("abcdefg", broken)
    assert "loses detail within" not in said(cellclaims.rank(atlas, embeddings=alike, **LABELLED))
    ranking = cellclaims.rank(atlas, embeddings=alike | {"sound": "X_z"}, **LABELLED)
    assert said(ranking).count("loses detail within") == 7
    ranking.write(tmp_path)
    assert "scored on a subsample of 400 cells" in (tmp_path / "ranking.md").read_text()
