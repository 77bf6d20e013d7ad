"""From the cached draws of a figure to its statistic, its row in the tables, or what stands in its way."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..probes.intervals import UNKNOWN, Interval, Statistic, calibrated_interval, published_interval
from ..study.schema import Method
from .jobs import Job, gather, per_instance
from .plan import Plan
from .readouts import Readout
from .steps.pairing import Selection

RIDGE_LEARNED = 0.1  # explained variance
HEAD_LEARNED = 0.5  # of ridge's
ALL_AT_CLIP = 0.99


class Row(NamedTuple):
    """A line of measurements.csv. Its interval is pointwise."""

    metric: str
    pair_set: str = ""
    depth: str = ""
    readout: str = ""
    versus: str = ""
    protein: str = ""
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Figure(NamedTuple):
    """A metric of one read-out, or its difference between two."""

    metric: str
    readout: Readout | None
    versus: Readout | None = None

    @property
    def readouts(self) -> list[Readout]:
        return [readout for readout in (self.readout, self.versus) if readout]

    def __str__(self) -> str:
        return f"{self.metric}({' - '.join(map(str, self.readouts))})"


class Scores:
    def __init__(self, plan: Plan, method: Method) -> None:
        self.plan, self.study, self.calibrated = plan, plan.study, method == "calibrated"

    def lacks(self, figure: Figure) -> str | None:
        return next(filter(None, map(self.plan.readouts.lacks, figure.readouts)), None)

    def jobs(self, figure: Figure, selection: Selection) -> list[Job]:
        plan = self.plan
        makers = {
            "order_rate": [plan.ordering],
            "gap_ratio_random": [plan.on_random_pairs],
            "specificity_quotient": [plan.on_pairs, plan.on_random_pairs],
        }.get(figure.metric, [plan.on_pairs])
        return [make(readout, selection) for readout in figure.readouts for make in makers] or [
            plan.measured_gaps(selection)
        ]

    def prepare(self, figures: Iterable[Figure], selection: Selection) -> None:
        """Computes them together, so that processes and threads can share the work."""
        gather(job for figure in figures if not self.lacks(figure) for job in self.jobs(figure, selection))

    @per_instance
    def statistic(self, figure: Figure, protein: str | None, selection: Selection) -> Statistic:
        metric, readout, versus = figure
        if versus:
            one, other = (self.statistic(Figure(metric, own), protein, selection) for own in (readout, versus))
            return one - other
        if metric == "specificity_quotient":
            near, apart = (
                self.statistic(Figure(own, readout), protein, selection) for own in ("gap_ratio", "gap_ratio_random")
            )
            return near / apart
        (job,), column = self.jobs(figure, selection), self.study.proteins.index(protein) if protein else 0
        by_seed = job[f"{metric} by seed"][column] if f"{metric} by seed" in job else np.zeros(1)
        return Statistic(job[metric][column], float(job["cells"][column]), by_seed, metric == "order_rate")

    @per_instance
    def interval(self, figure: Figure, protein: str | None, selection: Selection) -> Interval:
        statistic = self.statistic(figure, protein, selection)
        if statistic.cells < self.study.thresholds.min_cells:
            return UNKNOWN
        return calibrated_interval(statistic) if self.calibrated else published_interval(statistic)

    def row(self, figure: Figure, protein: str | None, pair_set: str, selection: Selection) -> Row:
        metric, readout, versus = figure
        name, depth = (readout.name, readout.depth) if readout else ("", None)
        against = "" if not versus else versus.name if versus.depth == depth else str(versus)
        value, interval = (
            self.statistic(figure, protein, selection).value,
            self.interval(figure, protein, selection),
        )
        return Row(
            f"{metric}_difference" if versus else metric,
            pair_set,
            depth or "",
            name,
            against,
            protein or "",
            value,
            *interval,
        )

    @per_instance
    def obstacle(self, figure: Figure, protein: str | None, selection: Selection) -> str | None:
        """Why this figure can give no verdict."""
        if lacking := self.lacks(figure):
            return lacking
        pairs, cells = (
            len(self.plan.pairs(selection)["pairs"]),
            self.statistic(figure, protein, selection).cells,
        )
        if not pairs:
            return "no cells of the two groups are neighbours, so there are no look-alike pairs"
        if protein and not cells:
            return f"{protein} is not measured in these pairs, or is zero in 95% of the training cells"
        if cells < (least := self.study.thresholds.min_cells):
            return f"{pairs:,} pairs rest on {cells:.1f} effective cells of one group; a verdict needs {least:g}"
        if not protein:
            return None
        low, high = self.interval(Figure("mean_measured_gap", None), protein, selection)
        if self.calibrated and not (low > 0 or high < 0):
            return f"the two groups are not shown to differ in measured {protein} on these pairs"
        return next(filter(None, (self.head_fault(readout, protein) for readout in figure.readouts)), None)

    def head_fault(self, readout: Readout, protein: str) -> str | None:
        plan, column = self.plan, self.study.proteins.index(protein)
        if readout.name != "head":  # an ablation may ask just why a head does not learn
            return None
        if not plan.readouts.predictions:
            head, ridge = (
                plan.learning(own)["explained"][column] for own in (readout, Readout("linear", plan.inputs.z))
            )
            if ridge > RIDGE_LEARNED and not head >= HEAD_LEARNED * ridge:
                return f"our head did not learn {protein}: it explains {head:.0%} of the variance, ridge {ridge:.0%}"
        elif plan.on_cells(readout)["at_clip"][column] >= ALL_AT_CLIP:
            return f"the head's {protein} is outside the measured range in nearly every cell: check head.scale"
        return None
