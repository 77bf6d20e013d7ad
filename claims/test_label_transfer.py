import pytest

from cellclaims.claims.rules import transfers_labels


@pytest.mark.label_transfer
@pytest.mark.only_if(function=transfers_labels)
def test_label_transfer(claim, evidence):
    """Labels are transferred from other batches as well as in the RNA's principal components."""
    gain = evidence.gain("label_transfer", over="pca")
    claim(gain.above(-evidence.thresholds.mixing_margin))
