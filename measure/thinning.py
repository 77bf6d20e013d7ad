"""Which cells of a large atlas are measured. More would hardly narrow an interval.

Neighbours are of a cell's own donor. A few cells from each of a thousand donors would have none of their own type, and
a coarse embedding would win. So whole donors are left out first, and only then the cells of the commonest labels.
"""

import numpy as np

from ..probes.arrays import Array, codes_of, thinned_evenly
from .layout import Layout

CELLS_OF_AN_ATLAS = 40_000
DONORS_OF_AN_ATLAS = 60
DONORS_OF_A_KIND = 10
ENOUGH_IN_A_DONOR = 50  # cells of one kind


def thinned_atlas(layout: Layout, labels: Array, conditions: Array, batches: Array) -> Layout:
    """The columns are codes by row of the data."""
    rows = layout.order
    donors = codes_of(layout.donors[rows])
    is_chosen = _drawn_donors(donors)
    for kinds in (labels[rows], conditions[rows], np.isin(rows, layout.tested)):
        is_chosen = _with_rare_kinds(is_chosen, donors, kinds, DONORS_OF_A_KIND)
    # Batches may be as many as the donors, and then none can be asked for.
    if of_a_batch := min(DONORS_OF_AN_ATLAS // len(np.unique(batches[rows])), DONORS_OF_A_KIND):
        is_chosen = _with_rare_kinds(is_chosen, donors, batches[rows], of_a_batch)
    rows = rows[is_chosen[donors]]
    return layout.among(thinned_evenly(rows, labels[rows], CELLS_OF_AN_ATLAS))


def _drawn_donors(donors: Array) -> Array:
    """A mask of them. Small ones are drawn until they have enough cells."""
    sizes = np.bincount(donors)
    turns = np.random.default_rng(0).permutation(len(sizes))
    needed = np.searchsorted(np.cumsum(sizes[np.argsort(turns)]), CELLS_OF_AN_ATLAS) + 1
    return turns < max(DONORS_OF_AN_ATLAS, needed)


def _with_rare_kinds(is_chosen: Array, donors: Array, kinds: Array, count: int) -> Array:
    """A kind of cell brings the `count` donors that are richest in it, if those have more than all the chosen ones."""
    is_chosen = is_chosen.copy()
    for kind in np.unique(kinds):
        cells = np.minimum(np.bincount(donors[kinds == kind], minlength=len(is_chosen)), ENOUGH_IN_A_DONOR)
        # Of donors that are equally rich, the chosen ones come first.
        richest = np.lexsort((~is_chosen, -cells))[:count]
        if cells[richest].sum() > cells[is_chosen].sum():
            is_chosen[richest[cells[richest] > 0]] = True
    return is_chosen
