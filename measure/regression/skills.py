"""The skill of each level on some cells or pairs, and how sure any difference between two levels is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ...probes.arrays import Array
from ...probes.blends import Blend, compute_training_influences
from ...probes.metrics import skill_from_squares, unit_weights
from ...probes.pairs import effective_cells
from ...probes.sample import NO_PAIRS, Sample, batch_sizes, centre_within
from ..figures import BUCKETS, Figure, spread_over_buckets


@dataclass(frozen=True)
class Skill:
    """A figure, with what each pair adds to its error, and what each cell adds through its pairs and by training."""

    value: float
    by_pair: Array
    by_cell: Array


def score_pair_errors(
    squared_errors: Array, measured: Array, sample: Sample, is_counted: Array
) -> Skill:
    """1 - Σ(dp - dm)² / Σdm² over the pairs that are counted."""
    value, by_pair = _explained(
        np.where(is_counted, squared_errors, 0), np.where(is_counted, measured**2, 0)
    )
    return Skill(value, by_pair, sample.to_cells(by_pair))


class SkillWithGradient(NamedTuple):
    """A blend's skill as if its predictions were given, and how that changes with them."""

    skill: Skill
    gradient: Array


def add_training_influence(found: Mapping[Blend, SkillWithGradient]) -> dict[Blend, Skill]:
    trained = compute_training_influences(
        {blend: gradient for blend, (_, gradient) in found.items()}
    )
    return {
        blend: replace(skill, by_cell=skill.by_cell + trained[blend])
        for blend, (skill, _) in found.items()
    }


def score_blend_on_pairs(
    blend: Blend, measured: Array, sample: Sample, is_counted: Array
) -> SkillWithGradient:
    errors = np.where(is_counted, measured - blend.gaps, 0)
    gradient = sample.to_cells(
        2 * errors / (np.square(measured[is_counted]).sum() or np.nan), second_sign=-1
    )
    return SkillWithGradient(score_pair_errors(errors**2, measured, sample, is_counted), gradient)


@dataclass(frozen=True)
class Variation:
    """How a target varies within batches, among the test cells that count. A skill is the share of it explained: R²."""

    size: int  # of the sample
    is_counted: Array  # for each test cell
    cells: Array
    batches: Array
    squares: Array
    varies: bool

    @classmethod
    def from_values(cls, values: Array, sample: Sample, is_counted: Array) -> Self:
        cells = sample.test[is_counted[sample.test]]
        batches = sample.batches[cells]
        squares = np.square(centre_within(values[cells], batches))
        varies = squares.sum() > 1e-12 * np.square(values[cells]).sum()
        return cls(len(values), is_counted[sample.test], cells, batches, squares, bool(varies))

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.cells) - int(np.count_nonzero(np.bincount(self.batches)))

    def within(self, errors: Array) -> Array:
        """From the test cells' errors to those of the cells that count, less their batch's mean."""
        return centre_within(errors[self.is_counted], self.batches)

    def score_errors(self, errors: Array) -> Skill:
        return self._skill(np.square(self.within(errors)))

    def score_noise(self, variances: Array) -> Skill:
        return self._skill(variances[self.cells] * (1 - 1 / batch_sizes(self.batches)))

    def score_blend(self, blend: Blend) -> SkillWithGradient:
        errors, gradient = self.within(blend.errors_in_batch), np.zeros(self.size)
        gradient[self.cells] = 2 * errors / self.squares.sum()
        return SkillWithGradient(self._skill(errors**2), gradient)

    def _skill(self, squared_errors: Array) -> Skill:
        value, of_counted = _explained(squared_errors, self.squares)
        return Skill(value, np.empty(0), np.bincount(self.cells, of_counted, self.size))


def _explained(squared_errors: Array, squares: Array) -> tuple[float, Array]:
    """The skill, and what each term adds to its error."""
    (value,) = skill_from_squares(squared_errors, squares, unit_weights(len(squares)))
    return float(value), ((1 - value) * squares - squared_errors) / (squares.sum() or np.nan)


def average_over_pairs(values: Array, sample: Sample, is_counted: Array) -> Skill:
    value = values[is_counted].mean()
    by_pair = np.where(is_counted, values - value, 0) / is_counted.sum()
    return Skill(float(value), by_pair, sample.to_cells(by_pair))


