"""Files as users have them: an ordinary one changes nothing, and an ambiguous one gets a message."""

import hashlib
import json
import pickle
import re
import tracemalloc
from types import SimpleNamespace

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from simulated import STUDY, WORLDS, simulate, write_study
from sklearn.dummy import DummyRegressor

from cellclaims import Evidence, StudyError, diagnose
from cellclaims.cli import main
from cellclaims.probes.arrays import Fold
from cellclaims.probes.head import fit_head
from cellclaims.probes.recipes import HeadRecipe, Schedule
from cellclaims.probes.targets import compute_clr as clr_in_one_piece
from cellclaims.reading import matrices as elements
from cellclaims.reading import predictions
from cellclaims.reading.annotations import read_cells
from cellclaims.study.schema import Data, Split, TargetRequest
from helpers import (
    antibody_for,
    assert_same,
    choices_of,
    edited,
    genes_read,
    given_to_a_model,
    opened,
    with_data_keys,
    with_model,
)
from textbook import clr

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


@pytest.fixture
def clean(data, tmp_path):
    return opened(data.copy(), tmp_path / "clean")


def assert_counts(folder, counts):
    """Of the study in that folder."""
    np.testing.assert_array_equal(given_to_a_model(folder / "study.toml").counts, counts)


def antibodies_of(data):
    return anndata.AnnData(data.obsm.pop("adt").astype(np.float32))


def joined(data):
    """Genes and antibodies in one matrix."""
    panel = antibodies_of(data)
    both = anndata.concat([data, panel], axis=1, merge="first")
    both.var["feature_types"] = ["Gene Expression"] * data.n_vars + ["Antibody Capture"] * panel.n_vars
    both.obsm = data.obsm
    return both


def run_from(folder, study):
    (folder / "study.toml").write_text(study)
    return Evidence(folder / "study.toml")


def wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@pytest.mark.parametrize(
    "store",
    [
        sparse.csc_matrix,
        wide_indices,
        lambda x: x.toarray(),
        lambda x: x.toarray().astype(np.uint16),
        lambda x: x.astype(np.int64),
        lambda x: x.toarray().astype(np.float16),
    ],
)
def test_any_storage_of_the_counts(store, data, tmp_path):
    counts, data.X = data.X.toarray(), store(data.X)
    write_study(data, tmp_path)
    assert_counts(tmp_path, counts)


@pytest.mark.parametrize("place", ["layers/counts", "layers/anything", "raw"])
def test_counts_are_found_behind_a_logged_x(place, data, tmp_path):
    counts = data.X.toarray()
    if place == "raw":
        data.raw = data.copy()
        data = data[:, :25].copy()
    else:
        data.layers[place.split("/")[1]] = data.X.copy()
    data.X = data.X.log1p()
    evidence = opened(data, tmp_path)
    assert_counts(tmp_path, counts)
    assert place in choices_of(evidence)["RNA"]


def test_two_layers_that_could_be_the_counts_are_ambiguous(data, tmp_path):
    data.layers["spliced"], data.layers["total"], data.X = data.X.copy(), data.X.copy(), data.X.log1p()
    with pytest.raises(StudyError, match=r"layers/spliced.*layers/total.*data\.counts"):
        opened(data, tmp_path)
    chosen = opened(data, tmp_path, with_data_keys('counts = "layers/spliced"'))
    assert choices_of(chosen)["RNA"] == "40 genes from layers/spliced; counts"
    assert not any("UMIs" in caution for caution in chosen.answer().cautions)


@pytest.mark.parametrize("spoil", [np.sqrt, lambda x: (x - x.mean(0)) / x.std(0)])
def test_values_that_are_not_counts_are_never_ranked(spoil, data, tmp_path):
    data.X = spoil(data.X.toarray())
    (tmp_path / "model.py").write_text("raise AssertionError('the model must not be loaded')")
    with pytest.raises(StudyError, match=r"X is logged, scaled.*Store raw counts"):
        opened(data, tmp_path, with_model('kind = "python"\npath = "model.py"'))
    assert "not counts" in choices_of(opened(data, tmp_path))["RNA"]


