"""The record of a run: findings.json, and accepted.json in the same form."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError, model_validator

from ..measure.catalogue import FIGURES, current_version
from ..measure.figures import BUCKETS, Figure, FigureKey, Figures
from ..measure.provenance.setup import Setup
from ..study.errors import StudyError, quote_all
from ..study.schema import ALL, Thresholds
from ..study.section import explain, require
from ..study.text import read_text
from .conditions import OPPOSITE, Condition, Verdict
from .shares import TOO_WIDE, Budget

CPU_TOLERANCE = 0.01  # between two intervals; another CPU moves a figure by less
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
        return f"{self.claim}[{self.member}]" if self.member else self.claim


class RecordedEstimate(BaseModel):
    name: str
    value: float | None
    low: float | None
    high: float | None

    @property
    def interval(self) -> str:
        value = "undefined" if self.value is None else f"{self.value:.3f}"
        return value if self.low is None else f"{value} [{self.low:.3f}, {self.high:.3f}]"

    def __str__(self) -> str:
        return f"{self.name} {self.interval}"


class Finding(BaseModel):
    claim: str
    variant: str | None
    depth: str | None
    protein: str | None
    pair_set: str | None
    verdict: Verdict
    reason: str
    conditions: list[RecordedEstimate]
    decided_by: str = ""  # one of those, if it is not the first
    basis: dict[str, str] = {}  # see plugin/rules.py
    reads_budget: bool = False

    @classmethod
    def from_condition(cls, key: Key, condition: Condition) -> Self:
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
            decided_by=condition.decided_by,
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
        return self.pair_set in (None, pair_set) and (
            protein in ("", ALL) or self.protein in (None, protein)
        )

    @property
    def is_evaluated(self) -> bool:
        return self.verdict != Verdict.NOT_EVALUABLE

    @property
    def deciding(self) -> RecordedEstimate:
        return next(
            (estimate for estimate in self.conditions if estimate.name == self.decided_by),
            self.conditions[0],
        )

    @property
    def grounds(self) -> str:
        return "; ".join(map(str, self.conditions)) if self.is_evaluated else self.reason

    def __str__(self) -> str:
        return f"{self.verdict}: {self.grounds}"


def _rounded(value: float) -> float | None:
    return round(float(value), 6) + 0.0 if math.isfinite(value) else None


class Diagnosis(BaseModel):
    protein: str
    pair_set: str
    diagnosis: str
    detail: str = ""


class RecordedFigure(BaseModel):
    """A row of the table of figures, with as much as the gate needs to pair a later model with it."""

    pair_set: str = ""
    protein: str = ""
    figure: str
    label: str = ""
    version: int = 1
    value: float
    buckets: list[int]
    by_seed: list[float] = []  # if the value is the mean of several

    @model_validator(mode="after")
    def _can_be_paired(self) -> Self:
        require(self.figure in FIGURES, f"the figure must be one of {quote_all(FIGURES)}")
        require(
            len(self.buckets) > 1 and BUCKETS % len(self.buckets) == 0,
            f"there must be {BUCKETS} buckets",
        )
        return self

    @classmethod
    def from_figure(cls, row: Figure) -> Self:
        return cls(
            pair_set=row.pair_set,
            protein=row.target,
            figure=row.name,
            label=row.label,
            version=current_version(row.name, row.label),
            value=round(row.value, 6),
            buckets=row.buckets,
            by_seed=[round(value, 6) for value in row.by_seed],
        )

    @property
    def key(self) -> FigureKey:
        return FigureKey(self.pair_set, self.protein, self.figure, self.label)

    @property
    def is_current(self) -> bool:
        """Whether it was measured by today's definition."""
        return self.version == current_version(self.figure, self.label)


def record_budget(budget: Budget) -> dict[str, Any]:
    """Gives a budget as findings.json has it. Nothing reads this back."""
    kept, (overall_gain, mixed_gain) = budget.total("kept"), budget.given_back
    mending = given_back = None
    if kept and budget.refitted_r_squared is not None:
        mending = {"r_squared": budget.refitted_r_squared, "r_squared_before": kept.value}
    if budget.genes and overall_gain:
        mixed = mixed_gain and _record_share(mixed_gain)
        given_back = {"genes": budget.genes, "overall": _record_share(overall_gain), "mixed": mixed}
    return {
        "protein": budget.protein,
        "pair_set": budget.pair_set,
        "overall": [_record_share(share, budget.population) for share in budget.cells.shares],
        "overall_problem": budget.cells.problem,
        "cells": budget.cells.count if budget.is_answered else 0,
        "shares": list(map(_record_share, budget.pairs.shares)),
        "problem": budget.pairs.problem,
        "pairs": budget.pairs.count,
        "lacks_pairs": budget.lacks_pairs,
        "best_depth": budget.best_depth and budget.best_depth._asdict(),
        "mending": mending,
        "given_back": given_back,
        "beyond_rna": budget.beyond_rna,
        "is_from_rna": budget.is_from_rna,
        "rests_on": budget.rests_on,
    }


def _record_share(share: Figure, population: Figures | None = None) -> dict[str, Any]:
    in_population = population.first(part=share.part, step=share.step) if population else None
    return {
        "part": share.part or "kept",  # what genes give back is kept
        "depth": share.step if share.part == "encoder" else "",
        "aspect": share.step if share.part == "head" else "",
        "value": share.value,
        "low": share.low,
        "high": share.high,
        "reading": share.reading,
        "cells_to_settle": share.cells_needed or None,
        "is_too_wide": share.note == TOO_WIDE,
        "population": in_population and [in_population.low, in_population.high],
    }


