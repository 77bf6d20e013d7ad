"""Models that take all the cells at once: they are fitted to the study's data, or were elsewhere."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ..engine.files import File, reading
from ..engine.runner import Call
from ..probes.arrays import Array, Fold, derive_seed
from ..reading.cells import Counts, Targets
from ..reading.genes import Genes
from ..reading.read import open_source
from ..study.errors import StudyError
from .model import Files, Model, ModelInputs, Outputs, require_counts


@dataclass(frozen=True)
class BlindedPanel:
    """Antibody counts (cells, antibodies) in which every test cell is 0: no model that we train is handed more."""

    names: list[str]
    counts: Array
    is_test: Array


@dataclass(frozen=True)
class Origin:
    """The study's data file or AnnData, where a saved model finds the matrix and columns that it was set up on."""

    rna_key: str | None
    place: str  # of the study's counts
    is_place_named: bool
    annotations: dict[str, Array]
    source: Any = None


@dataclass(frozen=True)
class Training:
    """`rows` are the cells whose RNA a model may learn from, or a saved one must read. Arrays cover every cell."""

    counts: Counts
    genes: Genes
    ids: Array
    donors: Array
    rows: Array
    seed: int
    proteins: BlindedPanel | None
    origin: Origin | None = None


class FittedModel(Model):
    # Such a model has a head. It is fitted once, so the study then has one split in place of its folds.
    learns_proteins: ClassVar[bool] = False
    uses_torch: ClassVar[bool] = True

    @abstractmethod
    def run(self, files: Files, data: Training) -> Outputs: ...

    def open(self, inputs: ModelInputs) -> Self:
        require_counts(inputs.cells.rna)
        kind = inputs.cells.targets.kind
        if self.learns_proteins and not kind.is_measured:
            raise StudyError(
                f"This model learns from antibodies, so it cannot be judged with the {kind.plural} as the target."
            )
        return super().open(inputs)

    @property
    def has_head(self) -> bool:
        return self.learns_proteins

    def compute(self, fold: Fold) -> Outputs:
        source, rna, files = self.inputs.source, self.inputs.cells.rna, self.inputs.files
        if not files:
            return self._plan_training(fold).result
        # A saved model reads the matrix and columns that it was set up on, so all the data is among its arguments.
        origin = Origin(
            source.keys.rna_key,
            rna.place or "",
            bool(source.keys.counts),
            source.read_annotations(),
        )
        arguments = self.essentials(), files, self._choose_training(fold), origin, source.origin
        return source.origin_runner.run("Reading the model", run_saved, *arguments)

    def is_ready(self, fold: Fold) -> bool:
        is_trained_here = hasattr(self, "epochs") and not self.inputs.files
        return not is_trained_here or self._plan_training(fold).is_done()

    def describe_run(self, fold: Fold) -> dict[str, str]:
        if not self.is_ready(fold):
            return {"Fit": "it is still to be trained, which may take long"}
        return {"Fit": self.compute(fold).note}

    def _plan_training(self, fold: Fold) -> Call[Outputs]:
        runner = self.inputs.source.runner
        return runner.plan(
            "Training the model", run_fitted, self.essentials(), self._choose_training(fold)
        )

    def _choose_training(self, fold: Fold) -> Training:
        """RNA holds no answer, so it is kept from training only for test cells that the study names."""
        cells, rows = self.inputs.cells, [fold.train, fold.validation]
        if self.has_head or self.inputs.files or not self.inputs.are_test_cells_named:
            rows.append(fold.test)
        return Training(
            counts=cells.rna.counts,
            genes=cells.rna.genes,
            ids=cells.ids,
            donors=cells.donors,
            rows=cells.by_id(np.concatenate(rows)),
            seed=derive_seed(self.inputs.seed, "model") % 2**31,
            proteins=without_test_cells(cells.targets, fold.test) if self.has_head else None,
        )


def run_fitted(model: FittedModel, training: Training) -> Outputs:
    return model.run({}, training)


def run_saved(
    model: FittedModel, files: dict[str, File], training: Training, origin: Origin, source: Any
) -> Outputs:
    data_files = [source] if isinstance(source, File) else []
    with reading([*files.values(), *data_files]):
        paths = {role: file.path for role, file in files.items()}
        return model.run(
            paths, replace(training, origin=replace(origin, source=open_source(source)))
        )


def without_test_cells(targets: Targets, test: Array) -> BlindedPanel:
    if targets.counts is None:
        raise StudyError("This model learns from antibody counts, and the data has none.")
    is_test = np.isin(np.arange(len(targets.counts)), test)
    return BlindedPanel(
        targets.names, np.where(is_test[:, None], np.float32(0), targets.counts), is_test
    )
