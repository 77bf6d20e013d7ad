"""One resampled figure of a read-out, as measurements.csv has it; and a paper's figures in that form."""

import csv
import io
import math
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, Self

from ..study.errors import StudyError, quote_all
from ..study.schema import Study
from ..study.text import as_numbers, read_text

NUMBERS = ("value", "low", "high")
MEASUREMENT_COLUMNS = (
    "metric",
    "pair_set",
    "depth",
    "readout",
    "versus",
    "protein",
    "value",
    "low",
    "high",
)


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
        return Identity(
            self.metric,
            self.pair_set,
            self.depth,
            self.readout,
            self.donor or self.versus,
            self.protein,
        )

    @property
    def row(self) -> tuple[object, ...]:
        return *self.identity, self.value, self.low, self.high


@dataclass(frozen=True)
class Published:
    credit: str
    differences: list[str]
    figures: list[Measurement]


def read_reference(study: Study) -> Published | None:
    if not study.reference:
        return None
    path = study.locate(study.reference.table)
    lines = [
        line for line in _lines(path) if any(line[name] for name in Identity._fields[1:])
    ]  # not a total
    if not lines:
        raise StudyError(
            f"{path} has no figures below its header. Add them, or remove [reference]."
        )
    numbers = iter(
        as_numbers(
            [line[name] for line in lines for name in NUMBERS], lambda _: f"A figure in {path}"
        )
    )
    identities = (Identity(*(line[name] for name in Identity._fields)) for line in lines)
    figures = [
        Measurement(*identity, next(numbers), next(numbers), next(numbers))
        for identity in identities
    ]
    return Published(study.reference.credit, study.reference.differences, figures)


def _lines(path: Path) -> list[dict[str, str]]:
    """The rows below the header, whatever stands above it."""
    for separator in ",;\t":
        parsed = csv.reader(
            io.StringIO(read_text(path)), delimiter=separator, skipinitialspace=True
        )
        rows = [[cell.strip() for cell in row] for row in parsed]
        for place, row in enumerate(rows):
            if set(MEASUREMENT_COLUMNS) <= set(
                header := [name.lower().replace(" ", "_") for name in row]
            ):
                return [
                    dict(zip_longest(header, line, fillvalue=""))
                    for line in rows[place + 1 :]
                    if line != row
                ]
    raise StudyError(
        f"{path} needs a header with the columns of measurements.csv: {quote_all(MEASUREMENT_COLUMNS)}."
    )
