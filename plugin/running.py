"""The part of the plugin that every process has: it opens studies, and collects and runs claims.

Under xdist there is a controlling process and several workers; without it, one process is both.
A study is either named, by --study or `claims_study`, and then opened before collection. Or it
comes from a test's own fixture, and is opened by the first test that takes it.

A member of a claim is its test with one set of parameters. Each member's finding is attached to
its test report, from which controller.py reads it.
"""

import importlib
import json
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from ..engine import progress
from ..evidence.evidence import Evidence
from ..fixtures import claim as claim_fixtures
from ..fixtures import session as session_fixtures
from ..fixtures.claim import Claim
from ..judge.conditions import Condition, Verdict
from ..judge.findings import Key
from ..pages.formats.blocks import Page
from ..pages.formats.notices import append_summary, guess_report_folder, replace_page, show_notice
from ..study.errors import StudyError
from .controller import Controller
from .discovery import SHIPPED_CLAIMS, STUDY_FIXTURES, Scope, asks_for_gate, is_worker
from .gated_study import GatedStudy
from .messages import ALTERNATIVES, CLAIM_KEY, Message, judge_test
from .opening import open_named_studies
from .parameters import (
    KEY_AXES,
    has_own_evidence,
    list_members,
    make_key,
    matches_axis_options,
    name_parameter,
)
from .robustness import Robustness

MARKERS = (
    "primary: claims at depth z, which give the diagnosis",
    "over(variant, depth, protein, pair_set): the values that a claim takes",
    "must_hold: the claim fails unless it is supported",
    "needs(function): takes the evidence, and gives the reason if the claim cannot apply",
    "only_if(function): takes the evidence, and says whether the study has this claim",
)

# In a test's stash: the studies from fixtures that it opened, packed for the controller.
PACKED_STUDIES = pytest.StashKey[list[str]]()
# The one parameter of a claim that has no members, by which it is dropped from the collection.
NO_MEMBER = object()


def register_plugins(config: pytest.Config, scope: Scope) -> None:
    """Sets up a run that has claims: its markers, its progress log, its hooks and its fixtures."""
    for name in scope.claim_names:
        config.addinivalue_line("markers", f"{name}: the claim of that name")
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)

    if scope.arguments is not None:
        config.args[:] = scope.arguments

    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    cleanup.enter_context(progress.log_to_stderr())

    run = Run(config, scope)
    config.pluginmanager.register(run)
    config.pluginmanager.register(session_fixtures)
    config.pluginmanager.register(claim_fixtures)
    if not is_worker(config):
        config.pluginmanager.register(Controller(run))


class InstalledClaims(pytest.Module):
    """A file of shipped claims, which is imported as a part of this package and not by its path."""

    def _getobj(self) -> Any:
        return importlib.import_module(f"cellclaims.claims.{self.path.stem}")


