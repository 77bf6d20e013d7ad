import pytest

from cellclaims.claims.rules import has_pairs, nonlinear_depths

VARIANTS = ["knn_std", "knn_raw"]


@pytest.mark.knn_beats_linear
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(variant=VARIANTS, depth=nonlinear_depths)
def test_knn_beats_linear(claim, evidence, variant, depth, protein, pair_set):
    """The mean of the nearest training cells is a better read-out of the gap than ridge
    regression.
    """
    family = [(knn, "linear") for knn in VARIANTS]
    gain = evidence.compare(variant, "linear", depth, protein, pair_set, among=family)
    claim(gain.is_better())
