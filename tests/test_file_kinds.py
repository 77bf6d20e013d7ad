"""Simulated cells as vendors and other tools write them. Each gives its clean twin's result, or names the cause."""

import gzip
import inspect
import re
import shutil
import subprocess
import sys
import tomllib

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import io, sparse
from simulated import STUDY, write_study

import cellclaims
from cellclaims import Evidence, StudyError
from cellclaims.cli import main
from helpers import (
    HEADLESS_KEYS,
    KEYS,
    antibody_for,
    assert_same,
    choices_of,
    edited,
    genes_read,
    given_to_a_model,
    opened,
    with_data_keys,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
HEADLESS = STUDY[: STUDY.index("[head]")]
OF_A_DOSE = edited(('["P1", "P2"]', '["dose"]'), study=HEADLESS)
BARCODES = pd.Index(map("".join, np.random.default_rng(0).choice(list("ACGT"), (600, 16))))


@pytest.fixture
def clean(data, tmp_path):
    return write_study(data.copy(), tmp_path / "clean", HEADLESS)


def assert_same_measurements(clean, study):
    """`compare` refuses two studies if any cell's label, donor or measurement differs."""
    table = cellclaims.compare(clean, study).table
    assert table["old"].notna().any()
    np.testing.assert_array_equal(table["new"], table["old"])


def assert_reads_as(clean, study):
    assert_same_measurements(clean, study)
    np.testing.assert_array_equal(given_to_a_model(study).counts, given_to_a_model(clean).counts)
    np.testing.assert_array_equal(Evidence(study).embedding("z"), Evidence(clean).embedding("z"))
    with pytest.raises(StudyError, match=r"Present: 'A', 'B1', 'B2', 'C'\."):
        Evidence(study, groups={"A": ["A"], "B": ["absent"]})


def with_label_table(data, ids, folder):
    """With the first cells' annotations under these ids, and in reverse, in a table of their own."""
    data.obs[: len(ids)].set_axis(ids)[::-1].to_csv(folder / "labels.csv", index_label="barcode")
    bare = data.copy()
    bare.obs = bare.obs[[]]
    return opened(bare, folder, with_data_keys('obs_path = "labels.csv"'))


def study_of_labels(data, folder, path):
    """For a file that has only the RNA."""
    data.obs.to_csv(folder / "labels.csv")
    study = edited(("cells.h5ad", path), ('proteins = ["P1", "P2"]', 'target = "label"'), study=HEADLESS)
    (folder / "study.toml").write_text(with_data_keys('obs_path = "labels.csv"', study))
    return folder / "study.toml"


def test_what_is_no_antibody(data):
    def set_aside(name):
        cells = data.copy()
        cells.obsm["adt"][name] = cells.obsm["adt"]["other3"]
        return choices_of(Evidence(cells, **HEADLESS_KEYS))["Set aside"].partition(". data.keep_features")[0]

    tags = ["Hashtag1_TotalSeqB", "HTO_A", "HTO-3", "adt_hto2", "CMO301", "SampleTag01_hs|stAbO", "B0251", "Hash_2"]
    tags += ["HTO_A0251", "TotalSeq-C0301", "Hash-tag4", "tag1", "donor7-GTCAACTCTTTAGCG", "BatchA-AGGACCATCCAA"]
    for name in tags:
        assert set_aside(name) == f"{name!r} (sample tags)"
    for name in ("unmapped", "no_match", "total_reads"):
        assert set_aside(name) == f"{name!r} (tallies of reads)"
    antibodies = ["CD3_TotalSeqB", "IgG1_control", "A0047_CD56", "HLA-DR", "CD298", "Notch1"]
    antibodies += ["CD20-TTCTGGGTCCCTAGA", "CD25.M.A251.IL2RA.AHS0166.pAbO", "TAG-72"]
    assert set(map(set_aside, antibodies)) == {"nothing"}
    genes = ["H2-Ab", "ABCA1", "AB015752.1", "PROCR", "CITED2", "ADTRP"]
    assert genes_read(data, pd.DataFrame(index=genes))[0] == genes


def test_hashtags_are_set_aside_unless_the_study_keeps_them(data, clean, tmp_path):
    data.obsm["adt"][["Hashtag1", "unmapped"]] = np.random.default_rng(0).poisson(900, (len(data), 2))
    assert_reads_as(clean, study := write_study(data, tmp_path, HEADLESS))
    assert "'Hashtag1' (sample tags); 'unmapped' (tallies of reads)" in choices_of(Evidence(study))["Set aside"]
    study = write_study(
        data, tmp_path, with_data_keys('keep_features = ["Hashtag1"]\ndrop_features = ["other3"]', HEADLESS)
    )
    assert choices_of(Evidence(study, proteins=["Hashtag1"]))["Proteins"] == "Hashtag1 is Hashtag1"
    for name in ("other3", "unmapped"):
        with pytest.raises(StudyError, match="is not among the antibodies"):
            Evidence(study, proteins=[name])


@pytest.mark.parametrize(("form", "is_copied"), [("AB_{}", False), ("{}:AB", True), ("{}:X1|GENE|AHS0001|pAbO", False)])
def test_antibodies_among_the_genes(form, is_copied, data, clean, tmp_path):
    panel = data.obsm.pop("adt").rename(columns=form.format)
    both = anndata.concat([data, anndata.AnnData(panel.astype(np.float32))], axis=1, merge="first")
    both.obsm = dict(data.obsm) | ({"adt": panel} if is_copied else {})
    assert_reads_as(clean, write_study(both, tmp_path, HEADLESS))


def test_a_panel_that_clr_would_erase_stops(data, tmp_path):
    data.obsm["adt"] = data.obsm["adt"][["P1", "P2"]]
    with pytest.raises(StudyError, match="would erase the signal"):
        opened(data, tmp_path, HEADLESS)


def test_two_versions_of_the_labels_stop(data, tmp_path):
    both = mudata.MuData({"rna": data, "prot": anndata.AnnData(data.obsm.pop("adt").astype(np.float32))})
    both.obs["label"] = np.roll(data.obs["label"].to_numpy(str), 1)
    both.write(tmp_path / "cells.h5mu")
    (tmp_path / "study.toml").write_text(edited(("cells.h5ad", "cells.h5mu")))
    with pytest.raises(StudyError, match="differs between the shared annotations and the RNA"):
        Evidence(tmp_path / "study.toml")


def test_row_numbers_join_only_when_they_cannot_have_shifted(data, tmp_path):
    def embedding_by_id(ids, among):
        data.obs_names = list(map(str, ids))
        anndata.AnnData(pd.DataFrame(z[: len(among)], list(map(str, among)))).write_h5ad(tmp_path / "z.h5ad")
        return Evidence(data, **HEADLESS_KEYS | {"embedding": tmp_path / "z.h5ad"}).embedding("z")

    z = np.r_[data.obsm["X_z"][:1], data.obsm["X_z"][::-1]]
    for ids, among in ((range(600), range(599)), (range(600), range(1, 601)), ([*range(1, 600), 900], range(600))):
        with pytest.raises(StudyError, match="row numbers"):
            embedding_by_id(ids, among)
    np.testing.assert_array_equal(embedding_by_id(range(600, 0, -1), range(601)), data.obsm["X_z"])


@pytest.mark.parametrize(("ours", "theirs"), [("-1", ""), ("", "-1"), ("-1", ".1")])
def test_a_samples_suffix_makes_no_difference(ours, theirs, data, tmp_path):
    data.obs_names = BARCODES + ours
    assert_same(with_label_table(data, BARCODES + theirs, tmp_path), opened(data, tmp_path / "clean"))
    data.obs_names = [*BARCODES[:300] + "-1", *BARCODES[:300] + "-2"]
    with pytest.raises(StudyError, match="No cell id"):
        with_label_table(data, BARCODES[:300], tmp_path)


@pytest.mark.parametrize(("ours", "theirs"), ["-.", ".-"])
def test_barcodes_of_several_samples_as_r_spells_them(ours, theirs, data, tmp_path):
    data.obs_names, ids = ([*BARCODES[:300] + f"{mark}1", *BARCODES[:300] + f"{mark}2"] for mark in (ours, theirs))
    assert_same(with_label_table(data, ids, tmp_path), opened(data, tmp_path / "clean"))
    data.obs_names = "S1_" + BARCODES + "-1"
    with pytest.raises(StudyError, match=f"No cell id.*'S1_{BARCODES[0]}-1', 'S1_{BARCODES[1]}-1'"):
        with_label_table(data, ids, tmp_path)


def test_clones_and_aliases(data):
    for name in ("CD197:G043H7|CCR7|AHS0007|pAbO", "CD197 (CCR7)", "CD197_CCR7", "A0148 anti-human CD197 (CCR7)"):
        assert [antibody_for(wanted, ["CD19", name], data) for wanted in ("CD197", "CCR7")] == [name, name]
    with pytest.raises(StudyError, match="is not among"):
        antibody_for("CD45", ["CD45_RA"], data)


PANEL_AS_PUBLISHED = {
    "A0072_hCD4": ["CD4"],
    "CD105_TotalA": ["CD105"],
    "CD45RO_protein_Total_SeqB": ["CD45RO"],
    "TotalSeq-C0080_anti-human_CD8a_Antibody": ["CD8a"],
    "anti-human_CD274_(B7-H1_and_PD-L1)": ["CD274", "PD-L1", "B7-H1"],
    "CD270 (HVEM, TR2)": ["CD270", "HVEM"],
    "anti-mouse/human CD44": ["CD44"],
    "HuMsRt.CD278": ["CD278"],
    "Hu.CD226-11A8": ["CD226"],
    "Hu.TCR.AB": ["TCRab"],
    "CD56--5-1H11-TSA": ["CD56"],
    "CD16.3G8.FCGR3A.AHS0053.pAbO": ["CD16"],
    "Siglec.F.Siglecf.AMM2013.pAbO": ["Siglec-F"],
    "CD19:SJ25C1-CD19-AHS0030-pAbO": ["CD19"],
    "CD69.pAbO": ["CD69"],
    "HLA-DR|CD74|AHS0035|pAbO": ["HLA-DR"],
}


def test_names_as_vendors_and_r_spell_them(data):
    for name, plain in PANEL_AS_PUBLISHED.items():
        assert {antibody_for(wanted, PANEL_AS_PUBLISHED, data) for wanted in plain} == {name}
    for absent in ("CD74", "CD45", "TCR", "CD8", "CD2", "CD1", "CD27"):
        with pytest.raises(StudyError, match="is not among"):
            antibody_for(absent, PANEL_AS_PUBLISHED, data)


def test_a_hashtag_is_known_by_its_id_or_barcode(data):
    columns = {"gene_ids": ["CD3", "Hash1", "b"], "sequence": ["CTCATTGTAACTCCT", "", "TGATGGCCTATTGGG"]}
    var = pd.DataFrame(columns, ["CD3_TotalSeqA", "A_TotalSeqA", "Donor 2"])
    panel = data.obsm.pop("adt").astype(np.float32)
    var = pd.concat([pd.DataFrame("", panel.columns[:-3], var.columns), var])
    both = mudata.MuData({"rna": data, "prot": anndata.AnnData(panel.set_axis(var.index, axis=1), var=var)})
    set_aside = choices_of(Evidence(both, **HEADLESS_KEYS))["Set aside"]
    assert set_aside.startswith("'A_TotalSeqA', 'Donor 2' (sample tags). ")


def test_genes_lose_their_genome_and_are_found_in_a_column(data):
    var = pd.DataFrame({"gene_ids": ["GRCh38_ENSG00000198851", ""]}, ["GRCh38_CD3E", "mm10___C3"])
    symbols, ids = genes_read(data, var)
    assert (symbols, ids[0]) == (["CD3E", "mm10___C3"], "ENSG00000198851")
    assert genes_read(data, pd.DataFrame({"_index": ["CD3E", "CD4"]}, ["0", "1"]))[0] == ["CD3E", "CD4"]


def test_corrected_counts_are_counts(data, clean, tmp_path):
    rng = np.random.default_rng(0)
    data.obsm["adt"] = (data.obsm["adt"] - rng.uniform(0, 0.4, data.obsm["adt"].shape)).clip(lower=0)
    assert_same_measurements(clean, write_study(data, tmp_path, HEADLESS))
    data.X = sparse.csr_matrix((5 * data.X.toarray() - rng.uniform(0, 0.4, data.shape)).clip(0))
    assert choices_of(opened(data, tmp_path, HEADLESS))["RNA"].startswith("40 genes from X; counts")


def null_x(file):
    file.move("X", "layers/counts")
    anndata.io.write_elem(file, "X", None)


def seurat_disk(file):
    """No encodings at the top, and labels as codes, with their categories beside them."""
    file.attrs.clear()
    obs = file["obs"]
    obs.attrs["encoding-version"] = "0.1.0"
    for name in [name for name in obs if obs[name].attrs.get("encoding-type") == "categorical"]:
        obs.move(f"{name}/categories", f"__categories/{name}")
        codes = obs.pop(name)["codes"][:]
        obs[name] = codes


def bare_raw_var(file):
    seurat_disk(file)
    file.move("X", "raw/X")
    file["X"] = np.log1p(anndata.io.read_elem(file["raw/X"]).toarray())
    file["raw/var/_index"] = list(anndata.io.read_elem(file["var"]).index)
    file["raw/var"].attrs["_index"] = "_index"


def null_layers(file):
    del file["layers"]
    anndata.io.write_elem(file, "layers", None)


def h5sparse(file):
    """Matrices as anndata 0.6 marked them, beside today's tables."""
    anndata.io.write_elem(file["obsm"], "X_z", sparse.csr_matrix(file["obsm"].pop("X_z")[:]))
    for attributes in (file["X"].attrs, file["obsm/X_z"].attrs):
        shape = attributes["shape"]
        attributes.clear()
        attributes.update({"h5sparse_format": "csr", "h5sparse_shape": shape})


@pytest.mark.parametrize("change", [null_layers, h5sparse])
def test_what_mudata_opens(change, data, clean, tmp_path):
    panel = anndata.AnnData(data.obsm.pop("adt").astype(np.float32))
    mudata.MuData({"rna": data, "prot": panel}).write(tmp_path / "cells.h5mu")
    with h5py.File(tmp_path / "cells.h5mu", "a") as file:
        change(file["mod/rna"])
    (tmp_path / "study.toml").write_text(edited(("cells.h5ad", "cells.h5mu"), study=HEADLESS))
    assert_reads_as(clean, tmp_path / "study.toml")


@pytest.mark.parametrize("change", [null_x, seurat_disk, bare_raw_var, null_layers, h5sparse])
def test_what_anndata_opens(change, data, clean, tmp_path):
    data.var.index = pd.CategoricalIndex(data.var_names, name="feature_name")
    study = write_study(data, tmp_path, HEADLESS)
    with h5py.File(tmp_path / "cells.h5ad", "a") as file:
        change(file)
    assert_reads_as(clean, study)


@pytest.mark.skipif(
    "compat" not in inspect.signature(anndata.AnnData.write_h5ad).parameters, reason="it needs anndata 0.14"
)
def test_a_file_in_the_encodings_of_anndata_0_14(data, clean, tmp_path):
    study = write_study(data, tmp_path, HEADLESS)
    data.write_h5ad(tmp_path / "cells.h5ad", compat="0.14")
    assert_reads_as(clean, study)


def test_a_matrix_folder_and_a_file_of_two_genomes(data, tmp_path):
    io.mmwrite(tmp_path / "matrix.mtx", data.X.T)
    (tmp_path / "barcodes.tsv.gz").write_bytes(gzip.compress("\n".join(data.obs_names).encode()))
    (tmp_path / "features.tsv").write_text("\n".join(f"id\t{name}\tGene Expression" for name in data.var_names))
    with h5py.File(tmp_path / "two.h5", "w") as file:
        for genome, part in (("hg19", data[:, :9]), ("mm10", data[:, 9:])):
            counts, names = sparse.csr_matrix(part.X), list(part.var_names)
            stored = {name: getattr(counts, name) for name in ("data", "indices", "indptr")}
            stored |= {"shape": part.shape[::-1], "genes": names, "gene_names": names, "barcodes": list(data.obs_names)}
            for name, values in stored.items():
                file[f"{genome}/{name}"] = values
    for path in (".", "two.h5"):
        given = given_to_a_model(study_of_labels(data, tmp_path, path))
        assert given.symbols == list(data.var_names)
        np.testing.assert_array_equal(given.counts, data.X.toarray())


@pytest.mark.parametrize("is_turned", [False, True])
def test_antibodies_as_a_table(is_turned, data, clean, tmp_path):
    panel = data.obsm.pop("adt").iloc[::-1]
    text = (panel.T if is_turned else panel).to_csv(sep=";", index_label=False)
    (tmp_path / "adt.csv").write_text(f"Antibodies\n\n{text}", "utf-8-sig")
    study = with_data_keys('proteins_path = "adt.csv"', HEADLESS)
    assert_reads_as(clean, write_study(data, tmp_path, study))
    (tmp_path / "adt.csv").write_text(text.rstrip() + " or so\n")
    with pytest.raises(StudyError, match=r"of the cell 'cell\d+' is '[\d.]+ or so'"):
        opened(data, tmp_path, study)


@pytest.mark.parametrize(
    "change",
    [
        lambda panel, _: panel.rename(columns={"P1": "P1_TotalSeqB", "other3": "ADT_other3"}),
        lambda panel, _: panel.assign(Hashtag1_TotalSeqB=900, Donor2=70),
        lambda panel, _: panel.assign(nCount_ADT=panel.sum(axis=1), seurat_clusters=3, cell_type="CD4 T"),
        lambda panel, genes: panel.add_suffix("_ADT").join(genes.iloc[:, :5]),
        lambda panel, genes: panel.add_suffix("|pAbO").join(genes.add_prefix("another name for ")),
    ],
)
def test_a_table_of_antibodies_loses_none_and_gains_none(change, data, clean, tmp_path):
    change(panel := data.obsm.pop("adt"), data.to_df()).to_csv(tmp_path / "adt.txt", sep=" ")
    assert_reads_as(clean, study := write_study(data, tmp_path, with_data_keys('proteins_path = "adt.txt"', HEADLESS)))
    assert choices_of(Evidence(study))["Antibodies"].startswith(f"{panel.shape[1]} from the second file")


def test_what_is_taken_for_genes_is_shown_and_can_be_kept(data, tmp_path):
    data.obsm.pop("adt").add_suffix("_ADT").join(data.to_df().iloc[:, :1]).to_csv(tmp_path / "adt.csv")
    study = with_data_keys('proteins_path = "adt.csv"', HEADLESS)
    gene = data.var_names[0]
    assert gene in choices_of(opened(data, tmp_path, study))["Taken for genes"]
    kept = Evidence(tmp_path / "study.toml", proteins_key="X", proteins=[gene])
    assert choices_of(kept)["Proteins"] == f"{gene} is {gene}"


@pytest.mark.parametrize(("place", "fix"), [("obs", "whole panel in obsm"), ("surface", 'proteins_key = "surface"')])
def test_antibody_counts_do_not_pass_as_other_targets(place, fix, data, tmp_path):
    data.obsm["surface"] = data.obsm.pop("adt").rename(columns={"P1": "CD3"})
    if place == "obs":
        data.obs["CD3"] = data.obsm.pop("surface")["CD3"]
    study = edited(('["P1", "P2"]', '["CD3"]'), study=HEADLESS)
    with pytest.raises(StudyError, match=f"look like antibody counts.*{fix}"):
        opened(data, tmp_path, study)
    assert choices_of(Evidence(tmp_path / "study.toml", protein_scale="as_is"))["Proteins"] == "CD3 is CD3"


def test_a_join_that_loses_many_cells_is_told(data, tmp_path):
    data.obsm.pop("adt").iloc[::2].to_csv(tmp_path / "adt.csv")
    results = cellclaims.diagnose(write_study(data, tmp_path, with_data_keys('proteins_path = "adt.csv"', HEADLESS)))
    assert any("300 of 600; 300 dropped without antibodies" in caution for caution in results.cautions)


@pytest.mark.parametrize("columns", [["CD3", "4-1BB", "CD4"], ["0", "1", "2"]])
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("heading", [None, False])
def test_a_table_may_begin_with_cells_that_the_data_lacks(columns, is_turned, heading, data, tmp_path):
    study = with_data_keys('protein_scale = "as_is"', edited(('["P1", "P2"]', str(columns)), study=HEADLESS))
    panel = data.obsm["adt"] = data.obsm["adt"].iloc[:, :3].set_axis(columns, axis=1).astype(np.float32)
    clean = write_study(data, tmp_path / "clean", study)
    del data.obsm["adt"]
    table = panel.reindex(["gone", panel.index[0], "lost", *panel.index[1:]], fill_value=5)
    (table.T if is_turned else table).to_csv(tmp_path / "adt.csv", index_label=heading)
    study = write_study(data, tmp_path, with_data_keys('proteins_path = "adt.csv"', study))
    assert_same_measurements(clean, study)
    assert choices_of(Evidence(study))["Antibodies"].startswith("3 from the second file")
    assert choices_of(Evidence(study))["Overlap"] == "600 cells have both; 600 have RNA, 600 antibodies"


def test_a_spreadsheets_extras_are_no_antibodies(data, tmp_path):
    study = with_data_keys('protein_scale = "as_is"', HEADLESS)
    panel = data.obsm["adt"] = data.obsm["adt"][["P1", "P2"]].copy()
    panel.iloc[:2] = [[3, 1200], [0, 15]]
    clean = write_study(data, tmp_path / "clean", study)
    rows = data.obsm.pop("adt").assign(Remarks=["checked", *[""] * 599]).to_csv(sep=";", header=False)
    (path := tmp_path / "adt.csv").write_text(f";Values;;\ncell;P1;P2;Remarks\n;UMIs;UMIs;\n{rows}")
    study = write_study(data, tmp_path, with_data_keys('proteins_path = "adt.csv"', study))
    assert_same_measurements(clean, study)
    assert choices_of(Evidence(study))["Antibodies"].startswith("2 from the second file")
    path.write_text(path.read_text().replace(";1200", ";1.200"))
    with pytest.raises(StudyError, match="could be a thousands separator"):
        Evidence(study)


def test_numbers_as_people_write_them(data, tmp_path):
    def with_doses(doses, folder):
        data.obs["dose"] = np.resize(doses, len(data))
        return write_study(data, tmp_path / folder, OF_A_DOSE)

    written = with_doses(["0,5", "\u22121,200", "n/a", "3"], "written")
    assert_same_measurements(with_doses([0.5, -1.2, np.nan, 3], "clean"), written)
    for unclear in (["1,200", "15"], ["0,5", "1.5"], ["1.200,5"]):
        with pytest.raises(StudyError, match="one decimal mark"):
            Evidence(with_doses(unclear, "unclear"))


def test_targets_in_a_table_of_labels(data, tmp_path):
    data.obs["dose"] = np.arange(len(data)) / 4
    clean = write_study(data, tmp_path / "clean", OF_A_DOSE)
    table = pd.DataFrame({"Label": data.obs.pop("label"), "dose": data.obs.pop("dose")})
    table.to_csv(path := tmp_path / "labels.csv", sep=";", decimal=",")
    assert_reads_as(clean, study := write_study(data, tmp_path, with_data_keys('obs_path = "labels.csv"', OF_A_DOSE)))
    path.write_text(path.read_text().replace(";0,25", ";#DIV/0!"))
    with pytest.raises(StudyError, match="target 'dose' is '#DIV/0!'"):
        Evidence(study)


def test_a_features_table_from_a_spreadsheet(data, tmp_path):
    counts = data.X.toarray()
    io.mmwrite(tmp_path / "matrix.mtx", sparse.coo_array(np.c_[counts, data.obsm["adt"]["P1"]].T))
    (tmp_path / "barcodes.tsv").write_bytes("".join(f'"{cell}"\r\n' for cell in data.obs_names).encode())
    symbols, ids = ["CD4", *data.var_names[1:]], [f"ENSG{10610 + number:011}" for number in range(40)]
    text = "".join(f"Gene Expression;{symbol};{gene}\n" for symbol, gene in zip(symbols, ids, strict=True))
    text += "Antibody Capture;CD4;CD4\n;;\n"
    (tmp_path / "features.tsv").write_text(text)
    given = given_to_a_model(study := study_of_labels(data, tmp_path, "."))
    assert (given.symbols, given.ids, given.counts.tolist()) == (symbols, ids, counts.tolist())
    (tmp_path / "features.tsv").write_text(f"type;name;id\n{text}")
    with pytest.raises(StudyError, match=r"42 rows for 41 features\. It must have no header"):
        given_to_a_model(study)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("z.csv", lambda table, path: table.iloc[::-1].to_csv(path)),
        ("z.parquet", lambda table, path: table.iloc[::-1].rename(columns=str).reset_index().to_parquet(path)),
        ("z.tsv.gz", lambda table, path: table.assign(cell_type="CD4 T").to_csv(path, sep="\t")),
        (
            "sorted.parquet",
            lambda table, path: table.rename(columns=str).reset_index().sample(frac=1, random_state=0).to_parquet(path),
        ),
        ("z.npz", lambda table, path: np.savez(path, table.to_numpy())),
        ("z.pt", lambda table, path: torch.save(torch.tensor(table.to_numpy()), path)),
    ],
)
def test_an_embedding_in_a_file_of_its_own(name, save, data, clean, tmp_path):
    save(pd.DataFrame(data.obsm.pop("X_z"), data.obs_names), tmp_path / name)
    assert_reads_as(clean, write_study(data, tmp_path, edited(('"X_z"', f'"{name}"'), study=HEADLESS)))


