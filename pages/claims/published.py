"""The figures that a paper published, and published.md, which sets a rerun's beside them."""

import csv
import io
import math
from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from ...measure.measurements import Identity, Measurement
from ...study.errors import StudyError, listed
from ...study.schema import Study
from ...study.text import as_numbers, read_text
from ..formats.blocks import Heading, Page, bullets, paragraph, section, table
from .tables import BACK, shown

NUMBERS = ("value", "low", "high")
COLUMNS = (*Identity._fields, *NUMBERS)
TOLERANCE = 0.02
ROUNDING = 5e-4  # published intervals have three places


@dataclass(frozen=True)
class Published:
    credit: str
    differences: list[str]
    figures: list[Measurement]


def read_reference(study: Study) -> Published | None:
    if not study.reference:
        return None
    path = study.locate(study.reference.table)
    lines = [line for line in _lines(path) if any(line[name] for name in Identity._fields[1:])]  # not a total
    if not lines:
        raise StudyError(f"{path} has no figures below its header. Add them, or remove [reference].")
    numbers = iter(as_numbers([line[name] for line in lines for name in NUMBERS], lambda _: f"A figure in {path}"))
    identities = (Identity(*(line[name] for name in Identity._fields)) for line in lines)
    figures = [Measurement(*identity, next(numbers), next(numbers), next(numbers)) for identity in identities]
    return Published(study.reference.credit, study.reference.differences, figures)


def _lines(path: Path) -> list[dict[str, str]]:
    """The rows below the header, whatever stands above it."""
    for separator in ",;\t":
        parsed = csv.reader(io.StringIO(read_text(path)), delimiter=separator, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in parsed]
        for place, row in enumerate(rows):
            if set(COLUMNS) <= set(header := [name.lower().replace(" ", "_") for name in row]):
                return [dict(zip_longest(header, line, fillvalue="")) for line in rows[place + 1 :] if line != row]
    raise StudyError(f"{path} needs a header with the columns of measurements.csv: {listed(COLUMNS)}.")


def agreement(ours: Measurement | None, theirs: Measurement) -> str:
    if not ours or not math.isfinite(ours.value):
        return "not computed"
    if math.isfinite(ours.low + theirs.low):
        agrees = ours.low <= theirs.high + ROUNDING and theirs.low <= ours.high + ROUNDING
    else:
        agrees = abs(ours.value - theirs.value) <= max(TOLERANCE, 0.05 * abs(theirs.value))
    return "agrees" if agrees else "differs"


OUTCOMES = ("agrees", "differs", "not computed")
RULE = (
    "Two figures agree when their intervals overlap or, where either has none, when they differ by at most "
    f"{TOLERANCE} or 5%. The published column is the authors' result, not ours."
)


def reference_summary(reference: Published, measurements: list[Measurement]) -> str:
    ours = {line.identity: line for line in measurements}
    counts = Counter(agreement(ours.get(theirs.identity), theirs) for theirs in reference.figures)
    agree, differ, absent = (counts[outcome] for outcome in OUTCOMES)
    return f"{agree:,} published figures agree with this run, {differ:,} differ and {absent:,} were not computed"


def reference_page(reference: Published, measurements: list[Measurement]) -> Page:
    by_identity = {line.identity: line for line in measurements}
    by_metric: dict[str, list[list[str]]] = {}
    for theirs in reference.figures:
        ours = by_identity.get(theirs.identity)
        about = [theirs.pair_set, theirs.depth, theirs.readout, theirs.versus, theirs.protein]
        by_metric.setdefault(theirs.metric, []).append([*about, shown(ours), shown(theirs), agreement(ours, theirs)])
    counts = [
        [metric, *(sum(row[-1] == outcome for row in rows) for outcome in OUTCOMES)]
        for metric, rows in by_metric.items()
    ]
    header = ["selection", "depth", "read-out", "minus", "protein", "this run", "published", ""]
    return [
        Heading("Beside the published figures", 1),
        *paragraph(BACK, f". {reference_summary(reference, measurements)}. {RULE} Source: {reference.credit}"),
        *table(["metric", *OUTCOMES], counts),
        *section("Where a rerun must differ", bullets([line] for line in reference.differences)),
        *(block for metric, rows in by_metric.items() for block in section(metric, table(header, rows))),
    ]
