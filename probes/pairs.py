"""Pairs of one cell from each group, as (pairs, 2) row numbers with the first group's cell first."""

import numpy as np

from .arrays import Array

RANDOM_DRAWS = 20_000
RANDOM_SEEDS = 5


def select_cross_group(edges: Array, groups: Array) -> Array:
    """The edges between the two groups. `groups` is 0 for the first, 1 for the second, else -1."""
    kept = edges[(np.sort(groups[edges], 1) == (0, 1)).all(1)]
    return np.where(groups[kept[:, :1]] == 0, kept, kept[:, ::-1])


def random_pairs(held_out: list[Array], groups: Array, neighbours: Array, seed: int) -> Array:
    """Draws of first x second group, less `neighbours`. Both cells come from one held-out part."""
    rng = np.random.default_rng(seed)
    parts = [[cells[groups[cells] == group] for group in (0, 1)] for cells in held_out]
    parts = [part for part in parts if all(map(len, part))]
    if not parts:
        return np.empty((0, 2), int)
    sizes = np.array([len(first) for first, _ in parts])
    counts = rng.multinomial(RANDOM_DRAWS, sizes / sizes.sum())
    drawn = [
        np.stack([rng.choice(cells, n) for cells in part], 1)
        for part, n in zip(parts, counts, strict=True)
    ]
    pairs = rng.permutation(np.concatenate(drawn))
    code = np.array([len(groups), 1])
    return pairs[~np.isin(pairs @ code, neighbours @ code)]


def gaps(values: Array, pairs: Array) -> Array:
    """First minus second, for `values` with cells on the first axis."""
    return values[pairs[:, 0]].astype(np.float64) - values[pairs[:, 1]]


def effective_cells(pairs: Array) -> float:
    """Kish's effective number of cells on the poorer side: a hub counts for less than its many pairs."""
    if not len(pairs):
        return 0.0
    degrees = [np.unique(side, return_counts=True)[1] for side in pairs.T]
    return float(min(len(pairs) ** 2 / np.square(degree).sum() for degree in degrees))


def explain_unusable_pairs(
    pairs: int, cells: float, fewest_cells: float, protein: str | None, is_shown_to_differ: bool
) -> str | None:
    """Why these pairs can give no verdict. `cells` are the effective ones in which the protein is measured."""
    if not pairs:
        return "no cells of the two groups are neighbours, so there are no look-alike pairs"
    if protein and not cells:
        return f"{protein} is not measured in these pairs, or is almost always zero"
    if cells < fewest_cells:
        return (
            f"the {pairs:,} look-alike pairs rest on too few cells of one group: "
            f"in effect {cells:.1f}, where a verdict needs {fewest_cells:g}"
        )
    if protein and not is_shown_to_differ:
        return f"the two groups are not shown to differ in measured {protein} on these pairs"
    return None
