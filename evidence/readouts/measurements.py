"""The table measurements.csv: every figure of the read-outs, whether or not a claim asks for it.

It is made in two passes, so that the work can be shared among cores. The first fits all read-outs
and plans the calls that score them. Those run in one parallel map, and the second pass reads their
results as lines. A line starts as a template, a `Measurement` that says only what it is of.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, product
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from ...engine.runner import Call
from ...measure.measurements import Measurement
from ...measure.question.question import Selection
from ...probes.arrays import Array, derive_seed
from ...probes.metrics import METRICS
from .estimates import ReadoutEstimates
from .figures import MEASURED_GAP, ReadoutFigure
from .names import HEAD_READOUT, PROBES, Readout
from .steps import controls, pairing, scoring
from .steps.values import Draws, Fits
from .tokens import BEYOND_THE_MEAN, TOKEN_PROBES

CONTROLS = ("linear_on_pca", "linear_on_library_size", "group_mean", "shuffled")


@dataclass(frozen=True)
class PendingMeasurements:
    """Some lines of the table, which can be read once their calls have run."""

    calls: list[Call[Any]]
    read: Callable[[], list[Measurement]]


def list_measurements(estimates: ReadoutEstimates) -> list[Measurement]:
    """Gives all the lines of measurements.csv, in their order."""
    lines = []
    for pending in prepare_measurements(estimates):
        lines += pending.read()
    return lines


def prepare_measurements(estimates: ReadoutEstimates) -> list[PendingMeasurements]:
    """Fits and scores every read-out, and gives the lines that can then be read from the cache."""
    planner = _TablePlanner(estimates)
    planner.fit_all()

    pending = [
        *planner.plan_cell_scores(),
        *planner.plan_tuned_settings(),
        *planner.plan_rna_check(),
        *planner.plan_closeness(),
        *planner.plan_shared_neighbours(),
    ]
    for pair_set in planner.fold_pairs.selections:
        pending += planner.plan_pair_set(pair_set)

    planner.runner.prepare(chain.from_iterable(lines.calls for lines in pending))
    return pending


class _TablePlanner:
    """Decides which lines a study's table has, and plans the calls behind them."""

    def __init__(self, estimates: ReadoutEstimates) -> None:
        self.estimates = estimates
        self.study = estimates.study
        self.resampling = estimates.resampling
        self.fitting = self.resampling.fitting
        self.fold_pairs = self.resampling.fold_pairs
        self.inputs = self.fitting.inputs
        self.runner = self.fitting.runner

        control_names: list[str] = list(CONTROLS)
        if self.fitting.heads.ablations:
            control_names += ["reference_head", *self.fitting.heads.ablations]
        if self.study.controls.random_weights:
            control_names.append("linear_on_random_weights")

        self.main_readouts = self._list_readouts([*PROBES, "head"])
        self.all_readouts = self.main_readouts + self._list_readouts(control_names)

    def fit_all(self) -> None:
        """Makes the fits and neighbour graphs in one parallel map.

        That leaves the other cores something to do while one of them has a long fit.
        """
        other_calls = []
        for depth in self.inputs.depths:
            other_calls += self.fold_pairs.plan_graphs(depth)
        for readout in self._list_readouts(["linear"]):
            other_calls += self.fitting.plan_classifiers(readout)
        self.fitting.prepare(self.all_readouts, other_calls)

    def plan_cell_scores(self) -> Iterator[PendingMeasurements]:
        """Plans each read-out's correlation with the measured values, over single cells."""
        for readout in self.all_readouts:
            template = _make_template(readout, "pearson")
            call = self.resampling.plan_cell_scores(readout)
            yield self._defer_by_protein(template, call, attrgetter("pearson"))

    def plan_tuned_settings(self) -> Iterator[PendingMeasurements]:
        """Plans the lines that say which settings the probes and the classifiers chose."""
        for name, probe in PROBES.items():
            if not probe.setting:
                continue
            for readout in self._list_readouts([name]):
                template = _make_template(readout, probe.setting)
                yield _defer_settings(template, self.fitting.get_fits(readout), self.study.proteins)

        for readout in self._list_readouts(["linear"]):
            template = _make_template(readout, "classifier_c")
            yield _defer_settings(template, self.fitting.get_classifiers(readout), proteins=[""])

    def plan_rna_check(self) -> Iterator[PendingMeasurements]:
        """Plans how well z predicts the RNA in the first fold, which shows rows out of order."""
        if not self.inputs.cells.has_rna:
            return
        call = self.runner.plan(
            "Checking embeddings",
            controls.score_rna_prediction,
            z=self.inputs.get_embedding(self.inputs.z),
            components=self.inputs.get_rna_components()[0],
            fold=self.inputs.folds[0],
        )
        yield _defer_value(Measurement("rna_explained", "", self.inputs.z, "linear"), call)

    def plan_closeness(self) -> Iterator[PendingMeasurements]:
        """Plans how much the groups mix at each depth, and how close the look-alikes are there."""
        unrestricted_set = self._find_unrestricted_pair_set()
        for depth in self.inputs.depths:
            template = Measurement("own_knn_cross_share", unrestricted_set, depth)
            yield _defer_value(template, self.fold_pairs.plan_mixing_rate(depth))

            for pair_set, selection in self.fold_pairs.selections.items():
                call = self.fold_pairs.plan_closeness(depth, selection)
                yield _defer_by_metric(Measurement("", pair_set, depth), call)

    def plan_shared_neighbours(self) -> Iterator[PendingMeasurements]:
        """Plans how many training neighbours a pair's cells share, for each kNN read-out."""
        random_pairs = self.fold_pairs.get_random_lists(Selection())[0]
        pair_lists = [("shared_neighbours_random", "", random_pairs)]
        for pair_set, selection in self.fold_pairs.selections.items():
            pair_lists.append(("shared_neighbours", pair_set, self.fold_pairs.get_rows(selection)))

        knn_names = [name for name, probe in PROBES.items() if probe.has_neighbours]
        for readout in self._list_readouts(knn_names):
            for metric, pair_set, pairs in pair_lists:
                call = self.runner.plan(
                    "Counting shared neighbours",
                    pairing.measure_shared_neighbours,
                    fits=self.fitting.get_fits(readout),
                    n_cells=len(self.inputs.cells),
                    pairs=pairs,
                )
                yield self._defer_by_protein(_make_template(readout, metric, pair_set), call)

    def plan_pair_set(self, pair_set: str) -> Iterator[PendingMeasurements]:
        """Plans all the scores on the look-alike pairs of one pair set."""
        selection = self.fold_pairs.selections[pair_set]
        yield from self._plan_measured_gaps(pair_set, selection)
        yield from self._plan_metrics(pair_set, selection)

        for readout in self.main_readouts:
            template = _make_template(readout, "tied_at_clip", pair_set)
            ties = self.resampling.plan_ties_at_clip(readout, selection)
            yield self._defer_by_protein(template, ties)
            for metric in ("gap_ratio_random", "specificity_quotient"):
                yield self._defer_figure(ReadoutFigure(metric, readout), pair_set)

        yield from self._plan_classifier_scores(pair_set, selection)
        yield from self._plan_donors(pair_set, selection)

    def _plan_measured_gaps(
        self, pair_set: str, selection: Selection
    ) -> Iterator[PendingMeasurements]:
        """Plans the median and the mean measured gap, and the effective cells behind them."""
        measured = self.inputs.get_measured()
        pairs = self.fold_pairs.get_rows(selection)
        median_gap = self.runner.plan("Scoring", scoring.compute_median_gap, measured, pairs)
        yield self._defer_by_protein(Measurement("measured_gap", pair_set), median_gap)

        def get_effective_cells(draws_by_metric: dict[str, Draws]) -> Array:
            return draws_by_metric[MEASURED_GAP.metric].effective_cells

        (mean_gap,) = self.resampling.plan_scores(MEASURED_GAP, selection)
        template = Measurement("effective_cells", pair_set)
        yield self._defer_by_protein(template, mean_gap, get_effective_cells)
        yield self._defer_figure(MEASURED_GAP, pair_set)

    def _plan_metrics(self, pair_set: str, selection: Selection) -> Iterator[PendingMeasurements]:
        """Plans each metric's noise ceiling, if it has one, and its value in each comparison."""
        ceiling = self._plan_noise_ceiling(selection)
        for metric in METRICS:
            if ceiling and metric in ("gap_ratio", "skill"):
                template = Measurement(f"{metric}_ceiling", pair_set)
                yield self._defer_by_protein(template, ceiling, itemgetter(metric))
            for readouts in self._list_comparisons(pair_set):
                yield self._defer_figure(ReadoutFigure(metric, *readouts), pair_set)

    def _plan_noise_ceiling(self, selection: Selection) -> Call[dict[str, Array]] | None:
        """Plans what a perfect read-out would score. That can be estimated only from counts."""
        question = self.inputs.question
        if not question.kind.are_counts:
            return None
        assert question.targets.counts is not None
        return self.runner.plan(
            "Splitting counts",
            controls.score_noise_ceiling,
            question.targets.counts,
            question.target_columns,
            tasks=self.inputs.get_tasks(),
            pairs=self.fold_pairs.get_pairs(selection),
            seed=derive_seed(self.study.seed, "ceiling"),
        )

    def _list_comparisons(self, pair_set: str) -> Iterator[tuple[Readout, ...]]:
        """Yields each read-out alone, and then each probe with the head and with ridge."""
        for readout in self.all_readouts:
            yield (readout,)

        for readout in self._list_readouts(PROBES):
            yield readout, HEAD_READOUT
            if readout.probe != "linear":
                yield readout, replace(readout, probe="linear")

        tokens = self.fitting.tokens
        if tokens and tokens.pair_set == pair_set:
            yield from self._list_token_comparisons()

    def _list_token_comparisons(self) -> Iterator[tuple[Readout, ...]]:
        """Yields each token probe alone, and with the plain mean and the markers' expression."""
        feature_names = ("gene_mean", "expression", *BEYOND_THE_MEAN)
        combinations = product(TOKEN_PROBES, feature_names)
        names = [Readout(probe, features).name for probe, features in combinations]
        for readout in self._list_readouts(names):
            yield (readout,)
            if readout.features in BEYOND_THE_MEAN:
                yield readout, replace(readout, features="gene_mean")
                yield readout, Readout(readout.probe, "expression")

    def _plan_classifier_scores(
        self, pair_set: str, selection: Selection
    ) -> Iterator[PendingMeasurements]:
        """Plans how well the groups are told apart by each depth, the head and the antibodies."""
        names = ["linear", "linear_on_head_outputs", "linear_on_measured"]
        # A head that predicts only the test cells leaves nothing to train a classifier on.
        own_head = self.inputs.get_head_predictions()
        if own_head and not np.isfinite(own_head.chosen[self.inputs.folds[0].train]).any():
            names.remove("linear_on_head_outputs")

        for readout in self._list_readouts(names):
            call = self.runner.plan(
                "Scoring",
                scoring.score_classifier,
                fits=self.fitting.get_classifiers(readout),
                groups=self.inputs.question.groups,
                is_counted=self.inputs.get_mask(selection),
            )
            yield _defer_by_metric(_make_template(readout, pair_set=pair_set), call)
            yield self._defer_figure(ReadoutFigure("order_rate", readout), pair_set)

    def _plan_donors(self, pair_set: str, selection: Selection) -> Iterator[PendingMeasurements]:
        """Plans the metrics of ridge, the MLP and the head at z, on each donor's own pairs."""
        first_donors, second_donors = self.inputs.cells.donors[
            self.fold_pairs.get_rows(selection)
        ].T
        shared_donors = first_donors[first_donors == second_donors]
        donors = sorted(set(shared_donors.tolist()) - {""})

        z = self.inputs.z
        readouts = [Readout("linear", depth=z), Readout("mlp", depth=z), HEAD_READOUT]
        for donor, readout, metric in product(donors, readouts, METRICS):
            yield self._defer_figure(ReadoutFigure(metric, readout), pair_set, donor)

    def _list_readouts(self, names: Iterable[str]) -> list[Readout]:
        """Gives the named read-outs at each of their depths, less those that the study lacks."""
        readouts = []
        for name in names:
            readout = Readout.parse(name)
            if self._is_available(readout):
                depths = self.fitting.list_depths(readout) or [None]
                readouts += [replace(readout, depth=depth) for depth in depths]
        return readouts

    def _is_available(self, readout: Readout) -> bool:
        if self.fitting.explain_missing_input(readout):
            return False
        needs_head = readout.name == "head" or readout.features == "head_outputs"
        return self.fitting.has_head or not needs_head

    def _find_unrestricted_pair_set(self) -> str:
        """Finds the name of the pair set that leaves no cell out, or "" if there is none."""
        for pair_set, selection in self.fold_pairs.selections.items():
            if selection == Selection():
                return pair_set
        return ""

    def _defer_by_protein(
        self,
        template: Measurement,
        call: Call[Any],
        get_values: Callable[[Any], Array] = np.asarray,
    ) -> PendingMeasurements:
        """Defers a line for each protein. `get_values` takes an array from the call's result."""

        def read() -> list[Measurement]:
            values = get_values(call.result)
            return [
                template._replace(protein=protein, value=float(value))
                for protein, value in zip(self.study.proteins, values, strict=True)
            ]

        return PendingMeasurements([call], read)

    def _defer_figure(
        self, figure: ReadoutFigure, pair_set: str, donor: str | None = None
    ) -> PendingMeasurements:
        """Defers a figure's lines with their bootstrap intervals, for all donors or for one."""
        if not all(self._is_available(readout) for readout in figure.readouts):
            return PendingMeasurements(calls=[], read=lambda: [])

        selection = replace(self.fold_pairs.selections[pair_set], only_donor=donor)
        proteins = [None] if figure.metric == "order_rate" else self.study.proteins

        def read() -> list[Measurement]:
            lines = [
                self.estimates.make_measurement(figure, protein, pair_set, selection)
                for protein in proteins
            ]
            if donor is not None:
                return [line.assign_donor(donor) for line in lines]
            if figure.metric == "gap_ratio" and not figure.versus:
                return lines + self._list_seed_ranges(lines, figure, selection)
            return lines

        return PendingMeasurements(self.resampling.plan_scores(figure, selection), read)

    def _list_seed_ranges(
        self, lines: list[Measurement], figure: ReadoutFigure, selection: Selection
    ) -> list[Measurement]:
        """Gives the mean and range over training seeds, for each line that has several seeds."""
        ranges = []
        for line in lines:
            by_seed = self.resampling.compute_statistic(figure, line.protein, selection).by_seed
            if len(by_seed) > 1:
                seed_range = line._replace(
                    metric="gap_ratio_seed_range",
                    value=float(by_seed.mean()),
                    low=float(by_seed.min()),
                    high=float(by_seed.max()),
                )
                ranges.append(seed_range)
        return ranges


