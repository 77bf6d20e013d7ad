import pytest

from cellclaims.claims.rules import has_pairs


def calibrated(evidence, *member):
    # A quotient below 1 may only mean that the gaps of random pairs are inflated.
    return published(evidence, *member) & evidence.gap_ratio("linear", *member).below(1)


def published(evidence, *member):
    return evidence.specificity("linear", *member).below(1)


RULES = {"calibrated": calibrated, "published": published}


@pytest.mark.lookalike_specific
@pytest.mark.only_if(function=has_pairs)
def test_lookalike_specific(claim, evidence, depth, protein, pair_set):
    """Ridge regression shrinks the gaps of look-alike pairs, and more than those of random pairs."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
