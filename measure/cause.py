"""Why an embedding lacks what the RNA has: the model dropped it, or blurred it."""

from dataclasses import replace

import numpy as np

from ..probes.arrays import Array, blocks, thinned
from ..probes.components import most_variable
from ..probes.decoding import training_rows_of
from ..probes.shadow import fit_shadow
from ..probes.significance import critical
from .figures import BUCKETS, half_width_of_buckets
from .fitting import LevelReading
from .layout import Layout
from .levels import Logs, dense
from .skills import Skill
from .targets import TOP, Scored, Z

# A warp that loses nothing costs the shadow a little too, in proportion to what it costs z.
BLUR_IN_THE_SHADOW = 1 / 3
CELLS_FITTED = 5000


def with_shadows(
    scored: list[list[Scored]], embedding: Array, reading: LevelReading, shadow: Array | None
) -> list[list[Scored]]:
    """The shadow takes as long as the model itself, so it is read only if the encoder may be found to lose."""
    question, rows = reading.question, reading.sample.rows
    if not any(_may_lose(one, question.margin) for of_target in scored for one in of_target):
        return scored
    shadow = shadow_for(embedding, reading.logs, question.layout, rows) if shadow is None else shadow
    scored = [list(of_target) for of_target in scored]
    for place, by_subset in reading.of_layer(shadow).skills.items():
        for number, (skill, _) in enumerate(by_subset):
            if skill:
                found = with_buckets(skill, question.layout.buckets[rows])
                scored[place][number] = replace(scored[place][number], shadow=found)
    return scored


def shadow_for(embedding: Array, logs: Logs, layout: Layout, rows: Array) -> Array:
    """By row of the data. It is known for `rows`, and for the cells from which a decoder of it would learn."""
    fitted = thinned(layout.order, CELLS_FITTED)
    genes, _ = most_variable(logs, fitted)
    of_fitted, predict = fit_shadow(embedding[fitted], dense(logs, fitted, genes))
    shadow = np.zeros((len(embedding), of_fitted.shape[1]), np.float32)
    shadow[fitted] = of_fitted
    wanted = np.union1d(rows, training_rows_of(layout.order, shadow.shape[1]))
    for some in blocks(np.setdiff1d(wanted, fitted)):
        shadow[some] = predict(dense(logs, some, genes))
    return shadow


def with_buckets(skill: Skill, buckets: Array) -> Array:
    """Its value, and then each bucket's influence."""
    return np.r_[skill.value, np.bincount(buckets, skill.by_cell, BUCKETS)]


def cause_of(scored: Scored, margin: float) -> str:
    """Of a loss, over all cells; none if the shadow was not read."""
    skills = scored.on_cells
    if scored.shadow is None or not skills or skills.by_bucket is None:
        return ""
    top, z = (np.r_[skills.values[at], skills.by_bucket[at]] for at in map(skills.names.index, (TOP, Z)))
    return cause_between(top, scored.shadow, z, margin)


def cause_between(top: Array, shadow: Array, z: Array, margin: float) -> str:
    """Each is a skill with its buckets. "blurred" is no acquittal: it is said wherever a drop is not shown."""
    dropped = (top - shadow) - BLUR_IN_THE_SHADOW * (shadow - z)
    return "dropped" if dropped[0] - half_width_of_buckets(dropped[1:]) > margin else "blurred"


def _may_lose(scored: Scored, margin: float) -> bool:
    for skills in filter(None, [scored.on_cells, scored.on_pairs]):
        value, error = skills.difference(TOP, Z)
        if value - critical(skills.cells - 1) * error > margin:
            return True
    return False
