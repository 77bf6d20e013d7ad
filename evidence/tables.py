"""Every figure of a study as rows, whether or not a claim asks for it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from . import tokens
from .jobs import Job, gather
from .plan import Plan
from .readouts import CONTROLS, PANELS, PROBES, Readout
from .scores import Figure, Row, Scores
from .steps.pairing import Selection
from .steps.shared import pooled

# The jobs that some rows need, and how to read the rows once all jobs have run together.
Piece = tuple[list[Job], Callable[[], list[Row]]]
HEAD = Readout("head")


def all_rows(scores: Scores) -> list[Row]:
    return [row for _, read in compute_all(scores) for row in read()]


def compute_all(scores: Scores) -> list[Piece]:
    pieces = [*_on_cells(scores), *_closeness(scores.plan)]
    for pair_set in scores.plan.selections:
        pieces += _on_pairs(scores, pair_set)
    # The heads take longest, so they start first and nothing waits for them at the end.
    heads = [scores.plan.on_cells(Readout(name)) for name in ("head", *scores.plan.readouts.ablations)]
    gather([*heads, *(job for jobs, _ in pieces for job in jobs)])
    return pieces


def _readouts(plan: Plan, names: Any) -> list[Readout]:
    found = [Readout(name, depth) for name in names for depth in plan.readouts.depths_of(name) or [None]]
    return [readout for readout in found if not plan.readouts.lacks(readout)]


def _main(plan: Plan) -> list[Readout]:
    return _readouts(plan, [*PROBES, "head"])


def _others(plan: Plan) -> list[Readout]:
    ablations = plan.readouts.ablations
    names = [*CONTROLS, *["reference_head"] * bool(ablations), *ablations]
    return _readouts(plan, names + ["linear_on_random_weights"] * plan.study.controls.random_weights)


def _by_protein(plan: Plan, like: Row, job: Job, name: str) -> Piece:
    def read() -> list[Row]:
        return [like._replace(protein=p, value=float(v)) for p, v in zip(plan.study.proteins, job[name], strict=True)]

    return [job], read


def _named(like: Row, job: Job) -> Piece:
    return [job], lambda: [like._replace(metric=metric, value=value) for metric, value in job["figures"].items()]


def _about(readout: Readout, metric: str = "", pair_set: str = "") -> Row:
    return Row(metric, pair_set, readout.depth or "", readout.name)


def _on_cells(scores: Scores) -> Iterator[Piece]:
    plan = scores.plan
    for readout in _main(plan) + _others(plan):
        yield _by_protein(plan, _about(readout, "pearson"), plan.on_cells(readout), "pearson")
    for readout in _readouts(plan, ["linear", "knn_std", "knn_raw"]):
        setting = "ridge_alpha" if readout.name == "linear" else "knn_k"
        yield _tuning(readout, setting, plan.readouts.fits(readout), plan.study.proteins)
    for readout in _readouts(plan, ["linear"]):
        yield _tuning(readout, "classifier_c", plan.readouts.classifiers(readout), [""])
    if plan.inputs.counts:
        explained = Row("rna_explained", depth=plan.inputs.z, readout="linear")
        yield [plan.rna_explained], lambda: [explained._replace(value=plan.rna_explained["share"])]


def _tuning(readout: Readout, setting: str, fits: list[list[Job]], proteins: list[str]) -> Piece:
    """The median choice over folds, and the share of folds in which it is at the grid's edge."""

    def read() -> list[Row]:
        chosen = np.quantile([fit["chosen"] for (fit,) in fits], 0.5, axis=0, method="lower")
        at_edge = np.mean([fit["at_edge"] for (fit,) in fits], 0)
        figures = {setting: chosen, f"{setting}_at_edge": at_edge}
        return [
            _about(readout, metric)._replace(protein=protein, value=float(value))
            for metric, values in figures.items()
            for protein, value in zip(proteins, values, strict=True)
        ]

    return [fit for (fit,) in fits], read


def mixing_rate(edges: list[Job]) -> float:
    """The share of cross-group edges among those between labelled cells."""
    return sum(len(fold["pairs"]) for fold in edges) / (sum(fold["labelled"] for fold in edges) or np.nan)


def _closeness(plan: Plan) -> Iterator[Piece]:
    whole = next((name for name, selection in plan.selections.items() if selection == Selection()), "")
    for depth in plan.inputs.depths:
        like, edges = Row("own_knn_cross_share", whole, depth), plan.edges(depth)
        yield edges, lambda like=like, edges=edges: [like._replace(value=mixing_rate(edges))]
        for pair_set, selection in plan.selections.items():
            yield _named(Row("", pair_set, depth), plan.geometry(depth, selection))
    for readout in _readouts(plan, ["knn_std", "knn_raw"]):
        yield _by_protein(
            plan, _about(readout, "shared_neighbours_random"), plan.shared_neighbours(readout, None), "share"
        )
        for pair_set, selection in plan.selections.items():
            yield _by_protein(
                plan,
                _about(readout, "shared_neighbours", pair_set),
                plan.shared_neighbours(readout, selection),
                "share",
            )


