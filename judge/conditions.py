"""Estimates, and conditions on them that can be true, false or undecided."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NoReturn


class Verdict(StrEnum):
    SUPPORTED = "supported"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"
    NOT_EVALUABLE = "not_evaluable"


OPPOSITE = {Verdict.SUPPORTED: Verdict.REFUTED, Verdict.REFUTED: Verdict.SUPPORTED}


@dataclass(frozen=True, repr=False)
class Condition:
    """Combine with `&`, `|` and `~` (Kleene's logic). One that cannot be evaluated spoils whatever it joins."""

    verdict: Verdict
    reason: str
    estimates: tuple["Estimate", ...] = ()
    decided_by: str = ""  # the name of one that decided the verdict, if that is not the first

    @property
    def holds(self) -> bool:
        """True only if it is supported. So `not condition.holds` does not say that it is refuted."""
        return self.verdict == Verdict.SUPPORTED

    def __and__(self, other: "Condition") -> "Condition":
        return self._join(other, Verdict.REFUTED)

    def __or__(self, other: "Condition") -> "Condition":
        return self._join(other, Verdict.SUPPORTED)

    def __invert__(self) -> "Condition":
        return replace(self, verdict=OPPOSITE.get(self.verdict, self.verdict))

    def provided(self, other: "Condition") -> "Condition":
        """Is supported only if the other is too, but is never refuted by it."""
        return self & (other if other.holds else replace(other, verdict=Verdict.INCONCLUSIVE))

    def unless(self, other: "Condition") -> "Condition":
        """Is left open where it would be supported, if the other is supported."""
        return self.provided(~other) if other.holds else self

    def __bool__(self) -> bool:
        raise TypeError(
            "A condition has three values: combine with &, | and ~, and pass it to claim(), or assert its .holds."
        )

    def __repr__(self) -> str:
        # pytest shortens a long text in its middle, so the intervals come first.
        intervals = "; ".join(map(repr, self.estimates))
        return (
            f"{self.verdict}: {intervals} ({self.reason})"
            if intervals
            else f"{self.verdict}: {self.reason}"
        )

    def _join(self, other: "Condition", decisive: Verdict) -> "Condition":
        precedence = [Verdict.NOT_EVALUABLE, decisive, Verdict.INCONCLUSIVE, OPPOSITE[decisive]]
        verdict = min(self.verdict, other.verdict, key=precedence.index)
        deciding = [condition for condition in (self, other) if condition.verdict == verdict]
        reasons = [reason for condition in deciding for reason in condition.reason.split("; ")]
        estimates = {estimate.name: estimate for estimate in self.estimates + other.estimates}
        decided_by = deciding[0].decided_by or next(
            (estimate.name for estimate in deciding[0].estimates), ""
        )
        return Condition(
            verdict, "; ".join(dict.fromkeys(reasons)), tuple(estimates.values()), decided_by
        )


@dataclass(frozen=True, repr=False)
class Estimate:
    """A named value with its 95% interval, or with the `problem` that keeps it from giving a verdict."""

    name: str
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    problem: str | None = None
    by_point: bool = False  # `published` reads order rates by their value alone
    is_of_budget: bool = False  # and not of the read-outs on folds
    is_on_random_pairs: bool = False

    def above(self, other: "float | Estimate", refuted_below: float | None = None) -> Condition:
        """Is supported if the whole interval is above the other, and else refuted if it is wholly below.

        `refuted_below` sets a higher bar for that, as in a test of equivalence. Two estimates are told apart only if
        their intervals are, which asks more than a paired test does.
        """
        if isinstance(other, Estimate):
            bound, estimates = other, (self, other)
        else:
            bound, estimates = Estimate(f"{other:g}", other, other, other), (self,)
        if obstacle := self._find_obstacle() or bound._find_obstacle():
            return Condition(Verdict.NOT_EVALUABLE, obstacle, estimates)

        low, high = self.ends
        if low > bound.ends[1]:
            return Condition(Verdict.SUPPORTED, f"{self.name} is above {bound.name}", estimates)
        if refuted_below is None:
            if high < bound.ends[0]:
                return Condition(Verdict.REFUTED, f"{self.name} is below {bound.name}", estimates)
            return Condition(
                Verdict.INCONCLUSIVE, f"{self.name} may be either side of {bound.name}", estimates
            )
        if high < refuted_below:
            return Condition(Verdict.REFUTED, f"{self.name} is below {refuted_below:g}", estimates)
        reason = f"{self.name} is not shown to be above {bound.name}, nor below {refuted_below:g}"
        return Condition(Verdict.INCONCLUSIVE, reason, estimates)

    def below(self, other: "float | Estimate") -> Condition:
        return ~self.above(other)

    def _find_obstacle(self) -> str | None:
        if not self.problem and not all(map(math.isfinite, (self.value, *self.ends))):
            return f"{self.name} is undefined on these cells"
        return self.problem

    @property
    def ends(self) -> tuple[float, float]:
        return (self.value, self.value) if self.by_point else (self.low, self.high)

    def __gt__(self, other: object) -> NoReturn:
        raise TypeError(
            "An estimate has an interval: write estimate.above(x).holds, or compare estimate.value."
        )

    __lt__ = __ge__ = __le__ = __gt__

    def __repr__(self) -> str:
        if self.problem:
            return f"{self.name} is not given: {self.problem}"
        return f"{self.name} {self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"
