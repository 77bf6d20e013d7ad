"""Combines several predictions of one target by non-negative least squares ("stacking").

A level is something from which a target is predicted: the RNA, a layer, the embedding or the head.
It has several readers (the ridge regressions of `readers.py`), and its prediction is their blend.
The weights are fitted to the values of single cells within batches, and never to the gaps of pairs
(a gap is the first cell's value less the second's).

Let X be the (cells, predictors) predictions that get a positive weight, and y the target, both
centred within batches. With that choice of predictors held fixed, the blend is ordinary least
squares, and the usual closed forms apply:

    weights                 w = (XᵀX)⁻¹ Xᵀy
    residuals               r = y - Xw
    hat matrix              Hᵢⱼ = xᵢᵀ (XᵀX)⁻¹ xⱼ + 1/n, for two cells of one batch of n cells
    leave-one-out errors    eᵢ = rᵢ / (1 - Hᵢᵢ)
    weights without cell i  w - (XᵀX)⁻¹ xᵢ eᵢ

A figure, such as an R², is computed from the blend's predictions. A cell's influence on it is how
much the figure would fall without that cell, and the influences give the figure's standard error.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from .arrays import Array
from .readers import Predictor, RidgeModel, compute_leave_pair_out_errors
from .sample import Sample, centre_within, count_batch_sizes

# A smaller eigenvalue of the predictors' correlations means that they differ only by rounding.
SMALLEST_EIGENVALUE = 1e-12

# A predictor counts as constant if its norm is under this share of the target's.
SMALLEST_RELATIVE_NORM = 1e-9

NNLS_ITERATIONS_PER_COLUMN = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class Blend:
    """A fitted blend, with its cross-validated predictions.

    An array over cells has a row for each of the `test` cells. The letters are those of the
    module's docstring.
    """

    test: Array  # the cells' positions in the sample
    predictors: list[Predictor]  # only those with a positive weight
    weights: Array  # w
    design: Array  # X
    sensitivities: Array  # X (XᵀX)⁻¹, in which a cell's row is how its target moves the weights
    residuals: Array  # r
    leave_one_out_errors: Array  # e
    # The same, less the error of the batch's mean, which no level is asked to predict.
    errors_in_batch: Array
    predictions: Array  # each cell's prediction by the blend that left it out
    gaps: Array  # each pair's predicted gap, by the blend that left out both of its cells

    def compute_weight_influences(self, gradient: Array) -> Array:
        """Gives each cell's influence on a figure through its part in fitting the weights.

        `gradient` (g) is the figure's derivative by the prediction of each cell of the sample. The
        influence of test cell i is xᵢᵀ (XᵀX)⁻¹ Xᵀg eᵢ, and that of any other cell is 0.
        """
        coefficients = gradient[self.test] @ self.sensitivities
        influences = np.zeros(len(gradient))
        influences[self.test] = (self.design @ coefficients) * self.leave_one_out_errors
        return influences

    def backpropagate(self, gradient: Array) -> Iterator[tuple[Predictor, Array]]:
        """Yields each predictor, with the figure's gradient by that predictor's predictions.

        When a predictor changes, the weights are fitted again and absorb a part of the change. With
        c = (XᵀX)⁻¹ Xᵀg, the chain rule gives wⱼ (g - Xc) + cⱼ r for predictor j.
        """
        coefficients = gradient[self.test] @ self.sensitivities
        unabsorbed = gradient[self.test] - self.design @ coefficients

        for predictor, weight, coefficient in zip(
            self.predictors, self.weights, coefficients, strict=True
        ):
            predictor_gradient = np.zeros(len(gradient), np.float32)
            predictor_gradient[self.test] = weight * unabsorbed + coefficient * self.residuals
            yield predictor, predictor_gradient


def fit_blend(predictors: Sequence[Predictor], values: Array, sample: Sample) -> Blend:
    """Fits a non-negative blend of the predictors to the target's `values` in the test cells.

    `values` has an entry for each cell of the sample.
    """
    test = sample.test
    batches = sample.batches[test]

    # The table has a row for each predictor, and a last one for the target.
    predictions = [predictor.predictions for predictor in predictors]
    table = np.array([centre_within(row[test], batches) for row in [*predictions, values]])
    gram = table @ table.T

    all_weights = _solve_non_negative(gram)
    used = np.flatnonzero(all_weights).tolist()
    used_predictors = [predictors[index] for index in used]
    weights = all_weights[used]
    design = table[used].T
    centred_target = table[-1]

    sensitivities = (_compute_pseudo_inverse(gram[np.ix_(used, used)]) @ design.T).T
    residuals = centred_target - design @ weights
    batch_leverages = 1 / count_batch_sizes(batches)
    leverages = np.einsum("ij,ij->i", sensitivities, design) + batch_leverages
    errors = residuals / (1 - leverages)

    first, second = np.searchsorted(test, sample.pairs).T
    cross_leverages = np.einsum("ij,ij->i", sensitivities[first], design[second])
    cross_leverages += batch_leverages[first]
    first_errors, second_errors = compute_leave_pair_out_errors(
        residuals, leverages, cross_leverages, first, second
    )
    weights_without_pair = (
        weights
        - sensitivities[first] * first_errors[:, None]
        - sensitivities[second] * second_errors[:, None]
    )

    gaps = np.zeros(len(first))
    for predictor, weight_by_pair in zip(used_predictors, weights_without_pair.T, strict=True):
        gaps += weight_by_pair * predictor.gaps

    return Blend(
        test=test,
        predictors=used_predictors,
        weights=weights,
        design=design,
        sensitivities=sensitivities,
        residuals=residuals,
        leave_one_out_errors=errors,
        errors_in_batch=errors * (1 - batch_leverages),
        predictions=values[test] - errors,
        gaps=gaps,
    )


def compute_training_influences(gradients: Mapping[Blend, Array]) -> dict[Blend, Array]:
    """Gives each cell's influence on a figure of each blend, by training it and its readers.

    A blend's gradient is the derivative of its figure by the prediction of each cell of the sample.
    Many blends are taken at once, so that they share each pass over a reader's features.
    """
    influences = {
        blend: blend.compute_weight_influences(gradient) for blend, gradient in gradients.items()
    }

    requests_by_reader: dict[RidgeModel, list[tuple[Blend, int, Array]]] = defaultdict(list)
    for blend, gradient in gradients.items():
        for predictor, predictor_gradient in blend.backpropagate(gradient):
            if predictor.reader is not None:
                request = (blend, predictor.target, predictor_gradient)
                requests_by_reader[predictor.reader].append(request)

    for reader, requests in requests_by_reader.items():
        blends, targets, reader_gradients = zip(*requests, strict=True)
        through_reader = reader.compute_influences(np.transpose(reader_gradients), list(targets))
        for column, blend in enumerate(blends):
            influences[blend] += through_reader[:, column]
    return influences


def _solve_non_negative(gram: Array) -> Array:
    """Solves non-negative least squares from the Gram matrix of the predictors and, last, y.

    The sum of squares depends on the cells only through that matrix. So any R whose RᵀR equals it
    can stand in for them, and such an R has only as many rows as there are columns.
    """
    norms = np.sqrt(gram.diagonal())
    target_norm = norms[-1]
    weights = np.zeros(len(norms) - 1)
    varying = np.flatnonzero(norms[:-1] > SMALLEST_RELATIVE_NORM * target_norm)
    if len(varying) == 0 or target_norm == 0:
        return weights

    columns = np.append(varying, -1)
    correlations = gram[np.ix_(columns, columns)] / np.outer(norms[columns], norms[columns])
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    root = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T

    iterations = NNLS_ITERATIONS_PER_COLUMN * len(norms)
    standardised_weights, _ = nnls(root[:, :-1], root[:, -1], maxiter=iterations)
    weights[varying] = standardised_weights * target_norm / norms[varying]
    return weights


def _compute_pseudo_inverse(gram: Array) -> Array:
    """Inverts a Gram matrix, less the directions in which its columns repeat each other.

    Those directions are found among the correlations, so that no column's scale decides them.
    """
    norms = np.sqrt(gram.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
    is_kept = eigenvalues > SMALLEST_EIGENVALUE
    axes = eigenvectors[:, is_kept] / norms[:, None]
    return (axes / eigenvalues[is_kept]) @ axes.T
