"""Verdicts and intervals in the terminal."""

import shutil
from pathlib import Path

import pytest

from ..judge.conditions import Verdict
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.first_screen import first_screen
from ..pages.diagnosis.full_page import describe_controls
from ..pages.diagnosis.results import Results
from ..pages.formats.text import plain_text
from ..study.loading import relative_path

LETTERS = dict(zip(Verdict, "+-?n", strict=True))
LEGEND = "(+ supported, - refuted, ? inconclusive, n not evaluable)"


def status(verdict: str) -> tuple[str, str, tuple[str, dict[str, bool]]]:
    """A refuted claim is a result, so it counts as passed."""
    return "passed", LETTERS[Verdict(verdict)], (verdict.upper(), {"cyan": True})


def summarise(
    terminal: pytest.TerminalReporter, results: Results, run: ClaimsRun, folder: Path
) -> None:
    write = terminal.write_line
    terminal.write_sep(
        "=", f"cellclaims: {results.setup.name}{'' if run.is_full else ' (partial run)'}"
    )
    write(plain_text(first_screen(results), max(shutil.get_terminal_size((120, 0)).columns, 60)))
    write("")
    if terminal.verbosity > 0:
        _list_claims(terminal, results, run)
    write(run.tally() + ("" if terminal.verbosity > 0 else f" -v lists them. {LEGEND}"))
    if run.has_stand_in:
        write(
            "Claims that name the head speak of a stand-in head that cellclaims trained, not of the model's own."
        )
    _conclude(terminal, run)
    write(f"Report: {relative_path(folder / 'report.html')}")


def _list_claims(terminal: pytest.TerminalReporter, results: Results, run: ClaimsRun) -> None:
    for finding in run.findings:
        terminal.write_line(f"{finding.key} {finding}")
    for line in describe_controls(results.setup, run):
        terminal.write_line(line)


def _conclude(terminal: pytest.TerminalReporter, run: ClaimsRun) -> None:
    for line in run.notes:
        terminal.write_line(line, yellow=True)
    for message in run.broke:
        terminal.write_line(f"ERROR: {message}", red=True)
    terminal.write_line(run.status(), bold=True)