@pytest.mark.parametrize("log", [np.log1p, lambda x: np.log1p(x) / np.log(2), None], ids=["log", "log2", "no log"])
@pytest.mark.parametrize("total", [1, 10**4, 10**6])
def test_normalised_and_logged_values_give_their_counts_back(log, total, data, tmp_path):
    counts = data.X.toarray()
    counts[0] = np.r_[1, 2499, np.zeros(data.n_vars - 2)]  # which is whole per 10,000 too
    counts[1, :2] = [1, 40_000]
    values = counts * (total / counts.sum(1, keepdims=True))
    data.X = sparse.csr_matrix(log(values) if log else values, dtype=np.float32)
    evidence = opened(data, tmp_path)
    assert_counts(tmp_path, counts)
    assert f"worked back from {'logs' if log else 'normalised values'}" in choices_of(evidence)["RNA"]


def test_a_trace_that_a_correction_leaves_is_not_taken_for_one_count(data, tmp_path):
    corrected = 5.3 * data.X.toarray()
    corrected[:, 0] = 1e-9
    data.X = sparse.csr_matrix(corrected, dtype=np.float32)
    write_study(data, tmp_path)
    assert_counts(tmp_path, (corrected / 5.3).round())


def test_antibodies_by_feature_type_never_become_genes(data, clean, tmp_path):
    evidence = opened(joined(data), tmp_path)
    assert_same(evidence, clean)
    assert_counts(tmp_path, data.X.toarray())


@pytest.mark.parametrize("names", [("P1", "P1"), ("P1", "P1-1"), ("P1-1", "P1")])
def test_a_gene_and_an_antibody_of_one_name(names, data, clean, tmp_path):
    both = joined(data)
    both.var_names = [names[0], *both.var_names[1:40], names[1], *both.var_names[41:]]
    both.obsm["head"] = both.obsm["head"].to_numpy()
    evidence = opened(both, tmp_path)
    assert_same(evidence, clean)
    assert given_to_a_model(tmp_path / "study.toml").symbols[0] == "P1"


def test_antibodies_in_an_array_with_their_names_in_uns(data, clean, tmp_path):
    data.uns["protein_names"], data.obsm["protein_expression"] = list(data.obsm["adt"]), data.obsm.pop("adt").to_numpy()
    assert_same(opened(data, tmp_path), clean)


def test_antibodies_in_a_second_file_are_joined_by_id(data, clean, tmp_path):
    panel = antibodies_of(data)
    stranger = anndata.AnnData(pd.DataFrame(1.0, ["stranger"], panel.var_names))
    anndata.concat([stranger, panel[::-1]]).write_h5ad(tmp_path / "adt.h5ad")
    evidence = opened(data, tmp_path, with_data_keys('proteins_path = "adt.h5ad"'))
    assert_same(evidence, clean)
    assert choices_of(evidence)["Overlap"] == "600 cells have both; 600 have RNA, 601 antibodies"


@pytest.mark.parametrize("name", ["cells.h5mu", "cells.zarr"])
def test_mudata_with_modalities_in_another_order_and_with_other_cells(name, data, tmp_path):
    clean = opened(data[:-50].copy(), tmp_path / "clean")
    both = mudata.MuData({"prot": antibodies_of(data)[-51::-1].copy(), "rna": data})
    both.write(tmp_path / name) if name.endswith("h5mu") else both.write_zarr(tmp_path / name)
    evidence = run_from(tmp_path, edited(("cells.h5ad", name)))
    assert_same(evidence, clean)
    assert "50 dropped without antibodies" in choices_of(evidence)["Cells"]


