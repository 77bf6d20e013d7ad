"""tables.md, which shows every measurement of a run's read-outs.

A read-out is a predictor that is fitted on an embedding, such as ridge regression ("linear") or an
MLP. Most are scored on gaps: the differences in a protein between the two cells of look-alike
pairs. A measurement is one such score, for one depth, protein and pair set (a selection of the
cells). z is the final depth.
"""

import math
from typing import NamedTuple

from ...judge.readouts import LAST_LAYER_TOLERANCE, judge_last_layer
from ...measure.measurements import Measurement
from ...measure.provenance.setup import Setup
from ..formats.blocks import Bold, Heading, Link, Page, paragraph, section, table
from ..formats.pictures import Plot, show_plots

BACK_LINK = Link("Back to the diagnosis", "../report.md")

# The metrics that are hyperparameters or counts, and so are shown without an interval.
SETTINGS = ("knn_k", "ridge_alpha", "classifier_c", "effective_cells")

# The rows that follow the head's in the opening tables, by read-out. The ceiling has no read-out.
OVERVIEW_TITLES = {
    "linear": "linear probe on z",
    "mlp": "MLP on z",
    "linear_on_random_weights": "control: random weights",
    "linear_on_pca": "control: RNA components",
    "linear_on_library_size": "control: sequencing depth",
    "shuffled": "control: shuffled targets",
    "group_mean": "control: group means (knows the labels)",
    "": "ceiling from counting noise",
}

# The title, metrics and note of each section.
METRIC_SECTIONS = [
    (
        "Classifier",
        ["auc", "balanced_accuracy", "order_rate"],
        "AUC and accuracy are over all test cells of the two groups, "
        "less the labels that are excluded.",
    ),
    ("Pearson", ["pearson"], "Over all test cells, on the scaled and clipped values."),
    (
        "Measured gaps",
        ["measured_gap", "mean_measured_gap", "effective_cells"],
        "A gap is the measured difference between the two cells of a pair. These are its median "
        "size, its mean as the first group less the second, and the effective number of cells in "
        "the group that has fewer.",
    ),
    ("Gap ratio", ["gap_ratio"], "Median predicted gap over median measured gap."),
    (
        "Gap ratio on random pairs",
        ["gap_ratio_random"],
        "This is the median over five random draws of pairs.",
    ),
    ("Skill", ["skill"], "1 is perfect, and 0 is as good as predicting no gap."),
    (
        "Ceiling",
        ["gap_ratio_ceiling", "skill_ceiling"],
        "What the true gaps would score. It allows for counting noise only.",
    ),
    ("Paired differences in gap ratio", ["gap_ratio_difference"], ""),
    ("Paired differences in skill", ["skill_difference"], ""),
    (
        "Gap ratio by training seed",
        ["gap_ratio_seed_range"],
        "The mean and the range of single nets, not an interval.",
    ),
    (
        "Gap ratio on look-alike pairs, over that on random pairs",
        ["specificity_quotient"],
        "Below 1, look-alike cells lose more of their gap than others do.",
    ),
    (
        "Ties at the clip",
        ["tied_at_clip"],
        "The share of pairs whose predictions are both 0 or both 1.",
    ),
    (
        "Cosines",
        [
            "cosine_raw",
            "cosine_raw_random",
            "distance_ratio_raw",
            "cosine_centred",
            "cosine_centred_random",
            "distance_ratio_centred",
        ],
        "Pairs are close by construction in the embedding that chose them.",
    ),
    (
        "Own neighbours",
        ["own_knn_cross_share"],
        "The share of cross-group edges in each depth's own neighbour graph.",
    ),
    (
        "Shared training neighbours",
        ["shared_neighbours", "shared_neighbours_random"],
        "kNN cannot tell apart two cells that share their neighbours.",
    ),
    (
        "RNA explained",
        ["rna_explained"],
        "The best share of a leading RNA component that ridge reads from z.",
    ),
    ("Chosen settings", ["ridge_alpha", "knn_k", "classifier_c"], "The median over folds."),
]


class _Series(NamedTuple):
    """What the rows of a pivot table have in common when they differ only in depth."""

    metric: str  # empty where the metrics are the columns
    readout: str
    versus: str  # the donor if there is one, or else the read-out that is subtracted


