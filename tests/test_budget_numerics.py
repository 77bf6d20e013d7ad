"""The loss budget's closed forms, against real refits and other implementations. All arrays are simulated."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors

from cellclaims.engine import threads
from cellclaims.measure import pairs as sampling
from cellclaims.measure.neighbours.mixing import average_mixing
from cellclaims.measure.neighbours.search import Points, find_neighbours
from cellclaims.measure.neighbours.shown import compute_r_squared
from cellclaims.measure.pairs import find_lookalike_pairs
from cellclaims.measure.question.layout import Layout, subsample_groups
from cellclaims.measure.regression.skills import Skills, Variation
from cellclaims.measure.regression.targets import TOP, TOP_ALONE, FittedTarget, Subset, Z, blend_levels, score_targets
from cellclaims.measure.regression.top_level import GENE_FOLDS, compute_nested_gains
from cellclaims.probes import products
from cellclaims.probes.arrays import subsample
from cellclaims.probes.blends import compute_training_influences, fit_blend
from cellclaims.probes.ceiling import estimate_counting_variance
from cellclaims.probes.components import LANCZOS_FROM, find_leading_eigenvectors
from cellclaims.probes.decoding import FOLDS, fit_decoder
from cellclaims.probes.feature_maps import (
    MOST_KERNEL_FEATURES,
    build_embedding_features,
    build_rna_features,
    compute_kernel_features,
    find_principal_axes,
)
from cellclaims.probes.readers import HIGHEST_LEVERAGE, PENALTIES, Predictor, fit_ridge_model
from cellclaims.probes.sample import Holdout, Sample
from cellclaims.probes.targets import compute_clr

LOOKS = ("pairs", "cells")
SHAPES = pytest.mark.parametrize("width", [6, 90], ids=["few features", "more features than cells"])


def world(cells=48, width=6, is_split=False, seed=0):
    """Two batches with different means, and two targets of which one is far noisier."""
    rng, every = np.random.default_rng(seed), np.arange(cells)
    batches = (every % 3 == 0).astype(int)
    features = rng.normal(size=(cells, 3)) @ rng.normal(size=(3, width)) + rng.normal(size=(cells, width))
    features += batches[:, None]
    targets = features @ rng.normal(size=(width, 2)) / np.sqrt(width) + rng.normal(0, [0.3, 1.5], (cells, 2))
    targets += 5 * batches[:, None]
    part = Holdout(every[: cells // 2], every[cells // 2 :]) if is_split else Holdout(every, every)
    drawn = rng.choice(part.test, (cells, 2))
    pairs = drawn[(drawn[:, 0] != drawn[:, 1]) & (batches[drawn[:, 0]] == batches[drawn[:, 1]])]
    return features, targets, Sample(every, batches, [part], pairs)


def refit(model, features, target, batches, train):
    """Predictions for all cells. Indicators this large make intercepts that a ridge leaves all but unpenalised."""
    design = np.c_[features, 1e5 * np.eye(2)[batches]]
    return model.fit(design[train], target[train]).predict(design)


def ridge(alpha):
    return Ridge(alpha, fit_intercept=False, solver="svd")


def best_ridge(features, target, batches, train):
    """By leave-one-out error, from the hat matrix of a ridge that is fitted to the identity."""
    features, target, batches, every = features[train], target[train], batches[train], np.arange(len(train))
    within = features - refit(LinearRegression(), features[:, :0], features, batches, every)
    errors = {}
    for alpha in PENALTIES * np.linalg.norm(within, 2) ** 2:
        hat = refit(ridge(alpha), features, np.eye(len(train)), batches, every)
        if hat.diagonal().max() < HIGHEST_LEVERAGE:
            errors[alpha] = np.square((target - hat @ target) / (1 - hat.diagonal())).sum()
    return ridge(min(errors, key=errors.get))


def without(cells, left_out):
    return np.setdiff1d(cells, left_out)


@SHAPES
@pytest.mark.parametrize("column", [0, 1])
def test_a_reader_is_a_ridge_that_saw_neither_the_pair_nor_the_cell(width, column):
    features, targets, sample = world(width=width)
    reader, target, batches = fit_ridge_model(features, targets, sample), targets[:, column], sample.batches
    model = best_ridge(features, target, batches, sample.rows)

    def predicted(left_out):
        return refit(model, features, target, batches, without(sample.rows, left_out))

    assert reader.predict_gaps(targets, sample)[:, column] == pytest.approx(
        [predicted(pair)[pair] @ [1, -1] for pair in sample.pairs], abs=1e-5
    )
    # A cell's value is its distance from the mean of its batch's other cells.
    others = [target[without(np.flatnonzero(batches == batches[cell]), cell)].mean() for cell in sample.rows]
    expected = [predicted(cell)[cell] - others[cell] for cell in sample.rows]
    assert reader.predictions[:, column] == pytest.approx(expected, abs=1e-5)


@SHAPES
def test_with_a_split_a_reader_is_a_ridge_on_the_training_cells_alone(width):
    features, targets, sample = world(width=width, is_split=True)
    train, target = sample.holdouts[0].train, targets[:, 0].copy()
    expected = refit(best_ridge(features, target, sample.batches, train), features, target, sample.batches, train)
    targets[sample.test] = np.nan
    assert fit_ridge_model(features, targets, sample).predict_gaps(targets, sample)[:, 0] == pytest.approx(
        sample.compute_gaps(expected), abs=1e-5
    )


@pytest.mark.parametrize("is_split", [False, True])
def test_a_blend_is_a_non_negative_fit_that_saw_neither_the_pair_nor_the_cell(is_split):
    _, targets, sample = world(90, is_split=is_split)
    target, batches = targets[:, 0], sample.batches
    offered = target[:, None] * [1, 0.5, -1] + np.random.default_rng(1).normal(size=(90, 3))
    blend = fit_blend([Predictor(one, sample.compute_gaps(one)) for one in offered.T], target, sample)

    # An intercept of either sign is two non-negative ones.
    design = np.c_[offered, np.eye(2)[batches], -np.eye(2)[batches]]

    def fitted(left_out):
        train = without(sample.test, left_out)
        return LinearRegression(positive=True, fit_intercept=False).fit(design[train], target[train])

    assert fitted([]).coef_[:3] == pytest.approx([*blend.weights, 0])
    assert blend.gaps == pytest.approx([fitted(pair).predict(design[pair]) @ [1, -1] for pair in sample.pairs])
    assert blend.predictions == pytest.approx([fitted(cell).predict(design[[cell]])[0] for cell in sample.test])


@SHAPES
@pytest.mark.parametrize("is_split", [False, True])
def test_a_readers_influence_is_what_a_refit_without_the_cell_changes(width, is_split):
    features, targets, sample = world(width=width, is_split=is_split)
    train, target = sample.holdouts[0].train, targets[:, 0]
    gradient = sample.sum_by_cell(np.random.default_rng(1).normal(size=len(sample.pairs)), second_sign=-1)
    model = best_ridge(features, target, sample.batches, train)

    def figure(left_out):
        return gradient @ refit(model, features, target, sample.batches, without(train, left_out))

    expected = [figure([]) - figure(cell) for cell in sample.rows]
    found = fit_ridge_model(features, targets, sample).compute_influences(np.c_[0 * gradient, gradient], [1, 0])
    assert found == pytest.approx(np.c_[0 * gradient, expected], abs=1e-4)


def test_a_blends_influence_is_near_what_refits_of_it_and_its_readers_change():
    """Only near: it is of the first order in how a reader's change moves the weights."""
    features, targets, sample = world(240, is_split=True)
    train, target, batches = sample.holdouts[0].train, targets[:, 0], sample.batches
    tables = features[:, :3], features[:, 3:]
    models = [best_ridge(table, target, batches, train) for table in tables]
    gradient = sample.sum_by_cell(np.random.default_rng(1).normal(size=len(sample.pairs)), second_sign=-1)

    def figure(left_out):
        rows = without(train, left_out)
        offered = np.transpose([refit(*reader, target, batches, rows) for reader in zip(models, tables, strict=True)])
        return gradient @ refit(ridge(1e-9), offered, target, batches, without(sample.test, left_out))

    expected = figure([]) - np.array([figure(cell) for cell in sample.rows])
    by_reader = [fit_ridge_model(table, targets, sample).make_predictors(targets, sample) for table in tables]
    blend, other = (fit_blend([one[at] for one in by_reader], targets[:, at], sample) for at in (0, 1))
    found = compute_training_influences({other: -gradient, blend: gradient})[blend]
    assert found[sample.test] == pytest.approx(expected[sample.test], abs=1e-4)
    assert np.linalg.norm((found - expected)[train]) < 0.1 * np.linalg.norm(expected[train])


