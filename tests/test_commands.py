import json
import re
import tomllib

import anndata
import h5py
import numpy as np
import pytest
from simulated import WORLDS, simulate, write_study

from cellclaims import Evidence
from cellclaims.cli import main
from helpers import assert_same, choices_of, edited, given_to_a_model, with_model

LACKING = {
    "10x_1.2.0_filtered_gene_bc_matrices_h5.h5": "No cell labels found",
    "10x_3.0.0_filtered_feature_bc_matrix.h5": "No cell labels found",
    "1K_pbmc_citeseq.h5": "No cell labels found",
    "anndata_v0.11.4.h5ad": "No cell labels found",
    "anndata_v0.7.0.h5ad": "No cell labels found",
    "mudata_v0.1.2_axis0.h5mu": "which modality is RNA",
    "mudata_v0.2.4_axis1.h5mu": "which modality is RNA",
    "mudata_v0.4.1_axis0.h5mu": "which modality is RNA",
    "pbmc_5k_protein_v3.h5ad": "No cell labels found",
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_sample_file_opens_and_is_told_what_it_lacks(shared, capsys, tmp_path):
    assert {path.name for path in (shared / "data/formats").iterdir()} == set(LACKING)
    for name, message in LACKING.items():
        assert main(["init", str(shared / "data/formats" / name)]) == 2
        assert message in capsys.readouterr().err, name
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["1K_pbmc_citeseq.h5", "pbmc_5k_protein_v3.h5ad"])
def test_init_with_a_table_of_made_up_labels(name, shared, tmp_path):
    if (path := shared / "data/formats" / name).suffix == ".h5ad":
        barcodes = anndata.read_h5ad(path).obs_names
    else:
        with h5py.File(path) as file:
            barcodes = file["matrix/barcodes"].asstr()[:]
    rows = [f"{cell};{'xy'[number % 2]}" for number, cell in enumerate(barcodes)]
    (tmp_path / "labels.csv").write_text("\n".join(["Barcode;Cluster", *rows]))
    assert main(["init", str(path), "--obs-path", "labels.csv"]) == 0
    assert choices_of(Evidence("study.toml"))["Cells"] == f"{len(rows):,} of {len(rows):,}"
    assert not any("TotalSeq" in gene for gene in given_to_a_model("study.toml").symbols)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["pbmc10k.h5ad"], ["6,661 of 6,661", "692 genes from X; counts", "14 from protein_expression"]),
        (
            ["bmmc_starter/rna.h5ad", "bmmc_starter/adt.h5ad"],
            ["from layers/counts", "134 from the second file", "batch: 2"],
        ),
    ],
)
def test_init_and_inspect_on_real_files(arguments, shown, shared, capsys):
    paths = [str(shared / "data" / name) for name in arguments]
    assert main(["init", paths[0], *(f"--proteins-path={path}" for path in paths[1:])]) == 0
    assert main(["inspect", "study.toml"]) == 0
    out = capsys.readouterr().out
    assert all(part in out for part in [*shown, "validation", "Expected time"])
    assert len(out.splitlines()) < 35


def test_init_finds_layers_and_overwrites_nothing(data, tmp_path, capsys):
    data.write_h5ad("my cells.h5ad")
    (tmp_path / "conftest.py").write_text("# mine")
    assert main(["init", "my cells.h5ad"]) == 0
    keys = tomllib.loads((tmp_path / "study.toml").read_text())["data"]
    assert (keys["label"], keys["donor"], Evidence("study.toml").depths) == ("label", "donor", ["in", "1", "2", "z"])
    assert main(["init", "my cells.h5ad"]) == 2
    assert "exists already" in capsys.readouterr().err
    assert (tmp_path / "conftest.py").read_text() == "# mine"


def test_embed_writes_a_file_that_a_study_can_read(data, tmp_path):
    path = write_study(data, tmp_path)
    assert main(["embed", "study.toml", "--out", "cells.h5ad"]) == 2
    assert main(["embed", "study.toml", "--out", "out.h5ad"]) == 0
    written = anndata.read_h5ad("out.h5ad")
    assert sorted(written.obsm) == ["X_1", "X_2", "X_in", "X_z"]
    np.testing.assert_array_equal(written.obsm["X_1"], data.obsm["X_1"])
    written[::-1].copy().write_h5ad("reversed.h5ad")
    del data.obsm["X_z"]
    model = f'kind = "precomputed"\npath = "{tmp_path}/reversed.h5ad"\ndepths = {{ z = "X_z" }}'
    assert_same(Evidence(write_study(data, tmp_path / "other", with_model(model))), Evidence(path))


def test_compare_exits_by_its_result(tmp_path, capsys):
    for name, blur in (("old", 0.2), ("new", 0.8)):
        write_study(simulate(WORLDS["no_loss"], 600, 0, 0, blur), tmp_path / name)
    assert main(["compare", "new/study.toml", "old/study.toml"]) == 0
    assert main(["compare", "old/study.toml", "new/study.toml"]) == 1
    assert "NEW is worse than OLD" in capsys.readouterr().out
    assert re.search(r"P1 in the embedding .*[|] worse", (tmp_path / "new/reports/simulated/comparison.md").read_text())
    record = json.loads((tmp_path / "new/reports/simulated/comparison.json").read_text())
    assert [(own["protein"], own["verdict"]) for own in record["proteins"]] == [("P1", "worse"), ("P2", "worse")]
    (tmp_path / "new/study.toml").write_text(edited(('["B1", "B2"]', '["B1"]')))
    assert main(["compare", "old/study.toml", "new/study.toml"]) == 2
    assert "Not comparable" in (tmp_path / "new/reports/simulated/comparison.md").read_text()


def test_init_proposes_an_atlas(pbmc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    del pbmc.uns["keys"]
    pbmc.write_h5ad("cells.h5ad")
    assert main(["init", "cells.h5ad", "--atlas"]) == 0
    assert Evidence("study.toml").proteins == ["all"]
    assert main(["inspect", "study.toml"]) == 0


def proposed(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.write_h5ad("cells.h5ad")
    assert main(["init", "cells.h5ad", "--atlas"]) == 0
    Evidence("study.toml")  # which checks it
    return tomllib.loads((tmp_path / "study.toml").read_text())


@pytest.mark.parametrize("key", ["X_pca_harmony", "X_integrated.rpca", "X_pca_combat", "X_mnn"])
def test_init_proposes_an_integration_before_the_pca_that_it_came_from(key, data, tmp_path, monkeypatch):
    data.obsm = dict.fromkeys(["X_pca", "X_pca_unintegrated", "X_diffmap", key], data.obsm["X_z"])
    assert proposed(data, tmp_path, monkeypatch)["model"]["depths"] == {"z": key}


@pytest.mark.parametrize(
    ("columns", "label"),
    [(["orig.ident", "seurat_clusters"], "seurat_clusters"), (["sample_type", "ident"], "ident"), (["orig.ident"], "")],
)
def test_init_takes_no_sample_for_the_label(columns, label, data, tmp_path, monkeypatch):
    data.obs = data.obs[["donor", "label"][: len(columns)]].set_axis(columns, axis=1)
    assert proposed(data, tmp_path, monkeypatch)["data"].get("label", "") == label
