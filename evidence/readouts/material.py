"""What the read-outs are fitted to: a study's cells, folds and model. The model runs when it is first asked for."""

from dataclasses import dataclass

from ...encoders.sharded import ShardedModel
from ...engine.jobs import Job
from ...engine.memo import remembered
from ...engine.steps import results_of
from ...measure.embedded import Embedded
from ...measure.levels import components
from ...measure.model_checks import has_head, other_embedding
from ...measure.pipeline import Opened, embed
from ...measure.question import Question, Selection
from ...probes.arrays import Array, Fold
from ...reading.cells import Cells, Predictions
from ...study.errors import ClaimError, listed
from ...study.schema import Study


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
    def folds(self) -> list[Fold]:
        return self.question.folds

    @property
    def z(self) -> str:
        return self.depths[-1]

    @property
    def has_head(self) -> bool:
        """The model's own."""
        return has_head(self.study, self.opened.model, self.question)

    @remembered
    def embedded(self) -> Embedded:
        return embed(self.opened)

    def at(self, depth: str) -> Array:
        return self.embedded().depths[depth]

    def head(self) -> Predictions | None:
        return (self.opened.head or self.embedded().head) if self.has_head else None

    @remembered
    def untrained(self) -> dict[str, Array]:
        model = self.opened.model
        assert isinstance(model, ShardedModel)
        return model.untrained().run(self.cells, self.folds[0]).depths

    @remembered
    def components(self) -> list[Array]:
        """The RNA's principal components, from each fold's training cells."""
        return results_of(
            [Job("Finding RNA components", components, self.cells.rna, fold.train) for fold in self.folds]
        )

    @remembered
    def by_fold(self, name: str) -> list[Array]:
        """A depth, "pca" for the RNA's components, or an obsm table."""
        if name in self.depths:
            return [self.at(name)] * len(self.folds)
        if name == "pca" and self.cells.has_rna:
            return self.components()
        return [other_embedding(name, self.opened.model, self.cells, self.question)] * len(self.folds)

    @remembered
    def mask(self, selection: Selection) -> Array:
        return selection.mask(self.cells)

    def require_depths(self, depths: list[str], key: str, among: list[str] | None = None) -> list[str]:
        """The `depths` that a setting names, shallow to deep."""
        among = among or self.depths
        if unknown := [depth for depth in depths if depth not in among]:
            raise ClaimError(f"{key} names {listed(unknown)}, but the depths are {listed(among)}.")
        return [depth for depth in among if depth in depths]
