import pytest


@pytest.mark.lookalike_specific
def test_lookalike_specific(claim, evidence, depth, protein, pair_set):
    """Ridge regression shrinks the gaps of look-alike pairs more than those of random pairs."""
    claim(evidence.specificity("linear", depth, protein, pair_set).below(1))
