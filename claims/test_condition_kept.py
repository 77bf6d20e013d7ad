import pytest


@pytest.mark.condition_kept
@pytest.mark.only_if(function=lambda evidence: evidence.study.data.condition)
def test_condition_kept(claim, evidence, label):
    """The embedding keeps this label's response to the condition."""
    claim(evidence.keeps_response(label))
