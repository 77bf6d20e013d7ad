"""The part of the plugin that every process has: it opens the study, collects claims and judges each."""

import importlib
import json
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from ..engine import progress
from ..evidence.evidence import Evidence
from ..fixtures import claim, session
from ..fixtures.claim import Claim
from ..judge.conditions import Condition, Verdict
from ..judge.findings import Key
from ..pages.formats.blocks import Page
from ..pages.formats.notices import append_summary, folder_of_refused, notice, replace_page
from ..study.errors import StudyError
from .cases import GatedStudy
from .controller import Controller
from .discovery import FIXTURES, GATE_OPTIONS, INSTALLED, Scope
from .messages import ALTERNATIVES, KEY, Message, judge_test
from .opening import open_named_cases
from .parameters import AXES, has_own_evidence, list_members, make_key, name_parameter
from .robustness import Robustness

PACKED_CASES = pytest.StashKey[list[str]]()
NO_MEMBER = object()
OVERRIDDEN = (
    "gets its evidence from a fixture, in place of the study that is named. So its verdict would not be of the model "
    "in that study's report and gate. Make claims_study a function that returns this Evidence, or give it another name."
)


def start(config: pytest.Config, scope: Scope) -> None:
    for name in scope.names:
        config.addinivalue_line("markers", f"{name}: the claim of that name")
    config.addinivalue_line("markers", "primary: claims at depth z, which give the diagnosis")
    config.addinivalue_line(
        "markers", "over(variant, depth, protein, pair_set): the values that a claim takes"
    )
    config.addinivalue_line("markers", "must_hold: the claim fails unless it is supported")
    config.addinivalue_line(
        "markers", "needs(function): of the evidence, to the reason why the claim cannot apply"
    )
    config.addinivalue_line(
        "markers", "only_if(function): of the evidence, to whether the study has this claim"
    )
    if scope.arguments is not None:
        config.args[:] = scope.arguments
    config.add_cleanup((cleanup := ExitStack()).close)
    cleanup.enter_context(progress.logging_to_stderr())
    run = Run(config, scope)
    for plugin in (
        run,
        session,
        claim,
        *([] if hasattr(config, "workerinput") else [Controller(run)]),
    ):
        config.pluginmanager.register(plugin)


def _parameters(node: object) -> dict[str, Any]:
    return getattr(getattr(node, "callspec", None), "params", {})


class InstalledClaims(pytest.Module):
    def _getobj(self) -> Any:
        return importlib.import_module(f"cellclaims.claims.{self.path.stem}")


