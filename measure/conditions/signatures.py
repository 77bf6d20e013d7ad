"""Whether an embedding parts two conditions by their response, or only by something that tells which is which.

Cells of one condition respond more or less strongly. An embedding that holds the response places them along it, so a
regression of the response's score on the embedding, fitted within the conditions, also predicts the difference between
them. A column that only names the condition has no slope within one, and predicts none of that difference.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...probes.arrays import Array, factorise
from ...probes.feature_maps import find_principal_axes
from ...probes.sample import batch_sizes, centre_within

GENES = 50  # in a score
MOST_AXES = 50
CELLS_AN_AXIS = 8
PENALTY = 0.01  # of each column's sum of squares
LEAST_REPEAT = 0.25  # of the difference, which one half of the genes must predict in the other
LEAST_ALIGNMENT = 1 / 3  # of what a sound embedding would predict
SURE = 3  # standard errors


@dataclass(frozen=True)
class Signature:
    """A response as one score for each of its cells."""

    scores: Array
    contrast: Array  # each cell's weight in the difference between the conditions
    samples: Array  # a code for each donor and condition


class _Prediction(NamedTuple):
    share: float  # of the difference between the conditions
    error: float
    r_squared: float  # within the conditions


def find_signature(
    logs: Any, components: Array, conditions: Array, strata: Array, samples: Array
) -> Signature | None:
    """Gives None unless cells of one condition are shown to vary along the response. Only then is there a test.

    All arguments have a row for each cell. `logs` is sparse. Conditions are compared within the `strata`.
    """
    contrast = _find_contrast(components, conditions, strata)
    differences = contrast @ logs
    genes = np.argsort(-np.abs(differences), kind="stable")[: 2 * GENES]
    expression, differences = logs[:, genes].toarray(), differences[genes]

    # Counting noise lies along every response, so it must not count: every other gene is held against the rest.
    # Nor must sequencing depth, which moves the genes that are switched on together.
    depths = np.log1p(np.diff(logs.indptr))
    half_scores = expression[:, ::2] @ differences[::2]
    repeat = _predict_difference(
        _reduce(expression[:, 1::2]), half_scores, contrast, samples, depths
    )
    if repeat.share < max(LEAST_REPEAT, (SURE + 1) * repeat.error):
        return None

    return Signature(expression[:, :GENES] @ differences[:GENES], contrast, samples)


def check_alignment(embedding: Array, signature: Signature) -> float | None:
    """Gives None if the embedding passes the test, and else the share of the response that it is shown to hold.

    Noise flattens a regression's slopes by its R². So that is the share which a sound embedding would predict.
    """
    share, error, r_squared = _predict_difference(
        _reduce(embedding), signature.scores, signature.contrast, signature.samples
    )
    if share > max(LEAST_ALIGNMENT * r_squared, SURE * error):
        return None
    shown_share = share - SURE * error
    return shown_share / r_squared if shown_share > 0 else 0.0


def _find_contrast(components: Array, conditions: Array, strata: Array) -> Array:
    """Weighs the cells for the difference between two conditions or, of more, for the largest one among them."""
    conditions = factorise(conditions)
    means = np.zeros((conditions.max() + 1, components.shape[1]))
    np.add.at(
        means, conditions, centre_within(components, strata) / batch_sizes(conditions)[:, None]
    )
    by_condition = np.linalg.svd(means - means.mean(0), full_matrices=False)[0][:, 0]
    return centre_within(by_condition[conditions] / batch_sizes(conditions), strata)


def _reduce(table: Array) -> Array:
    """Keeps as many leading components as these cells can fit."""
    table = np.asarray(table, np.float32)
    axes = int(np.clip(len(table) // CELLS_AN_AXIS, 1, MOST_AXES))
    return (
        table
        if table.shape[1] <= axes
        else (table - table.mean(0)) @ find_principal_axes(table, axes)
    )


def _predict_difference(
    features: Array, scores: Array, contrast: Array, samples: Array, nuisance: Array | None = None
) -> _Prediction:
    """Regresses the scores on the features within samples by ridge, and applies the slopes between the conditions."""
    differences = contrast @ features
    if nuisance is not None:  # it is fitted, and adds nothing to the prediction
        features, differences = np.c_[features, nuisance], np.r_[differences, 0]
    design, response = centre_within(features, samples), centre_within(scores, samples)
    gram = design.T @ design
    inverse = np.linalg.pinv(gram + PENALTY * np.diag(gram.diagonal()), hermitian=True)
    residuals = response - design @ (inverse @ (design.T @ response))
    unexplained = (residuals @ residuals) / max(response @ response, 1e-12)
    r_squared = float(
        1 - unexplained * len(design) / max(len(design) - design.shape[1], 1)
    )  # adjusted

    # The prediction is a weighted sum of the scores, so its sandwich error follows from those weights.
    weights = design @ (inverse @ differences) / max(float(contrast @ scores), 1e-12)
    return _Prediction(
        float(weights @ response), float(np.linalg.norm(weights * residuals)), r_squared
    )
