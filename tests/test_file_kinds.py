"""Simulated cells as vendors and other tools write them. Each gives its clean twin's result, or names the cause."""

import gzip
import inspect
import shutil
import subprocess
import sys

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import KEYS, choices_of, edited, opened, with_data_keys
from scipy import io, sparse
from simulated import STUDY, write_study

import cellclaims
from cellclaims import Evidence, StudyError
from cellclaims.cli import main
from cellclaims.measure.measurements import read_reference
from cellclaims.reading.antibodies import features_in_use
from cellclaims.reading.features import ANTIBODY, match_antibody, matches, why_no_antibody
from cellclaims.reading.genes import describe_genes
from cellclaims.reading.joins import rows_for
from cellclaims.reading.rna import read_rna
from cellclaims.reading.stores import open_store
from cellclaims.reading.tables import read_labels, read_numbers
from cellclaims.reading.target_kinds import AntibodyCounts
from cellclaims.study.loading import load_study
from cellclaims.study.schema import Data
from cellclaims.study.text import as_numbers

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
HEADLESS = STUDY[: STUDY.index("[head]")]


def as_read(evidence):
    cells, rows = evidence.opened.cells, np.arange(len(evidence.opened.cells))
    counts = cells.rna.counts.rows(rows).toarray()
    return [evidence.opened.question.values(rows), counts, evidence.embedding("z"), cells.labels]


@pytest.fixture
def clean(data, tmp_path):
    return as_read(opened(data.copy(), tmp_path / "clean", HEADLESS))


