"""Models that take all the cells at once: they are fitted to the study's data, or were elsewhere.

Their jobs are here, as those in jobs.py count as needing torch, which PCA does not.
"""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from ..probes.arrays import Array
from ..reading.cells import Counts, Targets
from ..reading.genes import Genes
from ..study.errors import StudyError
from .adapter import Files, Model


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


@dataclass(frozen=True)
class Outputs:
    """For every cell: each depth, shallow to deep and ending in z, and any head's expected counts of `proteins`."""

    depths: dict[str, Array]
    note: str = ""
    proteins: list[str] = field(default_factory=list)
    predicted: Array | None = None
    scale: str | None = None  # of `predicted`, where those are not expected counts


class FittedModel(Model):
    # Such a model has a head. It is fitted once, so the study then has one split in place of its folds.
    learns_proteins: ClassVar[bool] = False

    @property
    @abstractmethod
    def planned_depths(self) -> list[str] | None:
        """Those that `run` will give; None for a saved model, which is run at once to find out."""

    @abstractmethod
    def run(self, files: Files, data: Training) -> Outputs: ...


def run_fitted(model: FittedModel, training: Training) -> Outputs:
    return model.run({}, training)


def run_saved(model: FittedModel, files: Files, training: Training, origin: Origin, source: Any) -> Outputs:
    return model.run(files, replace(training, origin=replace(origin, source=source)))


def without_test_cells(targets: Targets, test: Array) -> BlindedPanel:
    if targets.counts is None:
        raise StudyError("This model learns from antibody counts, and the data has none.")
    is_test = np.isin(np.arange(len(targets.counts)), test)
    return BlindedPanel(targets.names, np.where(is_test[:, None], np.float32(0), targets.counts), is_test)
