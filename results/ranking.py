"""Models in order."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .budget import Budget

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMNS = ("model", "rank", "skill", "low", "high", "gap", "gap_low", "gap_high", "mixing", "mixing_low", "mixing_high")


class Tie(NamedTuple):
    """A model is `within` this of the `leader` of its rank. No number of `cells` parts two that are all but equal."""

    leader: str
    within: float
    cells: int | None


class Weakness(NamedTuple):
    """Where an encoder loses the most."""

    label: str
    targets: list[str]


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
    mixing: float
    mixing_low: float
    mixing_high: float
    tie: Tie | None
    budget: Budget
    weakness: Weakness | None


@dataclass(repr=False)
class Standings:
    """The `places`, best first, of the `models` in the order given. Without `groups`, the `cells` are of all labels."""

    places: list[Place]
    models: list[str]
    groups: list[str]
    targets: list[str]
    cells: int
    is_halved: bool  # a model learnt from the proteins of half the cells, so all are scored on the rest
    is_of_labels: bool

    @property
    def rows(self) -> list[tuple[object, ...]]:
        return [tuple(getattr(place, column) for column in COLUMNS) for place in self.places]

    @property
    def table(self) -> "DataFrame":
        """As ranking.csv."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=pd.Index(COLUMNS))
