"""The embeddings of a model that is run here, as jobs."""

from functools import cached_property

import numpy as np

from ..data.cells import Counts, Rna
from ..encoders import jobs as running
from ..encoders.adapter import EncodingModel, Model, Variant
from ..encoders.fitted import FittedModel, Outputs, depth_of, run_fitted, without_test_cells
from ..encoders.jobs import ByDepth, Description, Precision
from ..encoders.precomputed import Precomputed
from ..encoders.protocol import Encoder
from ..engine.files import File
from ..engine.fingerprints import digest
from ..engine.inputs import Input, Resident, all_later
from ..engine.jobs import Job
from ..engine.machine import hardware_name
from ..engine.memo import remembered
from ..engine.threads import single_threaded
from ..probes.arrays import Array, Fold, seed_for
from ..study.errors import StudyError
from .data import StudyData
from .embeddings import Embeddings, Stored


class Computed(Embeddings):
    """With a `random_seed`, those of the same model untrained."""

    is_scale_declared = True

    def __init__(
        self,
        data: StudyData,
        files: dict[str, File],
        model: EncodingModel,
        behaviour: str | None,
        random_seed: int | None = None,
    ) -> None:
        super().__init__(data, files)
        _require_counts(data.rna.result)
        self.model, self.random_seed, self.behaviour = model, random_seed, behaviour
        if model.may_read_anything and not behaviour:
            with single_threaded():
                encoder = model.load({role: file.path for role, file in files.items()}, data.genes.result, Variant())
                self.behaviour = digest(running.behaviour(encoder, data.counts.result))
        self.description: Job[Description] = Job(
            "Loading the model", running.describe, self._encoder(Variant()).later, data.counts.later
        )
        self.depths, self.has_genes = self.description.result.depths, self.description.result.genes_a_cell > 0
        self.has_head, self.vocabulary = self.description.result.has_head, self.description.result.vocabulary

    @cached_property
    def untrained(self) -> "Computed":
        return Computed(self.data, self.files, self.model, self.behaviour, seed_for(self.data.study.seed, "weights"))

    @cached_property
    def precision(self) -> Precision:  # pyright: ignore[reportIncompatibleMethodOverride]
        asked = self.model.asked_precision
        if asked != "auto":
            return Precision(asked, "pinned by the study") if asked else super().precision
        exact = self._encoder(Variant(random_seed=self.random_seed))
        model, files, genes, counts = self.model.essentials(), all_later(self.files), self.data.genes, self.data.counts
        return Job(
            "Checking precision",
            running.choose_precision,
            exact.later,
            model,
            files,
            genes.later,
            self.random_seed,
            counts.later,
            self.description.later,
            hardware_name(),
        ).result

    @cached_property
    def encoder(self) -> Resident[Encoder]:
        return self._encoder(Variant(self.precision.format, self.random_seed))

    def _encoder(self, variant: Variant) -> Resident[Encoder]:
        return Resident(
            running.load, self.model.essentials(), all_later(self.files), self.data.genes.later, variant, self.behaviour
        )

    @cached_property
    def shards(self) -> list[Job[ByDepth]]:
        starts = range(0, len(self.has_genes), running.SHARD)
        return [Job("Embedding", running.shard, self.encoder.later, self.data.counts.later, start) for start in starts]

    @remembered
    def at(self, depth: str) -> Input[Array]:
        return Job("Joining shards", running.join, all_later(self.shards), depth)

    def is_constant(self, depth: str) -> bool:
        return depth in self.description.result.constant_depths

    def tokens(self) -> Input[Counts] | None:
        if self.vocabulary is None:
            return None
        return Job("Tokenising", running.tokens, self.encoder.later, self.data.counts.later).part()

    def head(self) -> tuple[Job[Outputs], str | None]:
        starts = range(0, len(self.has_genes), running.SHARD)
        shards = [
            Job("Predicting", running.predict_shard, self.encoder.later, self.data.counts.later, start)
            for start in starts
        ]
        return Job("Joining shards", running.join_predictions, all_later(shards)), self.data.head_scale

    @property
    def is_ready(self) -> bool:
        return all(shard.is_done() for shard in self.shards)

    def choices(self) -> dict[str, str]:
        precision = f"{self.precision.format} ({self.precision.why})"
        return {"Known genes": self.description.result.known, "Precision": precision}

    def seconds_left(self) -> float:
        """Timed on a few of the study's own cells."""
        left = sum(not shard.is_done() for shard in self.shards)
        if not left:
            return 0.0
        encoder, counts, description = self.encoder.later, self.data.counts.later, self.description.later
        seconds = Job("Timing the model", running.seconds_a_cell, encoder, counts, description, hardware_name()).result
        return seconds * len(self.has_genes) * left / len(self.shards)


class Fitted(Embeddings):
    outputs: Job[Outputs]

    def __init__(self, data: StudyData, files: dict[str, File], model: FittedModel) -> None:
        super().__init__(data, files)
        _require_counts(data.rna.result)
        self.model, self.has_head = model, model.learns_proteins
        self.has_genes = data.counts.result.genes_a_cell > 0

    def use_split(self, folds: list[Fold]) -> None:
        """RNA holds no answer, so it is kept from training only for test cells that the study names."""
        data, fold, keys = self.data, folds[0], self.data.study.data
        has_test_cells = self.has_head or self.files or not data.study.split.column
        rows = data.by_id(np.concatenate([fold.train, fold.validation, *([fold.test] if has_test_cells else [])]))
        proteins, origin = None, None
        if self.has_head:
            proteins = Job("Holding out cells", without_test_cells, data.targets.later, fold.test).part().later
        if self.files:  # the whole data file must stay out of the key of a model that is trained here
            origin = {
                "source": data.source.later,
                "rna_key": keys.rna_key,
                "place": data.rna.result.place,
                "is_place_named": bool(keys.counts),
                "annotations": data.annotations.later,
            }
        self.outputs = Job(
            "Reading the model" if self.files else "Training the model",
            run_fitted,
            self.model.essentials(),
            all_later(self.files),
            data.counts.later,
            data.genes.later,
            data.cells.later,
            rows,
            seed_for(data.study.seed, "model") % 2**31,
            proteins,
            origin,
        )
        self.depths = self.model.planned_depths or list(self.outputs.read("depths"))

    @remembered
    def at(self, depth: str) -> Input[Array]:
        return Job("Reading embeddings", depth_of, self.outputs.later, depth)

    def head(self) -> tuple[Job[Outputs], str | None]:
        return self.outputs, self.outputs.read("scale")

    @property
    def is_ready(self) -> bool:
        return self.outputs.is_done() or not hasattr(self.model, "epochs")

    def choices(self) -> dict[str, str]:
        return {"Fit": self.outputs.read("note") if self.is_ready else "it is still to be trained, which may take long"}


def _require_counts(rna: Rna) -> None:
    if rna.fault or rna.is_empty:
        raise StudyError(
            f"The model needs each gene's counts, and the RNA has none: {rna.fault or 'it is empty'}. "
            'Store raw counts for every cell in layers["counts"].'
        )


def embeddings_of(data: StudyData, model: Model, files: dict[str, File], behaviour: str | None) -> Embeddings:
    if isinstance(model, EncodingModel):
        return Computed(data, files, model, behaviour)
    if isinstance(model, FittedModel):
        return Fitted(data, files, model)
    assert isinstance(model, Precomputed)
    return Stored(data, files, model)
