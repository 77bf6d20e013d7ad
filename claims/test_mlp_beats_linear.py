import pytest

from cellclaims.claims.rules import has_pairs, nonlinear_depths


@pytest.mark.mlp_beats_linear
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(depth=nonlinear_depths)
def test_mlp_beats_linear(claim, evidence, depth, protein, pair_set):
    """The MLP is a better read-out of the gap than ridge regression."""
    claim(evidence.compare("mlp", "linear", depth, protein, pair_set).is_better())
