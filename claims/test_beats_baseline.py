import pytest


@pytest.mark.beats_baseline
def test_beats_baseline(claim, evidence, depth, protein, pair_set):
    """Ridge regression reads the gap better from this depth than from the RNA's principal components."""
    claim(evidence.compare("linear", "linear_on_pca", depth, protein, pair_set).is_better())
