"""Models in order: by biology first, and among those that are level in it, by batch mixing. Nothing is weighted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from ..engine.steps import cached
from ..measure.budget import Budget
from ..measure.diagnosis import pooled_budget
from ..measure.figures import FIGURES, Score, find_score, means_by_key
from ..measure.neighbourhood import shown_among_own_label
from ..measure.neighbours import RNA
from ..measure.pipeline import has_seen, reference_for
from ..measure.responses import Response, response_of_seeds
from ..measure.scores import Scores
from ..measure.several import Judged
from ..measure.unjudged import Unjudged
from ..probes.verdicts import Estimate
from ..study.errors import StudyError
from ..study.schema import Thresholds
from .comparison import Standing, standings_of

# In turn, each leaves the models that are not behind the best in it: by its margin, or else by any gap that is shown.
BY_LABEL = "shown by label"
TIERS = [
    ("condition_kept", True),
    ("shown", True),
    (BY_LABEL, True),
    ("batch_mixing", True),
    ("shown", False),
    (BY_LABEL, False),
    ("embedding", False),
]
AMONG_OWN_LABEL = "shown among own label"
NAMED_LABELS = 3


@dataclass(frozen=True, kw_only=True)
class Place:
    """One model. Its `gaps` are the first model's skill and shown less its own."""

    model: str
    figures: dict[str, Score]
    by_label: list[Score] = field(default_factory=list)
    responses: list[Response] = field(default_factory=list)
    budget: Budget | None = None
    weak_labels: list[str] = field(default_factory=list)
    silence: str = ""  # why it is taken for a negative control
    has_seen: str = ""  # the "labels" or "conditions", if it gives them too exactly
    rank: int = 0
    gaps: dict[str, Estimate] = field(default_factory=dict)


def places_of(models: Mapping[str, list[Judged]]) -> dict[str, list[Place]]:
    """By model and seed, in one data set. They have no ranks yet."""
    places = {name: [_place(name, judged) for judged in seeds] for name, seeds in models.items()}
    if not any(place.has_seen for place in chain(*places.values())):
        return places
    for place, (opened, embedded, _) in zip(chain(*places.values()), chain(*models.values()), strict=True):
        survey = reference_for(opened.cells, opened.question, embedded).survey
        if survey and not opened.question.kind.are_labels:
            z = embedded.depths[embedded.z]
            found = cached("Finding neighbours", shown_among_own_label, z, opened.question, survey.asked[0])
            place.figures.update({AMONG_OWN_LABEL: found} if found else {})
    return places


def merged(places: Sequence[Place], are_seeds: bool) -> Place:
    """One model's places in several data sets, or those of its seeds in one. Only seeds have labels in common."""
    first = places[0]
    if len(places) == 1:
        return first
    names = dict.fromkeys(name for place in places for name in place.figures)
    figures = {name: [place.figures[name] for place in places if name in place.figures] for name in names}
    whole = Place(
        model=first.model,
        figures={name: Score.mean(scores, are_seeds) for name, scores in figures.items()},
        silence=first.silence if all(place.silence for place in places) else "",
        has_seen=max(place.has_seen for place in places),
    )
    if not are_seeds:
        return whole
    return replace(
        whole,
        by_label=means_by_key([place.by_label for place in places], are_seeds),
        responses=[response_of_seeds(lines) for lines in zip(*(place.responses for place in places), strict=True)],
        weak_labels=[label for label in first.weak_labels if all(label in place.weak_labels for place in places)],
    )


def in_order(places: list[Place], limits: Thresholds, is_of_an_atlas: bool) -> list[Place]:
    """Models that are level in everything share a rank. Negative controls come last."""
    family = math.comb(len(places), 2)
    tiers = TIERS[:-1] if is_of_an_atlas else TIERS  # readers cannot see what a faint column hides from a map

    def ranks_of(left: list[Place]) -> list[list[Place]]:
        ranks = []
        while left:
            level = left
            for figure, by_margin in tiers:
                level = _not_behind(level, figure, limits if by_margin else None, family)
            ranks.append(sorted(level, key=lambda place: -place.figures["shown"].value))
            left = [place for place in left if place.model not in {one.model for one in level}]
        return ranks

    ranks = ranks_of([place for place in places if not (place.silence or place.has_seen)])
    for level in ranks_of([place for place in places if place.has_seen]):
        for place in level:
            ranks.insert(_ranks_ahead(place, ranks, family), [place])
    ranks += ranks_of([place for place in places if place.silence])

    ordered, first = [], ranks[0][0]
    for level in ranks:
        ordered += [replace(place, rank=len(ordered) + 1, gaps=_gaps(first, place, family)) for place in level]
    return ordered


