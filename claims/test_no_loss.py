from functools import reduce
from operator import and_

import pytest

from cellclaims.claims.rules import at_z, has_encoder, has_own_head, head_compresses, part_loses

MOSTLY_UNREAD = 0.5  # of a protein's variance


def list_parts(evidence):
    """Lists the parts of the model in which this study could see a loss."""
    parts = []
    if has_encoder(evidence):
        parts.append("encoder")
    if has_own_head(evidence):
        parts.append("head")
    return parts


def calibrated(evidence, depth, protein, pair_set):
    # If the RNA says little about the protein, then there was little to lose.
    is_unread = evidence.overall("unread", protein, pair_set).above(MOSTLY_UNREAD)
    lose_little = [~part_loses(part, evidence, protein, pair_set) for part in list_parts(evidence)]
    all_lose_little = reduce(and_, lose_little)
    return all_lose_little.unless(is_unread)


def published(evidence, depth, protein, pair_set):
    keeps_gap = ~head_compresses(evidence, protein, pair_set)
    has_skill = evidence.skill("head", depth, protein, pair_set).above(0)
    return keeps_gap & has_skill


RULES = {"calibrated": calibrated, "published": published}


def explain_missing_parts(evidence):
    if list_parts(evidence) or evidence.method.name == "published":
        return None
    return "the study has neither RNA, nor layers, nor a head"


@pytest.mark.no_loss
@pytest.mark.needs(function=explain_missing_parts)
@pytest.mark.over(depth=at_z)
def test_no_loss(claim, evidence, depth, protein, pair_set):
    """The model loses little."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
