import pytest

from cellclaims.claims.rules import at_z, head_compresses


def calibrated(evidence, depth, protein, pair_set):
    return evidence.no_loss(protein, pair_set)


def published(evidence, depth, protein, pair_set):
    return ~head_compresses(evidence, protein, pair_set) & evidence.skill("head", depth, protein, pair_set).above(0)


RULES = {"calibrated": calibrated, "published": published}


@pytest.mark.no_loss
@pytest.mark.over(depth=at_z)
def test_no_loss(claim, evidence, depth, protein, pair_set):
    """The model loses little."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
