"""Rule 3: a better read-out of the same embedding gets the difference back."""

import pytest

from cellclaims.claims.rules import (
    has_own_head,
    has_pairs,
    lacks_head,
    nonlinear_depths,
    part_loses,
)


def calibrated(evidence, depth, protein, pair_set):
    gain = evidence.compare("mlp", "head", depth, protein, pair_set)
    is_better = gain.skill.above(evidence.thresholds.skill_margin)

    # Any fair read-out keeps nearly the whole gap of random pairs, so there only skill counts.
    if not gain.is_on_random_pairs:
        is_better = gain.gap_ratio.above(evidence.thresholds.gap_margin) & is_better

    # The diagnosis gives no share of the loss to a stand-in head.
    if not has_own_head(evidence):
        return is_better
    return is_better & part_loses("head", evidence, protein, pair_set)


def published(evidence, depth, protein, pair_set):
    return evidence.compare("mlp", "head", depth, protein, pair_set).gap_ratio.above(0)


RULES = {"calibrated": calibrated, "published": published}


@pytest.mark.mlp_beats_head
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.needs(function=lacks_head)
@pytest.mark.over(depth=nonlinear_depths)
def test_mlp_beats_head(claim, evidence, depth, protein, pair_set):
    """The MLP is a better read-out of the gap than the head."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
