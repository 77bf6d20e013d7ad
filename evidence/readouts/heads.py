"""Protein heads as jobs: the model's own, the stand-in, and the stand-in with one thing changed."""

from dataclasses import replace

from ...engine.inputs import all_later
from ...engine.jobs import Job
from ...engine.memo import remembered
from ...probes.arrays import Array, seed_for
from ...probes.recipes import SOURCE_RECIPE, HeadRecipe, ablations
from .jobs import fitting, nets
from .jobs.values import Fit, Task
from .material import Material


class Heads:
    def __init__(self, material: Material, tasks: list[Job[Task]], seeds: int) -> None:
        self.material, self.tasks, self.seeds, study = material, tasks, seeds, material.study
        fair = HeadRecipe(squared_error=not material.question.kind.are_counts)
        recipe = SOURCE_RECIPE if study.head.recipe == "source" else fair
        self.ablations = ablations(recipe) if study.head.ablations else {}
        self.recipes = {"head": recipe, "reference_head": recipe} | self.ablations

    @remembered
    def outputs(self, name: str) -> list[list[Array]]:
        """The whole panel, by fold and seed."""
        if name == "head" and (given := self.material.head()):
            return [[given.panel]] * len(self.tasks)
        recipe, targets = self.recipes[name], self.material.question.targets
        return [
            [Job("Scaling", nets.head_outputs, net.later, targets, recipe).later for net in self._trained(recipe, fold)]
            for fold in range(len(self.tasks))
        ]

    def fits(self, name: str) -> list[list[Job[Fit]]]:
        if name == "head" and (given := self.material.head()):
            return [[Job("Scaling", fitting.head_on_scale, given.chosen, task.later)] for task in self.tasks]
        columns = self.material.question.columns
        return [
            [Job("Scaling", nets.head_fit, outputs, columns, task.later) for outputs in by_seed]
            for by_seed, task in zip(self.outputs(name), self.tasks, strict=True)
        ]

    @remembered
    def _trained(self, recipe: HeadRecipe, fold: int) -> list[Job[Array]]:
        material = self.material
        z, targets, cells = material.at(material.z), material.question.targets, material.folds[fold]
        only, wholes = None, [None] * self.seeds
        if not recipe.all_antibodies:
            only, wholes = (
                material.question.columns,
                all_later(self._trained(replace(recipe, all_antibodies=True), fold)),
            )
        seeds = [seed_for(material.study.seed, "head", fold, number) for number in range(self.seeds)]
        return [
            Job("Training the head", nets.train_head, z, targets, cells, recipe, seed, only, whole)
            for seed, whole in zip(seeds, wholes, strict=True)
        ]
