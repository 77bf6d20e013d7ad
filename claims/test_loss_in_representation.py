"""Rule 2: the difference is in the RNA, and the encoder loses it."""

import pytest

from cellclaims.claims.rules import has_encoder, in_either
from cellclaims.judge.claims import LACKING_PARTS


def calibrated(evidence, depth, protein, pair_set):
    margin = evidence.thresholds.skill_margin
    little = evidence.thresholds.little_loss

    def is_lost_by(depth, among):
        loss = evidence.lost_by(depth, protein, pair_set, among)
        is_lost = loss.above(margin, refuted_below=little)
        if depth == evidence.z or not is_lost.holds:
            return is_lost
        # A layer's tokens may hold what their mean does not. So before z, only a fall at some step
        # shows that it was lost by here.
        fall = evidence.fall_by(depth, protein, pair_set, among)
        return is_lost.provided(fall.above(margin))

    by_this_depth = in_either(is_lost_by(depth, "cells"), is_lost_by(depth, "pairs"))
    in_the_end = in_either(is_lost_by(evidence.z, "cells"), is_lost_by(evidence.z, "pairs"))
    return by_this_depth & in_the_end


def published(evidence, depth, protein, pair_set):
    ridge_gain = evidence.compare("linear", "head", depth, protein, pair_set)
    near_chance = evidence.order_rate(depth, pair_set).below(evidence.thresholds.chance)
    return ridge_gain.is_not_better() & near_chance


RULES = {"calibrated": calibrated, "published": published}


def explain_missing_encoder(evidence):
    if has_encoder(evidence) or evidence.method.name == "published":
        return None
    return LACKING_PARTS["encoder"]


def list_depths(evidence):
    if evidence.loaded.cells.has_rna or evidence.method.name == "published":
        return evidence.depths
    # Without RNA, the first depth is what the others are held against.
    return evidence.depths[1:]


@pytest.mark.loss_in_representation
@pytest.mark.needs(function=explain_missing_encoder)
@pytest.mark.over(depth=list_depths)
def test_loss_in_representation(claim, evidence, depth, protein, pair_set):
    """By this depth, the encoder has lost a part of what the RNA holds."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
