import pytest

from cellclaims.claims.rules import has_pairs, part_loses


@pytest.mark.depth_keeps_gap
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(depth=lambda evidence: evidence.nonlinear_depths[:-1])
def test_depth_keeps_gap(claim, evidence, depth, protein, pair_set):
    """Ridge regression or the MLP reads the gap better from this depth than from z."""
    family = [(probe, f"{probe}@{evidence.z}") for probe in ("linear", "mlp")]
    linear, mlp = (
        evidence.compare(*rivals, depth, protein, pair_set, among=family) for rivals in family
    )
    is_better = linear.is_better() | mlp.is_better()
    if evidence.method.name == "calibrated":
        is_better &= part_loses("encoder", evidence, protein, pair_set)
    claim(is_better)
