"""A level's prediction for one target: a non-negative blend of readers, fitted to cells and never to pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from .arrays import Array
from .readers import Predictor, errors_without_pairs
from .sample import Sample, batch_sizes, centred


@dataclass(frozen=True, eq=False, kw_only=True)
class Blend:
    """`gaps` leave out each pair, and `cells` (the test cells' predictions) each cell."""

    test: Array
    predictors: list[Predictor]  # those that it uses
    weights: Array
    design: Array
    solver: Array  # a cell's row is how its target moves the weights
    residuals: Array
    errors: Array
    errors_in_batch: Array  # less the error of the batch's mean, which no level is asked to know
    cells: Array
    gaps: Array

    def influence(self, gradient: Array) -> Array:
        """What each cell adds to a figure by training the blend and its readers."""
        found, of_test = np.zeros(len(gradient)), gradient[self.test]
        of_weights = of_test @ self.solver
        absorbed = self.design @ of_weights
        found[self.test] = absorbed * self.errors
        for predictor, weight, pull in zip(self.predictors, self.weights, of_weights, strict=True):
            if not predictor.influence:
                continue
            # When a reader changes, the blend is fitted again and takes up a part of the change.
            of_reader = np.zeros(len(gradient))
            of_reader[self.test] = weight * (of_test - absorbed) + pull * self.residuals
            found += predictor.influence(of_reader)
        return found


def fit_blend(predictors: Sequence[Predictor], values: Array, sample: Sample) -> Blend:
    test = sample.test
    batches = sample.batches[test]
    table = centred(np.stack([values[test], *(one.cells[test] for one in predictors)], 1), batches)
    known, offered = table[:, 0], table[:, 1:]
    weights = _non_negative_weights(offered, known)
    used = np.flatnonzero(weights).tolist()
    weights, design = weights[used], offered[:, used]
    solver = np.linalg.pinv(design).T
    residuals = known - design @ weights
    of_batch = 1 / batch_sizes(batches)
    leverages = np.einsum("ij,ij->i", solver, design) + of_batch
    errors = residuals / (1 - leverages)

    first, second = np.searchsorted(test, sample.pairs).T
    shared = np.einsum("ij,ij->i", solver[first], design[second]) + of_batch[first]
    of_first, of_second = errors_without_pairs(residuals, leverages, shared, first, second)
    without_pair = weights - solver[first] * of_first[:, None] - solver[second] * of_second[:, None]
    gaps = np.zeros(len(first))
    for place, weight in zip(used, without_pair.T, strict=True):
        gaps += weight * predictors[place].gaps
    return Blend(
        test=test,
        predictors=[predictors[place] for place in used],
        weights=weights,
        design=design,
        solver=solver,
        residuals=residuals,
        errors=errors,
        errors_in_batch=errors * (1 - of_batch),
        cells=values[test] - errors,
        gaps=gaps,
    )


def _non_negative_weights(offered: Array, known: Array) -> Array:
    norms = np.linalg.norm(offered, axis=0)
    varies = norms > 1e-9 * np.linalg.norm(known)
    weights = np.zeros(len(norms))
    if varies.any():
        weights[varies] = nnls(offered[:, varies] / norms[varies], known, maxiter=50 * len(norms))[0] / norms[varies]
    return weights
