"""What a test sends to the controlling process, and how a claim's test becomes a finding.

A `Message` travels as an attribute of the test's report, which xdist carries from a worker to the
controller. It is JSON text, because xdist silently drops a report that it cannot serialise, such as
one with a NumPy scalar.
"""

from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict

from ..evidence.evidence import Evidence
from ..judge.conditions import Condition, Verdict
from ..judge.findings import SKIPPED, Finding, Key
from ..measure.measurements import Measurement
from ..pages.claims.run import Alternative
from ..study.errors import ClaimError, StudyError
from .gated_study import StudyFingerprint
from .rules import describe_basis

# In the stash of each test that takes `claim`: its key, and the findings of asking it again.
CLAIM_KEY = pytest.StashKey[Key]()
ALTERNATIVES = pytest.StashKey[list[Alternative]]()


class Message(BaseModel):
    """What the controller learns from one test. One without a finding says that a study began."""

    # A measurement may be NaN, which pydantic would otherwise write as null.
    model_config = ConfigDict(ser_json_inf_nan="constants")

    study: str | None = None  # its name; None if the test did not get as far as its evidence
    cases: list[str] = []  # a packed `GatedStudy` for each fixture's study that is new to a process
    sketch: StudyFingerprint | None = None  # the study's fingerprint in that process
    broke: str | None = None  # an error that breaks the whole run
    finding: Finding | None = None
    is_unmet: bool = False  # the claim must hold and does not, or it has a mistake
    is_shipped: bool = False  # the claim comes with cellclaims
    statement: str = ""  # the first paragraph of the claim's docstring
    measurements: list[Measurement] = []  # those that the claim consulted
    alternatives: list[Alternative] = []

    @classmethod
    def from_report(cls, report: pytest.TestReport) -> "Message":
        """Reads a report's message, which is empty if the report has none."""
        return cls.model_validate_json(getattr(report, "cellclaims", "{}"))

    def attach_to(self, report: pytest.TestReport) -> None:
        vars(report)["cellclaims"] = self.model_dump_json()


def has_message(report: pytest.TestReport) -> bool:
    return hasattr(report, "cellclaims")


def judge_test(
    item: Any, call: pytest.CallInfo[None], report: pytest.TestReport, evidence: Evidence | None
) -> Message:
    """Turns a claim's test that has run, failed or been skipped into a message.

    This also rewrites the test's `report`, where the verdict makes it fail or where its error needs
    no traceback.
    """
    key = item.stash[CLAIM_KEY]
    measurements = _take_consulted_measurements(evidence) if evidence else []
    if report.failed:
        return _explain_failure(item, call, report)

    if report.skipped:
        condition = Condition(Verdict.NOT_EVALUABLE, SKIPPED)
    else:
        condition = item.funcargs["claim"].condition

    if condition is None:
        _fail_test(report, "The test takes `claim`, but never calls it.")
        return Message(broke=f"{key.claim} never calls claim()")
    if not evidence and not report.skipped:
        _fail_test(report, "The test makes a claim of no study. Take the fixture `evidence`.")
        return Message(broke=f"{key.claim} takes no cellclaims.Evidence as `evidence`")

    finding = Finding.from_condition(key, condition)
    if evidence:
        finding.basis = describe_basis(finding.claim, condition, evidence.loaded)
    _add_junit_properties(item, finding)

    must_hold = item.get_closest_marker("must_hold") is not None
    is_unmet = must_hold and not condition.holds
    if is_unmet:
        _fail_test(report, f"{finding.key} must hold, but is {finding}")
        vars(report).pop("wasxfail", None)  # an xfail mark does not excuse it

    return Message(
        finding=finding,
        is_unmet=is_unmet,
        statement=_read_statement(item),
        measurements=measurements,
        alternatives=item.stash.get(ALTERNATIVES, []),
    )


def _take_consulted_measurements(evidence: Evidence) -> list[Measurement]:
    """Gives the measurements that the claim asked for, and clears them for the next claim."""
    measurements = list(evidence.consulted.values())
    evidence.consulted = {}
    return measurements


def _fail_test(report: pytest.TestReport, reason: str) -> None:
    report.outcome = "failed"
    report.longrepr = reason


def _add_junit_properties(item: pytest.Item, finding: Finding) -> None:
    item.user_properties.append(("verdict", finding.verdict.value))
    for estimate in finding.conditions:
        item.user_properties.append((estimate.name, estimate.interval))


def _read_statement(item: pytest.Function) -> str:
    """Gives the first paragraph of the test's docstring, on one line."""
    docstring = item.function.__doc__ or ""
    first_paragraph = docstring.strip().split("\n\n")[0]
    return " ".join(first_paragraph.split())


def _explain_failure(item: Any, call: pytest.CallInfo[None], report: pytest.TestReport) -> Message:
    """Gives the message of a test that raised an error.

    A mistake in a claim fails that claim alone. Any other error breaks the run, and a fault in the
    study also stops it.
    """
    key = item.stash[CLAIM_KEY]
    error = call.excinfo.value if call.excinfo else None

    if isinstance(error, ClaimError):
        report.longrepr = str(error)
        condition = Condition(Verdict.NOT_EVALUABLE, str(error))
        return Message(finding=Finding.from_condition(key, condition), is_unmet=True)

    if isinstance(error, StudyError):
        reason = "cellclaims stopped; its message follows"
        report.longrepr = reason
        item.session.shouldstop = reason
        return Message(broke=str(error))

    if call.when == "setup":
        return Message(broke=f"a fixture of {item.name} raised {error!r}")
    return Message(broke=f"{key.claim} raised an error")
