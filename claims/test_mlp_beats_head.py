import pytest

from cellclaims.claims.rules import nonlinear_depths


@pytest.mark.mlp_beats_head
@pytest.mark.over(depth=nonlinear_depths)
def test_mlp_beats_head(claim, evidence, depth, protein, pair_set):
    """The MLP is a better read-out of the gap than the head."""
    claim(evidence.compare("mlp", "head", depth, protein, pair_set).is_better())
