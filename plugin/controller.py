"""The part of the plugin that only the controlling process has: it gathers findings, gates and writes."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pytest

from ..evidence.tables import add_tables
from ..judge.findings import Finding, Key, in_study_order
from ..measure.measurements import Measurement
from ..measure.setup import Setup, setup_of
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.results import Results
from ..pages.formats.notices import replace_page
from ..study.errors import StudyError
from . import terminal
from .accepting import accept, require_acceptable
from .discovery import claims_under
from .messages import Message
from .selection import would_select

BROKE = pytest.ExitCode.INTERRUPTED


class Controller:
    def __init__(self, run: Any) -> None:
        self.run, self.config = run, run.config
        self.selected: list[str] = []
        self.skipped_files: list[str] = []  # of claims
        self.reported: set[str] = set()
        self.messages: dict[str, Message] = {}  # by test
        self.broke: list[str] = []
        self.has_started = False  # some claim
        self.results: Results | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["cellclaims"] = self.run.scope.dump()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.selected = ids
        # Without a study the claims have no parameters, so they are known by their names.
        names = {nodeid.partition("[")[0].rpartition("::")[2].removeprefix("test_") for nodeid in ids}
        if self.run.failure and (not ids or names & set(self.run.scope.names)):
            self.run.refuse()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        output = getattr(node, "workeroutput", {})
        self.run.deselected |= output.get("cellclaims_deselected", False)
        self.run.collected |= {Key(*key) for key in json.loads(output.get("cellclaims_collected", "[]"))}
        if error:
            self.broke.append("a worker crashed")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and claims_under(self.config.rootpath / report.fspath):
            self.skipped_files.append(report.fspath)
        if report.failed:
            self.broke.append(f"{report.nodeid} could not be collected")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if Message.is_on(report) and not (self.has_started or self.run.is_dry):
            self.has_started = True
            replace_page(self.run.folder, "report")  # a run that is killed must not leave the last "passes" behind
        if report.when == "call" or not report.passed:
            self.reported.add(report.nodeid)
        message = Message.on(report)
        if message.broke and not self.broke:  # the first cause; workers often meet the same one
            self.broke.append(message.broke)
        if message.finding:
            self.messages[report.nodeid] = message

    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        finding = Message.on(report).finding
        return terminal.status(finding.verdict) if finding and report.passed else None

    @property
    def is_of_other_tests(self) -> bool:
        """Whether the run had tests, and no claim among them. We then write, compare and say nothing."""
        may_have_lost_claims = (self.broke or self.skipped_files) and not self.run.is_narrowed
        return bool(self.selected) and not (self.has_started or self.run.asks_for_the_gate or may_have_lost_claims)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.run.is_dry or self.run.failure or self.is_of_other_tests:
            return
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            replace_page(self.run.folder, "report", "pytest refused its options.")
            return
        setup = setup_of(self.run.evidence.opened, self.run.evidence.depths)
        claims = self._conclude(session, setup)
        self.results = Results(setup, measurements=self._consulted(), claims=claims)
        if not self.run.accepting:
            self._gate(claims)
        if not (self.selected or claims.broke or claims.failures):
            self.results = None  # nothing ran, so the last report stands
            return
        if not claims.broke:  # else nothing more may be computable
            with _noting_errors(claims):
                self._answer(claims)
        self._write(self.results, claims)
        is_unshown = claims.broke and not session.testsfailed
        self._fail_run(session, [*claims.failures, *(["cellclaims: the run broke"] if is_unshown else [])])
        if claims.broke:
            session.exitstatus = BROKE
        elif claims.failures or claims.unmet:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _answer(self, claims: ClaimsRun) -> None:
        """Adds the diagnosis, and holds it against the accepted one unless it is to be accepted."""
        run = self.run
        results = self.results = replace(run.evidence.answer(), measurements=self._consulted(), claims=claims)
        add_tables(results, run.evidence, claims.is_full and run.needs_all_readouts)
        if run.accepting:
            require_acceptable(claims, run.gate, self.skipped_files)
            claims.was_accepted = True
        else:
            claims.model_is, changes = run.gate.of_model(
                results.figures, claims.findings, claims.is_full, results.unjudged
            )
            claims.changes[:0] = changes

    def _write(self, results: Results, claims: ClaimsRun) -> None:
        """accepted.json comes last, so that it changes only if all else went well."""
        was_sound = not claims.broke
        with _noting_errors(claims):
            results.write(self.run.folder)
            if claims.was_accepted:
                accept(results, claims, self.run.evidence.opened, self.run.folder)
        if was_sound and claims.broke:
            replace_page(self.run.folder, "report", claims.broke[0])

    def _missing(self, claims: ClaimsRun) -> list[Key]:
        run, evaluated = self.run, {finding.key for finding in claims.findings}
        absent = [key for key in run.gate.old if key not in evaluated]
        if claims.is_full or claims.broke or not run.scope.whole:
            return absent if claims.is_full else []
        # --lf does not collect the files in which nothing failed, so there only a claim's name shows that it exists.
        names, is_last_failed = run.scope.names, self.config.getoption("lf", False)
        deleted = [key for key in absent if (key.claim not in names if is_last_failed else key not in run.collected)]
        return [key for key in deleted if would_select(self.config, key, run.evidence.z, names)]

    def _conclude(self, session: pytest.Session, setup: Setup) -> ClaimsRun:
        by_key: dict[Key, tuple[Finding, Message]] = {}
        for message in self.messages.values():
            if (finding := message.finding) and by_key.setdefault(finding.key, (finding, message))[0] is not finding:
                self.broke.append(f"two claims are named {finding.claim}; rename one")
        silent = [nodeid for nodeid in self.selected if nodeid not in self.reported]
        if 0 < (self.config.option.maxfail or 0) <= session.testsfailed:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # xdist calls -x an interruption
        elif silent and not self.broke:
            self.broke.append(f"{len(silent)} of {len(self.selected)} tests never reported, such as {silent[0]}")
        findings = in_study_order((finding for finding, _ in by_key.values()), setup)
        messages = [by_key[finding.key][1] for finding in findings]
        return ClaimsRun(
            findings=findings,
            statements={finding.claim: message.statement for finding, message in zip(findings, messages, strict=True)},
            alternatives=[other for message in messages for other in message.alternatives],
            is_full=self.run.is_full and not (silent or self.broke),
            broke=list(dict.fromkeys(self.broke)),
            has_stand_in=not setup.given_head and any("head" in line.readout for line in self._consulted()),
            unmet=[finding for finding, message in zip(findings, messages, strict=True) if message.is_unmet],
        )

    def _consulted(self) -> list[Measurement]:
        lines = {line.identity: line for message in self.messages.values() for line in message.measurements}
        return [lines[identity] for identity in sorted(lines)]

    def _gate(self, claims: ClaimsRun) -> None:
        gate = self.run.gate
        of_run = gate.of_run({finding.key for finding in claims.findings}, self._missing(claims), self.skipped_files)
        claims.changes = [*of_run, *filter(None, map(gate.of_claim, claims.findings))]
        claims.was_compared = gate.accepted is not None

    def _fail_run(self, session: pytest.Session, messages: list[str]) -> None:
        """The gate fails as one test, in JUnit too, however many claims a cause touches."""
        if messages:
            session.testscollected += 1
            for when in ("setup", "call", "teardown"):
                text = "\n".join(messages) if when == "call" else None
                place = ("accepted.json", None, "gate")
                report = pytest.TestReport("cellclaims::gate", place, {}, "failed" if text else "passed", text, when)
                self.config.hook.pytest_runtest_logreport(report=report)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.results and self.results.claims:
            terminal.summarise(terminalreporter, self.results, self.results.claims, self.run.folder)


@contextmanager
def _noting_errors(claims: ClaimsRun) -> Iterator[None]:
    """An error that left this hook would exit 1, which says that a finding changed."""
    try:
        yield
    except Exception as error:
        claims.broke.append(str(error) if isinstance(error, StudyError) else traceback.format_exc())
