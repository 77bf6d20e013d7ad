"""Fitting a study's read-outs."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from ...engine.memo import cached_method
from ...engine.runner import Call
from ...judge.methods import Method
from ...probes.arrays import Array, derive_seed
from ...study.errors import ClaimError, quote_all
from .features import list_feature_sets
from .heads import Heads, map_by_fold
from .material import ReadoutInputs
from .names import PROBES, Readout
from .pairs import FoldPairs
from .steps import controls, fitting
from .steps.values import Fit, FitOptions, Fits, Task
from .tokens import Tokens

WITHOUT_FEATURES = ("group_mean", "shuffled")


class Fitting:
    def __init__(self, material: ReadoutInputs, fold_pairs: FoldPairs, method: Method) -> None:
        self.run = uuid.uuid4().hex  # so that no fit of a user's own regressor outlives this
        self.material, self.study, self.extends_grids = (
            material,
            material.study,
            method.extends_grids,
        )
        self.runner = material.runner
        self.heads = Heads(material, method.head_seeds(self.study))
        # The published method is that of a study with a stand-in head. Otherwise a study must ask for one.
        wants_stand_in = method.name == "published" or "recipe" in self.study.head.model_fields_set
        self.has_head = material.has_head or wants_stand_in or self.study.head.ablations
        self.tokens = Tokens(material, self.study.tokens, fold_pairs) if self.study.tokens else None
        self.features = list_feature_sets(material, self.heads, self.tokens)
        wanted = self.study.probes.nonlinear_depths or material.depths
        self.nonlinear_depths = material.require_depths(
            [material.depths[0], *wanted, material.z], "probes.nonlinear_depths"
        )

    def list_depths(self, readout: Readout) -> list[str]:
        """Where the study evaluates a read-out; nowhere for one that has no depth."""
        if readout.regressor:
            return self.nonlinear_depths
        if readout.name in (*self.heads.recipes, *WITHOUT_FEATURES):
            return []
        if readout.probe not in PROBES or readout.features not in self.features:
            probes, others = quote_all(PROBES), quote_all([*self.heads.recipes, *WITHOUT_FEATURES])
            raise ClaimError(
                f"This study has no read-out {readout.name!r}. Use a scikit-learn regressor, one of {others}, or one "
                f"of {probes}, which may end in _on_ and one of {quote_all(filter(None, self.features))}."
            )
        if (depths := self.features[readout.features].depths) is not None:
            return depths
        return (
            self.material.depths
            if PROBES[readout.probe].runs_at_every_depth
            else self.nonlinear_depths
        )

    def resolve(self, named: Any, depth: str) -> tuple[Readout, list[str]]:
        """The read-out at `depth`, and the depths over which it moves. `mlp@in` stays at `in`."""
        readout = Readout.parse(named, self.run)
        if not (depths := self.list_depths(readout)):
            return replace(readout, depth=None), []
        (at,) = self.material.require_depths([readout.depth or depth], readout.name)
        return replace(readout, depth=at), [] if readout.depth else depths

    def read_other_embeddings(self, one: Readout, other: Readout) -> bool:
        """Token probes predict only the look-alikes, and a control without features reads no embedding."""
        if any(
            self.features[of.features].is_of_tokens or of.name in WITHOUT_FEATURES
            for of in (one, other)
        ):
            return False
        return (one.features, one.depth or self.material.z) != (
            other.features,
            other.depth or self.material.z,
        )

    def lacks(self, readout: Readout) -> str | None:
        """The input without which this read-out cannot be fitted."""
        if readout.name == "head" and self.study.head.scale == "unknown":
            return (
                "the head's scale is unknown, so its gaps cannot be held against the measured ones"
            )
        return self.features[readout.features].lacks()

    def prepare(self, readouts: Iterable[Readout], others: Iterable[Call[Any]] = ()) -> None:
        """Fits these in one parallel map with some `others`. Heads take longest, so they start first."""
        heads, probes = [], []
        for readout in readouts:
            if readout.name in self.heads.recipes:
                heads += self.heads.plan_first_training(readout.name)
            else:
                probes += chain.from_iterable(self._plan_fits(readout))
        self.runner.prepare([*heads, *probes, *others])

    @cached_method
    def fits(self, readout: Readout) -> Fits:
        return map_by_fold(self.runner, self._plan_fits(readout))

    @cached_method
    def classifiers(self, readout: Readout) -> Fits:
        return [[fit] for fit in self.runner.map(self.plan_classifiers(readout))]

    @cached_method
    def plan_classifiers(self, readout: Readout) -> list[Call[Fit]]:
        groups = self.material.question.groups
        return [
            self.runner.plan(
                "Fitting classifiers",
                fitting.classifier,
                features,
                groups,
                fold,
                self.extends_grids,
            )
            for features, fold in zip(self.get_features(readout), self.material.folds, strict=True)
        ]

    @cached_method
    def _plan_fits(self, readout: Readout) -> list[list[Call[Fit]]]:
        """By fold, and then by training seed."""
        runner, tasks = self.runner, self.material.tasks()
        if readout.name in self.heads.recipes:
            return self.heads.plan_fits(readout.name)
        if readout.name == "group_mean":
            groups = self.material.question.groups
            return [
                [runner.plan("Fitting controls", controls.group_mean, task, groups)]
                for task in tasks
            ]
        if readout.name == "shuffled":
            seeds = [derive_seed(self.study.seed, "shuffle", fold) for fold in range(len(tasks))]
            tasks = list(map(controls.shuffled, tasks, seeds))
            readout = Readout("linear")
        elif self.tokens and self.features[readout.features].is_of_tokens:
            tasks = [self.tokens.task()]
        by_fold = zip(self.get_features(readout), tasks, strict=True)
        return [
            self._probe(readout, features, task, fold)
            for fold, (features, task) in enumerate(by_fold)
        ]

    def get_features(self, readout: Readout) -> Sequence[Array]:
        return self.features[readout.features].by_fold(readout.depth or self.material.z)

    def _probe(self, readout: Readout, features: Array, task: Task, fold: int) -> list[Call[Fit]]:
        seeds = [
            derive_seed(self.study.seed, "probe", fold, number)
            for number in range(self.study.probes.seeds)
        ]
        if given := readout.regressor:
            seeds = seeds if given.unseeded else seeds[:1]
            return [
                self.runner.plan(
                    "Fitting your regressor", fitting.regressor, features, task, given, seed
                )
                for seed in seeds
            ]
        probe = PROBES[readout.probe]
        options = FitOptions(
            self.extends_grids and bool(probe.setting), self.features[readout.features].is_of_tokens
        )
        each = [replace(options, seed=seed) for seed in seeds] if probe.is_seeded else [options]
        return [self.runner.plan(probe.label, probe.fit, features, task, one) for one in each]
