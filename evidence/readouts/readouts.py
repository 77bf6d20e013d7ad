"""A figure as one method reads it: its interval, its line in the tables, or what stands in its way."""

from ...engine.memo import cached_method
from ...judge.conditions import Estimate
from ...judge.methods import Method
from ...measure.measurements import Measurement
from ...measure.question.question import Selection
from ...probes.intervals import UNKNOWN, critical_value
from ...probes.pairs import explain_unusable_pairs
from .figures import MEASURED_GAP, ReadoutFigure, Resampling
from .names import HEAD_READOUT, Readout

RIDGE_LEARNED = 0.1  # explained variance
HEAD_LEARNED = 0.5  # of ridge's
ALL_AT_CLIP = 0.99


class Readouts:
    def __init__(self, figures: Resampling, method: Method) -> None:
        self.figures, self.method, self.study = figures, method, figures.study

    def estimate(
        self,
        figure: ReadoutFigure,
        protein: str | None,
        selection: Selection,
        family: frozenset[ReadoutFigure],
    ) -> Estimate:
        """For a verdict. Its interval allows for every protein of every figure in the `family`."""
        statistic = self.figures.statistic(figure, protein, selection)
        if problem := self.obstacle(figure, protein, selection):
            return Estimate(str(figure), statistic.value, problem=problem)
        interval = self.method.verdict_interval(
            statistic, lambda: self._critical(family, bool(protein), selection)
        )
        return Estimate(str(figure), statistic.value, *interval)

    @cached_method
    def pointwise(
        self, figure: ReadoutFigure, protein: str | None, selection: Selection
    ) -> tuple[float, float, float]:
        statistic = self.figures.statistic(figure, protein, selection)
        has_cells = statistic.cells >= self.study.thresholds.min_cells
        return statistic.value, *(self.method.interval(statistic) if has_cells else UNKNOWN)

    def measurement(
        self, figure: ReadoutFigure, protein: str | None, pair_set: str, selection: Selection
    ) -> Measurement:
        metric, readout, versus = figure
        name, depth = (readout.name, readout.depth) if readout else ("", None)
        against = ""
        if versus:
            metric, against = (
                f"{metric}_difference",
                versus.name if versus.depth == depth else str(versus),
            )
        numbers = self.pointwise(figure, protein, selection)
        return Measurement(metric, pair_set, depth or "", name, against, protein or "", *numbers)

    @cached_method
    def obstacle(
        self, figure: ReadoutFigure, protein: str | None, selection: Selection
    ) -> str | None:
        """Why this figure can give no verdict."""
        if lacking := self.figures.lacks(figure):
            return lacking
        pairs = len(self.figures.fold_pairs.rows(selection))
        cells = self.figures.statistic(figure, protein, selection).cells
        differ = True
        if protein and cells and self.method.needs_groups_to_differ:
            _, low, high = self.pointwise(MEASURED_GAP, protein, selection)
            differ = low > 0 or high < 0
        problem = explain_unusable_pairs(
            pairs, cells, self.study.thresholds.min_cells, protein, differ
        )
        if problem or not protein:
            return problem
        # Only the head itself: an ablation may ask just why it does not learn.
        return self._head_fault(protein) if HEAD_READOUT in figure.readouts else None

    def _head_fault(self, protein: str) -> str | None:
        material, column = self.figures.fitting.material, self.study.proteins.index(protein)
        if not material.has_head:
            head = self.figures.learning(HEAD_READOUT).result[column]
            ridge = self.figures.learning(Readout("linear", depth=material.z)).result[column]
            if ridge > RIDGE_LEARNED and not head >= HEAD_LEARNED * ridge:
                return f"our head did not learn {protein}: it explains {head:.0%} of the variance, ridge {ridge:.0%}"
        elif self.figures.on_cells(HEAD_READOUT).result.share_at_clip[column] >= ALL_AT_CLIP:
            return f"the head's {protein} is outside the measured range in nearly every cell: check head.scale"
        return None

    @cached_method
    def _critical(
        self, family: frozenset[ReadoutFigure], is_by_protein: bool, selection: Selection
    ) -> float:
        figures = sorted(family, key=str)
        self.figures.prepare(figures, selection)
        proteins = self.study.proteins if is_by_protein else [None]
        members = [(figure, protein, selection) for figure in figures for protein in proteins]
        return critical_value(
            [self.figures.statistic(*member) for member in members if not self.obstacle(*member)]
        )
