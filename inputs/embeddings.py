"""What every model's embeddings offer, and those that the user has stored."""

from abc import ABC, abstractmethod

from ..data.cells import Counts
from ..data.unpacking import DataFile
from ..encoders.fitted import Outputs
from ..encoders.jobs import Precision
from ..encoders.precomputed import Precomputed, suffix_of
from ..engine.files import File
from ..engine.inputs import Input
from ..engine.jobs import Job
from ..engine.memo import remembered
from ..probes.arrays import Array, Fold
from ..study.text import TEXT_TABLES
from .data import StudyData
from .guards import is_constant


class Embeddings(ABC):
    """`has_genes` marks the cells that the model can read."""

    depths: list[str]
    has_genes: Array
    are_at_hand = False
    has_head = False
    is_scale_declared = False  # by the user, who may be wrong
    vocabulary: Array | None = None  # for each gene, if we tokenise the cells
    behaviour: str | None = None  # a digest of what the model does, where its files do not decide that

    def __init__(self, data: StudyData, files: dict[str, File]) -> None:
        self.data, self.files = data, files

    def use_split(self, folds: list[Fold]) -> None:  # noqa: B027 (most models need no split)
        """Called once, before any embedding is asked for."""

    def head(self) -> tuple[Job[Outputs], str | None]:
        """If it `has_head`: its outputs, and their scale unless they are expected counts."""
        raise NotImplementedError

    def tokens(self) -> Input[Counts] | None:
        """Which genes reach the model, if we tokenise the cells."""
        return None

    @property
    def is_ready(self) -> bool:
        """Whether z can be had without long work."""
        return self.are_at_hand

    @abstractmethod
    def at(self, depth: str) -> Input[Array]:
        """(cells, width), in the order of the data."""

    def name_of(self, depth: str) -> str:
        """As the user knows it."""
        return depth

    def in_obsm(self, key: str) -> Input[Array]:
        return self.data.obsm(key)

    def is_by_position(self, depth: str) -> bool:
        """Whether nothing but their order ties its rows to the cells."""
        return False

    def is_constant(self, depth: str) -> bool:
        """Whether it is the same for every cell, as a CLS token is before the first layer."""
        return False

    @property
    def precision(self) -> Precision:
        return Precision("fp32", "as given")

    @abstractmethod
    def choices(self) -> dict[str, str]:
        """What the user should know of how they were come by."""

    def seconds_left(self) -> float:
        """Of one core, roughly, until all are in the cache."""
        return 0.0


class Stored(Embeddings):
    are_at_hand = True

    def __init__(self, data: StudyData, files: dict[str, File], model: Precomputed) -> None:
        super().__init__(data, files)
        self.model, self.depths, self.has_genes = model, list(model.depths), data.rna.result.has_genes

    @remembered
    def at(self, depth: str) -> Input[Array]:
        if array := self.files.get(f"depth {depth}"):
            from ..data.array_files import read_array  # which loads pandas

            ids = DataFile(self.files["ids"].path).later if self.model.ids else None
            return Job("Reading embeddings", read_array, DataFile(array.path).later, ids, self.data.ids.later).part()
        return self.in_obsm(self.model.depths[depth])

    def name_of(self, depth: str) -> str:
        return self.model.depths[depth]

    def in_obsm(self, key: str) -> Input[Array]:
        return self.data.obsm(key, self.files.get("path"))

    def is_by_position(self, depth: str) -> bool:
        array, suffix = self.files.get(f"depth {depth}"), suffix_of(self.model.depths[depth])
        if not array or self.model.ids or suffix in (*TEXT_TABLES, ".h5ad"):
            return False
        from ..data.array_files import lacks_ids

        return (
            suffix != ".parquet"
            or Job("Reading embeddings", lacks_ids, DataFile(array.path).later, self.data.ids.later).result
        )

    def is_constant(self, depth: str) -> bool:
        return Job("Checking embeddings", is_constant, self.at(depth).later).result

    def choices(self) -> dict[str, str]:
        if any(map(self.is_by_position, self.depths)):
            return {"Arrays": "rows are taken to be in the cells' order, unless the file is a table with cell ids"}
        return {}
