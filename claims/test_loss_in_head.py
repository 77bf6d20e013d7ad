"""Rule 1: the difference is in the embedding, and the head does not use it."""

import pytest

from cellclaims.claims.rules import has_own_head, in_either
from cellclaims.judge.claims import NO_HEAD


def calibrated(evidence, depth, protein, pair_set):
    # The head's share is what a regression reads from z, less what the head predicts. So it is
    # the same at every depth.
    margin = evidence.thresholds.skill_margin
    little = evidence.thresholds.little_loss
    overall = evidence.overall("head", protein, pair_set).above(margin, refuted_below=little)
    among_lookalikes = evidence.share("head", protein, pair_set).above(margin, refuted_below=little)
    return in_either(overall, among_lookalikes)


def published(evidence, depth, protein, pair_set):
    ridge_gain = evidence.compare("linear", "head", depth, protein, pair_set)
    ridge_beats_head = ridge_gain.gap_ratio.above(0)
    ordered_well = evidence.order_rate(depth, pair_set).above(evidence.thresholds.ordered)
    return ridge_beats_head & ordered_well


RULES = {"calibrated": calibrated, "published": published}


def explain_missing_head(evidence):
    if has_own_head(evidence) or evidence.method.name == "published":
        return None
    return NO_HEAD


@pytest.mark.loss_in_head
@pytest.mark.needs(function=explain_missing_head)
def test_loss_in_head(claim, evidence, depth, protein, pair_set):
    """The head loses a part of what the embedding holds."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
