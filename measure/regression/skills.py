"""Skills: how well a target is predicted, and the standard error of a difference in that.

A *target* is a number for each cell, such as an antibody. It is predicted at each *level* of a
model (the RNA, a layer, the final embedding, the prediction head), mostly by a *blend*: a weighted
sum of ridge regressions. The *skill* of a level is scored in two ways:

    over cells:  1 - Σ (residual - its batch's mean)² / Σ (value - its batch's mean)²
    over pairs:  1 - Σ (predicted gap - measured gap)² / Σ (measured gap)²

The first is R² within batches. A *batch* is here a set of cells that are compared with each other,
usually those of one donor. A residual is the measured value less the predicted one. The pairs are
*look-alikes*: cells of two groups that are neighbours in the embedding, such as an NK cell and a T
cell that lie side by side. Their *gap* in a target such as CD56 is the first's less the second's.

A `Sample` holds the cells that the regressions use, with their batches and pairs. Only its *test
cells* are scored, each by a fit that left it out. By default every cell is left out in turn, so it
is both a test cell and a training cell for the others. Of the test cells and pairs, only some may
be *counted* in a score, such as those of all labels but one.

Standard errors come from the delta method. A cell's *influence* is its first-order effect on a
skill, and the variance of the skill is the sum of the squared influences. All levels are scored on
the same cells, so subtracting their influences gives the paired error of their difference. A
`Skill` is one level's, with its influences, and `Skills` joins several levels to compare them.

Influences are also summed in 200 *buckets*, into which cells are dealt by their ids. A cell is in
the same bucket for every model, so those sums alone give the paired error between two models.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...probes.arrays import Array
from ...probes.blends import Blend, compute_training_influences
from ...probes.metrics import compute_skill_from_errors, make_unit_weights
from ...probes.pairs import count_effective_cells
from ...probes.sample import NO_PAIRS, Sample, centre_within, count_batch_sizes
from ..figures import BUCKETS, Figure, spread_over_buckets

# A target counts as constant unless Σ deviation² exceeds this share of Σ value², because rounding
# errors can leave a constant with tiny deviations from its mean.
ROUNDING_SHARE = 1e-12
# Keeps the jackknife finite where one donor has all of a target's variation.
LEAST_REMAINING_WEIGHT = 1e-3


@dataclass(frozen=True)
class Skill:
    """Holds one estimate, usually a level's skill, with the influences behind its error."""

    value: float
    by_pair: Array  # each pair's influence; empty for a skill over cells
    # Each cell's influence: as a test cell or through its pairs, and by training the predictions.
    by_cell: Array


class SkillWithGradient(NamedTuple):
    """Holds a blend's skill, with influences that still treat its predictions as fixed."""

    skill: Skill
    gradient: Array  # the derivative of the skill by each cell's prediction


