"""What a run of the claims found, and what the gate made of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ...judge.conditions import Verdict
from ...judge.findings import Finding, Key
from ...measure.figures import Figures
from ...study.errors import quote_all
from ..words import count_noun


class Alternative(BaseModel):
    """A claim asked again: without the pairs of one label or donor, or by another method."""

    kind: Literal["label", "donor", "method"]
    name: str
    finding: Finding


Kind = Literal["run", "worse", "better", "undecided", "unchecked", "reversed", "rule", "other"]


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
        sides = [
            f" {side}: {text}."
            for side, text in (("Accepted", self.old), ("Now", self.new))
            if text
        ]
        return f"{self.subject} {self.what}.{''.join(sides)}"


@dataclass
class ClaimsRun:
    """`statements` holds each claim's docstring, and `broke` the errors that kept the run from finishing."""

    findings: list[Finding]
    statements: dict[str, str]
    alternatives: list[Alternative]
    is_full: bool
    broke: list[str]
    has_stand_in: bool  # a verdict speaks of a head that we trained
    changes: list[Change] = field(default_factory=list)
    unmet: list[Finding] = field(default_factory=list)  # claims that must hold, and do not
    model_is: str = ""  # the verdict of `compare` against the accepted model
    model_changes: Figures = field(default_factory=Figures)  # and its paired differences
    own_claims: set[str] = field(default_factory=set)  # the names of those that we do not ship
    not_asked: dict[str, str] = field(
        default_factory=dict
    )  # by claim, why it cannot apply to this study
    was_compared: bool = False
    was_accepted: bool = False

    def counts(self) -> dict[str, list[int]]:
        """For each claim, how many members have each `Verdict`."""
        found = Counter((finding.claim, finding.verdict) for finding in self.findings)
        return {claim: [found[claim, verdict] for verdict in Verdict] for claim, _ in found}

    def tally(self) -> str:
        found = Counter(finding.verdict for finding in self.findings)
        decided = f"{found[Verdict.SUPPORTED]:,} supported, {found[Verdict.REFUTED]:,} refuted"
        lacking = (
            f" ({count:,} of those cannot be evaluated)"
            if (count := found[Verdict.NOT_EVALUABLE])
            else ""
        )
        return f"Claims: {decided}, {found[Verdict.INCONCLUSIVE] + count:,} open{lacking}."

    @property
    def failures(self) -> list[str]:
        return list(describe_causes([change for change in self.changes if change.fails]))

    @property
    def notes(self) -> list[str]:
        """The changes that fail nothing."""
        return list(describe_causes([change for change in self.changes if not change.fails]))

    def tell_not_asked(self) -> list[str]:
        return [
            f"{claim} is not asked, as {reason}."
            for claim, reason in sorted(self.not_asked.items())
        ]

    def status(self) -> str:
        if self.broke:
            return "The run broke, so its findings are incomplete and none was accepted."
        keys = quote_all((one.key for one in self.unmet), 3)
        unmet = f"Claims that must hold are not supported, or have a mistake: {keys}. "
        return (unmet if self.unmet else "") + self._of_the_gate()

    def _of_the_gate(self) -> str:
        if self.was_accepted:
            return f"The model's figures and {count_noun(len(self.findings), 'finding')} were accepted."
        if not self.was_compared:
            return "Nothing was compared: no findings are accepted yet (--claims-accept)."
        count, kinds = len(self.failures), Counter(change.kind for change in self.changes)
        if count:
            status = f"The gate fails, for {count} {'reason' if count == 1 else 'reasons'}."
        elif kinds["unchecked"]:
            status = "The gate finds no fault in what it compared, but it could not check all of the model."
        else:
            status = "The gate passes."
        if self.model_is == "undecided":
            status += " These cells cannot tell whether the model is worse than the accepted one."
        elif self.model_is == "better" and not kinds["unchecked"]:
            status += (
                " The model is better than the accepted one, and worth accepting (--claims-accept)."
            )
        if kinds["rule"]:
            status += f" The rule or pairs of {kinds['rule']:,} findings changed, so these say nothing of the model."
        return status


def describe_causes(changes: list[Change]) -> Iterator[str]:
    """A line for each cause. A protein that is worse explains the verdicts on it that reversed."""
    explained = {change.key.protein for change in changes if change.key and change.kind == "worse"}
    by_cause: dict[object, list[Change]] = {}
    for change in changes:
        key, cause = change.key, change
        if key and change.kind in ("worse", "better"):
            cause = key.claim, key.variant, key.protein, change.kind
        elif key and change.kind == "reversed":
            if key.protein in explained:
                continue
            cause = key.protein, change.kind
        elif key:
            cause = change.what.partition(":")[0]
        by_cause.setdefault(cause, []).append(change)
    for first, *others in by_cause.values():
        claims = dict.fromkeys(other.key.claim for other in others if other.key)
        among = (
            "with other labels left out"
            if first.kind in ("worse", "better")
            else f"of {', '.join(claims)}"
        )
        more = f" The same goes for {len(others):,} more, {among}." if others else ""
        yield f"{first}{more}"
