"""Fits a study's read-outs, in every cross-validation fold and for every training seed.

A read-out is a probe on some features, a head, a control or a user's regressor. This module knows
which of them a study has and at which depths, and plans the cached calls that fit them.
"""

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
from .inputs import ReadoutInputs
from .names import PROBES, Readout
from .pairs import FoldPairs
from .steps import controls, fitting
from .steps.values import Fit, FitOptions, Fits, Task
from .tokens import TokenInputs

# The controls whose names take neither features nor a depth.
FIXED_CONTROLS = ("group_mean", "shuffled")


class Fitting:
    """Resolves the names of a study's read-outs, and fits each of them once."""

    def __init__(self, inputs: ReadoutInputs, fold_pairs: FoldPairs, method: Method) -> None:
        study = inputs.study
        self.inputs = inputs
        self.study = study
        self.runner = inputs.runner
        self.extends_grids = method.extends_grids
        # A user's own code may read anything, so its fits are cached for this run alone.
        self.run_id = uuid.uuid4().hex

        self.heads = Heads(inputs, method.count_head_seeds(study))
        # The published method always has a stand-in head. Otherwise a study must ask for one.
        wants_stand_in = method.name == "published" or "recipe" in study.head.model_fields_set
        self.has_head = inputs.has_head or wants_stand_in or study.head.ablations

        self.tokens = TokenInputs(inputs, study.tokens, fold_pairs) if study.tokens else None
        self.feature_sets = list_feature_sets(inputs, self.heads, self.tokens)

        # The slower probes run at the depths that the study names, and at the first and last.
        named_depths = study.probes.nonlinear_depths or inputs.depths
        self.nonlinear_depths = inputs.require_depths(
            [inputs.depths[0], *named_depths, inputs.z], "probes.nonlinear_depths"
        )

    def resolve(self, name_or_regressor: Any, depth: str) -> tuple[Readout, list[str]]:
        """Gives the read-out that a claim means at `depth`, and the depths it follows the claim to.

        There are none of those for `mlp@in`, which stays at `in` whatever the claim's depth, nor
        for a read-out that has no depth, such as the head.
        """
        readout = Readout.parse(name_or_regressor, self.run_id)
        depths = self.list_depths(readout)
        if not depths:
            return replace(readout, depth=None), []

        (checked_depth,) = self.inputs.require_depths([readout.depth or depth], readout.name)
        needs_tokens = self.feature_sets[readout.features].is_for_token_probes
        if needs_tokens and checked_depth not in depths:
            raise ClaimError(
                f"{readout.name} is read only at the depths {quote_all(depths)}, and not at "
                f"{checked_depth!r}. Name those as tokens.depths."
            )

        resolved = replace(readout, depth=checked_depth)
        if readout.depth:
            return resolved, []
        return resolved, depths

    def list_depths(self, readout: Readout) -> list[str]:
        """Lists the depths at which the study evaluates a read-out, if it has a depth at all."""
        if readout.regressor:
            return self.nonlinear_depths

        depthless_names = [*self.heads.recipes, *FIXED_CONTROLS]
        if readout.name in depthless_names:
            return []

        if readout.probe not in PROBES or readout.features not in self.feature_sets:
            feature_names = [name for name in self.feature_sets if name]
            raise ClaimError(
                f"This study has no read-out {readout.name!r}. Use a scikit-learn regressor, "
                f"one of {quote_all(depthless_names)}, or one of {quote_all(PROBES)}, "
                f"which may end in _on_ and one of {quote_all(feature_names)}."
            )

        feature_depths = self.feature_sets[readout.features].depths
        if feature_depths is not None:
            return feature_depths
        if PROBES[readout.probe].runs_at_every_depth:
            return self.inputs.depths
        return self.nonlinear_depths

    def is_across_embeddings(self, first: Readout, second: Readout) -> bool:
        """Says whether a comparison is of two embeddings or depths, and can use random pairs.

        Token probes cannot, as they predict only the look-alikes. Nor does a comparison with a
        fixed control count, as that stands for no embedding.
        """
        for readout in (first, second):
            if self._reads_token_cells(readout) or readout.name in FIXED_CONTROLS:
                return False

        first_depth = first.depth or self.inputs.z
        second_depth = second.depth or self.inputs.z
        return first.features != second.features or first_depth != second_depth

    def explain_missing_input(self, readout: Readout) -> str | None:
        """Says what the study lacks for this read-out, or gives None if it can be fitted."""
        if readout.name == "head" and self.study.head.scale == "unknown":
            return (
                "the head's scale is unknown, so its gaps cannot be compared with the measured ones"
            )
        return self.feature_sets[readout.features].explain_missing()

    def prepare(self, readouts: Iterable[Readout], other_calls: Iterable[Call[Any]] = ()) -> None:
        """Fits these read-outs in one parallel map, together with any other calls.

        Heads take longest to train, so they start first.
        """
        head_calls = []
        probe_calls = []
        for readout in readouts:
            if readout.name in self.heads.recipes:
                head_calls += self.heads.plan_first_training(readout.name)
            else:
                probe_calls += chain.from_iterable(self._plan_fits(readout))
        self.runner.prepare([*head_calls, *probe_calls, *other_calls])

    @cached_method
    def get_fits(self, readout: Readout) -> Fits:
        """Gives a read-out's predictions of the proteins, by fold and then by training seed."""
        return map_by_fold(self.runner, self._plan_fits(readout))

    @cached_method
    def get_classifiers(self, readout: Readout) -> Fits:
        """Gives each fold's one classifier between the two groups, on this read-out's features."""
        return [[fit] for fit in self.runner.map(self.plan_classifiers(readout))]

    @cached_method
    def plan_classifiers(self, readout: Readout) -> list[Call[Fit]]:
        """Plans a logistic regression between the two groups for each fold."""
        calls = []
        for features, fold in zip(self._load_features(readout), self.inputs.folds, strict=True):
            call = self.runner.plan(
                "Fitting classifiers",
                fitting.fit_group_classifier,
                features,
                groups=self.inputs.question.groups,
                fold=fold,
                extends_grid=self.extends_grids,
            )
            calls.append(call)
        return calls

    @cached_method
    def _plan_fits(self, readout: Readout) -> list[list[Call[Fit]]]:
        """Plans the fits of any kind of read-out, by fold and then by training seed."""
        tasks = self.inputs.get_tasks()
        if readout.name in self.heads.recipes:
            return self.heads.plan_fits(readout.name)

        if readout.name == "group_mean":
            groups = self.inputs.question.groups
            return [
                [self.runner.plan("Fitting controls", controls.fit_group_means, task, groups)]
                for task in tasks
            ]

        if readout.name == "shuffled":
            # This negative control is ridge regression on z, trained on other cells' targets.
            readout = Readout("linear")
            tasks = [
                controls.shuffle_targets(task, derive_seed(self.study.seed, "shuffle", fold_index))
                for fold_index, task in enumerate(tasks)
            ]
        elif self.tokens and self._reads_token_cells(readout):
            tasks = [self.tokens.get_task()]

        calls = []
        features_and_tasks = zip(self._load_features(readout), tasks, strict=True)
        for fold_index, (features, task) in enumerate(features_and_tasks):
            seeds = self._derive_training_seeds(fold_index)
            if readout.regressor:
                calls.append(self._plan_regressor(readout.regressor, features, task, seeds))
            else:
                calls.append(self._plan_probe(readout, features, task, seeds))
        return calls

    def _plan_regressor(
        self, regressor: fitting.Regressor, features: Array, task: Task, seeds: list[int]
    ) -> list[Call[Fit]]:
        """Plans a user's regressor in one fold: for each seed if it takes one, and else once."""
        if not regressor.unset_seeds:
            seeds = seeds[:1]
        label = "Fitting your regressor"
        return [
            self.runner.plan(label, fitting.fit_regressor, features, task, regressor, seed)
            for seed in seeds
        ]

    def _plan_probe(
        self, readout: Readout, features: Array, task: Task, seeds: list[int]
    ) -> list[Call[Fit]]:
        """Plans one of the PROBES in one fold: for each seed if it takes one, and else once."""
        probe = PROBES[readout.probe]
        options = FitOptions(
            extends_grid=self.extends_grids and bool(probe.setting),
            reads_tokens=self._reads_token_cells(readout),
        )
        if not probe.is_seeded:
            return [self.runner.plan(probe.label, probe.fit, features, task, options)]
        return [
            self.runner.plan(probe.label, probe.fit, features, task, replace(options, seed=seed))
            for seed in seeds
        ]

    def _derive_training_seeds(self, fold_index: int) -> list[int]:
        seed_indices = range(self.study.probes.seeds)
        return [derive_seed(self.study.seed, "probe", fold_index, index) for index in seed_indices]

    def _load_features(self, readout: Readout) -> Sequence[Array]:
        return self.feature_sets[readout.features].load(readout.depth or self.inputs.z)

    def _reads_token_cells(self, readout: Readout) -> bool:
        return self.feature_sets[readout.features].is_for_token_probes
