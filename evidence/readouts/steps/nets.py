"""The steps that need torch: the MLP and the stand-in head."""

from collections.abc import Iterator

import numpy as np

from ....engine.runner import uses_torch
from ....probes.arrays import Array, Fold, blocks
from ....probes.recipes import MLP, TOKEN_MLP, HeadRecipe
from ....probes.targets import clr
from ....reading.cells import Targets
from .fitting import head_on_scale
from .values import Fit, FitOptions, Task


@uses_torch
def mlp(features: Array, task: Task, options: FitOptions) -> Fit:
    from ....probes.network import fit_mlp

    schedule = TOKEN_MLP if options.is_of_tokens else MLP
    return Fit(
        task.rows,
        fit_mlp(task.standardised(features), task.targets, task.fold, schedule, options.seed),
    )


def _counts_fitted(targets: Targets, recipe: HeadRecipe) -> Array | None:
    return targets.counts if recipe.fit_counts and not recipe.squared_error else None


@uses_torch
def train_head(
    z: Array,
    targets: Targets,
    fold: Fold,
    recipe: HeadRecipe,
    seed: int,
    only: Array | None,
    whole: Array | None,
) -> Iterator[Array]:
    """The expected panel. CLR needs all of it, so a head of `only` some columns takes the rest from a `whole` one."""
    from ....probes.head import fit_head

    expected = fit_head(
        z, targets.values, _counts_fitted(targets, recipe), only, fold, recipe, seed
    )
    for rows, own in zip(blocks(np.arange(len(z))), expected, strict=True):
        yield own if whole is None else np.where(np.isnan(own), whole[rows], own)


def head_outputs(expected: Array, targets: Targets, recipe: HeadRecipe) -> Iterator[Array]:
    """On the scale of the measured values."""
    for rows in blocks(np.arange(len(expected))):
        yield expected[rows] if _counts_fitted(targets, recipe) is None else clr(expected[rows])


def head_fit(outputs: Array, columns: Array, task: Task) -> Fit:
    return head_on_scale(outputs[:, columns], task)
