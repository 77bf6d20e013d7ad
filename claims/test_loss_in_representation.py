import pytest

from cellclaims.judge.claims import LACKING_PARTS


def calibrated(evidence, depth, protein, pair_set):
    return evidence.loses("encoder", protein, pair_set, by=depth) & evidence.loses("encoder", protein, pair_set)


def published(evidence, depth, protein, pair_set):
    near_chance = evidence.order_rate(depth, pair_set).below(evidence.thresholds.chance)
    return evidence.compare("linear", "head", depth, protein, pair_set).is_not_better() & near_chance


RULES = {"calibrated": calibrated, "published": published}


def depths(evidence):
    return {"calibrated": evidence.nonlinear_depths, "published": evidence.depths}[evidence.method.name]


def lacks(evidence):
    has_encoder = evidence.opened.cells.has_rna or len(evidence.depths) > 1
    return None if has_encoder or evidence.method.name == "published" else LACKING_PARTS["encoder"]


@pytest.mark.loss_in_representation
@pytest.mark.needs(function=lacks)
@pytest.mark.over(depth=depths)
def test_loss_in_representation(claim, evidence, depth, protein, pair_set):
    """By this depth, the encoder has lost a part of what the RNA holds."""
    claim(RULES[evidence.method.name](evidence, depth, protein, pair_set))
