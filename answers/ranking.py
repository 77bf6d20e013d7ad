"""Models in the order of what their embeddings hold."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..budget.measure import HEAD, alone, at_depth
from ..budget.skills import NARROWEST, Skills, half_width
from ..engine.jobs import gather
from ..results.budget import Budget, cells_for
from ..results.ranking import Place, Standings, Tie
from ..study.errors import StudyError
from ..study.schema import Study
from .contrasts import Contrast
from .jobs import Pooled, of_model
from .models import ComparedModels


def rank(studies: dict[str, Study], in_memory: Any) -> Standings:
    if len(studies) < 2:
        raise StudyError("A ranking needs two models or more: several study files, or several embeddings.")
    compared_models = ComparedModels(list(studies.values()), in_memory)
    pairs = [compared_models.of_groups()] if compared_models.first.study.groups else compared_models.of_mixed_labels()
    readable = [pair for pair in pairs if pair.can_be_read]
    pooled_skills = _pooled(compared_models, readable, pairs)
    targets = {compared_models.first.panel[column] for pair in readable for column in pair.differences.result.columns}
    labels = [(pair.first, pair.second) for pair in readable]
    return Standings(
        _places(list(studies), compared_models, pooled_skills), labels, sorted(targets), pooled_skills.pairs
    )


def _pooled(compared_models: ComparedModels, readable: list[Contrast], every: list[Contrast]) -> Skills:
    """Targets count by the size of their gaps, and pairs of labels by their effective cells."""
    selection = next(iter(compared_models.first.selections.values()))
    jobs = [
        compared_models.pooled(pair, [selection], (found := pair.differences.result).columns, found.sizes[None])
        for pair in readable
    ]
    gather(jobs)
    parts: list[Pooled] = [pooled for job in jobs if (pooled := job.read(0, 0))]
    if not parts:
        why = "too few cells are look-alikes, or they are not shown to differ in any protein"
        why = (
            "their look-alike cells seem to be doublets"
            if every and all(pair.is_of_doublets for pair in every)
            else why
        )
        raise StudyError(f"The models cannot be ranked on these groups: {why}.")
    names = [name for name in parts[0].skills.names if all(name in part.skills.names for part in parts)]
    cells = sum(part.skills.cells for part in parts)
    values, of_pairs = np.zeros(len(names)), np.zeros((len(names), len(names)))
    by_cell = np.zeros((len(names), len(compared_models.first.cells)))
    for part in parts:
        weight, places = part.skills.cells / cells, list(map(part.skills.names.index, names))
        values += weight * part.skills.values[places]
        of_pairs += weight**2 * part.skills.of_pairs[np.ix_(places, places)]
        by_cell[:, part.rows] += weight * part.by_cell[places]
    return Skills(names, values, by_cell @ by_cell.T, of_pairs, sum(part.skills.pairs for part in parts), cells)


def _places(names: list[str], compared_models: ComparedModels, pooled_skills: Skills) -> list[Place]:
    """A model shares the rank of the best one above it that it is not shown to trail."""
    scores = [of_model(number, alone(at_depth(model.z))) for number, model in enumerate(compared_models.models)]
    order = sorted(range(len(names)), key=lambda number: -pooled_skills.difference(scores[number])[0])
    best = leader = order[0]

    def behind(one: int, other: int) -> tuple[float, float]:
        value, error = pooled_skills.difference(scores[one], scores[other])
        return value, 0 if one == other else half_width(error, pooled_skills.cells - 1, math.comb(len(names), 2))

    places = []
    for number in order:
        gap, half = behind(leader, number)
        leader, tie = (number, None) if gap > half else (leader, None)
        if leader != number:
            cells = cells_for(half, gap, len(compared_models.first.used)) if gap > NARROWEST else None
            tie = Tie(names[leader], gap + half, cells)
        skill, error = pooled_skills.difference(scores[number])
        spread, (gap, half) = half_width(error, pooled_skills.cells - 1), behind(best, number)
        interval, to_best = (skill - spread, min(skill + spread, 1)), (gap, gap - half, gap + half)
        budget = _budget(compared_models, number, pooled_skills.within(of_model(number, "")))
        places.append(Place(names[number], order.index(leader) + 1, skill, *interval, *to_best, tie, budget))
    return places


def _budget(compared_models: ComparedModels, number: int, pooled_skills: Skills) -> Budget:
    model = compared_models.models[number]
    ladder = replace(model.ladder(1), has_head=HEAD in pooled_skills.names)
    return Budget(
        protein="",
        pair_set="",
        pairs=pooled_skills.pairs,
        shares=ladder.shares(pooled_skills, with_steps=False),
        best_depth=ladder.best_depth(pooled_skills),
        beyond_rna=ladder.lead_over_rna(pooled_skills),
    )
