import pytest

from cellclaims.claims.rules import reports_all_targets


@pytest.mark.shown
@pytest.mark.only_if(function=reports_all_targets)
def test_shown(claim, evidence):
    """A cell's neighbours show as much of it as they do in the RNA's principal components."""
    gain = evidence.gain("shown", over="pca")
    claim(gain.above(-evidence.thresholds.skill_margin))
