"""Models that take all the cells at once: they are fitted to the study's data, or were elsewhere."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from ..data.cells import Counts
from ..data.genes import Genes
from ..probes.arrays import Array
from .adapter import Files, Model


@dataclass(frozen=True)
class BlindedPanel:
    """Antibody counts (cells, antibodies) in which every test cell is 0: no adapter is ever handed more."""

    names: list[str]
    counts: Array
    is_test: Array
    is_split_named: bool  # the study says which cells to test on, by a column


@dataclass(frozen=True)
class Training:
    """`rows` are the cells whose RNA a model may learn from. Arrays have a row for every cell of the data."""

    counts: Counts
    genes: Genes
    ids: Array
    donors: Array
    rows: Array
    seed: int
    proteins: BlindedPanel | None
    annotations: dict[str, Array]


@dataclass(frozen=True)
class Outputs:
    """For every cell: each depth, shallow to deep and ending in z, and any head's expected counts of `proteins`."""

    depths: dict[str, Array]
    note: str
    proteins: list[str] = field(default_factory=list)
    predicted: Array | None = None


class FittedModel(Model):
    # Such a model has a head. It is fitted once, so the study then has one split in place of its folds.
    learns_proteins: ClassVar[bool] = False

    @property
    @abstractmethod
    def planned_depths(self) -> list[str] | None:
        """Those that `run` will give; None for a saved model, which is run at once to find out."""

    @abstractmethod
    def run(self, files: Files, data: Training) -> Outputs: ...
