"""Ridge regression with an intercept for each batch, cross-validated in closed form.

Such a regression is called a reader, as it measures how much of a target can be read from some
features. It predicts each cell from a fit that left the cell out. It predicts a pair's gap (the
first cell's value less the second's) from a fit that saw neither cell.

Nothing is refitted for that, because one eigendecomposition gives every such fit, for every penalty
and target, as in scikit-learn's RidgeCV. Let X be the features and y a target, both centred within
batches, and XᵀX = V Λ Vᵀ. With the penalty alpha:

    axes                  A = V / √Λ
    components            U = X A, whose columns are orthonormal
    shrinkage factors     sₖ = λₖ / (λₖ + alpha)
    coefficients          w = A diag(s) Uᵀy
    residuals             r = y - U diag(s) Uᵀy
    hat matrix            Hᵢⱼ = Σₖ Uᵢₖ sₖ Uⱼₖ + 1/n, for two cells of one batch of n cells
    leave-one-out errors  eᵢ = rᵢ / (1 - Hᵢᵢ)

Hᵢᵢ is the leverage of cell i, and its term 1/n comes from the batch's intercept.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, select_rows, split_into_blocks, subsample
from .products import compute_gram_matrix, multiply
from .sample import Holdout, Sample, centre_within, count_batch_sizes

PENALTIES = 10.0 ** np.arange(1, -6.5, -0.5)  # as shares of the largest eigenvalue

# With more features than cells, a small penalty fits each cell all but exactly, and the closed
# forms divide by zero. A penalty is allowed only if every leverage is below this.
HIGHEST_LEVERAGE = 0.99

# A direction with a smaller eigenvalue is rounding error. The first is a share of the largest.
SMALLEST_RELATIVE_EIGENVALUE = 1e-9
SMALLEST_EIGENVALUE = 1e-10

CELLS_AT_ONCE = 512
CELLS_FOR_A_PENALTY = 2000  # the penalty is chosen by the errors of at most this many


@dataclass(frozen=True)
class Predictor:
    """The out-of-sample predictions of one target, by a reader or by anything else."""

    predictions: Array  # a prediction for each cell of the sample
    gaps: Array  # a predicted gap for each of its pairs
    reader: "RidgeModel | None" = None  # the one that made them, if any did
    target: int = 0  # the target's column among that reader's targets


@dataclass(frozen=True)
class _Fit:
    """The fit to the training cells of one holdout. Each target has its own penalty."""

    holdout: Holdout
    axes: Array  # A, as (features, components)
    shrinkage: Array  # s, as (components, targets)
    leave_one_out_errors: Array  # e, as (training cells, targets)


@dataclass(frozen=True, eq=False)
class RidgeModel:
    """A reader that is fitted to several targets. Its arrays have a row for each sample cell."""

    features: Array
    batches: Array
    fits: list[_Fit]  # one for each holdout of the sample
    # The out-of-sample predictions, as (cells, targets), up to a constant for each batch.
    predictions: Array

    def make_predictors(self, targets: Array, sample: Sample) -> list[Predictor]:
        """Gives a Predictor for each of the `targets` that it was fitted to.

        Their gaps are those of the sample's pairs.
        """
        predictions = np.ascontiguousarray(self.predictions.T)
        gaps = self.predict_gaps(targets, sample).T
        return [
            Predictor(predictions[target], gaps[target], reader=self, target=target)
            for target in range(targets.shape[1])
        ]

    def predict_gaps(self, targets: Array, sample: Sample) -> Array:
        """Predicts the (pairs, targets) gaps, each from a fit that saw neither of its cells."""
        fit = self.fits[0]
        if len(sample.pairs) == 0 or not fit.holdout.leaves_pairs_out:
            return sample.compute_gaps(self.predictions)

        train = fit.holdout.train
        batches = self.batches[train]

        # Only the cells that are in a pair are needed. `first` and `second` index those.
        paired, positions = np.unique(np.searchsorted(train, sample.pairs), return_inverse=True)
        first, second = positions.reshape(-1, 2).T
        design = centre_within(select_rows(self.features, train), batches)
        components = multiply(design[paired], fit.axes)

        batch_leverages = 1 / count_batch_sizes(batches)[paired, None]
        leverages = np.square(components) @ fit.shrinkage + batch_leverages
        cross_leverages = np.vstack(
            [
                (components[first[block]] * components[second[block]]) @ fit.shrinkage
                for block in split_into_blocks(np.arange(len(first)), CELLS_AT_ONCE)
            ]
        )
        cross_leverages += batch_leverages[first]

        residuals = fit.leave_one_out_errors[paired] * (1 - leverages)
        first_errors, second_errors = compute_leave_pair_out_errors(
            residuals, leverages, cross_leverages, first, second
        )
        return sample.compute_gaps(targets) - (first_errors - second_errors)

    def compute_influences(self, gradients: Array, targets: list[int]) -> Array:
        """Gives each training cell's influence on some figures, as (cells, figures).

        A figure, such as an R², depends on the predictions of one target, whose column is its entry
        in `targets`. Its column g of the (cells, figures) `gradients` is its derivative by each
        cell's prediction.

        Cell i adds (XᵀX + alpha I)⁻¹ xᵢ eᵢ to the coefficients, and that inverse is A diag(s) Aᵀ.
        So it adds eᵢ xᵢᵀ A diag(s) Aᵀ Tᵀg to the figure, where T holds the test cells' features.
        """
        influences = np.zeros(gradients.shape, np.float32)
        for fit in self.fits:
            train = fit.holdout.train
            test = fit.holdout.test

            # The product is taken from the right, so that no (cells, cells) matrix is formed.
            test_gradients = select_rows(gradients, test).astype(np.float32)
            coefficient_gradients = select_rows(self.features, test).T @ test_gradients
            solved = fit.axes @ (fit.shrinkage[:, targets] * (fit.axes.T @ coefficient_gradients))
            sensitivities = (self.features @ solved.astype(np.float32))[train]
            influences[train] += (
                centre_within(sensitivities, self.batches[train], np.float32)
                * fit.leave_one_out_errors[:, targets]
            )
        return influences


def fit_ridge_model(features: Array, targets: Array, sample: Sample) -> RidgeModel:
    """Fits a ridge regression to each target, with its penalty chosen by leave-one-out error.

    `features` and `targets` have a row for each cell of the sample.
    """
    predictions = np.zeros(targets.shape)
    fits = []
    for holdout in sample.holdouts:
        batches = sample.batches[holdout.train]
        sizes = count_batch_sizes(batches)[:, None]
        centred_targets = centre_within(targets[holdout.train], batches)

        design = centre_within(select_rows(features, holdout.train), batches)
        components, axes, eigenvalues = _decompose(design)
        projected = components.T @ centred_targets
        shrinkage, errors = _choose_shrinkage(
            components, eigenvalues, centred_targets, projected, batch_leverages=1 / sizes
        )
        fits.append(_Fit(holdout, axes, shrinkage, errors.astype(np.float32)))

        if holdout.leaves_pairs_out:
            # Without a cell, its batch's mean shifts away from it by y / (n - 1). The last term
            # undoes that shift, which no gap has.
            predictions[holdout.test] = centred_targets - errors + centred_targets / (sizes - 1)
        else:
            predictions[holdout.test] = features[holdout.test] @ (axes @ (shrinkage * projected))
    return RidgeModel(features, sample.batches, fits, predictions)


def compute_leave_pair_out_errors(
    residuals: Array, leverages: Array, cross_leverages: Array, first: Array, second: Array
) -> tuple[Array, Array]:
    """Gives the errors of each pair's first and second cell, in the fit that left out both.

    For any penalised least-squares fit they are (I - H)⁻¹ r, where r holds the two residuals and H
    is the pair's block of the hat matrix. Inverting that block of two rows by Cramer's rule gives

        e₁ = ((1 - H₂₂) r₁ + H₁₂ r₂) / ((1 - H₁₁) (1 - H₂₂) - H₁₂²)

    and the same for e₂ with the cells swapped. `residuals` and `leverages` have a row for each
    cell, which `first` and `second` index. `cross_leverages` (H₁₂) has a row for each pair.
    """
    first_diagonal = 1 - leverages[first]
    second_diagonal = 1 - leverages[second]
    determinant = first_diagonal * second_diagonal - cross_leverages**2
    return (
        (second_diagonal * residuals[first] + cross_leverages * residuals[second]) / determinant,
        (first_diagonal * residuals[second] + cross_leverages * residuals[first]) / determinant,
    )


def _decompose(design: Array) -> tuple[Array, Array, Array]:
    """Gives the components U, the axes A, and the eigenvalues as shares of the largest."""
    eigenvalues, eigenvectors = np.linalg.eigh(compute_gram_matrix(design))
    threshold = max(SMALLEST_RELATIVE_EIGENVALUE * eigenvalues.max(initial=0), SMALLEST_EIGENVALUE)
    is_kept = eigenvalues > threshold

    axes = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    relative_eigenvalues = eigenvalues[is_kept] / eigenvalues.max(initial=SMALLEST_EIGENVALUE)
    return multiply(design, axes), axes, relative_eigenvalues


def _choose_shrinkage(
    components: Array, eigenvalues: Array, targets: Array, projected: Array, batch_leverages: Array
) -> tuple[Array, Array]:
    """Chooses each target's penalty by the least sum of squared leave-one-out errors (PRESS).

    It gives the shrinkage factors (components, targets) and the leave-one-out errors (cells,
    targets) under those penalties. The `targets` are centred, `projected` is Uᵀy, and the
    `eigenvalues` are shares of the largest.
    """
    # Both have a column for each penalty.
    shrinkages = eigenvalues[:, None] / (eigenvalues[:, None] + PENALTIES)
    leverages = np.square(components) @ shrinkages + batch_leverages

    allowed = np.flatnonzero(leverages.max(axis=0) < HIGHEST_LEVERAGE)
    inflation = (1 / np.square(1 - leverages[:, allowed])).astype(np.float32)
    press = np.zeros((len(allowed), targets.shape[1]))

    # The coefficients of all penalties and targets stand side by side, so that one matrix product
    # serves a block of cells. float32 is precise enough for choosing.
    coefficients = (
        (shrinkages[:, allowed, None] * projected[:, None])
        .reshape(len(eigenvalues), press.size)
        .astype(np.float32)
    )
    scored_cells = subsample(np.arange(len(targets)), CELLS_FOR_A_PENALTY)
    for cells in split_into_blocks(scored_cells, CELLS_AT_ONCE):
        # One (cells, penalties, targets) array holds in turn the fitted values, the residuals (with
        # their signs reversed) and their squares.
        residuals = (components[cells].astype(np.float32) @ coefficients).reshape(-1, *press.shape)
        residuals -= targets[cells, None].astype(np.float32)
        press += np.einsum("cpt,cp->pt", np.square(residuals, out=residuals), inflation[cells])

    best = allowed[press.argmin(axis=0)]
    shrinkage = shrinkages[:, best]
    errors = (targets - components @ (shrinkage * projected)) / (1 - leverages[:, best])
    return shrinkage, errors
