"""The part of the plugin that only the controlling process has: it gathers findings, gates and writes."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from ..evidence.scores import Row
from ..evidence.tables import all_rows
from ..study.errors import StudyError
from . import terminal
from .accepting import accept
from .diagnosis import diagnose
from .discovery import claims_under
from .findings import Finding, Key, in_study_order
from .gate import Change
from .outcome import Outcome
from .report.files import write_report
from .robustness import alternatives

BROKE = pytest.ExitCode.INTERRUPTED


class Controller:
    def __init__(self, run: Any) -> None:
        self.run, self.config = run, run.config
        self.selected: list[str] = []
        self.skipped_files: list[str] = []  # of claims
        self.reported: set[str] = set()
        self.findings: dict[str, Finding] = {}
        self.statements: dict[str, str] = {}
        self.rows: dict[tuple[str, ...], Row] = {}
        self.broke: list[str] = []
        self.outcome: Outcome | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["cellclaims"] = self.run.scope.dump()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.selected = ids

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        self.run.deselected |= getattr(node, "workeroutput", {}).get("cellclaims_deselected", False)
        if error:
            self.broke.append("a worker crashed")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and claims_under(self.config.rootpath / report.fspath):
            self.skipped_files.append(report.fspath)
        if report.failed:
            self.broke.append(f"{report.nodeid} could not be collected")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.reported.add(report.nodeid)
        sent = json.loads(getattr(report, "cellclaims", "{}"))
        if "broke" in sent and not self.broke:  # the first cause; workers often meet the same one
            self.broke.append(sent["broke"])
        if "finding" in sent:
            finding = self.findings[report.nodeid] = Finding.model_validate(sent["finding"])
            self.statements[finding.claim] = sent["statement"]
            self.rows |= {tuple(row[:6]): Row(*row) for row in sent["rows"]}

    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        finding = json.loads(getattr(report, "cellclaims", "{}")).get("finding")
        return terminal.status(finding["verdict"]) if finding and report.passed else None

    def pytest_report_header(self) -> str:
        return f"cellclaims: {self.run.evidence.study.name} (+ supported, - refuted, ? inconclusive, n not evaluable)"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self.config.option
        is_dry = option.collectonly or option.setuponly or session.exitstatus == pytest.ExitCode.USAGE_ERROR
        if is_dry or not (self.selected or self.broke):
            return
        outcome = self.outcome = self._conclude(session)
        of_run = [] if self.run.accepting else self._gate(outcome)
        with _noting_errors(outcome):
            if outcome.is_full:
                rows = [*all_rows(outcome.evidence.scores), *outcome.rows]
                outcome.rows = list({row[:6]: row for row in rows}.values())
                outcome.alternatives = alternatives(outcome.evidence, {own.key: own for own in outcome.findings})
            if self.run.accepting and not outcome.broke:
                accept(outcome, self.run.gate, self.run.folder, self.skipped_files)
        with _noting_errors(outcome):
            write_report(outcome, self.run.folder)
        is_unshown = outcome.broke and not session.testsfailed
        self._fail_run(session, [*map(str, of_run), *(["cellclaims: the run broke"] if is_unshown else [])])
        if outcome.broke:
            session.exitstatus = BROKE
        elif any(change.fails for change in outcome.changes):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _conclude(self, session: pytest.Session) -> Outcome:
        found: dict[Key, Finding] = {}
        for finding in self.findings.values():
            if found.setdefault(finding.key, finding) is not finding:
                self.broke.append(f"two claims are named {finding.claim}; rename one")
        silent = [nodeid for nodeid in self.selected if nodeid not in self.reported]
        if 0 < (self.config.option.maxfail or 0) <= session.testsfailed:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # xdist calls -x an interruption
        elif silent and not self.broke:
            self.broke.append(f"{len(silent)} of {len(self.selected)} tests never reported, such as {silent[0]}")
        evidence = self.run.evidence
        return Outcome(
            evidence=evidence,
            findings=in_study_order(found, evidence),
            statements=self.statements,
            diagnoses=diagnose(found, evidence),
            rows=sorted(self.rows.values(), key=lambda row: row[:6]),
            is_full=self.run.is_full and not (silent or self.broke),
            broke=list(dict.fromkeys(self.broke)),
        )

    def _gate(self, outcome: Outcome) -> list[Change]:
        """Judges every finding again, so that nothing a worker loses turns the run green."""
        gate = self.run.gate
        of_run = gate.of_run({finding.key for finding in outcome.findings}, outcome.is_full, self.skipped_files)
        outcome.changes = [*of_run, *filter(None, map(gate.of_claim, outcome.findings))]
        outcome.was_compared = gate.accepted is not None
        return of_run

    def _fail_run(self, session: pytest.Session, messages: list[str]) -> None:
        """What fails no single claim must still show as a failure, in JUnit too."""
        if messages:
            session.testscollected += 1
            for when in ("setup", "call", "teardown"):
                text = "\n".join(messages) if when == "call" else None
                place = ("accepted.json", None, "gate")
                report = pytest.TestReport("cellclaims::gate", place, {}, "failed" if text else "passed", text, when)
                self.config.hook.pytest_runtest_logreport(report=report)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.outcome:
            terminal.summarise(terminalreporter, self.outcome, self.run.folder)


@contextmanager
def _noting_errors(outcome: Outcome) -> Iterator[None]:
    """An error that left this hook would exit 1, which says that a finding changed."""
    try:
        yield
    except Exception as error:
        outcome.broke.append(str(error) if isinstance(error, StudyError) else traceback.format_exc())
