"""Logistic regression between two groups of cells, solved by Newton's method to full convergence.

Like the ridge read-out, it reads a block of cells at a time. scikit-learn's LogisticRegression
gives the same scores to 1e-8, but takes 499 MB against 38 MB for 60,000 cells of 512 columns, and
that grows with the cells.
"""

import numpy as np
from scipy.special import expit

from .arrays import Array, Features, Fold, split_into_blocks
from .grid import Grid, TunedPredictions, list_powers_of_ten
from .ridge import predict

# The inverse of the penalty, which scikit-learn calls C.
INVERSE_PENALTIES = Grid(list_powers_of_ten(-6, 3), low=0.01, high=1)

MOST_NEWTON_STEPS = 100
TOLERANCE = 1e-11  # for the squared Newton decrement, as a share of the objective
SMALLEST_STEP_SIZE = 1e-6  # as a share of a full Newton step

JITTER = 1e-12  # on the Hessian's diagonal, since the intercept has no penalty there
DAMPING = 1e-6  # the share by which the Hessian's diagonal is raised
NEGLIGIBLE_CURVATURE = 1e-6  # as a share of the largest in a block of cells


def fit_classifier(features: Features, groups: Array, fold: Fold, extend: bool) -> TunedPredictions:
    """Fits a class-balanced logistic regression, and predicts the log-odds of the first group.

    `groups` is 0 for the first group, 1 for the second and -1 for any other cell. The penalty is
    chosen by the validation cells' log-loss, and `extend` is as in `Grid.choose`. The predictions
    are (cells, 1).
    """
    train = fold.train[groups[fold.train] >= 0]
    validation = fold.validation[groups[fold.validation] >= 0]
    signs = np.where(groups == 0, 1.0, -1.0)

    group_sizes = np.bincount(groups[train], minlength=2)
    first_weight, second_weight = len(train) / (2 * group_sizes)
    cell_weights = np.where(groups == 0, first_weight, second_weight)

    solutions: dict[float, Array] = {}  # by inverse penalty, each with its intercept last

    def predict_log_odds(inverse_penalty: float, rows: Array) -> Array:
        coefficients = solutions[inverse_penalty]
        return predict(features, rows, coefficients[:-1, None], coefficients[-1:])

    def fit_and_validate(inverse_penalty: float) -> float:
        start = _choose_warm_start(solutions, inverse_penalty, features.width)
        costs = cell_weights * inverse_penalty
        solutions[inverse_penalty] = _minimise_by_newton(features, signs, costs, train, start)

        log_odds = predict_log_odds(inverse_penalty, validation)[:, 0]
        return float(_compute_log_losses(signs[validation], log_odds).mean())

    best, at_edge = INVERSE_PENALTIES.choose(fit_and_validate, extend)
    return TunedPredictions(
        validation=predict_log_odds(best, fold.validation),
        test=predict_log_odds(best, fold.test),
        chosen=np.array([best]),
        at_edge=np.array([at_edge]),
    )


def _choose_warm_start(solutions: dict[float, Array], inverse_penalty: float, width: int) -> Array:
    """Gives the solution whose penalty is nearest on a log scale, or zeros for the first fit."""
    if not solutions:
        return np.zeros(width + 1)
    nearest = min(solutions, key=lambda solved: abs(np.log(solved / inverse_penalty)))
    return solutions[nearest]


def _compute_log_losses(signs: Array, log_odds: Array) -> Array:
    """Gives log(1 + exp(-y f)) for each cell, with y its sign (±1) and f its log-odds."""
    return np.logaddexp(0, -signs * log_odds)


def _minimise_by_newton(
    features: Features, signs: Array, costs: Array, rows: Array, coefficients: Array
) -> Array:
    """Minimises Σ cost · log-loss + |w|² / 2 over `rows`, by Newton steps with backtracking.

    The search starts at `coefficients`, which are the weights w and then the unpenalised intercept.
    `signs` and `costs` have an entry for every cell of the data.
    """
    penalties = np.r_[np.ones(features.width), 0.0]
    log_odds = np.zeros(len(signs))
    log_odds[rows] = predict(features, rows, coefficients[:-1], coefficients[-1])

    def compute_objective(candidate: Array, log_odds_shift: Array | float) -> float:
        losses = _compute_log_losses(signs[rows], log_odds[rows] + log_odds_shift)
        return costs[rows] @ losses + penalties @ candidate**2 / 2

    for _ in range(MOST_NEWTON_STEPS):
        gradient = penalties * coefficients
        hessian = np.diag(penalties + JITTER)
        for block in split_into_blocks(rows):
            _add_derivatives(gradient, hessian, features, block, signs, costs, log_odds)

        # Damping keeps the float32 rounding of the Hessian from turning a flat direction uphill.
        hessian[np.diag_indices_from(hessian)] *= 1 + DAMPING
        step = -np.linalg.solve(hessian, gradient)

        objective = compute_objective(coefficients, log_odds_shift=0.0)
        squared_decrement = -gradient @ step
        if squared_decrement < TOLERANCE * objective:
            break

        # The log-odds are linear in the coefficients, so one pass over the cells serves any size.
        shift = predict(features, rows, step[:-1], step[-1])
        size = 1.0
        while (
            size > SMALLEST_STEP_SIZE
            and compute_objective(coefficients + size * step, size * shift) > objective
        ):
            size /= 2

        coefficients = coefficients + size * step
        log_odds[rows] += size * shift
    return coefficients


def _add_derivatives(
    gradient: Array,
    hessian: Array,
    features: Features,
    rows: Array,
    signs: Array,
    costs: Array,
    log_odds: Array,
) -> None:
    """Adds the terms of some cells to the gradient and the Hessian, in place.

    With x a cell's features, y its sign and q the probability that the model gives to the wrong
    group, the cell adds -cost · y q x to the gradient and cost · q (1 - q) x xᵀ to the Hessian.
    """
    design = np.c_[features[rows], np.ones(len(rows), np.float32)]
    error_probabilities = expit(-signs[rows] * log_odds[rows])
    gradient -= (costs[rows] * signs[rows] * error_probabilities) @ design

    # The Hessian only steers the search and does not move its end. So float32 is enough, and cells
    # far from the boundary, which add next to nothing, are left out.
    curvatures = costs[rows] * error_probabilities * (1 - error_probabilities)
    is_near = curvatures > NEGLIGIBLE_CURVATURE * curvatures.max()
    design = design[is_near] * np.sqrt(curvatures[is_near, None], dtype=np.float32)
    hessian += design.T @ design
