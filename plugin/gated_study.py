"""One study of a pytest run, with its report folder and its gate. A run may have several.

A study from a file is read alike by every process. A study from Python, which a function or a
fixture makes, is made anew in each. So it carries a fingerprint, by which the controlling process
checks that all got the same one.
"""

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

# A fingerprint has the first few columns of about this many cells, from each table.
FINGERPRINT_CELLS = 8
FINGERPRINT_COLUMNS = 4
# By how much the values of two fingerprints may differ, in their standard deviations.
FINGERPRINT_TOLERANCE = 1e-3


class StudyFingerprint(BaseModel):
    """Enough of a study to tell whether two tests, or two workers, were given the same one."""

    question: str
    values: list[float]  # a few of each depth's embedding, and of any head's predictions

    @classmethod
    def from_evidence(cls, evidence: Evidence) -> Self:
        embedded = evidence.inputs.get_embeddings()
        tables = list(embedded.depths.values())
        if embedded.head:
            tables.append(embedded.head.panel)

        test_rows = evidence.loaded.question.layout.test_rows
        step = max(len(test_rows) // FINGERPRINT_CELLS, 1)
        rows = test_rows[::step]
        values = np.concatenate([table[rows, :FINGERPRINT_COLUMNS].ravel() for table in tables])

        return cls(
            question=repr(evidence.study.describe_question()), values=np.nan_to_num(values).tolist()
        )

    def matches(self, other: "StudyFingerprint") -> bool:
        """Says whether the two agree closely. A GPU may round differently in each process."""
        if self.question != other.question or len(self.values) != len(other.values):
            return False
        tolerance = FINGERPRINT_TOLERANCE * np.std(self.values)
        return np.allclose(self.values, other.values, atol=tolerance)


@dataclass
class GatedStudy:
    """A study with its gate. Each process that has the study's `Evidence` makes one.

    Under xdist the controlling process runs no fixture. So a study from a fixture is packed and
    sent to it, with its `results` in place of its `evidence`.
    """

    folder: Path  # of its report and its accepted.json
    setup: Setup
    gate: Gate
    current_protein_names: dict[str, str]  # by each protein's name in accepted.json
    fingerprint: StudyFingerprint | None  # None for a study file
    evidence: Evidence | None
    results: Results | None = None

    @classmethod
    def from_evidence(
        cls,
        evidence: Evidence,
        folder: Path,
        config: pytest.Config,
        study_count: int,
        is_from_python: bool,
    ) -> Self:
        """Loads the study, and sets up its gate from any accepted.json in the folder."""
        loaded = evidence.loaded
        setup = describe_setup(loaded, evidence.depths)

        # The study may spell a protein otherwise than when it was accepted, which changes nothing.
        accepted = read_findings(folder / "accepted.json")
        protein_names = {}
        if accepted:
            protein_names = match_target_names(accepted.proteins, loaded.cells, loaded.question)
            accepted = accepted.with_proteins_named(protein_names)

        gate = Gate(
            accepted,
            evidence.study.copy_without_arrays(),
            check=config.option.claims_check,
            strict=config.option.claims_strict,
            study_count=study_count,
            cell_digests=setup.cell_digests,
        )
        if accepted and not gate.question_changes:
            # This lets a claim ask for a gain over "accepted".
            evidence.work.accepted = accepted.to_figures()

        fingerprint = StudyFingerprint.from_evidence(evidence) if is_from_python else None
        return cls(folder, setup, gate, protein_names, fingerprint, evidence)

    @property
    def name(self) -> str:
        return self.setup.name

    def diagnose(self) -> Results:
        """Gives the model's diagnosis: the one that was sent along, or else its evidence's."""
        if self.results:
            return self.results
        assert self.evidence
        return self.evidence.answer()

    def pack(self) -> str:
        """Serialises the study as text, with its diagnosis in place of its evidence.

        It goes only from one process of this pytest run to another, so a pickle is safe.
        """
        portable = replace(self, evidence=None, results=self.diagnose())
        return base64.b64encode(pickle.dumps(portable)).decode()

    @staticmethod
    def unpack(text: str) -> "GatedStudy":
        return pickle.loads(base64.b64decode(text))


def list_accepted_from_python(reports_folder: Path) -> list[str]:
    """Names the accepted studies that came from a fixture or a function.

    A study from a file is left out, as another command may be the one that runs it.
    """
    names = []
    for path in sorted(reports_folder.glob("*/accepted.json")):
        with suppress(StudyError):  # a damaged file is reported when its own study runs
            accepted = read_findings(path)
            if accepted and accepted.is_from_python:
                names.append(path.parent.name)
    return names
