"""A layer that holds more than we can read from the file's RNA, as when the model saw genes that the file lacks.

What such a layer holds was in the model's input. So it joins the top level's readers, and what later layers drop of it
counts as the encoder's loss.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..probes.arrays import Array
from ..probes.blends import Blend
from ..probes.readers import Predictor
from ..probes.sample import Sample, centred
from ..probes.significance import critical
from .targets import TOP, Target, Z


class LayerPredictions(NamedTuple):
    """One target as a layer's blend predicts it. The readers are not kept, as all layers' would not fit in memory."""

    predictor: Predictor
    squared_errors: Array  # of the test cells

    @classmethod
    def from_blend(cls, blend: Blend, sample: Sample) -> Self:
        cells, gaps = np.zeros(len(sample.rows), np.float32), np.zeros(len(sample.pairs), np.float32)
        for predictor, weight in zip(blend.predictors, blend.weights, strict=True):
            cells += weight * predictor.cells
            gaps += weight * predictor.gaps
        return cls(Predictor(cells, gaps), np.square(blend.errors_in_batch, dtype=np.float32))


def find_layer_above_the_top(target: Target, layers: Sequence[LayerPredictions], margin: float) -> Predictor | None:
    """Finds the best layer, if it outdoes the top level and its lead over z is shown to be above the margin."""
    best = min(layers, key=lambda layer: layer.squared_errors.sum(), default=None)
    if not best or best.squared_errors.sum() >= np.square(target.blends[TOP].errors_in_batch).sum():
        return None

    # A paired t-test of the squared errors, which allows for the choice among all layers.
    gains = np.square(target.blends[Z].errors_in_batch) - best.squared_errors
    standard_error = gains.std() / np.sqrt(len(gains))
    least_gain = gains.mean() - critical(len(gains) - 1, len(layers)) * standard_error

    test = target.sample.test
    variance = centred(target.values[test], target.sample.batches[test]).var()
    return best.predictor if least_gain > margin * variance else None