def write_zarr(data, path, version):
    data.strings_to_categoricals()
    anndata.io.write_elem(zarr.open_group(path, mode="w", zarr_format=version), "/", data)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(version, data, clean, tmp_path):
    write_zarr(data, tmp_path / "cells.zarr", version)
    assert_same(run_from(tmp_path, edited(("cells.h5ad", "cells.zarr"))), clean)


def test_no_file_can_run_code(data, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    write_zarr(data, tmp_path / "cells.zarr", 2)
    array = tmp_path / "cells.zarr/X/data"
    (array / ".zarray").write_text(
        json.dumps(json.loads((array / ".zarray").read_text()) | {"compressor": {"id": "pickle"}})
    )
    (array / "0").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(StudyError, match="can run code"):
        run_from(tmp_path, edited(("cells.h5ad", "cells.zarr")))
    np.save(tmp_path / "z.npy", np.array([Trap()]), allow_pickle=True)
    with pytest.raises(StudyError, match="not an array of numbers"):
        opened(data, tmp_path, edited(('"X_z"', '"z.npy"')))
    assert not (tmp_path / "ran").exists()


def test_inputs_are_left_as_they_were(data, tmp_path):
    write_study(data, tmp_path)

    def state():
        return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in tmp_path.iterdir()}

    before = state()
    with h5py.File(tmp_path / "cells.h5ad", "r"):  # HDF5 would now refuse to open it for writing
        run_from(tmp_path, f"seed = 41\n{STUDY}").order_rate("z", "all")
    assert state()["cells.h5ad"] == before["cells.h5ad"]
    assert state().keys() == before.keys()


def test_an_absurd_size_is_refused_unread(data, tmp_path):
    study = write_study(data, tmp_path)
    with h5py.File(tmp_path / "cells.h5ad", "r+") as file:
        del file["obs/_index"]
        file.create_dataset("obs/_index", (10**11,), "S8", chunks=(100,))
    with pytest.raises(StudyError, match="100,000,000,000 cells; the limit is"):
        Evidence(study)


def test_a_cut_file_is_named(data, tmp_path):
    study = write_study(data, tmp_path)
    path = tmp_path / "cells.h5ad"
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(StudyError, match=r"Cannot read .*cells\.h5ad.*damaged"):
        Evidence(study)


@pytest.mark.parametrize(
    "name", ["CD56_TotalSeqB", "adt_CD56", "cd56", "CD56-TCCTTTCCTGATAGG", "CD56|NCAM1", "CD56-1", "Hu.CD56"]
)
def test_antibody_spellings(name, data):
    assert antibody_for("CD56", ["CD5", "CD566", name], data) == name


def test_antibodies_that_must_not_be_confused(data):
    assert antibody_for("CD3", ["CD33", "CD3_TotalSeqB", "CD3e", "CD31"], data) == "CD3_TotalSeqB"
    assert antibody_for("CD3", ["cd3.1", "CD3"], data) == "CD3"
    assert antibody_for("PD-1", ["PD", "PD-1_TotalSeqB"], data) == "PD-1_TotalSeqB"
    for wanted, names in (("CD3", ["CD33"]), ("PD", ["PD-1"]), ("CD31", ["cd3.1"])):
        with pytest.raises(StudyError, match="is not among"):
            antibody_for(wanted, names, data)
    with pytest.raises(StudyError, match=r"'cd56\.1', 'cd56\.2'"):
        antibody_for("CD56", ["cd56.1", "cd56.2"], data)


def test_gene_ids_come_from_any_column_and_only_they_lose_versions(data):
    var = pd.DataFrame(
        {"note": "x", "which": ["ENSG00000198851.10", "ENSG00000143420", None]}, ["CD3E", "ENSA", "AC000068.10"]
    )
    assert genes_read(data, var) == (list(var.index), ["ENSG00000198851", "ENSG00000143420", ""])
    swapped = pd.DataFrame({"feature_name": pd.Categorical(["CD3E"])}, ["ENSG00000198851.10"])
    assert genes_read(data, swapped) == (["CD3E"], ["ENSG00000198851"])


