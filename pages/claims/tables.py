"""tables.md: every figure of the run, as views of its measurements."""

import math

from ...judge.readouts import LAST_LAYER_TOLERANCE, judge_last_layer
from ...measure.measurements import Measurement
from ...measure.provenance.setup import Setup
from ..formats.blocks import Bold, Heading, Link, Page, paragraph, section, table
from ..formats.pictures import Plot, show_plots

BACK = Link("Back to the diagnosis", "../report.md")
SETTINGS = ("knn_k", "ridge_alpha", "classifier_c", "effective_cells")
AT_Z = {
    "linear": "linear probe on z",
    "mlp": "MLP on z",
    "linear_on_random_weights": "control: random weights",
    "linear_on_pca": "control: RNA components",
    "linear_on_library_size": "control: sequencing depth",
    "shuffled": "control: shuffled targets",
    "group_mean": "control: group means (knows the labels)",
    "": "ceiling from counting noise",
}
# Title, metrics and note of each table.
TABLES = [
    (
        "Classifier",
        ["auc", "balanced_accuracy", "order_rate"],
        "AUC and accuracy are over all test cells of the two groups, less the labels that are excluded.",
    ),
    ("Pearson", ["pearson"], "Over all test cells, on the scaled and clipped values."),
    (
        "Measured gaps",
        ["measured_gap", "mean_measured_gap", "effective_cells"],
        "The median unsigned gap, the mean of first minus second, and the effective cells on the poorer side.",
    ),
    ("Gap ratio", ["gap_ratio"], "Median predicted gap over median measured gap."),
    ("Gap ratio on random pairs", ["gap_ratio_random"], "The median over five lists."),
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
            f"{m}_{kind}{s}"
            for kind in ("raw", "centred")
            for m, s in (("cosine", ""), ("cosine", "_random"), ("distance_ratio", ""))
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


def format_measurement(line: Measurement | None) -> str:
    if line is None or not math.isfinite(line.value):
        return "" if line is None else "undefined"
    if line.metric in SETTINGS:
        return f"{line.value:.0f}" if line.metric == "knn_k" else f"{line.value:.3g}"
    return f"{line.value:.3f}" + (
        f" [{line.low:.3f}, {line.high:.3f}]" if math.isfinite(line.low) else ""
    )


def list_metrics(measurements: list[Measurement]) -> list[str]:
    return list(dict.fromkeys(line.metric for line in measurements))


def pivot(lines: list[Measurement], setup: Setup) -> Page:
    """A column for each protein, or for each metric where there is no protein."""

    def kind(line: Measurement) -> tuple[str, str, str]:
        return line.metric if line.protein else "", line.readout, line.donor or line.versus

    kinds, depths = list(dict.fromkeys(map(kind, lines))), ["", *setup.depths]
    rows: dict[tuple[str, ...], dict[str, Measurement]] = {}
    for line in sorted(lines, key=lambda line: (kinds.index(kind(line)), depths.index(line.depth))):
        rows.setdefault((*kind(line), line.depth), {})[line.protein or line.metric] = line
    columns = list(dict.fromkeys(line.protein or line.metric for line in lines))
    columns.sort(key=lambda name: [*setup.proteins, name].index(name))
    headings = (
        "metric",
        "read-out",
        "donor" if any(line.donor for line in lines) else "minus",
        "depth",
    )
    # A heading is left out where it is empty, and the metric where the table has only one.
    kept = [
        place
        for place in range(4)
        if len({row[place] for row in rows} - {""}) > (1 if place == 0 else 0)
    ]
    body = (
        [
            *(row[place] for place in kept),
            *(format_measurement(cells.get(column)) for column in columns),
        ]
        for row, cells in rows.items()
    )
    return table([*(headings[place] for place in kept), *columns], body)


def show_by_pair_set(setup: Setup, measurements: list[Measurement], metrics: list[str]) -> Page:
    lines, page = [line for line in measurements if line.metric in metrics], []
    for name in ["", *setup.pair_sets]:
        content = pivot([line for line in lines if line.pair_set == name], setup)
        page += section(name, content, level=3) if name else content
    return page


def _at_z(setup: Setup, measurements: list[Measurement]) -> Page:
    page = []
    at_z = {
        (line.metric, line.pair_set, line.readout, line.protein): line
        for line in measurements
        if line.depth in ("", setup.z)
    }
    titles = {"head": "head" if setup.given_head else "stand-in head"} | AT_Z
    for pair_set in setup.pair_sets:
        for metric in ("gap_ratio", "skill"):
            rows = []
            for readout, title in titles.items():
                name = metric if readout else f"{metric}_ceiling"
                if any(
                    cells := [
                        format_measurement(at_z.get((name, pair_set, readout, protein)))
                        for protein in setup.proteins
                    ]
                ):
                    rows.append([title, *cells])
            page += table([f"{pair_set}: {metric.replace('_', ' ')}", *setup.proteins], rows)
    return page


def tables_page(setup: Setup, measurements: list[Measurement], plots: dict[str, Plot]) -> Page:
    page: Page = [Heading("Tables and figures", 1)]
    page += paragraph(
        BACK, ". Intervals here are pointwise; those behind the verdicts are in claims.md."
    )
    note = "A gap ratio of 1 keeps the measured gap. A skill of 1 is perfect, and 0 is as good as predicting no gap."
    page += section("Read-outs, controls and ceiling", _at_z(setup, measurements), note)
    page += section("Figures", show_plots(plots))
    for title, metrics, note in TABLES:
        page += section(title, show_by_pair_set(setup, measurements, metrics), note)
    described = {metric for _, metrics, _ in TABLES for metric in metrics}
    for metric in list_metrics(measurements):
        if metric not in described and not metric.endswith(("_at_edge", "_in_donor")):
            page += section(
                metric.replace("_", " ").capitalize(),
                show_by_pair_set(setup, measurements, [metric]),
            )
    at_edge = [
        (
            line.metric.removesuffix("_at_edge"),
            line.readout,
            line.depth,
            line.protein,
            f"{line.value:.0%}",
        )
        for line in measurements
        if line.metric.endswith("_at_edge") and line.value
    ]
    header = ["setting", "read-out", "depth", "protein", "folds"]
    page += section("Settings at the edge of their grid", table(header, at_edge))
    return page + section("The last layer and z", _last_layer(setup, measurements))


def _last_layer(setup: Setup, measurements: list[Measurement]) -> Page:
    z, last = setup.z, setup.depths[-2:][0]
    agree, largest = judge_last_layer(measurements, z, last)
    if largest.keys() != LAST_LAYER_TOLERANCE.keys():
        return []
    rows = [
        (metric, f"{largest[metric]:.3f}", allowed)
        for metric, allowed in LAST_LAYER_TOLERANCE.items()
    ]
    expectation = f"Where z is depth {last} at unit length, ridge should give the same at both. "
    outcome = Bold("They agree." if agree else "They do not agree.")
    return paragraph(expectation, outcome) + table(
        ["metric", "largest difference", "allowed"], rows
    )