@pytest.mark.parametrize("width", [1, 0.3])
@pytest.mark.parametrize(("cells", "tolerance"), [(100, 2e-4), (3 * MOST_KERNEL_FEATURES, 0.01)])
def test_kernel_features_give_the_gaussian_kernel(cells, tolerance, width):
    values = 50 + np.random.default_rng(0).normal(size=(cells, 3))
    mean_square = pdist(values, "sqeuclidean").mean() * (cells - 1) / cells
    features = compute_kernel_features(values, width)
    assert features.shape[1] <= MOST_KERNEL_FEATURES
    assert abs(features @ features.T - rbf_kernel(values, gamma=1 / (width * mean_square))).max() < tolerance


def grouped(cells):
    rng = np.random.default_rng(0)
    return rng.normal(size=(cells, 5)), rng.integers(-1, 2, cells)


def batch_of(rows, groups):
    return rows[groups[rows] == 0], rows[groups[rows] == 1], rows


def as_set(pairs):
    return set(map(tuple, np.asarray(pairs).tolist()))


@pytest.mark.parametrize(
    ("cells", "given", "neighbours"), [(400, 3, 3), (400, None, 10), (120, None, 3), (2400, None, 18)]
)
def test_lookalikes_are_nearest_neighbours_within_a_batch(cells, given, neighbours):
    embedding, groups = grouped(cells)
    batches, expected = np.arange(cells).reshape(-1, 2).T, set()
    for rows in batches:
        graph = NearestNeighbors(n_neighbors=neighbours, metric="cosine").fit(embedding[rows]).kneighbors_graph()
        near = rows[np.transpose((graph + graph.T).nonzero())]
        expected |= as_set(near[(groups[near] == [0, 1]).all(1)])
    found = find_lookalike_pairs(embedding, [batch_of(rows, groups) for rows in batches], given)
    assert len(found) == len(expected)
    assert as_set(found) == expected


