"""A level's prediction for one target: a non-negative blend of readers, fitted to cells and never to pairs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from .arrays import Array
from .readers import Predictor, RidgeModel, leave_pair_out_errors
from .sample import Sample, batch_sizes, centre_within

ALIKE = 1e-12  # of the squares; predictors that differ by less differ by rounding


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

    def own_influence(self, gradient: Array) -> Array:
        """What each cell adds to a figure by training the weights."""
        found = np.zeros(len(gradient))
        found[self.test] = self.design @ (gradient[self.test] @ self.solver) * self.errors
        return found

    def passed_on(self, gradient: Array) -> Iterator[tuple[Predictor, Array]]:
        """How the figure changes with each predictor's predictions."""
        of_weights = gradient[self.test] @ self.solver
        # When a reader changes, the blend is fitted again and takes up a part of the change.
        left = gradient[self.test] - self.design @ of_weights
        for predictor, weight, pull in zip(self.predictors, self.weights, of_weights, strict=True):
            of_predictor = np.zeros(len(gradient), np.float32)
            of_predictor[self.test] = weight * left + pull * self.residuals
            yield predictor, of_predictor


def compute_training_influences(gradients: Mapping[Blend, Array]) -> dict[Blend, Array]:
    """What each cell adds to a figure of each blend, by training it and its readers.

    A figure changes by its gradient with the blend's predictions. Many at once share each pass over a reader's table.
    """
    found = {blend: blend.own_influence(gradient) for blend, gradient in gradients.items()}
    by_reader: dict[RidgeModel, list[tuple[Blend, int, Array]]] = defaultdict(list)
    for blend, gradient in gradients.items():
        for predictor, passed in blend.passed_on(gradient):
            if predictor.reader:
                by_reader[predictor.reader].append((blend, predictor.target, passed))
    for reader, asked in by_reader.items():
        blends, targets, passed = zip(*asked, strict=True)
        for blend, influence in zip(
            blends, reader.influence(np.transpose(passed), list(targets)).T, strict=True
        ):
            found[blend] += influence
    return found


def fit_blend(predictors: Sequence[Predictor], values: Array, sample: Sample) -> Blend:
    test = sample.test
    batches = sample.batches[test]
    table = np.array(
        [
            centre_within(cells[test], batches)
            for cells in (*(one.cells for one in predictors), values)
        ]
    )
    products = table @ table.T
    weights = _non_negative_weights(products)
    used = np.flatnonzero(weights).tolist()
    weights, design, known = weights[used], table[used].T, table[-1]
    solver = (_inverse(products[np.ix_(used, used)]) @ design.T).T
    residuals = known - design @ weights
    of_batch = 1 / batch_sizes(batches)
    leverages = np.einsum("ij,ij->i", solver, design) + of_batch
    errors = residuals / (1 - leverages)

    first, second = np.searchsorted(test, sample.pairs).T
    shared = np.einsum("ij,ij->i", solver[first], design[second]) + of_batch[first]
    of_first, of_second = leave_pair_out_errors(residuals, leverages, shared, first, second)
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


def _non_negative_weights(products: Array) -> Array:
    """From the products of the predictors and, last, the target. A square root of those stands for all the cells."""
    norms = np.sqrt(products.diagonal())
    weights = np.zeros(len(norms) - 1)
    varying = np.flatnonzero(norms[:-1] > 1e-9 * norms[-1])
    if len(varying) and norms[-1]:
        kept = np.append(varying, -1)
        spectrum, vectors = np.linalg.eigh(
            products[np.ix_(kept, kept)] / np.outer(norms[kept], norms[kept])
        )
        root = (vectors * np.sqrt(np.maximum(spectrum, 0))).T
        weights[varying] = (
            nnls(root[:, :-1], root[:, -1], maxiter=50 * len(norms))[0] * norms[-1] / norms[varying]
        )
    return weights


def _inverse(products: Array) -> Array:
    norms = np.sqrt(products.diagonal())
    spectrum, vectors = np.linalg.eigh(products / np.outer(norms, norms))
    axes = vectors[:, spectrum > ALIKE] / norms[:, None]
    return axes / spectrum[spectrum > ALIKE] @ axes.T
