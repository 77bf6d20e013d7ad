"""Every figure of a study as the lines of measurements.csv, whether or not a claim asks for it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from ...engine.runner import Call
from ...measure.measurements import Measurement
from ...measure.question.question import Selection
from ...probes.arrays import Array, derive_seed
from ...probes.metrics import METRICS
from .figures import MEASURED_GAP, ReadoutFigure, Resampling
from .names import HEAD_READOUT, PROBES, Readout
from .readouts import Readouts
from .steps import controls, pairing, scoring
from .steps.values import Fits, stack_predictions
from .tokens import BEYOND_THE_MEAN, TOKEN_PROBES

CONTROLS = ("linear_on_pca", "linear_on_library_size", "group_mean", "shuffled")


@dataclass(frozen=True)
class PendingMeasurements:
    """Some lines, which can be `read` once all the study's `calls` have run together."""

    calls: list[Call[Any]]
    read: Callable[[], list[Measurement]]


def list_measurements(scores: Readouts) -> list[Measurement]:
    return [line for pending in compute_all(scores) for line in pending.read()]


def compute_all(scores: Readouts) -> list[PendingMeasurements]:
    tables = _Tables(scores)
    tables.fit_all()
    pending = [*tables.on_cells(), *tables.closeness()]
    for pair_set in tables.fold_pairs.selections:
        pending += tables.on_pairs(pair_set)
    tables.runner.prepare(call for lines in pending for call in lines.calls)
    return pending


def _about(readout: Readout, metric: str = "", pair_set: str = "") -> Measurement:
    return Measurement(metric, pair_set, readout.depth or "", readout.name)


def _by_metric(like: Measurement, call: Call[dict[str, float]]) -> PendingMeasurements:
    return PendingMeasurements(
        [call],
        lambda: [
            like._replace(metric=metric, value=value) for metric, value in call.result.items()
        ],
    )


def _single(like: Measurement, call: Call[float]) -> PendingMeasurements:
    return PendingMeasurements([call], lambda: [like._replace(value=call.result)])


