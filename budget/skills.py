"""The skill of each level on some pairs, and how sure any difference between two levels is."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from ..probes.arrays import Array
from ..probes.blends import Blend
from ..probes.metrics import once, skill_of
from ..probes.pairs import effective_cells
from ..probes.sample import Sample

NARROWEST = 0.01  # half-width; readers that are chosen a little differently move a share by as much


@dataclass(frozen=True)
class Skill:
    """A figure, with what each pair adds to its error, and what each cell adds through its pairs and by training."""

    value: float
    by_pair: Array
    by_cell: Array

    def __add__(self, other: "Skill") -> "Skill":
        return Skill(self.value + other.value, self.by_pair + other.by_pair, self.by_cell + other.by_cell)

    def weighted(self, weight: float, is_among: Array) -> "Skill":
        """Times a weight, and on a longer list of pairs of which `is_among` marks its own."""
        by_pair = np.zeros(len(is_among))
        by_pair[is_among] = weight * self.by_pair
        return Skill(weight * self.value, by_pair, weight * self.by_cell)


def skill_of_errors(squared_errors: Array, measured: Array, sample: Sample, is_counted: Array) -> Skill:
    """1 - Σ(dp - dm)² / Σdm² over the pairs that are counted."""
    errors, squares = np.where(is_counted, squared_errors, 0), np.where(is_counted, measured**2, 0)
    (value,) = skill_of(errors, squares, once(len(squares)))
    by_pair = ((1 - value) * squares - errors) / (squares.sum() or np.nan)
    return Skill(float(value), by_pair, sample.to_cells(by_pair))


def skill_of_blend(blend: Blend, measured: Array, sample: Sample, is_counted: Array) -> Skill:
    errors = np.where(is_counted, measured - blend.gaps, 0)
    as_fitted = skill_of_errors(errors**2, measured, sample, is_counted)
    gradient = sample.to_cells(2 * errors / (np.square(measured[is_counted]).sum() or np.nan), second_sign=-1)
    return Skill(as_fitted.value, as_fitted.by_pair, as_fitted.by_cell + blend.influence(gradient))


def mean_of(values: Array, sample: Sample, is_counted: Array) -> Skill:
    value = values[is_counted].mean()
    by_pair = np.where(is_counted, values - value, 0) / is_counted.sum()
    return Skill(float(value), by_pair, sample.to_cells(by_pair))


@dataclass(frozen=True)
class Skills:
    """Named figures on one list of pairs, with the sums of products from which any difference gets its error."""

    names: list[str]
    values: Array
    of_cells: Array
    of_pairs: Array
    pairs: int
    cells: float  # effective

    @classmethod
    def of(cls, figures: Mapping[str, Skill], pairs: Array) -> "Skills":
        by_cell, by_pair = (np.array([getattr(one, by) for one in figures.values()]) for by in ("by_cell", "by_pair"))
        values = np.array([one.value for one in figures.values()])
        return cls(list(figures), values, by_cell @ by_cell.T, by_pair @ by_pair.T, len(pairs), effective_cells(pairs))

    def within(self, prefix: str) -> "Skills":
        """Those whose names begin so, under the rest of their names."""
        places = [place for place, name in enumerate(self.names) if name.startswith(prefix)]
        names, both = [self.names[place].removeprefix(prefix) for place in places], np.ix_(places, places)
        return Skills(names, self.values[places], self.of_cells[both], self.of_pairs[both], self.pairs, self.cells)

    def difference(self, one: str | None, other: str | None = None) -> tuple[float, float]:
        """`one` minus `other`, and its standard error. None stands for nothing."""
        contrast = np.array([(name == one) - (name == other) for name in self.names], float)
        used = np.ix_(contrast != 0, contrast != 0)
        signs = contrast[contrast != 0]
        of_cells, of_pairs = (signs @ sums[used] @ signs for sums in (self.of_cells, self.of_pairs))
        # Each pair is in the sums of both its cells, so it is taken off once.
        variance = max(of_cells - of_pairs, of_pairs, 0) * self.cells / max(self.cells - 1, 1)
        return float(signs @ self.values[contrast != 0]), float(np.sqrt(variance))


def critical(freedom: float, family: int = 1) -> float:
    """Standard errors that cover all of a family 95 times in 100, by Student's t and Šidák's bound."""
    return float(stdtrit(max(freedom, 1), (1 + 0.95 ** (1 / family)) / 2))


def half_width(error: float, freedom: float, family: int = 1) -> float:
    return max(critical(freedom, family) * error, NARROWEST)


def discovery_criticals(excesses: Array, errors: Array, freedoms: Array) -> Array:
    """For each of many tests, the standard errors that its excess must pass, by Benjamini and Hochberg's rule.

    Intervals of that width are two-sided at 5% of the discoveries, so each side has half of the rate.
    """
    chances = np.sort(stdtr(freedoms, -excesses / np.maximum(errors, 1e-12)))
    allowed = 0.025 * np.arange(1, len(chances) + 1) / max(len(chances), 1)
    passing = np.flatnonzero(chances <= allowed)
    return -stdtrit(freedoms, allowed[passing[-1] if len(passing) else 0]) if len(chances) else chances


def jackknife_error(left_out: Array) -> float:
    """From a figure's values with each of some batches left out."""
    return float(np.sqrt((len(left_out) - 1) * np.var(left_out)))
