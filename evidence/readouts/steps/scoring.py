"""Scores the fits of a read-out, on pairs of cells and on single cells.

A pair's gap is its first cell's value less its second's. Scores on pairs compare predicted with
measured gaps, and come as `Draws`: the bootstrap resamples from which intervals are made. The same
pairs and seed give the same resamples, so the difference between two read-outs is paired.

`measured` is always (cells, proteins), with NaN where a protein was not measured or a cell is not
tested. Results have proteins on their first axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....probes import metrics
from ....probes.arrays import Array
from ....probes.pairs import compute_gaps, count_effective_cells
from ....probes.resamples import compute_weighted_mean, draw_resample_weights
from .values import Draws, Fits, Task, stack_predictions

RESAMPLED_RANDOM_PAIRS = 3000  # the random pairs that are bootstrapped to give an interval
CLIP_LIMITS = (0, 1)  # predictions are clipped to the range of the targets


@dataclass(frozen=True)
class CellScores:
    """How a read-out does on single test cells. Both arrays are (proteins,)."""

    pearson: Array  # the correlation of predicted and measured values
    fraction_at_clip: Array  # of the predictions, those at either end of the targets' range


def score_pairs(
    fits: Fits,
    measured: Array,
    pairs: Array,
    seed: int,
    metrics_by_name: dict[str, metrics.Metric],
) -> dict[str, Draws]:
    """Bootstraps each metric of the predictions, once those are averaged over training seeds.

    Each seed's own predictions are scored too, so that an interval can allow for training noise.
    """
    predictions_by_seed = stack_predictions(fits, len(measured))
    mean_predictions = predictions_by_seed.mean(axis=0)
    weights = draw_resample_weights(pairs, seed)
    n_effective = _count_effective_cells(pairs, measured)

    draws = {}
    for name, metric in metrics_by_name.items():
        resampled = _score_gaps(metric, mean_predictions, measured, pairs, weights)
        by_seed = _score_each_seed(metric, predictions_by_seed, measured, pairs)
        draws[name] = Draws(resampled, n_effective, by_seed)
    return draws


def score_random_pairs(
    fits: Fits, measured: Array, lookalikes: Array, random_lists: list[Array], seed: int
) -> dict[str, Draws]:
    """Bootstraps the gap ratio on random pairs.

    Its value is the median over the lists. Its spread is that of the first list's first few
    thousand pairs, under the same resamples of cells as the look-alike pairs get, so that the two
    gap ratios can be divided draw by draw.
    """
    predictions_by_seed = stack_predictions(fits, len(measured))
    mean_predictions = predictions_by_seed.mean(axis=0)

    subset = random_lists[0][:RESAMPLED_RANDOM_PAIRS]
    weights = draw_resample_weights(lookalikes, seed, subset)
    resampled = _score_gaps(metrics.compute_gap_ratio, mean_predictions, measured, subset, weights)
    by_seed = _score_each_seed(metrics.compute_gap_ratio, predictions_by_seed, measured, subset)

    by_list = [
        _score_gaps(metrics.compute_gap_ratio, mean_predictions, measured, pairs)
        for pairs in random_lists
    ]
    # The first draw is the subset's own value, and so becomes the median over the lists.
    recentred = resampled - resampled[:, :1] + np.median(by_list, axis=0)
    return {"gap_ratio_random": Draws(recentred, _count_effective_cells(subset, measured), by_seed)}


def score_ordering(fits: Fits, n_cells: int, pairs: Array, seed: int) -> dict[str, Draws]:
    """Bootstraps the fraction of pairs whose first cell a classifier's `fits` score higher."""
    # A classifier has one seed and one output.
    log_odds = stack_predictions(fits, n_cells, clip=False)[0, :, 0]
    resampled = metrics.compute_order_rate(
        compute_gaps(log_odds, pairs), draw_resample_weights(pairs, seed)
    )
    return {"order_rate": Draws(resampled[np.newaxis], np.array([count_effective_cells(pairs)]))}


def resample_mean_gap(measured: Array, pairs: Array, seed: int) -> dict[str, Draws]:
    """Bootstraps the mean signed measured gap, which tells whether the groups differ at all."""
    weights = draw_resample_weights(pairs, seed)
    means = compute_weighted_mean(compute_gaps(measured, pairs), weights)
    return {"mean_measured_gap": Draws(means, _count_effective_cells(pairs, measured))}


