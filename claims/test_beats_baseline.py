import pytest

from cellclaims.claims.rules import has_pairs


def explain_missing_rna(evidence):
    if evidence.loaded.cells.has_rna or evidence.method.name == "published":
        return None
    return "the data has no RNA matrix"


@pytest.mark.beats_baseline
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.needs(function=explain_missing_rna)
def test_beats_baseline(claim, evidence, depth, protein, pair_set):
    """Ridge regression reads the gap better from this depth than from the RNA's principal
    components.
    """
    claim(evidence.compare("linear", "linear_on_pca", depth, protein, pair_set).is_better())
