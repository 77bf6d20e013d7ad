import pytest

from cellclaims.claims.rules import labels_with, reports_all_targets
from cellclaims.measure.neighbours.shown import FEWEST_CELLS


@pytest.mark.shown_by_label
@pytest.mark.only_if(function=reports_all_targets)
@pytest.mark.over(label=labels_with(FEWEST_CELLS))
def test_shown_by_label(claim, evidence, label):
    """Within this label, a cell's neighbours show as much of it as they do in the RNA's
    principal components.
    """
    gain = evidence.gain("shown", over="pca", label=label)
    claim(gain.above(-evidence.thresholds.mixing_margin))
