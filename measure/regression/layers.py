"""A layer that holds more than we can read from the file's RNA, as when the model saw genes that the file lacks.

What such a layer holds was in the model's input. So it joins the top level's readers, and what later layers drop of it
counts as the encoder's loss.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ...probes.arrays import Array
from ...probes.blends import Blend
from ...probes.feature_maps import reduce_columns, standardise
from ...probes.readers import Predictor, fit_ridge_model
from ...probes.sample import Sample, centre_within
from ...probes.significance import critical_t
from ..levels import Embeddings
from ..question.question import Question
from .targets import TOP, Target, Z
from .top_level import TopLevel, blend_residuals

LEVELS_TESTED = 10  # about as many shares as a diagnosis allows for in its intervals


class LayerPredictions(NamedTuple):
    """One target as a layer's blend predicts it. The readers are not kept, as all layers' would not fit in memory."""

    predictor: Predictor
    squared_errors: Array  # of the test cells

    @classmethod
    def from_blend(cls, blend: Blend, sample: Sample) -> Self:
        cells, gaps = (
            np.zeros(len(sample.rows), np.float32),
            np.zeros(len(sample.pairs), np.float32),
        )
        for predictor, weight in zip(blend.predictors, blend.weights, strict=True):
            cells += weight * predictor.cells
            gaps += weight * predictor.gaps
        return cls(Predictor(cells, gaps), np.square(blend.errors_in_batch, dtype=np.float32))


def find_layer_above_the_top(
    target: Target, layers: Sequence[LayerPredictions], margin: float
) -> Predictor | None:
    """Finds the best layer, if it shows a loss in z that the top level does not show in full.

    Its lead over z must be shown to be above the margin. If the top level's is too, the layer must be shown to lead it.
    """
    best = min(layers, key=lambda layer: layer.squared_errors.sum(), default=None)
    of_top, of_z = (np.square(target.blends[level].errors_in_batch) for level in (TOP, Z))
    if not best or best.squared_errors.sum() >= of_top.sum():
        return None
    test = target.sample.test
    variance = centre_within(target.values[test], target.sample.batches[test]).var()

    def least_lead(errors: Array, other_errors: Array, family: int) -> float:
        """The lower bound of a paired t-interval, as a share of the variance."""
        gains = other_errors - errors
        return (
            gains.mean() - critical_t(len(gains) - 1, family) * gains.std() / np.sqrt(len(gains))
        ) / variance

    shows_a_loss = least_lead(best.squared_errors, of_z, len(layers)) > margin
    top_shows_it = least_lead(of_top, of_z, LEVELS_TESTED * len(layers)) > margin
    leads_the_top = least_lead(best.squared_errors, of_top, len(layers)) > 0
    return best.predictor if shows_a_loss and (leads_the_top or not top_shows_it) else None


def keep_promising_layers(
    embedded: Embeddings, question: Question, top: TopLevel, has_rna: bool
) -> Embeddings:
    """Leaves out the layers from which a plain ridge reads no target better than the top level's readers do.

    A scan asks hundreds of questions, and reading every layer in full for each would take many times as long.
    """
    names = list(embedded.depths)
    kept = {embedded.z} if has_rna else {names[0], embedded.z}
    for block in top.blocks if len(names) > len(kept) else ():
        sample = question.sample.among(block.is_known)
        of_top = np.square(blend_residuals(block.top, block.values, sample)).sum(0)
        for name in set(names) - kept:
            reader = fit_ridge_model(
                reduce_columns(standardise(embedded.depths[name][sample.rows])),
                block.values,
                sample,
            )
            residuals = centre_within(
                (block.values - reader.cells)[sample.test], sample.batches[sample.test]
            )
            if (np.square(residuals).sum(0) < of_top).any():
                kept.add(name)
    return Embeddings(
        {name: embedded.depths[name] for name in names if name in kept}, embedded.head
    )
