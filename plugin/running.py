"""The part of the plugin that every process has: it opens the study, collects claims and judges each."""

import importlib
import json
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from ..encoders.loading import FoundModel
from ..engine import progress
from ..engine.runner import Runner
from ..evidence.evidence import Evidence
from ..evidence.readouts.measurements import compute_all
from ..fixtures import claim, session
from ..judge.conditions import Condition, Verdict
from ..judge.findings import SKIPPED, Finding, Key
from ..measure.identity import identify_cells
from ..measure.measurements import read_reference
from ..pages.claims.run import Alternative
from ..pages.formats.folders import require_replaceable
from ..pages.formats.notices import folder_of_refused, replace_page
from ..study.errors import ClaimError, StudyError, listed
from ..study.loading import find_study, load_study, report_folder
from ..study.schema import ALL
from .accepting import read_accepted
from .controller import Controller
from .discovery import GATE_OPTIONS, INSTALLED, Scope
from .gate import Gate
from .messages import Message
from .parameters import AXES, key_of, label, parameter_sets
from .robustness import Robustness
from .rules import basis_of

KEY = pytest.StashKey[Key]()
ALTERNATIVES = pytest.StashKey[list[Alternative]]()
NO_MEMBER = object()


def start(config: pytest.Config, scope: Scope) -> None:
    for name in scope.names:
        config.addinivalue_line("markers", f"{name}: the claim of that name")
    config.addinivalue_line("markers", "primary: claims at depth z, which give the diagnosis")
    config.addinivalue_line("markers", "over(variant, depth, protein, pair_set): the values that a claim takes")
    config.addinivalue_line("markers", "must_hold: the claim fails unless it is supported")
    config.addinivalue_line("markers", "needs(function): of the evidence, to the reason why the claim cannot apply")
    config.addinivalue_line("markers", "only_if(function): of the evidence, to whether the study has this claim")
    if scope.arguments is not None:
        config.args[:] = scope.arguments
    config.add_cleanup((cleanup := ExitStack()).close)
    cleanup.enter_context(progress.shown())
    run = Run(config, scope)
    for plugin in (run, session, claim, *([] if hasattr(config, "workerinput") else [Controller(run)])):
        config.pluginmanager.register(plugin)


def _parameters(node: object) -> dict[str, Any]:
    return getattr(getattr(node, "callspec", None), "params", {})


class InstalledClaims(pytest.Module):
    def _getobj(self) -> Any:
        return importlib.import_module(f"cellclaims.claims.{self.path.stem}")


