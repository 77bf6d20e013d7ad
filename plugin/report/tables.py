"""tables.md: every figure of the run, as views of its measurements."""

import math
from collections.abc import Iterable

from ...evidence.scores import Row
from ..outcome import Outcome
from .markdown import figure, page, section, table, text

BACK = "[Back to the diagnosis](report.md)"
LAST_LAYER_TOLERANCE = {"pearson": 0.02, "gap_ratio": 0.1}
# Title, metrics and note of each table.
TABLES = [
    (
        "Classifier",
        ["auc", "balanced_accuracy", "order_rate"],
        "AUC and accuracy are over all test cells of the two groups, less the labels that the pair set excludes.",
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
        "Specificity quotient",
        ["specificity_quotient"],
        "Gap ratio on look-alike pairs over that on random pairs.",
    ),
    ("Ties at the clip", ["tied_at_clip"], "The share of pairs whose predictions are both 0 or both 1."),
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
    ("Chosen settings", ["ridge_alpha", "knn_k", "classifier_c"], "The median over folds."),
]


def pivot(rows: Iterable[Row], outcome: Outcome) -> str:
    """A column for each protein, or for each metric where there is no protein."""
    evidence, rows = outcome.evidence, list(rows)
    depths = {depth: place for place, depth in enumerate(evidence.depths)}
    kinds = list(dict.fromkeys((row.metric if row.protein else "", row.readout, row.versus) for row in rows))
    lines: dict[tuple[str, ...], dict[str, Row]] = {}
    for row in sorted(
        rows,
        key=lambda r: (
            kinds.index((r.metric if r.protein else "", r.readout, r.versus)),
            depths.get(r.depth, -1),
        ),
    ):
        line = (row.metric if row.protein else "", row.readout, row.versus, row.depth)
        lines.setdefault(line, {})[row.protein or row.metric] = row
    columns = sorted(
        dict.fromkeys(row.protein or row.metric for row in rows),
        key=lambda own: [*evidence.proteins, own].index(own),
    )
    names = (
        "metric",
        "read-out",
        "donor" if any(row.metric.endswith("in_donor") for row in rows) else "minus",
        "depth",
    )
    shown = [place for place in range(4) if len({line[place] for line in lines} - {""}) > (place == 0)]
    body = (
        [*(line[place] for place in shown), *(figure(own.get(column)) for column in columns)]
        for line, own in lines.items()
    )
    return table([*(names[place] for place in shown), *columns], body)


def by_pair_set(outcome: Outcome, metrics: list[str]) -> str:
    rows = [row for row in outcome.rows if row.metric in metrics]
    parts = [
        (name, pivot((row for row in rows if row.pair_set == name), outcome))
        for name in ["", *outcome.evidence.pair_sets]
    ]
    return page(*(section(text(name), body, level=3) if name else body for name, body in parts)).strip()


def tables_page(outcome: Outcome, figures: dict[str, str]) -> str:
    edges = [row for row in outcome.rows if row.metric.endswith("_at_edge") and row.value]
    flags = [
        (row.metric.removesuffix("_at_edge"), row.readout, row.depth, row.protein, f"{row.value:.0%}") for row in edges
    ]
    return page(
        "# Tables and figures",
        f"{BACK}. Intervals here are pointwise; those behind the verdicts are in [claims.md](claims.md).",
        section("Figures", page(*(f"![{text(title)}]({name})" for name, title in figures.items())).strip()),
        *(section(title, note, by_pair_set(outcome, metrics)) for title, metrics, note in TABLES),
        section(
            "Settings at the edge of their grid",
            table(["setting", "read-out", "depth", "protein", "folds"], flags),
        ),
        section("The last layer and z", _last_layer(outcome)),
    )


def _last_layer(outcome: Outcome) -> str:
    evidence, last = outcome.evidence, outcome.evidence.depths[-2:][0]
    ridge = {row[:6]: row for row in outcome.rows if row.readout == "linear" and math.isfinite(row.value)}
    apart: dict[str, list[float]] = {metric: [] for metric in LAST_LAYER_TOLERANCE}
    for row in ridge.values():
        if (
            row.metric in apart
            and row.depth == evidence.z != last
            and (other := ridge.get(row._replace(depth=last)[:6]))
        ):
            apart[row.metric].append(abs(row.value - other.value))
    if not all(apart.values()):
        return ""
    largest = {metric: max(values) for metric, values in apart.items()}
    agree = all(largest[metric] <= allowed for metric, allowed in LAST_LAYER_TOLERANCE.items())
    rows = [(metric, f"{largest[metric]:.3f}", allowed) for metric, allowed in LAST_LAYER_TOLERANCE.items()]
    return page(
        f"Where z is depth {text(last)} at unit length, ridge should give the same at both. "
        f"**They {'agree' if agree else 'do not agree'}.**",
        table(["metric", "largest difference", "allowed"], rows),
    ).strip()
