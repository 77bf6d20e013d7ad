import pytest


@pytest.mark.condition_kept
@pytest.mark.only_if(function=lambda evidence: evidence.study.data.condition)
@pytest.mark.over(label=lambda evidence: evidence.responses)
def test_condition_kept(claim, evidence, label):
    """The embedding keeps this label's response to the condition or, in a screen, this
    perturbation's.
    """
    claim(evidence.keeps_response(label))
