"""Resampling of a read-out, with the draws from which intervals are made. Proteins are on the first axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....probes import metrics
from ....probes.arrays import Array
from ....probes.pairs import effective_cells, gaps
from ....probes.resamples import resample_weights, weighted_mean
from .values import Draws, Fits, Task, stack_predictions

RESAMPLED_RANDOM_PAIRS = 3000


@dataclass(frozen=True)
class CellScores:
    pearson: Array
    share_at_clip: Array


def _cells_behind(pairs: Array, measured: Array) -> Array:
    return np.array(
        [effective_cells(pairs[np.isfinite(column)]) for column in gaps(measured, pairs).T]
    )


def _scored(
    metric: metrics.Metric, predicted: Array, measured: Array, pairs: Array, weights: Array | None
) -> Array:
    """(proteins, resamples); without `weights`, of the pairs as they are."""
    weights = metrics.unit_weights(len(pairs)) if weights is None else weights
    return metric(gaps(predicted, pairs), gaps(measured, pairs), weights)


def mean_measured_gap(measured: Array, pairs: Array, seed: int) -> dict[str, Draws]:
    weights = resample_weights(pairs, seed)
    means = weighted_mean(gaps(measured, pairs), weights)
    return {"mean_measured_gap": Draws(means, _cells_behind(pairs, measured))}


def median_measured_gap(measured: Array, pairs: Array) -> Array:
    return np.array([metrics.finite_median(np.abs(column)) for column in gaps(measured, pairs).T])


def score_pairs(
    fits: Fits, measured: Array, pairs: Array, seed: int, named: dict[str, metrics.Metric]
) -> dict[str, Draws]:
    by_seed = stack_predictions(fits, len(measured))
    weights, cells = resample_weights(pairs, seed), _cells_behind(pairs, measured)
    return {
        name: Draws(
            _scored(metric, by_seed.mean(0), measured, pairs, weights),
            cells,
            np.hstack([_scored(metric, predicted, measured, pairs, None) for predicted in by_seed]),
        )
        for name, metric in named.items()
    }


def tied_at_clip(fits: Fits, cells: int, pairs: Array) -> Array:
    predicted = stack_predictions(fits, cells).mean(0)
    tied = (gaps(predicted, pairs) == 0) & np.isin(predicted[pairs[:, 0]], (0, 1))
    return tied.sum(0) / (len(pairs) or np.nan)


def score_random_pairs(
    fits: Fits, measured: Array, lookalikes: Array, random: list[Array], seed: int
) -> dict[str, Draws]:
    """The median over the lists, with the spread of a part of the first list in the look-alikes' own resamples."""
    by_seed, part = stack_predictions(fits, len(measured)), random[0][:RESAMPLED_RANDOM_PAIRS]
    mean = by_seed.mean(0)
    draws = _scored(
        metrics.gap_ratio, mean, measured, part, resample_weights(lookalikes, seed, part)
    )
    value = np.median(
        [_scored(metrics.gap_ratio, mean, measured, pairs, None) for pairs in random], 0
    )
    of_seeds = np.hstack(
        [_scored(metrics.gap_ratio, predicted, measured, part, None) for predicted in by_seed]
    )
    return {
        "gap_ratio_random": Draws(
            draws - draws[:, :1] + value, _cells_behind(part, measured), of_seeds
        )
    }


def score_ordering(fits: Fits, cells: int, pairs: Array, seed: int) -> dict[str, Draws]:
    scores = stack_predictions(fits, cells, clip=False)[0, :, 0]
    draws = metrics.order_rate(gaps(scores, pairs), resample_weights(pairs, seed))
    return {"order_rate": Draws(draws[None], np.array([effective_cells(pairs)]))}


def score_cells(fits: Fits, measured: Array) -> CellScores:
    predicted = stack_predictions(fits, len(measured)).mean(0).T
    at_clip = [np.isin(column[np.isfinite(column)], (0, 1)) for column in predicted]
    return CellScores(
        np.array([metrics.pearson(*both) for both in zip(predicted, measured.T, strict=True)]),
        np.array([flags.mean() if flags.size else np.nan for flags in at_clip]),
    )


def score_validation(fits: Fits, tasks: Sequence[Task]) -> Array:
    """Explained variance on the validation cells, averaged over folds."""
    shares = []
    for by_seed, task in zip(fits, tasks, strict=True):
        predicted = np.mean(
            [np.clip(fit.validation, 0, 1) for fit in by_seed if fit.validation is not None], 0
        ).T
        known = task.targets[task.fold.validation].T
        shares.append(
            [metrics.explained_variance(*both) for both in zip(predicted, known, strict=True)]
        )
    return np.ma.masked_invalid(shares).mean(0).filled(np.nan)


def score_classifier(fits: Fits, groups: Array, is_counted: Array) -> dict[str, float]:
    """By metric. Averaged over the folds that test both groups, since the folds' scores share no scale."""
    from sklearn.metrics import balanced_accuracy_score, roc_auc_score

    is_kept, found = is_counted & (groups >= 0), []
    for (fit,) in fits:
        scores, is_first = fit.test[is_kept[fit.rows], 0], groups[fit.rows][is_kept[fit.rows]] == 0
        if 0 < is_first.sum() < len(is_first):
            found.append(
                (roc_auc_score(is_first, scores), balanced_accuracy_score(is_first, scores > 0))
            )
    auc, accuracy = np.mean(found, 0).tolist() if found else (np.nan, np.nan)
    return {"auc": auc, "balanced_accuracy": accuracy}
