"""The steps that end one study's run: its diagnosis, the gate, and its files."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..evidence.tables import add_tables
from ..judge.findings import Key
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.results import Results
from ..pages.formats.notices import replace_page
from ..study.errors import StudyError
from .accepting import accept
from .cases import GatedStudy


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
