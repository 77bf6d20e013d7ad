"""Verdicts on the read-outs' tables: against a paper's figures, against the controls, and between z and its layer."""

import math

from ..measure.measurements import Measurement
from .findings import Finding

PUBLISHED_TOLERANCE = 0.02
ROUNDING = 5e-4  # published intervals have three places
LAST_LAYER_TOLERANCE = {"pearson": 0.02, "gap_ratio": 0.1}


def judge_agreement(ours: Measurement | None, theirs: Measurement) -> str:
    """Two figures agree if their intervals overlap or, where either has none, if they are close."""
    if not ours or not math.isfinite(ours.value):
        return "not computed"
    if math.isfinite(ours.low + theirs.low):
        agrees = ours.low <= theirs.high + ROUNDING and theirs.low <= ours.high + ROUNDING
    else:
        agrees = abs(ours.value - theirs.value) <= max(
            PUBLISHED_TOLERANCE, 0.05 * abs(theirs.value)
        )
    return "agrees" if agrees else "differs"


def judge_against_control(finding: Finding) -> str | None:
    """Reads the gain in skill of a claim to beat a control. Its being refuted leaves open whether z is worse."""
    skill = next((figure for figure in finding.conditions if figure.name.startswith("skill")), None)
    if not skill or skill.low is None or skill.high is None:
        return None
    if skill.high < 0:
        return "worse than"
    if skill.low > 0:
        return "better than"
    return "not told apart from"


def judge_last_layer(
    measurements: list[Measurement], z: str, layer: str
) -> tuple[bool, dict[str, float]]:
    """Says whether ridge gives the same at z and at the last layer, and by metric, the largest difference."""
    ridge = {
        line.identity: line.value
        for line in measurements
        if line.readout == "linear" and math.isfinite(line.value)
    }
    largest: dict[str, float] = {}
    for identity, at_z in ridge.items():
        at_layer = ridge.get(identity._replace(depth=layer))
        if (
            identity.depth == z != layer
            and identity.metric in LAST_LAYER_TOLERANCE
            and at_layer is not None
        ):
            largest[identity.metric] = max(largest.get(identity.metric, 0), abs(at_z - at_layer))
    return all(
        difference <= LAST_LAYER_TOLERANCE[metric] for metric, difference in largest.items()
    ), largest
