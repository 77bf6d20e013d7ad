"""published.md, which sets a run's figures beside those that a paper published.

The paper's figures come from the study's [reference] table. Each is matched with the run's
measurement of the same metric, pair set, depth, read-out and protein.
"""

from collections import Counter

from ...judge.readouts import PUBLISHED_TOLERANCE, judge_agreement
from ...measure.measurements import Measurement, PublishedMeasurements
from ..formats.blocks import Heading, Page, bullets, paragraph, section, table
from .tables import BACK_LINK, format_measurement

OUTCOMES = ("agrees", "differs", "not computed")  # as `judge_agreement` gives them
AGREEMENT_RULE = (
    "Two figures agree when their intervals overlap or, where either has none, when they differ by "
    f"at most {PUBLISHED_TOLERANCE} or 5%. The published column is the authors' result, not ours."
)


def build_reference_page(reference: PublishedMeasurements, measurements: list[Measurement]) -> Page:
    """Builds the page: the outcomes counted by metric, and then a table for each metric."""
    rows_by_metric = _tabulate_by_metric(reference, measurements)

    count_rows = []
    for metric, rows in rows_by_metric.items():
        counts = Counter(outcome for *_, outcome in rows)
        count_rows.append([metric, *(counts[outcome] for outcome in OUTCOMES)])

    summary = summarise_agreement(reference, measurements)
    page: Page = [Heading("Beside the published figures", level=1)]
    page += paragraph(BACK_LINK, f". {summary}. {AGREEMENT_RULE} Source: {reference.credit}")
    page += table(["metric", *OUTCOMES], count_rows)
    page += section("Where a rerun must differ", bullets([line] for line in reference.differences))

    header = ["selection", "depth", "read-out", "minus", "protein", "this run", "published", ""]
    for metric, rows in rows_by_metric.items():
        page += section(metric, table(header, rows))
    return page


def summarise_agreement(reference: PublishedMeasurements, measurements: list[Measurement]) -> str:
    """Says how many published figures agree with the run, in a sentence without its full stop."""
    by_identity = {measurement.identity: measurement for measurement in measurements}
    counts = Counter(
        judge_agreement(by_identity.get(published.identity), published)
        for published in reference.figures
    )
    return (
        f"{counts['agrees']:,} published figures agree with this run, "
        f"{counts['differs']:,} differ and {counts['not computed']:,} were not computed"
    )


def _tabulate_by_metric(
    reference: PublishedMeasurements, measurements: list[Measurement]
) -> dict[str, list[list[str]]]:
    """Gives a row for each published figure, which ends with the outcome of its comparison."""
    by_identity = {measurement.identity: measurement for measurement in measurements}

    rows_by_metric: dict[str, list[list[str]]] = {}
    for published in reference.figures:
        measured = by_identity.get(published.identity)
        row = [
            published.pair_set,
            published.depth,
            published.readout,
            published.versus,
            published.protein,
            format_measurement(measured),
            format_measurement(published),
            judge_agreement(measured, published),
        ]
        rows_by_metric.setdefault(published.metric, []).append(row)
    return rows_by_metric
