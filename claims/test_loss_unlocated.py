import pytest

from cellclaims.claims.rules import (
    at_z_if_published,
    has_pairs,
    head_compresses,
    no_probe_beats_head,
)


@pytest.mark.loss_unlocated
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(depth=at_z_if_published)
def test_loss_unlocated(claim, evidence, depth, protein, pair_set):
    """The head compresses the gap, and no probe does better."""
    compresses = head_compresses(evidence, protein, pair_set)
    none_is_better = no_probe_beats_head(evidence, depth, protein, pair_set)
    claim(compresses & none_is_better)
