"""What a claim's test sends to the controller. It goes as JSON text, as xdist drops a report that it cannot send."""

from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict

from ..judge.conditions import Condition, Verdict
from ..judge.findings import SKIPPED, Finding, Key
from ..measure.measurements import Measurement
from ..pages.claims.run import Alternative
from ..study.errors import ClaimError, StudyError
from .cases import GatedStudy, StudyFingerprint
from .rules import describe_basis

KEY = pytest.StashKey[Key]()
ALTERNATIVES = pytest.StashKey[list[Alternative]]()


class Message(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    study: str | None = None  # its name; none if the test did not get as far as its evidence
    cases: list[str] = []  # packed, the first time that a process meets a study from a fixture
    sketch: StudyFingerprint | None = None
    broke: str | None = None
    finding: Finding | None = None
    is_unmet: bool = False  # it must hold, and does not
    is_shipped: bool = False
    statement: str = ""
    measurements: list[Measurement] = []
    alternatives: list[Alternative] = []

    def attach_to(self, report: pytest.TestReport) -> None:
        vars(report)["cellclaims"] = self.model_dump_json()

    @staticmethod
    def is_on(report: pytest.TestReport) -> bool:
        return hasattr(report, "cellclaims")

    @classmethod
    def on(cls, report: pytest.TestReport) -> "Message":
        return cls.model_validate_json(getattr(report, "cellclaims", "{}"))


def judge_test(
    item: Any, call: pytest.CallInfo[None], report: pytest.TestReport, case: GatedStudy | None
) -> Message:
    """It also rewrites the test's `report`, where the verdict makes it fail or its error needs no traceback."""
    key, evidence, consulted = item.stash[KEY], case and case.evidence, []
    if evidence:
        consulted, evidence.consulted = list(evidence.consulted.values()), {}
    if report.failed:
        return _explain_failure(item, call, report)

    condition = (
        Condition(Verdict.NOT_EVALUABLE, SKIPPED)
        if report.skipped
        else item.funcargs["claim"].condition
    )
    if condition is None:
        report.outcome, report.longrepr = "failed", "The test takes `claim`, but never calls it."
        return Message(broke=f"{key.claim} never calls claim()")
    if not (evidence or report.skipped):
        report.outcome, report.longrepr = (
            "failed",
            "The test makes a claim of no study. Take the fixture `evidence`.",
        )
        return Message(broke=f"{key.claim} takes no cellclaims.Evidence as `evidence`")

    finding = Finding.from_condition(key, condition)
    if evidence:
        finding.basis = describe_basis(finding.claim, condition, evidence.loaded)
    item.user_properties.append(("verdict", finding.verdict.value))  # for JUnit
    item.user_properties.extend(
        (estimate.name, estimate.interval) for estimate in finding.conditions
    )

    is_unmet = bool(item.get_closest_marker("must_hold")) and not condition.holds
    if is_unmet:
        report.outcome, report.longrepr = "failed", f"{finding.key} must hold, but is {finding}"
        vars(report).pop("wasxfail", None)
    first_paragraph = (item.function.__doc__ or "").strip().split("\n\n")[0]
    return Message(
        finding=finding,
        is_unmet=is_unmet,
        statement=" ".join(first_paragraph.split()),
        measurements=consulted,
        alternatives=item.stash.get(ALTERNATIVES, []),
    )


def _explain_failure(item: Any, call: pytest.CallInfo[None], report: pytest.TestReport) -> Message:
    """A mistake in a claim fails that claim alone. Any other error breaks the run."""
    key, error = item.stash[KEY], call.excinfo and call.excinfo.value
    if isinstance(error, ClaimError):
        report.longrepr = str(error)
        return Message(
            finding=Finding.from_condition(key, Condition(Verdict.NOT_EVALUABLE, str(error))),
            is_unmet=True,
        )
    if isinstance(error, StudyError):
        report.longrepr = item.session.shouldstop = "cellclaims stopped; its message follows"
        return Message(broke=str(error))
    if call.when == "setup":
        return Message(broke=f"a fixture of {item.name} raised {error!r}")
    return Message(broke=f"{key.claim} raised an error")
