import numpy as np
import pytest
from scipy import stats

from cellclaims.probes.intervals import (
    Statistic,
    compute_calibrated_interval,
    compute_critical_value,
    compute_published_interval,
)
from cellclaims.probes.metrics import compute_gap_ratio, compute_order_rate
from cellclaims.probes.pairs import count_effective_cells
from cellclaims.probes.resamples import compute_weighted_mean, draw_resample_weights


def clustered(rng, pairs=600):
    cells = np.c_[rng.integers(150, size=pairs), rng.integers(150, 300, pairs)]
    effects = rng.normal(size=300)
    return cells, effects[cells[:, 0]] - effects[cells[:, 1]]


def mean_of(values, pairs, **more):
    return Statistic(
        compute_weighted_mean(values, draw_resample_weights(pairs, 0)), count_effective_cells(pairs), **more
    )


def test_published_is_a_bootstrap_of_the_first_groups_cells():
    rng = np.random.default_rng(0)
    pairs, measured = clustered(rng)
    predicted = 0.5 * measured + rng.normal(0, 0.3, 600)
    own = [np.flatnonzero(pairs[:, 0] == cell) for cell in np.unique(pairs[:, 0])]
    draws = [np.concatenate([own[i] for i in rng.integers(len(own), size=len(own))]) for _ in range(3000)]
    oracle = np.percentile([np.median(abs(predicted[d])) / np.median(abs(measured[d])) for d in draws], [2.5, 97.5])
    ours = compute_published_interval(
        Statistic(compute_gap_ratio(predicted, measured, draw_resample_weights(pairs, 0)), 100)
    )
    np.testing.assert_allclose(ours, oracle, atol=0.01)


def test_calibrated_variance_is_the_two_way_cluster_sandwich():
    pairs, values = clustered(np.random.default_rng(0))
    residuals = values - values.mean()
    sandwich = (sum(np.sum(np.bincount(side, residuals) ** 2) for side in pairs.T) - np.sum(residuals**2)) / 600**2
    assert mean_of(values, pairs).variance_and_degrees_of_freedom[0] == pytest.approx(sandwich, rel=0.12)


def test_calibrated_covers_where_published_does_not():
    rng, hits = np.random.default_rng(0), []
    pairs, _ = clustered(rng)
    for effects in rng.normal(size=(600, 300)):
        statistic = mean_of(effects[pairs[:, 0]] - effects[pairs[:, 1]], pairs)
        hits.append(
            [
                low < 0 < high
                for low, high in (compute_calibrated_interval(statistic), compute_published_interval(statistic))
            ]
        )
    calibrated, published = np.mean(hits, 0)
    assert 0.92 < calibrated < 0.98
    assert published < 0.91


def test_the_critical_value_is_sidaks_for_unrelated_members_and_normal_for_copies():
    rng, pairs = np.random.default_rng(0), np.arange(2000).reshape(-1, 2)
    family = [mean_of(values, pairs) for values in rng.normal(size=(20, 1000))]
    assert compute_critical_value(family) == pytest.approx(stats.norm.isf((1 - 0.95 ** (1 / 20)) / 2), abs=0.15)
    assert compute_critical_value(family[:1] * 20) == pytest.approx(1.96, abs=0.12)


def test_training_seeds_widen_an_interval_as_students_t_would():
    pairs, seeds = np.arange(200).reshape(-1, 2), np.array([0.1, 0.2, 0.45])
    ours = compute_calibrated_interval(mean_of(np.full(100, seeds.mean()), pairs, by_seed=seeds))
    np.testing.assert_allclose(ours, stats.ttest_1samp(seeds, 0).confidence_interval(), atol=1e-4)


def test_a_perfect_order_rate_keeps_a_width():
    pairs = np.arange(40).reshape(-1, 2)
    low, high = compute_calibrated_interval(
        Statistic(compute_order_rate(np.ones(20), draw_resample_weights(pairs, 0)), 20, is_proportion=True)
    )
    assert high == 1
    assert low == pytest.approx(stats.binomtest(20, 20).proportion_ci(method="wilson").low, abs=0.03)
