"""Tests whether an embedding separates conditions by their response, or by a mere tag.

An embedding with one column that says "treated" or "control" keeps the two perfectly apart, though
it holds nothing of what the treatment does. Nearest neighbours cannot tell it from a sound one.

But cells of one condition respond more or less strongly, and an embedding that holds the response
orders them along it. So we score each cell on the response's strongest genes, which is its
signature, and regress that score on the embedding within each sample (the cells of one donor and
condition). A sound embedding's slopes then also predict the difference between the conditions. A
tag does not vary within a sample, so it gets no slope and predicts none of that difference.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...probes.arrays import Array, factorise
from ...probes.feature_maps import find_principal_axes
from ...probes.sample import centre_within, count_batch_sizes

SIGNATURE_GENES = 50
MOST_FEATURES = 50  # in a regression; a wider table is reduced to its principal components
CELLS_PER_FEATURE = 8  # at least
RIDGE_PENALTY = 0.01  # as a share of each feature's sum of squares
CRITICAL_Z = 3  # standard errors

# For there to be a test, half of the genes must predict this share of the difference in the rest.
LEAST_SHARE_BETWEEN_GENES = 0.25
# To pass the test, an embedding must predict this share of what a sound one would.
LEAST_ALIGNMENT = 1 / 3


@dataclass(frozen=True)
class Signature:
    """A response as one score for each cell. Every array has a value for each of its cells."""

    scores: Array
    contrast: Array  # weights such that `contrast @ scores` is the difference between conditions
    samples: Array  # a code for each donor and condition


class _PredictedDifference(NamedTuple):
    """What a regression within the samples predicts of the difference between the conditions."""

    share: float  # the predicted difference over the observed one
    standard_error: float  # of that share
    r_squared: float  # of the regression, within the samples


def find_signature(
    logs: Any, components: Array, conditions: Array, strata: Array, samples: Array
) -> Signature | None:
    """Scores each cell on the genes that differ most between the conditions.

    Gives None unless the cells of one condition are shown to vary along the response, because only
    then can an embedding be tested.

    All arguments have a row for each cell. `logs` is sparse log expression, and `components` are
    its principal components. Conditions are compared within the `strata`, which are usually donors.
    """
    contrast = _find_contrast(components, conditions, strata)
    all_differences = contrast @ logs
    genes = np.argsort(-np.abs(all_differences), kind="stable")[: 2 * SIGNATURE_GENES]
    expression = logs[:, genes].toarray()
    differences = all_differences[genes]

    # Counting noise makes cells vary along any score, so it must not count. It is independent
    # between genes, so we predict a score of the even genes from the odd ones. Sequencing depth
    # must not count either, as it moves all the genes that a response switches on together.
    even_scores = expression[:, ::2] @ differences[::2]
    odd_features = _reduce_features(expression[:, 1::2])
    log_genes_detected = np.log1p(np.diff(logs.indptr))
    between_genes = _predict_difference(
        odd_features, even_scores, contrast, samples, nuisance=log_genes_detected
    )

    least_significant = (CRITICAL_Z + 1) * between_genes.standard_error
    if between_genes.share < max(LEAST_SHARE_BETWEEN_GENES, least_significant):
        return None

    scores = expression[:, :SIGNATURE_GENES] @ differences[:SIGNATURE_GENES]
    return Signature(scores, contrast, samples)


def measure_share_if_misaligned(embedding: Array, signature: Signature) -> float | None:
    """Gives None if the embedding passes the test, and else the share of the response it holds.

    That share is a lower bound. The embedding has a row for each cell of the signature.

    Noise attenuates a regression's slopes by its R². So even a sound embedding predicts only that
    share of the difference between the conditions, and what this one predicts is set against it.
    """
    features = _reduce_features(embedding)
    predicted = _predict_difference(
        features, signature.scores, signature.contrast, signature.samples
    )

    margin_of_error = CRITICAL_Z * predicted.standard_error
    if predicted.share > max(LEAST_ALIGNMENT * predicted.r_squared, margin_of_error):
        return None

    lower_bound = predicted.share - margin_of_error
    if lower_bound > 0:
        return lower_bound / predicted.r_squared
    return 0.0


def _find_contrast(components: Array, conditions: Array, strata: Array) -> Array:
    """Gives each cell's weight in the difference between the conditions, within the strata.

    With more than two conditions it is the contrast along which their means differ most, which is
    the first singular vector of those means.
    """
    conditions = factorise(conditions)
    condition_sizes = count_batch_sizes(conditions)  # by cell

    means = np.zeros((conditions.max() + 1, components.shape[1]))
    np.add.at(means, conditions, centre_within(components, strata) / condition_sizes[:, None])

    left_vectors, _, _ = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)
    condition_weights = left_vectors[:, 0]
    return centre_within(condition_weights[conditions] / condition_sizes, strata)


def _reduce_features(table: Array) -> Array:
    """Reduces a wide table to as many principal components as its cells are enough to fit."""
    table = np.asarray(table, np.float32)
    feature_count = int(np.clip(len(table) // CELLS_PER_FEATURE, 1, MOST_FEATURES))
    if table.shape[1] <= feature_count:
        return table
    return (table - table.mean(axis=0)) @ find_principal_axes(table, feature_count)


def _predict_difference(
    features: Array, scores: Array, contrast: Array, samples: Array, nuisance: Array | None = None
) -> _PredictedDifference:
    """Fits a ridge regression within the samples, and applies its slopes between the conditions.

    The `scores` are regressed on the (cells, features) table. A `nuisance` covariate is fitted
    too, but adds nothing to the prediction.
    """
    feature_differences = contrast @ features
    if nuisance is not None:
        features = np.c_[features, nuisance]
        feature_differences = np.r_[feature_differences, 0]

    design = centre_within(features, samples)
    outcome = centre_within(scores, samples)
    gram = design.T @ design
    inverse = np.linalg.pinv(gram + RIDGE_PENALTY * np.diag(gram.diagonal()), hermitian=True)
    slopes = inverse @ (design.T @ outcome)
    residuals = outcome - design @ slopes

    cell_count, feature_count = design.shape
    unexplained_share = (residuals @ residuals) / max(outcome @ outcome, 1e-12)
    degrees_of_freedom = max(cell_count - feature_count, 1)
    adjusted_r_squared = 1 - unexplained_share * cell_count / degrees_of_freedom

    # The share is a weighted sum of the outcomes, and those weights give its sandwich
    # (heteroscedasticity-consistent) standard error.
    observed_difference = max(float(contrast @ scores), 1e-12)
    weights = design @ (inverse @ feature_differences) / observed_difference
    return _PredictedDifference(
        share=float(weights @ outcome),
        standard_error=float(np.linalg.norm(weights * residuals)),
        r_squared=float(adjusted_r_squared),
    )
