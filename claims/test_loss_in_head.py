import pytest

from cellclaims.judge.claims import NO_HEAD


def calibrated(evidence, depth, protein, pair_set):
    # The head is given z alone, so the depth makes no difference.
    return evidence.loses("head", protein, pair_set)


def published(evidence, depth, protein, pair_set):
    ordered_well = evidence.order_rate(depth, pair_set).above(evidence.thresholds.ordered)
    return evidence.compare("linear", "head", depth, protein, pair_set).is_better() & ordered_well


RULES = {"calibrated": calibrated, "published": published}


def lacks(evidence):
    return None if evidence.material.has_head or evidence.method.name == "published" else NO_HEAD


@pytest.mark.loss_in_head
@pytest.mark.needs(function=lacks)
def test_loss_in_head(claim, evidence, depth, protein, pair_set):
    """The head loses a part of what the embedding holds."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
