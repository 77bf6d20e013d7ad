"""The figures by which models are compared, and the one paired test that `rank`, `compare` and the gate share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, PlainSerializer

from ..probes.arrays import Array
from ..probes.significance import half_width
from ..probes.verdicts import Estimate
from ..study.errors import listed
from ..study.schema import ALL, Thresholds
from ..study.section import require

BUCKETS = 200  # cells are dealt into these by their ids, so that two models' figures can be paired without the cells
UNIT = 1e-6
# Noise mixes batches. So for each point of biology that a model gains, it may lose this many of batch mixing.
MIXING_FOR_BIOLOGY = 10


class Figure(NamedTuple):
    """`margin` names the threshold beyond which a change counts, and `words` has a place for a percentage.

    A figure whose definition changes gets a new `version`, so that the gate compares no unlike ones.
    `judges` is the column of the study that it answers for. One that no figure answers for is reported as not judged.
    """

    title: str
    is_higher_better: bool
    margin: str
    words: str
    version: int = 1
    version_in_label: int = 1
    judges: str = ""


# A new figure is a line here, and a `Score` that `measure` gives.
FIGURES = {
    "embedding": Figure("embedding", True, "skill_margin", "it holds {} of the variation", version_in_label=2),
    "head": Figure("head", True, "skill_margin", "it keeps {} of the variation"),
    "mixing": Figure(
        "confusion", False, "mixing_margin", "{} of the neighbours are of another type", version=2, judges="label"
    ),
    "shown": Figure(
        "biology shown",
        True,
        "skill_margin",
        "a cell's neighbours show {} of the variation",
        version_in_label=2,
        judges="protein",
    ),
    "batch_mixing": Figure(
        "batch mixing", True, "mixing_margin", "batches mix {} as well as by chance", judges="batch"
    ),
    "condition_kept": Figure("response kept", True, "little_loss", "it keeps {} of the response", judges="condition"),
}


class ScoreKey(NamedTuple):
    pair_set: str
    protein: str
    figure: str
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Score:
    """A figure of one model as a fraction, and what each bucket of cells adds to its error, in millionths."""

    pair_set: str = ""
    protein: str = ""  # none for a figure that reads no target
    figure: str
    label: str = ""  # if it is of the cells of one label
    version: int = 1
    value: Annotated[float, PlainSerializer(lambda value: round(value, 6))]
    buckets: list[int]
    seed_error: Annotated[float, Field(exclude=True)] = 0  # if it is the mean of several seeds
    seeds: Annotated[int, Field(exclude=True)] = 1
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

    @classmethod
    def of_buckets(cls, figure: str, value: float, by_bucket: Array) -> Self:
        """Of a share that cannot pass 1."""
        half = half_width_of_buckets(by_bucket)
        return cls.of(figure, min(value, 1), min(value, 1) - half, min(value + half, 1), by_bucket)

    @property
    def key(self) -> ScoreKey:
        return ScoreKey(self.pair_set, self.protein, self.figure, self.label)

    @property
    def is_current(self) -> bool:
        """Whether it was measured by today's definition, which an accepted one may not have been."""
        figure = FIGURES[self.figure]
        return self.version == (figure.version_in_label if self.label else figure.version)

    def within(self, label: str) -> Self:
        """Marks this as the figure of one label's cells."""
        return replace(self, label=label, version=FIGURES[self.figure].version_in_label)

    def margin(self, limits: Thresholds) -> float:
        """A label has fewer cells than the whole, and two seeds of one model differ more in it."""
        of_whole = getattr(limits, FIGURES[self.figure].margin)
        return max(of_whole, limits.mixing_margin) if self.label else of_whole

    def minus(self, other: "Score", family: int) -> Estimate:
        """A cell is in the same bucket for both, so what is hard for both cancels."""
        count = min(len(self.buckets), len(other.buckets))
        ours, theirs = (np.reshape(score.buckets, (-1, count)).sum(0) * UNIT for score in (self, other))
        errors = [_error_of(ours - theirs, np.abs(ours) + np.abs(theirs))]
        errors += [(score.seed_error, score.seeds - 1) for score in (self, other)]
        value, half = self.value - other.value, _joint_half_width(errors, family)
        return Estimate(self.figure, value, value - half, value + half)

    @classmethod
    def mean(cls, scores: Sequence["Score"], are_seeds: bool) -> "Score":
        """Of one figure in several data sets, which count alike whatever their size; or of several seeds of a model."""
        if len(scores) == 1:
            return scores[0]
        values, by_bucket = [score.value for score in scores], np.mean([score.buckets for score in scores], 0)
        seed_error, seeds = (float(np.std(values, ddof=1) / np.sqrt(len(values))), len(values)) if are_seeds else (0, 1)
        value = float(np.mean(values))
        half = _joint_half_width([_error_of(by_bucket * UNIT, by_bucket), (seed_error, seeds - 1)], 1)
        bounded = {"value": value, "low": value - half, "high": min(value + half, 1)}
        return replace(scores[0], buckets=np.round(by_bucket).tolist(), seed_error=seed_error, seeds=seeds, **bounded)


def in_buckets(influences: Array) -> Array:
    """Of things that are no cells, but are the same for every model. Each gets a bucket, and so they are paired too."""
    return np.bincount(np.arange(len(influences)) % BUCKETS, influences, BUCKETS)


def half_width_of_buckets(by_bucket: Array, family: int = 1) -> float:
    return half_width(*_error_of(by_bucket, by_bucket), family)


def _error_of(by_bucket: Array, sizes: Array) -> tuple[float, int]:
    """A standard error and its degrees of freedom. Only buckets with cells count, and `sizes` tell which those are."""
    used = max(int(np.count_nonzero(sizes)), 2)
    return float(np.linalg.norm(by_bucket) * np.sqrt(used / (used - 1))), used - 1


def _joint_half_width(errors: list[tuple[float, int]], family: int) -> float:
    """Of independent errors, each with its degrees of freedom, by Welch and Satterthwaite."""
    variance = sum(error**2 for error, _ in errors)
    doubt = sum(error**4 / freedom for error, freedom in errors if error)
    return half_width(math.sqrt(variance), variance**2 / doubt if doubt else 1, family)


def means_by_key(several: Sequence[Sequence[Score]], are_seeds: bool) -> list[Score]:
    """Each figure's mean over those that have it."""
    by_key: dict[ScoreKey, list[Score]] = {}
    for score in chain(*several):
        by_key.setdefault(score.key, []).append(score)
    return [Score.mean(scores, are_seeds) for scores in by_key.values()]


def find_score(scores: Iterable[Score], figure: str, protein: str = ALL, label: str = "") -> Score | None:
    """The first that fits. A figure that reads no target fits any protein."""
    fitting = (one for one in scores if (one.figure, one.label) == (figure, label) and one.protein in (protein, ""))
    return next(fitting, None)


def bounds(figure: Score | Estimate | None) -> tuple[float, float, float]:
    """The value and its interval; NaN where there is none."""
    return (figure.value, figure.low, figure.high) if figure else (math.nan, math.nan, math.nan)
