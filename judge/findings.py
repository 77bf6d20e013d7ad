"""The record of a run: findings.json, and accepted.json in the same form.

A claim is a pytest test, and its finding is its verdict with the estimates behind that. The record
has every finding, each target's diagnosis, and the figures by which the model is compared. The CI
gate holds each new run against accepted.json, which the user has committed.

So the fields of these pydantic models are a stored format. Changing one needs a migration, in
`Findings._upgrade_format`.
"""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ValidationError, model_validator

from ..measure.catalogue import FIGURES, get_current_version
from ..measure.figures import BUCKETS, Figure, FigureKey, Figures
from ..measure.provenance.setup import Setup
from ..study.errors import StudyError, quote_all
from ..study.schema import ALL, Thresholds
from ..study.section import explain_validation_error, require
from ..study.text import read_text
from .conditions import OPPOSITE, Condition, Estimate, Verdict
from .shares import TOO_WIDE, Budget

DECIMALS = 6  # to which the values of estimates and figures are stored
# Two intervals are disjoint only if they are further apart than this. Running on another CPU
# moves a figure by less.
CPU_TOLERANCE = 0.01
SKIPPED = "the claim was skipped"


class Key(NamedTuple):
    """What identifies a finding: a claim, and its parameters. It has None for any that it lacks."""

    claim: str
    variant: str | None
    depth: str | None  # a layer of the model
    protein: str | None
    pair_set: str | None  # a named selection of the cells

    @property
    def member(self) -> str:
        """The parameters as the id of a pytest test has them, such as "z-CD56-all"."""
        parameters = [self.variant, self.depth, self.protein, self.pair_set]
        return "-".join(parameter for parameter in parameters if parameter)

    def __str__(self) -> str:
        return f"{self.claim}[{self.member}]" if self.member else self.claim


class RecordedEstimate(BaseModel):
    """An `Estimate` as it is stored. JSON has no NaN, so a number that is not finite is None."""

    name: str
    value: float | None
    low: float | None
    high: float | None

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> Self:
        return cls(
            name=estimate.name,
            value=_round_for_json(estimate.value),
            low=_round_for_json(estimate.low),
            high=_round_for_json(estimate.high),
        )

    @property
    def interval(self) -> str:
        """The value and its interval as text, such as "0.250 [0.200, 0.300]"."""
        value = "undefined" if self.value is None else f"{self.value:.3f}"
        if self.low is None:
            return value
        return f"{value} [{self.low:.3f}, {self.high:.3f}]"

    def __str__(self) -> str:
        return f"{self.name} {self.interval}"


def _round_for_json(value: float) -> float | None:
    if not math.isfinite(value):
        return None
    return round(float(value), DECIMALS) + 0.0  # the sum turns -0.0 into 0.0


class Finding(BaseModel):
    """The result of one claim with one set of parameters. Its first five fields are its `Key`."""

    claim: str
    variant: str | None
    depth: str | None
    protein: str | None
    pair_set: str | None
    verdict: Verdict
    reason: str
    conditions: list[RecordedEstimate]  # the estimates on which the verdict rests
    decided_by: str = ""  # the name of the estimate that decided it; else that is the first
    # The claim's rule and its choice of pairs, so that a change in those is not taken for a change
    # in the model. See plugin/rules.py.
    basis: dict[str, str] = {}
    reads_budget: bool = False  # some estimate comes from the model's diagnosis

    @classmethod
    def from_condition(cls, key: Key, condition: Condition) -> Self:
        """Makes the finding of the condition that a claim has stated."""
        estimates = condition.estimates
        return cls(
            **key._asdict(),
            verdict=condition.verdict,
            reason=condition.reason,
            conditions=[RecordedEstimate.from_estimate(estimate) for estimate in estimates],
            decided_by=condition.decided_by,
            reads_budget=any(estimate.is_from_diagnosis for estimate in estimates),
        )

    @property
    def key(self) -> Key:
        return Key(self.claim, self.variant, self.depth, self.protein, self.pair_set)

    @property
    def was_skipped(self) -> bool:
        return self.reason == SKIPPED

    @property
    def is_evaluated(self) -> bool:
        return self.verdict != Verdict.NOT_EVALUABLE

    @property
    def deciding_estimate(self) -> RecordedEstimate:
        """The estimate that decided the verdict."""
        for estimate in self.conditions:
            if estimate.name == self.decided_by:
                return estimate
        return self.conditions[0]

    @property
    def grounds(self) -> str:
        """The estimates as text or, if the claim could not be evaluated, the reason for that."""
        if not self.is_evaluated:
            return self.reason
        return "; ".join(map(str, self.conditions))

    def is_about(self, pair_set: str, protein: str) -> bool:
        """Says whether the finding bears on this pair set and protein.

        A finding without a pair set or protein bears on every one. And any finding fits a
        `protein` that is empty or ALL.
        """
        fits_pair_set = self.pair_set in (None, pair_set)
        fits_protein = protein in ("", ALL) or self.protein in (None, protein)
        return fits_pair_set and fits_protein

    def __str__(self) -> str:
        return f"{self.verdict}: {self.grounds}"