def build_tables_page(
    setup: Setup, measurements: list[Measurement], plots: dict[str, Plot]
) -> Page:
    """Builds tables.md: an overview at z, the plots, and then every metric at every depth."""
    page: Page = [Heading("Tables and figures", level=1)]
    page += paragraph(
        BACK_LINK, ". Intervals here are pointwise; those behind the verdicts are in claims.md."
    )

    overview_note = (
        "A gap ratio of 1 keeps the measured gap. "
        "A skill of 1 is perfect, and 0 is as good as predicting no gap."
    )
    overview = _show_overview(setup, measurements)
    page += section("Read-outs, controls and ceiling", overview, overview_note)
    page += section("Figures", show_plots(plots))

    page += _show_all_metrics(setup, measurements)
    page += section("Settings at the edge of their grid", _show_settings_at_edge(measurements))
    page += section("The last layer and z", _compare_last_layer_with_z(setup, measurements))
    return page


def show_by_pair_set(setup: Setup, measurements: list[Measurement], metrics: list[str]) -> Page:
    """Shows a table of these metrics for each pair set, after one of those that have none."""
    by_pair_set: dict[str, list[Measurement]] = {}
    for measurement in measurements:
        if measurement.metric in metrics:
            by_pair_set.setdefault(measurement.pair_set, []).append(measurement)

    page = _show_pivot_table(by_pair_set.get("", []), setup)
    for pair_set in setup.pair_sets:
        content = _show_pivot_table(by_pair_set.get(pair_set, []), setup)
        page += section(pair_set, content, level=3)
    return page


def list_metrics(measurements: list[Measurement]) -> list[str]:
    """Lists the distinct metrics, in order of first appearance."""
    return list(dict.fromkeys(measurement.metric for measurement in measurements))


def format_measurement(measurement: Measurement | None) -> str:
    """Formats a value with its interval, if it has one. A missing measurement is left blank."""
    if measurement is None:
        return ""
    if not math.isfinite(measurement.value):
        return "undefined"
    if measurement.metric == "knn_k":
        return f"{measurement.value:.0f}"
    if measurement.metric in SETTINGS:
        return f"{measurement.value:.3g}"

    text = f"{measurement.value:.3f}"
    if math.isfinite(measurement.low):
        text += f" [{measurement.low:.3f}, {measurement.high:.3f}]"
    return text


def _show_overview(setup: Setup, measurements: list[Measurement]) -> Page:
    """Shows the gap ratio and the skill of the main read-outs and their controls, at z."""
    at_z = {}
    for measurement in measurements:
        if measurement.depth in ("", setup.z):
            key = measurement.metric, measurement.pair_set, measurement.readout, measurement.protein
            at_z[key] = measurement

    head_title = "head" if setup.has_head else "stand-in head"
    titles = {"head": head_title} | OVERVIEW_TITLES

    def show_table(pair_set: str, metric: str) -> Page:
        rows = []
        for readout, title in titles.items():
            row_metric = metric if readout else f"{metric}_ceiling"
            keys = [(row_metric, pair_set, readout, protein) for protein in setup.proteins]
            entries = [format_measurement(at_z.get(key)) for key in keys]
            if any(entries):
                rows.append([title, *entries])
        return table([f"{pair_set}: {metric.replace('_', ' ')}", *setup.proteins], rows)

    page: Page = []
    for pair_set in setup.pair_sets:
        page += show_table(pair_set, "gap_ratio")
        page += show_table(pair_set, "skill")
    return page


def _show_all_metrics(setup: Setup, measurements: list[Measurement]) -> Page:
    """Shows the sections of `METRIC_SECTIONS`, and then one for each metric that they lack."""
    page: Page = []
    shown = set()
    for title, metrics, note in METRIC_SECTIONS:
        page += section(title, show_by_pair_set(setup, measurements, metrics), note)
        shown.update(metrics)

    for metric in list_metrics(measurements):
        # Settings at the edge have their own section, and donors are in robustness.md.
        if metric in shown or metric.endswith(("_at_edge", "_in_donor")):
            continue
        title = metric.replace("_", " ").capitalize()
        page += section(title, show_by_pair_set(setup, measurements, [metric]))
    return page


