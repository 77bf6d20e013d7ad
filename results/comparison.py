"""How a new model stands against an old one, by paired tests of their figures over all cells."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..study.schema import Thresholds
from .scores import Score, Scores

if TYPE_CHECKING:
    from pandas import DataFrame

Figure = Literal["embedding", "head", "mixing"]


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


def standings_of(old: dict[str, Scores], new: dict[str, Scores], limits: Thresholds) -> list[Standing]:
    """For every figure that both have. They are one family, since any that is worse fails a build."""
    before, after = _by_name(old), _by_name(new)
    shared, standings = [name for name in after if name in before], []
    for name in shared:
        change, is_mixing = after[name].minus(before[name], name[2], len(shared)), name[2] == "mixing"
        least, most = (-change.high, -change.low) if is_mixing else (change.low, change.high)
        verdict = _verdict(least, most, limits.mixing_margin if is_mixing else limits.skill_margin)
        standings.append(
            Standing(*name, before[name].value, after[name].value, change.value, change.low, change.high, verdict)
        )
    return standings


def _by_name(scores: dict[str, Scores]) -> dict[tuple[str, str, Figure], Score]:
    found: dict[tuple[str, str, Figure], Score] = {}
    for pair_set, of_set in scores.items():
        for protein, score in of_set.embedding.items():
            found[pair_set, protein, "embedding"] = score
            if protein in of_set.head:
                found[pair_set, protein, "head"] = of_set.head[protein]
        if of_set.mixing and of_set.embedding:
            found[pair_set, "", "mixing"] = of_set.mixing
    return found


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