class Run:
    def __init__(self, config: pytest.Config, scope: Scope) -> None:
        self.config, self.scope = config, scope
        self.deselected = self.is_computed = False
        self.collected: set[Key] = set()  # before any is deselected
        self.is_dry: bool = config.option.collectonly or config.option.setuponly
        self.accepting: bool = config.option.claims_accept
        self.asks_for_the_gate = any(map(config.getoption, GATE_OPTIONS))
        self.is_narrowed = bool(config.option.keyword or config.option.markexpr or config.option.deselect)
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
        if not self.is_dry and (folder := folder_of_refused(self.scope.study, Path(self.scope.home))):
            replace_page(folder, "report", str(self.failure))
        if isinstance(self.failure, StudyError):
            raise pytest.UsageError(str(self.failure)) from None
        raise self.failure

    def _open(self) -> None:
        option, sent = self.config.option, getattr(self.config, "workerinput", None)
        if self.accepting and (option.claims_check or option.claims_strict):
            raise StudyError("--claims-accept replaces what --claims-check and --claims-strict compare with. Pass one.")
        home = Path(self.scope.home)
        study = load_study(find_study(self.scope.study, home), option.study_data, option.study_model)
        self.folder = report_folder(study, home)
        if not (self.is_dry or sent):
            require_replaceable(self.folder, "report", ["report.md", "report.html", "findings.json"])
        read_reference(study)  # a wrong table is told now, not after hours of work
        found = FoundModel(*self.scope.found_model) if self.scope.found_model else None
        self.evidence = self.config.stash[session.EVIDENCE] = Evidence(
            study, found_model=found, runner=Runner(option.claims_scheduler)
        )
        accepted = read_accepted(self.folder, self.evidence.opened)
        cells = identify_cells(self.evidence.opened.cells, self.evidence.opened.question) if accepted else {}
        demands = option.claims_check, option.claims_strict
        self.gate = Gate(accepted, self.evidence.study, *demands, self.scope.studies, cells)
        if accepted and not self.gate.other_question:
            self.evidence.work.accepted = accepted.to_figures()
        self.robustness = Robustness(self.evidence)
        self.scope.found_model = FoundModel.from_model(self.evidence.opened.model)
        for axis in AXES[1:]:
            known = getattr(self.evidence, f"{axis}s")
            if unknown := [value for value in getattr(option, axis) or () if value not in known]:
                raise StudyError(f"--{axis.replace('_', '-')} names {listed(unknown)}; the study has {listed(known)}.")

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return str(collection_path.resolve()) in self.scope.of_others or None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        report.result[:] = [
            node for node in report.result if not any(v is NO_MEMBER for v in _parameters(node).values())
        ]
        if isinstance(collector, pytest.Session):
            for name in self.scope.added:
                report.result.append(
                    InstalledClaims.from_parent(collector, path=INSTALLED / name, nodeid=f"claims/{name}")
                )
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if self.failure or not {"claim", "evidence"} & set(metafunc.fixturenames):
            return
        only_if = metafunc.definition.get_closest_marker("only_if")
        if only_if and not only_if.kwargs["function"](self.evidence):
            metafunc.parametrize("evidence", [NO_MEMBER])
            return
        over = metafunc.definition.get_closest_marker("over")
        written = (mark.args[0] for mark in metafunc.definition.iter_markers("parametrize") if mark.args)
        given = {name.strip() for names in written for name in (names.split(",") if isinstance(names, str) else names)}
        axes = [*AXES, "label"] if ALL in self.evidence.proteins or self.evidence.study.data.condition else AXES
        names = [name for name in axes if name in metafunc.fixturenames and name not in given]
        # An empty list would become a skipped test, and a skipped claim fails the gate.
        found = parameter_sets(names, over.kwargs if over else {}, self.evidence) or [dict.fromkeys(names, NO_MEMBER)]
        if found[0] and self._lacks(metafunc.definition):  # one test says so for all
            metafunc.parametrize(names, [[None] * len(names)], ids=[""])
        elif found[0]:
            rows = [list(member.values()) for member in found]
            metafunc.parametrize(list(found[0]), rows, ids=["-".join(map(label, row)) for row in rows])

    def _lacks(self, test: pytest.Item) -> str | None:
        needs = test.get_closest_marker("needs")
        return needs.kwargs["function"](self.evidence) if needs else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        """A claim that cannot apply gets its verdict without being run."""
        if KEY in pyfuncitem.stash and (lacking := self._lacks(pyfuncitem)):
            pyfuncitem.funcargs["claim"](Condition(Verdict.NOT_EVALUABLE, lacking))
            return True
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        kept, unwanted = [], []
        for item in items:
            key = key_of(getattr(item, "originalname", ""), _parameters(item))
            if "claim" in getattr(item, "fixturenames", ()):
                item.stash[KEY] = key
                self.collected.add(key)
                if key.claim in self.scope.names:
                    item.add_marker(key.claim)
                if self.failure or key.depth in (None, self.evidence.z):
                    item.add_marker("primary")
            chosen = {axis: self.config.getoption(axis) for axis in AXES[1:]}
            is_wanted = all(not values or getattr(key, axis) in values for axis, values in chosen.items())
            (kept if is_wanted or (KEY in item.stash and (self.failure or self._lacks(item))) else unwanted).append(
                item
            )
        items[:] = kept
        getattr(self.config, "workeroutput", {})["cellclaims_collected"] = json.dumps(list(self.collected))
        if unwanted:
            self.config.hook.pytest_deselected(items=unwanted)

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        self.deselected |= any(KEY in item.stash for item in items)
        getattr(self.config, "workeroutput", {})["cellclaims_deselected"] = self.deselected

    @property
    def is_full(self) -> bool:
        return self.scope.whole and not self.deselected and not self.config.getoption("lf", False)

    @property
    def needs_all_readouts(self) -> bool:
        """A full run of claims on look-alike pairs writes every table of the read-outs."""
        return self.is_full and self.evidence.study.has_pairs

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None]:
        is_in_full_run = KEY in item.stash and self.needs_all_readouts
        if is_in_full_run and not self.is_computed:
            # A full run needs everything. Asked for at once, there is always other work while one fit is long.
            self.is_computed = True
            compute_all(self.evidence.readouts)
        yield
        # A user's claim may have side effects, so it is not asked again.
        if is_in_full_run and item.path.parent.resolve() == INSTALLED and not self._lacks(item):
            asked = self.robustness.ask_again(item.function, item.stash[KEY], _parameters(item))
            item.stash[ALTERNATIVES] = list(asked)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if KEY in item.stash and (call.when == "call" or not report.passed):
            self._judge(item, call, report).attach_to(report)
        elif KEY in item.stash and call.when == "setup":
            Message().attach_to(report)  # which tells the controller that a claim has begun
        return report

    def _judge(self, item: Any, call: pytest.CallInfo[None], report: pytest.TestReport) -> Message:
        consulted, self.evidence.consulted = list(self.evidence.consulted.values()), {}
        if report.failed:
            if call.excinfo and isinstance(call.excinfo.value, ClaimError):
                report.longrepr = mistake = str(call.excinfo.value)
                return Message(
                    finding=Finding.of(item.stash[KEY], Condition(Verdict.NOT_EVALUABLE, mistake)), is_unmet=True
                )
            if call.excinfo and isinstance(call.excinfo.value, StudyError):
                report.longrepr = item.session.shouldstop = "cellclaims stopped; its message follows"
                return Message(broke=str(call.excinfo.value))
            return Message(broke=f"{item.stash[KEY].claim} raised an error")
        condition = Condition(Verdict.NOT_EVALUABLE, SKIPPED) if report.skipped else item.funcargs["claim"].condition
        if condition is None:
            report.outcome, report.longrepr = "failed", "The test takes `claim`, but never calls it."
            return Message(broke=f"{item.stash[KEY].claim} never calls claim()")
        finding = Finding.of(item.stash[KEY], condition)
        finding.basis = basis_of(finding.claim, condition, self.evidence.opened)
        item.user_properties.append(("verdict", finding.verdict.value))
        is_unmet = bool(item.get_closest_marker("must_hold")) and finding.verdict != Verdict.SUPPORTED
        if is_unmet:
            report.outcome, report.longrepr = "failed", f"{finding.key} must hold, but is {finding}"
            vars(report).pop("wasxfail", None)
        statement = " ".join((item.function.__doc__ or "").strip().split("\n\n")[0].split())
        alternatives = item.stash.get(ALTERNATIVES, [])
        return Message(
            finding=finding, is_unmet=is_unmet, statement=statement, measurements=consulted, alternatives=alternatives
        )