class _Tables:
    def __init__(self, scores: Readouts) -> None:
        self.scores, self.figures, self.study = scores, scores.figures, scores.study
        self.fitting, self.fold_pairs = self.figures.fitting, self.figures.fold_pairs
        self.material, self.runner = self.fitting.material, self.fitting.runner
        self.main = self.readouts([*PROBES, "head"])
        others: list[str] = list(CONTROLS)
        if ablations := self.fitting.heads.ablations:
            others += ["reference_head", *ablations]
        if self.study.controls.random_weights:
            others.append("linear_on_random_weights")
        self.others = self.readouts(others)

    def fit_all(self) -> None:
        """Makes the fits and neighbour graphs in one parallel map, so that there is other work while one is long."""
        others = []
        for depth in self.material.depths:
            others += self.fold_pairs.plan_graphs(depth)
        for readout in self.readouts(["linear"]):
            others += self.fitting.plan_classifiers(readout)
        self.fitting.prepare(self.main + self.others, others)

    def readouts(self, names: Iterable[str]) -> list[Readout]:
        """At each of their depths, less those that cannot be fitted."""
        parsed = [readout for readout in map(Readout.parse, names) if self._is_shown(readout)]
        return [
            replace(readout, depth=at)
            for readout in parsed
            for at in self.fitting.list_depths(readout) or [None]
        ]

    def _is_shown(self, readout: Readout) -> bool:
        needs_head = readout.name == "head" or readout.features == "head_outputs"
        return not self.fitting.lacks(readout) and (self.fitting.has_head or not needs_head)

    def on_cells(self) -> Iterator[PendingMeasurements]:
        for readout in self.main + self.others:
            yield self._by_protein(
                _about(readout, "pearson"), self.figures.on_cells(readout), attrgetter("pearson")
            )
        for name, probe in PROBES.items():
            for readout in self.readouts([name]) if probe.setting else ():
                yield _tuning(
                    _about(readout, probe.setting or ""),
                    self.fitting.fits(readout),
                    self.study.proteins,
                )
        for readout in self.readouts(["linear"]):
            yield _tuning(_about(readout, "classifier_c"), self.fitting.classifiers(readout), [""])
        if self.material.cells.has_rna:
            material = self.material
            z, components = material.at(material.z), material.components()[0]
            explained = self.runner.plan(
                "Checking embeddings", controls.rna_explained, z, components, material.folds[0]
            )
            yield _single(Measurement("rna_explained", "", material.z, "linear"), explained)

    def closeness(self) -> Iterator[PendingMeasurements]:
        fold_pairs, selections = self.fold_pairs, self.fold_pairs.selections
        whole = next(
            (name for name, selection in selections.items() if selection == Selection()), ""
        )
        for depth in self.material.depths:
            yield _single(
                Measurement("own_knn_cross_share", whole, depth), fold_pairs.mixing_rate(depth)
            )
            for pair_set, selection in selections.items():
                yield _by_metric(
                    Measurement("", pair_set, depth), fold_pairs.geometry(depth, selection)
                )
        lists = [("shared_neighbours_random", "", fold_pairs.random(Selection())[0])]
        lists += [
            ("shared_neighbours", name, fold_pairs.rows(kept)) for name, kept in selections.items()
        ]
        for readout in self.readouts(
            name for name, probe in PROBES.items() if probe.has_neighbours
        ):
            for metric, pair_set, pairs in lists:
                fits = self.fitting.fits(readout)
                call = self.runner.plan(
                    "Counting shared neighbours",
                    pairing.shared_neighbours,
                    fits,
                    len(self.material.cells),
                    pairs,
                )
                yield self._by_protein(_about(readout, metric, pair_set), call)

    def on_pairs(self, pair_set: str) -> Iterator[PendingMeasurements]:
        selection = self.fold_pairs.selections[pair_set]
        yield from self._measured(pair_set, selection)
        ceiling = self._ceiling(selection) if self.material.question.kind.are_counts else None
        for metric in METRICS:
            if ceiling and metric in ("gap_ratio", "skill"):
                yield self._by_protein(
                    Measurement(f"{metric}_ceiling", pair_set), ceiling, itemgetter(metric)
                )
            for readouts in self._comparisons(pair_set):
                yield self._resampled(ReadoutFigure(metric, *readouts), pair_set)
        for readout in self.main:
            tied = self.figures.tied_at_clip(readout, selection)
            yield self._by_protein(_about(readout, "tied_at_clip", pair_set), tied)
            for metric in ("gap_ratio_random", "specificity_quotient"):
                yield self._resampled(ReadoutFigure(metric, readout), pair_set)
        yield from self._classifiers(pair_set, selection)
        yield from self._in_donors(pair_set, selection)

    def _measured(self, pair_set: str, selection: Selection) -> Iterator[PendingMeasurements]:
        median = self.runner.plan(
            "Scoring",
            scoring.median_measured_gap,
            self.material.measured(),
            self.fold_pairs.rows(selection),
        )
        yield self._by_protein(Measurement("measured_gap", pair_set), median)
        (mean,) = self.figures.plan_scores(MEASURED_GAP, selection)
        yield self._by_protein(
            Measurement("effective_cells", pair_set),
            mean,
            lambda draws: draws[MEASURED_GAP.metric].cells,
        )
        yield self._resampled(MEASURED_GAP, pair_set)

    def _ceiling(self, selection: Selection) -> Call[dict[str, Array]]:
        counts, tasks = self.material.question.targets.counts, self.material.tasks()
        assert counts is not None
        pairs, seed = self.fold_pairs.pairs(selection), derive_seed(self.study.seed, "ceiling")
        return self.runner.plan(
            "Splitting counts",
            controls.ceiling,
            counts,
            self.material.question.columns,
            tasks,
            pairs,
            seed,
        )

    def _comparisons(self, pair_set: str) -> Iterator[tuple[Readout, ...]]:
        """Each read-out alone, and against its rivals."""
        yield from ((readout,) for readout in self.main + self.others)
        for readout in self.readouts(PROBES):
            yield readout, HEAD_READOUT
            if readout.probe != "linear":
                yield readout, replace(readout, probe="linear")
        if self.fitting.tokens and self.fitting.tokens.pair_set == pair_set:
            features = ("gene_mean", "expression", *BEYOND_THE_MEAN)
            for readout in self.readouts(
                Readout(probe, of).name for probe in TOKEN_PROBES for of in features
            ):
                yield (readout,)
                if readout.features in BEYOND_THE_MEAN:
                    yield readout, replace(readout, features="gene_mean")
                    yield readout, Readout(readout.probe, "expression")

    def _classifiers(self, pair_set: str, selection: Selection) -> Iterator[PendingMeasurements]:
        material, names = self.material, ["linear", "linear_on_head_outputs", "linear_on_measured"]
        # A head that predicts only the test cells leaves nothing to train a classifier on.
        if (head := material.head()) and not np.isfinite(
            head.chosen[material.folds[0].train]
        ).any():
            names.remove("linear_on_head_outputs")
        for readout in self.readouts(names):
            fits = self.fitting.classifiers(readout)
            scored = self.runner.plan(
                "Scoring",
                scoring.score_classifier,
                fits,
                material.question.groups,
                material.mask(selection),
            )
            yield _by_metric(_about(readout, pair_set=pair_set), scored)
            yield self._resampled(ReadoutFigure("order_rate", readout), pair_set)

    def _in_donors(self, pair_set: str, selection: Selection) -> Iterator[PendingMeasurements]:
        first, second = self.material.cells.donors[self.fold_pairs.rows(selection)].T
        for donor in sorted(set(first[first == second].tolist()) - {""}):
            for readout in (
                Readout("linear", depth=self.material.z),
                Readout("mlp", depth=self.material.z),
                HEAD_READOUT,
            ):
                yield from (
                    self._resampled(ReadoutFigure(metric, readout), pair_set, donor)
                    for metric in METRICS
                )

    def _by_protein(
        self, like: Measurement, call: Call[Any], pick: Callable[[Any], Array] = np.asarray
    ) -> PendingMeasurements:
        """`pick` takes a value for each protein from the call's result."""

        def read() -> list[Measurement]:
            values = zip(self.study.proteins, pick(call.result), strict=True)
            return [like._replace(protein=protein, value=float(value)) for protein, value in values]

        return PendingMeasurements([call], read)

    def _resampled(
        self, figure: ReadoutFigure, pair_set: str, donor: str | None = None
    ) -> PendingMeasurements:
        selection = replace(self.fold_pairs.selections[pair_set], only_donor=donor)
        if not all(map(self._is_shown, figure.readouts)):
            return PendingMeasurements([], list)
        proteins = [None] if figure.metric == "order_rate" else self.study.proteins

        def read() -> list[Measurement]:
            lines = [
                self.scores.measurement(figure, protein, pair_set, selection)
                for protein in proteins
            ]
            if donor is not None:
                return [line.in_donor(donor) for line in lines]
            if figure.metric == "gap_ratio" and not figure.versus:
                lines += [
                    spread for line in lines for spread in self._seed_range(line, figure, selection)
                ]
            return lines

        return PendingMeasurements(self.figures.plan_scores(figure, selection), read)

    def _seed_range(
        self, line: Measurement, figure: ReadoutFigure, selection: Selection
    ) -> Iterator[Measurement]:
        if len(by_seed := self.figures.statistic(figure, line.protein, selection).by_seed) > 1:
            mean, least, most = float(by_seed.mean()), float(by_seed.min()), float(by_seed.max())
            yield line._replace(metric="gap_ratio_seed_range", value=mean, low=least, high=most)


