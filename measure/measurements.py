"""One resampled figure of a read-out, and how it is written in measurements.csv."""

import math
from typing import NamedTuple, Self

MEASUREMENT_COLUMNS = ("metric", "pair_set", "depth", "readout", "versus", "protein", "value", "low", "high")


class Identity(NamedTuple):
    """What a figure is of, as the file says it."""

    metric: str
    pair_set: str
    depth: str
    readout: str
    versus: str
    protein: str


class Measurement(NamedTuple):
    """Its interval is pointwise. With a `donor`, it is of that donor's pairs alone."""

    metric: str
    pair_set: str = ""
    depth: str = ""
    readout: str = ""
    versus: str = ""
    protein: str = ""
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    donor: str = ""

    def in_donor(self, donor: str) -> Self:
        return self._replace(metric=f"{self.metric}_in_donor", donor=donor)

    @property
    def identity(self) -> Identity:
        # The file has no column for a donor, and gives it under `versus`.
        return Identity(self.metric, self.pair_set, self.depth, self.readout, self.donor or self.versus, self.protein)

    @property
    def row(self) -> tuple[object, ...]:
        return *self.identity, self.value, self.low, self.high
