"""The regression gate: what changed against accepted.json, and whether that fails the run."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..probes.verdicts import OPPOSITE, Verdict
from ..study.schema import Study, differences
from .comparison import Standing, standings_of
from .findings import Finding, Findings, Key, RecordedEstimate
from .rules import was_retired
from .scores import NamedScore
from .sentences import display_names, percent, points

TOLERANCE = 0.01  # between two intervals; another CPU moves a figure by less
Kind = Literal["run", "worse", "better", "reversed", "rule", "other"]


class Change(NamedTuple):
    """`key` is that of its claim, if it has one."""

    subject: str
    what: str
    fails: bool
    old: str = ""
    new: str = ""
    kind: Kind = "other"
    key: Key | None = None

    def __str__(self) -> str:
        sides = [f" {side}: {text}." for side, text in (("Accepted", self.old), ("Now", self.new)) if text]
        return f"{self.subject} {self.what}.{''.join(sides)}"


@dataclass
class Gate:
    accepted: Findings | None
    study: Study
    check: bool = False
    strict: bool = False

    def __post_init__(self) -> None:
        self.old, question = self.accepted.by_key() if self.accepted else {}, self.study.question()
        asked = self.accepted.question if self.accepted else question
        self.other_question = [
            Change(
                "The question",
                f"changed: other {name}",
                True,
                json.dumps(asked.get(name)),
                json.dumps(question[name]),
                "run",
            )
            for name in differences(asked, question)
        ]
        self.is_demanding = self.check or self.strict
        self.fails_on_change = self.strict or self.study.gate == "changed"

    def of_claim(self, new: Finding) -> Change | None:
        old = self.old.get(new.key)

        def change(what: str, fails: bool, kind: Kind = "other") -> Change:
            return Change(str(new.key), what, fails, str(old or ""), str(new), kind, new.key)

        if new.was_skipped and (self.accepted or self.is_demanding):
            return change("was skipped", self.fails_on_change or self.check)
        if not self.accepted or self.other_question:
            return None
        if not old:
            return change("is not accepted yet", self.check and bool(new.conditions))
        what = _difference(old, new)
        fails = self.strict or (what == "reversed" and self.fails_on_change)
        if changed := [name for name in ("rule", "pairs", "scale") if old.basis.get(name) != new.basis.get(name)]:
            # Where the finding stands, this is only listed. Where it does not, the model is not known to be why.
            return change(
                f"was accepted before a change of its {' and '.join(changed)}, so accept it again", fails, "rule"
            )
        return change(what, fails, "reversed" if what == "reversed" else "other") if what else None

    def of_run(self, evaluated: Collection[Key], missing: Collection[Key], skipped_files: list[str]) -> list[Change]:
        """`missing` holds the accepted findings that this run should have evaluated, and did not."""
        if not self.accepted:
            return [Change("Nothing", "is accepted yet. Run with --claims-accept", True)] if self.is_demanding else []
        if skipped_files:
            skipped = (Change(file, "was skipped", self.fails_on_change or self.check) for file in skipped_files)
            return [*self.other_question, *skipped]
        gone = list(map(self._gone, missing))
        if self.is_demanding and not evaluated and not any(change.fails for change in gone):
            return [Change("No claim", "was evaluated", True)]
        return self.other_question or gone

    def of_model(self, scores: list[NamedScore], findings: list[Finding], is_full: bool) -> list[Change]:
        """Whether the model is worse than the accepted one, in the figures that this run asks about."""
        if not self.accepted or self.other_question:
            return []
        asked = [
            key
            for key in dict.fromkeys(one.key for one in (*self.accepted.scores, *scores))
            if self.asks_about(key[0], key[1], findings, is_full)
        ]
        before, after = ({score.key for score in of} for of in (self.accepted.scores, scores))
        changes = [
            self._of_standing(standing)
            for standing in standings_of(self.accepted.scores, scores, self.study.thresholds)
            if standing[:3] in asked and standing.verdict in ("worse", "better")
        ]
        if lost := [key for key in asked if key not in after]:
            changes.append(
                Change(self._subject(*lost[0]), "was accepted with a figure, and now has none", True, kind="run")
            )
        if new := [key for key in asked if key not in before]:
            what = "has no accepted figure, so the gate cannot tell if it is worse. Run with --claims-accept"
            changes.append(Change(self._subject(*new[0]), what, self.study.gate == "worse", kind="run"))
        return changes

    def asks_about(self, pair_set: str, protein: str, findings: list[Finding], is_full: bool) -> bool:
        """Under "worse" nothing else could fail a run, so there any claim asks for the model's figures."""
        reading = (one for one in findings if one.reads_budget or self.study.gate == "worse")
        return is_full or any(finding.is_about(pair_set, protein) for finding in reading)

    def _gone(self, key: Key) -> Change:
        old = self.old[key]
        if was_retired(old, self.study.method):
            return Change(
                str(key), "was retired by an upgrade, so accept again", self.strict, str(old), "", "rule", key
            )
        fails = self.strict or (self.fails_on_change and old.verdict != Verdict.NOT_EVALUABLE)
        return Change(str(key), "disappeared", fails, str(old), key=key)

    def _subject(self, pair_set: str, protein: str, figure: str) -> str:
        name = display_names(self.study.proteins, self.study.display_names).get(protein, protein)
        of_set = f" (pair set {pair_set})" if len(self.study.pair_sets) > 1 else ""
        return f"{name}: the {figure}{of_set}" if protein else f"The mixing{of_set}"

    def _of_standing(self, of: Standing) -> Change:
        held = {"embedding": "it holds {} of the variation", "head": "it keeps {} of the variation"}.get(
            of.figure, "{} of the neighbours are of the other group"
        )
        least, most = sorted(points(abs(end)) for end in (of.low, of.high))
        what = (
            f"is {of.verdict}: {held.format(percent(of.new))}, against {percent(of.old)} in the accepted model, "
            f"a change of {points(abs(of.change))} points ({least} to {most})"
        )
        key = Key(of.figure, None, None, of.protein or None, of.pair_set)
        return Change(
            self._subject(*of[:3]),
            what,
            of.verdict == "worse",
            kind="worse" if of.verdict == "worse" else "better",
            key=key,
        )