def _resampled(scores: Scores, figure: Figure, pair_set: str, donor: str | None = None) -> Piece:
    selection = replace(scores.plan.selections[pair_set], only_donor=donor)
    proteins = [None] if figure.metric == "order_rate" else scores.study.proteins

    def read() -> list[Row]:
        rows = [scores.row(figure, protein, pair_set, selection) for protein in proteins]
        if donor is not None:
            return [row._replace(metric=f"{row.metric}_in_donor", versus=donor) for row in rows]
        if figure.metric == "gap_ratio" and not figure.versus:
            for row, protein in zip(list(rows), proteins, strict=True):
                if len(seeds := scores.statistic(figure, protein, selection).by_seed) > 1:
                    spread = {
                        "value": float(seeds.mean()),
                        "low": float(seeds.min()),
                        "high": float(seeds.max()),
                    }
                    rows.append(row._replace(metric="gap_ratio_seed_range", **spread))
        return rows

    return scores.jobs(figure, selection), read


def _comparisons(plan: Plan, of_tokens: bool) -> list[tuple[Readout, Readout | None]]:
    """Each read-out alone, and against its rivals."""
    found: list[tuple[Readout, Readout | None]] = [(readout, None) for readout in _main(plan) + _others(plan)]
    for readout in _readouts(plan, PROBES):
        found += [(readout, HEAD)] + [(readout, Readout("linear", readout.depth))] * (readout.name != "linear")
    names = [f"{probe}_on_{summary}" for probe in tokens.PROBES for summary in tokens.BASELINES + tokens.SUMMARIES]
    for readout in _readouts(plan, names if of_tokens else []):
        probe, _, summary = readout.name.partition("_on_")
        found.append((readout, None))
        if summary in tokens.SUMMARIES:
            found += [
                (readout, Readout(f"{probe}_on_gene_mean", readout.depth)),
                (readout, Readout(f"{probe}_on_expression")),
            ]
    return found


def _on_pairs(scores: Scores, pair_set: str) -> Iterator[Piece]:
    plan, selection, z = scores.plan, scores.plan.selections[pair_set], scores.plan.inputs.z
    yield _by_protein(plan, Row("measured_gap", pair_set), plan.measured_gaps(selection), "median")
    yield _by_protein(plan, Row("effective_cells", pair_set), plan.measured_gaps(selection), "cells")
    yield _resampled(scores, Figure("mean_measured_gap", None), pair_set)
    for metric in ("gap_ratio", "skill"):
        if plan.study.data.protein_scale == "counts":
            yield _by_protein(plan, Row(f"{metric}_ceiling", pair_set), plan.ceiling(selection), metric)
        for readouts in _comparisons(plan, bool(plan.tokens and plan.tokens.pair_set == pair_set)):
            yield _resampled(scores, Figure(metric, *readouts), pair_set)
    for readout in _main(plan):
        yield _by_protein(plan, _about(readout, "tied_at_clip", pair_set), plan.on_pairs(readout, selection), "tied")
        yield from (
            _resampled(scores, Figure(m, readout), pair_set) for m in ("gap_ratio_random", "specificity_quotient")
        )
    given = plan.readouts.predictions
    # A head that predicts only the test cells leaves nothing to train a classifier on.
    panels = PANELS if not given or np.isfinite(given["outputs"][plan.tasks[0]["train"]]).any() else PANELS[1:]
    for readout in _readouts(plan, ["linear", *panels]):
        yield _named(_about(readout, pair_set=pair_set), plan.classification(readout, selection))
        yield _resampled(scores, Figure("order_rate", readout), pair_set)
    donors = plan.cells["donors"][plan.pairs(selection)["pairs"]]
    for donor in sorted(set(donors[donors[:, 0] == donors[:, 1], 0].tolist()) - {""}):
        for readout in (Readout("linear", z), Readout("mlp", z), HEAD):
            yield from (
                _resampled(scores, Figure(metric, readout), pair_set, donor) for metric in ("gap_ratio", "skill")
            )


def pair_table(plan: Plan, readouts: list[Readout]) -> dict[str, list[Any]]:
    """The columns of pairs.csv. Gaps are first minus second, on the scored scale."""
    lists = [plan.pairs(selection) for selection in plan.selections.values()]
    pairs = np.concatenate([own["pairs"] for own in lists])
    table = {"pair_set": np.repeat(list(plan.selections), [len(own["pairs"]) for own in lists])}
    for suffix, name in (("", "ids"), ("_label", "labels"), ("_donor", "donors")):
        table[f"first{suffix}"], table[f"second{suffix}"] = plan.inputs.cells[name][pairs].T
    table["fold"] = np.concatenate([own["folds"] for own in lists])
    sources = {"measured": plan.measured["values"]}
    sources |= {own.name: pooled(plan.readouts.fits(own), len(sources["measured"])).mean(0) for own in readouts}
    for column, protein in enumerate(plan.study.proteins):
        for name, values in sources.items():
            table[f"{name}_gap_{protein}"] = values[pairs[:, 0], column] - values[pairs[:, 1], column]
    return {name: values.tolist() for name, values in table.items()}
