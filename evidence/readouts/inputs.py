"""What the read-outs are fitted to: a study's cells, folds, targets and embeddings.

A depth is a layer of the model, and z is the last depth, the final embedding. The model runs only
when an embedding is first asked for.
"""

from dataclasses import dataclass

from ...encoders.encoding import EncodingModel
from ...engine.memo import cached_method
from ...engine.runner import Runner
from ...measure.levels import Embeddings, compute_components
from ...measure.pipeline import LoadedStudy, embed
from ...measure.question.question import Question, Selection
from ...probes.arrays import Array, Fold
from ...reading.cells import Cells, Predictions
from ...study.errors import ClaimError, quote_all
from ...study.schema import Study
from .steps import fitting
from .steps.values import Task


@dataclass
class ReadoutInputs:
    """Gives the arrays that all read-outs of a study share, and computes each of them once."""

    loaded: LoadedStudy
    depths: list[str]  # from shallow to deep

    @property
    def study(self) -> Study:
        return self.loaded.study

    @property
    def cells(self) -> Cells:
        return self.loaded.cells

    @property
    def question(self) -> Question:
        return self.loaded.question

    @property
    def runner(self) -> Runner:
        return self.loaded.runner

    @property
    def folds(self) -> list[Fold]:
        return self.question.folds

    @property
    def z(self) -> str:
        """The name of the last depth."""
        return self.depths[-1]

    @property
    def has_head(self) -> bool:
        """Whether the study has predictions of the model's own head. A stand-in does not count."""
        return self.loaded.checks.has_head(self.loaded.model)

    @cached_method
    def get_embeddings(self) -> Embeddings:
        """Runs the model, and gives its embeddings at all depths."""
        return embed(self.loaded)

    def get_embedding(self, depth: str) -> Array:
        """Gives the embedding at one depth, as (cells, width)."""
        return self.get_embeddings().depths[depth]

    def get_head_predictions(self) -> Predictions | None:
        """Gives the predictions of the model's own head, from the data or else from the model."""
        if not self.has_head:
            return None
        return self.loaded.head or self.get_embeddings().head

    @cached_method
    def get_untrained_embeddings(self) -> dict[str, Array]:
        """Gives the embeddings, by depth, of the same encoder with random weights."""
        model = self.loaded.model
        assert isinstance(model, EncodingModel)
        return model.copy_with_random_weights().compute(self.folds[0]).depths

    @cached_method
    def get_tasks(self) -> list[Task]:
        """Gives each fold's regression problem, with the study's proteins scaled for that fold."""
        proteins = self.question.targets.values[:, self.question.target_columns]
        calls = [
            self.runner.plan("Scaling", fitting.make_task, proteins, fold) for fold in self.folds
        ]
        return self.runner.map(calls)

    @cached_method
    def get_measured(self) -> Array:
        """Gives the test cells' measured proteins (cells, proteins), each on its fold's scale."""
        return self.runner.run("Scaling", fitting.collect_test_targets, self.get_tasks())

    @cached_method
    def get_rna_components(self) -> list[Array]:
        """Gives the RNA's principal components for each fold, fitted on its training cells."""
        rna = self.cells.rna
        calls = [
            self.runner.plan("Finding RNA components", compute_components, rna, fold.train)
            for fold in self.folds
        ]
        return self.runner.map(calls)

    @cached_method
    def get_embedding_by_fold(self, name: str) -> list[Array]:
        """Gives each fold's array for a depth, for "pca" (the RNA's components) or an obsm key."""
        if name in self.depths:
            embedding = self.get_embedding(name)
        elif name == "pca" and self.cells.has_rna:
            return self.get_rna_components()
        else:
            embedding = self.loaded.checks.read_other_embedding(name, self.loaded.model)
        return [embedding] * len(self.folds)

    @cached_method
    def get_mask(self, selection: Selection) -> Array:
        """Gives a boolean for each cell, which says whether the selection counts it."""
        return selection.mark_cells(self.cells)

    def require_depths(
        self, depths: list[str], setting: str, allowed: list[str] | None = None
    ) -> list[str]:
        """Checks the depths that a setting names, and gives them in order from shallow to deep.

        `setting` is what an error calls it. By default, all the model's depths are `allowed`.
        """
        allowed = allowed or self.depths
        unknown = [depth for depth in depths if depth not in allowed]
        if unknown:
            raise ClaimError(
                f"{setting} names {quote_all(unknown)}, but the depths are {quote_all(allowed)}."
            )
        return [depth for depth in allowed if depth in depths]
