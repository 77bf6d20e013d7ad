"""A rerun's figures beside those that a paper published."""

import csv
import io
import math

from ...evidence.scores import Row
from ...study.errors import StudyError
from ...study.loading import read_text
from ...study.schema import Study
from .markdown import bullets, figure, page, section, table, text
from .tables import BACK

TOLERANCE = 0.02
RULE = (
    "Two figures agree when their intervals overlap or, where either has none, when they differ by at most "
    f"{TOLERANCE} or 5%. The published column is the authors' result, not ours."
)


def read_published(study: Study) -> list[Row]:
    if not study.reference:
        return []
    path = study.locate(study.reference.table)
    try:
        lines = [line for line in csv.DictReader(io.StringIO(read_text(path))) if any(line.values())]
        numbers = [{name: float(line[name] or "nan") for name in Row._fields[6:]} for line in lines]
        return [Row._make((line | own)[name] for name in Row._fields) for line, own in zip(lines, numbers, strict=True)]
    except (KeyError, ValueError) as error:
        raise StudyError(f"{path} must be comma-separated, in the columns of measurements.csv: {error!r}.") from None


def agrees(ours: Row, theirs: Row) -> bool:
    if math.isfinite(ours.low + theirs.low):
        return ours.low <= theirs.high + 5e-4 and theirs.low <= ours.high + 5e-4  # they are rounded to three places
    return abs(ours.value - theirs.value) <= max(TOLERANCE, 0.05 * abs(theirs.value))


def published_page(study: Study, rows: list[Row]) -> tuple[str, str]:
    """The page, and a sentence for the report."""
    if not study.reference:
        return "", ""
    ours, lines = {row[:6]: row for row in rows}, {}
    for theirs in read_published(study):
        own = ours.get(theirs[:6])
        word = (
            "not computed"
            if not own or not math.isfinite(own.value)
            else "agrees"
            if agrees(own, theirs)
            else "differs"
        )
        lines.setdefault(theirs.metric, []).append([*theirs[1:6], figure(own), figure(theirs), word])
    words = ("agrees", "differs", "not computed")
    counts = {metric: [sum(line[-1] == word for line in own) for word in words] for metric, own in lines.items()}
    agree, differ, absent = (sum(own[place] for own in counts.values()) for place in range(3))
    summary = f"{agree:,} published figures agree with this run, {differ:,} differ and {absent:,} were not computed"
    header = ["pair set", "depth", "read-out", "minus", "protein", "this run", "published", ""]
    return page(
        "# Beside the published figures",
        f"{BACK}. {summary}. {RULE} Source: {text(study.reference.credit)}",
        table(["metric", *words], ([metric, *own] for metric, own in counts.items())),
        section("Where a rerun must differ", bullets(map(text, study.reference.differences))),
        *(section(text(metric), table(header, own)) for metric, own in lines.items()),
    ), f"{summary}: see [published.md](published.md)."
