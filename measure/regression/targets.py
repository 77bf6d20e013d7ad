"""How much of one target is read at each level."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ...probes.arrays import Array, subsample
from ...probes.blends import Blend, fit_blend
from ...probes.feature_maps import curve_maps, is_rising
from ...probes.readers import Predictor, fit_ridge_model
from ...probes.sample import Holdout, Sample
from ..figures import CELLS, PAIRS
from ..question.layout import Layout
from .skills import (
    Skill,
    Skills,
    Variation,
    add_training_influence,
    average_over_pairs,
    score_blend_on_pairs,
    score_pair_errors,
)

SHOWN_PAIRS = 600

# The names of a target's skills. A level that holds all that later ones do may draw on their readers and the head.
TOP, TOP_ALONE = "top", "top alone"  # the RNA or, without that, the first depth
Z, RESCALED, HEAD = "z", "head rescaled", "head"
CEILING, GAP = "ceiling", "mean gap"
TOKENS = "tokens"  # the genes that reach the model, where we turn a cell into its input


def name_depth_level(depth: str) -> str:
    """A depth's own readers. The next layer gets the tokens and not their mean, so depths do not nest."""
    return f"depth {depth}"


def name_own_level(depth: str, depths: list[str], has_rna: bool) -> str:
    """The name of a depth's own skill. Without RNA, the first is the top level."""
    return name_depth_level(depth) if has_rna or depth != depths[0] else TOP_ALONE


@dataclass(frozen=True)
class Subset:
    """Which of the sample's cells count: those of a pair set, perhaps `without` a label or donor."""

    pair_set: str
    is_counted: Array
    without: str = ""


@dataclass(frozen=True)
class Gaps:
    """Some pairs' differences in a target, to draw: as measured, as the model has them, and as the top level does."""

    pair_set: str
    target: str
    measured: Array
    model: Array
    top: Array


CellAndPairSkills = tuple[Skill | None, Skill | None]  # over all cells, and on the pairs


@dataclass(frozen=True)
class CountedTarget:
    """One target among the cells and pairs of one subset."""

    sample: Sample
    gaps: Array
    variation: Variation
    has_pair: Array

    @classmethod
    def from_sample(cls, values: Array, sample: Sample, subset: Subset) -> Self:
        has_pair = np.asarray(subset.is_counted[sample.pairs].all(1))
        return cls(
            sample,
            sample.gaps(values),
            Variation.from_values(values, sample, subset.is_counted),
            has_pair,
        )

    def score_errors(self, of_cells: Array, of_pairs: Array) -> CellAndPairSkills:
        """`of_cells` are the test cells'."""
        on_cells = self.variation.score_errors(of_cells) if self.variation.varies else None
        return on_cells, self._on_pairs(np.square(of_pairs))

    def score_noise(self, variances: Array) -> CellAndPairSkills:
        on_cells = self.variation.score_noise(variances) if self.variation.varies else None
        return on_cells, self._on_pairs(variances[self.sample.pairs].sum(1))

    def skills(self, found: Mapping[str, CellAndPairSkills], layout: Layout) -> dict[str, Skills]:
        """Joins the levels' skills among CELLS and among PAIRS, as far as there are any."""
        on_cells = {name: skill for name, (skill, _) in found.items() if skill}
        on_pairs = {name: skill for name, (_, skill) in found.items() if skill}
        rows, joined = self.sample.rows, {}
        if on_cells:
            joined[CELLS] = Skills.over_cells(
                on_cells, self.variation, layout.buckets[rows], layout.donors[rows]
            )
        if on_pairs:
            mean_gap = average_over_pairs(self.gaps, self.sample, self.has_pair)
            joined[PAIRS] = Skills.from_skills(
                on_pairs | {GAP: mean_gap}, self.sample.pairs[self.has_pair]
            )
        return joined

    def _on_pairs(self, squared_errors: Array) -> Skill | None:
        return (
            score_pair_errors(squared_errors, self.gaps, self.sample, self.has_pair)
            if self.has_pair.any()
            else None
        )


def score_blends(counted: Mapping[Blend, CountedTarget]) -> dict[Blend, CellAndPairSkills]:
    of_cells, of_pairs = {}, {}
    for blend, one in counted.items():
        if one.variation.varies:
            of_cells[blend] = one.variation.score_blend(blend)
        if one.has_pair.any():
            of_pairs[blend] = score_blend_on_pairs(blend, one.gaps, one.sample, one.has_pair)
    on_cells, on_pairs = add_training_influence(of_cells), add_training_influence(of_pairs)
    return {blend: (on_cells.get(blend), on_pairs.get(blend)) for blend in counted}


@dataclass(frozen=True)
class Residuals:
    """What z's level leaves of one target, in the test cells and in the pairs."""

    values: Array
    sample: Sample
    of_cells: Array
    of_pairs: Array
    predicted: Array  # for the test cells


