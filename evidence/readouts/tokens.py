"""The cells and features of the token-level probes."""

import numpy as np

from ...encoders.encoding import EncodingModel, join_shards
from ...encoders.steps import SHARD
from ...engine.memo import cached_method
from ...engine.runner import Call
from ...probes.arrays import Array, blocks, derive_seed
from ...reading.genes import ensembl_id
from ...study import schema
from ...study.errors import StudyError, quote_all
from .material import ReadoutInputs
from .pairs import FoldPairs
from .steps import tokens
from .steps.values import Task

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
        self, material: ReadoutInputs, settings: schema.Tokens, fold_pairs: FoldPairs
    ) -> None:
        model = material.loaded.model
        if not (isinstance(model, EncodingModel) and model.description.has_tokens):
            raise StudyError(
                "[tokens] needs the model to have summarise_tokens(). See docs/models.md."
            )
        self.material, self.model, self.fold_pairs, self.runner = (
            material,
            model,
            fold_pairs,
            material.runner,
        )
        layers = material.depths[:-1]
        wanted = settings.depths or [layers[0], layers[len(layers) // 2], layers[-1]]
        self.depths = material.require_depths(wanted, "tokens.depths", layers)
        self.pair_set = settings.pair_set or next(iter(fold_pairs.selections))
        genes = material.cells.rna.genes
        symbols, ids = np.array(genes.symbols), np.array(genes.ids)
        columns = {
            name: np.flatnonzero((symbols == name) | (ids == (ensembl_id(name) or name)))
            for name in settings.markers
        }
        self.absent = [name for name, found in columns.items() if not len(found)]
        self.markers = [found.tolist() for found in columns.values() if len(found)]
        if not self.markers:
            like = quote_all(symbols[:3])
            raise StudyError(
                f"None of tokens.markers is a gene of the data, whose genes are like {like}."
            )

    @cached_method
    def cells(self) -> tokens.TokenCells:
        material, selections, pairs = (
            self.material,
            self.fold_pairs.selections,
            self.fold_pairs.pairs,
        )
        selection = selections[self.pair_set]
        return self.runner.run(
            "Choosing cells",
            tokens.choose_cells,
            pairs(selection),
            [pairs(other) for other in selections.values()],
            material.mask(selection),
            material.question.groups,
            material.folds,
            material.measured(),
            self.model.description,
            derive_seed(material.study.seed, "tokens"),
        )

    def lacks(self) -> str | None:
        return self.cells().lacks

    def task(self) -> Task:
        task = self.cells().task
        assert task
        return task

    @cached_method
    def expression(self) -> Array:
        counts = self.material.cells.rna.counts
        return self.runner.run(
            "Reading markers", tokens.expression, counts, self._get_rows(), self.markers
        )

    @cached_method
    def summary(self, name: str, depth: str) -> Array:
        shards = self._plan_shards()
        join = self.runner.plan("Joining shards", tokens.join, shards, SUMMARIES[name], depth)
        return join_shards(self.runner, shards, [join])[0]

    @cached_method
    def _plan_shards(self) -> list[Call[tokens.Summaries]]:
        recipe, counts = self.model.make_recipe(), self.material.cells.rna.counts
        return [
            self.model.plan_step(
                recipe, "Reading tokens", tokens.summarise, counts, rows, self.markers, self.depths
            )
            for rows in blocks(self._get_rows(), SHARD)
        ]

    def _get_rows(self) -> Array:
        rows = self.cells().rows
        assert rows is not None
        return rows
