"""Every call gives the same figures, runs the same guards, and takes the same forms of an embedding. Real cells."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

from cellclaims import Evidence, Monitor, StudyError, compare, diagnose, rank, scan
from helpers import among_lookalikes, confusion, total
from textbook import clr

CD8 = {"label": "cell_type", "groups": {"CD4": ["CD4+ T cells"], "CD8": ["CD8+ T cells"]}, "proteins": ["CD8a"]}
CALLS = {
    "diagnose": lambda cells, z, keys: diagnose(cells, embedding=z, **keys),
    "scan": lambda cells, z, keys: scan(cells, embedding=z, **keys),
    "rank": lambda cells, z, keys: rank(cells, embeddings={"a": "X_z", "b": z}, **keys),
    "compare": lambda cells, z, keys: compare(cells, old="X_z", new=z, **keys),
    "Evidence": lambda cells, z, keys: Evidence(cells, embedding=z, **keys),
}


@settings(max_examples=4)
@given(width=st.integers(2, 32), noise=st.floats(0, 1), has_layers=st.booleans(), donors=st.integers(1, 2))
def test_each_figure_is_the_same_in_every_call(pbmc_with_model, width, noise, has_layers, donors):
    cells, rng = pbmc_with_model.copy(), np.random.default_rng(width)
    cells.obs["donor"] = rng.integers(donors, size=len(cells)).astype(str)
    clean = cells.obsm["X_z"]
    z = (clean + noise * clean.std(0) * rng.normal(size=clean.shape))[:, :width]
    model = {"in": clean, "z": z} if has_layers else z

    results = diagnose(cells, embedding=model, **CD8)
    kept, encoder, mixing = total(results, "kept").value, total(results, "encoder").value, confusion(results).value
    watched = Monitor(cells, **CD8)(z)
    ranked = rank(cells, embeddings={"a": z, "b": clean}, **CD8).table.set_index("model").loc["a"]
    compared = compare(cells, old=clean, new=model, **CD8).table.set_index("figure")["new"]
    evidence = Evidence(cells, embedding=model, **CD8)

    same = partial(pytest.approx, abs=1e-5)
    assert [watched["kept/CD8a"], ranked["skill"], compared["embedding"]] == same([kept] * 3)
    assert watched["encoder/CD8a"] == same(encoder)
    assert [watched["mixing"], ranked["mixing"], compared["mixing"]] == same([mixing] * 3)
    assert [evidence.overall(part, "CD8a", "all").value for part in ("kept", "encoder")] == same([kept, encoder])
    for spot in scan(cells, embedding=model, **CD8).table.query("first != second").itertuples():
        assert spot.value == same(among_lookalikes(results, "encoder").value)


def test_a_scan_of_all_labels_gives_a_pair_its_diagnosis(pbmc):
    z = pbmc.obsm["X_z"][:, :3]
    table = scan(pbmc, label="cell_type", embedding=z).table
    (found,) = table.query("first == 'CD4+ T cells' and second == 'CD8+ T cells' and protein == 'CD8a_TotalSeqB'")[
        "value"
    ]
    assert found == pytest.approx(among_lookalikes(diagnose(pbmc, embedding=z, **CD8), "encoder").value, abs=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        lambda z, ids: z.astype(np.float64),
        lambda z, ids: torch.tensor(z, requires_grad=True),
        lambda z, ids: csr_matrix(z),
        lambda z, ids: pd.DataFrame(z, ids)[::-1],
        lambda z, ids: {"z": z},
    ],
    ids=["array", "tensor", "sparse", "table by id", "dict"],
)
def test_an_array_goes_wherever_an_obsm_key_goes(pbmc, form):
    given = form(pbmc.obsm["X_z"], pbmc.obs_names)
    expected = diagnose(pbmc, embedding="X_z", **CD8).overall
    pd.testing.assert_frame_equal(diagnose(pbmc, embedding=given, **CD8).overall, expected)
    assert compare(pbmc, old="X_z", new=given, **CD8).table["change"].abs().max() == 0


def test_predictions_may_be_an_array_too(pbmc):
    keys = CD8 | {"embedding": "X_z", "scale": "clr"}
    expected = diagnose(pbmc, predictions="head", **keys).overall
    pd.testing.assert_frame_equal(diagnose(pbmc, predictions=pbmc.obsm["head"].to_numpy(), **keys).overall, expected)


@pytest.mark.parametrize("call", CALLS)
def test_every_call_checks_an_embedding(pbmc, call):
    z = pbmc.obsm["X_z"]
    leaked = np.c_[z, np.log1p(pbmc.obsm["protein_expression"])]
    for wrong, message in ((z[1:], "a row for each of the 800 cells"), (leaked, "made from the antibodies")):
        with pytest.raises(StudyError, match=message):
            CALLS[call](pbmc, wrong, CD8)


def test_a_monitor_gives_no_figure_for_what_other_calls_refuse(pbmc):
    monitor = Monitor(pbmc, **CD8, scale="clr")
    panel = pbmc.obsm["protein_expression"]
    with pytest.warns(UserWarning, match="made from the antibodies"):
        assert math.isnan(monitor(np.c_[pbmc.obsm["X_z"], np.log1p(panel)])["kept/CD8a"])
    with pytest.warns(UserWarning, match="has seen these cells' antibodies"):
        assert math.isnan(monitor(pbmc.obsm["X_z"], clr(panel.to_numpy(float)))["kept/CD8a"])
    assert monitor(pbmc.obsm["X_z"][::-1])["kept/CD8a"] < 0.05


@pytest.mark.parametrize("call", [*CALLS, "Monitor"])
def test_every_call_checks_the_question(pbmc, call):
    ask = CALLS.get(call, lambda cells, z, keys: Monitor(cells, **keys))
    pbmc.obs["site"] = np.where(pbmc.obs["cell_type"] == "CD8+ T cells", "a", np.resize(["a", "b"], len(pbmc)))
    with pytest.raises(StudyError, match="Group 'CD8' has no test cells"):
        ask(pbmc, "X_z", CD8 | {"split": {"column": "site", "test": ["b"]}})