class Findings(BaseModel):
    format: Literal[5] = 5
    study: str
    question: dict[str, Any]
    cells: dict[str, str] = {}  # see measure/identity.py
    has_seen: str = ""  # the "labels" or "conditions", if the embedding gives them too exactly
    partial: bool = False
    is_from_python: bool = False  # of accepted findings: a fixture or function gave the study
    diagnoses: list[Diagnosis]
    budgets: list[dict[str, Any]] = []
    scores: list[RecordedFigure] = []
    claims: list[Finding]
    provenance: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_formats(cls, record: Any) -> Any:
        """Thresholds that came later get their defaults. Formats 1 to 4 have no `cells`, 1 and 2 no scores."""
        is_known = isinstance(record, dict) and record.get("format") in (1, 2, 3, 4, 5)
        if not (is_known and isinstance(question := record.get("question"), dict)):
            return record
        if isinstance(thresholds := question.get("thresholds"), dict):
            question = question | {"thresholds": Thresholds().model_dump() | thresholds}
        scores = record.get("scores", [])
        if record["format"] == 3 and isinstance(scores, list):  # format 3 calls the buckets lots
            scores = [
                one | {"buckets": one.get("lots")} if isinstance(one, dict) else one
                for one in scores
            ]
        return record | {"format": 5, "question": question, "scores": scores}

    def with_proteins_named(self, names: Mapping[str, str]) -> Self:
        """Respelling a protein changes no finding."""

        def renamed(protein: Any) -> Any:
            return names.get(protein, protein)

        return self.model_copy(
            update={
                "question": self.question | {"proteins": sorted(map(renamed, self.proteins))},
                "diagnoses": [
                    one.model_copy(update={"protein": renamed(one.protein)})
                    for one in self.diagnoses
                ],
                "scores": [
                    one.model_copy(update={"protein": renamed(one.protein)}) for one in self.scores
                ],
                "claims": [
                    one.model_copy(update={"protein": renamed(one.protein)}) for one in self.claims
                ],
            }
        )

    @property
    def proteins(self) -> list[str]:
        return list(map(str, self.question.get("proteins", ())))

    def to_figures(self) -> Figures:
        """Gives the recorded model's rows that are of today's definitions, as `compare_models` takes them."""
        figures = Figures()
        for score in self.scores:
            if score.is_current:
                figures.append(
                    Figure(
                        **score.key._asdict(),
                        value=score.value,
                        buckets=score.buckets,
                        by_seed=score.by_seed,
                    )
                )
        if self.has_seen:
            figures.append(Figure(name="has_seen", note=self.has_seen))
        return figures

    def by_key(self) -> dict[Key, Finding]:
        return {finding.key: finding for finding in self.claims}

    def text(self) -> str:
        """One score or claim a line, so that a diff shows which changed."""
        text = self.model_dump_json(indent=1, exclude={"scores", "claims"}).removesuffix("\n}")
        for name, items in (("scores", self.scores), ("claims", self.claims)):
            lines = ",\n".join(f"  {item.model_dump_json()}" for item in items)
            text += f',\n "{name}": [\n{lines}\n ]'
        return f"{text}\n}}\n"


def in_study_order(findings: Iterable[Finding], setup: Setup) -> list[Finding]:
    """Whatever the order of work."""

    def among(known: list[str], name: str | None) -> tuple[int, str]:
        return known.index(name) if name and name in known else -1, name or ""

    def place(finding: Finding) -> tuple[object, ...]:
        axes = (
            (setup.pair_sets, finding.pair_set),
            (setup.proteins, finding.protein),
            (setup.depths, finding.depth),
        )
        return finding.claim, finding.variant or "", *(among(*axis) for axis in axes)

    return sorted(findings, key=place)


def read_findings(path: Path) -> Findings | None:
    try:
        return Findings.model_validate_json(read_text(path)) if path.exists() else None
    except ValidationError as error:
        fix = "Restore it from version control, upgrade cellclaims if it is newer, or delete it and accept again."
        raise StudyError(f"{path} is not a record of findings:\n{explain(error)}\n{fix}") from None


def compare_findings(old: Finding, new: Finding) -> str:
    """Says how a claim's finding has changed, or nothing if it has not."""
    before = {figure.name: figure for figure in old.conditions}
    moved = [
        now.name
        for now in new.conditions
        if now.name in before and _disjoint(now, before[now.name])
    ]
    are_alike = before == {figure.name: figure for figure in new.conditions}
    if new.verdict == Verdict.NOT_EVALUABLE != old.verdict:
        return "became not evaluable"
    # A share of 5 points can read "loses" or "little", so between those two only figures that moved are a reversal.
    if new.verdict == OPPOSITE.get(old.verdict) and (moved or not new.reads_budget or are_alike):
        return "reversed"
    if moved:
        return f"moved: the intervals of {', '.join(moved)} are disjoint"
    if new.verdict != old.verdict:
        return f"drifted from {old.verdict} to {new.verdict}"
    return (
        ""
        if before.keys() == {figure.name for figure in new.conditions}
        else "rests on other conditions"
    )


def _disjoint(one: RecordedEstimate, other: RecordedEstimate) -> bool:
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return False
    return max(one.low, other.low) - min(one.high, other.high) > CPU_TOLERANCE