def _show_settings_at_edge(measurements: list[Measurement]) -> Page:
    """Shows in what fraction of the folds a hyperparameter was chosen at the edge of its grid."""
    rows = []
    for measurement in measurements:
        if measurement.metric.endswith("_at_edge") and measurement.value:
            setting = measurement.metric.removesuffix("_at_edge")
            folds = f"{measurement.value:.0%}"
            rows.append(
                (setting, measurement.readout, measurement.depth, measurement.protein, folds)
            )
    return table(["setting", "read-out", "depth", "protein", "folds"], rows)


def _compare_last_layer_with_z(setup: Setup, measurements: list[Measurement]) -> Page:
    """Shows whether ridge regression scores alike at z and at the depth before it."""
    last_layer = setup.depths[-2] if len(setup.depths) > 1 else setup.depths[0]
    do_agree, largest_differences = judge_last_layer(measurements, setup.z, last_layer)
    if largest_differences.keys() != LAST_LAYER_TOLERANCE.keys():
        return []

    rows = [
        (metric, f"{largest_differences[metric]:.3f}", tolerance)
        for metric, tolerance in LAST_LAYER_TOLERANCE.items()
    ]
    expectation = (
        f"Where z is depth {last_layer} at unit length, ridge should give the same at both. "
    )
    outcome = Bold("They agree." if do_agree else "They do not agree.")

    page = paragraph(expectation, outcome)
    return page + table(["metric", "largest difference", "allowed"], rows)


def _show_pivot_table(measurements: list[Measurement], setup: Setup) -> Page:
    """Shows a row for each series and depth, and a column for each protein.

    Measurements that are of no protein get a column for each metric instead.
    """
    rows = _group_into_rows(measurements, setup)
    columns = _list_columns(measurements, setup)

    has_donors = any(measurement.donor for measurement in measurements)
    headings = ("metric", "read-out", "donor" if has_donors else "minus", "depth")

    # A heading is left out where its column would be empty, and the metric where there is only one.
    positions = []
    for position, heading in enumerate(headings):
        distinct_values = {row_key[position] for row_key in rows} - {""}
        fewest_values = 2 if heading == "metric" else 1
        if len(distinct_values) >= fewest_values:
            positions.append(position)

    body = []
    for row_key, by_column in rows.items():
        row_labels = [row_key[position] for position in positions]
        entries = [format_measurement(by_column.get(column)) for column in columns]
        body.append(row_labels + entries)

    header = [headings[position] for position in positions] + columns
    return table(header, body)


def _group_into_rows(
    measurements: list[Measurement], setup: Setup
) -> dict[tuple[str, ...], dict[str, Measurement]]:
    """Groups measurements by (metric, read-out, versus, depth), and then by column.

    The series are in order of first appearance, and the depths of each in the model's order.
    """
    series = list(dict.fromkeys(map(_identify_series, measurements)))
    depths = ["", *setup.depths]

    def rank(measurement: Measurement) -> tuple[int, int]:
        return series.index(_identify_series(measurement)), depths.index(measurement.depth)

    rows: dict[tuple[str, ...], dict[str, Measurement]] = {}
    for measurement in sorted(measurements, key=rank):
        row_key = (*_identify_series(measurement), measurement.depth)
        rows.setdefault(row_key, {})[_name_column(measurement)] = measurement
    return rows


def _list_columns(measurements: list[Measurement], setup: Setup) -> list[str]:
    """Lists the proteins in the study's order, and then any metrics as they first appear."""
    names = dict.fromkeys(map(_name_column, measurements))
    proteins = [name for name in names if name in setup.proteins]
    others = [name for name in names if name not in setup.proteins]
    return sorted(proteins, key=setup.proteins.index) + others


def _identify_series(measurement: Measurement) -> _Series:
    metric = measurement.metric if measurement.protein else ""
    return _Series(metric, measurement.readout, measurement.donor or measurement.versus)


def _name_column(measurement: Measurement) -> str:
    return measurement.protein or measurement.metric
