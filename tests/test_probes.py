"""Each numerical piece against an independent implementation, on simulated arrays."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.sparse import csr_array
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score
from sklearn.neighbors import KNeighborsRegressor, NearestNeighbors
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from cellclaims.probes import metrics, neighbours
from cellclaims.probes.arrays import Features, Fold
from cellclaims.probes.ceiling import estimate_noise_ceiling
from cellclaims.probes.classifier import fit_classifier
from cellclaims.probes.components import compute_principal_components, log_normalise
from cellclaims.probes.grid import Grid, list_powers_of_ten
from cellclaims.probes.head import compute_negative_binomial_loss
from cellclaims.probes.knn import fit_knn
from cellclaims.probes.network import fit_mlp
from cellclaims.probes.pairs import count_effective_cells, draw_random_pairs, select_cross_group
from cellclaims.probes.recipes import MLP
from cellclaims.probes.resamples import draw_resample_weights
from cellclaims.probes.ridge import fit_ridge
from cellclaims.probes.targets import compute_clr, compute_upper_bounds, scale_to_bounds

FOLD = Fold(np.arange(300), np.arange(300, 400), np.arange(400, 500))


def problem(width=12):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(500, width)) * rng.uniform(0.1, 5, width) + 3).astype(np.float32)
    values[:, -1] = 0.7
    plain = StandardScaler().fit(values[FOLD.train].astype(float)).transform(values.astype(float))
    targets = np.clip(0.5 + 0.2 * plain[:, :2] + rng.normal(0, [0.05, 0.4], (500, 2)), 0, 1)
    return Features.standardise(values, FOLD.train), plain, targets


def best_by_validation(models, plain, target):
    fitted = [model.fit(plain[FOLD.train], target[FOLD.train]) for model in models]
    return min(
        fitted, key=lambda m: np.mean((m.predict(plain[FOLD.validation]).clip(0, 1) - target[FOLD.validation]) ** 2)
    )


@pytest.mark.parametrize("width", [12, 400])
def test_ridge(width):
    features, plain, targets = problem(width)
    fit = fit_ridge(features, targets, FOLD, extend=False)
    for column in range(2):
        oracle = best_by_validation(map(Ridge, np.logspace(-2, 6, 9)), plain, targets[:, column])
        assert fit.chosen[column] == pytest.approx(oracle.alpha)
        np.testing.assert_allclose(fit.test[:, column], oracle.predict(plain[FOLD.test]), atol=1e-4)


def test_ridge_leaves_out_what_was_not_measured():
    features, plain, targets = problem()
    targets[:100, 0] = np.nan
    fit = fit_ridge(features, targets, FOLD, extend=False)
    oracle = Ridge(fit.chosen[0]).fit(plain[100:300], targets[100:300, 0])
    np.testing.assert_allclose(fit.test[:, 0], oracle.predict(plain[FOLD.test]), atol=1e-4)


def test_a_grid_is_extended_or_flagged():
    grid = Grid(list_powers_of_ten(-3, 3), 0.1, 10)
    assert grid.choose(lambda value: abs(np.log10(value) - 2), extend=False) == (10, True)
    assert grid.choose(lambda value: abs(np.log10(value) - 2), extend=True) == (100, False)


def test_classifier():
    features, plain, targets = problem()
    groups = np.where(np.arange(500) % 7 == 0, -1, (targets[:, 1] < 0.8).astype(int))
    train, validation = (rows[groups[rows] >= 0] for rows in (FOLD.train, FOLD.validation))
    models = [
        LogisticRegression(C=c, class_weight="balanced", tol=1e-10).fit(plain[train], groups[train] == 0)
        for c in (0.01, 0.1, 1)
    ]
    oracle = min(models, key=lambda m: log_loss(groups[validation] == 0, m.predict_proba(plain[validation])))
    fit = fit_classifier(features, groups, FOLD, extend=False)
    assert fit.chosen[0] == oracle.C
    np.testing.assert_allclose(fit.test[:, 0], oracle.decision_function(plain[FOLD.test]), atol=1e-3)


def test_knn():
    features, plain, targets = problem()
    fit, _ = fit_knn(features, targets, FOLD, extend=False)
    for column in range(2):
        models = [KNeighborsRegressor(k, metric="cosine") for k in (5, 10, 20, 50, 100, 200)]
        oracle = best_by_validation(models, plain, targets[:, column])
        assert fit.chosen[column] == oracle.n_neighbors
        np.testing.assert_allclose(fit.test[:, column], oracle.predict(plain[FOLD.test]), atol=1e-6)


@pytest.mark.parametrize("at_once", [1 << 17, 1100])
def test_neighbour_search_is_exact(at_once, monkeypatch):
    monkeypatch.setattr(neighbours, "REFERENCES_AT_ONCE", at_once)
    values = np.random.default_rng(1).normal(size=(3005, 24)).astype(np.float32)
    found = neighbours.find_nearest(Features.from_raw(values), np.arange(300), np.arange(3005), 10)
    oracle = NearestNeighbors(n_neighbors=10, metric="cosine").fit(values).kneighbors(values[:300])[1]
    np.testing.assert_array_equal(found, oracle)


@pytest.mark.parametrize("count", [40, 256, 700])
def test_cells_that_are_searched_among_themselves_get_their_exact_neighbours(count):
    values, rows = np.random.default_rng(1).normal(size=(800, 300)).astype(np.float32), np.arange(count)[::-1]
    found = neighbours.find_nearest(Features.from_raw(values), rows, rows, 10, by_cosine=False, apart=np.arange(800))
    oracle = NearestNeighbors(n_neighbors=10).fit(values[rows]).kneighbors()[1]
    np.testing.assert_array_equal(found, oracle)


def test_neighbours_stay_exact_when_all_cells_point_one_way():
    """Pooled states share a large offset, so their cosines differ only in digits that float32 drops."""
    values = (1000 + np.random.default_rng(1).normal(size=(1500, 24))).astype(np.float32)
    found = neighbours.find_nearest(Features.from_raw(values), np.arange(200), np.arange(1500), 10)
    unit = values / np.linalg.norm(values.astype(float), axis=1, keepdims=True)
    oracle = NearestNeighbors(n_neighbors=10).fit(unit).kneighbors(unit[:200])[1]
    np.testing.assert_array_equal(found, oracle)


def test_lookalike_pairs():
    rng = np.random.default_rng(2)
    values, groups, test = rng.normal(size=(300, 5)), rng.integers(-1, 2, 300), np.arange(100, 300)
    around = NearestNeighbors(n_neighbors=10, metric="cosine").fit(values[test]).kneighbors()[1] + 100
    edges = {
        edge for cell, row in zip(test, around, strict=True) for other in row for edge in ((cell, other), (other, cell))
    }
    pairs = select_cross_group(neighbours.find_neighbour_edges(Features.from_raw(values), test, 10), groups)
    assert sorted(map(tuple, pairs)) == sorted((a, b) for a, b in edges if (groups[a], groups[b]) == (0, 1))
    drawn = draw_random_pairs([test], groups, pairs, seed=0)
    assert 17_000 < len(drawn) < 20_000
    assert (groups[drawn] == (0, 1)).all()
    assert not set(map(tuple, drawn)) & edges


def test_equal_rows_never_pair_a_cell_with_itself():
    edges = neighbours.find_neighbour_edges(Features.from_raw(np.ones((6, 3))), np.arange(6), 2)
    assert edges.tolist() == [[0, 1], [0, 2], [0, 3], [0, 4], [0, 5], [1, 2], [1, 3], [1, 4], [1, 5]]


def test_a_hub_counts_for_few_cells():
    assert count_effective_cells(np.c_[np.arange(100), 100 + np.arange(100)]) == 100
    assert count_effective_cells(np.c_[np.arange(100), np.r_[[100] * 90, 101:111]]) == pytest.approx(
        100**2 / (90**2 + 10)
    )


def test_mlp_learns_what_ridge_cannot_about_as_well_as_scikit_learn():
    values = np.random.default_rng(0).normal(size=(1500, 4)).astype(np.float32)
    target, fold = 0.5 + 0.4 * np.tanh(values[:, :1] * values[:, 1:2]), Fold(*np.split(np.arange(1500), [1000, 1200]))
    features = Features.standardise(values, fold.train)
    oracle = MLPRegressor(hidden_layer_sizes=(256, 256), random_state=0).fit(values[:1000], target[:1000, 0])
    assert (
        r2_score(target[1200:], fit_mlp(features, target, fold, MLP, 0))
        > oracle.score(values[1200:], target[1200:]) - 0.03
    )
    assert r2_score(target[1200:], fit_ridge(features, target, fold, True).test) < 0.05


def test_negative_binomial_loss():
    counts, mean, log_dispersion = torch.tensor([[0, 3, 250], [0.5, 4, 100], [-1, 1.5, 3]], dtype=torch.float64)
    oracle = torch.distributions.NegativeBinomial(log_dispersion.exp(), logits=mean.log() - log_dispersion)
    torch.testing.assert_close(compute_negative_binomial_loss(counts, mean, log_dispersion), -oracle.log_prob(counts))


def test_targets():
    counts = np.random.default_rng(0).poisson(20, (50, 4)).astype(float)
    values = compute_clr(counts)
    np.testing.assert_allclose(values, np.log1p(counts / stats.gmean(counts + 1, axis=1)[:, None]))
    np.testing.assert_allclose(compute_clr(np.c_[counts, np.full(50, np.nan)])[:, :4], values)
    assert (scale_to_bounds(values, compute_upper_bounds(values)) == 1).sum(0).tolist() == [3] * 4


def test_weighted_metrics_equal_the_metrics_of_the_repeated_pairs():
    rng = np.random.default_rng(0)
    predicted, measured = rng.normal(size=(2, 101)).round(1)
    measured[7] = np.nan
    weights = draw_resample_weights(np.c_[rng.integers(40, size=101), rng.integers(40, 99, 101)], 0)[:, ::97]
    found = (
        metrics.compute_gap_ratio(predicted, measured, weights),
        metrics.compute_skill(predicted, measured, weights),
        metrics.compute_order_rate(predicted, weights),
    )
    for column, ours in zip(weights.T, np.transpose(found), strict=True):
        dp, dm = np.repeat(predicted, column), np.repeat(measured, column)
        rate, dp, dm = np.mean((dp > 0) + 0.5 * (dp == 0)), dp[np.isfinite(dm)], dm[np.isfinite(dm)]
        np.testing.assert_allclose(
            ours, [np.median(abs(dp)) / np.median(abs(dm)), 1 - np.sum((dp - dm) ** 2) / np.sum(dm**2), rate]
        )
    oracle = stats.pearsonr(np.delete(predicted, 7), np.delete(measured, 7)).statistic
    assert metrics.compute_pearson(predicted, measured) == pytest.approx(oracle)


def test_shared_neighbours():
    assert (
        metrics.compute_neighbour_overlap(
            np.array([[1, 2, 3, 4], [4, 3, 9, 8], [5, 6, 7, 0]]), np.array([[0, 1], [0, 2]])
        )
        == 0.25
    )


def test_principal_components():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(1 + 0.3 * rng.normal(size=(500, 3)) * [3, 2, 1] @ rng.normal(size=(3, 60)) / 2))
    logged = np.log1p(1e4 * counts / counts.sum(1, keepdims=True))
    ours = compute_principal_components(lambda rows: log_normalise(csr_array(counts[rows])), 500, FOLD.train)
    np.testing.assert_allclose(
        abs(ours[:, :3]), abs(PCA(3, svd_solver="full").fit(logged[:300]).transform(logged)), atol=2e-3
    )


@pytest.mark.parametrize(("level", "has_ratio"), [(2, False), (12, True), (200, True)])
def test_the_ceiling_is_what_the_true_gaps_score(level, has_ratio):
    rng = np.random.default_rng(0)
    expected = level * rng.lognormal(0, 0.4, (8000, 1))
    counts = rng.poisson(expected).astype(float)
    sizes = rng.uniform(0.8, 1.2, (8000, 1))  # as CLR divides each cell by its own factor

    def to_gaps(values):
        return (values / sizes)[:4000] - (values / sizes)[4000:]

    true, measured = to_gaps(expected)[:, 0], to_gaps(counts)[:, 0]
    ratio, skill = estimate_noise_ceiling(counts, to_gaps, seed=0)
    assert skill[0] == pytest.approx(
        metrics.compute_skill(true, measured, metrics.make_unit_weights(4000))[0], abs=0.04
    )
    truth = metrics.compute_gap_ratio(true, measured, metrics.make_unit_weights(4000))[0] if has_ratio else np.nan
    assert ratio[0] == pytest.approx(truth, abs=0.06, nan_ok=True)
