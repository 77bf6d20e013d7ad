"""The cells and features of the token-level probes.

A transformer has a state for each gene of a cell, and the cell's embedding is their mean. The token
probes ask whether a protein can be read better from the states themselves: from those of some
marker genes, or from a mean that is weighted by attention. They use a small split of their own,
which `steps/tokens.py` describes.
"""

import numpy as np

from ...encoders.encoding import EncodingModel, join_shards
from ...encoders.steps import CELLS_PER_SHARD
from ...engine.memo import cached_method
from ...engine.runner import Call
from ...probes.arrays import Array, derive_seed, split_into_blocks
from ...reading.genes import parse_ensembl_id
from ...study import schema
from ...study.errors import StudyError, quote_all
from .inputs import ReadoutInputs
from .pairs import FoldPairs
from .steps import tokens
from .steps.values import Task

TOKEN_PROBES = ("linear", "mlp", "knn_std")
# Each summary of a cell's tokens, and the arrays of a model's `summarise_tokens` that make it up.
SUMMARIES = {
    "gene_mean": ["gene_mean"],
    "tokens": ["tokens"],
    "attention": ["attention"],
    "tokens+mean": ["tokens", "gene_mean"],
}
BEYOND_THE_MEAN = [name for name in SUMMARIES if name != "gene_mean"]


class TokenInputs:
    """Checks a study's `[tokens]` settings, and gives the task and features of its token probes."""

    def __init__(
        self, inputs: ReadoutInputs, settings: schema.Tokens, fold_pairs: FoldPairs
    ) -> None:
        model = inputs.loaded.model
        if not (isinstance(model, EncodingModel) and model.description.has_tokens):
            raise StudyError(
                "[tokens] needs the model to have summarise_tokens(). See docs/models.md."
            )
        self.inputs = inputs
        self.runner = inputs.runner
        self.model = model
        self.fold_pairs = fold_pairs

        # z has no tokens. By default, the first, middle and last of the other depths are read.
        layers = inputs.depths[:-1]
        depths = settings.depths or [layers[0], layers[len(layers) // 2], layers[-1]]
        self.depths = inputs.require_depths(depths, "tokens.depths", allowed=layers)

        first_pair_set = next(iter(fold_pairs.selections))
        self.pair_set = settings.pair_set or first_pair_set

        columns_by_marker = _find_marker_columns(inputs, settings.markers)
        self.absent_markers = [name for name, columns in columns_by_marker.items() if not columns]
        self.marker_columns = [columns for columns in columns_by_marker.values() if columns]

    @cached_method
    def choose_cells(self) -> tokens.TokenCells:
        """Chooses the cells on which the token probes are trained, validated and tested."""
        inputs = self.inputs
        selections = self.fold_pairs.selections
        selection = selections[self.pair_set]
        return self.runner.run(
            "Choosing cells",
            tokens.choose_cells,
            tested_pairs=self.fold_pairs.get_pairs(selection),
            all_pair_lists=[self.fold_pairs.get_pairs(other) for other in selections.values()],
            is_counted=inputs.get_mask(selection),
            groups=inputs.question.groups,
            folds=inputs.folds,
            measured=inputs.get_measured(),
            description=self.model.description,
            seed=derive_seed(inputs.study.seed, "tokens"),
        )

    def explain_missing_cells(self) -> str | None:
        """Says why the study has too few cells for token probes, or gives None if it has enough."""
        return self.choose_cells().problem

    def get_task(self) -> Task:
        """Gives the regression problem that all token probes share."""
        task = self.choose_cells().task
        assert task
        return task

    @cached_method
    def get_summary(self, name: str, depth: str) -> Array:
        """Gives one of the SUMMARIES of the chosen cells' tokens, as (cells, width)."""
        shards = self._plan_shards()
        join = self.runner.plan(
            "Joining shards", tokens.join_summaries, shards, SUMMARIES[name], depth
        )
        return join_shards(self.runner, shards, [join])[0]

    @cached_method
    def get_marker_expression(self) -> Array:
        """Gives the markers' log-normalised counts in the chosen cells, as (cells, markers)."""
        rna = self.inputs.cells.rna.counts
        rows = self._get_rows()
        return self.runner.run(
            "Reading markers", tokens.compute_marker_expression, rna, rows, self.marker_columns
        )

    @cached_method
    def _plan_shards(self) -> list[Call[tokens.Summaries]]:
        """Plans the model's passes over the chosen cells. Each gives all summaries and depths."""
        recipe = self.model.make_recipe()
        rna = self.inputs.cells.rna.counts
        calls = []
        for rows in split_into_blocks(self._get_rows(), CELLS_PER_SHARD):
            arguments = (rna, rows, self.marker_columns, self.depths)
            calls.append(
                self.model.plan_step(recipe, "Reading tokens", tokens.summarise_shard, *arguments)
            )
        return calls

    def _get_rows(self) -> Array:
        rows = self.choose_cells().rows
        assert rows is not None
        return rows


def _find_marker_columns(inputs: ReadoutInputs, markers: list[str]) -> dict[str, list[int]]:
    """Finds each marker's columns in the RNA matrix, by gene symbol or by Ensembl id.

    A marker that the data lacks has no columns. It is an error if that is so of all of them.
    """
    genes = inputs.cells.rna.genes
    symbols = np.array(genes.symbols)
    ids = np.array(genes.ids)

    columns_by_marker = {}
    for marker in markers:
        marker_id = parse_ensembl_id(marker) or marker
        is_match = (symbols == marker) | (ids == marker_id)
        columns_by_marker[marker] = np.flatnonzero(is_match).tolist()

    if not any(columns_by_marker.values()):
        examples = quote_all(symbols[:3])
        raise StudyError(
            f"None of tokens.markers is a gene of the data, whose genes are like {examples}."
        )
    return columns_by_marker
