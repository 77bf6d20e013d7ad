"""An embedding's shadow: the embedding as it can be predicted from the RNA, without its noise and its curves.

What the shadow lacks, the model dropped. What only the embedding lacks is blurred: by noise, or by a code that our
readers cannot undo.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Array, Features
from .feature_maps import standardised
from .readers import orthonormal_components, ridge_errors

MOST_DIRECTIONS = 128  # of a wider embedding, those in which it varies most
ALWAYS_KEPT = 32
LEAST_PREDICTED = 0.05  # of the variance of any other direction that is kept
TEN_TIMES = 2  # places among the penalties


def fit_shadow(embedding: Array, genes: Array) -> tuple[Array, Callable[[Array], Array]]:
    """These cells' rows, each from a fit that left it out; and a function from other cells' genes to theirs.

    No target and no label has a say.
    """
    embedding = standardised(embedding).astype(np.float64)
    whitened = orthonormal_components(embedding - embedding.mean(0))[0][:, -MOST_DIRECTIONS:]
    scaling = Features.standardised(genes, np.arange(len(genes)))
    components, axes, spectrum = orthonormal_components(scaling[np.arange(len(genes))].astype(np.float64))

    def fit(known: Array, stiffer: int) -> tuple[Array, Array]:
        return ridge_errors(components, spectrum, 1 / len(known), known, components.T @ known, stiffer)

    _, errors = fit(whitened, 0)
    directions = whitened @ np.linalg.eigh(errors.T @ errors)[1]  # the best predicted first
    shrinkage, errors = fit(directions, TEN_TIMES)
    is_kept = 1 - np.square(errors).sum(0) > LEAST_PREDICTED
    is_kept[:ALWAYS_KEPT] = True
    slopes = (axes @ (shrinkage * (components.T @ directions))[:, is_kept] / scaling.scale[:, None]).astype(np.float32)
    return (directions - errors)[:, is_kept], lambda others: (others - scaling.mean) @ slopes
