"""A model that cellclaims runs on the counts, a shard of cells at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..engine.files import File
from ..engine.inputs import Resident, all_later
from ..engine.jobs import Job
from ..engine.machine import hardware_name
from ..engine.steps import cached, results_of
from ..probes.arrays import Fold, seed_for
from ..reading.cells import Cells, Counts
from . import jobs
from .adapter import EncodingModel, Variant
from .fitted import Outputs
from .jobs import Description, Precision
from .loaded import LoadedModel
from .protocol import Encoder


@dataclass(frozen=True, kw_only=True)
class ShardedModel(LoadedModel):
    """With a `random_seed`, it is the same model untrained."""

    section: EncodingModel
    description: Description
    random_seed: int | None = None

    def run(self, cells: Cells, fold: Fold) -> Outputs:
        shards = all_later(self._shards("Embedding", jobs.shard, cells))
        names = self.description.depths
        arrays = results_of([Job("Joining shards", jobs.join, shards, depth) for depth in names])
        depths = dict(zip(names, arrays, strict=True))
        if not self.has_head:
            return Outputs(depths)
        predicted = all_later(self._shards("Predicting", jobs.predict_shard, cells))
        head = cached("Joining shards", jobs.join_predictions, predicted)
        return replace(head, depths=depths)

    def untrained(self) -> Self:
        return replace(self, random_seed=seed_for(self.study.seed, "weights"), has_head=False)

    def tokens(self, cells: Cells) -> Counts | None:
        if self.vocabulary is None:
            return None
        return cached("Tokenising", jobs.tokens, self.encoder(cells).later, cells.rna.counts)

    def precision(self, cells: Cells) -> Precision:
        asked = self.section.asked_precision
        if asked != "auto":
            return Precision(asked, "pinned by the study") if asked else super().precision(cells)
        return cached(
            "Checking precision",
            jobs.choose_precision,
            exact=self._encoder(cells, "fp32").later,
            model=self.section.essentials(),
            files=all_later(self.files),
            genes=cells.rna.genes,
            random_seed=self.random_seed,
            counts=cells.rna.counts,
            description=self.description,
            hardware=hardware_name(),
        )

    def encoder(self, cells: Cells) -> Resident[Encoder]:
        return self._encoder(cells, self.precision(cells).format)

    def is_ready(self, cells: Cells, fold: Fold) -> bool:
        return not self._share_left(cells)

    def choices(self, cells: Cells, fold: Fold) -> dict[str, str]:
        precision = self.precision(cells)
        return {"Known genes": self.description.known, "Precision": f"{precision.format} ({precision.why})"}

    def seconds_left(self, cells: Cells) -> float:
        """Timed on a few of the study's own cells."""
        if not (left := self._share_left(cells)):
            return 0.0
        encoder, counts = self.encoder(cells).later, cells.rna.counts
        seconds = cached("Timing the model", jobs.seconds_a_cell, encoder, counts, self.description, hardware_name())
        return seconds * len(cells) * left

    def _share_left(self, cells: Cells) -> float:
        return float(np.mean([not shard.is_done() for shard in self._shards("Embedding", jobs.shard, cells)]))

    def _shards(self, label: str, function: Callable[..., Any], cells: Cells) -> list[Job[Any]]:
        encoder = self.encoder(cells).later
        return [Job(label, function, encoder, cells.rna.counts, start) for start in range(0, len(cells), jobs.SHARD)]

    def _encoder(self, cells: Cells, precision: str) -> Resident[Encoder]:
        return resident(self.section, self.files, cells, Variant(precision, self.random_seed), self.behaviour)


def resident(
    section: EncodingModel, files: dict[str, File], cells: Cells, variant: Variant, behaviour: str | None
) -> Resident[Encoder]:
    return Resident(jobs.load, section.essentials(), all_later(files), cells.rna.genes, variant, behaviour)
