"""What a claim may ask of a study. It needs no pytest, so a notebook can ask the same."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..encoders.files import Files
from ..probes.arrays import Array
from ..probes.intervals import calibrated_interval, critical_value
from ..probes.verdicts import Comparison, Estimate
from ..study.errors import StudyError, listed
from ..study.loading import load_study
from ..study.schema import Method, Study
from .inputs import Inputs
from .jobs import gather
from .plan import Plan
from .readouts import Readout
from .scores import Figure, Row, Scores
from .steps.pairing import Selection
from .tables import all_rows, pair_table

if TYPE_CHECKING:
    from pandas import DataFrame

Rivals = Sequence[tuple[Any, Any]]


class Evidence:
    """A read-out is a name such as "linear", "head" or "mlp@in", or any scikit-learn regressor."""

    def __init__(self, study: Study | str | Path, files: Files | None = None) -> None:
        self.study = study if isinstance(study, Study) else load_study(study)
        self.inputs = Inputs(self.study, files)
        self.plan = Plan(self.inputs)
        self.scores = Scores(self.plan, self.study.method)
        self.selections = self.plan.selections
        self.thresholds, self.proteins, self.pair_sets = (
            self.study.thresholds,
            self.study.proteins,
            list(self.selections),
        )
        self.depths, self.z, self.nonlinear_depths = (
            self.inputs.depths,
            self.inputs.z,
            self.plan.readouts.nonlinear_depths,
        )
        tokens = self.plan.tokens
        self.token_depths, self.token_pair_sets = (tokens.depths, [tokens.pair_set]) if tokens else ([], [])
        self.ablations = list(self.plan.readouts.ablations)
        self.rows_used: dict[tuple[str, ...], Row] = {}
        self._critical: dict[object, float] = {}

    @property
    def calibrated(self) -> bool:
        return self.scores.calibrated

    def compare(self, one: Any, other: Any, depth: str, protein: str, pair_set: str, among: Rivals = ()) -> Comparison:
        """`one` minus `other`. `among` lists the other comparisons of the same claim, which join its family."""
        gap_ratio, skill = (
            self._estimate(metric, (one, other), depth, protein, pair_set, among) for metric in ("gap_ratio", "skill")
        )
        return Comparison(gap_ratio, skill, self.calibrated, self.thresholds.gap_margin, self.thresholds.skill_margin)

    def gap_ratio(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        return self._estimate("gap_ratio", (readout,), depth, protein, pair_set)

    def skill(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        return self._estimate("skill", (readout,), depth, protein, pair_set)

    def specificity(self, readout: Any, depth: str, protein: str, pair_set: str) -> Estimate:
        return self._estimate("specificity_quotient", (readout,), depth, protein, pair_set)

    def order_rate(self, depth: str, pair_set: str) -> Estimate:
        return replace(self._estimate("order_rate", ("linear",), depth, None, pair_set), by_point=not self.calibrated)

    def embedding(self, depth: str) -> Array:
        """(cells, width), in the order of the data file."""
        return self.inputs.features(self.inputs.require_depths([str(depth)], "embedding")[0])["values"]

    def measurements(self) -> "DataFrame":
        """Every figure of the study, as in measurements.csv."""
        import pandas as pd

        return pd.DataFrame(all_rows(self.scores))

    def pairs(self) -> "DataFrame":
        """The look-alike pairs, as in pairs.csv."""
        import pandas as pd

        return pd.DataFrame(pair_table(self.plan, [Readout("linear", self.z), Readout("mlp", self.z), Readout("head")]))

    def view(self, method: Method | None = None, selections: dict[str, Selection] | None = None) -> Self:
        """The same fits, read by another method or on other selections of the pairs."""
        other = copy.copy(self)
        other.scores = Scores(self.plan, method) if method else self.scores
        other.selections, other.rows_used, other._critical = selections or self.selections, {}, {}
        return other

    def _estimate(
        self,
        metric: str,
        readouts: tuple[Any, ...],
        depth: str,
        protein: str | None,
        pair_set: str,
        among: Rivals = (),
    ) -> Estimate:
        for value, known in ((protein, [*self.proteins, None]), (pair_set, self.pair_sets)):
            if value not in known:
                raise StudyError(f"A claim asks for {value!r}, but the study has {listed(filter(None, known))}.")
        scores, selection, depth = self.scores, self.selections[pair_set], str(depth)
        figure = Figure(metric, *(self.plan.readouts.resolve(readout, depth)[0] for readout in readouts))
        if lacking := scores.lacks(figure):
            return Estimate(str(figure), problem=lacking)
        gather(self.inputs.check(readout.depth or self.z) for readout in figure.readouts)
        critical = (
            self._family_critical(metric, [readouts, *among], depth, bool(protein), selection)
            if self.calibrated
            else None
        )
        for shown in dict.fromkeys([figure, *(Figure(metric, readout) for readout in figure.readouts)]):
            row = scores.row(shown, protein, pair_set, selection)
            self.rows_used[row[:6]] = row
        statistic = scores.statistic(figure, protein, selection)
        if problem := scores.obstacle(figure, protein, selection):
            return Estimate(str(figure), statistic.value, problem=problem)
        interval = calibrated_interval(statistic, critical) if critical else scores.interval(figure, protein, selection)
        return Estimate(str(figure), statistic.value, *interval)

    def _family_critical(
        self, metric: str, variants: list[tuple[Any, ...]], depth: str, by_protein: bool, selection: Selection
    ) -> float:
        """At z a family is all proteins; at any other depth, all proteins at all depths."""
        members: set[Figure] = set()
        for variant in variants:
            resolved = [self.plan.readouts.resolve(readout, depth) for readout in variant]
            shared = [at for at in self.depths if all(at in depths for _, depths in resolved if depths)]
            for at in [depth] if depth == self.z else [depth, *shared]:
                members.add(Figure(metric, *(replace(own, depth=at) if depths else own for own, depths in resolved)))
        if (key := (frozenset(members), selection)) not in self._critical:
            figures = sorted(members, key=str)
            self.scores.prepare(figures, selection)
            family = [
                (figure, protein, selection)
                for figure in figures
                for protein in (self.proteins if by_protein else [None])
            ]
            self._critical[key] = critical_value(
                [self.scores.statistic(*own) for own in family if not self.scores.obstacle(*own)]
            )
        return self._critical[key]