@dataclass(frozen=True)
class Skills:
    """Named figures on the same cells or pairs, with the sums of products from which any difference gets its error."""

    names: list[str]
    values: Array
    cell_influences: Array
    pair_influences: Array
    pairs: int
    cells: float  # effective
    by_bucket: Array | None = (
        None  # (names, buckets): what each bucket of cells adds to each figure's error
    )
    by_donor: Array | None = (
        None  # (names, donors): by how much each figure would move without each donor
    )
    variance: float = 0  # of the target, within batches
    of_variance: Array | None = None  # what each bucket adds to its error, as a share of it

    @classmethod
    def from_skills(cls, figures: Mapping[str, Skill], pairs: Array) -> "Skills":
        by_cell, by_pair = (
            np.array([getattr(one, by) for one in figures.values()])
            for by in ("by_cell", "by_pair")
        )
        values = np.array([one.value for one in figures.values()])
        return cls(
            list(figures),
            values,
            by_cell @ by_cell.T,
            by_pair @ by_pair.T,
            len(pairs),
            effective_cells(pairs),
        )

    @classmethod
    def over_cells(
        cls, figures: Mapping[str, Skill], variation: Variation, buckets: Array, donors: Array
    ) -> "Skills":
        """`buckets` and `donors` are for each cell of the sample."""
        by_cell = [figure.by_cell for figure in figures.values()]
        weights = (
            np.bincount(donors[variation.cells], variation.squares, donors.max() + 1)
            / variation.squares.sum()
        )
        by_donor = np.array([np.bincount(donors, influence, len(weights)) for influence in by_cell])
        of_variance = (variation.squares - variation.squares.mean()) / variation.squares.sum()
        return replace(
            cls.from_skills(figures, NO_PAIRS),
            cells=variation.degrees_of_freedom + 1,
            by_bucket=np.array([np.bincount(buckets, influence, BUCKETS) for influence in by_cell]),
            by_donor=by_donor / np.maximum(1 - weights, 1e-3),
            variance=float(variation.squares.mean()),
            of_variance=np.bincount(buckets[variation.cells], of_variance, BUCKETS),
        )

    @classmethod
    def pooled(cls, parts: Sequence["Skills"], weights: Array, doubts: Array) -> "Skills":
        """The weighted mean over targets, of the figures that all have. Its errors come from the buckets.

        The `weights` go with the targets' variances, and `doubts` are the shares by which they may be wrong besides.
        """
        if len(parts) == 1:
            return parts[0]
        names = [name for name in parts[0].names if all(name in part.names for part in parts)]

        def of_parts(what: str) -> Array:
            return np.array(
                [getattr(part, what)[list(map(part.names.index, names))] for part in parts]
            )

        values, by_bucket, by_donor = (
            np.average(of_parts(what), 0, weights) for what in ("values", "by_bucket", "by_donor")
        )
        # The weights are of these cells too, which matters where the targets are read unequally well.
        by_weight = (of_parts("values") - values).T * weights / weights.sum()
        by_bucket += by_weight @ np.array([part.of_variance for part in parts])
        by_bucket += [spread_over_buckets(of_figure) for of_figure in by_weight * doubts]
        return cls(
            names=names,
            values=values,
            cell_influences=by_bucket @ by_bucket.T,
            pair_influences=np.zeros((len(names), len(names))),
            pairs=0,
            cells=min(max(part.cells for part in parts), BUCKETS),
            by_bucket=by_bucket,
            by_donor=by_donor,
        )

    def contrast(self, name: str, one: str | None, other: str | None = None) -> Figure:
        """Makes a row of `one` level less `other`. Above all levels is 1, and below all is 0."""
        value, error = self.difference(one, other)
        if one is None:
            value += 1
        return Figure(
            name=name,
            value=value,
            standard_error=error,
            degrees_of_freedom=self.cells - 1,
            count=self.pairs,
        )

    def without_each_donor(self, one: str | None, other: str | None) -> Array:
        """By how much `one` minus `other` would move."""
        assert self.by_donor is not None
        return self._contrast(one, other) @ self.by_donor

    def _contrast(self, one: str | None, other: str | None) -> Array:
        return np.array([(name == one) - (name == other) for name in self.names], float)

    def difference(self, one: str | None, other: str | None = None) -> tuple[float, float]:
        """`one` minus `other`, and its standard error. None stands for nothing."""
        contrast = self._contrast(one, other)
        used = np.ix_(contrast != 0, contrast != 0)
        signs = contrast[contrast != 0]
        of_cells, of_pairs = (
            signs @ sums[used] @ signs for sums in (self.cell_influences, self.pair_influences)
        )
        # Each pair is in the sums of both its cells, so it is taken off once.
        variance = max(of_cells - of_pairs, of_pairs, 0) * self.cells / max(self.cells - 1, 1)
        return float(signs @ self.values[contrast != 0]), float(np.sqrt(variance))
