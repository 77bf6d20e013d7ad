"""Blends and scores the predictions of one target at every level of a model.

A *target* is a number for each cell, such as an antibody. A *level* is a stage from which it is
predicted: the RNA, a layer of the encoder (a *depth*), the final embedding z, or the model's own
prediction head. Each level has several *readers*, which are ridge regressions on its values. A
*blend* joins their out-of-sample predictions by non-negative least squares, and the level's *skill*
is the R² of that blend.

The main levels nest. The head is computed from z, and z from the RNA, so whatever a later one tells
of the target was in the earlier ones too. An earlier level's blend may therefore draw on the later
ones' predictions, so that it does not seem to hold less only because its own readers are weaker:

    TOP       the RNA's readers + z's readers + the head
    Z                             z's readers + the head
    RESCALED                                    the head

Every skill is scored over cells and, where a study has look-alike pairs (cells of two groups that
are neighbours in z), over the pairs' *gaps*: the differences between their two cells in the target.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ...probes.arrays import Array, subsample
from ...probes.blends import Blend, fit_blend
from ...probes.feature_maps import build_curve_features, is_rising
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

MOST_PLOTTED_PAIRS = 600

# The names under which a target's skills are kept.
TOP = "top"  # the RNA or, where the data has none, the model's first depth
TOP_ALONE = "top alone"  # the same, without the help of z's readers and the head
TOKENS = "tokens"  # the genes that reach the model, where we turn a cell into its input ourselves
Z = "z"
RESCALED = "head rescaled"  # the best curve through the head's predictions
HEAD = "head"  # its predictions as they are
CEILING = "ceiling"  # the most that the counting noise in the target allows
GAP = "mean gap"  # no skill, but the pairs' mean gap, which gets its error in the same way


def name_depth_level(depth: str) -> str:
    """Names the skill of a depth's own readers.

    Depths do not nest. We read the mean of a cell's tokens, but the next layer gets the tokens
    themselves, so it can hold more than we read from this one.
    """
    return f"depth {depth}"


def name_own_level(depth: str, depths: list[str], has_rna: bool) -> str:
    """Names the skill of a depth's own readers, also if that depth stands in for the RNA."""
    if not has_rna and depth == depths[0]:
        return TOP_ALONE
    return name_depth_level(depth)


@dataclass(frozen=True)
class Subset:
    """Says which of the sample's cells are scored. The regressions are the same for all subsets.

    A *pair set* is a selection of cells that the study names, such as all but one label. A subset
    is a pair set, perhaps less one label or donor, to see whether a finding rests on that one.
    """

    pair_set: str
    is_counted: Array  # for each cell of the sample
    without: str = ""  # such as "donor 3"; empty for the whole pair set


@dataclass(frozen=True)
class Gaps:
    """Holds some look-alike pairs' gaps in one target, for a plot."""

    pair_set: str
    target: str
    measured: Array
    model: Array  # as the head predicts them or, without a head, z's blend
    top: Array  # as the top level's blend predicts them


@dataclass(frozen=True)
class Residuals:
    """Holds what z's blend fails to predict of one target."""

    values: Array  # the target itself, for each cell of the sample
    sample: Sample
    by_cell: Array  # for each test cell
    by_pair: Array  # the measured gap less the predicted one
    predictions: Array  # for each test cell


class CellAndPairSkills(NamedTuple):
    """Holds one level's two skills in one subset."""

    on_cells: Skill | None  # None if the target does not vary there
    on_pairs: Skill | None  # None if there are no pairs there


