"""Rule 1: the difference is in the embedding, and the head does not use it."""

import pytest

from cellclaims.claims.rules import in_either
from cellclaims.judge.claims import NO_HEAD


def calibrated(evidence, depth, protein, pair_set):
    # The head's share is what a regression reads from z, less what the head predicts. So no depth changes it.
    margin, little = evidence.thresholds.skill_margin, evidence.thresholds.little_loss
    overall = evidence.overall("head", protein, pair_set).above(margin, refuted_below=little)
    among_lookalikes = evidence.share("head", protein, pair_set).above(margin, refuted_below=little)
    return in_either(overall, among_lookalikes)


def published(evidence, depth, protein, pair_set):
    ridge_beats_head = evidence.compare("linear", "head", depth, protein, pair_set).gap_ratio.above(
        0
    )
    ordered_well = evidence.order_rate(depth, pair_set).above(evidence.thresholds.ordered)
    return ridge_beats_head & ordered_well


RULES = {"calibrated": calibrated, "published": published}


def lacks(evidence):
    return None if evidence.material.has_head or evidence.method.name == "published" else NO_HEAD


@pytest.mark.loss_in_head
@pytest.mark.needs(function=lacks)
def test_loss_in_head(claim, evidence, depth, protein, pair_set):
    """The head loses a part of what the embedding holds."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