def test_many_candidates_change_no_given_number_of_neighbours(monkeypatch):
    embedding, groups = grouped(500)
    batches = [batch_of(np.arange(500), groups)]
    expected = find_lookalike_pairs(embedding, batches, 5)
    monkeypatch.setattr(sampling, "MOST_CANDIDATES", 64)
    assert as_set(find_lookalike_pairs(embedding, batches, 5)) == as_set(expected)


def test_a_share_of_thinned_candidates_reaches_about_as_far(monkeypatch):
    embedding, groups = grouped(3000)
    batches = [batch_of(np.arange(3000), groups)]
    expected = len(find_lookalike_pairs(embedding, batches, None))
    monkeypatch.setattr(sampling, "MOST_CANDIDATES", 1000)
    assert len(find_lookalike_pairs(embedding, batches, None)) == pytest.approx(expected, rel=0.15)


def test_pairs_are_thinned_to_the_cap_evenly_over_batches(monkeypatch):
    embedding, groups = grouped(2000)
    batches = [batch_of(rows, groups) for rows in np.split(np.arange(2000), 2)]
    every = find_lookalike_pairs(embedding, batches, None)
    monkeypatch.setattr(sampling, "MOST_PAIRS", 1000)
    found = find_lookalike_pairs(embedding, batches, None)
    assert len(as_set(found)) == 1000
    assert as_set(found) < as_set(every)
    assert (found[:, 0] < 1000).mean() == pytest.approx((every[:, 0] < 1000).mean(), abs=0.05)


