"""Whether a new model is worse than an old one. `compare`, the gate and the claims all ask here."""

from collections.abc import Sequence
from typing import NamedTuple

from ..measure.figures import FIGURES, MIXING_FOR_BIOLOGY, Score, ScoreKey, bounds
from ..study.schema import Thresholds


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
    label: str

    @property
    def key(self) -> ScoreKey:
        return ScoreKey(self.pair_set, self.protein, self.figure, self.label)


def standings_of(
    old: Sequence[Score], new: Sequence[Score], limits: Thresholds, sets: int = 1, has_newly_seen: bool = False
) -> list[Standing]:
    """For every figure that both have by one definition.

    They are one family, with those of the other data `sets`, since any that is worse fails a build.
    """
    before = {score.key: score for score in old}
    shared = [(before[score.key], score) for score in new if score.key in before]
    shared = [(one, other) for one, other in shared if one.version == other.version]
    standings = [_standing(one, other, sets * len(shared), limits) for one, other in shared]
    standings = [_as_traded(standing, standings, limits) for standing in standings]
    return list(map(_at_best_level, standings)) if has_newly_seen else standings


def _at_best_level(standing: Standing) -> Standing:
    return standing._replace(verdict="not worse") if standing.verdict == "better" else standing


def _as_traded(standing: Standing, standings: list[Standing], limits: Thresholds) -> Standing:
    """A change in batch mixing that only more or less noise would make is neither worse nor better."""
    if standing.figure != "batch_mixing" or standing.verdict not in ("worse", "better"):
        return standing
    biology = [one.change for one in standings if one.figure in ("embedding", "shown") and not one.label]
    explained = -MIXING_FOR_BIOLOGY * max(biology, key=abs, default=0)
    is_traded = standing.change * explained > 0 and abs(standing.change) < abs(explained) + limits.mixing_margin
    return standing._replace(verdict="traded") if is_traded else standing


def _standing(old: Score, new: Score, family: int, limits: Thresholds) -> Standing:
    figure, change = FIGURES[new.figure], new.minus(old, family)
    least_gain, most_gain = (change.low, change.high) if figure.is_higher_better else (-change.high, -change.low)
    verdict = _verdict(least_gain, most_gain, new.margin(limits))
    return Standing(*new.key[:3], old.value, new.value, *bounds(change), verdict, new.label)


def _verdict(least_gain: float, most_gain: float, margin: float) -> str:
    if most_gain < -margin:
        return "worse"
    if least_gain > margin:
        return "better"
    return "not worse" if least_gain > -margin else "undecided"


def verdict_of(standings: list[Standing]) -> str:
    """Of several figures together. A single label can only make it worse, as some label is always too small to tell."""
    standings = [one for one in standings if one.verdict == "worse" or not one.label]
    if any(one.verdict == "better" for one in standings):  # biology comes first
        standings = [one for one in standings if (one.figure, one.verdict) != ("batch_mixing", "undecided")]
    verdicts = {"not worse", *(one.verdict for one in standings)}
    return next(verdict for verdict in ("worse", "undecided", "better", "not worse") if verdict in verdicts)


def first_to_part(old: Sequence[Score], new: Sequence[Score], limits: Thresholds) -> tuple[str, Standing] | None:
    """Given the own scores of two models' depths, shallow to deep: the first at which they are shown to differ."""
    before = {(score.depth, score.key): score for score in old}
    if before.keys() != {(score.depth, score.key) for score in new}:
        return None
    standings = [(score.depth, _standing(before[score.depth, score.key], score, len(new), limits)) for score in new]
    return next((found for found in standings if found[1].verdict in ("worse", "better")), None)
