"""Studies without antibodies, whose target is the label."""

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, csr_matrix
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from cellclaims import Monitor, StudyError, compare, diagnose, rank, scan
from helpers import diagnosis, said, total
from textbook import log_normalised

CD8 = {"label": "cell_type", "groups": {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}}


@pytest.fixture
def rna(pbmc):
    return anndata.AnnData(pbmc.X, pbmc.obs, pbmc.var, obsm={"X_z": pbmc.obsm["X_z"], "X_4": pbmc.obsm["X_z"][:, :4]})


def test_every_call_works_on_rna_and_labels_and_says_what_its_result_is_about(rna, pbmc):
    results = diagnose(rna, **CD8, embedding="X_4")
    pbmc.obsm["X_4"] = rna.obsm["X_4"]
    pd.testing.assert_frame_equal(results.overall, diagnose(pbmc, **CD8, embedding="X_4", target="label").overall)
    lost = total(results, "encoder").value
    by_antibody = total(diagnose(pbmc, **CD8, proteins=["CD8a"], embedding="X_4"), "encoder").value
    assert abs(lost - by_antibody) < 0.1 < lost
    assert Monitor(rna, **CD8)(rna.obsm["X_4"])["encoder/label"] == pytest.approx(lost, abs=1e-4)

    found = scan(rna, label="cell_type", embedding="X_4")
    assert found.table.iloc[0][["first", "second", "reading"]].tolist() == ["CD4+ T cells", "CD8+ T cells", "loses"]
    ranking, comparison = (
        rank(rna, label="cell_type", embeddings=["X_4", "X_z"], target="label"),
        compare(rna, old="X_z", new="X_4", **CD8),
    )
    assert (ranking.table["model"].tolist(), comparison.verdict) == (["X_z", "X_4"], "worse")
    for table in (results.overall, results.budget, results.genes, found.table.query("first != second")):
        assert set(table["protein"]) == {"label"}
    for result in (results, found, ranking, comparison):
        assert "about the labels" in said(result)
        assert "favour that embedding" in said(result)


@pytest.mark.parametrize("first_component", [0, 1], ids=["along depth", "across it"])
@pytest.mark.parametrize("is_transformed", [False, True])
def test_clusters_of_counting_noise_get_no_answer(rna, first_component, is_transformed):
    rng, real = np.random.default_rng(0), rna[rna.obs["cell_type"] == "CD4+ T cells"].X.toarray()
    counts = csr_array(rng.poisson(np.outer(real.sum(1), real.sum(0) / real.sum())), dtype=np.float32)
    cells = anndata.AnnData(csr_matrix(log_normalised(counts).sqrt() if is_transformed else counts))
    z = PCA(30, svd_solver="full").fit_transform(log_normalised(counts).toarray())
    cells.obs["cluster"] = KMeans(2, n_init=1, random_state=0).fit_predict(z[:, first_component:]).astype(str)
    cells.obsm["X_z"] = z + rng.normal(0, z.std(0), z.shape)
    asked = {"label": "cluster", "groups": {"a": ["0"], "b": ["1"]}}
    results = diagnose(cells, **asked, embedding="X_z")
    assert results.overall.empty
    assert "No answer: the difference between the groups does not repeat" in results.diagnoses[0].detail
    with pytest.raises(StudyError, match="does not repeat"):
        scan(cells, label="cluster", embedding="X_z", target="label")
    with pytest.raises(StudyError, match="does not repeat"):
        Monitor(cells, **asked)


def test_real_groups_get_an_answer_from_values_that_are_no_counts_too(rna):
    rna.X = csr_matrix(log_normalised(rna.X).sqrt())
    assert diagnosis(diagnose(rna, **CD8, embedding="X_4")) == "representation"


def with_antibodies_among_genes(rna, panel):
    names = pd.Index([*rna.var_names[:-4], "CD3", "CD45RA", "CD56", "CD16"])
    return anndata.AnnData(rna.X, rna.obs, pd.DataFrame(index=names), obsm=dict(rna.obsm))


def with_table(key):
    return lambda rna, panel: anndata.AnnData(rna.X, rna.obs, rna.var, obsm={**rna.obsm, key: panel})


UNREAD = {
    "untyped among the genes": with_antibodies_among_genes,
    "an oddly named table": with_table("surface"),
    "an oddly named array": lambda rna, panel: with_table("CITE")(rna, panel.to_numpy()),
    "annotations": lambda rna, panel: anndata.AnnData(rna.X, rna.obs.join(panel), rna.var, obsm=dict(rna.obsm)),
    "a modality": lambda rna, panel: mudata.MuData({"rna": rna, "surface": anndata.AnnData(panel.astype("f4"))}),
}


