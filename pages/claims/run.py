"""What a pytest run of the claims found, and what the gate made of it.

A finding is the verdict of one claim for one set of parameters, with its estimates. The gate
compares the findings and the model's figures with those in accepted.json, and records each
difference as a `Change`. The terminal and the report both take their sentences from here.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import BaseModel

from ...judge.conditions import Verdict
from ...judge.findings import Finding, Key
from ...measure.figures import Figures
from ...study.errors import quote_all
from ..words import count_noun

ChangeKind = Literal[
    "run",  # the question or the cells changed, or an accepted figure is missing
    "worse",  # the model is worse in a figure
    "better",  # the model is better in a figure
    "undecided",  # a figure's interval is too wide to tell
    "unchecked",  # a part of the model was not compared
    "reversed",  # a verdict went from supported to refuted, or back
    "rule",  # a finding rests on another rule or other pairs, and so says nothing of the model
    "other",
]
MAX_UNMET_NAMED = 3  # in the run's status


class Alternative(BaseModel):
    """A claim asked again: without the pairs of one label or donor, or by another method."""

    kind: Literal["label", "donor", "method"]
    name: str  # of that label, donor or method
    finding: Finding


class Change(NamedTuple):
    """One difference from accepted.json. Its subject and description make a sentence."""

    subject: str
    description: str
    fails: bool  # it fails the gate
    old: str = ""  # the accepted finding or value, as text
    new: str = ""
    kind: ChangeKind = "other"
    key: Key | None = None  # of the finding or figure that changed, if there is one

    def __str__(self) -> str:
        text = f"{self.subject} {self.description}."
        if self.old:
            text += f" Accepted: {self.old}."
        if self.new:
            text += f" Now: {self.new}."
        return text


@dataclass
class ClaimsRun:
    """The result of one study's claims in one pytest run."""

    findings: list[Finding]
    statements: dict[str, str]  # by claim, the first paragraph of its docstring
    alternatives: list[Alternative]
    is_full: bool  # every claim was selected, and ran
    errors: list[str]  # the errors that kept the run from finishing
    has_stand_in: bool  # some verdict speaks of a head that cellclaims trained
    unmet: list[Finding] = field(default_factory=list)  # must hold and do not, or have a mistake
    own_claims: set[str] = field(default_factory=set)  # the names of the user's claims
    not_asked: dict[str, str] = field(default_factory=dict)  # by claim, why it cannot apply

    # The gate fills in the rest.
    changes: list[Change] = field(default_factory=list)
    model_verdict: str = ""  # that of `compare`, against the accepted model
    model_changes: Figures = field(default_factory=Figures)  # the paired differences behind it
    was_compared: bool = False  # with an accepted.json
    was_accepted: bool = False

    @property
    def failures(self) -> list[str]:
        """A line for each cause of the changes that fail the gate."""
        return _describe_causes([change for change in self.changes if change.fails])

    @property
    def notes(self) -> list[str]:
        """A line for each cause of the changes that fail nothing."""
        return _describe_causes([change for change in self.changes if not change.fails])

    def count_verdicts(self) -> dict[str, list[int]]:
        """Counts each claim's findings by verdict, in the order of `Verdict`."""
        counts = Counter((finding.claim, finding.verdict) for finding in self.findings)
        by_claim = {}
        for claim, _ in counts:
            by_claim[claim] = [counts[claim, verdict] for verdict in Verdict]
        return by_claim

    def describe_tally(self) -> str:
        """Says in one sentence how many findings are supported, refuted and open."""
        counts = Counter(finding.verdict for finding in self.findings)
        not_evaluable = counts[Verdict.NOT_EVALUABLE]
        open_count = counts[Verdict.INCONCLUSIVE] + not_evaluable

        decided = f"{counts[Verdict.SUPPORTED]:,} supported, {counts[Verdict.REFUTED]:,} refuted"
        remark = f" ({not_evaluable:,} of those cannot be evaluated)" if not_evaluable else ""
        return f"Claims: {decided}, {open_count:,} open{remark}."

    def describe_not_asked(self) -> list[str]:
        """Gives a sentence for each claim that cannot apply to this study."""
        return [
            f"{claim} is not asked, as {reason}."
            for claim, reason in sorted(self.not_asked.items())
        ]

    def describe_status(self) -> str:
        """Says how the run ended: whether it broke, which claims are unmet, and the gate's word."""
        if self.errors:
            return "The run broke, so its findings are incomplete and none was accepted."

        status = self._describe_gate()
        if not self.unmet:
            return status
        keys = quote_all((finding.key for finding in self.unmet), limit=MAX_UNMET_NAMED)
        return f"Claims that must hold are not supported, or have a mistake: {keys}. {status}"

    def _describe_gate(self) -> str:
        if self.was_accepted:
            findings = count_noun(len(self.findings), "finding")
            return (
                f"The model's figures and {findings} were accepted, and written to accepted.json."
            )
        if not self.was_compared:
            return "Nothing was compared: no findings are accepted yet (--claims-accept)."

        failure_count = len(self.failures)
        kind_counts = Counter(change.kind for change in self.changes)
        if failure_count:
            noun = "reason" if failure_count == 1 else "reasons"
            status = f"The gate fails, for {failure_count} {noun}."
        elif kind_counts["unchecked"]:
            status = (
                "The gate finds no fault in what it compared, "
                "but it could not check all of the model."
            )
        else:
            status = "The gate passes."

        if self.model_verdict == "undecided":
            status += (
                " No loss is shown, but there are too few cells or seeds to rule out a small one."
            )
        elif self.model_verdict == "better" and not kind_counts["unchecked"]:
            status += (
                " The model is better than the accepted one, and worth accepting (--claims-accept)."
            )

        if kind_counts["rule"]:
            status += (
                f" The rule or pairs of {kind_counts['rule']:,} findings changed, "
                "so these say nothing of the model."
            )
        return status


def _describe_causes(changes: list[Change]) -> list[str]:
    """Gives one line for each cause, however many findings it changed.

    If the model is worse in a protein, that explains the verdicts on this protein that reversed,
    so those get no line.
    """
    worse_proteins = {
        change.key.protein for change in changes if change.key and change.kind == "worse"
    }

    by_cause: dict[object, list[Change]] = {}
    for change in changes:
        if change.kind == "reversed" and change.key and change.key.protein in worse_proteins:
            continue
        by_cause.setdefault(_identify_cause(change), []).append(change)
    return [_describe_cause(same_cause) for same_cause in by_cause.values()]


def _identify_cause(change: Change) -> object:
    """Gives a value that is equal for the changes that should share a line."""
    key = change.key
    if not key:
        return change
    if change.kind in ("worse", "better"):
        # This is the same figure, label and protein, in whichever pair set.
        return key.claim, key.variant, key.protein, change.kind
    if change.kind == "reversed":
        return key.protein, change.kind

    # The details of a description follow its colon.
    return change.description.partition(":")[0]


def _describe_cause(changes: list[Change]) -> str:
    """Describes the first of the changes that share a cause, and counts the others."""
    first, *others = changes
    if not others:
        return str(first)

    if first.kind in ("worse", "better"):
        which = "with other labels left out"
    else:
        claims = dict.fromkeys(other.key.claim for other in others if other.key)
        which = f"of {', '.join(claims)}"
    return f"{first} The same goes for {len(others):,} more, {which}."
