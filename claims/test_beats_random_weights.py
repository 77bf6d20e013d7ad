import pytest

from cellclaims.claims.rules import has_pairs


def list_depths(evidence):
    return evidence.depths if evidence.study.controls.random_weights else []


@pytest.mark.beats_random_weights
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(depth=list_depths)
def test_beats_random_weights(claim, evidence, depth, protein, pair_set):
    """Ridge regression reads the gap better from the trained model than from the same with
    random weights.
    """
    gain = evidence.compare("linear", "linear_on_random_weights", depth, protein, pair_set)
    claim(gain.is_better())
