"""Models that a user trained with scvi-tools and saved, held against scvi-tools' own outputs."""

import shutil
from functools import cache

import anndata
import mudata
import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix

from cellclaims import Evidence, StudyError
from helpers import choices_of, outputs_of
from textbook import clr

scvi = pytest.importorskip("scvi")
pytestmark = pytest.mark.filterwarnings("ignore")
PANEL, LAST, WORD = "protein_expression", np.arange(520, 780), {"never_saw_test_proteins": True}
QUESTION = {
    "label": "cell_type",
    "groups": {"NK": ["NK cells"], "T": ["CD4+ T cells", "CD8+ T cells"]},
    "proteins": ["CD56", "CD3"],
}


@pytest.fixture(scope="module")
def original(pbmc_with_model):
    some = pbmc_with_model[:780]
    cells = anndata.AnnData(csr_matrix(some.X, dtype=np.float32), some.obs.copy(), some.var.copy())
    cells.obsm[PANEL] = some.obsm[PANEL].astype(np.float32)
    cells.obs["lane"] = np.repeat(["a", "b", "c"], 260)
    return cells


@pytest.fixture
def cells(original):
    return original.copy()


def trained(kind, cells, setup=(), **options):
    scvi.settings.seed, cls, setup = 0, getattr(scvi.model, kind), {"batch_key": "lane"} | dict(setup)
    if kind == "TOTALVI":
        options["empirical_protein_background_prior"] = False
    if isinstance(cells, mudata.MuData):
        cls.setup_mudata(cells, **setup)
    else:
        cls.setup_anndata(cells, **setup | ({"protein_expression_obsm_key": PANEL} if kind == "TOTALVI" else {}))
    return fitted(cls(cells, n_latent=6, **options))


def fitted(model):
    model.train(max_epochs=3, accelerator="cpu", enable_progress_bar=False)
    return model


def blanked(cells, lane="c"):
    cells = cells.copy()
    cells.obsm[PANEL].loc[cells.obs["lane"] == lane] = 0
    return cells


@pytest.fixture(scope="module")
def plain(original):
    """An scVI whose genes are in another order, or a totalVI that had lane c without proteins."""
    return cache(lambda kind: trained(kind, blanked(original[:, ::-1]), encode_covariates=True))


@pytest.fixture
def keys_of(tmp_path_factory):
    def save(model, **saving):
        model.save(folder := tmp_path_factory.mktemp("model"), overwrite=True, **saving)
        return {"kind": type(model).__name__.lower(), "path": folder}

    return save


def opened(cells, model, test="c", **keys):
    return Evidence(cells, **QUESTION, model=model, split={"column": "lane", "test": [test]}, **keys)


def note(evidence):
    """What the report says of how the model was run."""
    return choices_of(evidence)["Fit"]


def assert_own_z(evidence, model, rows=slice(None)):
    np.testing.assert_allclose(evidence.embedding("z")[rows], model.get_latent_representation()[rows], atol=1e-4)


def stops(words, cells, model, test="c", **keys):
    with pytest.raises(StudyError, match=words):
        opened(cells, model, test, **keys)


def per_10000(counts):
    return csr_matrix(counts.multiply(1e4 / counts.sum(1)), dtype=np.float32)


def test_an_scvi_gives_its_own_z_and_the_layer_before(cells, plain, keys_of):
    model = plain("SCVI")
    found = opened(cells, keys_of(model))
    assert found.depths == ["1", "z"]
    assert_own_z(found, model)
    from_layer = model.module.z_encoder.mean_encoder(torch.tensor(found.embedding("1"))).detach()
    np.testing.assert_allclose(from_layer, found.embedding("z"), atol=1e-5)


