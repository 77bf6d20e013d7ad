from functools import reduce
from operator import and_

import pytest

from cellclaims.claims.rules import at_z, has_encoder, head_compresses, part_loses


def calibrated(evidence, depth, protein, pair_set):
    is_unread = evidence.overall("unread", protein, pair_set).above(
        0.5
    )  # then there was little to lose
    parts = ["encoder"] * has_encoder(evidence) + ["head"] * evidence.material.has_head
    lose_little = [~part_loses(part, evidence, protein, pair_set) for part in parts]
    return reduce(and_, lose_little).unless(is_unread)


def published(evidence, depth, protein, pair_set):
    return ~head_compresses(evidence, protein, pair_set) & evidence.skill(
        "head", depth, protein, pair_set
    ).above(0)


RULES = {"calibrated": calibrated, "published": published}


def lacks(evidence):
    has_a_part = (
        has_encoder(evidence) or evidence.material.has_head or evidence.method.name == "published"
    )
    return None if has_a_part else "the study has neither RNA, nor layers, nor a head"


@pytest.mark.no_loss
@pytest.mark.needs(function=lacks)
@pytest.mark.over(depth=at_z)
def test_no_loss(claim, evidence, depth, protein, pair_set):
    """The model loses little."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
