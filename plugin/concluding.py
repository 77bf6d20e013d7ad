"""The steps that end one study's run: its diagnosis, the gate, and its files."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse

from filelock import FileLock

from ..evidence.tables import add_tables
from ..judge.findings import Findings, Key, RecordedFigure, in_study_order, read_findings
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.results import Results
from ..pages.formats.notices import replace_page
from ..pages.formats.writing import write_file
from ..study.errors import StudyError
from .cases import GatedStudy
from .gate import Gate


def gate_claims(
    case: GatedStudy, claims: ClaimsRun, missing: list[Key], skipped_files: list[str]
) -> None:
    """Holds each finding against the accepted one."""
    evaluated = {finding.key for finding in claims.findings}
    of_run = case.gate.check_run(evaluated, missing, skipped_files, claims.is_full)
    claims.changes = [*of_run, *filter(None, map(case.gate.check_claim, claims.findings))]
    claims.was_compared = case.gate.accepted is not None


def answer(case: GatedStudy, of_claims: Results, has_all_tables: bool) -> Results:
    """Joins the diagnosis to what the claims found."""
    results = replace(case.answer(), measurements=of_claims.measurements, claims=of_claims.claims)
    if case.evidence:
        add_tables(results, case.evidence, has_all_tables)
    return results


def gate_model(case: GatedStudy, results: Results, claims: ClaimsRun) -> None:
    """Holds the model's figures against the accepted ones. That comes first among the changes."""
    outcome, changes = case.gate.check_model(
        results.final, claims.findings, claims.is_full, results.unjudged
    )
    claims.changes[:0] = changes
    if outcome:
        claims.model_is, claims.model_changes = outcome.verdict, outcome.changes


def write_report(case: GatedStudy, results: Results, claims: ClaimsRun) -> None:
    """accepted.json comes last, so that it changes only if all else went well."""
    was_sound = not claims.broke
    with noting_errors(claims):
        results.write(case.folder)
        if claims.was_accepted:
            accept(results, claims, case)
    if was_sound and claims.broke:
        replace_page(case.folder, "report", claims.broke[0])


@contextmanager
def noting_errors(claims: ClaimsRun) -> Iterator[None]:
    """An error that left pytest's last hook would exit 1, which says that a finding changed."""
    try:
        yield
    except Exception as error:
        claims.broke.append(str(error) if isinstance(error, StudyError) else traceback.format_exc())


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
