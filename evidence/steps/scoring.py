"""Figures of a read-out, with the draws from which intervals are made. Proteins are on the first axis."""

import numpy as np

from ...probes import metrics
from ...probes.arrays import Array
from ...probes.pairs import effective_cells, gaps
from ...probes.resamples import resample_weights, weighted_mean
from .pairing import Selection, median, random_lists
from .shared import Fits, Result, Values, fold_of, pooled

RESAMPLED_RANDOM_PAIRS = 3000


def _cells_behind(pairs: Array, measured_gaps: Array) -> Array:
    return np.array([effective_cells(pairs[np.isfinite(column)]) for column in measured_gaps])


def measured_gaps(measured: Result, chosen: Result, seed: int) -> Values:
    pairs = chosen["pairs"]
    found, weights = gaps(measured["values"], pairs).T, resample_weights(pairs, seed)
    return {
        "mean_measured_gap": np.array([weighted_mean(column, weights) for column in found]),
        "median": np.array([median(np.abs(column)) for column in found]),
        "cells": _cells_behind(pairs, found),
    }


def on_pairs(fits: Fits, measured: Result, chosen: Result, seed: int) -> Values:
    pairs, by_seed = chosen["pairs"], pooled(fits, len(measured["values"]))
    mean, weights, plain = by_seed.mean(0), resample_weights(pairs, seed), metrics.once(len(pairs))
    known, found = gaps(measured["values"], pairs).T, {}
    for metric in (metrics.gap_ratio, metrics.skill):

        def score(values: Array, under: Array, metric: metrics.Metric = metric) -> Array:
            return np.array([metric(*both, under) for both in zip(gaps(values, pairs).T, known, strict=True)])

        found[metric.__name__] = score(mean, weights)
        found[f"{metric.__name__} by seed"] = np.hstack([score(values, plain) for values in by_seed])
    tied = (gaps(mean, pairs) == 0) & np.isin(mean[pairs[:, 0]], (0, 1))
    return found | {"cells": _cells_behind(pairs, known), "tied": tied.sum(0) / (len(pairs) or np.nan)}


def on_random_pairs(fits: Fits, measured: Result, chosen: Result, random: Result, seed: int) -> Values:
    """The median over the lists, with the spread of a part of the first list in the pairs' own resamples."""
    by_seed, lists = pooled(fits, len(measured["values"])), random_lists(random)

    def ratios(values: Array, pairs: Array, weights: Array | None = None) -> Array:
        both = zip(gaps(values, pairs).T, gaps(measured["values"], pairs).T, strict=True)
        return np.array(
            [metrics.gap_ratio(*pair, metrics.once(len(pairs)) if weights is None else weights) for pair in both]
        )

    mean, part = by_seed.mean(0), lists[0][:RESAMPLED_RANDOM_PAIRS]
    draws = ratios(mean, part, resample_weights(chosen["pairs"], seed, part))
    value = np.median([ratios(mean, pairs) for pairs in lists], 0)
    return {
        "gap_ratio_random": draws - draws[:, :1] + value,
        "gap_ratio_random by seed": np.hstack([ratios(values, part) for values in by_seed]),
        "cells": _cells_behind(part, gaps(measured["values"], part).T),
    }


def ordering(fits: Fits, cells: int, chosen: Result, seed: int) -> Values:
    pairs, scores = chosen["pairs"], pooled(fits, cells, clip=False)[0, :, 0]
    draws = metrics.order_rate(gaps(scores, pairs), resample_weights(pairs, seed))
    return {"order_rate": draws[None], "cells": np.array([effective_cells(pairs)])}


def on_cells(fits: Fits, measured: Result) -> Values:
    predicted, known = pooled(fits, len(measured["values"])).mean(0).T, measured["values"].T
    at_clip = [np.isin(column[np.isfinite(column)], (0, 1)) for column in predicted]
    return {
        "pearson": np.array([metrics.pearson(*both) for both in zip(predicted, known, strict=True)]),
        "at_clip": np.array([flags.mean() if flags.size else np.nan for flags in at_clip]),
    }


def learning(fits: Fits, tasks: list[Result]) -> Values:
    """Explained variance on the validation cells, averaged over folds."""
    shares = []
    for fold, task in zip(fits, tasks, strict=True):
        predicted = np.mean([np.clip(fit["validation"], 0, 1) for fit in fold], 0).T
        known = task["targets"][fold_of(task).validation].T
        shares.append([metrics.explained_variance(*both) for both in zip(predicted, known, strict=True)])
    return {"explained": np.ma.masked_invalid(shares).mean(0).filled(np.nan)}


def classification(fits: Fits, cells: Result, selection: Selection) -> Values:
    """Averaged over the folds that test both groups, since the folds' scores share no scale."""
    from sklearn.metrics import balanced_accuracy_score, roc_auc_score

    kept, found = selection.mask(cells) & (cells["groups"] >= 0), []
    for (fit,) in fits:
        scores, is_first = (
            values[kept[fit["rows"]]] for values in (fit["test"][:, 0], cells["groups"][fit["rows"]] == 0)
        )
        if 0 < is_first.sum() < len(is_first):
            found.append((roc_auc_score(is_first, scores), balanced_accuracy_score(is_first, scores > 0)))
    auc, accuracy = np.mean(found, 0).tolist() if found else (np.nan, np.nan)
    return {"figures": {"auc": auc, "balanced_accuracy": accuracy}}
