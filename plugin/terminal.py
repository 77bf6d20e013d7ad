"""Verdicts and intervals in the terminal."""

import os
import shutil
from pathlib import Path

import pytest

from ..pages.claims.run import ClaimsRun
from ..pages.first_screen import next_steps, sentences
from ..pages.formats.text import plain_text
from ..pages.main_page import against_controls
from ..pages.results import Results
from ..probes.verdicts import Verdict

LETTERS = dict(zip(Verdict, "+-?n", strict=True))
SHOWN_IN_FULL = 60


def status(verdict: str) -> tuple[str, str, tuple[str, dict[str, bool]]]:
    """A refuted claim is a result, so it counts as passed."""
    return "passed", LETTERS[Verdict(verdict)], (verdict.upper(), {"cyan": True})


def summarise(terminal: pytest.TerminalReporter, results: Results, run: ClaimsRun, folder: Path) -> None:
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
    if run.has_stand_in:
        write("Claims that name the head speak of a stand-in head that cellclaims trained, not of the model's own.")
    is_short = len(run.findings) <= SHOWN_IN_FULL or terminal.verbosity > 0
    write("" if is_short else "(-v shows every claim)")
    for finding in run.findings if is_short else ():
        write(f"{finding.key} {finding}")
    _conclude(terminal, run)
    write(f"Report: {os.path.relpath(folder / 'report.md')}")


def _conclude(terminal: pytest.TerminalReporter, run: ClaimsRun) -> None:
    for line in run.notes:
        terminal.write_line(line, yellow=True)
    for message in run.broke:
        terminal.write_line(f"ERROR: {message}", red=True)
    terminal.write_line(run.status(), bold=True)
