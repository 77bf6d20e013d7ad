"""How a new model stands against an old one, by paired tests of their figures over all cells."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..study.schema import Thresholds
from .scores import Figure, NamedScore

if TYPE_CHECKING:
    from pandas import DataFrame


class Standing(NamedTuple):
    """One figure of both models. `change` is NEW less OLD; in mixing, which has no protein, a rise is worse."""

    pair_set: str
    protein: str
    figure: Figure
    old: float
    new: float
    change: float
    low: float
    high: float
    verdict: str


@dataclass(repr=False)
class ModelComparison:
    old: str
    new: str
    thresholds: Thresholds
    standings: list[Standing]
    notes: list[str]

    @property
    def verdict(self) -> str:
        return verdict_of(self.standings)

    @property
    def table(self) -> "DataFrame":
        """A row for each figure that was compared."""
        import pandas as pd

        return pd.DataFrame(self.standings, columns=pd.Index(Standing._fields))


def standings_of(old: list[NamedScore], new: list[NamedScore], limits: Thresholds) -> list[Standing]:
    """For every figure that both have. They are one family, since any that is worse fails a build."""
    before, after = ({score.key: score for score in scores} for scores in (old, new))
    shared, standings = [name for name in after if name in before], []
    for name in shared:
        change, is_mixing = after[name].minus(before[name], name[2], len(shared)), name[2] == "mixing"
        least, most = (-change.high, -change.low) if is_mixing else (change.low, change.high)
        verdict = _verdict(least, most, limits.mixing_margin if is_mixing else limits.skill_margin)
        standings.append(
            Standing(*name, before[name].value, after[name].value, change.value, change.low, change.high, verdict)
        )
    return standings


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