@pytest.mark.parametrize(("rare", "kept"), [(40_000, 20_000), (5_000, 50_000), (1_000, 100_000)])
def test_cells_are_thinned_in_proportion_but_a_rare_group_is_spared(rare, kept):
    groups = np.repeat([0, 1, -1], [rare, 100_000 - rare, 500])
    rows = subsample_groups(np.arange(len(groups)), groups)
    assert len(rows) == kept
    assert (np.diff(rows) > 0).all()
    assert np.bincount(groups[rows])[0] / kept == pytest.approx(rare / 100_000, rel=0.05)


def test_thinning_is_always_the_same():
    assert subsample(np.arange(100), 10).tolist() == subsample(np.arange(100), 10).tolist()


def scored(sample, top, z, values):
    """Each column of `values`, read from two levels' tables."""
    readers = {
        name: [fit_ridge_model(table, values, sample) for table in tables] for name, tables in ((TOP, top), (Z, z))
    }
    predictors = {
        name: [reader.make_predictors(values, sample) for reader in of_level] for name, of_level in readers.items()
    }
    found, every = [], Subset("all", np.ones(len(values), bool))
    for column, target in enumerate(values.T):
        levels = {name: [by_target[column] for by_target in of_level] for name, of_level in predictors.items()}
        blends = blend_levels(target, sample, levels, "z", [])
        found += score_targets(
            [FittedTarget(target, sample, blends, None, None)], every, [{}], layout_of(sample.batches)
        )
    return found


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("genes", [30, 600])
def test_shuffled_targets_score_nothing_at_any_level(genes, is_split):
    rna, targets, sample = world(400, genes, is_split)
    rng, real = np.random.default_rng(1), targets[:, 0] - 5 * sample.batches
    values = np.transpose([real, *(rng.permutation(real) for _ in range(8))])
    features = {
        "RNA": build_rna_features(rna, rna @ find_principal_axes(rna, 30)),
        "z": build_embedding_features(rna[:, :8]),
    }
    found = scored(sample, features["RNA"], features["z"], values)
    names = (TOP, TOP_ALONE, Z)
    skills = np.array([[one[look].compute_difference(name)[0] for name in names for look in LOOKS] for one in found])
    assert skills[0, 0] > 0.5
    assert abs(skills[1:].mean(0)).max() < 0.03
    assert skills[1:].max() < 0.15


@pytest.mark.parametrize("look", LOOKS)
def test_intervals_cover_nineteen_times_in_twenty(look):
    """Of 60 worlds. With half the standard errors, about 41 would be covered."""
    found = []
    for seed in range(60):
        rng, every = np.random.default_rng(seed), np.arange(300)
        signal = rng.normal(size=(300, 2))
        values = signal.sum(1, keepdims=True) + rng.normal(size=(300, 1))
        sample = Sample(
            every, every * 0, [Holdout(every, every)], rng.integers(150, size=(400, 2)) + np.array([0, 150])
        )
        (measured,) = scored(sample, [signal], [signal[:, :1]], values)
        found.append(measured[look].compute_difference(TOP, Z))
    values, errors = np.transpose(found)
    assert (abs(values - 1 / 3) < 1.96 * errors).sum() >= 54
    assert errors.mean() == pytest.approx(values.std(), rel=0.25)


@pytest.mark.parametrize(("mean", "tolerance"), [(200, 0.05), (20, 0.1)])
def test_counting_noise_is_the_variance_of_poisson_repeats(mean, tolerance):
    rng, columns = np.random.default_rng(0), np.array([0, 3])
    expected = mean * rng.lognormal(0, 0.5, (2000, 12))
    truth = np.var([compute_clr(rng.poisson(expected).astype(float))[:, columns] for _ in range(30)], axis=0, ddof=1)
    found = estimate_counting_variance(rng.poisson(expected).astype(float))[:, columns]
    assert found.mean(0) == pytest.approx(truth.mean(0), rel=tolerance)


