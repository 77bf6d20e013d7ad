"""--claims-accept: the only writer of accepted.json."""

from pathlib import Path

from filelock import FileLock

from ..report.writing import write_file
from ..results.answer import Answer
from ..results.claims import ClaimsRun
from ..results.findings import Findings, in_study_order, read_findings
from ..results.gate import Gate
from ..study.errors import StudyError


def require_acceptable(run: ClaimsRun, gate: Gate, skipped_files: list[str]) -> None:
    if skipped := [*skipped_files, *(finding.key for finding in run.findings if finding.was_skipped)]:
        raise StudyError(f"{skipped[0]} was skipped, and a skipped claim cannot be accepted. Deselect it.")
    if gate.other_question and not run.is_full:
        raise StudyError("The question changed, so a part of the findings cannot join the rest. Accept a full run.")


def accept(results: Answer, run: ClaimsRun, folder: Path) -> None:
    """A partial run keeps the other findings, as they stand now: another run may have accepted some meanwhile."""
    setup, path = results.setup, folder / "accepted.json"
    with FileLock(folder / ".accepted.lock", 600):
        before = None if run.is_full else read_findings(path)
        require_acceptable(run, Gate(before, setup.question, check=False, strict=False), [])
        kept = (before.by_key() if before else {}) | {finding.key: finding for finding in run.findings}
        asked = {(finding.protein, finding.pair_set) for finding in run.findings}
        others = {(old.protein, old.pair_set): old for old in (before.diagnoses if before else ())}
        diagnoses = [
            new if (case := (new.protein, new.pair_set)) in asked else others.get(case, new)
            for new in results.diagnoses
        ]
        claims = in_study_order(kept.values(), setup)
        write_file(path, Findings(study=setup.name, question=setup.question, diagnoses=diagnoses, claims=claims).text())
