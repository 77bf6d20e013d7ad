import pytest

from cellclaims.claims.rules import has_pairs


def calibrated(evidence, *arguments):
    is_specific = published(evidence, *arguments)
    # A specificity below 1 may only mean that the gaps of random pairs are inflated.
    shrinks_gaps = evidence.gap_ratio("linear", *arguments).below(1)
    return is_specific & shrinks_gaps


def published(evidence, *arguments):
    return evidence.specificity("linear", *arguments).below(1)


RULES = {"calibrated": calibrated, "published": published}


@pytest.mark.lookalike_specific
@pytest.mark.only_if(function=has_pairs)
def test_lookalike_specific(claim, evidence, depth, protein, pair_set):
    """Ridge regression shrinks the gaps of look-alike pairs, and more than those of random
    pairs.
    """
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
