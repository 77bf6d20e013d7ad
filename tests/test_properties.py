import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from simulated import WORLDS, simulate

from cellclaims.evidence.readouts.names import Readout
from helpers import OWN_HEAD, edited, opened

few = settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
seeds = st.integers(0, 10**6)
READOUTS = ["linear", "mlp", "knn_raw", "head", "linear_on_pca", "linear@in"]
FOLDS = ('column = "site"\ntest = ["test"]', "folds = 2")


@settings(few, max_examples=15)
@given(st.sampled_from(READOUTS), st.sampled_from(READOUTS), st.sampled_from(["1", "z"]))
def test_swapping_two_readouts_negates_the_difference(data, tmp_path, one, other, depth):
    evidence = opened(data, tmp_path)
    forth, back = (evidence.compare(*both, depth, "P1", "all") for both in ((one, other), (other, one)))
    for a, b in ((forth.gap_ratio, back.gap_ratio), (forth.skill, back.skill)):
        assert (a.value, a.low, a.high) == pytest.approx((-b.value, -b.high, -b.low))


@few
@given(seeds)
def test_cell_order_is_irrelevant(tmp_path, seed):
    data, study = simulate(WORLDS["no_loss"], 300, 1), edited(FOLDS, (OWN_HEAD, ""))
    shuffled = data[np.random.default_rng(seed).permutation(300)].copy()
    tables = [opened(own, tmp_path / name, study) for name, own in (("a", data), ("b", shuffled))]
    for ask in (
        lambda evidence: evidence.compare("mlp", "head", "z", "P1", "all").skill,
        lambda evidence: evidence.compare("knn_std", "linear_on_pca", "z", "P2", "all").gap_ratio,
        lambda evidence: evidence.specificity("linear", "z", "P1", "all"),
        lambda evidence: evidence.order_rate("z", "all"),
    ):
        one, other = map(ask, tables)
        assert (one.value, one.low, one.high) == pytest.approx((other.value, other.low, other.high), abs=1e-5)


@few
@given(seeds)
def test_no_test_cell_influences_a_fit(tmp_path, seed):
    data, rng = simulate(WORLDS["no_loss"], 300, 1), np.random.default_rng(seed)
    changed, test = data.copy(), np.flatnonzero(data.obs["site"] == "test")
    others = test[1:]
    changed.obsm["X_z"][others] = rng.normal(0, 50, changed.obsm["X_z"][others].shape)
    changed.obsm["adt"].iloc[test] = rng.poisson(500, (len(test), 10))
    counts = changed.X.toarray()
    counts[others] = rng.poisson(9, (len(others), 40))
    changed.X = counts
    plans = [
        opened(own, tmp_path / name, edited((OWN_HEAD, ""))).fitting for name, own in (("a", data), ("b", changed))
    ]
    for name in ("linear", "mlp", "knn_std", "head", "linear_on_pca"):
        readout = plans[0].resolve(name, "z")[0]
        before, after = (plan.get_fits(readout)[0][0].test for plan in plans)
        np.testing.assert_allclose(before[0], after[0], atol=1e-6)
        assert not np.allclose(before[1:], after[1:])
    before, after = (plan.get_classifiers(Readout("linear", depth="z"))[0][0].test for plan in plans)
    np.testing.assert_allclose(before[0], after[0], atol=1e-6)
