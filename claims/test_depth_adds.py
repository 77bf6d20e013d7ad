import pytest

from cellclaims.claims.rules import has_pairs


@pytest.mark.depth_adds
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(depth=lambda evidence: evidence.nonlinear_depths[1:])
def test_depth_adds(claim, evidence, depth, protein, pair_set):
    """The MLP reads the gap better from this depth than from the model's input."""
    mlp_on_input = f"mlp@{evidence.depths[0]}"
    claim(evidence.compare("mlp", mlp_on_input, depth, protein, pair_set).is_better())