@dataclass(frozen=True)
class TargetScorer:
    """Scores any predictions of one target, among the cells and pairs of one subset."""

    sample: Sample
    measured_gaps: Array  # for each of the sample's pairs
    variation: Variation
    is_pair_counted: Array  # whether both of its cells are in the subset

    @classmethod
    def from_values(cls, values: Array, sample: Sample, subset: Subset) -> Self:
        """Prepares the scoring of a target that has a value for each cell of the sample."""
        return cls(
            sample=sample,
            measured_gaps=sample.compute_gaps(values),
            variation=Variation.from_values(values, sample, subset.is_counted),
            is_pair_counted=np.asarray(subset.is_counted[sample.pairs].all(axis=1)),
        )

    def score_residuals(self, cell_residuals: Array, pair_residuals: Array) -> CellAndPairSkills:
        """Scores fixed predictions, from their residuals in the test cells and in the gaps."""
        on_cells = None
        if self.variation.varies:
            on_cells = self.variation.score_residuals(cell_residuals)
        return CellAndPairSkills(on_cells, self._score_pairs(np.square(pair_residuals)))

    def score_noise(self, noise_variances: Array) -> CellAndPairSkills:
        """Scores a predictor that errs only by the noise in each cell's measurement."""
        on_cells = None
        if self.variation.varies:
            on_cells = self.variation.score_noise(noise_variances)

        # The noise of a pair's two cells is independent, so their variances add up in its gap.
        gap_variances = noise_variances[self.sample.pairs].sum(axis=1)
        return CellAndPairSkills(on_cells, self._score_pairs(gap_variances))

    def join_skills(
        self, by_level: Mapping[str, CellAndPairSkills], layout: Layout
    ) -> dict[str, Skills]:
        """Joins the levels' skills so that they can be compared, under the keys CELLS and PAIRS.

        A key is missing if no level has a skill of that kind.
        """
        on_cells = {name: skills.on_cells for name, skills in by_level.items() if skills.on_cells}
        on_pairs = {name: skills.on_pairs for name, skills in by_level.items() if skills.on_pairs}

        joined = {}
        if on_cells:
            buckets = layout.buckets[self.sample.rows]
            donors = layout.donors[self.sample.rows]
            joined[CELLS] = Skills.from_cell_skills(on_cells, self.variation, buckets, donors)
        if on_pairs:
            mean_gap = average_over_pairs(self.measured_gaps, self.sample, self.is_pair_counted)
            counted_pairs = self.sample.pairs[self.is_pair_counted]
            joined[PAIRS] = Skills.from_skills(on_pairs | {GAP: mean_gap}, counted_pairs)
        return joined

    def _score_pairs(self, squared_errors: Array) -> Skill | None:
        if not self.is_pair_counted.any():
            return None
        return score_pair_errors(
            squared_errors, self.measured_gaps, self.sample, self.is_pair_counted
        )


@dataclass(frozen=True)
class FittedTarget:
    """Holds one target's values, and every level's prediction of them."""

    values: Array  # for each cell of the sample
    sample: Sample  # with only the cells in which the target was measured
    blends: dict[str, Blend]  # by the level's name
    head: Predictor | None  # None without a head, or if its scale is unknown
    noise_variances: Array | None  # what counting adds to each cell's value, if that is known
    is_a_programme: bool = False  # a gene programme, which is computed from the RNA itself

    def select_blends(self, subset: Subset) -> dict[str, Blend]:
        """Gives the blends that are scored in a subset.

        Subsets without a label or donor are many, so they get only the levels that a diagnosis
        needs.
        """
        if not subset.without:
            return self.blends
        return {name: blend for name, blend in self.blends.items() if name in (TOP, Z, HEAD)}

    def complete_skills(
        self, scorer: TargetScorer, blend_skills: dict[str, CellAndPairSkills], layout: Layout
    ) -> dict[str, Skills]:
        """Adds the head's skill and the noise ceiling to those of the blends, and joins them."""
        skills = dict(blend_skills)
        if self.head:
            cell_residuals = (self.values - self.head.predictions)[self.sample.test]
            pair_residuals = scorer.measured_gaps - self.head.gaps
            skills[HEAD] = scorer.score_residuals(cell_residuals, pair_residuals)
        if self.noise_variances is not None:
            skills[CEILING] = scorer.score_noise(self.noise_variances)

        if self.is_a_programme:
            # A programme's counting noise is in the RNA too, so the RNA predicts it beyond the
            # ceiling. An embedding may keep some of that noise, but is never asked to. So the
            # ceiling rises to z's skill if that is higher, and the RNA is capped there.
            ceiling = _choose_skills(max, skills[CEILING], skills[Z])
            skills[TOP_ALONE] = ceiling
            skills[CEILING] = ceiling
            skills[TOP] = _choose_skills(min, skills[TOP], ceiling)
        return scorer.join_skills(skills, layout)

    def compute_residuals(self) -> Residuals:
        """Gives the residuals of z's blend, in which the genes that z has lost are sought."""
        z_blend = self.blends[Z]
        return Residuals(
            values=self.values,
            sample=self.sample,
            by_cell=z_blend.errors_in_batch,
            by_pair=self.sample.compute_gaps(self.values) - z_blend.gaps,
            predictions=z_blend.predictions,
        )

    def choose_gaps_to_plot(self, subset: Subset, target_name: str) -> Gaps | None:
        """Gives the gaps of a subsample of the subset's pairs, or None if it has no pairs."""
        is_pair_counted = subset.is_counted[self.sample.pairs].all(axis=1)
        plotted = subsample(np.flatnonzero(is_pair_counted), MOST_PLOTTED_PAIRS)
        if not len(plotted):
            return None

        # A head on an unknown scale is shown rescaled. Without any head, z stands for the model.
        model = self.head or self.blends.get(RESCALED, self.blends[Z])
        return Gaps(
            pair_set=subset.pair_set,
            target=target_name,
            measured=self.sample.compute_gaps(self.values)[plotted],
            model=model.gaps[plotted],
            top=self.blends[TOP].gaps[plotted],
        )


