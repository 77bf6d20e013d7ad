import pytest

from cellclaims.claims.rules import at_z, head_compresses


@pytest.mark.no_loss
@pytest.mark.over(depth=at_z)
def test_no_loss(claim, evidence, depth, protein, pair_set):
    """The head does not compress the gap, and its gaps are better than none."""
    claim(~head_compresses(evidence, protein, pair_set) & evidence.skill("head", depth, protein, pair_set).above(0))
