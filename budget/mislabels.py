"""Cells whose measurements contradict their label. A good model puts them with their kind, and so mixes them."""

from dataclasses import replace

import numpy as np

from ..probes.arrays import Array
from ..probes.blends import Blend
from ..probes.feature_maps import kernel_features, standardised
from ..probes.readers import fit_reader
from ..probes.sample import Holdout, Sample
from .mixing import Neighbours

FAR = 3.0  # robust standard deviations from the cell's own group
SURELY_OTHER = 0.75  # of the way from its own group's usual cell to the other's
AMONG_STRANGERS, USUAL_STRANGERS = 0.9, 0.3  # shares of a cell's neighbours that are in neither group


def look_like_other_group(tables: list[Array], groups: Array, sample: Sample) -> Array:
    """For each cell of the sample, by readers of the `tables` that did not see it. No model has a say."""
    cells, found = sample.test, np.zeros(len(groups), bool)
    if len(np.unique(groups[cells])) < 2:
        return found
    sample, values = replace(sample, holdouts=[Holdout(cells, cells)], pairs=sample.pairs[:0]), groups.astype(float)
    maps = [standardised(np.hstack(tables)), *(kernel_features(table, 1) for table in tables)]
    scores = Blend([fit_reader(table, values[:, None], sample).of(0) for table in maps], values, sample).cells
    for group in (0, 1):
        is_ours = groups[cells] == group
        low, usual, high = np.quantile(scores[is_ours], [0.25, 0.5, 0.75])
        apart = np.median(scores[~is_ours]) - usual
        strayed = (scores[is_ours] - usual) * np.sign(apart)
        found[cells[is_ours]] = strayed > max(FAR * (high - low) / 1.35, SURELY_OTHER * abs(apart))
    return found


def look_like_neither_group(in_rna: Neighbours, groups: Array, labels: Array) -> Array:
    """Rows of the cells that lie among other labels in the RNA, though the usual cell of their label does not."""
    is_there = in_rna.nearest >= 0
    is_stranger = (groups[in_rna.nearest] < 0) & (labels[in_rna.nearest] != "") & is_there
    shares = is_stranger.sum(1) / is_there.sum(1)
    kinds = np.unique(labels[in_rna.rows], return_inverse=True)[1]
    usual = np.array([np.median(shares[kinds == kind]) for kind in range(kinds.max(initial=-1) + 1)])
    return in_rna.rows[(shares >= AMONG_STRANGERS) & (usual[kinds] <= USUAL_STRANGERS)]
