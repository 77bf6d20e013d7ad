"""The regression gate: what changed against accepted.json, and whether that fails the run."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..probes.verdicts import OPPOSITE, Verdict
from .findings import Finding, Findings, Key, RecordedEstimate

TOLERANCE = 0.01  # between two intervals; another CPU moves a figure by less


class Change(NamedTuple):
    subject: str
    what: str
    fails: bool
    old: str = ""
    new: str = ""
    is_of_basis: bool = False

    def __str__(self) -> str:
        sides = [f"\n  {side}: {text}" for side, text in (("accepted", self.old), ("now", self.new)) if text]
        return f"{self.subject} {self.what}{''.join(sides)}"


@dataclass
class Gate:
    accepted: Findings | None
    question: dict[str, Any]
    check: bool
    strict: bool

    def __post_init__(self) -> None:
        self.old = self.accepted.by_key() if self.accepted else {}
        asked = self.accepted.question if self.accepted else self.question
        self.other_question = [
            Change("The question", f"changed: other {name}", True, json.dumps(asked.get(name)), json.dumps(now))
            for name, now in self.question.items()
            if asked.get(name) != now
        ]

    def of_claim(self, new: Finding) -> Change | None:
        old = self.old.get(new.key)
        if new.was_skipped and (self.accepted or self.is_demanding):
            return Change(str(new.key), "was skipped", True, str(old or ""))
        if not self.accepted or self.other_question:
            return None
        what, fails = self._difference(old, new) if old else ("is not accepted yet", self.check)
        if old and (changed := _changed_basis(old, new)):
            # Where the finding stands, this is only listed. Where it does not, the model is not known to be why.
            what = f"was accepted before a change of its {' and '.join(changed)}, so accept it again"
            return Change(str(new.key), what, fails or self.strict, str(old), str(new), is_of_basis=True)
        return Change(str(new.key), what, fails, str(old or ""), str(new)) if what else None

    def _difference(self, old: Finding, new: Finding) -> tuple[str, bool]:
        if new.verdict == Verdict.NOT_EVALUABLE != old.verdict:
            return "became not evaluable", True
        if new.verdict == OPPOSITE.get(old.verdict):
            return "reversed", True
        before = {figure.name: figure for figure in old.conditions}
        if moved := [now.name for now in new.conditions if now.name in before and _disjoint(now, before[now.name])]:
            return f"moved: the intervals of {', '.join(moved)} are disjoint", True
        if new.verdict != old.verdict:
            return f"drifted from {old.verdict} to {new.verdict}", self.strict
        if before.keys() != {figure.name for figure in new.conditions}:
            return "rests on other conditions", self.strict
        return "", False

    def of_run(self, evaluated: Collection[Key], missing: Collection[Key], skipped_files: list[str]) -> list[Change]:
        """`missing` holds the accepted findings that this run should have evaluated, and did not."""
        if not self.accepted:
            return [Change("Nothing", "is accepted yet. Run with --claims-accept", True)] if self.is_demanding else []
        if skipped_files:
            return [*self.other_question, *(Change(file, "was skipped", True) for file in skipped_files)]
        gone = [Change(str(key), "disappeared", True, str(self.old[key])) for key in missing]
        if self.is_demanding and not evaluated and not gone:
            return [Change("No claim", "was evaluated", True)]
        return self.other_question or gone

    @property
    def is_demanding(self) -> bool:
        return self.check or self.strict


def _changed_basis(old: Finding, new: Finding) -> list[str]:
    return [name for name in ("rule", "pairs", "scale") if old.basis.get(name) != new.basis.get(name)]


def _disjoint(one: RecordedEstimate, other: RecordedEstimate) -> bool:
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return False
    return max(one.low, other.low) - min(one.high, other.high) > TOLERANCE
