"""A map of the cells, coloured by what is lost around each."""

import numpy as np

from ..measure.diagnosis import Diagnosed
from ..probes.arrays import Features, thinned
from ..probes.feature_maps import leading_axes
from ..probes.neighbours import nearest
from ..reading.read import read_umap
from .formats.charts import CellMap

MOST_CELLS = 6000
SMOOTHED_OVER = 25  # cells; one alone is mostly noise


def cell_map(found: Diagnosed) -> CellMap | None:
    """On the user's UMAP if there is one, and else on the embedding's first two components."""
    cells, lost = found.opened.cells, found.scores.lost
    rows = thinned(cells.by_id(np.flatnonzero(np.isfinite(lost))), MOST_CELLS)
    if len(rows) < 2 * SMOOTHED_OVER or not (cells.has_rna and found.scores.pooled):
        return None
    umap = read_umap(found.opened.study, cells.ids)
    if has_umap := bool(len(umap) and np.isfinite(umap[rows]).all()):
        places = umap[rows]
    else:
        z = np.asarray(found.embedded.depths[found.embedded.z][rows], np.float32)
        places = np.pad(z @ leading_axes(z, 2), ((0, 0), (0, 1)))[:, :2]
    every = np.arange(len(rows))
    around = nearest(Features.raw(places), every, every, SMOOTHED_OVER, by_cosine=False)
    title = f"Where biology is lost ({len(rows):,} cells)"
    return CellMap(title, "UMAP" if has_umap else "embedding's component", places, 100 * lost[rows][around].mean(1))
