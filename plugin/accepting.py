"""--claims-accept: the only writer of accepted.json."""

from itertools import filterfalse

from filelock import FileLock

from ..judge.findings import Findings, RecordedFigure, in_study_order, read_findings
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.results import Results
from ..pages.formats.writing import write_file
from ..study.errors import StudyError
from .cases import GatedStudy
from .gate import Gate


def require_acceptable(run: ClaimsRun, gate: Gate, skipped_files: list[str]) -> None:
    if skipped := [
        *skipped_files,
        *(finding.key for finding in run.findings if finding.was_skipped),
    ]:
        raise StudyError(
            f"{skipped[0]} was skipped, and a skipped claim cannot be accepted. Deselect it."
        )
    if not (run.findings or run.is_full):
        raise StudyError("No claim was selected, so there is nothing to accept.")
    if gate.other_question and not run.is_full:
        raise StudyError(
            "The question changed, so a part of the findings cannot join the rest. Accept a full run."
        )


def accept(results: Results, run: ClaimsRun, case: GatedStudy) -> None:
    """A partial run keeps the other findings, as they stand now: another run may have accepted some meanwhile."""
    folder = case.folder
    path, now = folder / "accepted.json", results.record()
    with FileLock(folder / ".accepted.lock", 600):
        before = None if run.is_full else read_findings(path)
        before = before and before.with_proteins_named(case.spellings)
        gate = Gate(before, case.gate.study, cells=now.cells)
        require_acceptable(run, gate, [])
        claims = gate.old | now.by_key()
        diagnoses = {(one.pair_set, one.protein): one for one in (before or now).diagnoses}
        diagnoses |= {
            (one.pair_set, one.protein): one
            for one in now.diagnoses
            if any(finding.is_about(one.pair_set, one.protein) for finding in run.findings)
        }

        def is_asked(score: RecordedFigure) -> bool:
            return gate.asks_about(score.pair_set, score.protein, run.findings, run.is_full)

        scores = [
            *filterfalse(is_asked, before.scores if before else ()),
            *filter(is_asked, now.scores),
        ]
        accepted = Findings(
            study=now.study,
            question=now.question,
            cells=before.cells
            if before
            else now.cells,  # of findings that are kept, they may not be known
            has_seen=now.has_seen,
            is_from_python=case.sketch is not None,
            diagnoses=list(diagnoses.values()),
            scores=sorted(scores, key=lambda score: score.key),
            claims=in_study_order(claims.values(), results.setup),
        )
        write_file(path, accepted.text())