def assert_reads_as(clean, evidence):
    for ours, theirs in zip(as_read(evidence), clean, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_what_is_no_antibody():
    tags = ["Hashtag1_TotalSeqB", "HTO_A", "HTO-3", "adt_hto2", "CMO301", "SampleTag01_hs|stAbO", "B0251", "Hash_2"]
    tags += ["HTO_A0251", "TotalSeq-C0301", "Hash-tag4", "tag1", "donor7-GTCAACTCTTTAGCG", "BatchA-AGGACCATCCAA"]
    assert {why_no_antibody(name) for name in tags} == {"sample tags"}
    assert {why_no_antibody(name) for name in ("unmapped", "no_match", "total_reads")} == {"tallies of reads"}
    assert not any(map(why_no_antibody, ["CD3_TotalSeqB", "IgG1_control", "A0047_CD56", "HLA-DR", "CD298", "Notch1"]))
    assert not any(map(why_no_antibody, ["CD20-TTCTGGGTCCCTAGA", "CD25.M.A251.IL2RA.AHS0166.pAbO", "TAG-72"]))
    assert not any(map(ANTIBODY.search, ["H2-Ab", "ABCA1", "AB015752.1", "PROCR", "CITED2", "ADTRP"]))


def test_hashtags_are_set_aside_unless_the_study_keeps_them(data, clean, tmp_path):
    data.obsm["adt"][["Hashtag1", "unmapped"]] = np.random.default_rng(0).poisson(900, (len(data), 2))
    assert_reads_as(clean, evidence := opened(data, tmp_path, HEADLESS))
    assert "'Hashtag1' (sample tags); 'unmapped' (tallies of reads)" in choices_of(evidence)["Set aside"]
    keys = 'keep_features = ["Hashtag1"]\ndrop_features = ["other3"]'
    assert {"Hashtag1", "other3", "unmapped"} & set(
        opened(data, tmp_path, with_data_keys(keys, HEADLESS)).opened.cells.targets.names
    ) == {"Hashtag1"}


@pytest.mark.parametrize(("form", "is_copied"), [("AB_{}", False), ("{}:AB", True), ("{}:X1|GENE|AHS0001|pAbO", False)])
def test_antibodies_among_the_genes(form, is_copied, data, clean, tmp_path):
    panel = data.obsm.pop("adt").rename(columns=form.format)
    both = anndata.concat([data, anndata.AnnData(panel.astype(np.float32))], axis=1, merge="first")
    both.obsm = dict(data.obsm) | ({"adt": panel} if is_copied else {})
    assert_reads_as(clean, opened(both, tmp_path, HEADLESS))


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


def test_row_numbers_join_only_when_they_cannot_have_shifted():
    for ids, among in ((["0", "1", "2"], ["0", "1"]), (["0", "1"], ["1", "2"]), (["1", "5"], ["0", "1"])):
        with pytest.raises(StudyError, match="row numbers"):
            rows_for(ids, among, "a table")
    assert rows_for(["2", "0"], ["0", "1", "2"], "a table").tolist() == [2, 0]


@pytest.mark.parametrize(("ours", "theirs"), [("-1", ""), ("", "-1"), ("-1", ".1")])
def test_a_samples_suffix_makes_no_difference(ours, theirs, tmp_path):
    (tmp_path / "labels.csv").write_text(f"barcode,label\nTTTTGGGG{theirs},b\nAAAACCCC{theirs},a\n")
    table = read_labels(tmp_path / "labels.csv", ids := [f"AAAACCCC{ours}", f"TTTTGGGG{ours}"], "label")
    assert table["label"].iloc[rows_for(ids, table.index, "labels")].tolist() == ["a", "b"]
    with pytest.raises(StudyError, match="No cell id"):
        rows_for(["AAAACCCC-1", "AAAACCCC-2"], ["AAAACCCC"], "labels")


@pytest.mark.parametrize(("ours", "theirs"), ["-.", ".-"])
def test_barcodes_of_several_samples_as_r_spells_them(ours, theirs, tmp_path):
    (tmp_path / "labels.csv").write_text(f"barcode,label\nAAAACCCC{theirs}2,b\nAAAACCCC{theirs}1,a\n")
    table = read_labels(tmp_path / "labels.csv", ids := [f"AAAACCCC{ours}1", f"AAAACCCC{ours}2"], "label")
    assert table["label"].iloc[rows_for(ids, table.index, "labels")].tolist() == ["a", "b"]
    with pytest.raises(StudyError, match=r"No cell id.*'S1_TTTTGGGG-1', 'S1_AAAACCCC-1'"):
        rows_for(["S1_TTTTGGGG-1", "S1_AAAACCCC-1"], table.index, "labels")


def test_clones_and_aliases():
    for name in ("CD197:G043H7|CCR7|AHS0007|pAbO", "CD197 (CCR7)", "CD197_CCR7", "A0148 anti-human CD197 (CCR7)"):
        assert [match_antibody(wanted, ["CD19", name], (), "here") for wanted in ("CD197", "CCR7")] == [1, 1]
    with pytest.raises(StudyError, match="is not among"):
        match_antibody("CD45", ["CD45_RA"], (), "here")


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


def test_names_as_vendors_and_r_spell_them():
    panel = list(PANEL_AS_PUBLISHED)
    for name, plain in PANEL_AS_PUBLISHED.items():
        assert {panel[match_antibody(wanted, panel, (), "here")] for wanted in plain} == {name}
    assert not any(matches(absent, panel) for absent in ("CD74", "CD45", "TCR", "CD8", "CD2", "CD1", "CD27"))


def test_a_hashtag_is_known_by_its_id_or_barcode():
    columns = {"gene_ids": ["CD3", "Hash1", "b"], "sequence": ["CTCATTGTAACTCCT", "", "TGATGGCCTATTGGG"]}
    var = pd.DataFrame(columns, ["CD3_TotalSeqA", "A_TotalSeqA", "Donor 2"])
    assert features_in_use(var, Data(path="cells.h5", label="label"), AntibodyCounts())[0].tolist() == [0]


def test_genes_lose_their_genome_and_are_found_in_a_column():
    var = pd.DataFrame({"gene_ids": ["GRCh38_ENSG00000198851", ""]}, ["GRCh38_CD3E", "mm10___C3"])
    assert (describe_genes(var, set()).symbols, describe_genes(var, set()).ids[0]) == (
        ["CD3E", "mm10___C3"],
        "ENSG00000198851",
    )
    assert describe_genes(pd.DataFrame({"_index": ["CD3E", "CD4"]}, ["0", "1"]), set()).symbols == ["CD3E", "CD4"]


def test_corrected_counts_are_counts(data, clean, tmp_path):
    rng = np.random.default_rng(0)
    data.obsm["adt"] = (data.obsm["adt"] - rng.uniform(0, 0.4, data.obsm["adt"].shape)).clip(lower=0)
    data.X = sparse.csr_matrix((5 * data.X.toarray() - rng.uniform(0, 0.4, data.shape)).clip(0))
    evidence = opened(data, tmp_path, HEADLESS)
    np.testing.assert_array_equal(evidence.opened.question.values(slice(None)), clean[0])
    assert not evidence.opened.cells.rna.fault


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
    assert_reads_as(clean, Evidence(tmp_path / "study.toml"))


@pytest.mark.parametrize("change", [null_x, seurat_disk, bare_raw_var, null_layers, h5sparse])
def test_what_anndata_opens(change, data, clean, tmp_path):
    data.var.index = pd.CategoricalIndex(data.var_names, name="feature_name")
    study = write_study(data, tmp_path, HEADLESS)
    with h5py.File(tmp_path / "cells.h5ad", "a") as file:
        change(file)
    assert_reads_as(clean, Evidence(study))


@pytest.mark.skipif(
    "compat" not in inspect.signature(anndata.AnnData.write_h5ad).parameters, reason="it needs anndata 0.14"
)
def test_a_file_in_the_encodings_of_anndata_0_14(data, clean, tmp_path):
    study = write_study(data, tmp_path, HEADLESS)
    data.write_h5ad(tmp_path / "cells.h5ad", compat="0.14")
    assert_reads_as(clean, Evidence(study))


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
    for path in (tmp_path, tmp_path / "two.h5"):
        (rna,) = read_rna(path, None, None)
        assert rna.genes.symbols == list(data.var_names)
        np.testing.assert_array_equal(rna.counts.rows(np.arange(len(data))).toarray(), data.X.toarray())


@pytest.mark.parametrize("is_turned", [False, True])
def test_antibodies_as_a_table(is_turned, data, clean, tmp_path):
    panel = data.obsm.pop("adt").iloc[::-1]
    text = (panel.T if is_turned else panel).to_csv(sep=";", index_label=False)
    (tmp_path / "adt.csv").write_text(f"Antibodies\n\n{text}", "utf-8-sig")
    study = with_data_keys('proteins_path = "adt.csv"', HEADLESS)
    assert_reads_as(clean, opened(data, tmp_path, study))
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
    assert_reads_as(clean, evidence := opened(data, tmp_path, with_data_keys('proteins_path = "adt.txt"', HEADLESS)))
    assert len(evidence.opened.cells.targets.names) == panel.shape[1]


def test_what_is_taken_for_genes_is_shown_and_can_be_kept(data, tmp_path):
    data.obsm.pop("adt").add_suffix("_ADT").join(data.to_df().iloc[:, :1]).to_csv(tmp_path / "adt.csv")
    study = with_data_keys('proteins_path = "adt.csv"', HEADLESS)
    assert (gene := data.var_names[0]) in choices_of(opened(data, tmp_path, study))["Taken for genes"]
    assert gene in opened(data, tmp_path, with_data_keys('proteins_key = "X"', study)).opened.cells.targets.names


@pytest.mark.parametrize(("place", "fix"), [("obs", "whole panel in obsm"), ("surface", 'proteins_key = "surface"')])
def test_antibody_counts_do_not_pass_as_other_targets(place, fix, data, tmp_path):
    data.obsm["surface"] = data.obsm.pop("adt").rename(columns={"P1": "CD3"})
    if place == "obs":
        data.obs["CD3"] = data.obsm.pop("surface")["CD3"]
    study = edited(('["P1", "P2"]', '["CD3"]'), study=HEADLESS)
    with pytest.raises(StudyError, match=f"look like antibody counts.*{fix}"):
        opened(data, tmp_path, study)
    assert "CD3" in opened(data, tmp_path, with_data_keys('protein_scale = "as_is"', study)).opened.cells.targets.names


def test_a_join_that_loses_many_cells_is_told(data, tmp_path):
    data.obsm.pop("adt").iloc[::2].to_csv(tmp_path / "adt.csv")
    results = cellclaims.diagnose(write_study(data, tmp_path, with_data_keys('proteins_path = "adt.csv"', HEADLESS)))
    assert any("300 of 600; 300 dropped without antibodies" in caution for caution in results.cautions)


@pytest.mark.parametrize("columns", [["CD3", "4-1BB", "CD4"], ["0", "1", "2"]])
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("heading", [None, False])
def test_a_table_may_begin_with_cells_that_the_data_lacks(columns, is_turned, heading, tmp_path):
    table = pd.DataFrame(np.arange(12, dtype=np.float32).reshape(4, 3) + 5, ["gone", "a", "lost", "b"], columns)
    (table.T if is_turned else table).to_csv(tmp_path / "adt.csv", index_label=heading)
    pd.testing.assert_frame_equal(read_numbers(tmp_path / "adt.csv", ["a", "b"]), table.loc[["a", "b"]])


def test_a_spreadsheets_extras_are_no_antibodies(tmp_path):
    (path := tmp_path / "adt.csv").write_text(
        ";Values;;\ncell;CD3;CD4;Remarks\n;UMIs;UMIs;\na;3;1200;checked\nb;0;15;\n"
    )
    assert read_numbers(path, ["a", "b"]).to_dict("list") == {"CD3": [3, 0], "CD4": [1200, 15]}
    path.write_text(path.read_text().replace("1200", "1.200"))
    with pytest.raises(StudyError, match="may part thousands"):
        read_numbers(path, ["a", "b"])


def test_numbers_as_people_write_them():
    np.testing.assert_array_equal(as_numbers(["0,5", "\u22121,200", "n/a", "3"], str), [0.5, -1.2, np.nan, 3])
    for unclear in (["1,200", "15"], ["0,5", "1.5"], ["1.200,5"]):
        with pytest.raises(StudyError, match="one decimal mark"):
            as_numbers(unclear, str)


def test_targets_in_a_table_of_labels(data, tmp_path):
    table = pd.DataFrame({"Label": data.obs.pop("label"), "dose": np.arange(len(data)) / 4})
    table.to_csv(path := tmp_path / "labels.csv", sep=";", decimal=",")
    study = with_data_keys('obs_path = "labels.csv"', edited(('["P1", "P2"]', '["dose"]'), study=HEADLESS))
    found = opened(data, tmp_path, study).opened
    assert found.question.values(slice(None))[:, 0].tolist() == table["dose"].tolist()
    assert found.cells.labels.tolist() == table["Label"].tolist()
    path.write_text(path.read_text().replace(";0,25", ";#DIV/0!"))
    with pytest.raises(StudyError, match="target 'dose' is '#DIV/0!'"):
        opened(data, tmp_path, study)


def test_a_features_table_from_a_spreadsheet(tmp_path):
    io.mmwrite(tmp_path / "matrix.mtx", sparse.coo_array([[1], [2]]))
    (tmp_path / "barcodes.tsv").write_text('"AAAC-1"\r\n')
    text = "Gene Expression;CD4;ENSG00000010610\nAntibody Capture;CD4;CD4\n;;\n"
    (tmp_path / "features.tsv").write_text(text)
    (rna,) = read_rna(tmp_path, None, None)
    assert (rna.genes.symbols, rna.genes.ids, rna.counts.data.tolist()) == (["CD4"], ["ENSG00000010610"], [1])
    (tmp_path / "features.tsv").write_text(f"type;name;id\n{text}")
    with pytest.raises(StudyError, match=r"3 rows for 2 features\. It must have no header"):
        list(read_rna(tmp_path, None, None))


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
    assert_reads_as(clean, opened(data, tmp_path, edited(('"X_z"', f'"{name}"'), study=HEADLESS)))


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


def test_another_kind_of_file_is_named_and_not_called_damaged(tmp_path):
    (tmp_path / "cells.rds").write_bytes(b"RDX3")
    with h5py.File(tmp_path / "cells.loom", "w") as file:
        file.create_group("row_attrs")
    for name, kind in (("cells.rds", "a file of R's"), ("cells.loom", "a Loom file"), ("", "a folder of other files")):
        with pytest.raises(StudyError, match=f"is {kind}"), open_store(tmp_path / name):
            pass
    (tmp_path / "labels.xlsx").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(StudyError, match="is a spreadsheet"):
        read_labels(tmp_path / "labels.xlsx", ["a"], "label")


@pytest.mark.parametrize(
    ("start", "kind"),
    [(b"\x1f\x8b", "packed with gzip"), (b"version https://git-lfs", "a Git LFS"), (b"\n<html>", "a web page")],
)
def test_a_file_is_known_by_its_content_where_its_name_misleads(start, kind, tmp_path):
    (path := tmp_path / "cells.h5ad").write_bytes(start + bytes(99))
    with pytest.raises(StudyError, match=f"is {kind}"), open_store(path):
        pass


def test_a_sound_file_that_cannot_be_read_is_not_called_damaged(data, tmp_path):
    def complaint():
        with pytest.raises(StudyError) as caught:
            list(read_rna(path, None, None))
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
    assert load_study(tmp_path / "study.toml").model["depths"] == {"z": "mine"}


@pytest.mark.parametrize("separator", ",;\t")
def test_a_reference_table_from_a_spreadsheet(separator, tmp_path):
    text = "Figures\n\nMetric,Pair set,Depth,Readout,Versus,Protein,Value,Low,High\n"
    text += "auc,all,z,linear,,,0.9,,\nTotal,,,,,,0.9,,\n"
    (tmp_path / "theirs.csv").write_text(text.replace(",", separator))
    (tmp_path / "study.toml").write_text(f'{STUDY}\n[reference]\ntable = "theirs.csv"\ncredit = "a paper"\n')
    (figure,) = read_reference(load_study(tmp_path / "study.toml")).figures
    assert (figure.metric, figure.depth, figure.value) == ("auc", "z", 0.9)
