"""A budget's shares as the estimates that claims take."""

from typing import get_args

from ..probes.verdicts import Estimate
from ..results.budget import Budget, Part
from ..study.errors import StudyError, listed

LACKING = {
    "head": "the study gives no predictions of the model's own head",
    "encoder": "the data has no RNA, so there is nothing before the first depth",
    "noise": "the antibodies are not counts",
}


def estimate_of(budget: Budget, part: str, depth: str | None, is_so_far: bool = False) -> Estimate:
    """With a `depth`: the encoder's step that ends there or, if `is_so_far`, all its steps until there."""
    if part not in get_args(Part) or (depth and part != "encoder"):
        raise StudyError(f"A share is one of {listed(get_args(Part))}, and only the encoder's has depths.")
    name = f"share({part} {'by' if is_so_far else 'at'} {depth})" if depth else f"share({part})"
    for share in budget.so_far if depth and is_so_far else budget.shares:
        if (share.part, share.depth) == (part, depth or ""):
            return Estimate(name, share.value, share.low, share.high)
    return Estimate(name, problem=budget.problem or LACKING[part])