def test_a_folder_with_prefixes(cells, plain, keys_of):
    keys = keys_of(model := plain("SCVI"), prefix="one_")
    assert_own_z(opened(cells, keys), model)
    plain("TOTALVI").save(keys["path"], prefix="two_", overwrite=True)
    stops("Set model.path to one of these files", cells, keys)
    stops('is a TOTALVI, not a SCVI: set kind = "totalvi"', cells, keys | {"path": keys["path"] / "two_model.pt"})
    (keys["path"] / "model.pt").write_text("no model")
    stops("scvi-tools cannot run", cells, keys)


def test_every_kind_of_covariate_and_genes_named_by_genome(cells, keys_of):
    cells.var_names = "GRCh38_" + cells.var_names
    rng = np.random.default_rng(0)
    cells.obs = cells.obs.assign(
        dividing=rng.random(780) < 0.5, mito=rng.random(780), day=rng.choice([2, 10], 780), size=1.0
    )
    setup = {
        "continuous_covariate_keys": ["dividing", "mito"],
        "categorical_covariate_keys": ["day"],
        "size_factor_key": "size",
    }
    keys = keys_of(model := trained("SCVI", cells.copy(), setup, encode_covariates=True))
    assert_own_z(opened(cells, keys), model)
    cells.var_names = cells.var_names.str.removeprefix("GRCh38_")
    assert_own_z(opened(cells, keys), model)
    cells.obs.loc[cells.obs_names[-1], "day"] = 3  # of a test cell
    stops("cannot read '3' in the column 'day'", cells, keys)
    del cells.obs["day"]
    stops("reads the column 'day', which the data lacks", cells, keys)


def test_a_logistic_normal_gives_its_mean(cells, keys_of):
    model = trained("SCVI", cells.copy(), latent_distribution="ln")
    z = opened(cells, keys_of(model)).embedding("z")
    assert abs(z - model.get_latent_representation()).mean() < 0.004  # both are sampled


def test_an_scvi_is_fed_the_layer_that_it_was_set_up_on(cells, keys_of):
    cells.layers["counts"], cells.layers["soupx"] = cells.X.copy(), cells.X.copy()
    cells.layers["soupx"].data *= np.random.default_rng(0).uniform(0.5, 1, cells.X.nnz).astype(np.float32)
    keys = keys_of(model := trained("SCVI", cells.copy(), {"layer": "soupx"}))
    assert_own_z(found := opened(cells, keys), model)
    assert note(found) == "a saved SCVI; fed layers/soupx"
    cells.X = cells.layers.pop("soupx")
    stops("layers/soupx, which the data lacks.*set data.counts", cells, keys)
    assert_own_z(opened(cells, keys, counts="X"), model)


def test_an_scvi_is_never_fed_normalised_values(cells, plain, keys_of):
    keys, counts = keys_of(model := plain("SCVI")), cells.X
    cells.X = per_10000(counts)
    stops("not counts per 10,000", cells, keys)
    cells.X, cells.layers["counts"] = cells.X.log1p(), counts
    stops('set data.counts = "layers/counts"', cells, keys)  # it might have trained on the logs
    assert_own_z(opened(cells, keys, counts="layers/counts"), model)
    assert_own_z(opened(cells, keys_of(model, save_anndata=True)), model)
    stops("did not train on counts", cells, keys_of(trained("SCVI", cells.copy()), save_anndata=True))


def test_counts_never_stand_in_for_a_layer_of_bins(cells, keys_of):
    bins = cells.X.copy()
    bins.data = np.digitize(bins.data, [0, 2, 4, 8]).astype(np.float32)
    cells.layers["binned"] = bins
    keys = keys_of(model := trained("SCVI", cells.copy(), {"layer": "binned"}))
    assert_own_z(opened(cells, keys), model)
    assert_own_z(opened(cells, keys, counts="X"), model)
    del cells.layers["binned"]
    for named in ({}, {"counts": "X"}):
        stops("counts cannot stand in.*store the result in layers/binned", cells, keys, **named)