def test_a_nan_antibody_is_left_out_and_counted(data, tmp_path):
    data.obsm["adt"] = data.obsm["adt"].astype(float)
    data.obsm["adt"].iloc[:60, 0] = np.nan
    evidence = opened(data, tmp_path)
    pairs = evidence.pairs()
    lacking = pairs[["first", "second"]].isin(set(data.obs_names[:60])).any(axis=1)
    assert lacking.any()
    assert pairs["measured_gap_P1"].isna().equals(lacking)
    assert "not measured in 60 cells" in choices_of(evidence)["Proteins"]
    assert evidence.compare("linear", "head", "z", "P1", "all").is_better().verdict == "supported"


def test_an_antibody_all_zero_in_the_test_site_is_not_evaluable(data, tmp_path):
    data.obsm["adt"].loc[data.obs["site"] == "test", "P1"] = 0
    evidence = opened(data, tmp_path)
    assert "P1 is not measured" in evidence.compare("linear", "head", "z", "P1", "all").is_better().reason
    assert evidence.compare("linear", "head", "z", "P2", "all").is_better().verdict == "supported"


@pytest.mark.parametrize("split", ['column = "site"\ntest = ["test"]', "folds = 2"])
def test_zeros_that_fill_in_for_a_sites_missing_antibodies_count_as_missing(split, data, tmp_path):
    studies = []
    for filler in (0, np.nan):
        data.obsm["adt"] = data.obsm["adt"].astype(float)
        data.obsm["adt"].iloc[(data.obs["site"] == "test").to_numpy(), 6:] = filler
        studies.append(opened(data, tmp_path / str(filler), edited(('column = "site"\ntest = ["test"]', split))))
    assert_same(*studies)


def test_genes_in_raw_never_pass_for_the_antibodies_of_their_name(data, tmp_path):
    data.var_names = ["P1", "P2", *data.var_names[2:]]
    raw, both = data.copy(), joined(data)
    both.X, both.raw = sparse.csr_matrix(both.X).log1p(), raw
    with pytest.raises(StudyError, match="antibodies are not counts"):
        opened(both, tmp_path)
    both.obsm["head"] = both.X[:, -10:].toarray() + np.random.default_rng(0).normal(size=(len(data), 10))
    assert "P1" in given_to_a_model(write_study(both, tmp_path, with_data_keys('protein_scale = "as_is"'))).symbols


def test_a_column_of_text_among_predictions_is_named(data, tmp_path):
    data.obsm["head"]["sample"] = "s1"
    with pytest.raises(StudyError, match="head has a column that is not numbers: 'sample'"):
        opened(data, tmp_path)


def test_clr_is_never_taken_twice(data, clean, tmp_path):
    data.obsm["adt"] = pd.DataFrame(clr(data.obsm["adt"].to_numpy(float)), data.obs_names, list(data.obsm["adt"]))
    with pytest.raises(StudyError, match='protein_scale = "as_is"'):
        opened(data, tmp_path)
    evidence = opened(data, tmp_path, with_data_keys('protein_scale = "as_is"'))
    ours, theirs = (one.pairs()[["measured_gap_P1", "measured_gap_P2"]] for one in (evidence, clean))
    assert ours.size
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=1e-5)  # each is scaled to its own range
    ours, theirs = (one.answer().overall.query("part == 'kept'")["value"] for one in (evidence, clean))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_repeated_barcodes_are_fine_in_one_file_but_stop_a_join(data, tmp_path):
    panel = anndata.AnnData(data.obsm["adt"].astype(np.float32))
    data.obs_names = panel.obs_names = [f"cell{number // 2}" for number in range(600)]
    assert opened(data, tmp_path).order_rate("z", "all").low > 0.9
    panel[::-1].copy().write_h5ad(tmp_path / "adt.h5ad")
    with pytest.raises(StudyError, match=r"ids such as .* repeat"):
        opened(data, tmp_path, with_data_keys('proteins_path = "adt.h5ad"'))