class Diagnosis(BaseModel):
    """Which part of the model loses one target, if any does."""

    protein: str
    pair_set: str
    diagnosis: str  # as `Budget.diagnosis` gives it
    detail: str = ""


class RecordedFigure(BaseModel):
    """A row of the table of figures, with what the gate needs to pair a later model with it."""

    pair_set: str = ""
    protein: str = ""  # the row's target
    figure: str  # the row's name
    label: str = ""
    version: int = 1  # of the figure's definition
    value: float
    buckets: list[int]  # the influence of each fixed group of cells; see measure/figures.py
    by_seed: list[float] = []  # if the value is the mean of several seeds

    @model_validator(mode="after")
    def _require_pairable(self) -> Self:
        require(self.figure in FIGURES, f"the figure must be one of {quote_all(FIGURES)}")

        # Format 3 has fewer buckets, which can be paired because each joins several of ours.
        has_valid_buckets = len(self.buckets) > 1 and BUCKETS % len(self.buckets) == 0
        require(has_valid_buckets, f"there must be {BUCKETS} buckets")
        return self

    @classmethod
    def from_figure(cls, row: Figure) -> Self:
        return cls(
            pair_set=row.pair_set,
            protein=row.target,
            figure=row.name,
            label=row.label,
            version=get_current_version(row.name, row.label),
            value=round(row.value, DECIMALS),
            buckets=row.buckets,
            by_seed=[round(value, DECIMALS) for value in row.by_seed],
        )

    @property
    def key(self) -> FigureKey:
        return FigureKey(self.pair_set, self.protein, self.figure, self.label)

    @property
    def is_current(self) -> bool:
        """Whether it was measured by the definition that this release uses."""
        return self.version == get_current_version(self.figure, self.label)

    def to_figure(self) -> Figure:
        return Figure(
            **self.key._asdict(), value=self.value, buckets=self.buckets, by_seed=self.by_seed
        )


