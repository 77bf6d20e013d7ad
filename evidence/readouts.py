"""Read-outs by name, and the jobs that fit them. docs/claims.md lists the names."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..probes import recipes
from ..probes.arrays import seed_for
from ..study.errors import StudyError, listed
from .fingerprints import estimator_digest
from .inputs import Inputs
from .jobs import Job, gather, per_instance
from .steps import controls, fitting, reading
from .steps.shared import Fits, Result
from .tokens import BASELINES, SUMMARIES, TokenPlan

PROBES = ("linear", "mlp", "knn_std", "knn_raw")
CONTROLS = ("linear_on_pca", "linear_on_library_size", "group_mean", "shuffled")
PANELS = ("linear_on_head_outputs", "linear_on_measured")


@dataclass(frozen=True)
class Readout:
    """`depth` is None for one that reads no depth of the model's choosing, such as the head."""

    name: str
    depth: str | None = None
    own: fitting.Regressor | None = None

    def __str__(self) -> str:
        return f"{self.name}@{self.depth}" if self.depth else self.name


class Readouts:
    def __init__(self, inputs: Inputs, tokens: TokenPlan | None) -> None:
        self.inputs, self.study, self.tasks, self.tokens = inputs, inputs.study, inputs.tasks, tokens
        self.extend = self.study.method == "calibrated"
        wanted = self.study.probes.nonlinear_depths or inputs.depths
        self.nonlinear_depths = inputs.require_depths([inputs.depths[0], *wanted, inputs.z], "probes.nonlinear_depths")
        is_counts = self.study.data.protein_scale == "counts"
        is_source = self.study.head.recipe == "source"
        recipe = recipes.SOURCE_RECIPE if is_source else recipes.HeadRecipe(squared_error=not is_counts)
        self.ablations = recipes.ablations(recipe) if self.study.head.ablations else {}
        self.recipes = {"reference_head": recipe} | self.ablations
        self.predictions: Result | None = None
        if key := self.study.head.predictions:
            as_counts = (self.study.head.scale or self.study.data.protein_scale) == "counts"
            cells = inputs.cells.part("ids", "antibodies", "chosen", "values", "counts")
            read = Job(
                "Reading predictions",
                reading.predictions,
                inputs.data,
                key,
                self.study.data.rna_key,
                as_counts,
                cells,
            )
            self.predictions = read.part("outputs", "chosen")
            gather(fit for fold in self.fits(Readout("head")) for fit in fold)
        else:
            self.recipes["head"] = recipe

    def depths_of(self, name: str) -> list[str]:
        """Where the study evaluates a read-out; nowhere for one that has no depth."""
        probe, _, features = name.partition("_on_")
        if name in ("head", *self.recipes, *CONTROLS, *PANELS):
            return []
        if self.tokens and probe in PROBES and features in (*SUMMARIES, *BASELINES):
            return [] if features == "expression" else self.tokens.depths
        if name in PROBES or (name == "linear_on_random_weights" and self.study.controls.random_weights):
            return self.inputs.depths if probe == "linear" else self.nonlinear_depths
        known = listed([*PROBES, "head", *CONTROLS, *self.ablations])
        raise StudyError(f"This study has no read-out {name!r}. Use a scikit-learn regressor, or one of {known}.")

    def resolve(self, readout: Any, depth: str | None) -> tuple[Readout, list[str]]:
        """The read-out at `depth`, and the depths over which it moves. `mlp@in` stays at `in`."""
        if isinstance(readout, str):
            name, _, pinned = readout.partition("@")
            found, depths = Readout(name), self.depths_of(name)
        else:
            name = re.sub(r" at 0x\w+", "", " ".join(repr(readout).split()))
            own = fitting.Regressor(estimator_digest(readout), readout)
            found, depths, pinned = Readout(name, own=own), self.nonlinear_depths, ""
        if not depths:
            return found, []
        (at,) = self.inputs.require_depths([pinned or str(depth or self.inputs.z)], name)
        return replace(found, depth=at), [] if pinned else depths

    def lacks(self, readout: Readout) -> str | None:
        """The input without which this read-out cannot be fitted."""
        features = readout.name.partition("_on_")[2]
        if features == "pca" and not self.inputs.counts:
            return "the data has no RNA matrix"
        if features == "library_size" and not (self.inputs.counts and self.inputs.rna["whole"]):
            return "the data has no raw RNA counts"
        if self.tokens and features in (*SUMMARIES, *BASELINES):
            return self.tokens.task["lacks"] or None
        return None

    def require_rna_for(self, key: str) -> None:
        if not self.inputs.counts:
            raise StudyError(f"{key} needs principal components, and the data has no RNA matrix.")

    @cached_property
    def components(self) -> list[Job]:
        rna, is_counts = self.inputs.counts, not self.inputs.rna["fault"]
        return [Job("Finding RNA components", controls.components, rna, is_counts, task) for task in self.tasks]

    @per_instance
    def fits(self, readout: Readout) -> Fits:
        name, z = readout.name, self.inputs.features(self.inputs.z)
        if name == "head" and self.predictions:
            return [[Job("Scaling", fitting.own_head, self.predictions, task, self.inputs.ids)] for task in self.tasks]
        if name in self.recipes:
            return [self._heads(self.recipes[name], fold) for fold in range(len(self.tasks))]
        if name == "group_mean":
            return [[Job("Fitting controls", controls.group_mean, task)] for task in self.tasks]
        if name == "shuffled":
            seeds = [seed_for(self.study.seed, "shuffle", fold) for fold in range(len(self.tasks))]
            dealt = [Job("Shuffling", controls.shuffled, *own) for own in zip(self.tasks, seeds, strict=True)]
            return [self._probe(Readout("linear"), z, task, 0) for task in dealt]
        summary = name.partition("_on_")[2]
        if self.tokens and not readout.own and summary in (*SUMMARIES, *BASELINES):
            return [self._probe(readout, self.tokens.features(summary, readout.depth), self.tokens.task, 0, True)]
        inputs = zip(self._features(readout), self.tasks, strict=True)
        return [self._probe(readout, features, task, fold) for fold, (features, task) in enumerate(inputs)]

    @per_instance
    def classifiers(self, readout: Readout) -> Fits:
        inputs = zip(self._features(readout), self.tasks, strict=True)
        return [[Job("Fitting classifiers", fitting.classifier, *own, self.extend)] for own in inputs]

    def _features(self, readout: Readout) -> list[Result]:
        """For each fold."""
        source = "" if readout.own else readout.name.partition("_on_")[2]
        if source == "pca":
            return list(self.components)
        if source == "library_size":
            return [Job("Fitting controls", controls.library_size, self.inputs.counts)] * len(self.tasks)
        if source == "measured":
            values = self.inputs.cells.part("values")
            return [Job("Fitting controls", controls.panel, [values], "values", task) for task in self.tasks]
        if source == "head_outputs":
            heads = [[self.predictions]] * len(self.tasks) if self.predictions else self.fits(Readout("head"))
            return [
                Job("Fitting controls", controls.panel, own, "outputs", task)
                for own, task in zip(heads, self.tasks, strict=True)
            ]
        return [self.inputs.features(readout.depth or self.inputs.z, source == "random_weights")] * len(self.tasks)

    def _probe(self, readout: Readout, features: Result, task: Job, fold: int, of_tokens: bool = False) -> list[Job]:
        probe, seeds = readout.name.partition("_on_")[0], self._seeds("probe", fold, self.study.probes.seeds)
        if readout.own:
            seeds = seeds if fitting.unseeded(readout.own.estimator) else seeds[:1]
            return [
                Job("Fitting your regressor", fitting.regressor, features, task, readout.own, seed) for seed in seeds
            ]
        if probe == "linear":
            return [Job("Fitting ridge", fitting.ridge, features, task, self.extend, 1e8 if of_tokens else 1e6)]
        if probe == "mlp":
            schedule = recipes.TOKEN_MLP if of_tokens else recipes.MLP
            return [Job("Training MLPs", fitting.mlp, features, task, schedule, seed) for seed in seeds]
        return [Job("Fitting kNN", fitting.knn, features, task, self.extend, probe == "knn_std")]

    def _heads(self, recipe: recipes.HeadRecipe, fold: int) -> list[Job]:
        given = (
            self.inputs.features(self.inputs.z),
            self.inputs.cells.part("values", "counts", "chosen"),
            self.tasks[fold],
        )
        count = 1 if self.study.head.recipe == "source" and not self.extend else self.study.probes.seeds
        wholes = [None] * count if recipe.all_antibodies else self._heads(replace(recipe, all_antibodies=True), fold)
        both = zip(self._seeds("head", fold, count), wholes, strict=True)
        return [Job("Training the head", fitting.head, *given, recipe, seed, whole) for seed, whole in both]

    def _seeds(self, step: str, fold: int, count: int) -> list[int]:
        return [seed_for(self.study.seed, step, fold, number) for number in range(count)]
