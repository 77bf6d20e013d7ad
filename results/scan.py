"""What a scan found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pandas import DataFrame


class BlindSpot(NamedTuple):
    """A line of scan.csv. Its interval and reading allow for the whole scan."""

    first: str
    second: str
    protein: str
    pairs: int
    part: str
    value: float
    low: float
    high: float
    reading: str
    genes: str


@dataclass(repr=False)
class BlindSpots:
    """`spots` has every share that was tested, the worst first. Two kinds of label pairs were set aside."""

    name: str
    spots: list[BlindSpot]
    labels: int
    mixed_pairs: int
    targets: str  # such as "97 antibodies"; empty for labels
    of_doublets: list[tuple[str, str]]
    of_noise: list[tuple[str, str]]
    display_names: dict[str, str]
    has_head: bool
    has_rna: bool
    may_be_scores: bool
    is_of_labels: bool

    @property
    def table(self) -> "DataFrame":
        """As scan.csv."""
        import pandas as pd

        return pd.DataFrame(self.spots, columns=pd.Index(BlindSpot._fields))
