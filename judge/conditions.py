"""Estimates with intervals, and conditions on them that can be true, false or undecided.

A claim, which is a pytest test of a finding, is written with these. `estimate.above(0.5)` makes a
`Condition`, whose verdict depends on where the estimate's whole interval lies. Conditions are then
joined by Kleene's three-valued logic.
"""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NoReturn


class Verdict(StrEnum):
    """What the data say about a condition."""

    SUPPORTED = "supported"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"  # the interval reaches both sides
    NOT_EVALUABLE = "not_evaluable"  # there is no estimate to judge


OPPOSITE = {Verdict.SUPPORTED: Verdict.REFUTED, Verdict.REFUTED: Verdict.SUPPORTED}


@dataclass(frozen=True, repr=False)
class Condition:
    """A statement's verdict, with the reason for it and the estimates on which it rests.

    Combine conditions with `&`, `|` and `~`, which follow Kleene's logic. A condition that cannot
    be evaluated makes whatever it joins not evaluable too.
    """

    verdict: Verdict
    reason: str
    estimates: tuple["Estimate", ...] = ()
    decided_by: str = ""  # the name of the estimate that decided the verdict; else it is the first

    @property
    def holds(self) -> bool:
        """Whether it is supported. So `not condition.holds` does not say that it is refuted."""
        return self.verdict == Verdict.SUPPORTED

    def __and__(self, other: "Condition") -> "Condition":
        return self._join(other, decisive=Verdict.REFUTED)

    def __or__(self, other: "Condition") -> "Condition":
        return self._join(other, decisive=Verdict.SUPPORTED)

    def __invert__(self) -> "Condition":
        return replace(self, verdict=OPPOSITE.get(self.verdict, self.verdict))

    def provided(self, other: "Condition") -> "Condition":
        """Gives a condition that needs the other to be supported, but is never refuted by it."""
        if other.holds:
            return self & other
        return self & replace(other, verdict=Verdict.INCONCLUSIVE)

    def unless(self, other: "Condition") -> "Condition":
        """Gives a condition that is inconclusive in place of supported, if the other holds."""
        if other.holds:
            return self.provided(~other)
        return self

    def __bool__(self) -> bool:
        # Python's own `and`, `or` and `not` would silently reduce three values to two.
        raise TypeError(
            "A condition has three values: combine with &, | and ~, and pass it to claim(), "
            "or assert its .holds."
        )

    def __repr__(self) -> str:
        intervals = "; ".join(map(repr, self.estimates))
        if not intervals:
            return f"{self.verdict}: {self.reason}"
        # pytest shortens a long text in its middle, so the intervals come first.
        return f"{self.verdict}: {intervals} ({self.reason})"

    def _join(self, other: "Condition", decisive: Verdict) -> "Condition":
        """Joins two conditions by an operator for which one `decisive` side settles the result."""
        precedence = [Verdict.NOT_EVALUABLE, decisive, Verdict.INCONCLUSIVE, OPPOSITE[decisive]]
        verdict = min(self.verdict, other.verdict, key=precedence.index)
        deciding_sides = [side for side in (self, other) if side.verdict == verdict]

        reasons = []
        for side in deciding_sides:
            reasons += side.reason.split("; ")
        reason = "; ".join(dict.fromkeys(reasons))  # each once, in order

        first_side = deciding_sides[0]
        decided_by = first_side.decided_by
        if not decided_by and first_side.estimates:
            decided_by = first_side.estimates[0].name

        by_name = {estimate.name: estimate for estimate in self.estimates + other.estimates}
        return Condition(verdict, reason, tuple(by_name.values()), decided_by)


@dataclass(frozen=True, repr=False)
class Estimate:
    """A named value with its 95% interval, or with the `problem` that keeps it from a verdict."""

    name: str
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    problem: str | None = None
    # It is judged by its value alone, as the "published" method does with order rates.
    by_point: bool = False
    # It comes from the model's diagnosis, and not from a predictor that was fitted on folds.
    is_from_diagnosis: bool = False
    # It was measured on random pairs of cells, and not on pairs that look alike.
    is_on_random_pairs: bool = False

    @property
    def ends(self) -> tuple[float, float]:
        """The lower and upper end by which the estimate is judged."""
        if self.by_point:
            return self.value, self.value
        return self.low, self.high

    def above(self, other: "float | Estimate", refuted_below: float | None = None) -> Condition:
        """Makes the condition that this estimate is above a number, or above another estimate.

        It is supported if the whole interval is above the other, and else refuted if it is wholly
        below. With `refuted_below`, it is refuted as soon as the interval is below that number, as
        in a test of equivalence.

        Two estimates are told apart only if their intervals do not overlap, which asks more than a
        paired test does.
        """
        if isinstance(other, Estimate):
            bound = other
            estimates = (self, other)
        else:
            bound = Estimate(name=f"{other:g}", value=other, low=other, high=other)
            estimates = (self,)

        problem = self._find_problem() or bound._find_problem()
        if problem:
            return Condition(Verdict.NOT_EVALUABLE, problem, estimates)

        verdict, reason = self._judge_above(bound, refuted_below)
        return Condition(verdict, reason, estimates)

    def below(self, other: "float | Estimate") -> Condition:
        """Makes the condition that this estimate is below a number, or below another estimate."""
        return ~self.above(other)

    def _judge_above(self, bound: "Estimate", refuted_below: float | None) -> tuple[Verdict, str]:
        low, high = self.ends
        bound_low, bound_high = bound.ends
        if low > bound_high:
            return Verdict.SUPPORTED, f"{self.name} is above {bound.name}"

        if refuted_below is None:
            if high < bound_low:
                return Verdict.REFUTED, f"{self.name} is below {bound.name}"
            return Verdict.INCONCLUSIVE, f"{self.name} may be either side of {bound.name}"

        if high < refuted_below:
            return Verdict.REFUTED, f"{self.name} is below {refuted_below:g}"
        reason = f"{self.name} is not shown to be above {bound.name}, nor below {refuted_below:g}"
        return Verdict.INCONCLUSIVE, reason

    def _find_problem(self) -> str | None:
        """Says why this estimate can give no verdict, if it cannot."""
        if self.problem:
            return self.problem
        if not all(math.isfinite(number) for number in (self.value, *self.ends)):
            return f"{self.name} is undefined on these cells"
        return None

    def __gt__(self, other: object) -> NoReturn:
        raise TypeError(
            "An estimate has an interval: write estimate.above(x).holds, or compare estimate.value."
        )

    __lt__ = __ge__ = __le__ = __gt__

    def __repr__(self) -> str:
        if self.problem:
            return f"{self.name} is not given: {self.problem}"
        return f"{self.name} {self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"