def test_counts_never_stand_in_for_a_layer_of_logs(cells, keys_of):
    for layer in ("data", "log1p_norm"):
        cells.layers[layer] = per_10000(cells.X).log1p()
    by_values = keys_of(trained("SCVI", cells.copy(), {"layer": "data"}))
    by_name = keys_of(trained("SCVI", cells.copy(), {"layer": "log1p_norm"}))
    del cells.layers["log1p_norm"]
    stops("layers/data, which holds scaled or logged values.*in obsm", cells, by_values, counts="X")
    stops("layers/log1p_norm, which the data lacks.*counts cannot stand in", cells, by_name, counts="X")


def test_missing_genes_are_zeros_only_for_a_query_that_lacked_them(cells, plain, keys_of):
    keys, query = keys_of(plain("SCVI")), cells[:, 20:].copy()
    stops("lacks 20 of the model's 500 genes", query, keys)
    query.obs["lane"] = np.repeat(["x", "y", "z"], 260)
    prepared = query.copy()
    scvi.model.SCVI.prepare_query_anndata(prepared, str(keys["path"]))
    stops("cannot read 'x', 'y', 'z' in the column 'lane'", prepared, keys, "z")
    model = fitted(scvi.model.SCVI.load_query_data(prepared, str(keys["path"])))
    assert_own_z(found := opened(query, keys_of(model, save_anndata=True), "z"), model)
    assert "20 of its 500 genes are not in the data" in note(found)
    # Without its cells, nothing shows that the query lacked these genes too.
    stops("lacks 20 of the model's 500 genes", query, keys_of(model, save_anndata=False), "z")


def test_an_scvi_that_reads_antibodies_as_genes_is_refused(cells, keys_of):
    panel = cells.obsm.pop(PANEL)
    both = anndata.concat([cells, anndata.AnnData(panel.add_suffix("_TotalSeqB"))], axis=1, merge="first")
    stops("reads antibodies among its genes", both, keys_of(trained("SCVI", both.copy())))


def test_a_scanvi_and_its_query_need_no_labels(cells, plain, keys_of):
    own = plain("SCVI").adata.copy()
    own.obs["taught"] = own.obs["cell_type"].astype(str)
    model = fitted(scvi.model.SCANVI.from_scvi_model(plain("SCVI"), "none", "taught", own))
    for kind in ("scvi", "scanvi"):
        assert_own_z(found := opened(cells, keys_of(model) | {"kind": kind}), model)
    assert "learnt from the labels in 'taught'" in note(found)
    own = own.copy()
    own.obs["taught"] = np.resize(["NK cells", "CD4+ T cells"], 780)
    query = fitted(scvi.model.SCANVI.load_query_data(own, model))
    assert_own_z(opened(cells, keys_of(query)), query)
    stops("a scanvi model needs path", cells, {"kind": "scanvi"})


def test_a_minified_scvi_reads_the_datas_counts(cells, plain, keys_of):
    model = scvi.model.SCVI.load(keys_of(plain("SCVI"))["path"], own := plain("SCVI").adata.copy())
    own.obsm["X_latent_qzm"], own.obsm["X_latent_qzv"] = model.get_latent_representation(return_dist=True)
    model.minify_adata()
    assert_own_z(opened(cells, keys_of(model, save_anndata=True)), plain("SCVI"))


def sampled_mean(model, batch, monkeypatch):
    """scvi-tools' mean over sampled backgrounds, at the latent mean, with the likelihood's factor for the batch."""

    def at_latent_mean(sample):
        return lambda normal, size=(): (
            normal.loc.expand(*size, *normal.loc.shape) if normal.loc.shape[-1] == 6 else sample(normal, size)
        )

    with monkeypatch.context() as patched:
        for name in ("sample", "rsample"):
            patched.setattr(torch.distributions.Normal, name, at_latent_mean(getattr(torch.distributions.Normal, name)))
        keys = {"indices": LAST[:20], "transform_batch": batch, "n_samples": 400, "include_protein_background": True}
        theirs = model.get_normalized_expression(**keys)[1].to_numpy()
    return theirs * model.module.log_per_batch_efficiency[:, "abc".index(batch)].exp().detach().numpy()


