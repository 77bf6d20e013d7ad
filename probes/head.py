"""The reference head: a small network that predicts antibody counts from the final embedding, z.

It stands in for a model's own head where there is none. By default it maximises a negative-binomial
likelihood, with a size factor for each cell and a dispersion for each antibody. A `HeadRecipe` can
change each of its ingredients.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from .arrays import Array, Features, Fold, split_into_blocks
from .network import Network, average_measured_losses
from .recipes import HeadRecipe
from .targets import compute_upper_bounds

# The head has two blocks of three linear layers, and the last of each block has no activation.
ACTIVATIONS = (silu, silu, None, silu, silu, None)

INITIAL_LOG_DISPERSION = 1.5
SOFTPLUS_AT_ZERO = np.log(2)
EPSILON = 1e-8  # keeps logarithms and ratios finite


def fit_head(
    z: Array,
    values: Array,
    counts: Array | None,
    chosen: Array | None,
    fold: Fold,
    recipe: HeadRecipe,
    seed: int,
) -> Iterator[Array]:
    """Trains the head, and yields its predictions for all cells, a block of rows at a time.

    `values` is the whole panel (cells, antibodies) as it is scored, and `counts` is the same before
    the CLR. The head predicts the counts, or the values if there are no counts. `chosen` lists the
    columns to fit, if not all of them.

    A prediction is NaN for a cell outside the fold, and for an antibody that was not fitted or that
    no training cell has measured.
    """
    features = Features.standardise(z, fold.train) if recipe.standardise else Features.from_raw(z)

    # The targets may be memory-mapped, so they are only read in blocks.
    targets = np.asarray(values if counts is None else counts, np.float32)
    means, is_measured = _compute_training_means(targets, fold.train)
    columns = np.arange(targets.shape[1]) if chosen is None else chosen

    if recipe.size_factor and not recipe.squared_error:
        size_factors = _compute_size_factors(targets, means, fold.train)
    else:
        size_factors = np.ones(len(targets), np.float32)

    hidden_widths = [recipe.width] * (len(ACTIVATIONS) - 1)
    network = Network([features.width, *hidden_widths, len(columns)], ACTIVATIONS, seed)
    log_dispersion = network.to_tensor(np.full(len(columns), INITIAL_LOG_DISPERSION))
    network.parameters.append(log_dispersion.requires_grad_())

    baselines = network.to_tensor(_choose_baselines(means[columns], recipe))
    scales = network.to_tensor(_choose_scales(values, columns, fold.train, recipe))

    def predict(rows: Array) -> Tensor:
        outputs = network(features[rows])
        if recipe.squared_error:
            return outputs * scales + baselines
        return softplus(outputs) * (baselines / SOFTPLUS_AT_ZERO)

    def compute_loss(rows: Array) -> Tensor:
        expected = predict(rows) * network.to_tensor(size_factors[rows, None])
        observed = network.to_tensor(targets[rows][:, columns])
        if recipe.squared_error:
            return average_measured_losses(
                lambda measured: ((expected - measured) / scales).square(), observed
            )
        return average_measured_losses(
            lambda measured: compute_negative_binomial_loss(measured, expected, log_dispersion),
            observed,
        )

    def validate() -> float:
        return sum(
            compute_loss(rows).item() * len(rows) for rows in split_into_blocks(fold.validation)
        )

    network.fit(fold.train, compute_loss, validate, recipe.schedule)

    is_in_fold = np.zeros(len(values), bool)
    is_in_fold[np.concatenate([fold.train, fold.validation, fold.test])] = True
    for rows in split_into_blocks(np.arange(len(values))):
        predictions = np.full((len(rows), values.shape[1]), np.nan, np.float32)
        with torch.no_grad():
            predictions[:, columns] = predict(rows).cpu().numpy()
        yield np.where(is_in_fold[rows, None] & is_measured, predictions, np.nan)


def compute_negative_binomial_loss(counts: Tensor, mean: Tensor, log_dispersion: Tensor) -> Tensor:
    """Gives the negative log-likelihood of each count under a negative binomial distribution.

    With the mean μ and θ = exp(`log_dispersion`), the variance is μ + μ² / θ. A count y costs

        θ log((θ + μ) / θ) + y log((θ + μ) / μ) - log(Γ(y + θ) / (Γ(θ) y!))
    """
    theta = log_dispersion.exp()
    log_total = (theta + mean).log()
    log_coefficient = (counts + theta).lgamma() - theta.lgamma() - (counts + 1).lgamma()
    return (
        theta * (log_total - log_dispersion)
        + counts * (log_total - (mean + EPSILON).log())
        - log_coefficient
    )


def _compute_training_means(targets: Array, train: Array) -> tuple[Array, Array]:
    """Gives each antibody's mean in the training cells, and whether any of them has it measured."""
    counts_by_block = [np.isfinite(targets[rows]).sum(axis=0) for rows in split_into_blocks(train)]
    sums_by_block = [np.nansum(targets[rows], axis=0) for rows in split_into_blocks(train)]

    measured_counts = np.sum(counts_by_block, axis=0)
    means = np.sum(sums_by_block, axis=0) / np.maximum(measured_counts, 1)
    return means, measured_counts > 0


def _compute_size_factors(targets: Array, means: Array, train: Array) -> Array:
    """Gives each cell's total over the expected total, scaled to a median of 1 in training cells.

    Both totals are over the antibodies that were measured in the cell, so that a missing one does
    not make the cell look small.
    """
    size_factors = np.empty(len(targets))
    has_measurements = np.empty(len(targets), bool)
    for rows in split_into_blocks(np.arange(len(targets))):
        block = targets[rows]
        is_measured = np.isfinite(block)
        size_factors[rows] = np.nansum(block, axis=1) / np.maximum(is_measured @ means, EPSILON)
        has_measurements[rows] = is_measured.any(axis=1)

    measured_train = train[has_measurements[train]]
    return size_factors / np.median(size_factors[measured_train])


def _choose_baselines(means: Array, recipe: HeadRecipe) -> Array:
    """Gives what the head predicts for each antibody when the network puts out 0."""
    if recipe.start_at_mean:
        return means
    return np.full(len(means), SOFTPLUS_AT_ZERO)


def _choose_scales(values: Array, columns: Array, train: Array, recipe: HeadRecipe) -> Array:
    """Gives each antibody's unit for the squared error, which is the unit in which it is scored."""
    if not recipe.squared_error:
        return np.ones(len(columns))
    bounds = np.concatenate(
        [compute_upper_bounds(values[train, column, None]) for column in columns]
    )
    return np.nan_to_num(bounds, nan=1)
