"""A study's resampled figures: the calls that score its read-outs, and their statistics."""

import math
from collections.abc import Iterable
from dataclasses import replace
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

Scored = Call[dict[str, Draws]]  # by metric
POSSIBLE = {
    "gap_ratio": (0, math.inf),
    "gap_ratio_random": (0, math.inf),
    "skill": (-math.inf, 1),
    "mean_measured_gap": (-1, 1),
}
QUOTIENTS = {"specificity_quotient": ("gap_ratio", "gap_ratio_random")}


class ReadoutFigure(NamedTuple):
    """A metric of one read-out, or its difference between two."""

    metric: str
    readout: Readout | None = None
    versus: Readout | None = None

    @property
    def readouts(self) -> list[Readout]:
        return [readout for readout in (self.readout, self.versus) if readout]

    def __str__(self) -> str:
        return f"{self.metric}({' - '.join(map(str, self.readouts))})"


MEASURED_GAP = ReadoutFigure("mean_measured_gap")


class Resampling:
    def __init__(self, fitting: Fitting, fold_pairs: FoldPairs) -> None:
        self.fitting, self.fold_pairs, self.study = fitting, fold_pairs, fitting.study
        self.material, self.runner = fitting.material, fitting.runner
        self.seed = derive_seed(self.study.seed, "resamples")

    def lacks(self, figure: ReadoutFigure) -> str | None:
        return next(filter(None, map(self.fitting.lacks, figure.readouts)), None)

    def plan_scores(self, figure: ReadoutFigure, selection: Selection) -> list[Scored]:
        metrics = QUOTIENTS.get(figure.metric, [figure.metric])
        return [
            self._plan_score(metric, readout, selection)
            for readout in figure.readouts or [None]
            for metric in metrics
        ]

    def prepare(self, figures: Iterable[ReadoutFigure], selection: Selection) -> None:
        """Computes them together, so that processes and threads can share the work."""
        figures = [figure for figure in figures if not self.lacks(figure)]
        readouts = [
            readout
            for figure in figures
            if figure.metric != "order_rate"
            for readout in figure.readouts
        ]
        self.fitting.prepare(readouts)
        self.runner.prepare(
            call for figure in figures for call in self.plan_scores(figure, selection)
        )

    def statistic(
        self, figure: ReadoutFigure, protein: str | None, selection: Selection
    ) -> Statistic:
        metric, readout, versus = figure
        if versus:
            one, other = (
                self.statistic(ReadoutFigure(metric, side), protein, selection)
                for side in (readout, versus)
            )
            return one - other
        if metric in QUOTIENTS:
            top, bottom = (
                self.statistic(ReadoutFigure(part, readout), protein, selection)
                for part in QUOTIENTS[metric]
            )
            return replace(top / bottom, possible=(0, math.inf))
        draws = self._plan_score(metric, readout, selection).result[metric]
        statistic = draws.statistic(self.study.proteins.index(protein) if protein else 0)
        return replace(
            statistic,
            is_share=metric == "order_rate",
            possible=POSSIBLE.get(metric, statistic.possible),
        )

    @cached_method
    def on_cells(self, readout: Readout) -> Call[scoring.CellScores]:
        return self.runner.plan(
            "Scoring", scoring.score_cells, self.fitting.fits(readout), self.material.measured()
        )

    @cached_method
    def learning(self, readout: Readout) -> Call[Array]:
        return self.runner.plan(
            "Scoring", scoring.score_validation, self.fitting.fits(readout), self.material.tasks()
        )

    @cached_method
    def tied_at_clip(self, readout: Readout, selection: Selection) -> Call[Array]:
        cells, pairs = len(self.fitting.material.cells), self.fold_pairs.rows(selection)
        return self.runner.plan(
            "Scoring", scoring.tied_at_clip, self.fitting.fits(readout), cells, pairs
        )

    @cached_method
    def _plan_score(self, metric: str, readout: Readout | None, selection: Selection) -> Scored:
        fitting, pairs, measured = (
            self.fitting,
            self.fold_pairs.rows(selection),
            self.material.measured(),
        )
        if readout is None:
            return self.runner.plan(
                "Resampling", scoring.mean_measured_gap, measured, pairs, self.seed
            )
        if metric == "order_rate":
            fits, cells = fitting.classifiers(readout), len(fitting.material.cells)
            return self.runner.plan(
                "Resampling", scoring.score_ordering, fits, cells, pairs, self.seed
            )
        fits, first = fitting.fits(readout), next(iter(METRICS))
        if metric == "gap_ratio_random":
            random = self.fold_pairs.random(selection)
            return self.runner.plan(
                "Resampling random pairs",
                scoring.score_random_pairs,
                fits,
                measured,
                pairs,
                random,
                self.seed,
            )
        if metric != first:  # one call scores them all
            return self._plan_score(first, readout, selection)
        return self.runner.plan(
            "Resampling", scoring.score_pairs, fits, measured, pairs, self.seed, METRICS
        )
