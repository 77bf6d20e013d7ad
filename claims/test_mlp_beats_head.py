import pytest

from cellclaims.claims.rules import as_the_headline_allows, has_pairs, lacks_head, nonlinear_depths


@pytest.mark.mlp_beats_head
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.needs(function=lacks_head)
@pytest.mark.over(depth=nonlinear_depths)
def test_mlp_beats_head(claim, evidence, depth, protein, pair_set):
    """The MLP is a better read-out of the gap than the head."""
    is_better = evidence.compare("mlp", "head", depth, protein, pair_set).is_better()
    claim(as_the_headline_allows(is_better, evidence, "head", protein, pair_set))
