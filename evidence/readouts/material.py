"""What the read-outs are fitted to: a study's cells, folds and model. The model runs when it is first asked for."""

from dataclasses import dataclass

from ...encoders.encoding import EncodingModel
from ...engine.memo import remembered
from ...engine.runner import Runner
from ...measure.levels import Embedded, components
from ...measure.pipeline import Opened, embed
from ...measure.question import Question, Selection
from ...probes.arrays import Array, Fold
from ...reading.cells import Cells, Predictions
from ...study.errors import ClaimError, listed
from ...study.schema import Study
from .steps import fitting
from .steps.values import Task


@dataclass
class Material:
    opened: Opened
    depths: list[str]

    @property
    def study(self) -> Study:
        return self.opened.study

    @property
    def cells(self) -> Cells:
        return self.opened.cells

    @property
    def question(self) -> Question:
        return self.opened.question

    @property
    def runner(self) -> Runner:
        return self.opened.runner

    @property
    def folds(self) -> list[Fold]:
        return self.question.folds

    @property
    def z(self) -> str:
        return self.depths[-1]

    @property
    def has_head(self) -> bool:
        """The model's own."""
        return self.opened.checks.has_head(self.opened.model)

    @remembered
    def embedded(self) -> Embedded:
        return embed(self.opened)

    def at(self, depth: str) -> Array:
        return self.embedded().depths[depth]

    @remembered
    def tasks(self) -> list[Task]:
        """Scales the named proteins for each fold."""
        values = self.question.targets.values[:, self.question.columns]
        return self.runner.map([self.runner.plan("Scaling", fitting.task, values, fold) for fold in self.folds])

    @remembered
    def measured(self) -> Array:
        """Gives each test cell's proteins, on its own fold's scale."""
        return self.runner.run("Scaling", fitting.measured, self.tasks())

    def head(self) -> Predictions | None:
        return (self.opened.head or self.embedded().head) if self.has_head else None

    @remembered
    def untrained(self) -> dict[str, Array]:
        model = self.opened.model
        assert isinstance(model, EncodingModel)
        return model.untrained().compute(self.folds[0]).depths

    @remembered
    def components(self) -> list[Array]:
        """The RNA's principal components, from each fold's training cells."""
        return self.runner.map(
            [self.runner.plan("Finding RNA components", components, self.cells.rna, fold.train) for fold in self.folds]
        )

    @remembered
    def by_fold(self, name: str) -> list[Array]:
        """A depth, "pca" for the RNA's components, or an obsm table."""
        if name in self.depths:
            return [self.at(name)] * len(self.folds)
        if name == "pca" and self.cells.has_rna:
            return self.components()
        return [self.opened.checks.read_other_embedding(name, self.opened.model)] * len(self.folds)

    @remembered
    def mask(self, selection: Selection) -> Array:
        return selection.mask(self.cells)

    def require_depths(self, depths: list[str], key: str, among: list[str] | None = None) -> list[str]:
        """The `depths` that a setting names, shallow to deep."""
        among = among or self.depths
        if unknown := [depth for depth in depths if depth not in among]:
            raise ClaimError(f"{key} names {listed(unknown)}, but the depths are {listed(among)}.")
        return [depth for depth in among if depth in depths]
