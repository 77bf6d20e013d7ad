"""k-nearest-neighbour regression: the read-out that averages a cell's nearest training cells."""

from functools import partial

import numpy as np

from .arrays import Array, Features, Fold
from .grid import Grid, TunedPredictions
from .neighbours import find_nearest
from .targets import compute_clipped_error

# The values that k may take, and the range of them that is always searched.
NEIGHBOUR_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
LOWEST_USUAL_K = 5
HIGHEST_USUAL_K = 200


def fit_knn(
    features: Features, targets: Array, fold: Fold, extend: bool
) -> tuple[TunedPredictions, Array]:
    """Fits k-nearest-neighbour regression by cosine, and chooses a k for each protein.

    `targets` is (cells, proteins), and `extend` is as in `Grid.choose`. Beside the predictions, it
    gives each test cell's neighbours up to the largest chosen k, as positions in `fold.train`.
    """
    allowed_ks = tuple(k for k in NEIGHBOUR_COUNTS if k <= len(fold.train))
    largest_k = allowed_ks[-1]
    grid = Grid(allowed_ks, low=min(LOWEST_USUAL_K, largest_k), high=HIGHEST_USUAL_K)
    training_targets = targets[fold.train]

    # More neighbours than these are sought only if the search goes past its usual range.
    usual_count = min(HIGHEST_USUAL_K, len(fold.train))
    validation_neighbours = find_nearest(features, fold.validation, fold.train, usual_count)

    def compute_loss(protein: int, k: float) -> float:
        nonlocal validation_neighbours
        if k > validation_neighbours.shape[1]:
            validation_neighbours = find_nearest(features, fold.validation, fold.train, largest_k)
        predictions = _average_neighbours(training_targets[:, protein], validation_neighbours, k)
        return compute_clipped_error(predictions, targets[fold.validation, protein])

    proteins = range(targets.shape[1])
    choices = [grid.choose(partial(compute_loss, protein), extend) for protein in proteins]
    chosen_ks = np.array([k for k, _ in choices])
    at_edge = np.array([is_at_edge for _, is_at_edge in choices])

    test_neighbours = find_nearest(features, fold.test, fold.train, int(chosen_ks.max()))
    tuned = TunedPredictions(
        validation=_predict(training_targets, validation_neighbours, chosen_ks),
        test=_predict(training_targets, test_neighbours, chosen_ks),
        chosen=chosen_ks,
        at_edge=at_edge,
    )
    return tuned, test_neighbours


def _predict(training_targets: Array, neighbours: Array, ks: Array) -> Array:
    """Gives (cells, proteins) predictions, each protein's from its own number of neighbours."""
    by_protein = [
        _average_neighbours(training_targets[:, protein], neighbours, k)
        for protein, k in enumerate(ks)
    ]
    return np.stack(by_protein, axis=1)


def _average_neighbours(training_values: Array, neighbours: Array, k: float) -> Array:
    """Averages one protein over those of each cell's first k neighbours in which it is measured.

    A cell with no such neighbour gets the mean of all training cells.
    """
    values = training_values[neighbours[:, : int(k)]]
    measured_counts = np.isfinite(values).sum(axis=1)
    local_means = np.nansum(values, axis=1) / np.maximum(measured_counts, 1)

    overall_mean = np.nansum(training_values) / max(np.isfinite(training_values).sum(), 1)
    return np.where(measured_counts > 0, local_means, overall_mean)