def test_a_totalvis_head_averages_the_batches_that_measured_an_antibody(cells, keys_of, monkeypatch):
    own = blanked(cells)
    own.obsm[PANEL].iloc[:260, 0] = 0
    model = trained("TOTALVI", own)
    model.module.log_per_batch_efficiency.data[:, 0] += 2  # so that lane a stands out
    found = opened(cells, keys_of(model))
    assert_own_z(found, model, LAST)
    as_a, as_b = (sampled_mean(model, batch, monkeypatch) for batch in "ab")
    errors = abs(np.log(np.c_[as_b[:, 0], (as_a + as_b)[:, 1:] / 2] / outputs_of(found).predicted[LAST[:20]]))
    assert max(np.median(errors[:, 0]), np.median(errors)) < 0.1


def test_saved_cells_tell_a_leak_whatever_they_are_called_now(cells, plain, keys_of):
    keys = keys_of(plain("TOTALVI"), save_anndata=True, prefix="run_")
    cells.obs_names = [f"cell {number}" for number in range(780)]
    cells.obs["lane"] = np.repeat(["c", "b", "a"], 260)
    stops("trained on the proteins of 260 test cells", cells, keys | WORD)
    assert note(opened(cells, keys, "a")).endswith("the cells saved with it hold no test cell's proteins")


def test_a_cell_that_it_had_both_with_and_without_proteins_is_a_leak(cells, keys_of):
    again = cells[LAST].copy()
    again.obs["lane"] = "a"
    model = trained("TOTALVI", anndata.concat([blanked(cells), again], index_unique="-"))
    stops("trained on the proteins of 260 test cells", cells, keys_of(model, save_anndata=True))


def test_saved_cells_with_other_counts_tell_a_leak_only_by_id(cells, plain, keys_of):
    keys = keys_of(plain("TOTALVI"), save_anndata=True)
    cells.X.data += 1
    stops("trained on the proteins of 260 test cells", cells, keys | WORD, "a")
    cells.obs_names = "new " + cells.obs_names
    stops("Cannot tell.*other counts.*never_saw_test_proteins = true", cells, keys, "a")


def test_without_saved_cells_the_report_says_what_blindness_rests_on(cells, plain, keys_of):
    keys = keys_of(plain("TOTALVI"))
    assert note(opened(cells, keys)).endswith("rests on the data's column 'lane'")
    stops("Cannot tell.*save_anndata=True", cells, keys, "a")
    cells.obs["lane"] = np.repeat(["x", "y", "z"], 260)
    stops("Cannot tell.*never_saw_test_proteins = true", cells, keys, "z")
    assert note(opened(cells, keys | WORD, "z")).endswith("could not be checked, and rests on your word")
    stops("is for a saved model", cells, {"kind": "totalvi"} | WORD, "z")


def test_another_models_cells_in_the_folder_prove_nothing(cells, plain, keys_of):
    keys = keys_of(trained("TOTALVI", blanked(cells, "a")))
    shutil.copy(keys_of(plain("TOTALVI"), save_anndata=True)["path"] / "adata.h5ad", keys["path"])
    stops("Cannot tell.*were not saved", cells, keys)


def test_a_totalvi_that_saw_every_cells_proteins_is_refused_even_if_saved_again_without(cells, keys_of):
    keys = keys_of(trained("TOTALVI", cells.copy()))
    stops("never trained on a batch without proteins", cells, keys | WORD)
    again = scvi.model.TOTALVI.load(keys["path"], blanked(cells))
    stops("Cannot tell.*files do not list", cells, keys_of(again, save_anndata=True))


