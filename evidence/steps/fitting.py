"""One read-out on one fold. Each gives unclipped `test` predictions and the `rows` of those cells."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...probes.arrays import Features
from ...probes.grid import Tuned
from ...probes.recipes import HeadRecipe, Schedule
from ...probes.ridge import ALPHAS, fit_ridge
from ...probes.targets import clr
from ...study.errors import StudyError, listed
from .shared import Result, Values, fold_of


@dataclass(frozen=True)
class Regressor:
    key: str
    estimator: Any = field(compare=False)


def _standardised(features: Result, task: Result) -> Features:
    return Features.standardised(features["values"], task["train"])


def _results(fit: Tuned, task: Result) -> Values:
    return vars(fit) | {"rows": task["rows"]}


def ridge(features: Result, task: Result, extend: bool, highest: float) -> Values:
    grid = replace(ALPHAS, high=highest)
    return _results(fit_ridge(_standardised(features, task), task["targets"], fold_of(task), extend, grid), task)


def classifier(features: Result, task: Result, extend: bool) -> Values:
    from ...probes.classifier import fit_classifier

    return _results(fit_classifier(_standardised(features, task), task["groups"], fold_of(task), extend), task)


def knn(features: Result, task: Result, extend: bool, standardise: bool) -> Values:
    from ...probes.neighbours import fit_knn

    inputs = _standardised(features, task) if standardise else Features.raw(features["values"])
    fit, neighbours = fit_knn(inputs, task["targets"], fold_of(task), extend)
    return _results(fit, task) | {"neighbours": neighbours[task["groups"][task["test"]] >= 0]}


def mlp(features: Result, task: Result, schedule: Schedule, seed: int) -> Values:
    from ...probes.mlp import fit_mlp

    test = fit_mlp(_standardised(features, task), task["targets"], fold_of(task), schedule, seed)
    return {"test": test, "rows": task["rows"]}


def regressor(features: Result, task: Result, own: Regressor, seed: int) -> Values:
    from sklearn.base import clone

    inputs, targets, train = _standardised(features, task), task["targets"], task["train"]
    test = np.full((len(task["test"]), targets.shape[1]), np.nan)
    for column, known in enumerate(np.isfinite(targets[train]).T):
        if known.any():
            model: Any = clone(own.estimator)
            model.set_params(**dict.fromkeys(unseeded(model), seed))
            model.fit(inputs[train[known]], targets[train[known], column])
            test[:, column] = np.ravel(model.predict(inputs[task["test"]]))
    return {"test": test, "rows": task["rows"]}


def unseeded(estimator: Any) -> list[str]:
    return [name for name, to in estimator.get_params().items() if name.endswith("random_state") and to is None]


def head(z: Result, panel: Result, task: Result, recipe: HeadRecipe, seed: int, whole: Result | None) -> Values:
    """CLR needs the whole panel, so a head of the chosen proteins alone takes the rest from the `whole` one."""
    from ...probes.head import fit_head

    counts = panel["counts"] if recipe.fit_counts and not recipe.squared_error else None
    expected = fit_head(z["values"], panel["values"], counts, panel["chosen"], fold_of(task), recipe, seed)
    if whole:
        expected = np.where(np.isnan(expected), whole["expected"], expected)
    outputs = expected if counts is None else clr(expected)
    return _scaled(outputs[:, panel["chosen"]], task) | {"expected": expected, "outputs": outputs}


def own_head(predictions: Result, task: Result, cells: Result) -> Values:
    """The user's predictions, scaled like any other read-out's."""
    outputs, test = predictions["outputs"][:, predictions["chosen"]], task["test"]
    if len(lacking := test[~np.isfinite(outputs[test]).all(1)]):
        raise StudyError(
            f"head.predictions has no value for {len(lacking):,} test cells, such as "
            f"{listed(cells['ids'][lacking[:3]])}. Predict every test cell."
        )
    return _scaled(outputs, task)


def _scaled(outputs: Any, task: Result) -> Values:
    return {part: outputs[task[part]] / task["bounds"] for part in ("validation", "test")} | {"rows": task["rows"]}
