"""A level's prediction for one target: a non-negative blend of readers, fitted to cells and never to pairs."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from .arrays import Array
from .readers import Predictor, errors_without_pairs
from .sample import Sample, batch_sizes, centred


class Blend:
    """`gaps` leave out each pair, and `cells` (the test cells' predictions) each cell."""

    def __init__(self, predictors: Sequence[Predictor], values: Array, sample: Sample) -> None:
        self.test = sample.test
        batches, measured = sample.batches[self.test], values[self.test]
        table = centred(np.stack([measured, *(one.cells[self.test] for one in predictors)], 1), batches)
        known, offered = table[:, 0], table[:, 1:]
        weights = _non_negative_weights(offered, known)
        used = np.flatnonzero(weights).tolist()
        self.predictors, self.weights, self.design = [predictors[at] for at in used], weights[used], offered[:, used]
        self.solver = np.linalg.pinv(self.design).T  # a cell's row is how its target moves the weights
        self.residuals = known - self.design @ self.weights
        of_batch = 1 / batch_sizes(batches)
        leverages = np.einsum("ij,ij->i", self.solver, self.design) + of_batch
        self.errors = self.residuals / (1 - leverages)
        self.cells = measured - self.errors
        # Less the error of the batch's mean, which no level is asked to know.
        self.errors_in_batch = self.errors * (1 - of_batch)

        first, second = np.searchsorted(self.test, sample.pairs).T
        shared = np.einsum("ij,ij->i", self.solver[first], self.design[second]) + of_batch[first]
        of_first, of_second = errors_without_pairs(self.residuals, leverages, shared, first, second)
        without_pair = self.weights - self.solver[first] * of_first[:, None] - self.solver[second] * of_second[:, None]
        self.gaps: Array = np.zeros(len(first))
        for predictor, weight in zip(self.predictors, without_pair.T, strict=True):
            self.gaps += weight * predictor.gaps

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


def _non_negative_weights(offered: Array, known: Array) -> Array:
    norms = np.linalg.norm(offered, axis=0)
    varies = norms > 1e-9 * np.linalg.norm(known)
    weights = np.zeros(len(norms))
    if varies.any():
        weights[varies] = nnls(offered[:, varies] / norms[varies], known, maxiter=50 * len(norms))[0] / norms[varies]
    return weights
