"""An embedding's shadow: the embedding as it can be predicted from the RNA, without its noise and its curves.

What the shadow lacks, the model dropped. What only the embedding lacks is blurred: by noise, or by a code that our
readers cannot undo.
"""

import numpy as np

from .arrays import Array
from .feature_maps import narrowed, standardised
from .readers import orthonormal_components, ridge_errors

MOST_DIRECTIONS = 256  # of a wider embedding, those in which it varies most
ALWAYS_KEPT = 32
LEAST_PREDICTED = 0.05  # of the variance of any other direction that is kept
TEN_TIMES = 2  # places among the penalties


def shadow_of(embedding: Array, genes: Array) -> Array:
    """Each cell's row comes from a fit that left it out. No target and no label has a say."""
    embedding = standardised(embedding).astype(np.float64)
    whitened = orthonormal_components(embedding - embedding.mean(0))[0][:, -MOST_DIRECTIONS:]
    genes = narrowed(standardised(genes)).astype(np.float64)
    components, _, spectrum = orthonormal_components(genes - genes.mean(0))

    def errors_of(known: Array, stiffer: int) -> Array:
        return ridge_errors(components, spectrum, 1 / len(known), known, components.T @ known, stiffer)[1]

    errors = errors_of(whitened, 0)
    directions = whitened @ np.linalg.eigh(errors.T @ errors)[1]  # the best predicted first
    errors = errors_of(directions, TEN_TIMES)
    is_kept = 1 - np.square(errors).sum(0) > LEAST_PREDICTED
    is_kept[:ALWAYS_KEPT] = True
    return (directions - errors)[:, is_kept].astype(np.float32)
