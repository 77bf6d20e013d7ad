"""The protein heads that serve as read-outs: the model's own, a stand-in, and its ablations.

A head predicts the antibody panel from z, the final embedding. The read-out "head" is the model's
own if it has one, and otherwise a stand-in that is trained here. "reference_head" is always the
stand-in, and an ablation is the stand-in with one thing in its recipe changed.
"""

from dataclasses import replace
from itertools import chain
from typing import TypeVar

from ...engine.memo import cached_method
from ...engine.runner import Call, Runner
from ...probes.arrays import Array, derive_seed
from ...probes.recipes import SOURCE_RECIPE, HeadRecipe, make_ablations
from ...reading.cells import Predictions
from .inputs import ReadoutInputs
from .steps import fitting, nets
from .steps.values import Fit

T = TypeVar("T")


class Heads:
    """Plans the training of a study's heads. Nested lists are by fold, then by training seed."""

    def __init__(self, inputs: ReadoutInputs, n_seeds: int) -> None:
        self.inputs = inputs
        self.runner = inputs.runner
        self.n_seeds = n_seeds

        settings = inputs.study.head
        if settings.recipe == "source":
            recipe = SOURCE_RECIPE
        else:
            recipe = HeadRecipe(squared_error=not inputs.question.kind.are_counts)

        # Both are by the name of the read-out.
        self.ablations = make_ablations(recipe) if settings.ablations else {}
        self.recipes = {"head": recipe, "reference_head": recipe} | self.ablations

    def plan_first_training(self, name: str) -> list[Call[Array]]:
        """Plans those of a head's nets that wait for no other, so they can start with other fits.

        A head of only some antibodies has to wait for the nets of the whole panel.
        """
        if name == "head" and self.inputs.has_head:
            return []
        whole_panel_recipe = replace(self.recipes[name], all_antibodies=True)
        return list(chain.from_iterable(self._plan_nets(whole_panel_recipe)))

    def predict_panels(self, name: str) -> list[list[Array]]:
        """Gives a head's outputs for the whole panel, on the scale of the measured values."""
        own_head = self._get_own_head(name)
        if own_head:
            return [[own_head.panel]] * len(self.inputs.folds)

        recipe = self.recipes[name]
        targets = self.inputs.question.targets
        calls = []
        for expected_by_seed in map_by_fold(self.runner, self._plan_nets(recipe)):
            fold_calls = [
                self.runner.plan("Scaling", nets.transform_expected_panel, panel, targets, recipe)
                for panel in expected_by_seed
            ]
            calls.append(fold_calls)
        return map_by_fold(self.runner, calls)

    def plan_fits(self, name: str) -> list[list[Call[Fit]]]:
        """Plans a head's predictions of the study's proteins, in the form of any read-out's."""
        tasks = self.inputs.get_tasks()
        own_head = self._get_own_head(name)
        if own_head:
            return [
                [self.runner.plan("Scaling", fitting.scale_head_outputs, own_head.chosen, task)]
                for task in tasks
            ]

        columns = self.inputs.question.target_columns
        calls = []
        for panels_by_seed, task in zip(self.predict_panels(name), tasks, strict=True):
            fold_calls = [
                self.runner.plan("Scaling", nets.make_head_fit, panel, columns, task)
                for panel in panels_by_seed
            ]
            calls.append(fold_calls)
        return calls

    def _get_own_head(self, name: str) -> Predictions | None:
        """Gives the predictions of the model's own head, if that is what this name stands for."""
        return self.inputs.get_head_predictions() if name == "head" else None

    @cached_method
    def _plan_nets(self, recipe: HeadRecipe) -> list[list[Call[Array]]]:
        inputs = self.inputs
        z = inputs.get_embedding(inputs.z)

        if recipe.all_antibodies:
            fitted_columns = None
            whole_panels = [[None] * self.n_seeds] * len(inputs.folds)
        else:
            # The centred log ratio needs the whole panel, so a head of only some antibodies takes
            # the rest from a head of all of them.
            fitted_columns = inputs.question.target_columns
            whole_panel_nets = self._plan_nets(replace(recipe, all_antibodies=True))
            whole_panels = map_by_fold(self.runner, whole_panel_nets)

        calls = []
        for fold_index, fold in enumerate(inputs.folds):
            fold_calls = []
            for seed_index in range(self.n_seeds):
                call = self.runner.plan(
                    "Training the head",
                    nets.train_head,
                    z,
                    inputs.question.targets,
                    fold,
                    recipe,
                    seed=derive_seed(inputs.study.seed, "head", fold_index, seed_index),
                    fitted_columns=fitted_columns,
                    whole_panel=whole_panels[fold_index][seed_index],
                )
                fold_calls.append(call)
            calls.append(fold_calls)
        return calls


def map_by_fold(runner: Runner, calls: list[list[Call[T]]]) -> list[list[T]]:
    """Runs the calls of all folds and seeds in one parallel map, and nests the results alike."""
    runner.prepare(chain.from_iterable(calls))
    results = []
    for fold_calls in calls:
        results.append([call.result for call in fold_calls])
    return results
