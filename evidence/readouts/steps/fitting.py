"""Tasks, and the read-outs that need no torch. No fit here knows the groups, but for the classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....engine.threads import users_code
from ....probes.arrays import Array, Features, Fold
from ....probes.grid import Tuned
from ....probes.knn import fit_knn
from ....probes.ridge import ALPHAS, fit_ridge
from ....probes.targets import scale_to_bounds, upper_bounds
from .values import Fit, FitOptions, Task


def task(values: Array, fold: Fold) -> Task:
    bounds = upper_bounds(values[fold.train])
    return Task(fold, scale_to_bounds(values, bounds).astype(np.float32), bounds, fold.test)


def measured(tasks: Sequence[Task]) -> Array:
    """Each test cell's targets, on its own fold's scale."""
    values = np.full(tasks[0].targets.shape, np.nan, np.float32)
    for one in tasks:
        values[one.rows] = one.targets[one.rows]
    return values


def tuned_fit(tuned: Tuned, rows: Array) -> Fit:
    return Fit(rows, tuned.test, tuned.validation, tuned.chosen, tuned.at_edge)


def ridge(features: Array, task: Task, options: FitOptions) -> Fit:
    grid = replace(ALPHAS, high=1e8) if options.is_of_tokens else ALPHAS
    tuned = fit_ridge(
        task.standardised(features), task.targets, task.fold, options.extends_grid, grid
    )
    return tuned_fit(tuned, task.rows)


def knn_std(features: Array, task: Task, options: FitOptions) -> Fit:
    return _knn(task.standardised(features), task, options)


def knn_raw(features: Array, task: Task, options: FitOptions) -> Fit:
    return _knn(Features.raw(features), task, options)


def _knn(features: Features, task: Task, options: FitOptions) -> Fit:
    tuned, neighbours = fit_knn(features, task.targets, task.fold, options.extends_grid)
    return replace(tuned_fit(tuned, task.rows), neighbours=neighbours)


def classifier(features: Array, groups: Array, fold: Fold, extends_grid: bool) -> Fit:
    from ....probes.classifier import fit_classifier

    return tuned_fit(
        fit_classifier(Features.standardised(features, fold.train), groups, fold, extends_grid),
        fold.test,
    )


def head_on_scale(outputs: Array, task: Task) -> Fit:
    """A head's outputs for the study's proteins, scaled like any other read-out's."""
    return Fit(
        task.rows,
        outputs[task.fold.test] / task.bounds,
        outputs[task.fold.validation] / task.bounds,
    )


@dataclass(frozen=True)
class Regressor:
    """A user's scikit-learn estimator, known by its parameters and source."""

    key: str
    estimator: Any = field(compare=False)

    @property
    def unseeded(self) -> list[str]:
        parameters = self.estimator.get_params().items()
        return [
            name for name, value in parameters if name.endswith("random_state") and value is None
        ]


def regressor(features: Array, task: Task, given: Regressor, seed: int) -> Fit:
    from sklearn.base import clone

    inputs, train = task.standardised(features), task.fold.train
    test = np.full((len(task.rows), task.targets.shape[1]), np.nan)
    for column, known in enumerate(np.isfinite(task.targets[train]).T):
        if known.any():
            model: Any = clone(given.estimator)
            model.set_params(**dict.fromkeys(given.unseeded, seed))
            with users_code:
                model.fit(inputs[train[known]], task.targets[train[known], column])
                test[:, column] = np.ravel(model.predict(inputs[task.fold.test]))
    return Fit(task.rows, test)