def _tuning(like: Measurement, fits: Fits, proteins: list[str]) -> PendingMeasurements:
    """The median choice over folds, and the share of folds in which it is at the grid's edge."""

    def read() -> list[Measurement]:
        by_metric = {
            like.metric: np.quantile(
                np.array([fit.chosen for (fit,) in fits]), 0.5, axis=0, method="lower"
            ),
            f"{like.metric}_at_edge": np.mean(np.array([fit.at_edge for (fit,) in fits]), 0),
        }
        return [
            like._replace(metric=metric, protein=protein, value=float(value))
            for metric, values in by_metric.items()
            for protein, value in zip(proteins, values, strict=True)
        ]

    return PendingMeasurements([], read)


def tabulate_pairs(figures: Resampling, readouts: list[Readout]) -> dict[str, list[Any]]:
    """The columns of pairs.csv. Gaps are first minus second, on the scored scale."""
    fitting, selections, cells = (
        figures.fitting,
        figures.fold_pairs.selections,
        figures.fitting.material.cells,
    )
    lists = [figures.fold_pairs.pairs(selection) for selection in selections.values()]
    pairs = np.concatenate([pair_list.rows for pair_list in lists])
    table = {"pair_set": np.repeat(list(selections), [len(pair_list.rows) for pair_list in lists])}
    for suffix, column in (("", cells.ids), ("_label", cells.labels), ("_donor", cells.donors)):
        table[f"first{suffix}"], table[f"second{suffix}"] = column[pairs].T
    table["fold"] = np.concatenate([pair_list.folds for pair_list in lists])
    fitting.prepare(readouts)
    sources = {"measured": fitting.material.measured()}
    for readout in readouts:
        sources[readout.name] = stack_predictions(fitting.fits(readout), len(cells)).mean(0)
    for column, protein in enumerate(figures.study.proteins):
        for name, values in sources.items():
            table[f"{name}_gap_{protein}"] = (
                values[pairs[:, 0], column] - values[pairs[:, 1], column]
            )
    return {name: values.tolist() for name, values in table.items()}
