from itertools import product

import pytest

from cellclaims.claims.rules import has_pairs
from cellclaims.evidence.readouts.tokens import BEYOND_THE_MEAN, TOKEN_PROBES

# Each probe of a summary of the tokens, and the same probe of their plain mean.
RIVALS = {
    f"{probe}_on_{summary}": f"{probe}_on_gene_mean"
    for probe, summary in product(TOKEN_PROBES, BEYOND_THE_MEAN)
}


@pytest.mark.tokens_beat_mean
@pytest.mark.only_if(function=has_pairs)
@pytest.mark.over(
    variant=list(RIVALS),
    depth=lambda evidence: evidence.token_depths,
    pair_set=lambda evidence: evidence.token_pair_sets,
)
def test_tokens_beat_mean(claim, evidence, variant, depth, protein, pair_set):
    """A probe reads the gap better from the tokens' states than from their plain mean."""
    family = list(RIVALS.items())
    gain = evidence.compare(variant, RIVALS[variant], depth, protein, pair_set, among=family)
    claim(gain.is_better())
