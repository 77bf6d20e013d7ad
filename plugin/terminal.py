"""Verdicts and intervals in the terminal."""

import os
import shutil
from pathlib import Path

import pytest

from ..probes.verdicts import Verdict
from ..report.first_screen import next_steps, sentences
from ..report.main_page import against_controls
from ..report.text import plain_text
from ..results.answer import Answer
from ..results.claims import ClaimsRun

LETTERS = dict(zip(Verdict, "+-?n", strict=True))
SHOWN_IN_FULL = 60


def status(verdict: str) -> tuple[str, str, tuple[str, dict[str, bool]]]:
    """A refuted claim is a result, so it counts as passed."""
    return "passed", LETTERS[Verdict(verdict)], (verdict.upper(), {"cyan": True})


def summarise(terminal: pytest.TerminalReporter, results: Answer, run: ClaimsRun, folder: Path) -> None:
    setup, write = results.setup, terminal.write_line
    columns = max(shutil.get_terminal_size((120, 0)).columns, 60)
    terminal.write_sep("=", f"cellclaims: {setup.name}{'' if run.is_full else ' (partial run)'}")
    write(plain_text(sentences(results), columns))
    for caution in results.cautions:
        write(f"Caution: {caution}", yellow=True)
    if advice := next_steps(results):
        write(f"\n{plain_text(advice, columns)}")
    write("")
    counts = run.counts()
    width = max(map(len, counts), default=0)
    for name, cells in {"": list(Verdict), **counts}.items():
        write(f"{name:{width}}" + "".join(f"{cell:>15}" for cell in cells))
    for line in against_controls(setup, run):
        write(line)
    if not setup.given_head:
        write("Claims that name the head speak of a stand-in head that cellclaims trained, not of the model's own.")
    _list_claims(terminal, run)
    for message in dict.fromkeys(run.broke):
        write(f"ERROR: {message}", red=True)
    write(run.status(), bold=True)
    write(f"Report: {os.path.relpath(folder / 'report.md')}")


def _list_claims(terminal: pytest.TerminalReporter, run: ClaimsRun) -> None:
    write = terminal.write_line
    is_short = len(run.findings) <= SHOWN_IN_FULL or terminal.verbosity > 0
    write("" if is_short else "(-v shows every claim)")
    for finding in run.findings if is_short else ():
        write(f"{finding.key} {finding}")
    for change in run.changes:
        if not change.fails and (is_short or not change.is_of_basis):
            write(str(change), yellow=True)