@pytest.mark.parametrize(("place", "stray"), [("z.csv", "nCount_RNA"), ("z.csv", "age"), ("X_z", "leiden")])
def test_an_annotation_does_not_pass_as_part_of_an_embedding(place, stray, data, tmp_path):
    data.obsm["X_z"] = pd.DataFrame(data.obsm["X_z"], data.obs_names).add_prefix("PC_").assign(**{stray: range(600)})
    data.obsm["X_z"].to_csv(tmp_path / "z.csv")
    with pytest.raises(StudyError, match=f"no part of the embedding: '{stray}'\\."):
        opened(data, tmp_path, edited(('"X_z"', f'"{place}"'), study=HEADLESS))


@pytest.mark.parametrize("columns", [["UMAP_1", "UMAP_2"], ["x", "y"], [*"0123", "a0", "a1", "a2", "a3", "a4"]])
def test_an_embeddings_own_columns_pass(columns, data, tmp_path):
    data.obsm["X_z"] = pd.DataFrame(data.obsm["X_z"][:, : len(columns)], data.obs_names, columns)
    assert opened(data, tmp_path, HEADLESS).embedding("z").shape == (600, len(columns))


def test_an_embedding_in_the_wrong_place_is_told_where_to_go(data, tmp_path):
    with pytest.raises(StudyError, match=r"give it as model\.path"):
        opened(data, tmp_path, edited(('"X_z"', '"cells.h5ad"')))
    with pytest.raises(StudyError, match="Only an embedding or predictions can be a table"):
        cellclaims.diagnose(data, **KEYS | {"proteins": data.obsm["adt"]})