@pytest.mark.parametrize("form", UNREAD)
def test_antibodies_that_we_fail_to_read_never_pass_for_none(rna, pbmc, form):
    cells = UNREAD[form](rna, pbmc.obsm["protein_expression"])
    with pytest.raises(StudyError, match=r'No antibodies found, though.*target = "label"'):
        scan(cells, label="cell_type", embedding="X_z")
    assert set(diagnose(cells, **CD8, embedding="X_z", target="label").overall["protein"]) == {"label"}


def test_a_study_that_names_proteins_or_has_antibodies_is_not_about_labels(rna, pbmc):
    with pytest.raises(StudyError, match="No antibodies found"):
        diagnose(rna, **CD8, proteins=["CD8a"], embedding="X_z")
    with pytest.raises(StudyError, match="and no proteins"):
        diagnose(pbmc, **CD8, embedding="X_z")
    with pytest.raises(StudyError, match="takes the place of proteins"):
        diagnose(pbmc, **CD8, proteins=["CD8a"], target="label", embedding="X_z")


def test_init_and_the_claims_and_the_gate_work_without_antibodies(rna, project):
    (project.path / "study.toml").unlink()
    del rna.obsm["X_z"]
    rna.write_h5ad(project.path / "rna.h5ad")
    assert project.cli("init", "rna.h5ad").ret == 0
    study = (project.path / "study.toml").read_text("utf-8")
    assert 'target = "label"' in study
    assert project.run("--claims-accept").ret == 0
    (project.path / "study.toml").write_text(study.replace('target = "label"', "#"))  # which is the default here
    assert project.run("--claims-check", "-m", "loss_in_representation").ret == 0
    assert "about the labels" in (project.path / "reports/rna/report.md").read_text("utf-8")


def test_cells_without_a_label_are_left_out_and_not_read_as_another(rna):
    is_lost = np.arange(len(rna)) % 3 == 0
    fewer = rna[~is_lost].copy()
    rna.obs["cell_type"] = rna.obs["cell_type"].where(~is_lost)
    one, other = (
        rank(cells, label="cell_type", embeddings=["X_4", "X_z"], target="label").table for cells in (rna, fewer)
    )
    pd.testing.assert_frame_equal(one, other)


def test_beside_scaled_genes_the_logs_of_all_are_read_and_init_takes_the_components(rna, project):
    rna.X = csr_matrix(log_normalised(rna.X))
    expected, rna.raw = diagnose(rna, **CD8, embedding="X_4").genes, rna.copy()
    scaled = rna[:, ~rna.var_names.str.startswith("CD8")].copy()
    scaled.X = scaled.X.toarray() - scaled.X.toarray().mean(0)
    pd.testing.assert_frame_equal(diagnose(scaled, **CD8, embedding="X_4").genes, expected)
    scaled.obsm = {"X_pca": rna.obsm["X_4"]}
    scaled.write_h5ad(project.path / "scaled.h5ad")
    (project.path / "study.toml").unlink()
    assert (project.cli("init", "scaled.h5ad").ret, project.cli("inspect", "study.toml").ret) == (0, 0)


def test_what_ordinary_files_of_rna_hold_is_no_sign_of_antibodies(rna):
    rna.obs[["total_counts_ribosomal_protein", "total_counts_protein_coding", "prior_antibody", "ADT_treatment"]] = 1
    rna.uns["antibody_response_colors"], rna.obsm["markers"] = ["red"], rna[:, ["CD8A", "CD8B"]].to_df()
    rna.var_names = rna.var_names.str.replace("CTSW", "CD8B")
    assert set(diagnose(rna, **CD8, embedding="X_4").genes["gene"][:3]) == {"CD8A", "CD8B", "CD8B-1"}
    rna.obs["nCount_ADT"] = 1
    with pytest.raises(StudyError, match="though obs has 'nCount_ADT'"):
        diagnose(rna, **CD8, embedding="X_4")


def test_a_classifier_is_judged_as_the_head_and_never_ignored(rna):
    is_cd4 = rna[:, "CD8B"].X.toarray()[:, 0] == 0
    rna.obsm["classifier"] = pd.DataFrame({"label": 0.1 + 0.8 * is_cd4}, rna.obs_names)
    keys = {"embedding": "X_z", "predictions": "classifier", "target": "label"}
    assert total(diagnose(rna, **CD8, **keys), "head", "information").value > 0.05
    with pytest.raises(StudyError, match="is named like one of the labels"):
        scan(rna, label="cell_type", **keys)