def _difference(old: Finding, new: Finding) -> str:
    before = {figure.name: figure for figure in old.conditions}
    moved = [now.name for now in new.conditions if now.name in before and _disjoint(now, before[now.name])]
    if new.verdict == Verdict.NOT_EVALUABLE != old.verdict:
        return "became not evaluable"
    # A share of 5 points can read "loses" or "little", so between those two only figures that moved are a reversal.
    if new.verdict == OPPOSITE.get(old.verdict) and (moved or not new.reads_budget or old.conditions == new.conditions):
        return "reversed"
    if moved:
        return f"moved: the intervals of {', '.join(moved)} are disjoint"
    if new.verdict != old.verdict:
        return f"drifted from {old.verdict} to {new.verdict}"
    return "" if before.keys() == {figure.name for figure in new.conditions} else "rests on other conditions"


def _disjoint(one: RecordedEstimate, other: RecordedEstimate) -> bool:
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return False
    return max(one.low, other.low) - min(one.high, other.high) > TOLERANCE


def causes(changes: list[Change]) -> Iterator[str]:
    """A line for each cause. A protein that is worse explains the verdicts on it that reversed."""
    explained = {change.key.protein for change in changes if change.key and change.kind == "worse"}
    by_cause: dict[object, list[Change]] = {}
    for change in changes:
        key, cause = change.key, change
        if key and change.kind in ("worse", "better"):
            cause = key.claim, key.protein, change.kind
        elif key and change.kind == "reversed":
            if key.protein in explained:
                continue
            cause = key.protein, change.kind
        elif key:
            cause = change.what.partition(":")[0]
        by_cause.setdefault(cause, []).append(change)
    for first, *others in by_cause.values():
        claims = dict.fromkeys(other.key.claim for other in others if other.key)
        among = "in other pair sets" if first.kind in ("worse", "better") else f"of {', '.join(claims)}"
        more = f" The same goes for {len(others):,} more, {among}." if others else ""
        yield f"{first}{more}"
