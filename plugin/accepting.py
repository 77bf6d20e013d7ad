"""--claims-accept: the only writer of accepted.json."""

from pathlib import Path

from ..study.errors import StudyError
from .diagnosis import diagnose
from .findings import Findings, in_study_order
from .gate import Gate
from .outcome import Outcome
from .report.files import write_text


def accept(outcome: Outcome, gate: Gate, folder: Path, skipped_files: list[str]) -> None:
    """A partial run keeps the other findings."""
    evidence = outcome.evidence
    if skipped := [*skipped_files, *(own.key for own in outcome.findings if own.was_skipped)]:
        raise StudyError(f"{skipped[0]} was skipped, and a skipped claim cannot be accepted. Deselect it.")
    if gate.other_question and not outcome.is_full:
        raise StudyError("The question changed, so a part of the findings cannot join the rest. Accept a full run.")
    kept = ({} if outcome.is_full else gate.old) | {finding.key: finding for finding in outcome.findings}
    record = Findings(
        study=evidence.study.name,
        question=gate.question,
        diagnoses=diagnose(kept, evidence),
        claims=in_study_order(kept, evidence),
    )
    write_text(folder / "accepted.json", record.text())
    outcome.was_accepted = True
