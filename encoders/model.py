"""What cellclaims asks of a kind of model. Adapters import torch only when they load, so naming one is quick."""

from abc import abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from ..engine.files import File
from ..probes.arrays import Array, Fold
from ..probes.graphs import NeighbourGraph
from ..reading.cells import Cells, Counts, Rna
from ..reading.read import DataSource
from ..study.errors import StudyError
from ..study.section import Section

Files = dict[str, Path]  # by role


@dataclass(frozen=True)
class Outputs:
    """For every cell: each depth, shallow to deep and ending in z, and any head's expected counts of `proteins`."""

    depths: dict[str, Array]
    note: str = ""
    proteins: list[str] = field(default_factory=list)
    predicted: Array | None = None
    scale: str | None = None  # of `predicted`, where those are not expected counts


@dataclass(frozen=True)
class Precision:
    format: str
    why: str


@dataclass(frozen=True, kw_only=True)
class ModelInputs:
    """All that a model runs on."""

    source: DataSource
    cells: Cells
    files: dict[str, File]  # the model's own, by role
    seed: int
    are_test_cells_named: bool  # by the study, and not dealt into folds
    run_key: str | None = (
        None  # joins the cache's keys where the files may not decide what the model does
    )
    random_seed: int | None = None  # with one, the model's weights are drawn afresh


class Model(Section):
    """A study's model. Its fields are the keys of its kind in [model], and `open` gives it the cells to run on."""

    kind: str
    has_random_weights: ClassVar[bool] = False
    may_have_tokens: ClassVar[bool] = False
    # Keys that only say where files are, or that reach `load` as a variant. They stay out of the cache's keys.
    incidental_keys: ClassVar[tuple[str, ...]] = ()
    is_stored: ClassVar[bool] = False  # its embeddings were made elsewhere, from who knows what

    _inputs: ModelInputs = PrivateAttr()

    @abstractmethod
    def files(self, home: Path) -> Files:
        """Every file that decides what the model computes. Relative paths start at `home`."""

    @property
    def is_reusable(self) -> bool:
        """Whether `files` is known to be complete, so that a later run may take this one's output from the cache."""
        return True

    def essentials(self) -> Self:
        """Gives the model as an argument of a cached function: without its inputs and its incidental keys."""
        keys: dict[str, Any] = dict(self) | dict.fromkeys(self.incidental_keys, "")
        return self.model_construct(**keys)

    def choices(self, files: Files) -> dict[str, str]:
        """What the report should say of the files that were found."""
        return {}

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.kind, getattr(self, "path", None)]))

    def open(self, inputs: ModelInputs) -> Self:
        """Checks that the model can run on these cells, and gives a copy that has them. What follows needs that."""
        opened = self.model_construct(**dict(self))
        opened._inputs = inputs
        return opened

    @property
    def inputs(self) -> ModelInputs:
        return self._inputs

    @property
    def paths(self) -> Files:
        return {role: file.path for role, file in self.inputs.files.items()}

    @abstractmethod
    def compute(self, fold: Fold) -> Outputs:
        """Gives every cell's depths, and any head's predictions. One that learns from the cells keeps to the `fold`."""

    @abstractmethod
    def describe_run(self, fold: Fold) -> dict[str, str]:
        """Says what the user should know of how the embeddings are come by."""

    @property
    def planned_depths(self) -> list[str] | None:
        """Those that `compute` will give. A model that is so quick that it is simply run gives None."""
        return None

    @property
    def has_head(self) -> bool:
        return False

    @property
    def vocabulary(self) -> Array | None:
        """Whether each gene is a token, if we tokenise the cells."""
        return None

    @property
    def readable_cells(self) -> Array:
        return self.inputs.cells.rna.has_genes

    def is_ready(self, fold: Fold) -> bool:
        """Says whether it runs without long work."""
        return True

    def estimate_seconds(self) -> float:
        """Estimates the time of one core until it has run."""
        return 0.0

    def tokenise(self) -> Counts | None:
        """Says which genes reach the model, if we tokenise the cells."""
        return None

    def choose_precision(self) -> Precision:
        return Precision("fp32", "as given")

    def find_graph(self) -> NeighbourGraph | None:
        """Gives the model's neighbour graph, if it is that and no embedding."""
        return None

    def read_other_embedding(self, key: str) -> Array:
        """Reads an obsm table beside the model's own."""
        return self.inputs.source.read_embedding(key, self.inputs.cells.ids)

    def name_depth(self, depth: str) -> str:
        """Names a depth as the user knows it."""
        return depth

    def is_by_position(self, depth: str) -> bool:
        """Says whether nothing but their order ties a depth's rows to the cells."""
        return False


def require_existing(path: Path) -> Path:
    if not path.exists():
        raise StudyError(
            f"The model needs {path}, which does not exist. Put it there, or mend [model]."
        )
    return path


def resolve_files(home: Path, **paths: str | None) -> Files:
    """Those of a model's keys that are given, as files."""
    return {
        role: require_existing(home / Path(path).expanduser())
        for role, path in paths.items()
        if path
    }


def require_counts(rna: Rna) -> None:
    if rna.fault or rna.is_empty:
        raise StudyError(
            f"The model needs each gene's counts, and the RNA has none: {rna.fault or 'it is empty'}. "
            'Store raw counts for every cell in layers["counts"].'
        )
