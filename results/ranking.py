"""Models in order."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .budget import Budget

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = ("model", "rank", "skill", "low", "high", "gap", "gap_low", "gap_high")


class Tie(NamedTuple):
    """A model is `within` this of the `leader` of its rank. No number of `cells` parts two that are all but equal."""

    leader: str
    within: float
    cells: int | None


class Place(NamedTuple):
    """`gap` is the best model's skill less this one's."""

    model: str
    rank: int
    skill: float
    low: float
    high: float
    gap: float
    gap_low: float
    gap_high: float
    tie: Tie | None
    budget: Budget


@dataclass(repr=False)
class Standings:
    """The `places`, best first; and the pairs of `groups`, the `targets` and the number of `pairs` behind them."""

    places: list[Place]
    groups: list[tuple[str, str]]
    targets: list[str]
    pairs: int

    @property
    def rows(self) -> list[tuple[object, ...]]:
        return [tuple(getattr(place, column) for column in COLUMNS) for place in self.places]

    @property
    def table(self) -> "DataFrame":
        """As ranking.csv."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=pd.Index(COLUMNS))
