import pytest


@pytest.mark.loss_in_head
def test_loss_in_head(claim, evidence, depth, protein, pair_set):
    """Ridge regression keeps a gap that the head loses, and the two groups can be told apart."""

    def holds_at(depth):
        ordered_well = evidence.order_rate(depth, pair_set).above(evidence.thresholds.ordered)
        return evidence.compare("linear", "head", depth, protein, pair_set).is_better() & ordered_well

    # The head is given z alone, so an earlier depth cannot convict it.
    claim(holds_at(depth) & holds_at(evidence.z) if evidence.calibrated else holds_at(depth))