@pytest.mark.parametrize("with_reference_cells", [False, True])
def test_a_query_totalvi_needs_the_users_word(cells, plain, keys_of, with_reference_cells):
    cells.obs["lane"] = np.repeat(["a", "b", "z"], 260)
    own = blanked(cells[:, ::-1], "z")[slice(None) if with_reference_cells else LAST].copy()
    model = fitted(scvi.model.TOTALVI.load_query_data(own, plain("TOTALVI")))
    keys = keys_of(model, save_anndata=True)
    stops("Cannot tell.*query model's reference", cells, keys, "z")
    found = opened(cells, keys | WORD, "z")
    np.testing.assert_allclose(found.embedding("z")[LAST], model.get_latent_representation()[-260:], atol=1e-4)
    assert "rests on your word" in note(found)
    assert outputs_of(found).proteins == list(cells.obsm[PANEL])


@pytest.mark.parametrize("panels", [["full", "full", "empty"], ["v2", "v1", "v3"]])
def test_masks_by_panel_are_not_taken_for_masks_by_batch(cells, keys_of, panels):
    cells.obs["kit"] = np.repeat(panels, 260)
    model = trained("TOTALVI", blanked(cells), {"panel_key": "kit"})
    assert_own_z(opened(cells, keys_of(model)), model, LAST)
    stops("Cannot tell which cells", cells, keys_of(model), "a")
    del cells.obs["kit"]
    stops("save_anndata=True", cells, keys_of(model))
    assert_own_z(opened(cells, keys := keys_of(model, save_anndata=True)), model, LAST)
    stops("trained on the proteins of 260 test cells", cells, keys, "a")


@pytest.mark.parametrize("legacy", [False, True])
def test_a_totalvi_from_a_mudata(cells, keys_of, legacy):
    rna = blanked(cells)
    rna.layers["counts"], rna.obs["mito"] = rna.X.copy(), np.linspace(0, 1, 780)
    cells.obs["mito"] = rna.obs["mito"]
    both = mudata.MuData({"adt": anndata.AnnData(rna.obsm.pop(PANEL)), "gex": rna})
    places = {"rna_layer": "gex", "protein_layer": "adt", "batch_key": "gex", "continuous_covariate_keys": "gex"}
    setup = {"rna_layer": "counts", "continuous_covariate_keys": ["mito"], "modalities": places}
    keys = keys_of(model := trained("TOTALVI", both, setup), save_anndata=True, legacy_mudata_format=legacy)
    assert_own_z(opened(cells, keys), model, LAST)
    stops("trained on the proteins of 260 test cells", cells, keys, "b")


def test_a_totalvi_on_part_of_the_panel_is_scored_on_the_whole_panels_scale(cells, keys_of):
    from cellclaims.encoders.fitted import BlindedPanel
    from cellclaims.encoders.model import Outputs
    from cellclaims.encoders.scvi_tools.saved_totalvi import scale_to_whole_panel

    own, counts, names = blanked(cells), cells.obsm[PANEL].to_numpy(), list(cells.obsm[PANEL])
    kept = [name for place, name in enumerate(names) if place % 2 or name.startswith(("CD3", "CD56"))]
    own.obsm[PANEL] = own.obsm[PANEL][kept]
    keys = keys_of(trained("TOTALVI", own))
    head = opened(cells, keys).inputs.get_head_predictions()
    assert [names[column] for column in head.columns] == kept
    # A perfect head of that part
    is_test, part = np.arange(780) >= 520, cells.obsm[PANEL][kept].to_numpy()
    panel = BlindedPanel(names, np.where(is_test[:, None], 0, counts), is_test)
    found = scale_to_whole_panel(Outputs({}, "", kept, part), panel, np.arange(780))
    wanted = clr(counts)[:, np.isin(names, kept)]
    assert abs(found.predicted - wanted)[LAST].mean() < 0.5 * abs(clr(part) - wanted)[LAST].mean()
