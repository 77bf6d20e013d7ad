"""The jobs of the token-level probes."""

from functools import cached_property
from typing import Any

import numpy as np

from ..probes.arrays import blocks, seed_for
from ..study.errors import StudyError, listed
from ..study.genes import ensembl_id
from .jobs import Job, per_instance
from .steps import tokens
from .steps.embedding import SHARD
from .steps.pairing import Selection

PROBES = ("linear", "mlp", "knn_std")
SUMMARIES = ("tokens", "attention", "tokens+mean")
BASELINES = ("gene_mean", "expression")


class TokenPlan:
    def __init__(self, plan: Any) -> None:
        self.plan, self.inputs, settings = plan, plan.inputs, plan.study.tokens
        if not self.inputs.description["has_tokens"]:
            raise StudyError("[tokens] needs the model to have summarise_tokens(). See docs/models.md.")
        layers = self.inputs.depths[:-1]
        wanted = settings.depths or [layers[0], layers[len(layers) // 2], layers[-1]]
        self.depths: list[str] = self.inputs.require_depths(wanted, "tokens.depths", layers)
        self.pair_set: str = settings.pair_set or next(iter(plan.selections))
        symbols, ids = self.inputs.rna["symbols"], self.inputs.rna["ids"]
        columns = {
            name: np.flatnonzero((symbols == name) | (ids == (ensembl_id(name) or name))) for name in settings.markers
        }
        self.absent = [name for name, found in columns.items() if not len(found)]
        self.markers = [found.tolist() for found in columns.values() if len(found)]
        if not self.markers:
            raise StudyError(
                f"None of tokens.markers is a gene of the data, whose genes are like {listed(symbols[:3])}."
            )

    @cached_property
    def task(self) -> Job:
        plan = self.plan
        selection: Selection = plan.selections[self.pair_set]
        pairs = plan.pairs(selection), [plan.pairs(own) for own in plan.selections.values()]
        cells = plan.cells, plan.tasks, plan.measured, self.inputs.description
        return Job(
            "Choosing cells",
            tokens.token_task,
            *pairs,
            selection,
            *cells,
            seed_for(plan.study.seed, "tokens"),
        )

    @cached_property
    def shards(self) -> list[Job]:
        encoding, parts = self.inputs.encoding(), blocks(self.task["cells"], SHARD)
        return [
            Job(
                "Reading tokens",
                tokens.summarise,
                encoding,
                rows,
                self.markers,
                self.depths,
                holds_model=True,
            )
            for rows in parts
        ]

    @per_instance
    def features(self, summary: str, depth: str | None) -> Job:
        if summary == "expression":
            return Job("Reading markers", tokens.expression, self.inputs.counts, self.task["cells"], self.markers)
        return Job("Joining shards", tokens.join, self.shards, summary, depth)
