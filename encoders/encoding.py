"""Models that cellclaims runs on the RNA counts, and that embed each cell by itself.

The cells are embedded in *shards*, runs of consecutive rows. Each shard is one cached call, so the
work is shared among cores or machines, and an interrupted run resumes. The shards are then joined
into one array for each depth (layer).

This file plans the calls, and `steps.py` has the functions that they run.
"""

import uuid
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from itertools import dropwhile
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import PrivateAttr

from ..engine.fingerprints import digest
from ..engine.machine import identify_hardware
from ..engine.runner import Call, Runner
from ..engine.threads import use_one_thread
from ..probes.arrays import Array, Fold, derive_seed
from ..reading.cells import Counts
from ..reading.genes import Genes
from . import steps
from .model import Files, Model, ModelInputs, Outputs, Precision, require_counts
from .protocol import Encoder
from .steps import EncoderDescription, Recipe, Variant


class EncodingModel(Model):
    """A model that cellclaims runs on the RNA counts. A subclass defines `files` and `load`."""

    may_have_tokens: ClassVar[bool] = True
    is_users_code: ClassVar[bool] = False

    _description: EncoderDescription = PrivateAttr()

    @abstractmethod
    def load(self, files: Files, genes: Genes, variant: Variant) -> Encoder:
        """Loads an encoder for counts whose columns are `genes`."""

    @property
    def requested_precision(self) -> str | None:
        """The study's floating-point format, or "auto". None means that the model has its own."""
        return None

    def open(self, inputs: ModelInputs) -> Self:
        require_counts(inputs.cells.rna)
        if self.is_users_code and not inputs.run_key:
            inputs = replace(inputs, run_key=self._make_run_key(inputs))
        model = super().open(inputs)

        recipe = Recipe(self, inputs, precision="fp32")
        counts = inputs.cells.rna.counts
        call = model.plan_step(recipe, "Loading the model", steps.describe_encoder, counts)
        model._description = call.result
        return model

    def _make_run_key(self, inputs: ModelInputs) -> str:
        """Makes the key that decides whether a user's own model may reuse an earlier run.

        A user's code can read files, variables and the network in ways that nothing can trace,
        and its outputs on a few cells do not show every such change. So the key is a digest of
        those outputs only if the study lists what the code reads. Otherwise it is random, and no
        other run has it. The outputs are computed in both cases, as that also checks the model.
        """
        with use_one_thread():
            recipe = Recipe(self, inputs, precision="fp32")
            probe_outputs = steps.compute_probe_outputs(recipe.load(), inputs.cells.rna.counts)

        if self.is_reusable:
            return digest(probe_outputs)
        return uuid.uuid4().hex

    def copy_with_random_weights(self) -> Self:
        """Gives the same model with random weights, and without a head."""
        random_seed = derive_seed(self.inputs.seed, "weights")
        model = super().open(replace(self.inputs, random_seed=random_seed))
        model._description = replace(self.description, has_head=False)
        return model

    @property
    def description(self) -> EncoderDescription:
        return self._description

    @property
    def planned_depths(self) -> list[str]:
        """The model's depths, less any at the start that are the same in every cell."""
        *earlier_depths, z = self.description.depths
        constant_depths = self.description.constant_depths
        return [*dropwhile(lambda depth: depth in constant_depths, earlier_depths), z]

    @property
    def has_head(self) -> bool:
        return self.description.has_head

    @property
    def vocabulary(self) -> Array | None:
        return self.description.vocabulary

    @property
    def readable_cells(self) -> Array:
        return self.description.known_genes_per_cell > 0

    def compute(self, fold: Fold) -> Outputs:
        embeddings = self._embed_cells()
        if not self.has_head:
            return Outputs(embeddings)
        return replace(self._predict_proteins(), depths=embeddings)

    def describe_run(self, fold: Fold) -> dict[str, str]:
        precision = self.choose_precision()
        return {
            "Known genes": self.description.known_genes_note,
            "Precision": f"{precision.format} ({precision.reason})",
        }

    def is_ready(self, fold: Fold) -> bool:
        return self._compute_fraction_left() == 0

    def estimate_seconds(self) -> float:
        """Estimates one core's time for the shards that are left, by timing a few of the cells."""
        fraction_left = self._compute_fraction_left()
        if fraction_left == 0:
            return 0.0

        counts = self.inputs.cells.rna.counts
        arguments = counts, self.description, self._name_hardware()
        recipe = self.make_recipe()
        call = self.plan_step(recipe, "Timing the model", steps.time_one_cell, *arguments)
        return call.result * len(counts) * fraction_left

    def tokenise(self) -> Counts | None:
        if self.vocabulary is None:
            return None
        counts = self.inputs.cells.rna.counts
        return self.plan_step(self.make_recipe(), "Tokenising", steps.tokenise_cells, counts).result

    def choose_precision(self) -> Precision:
        if not self.requested_precision:
            return super().choose_precision()
        if self.requested_precision != "auto":
            return Precision(self.requested_precision, "pinned by the study")

        recipe = Recipe(self, self.inputs, precision="fp32")
        arguments = recipe, self.inputs.cells.rna.counts, self.description, self._name_hardware()
        call = self.plan_step(recipe, "Checking precision", steps.choose_precision, *arguments)
        return call.result

    def make_recipe(self) -> Recipe:
        """Gives the recipe that loads the encoder in the chosen precision."""
        return Recipe(self, self.inputs, self.choose_precision().format)

    def plan_step(
        self, recipe: Recipe, label: str, function: Callable[..., Any], *arguments: Any
    ) -> Call[Any]:
        """Plans the cached call `function(encoder, *arguments)`, with the recipe's encoder."""
        runner = self.inputs.source.runner
        return runner.plan(label, steps.call_with_encoder, recipe, function, *arguments)

    def _embed_cells(self) -> dict[str, Array]:
        runner = self.inputs.source.runner
        depths = self.description.depths

        shards = self._plan_shards("Embedding", steps.embed_shard)
        joins = [runner.plan("Joining shards", steps.join_depth, shards, depth) for depth in depths]
        embeddings = join_shards(runner, shards, joins)
        return dict(zip(depths, embeddings, strict=True))

    def _predict_proteins(self) -> Outputs:
        runner = self.inputs.source.runner

        shards = self._plan_shards("Predicting", steps.predict_shard)
        join = runner.plan("Joining shards", steps.join_predictions, shards)
        return join_shards(runner, shards, [join])[0]

    def _plan_shards(self, label: str, function: Callable[..., Any]) -> list[Call[Any]]:
        """Plans `function(encoder, counts, start)` for the first row of each shard."""
        recipe = self.make_recipe()
        counts = self.inputs.cells.rna.counts
        starts = range(0, len(counts), steps.CELLS_PER_SHARD)
        return [self.plan_step(recipe, label, function, counts, start) for start in starts]

    def _compute_fraction_left(self) -> float:
        """Gives the fraction of the shards whose embeddings are not yet in the cache."""
        shards = self._plan_shards("Embedding", steps.embed_shard)
        return float(np.mean([not shard.is_done() for shard in shards]))

    def _name_hardware(self) -> list[str | None]:
        return identify_hardware(is_on_cluster=bool(self.inputs.source.runner.scheduler))


def join_shards(runner: Runner, shards: list[Call[Any]], joins: list[Call[Any]]) -> list[Any]:
    """Gives the results of the `joins`, which are calls that read the `shards`.

    The shards are computed only if some join is not yet in the cache.
    """
    if not all(join.is_done() for join in joins):
        runner.prepare(shards)
    return runner.map(joins)
