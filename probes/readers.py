"""Ridge regression within batches, whose prediction for a pair comes from a fit that saw neither of its cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .arrays import Array, blocks
from .sample import Holdout, Sample, batch_sizes, centred

PENALTIES = 10.0 ** np.arange(1, -6.5, -0.5)  # as shares of the largest eigenvalue
# With more features than cells, small penalties fit each cell all but exactly, and the closed forms divide by zero.
HIGHEST_LEVERAGE = 0.99
CELLS_AT_ONCE = 512


@dataclass(frozen=True)
class Predictor:
    """One target's out-of-sample predictions, and how the cells that trained them move a figure, if any did."""

    cells: Array
    gaps: Array
    influence: Callable[[Array], Array] | None = None


@dataclass(frozen=True)
class _Fit:
    """`axes` take features to the training cells' orthonormal components, which each target shrinks in its way."""

    holdout: Holdout
    axes: Array
    shrinkage: Array  # (components, targets)
    errors: Array  # (training cells, targets), each with that cell left out


@dataclass(frozen=True)
class Reader:
    """Out-of-sample predictions of `cells` (cells, targets), up to a constant a batch, and `gaps` (pairs, targets)."""

    features: Array
    sample: Sample
    fits: list[_Fit]
    cells: Array
    gaps: Array

    def of(self, target: int) -> Predictor:
        return Predictor(self.cells[:, target], self.gaps[:, target], partial(self.influence, target=target))

    def influence(self, gradient: Array, target: int) -> Array:
        """What each training cell adds to a figure that changes by `gradient` with the cells' predictions."""
        found = np.zeros(len(gradient))
        for fit in self.fits:
            of_tested = np.zeros(len(gradient), np.float32)
            of_tested[fit.holdout.test] = gradient[fit.holdout.test]
            weights = fit.axes @ (fit.shrinkage[:, target] * ((of_tested @ self.features) @ fit.axes))
            pull = (self.features @ weights.astype(np.float32))[fit.holdout.train]
            found[fit.holdout.train] += centred(pull, self.sample.batches[fit.holdout.train]) * fit.errors[:, target]
        return found


def fit_reader(features: Array, targets: Array, sample: Sample) -> Reader:
    """`features` and `targets` have a row for each cell of the sample."""
    cells, gaps, fits = np.zeros(targets.shape), np.zeros((len(sample.pairs), targets.shape[1])), []
    for holdout in sample.holdouts:
        batches = sample.batches[holdout.train]
        sizes, known = batch_sizes(batches)[:, None], centred(targets[holdout.train], batches)
        components, axes, spectrum = _components(centred(features[holdout.train], batches))
        projected = components.T @ known
        shrinkage, leverages = _choose_penalties(components, spectrum, 1 / sizes, known, projected)
        residuals = known - components @ (shrinkage * projected)
        errors = residuals / (1 - leverages)
        fits.append(_Fit(holdout, axes.astype(np.float32), shrinkage, errors.astype(np.float32)))
        if holdout.leaves_pairs_out:
            # The last term undoes the shift of the batch's mean without the cell, which no gap has.
            cells[holdout.test] = known - errors + known / (sizes - 1)
            first, second = np.searchsorted(holdout.train, sample.pairs).T
            shared = np.vstack(
                [np.empty((0, targets.shape[1]))]
                + [
                    (components[first[at]] * components[second[at]]) @ shrinkage
                    for at in blocks(np.arange(len(first)), 512)
                ]
            )
            of_first, of_second = errors_without_pairs(residuals, leverages, shared + 1 / sizes[first], first, second)
            gaps = sample.gaps(targets) - (of_first - of_second)
        else:
            cells[holdout.test] = features[holdout.test] @ (axes @ (shrinkage * projected))
            gaps = sample.gaps(cells)
    return Reader(features, sample, fits, cells, gaps)


def errors_without_pairs(
    residuals: Array, leverages: Array, shared: Array, first: Array, second: Array
) -> tuple[Array, Array]:
    """Both cells' errors in the fit without the two: (I - H)⁻¹ e, where H is the pair's block of the hat matrix."""
    free_first, free_second = 1 - leverages[first], 1 - leverages[second]
    determinant = free_first * free_second - shared**2
    return (
        (free_second * residuals[first] + shared * residuals[second]) / determinant,
        (free_first * residuals[second] + shared * residuals[first]) / determinant,
    )


def _components(design: Array) -> tuple[Array, Array, Array]:
    """Orthonormal components (cells, components), the axes that give them, and their share of the largest variance."""
    spectrum, vectors = np.linalg.eigh(design.T @ design)
    kept = spectrum > max(1e-9 * spectrum[-1], 1e-10)
    axes = vectors[:, kept] / np.sqrt(spectrum[kept])
    return design @ axes, axes, spectrum[kept] / spectrum[-1]


def _choose_penalties(
    components: Array, spectrum: Array, of_batch: Array, known: Array, projected: Array
) -> tuple[Array, Array]:
    """For each target, the shrinkage with the least leave-one-out error, and the cells' leverages under it."""
    shrinkages = spectrum[:, None] / (spectrum[:, None] + PENALTIES)
    leverages = np.square(components) @ shrinkages + of_batch
    allowed = np.flatnonzero(leverages.max(0) < HIGHEST_LEVERAGE)
    weights = (1 / np.square(1 - leverages[:, allowed])).astype(np.float32)
    errors = np.zeros((len(allowed), known.shape[1]))
    slopes = (shrinkages[:, allowed, None] * projected[:, None]).reshape(len(spectrum), errors.size).astype(np.float32)
    for start in range(0, len(known), CELLS_AT_ONCE):
        cells = slice(start, start + CELLS_AT_ONCE)
        misses = (components[cells].astype(np.float32) @ slopes).reshape(-1, *errors.shape)
        misses -= known[cells, None].astype(np.float32)
        errors += np.einsum("cpt,cp->pt", np.square(misses, out=misses), weights[cells])
    best = allowed[errors.argmin(0)]
    return shrinkages[:, best], leverages[:, best]
