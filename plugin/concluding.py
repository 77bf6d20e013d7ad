"""The steps that end one study's run: its diagnosis, the gate, its report and its accepted.json.

The controller calls them after the last test. They record their results in the `ClaimsRun`.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from filelock import FileLock

from ..evidence.tables import add_tables
from ..judge.findings import (
    Diagnosis,
    Findings,
    Key,
    RecordedFigure,
    read_findings,
    sort_in_study_order,
)
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.results import Results
from ..pages.formats.notices import replace_page
from ..pages.formats.writing import write_file
from ..study.errors import StudyError
from .gate import Gate, is_figure_selected
from .gated_study import GatedStudy

LOCK_TIMEOUT_SECONDS = 600


def gate_claims(
    study: GatedStudy, claims: ClaimsRun, missing: list[Key], skipped_files: list[str]
) -> None:
    """Compares the run's findings with the accepted ones.

    `missing` has the accepted findings that this run should have evaluated, and did not.
    """
    gate = study.gate
    evaluated = {finding.key for finding in claims.findings}
    run_changes = gate.check_run(evaluated, missing, skipped_files, claims.is_full)

    claim_changes = []
    for finding in claims.findings:
        change = gate.check_claim(finding)
        if change:
            claim_changes.append(change)

    claims.changes = run_changes + claim_changes
    claims.was_compared = gate.accepted is not None


def gate_model(study: GatedStudy, results: Results, claims: ClaimsRun) -> None:
    """Compares the model's figures with the accepted ones. Those changes are listed first."""
    outcome, changes = study.gate.check_model(
        results.final, claims.findings, claims.is_full, results.unjudged
    )
    claims.changes = changes + claims.changes
    if outcome:
        claims.model_verdict = outcome.verdict
        claims.model_changes = outcome.changes


def add_diagnosis(study: GatedStudy, claim_results: Results, has_all_tables: bool) -> Results:
    """Joins the model's diagnosis and the read-outs' tables to what the claims found."""
    results = replace(
        study.diagnose(), measurements=claim_results.measurements, claims=claim_results.claims
    )
    if study.evidence:
        add_tables(results, study.evidence, has_all_tables)
    return results


def write_report(study: GatedStudy, results: Results, claims: ClaimsRun) -> None:
    """Writes the report and then any accepted.json, which so changes only if all else went well."""
    was_already_broken = bool(claims.errors)
    with record_errors(claims):
        results.write(study.folder)
        if claims.was_accepted:
            _write_accepted(study, results, claims)

    # Any page that was written does not know of an error that came while writing.
    if claims.errors and not was_already_broken:
        replace_page(study.folder, "report", claims.errors[0])


@contextmanager
def record_errors(claims: ClaimsRun) -> Iterator[None]:
    """Catches any error of the block, and records that it broke the run.

    An error that escaped from pytest's last hook would give exit code 1, which means that a finding
    changed.
    """
    try:
        yield
    except StudyError as error:
        claims.errors.append(str(error))
    except Exception:
        claims.errors.append(traceback.format_exc())


def require_acceptable(claims: ClaimsRun, gate: Gate, skipped_files: list[str]) -> None:
    """Refuses to accept skipped claims, an empty selection, or part of a changed question."""
    skipped_claims = [finding.key for finding in claims.findings if finding.was_skipped]
    skipped = [*skipped_files, *skipped_claims]
    if skipped:
        raise StudyError(
            f"{skipped[0]} was skipped, and a skipped claim cannot be accepted. Deselect it."
        )
    if not claims.findings and not claims.is_full:
        raise StudyError("No claim was selected, so there is nothing to accept.")
    if gate.question_changes and not claims.is_full:
        raise StudyError(
            "The question changed, so the selected claims cannot be accepted beside the earlier "
            "ones. Accept a full run."
        )


def _write_accepted(study: GatedStudy, results: Results, claims: ClaimsRun) -> None:
    """Writes accepted.json. A full run replaces it, and a partial run updates its own findings.

    The file is read again under a lock, as another run may have accepted other findings since this
    one began.
    """
    path = study.folder / "accepted.json"
    current = results.record()

    with FileLock(study.folder / ".accepted.lock", timeout=LOCK_TIMEOUT_SECONDS):
        previous = None if claims.is_full else read_findings(path)
        if previous:
            previous = previous.with_proteins_named(study.current_protein_names)

        gate = Gate(previous, study.gate.study, cell_digests=current.cells)
        require_acceptable(claims, gate, skipped_files=[])
        findings = gate.accepted_findings | current.index_by_key()

        # If an old file does not record its cells, those of the kept findings must stay unknown.
        cells = previous.cells if previous else current.cells

        accepted = Findings(
            study=current.study,
            question=current.question,
            cells=cells,
            has_seen=current.has_seen,
            is_from_python=study.fingerprint is not None,
            diagnoses=_merge_diagnoses(previous, current, claims),
            scores=_merge_figures(previous, current, claims),
            claims=sort_in_study_order(findings.values(), results.setup),
        )
        write_file(path, accepted.to_json())


def _merge_diagnoses(
    previous: Findings | None, current: Findings, claims: ClaimsRun
) -> list[Diagnosis]:
    """Keeps the previous diagnoses, except for the proteins that the run's claims are about."""
    if not previous:
        previous = current
    merged = {(entry.pair_set, entry.protein): entry for entry in previous.diagnoses}

    for entry in current.diagnoses:
        if any(finding.is_about(entry.pair_set, entry.protein) for finding in claims.findings):
            merged[entry.pair_set, entry.protein] = entry
    return list(merged.values())


def _merge_figures(
    previous: Findings | None, current: Findings, claims: ClaimsRun
) -> list[RecordedFigure]:
    """Takes the figures that the run selects from the current model, and keeps the others."""

    def is_selected(figure: RecordedFigure) -> bool:
        return is_figure_selected(figure.key, claims.findings, claims.is_full)

    previous_figures = previous.scores if previous else []
    kept = [figure for figure in previous_figures if not is_selected(figure)]
    renewed = [figure for figure in current.scores if is_selected(figure)]
    return sorted(kept + renewed, key=lambda figure: figure.key)
