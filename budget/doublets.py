"""Two cells in one droplet sit between their types in any embedding, and would be taken for the model's fault."""

import numpy as np

from ..probes.arrays import Array
from .levels import Logs, dense, group_means

MORE_COUNTS = 1.5  # times the median of the cell's label in its donor
CLEAR_MARKER = 2.0  # robust standard deviations between the groups
SIGNATURE_GENES = 20


def look_like_doublets(sizes: Array, markers: Array, kinds: Array, groups: Array) -> Array:
    """For each cell of the two groups: whether it is large for its kind, and has both groups' `markers`."""
    usual = np.array([np.median(sizes[kinds == kind]) for kind in range(kinds.max(initial=-1) + 1)])
    return (sizes > MORE_COUNTS * usual[kinds]) & _has_both_markers(markers, groups)


def signatures(logs: Logs, rows: Array, groups: Array) -> Array:
    """Markers for cells without antibodies: the mean expression of the genes that are highest in each group."""
    order = np.argsort(np.subtract(*group_means(logs, rows, groups)), kind="stable")
    return np.stack(
        [dense(logs, rows, genes).mean(1) for genes in (order[:SIGNATURE_GENES], order[-SIGNATURE_GENES:])], 1
    )


def _has_both_markers(panel: Array, groups: Array) -> Array:
    panel = panel[:, np.isfinite(panel).all(0)]
    if not (panel.shape[1] and (groups == 0).any() and (groups == 1).any()):
        return np.zeros(len(panel), bool)
    first, second = (np.quantile(panel[groups == group], [0.25, 0.5, 0.75], axis=0) for group in (0, 1))
    spread = np.maximum((first[2] - first[0] + second[2] - second[0]) / 2.7, 1e-9)
    apart, middle = (first[1] - second[1]) / spread, (first[1] + second[1]) / 2
    markers = [apart.argmax(), apart.argmin()]
    if apart.max() < CLEAR_MARKER or apart.min() > -CLEAR_MARKER:
        return np.zeros(len(panel), bool)
    return np.asarray((panel[:, markers] > middle[markers]).all(1))