def compute_median_gap(measured: Array, pairs: Array) -> Array:
    """Gives each protein's median absolute measured gap."""
    gaps_by_protein = compute_gaps(measured, pairs).T
    return np.array([metrics.compute_finite_median(np.abs(column)) for column in gaps_by_protein])


def measure_ties_at_clip(fits: Fits, n_cells: int, pairs: Array) -> Array:
    """Gives the fraction of pairs whose two predictions are clipped to the same limit."""
    predictions = stack_predictions(fits, n_cells).mean(axis=0)
    if not len(pairs):
        return np.full(predictions.shape[1], np.nan)

    is_tied = compute_gaps(predictions, pairs) == 0
    is_at_clip = np.isin(predictions[pairs[:, 0]], CLIP_LIMITS)
    return (is_tied & is_at_clip).sum(axis=0) / len(pairs)


def score_cells(fits: Fits, measured: Array) -> CellScores:
    """Scores the predictions on single test cells, once they are averaged over training seeds."""
    predictions = stack_predictions(fits, len(measured)).mean(axis=0)

    correlations = []
    fractions_at_clip = []
    for predicted, actual in zip(predictions.T, measured.T, strict=True):
        correlations.append(metrics.compute_pearson(predicted, actual))
        is_at_clip = np.isin(predicted[np.isfinite(predicted)], CLIP_LIMITS)
        fractions_at_clip.append(is_at_clip.mean() if is_at_clip.size else np.nan)
    return CellScores(np.array(correlations), np.array(fractions_at_clip))


def score_validation(fits: Fits, tasks: Sequence[Task]) -> Array:
    """Gives each protein's explained variance on the validation cells, averaged over folds."""
    scores_by_fold = []
    for fold_fits, task in zip(fits, tasks, strict=True):
        by_seed = [fit.validation for fit in fold_fits if fit.validation is not None]
        predictions = np.mean([np.clip(values, *CLIP_LIMITS) for values in by_seed], axis=0)
        targets = task.targets[task.fold.validation]

        by_protein = zip(predictions.T, targets.T, strict=True)
        scores = [
            metrics.compute_explained_variance(predicted, actual)
            for predicted, actual in by_protein
        ]
        scores_by_fold.append(scores)
    return np.ma.masked_invalid(scores_by_fold).mean(axis=0).filled(np.nan)


def score_classifier(fits: Fits, groups: Array, is_counted: Array) -> dict[str, float]:
    """Gives a classifier's area under the ROC curve and its balanced accuracy.

    The log-odds of different folds share no scale, so each fold is scored by itself. The scores
    are averaged over the folds that test cells of both groups.
    """
    from sklearn.metrics import balanced_accuracy_score, roc_auc_score

    is_scored = is_counted & (groups >= 0)
    scores_by_fold = []
    for (fit,) in fits:
        is_kept = is_scored[fit.rows]
        log_odds = fit.test[is_kept, 0]
        is_first_group = groups[fit.rows][is_kept] == 0
        if 0 < is_first_group.sum() < len(is_first_group):
            auc = roc_auc_score(is_first_group, log_odds)
            accuracy = balanced_accuracy_score(is_first_group, log_odds > 0)
            scores_by_fold.append((auc, accuracy))

    if not scores_by_fold:
        return {"auc": np.nan, "balanced_accuracy": np.nan}
    mean_auc, mean_accuracy = np.mean(scores_by_fold, axis=0).tolist()
    return {"auc": mean_auc, "balanced_accuracy": mean_accuracy}


def _score_gaps(
    metric: metrics.Metric,
    predictions: Array,
    measured: Array,
    pairs: Array,
    weights: Array | None = None,
) -> Array:
    """Gives a metric as (proteins, resamples). Without `weights`, each pair counts once."""
    if weights is None:
        weights = metrics.make_unit_weights(len(pairs))
    return metric(compute_gaps(predictions, pairs), compute_gaps(measured, pairs), weights)


def _score_each_seed(
    metric: metrics.Metric, predictions_by_seed: Array, measured: Array, pairs: Array
) -> Array:
    """Gives a metric as (proteins, seeds), without resampling."""
    scores = [_score_gaps(metric, predicted, measured, pairs) for predicted in predictions_by_seed]
    return np.hstack(scores)


def _count_effective_cells(pairs: Array, measured: Array) -> Array:
    """Gives Kish's effective number of cells behind the pairs in which each protein is measured."""
    gaps_by_protein = compute_gaps(measured, pairs).T
    return np.array(
        [count_effective_cells(pairs[np.isfinite(column)]) for column in gaps_by_protein]
    )