class Findings(BaseModel):
    """The whole record of one study's run."""

    format: Literal[5] = 5
    study: str  # its name
    question: dict[str, Any]  # the settings that must stay the same for two runs to be compared
    cells: dict[str, str] = {}  # checksums of the cells; see measure/provenance/identity.py
    has_seen: str = ""  # "labels" or "conditions", if the embedding gives them too exactly
    partial: bool = False  # not all the claims were run
    is_from_python: bool = False  # in accepted.json: a fixture or function gave the study
    diagnoses: list[Diagnosis]
    budgets: list[dict[str, Any]] = []  # as `record_budget` gives them
    scores: list[RecordedFigure] = []
    claims: list[Finding]
    provenance: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _upgrade_format(cls, record: Any) -> Any:
        """Brings a record of any earlier format up to the current one.

        Thresholds that it lacks get their defaults. So do `cells`, which formats 1 to 4 lack, and
        `scores`, which formats 1 and 2 lack. Anything malformed is passed on, for pydantic to
        refuse with its own message.
        """
        if not isinstance(record, dict) or record.get("format") not in (1, 2, 3, 4, 5):
            return record
        question = record.get("question")
        if not isinstance(question, dict):
            return record

        thresholds = question.get("thresholds")
        if isinstance(thresholds, dict):
            question = question | {"thresholds": Thresholds().model_dump() | thresholds}

        scores = record.get("scores", [])
        if record["format"] == 3 and isinstance(scores, list):
            scores = [_upgrade_score_of_format_3(score) for score in scores]
        return record | {"format": 5, "question": question, "scores": scores}

    @property
    def proteins(self) -> list[str]:
        return [str(protein) for protein in self.question.get("proteins", ())]

    def with_proteins_named(self, names: Mapping[str, str]) -> Self:
        """Copies the record with new `names` for its proteins.

        That way, spelling a protein differently in the study changes no finding.
        """

        def rename_protein(entry: Diagnosis | RecordedFigure | Finding) -> BaseModel:
            if entry.protein is None:
                return entry.model_copy()
            return entry.model_copy(update={"protein": names.get(entry.protein, entry.protein)})

        proteins = sorted(names.get(protein, protein) for protein in self.proteins)
        renamed = {
            "question": self.question | {"proteins": proteins},
            "diagnoses": [rename_protein(diagnosis) for diagnosis in self.diagnoses],
            "scores": [rename_protein(score) for score in self.scores],
            "claims": [rename_protein(finding) for finding in self.claims],
        }
        return self.model_copy(update=renamed)

    def to_figures(self) -> Figures:
        """Gives the recorded model's rows, as `compare_models` takes them.

        A figure that was measured by an earlier definition is left out.
        """
        figures = Figures(score.to_figure() for score in self.scores if score.is_current)
        if self.has_seen:
            figures.append(Figure(name="has_seen", note=self.has_seen))
        return figures

    def index_by_key(self) -> dict[Key, Finding]:
        """Indexes the findings by their keys."""
        return {finding.key: finding for finding in self.claims}

    def to_json(self) -> str:
        """Writes the record as JSON with one score or claim a line, so that diffs are readable."""
        text = self.model_dump_json(indent=1, exclude={"scores", "claims"})

        # The object is opened again, to append the two lists.
        text = text.removesuffix("\n}")
        for name, entries in (("scores", self.scores), ("claims", self.claims)):
            lines = ",\n".join(f"  {entry.model_dump_json()}" for entry in entries)
            text += f',\n "{name}": [\n{lines}\n ]'
        return f"{text}\n}}\n"


def _upgrade_score_of_format_3(score: Any) -> Any:
    """Gives a score its "buckets", which format 3 calls "lots"."""
    if not isinstance(score, dict):
        return score
    return score | {"buckets": score.get("lots")}


def read_findings(path: Path) -> Findings | None:
    """Reads a record of any format, or gives None if there is no such file."""
    if not path.exists():
        return None

    try:
        return Findings.model_validate_json(read_text(path))
    except ValidationError as error:
        fix = (
            "Restore it from version control, upgrade cellclaims if it is newer, "
            "or delete it and accept again."
        )
        raise StudyError(
            f"{path} is not a record of findings:\n{explain_validation_error(error)}\n{fix}"
        ) from None


def sort_in_study_order(findings: Iterable[Finding], setup: Setup) -> list[Finding]:
    """Sorts findings by claim, and then in the study's order of pair sets, proteins and depths.

    So the record does not depend on the order in which the tests happened to run.
    """

    def make_sort_key(finding: Finding) -> tuple[object, ...]:
        return (
            finding.claim,
            finding.variant or "",
            _locate_parameter(finding.pair_set, setup.pair_sets),
            _locate_parameter(finding.protein, setup.proteins),
            _locate_parameter(finding.depth, setup.depths),
        )

    return sorted(findings, key=make_sort_key)


def _locate_parameter(name: str | None, study_names: list[str]) -> tuple[int, str]:
    """Gives a name's sort key. Names that the study does not list come first, alphabetically."""
    if name and name in study_names:
        return study_names.index(name), name
    return -1, name or ""


