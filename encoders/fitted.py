"""Models that take all the cells at once, such as PCA and scVI.

Such a model is either fitted here to the study's cells, or was fitted elsewhere and saved. A saved
one is known by its having files. Either way it runs as one cached call, which is given a
`Training`. The proteins of the test cells are set to 0 before that call, so no model can see them.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ..engine.files import File, guard_reading
from ..engine.runner import Call
from ..probes.arrays import Array, Fold, derive_seed
from ..reading.cells import Counts, Targets
from ..reading.genes import Genes
from ..reading.read import open_source
from ..study.errors import StudyError
from .model import Files, Model, ModelInputs, Outputs, require_counts

SEED_LIMIT = 2**31  # a seed below this fits a signed 32-bit integer


@dataclass(frozen=True)
class BlindedPanel:
    """Antibody counts in which every test cell is 0. No model that we train is given more."""

    names: list[str]
    counts: Array  # (cells, antibodies)
    is_test: Array  # (cells,)


@dataclass(frozen=True)
class Origin:
    """The study's data, where a saved model finds the matrix and columns that it was set up on."""

    rna_key: str | None  # the study's data.rna_key
    counts_location: str  # the matrix that the study's counts came from, such as "layers/counts"
    is_location_named: bool  # whether the study names that matrix, as data.counts
    annotations: dict[str, Array]  # the cells' columns, as text
    source: Any = None  # the data file or AnnData; `run_saved` fills it in


@dataclass(frozen=True)
class Training:
    """All that a fitted model is given. The arrays cover every cell of the data."""

    counts: Counts
    genes: Genes
    ids: Array
    donors: Array
    rows: Array  # the cells whose RNA a model may learn from, or that a saved one must read
    seed: int
    proteins: BlindedPanel | None  # only for a model that learns proteins
    origin: Origin | None = None  # only for a saved model


class FittedModel(Model):
    """A model that is fitted to many cells at once. A subclass defines `files` and `run`."""

    # A model that learns proteins has a head. It is fitted only once, so the study then has one
    # split in place of its folds.
    learns_proteins: ClassVar[bool] = False
    # The runner looks for this attribute on the arguments of a cached call.
    uses_torch: ClassVar[bool] = True

    @abstractmethod
    def run(self, files: Files, training: Training) -> Outputs:
        """Loads the model from `files`, or fits it if there are none, and embeds every cell."""

    def open(self, inputs: ModelInputs) -> Self:
        require_counts(inputs.cells.rna)
        target_kind = inputs.cells.targets.kind
        if self.learns_proteins and not target_kind.is_measured:
            raise StudyError(
                "This model learns from antibodies, so it cannot be judged with the "
                f"{target_kind.plural} as the target."
            )
        return super().open(inputs)

    @property
    def has_head(self) -> bool:
        return self.learns_proteins

    def compute(self, fold: Fold) -> Outputs:
        if self.inputs.files:
            return self._compute_saved(fold)
        return self._plan_training(fold).result

    def is_ready(self, fold: Fold) -> bool:
        # Only training a network takes long. PCA, which has no epochs, counts as ready.
        is_trained_here = hasattr(self, "epochs") and not self.inputs.files
        return not is_trained_here or self._plan_training(fold).is_done()

    def describe_run(self, fold: Fold) -> dict[str, str]:
        if not self.is_ready(fold):
            return {"Fit": "it is still to be trained, which may take long"}
        return {"Fit": self.compute(fold).note}

    def _plan_training(self, fold: Fold) -> Call[Outputs]:
        runner = self.inputs.source.runner
        training = self._prepare_training(fold)
        return runner.plan("Training the model", run_fitted, self.copy_for_cache(), training)

    def _compute_saved(self, fold: Fold) -> Outputs:
        """Runs a saved model as a cached call.

        It reads the matrix and columns that it was set up on, which could be any. So the whole
        of the data is among the call's arguments.
        """
        source = self.inputs.source
        origin = Origin(
            rna_key=source.keys.rna_key,
            counts_location=self.inputs.cells.rna.matrix_name or "",
            is_location_named=bool(source.keys.counts),
            annotations=source.read_annotations(),
        )
        training = self._prepare_training(fold)
        arguments = self.copy_for_cache(), self.inputs.files, training, origin, source.origin
        return source.origin_runner.run("Reading the model", run_saved, *arguments)

    def _prepare_training(self, fold: Fold) -> Training:
        """Chooses the cells that the model may learn from, and hides the test cells' proteins.

        RNA does not give away the answer, so the test cells' RNA is withheld only where the study
        itself names those cells. Even then it is given to a model with a head, which must train
        on cells without proteins, and to a saved model, which learns nothing here.
        """
        cells = self.inputs.cells
        parts = [fold.train, fold.validation]
        if self.has_head or self.inputs.files or not self.inputs.are_test_cells_named:
            parts.append(fold.test)

        return Training(
            counts=cells.rna.counts,
            genes=cells.rna.genes,
            ids=cells.ids,
            donors=cells.donors,
            rows=cells.sort_by_id(np.concatenate(parts)),
            seed=derive_seed(self.inputs.seed, "model") % SEED_LIMIT,
            proteins=_blind_panel(cells.targets, fold.test) if self.has_head else None,
        )


def run_fitted(model: FittedModel, training: Training) -> Outputs:
    """Fits a model and embeds the cells. This is the function whose result is cached."""
    return model.run({}, training)


def run_saved(
    model: FittedModel, files: dict[str, File], training: Training, origin: Origin, source: Any
) -> Outputs:
    """Loads a saved model and embeds the cells. This is the function whose result is cached.

    `source` is the study's data, as a file or in memory.
    """
    files_in_use = list(files.values())
    if isinstance(source, File):
        files_in_use.append(source)

    with guard_reading(files_in_use):
        paths = {role: file.path for role, file in files.items()}
        origin = replace(origin, source=open_source(source))
        return model.run(paths, replace(training, origin=origin))


def _blind_panel(targets: Targets, test_rows: Array) -> BlindedPanel:
    """Gives the antibody counts with those of the test cells set to 0."""
    if targets.counts is None:
        raise StudyError("This model learns from antibody counts, and the data has none.")

    is_test = np.isin(np.arange(len(targets.counts)), test_rows)
    counts = np.where(is_test[:, None], np.float32(0), targets.counts)
    return BlindedPanel(targets.names, counts, is_test)
