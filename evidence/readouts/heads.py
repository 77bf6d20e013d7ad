"""Protein heads: the model's own, the stand-in, and the stand-in with one thing changed."""

from dataclasses import replace
from itertools import chain
from typing import TypeVar

from ...engine.memo import cached_method
from ...engine.runner import Call, Runner
from ...probes.arrays import Array, derive_seed
from ...probes.recipes import SOURCE_RECIPE, HeadRecipe, ablations
from .material import ReadoutInputs
from .steps import fitting, nets
from .steps.values import Fit

T = TypeVar("T")


class Heads:
    def __init__(self, material: ReadoutInputs, seeds: int) -> None:
        self.material, self.runner, self.seeds, study = (
            material,
            material.runner,
            seeds,
            material.study,
        )
        fair = HeadRecipe(squared_error=not material.question.kind.are_counts)
        recipe = SOURCE_RECIPE if study.head.recipe == "source" else fair
        self.ablations = ablations(recipe) if study.head.ablations else {}
        self.recipes = {"head": recipe, "reference_head": recipe} | self.ablations

    def plan_first_training(self, name: str) -> list[Call[Array]]:
        """Plans the nets that this head needs and that wait for no other, so that they can start with other fits."""
        if name == "head" and self.material.has_head:
            return []
        recipe = replace(self.recipes[name], all_antibodies=True)
        return [net for by_seed in self._plan_nets(recipe) for net in by_seed]

    def outputs(self, name: str) -> list[list[Array]]:
        """Gives the whole panel, by fold and seed."""
        if name == "head" and (given := self.material.head()):
            return [[given.panel]] * len(self.material.folds)
        recipe, targets = self.recipes[name], self.material.question.targets
        calls = [
            [
                self.runner.plan("Scaling", nets.head_outputs, expected, targets, recipe)
                for expected in by_seed
            ]
            for by_seed in map_by_fold(self.runner, self._plan_nets(recipe))
        ]
        return map_by_fold(self.runner, calls)

    def plan_fits(self, name: str) -> list[list[Call[Fit]]]:
        tasks, columns = self.material.tasks(), self.material.question.columns
        if name == "head" and (given := self.material.head()):
            return [
                [self.runner.plan("Scaling", fitting.head_on_scale, given.chosen, task)]
                for task in tasks
            ]
        return [
            [
                self.runner.plan("Scaling", nets.head_fit, outputs, columns, task)
                for outputs in by_seed
            ]
            for by_seed, task in zip(self.outputs(name), tasks, strict=True)
        ]

    @cached_method
    def _plan_nets(self, recipe: HeadRecipe) -> list[list[Call[Array]]]:
        material = self.material
        z, targets = material.at(material.z), material.question.targets

        # CLR needs the whole panel, so a head of only some antibodies takes the rest from a whole one.
        only, wholes = None, [[None] * self.seeds] * len(material.folds)
        if not recipe.all_antibodies:
            only = material.question.columns
            wholes = map_by_fold(self.runner, self._plan_nets(replace(recipe, all_antibodies=True)))

        calls = []
        for number, fold in enumerate(material.folds):
            seeds = [
                derive_seed(material.study.seed, "head", number, seed) for seed in range(self.seeds)
            ]
            calls.append(
                [
                    self.runner.plan(
                        "Training the head",
                        nets.train_head,
                        z,
                        targets,
                        fold,
                        recipe,
                        seed,
                        only,
                        whole,
                    )
                    for seed, whole in zip(seeds, wholes[number], strict=True)
                ]
            )
        return calls


def map_by_fold(runner: Runner, calls: list[list[Call[T]]]) -> list[list[T]]:
    """Gives the results by fold and seed, of one parallel map."""
    runner.prepare(chain.from_iterable(calls))
    return [[call.result for call in by_seed] for by_seed in calls]
