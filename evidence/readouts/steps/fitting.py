"""Makes each fold's regression problem, and fits the read-outs that need no torch.

A read-out predicts proteins from features, such as an embedding. It is trained on cells of every
label and tuned on the validation cells. Only the classifier is told the cells' groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....engine.threads import user_code_lock
from ....probes.arrays import Array, Features, Fold
from ....probes.grid import TunedPredictions
from ....probes.knn import fit_knn
from ....probes.ridge import ALPHAS, fit_ridge
from ....probes.targets import compute_upper_bounds, scale_to_bounds
from .values import Fit, FitOptions, Task

# Token probes have few cells and many features, so their grid reaches higher penalties.
HIGHEST_TOKEN_PENALTY = 1e8


def make_task(protein_values: Array, fold: Fold) -> Task:
    """Scales the proteins (cells, proteins) to [0, 1] by the training cells' 95th percentiles."""
    bounds = compute_upper_bounds(protein_values[fold.train])
    targets = scale_to_bounds(protein_values, bounds).astype(np.float32)
    return Task(fold, targets, bounds, rows=fold.test)


def collect_test_targets(tasks: Sequence[Task]) -> Array:
    """Gives each cell's targets on the scale of the fold that tests it, or NaN if none does."""
    targets = np.full(tasks[0].targets.shape, np.nan, np.float32)
    for task in tasks:
        targets[task.rows] = task.targets[task.rows]
    return targets


def fit_linear(features: Array, task: Task, options: FitOptions) -> Fit:
    """Fits ridge regression on standardised features, with a penalty tuned for each protein."""
    penalties = ALPHAS
    if options.reads_tokens:
        penalties = replace(ALPHAS, high=HIGHEST_TOKEN_PENALTY)

    standardised = task.standardise(features)
    tuned = fit_ridge(standardised, task.targets, task.fold, options.extends_grid, penalties)
    return _make_fit(tuned, task.rows)


def fit_standardised_knn(features: Array, task: Task, options: FitOptions) -> Fit:
    """Fits k-nearest-neighbour regression on standardised features, with k tuned by protein."""
    return _fit_knn(task.standardise(features), task, options)


def fit_raw_knn(features: Array, task: Task, options: FitOptions) -> Fit:
    """Fits k-nearest-neighbour regression on unscaled features, with k tuned by protein."""
    return _fit_knn(Features.from_raw(features), task, options)


def _fit_knn(features: Features, task: Task, options: FitOptions) -> Fit:
    tuned, neighbours = fit_knn(features, task.targets, task.fold, options.extends_grid)
    return replace(_make_fit(tuned, task.rows), neighbours=neighbours)


def fit_group_classifier(features: Array, groups: Array, fold: Fold, extends_grid: bool) -> Fit:
    """Fits logistic regression between the two groups, which predicts the first one's log-odds."""
    from ....probes.classifier import fit_classifier

    standardised = Features.standardise(features, fold.train)
    tuned = fit_classifier(standardised, groups, fold, extends_grid)
    return _make_fit(tuned, fold.test)


def _make_fit(tuned: TunedPredictions, test_rows: Array) -> Fit:
    return Fit(test_rows, tuned.test, tuned.validation, tuned.chosen, tuned.at_edge)


def scale_head_outputs(outputs: Array, task: Task) -> Fit:
    """Puts a head's outputs for the study's proteins on the scale of any other read-out's."""
    test = outputs[task.fold.test] / task.bounds
    validation = outputs[task.fold.validation] / task.bounds
    return Fit(task.rows, test, validation)


@dataclass(frozen=True)
class Regressor:
    """A user's scikit-learn estimator. Two are equal if their parameters and source are."""

    key: str  # a digest of those, which stands for the estimator in the cache
    estimator: Any = field(compare=False)

    @property
    def unset_seeds(self) -> list[str]:
        """The names of its `random_state` parameters that are None, nested ones included."""
        names = []
        for name, value in self.estimator.get_params().items():
            if name.endswith("random_state") and value is None:
                names.append(name)
        return names


def fit_regressor(features: Array, task: Task, regressor: Regressor, seed: int) -> Fit:
    """Fits a clone of a user's regressor to each protein, on standardised features.

    The seed goes to every `random_state` that the user left unset. A protein that was measured in
    no training cell is predicted as NaN.
    """
    from sklearn.base import clone

    standardised = task.standardise(features)
    train = task.fold.train
    predictions = np.full((len(task.rows), task.targets.shape[1]), np.nan)

    for column, is_measured in enumerate(np.isfinite(task.targets[train]).T):
        if not is_measured.any():
            continue
        measured_rows = train[is_measured]
        model: Any = clone(regressor.estimator)
        model.set_params(**dict.fromkeys(regressor.unset_seeds, seed))
        with user_code_lock:
            model.fit(standardised[measured_rows], task.targets[measured_rows, column])
            predictions[:, column] = np.ravel(model.predict(standardised[task.fold.test]))
    return Fit(task.rows, predictions)
