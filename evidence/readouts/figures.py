"""A study's resampled figures: the jobs that score its read-outs, and their statistics."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ...engine.inputs import all_later
from ...engine.jobs import Job, gather
from ...engine.memo import remembered
from ...measure.question import Selection
from ...probes.arrays import Array, seed_for
from ...probes.intervals import Statistic
from ...probes.metrics import METRICS
from .fits import Fitting
from .jobs import scoring
from .jobs.values import Draws
from .names import Readout
from .pairs import FoldPairs

Scored = Job[dict[str, Draws]]  # by metric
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
        self.seed = seed_for(self.study.seed, "resamples")

    def lacks(self, figure: ReadoutFigure) -> str | None:
        return next(filter(None, map(self.fitting.lacks, figure.readouts)), None)

    def jobs(self, figure: ReadoutFigure, selection: Selection) -> list[Scored]:
        metrics = QUOTIENTS.get(figure.metric, [figure.metric])
        return [self._job(metric, readout, selection) for readout in figure.readouts or [None] for metric in metrics]

    def prepare(self, figures: Iterable[ReadoutFigure], selection: Selection) -> None:
        """Computes them together, so that processes and threads can share the work."""
        gather(job for figure in figures if not self.lacks(figure) for job in self.jobs(figure, selection))

    def statistic(self, figure: ReadoutFigure, protein: str | None, selection: Selection) -> Statistic:
        metric, readout, versus = figure
        if versus:
            one, other = (self.statistic(ReadoutFigure(metric, side), protein, selection) for side in (readout, versus))
            return one - other
        if metric in QUOTIENTS:
            top, bottom = (
                self.statistic(ReadoutFigure(part, readout), protein, selection) for part in QUOTIENTS[metric]
            )
            return replace(top / bottom, possible=(0, math.inf))
        draws: Draws = self._job(metric, readout, selection).read(metric)
        statistic = draws.statistic(self.study.proteins.index(protein) if protein else 0)
        return replace(statistic, is_share=metric == "order_rate", possible=POSSIBLE.get(metric, statistic.possible))

    @remembered
    def on_cells(self, readout: Readout) -> Job[scoring.OnCells]:
        return Job("Scoring", scoring.on_cells, all_later(self.fitting.fits(readout)), self.fitting.measured.later)

    @remembered
    def learning(self, readout: Readout) -> Job[Array]:
        return Job("Scoring", scoring.learning, all_later(self.fitting.fits(readout)), all_later(self.fitting.tasks))

    @remembered
    def tied_at_clip(self, readout: Readout, selection: Selection) -> Job[Array]:
        cells, pairs = len(self.fitting.material.cells), self.fold_pairs.rows(selection)
        return Job("Scoring", scoring.tied_at_clip, all_later(self.fitting.fits(readout)), cells, pairs)

    @remembered
    def _job(self, metric: str, readout: Readout | None, selection: Selection) -> Scored:
        fitting, pairs, measured = self.fitting, self.fold_pairs.rows(selection), self.fitting.measured.later
        if readout is None:
            return Job("Resampling", scoring.mean_measured_gap, measured, pairs, self.seed)
        if metric == "order_rate":
            fits, cells = all_later(fitting.classifiers(readout)), len(fitting.material.cells)
            return Job("Resampling", scoring.ordering, fits, cells, pairs, self.seed)
        fits, first = all_later(fitting.fits(readout)), next(iter(METRICS))
        if metric == "gap_ratio_random":
            random = self.fold_pairs.random(selection).later
            return Job("Resampling random pairs", scoring.on_random_pairs, fits, measured, pairs, random, self.seed)
        if metric != first:  # one job scores them all
            return self._job(first, readout, selection)
        return Job("Resampling", scoring.on_pairs, fits, measured, pairs, self.seed, METRICS)
