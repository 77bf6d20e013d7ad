"""The donors that an answer rests on."""

import numpy as np

from ..probes.arrays import Array

POPULATION_DONORS = 6
MOST_REFITS = 10
MOST_PAIRS = 0.75


def with_both_groups(donors: Array, groups: Array) -> list[str]:
    return sorted(set(donors[groups == 0].tolist()) & set(donors[groups == 1].tolist()) - {""})


def in_turn(donors: Array, names: list[str]) -> list[Array]:
    """For each donor, or each lot of them if they are many: which cells are theirs. Few donors give none."""
    lots = min(len(names), MOST_REFITS) if len(names) >= POPULATION_DONORS else 0
    return [np.isin(donors, names[start::MOST_REFITS]) for start in range(lots)]


def in_words(names: list[str], of_pairs: Array, has_population: bool) -> str:
    """`names` have both groups, and `of_pairs` has the donor of each look-alike pair."""
    if not names:
        return ""
    text = f"{len(names)} donors have both groups" if len(names) > 1 else "One donor has both groups"
    counts = np.sort(np.unique(of_pairs, return_counts=True)[1])
    if 0 < len(counts) < len(names):
        text += f", and the mixed cells come from {len(counts)}"
    if len(counts) > 3 and counts[-2:].sum() > MOST_PAIRS * counts.sum():
        text += f"; two donors give {counts[-2:].sum() / counts.sum():.0%} of the look-alike pairs"
    if has_population:
        return f"{text}."
    why = f"that takes {POPULATION_DONORS}" if len(names) < POPULATION_DONORS else "the answer needs every one of them"
    return f"{text}. There is no interval for other donors, as {why}."
