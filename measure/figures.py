"""The figures by which models are compared, and the one paired test that `rank`, `compare` and the gate share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, PlainSerializer

from ..probes.arrays import Array
from ..probes.significance import half_width
from ..probes.verdicts import Estimate
from ..study.errors import listed
from ..study.schema import Thresholds
from ..study.section import require

BUCKETS = 200  # cells are dealt into these by their ids, so that two models' figures can be paired without the cells
UNIT = 1e-6


class Figure(NamedTuple):
    """`margin` names the threshold beyond which a change counts, and `words` has a place for a percentage.

    A figure whose definition changes gets a new `version`, so that the gate compares no unlike ones.
    """

    title: str
    is_higher_better: bool
    margin: str
    words: str
    version: int = 1


# A new figure is a line here, and a `Score` that `measure` gives.
FIGURES = {
    "embedding": Figure("embedding", True, "skill_margin", "it holds {} of the variation"),
    "head": Figure("head", True, "skill_margin", "it keeps {} of the variation"),
    "mixing": Figure("confusion", False, "mixing_margin", "{} of the neighbours are of another type", version=2),
}


class ScoreKey(NamedTuple):
    pair_set: str
    protein: str
    figure: str


@dataclass(frozen=True, kw_only=True)
class Score:
    """A figure of one model as a fraction, and what each bucket of cells adds to its error, in millionths."""

    pair_set: str = ""
    protein: str = ""  # none for a figure of all the targets, or of none
    figure: str
    version: int = 1
    value: Annotated[float, PlainSerializer(lambda value: round(value, 6))]
    buckets: list[int]
    depth: Annotated[str, Field(exclude=True)] = ""
    low: Annotated[float, Field(exclude=True)] = math.nan
    high: Annotated[float, Field(exclude=True)] = math.nan

    def __post_init__(self) -> None:
        require(self.figure in FIGURES, f"the figure must be one of {listed(FIGURES)}")
        require(len(self.buckets) > 1 and BUCKETS % len(self.buckets) == 0, f"there must be {BUCKETS} buckets")

    @classmethod
    def of(cls, figure: str, value: float, low: float, high: float, by_bucket: Array) -> Self:
        buckets = np.round(by_bucket / UNIT).astype(int).tolist()
        return cls(
            figure=figure,
            version=FIGURES[figure].version,
            value=float(value),
            buckets=buckets,
            low=float(low),
            high=float(high),
        )

    @property
    def key(self) -> ScoreKey:
        return ScoreKey(self.pair_set, self.protein, self.figure)

    def minus(self, other: "Score", family: int) -> Estimate:
        """A cell is in the same bucket for both, so what is hard for both cancels."""
        count = min(len(self.buckets), len(other.buckets))
        ours, theirs = (np.reshape(score.buckets, (-1, count)).sum(0) * UNIT for score in (self, other))
        used = max(int(np.count_nonzero(np.abs(ours) + np.abs(theirs))), 2)
        error = float(np.linalg.norm(ours - theirs) * np.sqrt(used / (used - 1)))
        value, half = self.value - other.value, half_width(error, used - 1, family)
        return Estimate(self.figure, value, value - half, value + half)


class Standing(NamedTuple):
    """One figure of two models. `change` is NEW less OLD."""

    pair_set: str
    protein: str
    figure: str
    old: float
    new: float
    change: float
    low: float
    high: float
    verdict: str

    @property
    def key(self) -> ScoreKey:
        return ScoreKey(self.pair_set, self.protein, self.figure)


def standings_of(old: Sequence[Score], new: Sequence[Score], limits: Thresholds) -> list[Standing]:
    """For every figure that both have by one definition. They are one family, since any that is worse fails a build."""
    before = {score.key: score for score in old}
    shared = [(before[score.key], score) for score in new if score.key in before]
    shared = [(one, other) for one, other in shared if one.version == other.version]
    return [_standing(one, other, len(shared), limits) for one, other in shared]


def _standing(old: Score, new: Score, family: int, limits: Thresholds) -> Standing:
    figure, change = FIGURES[new.figure], new.minus(old, family)
    least_gain, most_gain = (change.low, change.high) if figure.is_higher_better else (-change.high, -change.low)
    verdict = _verdict(least_gain, most_gain, getattr(limits, figure.margin))
    return Standing(*new.key, old.value, new.value, change.value, change.low, change.high, verdict)


def _verdict(least_gain: float, most_gain: float, margin: float) -> str:
    if most_gain < -margin:
        return "worse"
    if least_gain > margin:
        return "better"
    return "not worse" if least_gain > -margin else "undecided"


def verdict_of(standings: list[Standing]) -> str:
    """Of several figures together."""
    verdicts = {standing.verdict for standing in standings}
    return next(verdict for verdict in ("worse", "undecided", "better", "not worse") if verdict in verdicts)


def bounds(figure: Score | Estimate | None) -> tuple[float, float, float]:
    """The value and its interval; NaN where there is none."""
    return (figure.value, figure.low, figure.high) if figure else (math.nan, math.nan, math.nan)


def first_to_part(old: Sequence[Score], new: Sequence[Score], limits: Thresholds) -> tuple[str, Standing] | None:
    """Given the own scores of two models' depths, shallow to deep: the first at which they are shown to differ."""
    before = {(score.depth, score.key): score for score in old}
    if before.keys() != {(score.depth, score.key) for score in new}:
        return None
    standings = [(score.depth, _standing(before[score.depth, score.key], score, len(new), limits)) for score in new]
    return next((found for found in standings if found[1].verdict in ("worse", "better")), None)
