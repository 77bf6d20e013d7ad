"""The cells and features of the token-level probes, as jobs."""

import numpy as np

from ...encoders.jobs import SHARD
from ...encoders.sharded import ShardedModel
from ...engine.inputs import all_later
from ...engine.jobs import Job
from ...engine.memo import remembered
from ...probes.arrays import Array, blocks, seed_for
from ...reading.genes import ensembl_id
from ...study import schema
from ...study.errors import StudyError, listed
from .jobs import tokens
from .jobs.values import Task
from .material import Material
from .pairs import FoldPairs

TOKEN_PROBES = ("linear", "mlp", "knn_std")
# Each summary of a cell's tokens, and the arrays of `summarise_tokens` that make it up.
SUMMARIES = {
    "gene_mean": ["gene_mean"],
    "tokens": ["tokens"],
    "attention": ["attention"],
    "tokens+mean": ["tokens", "gene_mean"],
}
BEYOND_THE_MEAN = [name for name in SUMMARIES if name != "gene_mean"]


class Tokens:
    def __init__(
        self, material: Material, settings: schema.Tokens, fold_pairs: FoldPairs, measured: Job[Array]
    ) -> None:
        model = material.opened.model
        if not (isinstance(model, ShardedModel) and model.description.has_tokens):
            raise StudyError("[tokens] needs the model to have summarise_tokens(). See docs/models.md.")
        self.material, self.model, self.fold_pairs, self.measured = material, model, fold_pairs, measured
        layers = material.depths[:-1]
        wanted = settings.depths or [layers[0], layers[len(layers) // 2], layers[-1]]
        self.depths = material.require_depths(wanted, "tokens.depths", layers)
        self.pair_set = settings.pair_set or next(iter(fold_pairs.selections))
        genes = material.cells.rna.genes
        symbols, ids = np.array(genes.symbols), np.array(genes.ids)
        columns = {
            name: np.flatnonzero((symbols == name) | (ids == (ensembl_id(name) or name))) for name in settings.markers
        }
        self.absent = [name for name, found in columns.items() if not len(found)]
        self.markers = [found.tolist() for found in columns.values() if len(found)]
        if not self.markers:
            like = listed(symbols[:3])
            raise StudyError(f"None of tokens.markers is a gene of the data, whose genes are like {like}.")

    @remembered
    def cells(self) -> Job[tokens.TokenCells]:
        material, selections, pairs = self.material, self.fold_pairs.selections, self.fold_pairs.pairs
        selection = selections[self.pair_set]
        return Job(
            "Choosing cells",
            tokens.choose_cells,
            pairs(selection).later,
            [pairs(other).later for other in selections.values()],
            material.mask(selection),
            material.question.groups,
            material.folds,
            self.measured.later,
            self.model.description,
            seed_for(material.study.seed, "tokens"),
        )

    def lacks(self) -> str | None:
        return self.cells().result.lacks

    @remembered
    def task(self) -> Task:
        return self.cells().read("task")

    @remembered
    def expression(self) -> Job[Array]:
        return Job(
            "Reading markers",
            tokens.expression,
            self.material.cells.rna.counts,
            self.cells().read("rows"),
            self.markers,
        )

    @remembered
    def summary(self, name: str, depth: str) -> Job[Array]:
        return Job("Joining shards", tokens.join, all_later(self._shards()), SUMMARIES[name], depth)

    @remembered
    def _shards(self) -> list[Job[tokens.Summaries]]:
        model, counts = self.model.encoder(self.material.cells).later, self.material.cells.rna.counts
        return [
            Job("Reading tokens", tokens.summarise, model, counts, rows, self.markers, self.depths)
            for rows in blocks(self.cells().read("rows"), SHARD)
        ]
