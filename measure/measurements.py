"""The rows of measurements.csv, and reading a paper's figures from a table of the same form.

A read-out is a predictor of proteins that is fitted to an embedding on folds of the cells, as in
the source study whose method the claims follow. Each score of one, with its interval from
resampling, is a `Measurement`. These are apart from the table of figures in `figures.py`.

A study's [reference] section may name a table of published measurements, and the report then sets
ours beside them.
"""

import csv
import io
import math
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, Self

from ..study.errors import StudyError, quote_all
from ..study.schema import Study
from ..study.text import parse_numbers, read_text


class MeasurementKey(NamedTuple):
    """The columns of measurements.csv that say what was measured. `Measurement` explains them."""

    metric: str
    pair_set: str
    depth: str
    readout: str
    versus: str
    protein: str


NUMBER_COLUMNS = ("value", "low", "high")
MEASUREMENT_COLUMNS = (*MeasurementKey._fields, *NUMBER_COLUMNS)
SEPARATORS = (",", ";", "\t")  # that a reference table may use


class Measurement(NamedTuple):
    """One score with its interval, which is pointwise: it allows for no other comparisons."""

    metric: str
    pair_set: str = ""  # the named subset of the cells whose pairs are scored
    depth: str = ""  # the layer of the model that is read
    readout: str = ""
    versus: str = ""  # if the score is a difference, what was subtracted
    protein: str = ""
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    donor: str = ""  # if only one donor's pairs are scored

    def assign_donor(self, donor: str) -> Self:
        """Gives a copy that is marked as the score of one donor's pairs."""
        return self._replace(metric=f"{self.metric}_in_donor", donor=donor)

    @property
    def identity(self) -> MeasurementKey:
        """What was measured, as the file says it."""
        return MeasurementKey(
            metric=self.metric,
            pair_set=self.pair_set,
            depth=self.depth,
            readout=self.readout,
            versus=self.donor or self.versus,  # the file has no column for a donor
            protein=self.protein,
        )

    @property
    def row(self) -> tuple[object, ...]:
        """Its line in the file, in the order of MEASUREMENT_COLUMNS."""
        return (*self.identity, self.value, self.low, self.high)


@dataclass(frozen=True)
class PublishedMeasurements:
    """The measurements that a paper reports."""

    credit: str  # whose they are
    differences: list[str]  # sentences on how the paper's study differs from this one
    figures: list[Measurement]


def read_reference(study: Study) -> PublishedMeasurements | None:
    """Reads the published measurements that a study names, or gives None if it names none."""
    reference = study.reference
    if not reference:
        return None

    path = study.locate(reference.table)
    records = [record for record in _read_records(path) if _is_measurement(record)]
    if not records:
        raise StudyError(
            f"{path} has no figures below its header. Add them, or remove [reference]."
        )

    # All numbers are parsed together, as only the whole table shows what its decimal mark is.
    texts = []
    for record in records:
        texts += [record[column] for column in NUMBER_COLUMNS]
    numbers = parse_numbers(texts, lambda _: f"A figure in {path}")

    measurements = []
    for position, record in enumerate(records):
        identity = MeasurementKey(*[record[column] for column in MeasurementKey._fields])
        start = position * len(NUMBER_COLUMNS)
        value, low, high = numbers[start : start + len(NUMBER_COLUMNS)]
        measurements.append(Measurement(*identity, value=value, low=low, high=high))
    return PublishedMeasurements(reference.credit, reference.differences, measurements)


def _is_measurement(record: dict[str, str]) -> bool:
    """Says whether a line names more than a metric, which a blank line or a total does not."""
    return any(record[column] for column in MeasurementKey._fields if column != "metric")


def _read_records(path: Path) -> list[dict[str, str]]:
    """Reads the lines below a table's header, each as a dict by column.

    The table may come from a spreadsheet. So anything may stand above its header, the header may
    be repeated further down, and "Pair set" will do for "pair_set".
    """
    text = read_text(path)
    for separator in SEPARATORS:
        lines = _split_lines(text, separator)
        for position, line in enumerate(lines):
            header = [name.lower().replace(" ", "_") for name in line]
            if set(MEASUREMENT_COLUMNS) <= set(header):
                body = [later for later in lines[position + 1 :] if later != line]
                return [dict(zip_longest(header, fields, fillvalue="")) for fields in body]

    raise StudyError(
        f"{path} needs a header with the columns of measurements.csv: "
        f"{quote_all(MEASUREMENT_COLUMNS)}."
    )


def _split_lines(text: str, separator: str) -> list[list[str]]:
    lines = []
    for fields in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True):
        lines.append([field.strip() for field in fields])
    return lines
