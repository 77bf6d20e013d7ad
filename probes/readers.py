"""Ridge regression within batches, whose prediction for a pair comes from a fit that saw neither of its cells."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, blocks, subsample
from .sample import Holdout, Sample, batch_sizes, centre_within

PENALTIES = 10.0 ** np.arange(1, -6.5, -0.5)  # as shares of the largest eigenvalue
# With more features than cells, small penalties fit each cell all but exactly, and the closed forms divide by zero.
HIGHEST_LEVERAGE = 0.99
CELLS_AT_ONCE = 512
CELLS_FOR_A_PENALTY = 2000


@dataclass(frozen=True)
class Predictor:
    """One target's out-of-sample predictions. If a `reader` made them, `target` is their place among its targets."""

    cells: Array
    gaps: Array
    reader: "RidgeModel | None" = None
    target: int = 0


@dataclass(frozen=True)
class _Fit:
    """`axes` take features to the training cells' orthonormal components, which each target shrinks in its way."""

    holdout: Holdout
    axes: Array
    shrinkage: Array  # (components, targets)
    errors: Array  # (training cells, targets), each with that cell left out


@dataclass(frozen=True, eq=False)
class RidgeModel:
    """`cells` (cells, targets) are out-of-sample predictions, up to a constant for each of the `batches`."""

    features: Array
    batches: Array
    fits: list[_Fit]
    cells: Array

    def predictors(self, targets: Array, sample: Sample) -> list[Predictor]:
        """One for each of the `targets` that it was fitted to, with gaps for the sample's pairs."""
        cells, gaps = np.ascontiguousarray(self.cells.T), self.gaps(targets, sample).T
        return [
            Predictor(cells[target], gaps[target], self, target)
            for target in range(targets.shape[1])
        ]

    def gaps(self, targets: Array, sample: Sample) -> Array:
        """(pairs, targets), each from a fit that saw neither of its cells."""
        fit = self.fits[0]
        if not (len(sample.pairs) and fit.holdout.leaves_pairs_out):
            return sample.gaps(self.cells)
        train, batches = fit.holdout.train, self.batches[fit.holdout.train]
        paired, places = np.unique(np.searchsorted(train, sample.pairs), return_inverse=True)
        first, second = places.reshape(-1, 2).T
        components = centre_within(self.features[train], batches)[paired] @ fit.axes
        of_batch = 1 / batch_sizes(batches)[paired, None]
        leverages = np.square(components) @ fit.shrinkage + of_batch
        runs = blocks(np.arange(len(first)), CELLS_AT_ONCE)
        shared = np.vstack(
            [(components[first[run]] * components[second[run]]) @ fit.shrinkage for run in runs]
        )
        residuals = fit.errors[paired] * (1 - leverages)
        of_first, of_second = leave_pair_out_errors(
            residuals, leverages, shared + of_batch[first], first, second
        )
        return sample.gaps(targets) - (of_first - of_second)

    def influence(self, gradients: Array, targets: list[int]) -> Array:
        """What each training cell adds to some figures (cells, figures).

        Each figure changes by its column of `gradients` with the cells' predictions of its one of the `targets`.
        """
        found = np.zeros(gradients.shape, np.float32)
        for fit in self.fits:
            train, test = fit.holdout.train, fit.holdout.test
            of_features = self.features[test].T @ gradients[test].astype(np.float32)
            weights = fit.axes @ (fit.shrinkage[:, targets] * (fit.axes.T @ of_features))
            pulls = (self.features @ weights.astype(np.float32))[train]
            found[train] += (
                centre_within(pulls, self.batches[train], np.float32) * fit.errors[:, targets]
            )
        return found


def fit_ridge_model(features: Array, targets: Array, sample: Sample) -> RidgeModel:
    """`features` and `targets` have a row for each cell of the sample."""
    cells, fits = np.zeros(targets.shape), []
    for holdout in sample.holdouts:
        batches = sample.batches[holdout.train]
        sizes = batch_sizes(batches)[:, None]
        known = centre_within(targets[holdout.train], batches)
        components, axes, spectrum = orthonormal_components(
            centre_within(features[holdout.train], batches)
        )
        projected = components.T @ known
        shrinkage, errors = choose_shrinkage(components, spectrum, 1 / sizes, known, projected)
        fits.append(_Fit(holdout, axes, shrinkage, errors.astype(np.float32)))
        if holdout.leaves_pairs_out:
            # The last term undoes the shift of the batch's mean without the cell, which no gap has.
            cells[holdout.test] = known - errors + known / (sizes - 1)
        else:
            cells[holdout.test] = features[holdout.test] @ (axes @ (shrinkage * projected))
    return RidgeModel(features, sample.batches, fits, cells)


def leave_pair_out_errors(
    residuals: Array, leverages: Array, shared: Array, first: Array, second: Array
) -> tuple[Array, Array]:
    """Both cells' errors in the fit without the two: (I - H)⁻¹ e, where H is the pair's block of the hat matrix."""
    free_first, free_second = 1 - leverages[first], 1 - leverages[second]
    determinant = free_first * free_second - shared**2
    return (
        (free_second * residuals[first] + shared * residuals[second]) / determinant,
        (free_first * residuals[second] + shared * residuals[first]) / determinant,
    )


def orthonormal_components(design: Array) -> tuple[Array, Array, Array]:
    """Orthonormal components (cells, components), the axes that give them, and their share of the largest variance."""
    spectrum, vectors = np.linalg.eigh(design.T @ design)
    kept = spectrum > max(1e-9 * spectrum.max(initial=0), 1e-10)
    axes = vectors[:, kept] / np.sqrt(spectrum[kept])
    return design @ axes, axes, spectrum[kept] / spectrum.max(initial=1e-10)


def choose_shrinkage(
    components: Array,
    spectrum: Array,
    of_batch: Array | float,
    known: Array,
    projected: Array,
    stiffer: int = 0,
) -> tuple[Array, Array]:
    """For each target, the shrinkage with the least leave-one-out error, and each cell's error under it.

    With `stiffer`, the penalty is so many places higher among the `PENALTIES`.
    """
    shrinkages = spectrum[:, None] / (spectrum[:, None] + PENALTIES)
    leverages = np.square(components) @ shrinkages + of_batch
    allowed = np.flatnonzero(leverages.max(0) < HIGHEST_LEVERAGE)
    weights = (1 / np.square(1 - leverages[:, allowed])).astype(np.float32)
    errors = np.zeros((len(allowed), known.shape[1]))
    slopes = (
        (shrinkages[:, allowed, None] * projected[:, None])
        .reshape(len(spectrum), errors.size)
        .astype(np.float32)
    )
    for cells in blocks(subsample(np.arange(len(known)), CELLS_FOR_A_PENALTY), CELLS_AT_ONCE):
        misses = (components[cells].astype(np.float32) @ slopes).reshape(-1, *errors.shape)
        misses -= known[cells, None].astype(np.float32)
        errors += np.einsum("cpt,cp->pt", np.square(misses, out=misses), weights[cells])
    best = np.maximum(allowed[errors.argmin(0)] - stiffer, 0)
    return shrinkages[:, best], (known - components @ (shrinkages[:, best] * projected)) / (
        1 - leverages[:, best]
    )
