"""Finds a layer of the encoder that predicts a target better than the file's RNA does.

The encoder's loss of a target, such as an antibody, is how much better it is predicted from the
*top level* (the RNA) than from the final embedding z. That understates the loss if the model's
input held more than we can read from the RNA, as when the model saw genes that the file lacks.

An early layer can reveal this, because whatever a layer holds was in the model's input. So its
predictions join those of the top level, and what later layers drop of it counts as the encoder's
loss. Every level predicts by a *blend*: a weighted sum of ridge regressions, its *readers*.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ...probes.arrays import Array
from ...probes.blends import Blend
from ...probes.feature_maps import reduce_columns, standardise
from ...probes.readers import Predictor, fit_ridge_model
from ...probes.sample import Sample, centre_within
from ...probes.significance import compute_critical_t
from ..levels import Embeddings
from ..question.question import Question
from .targets import TOP, FittedTarget, Z
from .top_level import TopLevel, compute_blend_residuals

# About as many simultaneous tests as a diagnosis allows for in the intervals of its losses.
TESTS_IN_A_DIAGNOSIS = 10


class LayerPredictions(NamedTuple):
    """Holds one target as a layer's blend predicts it.

    The readers are not kept, because those of all layers would not fit in memory.
    """

    predictor: Predictor
    squared_errors: Array  # for each test cell

    @classmethod
    def from_blend(cls, blend: Blend, sample: Sample) -> Self:
        """Sums a blend's predictors, by their weights, into one that refers to no reader."""
        predictions = np.zeros(len(sample.rows), np.float32)
        predicted_gaps = np.zeros(len(sample.pairs), np.float32)
        for predictor, weight in zip(blend.predictors, blend.weights, strict=True):
            predictions += weight * predictor.predictions
            predicted_gaps += weight * predictor.gaps

        squared_errors = np.square(blend.errors_in_batch, dtype=np.float32)
        return cls(Predictor(predictions, predicted_gaps), squared_errors)


def find_layer_above_the_top(
    target: FittedTarget, layers: Sequence[LayerPredictions], margin: float
) -> Predictor | None:
    """Gives the best layer's predictor, if it reveals a loss that the top level does not in full.

    The layer must err less than the top level, and its lead over z must be significantly above the
    `margin`, which is a share of the target's variance. If the top level's lead over z is too, the
    layer must also be significantly better than the top level.
    """
    if not layers:
        return None
    best_layer = min(layers, key=lambda layer: layer.squared_errors.sum())
    layer_errors = best_layer.squared_errors
    top_errors = np.square(target.blends[TOP].errors_in_batch)
    z_errors = np.square(target.blends[Z].errors_in_batch)
    if layer_errors.sum() >= top_errors.sum():
        return None

    test = target.sample.test
    variance = centre_within(target.values[test], target.sample.batches[test]).var()

    # The best of several layers is partly luck, so the bounds allow for all of them.
    tests = len(layers)
    layer_over_z = _bound_mean(z_errors - layer_errors, tests) / variance
    layer_over_top = _bound_mean(top_errors - layer_errors, tests) / variance
    top_over_z = _bound_mean(z_errors - top_errors, TESTS_IN_A_DIAGNOSIS * tests) / variance

    layer_shows_loss = layer_over_z > margin
    top_shows_loss = top_over_z > margin
    if layer_shows_loss and (layer_over_top > 0 or not top_shows_loss):
        return best_layer.predictor
    return None


def _bound_mean(differences: Array, tests: int) -> float:
    """Gives the lower end of a paired t-interval that holds for so many `tests` at once."""
    count = len(differences)
    half_width = compute_critical_t(count - 1, tests) * differences.std() / np.sqrt(count)
    return differences.mean() - half_width


def keep_promising_layers(
    embedded: Embeddings, question: Question, top: TopLevel, has_rna: bool
) -> Embeddings:
    """Leaves out the layers from which a plain ridge predicts no target better than the top level.

    A scan asks hundreds of questions, and fitting all readers to every layer for each would take
    many times as long. z is always kept, and so is a first layer that stands in for the RNA. The
    result has only the layers and the head.
    """
    depths = list(embedded.depths)
    kept = {embedded.z}
    if not has_rna:
        kept.add(depths[0])

    if len(kept) < len(depths):
        for block in top.blocks:
            sample = question.sample.restrict_to(block.is_measured)
            top_residuals = compute_blend_residuals(block.top_fit, block.values, sample)
            top_errors = np.square(top_residuals).sum(axis=0)
            for depth in set(depths) - kept:
                layer_errors = _sum_ridge_errors(embedded.depths[depth], block.values, sample)
                if (layer_errors < top_errors).any():
                    kept.add(depth)

    kept_depths = {depth: embedded.depths[depth] for depth in depths if depth in kept}
    return Embeddings(kept_depths, embedded.head)


def _sum_ridge_errors(embedding: Array, values: Array, sample: Sample) -> Array:
    """Gives each target's sum of squared out-of-sample residuals, from one linear ridge."""
    features = reduce_columns(standardise(embedding[sample.rows]))
    reader = fit_ridge_model(features, values, sample)

    test = sample.test
    residuals = centre_within((values - reader.predictions)[test], sample.batches[test])
    return np.square(residuals).sum(axis=0)
