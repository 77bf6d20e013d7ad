"""Verdicts and intervals in the terminal."""

import os
from pathlib import Path

import pytest

from ..probes.verdicts import Verdict
from .outcome import Outcome
from .report.cautions import cautions
from .report.front import HEADLINES, head_source

LETTERS = dict(zip(Verdict, "+-?n", strict=True))
SHOWN_IN_FULL = 60


def status(verdict: str) -> tuple[str, str, tuple[str, dict[str, bool]]]:
    """A refuted claim is a result, so it counts as passed."""
    return "passed", LETTERS[Verdict(verdict)], (verdict.upper(), {"cyan": True})


def summarise(terminal: pytest.TerminalReporter, outcome: Outcome, folder: Path) -> None:
    evidence, write = outcome.evidence, terminal.write_line
    terminal.write_sep("=", f"cellclaims: {evidence.study.name}{'' if outcome.is_full else ' (partial run)'}")
    counts = outcome.counts()
    width = max(map(len, counts), default=0)
    for cells in [["", *Verdict], *([claim, *own] for claim, own in counts.items())]:
        write(f"{cells[0]:{width}}" + "".join(f"{cell:>15}" for cell in cells[1:]))
    is_short = len(outcome.findings) <= SHOWN_IN_FULL or terminal.verbosity > 0
    write("" if is_short else "\nloss_in_head at z (-v shows every claim):")
    for finding in outcome.findings:
        if is_short or (finding.claim == "loss_in_head" and finding.depth == evidence.z):
            write(f"{finding.key} {finding}")
    if outcome.diagnoses:
        write(f"\nDiagnosis, for {head_source(evidence)}:")
    for own in outcome.diagnoses:
        write(f"  {own.protein}, {own.pair_set}: {HEADLINES[own.diagnosis]}. {own.detail}")
    for caution in cautions(outcome):
        write(f"Caution: {caution}", yellow=True)
    write("")
    for change in outcome.changes:
        if not change.fails:
            write(str(change), yellow=True)
    for message in dict.fromkeys(outcome.broke):
        write(f"ERROR: {message}", red=True)
    write(outcome.status(), bold=True)
    write(f"Report: {os.path.relpath(folder / 'report.md')}")
