"""Whether a 16-bit format changes what the model says about these cells."""

from collections.abc import Mapping

import numpy as np

from ..probes.arrays import Array

TOLERANCE = 0.02


def relative_error(low: Mapping[str, Array], exact: Mapping[str, Array]) -> float:
    """At the worst depth: the error, net of a constant offset, over the spread between cells."""
    errors = [
        (low[depth] - values).var(0).sum() / max(values.var(0).sum(), 1e-30)
        for depth, values in exact.items()
    ]
    return float(np.sqrt(np.max(errors)))
