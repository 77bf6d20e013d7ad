"""published.md, which sets a rerun's figures beside those that a paper published."""

from collections import Counter

from ...judge.readouts import PUBLISHED_TOLERANCE, judge_agreement
from ...measure.measurements import Measurement, Published
from ..formats.blocks import Heading, Page, bullets, paragraph, section, table
from .tables import BACK, format_measurement

OUTCOMES = ("agrees", "differs", "not computed")
RULE = (
    "Two figures agree when their intervals overlap or, where either has none, when they differ by at most "
    f"{PUBLISHED_TOLERANCE} or 5%. The published column is the authors' result, not ours."
)


def reference_summary(reference: Published, measurements: list[Measurement]) -> str:
    ours = {line.identity: line for line in measurements}
    counts = Counter(
        judge_agreement(ours.get(theirs.identity), theirs) for theirs in reference.figures
    )
    agree, differ, absent = (counts[outcome] for outcome in OUTCOMES)
    return f"{agree:,} published figures agree with this run, {differ:,} differ and {absent:,} were not computed"


def reference_page(reference: Published, measurements: list[Measurement]) -> Page:
    by_identity = {line.identity: line for line in measurements}
    by_metric: dict[str, list[list[str]]] = {}
    for theirs in reference.figures:
        ours = by_identity.get(theirs.identity)
        about = [theirs.pair_set, theirs.depth, theirs.readout, theirs.versus, theirs.protein]
        by_metric.setdefault(theirs.metric, []).append(
            [
                *about,
                format_measurement(ours),
                format_measurement(theirs),
                judge_agreement(ours, theirs),
            ]
        )
    counts = [
        [metric, *(sum(row[-1] == outcome for row in rows) for outcome in OUTCOMES)]
        for metric, rows in by_metric.items()
    ]
    header = ["selection", "depth", "read-out", "minus", "protein", "this run", "published", ""]
    return [
        Heading("Beside the published figures", 1),
        *paragraph(
            BACK,
            f". {reference_summary(reference, measurements)}. {RULE} Source: {reference.credit}",
        ),
        *table(["metric", *OUTCOMES], counts),
        *section("Where a rerun must differ", bullets([line] for line in reference.differences)),
        *(
            block
            for metric, rows in by_metric.items()
            for block in section(metric, table(header, rows))
        ),
    ]
