"""Models in the order of what their embeddings hold. Each is measured by itself, over all cells."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..probes.arrays import Array
from ..probes.significance import NARROWEST
from ..probes.verdicts import Estimate
from ..study.errors import StudyError
from .budget import Budget, cells_for
from .figures import Score
from .question import Question
from .scores import pooled
from .several import Judged
from .shares import rules_for
from .targets import HEAD, alone

NAMED_TARGETS = 3
NO_GAP = Estimate("gap", 0, 0, 0)


class Tie(NamedTuple):
    """A model is `within` this of the `leader` of its rank. No number of `cells` parts two that are all but equal."""

    leader: str
    within: float
    cells: int | None


class Weakness(NamedTuple):
    """Where an encoder loses the most."""

    label: str
    targets: list[str]


@dataclass(frozen=True)
class Place:
    """`gap` is the best model's skill less this one's."""

    model: str
    skill: Score
    mixing: Score | None
    budget: Budget
    weakness: Weakness | None
    rank: int = 0
    gap: Estimate = NO_GAP
    tie: Tie | None = None


def places_of(models: Mapping[str, Judged]) -> list[Place]:
    """A model shares the rank of the best one above it that it is not shown to trail."""
    places = sorted((_place(name, judged) for name, judged in models.items()), key=lambda place: -place.skill.value)
    cells = len(next(iter(models.values())).opened.question.layout.order)
    family, ranked = math.comb(len(places), 2), []
    leader = best = replace(places[0], rank=1)
    for number, place in enumerate(places, 1):
        behind, tie = leader.skill.minus(place.skill, family), None
        if behind.low > 0:
            leader = replace(place, rank=number)
        elif number > 1:
            parting = cells_for(behind.high - behind.value, behind.value, cells) if behind.value > NARROWEST else None
            tie = Tie(leader.model, behind.high, parting)
        gap = best.skill.minus(place.skill, family) if number > 1 else NO_GAP
        ranked.append(replace(place, rank=leader.rank, gap=gap, tie=tie))
    return ranked


def _place(name: str, judged: Judged) -> Place:
    opened, embedded, scores = judged
    question, z = opened.question, embedded.z
    pair_set, selection = next(iter(question.pair_sets.items()))
    is_counted = selection.mask(opened.cells)
    skills = pooled(question, scores, is_counted)
    if not skills:
        raise StudyError("The models cannot be ranked: no target varies within a donor.")
    rules = replace(rules_for(opened, embedded, scores, 1), has_head=HEAD in skills.names)
    budget = Budget(
        protein="",
        pair_set=pair_set,
        overall=rules.shares(skills, with_steps=False),
        best_depth=rules.best_depth(skills),
        beyond_rna=rules.lead_over_rna(skills),
    )
    mixing = next((score for score in scores.at(z) if score.key == (pair_set, "", "mixing")), None)
    encoder = budget.total("encoder")
    labels = np.where(is_counted, opened.cells.labels, "")[question.sample.rows]
    weakness = _weakness(question, scores.lost, labels) if encoder and encoder.low > 0 else None
    return Place(name, skills.score(alone(z), "embedding"), mixing, budget, weakness)


def _weakness(question: Question, lost: Array, labels: Array) -> Weakness | None:
    """The label whose cells add most to the encoder's loss, and the targets in which they do."""
    units = [question.kind.unit(values) for values in question.values(question.sample.rows).T]
    names, codes = np.unique(labels, return_inverse=True)
    sums = np.array([np.bincount(codes, of_target) for of_target in np.nan_to_num(lost / units).T]) * (names != "")
    worst = sums.sum(0).argmax()
    most = [question.names[place] for place in np.argsort(-sums[:, worst])[:NAMED_TARGETS] if sums[place, worst] > 0]
    return Weakness(str(names[worst]), most) if most else None