def _choose_skills(
    choose: Callable[..., Skill | None], first: CellAndPairSkills, second: CellAndPairSkills
) -> CellAndPairSkills:
    """Takes the `min` or `max` of two levels' skills, separately over cells and over pairs."""

    def get_value(skill: Skill | None) -> float:
        return skill.value if skill else 0

    return CellAndPairSkills(
        on_cells=choose(first.on_cells, second.on_cells, key=get_value),
        on_pairs=choose(first.on_pairs, second.on_pairs, key=get_value),
    )


def blend_levels(
    values: Array,
    sample: Sample,
    predictors: Mapping[str, list[Predictor]],
    z_depth: str,
    head_predictors: list[Predictor],
) -> dict[str, Blend]:
    """Fits each level's blend of one target, nested as the module's docstring shows.

    `predictors` has the readers' predictions for TOP, for Z and perhaps for TOKENS. `z_depth` is
    the name of the last depth. `head_predictors` is from `fit_rescalings`, or empty without a head.
    """
    blend = partial(fit_blend, values=values, sample=sample)
    z_predictors = predictors[Z]
    z_alone = blend(z_predictors)
    blends = {TOP_ALONE: blend(predictors[TOP]), name_depth_level(z_depth): z_alone, Z: z_alone}

    if head_predictors:
        blends[Z] = blend(z_predictors + head_predictors)
        blends[RESCALED] = blend(head_predictors)
        # If the head's scale is known, `Target.complete_skills` scores it as it is instead.
        blends[HEAD] = blends[RESCALED]

    for name in predictors.keys() - {Z}:
        if predictors[name] is z_predictors:  # without RNA, a model's only depth is the top level
            blends[name] = blends[Z]
        else:
            blends[name] = blend(predictors[name] + z_predictors + head_predictors)
    return dict(sorted(blends.items()))


def fit_rescalings(head: Predictor, values: Array, sample: Sample) -> list[Predictor]:
    """Gives the head's prediction of a target, and regressions of the target on that alone.

    Their blend is the best curve through the head's predictions. They are fitted to the test cells,
    leaving out each in turn, because the head may predict no other cells.
    """
    test = sample.test
    test_sample = replace(sample, holdouts=[Holdout(test, test)])
    target_column = values[:, None]

    # A head that runs backwards is not offered as it is. A blend could then subtract it from its
    # own rescaled copies, and the difference from those leave-one-out fits would give away each
    # cell's measured value.
    predictors = []
    if is_rising(head.predictions[test], values[test]):
        predictors.append(head)

    for test_features in build_curve_features(head.predictions[test], values[test]):
        features = np.zeros((len(values), test_features.shape[1]), np.float32)
        features[test] = test_features
        reader = fit_ridge_model(features, target_column, test_sample)
        predictors += reader.make_predictors(target_column, test_sample)
    return predictors


def score_targets(
    targets: Sequence[FittedTarget],
    subset: Subset,
    layer_skills: Sequence[dict[str, CellAndPairSkills]],
    layout: Layout,
) -> list[dict[str, Skills]]:
    """Gives each target's skills at all levels in one subset, under the keys CELLS and PAIRS.

    `layer_skills` has each target's skills at the depths before z, which were scored earlier.
    """
    scorers = [TargetScorer.from_values(target.values, target.sample, subset) for target in targets]

    scorer_by_blend = {}
    for target, scorer in zip(targets, scorers, strict=True):
        for blend in target.select_blends(subset).values():
            scorer_by_blend[blend] = scorer
    skills_by_blend = score_blends(scorer_by_blend)

    by_target = []
    for target, scorer, at_layers in zip(targets, scorers, layer_skills, strict=True):
        blends = target.select_blends(subset)
        by_level = {name: skills_by_blend[blend] for name, blend in blends.items()}
        by_target.append(target.complete_skills(scorer, by_level | at_layers, layout))
    return by_target


def score_blends(scorers: Mapping[Blend, TargetScorer]) -> dict[Blend, CellAndPairSkills]:
    """Scores many blends, each by its target's scorer, with the influence of the training cells."""
    cell_scores = {}
    pair_scores = {}
    for blend, scorer in scorers.items():
        if scorer.variation.varies:
            cell_scores[blend] = scorer.variation.score_blend(blend)
        if scorer.is_pair_counted.any():
            pair_scores[blend] = score_blend_on_pairs(
                blend, scorer.measured_gaps, scorer.sample, scorer.is_pair_counted
            )

    on_cells = add_training_influence(cell_scores)
    on_pairs = add_training_influence(pair_scores)
    return {blend: CellAndPairSkills(on_cells.get(blend), on_pairs.get(blend)) for blend in scorers}
