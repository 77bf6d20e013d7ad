import pytest

from cellclaims.claims.rules import labels_with, transfers_labels
from cellclaims.measure.neighbours.transfer import FEWEST_CELLS


@pytest.mark.label_transfer_by_label
@pytest.mark.only_if(function=transfers_labels)
@pytest.mark.over(label=labels_with(FEWEST_CELLS))
def test_label_transfer_by_label(claim, evidence, label):
    """This label is transferred from other batches as well as in the RNA's principal components."""
    gain = evidence.gain("label_transfer", over="pca", label=label)
    claim(gain.above(-evidence.thresholds.little_loss))
