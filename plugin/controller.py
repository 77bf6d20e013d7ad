"""The part of the plugin that only the controlling process has.

It gathers the findings from the test reports, which under xdist come from the workers. After the
last test it applies each study's gate, writes its report and sets the exit code: 1 if the gate or a
claim that must hold fails, and 2 if the run broke.

A run is broken if an error kept it from finishing. Much of this file is there so that such a run,
or one that silently lost some claims, can never look like one that passed.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..judge.findings import Finding, Key, sort_in_study_order
from ..measure.measurements import Measurement
from ..pages.claims.grids import build_summary_page
from ..pages.claims.run import ClaimsRun
from ..pages.diagnosis.results import Results
from ..pages.formats.notices import replace_page, show_notice
from ..pages.sections import format_change, list_reported_changes
from . import terminal
from .concluding import (
    add_diagnosis,
    gate_claims,
    gate_model,
    record_errors,
    require_acceptable,
    write_report,
)
from .discovery import find_claims
from .gated_study import GatedStudy, StudyFingerprint, list_accepted_from_python
from .messages import Message, has_message
from .parameters import would_select

if TYPE_CHECKING:
    from .running import Run

BROKEN_RUN_EXIT_CODE = pytest.ExitCode.INTERRUPTED

STUDY_DIFFERS = (
    "The study {!r} is not the same in every test and worker. If those are different models, give "
    "each Evidence its own name=. If they are one, seed it and put it in eval mode, as every "
    "worker makes it anew."
)
STUDY_NOT_RUN = (
    "The study {0!r} has accepted findings, but no test was given it. If it is retired, delete "
    "reports/{0}. To gate only some studies, select them with -k."
)


class Controller:
    """Gathers the findings of a run, and concludes each of its studies."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.config = run.config

        self.selected_ids: list[str] = []  # the node ids of the tests that should run
        self.reported_ids: set[str] = set()  # and of those that have an outcome
        self.skipped_files: list[str] = []  # files of claims that were skipped as a whole
        self.messages: dict[str, Message] = {}  # those with a finding, by node id
        self.has_begun_claims = False
        self.begun_studies: dict[str, GatedStudy] = {}  # those that some test has used, by name

        self.errors: list[str] = []  # they break the run
        self.run_failures: list[str] = []  # they fail the run, and belong to no study's gate
        self.concluded: list[tuple[GatedStudy, Results]] = []

    @property
    def has_only_other_tests(self) -> bool:
        """Whether the run had tests, but no claim. Nothing is then written, compared or said."""
        if not self.selected_ids or self.has_begun_claims or self.run.asks_for_gate:
            return False

        has_collection_trouble = self.errors or self.skipped_files
        may_have_lost_claims = has_collection_trouble and not self.run.has_test_filter
        return not may_have_lost_claims

    # Following the run

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Sends the run's scope to an xdist worker."""
        node.workerinput["cellclaims"] = self.run.scope.to_json()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped and find_claims(self.config.rootpath / report.fspath):
            self.skipped_files.append(report.fspath)
        if report.failed:
            self.errors.append(f"{report.nodeid} could not be collected")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._record_selection([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._record_selection(ids)

    def _record_selection(self, node_ids: list[str]) -> None:
        """Records the selected tests, and ends the run if they need a study that did not open."""
        self.selected_ids = node_ids
        if not self.run.opening_error:
            return

        # Without a study the claims have no parameters, so they are known by their names.
        names = {_parse_test_name(node_id) for node_id in node_ids}
        has_claims = not names.isdisjoint(self.run.scope.claim_names)
        if has_claims or not node_ids:
            self.run.raise_opening_error()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.reported_ids.add(report.nodeid)
        if not has_message(report) or self.run.is_dry:
            return

        message = Message.from_report(report)
        self.has_begun_claims = True
        self._record_studies(message)

        # Only the first cause is kept, as several workers often meet the same one.
        if message.broke and not self.errors:
            self.errors.append(message.broke)
        if message.finding:
            self.messages[report.nodeid] = message

    def _record_studies(self, message: Message) -> None:
        """Records the studies that a test opened, and the one that its claim is about."""
        for packed_study in message.cases:
            study = GatedStudy.unpack(packed_study)
            self._record_study(study, study.fingerprint)

        name = message.study
        if name:
            study = self.run.named_studies.get(name) or self.begun_studies.get(name)
            if study:
                self._record_study(study, message.sketch)

    def _record_study(self, study: GatedStudy, fingerprint: StudyFingerprint | None) -> None:
        """Marks a study as begun, and checks that this test had the same study as the first."""
        if study.name not in self.begun_studies:
            self.begun_studies[study.name] = study
            # A run that is killed must not leave behind the last report, which may say "passes".
            replace_page(study.folder, "report")

        first_fingerprint = self.begun_studies[study.name].fingerprint
        if first_fingerprint and fingerprint and not first_fingerprint.matches(fingerprint):
            self.errors.append(STUDY_DIFFERS.format(study.name))

    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        """Shows a claim's verdict in place of "passed"."""
        finding = Message.from_report(report).finding
        if finding and report.passed:
            return terminal.make_test_status(finding.verdict)
        return None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Takes what an xdist worker learnt in collection, as the controller collects nothing."""
        output = getattr(node, "workeroutput", {})
        collected = json.loads(output.get("cellclaims_collected", "[]"))
        self.run.collected_keys |= {Key(*fields) for fields in collected}
        self.run.has_deselected_claims |= output.get("cellclaims_deselected", False)
        self.run.not_asked |= output.get("cellclaims_not_asked", {})

        if error:
            self.errors.append("a worker crashed")

    # Ending the run

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Gates and reports each study, before any other plugin writes its results."""
        if self.run.is_dry or self.run.opening_error or self.has_only_other_tests:
            return
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            for study in self.run.named_studies.values():
                replace_page(study.folder, "report", "pytest refused its options.")
            return

        is_complete = self._check_that_all_reported(session)
        if self.run.asks_for_gate and not self.errors:
            self.run_failures = self._describe_ungated_studies()
        self._conclude_studies(session, is_complete)

        if self.run_failures or (self.errors and not self.concluded):
            reasons = " ".join(self.errors + self.run_failures)
            self.run.append_to_summary(show_notice(reasons))
        if self.run_failures:
            self._add_test(session, "claims", self.run_failures)
        self._set_exit_status(session)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for study, results in self.concluded:
            assert results.claims
            terminal.write_summary(terminalreporter, results, results.claims, study.folder)

        # If no study was reached, there is no summary that could hold the errors.
        if not self.concluded and not self.has_only_other_tests:
            for error in dict.fromkeys(self.errors):
                terminalreporter.write_line(f"ERROR: {error}", red=True)

    def _check_that_all_reported(self, session: pytest.Session) -> bool:
        """Says whether all selected tests have an outcome. If not, the run broke or -x ended it."""
        unreported = [node_id for node_id in self.selected_ids if node_id not in self.reported_ids]

        max_failures = self.config.option.maxfail or 0
        if 0 < max_failures <= session.testsfailed:
            # xdist would call this an interruption, which is the exit code of a broken run.
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif unreported and not self.errors:
            self.errors.append(
                f"{len(unreported)} of {len(self.selected_ids)} tests never reported, "
                f"such as {unreported[0]}"
            )
        return not unreported

    def _describe_ungated_studies(self) -> list[str]:
        """Lists the signs that a study escaped the gate, as failures of the run.

        A fixture that skips, or that has lost one of its parameters, leaves its study unchecked.
        That must not pass for a gate that found no fault.
        """
        run = self.run
        for node_id, message in self.messages.items():
            if not message.study:
                return [f"{node_id} was skipped, so its study may not have been gated."]

        known_names = self.begun_studies.keys() | run.named_studies.keys()
        if not known_names:
            return ["No test was given an Evidence, so no study was gated."]

        expects_all_studies = run.is_full and not run.is_accepting and not self.config.option.study
        if not expects_all_studies:
            return []
        accepted_names = list_accepted_from_python(Path(run.scope.home, "reports"))
        return [STUDY_NOT_RUN.format(name) for name in accepted_names if name not in known_names]

    def _conclude_studies(self, session: pytest.Session, is_complete: bool) -> None:
        studies = self._choose_studies()
        for study in studies:
            claims = self._gather_claims(study, is_complete)
            results = self._conclude_study(study, claims)
            if not results:
                continue

            self.concluded.append((study, results))
            self.run.append_to_summary(build_summary_page(study.setup, claims))
            test_name = f"gate[{study.name}]" if len(studies) > 1 else "gate"
            self._report_gate(session, claims, test_name)

    def _choose_studies(self) -> list[GatedStudy]:
        """Lists the studies to conclude: the named ones, and then those from fixtures by name.

        A named study that a selection leaves out keeps its last report, unless the selection has no
        study at all.
        """
        named = self.run.named_studies
        if self.begun_studies and not self.run.is_full:
            named = {name: study for name, study in named.items() if name in self.begun_studies}

        other_names = sorted(self.begun_studies.keys() - named.keys())
        return list(named.values()) + [self.begun_studies[name] for name in other_names]

    def _gather_claims(self, study: GatedStudy, is_complete: bool) -> ClaimsRun:
        """Gathers the findings of one study from its tests' messages, in the study's order."""
        unordered: list[Finding] = []
        message_by_key: dict[Key, Message] = {}
        for message in self._list_messages(study):
            finding = message.finding
            assert finding
            if finding.key in message_by_key:
                self.errors.append(f"two claims are named {finding.claim}; rename one")
            else:
                unordered.append(finding)
                message_by_key[finding.key] = message

        was_head_consulted = any("head" in line.readout for line in self._list_consulted(study))
        claims = ClaimsRun(
            findings=sort_in_study_order(unordered, study.setup),
            statements={},
            alternatives=[],
            is_full=self.run.is_full and is_complete and not self.errors,
            errors=list(dict.fromkeys(self.errors)),
            has_stand_in=was_head_consulted and not study.setup.has_head,
            not_asked=self.run.not_asked.get(study.name, {}),
        )

        for finding in claims.findings:
            message = message_by_key[finding.key]
            claims.statements[finding.claim] = message.statement
            claims.alternatives += message.alternatives
            if message.is_unmet:
                claims.unmet.append(finding)
            if not message.is_shipped:
                claims.own_claims.add(finding.claim)
        return claims

    def _conclude_study(self, study: GatedStudy, claims: ClaimsRun) -> Results | None:
        """Gates or accepts a study, and writes its report.

        Gives None where nothing ran and nothing failed, so that the last report stands.
        """
        if not self.run.is_accepting:
            missing = self._list_missing(study, claims)
            gate_claims(study, claims, missing, self.skipped_files)
        if not (self.selected_ids or claims.errors or claims.failures):
            return None

        has_all_tables = False
        if claims.is_full and study.evidence:
            has_all_tables = self.run.needs_all_readouts(study.evidence)
        results = Results(study.setup, measurements=self._list_consulted(study), claims=claims)

        # After an error nothing more may be computable, so the report has only what there is.
        if not claims.errors:
            with record_errors(claims):
                results = add_diagnosis(study, results, has_all_tables)
                if self.run.is_accepting:
                    require_acceptable(claims, study.gate, self.skipped_files)
                    claims.was_accepted = True
                else:
                    gate_model(study, results, claims)

        write_report(study, results, claims)
        return results

    def _list_missing(self, study: GatedStudy, claims: ClaimsRun) -> list[Key]:
        """Lists the accepted findings that this run should have evaluated, and did not."""
        evaluated = {finding.key for finding in claims.findings}
        absent = [key for key in study.gate.accepted_findings if key not in evaluated]
        if claims.is_full:
            return absent
        if claims.errors or not self.run.scope.has_all_files:
            return []

        # A partial run misses only the claims that were deleted, and that it would have selected.
        claim_names = self.run.scope.claim_names
        if self.config.getoption("lf", default=False):
            # --lf collects only files with a failure, so only a claim's name shows that it exists.
            deleted = [key for key in absent if key.claim not in claim_names]
        else:
            deleted = [key for key in absent if key not in self.run.collected_keys]
        return [
            key for key in deleted if would_select(self.config, key, study.setup.z, claim_names)
        ]

    def _list_messages(self, study: GatedStudy) -> list[Message]:
        return [message for message in self.messages.values() if message.study == study.name]

    def _list_consulted(self, study: GatedStudy) -> list[Measurement]:
        """Lists the distinct measurements that the claims consulted, whatever the order of work."""
        by_identity = {}
        for message in self._list_messages(study):
            for measurement in message.measurements:
                by_identity[measurement.identity] = measurement
        return [by_identity[identity] for identity in sorted(by_identity)]

    def _report_gate(self, session: pytest.Session, claims: ClaimsRun, test_name: str) -> None:
        """Reports the gate as one test, in JUnit too, however many claims a cause touches."""
        failures = claims.failures
        if claims.errors and not session.testsfailed:
            failures.append("cellclaims: the run broke")

        has_verdict = claims.was_compared and not claims.errors
        if not failures and not has_verdict:
            return

        properties = [("verdict", claims.model_verdict or "not compared")]
        for subject, change in list_reported_changes(claims.model_changes):
            properties.append((subject, format_change(change)))
        self._add_test(session, test_name, failures, properties)

    def _add_test(
        self,
        session: pytest.Session,
        name: str,
        failures: list[str],
        properties: Sequence[tuple[str, str]] = (),
    ) -> None:
        """Adds a test that was never collected, by logging the reports of its three phases."""
        session.testscollected += 1
        for phase in ("setup", "call", "teardown"):
            failure_text = "\n".join(failures) if failures and phase == "call" else None
            report = pytest.TestReport(
                nodeid=f"cellclaims::{name}",
                location=("accepted.json", None, name),
                keywords={},
                outcome="failed" if failure_text else "passed",
                longrepr=failure_text,
                when=phase,
                user_properties=properties,
            )
            self.config.hook.pytest_runtest_logreport(report=report)

    def _set_exit_status(self, session: pytest.Session) -> None:
        claim_runs = [results.claims for _, results in self.concluded if results.claims]
        if self.errors or any(claims.errors for claims in claim_runs):
            session.exitstatus = BROKEN_RUN_EXIT_CODE
        elif self.run_failures or any(claims.failures or claims.unmet for claims in claim_runs):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _parse_test_name(node_id: str) -> str:
    """Gives "no_loss" for a node id such as "claims/test_no_loss.py::test_no_loss[z-CD3]"."""
    without_parameters = node_id.partition("[")[0]
    function_name = without_parameters.rpartition("::")[2]
    return function_name.removeprefix("test_")
