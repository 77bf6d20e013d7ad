"""Turns a read-out's bootstrap draws into intervals, by the published or the calibrated method.

A figure gets a pointwise interval for the tables, and another for a verdict. Under the calibrated
method the latter is simultaneous over a family, which is all the figures that one claim tries. A
figure that cannot bear a verdict, for example because its pairs rest on few cells, gets the reason.
"""

from itertools import product

from ...engine.memo import cached_method
from ...judge.conditions import Estimate
from ...judge.methods import Method
from ...measure.measurements import Measurement
from ...measure.question.question import Selection
from ...probes.intervals import UNKNOWN_INTERVAL, compute_critical_value
from ...probes.pairs import explain_unusable_pairs
from .figures import MEASURED_GAP, ReadoutFigure, Resampling
from .names import HEAD_READOUT, Readout

# A stand-in head has failed to learn a protein if ridge regression explains over RIDGE_LEARNED of
# its variance in the validation cells, and the head explains under HEAD_LEARNED of that.
RIDGE_LEARNED = 0.1
HEAD_LEARNED = 0.5
# With this fraction of its predictions clipped, a model's own head is taken to be on another scale.
ALL_AT_CLIP = 0.99


class ReadoutEstimates:
    """Gives the figures of a study's read-outs with the intervals of one method."""

    def __init__(self, resampling: Resampling, method: Method) -> None:
        self.resampling = resampling
        self.method = method
        self.study = resampling.study

    def estimate(
        self,
        figure: ReadoutFigure,
        protein: str | None,
        selection: Selection,
        family: frozenset[ReadoutFigure],
    ) -> Estimate:
        """Gives a figure with the interval for a verdict, or with the reason why there is none.

        A calibrated interval allows for every protein of every figure in the `family`.
        """
        statistic = self.resampling.compute_statistic(figure, protein, selection)
        problem = self._find_obstacle(figure, protein, selection)
        if problem:
            return Estimate(str(figure), statistic.value, problem=problem)

        # This fits the whole family, so it is left to a method that needs it.
        def compute_critical_value() -> float:
            return self._compute_critical_value(family, bool(protein), selection)

        low, high = self.method.compute_verdict_interval(statistic, compute_critical_value)
        return Estimate(str(figure), statistic.value, low, high)

    def make_measurement(
        self, figure: ReadoutFigure, protein: str | None, pair_set: str, selection: Selection
    ) -> Measurement:
        """Gives a figure as a line of measurements.csv, with its pointwise interval."""
        metric, readout, versus = figure
        name = readout.name if readout else ""
        depth = readout.depth if readout else None

        versus_name = ""
        if versus:
            metric = f"{metric}_difference"
            # A line has one column for a depth, so a rival at another depth is named with its own.
            versus_name = versus.name if versus.depth == depth else str(versus)

        value, low, high = self._estimate_pointwise(figure, protein, selection)
        return Measurement(
            metric, pair_set, depth or "", name, versus_name, protein or "", value, low, high
        )

    @cached_method
    def _estimate_pointwise(
        self, figure: ReadoutFigure, protein: str | None, selection: Selection
    ) -> tuple[float, float, float]:
        """Gives a figure's value and its own interval's ends, which are NaN on too few cells."""
        statistic = self.resampling.compute_statistic(figure, protein, selection)
        if statistic.cells >= self.study.thresholds.min_cells:
            low, high = self.method.compute_interval(statistic)
        else:
            low, high = UNKNOWN_INTERVAL
        return statistic.value, low, high

    @cached_method
    def _compute_critical_value(
        self, family: frozenset[ReadoutFigure], is_by_protein: bool, selection: Selection
    ) -> float:
        """Gives the critical value that makes the intervals of a family simultaneous.

        It is the 95th percentile of the largest standardised deviation in a resample, over the
        members that can give a verdict.
        """
        figures = sorted(family, key=str)
        self.resampling.prepare(figures, selection)
        proteins = self.study.proteins if is_by_protein else [None]

        statistics = []
        for figure, protein in product(figures, proteins):
            if not self._find_obstacle(figure, protein, selection):
                statistics.append(self.resampling.compute_statistic(figure, protein, selection))
        return compute_critical_value(statistics)

    @cached_method
    def _find_obstacle(
        self, figure: ReadoutFigure, protein: str | None, selection: Selection
    ) -> str | None:
        """Says why this figure can give no verdict, or gives None if it can."""
        missing_input = self.resampling.explain_missing_input(figure)
        if missing_input:
            return missing_input

        problem = self._find_problem_with_pairs(figure, protein, selection)
        if problem:
            return problem

        # Only the head itself is checked: an ablation may be asking just why it does not learn.
        if not protein or HEAD_READOUT not in figure.readouts:
            return None
        if self.resampling.inputs.has_head:
            return self._find_problem_with_own_head(protein)
        return self._find_problem_with_stand_in(protein)

    def _find_problem_with_pairs(
        self, figure: ReadoutFigure, protein: str | None, selection: Selection
    ) -> str | None:
        """Says if the pairs rest on too few cells, or are not shown to differ in the protein."""
        n_pairs = len(self.resampling.fold_pairs.get_rows(selection))
        effective_cells = self.resampling.compute_statistic(figure, protein, selection).cells

        groups_differ = True
        if protein and effective_cells and self.method.needs_groups_to_differ:
            _, low, high = self._estimate_pointwise(MEASURED_GAP, protein, selection)
            groups_differ = low > 0 or high < 0

        fewest_cells = self.study.thresholds.min_cells
        return explain_unusable_pairs(
            n_pairs, effective_cells, fewest_cells, protein, groups_differ
        )

    def _find_problem_with_own_head(self, protein: str) -> str | None:
        """Says if nearly all the head's predictions are clipped, which points to a wrong scale."""
        protein_index = self.study.proteins.index(protein)
        scores = self.resampling.plan_cell_scores(HEAD_READOUT).result
        if scores.fraction_at_clip[protein_index] >= ALL_AT_CLIP:
            return (
                f"the head's {protein} is outside the measured range in nearly every cell: "
                "check head.scale"
            )
        return None

    def _find_problem_with_stand_in(self, protein: str) -> str | None:
        """Says if the stand-in head failed to learn, which would read as a loss in the head."""
        protein_index = self.study.proteins.index(protein)
        ridge = Readout("linear", depth=self.resampling.inputs.z)
        head_score = self.resampling.plan_validation_scores(HEAD_READOUT).result[protein_index]
        ridge_score = self.resampling.plan_validation_scores(ridge).result[protein_index]

        has_learned = head_score >= HEAD_LEARNED * ridge_score  # false for a score of NaN
        if ridge_score > RIDGE_LEARNED and not has_learned:
            return (
                f"the stand-in head did not learn {protein}: it explains {head_score:.0%} of the "
                f"variance, ridge {ridge_score:.0%}"
            )
        return None
