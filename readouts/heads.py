"""Protein heads as jobs: the model's own, the stand-in, and the stand-in with one thing changed."""

from dataclasses import replace

from ..engine.inputs import Input, all_later
from ..engine.jobs import Job
from ..engine.memo import remembered
from ..inputs.inputs import Inputs
from ..probes.arrays import Array, seed_for
from ..probes.recipes import SOURCE_RECIPE, HeadRecipe, ablations
from .jobs import fitting, nets
from .jobs.values import Fit, Task


class Heads:
    def __init__(self, inputs: Inputs, tasks: list[Job[Task]], seeds: int) -> None:
        self.inputs, self.tasks, self.seeds, study = inputs, tasks, seeds, inputs.study
        fair = HeadRecipe(squared_error=not inputs.data.kind.are_counts)
        recipe = SOURCE_RECIPE if study.head.recipe == "source" else fair
        self.ablations = ablations(recipe) if study.head.ablations else {}
        self.recipes = {"head": recipe, "reference_head": recipe} | self.ablations

    @remembered
    def outputs(self, name: str) -> list[list[Input[Array]]]:
        """The whole panel, by fold and seed."""
        if name == "head" and self.inputs.predictions:
            return [[self.inputs.predictions.part("panel")]] * len(self.tasks)
        recipe, targets = self.recipes[name], self.inputs.data.targets
        return [
            [Job("Scaling", nets.head_outputs, net.later, targets.later, recipe) for net in self._trained(recipe, fold)]
            for fold in range(len(self.tasks))
        ]

    def fits(self, name: str) -> list[list[Job[Fit]]]:
        if name == "head" and self.inputs.predictions:
            given = self.inputs.predictions.part("chosen")
            return [[Job("Scaling", fitting.head_on_scale, given.later, task.later)] for task in self.tasks]
        columns = self.inputs.proteins.part("columns")
        return [
            [Job("Scaling", nets.head_fit, outputs.later, columns.later, task.later) for outputs in by_seed]
            for by_seed, task in zip(self.outputs(name), self.tasks, strict=True)
        ]

    @remembered
    def _trained(self, recipe: HeadRecipe, fold: int) -> list[Job[Array]]:
        inputs = self.inputs
        z, targets, cells = inputs.embeddings.at(inputs.z).later, inputs.data.targets.later, inputs.folds[fold]
        only, wholes = None, [None] * self.seeds
        if not recipe.all_antibodies:
            only, wholes = inputs.columns, all_later(self._trained(replace(recipe, all_antibodies=True), fold))
        seeds = [seed_for(inputs.study.seed, "head", fold, number) for number in range(self.seeds)]
        return [
            Job("Training the head", nets.train_head, z, targets, cells, recipe, seed, only, whole)
            for seed, whole in zip(seeds, wholes, strict=True)
        ]
