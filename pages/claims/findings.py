"""The record of a run: findings.json, and accepted.json in the same form."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator

from ...measure.budget import Budget
from ...measure.figures import Score
from ...probes.verdicts import Condition, Verdict
from ...study.errors import StudyError
from ...study.schema import ALL, Thresholds
from ...study.section import explain
from ...study.text import read_text
from ..setup import Setup

SKIPPED = "the claim was skipped"


class Key(NamedTuple):
    claim: str
    variant: str | None
    depth: str | None
    protein: str | None
    pair_set: str | None

    @property
    def member(self) -> str:
        return "-".join(filter(None, [self.variant, self.depth, self.protein, self.pair_set]))

    def __str__(self) -> str:
        return f"{self.claim}[{self.member}]"


class RecordedEstimate(BaseModel):
    name: str
    value: float | None
    low: float | None
    high: float | None

    def __str__(self) -> str:
        value = "undefined" if self.value is None else f"{self.value:.3f}"
        return f"{self.name} {value}" + ("" if self.low is None else f" [{self.low:.3f}, {self.high:.3f}]")


class Finding(BaseModel):
    claim: str
    variant: str | None
    depth: str | None
    protein: str | None
    pair_set: str | None
    verdict: Verdict
    reason: str
    conditions: list[RecordedEstimate]
    basis: dict[str, str] = {}  # see plugin/rules.py
    reads_budget: bool = False

    @classmethod
    def of(cls, key: Key, condition: Condition) -> Self:
        figures = [
            RecordedEstimate(
                name=estimate.name,
                value=_rounded(estimate.value),
                low=_rounded(estimate.low),
                high=_rounded(estimate.high),
            )
            for estimate in condition.estimates
        ]
        return cls(
            **key._asdict(),
            verdict=condition.verdict,
            reason=condition.reason,
            conditions=figures,
            reads_budget=any(estimate.is_of_budget for estimate in condition.estimates),
        )

    @property
    def key(self) -> Key:
        return Key(self.claim, self.variant, self.depth, self.protein, self.pair_set)

    @property
    def was_skipped(self) -> bool:
        return self.reason == SKIPPED

    def is_about(self, pair_set: str, protein: str) -> bool:
        """No `protein`, or all, stands for any."""
        return self.pair_set in (None, pair_set) and (protein in ("", ALL) or self.protein in (None, protein))

    def __str__(self) -> str:
        grounds = [self.reason] if self.verdict == Verdict.NOT_EVALUABLE else map(str, self.conditions)
        return f"{self.verdict}: {'; '.join(grounds)}"


def _rounded(value: float) -> float | None:
    return round(float(value), 6) + 0.0 if math.isfinite(value) else None


class Diagnosis(BaseModel):
    protein: str
    pair_set: str
    diagnosis: str
    detail: str = ""


LINE: TypeAdapter[Score | Finding] = TypeAdapter(Score | Finding)


class Findings(BaseModel):
    format: Literal[5] = 5
    study: str
    question: dict[str, Any]
    cells: dict[str, str] = {}  # see measure/identity.py
    has_seen: str = ""  # the "labels" or "conditions", if the embedding gives them too exactly
    partial: bool = False
    diagnoses: list[Diagnosis]
    budgets: list[Budget] = []
    scores: list[Score] = []
    claims: list[Finding]
    provenance: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_formats(cls, record: Any) -> Any:
        """Thresholds that came later get their defaults. Formats 1 to 4 have no `cells`, 1 and 2 no scores."""
        is_earlier = isinstance(record, dict) and record.get("format") in (1, 2, 3, 4)
        if not (is_earlier and isinstance(question := record.get("question"), dict)):
            return record
        if isinstance(thresholds := question.get("thresholds"), dict):
            question = question | {"thresholds": Thresholds().model_dump() | thresholds}
        scores = record.get("scores", [])
        if record["format"] == 3 and isinstance(scores, list):  # format 3 calls the buckets lots
            scores = [one | {"buckets": one.get("lots")} if isinstance(one, dict) else one for one in scores]
        return record | {"format": 5, "question": question, "scores": scores}

    def with_proteins_named(self, names: Mapping[str, str]) -> Self:
        """Respelling a protein changes no finding."""

        def renamed(protein: Any) -> Any:
            return names.get(protein, protein)

        return self.model_copy(
            update={
                "question": self.question | {"proteins": sorted(map(renamed, self.proteins))},
                "diagnoses": [one.model_copy(update={"protein": renamed(one.protein)}) for one in self.diagnoses],
                "scores": [replace(one, protein=renamed(one.protein)) for one in self.scores],
                "claims": [one.model_copy(update={"protein": renamed(one.protein)}) for one in self.claims],
            }
        )

    @property
    def proteins(self) -> list[str]:
        return list(map(str, self.question.get("proteins", ())))

    def by_key(self) -> dict[Key, Finding]:
        return {finding.key: finding for finding in self.claims}

    def text(self) -> str:
        """One score or claim a line, so that a diff shows which changed."""
        text = self.model_dump_json(indent=1, exclude={"scores", "claims"}).removesuffix("\n}")
        for name, items in (("scores", self.scores), ("claims", self.claims)):
            lines = ",\n".join(f"  {LINE.dump_json(item).decode()}" for item in items)
            text += f',\n "{name}": [\n{lines}\n ]'
        return f"{text}\n}}\n"


def in_study_order(findings: Iterable[Finding], setup: Setup) -> list[Finding]:
    """Whatever the order of work."""

    def among(known: list[str], name: str | None) -> tuple[int, str]:
        return known.index(name) if name and name in known else -1, name or ""

    def place(finding: Finding) -> tuple[object, ...]:
        axes = (setup.pair_sets, finding.pair_set), (setup.proteins, finding.protein), (setup.depths, finding.depth)
        return finding.claim, finding.variant or "", *(among(*axis) for axis in axes)

    return sorted(findings, key=place)


def read_findings(path: Path) -> Findings | None:
    try:
        return Findings.model_validate_json(read_text(path)) if path.exists() else None
    except ValidationError as error:
        fix = "Restore it from version control, upgrade cellclaims if it is newer, or delete it and accept again."
        raise StudyError(f"{path} is not a record of findings:\n{explain(error)}\n{fix}") from None