def find_obstacle(places: list[Place], unjudged: list[Unjudged], limits: Thresholds) -> Unjudged | None:
    """Finds a column that was not judged, if several models are still level where its figure would have decided."""
    level = [place for place in places if not (place.silence or place.has_seen)]
    family = math.comb(len(places), 2)
    for figure, by_margin in TIERS:
        key = "label" if figure == BY_LABEL else FIGURES[figure].judges
        for column in unjudged:
            if column.key == key and column.could_decide and len(level) > 1:
                return column
        level = _not_behind(level, figure, limits if by_margin else None, family) if level else []
    return None


def weak_labels(scores: Scores, z: str, limits: Thresholds) -> list[Standing]:
    """Where z shows clearly less of how a label varies than the RNA's own components do; the worst first."""
    in_rna, in_z = ([one for one in scores.at(at) if one.figure == "shown" and one.label] for at in (RNA, z))
    worse = [one for one in standings_of(in_rna, in_z, limits) if one.verdict == "worse"]
    return sorted((one for one in worse if one.pair_set == in_z[0].pair_set), key=lambda one: one.high)


def _not_behind(places: list[Place], figure: str, limits: Thresholds | None, family: int) -> list[Place]:
    if figure == BY_LABEL:
        margin = limits.little_loss if limits else 0
        return [place for place in places if not any(_is_outdone(place, other, margin) for other in places)] or places
    scores = [place.figures[figure] for place in places if figure in place.figures]
    if len(scores) < len(places):
        return places
    best = max(scores, key=lambda score: score.value)
    margin = best.margin(limits) if limits else 0
    gaps = [best.minus(score, family) for score in scores]
    return [place for place, gap in zip(places, gaps, strict=True) if gap.low <= 0 or gap.value <= margin]


def _is_outdone(place: Place, other: Place, margin: float) -> bool:
    """Whether it shows less than the other within some label, and more within none. A rare label counts in full."""
    ours, theirs = ([score for score in one.by_label if score.figure == "shown"] for one in (place, other))
    gains = [
        score.minus(rival, len(ours)) for score, rival in zip(ours, theirs, strict=False) if score.key == rival.key
    ]
    return any(gain.high < -margin for gain in gains) and not any(gain.low > margin for gain in gains)


def _ranks_ahead(knowing: Place, ranks: list[list[Place]], family: int) -> int:
    """A model that was given labels or conditions passes another only by showing more within the labels."""

    def is_passed(other: Place) -> bool:
        ours, theirs = (place.figures.get(AMONG_OWN_LABEL) for place in (knowing, other))
        return bool(ours and theirs and not other.has_seen and ours.minus(theirs, family).low > 0)

    return max((number for number, level in enumerate(ranks, 1) if not all(map(is_passed, level))), default=0)


def _gaps(first: Place, place: Place, family: int) -> dict[str, Estimate]:
    if place is first:
        return dict.fromkeys(("embedding", "shown"), Estimate("gap", 0, 0, 0))
    return {name: first.figures[name].minus(place.figures[name], family) for name in ("embedding", "shown")}


def _place(name: str, judged: Judged) -> Place:
    opened, embedded, scores = judged
    pair_set = next(iter(opened.question.pair_sets))
    at_z = [score for score in scores.at(embedded.z) if score.pair_set == pair_set]
    figures = {figure: score for figure in FIGURES if (score := find_score(at_z, figure))}
    if not {"embedding", "shown"} <= figures.keys():
        raise StudyError("The models cannot be ranked: no target varies within a donor.")
    return Place(
        model=name,
        figures=figures,
        by_label=[score for score in at_z if score.label],
        responses=scores.responses,
        budget=pooled_budget(opened, embedded, scores, pair_set),
        weak_labels=[one.label for one in weak_labels(scores, embedded.z, opened.study.thresholds)[:NAMED_LABELS]],
        silence=embedded.silence,
        has_seen="" if embedded.silence else has_seen(opened, embedded),
    )
