"""Logistic regression between the two groups, solved by Newton's method so that it fully converges.

Like the ridge, it reads a block of cells at a time. scikit-learn's LogisticRegression gives the same scores to 1e-8,
but takes 499 MB against 38 for 60,000 cells of 512 columns, and that grows with the cells.
"""

import numpy as np
from scipy.special import expit

from .arrays import Array, Features, Fold, blocks
from .grid import Grid, Tuned, powers_of_ten
from .ridge import predict

STRENGTHS = Grid(powers_of_ten(-6, 3), 0.01, 1)


def fit_classifier(features: Features, groups: Array, fold: Fold, extend: bool) -> Tuned:
    """Log-odds (cells, 1) of the first group. `groups` is 0 for the first, 1 for the second, else -1."""
    train, validation = (rows[groups[rows] >= 0] for rows in (fold.train, fold.validation))
    signs = np.where(groups == 0, 1.0, -1.0)
    balance = np.where(groups == 0, *(len(train) / (2 * np.bincount(groups[train], minlength=2))))
    fitted: dict[float, Array] = {}

    def scores(strength: float, rows: Array) -> Array:
        return predict(features, rows, fitted[strength][:-1, None], fitted[strength][-1:])

    def log_loss(strength: float) -> float:
        nearest = min(fitted, key=lambda known: abs(np.log(known / strength)), default=0.0)
        start = fitted.get(nearest, np.zeros(features.width + 1))
        fitted[strength] = _newton(features, signs, balance * strength, train, start)
        return float(
            np.logaddexp(0, -signs[validation] * scores(strength, validation)[:, 0]).mean()
        )

    best, at_edge = STRENGTHS.choose(log_loss, extend)
    return Tuned(
        scores(best, fold.validation),
        scores(best, fold.test),
        np.array([best]),
        np.array([at_edge]),
    )


def _newton(features: Features, signs: Array, costs: Array, rows: Array, weights: Array) -> Array:
    """Minimise sum(costs * log-loss) + |w|^2 / 2. The last weight is the unpenalised offset."""
    penalty = np.r_[np.ones(features.width), 0.0]
    margins = np.zeros(len(signs))
    margins[rows] = predict(features, rows, weights[:-1], weights[-1])

    def objective(at: Array, shift: Array | float) -> float:
        return (
            costs[rows] @ np.logaddexp(0, -signs[rows] * (margins[rows] + shift))
            + penalty @ at**2 / 2
        )

    for _ in range(100):
        gradient, hessian = penalty * weights, np.diag(penalty + 1e-12)
        for block in blocks(rows):
            design = np.c_[features[block], np.ones(len(block), np.float32)]
            wrong = expit(-signs[block] * margins[block])
            gradient -= (costs[block] * signs[block] * wrong) @ design
            # The Hessian only steers, so float32 is enough, and cells far from the boundary add nothing.
            curvature = costs[block] * wrong * (1 - wrong)
            near = curvature > 1e-6 * curvature.max()
            design = design[near] * np.sqrt(curvature[near, None], dtype=np.float32)
            hessian += design.T @ design
        # Damping keeps the float32 rounding of the Hessian from turning a flat direction uphill.
        hessian[np.diag_indices_from(hessian)] *= 1 + 1e-6
        step = -np.linalg.solve(hessian, gradient)
        current = objective(weights, 0.0)
        if -gradient @ step < 1e-11 * current:
            break
        shift, size = predict(features, rows, step[:-1], step[-1]), 1.0
        while size > 1e-6 and objective(weights + size * step, size * shift) > current:
            size /= 2
        weights = weights + size * step
        margins[rows] += size * shift
    return weights
