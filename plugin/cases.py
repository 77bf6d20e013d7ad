"""One study of a pytest run, with its report folder and its gate. A run may have several."""

import base64
import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pytest
from pydantic import BaseModel

from ..evidence.evidence import Evidence
from ..judge.findings import read_findings
from ..measure.provenance.setup import Setup, describe_setup
from ..measure.question.question import match_target_names
from ..pages.diagnosis.results import Results
from ..study.errors import StudyError
from .gate import Gate

SAMPLED_CELLS, SAMPLED_COLUMNS = 8, 4


class StudyFingerprint(BaseModel):
    """Enough of a study that Python made to tell whether two tests, or two workers, were given the same one."""

    question: str
    values: list[float]  # a few of each depth and of any head

    @classmethod
    def from_evidence(cls, evidence: Evidence) -> Self:
        embedded, tested = evidence.material.embedded(), evidence.loaded.question.layout.tested
        tables = [*embedded.depths.values(), *([embedded.head.panel] if embedded.head else [])]
        rows = tested[:: max(len(tested) // SAMPLED_CELLS, 1)]
        values = np.concatenate([table[rows, :SAMPLED_COLUMNS].ravel() for table in tables])
        return cls(question=repr(evidence.study.question()), values=np.nan_to_num(values).tolist())

    def matches(self, other: "StudyFingerprint") -> bool:
        """A GPU may round the same model otherwise in each process."""
        if self.question != other.question or len(self.values) != len(other.values):
            return False
        return np.allclose(self.values, other.values, atol=1e-3 * np.std(self.values))


@dataclass
class GatedStudy:
    """Each process that has a study's `evidence` opens its case.

    The controller never sees a fixture. So a study from one is sent to it, with `results` in place of the evidence.
    """

    folder: Path
    setup: Setup
    gate: Gate
    spellings: dict[str, str]  # what the study now calls each accepted protein
    sketch: StudyFingerprint | None  # none for a study file, which every process reads alike
    evidence: Evidence | None
    results: Results | None = None

    @classmethod
    def open(
        cls,
        evidence: Evidence,
        folder: Path,
        config: pytest.Config,
        studies: int,
        is_from_python: bool,
    ) -> Self:
        loaded = evidence.loaded
        setup = describe_setup(loaded, evidence.depths)
        accepted, spellings = read_findings(folder / "accepted.json"), {}
        if accepted:
            spellings = match_target_names(accepted.proteins, loaded.cells, loaded.question)
            accepted = accepted.with_proteins_named(spellings)

        check, strict = config.option.claims_check, config.option.claims_strict
        gate = Gate(
            accepted, evidence.study.without_arrays(), check, strict, studies, setup.cell_digests
        )
        if accepted and not gate.other_question:
            evidence.work.accepted = accepted.to_figures()
        sketch = StudyFingerprint.from_evidence(evidence) if is_from_python else None
        return cls(folder, setup, gate, spellings, sketch, evidence)

    @property
    def name(self) -> str:
        return self.setup.name

    def answer(self) -> Results:
        results = self.results or (self.evidence and self.evidence.answer())
        assert results
        return results

    def pack(self) -> str:
        """It goes only from one process of this pytest run to another, so a pickle is safe."""
        return base64.b64encode(
            pickle.dumps(replace(self, evidence=None, results=self.answer()))
        ).decode()

    @staticmethod
    def unpack(text: str) -> "GatedStudy":
        return pickle.loads(base64.b64decode(text))


def list_accepted_from_python(reports: Path) -> list[str]:
    """Names the accepted studies that a fixture or function gave. A study file's may be run by another command."""
    names = []
    for path in sorted(reports.glob("*/accepted.json")):
        with suppress(StudyError):  # it is told when its own study runs
            if (accepted := read_findings(path)) and accepted.is_from_python:
                names.append(path.parent.name)
    return names
