import pytest

from cellclaims.claims.rules import has_pairs, part_loses


@pytest.mark.depth_keeps_gap
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(depth=lambda evidence: evidence.nonlinear_depths[:-1])
def test_depth_keeps_gap(claim, evidence, depth, protein, pair_set):
    """Ridge regression or the MLP reads the gap better from this depth than from z."""
    linears = ("linear", f"linear@{evidence.z}")
    mlps = ("mlp", f"mlp@{evidence.z}")
    linear_gain = evidence.compare(*linears, depth, protein, pair_set, among=[linears, mlps])
    mlp_gain = evidence.compare(*mlps, depth, protein, pair_set, among=[linears, mlps])

    is_better = linear_gain.is_better() | mlp_gain.is_better()
    if evidence.method.name == "calibrated":
        is_better &= part_loses("encoder", evidence, protein, pair_set)
    claim(is_better)
