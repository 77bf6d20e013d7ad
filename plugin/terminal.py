"""What the plugin prints: a letter for each verdict, and a summary of each study at the end."""

import shutil
from pathlib import Path

import pytest

from ..judge.conditions import Verdict
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.first_screen import show_first_screen
from ..pages.diagnosis.full_page import describe_controls
from ..pages.diagnosis.results import Results
from ..pages.formats.text import render_plain_text
from ..study.loading import format_relative_path

# These take the place of pytest's dot for a test that passed.
LETTERS = {
    Verdict.SUPPORTED: "+",
    Verdict.REFUTED: "-",
    Verdict.INCONCLUSIVE: "?",
    Verdict.NOT_EVALUABLE: "n",
}
LEGEND = "(+ supported, - refuted, ? inconclusive, n not evaluable)"

DEFAULT_WIDTH = 120  # in columns, where the output is no terminal
MIN_WIDTH = 60


def make_test_status(verdict: str) -> tuple[str, str, tuple[str, dict[str, bool]]]:
    """Gives a verdict's category, letter and styled word, for `pytest_report_teststatus`.

    A refuted claim is a result like any other, so every verdict counts as passed.
    """
    styled_word = verdict.upper(), {"cyan": True}
    return "passed", LETTERS[Verdict(verdict)], styled_word


def write_summary(
    terminal: pytest.TerminalReporter, results: Results, run: ClaimsRun, folder: Path
) -> None:
    """Writes a study's diagnosis, its verdicts, the gate's result and the path of its report."""
    remark = "" if run.is_full else " (partial run)"
    terminal.write_sep("=", f"cellclaims: {results.setup.name}{remark}")

    terminal_size = shutil.get_terminal_size(fallback=(DEFAULT_WIDTH, 0))
    width = max(terminal_size.columns, MIN_WIDTH)
    terminal.write_line(render_plain_text(show_first_screen(results), width))
    terminal.write_line("")

    _write_verdicts(terminal, results, run)
    _write_gate_result(terminal, run)
    terminal.write_line(f"Report: {format_relative_path(folder / 'report.html')}")


def _write_verdicts(terminal: pytest.TerminalReporter, results: Results, run: ClaimsRun) -> None:
    if terminal.verbosity > 0:
        for finding in run.findings:
            terminal.write_line(f"{finding.key} {finding}")
        for line in describe_controls(results.setup, run):
            terminal.write_line(line)
        terminal.write_line(run.describe_tally())
    else:
        terminal.write_line(f"{run.describe_tally()} -v lists them. {LEGEND}")

    if run.has_stand_in:
        terminal.write_line(
            "Claims that name the head speak of a stand-in head that cellclaims trained, "
            "not of the model's own."
        )


def _write_gate_result(terminal: pytest.TerminalReporter, run: ClaimsRun) -> None:
    for line in run.notes:
        terminal.write_line(line, yellow=True)
    for error in run.errors:
        terminal.write_line(f"ERROR: {error}", red=True)
    terminal.write_line(run.describe_status(), bold=True)
