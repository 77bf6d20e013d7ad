import pytest

from cellclaims.claims.rules import reports_all_targets
from cellclaims.judge.diagnosis import WELL_MIXED


def has_batches(evidence):
    """Says whether the study names a batch column, or is of an atlas whose cells have one."""
    if evidence.study.data.batch:
        return True
    return reports_all_targets(evidence) and bool(evidence.loaded.cells.columns["batch"])


@pytest.mark.batch_mixing
@pytest.mark.only_if(function=has_batches)
def test_batch_mixing(claim, evidence):
    """Among cells of one label and condition, batches mix at least 70% as well as by chance."""
    claim(evidence.figure("batch_mixing").above(WELL_MIXED))
