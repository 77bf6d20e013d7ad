"""Bootstraps the figures of a study's read-outs.

A figure is a metric of one read-out, such as its gap ratio on look-alike pairs, or the difference
in a metric between two read-outs. All read-outs share the same resamples, so differences and
quotients are taken draw by draw. `estimates.py` turns the draws into intervals.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ...engine.memo import cached_method
from ...engine.runner import Call
from ...measure.question.question import Selection
from ...probes.arrays import Array, derive_seed
from ...probes.intervals import Statistic
from ...probes.metrics import METRICS
from .fits import Fitting
from .names import Readout
from .pairs import FoldPairs
from .steps import scoring
from .steps.values import Draws

ScoringCall = Call[dict[str, Draws]]  # its result is by the name of the metric

# The values that a metric can take. No interval reaches beyond them.
POSSIBLE_RANGES = {
    "gap_ratio": (0, math.inf),
    "gap_ratio_random": (0, math.inf),
    "skill": (-math.inf, 1),
    "mean_measured_gap": (-1, 1),
}
# The metrics that are one metric over another, as (numerator, denominator).
QUOTIENTS = {"specificity_quotient": ("gap_ratio", "gap_ratio_random")}


class ReadoutFigure(NamedTuple):
    """A metric of one read-out, or its difference between two."""

    metric: str
    readout: Readout | None = None  # None for a metric of the measured values alone
    versus: Readout | None = None  # the read-out whose value is subtracted

    @property
    def readouts(self) -> list[Readout]:
        return [readout for readout in (self.readout, self.versus) if readout]

    def __str__(self) -> str:
        difference = " - ".join(str(readout) for readout in self.readouts)
        return f"{self.metric}({difference})"


MEASURED_GAP = ReadoutFigure("mean_measured_gap")


class Resampling:
    """Plans the calls that score a study's read-outs, and gives each figure's bootstrap draws."""

    def __init__(self, fitting: Fitting, fold_pairs: FoldPairs) -> None:
        self.fitting = fitting
        self.fold_pairs = fold_pairs
        self.inputs = fitting.inputs
        self.study = fitting.study
        self.runner = fitting.runner
        self.seed = derive_seed(self.study.seed, "resamples")

    def compute_statistic(
        self, figure: ReadoutFigure, protein: str | None, selection: Selection
    ) -> Statistic:
        """Gives a figure's value and bootstrap draws, on the pairs of the selected cells.

        `protein` is None for the order rate, which is about the groups and no protein.
        """
        metric, readout, versus = figure
        if versus:
            first = self.compute_statistic(ReadoutFigure(metric, readout), protein, selection)
            second = self.compute_statistic(ReadoutFigure(metric, versus), protein, selection)
            return first - second

        if metric in QUOTIENTS:
            top, bottom = QUOTIENTS[metric]
            numerator = self.compute_statistic(ReadoutFigure(top, readout), protein, selection)
            denominator = self.compute_statistic(ReadoutFigure(bottom, readout), protein, selection)
            return replace(numerator / denominator, possible_range=(0, math.inf))

        draws = self._plan_score(metric, readout, selection).result[metric]
        protein_index = self.study.proteins.index(protein) if protein else 0
        statistic = draws.to_statistic(protein_index)
        possible_range = POSSIBLE_RANGES.get(metric, statistic.possible_range)
        return replace(
            statistic, is_proportion=metric == "order_rate", possible_range=possible_range
        )

    def explain_missing_input(self, figure: ReadoutFigure) -> str | None:
        """Says what the study lacks for one of the figure's read-outs, or gives None."""
        for readout in figure.readouts:
            problem = self.fitting.explain_missing_input(readout)
            if problem:
                return problem
        return None

    def prepare(self, figures: Iterable[ReadoutFigure], selection: Selection) -> None:
        """Computes these figures together, so that processes and threads can share the work."""
        computable = [figure for figure in figures if not self.explain_missing_input(figure)]

        readouts = []
        for figure in computable:
            if figure.metric != "order_rate":  # which needs a classifier, and no regression
                readouts += figure.readouts
        self.fitting.prepare(readouts)

        calls_by_figure = (self.plan_scores(figure, selection) for figure in computable)
        self.runner.prepare(chain.from_iterable(calls_by_figure))

    def plan_scores(self, figure: ReadoutFigure, selection: Selection) -> list[ScoringCall]:
        """Plans all the calls whose results `compute_statistic` reads for this figure."""
        metrics = QUOTIENTS.get(figure.metric, [figure.metric])
        calls = []
        for readout in figure.readouts or [None]:
            calls += [self._plan_score(metric, readout, selection) for metric in metrics]
        return calls

    @cached_method
    def plan_cell_scores(self, readout: Readout) -> Call[scoring.CellScores]:
        """Plans a read-out's scores on single test cells."""
        fits = self.fitting.get_fits(readout)
        return self.runner.plan("Scoring", scoring.score_cells, fits, self.inputs.get_measured())

    @cached_method
    def plan_validation_scores(self, readout: Readout) -> Call[Array]:
        """Plans the variance of each protein that a read-out explains in the validation cells."""
        fits = self.fitting.get_fits(readout)
        return self.runner.plan("Scoring", scoring.score_validation, fits, self.inputs.get_tasks())

    @cached_method
    def plan_ties_at_clip(self, readout: Readout, selection: Selection) -> Call[Array]:
        """Plans the fraction of pairs whose two predictions are clipped to the same limit."""
        n_cells = len(self.inputs.cells)
        pairs = self.fold_pairs.get_rows(selection)
        fits = self.fitting.get_fits(readout)
        return self.runner.plan("Scoring", scoring.measure_ties_at_clip, fits, n_cells, pairs)

    @cached_method
    def _plan_score(
        self, metric: str, readout: Readout | None, selection: Selection
    ) -> ScoringCall:
        """Plans the one call whose result holds this metric of this read-out."""
        plan = self.runner.plan
        pairs = self.fold_pairs.get_rows(selection)
        measured = self.inputs.get_measured()
        if readout is None:
            return plan("Resampling", scoring.resample_mean_gap, measured, pairs, self.seed)

        if metric == "order_rate":
            fits = self.fitting.get_classifiers(readout)
            n_cells = len(self.inputs.cells)
            return plan("Resampling", scoring.score_ordering, fits, n_cells, pairs, self.seed)

        fits = self.fitting.get_fits(readout)
        if metric == "gap_ratio_random":
            return plan(
                "Resampling random pairs",
                scoring.score_random_pairs,
                fits,
                measured,
                lookalikes=pairs,
                random_lists=self.fold_pairs.get_random_lists(selection),
                seed=self.seed,
            )

        # One call scores all the METRICS, and it is remembered under the first one's name.
        first_metric = next(iter(METRICS))
        if metric != first_metric:
            return self._plan_score(first_metric, readout, selection)
        return plan("Resampling", scoring.score_pairs, fits, measured, pairs, self.seed, METRICS)
