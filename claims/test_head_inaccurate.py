import pytest

from cellclaims.claims.rules import at_z_if_published, has_pairs


@pytest.mark.head_inaccurate
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(depth=at_z_if_published)
def test_head_inaccurate(claim, evidence, depth, protein, pair_set):
    """Ridge regression or the MLP has more skill than the head, however wide the head's gaps
    are.
    """
    family = [("linear", "head"), ("mlp", "head")]
    linear_gain = evidence.compare("linear", "head", depth, protein, pair_set, among=family)
    mlp_gain = evidence.compare("mlp", "head", depth, protein, pair_set, among=family)

    margin = evidence.thresholds.skill_margin
    claim(linear_gain.skill.above(margin) | mlp_gain.skill.above(margin))