def _make_template(readout: Readout, metric: str = "", pair_set: str = "") -> Measurement:
    return Measurement(metric, pair_set, readout.depth or "", readout.name)


def _defer_value(template: Measurement, call: Call[float]) -> PendingMeasurements:
    """Defers one line, whose value is the call's result."""

    def read() -> list[Measurement]:
        return [template._replace(value=call.result)]

    return PendingMeasurements([call], read)


def _defer_by_metric(template: Measurement, call: Call[dict[str, float]]) -> PendingMeasurements:
    """Defers a line for each metric in the call's result."""

    def read() -> list[Measurement]:
        values = call.result
        return [template._replace(metric=metric, value=value) for metric, value in values.items()]

    return PendingMeasurements([call], read)


def _defer_settings(template: Measurement, fits: Fits, proteins: list[str]) -> PendingMeasurements:
    """Defers a tuned setting's median over folds, and how often it was at the edge of its grid."""

    def read() -> list[Measurement]:
        chosen = np.array([fit.chosen for (fit,) in fits])
        is_at_edge = np.array([fit.at_edge for (fit,) in fits])
        values_by_metric = {
            # The lower median is a setting that some fold really chose.
            template.metric: np.quantile(chosen, 0.5, axis=0, method="lower"),
            f"{template.metric}_at_edge": np.mean(is_at_edge, axis=0),
        }

        lines = []
        for metric, values in values_by_metric.items():
            for protein, value in zip(proteins, values, strict=True):
                lines.append(template._replace(metric=metric, protein=protein, value=float(value)))
        return lines

    return PendingMeasurements(calls=[], read=read)
