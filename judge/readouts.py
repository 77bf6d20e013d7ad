"""Verdicts on the read-outs, which are the predictors that docs/source-study.md describes.

A read-out, such as ridge regression or an MLP, predicts proteins from a layer of the model. Its
figures are checked here against those that a paper published, against a control's, and between the
final embedding z and the layer from which z is made.
"""

import math

from ..measure.measurements import Measurement
from .findings import Finding

# A figure without an interval agrees with a published one if it is within either of these.
PUBLISHED_TOLERANCE = 0.02
RELATIVE_TOLERANCE = 0.05  # as a fraction of the published value
ROUNDING_ERROR = 5e-4  # published intervals have three decimals
# By metric, how far ridge regression may differ between z and the last layer.
LAST_LAYER_TOLERANCE = {"pearson": 0.02, "gap_ratio": 0.1}


def judge_agreement(computed: Measurement | None, published: Measurement) -> str:
    """Says whether our figure "agrees" with a published one, "differs", or was "not computed".

    Two figures agree if their intervals overlap or, where either has none, if they are close.
    """
    if not computed or not math.isfinite(computed.value):
        return "not computed"

    have_intervals = math.isfinite(computed.low + published.low)
    if have_intervals:
        is_not_above = computed.low <= published.high + ROUNDING_ERROR
        is_not_below = published.low <= computed.high + ROUNDING_ERROR
        agrees = is_not_above and is_not_below
    else:
        tolerance = max(PUBLISHED_TOLERANCE, RELATIVE_TOLERANCE * abs(published.value))
        agrees = abs(computed.value - published.value) <= tolerance
    return "agrees" if agrees else "differs"


def judge_against_control(finding: Finding) -> str | None:
    """Words how z compares with a control, from the finding of a claim that it beats that control.

    The finding's own verdict will not do, because "refuted" leaves open whether z is worse. So
    this looks at the sign of its gain in skill (an R²), and gives None if it has no such interval.
    """
    skill_gains = (estimate for estimate in finding.conditions if estimate.name.startswith("skill"))
    gain = next(skill_gains, None)
    if not gain or gain.low is None or gain.high is None:
        return None

    if gain.high < 0:
        return "worse than"
    if gain.low > 0:
        return "better than"
    return "not told apart from"


def judge_last_layer(
    measurements: list[Measurement], z: str, layer: str
) -> tuple[bool, dict[str, float]]:
    """Checks that ridge regression gives the same figures at z as at the last `layer`.

    It should, where z is only that layer scaled to unit length. The result says whether they
    agree, and gives the largest difference in each metric.
    """
    ridge_values = {}
    for measurement in measurements:
        if measurement.readout == "linear" and math.isfinite(measurement.value):
            ridge_values[measurement.identity] = measurement.value

    largest_differences: dict[str, float] = {}
    for identity, value_at_z in ridge_values.items():
        metric = identity.metric
        if z == layer or identity.depth != z or metric not in LAST_LAYER_TOLERANCE:
            continue

        value_at_layer = ridge_values.get(identity._replace(depth=layer))
        if value_at_layer is not None:
            difference = abs(value_at_z - value_at_layer)
            largest_differences[metric] = max(largest_differences.get(metric, 0), difference)

    do_agree = all(
        difference <= LAST_LAYER_TOLERANCE[metric]
        for metric, difference in largest_differences.items()
    )
    return do_agree, largest_differences