@dataclass(frozen=True)
class Variation:
    """Holds how a target varies within batches in the counted cells, and scores predictions."""

    sample_size: int
    is_test_cell_counted: Array  # (test cells,)
    positions: Array  # of the counted test cells in the sample
    batches: Array  # for each counted cell
    squared_deviations: Array  # of each counted cell, from the mean of its batch
    varies: bool  # if not, R² is undefined

    @classmethod
    def from_values(cls, values: Array, sample: Sample, is_cell_counted: Array) -> Self:
        """Measures the variation. Both arrays cover all the sample's cells, tested or not."""
        is_test_cell_counted = is_cell_counted[sample.test]
        positions = sample.test[is_test_cell_counted]
        batches = sample.batches[positions]

        squared_deviations = np.square(centre_within(values[positions], batches))
        rounding_error = ROUNDING_SHARE * np.square(values[positions]).sum()
        return cls(
            sample_size=len(values),
            is_test_cell_counted=is_test_cell_counted,
            positions=positions,
            batches=batches,
            squared_deviations=squared_deviations,
            varies=bool(squared_deviations.sum() > rounding_error),
        )

    @property
    def degrees_of_freedom(self) -> int:
        """Gives the number of counted cells, less one for the mean of each batch."""
        batch_count = int(np.count_nonzero(np.bincount(self.batches)))
        return len(self.positions) - batch_count

    def centre_residuals(self, residuals: Array) -> Array:
        """Selects the counted cells from the test cells' residuals, and centres each batch."""
        return centre_within(residuals[self.is_test_cell_counted], self.batches)

    def score_residuals(self, residuals: Array) -> Skill:
        """Gives the R² of fixed predictions, from their residuals in the test cells."""
        return self._score(np.square(self.centre_residuals(residuals)))

    def score_noise(self, noise_variances: Array) -> Skill:
        """Gives the R² of a predictor that errs only by the noise in each cell's measurement."""
        # Centring a batch of n cells takes 1/n of the noise with it.
        remaining_share = 1 - 1 / count_batch_sizes(self.batches)
        return self._score(noise_variances[self.positions] * remaining_share)

    def score_blend(self, blend: Blend) -> SkillWithGradient:
        """Gives a blend's R², and the gradient that `add_training_influence` needs."""
        # These are leave-one-out residuals, less the error of the whole batch's mean. They are
        # centred again, as the target is, because the counted cells may be only part of a batch.
        residuals = self.centre_residuals(blend.errors_in_batch)
        gradient = np.zeros(self.sample_size)
        gradient[self.positions] = 2 * residuals / self.squared_deviations.sum()
        return SkillWithGradient(self._score(residuals**2), gradient)

    def _score(self, squared_errors: Array) -> Skill:
        r_squared, influences = _compute_r_squared(squared_errors, self.squared_deviations)
        by_cell = np.bincount(self.positions, weights=influences, minlength=self.sample_size)
        return Skill(r_squared, by_pair=np.empty(0), by_cell=by_cell)


def score_pair_errors(
    squared_errors: Array, measured_gaps: Array, sample: Sample, is_pair_counted: Array
) -> Skill:
    """Gives 1 - Σ squared error / Σ (measured gap)² over the pairs that count.

    All three arrays have a value for each of the sample's pairs.
    """
    counted_errors = np.where(is_pair_counted, squared_errors, 0)
    counted_squared_gaps = np.where(is_pair_counted, measured_gaps**2, 0)
    value, by_pair = _compute_r_squared(counted_errors, counted_squared_gaps)
    return Skill(value, by_pair, by_cell=sample.sum_by_cell(by_pair))


def score_blend_on_pairs(
    blend: Blend, measured_gaps: Array, sample: Sample, is_pair_counted: Array
) -> SkillWithGradient:
    """Gives a blend's skill over the pairs that count, and its gradient."""
    # `blend.gaps` has each pair's gap as predicted by a fit that left out both of its cells.
    residuals = np.where(is_pair_counted, measured_gaps - blend.gaps, 0)
    skill = score_pair_errors(residuals**2, measured_gaps, sample, is_pair_counted)

    # A gap is the first cell's value less the second's, so the two move it in opposite ways.
    total = np.square(measured_gaps[is_pair_counted]).sum() or np.nan  # undefined if all gaps are 0
    gradient = sample.sum_by_cell(2 * residuals / total, second_sign=-1)
    return SkillWithGradient(skill, gradient)


def average_over_pairs(values: Array, sample: Sample, is_pair_counted: Array) -> Skill:
    """Gives the mean of a value over the pairs that count, with its influences."""
    mean = values[is_pair_counted].mean()
    by_pair = np.where(is_pair_counted, values - mean, 0) / is_pair_counted.sum()
    return Skill(float(mean), by_pair, by_cell=sample.sum_by_cell(by_pair))


def add_training_influence(scored: Mapping[Blend, SkillWithGradient]) -> dict[Blend, Skill]:
    """Adds to each blend's skill the influence that cells have as training cells.

    A cell helps to fit both the ridge regressions and their weights in the blend. Many blends are
    taken at once, because they share each pass over a regression's features.
    """
    gradients = {blend: score.gradient for blend, score in scored.items()}
    training_influences = compute_training_influences(gradients)

    skills = {}
    for blend, (skill, _) in scored.items():
        skills[blend] = replace(skill, by_cell=skill.by_cell + training_influences[blend])
    return skills


def _compute_r_squared(squared_errors: Array, squared_deviations: Array) -> tuple[float, Array]:
    """Gives 1 - Σ squared error / Σ squared deviation, and each term's influence on it."""
    # The metric takes bootstrap weights. A single column of ones gives the R² without resampling.
    weights = make_unit_weights(len(squared_deviations))
    (r_squared,) = compute_skill_from_errors(squared_errors, squared_deviations, weights)

    # The first-order effect of each term on the ratio of the two sums.
    total = squared_deviations.sum() or np.nan  # without variation, NaN and no division by 0
    influences = ((1 - r_squared) * squared_deviations - squared_errors) / total
    return float(r_squared), influences