def test_labels_are_literal_and_missing_is_no_class(data, tmp_path):
    data.obs["label"] = data.obs["label"].map({"A": 1.0, "B1": 20.0, "B2": 2.5})
    study = edited(('["A"]', "[1]"), ('["B1", "B2"]', '["20", 2.5]'))
    evidence = opened(data, tmp_path, study)
    assert f"{data.obs['label'].isna().sum()} cells have none" in choices_of(evidence)["Labels"]
    assert set(evidence.pairs()["second_label"]) == {"20", "2.5"}
    with pytest.raises(StudyError, match=r"names '2\.', which no cell has\. Present: '1', '2\.5', '20'\."):
        opened(data, tmp_path, edited(("2.5", '"2."'), study=study))


def respelt(data, column, old, new):
    """With a third of one value's cells spelt another way."""
    values = data.obs[column].to_numpy(object)
    values[np.flatnonzero(values == old)[::3]] = new
    data.obs[column] = values
    return data


@pytest.mark.parametrize("stray", ["b2", "B2 ", "B 2", "B\u00a02", "B2\u200b", "B\u2082"], ids=ascii)
def test_a_second_spelling_of_a_groups_label_is_named(stray, data, tmp_path):
    with pytest.raises(StudyError, match="differ only in case") as raised:
        opened(respelt(data, "label", "B2", stray), tmp_path)
    assert "'B2'" in str(raised.value)
    assert repr(stray) in str(raised.value)


@pytest.mark.parametrize(
    ("column", "old", "changes"),
    [
        ("label", "B2", [('"B2"]', '"B2", "b2"]'), ("[head]", '[pair_sets]\nx = { exclude = ["B2"] }\n[head]')]),
        ("site", "test", []),
        ("site", "train", [('test = ["test"]', 'test = ["test"]\nvalidation = ["train"]')]),
        ("site", "train", [('column = "site"\ntest = ["test"]', 'leave_out = "site"')]),
        ("donor", "d1", []),
    ],
    ids=["excluded label", "test site", "validation site", "left-out site", "donor"],
)
def test_a_second_spelling_never_moves_cells_between_parts(column, old, changes, data, tmp_path):
    with pytest.raises(StudyError, match=f"'{old.swapcase()}'.*differ only in case"):
        opened(respelt(data, column, old, old.swapcase()), tmp_path, edited(*changes))


def test_spellings_that_the_study_lists_or_never_uses_are_accepted(data, tmp_path):
    data = respelt(respelt(data, "label", "B2", "b2"), "label", "C", "c")
    study = edited(('"B2"]', '"B2", "b2"]'), ('column = "site"\ntest = ["test"]', "folds = 2"))
    cells = diagnose(write_study(data, tmp_path, study)).cells
    assert sorted(cells.index[cells["group"] == "B"]) == list(
        data.obs_names[data.obs["label"].isin(["B1", "B2", "b2"])]
    )


