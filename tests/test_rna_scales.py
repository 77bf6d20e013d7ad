"""RNA as people have it gives the figures of its counts, or says what it is. The cells are real."""

import warnings

import anndata
import numpy as np
import pytest
from real_cells import rna_components
from scipy.sparse import csr_matrix
from sklearn.decomposition import PCA

import cellclaims
from cellclaims import StudyError
from cellclaims.reading import matrices
from helpers import choices_of, given_to_a_model, said
from textbook import log_normalised

KEYS = {"label": "cell_type", "target": "rna"}


def logged(counts):
    return np.log1p(1e4 * counts / counts.sum(1, keepdims=True))


def without_ambient(counts):
    return (counts - 0.05 * np.outer(counts.sum(1), counts.sum(0) / counts.sum())).clip(0)


def as_reads(counts):
    rng = np.random.default_rng(0)
    return np.round(rng.gamma(1.5 * counts + 1e-9, 20) * rng.lognormal(0.7, 0.7, counts.shape[1])) * (counts > 0)


@pytest.fixture
def cells(pbmc):
    pbmc.obs["donor"] = np.repeat(list("abcd"), 200)
    pbmc.obsm = {"X_few": pbmc.obsm["X_z"][:, :4].copy()}
    return pbmc


def saved(cells, values, donors="abcd"):
    """With these values for some donors, and counts for the rest."""
    changed = cells.copy()
    changed.X = np.where(cells.obs["donor"].isin(list(donors)).to_numpy()[:, None], values, cells.X.toarray())
    return changed


def rna_of(cells):
    """How it was read, in words."""
    return choices_of(cellclaims.Evidence(cells, embedding="X_few", **KEYS))["RNA"]


def counts_of(cells, **keys):
    return given_to_a_model(cells, **KEYS | keys).counts


FORMS = {
    "logs": logged,
    "logs to base 10": lambda counts: logged(counts) / np.log(10),
    "logs with three decimals": lambda counts: logged(counts).round(3),
    "logs in float16": lambda counts: logged(counts).astype(np.float16),
    "rounded logs to base 2": lambda counts: (logged(counts) / np.log(2)).round(2),
    "logs with NaN": lambda counts: np.where(counts > 0, logged(counts), np.nan),
    "rounded normalised values": lambda counts: np.expm1(logged(counts)).round(2),
    "corrected for ambient RNA": without_ambient,
    "logs of corrected counts": lambda counts: logged(without_ambient(counts)),
}


@pytest.mark.parametrize(("donors", "column"), [("abcd", None), ("c", None), ("c", "")], ids=["all", "one", "unnamed"])
@pytest.mark.parametrize("form", FORMS)
def test_values_that_are_nearly_counts_give_the_figures_of_the_counts(cells, form, donors, column):
    counts, z = cells.X.toarray(), cells.obsm["X_few"]
    changed = saved(cells, FORMS[form](counts), donors)
    assert np.abs(counts_of(changed, donor=column) - counts).sum() < 0.06 * counts.sum()
    clean, found = (cellclaims.Monitor(one, donor=column, **KEYS)(z) for one in (cells, changed))
    assert [found["encoder"], found["shown"]] == pytest.approx([clean["encoder"], clean["shown"]], abs=0.03)


@pytest.mark.parametrize("is_dense", [False, True])
def test_cells_that_an_outer_join_left_out_of_the_layer_are_read_from_x(cells, is_dense, monkeypatch):
    monkeypatch.setattr(matrices, "VALUES_AT_ONCE", 150 * cells.n_vars)  # so that it takes several blocks
    counts = cells.X.toarray()
    cells.layers["counts"], cells.X = counts if is_dense else cells.X, csr_matrix(logged(counts))
    first, rest = cells[:200].copy(), cells[200:].copy()
    del first.layers["counts"]
    joined = anndata.concat([first, rest], join="outer")
    np.testing.assert_array_equal(counts_of(joined), counts)
    assert "logs in X (200 cells)" in rna_of(joined)

    joined.X = np.sqrt(logged(counts))
    with pytest.raises(StudyError, match=r'layers/counts is empty for 200 cells .* data\.counts = "X"'):
        rna_of(joined)
    found = cellclaims.diagnose(joined, embedding="X_few", counts="layers/counts", **KEYS)
    assert "All cells of 'a' are left out" in said(found)


def shifted(cells, donors):
    """Each of these donors' genes are moved, as a correction for batches moves them."""
    shifts = np.random.default_rng(0).normal(0, 0.2, (4, cells.n_vars)) * np.isin(list("abcd"), list(donors))[:, None]
    return logged(cells.X.toarray()) + shifts.repeat(200, 0)


@pytest.mark.parametrize("donors", ["bcd", "abcd"], ids=["onto a reference", "all batches"])
def test_rna_that_was_corrected_for_batches_stops_unless_the_measurement_is_there_too(cells, donors):
    counts, corrected = cells.X.toarray(), saved(cells, shifted(cells, donors))
    with pytest.raises(StudyError, match=r"corrected .*for .*batch"):
        rna_of(corrected)
    assert "X is not counts" in said(cellclaims.diagnose(corrected, embedding="X_few", counts="X", **KEYS))
    for values in (corrected.X, corrected.X.clip(0)):
        corrected.X, corrected.layers["lognorm"] = values, logged(counts)
        np.testing.assert_array_equal(counts_of(corrected), counts)


def test_scaled_rna_is_read_as_it_is_and_counts_beside_unknown_values_stop(cells):
    logs = logged(cells.X.toarray())
    assert "not counts, so used as they are" in rna_of(saved(cells, (logs - logs.mean(0)) / (logs.std(0) + 1e-9)))
    with pytest.raises(StudyError, match="on two scales: 600 cells have counts, and 200"):
        rna_of(saved(cells, np.sqrt(logs), "b"))


@pytest.mark.parametrize("donors", ["abcd", "ab"])
def test_the_noise_of_reads_without_umis_is_no_state_that_their_own_pca_loses(cells, donors):
    reads = saved(cells, as_reads(cells.X.toarray()), donors)
    reads.X = csr_matrix(reads.X)
    found = cellclaims.scan(reads, embedding=rna_components(reads), **KEYS)
    assert found.table.query("first == second and reading == 'loses'").empty
    assert "reads without UMIs" in said(found)


@pytest.mark.parametrize("name", ["triana_integrated", "rna_mixtures", "kang_ifn", "papalexi"])
def test_real_counts_of_molecules_are_not_taken_for_reads(shared, name):
    def is_taken_for_reads(counts):
        cells = anndata.AnnData(csr_matrix(counts))
        leading = PCA(1, random_state=0).fit_transform(log_normalised(cells.X))[:, 0]
        cells.obs["label"] = np.where(leading > np.median(leading), "A", "B")  # labels that say nothing would stop it
        with warnings.catch_warnings(record=True, action="always") as cautions:
            cellclaims.Monitor(cells, label="label", groups={"A": ["A"], "B": ["B"]})
        return any("reads without UMIs" in str(caution.message) for caution in cautions)

    counts = csr_matrix(anndata.read_h5ad(shared / f"data/{name}.h5ad").X)
    assert not is_taken_for_reads(counts)
    assert is_taken_for_reads(as_reads(counts.toarray()))