def compare_findings(old: Finding, new: Finding) -> str:
    """Says in a few words how a claim's finding has changed, or gives "" if it has not."""
    if old.is_evaluated and not new.is_evaluated:
        return "became not evaluable"

    old_estimates = {estimate.name: estimate for estimate in old.conditions}
    new_estimates = {estimate.name: estimate for estimate in new.conditions}
    moved = []
    for estimate in new.conditions:
        if estimate.name in old_estimates and _are_disjoint(estimate, old_estimates[estimate.name]):
            moved.append(estimate.name)

    # A loss of 5% is both above the margin and little, so a slight change can flip its verdict.
    # A verdict that rests on such shares has therefore not reversed if they changed only slightly.
    has_changed_slightly = not moved and old_estimates != new_estimates
    may_be_borderline = new.reads_budget and has_changed_slightly
    if new.verdict == OPPOSITE.get(old.verdict) and not may_be_borderline:
        return "reversed"

    if moved:
        return f"moved: the intervals of {', '.join(moved)} are disjoint"
    if new.verdict != old.verdict:
        return f"drifted from {old.verdict} to {new.verdict}"
    if old_estimates.keys() != new_estimates.keys():
        return "rests on other estimates"
    return ""


def _are_disjoint(first: RecordedEstimate, second: RecordedEstimate) -> bool:
    if first.low is None or first.high is None or second.low is None or second.high is None:
        return False
    distance = max(first.low, second.low) - min(first.high, second.high)
    return distance > CPU_TOLERANCE


def record_budget(budget: Budget) -> dict[str, Any]:
    """Gives a budget, which divides a target's variance into shares, as findings.json has it.

    This is for people and their own scripts. Nothing in cellclaims reads it back.
    """
    return {
        "protein": budget.protein,
        "pair_set": budget.pair_set,
        "overall": [_record_share(share, budget.population) for share in budget.cells.shares],
        "overall_problem": budget.cells.problem,
        "cells": budget.cells.count if budget.is_answered else 0,
        "shares": [_record_share(share) for share in budget.pairs.shares],
        "problem": budget.pairs.problem,
        "pairs": budget.pairs.count,
        "lacks_pairs": budget.lacks_pairs,
        "best_depth": budget.best_depth._asdict() if budget.best_depth else None,
        "mending": _record_refitted_head(budget),
        "given_back": _record_genes(budget),
        "beyond_rna": budget.leads_over_rna,
        "is_from_rna": budget.is_from_rna,
        "rests_on": budget.changed_diagnoses,
    }


def _record_refitted_head(budget: Budget) -> dict[str, float] | None:
    """Gives the R² of a head that is refitted on the embedding, beside that of the model's own."""
    kept = budget.find_overall_share("kept")
    if not kept or budget.refitted_r_squared is None:
        return None
    return {"r_squared": budget.refitted_r_squared, "r_squared_before": kept.value}


def _record_genes(budget: Budget) -> dict[str, Any] | None:
    """Gives the genes that carry the encoder's loss, and the share that they give back."""
    overall_gain, lookalike_gain = budget.given_back
    if not (budget.genes and overall_gain):
        return None
    return {
        "genes": budget.genes,
        "overall": _record_share(overall_gain),
        "mixed": _record_share(lookalike_gain) if lookalike_gain else None,
    }


def _record_share(share: Figure, population: Figures | None = None) -> dict[str, Any]:
    """Gives one share, with its interval for other donors if the `population` has one."""
    population_interval = None
    if population:
        in_population = population.first(part=share.part, step=share.step)
        if in_population:
            population_interval = [in_population.low, in_population.high]

    return {
        "part": share.part or "kept",  # what genes give back has no part, and counts as kept
        "depth": share.step if share.part == "encoder" else "",
        "aspect": share.step if share.part == "head" else "",
        "value": share.value,
        "low": share.low,
        "high": share.high,
        "reading": share.reading,
        "cells_to_settle": share.cells_needed or None,
        "is_too_wide": share.note == TOO_WIDE,
        "population": population_interval,
    }