@pytest.mark.parametrize(
    ("split", "folds"),
    [
        ("folds = 3", 3),
        ('leave_out = "donor"', 3),
        ('column = "donor"\ntest = ["d1"]\nvalidation = ["d2"]', 1),
        ('column = "site"\ntest = ["test"]\nvalidation_column = "donor"\nvalidation = ["d2"]', 1),
    ],
)
def test_splits(split, folds, data, tmp_path, capsys):
    study, tasks = edited(('column = "site"\ntest = ["test"]', split)), []
    bits = 2 ** np.arange(10)
    data.obsm["X_z"] = np.c_[data.obsm["X_z"], np.arange(600)[:, None] & bits > 0]  # each cell's row, in binary

    class Witness(DummyRegressor):
        def fit(self, features, values):
            tasks.append(SimpleNamespace(train=(features[:, -10:] > 0) @ bits))
            return super().fit(features, values)

        def predict(self, features):
            task = tasks[-1]
            task.test = (features[:, -10:] > 0) @ bits
            task.validation = np.setdiff1d(range(600), [*task.train, *task.test])
            return super().predict(features)

    opened(data, tmp_path, edited(('"P1", "P2"', '"P1"'), study=study)).skill(Witness(), "z", "P1", "all")
    assert main(["inspect", str(tmp_path / "study.toml")]) == 0
    sizes = re.findall(r"^(?:A|B|\(neither\)) +(\d+) +(\d+) +(\d+)", capsys.readouterr().out, re.MULTILINE)
    assert np.array(sizes, int).sum(0).tolist() in [
        [len(task.train), len(task.validation), len(task.test)] for task in tasks
    ]
    labels, donors = data.obs["label"].to_numpy(), data.obs["donor"].to_numpy()
    assert len(tasks) == folds
    for task in tasks:
        assert sorted([*task.train, *task.validation, *task.test]) == list(range(600))
        if "validation" in split:
            assert set(donors[task.validation]) == {"d2"} != set(donors[task.train])
        elif "donor" in split:
            assert not set(donors[task.test]) & set(donors[task.train])
        else:
            assert abs(np.sum(labels[task.test] == "B2") - np.sum(labels == "B2") / 3) < 1
    assert folds == 1 or sorted(np.concatenate([task.test for task in tasks])) == list(range(600))


def test_arrays_on_disk_are_put_in_the_cells_order_by_their_ids(data, clean, tmp_path):
    order = np.random.default_rng(0).permutation(600)
    np.save(tmp_path / "z.npy", data.obsm["X_z"][order])
    (tmp_path / "ids.csv").write_text("barcode\n" + "\n".join(data.obs_names[order]))
    study = edited(('z = "X_z" }', 'z = "z.npy" }\nids = "ids.csv"'))
    assert_same(opened(data, tmp_path, study), clean)
    (tmp_path / "ids.csv").write_text("\n".join([*data.obs_names[order][:-1], "stranger"]))
    with pytest.raises(StudyError, match="missing, NaN or infinite for 1 cells"):
        opened(data, tmp_path, study)
    np.save(tmp_path / "z.npy", data.obsm["X_z"][1:])
    with pytest.raises(StudyError, match="599 rows for 600 cells"):
        opened(data, tmp_path, edited(('"X_z"', '"z.npy"')))


@pytest.mark.parametrize(
    ("rows", "value", "message"),
    [(5, np.nan, "NaN or infinite for 1 cells.*cell000005"), (slice(None), 0.3, "collapsed")],
)
def test_a_broken_embedding_stops_the_run(rows, value, message, data, tmp_path):
    data.obsm["X_1"][rows] = value
    with pytest.raises(StudyError, match=f"'X_1'.*{message}"):
        opened(data, tmp_path)


def test_a_cell_without_genes_is_dropped_and_counted(data, tmp_path):
    data.X = data.X.toarray() * (np.arange(600) >= 3)[:, None]
    data.obsm["X_z"][:3] = np.nan
    assert choices_of(opened(data, tmp_path))["Cells"] == "597 of 600; 3 dropped without genes"


def test_a_heads_counts_go_through_the_same_clr(data, tmp_path):
    counts = np.expm1(simulate(WORLDS["no_loss"], 600, 0).obsm["head"]) * 60
    data.obsm["head"] = pd.DataFrame(clr(counts.to_numpy()), counts.index, counts.columns)
    as_clr = opened(data, tmp_path / "clr")
    data.obsm["head"] = counts.iloc[:, ::-1].add_prefix("adt_")
    assert_same(opened(data, tmp_path, edited(('scale = "clr"', ""))), as_clr)
    with pytest.raises(StudyError, match=r"scales differ.*If they are counts"):
        opened(data, tmp_path)
    data.obsm["head"] = counts[["P1", "P2"]]
    with pytest.raises(StudyError, match="CLR needs the panel of 10 antibodies"):
        opened(data, tmp_path, edited(('scale = "clr"', "")))