class Run:
    def __init__(self, config: pytest.Config, scope: Scope) -> None:
        self.config, self.scope = config, scope
        self.named: dict[str, GatedStudy] = {}  # the studies that claims_study or --study gives
        self.met: dict[
            Evidence, GatedStudy
        ] = {}  # those, and the ones that tests have got from fixtures of their own
        self.robustness: dict[str, Robustness] = {}  # by study, once all its read-outs are computed
        self.deselected = False
        self.collected: set[Key] = set()  # before any is deselected
        self.not_asked: dict[str, dict[str, str]] = {}  # by study and claim, why that cannot apply
        self.unanswerable: set[str] = set()  # such claims that are collected all the same
        self.is_dry: bool = config.option.collectonly or config.option.setuponly
        self.accepting: bool = config.option.claims_accept
        self.asks_for_the_gate = any(map(config.getoption, GATE_OPTIONS))
        self.is_narrowed = bool(
            config.option.keyword or config.option.markexpr or config.option.deselect
        )
        self.failure: Exception | None = None  # why the study could not be opened

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """The controller comes here before it starts any worker, so a wrong study gets one message."""
        try:
            self._open()
        except Exception as error:
            self.failure = error
            # A selection may turn out to have no claim, and then the study does not matter.
            if self.asks_for_the_gate or not self.is_narrowed:
                self.refuse()

    def refuse(self) -> None:
        """Ends a run that needs a study which could not be opened."""
        assert self.failure
        if not self.is_dry:
            if folder := folder_of_refused(self.scope.study, Path(self.scope.home)):
                replace_page(folder, "report", str(self.failure))
            self.summarise(notice(str(self.failure)))
        if isinstance(self.failure, StudyError):
            raise pytest.UsageError(str(self.failure)) from None
        raise self.failure

    def summarise(self, page: Page) -> None:
        if path := self.config.option.claims_summary:
            append_summary(self.config.invocation_params.dir / Path(path).expanduser(), page)

    def _open(self) -> None:
        option = self.config.option
        if self.accepting and (option.claims_check or option.claims_strict):
            raise StudyError(
                "--claims-accept replaces what --claims-check and --claims-strict compare with. Pass one."
            )
        is_writing = not (self.is_dry or hasattr(self.config, "workerinput"))
        self.named = open_named_cases(self.config, self.scope, is_writing)
        self.met = {case.evidence: case for case in self.named.values() if case.evidence}
        self.config.stash[session.STUDIES] = {
            case.name: evidence for evidence, case in self.met.items()
        }

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return str(collection_path.resolve()) in self.scope.of_others or None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        report.result[:] = [
            node
            for node in report.result
            if not any(v is NO_MEMBER for v in _parameters(node).values())
        ]
        if isinstance(collector, pytest.Session):
            for name in self.scope.added:
                report.result.append(
                    InstalledClaims.from_parent(
                        collector, path=INSTALLED / name, nodeid=f"claims/{name}"
                    )
                )
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if self.failure or not set(FIXTURES) & set(metafunc.fixturenames):
            return
        studies = self.config.stash[session.STUDIES]
        if not studies or has_own_evidence(metafunc):
            members = list_members(metafunc, None)
        else:
            members = []
            for name, evidence in studies.items():
                of_study = (
                    {"evidence": name}
                    if len(studies) > 1 and "evidence" in metafunc.fixturenames
                    else {}
                )
                members += [of_study | member for member in self._list_members(metafunc, evidence)]

        if (
            not members
        ):  # an empty list would become a skipped test, and a skipped claim fails the gate
            fixture = next(name for name in FIXTURES if name in metafunc.fixturenames)
            metafunc.parametrize(fixture, [NO_MEMBER])
        elif names := list(members[0]):
            rows = [[member.get(name) for name in names] for member in members]
            ids = [
                "-".join(name_parameter(value) for value in row if value is not None)
                for row in rows
            ]
            by_study: dict[str, Any] = (
                {"indirect": ["evidence"], "scope": "session"} if "evidence" in names else {}
            )
            metafunc.parametrize(names, rows, ids=ids, **by_study)

    def _list_members(self, metafunc: pytest.Metafunc, evidence: Evidence) -> list[dict[str, Any]]:
        """A claim that cannot apply to a study is left out. If it is named or must hold, one test says so."""
        test, option = metafunc.definition, self.config.option
        only_if = test.get_closest_marker("only_if")
        if only_if and not only_if.kwargs["function"](evidence):
            return []
        members = list_members(metafunc, evidence)
        if not (lacking := _find_lack(test, evidence)):
            return members

        name = test.name.removeprefix("test_")
        if test.get_closest_marker("must_hold") or name in f"{option.markexpr} {option.keyword}":
            self.unanswerable.add(name)
            return [
                dict.fromkeys(members[0] if members else set(AXES) & set(metafunc.fixturenames))
            ]
        self.not_asked.setdefault(evidence.study.name, {})[name] = lacking
        return []

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        """Opens the test's studies. A claim that turns out not to apply gets its verdict without being run."""
        # A test without `claim` brings its study to the gate only in a run that has all tests, or asks for that.
        if _is_a_claim(pyfuncitem) or self.is_full or self.asks_for_the_gate:
            for evidence in _list_evidence(pyfuncitem):
                self._meet(evidence, pyfuncitem)

        case = self._get_case(pyfuncitem)
        if (
            case
            and case.evidence
            and _is_a_claim(pyfuncitem)
            and (lacking := _find_lack(pyfuncitem, case.evidence))
        ):
            pyfuncitem.funcargs["claim"](Condition(Verdict.NOT_EVALUABLE, lacking))
            return True
        return None

    def _meet(self, evidence: Evidence, item: pytest.Item) -> None:
        if evidence in self.met:
            return
        if _is_shipped(item) or evidence.study.name in self.named:
            raise StudyError(f"{item.nodeid} {OVERRIDDEN}")
        folder = Path(self.scope.home, "reports", evidence.study.name)
        case = GatedStudy.open(
            evidence, folder, self.config, self.scope.studies, is_from_python=True
        )
        item.stash.setdefault(PACKED_CASES, []).append(case.pack())
        self.met[evidence] = case

    def _get_case(self, item: Any) -> GatedStudy | None:
        """Gives the study of a test that may have failed or been skipped before it had its evidence."""
        if studies := _list_evidence(item):
            return self.met.get(studies[0])
        return self.named.get(str(_parameters(item).get("evidence"))) or self._get_only_case()

    def _get_only_case(self) -> GatedStudy | None:
        return next(iter(self.named.values())) if len(self.named) == 1 else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        final_depths = [None, *([case.setup.z for case in self.named.values()] or ["z"])]
        chosen = {axis: self.config.getoption(axis) for axis in AXES[1:]}
        kept, unwanted = [], []
        for item in items:
            key = make_key(getattr(item, "originalname", ""), _parameters(item))
            if "claim" in getattr(item, "fixturenames", ()):
                item.stash[KEY] = key
                self.collected.add(key)
                if key.claim in self.scope.names:
                    item.add_marker(key.claim)
                if self.failure or key.depth in final_depths:
                    item.add_marker("primary")
            is_wanted = all(
                not values or getattr(key, axis) in values for axis, values in chosen.items()
            )
            is_kept_anyway = KEY in item.stash and (self.failure or key.claim in self.unanswerable)
            (kept if is_wanted or is_kept_anyway else unwanted).append(item)
        items[:] = kept

        output = getattr(self.config, "workeroutput", {})
        output["cellclaims_collected"] = json.dumps(list(self.collected))
        output["cellclaims_not_asked"] = self.not_asked
        if unwanted:
            self.config.hook.pytest_deselected(items=unwanted)

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        self.deselected |= any(
            KEY in item.stash or self._is_of_a_fixtures_study(item) for item in items
        )
        getattr(self.config, "workeroutput", {})["cellclaims_deselected"] = self.deselected

    def _is_of_a_fixtures_study(self, item: pytest.Item) -> bool:
        return not self.scope.study and "evidence" in getattr(item, "fixturenames", ())

    @property
    def is_full(self) -> bool:
        return self.scope.whole and not self.deselected and not self.config.getoption("lf", False)

    def needs_all_readouts(self, evidence: Evidence) -> bool:
        """A full run of the shipped claims on look-alike pairs writes every table of the read-outs."""
        return self.is_full and evidence.study.has_pairs and evidence.study.name in self.named

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None]:
        case = self._get_case(item) if KEY in item.stash else None
        if not (case and case.evidence and self.needs_all_readouts(case.evidence)):
            return (yield)
        if case.name not in self.robustness:
            # A full run needs everything. Asked for at once, there is always other work while one fit is long.
            self.robustness[case.name] = Robustness(case.evidence)
            case.evidence.work.compute_everything()
        yield
        if _is_shipped(item) and not _find_lack(
            item, case.evidence
        ):  # a user's claim may have side effects, so it is not asked again
            parameters = {
                name: value for name, value in _parameters(item).items() if name != "evidence"
            }
            asked = self.robustness[case.name].ask_again(item.function, item.stash[KEY], parameters)
            item.stash[ALTERNATIVES] = list(asked)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        case = self._get_case(item) if KEY in item.stash or PACKED_CASES in item.stash else None
        if _is_a_claim(item) and (call.when == "call" or not report.passed):
            message = judge_test(item, call, report, case)
        elif (_is_a_claim(item) and call.when == "setup") or (
            PACKED_CASES in item.stash and call.when == "call"
        ):
            message = Message()  # which tells the controller that a study has begun
        else:
            return report
        if case:
            message.study, message.sketch = case.name, case.sketch
        message.cases = item.stash.get(PACKED_CASES, [])
        message.is_shipped = _is_shipped(item)
        message.attach_to(report)
        return report


def _list_evidence(item: Any) -> list[Evidence]:
    """Lists the studies among a test's arguments. Its claim is filed under the first, which is `evidence` if it can."""
    arguments = getattr(item, "funcargs", None) or {}
    values = [arguments.get("evidence"), *arguments.values()]
    return list(dict.fromkeys(value for value in values if isinstance(value, Evidence)))


def _is_a_claim(item: Any) -> bool:
    """Another project's tests may have an argument called claim of their own."""
    arguments = _parameters(item) | (item.funcargs or {})
    return KEY in item.stash and isinstance(arguments.get("claim", Claim()), Claim)


def _is_shipped(item: pytest.Item) -> bool:
    return item.path.parent.resolve() == INSTALLED


def _find_lack(test: pytest.Item, evidence: Evidence) -> str | None:
    needs = test.get_closest_marker("needs")
    return needs.kwargs["function"](evidence) if needs else None
