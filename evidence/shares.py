"""A budget's shares as the estimates and conditions that claims take."""

from typing import get_args

from ..measure.budget import LOSING, Budget, Part, Share, find_share, joint_reading
from ..probes.verdicts import Condition, Estimate, Verdict
from ..study.errors import ClaimError, listed

LACKING = {
    "head": "the study gives no predictions of the model's own head",
    "encoder": "the data has no RNA, so there is nothing before the first depth",
    "noise": "the antibodies are not counts",
}
READINGS = {
    "loses": (Verdict.SUPPORTED, "the {} is shown to lose"),
    "little": (Verdict.REFUTED, "the {} is shown to lose little"),
    "unsure": (Verdict.INCONCLUSIVE, "the {} may or may not lose"),
}


def estimate_of(budget: Budget, part: str, step: str | None, is_overall: bool) -> Estimate:
    _require_part(part, step)
    name = f"{'overall' if is_overall else 'share'}({part}{f' at {step}' if step else ''})"
    if share := find_share(budget.overall if is_overall else budget.shares, part, step or ""):
        return _estimate(name, share)
    return Estimate(
        name,
        problem=(budget.overall_problem if is_overall else budget.problem) or _lacking(budget, part),
        is_of_budget=True,
    )


def loses(budget: Budget, part: str, by: str | None) -> Condition:
    """As the first screen reads both budgets. `by` a depth before z, it is of the encoder's steps until there."""
    _require_part(part, by)
    name = f"({part} by {by})" if by else f"({part})"
    overall = find_share(budget.overall_so_far if by else budget.overall, part, by or "")
    mixed = find_share(budget.so_far if by else budget.shares, part, by or "")
    if not overall:
        return Estimate(f"overall{name}", problem=budget.overall_problem or LACKING[part], is_of_budget=True).above(0)
    verdict, reason = READINGS[joint_reading([overall, mixed])]
    estimates = [_estimate(f"overall{name}", overall), *([_estimate(f"share{name}", mixed)] if mixed else [])]
    return Condition(verdict, reason.format(part), tuple(estimates))


def no_loss(budget: Budget) -> Condition:
    if not budget.overall:
        return estimate_of(budget, "kept", None, is_overall=True).above(0)
    diagnosis, parts = budget.diagnosis, [part for part in ("head", "encoder") if budget.total(part)]
    verdict = (
        Verdict.SUPPORTED
        if diagnosis == "no_loss"
        else Verdict.REFUTED
        if diagnosis in LOSING
        else Verdict.INCONCLUSIVE
    )
    estimates = [estimate for part in parts for estimate in loses(budget, part, None).estimates]
    return Condition(verdict, f"the diagnosis is {diagnosis}", (estimate_of(budget, "kept", None, True), *estimates))


def _estimate(name: str, share: Share) -> Estimate:
    return Estimate(name, share.value, share.low, share.high, is_of_budget=True)


def _lacking(budget: Budget, part: str) -> str:
    if part == "encoder" and budget.total("encoder"):
        return "the encoder has no such step"
    return "the head's scale is unknown" if part == "head" and budget.total("head") else LACKING[part]


def _require_part(part: str, step: str | None) -> None:
    if part not in get_args(Part) or (step and part != ("head" if step in ("scale", "information") else "encoder")):
        raise ClaimError(
            f"A share is one of {listed(get_args(Part))}. Only the encoder's has a depth as its step, and only the "
            "head's has 'scale' or 'information'."
        )
