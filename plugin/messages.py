"""What a claim's test sends to the controller. It goes as JSON text, as xdist drops a report that it cannot send."""

import pytest
from pydantic import BaseModel, ConfigDict

from ..judge.findings import Finding
from ..measure.measurements import Measurement
from ..pages.claims.run import Alternative
from .cases import StudyFingerprint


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
