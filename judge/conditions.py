"""From intervals to verdicts, in three-valued logic."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum


class Verdict(StrEnum):
    SUPPORTED = "supported"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"
    NOT_EVALUABLE = "not_evaluable"


OPPOSITE = {Verdict.SUPPORTED: Verdict.REFUTED, Verdict.REFUTED: Verdict.SUPPORTED}


@dataclass(frozen=True)
class Condition:
    """A verdict with its reason and the estimates behind it. Combine with `&`, `|` and `~`."""

    verdict: Verdict
    reason: str
    estimates: tuple["Estimate", ...] = ()

    def __and__(self, other: "Condition") -> "Condition":
        return self._join(other, Verdict.REFUTED)

    def __or__(self, other: "Condition") -> "Condition":
        return self._join(other, Verdict.SUPPORTED)

    def __invert__(self) -> "Condition":
        return replace(self, verdict=OPPOSITE.get(self.verdict, self.verdict))

    def __bool__(self) -> bool:
        raise TypeError("A condition has three values: combine with &, | and ~, and pass it to claim().")

    def _join(self, other: "Condition", decisive: Verdict) -> "Condition":
        precedence = [Verdict.NOT_EVALUABLE, decisive, Verdict.INCONCLUSIVE, OPPOSITE[decisive]]
        verdict = min(self.verdict, other.verdict, key=precedence.index)
        reasons = [part for one in (self, other) if one.verdict == verdict for part in one.reason.split("; ")]
        estimates = {estimate.name: estimate for estimate in self.estimates + other.estimates}
        return Condition(verdict, "; ".join(dict.fromkeys(reasons)), tuple(estimates.values()))


@dataclass(frozen=True)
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

    def above(self, other: "float | Estimate") -> Condition:
        """Two estimates are told apart only if their intervals are, which asks more than a paired test does."""
        bound = other if isinstance(other, Estimate) else Estimate(f"{other:g}", other, other, other)
        estimates = (self, other) if isinstance(other, Estimate) else (self,)
        for estimate in estimates:
            if estimate.problem:
                return Condition(Verdict.NOT_EVALUABLE, estimate.problem, estimates)
            if not all(map(math.isfinite, (estimate.value, *estimate.ends))):
                return Condition(Verdict.NOT_EVALUABLE, f"{estimate.name} is undefined on these pairs", estimates)
        if self.ends[0] > bound.ends[1]:
            return Condition(Verdict.SUPPORTED, f"{self.name} is above {bound.name}", estimates)
        if self.ends[1] < bound.ends[0]:
            return Condition(Verdict.REFUTED, f"{self.name} is below {bound.name}", estimates)
        return Condition(Verdict.INCONCLUSIVE, f"{self.name} may be either side of {bound.name}", estimates)

    @property
    def ends(self) -> tuple[float, float]:
        return (self.value, self.value) if self.by_point else (self.low, self.high)

    def below(self, other: "float | Estimate") -> Condition:
        return ~self.above(other)