class Run:
    """One process's state in a run of claims, and the hooks that collect and run them."""

    def __init__(self, config: pytest.Config, scope: Scope) -> None:
        self.config = config
        self.scope = scope

        option = config.option
        self.is_dry: bool = option.collectonly or option.setuponly
        self.is_accepting: bool = option.claims_accept
        self.asks_for_gate = asks_for_gate(config)
        self.has_test_filter = bool(option.keyword or option.markexpr or option.deselect)

        self.named_studies: dict[str, GatedStudy] = {}
        # The named studies, and those that tests have got from fixtures of their own.
        self.open_studies: dict[Evidence, GatedStudy] = {}
        self.opening_error: Exception | None = None  # why the named study could not be opened
        self.robustness: dict[str, Robustness] = {}  # by study, once its read-outs are computed

        self.collected_keys: set[Key] = set()  # of all claims, before any is deselected
        self.has_deselected_claims = False
        self.not_asked: dict[str, dict[str, str]] = {}  # by study and claim, why it cannot apply
        self.unanswerable_claims: set[str] = set()  # they cannot apply, but are collected

    @property
    def is_full(self) -> bool:
        """Whether every claim is selected."""
        is_last_failed = self.config.getoption("lf", default=False)
        return self.scope.has_all_files and not self.has_deselected_claims and not is_last_failed

    def needs_all_readouts(self, evidence: Evidence) -> bool:
        """Says whether the report has every table of the read-outs, the predictors that claims fit.

        It does after a full run of the shipped claims on a study with look-alike pairs.
        """
        study = evidence.study
        return self.is_full and study.has_pairs and study.name in self.named_studies

    def append_to_summary(self, page: Page) -> None:
        """Appends a page to the file of --claims-summary, if there is one."""
        path = self.config.option.claims_summary
        if path:
            append_summary(self.config.invocation_params.dir / Path(path).expanduser(), page)

    # Opening the named studies

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Opens the named studies.

        The controller does so before it starts any worker, so that a wrong study gets one message.
        """
        try:
            self._open_named_studies()
        except Exception as error:
            self.opening_error = error
            # A selection may turn out to have no claim, and then the study does not matter. So the
            # controller decides after collection.
            if self.asks_for_gate or not self.has_test_filter:
                self.raise_opening_error()

    def raise_opening_error(self) -> None:
        """Ends a run whose study could not be opened, and says so in place of its last report."""
        error = self.opening_error
        assert error

        if not self.is_dry:
            folder = guess_report_folder(self.scope.study, Path(self.scope.home))
            if folder:
                replace_page(folder, "report", str(error))
            self.append_to_summary(show_notice(str(error)))

        if isinstance(error, StudyError):
            raise pytest.UsageError(str(error)) from None
        raise error

    def _open_named_studies(self) -> None:
        option = self.config.option
        if self.is_accepting and (option.claims_check or option.claims_strict):
            raise StudyError(
                "--claims-accept replaces what --claims-check and --claims-strict compare with. "
                "Pass one."
            )

        will_write = not self.is_dry and not is_worker(self.config)
        self.named_studies = open_named_studies(self.config, self.scope, will_write)

        evidence_by_name = {}
        for name, study in self.named_studies.items():
            assert study.evidence
            self.open_studies[study.evidence] = study
            evidence_by_name[name] = study.evidence
        self.config.stash[session_fixtures.STUDIES] = evidence_by_name

    # Collecting claims

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if str(collection_path.resolve()) in self.scope.other_study_folders:
            return True
        return None  # False would overrule the other plugins

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        """Drops the claims that have no members, and adds the shipped claims to the session."""
        report = yield
        report.result[:] = [node for node in report.result if not _is_placeholder(node)]

        if isinstance(collector, pytest.Session):
            for name in self.scope.added_claim_files:
                module = InstalledClaims.from_parent(
                    collector, path=SHIPPED_CLAIMS / name, nodeid=f"claims/{name}"
                )
                report.result.append(module)
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """Parametrises a test over the named studies, and their depths, proteins and so on."""
        fixtures = [name for name in STUDY_FIXTURES if name in metafunc.fixturenames]
        if self.opening_error or not fixtures:
            return

        members = self._list_members_of_all_studies(metafunc)
        if members:
            _parametrise(metafunc, members)
        else:
            # An empty list would become a skipped test, and a skipped claim fails the gate.
            metafunc.parametrize(fixtures[0], [NO_MEMBER])

    def _list_members_of_all_studies(self, metafunc: pytest.Metafunc) -> list[dict[str, Any]]:
        studies = self.config.stash[session_fixtures.STUDIES]
        if not studies or has_own_evidence(metafunc):
            return list_members(metafunc, evidence=None)

        is_study_a_parameter = len(studies) > 1 and "evidence" in metafunc.fixturenames
        members = []
        for name, evidence in studies.items():
            for member in self._list_members_of_study(metafunc, evidence):
                if is_study_a_parameter:
                    member = {"evidence": name} | member
                members.append(member)
        return members

    def _list_members_of_study(
        self, metafunc: pytest.Metafunc, evidence: Evidence
    ) -> list[dict[str, Any]]:
        """Lists a claim's members for one study.

        A claim that cannot apply to the study has none. But if it is selected by name or must hold,
        it has one without any values, whose test says that it is not evaluable.
        """
        test = metafunc.definition
        only_if = test.get_closest_marker("only_if")
        if only_if and not only_if.kwargs["function"](evidence):
            return []

        members = list_members(metafunc, evidence)
        reason = _find_reason_not_to_apply(test, evidence)
        if not reason:
            return members

        name = test.name.removeprefix("test_")
        option = self.config.option
        is_selected_by_name = name in option.markexpr or name in option.keyword
        if not is_selected_by_name and not test.get_closest_marker("must_hold"):
            self.not_asked.setdefault(evidence.study.name, {})[name] = reason
            return []

        self.unanswerable_claims.add(name)
        axes = members[0] if members else set(KEY_AXES) & set(metafunc.fixturenames)
        return [dict.fromkeys(axes)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Marks the claims before -m is applied, and applies --depth, --protein and --pair-set."""
        selected = []
        deselected = []
        for item in items:
            key = make_key(getattr(item, "originalname", ""), _get_parameters(item))
            if "claim" in getattr(item, "fixturenames", ()):
                self._register_claim(item, key)

            if self._is_selected(item, key):
                selected.append(item)
            else:
                deselected.append(item)
        items[:] = selected

        self._tell_controller("cellclaims_collected", json.dumps(list(self.collected_keys)))
        self._tell_controller("cellclaims_not_asked", self.not_asked)
        if deselected:
            self.config.hook.pytest_deselected(items=deselected)

    def _register_claim(self, item: pytest.Item, key: Key) -> None:
        item.stash[CLAIM_KEY] = key
        self.collected_keys.add(key)
        if key.claim in self.scope.claim_names:
            item.add_marker(key.claim)

        # A claim is primary unless it is about some depth before the final one.
        final_depths = [study.setup.z for study in self.named_studies.values()] or ["z"]
        if self.opening_error or key.depth is None or key.depth in final_depths:
            item.add_marker("primary")

    def _is_selected(self, item: pytest.Item, key: Key) -> bool:
        # Without a study, or where it cannot apply, a claim has no values that could match.
        has_no_values = self.opening_error or key.claim in self.unanswerable_claims
        if CLAIM_KEY in item.stash and has_no_values:
            return True
        return matches_axis_options(self.config, key)

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        if any(self._is_needed_for_full_run(item) for item in items):
            self.has_deselected_claims = True
        self._tell_controller("cellclaims_deselected", self.has_deselected_claims)

    def _is_needed_for_full_run(self, item: pytest.Item) -> bool:
        """Says whether a test is a claim, or may be what brings a fixture's study to the gate."""
        if CLAIM_KEY in item.stash:
            return True
        return not self.scope.study and "evidence" in getattr(item, "fixturenames", ())

    def _tell_controller(self, name: str, value: object) -> None:
        """Leaves a value that xdist sends to the controller when this worker ends."""
        worker_output = getattr(self.config, "workeroutput", None)
        if worker_output is not None:
            worker_output[name] = value

    # Running a claim

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None]:
        """In a full run, computes all read-outs first, and asks each claim again for robustness."""
        study = self._get_study(item) if CLAIM_KEY in item.stash else None
        if not (study and study.evidence and self.needs_all_readouts(study.evidence)):
            return (yield)

        if study.name not in self.robustness:
            self.robustness[study.name] = Robustness(study.evidence)
            # If all fits are asked for at once, there is other work to do while one takes long.
            study.evidence.work.compute_everything()

        yield

        # A user's claim may have side effects, so it is not asked again.
        if _is_shipped(item) and not _find_reason_not_to_apply(item, study.evidence):
            parameters = dict(_get_parameters(item))
            parameters.pop("evidence", None)
            item.stash[ALTERNATIVES] = self.robustness[study.name].ask_again(
                item.function, item.stash[CLAIM_KEY], parameters
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        """Opens the test's studies. A claim that cannot apply gets its verdict and is not run."""
        is_claim = _is_claim(pyfuncitem)

        # A test without `claim` brings its study to the gate only in a full run, or on request.
        if is_claim or self.is_full or self.asks_for_gate:
            for evidence in _list_evidence(pyfuncitem):
                if evidence not in self.open_studies:
                    self._open_fixture_study(evidence, pyfuncitem)

        study = self._get_study(pyfuncitem)
        if not (is_claim and study and study.evidence):
            return None
        reason = _find_reason_not_to_apply(pyfuncitem, study.evidence)
        if not reason:
            return None

        claim = pyfuncitem.funcargs["claim"]
        claim(Condition(Verdict.NOT_EVALUABLE, reason))
        return True  # which keeps pytest from calling the test

    def _open_fixture_study(self, evidence: Evidence, item: pytest.Item) -> None:
        name = evidence.study.name
        if _is_shipped(item) or name in self.named_studies:
            raise StudyError(
                f"{item.nodeid} gets its evidence from a fixture, in place of the study that is "
                "named. So its verdict would not be of the model in that study's report and gate. "
                "Make claims_study a function that returns this Evidence, or give it another name."
            )

        folder = Path(self.scope.home, "reports", name)
        study = GatedStudy.from_evidence(
            evidence, folder, self.config, self.scope.study_count, is_from_python=True
        )
        item.stash.setdefault(PACKED_STUDIES, []).append(study.pack())
        self.open_studies[evidence] = study

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        """Attaches a message to the reports of a claim, and of a test that opened a study."""
        report = yield

        has_opened_study = PACKED_STUDIES in item.stash
        study = self._get_study(item) if CLAIM_KEY in item.stash or has_opened_study else None
        is_claim = _is_claim(item)

        if is_claim and (call.when == "call" or not report.passed):
            evidence = study.evidence if study else None
            message = judge_test(item, call, report, evidence)
        elif (is_claim and call.when == "setup") or (has_opened_study and call.when == "call"):
            message = Message()  # which only tells the controller that a study has begun
        else:
            return report

        if study:
            message.study = study.name
            message.sketch = study.fingerprint
        message.cases = item.stash.get(PACKED_STUDIES, [])
        message.is_shipped = _is_shipped(item)
        message.attach_to(report)
        return report

    def _get_study(self, item: Any) -> GatedStudy | None:
        """Gives the study under which a test's claim is filed."""
        all_evidence = _list_evidence(item)
        if all_evidence:
            return self.open_studies.get(all_evidence[0])

        # The test may have failed or been skipped before it got its evidence.
        named_studies = list(self.named_studies.values())
        if len(named_studies) == 1:
            return named_studies[0]
        name = str(_get_parameters(item).get("evidence"))
        return self.named_studies.get(name)


def _parametrise(metafunc: pytest.Metafunc, members: list[dict[str, Any]]) -> None:
    """Makes one test for each member, unless the test has no arguments to vary."""
    names = list(members[0])
    if not names:
        return

    rows = []
    ids = []
    for member in members:
        row = [member.get(name) for name in names]
        rows.append(row)
        ids.append("-".join(name_parameter(value) for value in row if value is not None))

    if "evidence" in names:
        # The study's name goes to the session fixture `evidence`, which gives the test that study.
        metafunc.parametrize(names, rows, ids=ids, indirect=["evidence"], scope="session")
    else:
        metafunc.parametrize(names, rows, ids=ids)


def _get_parameters(node: object) -> dict[str, Any]:
    callspec = getattr(node, "callspec", None)
    return getattr(callspec, "params", {})


def _is_placeholder(node: object) -> bool:
    return any(value is NO_MEMBER for value in _get_parameters(node).values())


def _list_evidence(item: Any) -> list[Evidence]:
    """Lists the distinct studies among a test's arguments, with the one called `evidence` first."""
    arguments = getattr(item, "funcargs", None) or {}
    values = [arguments.get("evidence"), *arguments.values()]
    return list(dict.fromkeys(value for value in values if isinstance(value, Evidence)))


def _is_claim(item: Any) -> bool:
    """Says whether a test takes our fixture `claim`, and not another argument of that name."""
    if CLAIM_KEY not in item.stash:
        return False

    # The argument is absent if the test's setup failed before it got that far.
    arguments = _get_parameters(item) | (item.funcargs or {})
    return "claim" not in arguments or isinstance(arguments["claim"], Claim)


def _is_shipped(item: pytest.Item) -> bool:
    return item.path.parent.resolve() == SHIPPED_CLAIMS


def _find_reason_not_to_apply(test: pytest.Item, evidence: Evidence) -> str | None:
    """Asks the claim's marker `needs` what the study lacks, such as a head."""
    needs = test.get_closest_marker("needs")
    if not needs:
        return None
    return needs.kwargs["function"](evidence)
