import pytest


@pytest.mark.shown_by_label
@pytest.mark.only_if(function=lambda evidence: evidence.is_of_an_atlas)
def test_shown_by_label(claim, evidence, label):
    """Within this label, a cell's neighbours show as much of it as they do in the RNA's principal components."""
    claim(evidence.gain("shown", over="pca", label=label).above(-evidence.thresholds.mixing_margin))
