"""Why an embedding lacks what the RNA has: the model dropped it, or blurred it."""

from dataclasses import replace

import numpy as np

from ..probes.arrays import Array
from ..probes.decoding import training_rows_of
from ..probes.shadow import MOST_DIRECTIONS, shadow_of
from ..probes.significance import critical, half_width
from .figures import BUCKETS
from .fitting import LevelReading
from .levels import dense
from .skills import Skill, Skills
from .targets import TOP, Scored, Z

# A warp that loses nothing costs the shadow a little too, in proportion to what it costs z.
BLUR_IN_THE_SHADOW = 0.25


def with_causes(scored: list[list[Scored]], embedding: Array, reading: LevelReading) -> list[list[Scored]]:
    """The shadow takes as long as the model itself, so it is read only if the encoder may be found to lose."""
    margin = reading.question.margin
    if not any(_may_lose(one, margin) for of_target in scored for one in of_target):
        return scored
    order = reading.question.layout.order
    rows = np.union1d(reading.sample.rows, training_rows_of(order, min(embedding.shape[1], MOST_DIRECTIONS)))
    rows = order[np.isin(order, rows)]
    found = shadow_of(embedding[rows], dense(reading.logs, rows, reading.reference.basis.genes))
    shadow = np.zeros((len(embedding), found.shape[1]), np.float32)
    shadow[rows] = found
    of_shadow = reading.of_layer(shadow).skills
    buckets = reading.question.layout.buckets[reading.sample.rows]
    scored = [list(of_target) for of_target in scored]
    for place, by_subset in of_shadow.items():
        for number, (skill, _) in enumerate(by_subset):
            if skill and (skills := scored[place][number].on_cells):
                scored[place][number] = replace(scored[place][number], cause=_cause(skills, skill, buckets, margin))
    return scored


def _may_lose(scored: Scored, margin: float) -> bool:
    for skills in filter(None, [scored.on_cells, scored.on_pairs]):
        value, error = skills.difference(TOP, Z)
        if value - critical(skills.cells - 1) * error > margin:
            return True
    return False


def _cause(skills: Skills, shadow: Skill, buckets: Array, margin: float) -> str:
    """Over all cells. "blurred" is no acquittal: it is said wherever a drop is not shown."""
    assert skills.by_bucket is not None
    top, z = (np.r_[skills.values[at], skills.by_bucket[at]] for at in map(skills.names.index, (TOP, Z)))
    middle = np.r_[shadow.value, np.bincount(buckets, shadow.by_cell, BUCKETS)]
    value, *by_bucket = (top - middle) - BLUR_IN_THE_SHADOW * (middle - z)
    return "dropped" if value - half_width(float(np.linalg.norm(by_bucket)), BUCKETS - 1) > margin else "blurred"
