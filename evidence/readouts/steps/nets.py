"""Trains the read-outs that need torch: the MLP and the stand-in head.

The stand-in head is a net that predicts the whole antibody panel from z, the final embedding. It
stands in for a model's own protein head. Torch is imported only when a net is trained, so a run
whose results are all cached never loads it.
"""

from collections.abc import Iterator

import numpy as np

from ....engine.runner import uses_torch
from ....probes.arrays import Array, Fold, split_into_blocks
from ....probes.recipes import MLP, TOKEN_MLP, HeadRecipe
from ....probes.targets import compute_clr
from ....reading.cells import Targets
from .fitting import scale_head_outputs
from .values import Fit, FitOptions, Task


@uses_torch
def train_mlp(features: Array, task: Task, options: FitOptions) -> Fit:
    """Trains one multilayer perceptron for all the study's proteins, on standardised features."""
    from ....probes.network import fit_mlp

    schedule = TOKEN_MLP if options.reads_tokens else MLP
    standardised = task.standardise(features)
    predictions = fit_mlp(standardised, task.targets, task.fold, schedule, options.seed)
    return Fit(task.rows, predictions)


@uses_torch
def train_head(
    z: Array,
    targets: Targets,
    fold: Fold,
    recipe: HeadRecipe,
    seed: int,
    fitted_columns: Array | None,
    whole_panel: Array | None,
) -> Iterator[Array]:
    """Trains a stand-in head, and yields every cell's expected panel in blocks of rows.

    With `fitted_columns`, the head is fitted to those antibodies alone. The centred log ratio (CLR)
    needs all of them, so the rest come from `whole_panel`, the output of a head fitted to all.
    """
    from ....probes.head import fit_head

    counts = _get_fitted_counts(targets, recipe)
    expected_blocks = fit_head(z, targets.values, counts, fitted_columns, fold, recipe, seed)
    for rows, expected in zip(split_into_blocks(np.arange(len(z))), expected_blocks, strict=True):
        if whole_panel is None:
            yield expected
        else:
            yield np.where(np.isnan(expected), whole_panel[rows], expected)


def transform_expected_panel(
    expected: Array, targets: Targets, recipe: HeadRecipe
) -> Iterator[Array]:
    """Yields a stand-in head's outputs on the scale of the measured values, in blocks of rows.

    Expected counts get the same CLR as measured counts. Any other head is on that scale already.
    """
    predicts_counts = _get_fitted_counts(targets, recipe) is not None
    for rows in split_into_blocks(np.arange(len(expected))):
        if predicts_counts:
            yield compute_clr(expected[rows])
        else:
            yield expected[rows]


def make_head_fit(panel: Array, columns: Array, task: Task) -> Fit:
    """Takes the study's proteins from a head's whole panel, and scales them as the targets are."""
    return scale_head_outputs(panel[:, columns], task)


def _get_fitted_counts(targets: Targets, recipe: HeadRecipe) -> Array | None:
    """Gives the counts to which this head is fitted, or None if it is fitted to scaled values."""
    if recipe.fit_counts and not recipe.squared_error:
        return targets.counts
    return None