def test_over_all_cells_a_skill_is_r_squared_within_batches():
    _, targets, sample = world(200)
    head, is_counted = targets + np.random.default_rng(1).normal(size=targets.shape) + 9, np.arange(200) % 4 > 0
    found = Variation.from_values(targets[:, 1], sample, is_counted).score_residuals((targets - head)[:, 1])
    within = [
        values - values.groupby(sample.batches[is_counted]).transform("mean")
        for values in map(pd.Series, (targets[is_counted, 1], head[is_counted, 1]))
    ]
    assert found.value == pytest.approx(r2_score(*within))


@pytest.mark.parametrize("width", [6, 150], ids=["few columns", "more columns than cells"])
def test_a_decoder_is_a_ridge_that_left_out_each_fold(width, monkeypatch):
    monkeypatch.setattr("cellclaims.probes.decoding.PENALTIES", np.array([0.01]))
    monkeypatch.setattr("cellclaims.probes.decoding.JITTER", 0)
    embedding, known, sample = world(120, width)
    teachers = sample.rows[:100]
    table, known = (
        (embedding - embedding[teachers].mean(0)) / embedding[teachers].std(0),
        known - known[teachers].mean(0),
    )
    model = ridge(0.01 * np.linalg.norm(table[teachers], 2) ** 2)
    folds = [teachers[teachers % FOLDS != fold] for fold in range(FOLDS)]
    by_fold = [model.fit(table[train], known[train]).predict(table) for train in folds]
    decoder = fit_decoder(embedding, sample.rows, teachers, known[teachers], sample.rows)
    rows = np.array([117, 3, 50, 101])
    expected = np.array([by_fold[row % FOLDS][row] for row in rows])
    assert decoder.select_cells(rows).decode(known[teachers]) == pytest.approx(expected, abs=1e-3)
    assert decoder.cells_needed == (None if width == 6 else 300)


def layout_of(donors):
    every = np.arange(len(donors))
    return Layout.from_cells(every.astype(str), donors, every, [Holdout(every, every)])


def confusion_of(embedding, groups, layout):
    rows = np.flatnonzero(groups >= 0)
    neighbours = find_neighbours(Points(embedding), layout.batches, rows, rows)
    return average_mixing(neighbours, groups, groups[neighbours.rows], layout.buckets)


def test_confusion_is_the_other_groups_share_of_the_neighbours_with_both_groups_weighted_alike():
    embedding, groups = grouped(600)
    groups[:100], donors, shares = 0, np.arange(600) % 2, pd.Series(np.nan, range(600))
    for rows in (np.flatnonzero((donors == donor) & (groups >= 0)) for donor in (0, 1)):
        nearest = NearestNeighbors(n_neighbors=15).fit(embedding[rows]).kneighbors()[1]
        shares[rows] = (groups[rows][nearest] != groups[rows, None]).mean(1)
    expected = shares.groupby(groups).mean()[[0, 1]].mean()
    assert confusion_of(embedding, groups, layout_of(donors)).value == pytest.approx(expected)


def test_the_interval_of_confusion_is_as_wide_as_it_varies():
    found, layout = [], layout_of(np.zeros(400))
    for seed in range(60):
        rng = np.random.default_rng(seed)
        groups = (rng.random(400) < 0.3).astype(int)
        embedding = rng.normal(size=(400, 4)) + 2 * np.eye(4)[groups]
        found.append(confusion_of(embedding, groups, layout))
    spread = np.std([one.value for one in found])
    assert np.mean([one.high - one.low for one in found]) / (2 * 1.96) == pytest.approx(spread, rel=0.25)


