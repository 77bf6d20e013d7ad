import pytest

from cellclaims.claims.rules import head_compresses, no_probe_beats_head


@pytest.mark.loss_in_representation
@pytest.mark.over(depth=lambda evidence: evidence.nonlinear_depths if evidence.calibrated else evidence.depths)
def test_loss_in_representation(claim, evidence, depth, protein, pair_set):
    """No probe keeps more of the gap than the head, and the two groups cannot be told apart."""

    def near_chance(depth):
        return evidence.order_rate(depth, pair_set).below(evidence.thresholds.chance)

    def lost_at(depth):
        return no_probe_beats_head(evidence, depth, protein, pair_set) & near_chance(depth)

    if evidence.calibrated:
        claim(lost_at(depth) & lost_at(evidence.z) & head_compresses(evidence, protein, pair_set))
    else:
        claim(evidence.compare("linear", "head", depth, protein, pair_set).is_not_better() & near_chance(depth))
