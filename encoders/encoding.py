"""A model that cellclaims runs on the counts, a shard of cells at a time."""

import uuid
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import PrivateAttr

from ..engine.fingerprints import digest
from ..engine.machine import hardware_name
from ..engine.runner import Call, Runner
from ..engine.threads import single_threaded
from ..probes.arrays import Array, Fold, derive_seed
from ..reading.cells import Counts
from ..reading.genes import Genes
from . import steps
from .model import Files, Model, ModelInputs, Outputs, Precision, require_counts
from .protocol import Encoder
from .steps import Description, Recipe, Variant


class EncodingModel(Model):
    """A model that cellclaims runs on the RNA counts."""

    may_have_tokens: ClassVar[bool] = True
    is_users_code: ClassVar[bool] = False

    _description: Description = PrivateAttr()

    @abstractmethod
    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        """An encoder for counts whose columns are `genes`."""

    @property
    def asked_precision(self) -> str | None:
        """A format, or "auto"; None for a model that chooses its own."""
        return None

    def open(self, inputs: ModelInputs) -> Self:
        require_counts(inputs.cells.rna)
        if self.is_users_code and not inputs.run_key:
            inputs = replace(inputs, run_key=self._make_run_key(inputs))
        opened = super().open(inputs)
        counts, exact = inputs.cells.rna.counts, Recipe(self, inputs, "fp32")
        opened._description = opened.plan_step(
            exact, "Loading the model", steps.describe, counts
        ).result
        return opened

    def _make_run_key(self, inputs: ModelInputs) -> str:
        """A user's code can read files, variables and the network in ways that nothing can trace.

        A few cells do not show every such change. So unless the study lists what it reads, no other run has its key.
        """
        with single_threaded():
            outputs = steps.probe_outputs(
                Recipe(self, inputs, "fp32").load(), inputs.cells.rna.counts
            )
        return digest(outputs) if self.is_reusable else uuid.uuid4().hex

    def untrained(self) -> Self:
        """Gives the same model with random weights."""
        untrained = super().open(
            replace(self.inputs, random_seed=derive_seed(self.inputs.seed, "weights"))
        )
        untrained._description = replace(self.description, has_head=False)
        return untrained

    @property
    def description(self) -> Description:
        return self._description

    @property
    def planned_depths(self) -> list[str]:
        """First depths that are the same in every cell are left out."""
        *earlier, z = self.description.depths
        constant = list(takewhile(self.description.constant_depths.__contains__, earlier))
        return [*earlier[len(constant) :], z]

    @property
    def has_head(self) -> bool:
        return self.description.has_head

    @property
    def vocabulary(self) -> Array | None:
        return self.description.vocabulary

    @property
    def readable_cells(self) -> Array:
        return self.description.genes_a_cell > 0

    def compute(self, fold: Fold) -> Outputs:
        runner, depths = self.inputs.source.runner, self.description.depths
        shards = self._plan_shards("Embedding", steps.embed_shard)
        joins = [runner.plan("Joining shards", steps.join_depth, shards, depth) for depth in depths]
        embeddings = dict(zip(depths, join_shards(runner, shards, joins), strict=True))
        if not self.has_head:
            return Outputs(embeddings)
        shards = self._plan_shards("Predicting", steps.predict_shard)
        (head,) = join_shards(
            runner, shards, [runner.plan("Joining shards", steps.join_predictions, shards)]
        )
        return replace(head, depths=embeddings)

    def describe_run(self, fold: Fold) -> dict[str, str]:
        precision = self.choose_precision()
        return {
            "Known genes": self.description.known,
            "Precision": f"{precision.format} ({precision.why})",
        }

    def is_ready(self, fold: Fold) -> bool:
        return not self._count_share_left()

    def estimate_seconds(self) -> float:
        """It is timed on a few of the study's own cells."""
        share_left, counts = self._count_share_left(), self.inputs.cells.rna.counts
        if not share_left:
            return 0.0
        arguments = counts, self.description, self._name_hardware()
        seconds = self.plan_step(
            self.make_recipe(), "Timing the model", steps.time_one_cell, *arguments
        ).result
        return seconds * len(counts) * share_left

    def tokenise(self) -> Counts | None:
        if self.vocabulary is None:
            return None
        return self.plan_step(
            self.make_recipe(), "Tokenising", steps.tokenise_cells, self.inputs.cells.rna.counts
        ).result

    def choose_precision(self) -> Precision:
        if not self.asked_precision:
            return super().choose_precision()
        if self.asked_precision != "auto":
            return Precision(self.asked_precision, "pinned by the study")
        exact = Recipe(self, self.inputs, "fp32")
        arguments = exact, self.inputs.cells.rna.counts, self.description, self._name_hardware()
        return self.plan_step(
            exact, "Checking precision", steps.choose_precision, *arguments
        ).result

    def make_recipe(self) -> Recipe:
        return Recipe(self, self.inputs, self.choose_precision().format)

    def plan_step(
        self, recipe: Recipe, label: str, function: Callable[..., Any], *arguments: Any
    ) -> Call[Any]:
        """Plans a cached function of the encoder and these arguments."""
        return self.inputs.source.runner.plan(
            label, steps.with_encoder, recipe, function, *arguments
        )

    def _plan_shards(self, label: str, function: Callable[..., Any]) -> list[Call[Any]]:
        recipe, counts = self.make_recipe(), self.inputs.cells.rna.counts
        return [
            self.plan_step(recipe, label, function, counts, start)
            for start in range(0, len(counts), steps.SHARD)
        ]

    def _count_share_left(self) -> float:
        return float(
            np.mean(
                [not shard.is_done() for shard in self._plan_shards("Embedding", steps.embed_shard)]
            )
        )

    def _name_hardware(self) -> list[str | None]:
        return hardware_name(is_on_cluster=bool(self.inputs.source.runner.scheduler))


def join_shards(runner: Runner, shards: list[Call[Any]], joins: list[Call[Any]]) -> list[Any]:
    """Gives the results of the `joins`. Once those are in the cache, the shards need not be."""
    if not all(join.is_done() for join in joins):
        runner.prepare(shards)
    return runner.map(joins)
