"""The record of a run: findings.json, and accepted.json in the same form."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from ..evidence.evidence import Evidence
from ..probes.verdicts import Condition, Verdict
from ..study.errors import StudyError
from ..study.loading import explain, read_text

SKIPPED = "the claim was skipped"


class Key(NamedTuple):
    claim: str
    variant: str | None
    depth: str | None
    protein: str | None
    pair_set: str | None

    def __str__(self) -> str:
        return f"{self.claim}[{'-'.join(filter(None, self[1:]))}]"


class Reading(BaseModel):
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
    conditions: list[Reading]

    @classmethod
    def of(cls, key: Key, condition: Condition) -> Self:
        readings = [
            Reading(name=own.name, value=_rounded(own.value), low=_rounded(own.low), high=_rounded(own.high))
            for own in condition.estimates
        ]
        return cls(**key._asdict(), verdict=condition.verdict, reason=condition.reason, conditions=readings)

    @property
    def key(self) -> Key:
        return Key(self.claim, self.variant, self.depth, self.protein, self.pair_set)

    @property
    def was_skipped(self) -> bool:
        return self.reason == SKIPPED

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


class Findings(BaseModel):
    format: Literal[1] = 1
    study: str
    question: dict[str, Any]
    partial: bool = False
    diagnoses: list[Diagnosis]
    claims: list[Finding]
    provenance: dict[str, Any] = {}

    def by_key(self) -> dict[Key, Finding]:
        return {finding.key: finding for finding in self.claims}

    def text(self) -> str:
        """One claim a line, so that a diff shows which changed."""
        head = self.model_dump_json(indent=1, exclude={"claims"}).removesuffix("\n}")
        claims = ",\n".join(f"  {finding.model_dump_json()}" for finding in self.claims)
        return f'{head},\n "claims": [\n{claims}\n ]\n}}\n'


def in_study_order(found: Mapping[Key, Finding], evidence: Evidence) -> list[Finding]:
    """Whatever the order of work."""

    def among(known: list[str], own: str | None) -> tuple[int, str]:
        return known.index(own) if own and own in known else -1, own or ""

    def place(key: Key) -> tuple[object, ...]:
        axes = (evidence.pair_sets, key.pair_set), (evidence.proteins, key.protein), (evidence.depths, key.depth)
        return key.claim, key.variant or "", *(among(*axis) for axis in axes)

    return [found[key] for key in sorted(found, key=place)]


def read_findings(path: Path) -> Findings | None:
    try:
        return Findings.model_validate_json(read_text(path)) if path.exists() else None
    except ValidationError as error:
        fix = "Restore it from version control, upgrade cellclaims if it is newer, or delete it and accept again."
        raise StudyError(f"{path} is not a record of findings:\n{explain(error)}\n{fix}") from None
