import pytest

from cellclaims.claims.rules import at_z, has_pairs


@pytest.mark.head_change_recovers
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(variant=lambda evidence: evidence.ablations, depth=at_z)
def test_head_change_recovers(claim, evidence, variant, depth, protein, pair_set):
    """Retrained with this one change, the reference head is a better read-out of the gap."""
    family = [(ablation, "reference_head") for ablation in evidence.ablations]
    gain = evidence.compare(variant, "reference_head", depth, protein, pair_set, among=family)
    claim(gain.is_better())