def test_a_pooled_skills_influences_are_what_other_weights_of_cells_and_targets_change():
    rng, sample = np.random.default_rng(0), Sample.from_all_cells(np.zeros(2000, int))
    values, errors = (table - table.mean(0) for table in rng.normal(size=(2, 2000, 3)) * [[[3, 1, 2]], [[0.5, 1, 1]]])
    buckets, doubts = np.arange(2000) % 200, np.array([0, 0.5, 0.2])

    def skill(of_cells=1, of_targets=1):
        return 1 - (errors**2 * of_cells * of_targets).sum() / (values**2 * of_cells * of_targets).sum()

    expected = np.array([skill(of_cells=1 + 1e-6 * (buckets[:, None] == at)) - skill() for at in range(200)]) / 1e-6
    of_doubts = np.array([skill(of_targets=1 + 1e-6 * row) - skill() for row in np.diag(doubts)]) / 1e-6
    expected[:3] += of_doubts

    parts = []
    for target, missed in zip(values.T, errors.T, strict=True):
        variation = Variation.from_values(target, sample, np.ones(2000, bool))
        parts.append(
            Skills.from_cell_skills({Z: variation.score_residuals(missed)}, variation, buckets, sample.batches)
        )
    pooled = Skills.from_targets(parts, values.var(0), doubts)
    assert pooled.by_bucket[0] == pytest.approx(expected, abs=1e-6)
    found = compute_r_squared(errors**2, values**2, doubts)
    assert np.bincount(buckets, found.cell_influences) + found.weight_influences == pytest.approx(expected, abs=1e-6)


def test_the_first_genes_gains_are_least_squares_on_the_other_folds():
    rng = np.random.default_rng(0)
    genes = rng.normal(size=(8, 1000))
    errors = (genes[2] - genes[5] + rng.normal(size=1000)) * (rng.random(1000) < 0.8)  # 0 where a cell does not count
    chosen = np.array([rng.permutation(8)[:4] for _ in range(GENE_FOLDS)])
    gains = compute_nested_gains(genes, chosen, errors, [1, 4])
    for fold, (at, count) in product(range(GENE_FOLDS), enumerate([1, 4])):
        table, is_left_out = genes[chosen[fold, :count]].T, np.arange(1000) % GENE_FOLDS == fold
        is_training = ~is_left_out & (errors != 0)
        fit = LinearRegression(fit_intercept=False).fit(table[is_training], errors[is_training])
        assert gains[is_left_out, at] == pytest.approx(fit.predict(table[is_left_out]), rel=0.005, abs=1e-3)


@pytest.mark.parametrize("rank", [0, 3, 40, 900])
def test_leading_eigenvectors_of_a_large_matrix_are_exact_at_any_rank(rank):
    table = np.random.default_rng(0).normal(size=(rank, LANCZOS_FROM)).astype(np.float32)
    gram = table.T @ table
    vectors = find_leading_eigenvectors(gram, 10)
    leading_eigenvalues = np.linalg.eigvalsh(gram)[::-1][:10]
    np.testing.assert_allclose(vectors.T @ gram @ vectors, np.diag(leading_eigenvalues), atol=0.05)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(10), atol=1e-4)
    np.testing.assert_array_equal(vectors, find_leading_eigenvectors(gram, 10))


@pytest.mark.parametrize("shape", [(0, 7), (7, 0), (50, 1), (301, 67)])
def test_products_in_parts_are_numpys_and_the_same_on_any_number_of_cores(shape, monkeypatch):
    monkeypatch.setattr(products, "MULTIPLICATIONS_IN_A_PART", 1)
    monkeypatch.setattr(products, "FEWEST_ROWS_IN_A_PART", 16)
    table = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    found = []
    for cores in (1, 4):
        monkeypatch.setattr(threads, "count_available_threads", lambda cores=cores: cores)
        found.append([products.multiply(table, table.T), products.compute_gram_matrix(table)])
    for on_one, on_four, expected in zip(*found, [table @ table.T, table.T @ table], strict=True):
        np.testing.assert_array_equal(on_one, on_four, strict=True)
        np.testing.assert_allclose(on_one, expected, atol=1e-3, strict=True)
