"""What the read-outs are fitted to: a study's cells, folds and model. The model runs when it is first asked for."""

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
    loaded: LoadedStudy
    depths: list[str]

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
        return self.depths[-1]

    @property
    def has_head(self) -> bool:
        """The model's own."""
        return self.loaded.checks.has_head(self.loaded.model)

    @cached_method
    def embedded(self) -> Embeddings:
        return embed(self.loaded)

    def at(self, depth: str) -> Array:
        return self.embedded().depths[depth]

    @cached_method
    def tasks(self) -> list[Task]:
        """Scales the named proteins for each fold."""
        values = self.question.targets.values[:, self.question.columns]
        return self.runner.map(
            [self.runner.plan("Scaling", fitting.task, values, fold) for fold in self.folds]
        )

    @cached_method
    def measured(self) -> Array:
        """Gives each test cell's proteins, on its own fold's scale."""
        return self.runner.run("Scaling", fitting.measured, self.tasks())

    def head(self) -> Predictions | None:
        return (self.loaded.head or self.embedded().head) if self.has_head else None

    @cached_method
    def untrained(self) -> dict[str, Array]:
        model = self.loaded.model
        assert isinstance(model, EncodingModel)
        return model.untrained().compute(self.folds[0]).depths

    @cached_method
    def components(self) -> list[Array]:
        """The RNA's principal components, from each fold's training cells."""
        return self.runner.map(
            [
                self.runner.plan(
                    "Finding RNA components", compute_components, self.cells.rna, fold.train
                )
                for fold in self.folds
            ]
        )

    @cached_method
    def by_fold(self, name: str) -> list[Array]:
        """A depth, "pca" for the RNA's components, or an obsm table."""
        if name in self.depths:
            return [self.at(name)] * len(self.folds)
        if name == "pca" and self.cells.has_rna:
            return self.components()
        return [self.loaded.checks.read_other_embedding(name, self.loaded.model)] * len(self.folds)

    @cached_method
    def mask(self, selection: Selection) -> Array:
        return selection.mask(self.cells)

    def require_depths(
        self, depths: list[str], key: str, among: list[str] | None = None
    ) -> list[str]:
        """The `depths` that a setting names, shallow to deep."""
        among = among or self.depths
        if unknown := [depth for depth in depths if depth not in among]:
            raise ClaimError(
                f"{key} names {quote_all(unknown)}, but the depths are {quote_all(among)}."
            )
        return [depth for depth in among if depth in depths]
