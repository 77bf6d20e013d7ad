"""Pairs of cells, with one cell from each of two groups.

Pairs are (pairs, 2) row numbers, with the first group's cell first. Look-alike pairs are those
whose cells are neighbours in the embedding, and random pairs are their control. Wherever `groups`
is taken, it is 0 for the first group, 1 for the second and -1 for any other cell.
"""

import numpy as np

from .arrays import Array

RANDOM_DRAWS = 20_000  # pairs that are drawn for one list of random pairs
RANDOM_LIST_COUNT = 5  # such lists


def select_cross_group(edges: Array, groups: Array) -> Array:
    """Selects the edges that join the two groups, and puts the first group's cell first."""
    joins_groups = (np.sort(groups[edges], axis=1) == (0, 1)).all(axis=1)
    pairs = edges[joins_groups]
    is_in_order = groups[pairs[:, :1]] == 0
    return np.where(is_in_order, pairs, pairs[:, ::-1])


def draw_random_pairs(held_out: list[Array], groups: Array, lookalikes: Array, seed: int) -> Array:
    """Draws random pairs with replacement, and drops those that are among the `lookalikes`.

    Both cells of a pair come from the same one of the `held_out` sets of cells. The sets share the
    draws in proportion to their cells of the first group.
    """
    rng = np.random.default_rng(seed)

    pools = []
    for cells in held_out:
        first = cells[groups[cells] == 0]
        second = cells[groups[cells] == 1]
        if len(first) and len(second):
            pools.append((first, second))
    if not pools:
        return np.empty((0, 2), int)

    sizes = np.array([len(first) for first, _ in pools])
    counts = rng.multinomial(RANDOM_DRAWS, sizes / sizes.sum())
    drawn = [
        np.stack([rng.choice(first, count), rng.choice(second, count)], axis=1)
        for (first, second), count in zip(pools, counts, strict=True)
    ]
    pairs = rng.permutation(np.concatenate(drawn))

    # A pair is compared as one number, whose two digits are its cells.
    digit_values = np.array([len(groups), 1])
    is_lookalike = np.isin(pairs @ digit_values, lookalikes @ digit_values)
    return pairs[~is_lookalike]


def compute_gaps(values: Array, pairs: Array) -> Array:
    """Gives each pair's gap, which is its first cell's value less its second's, in float64.

    `values` has the cells on its first axis.
    """
    return values[pairs[:, 0]].astype(np.float64) - values[pairs[:, 1]]


def count_effective_cells(pairs: Array) -> float:
    """Gives Kish's effective number of cells, in the group that has fewer of them.

    It is (Σn)² / Σn², where a cell is in n pairs. So many pairs that share a hub count for little.
    """
    if len(pairs) == 0:
        return 0.0

    effective_counts = []
    for cells in pairs.T:
        _, pairs_per_cell = np.unique(cells, return_counts=True)
        effective_counts.append(len(pairs) ** 2 / np.square(pairs_per_cell).sum())
    return float(min(effective_counts))


def explain_unusable_pairs(
    pair_count: int,
    effective_cell_count: float,
    fewest_cells: float,
    protein: str | None,
    is_shown_to_differ: bool,
) -> str | None:
    """Says why some look-alike pairs can give no verdict, or gives None if they can.

    With a `protein`, the effective cells are those in which it is measured.
    """
    if not pair_count:
        return "no cells of the two groups are neighbours, so there are no look-alike pairs"
    if protein and not effective_cell_count:
        return f"{protein} is not measured in these pairs, or is almost always zero"
    if effective_cell_count < fewest_cells:
        return (
            f"the {pair_count:,} look-alike pairs rest on too few cells of one group: an "
            f"effective number of {effective_cell_count:.1f}, where a verdict needs "
            f"{fewest_cells:g}"
        )
    if protein and not is_shown_to_differ:
        return f"the two groups are not shown to differ in measured {protein} on these pairs"
    return None
