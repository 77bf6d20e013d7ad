import pytest

from cellclaims.claims.rules import has_pairs


@pytest.mark.beats_random_weights
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(
    depth=lambda evidence: evidence.depths if evidence.study.controls.random_weights else []
)
def test_beats_random_weights(claim, evidence, depth, protein, pair_set):
    """Ridge regression reads the gap better from the trained model than from the same with random weights."""
    claim(
        evidence.compare("linear", "linear_on_random_weights", depth, protein, pair_set).is_better()
    )