def test_a_linear_heads_negative_counts_are_none(data, tmp_path):
    noise = np.random.default_rng(0).normal(0, 1.4, data.obsm["adt"].shape) * data.obsm["adt"].std().to_numpy()
    data.obsm["head"], study = data.obsm["adt"] + noise, edited(('scale = "clr"', ""))
    assert (data.obsm["head"] < 0).any(axis=None)
    as_given = opened(data, tmp_path / "given", study)
    data.obsm["head"] = data.obsm["head"].clip(lower=0)
    assert_same(as_given, opened(data, tmp_path, study))


def test_a_heads_clr_values_are_not_mistaken_for_counts(data, tmp_path):
    with pytest.raises(StudyError, match='scale = "clr"'):
        opened(data, tmp_path, edited(('scale = "clr"', "")))


def test_a_head_may_predict_only_the_test_cells_but_all_of_those(data, clean, tmp_path):
    data.obsm["head"][(data.obs["site"] == "train").to_numpy()] = np.nan
    evidence = opened(data, tmp_path)
    assert_same(evidence, clean)
    assert "linear_on_head_outputs" not in set(evidence.measurements()["readout"])
    data.obsm["head"].iloc[np.flatnonzero(data.obs["site"] == "test")[0]] = np.nan
    with pytest.raises(StudyError, match="no value for 1 test cells"):
        opened(data, tmp_path)


def test_reading_never_holds_the_whole_panel(tmp_path, monkeypatch):
    monkeypatch.setattr(elements, "VALUES_AT_ONCE", 1 << 18)
    monkeypatch.setattr(predictions, "CHECKED_CELLS", 500)
    rng, ids = np.random.default_rng(0), [f"c{number}" for number in range(100_000)]
    counts = pd.DataFrame(rng.poisson(20, (len(ids), 200)).astype(np.float32), ids).add_prefix("P")
    counts.iloc[::2, 7] = 0  # one site did not stain it
    obs = pd.DataFrame({"label": "A", "site": ["x", "y"] * (len(ids) // 2)}, ids)
    anndata.AnnData(obs=obs, obsm={"adt": counts, "head": counts}).write_h5ad(path := tmp_path / "cells.h5ad")
    tracemalloc.start()
    found = read_cells(
        path, None, None, Data(path=path.name, label="label"), TargetRequest(), Split(folds=2), 0, "calibrated"
    )
    table = predictions.read_predictions(path, "head", None, found.ids)
    head = predictions.convert_to_measured_scale(
        table.values, table.names, "counts", found.targets, np.array([1]), "head"
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < counts.to_numpy().nbytes
    np.testing.assert_array_equal(head.panel, clr_in_one_piece(counts.to_numpy()))
    counts.iloc[::2, 7] = np.nan
    np.testing.assert_array_equal(found.targets.values, clr_in_one_piece(counts.to_numpy()))


def test_the_stand_in_head_never_holds_the_whole_panel():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(100_000, 4)).astype(np.float32)
    values, rows = z @ rng.normal(size=(4, 200)).astype(np.float32), np.arange(len(z))
    fold, recipe = Fold(rows[:500], rows[500:600], rows[600:-1]), HeadRecipe(16, Schedule(64, 1, 1), squared_error=True)
    runs = fit_head(z, values, None, None, fold, recipe, 0)
    known = [np.isfinite(next(runs)).all(1)]  # training, and its imports, are over
    tracemalloc.start()
    known += [np.isfinite(run).all(1) for run in runs]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.nbytes / 4 and len(known) > 4
    np.testing.assert_array_equal(np.concatenate(known), rows < rows[-1])
