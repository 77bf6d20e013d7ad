"""All that a run found, for the terminal and the report."""

from collections import Counter
from dataclasses import dataclass, field

from ..evidence.evidence import Evidence
from ..evidence.scores import Row
from ..probes.verdicts import Verdict
from .findings import Diagnosis, Finding
from .gate import Change
from .robustness import Alternative


@dataclass
class Outcome:
    evidence: Evidence
    findings: list[Finding]
    statements: dict[str, str]
    diagnoses: list[Diagnosis]
    rows: list[Row]
    is_full: bool
    broke: list[str]
    changes: list[Change] = field(default_factory=list)
    alternatives: list[Alternative] = field(default_factory=list)
    was_compared: bool = False
    was_accepted: bool = False

    def counts(self) -> dict[str, list[int]]:
        """For each claim, how many members have each `Verdict`."""
        found = Counter((finding.claim, finding.verdict) for finding in self.findings)
        return {claim: [found[claim, verdict] for verdict in Verdict] for claim, _ in found}

    def status(self) -> str:
        failing = sum(change.fails for change in self.changes)
        lesser = len(self.changes) - failing
        if self.broke:
            return "The run broke, so its findings are incomplete and none was accepted."
        if self.was_accepted:
            return f"{len(self.findings):,} findings were accepted."
        if not self.was_compared:
            return "Nothing was compared: no findings are accepted yet (--claims-accept)."
        listed = f" {lesser} lesser {'change is' if lesser == 1 else 'changes are'} listed." * bool(lesser)
        if failing:
            return f"The gate fails: {failing} change{'s' * (failing > 1)} against accepted.json.{listed}"
        return f"The gate passes: no finding is at odds with accepted.json.{listed}"
