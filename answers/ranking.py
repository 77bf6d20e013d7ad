"""Models in the order of what their embeddings hold. Each is measured by itself, over all cells."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..budget.lookalikes import choose_sample
from ..budget.measure import HEAD, Measured, Subset, alone
from ..budget.mixing import Mixing, Neighbours, group_mixing, mean_mixing
from ..budget.skills import Skills
from ..engine.jobs import Job, gather
from ..inputs.inputs import Inputs
from ..probes.arrays import Array
from ..probes.significance import NARROWEST, half_width
from ..results.budget import Budget, cells_for
from ..results.ranking import Place, Standings, Tie, Weakness
from ..results.scores import Score
from ..results.sentences import NO_REPEAT
from ..study.errors import StudyError
from ..study.schema import Study
from .levels import Levels, layout_of, neighbours_in, repeats
from .models import comparable

NAMED_TARGETS = 3


def rank(studies: dict[str, Study], in_memory: Any) -> Standings:
    if len(studies) < 2:
        raise StudyError("A ranking needs two models or more: several study files, or several embeddings.")
    models = [_Model(inputs) for inputs in comparable(studies, in_memory)]
    gather(job for model in models for job in (model.fits, model.neighbours))
    first = models[0].inputs
    places = _places({name: model.scored() for name, model in zip(studies, models, strict=True)}, len(first.used))
    targets = [first.panel[column] for column in models[0].columns]
    return Standings(
        places,
        list(studies),
        list(first.study.groups),
        targets,
        len(models[0].tested),
        first.is_halved,
        first.data.kind.are_labels,
    )


@dataclass(frozen=True)
class _Scored:
    score: Score
    half_width: float
    mixing: Mixing | None
    budget: Budget
    weakness: Weakness | None


class _Model:
    """The jobs that measure one model: on the study's two groups or, if it has none, on every cell."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.layout = inputs, layout_of(inputs)
        self.is_counted = next(iter(inputs.selections.values())).mask(inputs.cells)
        groups = inputs.groups.result if inputs.study.groups else np.zeros(len(inputs.cells), np.int8)
        sample = Job("Choosing cells", choose_sample, self.layout.later, groups)
        self.rows, self.tested = sample.result.rows, sample.result.rows[sample.result.test]
        self.levels = Levels(inputs, inputs.depths, self.rows)
        check = repeats(inputs, sample, inputs.columns)
        self.columns = inputs.columns[check.result] if check else inputs.columns
        if not len(self.columns):
            raise StudyError(f"The models cannot be ranked: {NO_REPEAT}.")
        self.fits = self.levels.measured(sample, self.columns, [Subset(self.is_counted[self.rows])], names_genes=False)
        self.neighbours = neighbours_in(inputs, inputs.embeddings.at(inputs.z), self.tested)

    def scored(self) -> _Scored:
        """Targets count by how much they vary."""
        inputs, targets = self.inputs, self.inputs.data.targets.result
        fits: list[tuple[int, Measured]] = list(zip(self.columns.tolist(), self.fits.read(0), strict=True))
        skills = {column: found for column, fit in fits if (found := fit.by_subset[0].on_cells)}
        if not skills or max(one.cells for one in skills.values()) < 2 * inputs.study.thresholds.min_cells:
            raise StudyError("The models cannot be ranked: the proteins are measured in too few test cells.")
        units = {column: targets.kind.unit(targets.values[self.rows, column]) for column in skills}
        pooled = Skills.pooled(
            list(skills.values()), np.array([one.variance / units[column] for column, one in skills.items()])
        )
        ladder = replace(self.levels.ladder(1), has_head=HEAD in pooled.names)
        budget = Budget(
            protein="",
            pair_set="",
            overall=ladder.shares(pooled, with_steps=False),
            best_depth=ladder.best_depth(pooled),
            beyond_rna=ladder.lead_over_rna(pooled),
        )
        z, encoder = alone(ladder.levels[-1]), budget.total("encoder")
        lost = {
            inputs.panel[column]: fit.lost / units[column]
            for column, fit in fits
            if column in skills and fit.lost is not None
        }
        weakness = self._weakness(lost) if encoder and encoder.low > 0 else None
        half = half_width(pooled.difference(z)[1], pooled.cells - 1)
        return _Scored(pooled.score(z), half, self._mixing(self.neighbours.result), budget, weakness)

    def _mixing(self, neighbours: Neighbours) -> Mixing | None:
        """Without groups, every other label is the other group."""
        inputs, layout = self.inputs, self.layout.result
        if inputs.study.groups:
            return group_mixing(neighbours, np.where(self.is_counted, inputs.groups.result, -1), layout)
        codes = np.unique(inputs.cells.labels, return_inverse=True)[1]
        kinds = np.where(self.is_counted & (inputs.cells.labels != ""), codes, -1)
        return mean_mixing(neighbours.of(kinds[neighbours.rows] >= 0), kinds, layout.lots)

    def _weakness(self, lost: dict[str, Array]) -> Weakness | None:
        """The label whose cells add most to the encoder's loss, and the targets in which they do."""
        labels = np.where(self.is_counted, self.inputs.cells.labels, "")[self.rows]
        names, codes = np.unique(labels, return_inverse=True)
        sums = np.array([np.bincount(codes, np.nan_to_num(of_target)) for of_target in lost.values()]) * (names != "")
        worst = sums.sum(0).argmax()
        most = [list(lost)[place] for place in np.argsort(-sums[:, worst])[:NAMED_TARGETS] if sums[place, worst] > 0]
        return Weakness(str(names[worst]), most) if most else None


def _places(models: dict[str, _Scored], cells: int) -> list[Place]:
    """A model shares the rank of the best one above it that it is not shown to trail."""
    order = sorted(models, key=lambda name: -models[name].score.value)
    best = leader = order[0]

    def behind(one: str, other: str) -> tuple[float, float]:
        gap = models[one].score.minus(models[other].score, "gap", math.comb(len(models), 2))
        return gap.value, 0 if one == other else gap.high - gap.value

    places = []
    for name in order:
        model, tie = models[name], None
        gap, half = behind(leader, name)
        if gap > half:
            leader = name
        elif leader != name:
            tie = Tie(leader, gap + half, cells_for(half, gap, cells) if gap > NARROWEST else None)
        skill, (gap, half) = model.score.value, behind(best, name)
        interval = skill - model.half_width, min(skill + model.half_width, 1)
        mixing = (
            (model.mixing.value, model.mixing.low, model.mixing.high)
            if model.mixing
            else (math.nan, math.nan, math.nan)
        )
        places.append(
            Place(
                name,
                order.index(leader) + 1,
                skill,
                *interval,
                gap,
                gap - half,
                gap + half,
                *mixing,
                tie,
                model.budget,
                model.weakness,
            )
        )
    return places