@dataclass(frozen=True)
class Skills:
    """Holds the skills of several levels on the same cells or pairs, and compares any two.

    The influences themselves are not kept. Their sums of products are enough to give the standard
    error of any difference.
    """

    names: list[str]  # of the levels
    values: Array
    cell_products: Array  # (levels, levels): Σ over cells of the product of two influences
    pair_products: Array  # (levels, levels): the same over pairs
    pair_count: int  # 0 for skills over cells
    # The degrees of freedom of the standard errors, plus 1. Over pairs, it is Kish's effective
    # number of cells in the group that has fewer. Over cells, it is their number less one for each
    # batch, plus 1. For several targets together, see `from_targets`.
    effective_size: float

    # The rest are only for skills over cells.
    by_bucket: Array | None = None  # (levels, buckets): each bucket's influence
    donor_shifts: Array | None = None  # (levels, donors): the skill less that without the donor
    # These two describe a single target, so they are unset in an average of several.
    variance: float = 0  # of the target, within batches
    variance_influences: Array | None = None  # (buckets,): each one's influence on log(variance)

    @classmethod
    def from_skills(cls, by_level: Mapping[str, Skill], pairs: Array) -> "Skills":
        """Joins the skills that were scored on these `pairs`, which are (pairs, 2) cells."""
        by_cell = np.array([skill.by_cell for skill in by_level.values()])
        by_pair = np.array([skill.by_pair for skill in by_level.values()])
        return cls(
            names=list(by_level),
            values=np.array([skill.value for skill in by_level.values()]),
            cell_products=by_cell @ by_cell.T,
            pair_products=by_pair @ by_pair.T,
            pair_count=len(pairs),
            effective_size=count_effective_cells(pairs),
        )

    @classmethod
    def from_cell_skills(
        cls, by_level: Mapping[str, Skill], variation: Variation, buckets: Array, donors: Array
    ) -> "Skills":
        """Joins skills that were scored over cells, and sums their influences by bucket and donor.

        `buckets` and `donors` have a code for each cell of the sample.
        """
        squared_deviations = variation.squared_deviations
        total = squared_deviations.sum()
        donor_count = donors.max() + 1

        by_bucket = []
        by_donor = []
        for skill in by_level.values():
            by_bucket.append(np.bincount(buckets, weights=skill.by_cell, minlength=BUCKETS))
            by_donor.append(np.bincount(donors, weights=skill.by_cell, minlength=donor_count))

        # Leaving a donor out also takes its part out of the denominator of R², so the skill moves
        # by the donor's influence divided by the share of the variation that remains.
        donor_totals = np.bincount(
            donors[variation.positions], weights=squared_deviations, minlength=donor_count
        )
        remaining_weights = np.maximum(1 - donor_totals / total, LEAST_REMAINING_WEIGHT)

        variance = squared_deviations.mean()
        variance_influences = np.bincount(
            buckets[variation.positions],
            weights=(squared_deviations - variance) / total,
            minlength=BUCKETS,
        )
        return replace(
            cls.from_skills(by_level, NO_PAIRS),
            effective_size=variation.degrees_of_freedom + 1,
            by_bucket=np.array(by_bucket),
            donor_shifts=np.array(by_donor) / remaining_weights,
            variance=float(variance),
            variance_influences=variance_influences,
        )

    @classmethod
    def from_targets(
        cls, by_target: Sequence["Skills"], weights: Array, weight_errors: Array
    ) -> "Skills":
        """Averages several targets' skills over cells, at the levels that all of them have.

        A single target is returned as it is. For several, the mean is m = Σ w·skill / Σ w, and its
        standard error comes from the buckets. The `weights` w are proportional to the targets'
        variances, and are uncertain too. Each moves m by its relative error times

            slope = ∂m / ∂log(w) = (skill - m) · w / Σ w

        One such error is that of the estimated variance. `weight_errors` is a further relative
        standard error, for a gene programme that might not be found at all in other cells. By a
        rule of thumb, it is 1 less the programme's split-half correlation. Other targets have 0.
        """
        if len(by_target) == 1:
            return by_target[0]
        shared_names = set.intersection(*[set(skills.names) for skills in by_target])
        names = [name for name in by_target[0].names if name in shared_names]

        target_values = []
        target_buckets = []
        target_shifts = []
        for skills in by_target:
            assert skills.by_bucket is not None and skills.donor_shifts is not None
            positions = [skills.names.index(name) for name in names]
            target_values.append(skills.values[positions])
            target_buckets.append(skills.by_bucket[positions])
            target_shifts.append(skills.donor_shifts[positions])
        values = np.average(target_values, axis=0, weights=weights)
        by_bucket = np.average(target_buckets, axis=0, weights=weights)
        donor_shifts = np.average(target_shifts, axis=0, weights=weights)

        # The weights were estimated from these cells too, which matters where the targets are
        # predicted unequally well. The slopes are (levels, targets).
        weight_slopes = (np.array(target_values) - values).T * weights / weights.sum()
        by_bucket += weight_slopes @ np.array([skills.variance_influences for skills in by_target])

        # The further errors belong to no cell, so target t's is put in bucket t, modulo 200. If
        # they are independent of each other and of the cells, as is assumed, that adds
        # Σ (slope · weight error)² to the variance on average, and they are paired between models.
        by_bucket += [spread_over_buckets(shifts) for shifts in weight_slopes * weight_errors]

        # Targets may be measured in different cells, and the mean rests on at least as many as any
        # one target does. But an error from the buckets has no more terms than there are buckets.
        largest_size = max(skills.effective_size for skills in by_target)
        return cls(
            names=names,
            values=values,
            cell_products=by_bucket @ by_bucket.T,
            pair_products=np.zeros((len(names), len(names))),
            pair_count=0,
            effective_size=min(largest_size, BUCKETS),
            by_bucket=by_bucket,
            donor_shifts=donor_shifts,
        )

    def compute_difference(
        self, upper: str | None, lower: str | None = None
    ) -> tuple[float, float]:
        """Gives the skill of level `upper` less that of `lower`, and its standard error.

        None counts as 0 on either side, so with only `upper` this is that level's own skill. A name
        that is not among `names` also counts as 0, and raises no error. Pairs that share a cell are
        not independent, so their variance is the dyadic cluster-robust one.
        """
        contrast = self._make_contrast(upper, lower)
        is_used = contrast != 0
        signs = contrast[is_used]
        used_block = np.ix_(is_used, is_used)
        cell_variance = signs @ self.cell_products[used_block] @ signs
        pair_variance = signs @ self.pair_products[used_block] @ signs

        # Each pair is in the sums of both its cells, so it is taken off once. The result is never
        # less than if the pairs were independent.
        variance = max(cell_variance - pair_variance, pair_variance, 0)
        unbiased_variance = variance * self.effective_size / max(self.effective_size - 1, 1)
        return float(signs @ self.values[is_used]), float(np.sqrt(unbiased_variance))

    def tabulate_difference(self, name: str, upper: str | None, lower: str | None = None) -> Figure:
        """Gives one skill less another as a `Figure`, which is a row of numbers and not a plot.

        Unlike in `compute_difference`, None as `upper` stands for a perfect skill of 1. As `lower`
        it is still 0. The row's `count` is the number of pairs, and so is 0 for skills over cells.
        """
        value, standard_error = self.compute_difference(upper, lower)
        if upper is None:
            value += 1
        return Figure(
            name=name,
            value=value,
            standard_error=standard_error,
            degrees_of_freedom=self.effective_size - 1,
            count=self.pair_count,
        )

    def compute_jackknife_shifts(self, upper: str | None, lower: str | None) -> Array:
        """Gives by how much `upper` less `lower` would fall if each donor were left out."""
        assert self.donor_shifts is not None
        return self._make_contrast(upper, lower) @ self.donor_shifts

    def _make_contrast(self, upper: str | None, lower: str | None) -> Array:
        """Gives a coefficient for each level: 1 for `upper`, -1 for `lower`, and else 0."""
        is_upper = np.array([name == upper for name in self.names], float)
        is_lower = np.array([name == lower for name in self.names], float)
        return is_upper - is_lower