def test_a_pt_file_runs_no_code(data, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(Trap(), tmp_path / "z.pt")
    with pytest.raises(StudyError, match="not an array of numbers"):
        opened(data, tmp_path, edited(('"X_z"', '"z.pt"')))
    assert not (tmp_path / "ran").exists()


def test_another_kind_of_file_is_named_and_not_called_damaged(data, tmp_path):
    (tmp_path / "cells.rds").write_bytes(b"RDX3")
    with h5py.File(tmp_path / "cells.loom", "w") as file:
        file.create_group("row_attrs")
    for name, kind in (("cells.rds", "a file of R's"), ("cells.loom", "a Loom file"), (".", "a folder of other files")):
        with pytest.raises(StudyError, match=f"is {kind}"):
            opened(data, tmp_path, edited(("cells.h5ad", name)))
    (tmp_path / "labels.xlsx").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(StudyError, match="is a spreadsheet"):
        opened(data, tmp_path, with_data_keys('obs_path = "labels.xlsx"'))


@pytest.mark.parametrize(
    ("start", "kind"),
    [(b"\x1f\x8b", "packed with gzip"), (b"version https://git-lfs", "a Git LFS"), (b"\n<html>", "a web page")],
)
def test_a_file_is_known_by_its_content_where_its_name_misleads(start, kind, tmp_path):
    (path := tmp_path / "cells.h5ad").write_bytes(start + bytes(99))
    with pytest.raises(StudyError, match=f"is {kind}"):
        Evidence(path, **KEYS)


def test_a_sound_file_that_cannot_be_read_is_not_called_damaged(data, tmp_path):
    def complaint():
        with pytest.raises(StudyError) as caught:
            Evidence(path, **KEYS)
        assert "damaged" not in str(caught.value)
        return str(caught.value)

    data.write_h5ad(path := tmp_path / "cells.h5ad")
    hold = "import h5py, sys; file = h5py.File(sys.argv[1], 'a'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", hold, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert "open for writing" in complaint()
    with h5py.File(path, "a") as file:
        del file["X"]
        zstd = {"compression": 32015, "allow_unknown_filter": True, "chunks": data.shape}
        file.create_dataset("X", data.shape, "f4", **zstd).id.write_direct_chunk((0, 0), b"packed")
    assert "compressed with a plug-in" in complaint()
    data.write_h5ad(path)
    with h5py.File(path, "a") as file:
        file["obs"].attrs["encoding-version"] = "9.0.0"
    assert "Upgrade anndata" in complaint()


def test_init_unpacks_and_sees_an_embedding_in_a_data_frame(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.obsm = {"adt": data.obsm["adt"], "mine": pd.DataFrame(data.obsm["X_z"], data.obs_names).rename(columns=str)}
    data.write_h5ad("cells.h5ad")
    with open("cells.h5ad", "rb") as plain, gzip.open("cells.h5ad.gz", "wb") as packed:
        shutil.copyfileobj(plain, packed)
    assert main(["init", "cells.h5ad.gz"]) == 0
    assert tomllib.loads((tmp_path / "study.toml").read_text())["model"]["depths"] == {"z": "mine"}
    assert Evidence("study.toml").depths == ["z"]


@pytest.mark.parametrize("separator", ",;\t")
def test_a_reference_table_from_a_spreadsheet(separator, project, data):
    text = "Figures\n\nMetric,Pair set,Depth,Readout,Versus,Protein,Value,Low,High\n"
    text += "auc,all,z,linear,,,0.9,,\nTotal,,,,,,0.9,,\n"
    (project.path / "theirs.csv").write_text(text.replace(",", separator))
    project.write(data, f'{STUDY}\n[reference]\ntable = "theirs.csv"\ncredit = "a paper"\n')
    project.run("-k", "knn_beats_linear and P1")  # the page needs a claim that asks for a read-out
    page = project.text("details/published.md")
    assert re.findall(r"^## (\w+)$", page, re.MULTILINE) == ["auc"]
    (row,) = re.findall(r"^\| all .*", page, re.MULTILINE)
    assert re.match(r"\| all +\| z +\| linear +\|.*\| 0\.90* +\|[^|]*\|$", row)