@dataclass(frozen=True)
class Target:
    """One target's values in a sample, and each level's blend of predictors."""

    values: Array
    sample: Sample
    blends: dict[str, Blend]
    head: Predictor | None  # unless its scale is unknown
    noise: Array | None
    is_a_programme: bool = False

    def blends_for(self, subset: Subset) -> dict[str, Blend]:
        """Subsets without a label or donor are many, so they get only the levels that give a diagnosis."""
        return {
            name: blend
            for name, blend in self.blends.items()
            if name in (TOP, Z, HEAD) or not subset.without
        }

    def skills(
        self, counted: CountedTarget, of_levels: dict[str, CellAndPairSkills], layout: Layout
    ) -> dict[str, Skills]:
        """Adds the head and the ceiling from counting noise to the levels' skills."""
        found = dict(of_levels)
        if self.head:
            errors = self.values - self.head.cells
            found[HEAD] = counted.score_errors(
                errors[self.sample.test], counted.gaps - self.head.gaps
            )
        if self.noise is not None:
            found[CEILING] = counted.score_noise(self.noise)
        if self.is_a_programme:
            # Its noise is in the RNA too. An embedding may keep some of that, but is never asked to.
            found[TOP_ALONE] = found[CEILING] = _either(max, found[CEILING], found[Z])
            found[TOP] = _either(min, found[TOP], found[CEILING])
        return counted.skills(found, layout)

    def residuals(self) -> Residuals:
        z = self.blends[Z]
        return Residuals(
            self.values,
            self.sample,
            z.errors_in_batch,
            self.sample.gaps(self.values) - z.gaps,
            z.cells,
        )

    def gaps_to_draw(self, subset: Subset, name: str) -> Gaps | None:
        has_pair = subset.is_counted[self.sample.pairs].all(1)
        pairs = subsample(np.flatnonzero(has_pair), SHOWN_PAIRS)
        if not len(pairs):
            return None
        model = self.head or self.blends.get(RESCALED, self.blends[Z])
        measured = self.sample.gaps(self.values)
        return Gaps(
            subset.pair_set, name, measured[pairs], model.gaps[pairs], self.blends[TOP].gaps[pairs]
        )


def _either(
    choose: Callable[..., Skill | None], one: CellAndPairSkills, other: CellAndPairSkills
) -> CellAndPairSkills:
    by_look = zip(one, other, strict=True)
    on_cells, on_pairs = (
        choose(both, key=lambda skill: skill.value if skill else 0) for both in by_look
    )
    return on_cells, on_pairs


def score_targets(
    targets: Sequence[Target],
    subset: Subset,
    of_layers: Sequence[dict[str, CellAndPairSkills]],
    layout: Layout,
) -> list[dict[str, Skills]]:
    """`of_layers` has each target's skills at the earlier depths."""
    counted = [
        CountedTarget.from_sample(target.values, target.sample, subset) for target in targets
    ]
    blends = [target.blends_for(subset) for target in targets]
    skills = score_blends(
        {blend: counted[at] for at, named in enumerate(blends) for blend in named.values()}
    )
    found = []
    for at, target in enumerate(targets):
        of_levels = {name: skills[blend] for name, blend in blends[at].items()}
        found.append(target.skills(counted[at], of_levels | of_layers[at], layout))
    return found


def blend_levels(
    values: Array,
    sample: Sample,
    levels: Mapping[str, list[Predictor]],
    z: str,
    of_head: list[Predictor],
) -> dict[str, Blend]:
    """`levels` has the predictors of TOP, of Z and perhaps of the TOKENS. `z` is the name of that depth."""
    blend = partial(fit_blend, values=values, sample=sample)
    blends = {TOP_ALONE: blend(levels[TOP]), name_depth_level(z): blend(levels[Z])}
    blends[Z] = blend(levels[Z] + of_head) if of_head else blends[name_depth_level(z)]
    for name in levels.keys() - {Z}:
        blends[name] = (
            blends[Z] if levels[name] is levels[Z] else blend(levels[name] + levels[Z] + of_head)
        )
    if of_head:  # a head on a known scale then takes its own place
        blends[RESCALED] = blends[HEAD] = blend(of_head)
    return dict(sorted(blends.items()))


def fit_rescalings(head: Predictor, values: Array, sample: Sample) -> list[Predictor]:
    """Readers of the head's own prediction alone. They fit the test cells, as it may predict no others."""
    test = sample.test
    # One that runs backwards would let a blend subtract, and so read each cell's value off left-out fits.
    found = [head] if is_rising(head.cells[test], values[test]) else []
    of_test = replace(sample, holdouts=[Holdout(test, test)])
    for table in curve_maps(head.cells[test], values[test]):
        features = np.zeros((len(values), table.shape[1]), np.float32)
        features[test] = table
        found += fit_ridge_model(features, values[:, None], of_test).predictors(
            values[:, None], of_test
        )
    return found
