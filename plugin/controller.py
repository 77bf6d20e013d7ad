"""The part of the plugin that only the controlling process has: it gathers findings, gates and writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from ..judge.findings import Finding, Key, in_study_order
from ..measure.measurements import Measurement
from ..pages.claims.grids import summary_page
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.results import Results
from ..pages.formats.notices import notice, replace_page
from ..pages.sections import list_told_changes, tell_change
from . import terminal
from .cases import GatedStudy, StudyFingerprint, list_accepted_from_python
from .concluding import (
    answer,
    gate_claims,
    gate_model,
    noting_errors,
    require_acceptable,
    write_report,
)
from .discovery import claims_under
from .messages import Message
from .parameters import would_select

BROKE = pytest.ExitCode.INTERRUPTED
NOT_THE_SAME = (
    "The study {!r} is not the same in every test and worker. If those are different models, give each Evidence its "
    "own name=. If they are one, seed it and put it in eval mode, as every worker makes it anew."
)
NOT_RUN = (
    "The study {0!r} has accepted findings, but no test was given it. If it is retired, delete reports/{0}. "
    "To gate only some studies, select them with -k."
)


class Controller:
    def __init__(self, run: Any) -> None:
        self.run, self.config = run, run.config
        self.selected: list[str] = []
        self.skipped_files: list[str] = []  # of claims
        self.reported: set[str] = set()
        self.messages: dict[str, Message] = {}  # by test
        self.broke: list[str] = []
        self.has_started = False  # some claim
        self.cases: dict[str, GatedStudy] = {}  # the studies that some test has begun, by name
        self.concluded: list[tuple[GatedStudy, Results]] = []
        self.failures_of_no_study: list[str] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["cellclaims"] = self.run.scope.dump()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self.selected = ids
        # Without a study the claims have no parameters, so they are known by their names.
        names = {
            nodeid.partition("[")[0].rpartition("::")[2].removeprefix("test_") for nodeid in ids
        }
        if self.run.failure and (not ids or names & set(self.run.scope.names)):
            self.run.refuse()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pytest_xdist_node_collection_finished([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        output = getattr(node, "workeroutput", {})
        self.run.deselected |= output.get("cellclaims_deselected", False)
        self.run.collected |= {
            Key(*key) for key in json.loads(output.get("cellclaims_collected", "[]"))
        }
        self.run.not_asked |= output.get("cellclaims_not_asked", {})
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
        if not Message.is_on(report) or self.run.is_dry:
            return
        message = Message.on(report)
        self.has_started = True
        self._meet_studies(message)
        if message.broke and not self.broke:  # the first cause; workers often meet the same one
            self.broke.append(message.broke)
        if message.finding:
            self.messages[report.nodeid] = message

    def _meet_studies(self, message: Message) -> None:
        for case in map(GatedStudy.unpack, message.cases):
            self._begin(case, case.sketch)
        if case := self.run.named.get(message.study) or self.cases.get(message.study or ""):
            self._begin(case, message.sketch)

    def _begin(self, case: GatedStudy, sketch: StudyFingerprint | None) -> None:
        if case.name not in self.cases:
            self.cases[case.name] = case
            replace_page(
                case.folder, "report"
            )  # a run that is killed must not leave the last "passes" behind
        first = self.cases[case.name].sketch
        if first and sketch and not first.matches(sketch):
            self.broke.append(NOT_THE_SAME.format(case.name))

    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        finding = Message.on(report).finding
        return terminal.status(finding.verdict) if finding and report.passed else None

    @property
    def is_of_other_tests(self) -> bool:
        """Whether the run had tests, and no claim among them. We then write, compare and say nothing."""
        may_have_lost_claims = (self.broke or self.skipped_files) and not self.run.is_narrowed
        return bool(self.selected) and not (
            self.has_started or self.run.asks_for_the_gate or may_have_lost_claims
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.run.is_dry or self.run.failure or self.is_of_other_tests:
            return
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            for case in self.run.named.values():
                replace_page(case.folder, "report", "pytest refused its options.")
            return

        is_complete = self._check_that_all_reported(session)
        self._check_claims_of_no_study()
        cases = self._choose_cases()
        for case in cases:
            claims = self._collect_claims(case, is_complete)
            if results := self._conclude(case, claims):
                self.concluded.append((case, results))
                self.run.summarise(summary_page(case.setup, claims))
                self._report_gate(
                    session, claims, f"gate[{case.name}]" if len(cases) > 1 else "gate"
                )
        if self.failures_of_no_study or (self.broke and not self.concluded):
            self.run.summarise(notice(" ".join([*self.broke, *self.failures_of_no_study])))
        if self.failures_of_no_study:
            self._add_test(session, "claims", self.failures_of_no_study)
        self._set_exit_status(session)

    def _check_that_all_reported(self, session: pytest.Session) -> bool:
        silent = [nodeid for nodeid in self.selected if nodeid not in self.reported]
        if 0 < (self.config.option.maxfail or 0) <= session.testsfailed:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # xdist calls -x an interruption
        elif silent and not self.broke:
            self.broke.append(
                f"{len(silent)} of {len(self.selected)} tests never reported, such as {silent[0]}"
            )
        return not silent

    def _check_claims_of_no_study(self) -> None:
        """A fixture that skips, or has lost a parameter, leaves a study unchecked. That must not pass for a gate."""
        if not self.run.asks_for_the_gate or self.broke:
            return
        if skipped := [nodeid for nodeid, message in self.messages.items() if not message.study]:
            self.failures_of_no_study.append(
                f"{skipped[0]} was skipped, so its study may not have been gated."
            )
        elif not (self.cases or self.run.named):
            self.failures_of_no_study.append(
                "No test was given an Evidence, so no study was gated."
            )
        elif self.run.is_full and not (self.run.accepting or self.config.option.study):
            for name in list_accepted_from_python(Path(self.run.scope.home, "reports")):
                if name not in self.cases and name not in self.run.named:
                    self.failures_of_no_study.append(NOT_RUN.format(name))

    def _choose_cases(self) -> list[GatedStudy]:
        """A named study that a selection leaves out keeps its last report, unless the selection has no study at all."""
        named = self.run.named
        if self.cases and not self.run.is_full:
            named = {name: case for name, case in named.items() if name in self.cases}
        return [
            *named.values(),
            *(case for name, case in sorted(self.cases.items()) if name not in named),
        ]

    def _conclude(self, case: GatedStudy, claims: ClaimsRun) -> Results | None:
        """Gives None where nothing ran, so that the last report stands."""
        if not self.run.accepting:
            gate_claims(case, claims, self._list_missing(case, claims), self.skipped_files)
        if not (self.selected or claims.broke or claims.failures):
            return None
        has_all_tables = bool(
            claims.is_full and case.evidence and self.run.needs_all_readouts(case.evidence)
        )
        results = Results(case.setup, measurements=self._list_consulted(case), claims=claims)
        if not claims.broke:  # else nothing more may be computable
            with noting_errors(claims):
                results = answer(case, results, has_all_tables)
                if self.run.accepting:
                    require_acceptable(claims, case.gate, self.skipped_files)
                    claims.was_accepted = True
                else:
                    gate_model(case, results, claims)
        write_report(case, results, claims)
        return results

    def _list_missing(self, case: GatedStudy, claims: ClaimsRun) -> list[Key]:
        """Lists the accepted findings that this run should have evaluated, and did not."""
        run, evaluated = self.run, {finding.key for finding in claims.findings}
        absent = [key for key in case.gate.old if key not in evaluated]
        if claims.is_full or claims.broke or not run.scope.whole:
            return absent if claims.is_full else []
        # --lf does not collect the files in which nothing failed, so there only a claim's name shows that it exists.
        names, is_last_failed = run.scope.names, self.config.getoption("lf", False)
        deleted = [
            key
            for key in absent
            if (key.claim not in names if is_last_failed else key not in run.collected)
        ]
        return [key for key in deleted if would_select(self.config, key, case.setup.z, names)]

    def _collect_claims(self, case: GatedStudy, is_complete: bool) -> ClaimsRun:
        by_key: dict[Key, tuple[Finding, Message]] = {}
        for message in self._list_messages(case):
            if (finding := message.finding) and by_key.setdefault(finding.key, (finding, message))[
                0
            ] is not finding:
                self.broke.append(f"two claims are named {finding.claim}; rename one")
        findings = in_study_order((finding for finding, _ in by_key.values()), case.setup)
        sent = [by_key[finding.key] for finding in findings]
        has_head_in_a_claim = any("head" in line.readout for line in self._list_consulted(case))
        return ClaimsRun(
            findings=findings,
            statements={finding.claim: message.statement for finding, message in sent},
            alternatives=[other for _, message in sent for other in message.alternatives],
            is_full=self.run.is_full and is_complete and not self.broke,
            broke=list(dict.fromkeys(self.broke)),
            has_stand_in=has_head_in_a_claim and not case.setup.given_head,
            unmet=[finding for finding, message in sent if message.is_unmet],
            own_claims={finding.claim for finding, message in sent if not message.is_shipped},
            not_asked=self.run.not_asked.get(case.name, {}),
        )

    def _list_messages(self, case: GatedStudy) -> list[Message]:
        return [message for message in self.messages.values() if message.study == case.name]

    def _list_consulted(self, case: GatedStudy) -> list[Measurement]:
        lines = {
            line.identity: line
            for message in self._list_messages(case)
            for line in message.measurements
        }
        return [lines[identity] for identity in sorted(lines)]

    def _report_gate(self, session: pytest.Session, claims: ClaimsRun, name: str) -> None:
        """The gate is one test, in JUnit too, however many claims a cause touches."""
        failures = claims.failures
        if claims.broke and not session.testsfailed:
            failures.append("cellclaims: the run broke")
        if failures or (claims.was_compared and not claims.broke):
            changes = [
                (subject, tell_change(change))
                for subject, change in list_told_changes(claims.model_changes)
            ]
            self._add_test(
                session, name, failures, [("verdict", claims.model_is or "not compared"), *changes]
            )

    def _add_test(
        self,
        session: pytest.Session,
        name: str,
        failures: list[str],
        properties: Sequence[tuple[str, str]] = (),
    ) -> None:
        session.testscollected += 1
        for when in ("setup", "call", "teardown"):
            text = "\n".join(failures) if failures and when == "call" else None
            outcome, place = "failed" if text else "passed", ("accepted.json", None, name)
            report = pytest.TestReport(
                f"cellclaims::{name}", place, {}, outcome, text, when, user_properties=properties
            )
            self.config.hook.pytest_runtest_logreport(report=report)

    def _set_exit_status(self, session: pytest.Session) -> None:
        runs = [results.claims for _, results in self.concluded if results.claims]
        if self.broke or any(claims.broke for claims in runs):
            session.exitstatus = BROKE
        elif self.failures_of_no_study or any(claims.failures or claims.unmet for claims in runs):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for case, results in self.concluded:
            assert results.claims
            terminal.summarise(terminalreporter, results, results.claims, case.folder)
        if not self.concluded and not self.is_of_other_tests:  # no study was reached
            for message in dict.fromkeys(self.broke):
                terminalreporter.write_line(f"ERROR: {message}", red=True)
