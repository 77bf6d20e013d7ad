"""The reference protein head: a negative-binomial decoder on z."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from .arrays import Array, Features, Fold, blocks
from .network import Network, measured_mean
from .recipes import HeadRecipe
from .targets import upper_bounds


def negative_binomial_loss(counts: Tensor, mean: Tensor, log_dispersion: Tensor) -> Tensor:
    """Element-wise negative log-likelihood, with variance mean + mean^2 / exp(log_dispersion)."""
    shape = log_dispersion.exp()
    log_total = (shape + mean).log()
    normaliser = (counts + shape).lgamma() - shape.lgamma() - (counts + 1).lgamma()
    return (
        shape * (log_total - log_dispersion)
        + counts * (log_total - (mean + 1e-8).log())
        - normaliser
    )


def _size_factors(targets: Array, means: Array, train: Array) -> Array:
    """Over the antibodies measured in each cell, so that a missing one does not shrink the cell."""
    sizes, is_measured = np.empty(len(targets)), np.empty(len(targets), bool)
    for rows in blocks(np.arange(len(targets))):
        measured = np.isfinite(part := targets[rows])
        sizes[rows], is_measured[rows] = (
            np.nansum(part, 1) / np.maximum(measured @ means, 1e-8),
            measured.any(1),
        )
    return sizes / np.median(sizes[train[is_measured[train]]])


def fit_head(
    z: Array,
    values: Array,
    counts: Array | None,
    chosen: Array | None,
    fold: Fold,
    recipe: HeadRecipe,
    seed: int,
) -> Iterator[Array]:
    """Runs of rows of the expected `counts`, or of `values` where there are none. NaN where it was not fitted.

    `values` is the whole panel as it is scored, `counts` the same before CLR, and `chosen` the columns
    to fit, if not all.
    """
    features = Features.standardised(z, fold.train) if recipe.standardise else Features.raw(z)
    targets = np.asarray(
        values if counts is None else counts, np.float32
    )  # perhaps mapped, so read in blocks
    seen = np.sum([np.isfinite(targets[rows]).sum(0) for rows in blocks(fold.train)], 0)
    means = np.sum([np.nansum(targets[rows], 0) for rows in blocks(fold.train)], 0) / np.maximum(
        seen, 1
    )
    has_sizes = recipe.size_factor and not recipe.squared_error
    sizes = (
        _size_factors(targets, means, fold.train)
        if has_sizes
        else np.ones(len(targets), np.float32)
    )
    fitted = np.arange(targets.shape[1]) if chosen is None else chosen

    net = Network([features.width, *[recipe.width] * 5, len(fitted)], [silu, silu, None] * 2, seed)
    log_dispersion = net.tensor(np.full(len(fitted), 1.5)).requires_grad_()
    net.parameters.append(log_dispersion)
    level = net.tensor(means[fitted] if recipe.start_at_mean else np.full(len(fitted), np.log(2)))
    bounds = np.ones(len(fitted))
    if recipe.squared_error:
        bounds = np.concatenate(
            [upper_bounds(values[fold.train, column, None]) for column in fitted]
        )
    unit = net.tensor(np.nan_to_num(bounds, nan=1))

    def expected(rows: Array) -> Tensor:
        outputs = net(features[rows])
        return (
            outputs * unit + level
            if recipe.squared_error
            else softplus(outputs) * (level / np.log(2))
        )

    def loss(rows: Array) -> Tensor:
        mean, known = (
            expected(rows) * net.tensor(sizes[rows, None]),
            net.tensor(targets[rows][:, fitted]),
        )
        if recipe.squared_error:
            return measured_mean(lambda seen: ((mean - seen) / unit).square(), known)
        return measured_mean(lambda seen: negative_binomial_loss(seen, mean, log_dispersion), known)

    def validate() -> float:
        return sum(loss(rows).item() * len(rows) for rows in blocks(fold.validation))

    net.fit(fold.train, loss, validate, recipe.schedule)
    in_fold = np.zeros(len(values), bool)
    in_fold[np.concatenate([fold.train, fold.validation, fold.test])] = True
    for rows in blocks(np.arange(len(values))):
        outputs = np.full((len(rows), values.shape[1]), np.nan, np.float32)
        with torch.no_grad():
            outputs[:, fitted] = expected(rows).cpu().numpy()
        yield np.where(in_fold[rows, None] & (seen > 0), outputs, np.nan)
